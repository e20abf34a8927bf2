"""A server on unfinished files takes writes before its first checkpoint, yet never promotes short of its end."""

import re

from support.archive import wal_key
from support.hooks import flipped
from support.marks import on_all_versions
from support.recovery import start_options
from support.waiting import wait_until

REQUESTED, CHECKPOINT = "received promote request", "checkpoint starting: end-of-recovery"


def write_history(sandbox, primary, walc):
    """Returns the contents at the restore point and at the end, and the segment of the last commit."""
    primary.configure(log_checkpoints=True)
    walc("backup-push", primary.data, on=primary)
    for number in range(3):
        primary.sql(f"CREATE TABLE t{number} AS SELECT generate_series(1, 1000) AS n")
        primary.switch_wal()
    at_point = primary.fingerprint()
    primary.sql("SELECT pg_create_restore_point('point')", "DROP TABLE t0")
    last = primary.value("SELECT pg_walfile_name(pg_current_wal_lsn())")
    at_end = primary.fingerprint()
    primary.stop()
    wait_until(lambda: not sandbox.watchers(), "the watcher to give its term up")
    return at_point, at_end, last


@on_all_versions
def test_it_replays_all_skips_the_checkpoint_and_survives_a_crash_before_that(sandbox, primary, clusters, walc):
    at_point, at_end, _ = write_history(sandbox, primary, walc)
    for options, expected in ((["--to-name", "point"], at_point), ([], at_end)):
        server = clusters.restore(walc, "--instant", *options)
        assert REQUESTED in server.log and CHECKPOINT not in server.log
        assert len(re.findall(r" \w{24} is not in the archive", server.log)) == (0 if options else 1)
        assert not (server.data / "promote").exists() and "delay" not in (server.data / "postmaster.opts").read_text()
        assert server.fingerprint() == expected
        server.sql("CREATE TABLE afterwards AS SELECT 1 AS n")
        expected = server.fingerprint()
        server.stop("immediate")
        assert server.start().fingerprint() == expected
        assert server.value("SHOW recovery_min_apply_delay") == "0"
        server.stop()


def test_a_failed_fetch_stops_it_all_the_same_and_a_restart_by_hand_finishes(sandbox, primary, clusters, archive, walc):
    _, at_end, last = write_history(sandbox, primary, walc)
    sound = archive.get(wal_key(last))
    archive.put(wal_key(last), flipped(sound, len(sound) // 2))
    data = sandbox.path / "new"
    walc("restore", data, "--instant", *start_options(clusters.postgres), expect=1)
    assert REQUESTED in (data / "log/startup.log").read_text() and (data / "recovery.signal").exists()
    assert "delay" not in (data / "postmaster.opts").read_text()

    archive.put(wal_key(last), sound)
    server = clusters.adopt(data, walc.env).start()
    server.wait_for_promotion()
    assert server.fingerprint() == at_end and CHECKPOINT in server.log and not (data / "promote").exists()
