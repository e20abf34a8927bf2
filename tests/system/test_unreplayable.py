"""WAL that was written with wal_level = minimal is a gap, though it is all there."""

import pytest

from support.archive import wal_key
from support.backups import back_up
from support.marks import on_all_versions, on_versions
from support.numbered_rows import as_older_writer_left_it, begin, damage, drill, failed_restore, put, rows
from support.streaming import await_stored, start_receiver
from support.waiting import wait_until

CAUSE = "wal_level = minimal"


def load_unlogged(server):
    """Restart with wal_level = minimal, load a table that leaves no rows in the WAL, and go back."""
    summaries = server.sql("SELECT name, setting FROM pg_settings WHERE name = 'summarize_wal'")
    server.stop()
    server.configure(wal_level="minimal", archive_mode="off", max_wal_senders=0, **{n: "off" for n, _ in summaries})
    server.start().sql("SET wal_skip_threshold = 0", "CREATE TABLE loaded AS SELECT generate_series(1, 20000) n")
    server.stop()
    server.configure(wal_level="replica", archive_mode="on", max_wal_senders=10, **dict(summaries)).start()


def marks(archive):
    return [key for key in archive.list("wal_005/") if key.endswith(".minimal")]


@on_all_versions
def test_no_restore_passes_it_until_a_backup_bridges_it(primary, clusters, walc, archive, workdir):
    older = begin(walc, primary)
    put(primary, 1)
    primary.sql("SELECT pg_create_restore_point('before')")
    load_unlogged(primary)
    primary.sql("SELECT pg_create_restore_point('after')")
    segment = put(primary, 2)[2]

    assert CAUSE in damage(walc, "--quick")[wal_key(segment)]
    assert CAUSE in walc("restore", workdir / "planned", "--dry-run", expect=1).stderr
    assert walc("wal-verify", "integrity", "--json", on=primary).json["integrity"]["status"] == "FAILURE"
    assert CAUSE in walc("check", on=primary, expect=1).stdout
    walc("status", "--max-backup-age=1d", expect=2)
    assert CAUSE in drill(walc, clusters, expect=1).stderr
    failed_restore(walc, clusters, "--to-name", "after")
    assert rows(clusters.restore(walc, "--to-name", "before")) == [1]
    accepted = clusters.restore(walc, "--as-copy", "--accept-gap")
    assert rows(accepted) == [1] and not accepted.value("SELECT to_regclass('loaded')")

    back_up(walc, primary)
    put(primary, 3)
    drill(walc, clusters)
    walc("check", on=primary)
    assert clusters.restore(walc, "--as-copy").fingerprint() == primary.fingerprint()
    assert CAUSE in failed_restore(walc, clusters, "--as-copy", "--backup", older)
    walc("expire", "--keep-full=1", "--confirm")
    walc("verify")
    assert marks(archive) == []


@on_versions(13, 18)
@pytest.mark.parametrize("reader", ["verify", "restore", "replay", "by hand"])
def test_whoever_reads_an_older_writers_finds_it(primary, clusters, walc, archive, workdir, postgres, reader):
    begin(walc, primary)
    # More segments than a restore fetches before it starts the server.
    put(primary, *range(6 if reader == "replay" else 1))
    load_unlogged(primary)
    put(primary, 99)
    primary.destroy()
    as_older_writer_left_it(archive)
    walc("verify", "--quick")

    if reader == "verify":
        assert CAUSE in str(damage(walc))
    elif reader == "restore":
        assert CAUSE in walc("restore", workdir / "unstarted", expect=1).stderr
    elif reader == "replay":
        assert CAUSE in failed_restore(walc, clusters)
    else:
        walc("backup-fetch", workdir / "by-hand", "LATEST")
        with pytest.raises(AssertionError, match="wal_level ?= ?.?minimal"):
            clusters.adopt(workdir / "by-hand").recover_with(walc)
    # From 14 on a server stops by itself, so wal-fetch reads no records for one that wal-c did not make.
    if reader != "by hand" or postgres.major == 13:
        assert CAUSE in walc("restore", workdir / "planned", "--dry-run", expect=1).stderr


def test_verify_finds_it_without_the_right_to_write(primary, walc, archive):
    begin(walc, primary)
    load_unlogged(primary)
    put(primary, 1)
    primary.destroy()
    as_older_writer_left_it(archive)
    (archive.path / "wal_005").chmod(0o500)
    assert CAUSE in str(damage(walc)) and marks(archive) == []
    (archive.path / "wal_005").chmod(0o700)


def test_a_receiver_marks_it_and_a_copy_keeps_the_mark(primary, walc, archive, new_archive, workdir):
    begin(walc, primary)
    primary.archive_wal()
    load_unlogged(primary.configure(archive_command="true", wal_keep_size="64MB"))
    receiver = start_receiver(walc, primary)
    put(primary, 1)
    await_stored(primary, receiver)
    wait_until(lambda: marks(archive), "the mark")
    receiver.kill()
    copy = new_archive()
    walc("copy", "--to", copy.url)
    assert CAUSE in walc.using(copy)("restore", workdir / "planned", "--dry-run", expect=1).stderr
