"""Each condition of health fails and recovers, alike in `check`, `status` and the metrics."""

import re
import signal
import subprocess

import pytest

from support.archive import wal_key
from support.backups import BACKUPS, back_up, sentinel_key
from support.health import NO_SERVER, check_of, status_of, verdict
from support.hooks import flipped
from support.marks import on_all_versions, on_both_stores
from support.metrics import await_metrics
from support.ports import free_port
from support.processes import run
from support.runner import REPOSITORY
from support.streaming import await_stored, start_receiver, streaming_primary
from support.targets import insert, new_primary
from support.waiting import wait_until


@pytest.fixture
def server(clusters, walc):
    """A primary with a backup. It keeps its WAL, so that only its archiver can tell what it is done with."""
    server = new_primary(clusters, walc, wal_keep_size="64MB")
    server.first_backup = back_up(walc, server)
    return server


def put(server, n):
    insert(server, n)
    return server.archive_wal()


def damage(archive, key):
    """Return what puts it back."""
    sound = archive.get(key)
    archive.put(key, flipped(sound, len(sound) // 2))
    return lambda: archive.put(key, sound)


def first_part(archive, backup):
    return archive.list(f"{BACKUPS}{backup}/tar_partitions/part_001")[0]


@on_all_versions
def test_a_new_archive_only_warns_check_and_is_healthy_after_a_backup(clusters, walc):
    server = new_primary(clusters, walc)
    assert check_of(walc, server)["backups"] == "warning"
    assert verdict(walc, server).failed == {"backups", "backup_age"}
    assert "backups" in status_of(walc, server, "--max-lag", "1h").failed
    back_up(walc, server)
    kept = walc.with_env(WALC_KEEP_FULL="2")
    expected = dict.fromkeys(["backups", "wal", "split", "cluster", "damage", "slot", "retention", "protection"], "ok")
    assert check_of(kept, server) == {**expected, "drill": "unknown"}
    assert verdict(kept, server) == {**expected, "drill": "unknown", "backup_age": "ok"}
    assert verdict(walc, server)["retention"] == "warning" and "keep-window" in walc("check", on=server).stdout
    assert status_of(kept.with_env(WALC_KEEP_WINDOW="a fortnight"))["retention"] == "warning"
    alone = verdict(walc)
    assert not alone.failed and alone["cluster"] == alone["slot"] == "unknown"


def test_backups_that_are_gone_do_not_pass_for_a_new_archive(server, walc, archive):
    walc("verify")
    archive.delete(sentinel_key(server.first_backup))
    assert check_of(walc, server).failed == {"backups"}
    assert "health: FAILED" in walc("status").stdout


@on_both_stores
@pytest.mark.parametrize("how", ["skipped", "deleted"])
def test_a_missing_segment_fails_until_a_backup_bridges_it(server, walc, archive, how):
    if how == "skipped":
        command = server.value("SHOW archive_command")
        lost = put(server.configure(archive_command="true"), 1)
        server.configure(archive_command=command)
    else:
        archive.delete(wal_key(lost := put(server, 1)))
    at_the_head = status_of(walc, server)
    assert at_the_head.failed == {"wal"} and lost in at_the_head.says("wal")
    found = check_of(walc, server)
    assert found.failed == {"wal"} and lost in found.says("wal") and "backup-push" in found.says("wal")
    assert verdict(walc).failed == {"wal"}
    back_up(walc, server)
    for found in check_of(walc, server), verdict(walc, server):
        assert not found.failed and found["wal"] == "warning" and "bridges" in found.says("wal")


def test_wal_that_the_server_has_removed_is_lost_though_its_archiver_has_forgotten(clusters, walc):
    server = new_primary(clusters, walc)
    back_up(walc, server)
    lost = put(server.configure(archive_command="true"), 1)
    put(server, 2)
    server.sql("CHECKPOINT", "SELECT pg_stat_reset_shared('archiver')")
    assert not (server.data / "pg_wal" / lost).exists()
    assert lost in status_of(walc, server).says("wal")


@on_all_versions
def test_wal_level_minimal_fails_until_the_next_backup(server, walc):
    server.configure(wal_level="minimal", archive_mode="off", max_wal_senders=0).restart()
    server.sql("CREATE TABLE loaded AS SELECT generate_series(1, 1000)")
    put(server.configure(wal_level="replica", archive_mode="on", max_wal_senders=10).restart(), 1)
    for found in check_of(walc, server), verdict(walc, server), status_of(walc):
        assert found.failed == {"wal"} and "minimal" in found.says("wal")
    assert "wal_level = minimal from" in walc("status").stdout
    back_up(walc, server)
    assert not check_of(walc, server).failed and not verdict(walc, server).failed


@pytest.mark.parametrize("command", ["false", "while [ ! -e release ]; do sleep 0.05; done; false"])
def test_an_archiver_that_fails_or_hangs_fails_health_once_it_is_overdue(server, walc, command):
    working = server.value("SHOW archive_command")
    insert(server.configure(archive_command=command, archive_timeout=1), 1)
    server.switch_wal()
    assert not status_of(walc, server).failed
    impatient = walc.with_env(WALC_WAL_TIMEOUT="1ms")
    wait_until(lambda: status_of(impatient, server).failed)
    assert ("is failing" if command == "false" else "hangs") in verdict(impatient, server).says("wal")
    server.configure(archive_command=working, archive_timeout=0)
    (server.data / "release").touch()
    put(server, 2)
    wait_until(lambda: status_of(impatient, server)["wal"] == "ok")


def test_a_damaged_backup_fails_health_and_has_no_age(server, walc, archive):
    put(server, 1)
    newer = back_up(walc, server)
    before = status_of(walc, server).document["timelines"][0]["backups"]
    mend = damage(archive, first_part(archive, newer))
    walc("verify", expect=3)
    for found in check_of(walc, server), verdict(walc, server):
        assert found.failed == {"damage"} and newer in found.says("damage") and newer not in found.says("backups")
    assert [b["restorable"] for b in before + found.document["timelines"][0]["backups"]] == [True, True, True, False]
    assert "IS DAMAGED" in walc("status").stdout

    mend_older = damage(archive, first_part(archive, server.first_backup))
    walc("verify", expect=3)
    assert verdict(walc, server).failed == {"damage", "backups", "backup_age"}
    assert check_of(walc, server).failed == {"damage", "backups"}
    mend()
    walc("verify", expect=3)
    found = verdict(walc, server)
    assert not found.failed and found["damage"] == "warning" and server.first_backup in found.says("damage")
    mend_older()
    walc("verify")
    assert verdict(walc, server)["damage"] == "ok"


@pytest.mark.parametrize("what", ["segment", "sentinel", "parent"])
def test_other_damage_fails_until_a_backup_bridges_it(server, walc, archive, what):
    segment = put(server, 1)
    if what == "segment":
        damage(archive, wal_key(segment))
        assert status_of(walc).failed == {"damage"}
        walc("verify", expect=3)
    elif what == "sentinel":
        archive.put(sentinel_key(back_up(walc, server)), b"{")
    else:
        parent = back_up(walc, server)
        back_up(walc, server, "--incremental")
        archive.delete(sentinel_key(parent))
    assert verdict(walc, server).failed == check_of(walc, server).failed == {"damage"}
    back_up(walc, server)
    found = verdict(walc, server)
    assert not found.failed and found["damage"] == "warning"
    if what != "segment":
        walc(*re.search("`wal-c (delete .*)`", found.says("damage"))[1].split())
        assert status_of(walc, server)["damage"] == "ok"


def test_a_failed_drill_fails_until_one_passes(server, walc, postgres, workdir):
    drill = ("drill", "--scratch", workdir, "--pg-bin", postgres.bin)
    walc(*drill, "--check", "SELECT * FROM absent", expect=1)
    assert verdict(walc, server).failed == check_of(walc, server).failed == {"drill"}
    walc(*drill)
    assert verdict(walc, server)["drill"] == "ok"


@on_all_versions
def test_a_stalled_slot_fails_until_it_is_read_or_dropped(server, walc):
    start_receiver(walc, server, "--interval", "20ms").kill()
    wait_until(lambda: not server.value("SELECT active FROM pg_replication_slots"))
    assert status_of(walc, server)["slot"] == "warning"
    put(server, 1)
    found = check_of(walc, server)
    assert found.failed == {"slot"} and "pg_drop_replication_slot('wal_c')" in found.says("slot")
    receiver = start_receiver(walc, server, "--interval", "20ms")
    assert check_of(walc, server)["slot"] == verdict(walc, server)["slot"] == "ok"
    receiver.kill()
    wait_until(lambda: not server.value("SELECT active FROM pg_replication_slots"))
    server.sql("SELECT pg_drop_replication_slot('wal_c')", "SELECT pg_create_physical_replication_slot('other', true)")
    put(server, 2)
    assert status_of(walc, server)["slot"] == "ok"


def test_a_frozen_receiver_stalls_its_slot_whatever_its_name(server, walc):
    receiver = start_receiver(walc, server.configure(max_wal_size="2MB"), "--interval", "20ms", slot="mine")
    receiver.signal(signal.SIGSTOP)
    for n in range(4):
        put(server, n)
    found = verdict(walc, server)
    assert found.failed == {"slot"} and '"mine"' in found.says("slot")


def test_a_primary_that_was_set_back_or_is_a_stranger_is_not_the_cluster(server, clusters, walc):
    server.stop()
    snapshot = server.data.with_name("snapshot")
    run("cp", "-a", server.data, snapshot)
    server.start()
    for n in range(3):
        put(server, n)
    server.stop()
    assert verdict(walc, server)["cluster"] == "warning"
    found = verdict(walc, clusters.adopt(snapshot, walc.env).start())
    assert found.failed == {"cluster"} and "set back" in found.says("cluster")
    stranger = clusters.new(wal_segsize=1, own_identity=True).start()
    assert verdict(walc, stranger).failed == {"cluster"}


@pytest.mark.parametrize("allowed", ["replication", "all"])
def test_either_kind_of_connection_will_do(server, walc, archive, allowed):
    server.sql("CREATE ROLE watcher LOGIN REPLICATION")
    (server.data / "pg_hba.conf").write_text(f"local all postgres trust\nlocal {allowed} watcher trust\n")
    server.configure()
    limited = walc.with_env(PGUSER="watcher")
    found = verdict(limited, server)
    assert not found.failed and (found["cluster"], found["slot"]) == ("ok", "ok" if allowed == "all" else "unknown")
    archive.delete(wal_key(put(server, 1)))
    put(server, 2)
    assert status_of(limited, server).failed == {"wal"}


@pytest.mark.parametrize("command", ["daemon", "wal-receive"])
def test_the_endpoints_give_the_same_verdict(server, walc, archive, command):
    archive.put(sentinel_key(back_up(walc, server)), b"{")
    port = free_port()
    job = walc.start(command, "--metrics", f"127.0.0.1:{port}", on=server)
    wait_until(lambda: "metrics are on" in job.stderr)
    figures = await_metrics(port, lambda figures: "healthy" in figures)
    assert figures["healthy"] == 0 and figures["condition:cluster"] == 0
    assert [name for name, value in figures.items() if ":" in name and value == 2] == ["condition:damage"]


def test_an_archive_that_cannot_be_read_is_not_healthy(walc):
    port = free_port()
    daemon = walc.start("daemon", "--metrics", f"127.0.0.1:{port}", env=NO_SERVER)
    wait_until(lambda: "metrics are on" in daemon.stderr)
    assert await_metrics(port, lambda figures: "archive_up" in figures)["healthy"] == 0


def test_hooks_without_terms_are_unprotected_until_they_are_replaced(clusters, walc, archive):
    server = new_primary(clusters, walc.with_env(WALC_ARCHIVE=archive.url + "-before"))
    ours = server.value("SHOW archive_command")
    server.archive_wal()
    (archive.path / "wal_005").mkdir(parents=True)
    plain = f"zstd -qc %p > {archive.path}/%f && mv {archive.path}/%f {archive.path}/wal_005/%f.zst"
    server.stop()
    server.env = walc.env
    server.configure(archive_command=plain).start()
    back_up(walc, server)
    found = check_of(walc, server)
    assert not found.failed and found["protection"] == "warning"
    assert "no term" in found.says("protection") and "wal-c/terms/" in found.says("protection")
    put(server.configure(archive_command=ours + " --no-worker"), 1)
    assert "no watcher" in verdict(walc, server).says("protection")
    assert check_of(walc, server.configure(archive_command=ours))["protection"] == "ok"


@on_both_stores
@pytest.mark.parametrize("sender", ["hooks", "receiver"])
def test_a_busy_cluster_is_never_unhealthy(clusters, walc, store, sender):
    small = {"max_wal_size": "4MB", "min_wal_size": "2MB"}
    server = new_primary(clusters, walc, **small) if sender == "hooks" else streaming_primary(clusters, **small)
    receiver = start_receiver(walc, server, "--interval", "20ms") if sender == "receiver" else None
    back_up(walc, server)
    script = walc.cwd / "switch.sql"
    script.write_text("SELECT pg_logical_emit_message(true, 'load', 'x');\nSELECT pg_switch_wal();\n")
    # On a loaded machine a receiver stores fewer than 40 segments a second in S3 and would never catch up.
    rate = 10 if (sender, store) == ("receiver", "s3") else 40
    load = subprocess.Popen([server.postgres.bin / "pgbench", "-n", "-T600", f"-R{rate}", "-f", script],
                            env={**server.env, **server.connection_env}, stdout=subprocess.DEVNULL)
    try:
        for _ in range(10):
            for found in status_of(walc, server), status_of(walc):
                assert not found.failed and found["wal"] == "ok", found.document["conditions"]
        assert not check_of(walc, server).failed and load.poll() is None
    finally:
        load.kill()
        load.wait()
    if receiver:
        await_stored(server, receiver)


def test_a_server_that_does_not_archive_only_warns(clusters, walc):
    server = clusters.new(wal_segsize=1).start()
    walc("backup-push", "--with-wal", server.data, on=server)
    for _ in range(3):
        server.switch_wal()
    server.sql("CHECKPOINT")
    found = verdict(walc, server)
    assert not found.failed and "did not archive" in found.says("wal") and not status_of(walc).failed


def test_the_container_backs_up_only_for_what_a_backup_mends(server, walc, archive):
    source = (REPOSITORY / "docker/wal-c-entrypoint.sh").read_text()
    function = re.search(r"^needs_backup\(\) \{.*?^\}", source, re.S | re.M)[0]

    def needs_backup(every="24h"):
        env = {**walc.env, **server.connection_env, "PATH": f"{walc.binary.parent}:/usr/bin", "BACKUP_EVERY": every}
        return run("bash", "-eo", "pipefail", "-c", f"{function}\nneeds_backup", env=env, expect=(0, 1)).returncode == 0

    archive.put("wal-c/last-drill.json", b'{"ok": false, "time": "2026-01-01T00:00:00Z"}')
    assert status_of(walc, server).failed == {"drill"}
    assert not needs_backup() and needs_backup("1ms")
    archive.delete(wal_key(put(server, 1)))
    assert needs_backup()
