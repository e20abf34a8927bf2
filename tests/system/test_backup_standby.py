"""Backups of a standby, which cannot checkpoint or finish a segment, and so can collide on a name."""

import signal

import pytest

from support.backups import (
    BACKUPS, LEASES, BackupGate, add_rows, back_up, back_up_standby, backup_names, edit_json, fail_standby_backup,
    file_of, lose,
)
from support.marks import on_all_versions, on_s3
from support.processes import send
from support.waiting import wait_until


@pytest.fixture
def standby(cluster, clusters):
    """Idle, and with all the WAL that its backup needs in the archive."""
    standby = clusters.standby_of(add_rows(cluster.configure(autovacuum=False)))
    cluster.archive_wal()
    standby.catch_up_with(cluster)
    return standby


def new_start_point(primary, standby):
    primary.sql("CHECKPOINT")
    standby.catch_up_with(primary)
    standby.sql("CHECKPOINT")


@on_all_versions
def test_a_standby_under_load_restores_as_a_primary(cluster, clusters, walc):
    standby = clusters.standby_of(cluster.fill())
    with cluster.load():
        new_start_point(cluster, standby)
        assert back_up_standby(walc, standby, cluster)["damaged_pages"] == 0
    standby.destroy()
    expected = lose(cluster)
    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    assert restored.value("SHOW primary_conninfo") == ""
    restored.assert_intact()


def test_a_standby_waits_for_the_segments_that_its_primary_has_finished(cluster, clusters, walc, archive, standby):
    new_start_point(add_rows(cluster), standby)
    assert "did not reach" in fail_standby_backup(walc, standby, cluster)
    assert archive.list(BACKUPS) == []

    expected = cluster.fingerprint()
    back_up_standby(walc, standby, cluster)
    cluster.destroy()
    standby.destroy()
    assert clusters.restore(walc).fingerprint() == expected


def test_what_belongs_to_the_running_standby_is_left_out(cluster, clusters, walc, workdir):
    cluster.sql("CREATE UNLOGGED TABLE scratch AS SELECT generate_series(1, 1000) AS id")
    unlogged = file_of(cluster, "scratch").relative_to(cluster.data)
    standby = clusters.standby_of(add_rows(cluster))
    standby.sql("SELECT pg_create_physical_replication_slot('downstream', true)")
    temporary = ["base/pgsql_tmp/pgsql_tmp1.0", unlogged.with_name("t3_16999"), unlogged]
    for path in temporary:
        (standby.data / path).parent.mkdir(exist_ok=True)
        (standby.data / path).write_bytes(b"x" * 8192)
    back_up_standby(walc, standby, cluster)

    fetched = workdir / "fetched"
    walc("backup-fetch", fetched, "LATEST")
    for path in [*temporary, "standby.signal", "postmaster.pid", "postmaster.opts", "pg_replslot/downstream"]:
        assert (standby.data / path).exists() and not (fetched / path).exists()
    assert (fetched / f"{unlogged}_init").exists()
    for folder in ("pg_wal/archive_status", "pg_replslot", "pg_notify", "pg_twophase", "pg_logical/mappings"):
        assert list((fetched / folder).iterdir()) == []

    standby.destroy()
    cluster.sql("TRUNCATE scratch")
    expected = lose(cluster)
    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    assert restored.sql("SELECT * FROM pg_replication_slots") == []


@on_s3
def test_promotion_ends_the_backup_before_the_copying_does(walc, archive, standby):
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(standby)
        standby.promote()
        assert "promoted during the backup" in job.wait(1).stderr
    assert archive.list(BACKUPS) == []


@on_s3
def test_the_control_file_is_copied_after_the_data(cluster, clusters, walc, archive, standby, workdir):
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(standby)
        new_start_point(add_rows(cluster), standby)
        cluster.archive_wal()
        gate.open()
        job.wait()
    walc("backup-fetch", workdir / "fetched", "LATEST")

    def consistent_at(data):
        lines = cluster.tool("pg_controldata", data).stdout.splitlines()
        return [line for line in lines if line.startswith("Minimum recovery ending")]

    assert consistent_at(workdir / "fetched") == consistent_at(standby.data) != []


@on_s3
def test_a_backup_may_span_a_promotion_upstream(cluster, clusters, walc, archive, standby):
    downstream = clusters.standby_of(cluster)
    cluster.archive_wal()
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(downstream)
        cluster.stop()
        standby.promote()
        downstream.configure(primary_conninfo=f"host={standby.socket_dir} port={standby.port} user=postgres")
        new_start_point(add_rows(standby), downstream)
        standby.archive_wal()
        gate.open()
        job.wait()
    downstream.destroy()
    expected = lose(standby)
    assert clusters.restore(walc).fingerprint() == expected


def test_a_second_backup_of_an_idle_standby_says_that_nothing_changed(cluster, walc, archive, standby):
    cluster.kill(wait_for_reaping=False)
    name = back_up(walc, standby)
    before = {key: archive.get(key) for key in archive.list(BACKUPS)}
    assert f"Nothing has changed since backup {name}" in walc("backup-push", standby.data, on=standby).stdout
    assert {key: archive.get(key) for key in archive.list(BACKUPS)} == before
    assert archive.list(LEASES) == []


def test_a_taken_name_waits_for_a_new_start_point(cluster, walc, standby):
    first = back_up(walc, standby)
    for _ in range(2):
        add_rows(cluster).archive_wal()
    standby.catch_up_with(cluster)
    stderr = walc("backup-push", standby.data, "--wal-timeout=1ms", on=standby, expect=1).stderr
    assert "run CHECKPOINT on the primary" in stderr and backup_names(walc) == [first]

    job = walc.start("backup-push", standby.data, "--json", on=standby)
    wait_until(lambda: "waiting for the next" in job.stderr)
    new_start_point(cluster, standby)
    cluster.archive_wal()
    second = job.wait().json["backup_name"]
    assert backup_names(walc) == [first, second] and first != second


@on_s3
def test_a_running_backup_keeps_its_name(cluster, clusters, walc, archive, standby):
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(standby)
        assert f"process {job.pid} on" in walc("backup-push", standby.data, on=standby, expect=1).stderr
        gate.open()
        job.wait()
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


@on_s3
def test_the_name_and_leftovers_of_a_killed_backup_are_taken_over(cluster, clusters, walc, archive, standby):
    with BackupGate(walc, archive) as gate:
        gate.hold_backup(standby).kill()
        [upload] = archive.unfinished_uploads()
        name = upload.split("/")[2]
        leftovers = [f"{BACKUPS}{name}/tar_partitions/part_00{number}.tar.zst" for number in (1, 7)]
        for key in leftovers:
            archive.put(key, b"half a part")
        (standby.data / "ballast").unlink()
        assert back_up(walc, standby) == name
    assert leftovers[1] not in archive and archive.list(LEASES) == [] and archive.unfinished_uploads() == []
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


@on_s3
def test_a_backup_that_was_taken_for_dead_spares_its_successor(cluster, clusters, walc, archive, standby):
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(standby)
        [lease] = archive.list(LEASES)
        edit_json(archive, lease, lambda record: record.update(pid_space="another host", pid=1))
        assert "holds the lease" in walc("backup-push", standby.data, on=standby, expect=1).stderr

        edit_json(archive, lease, lambda record: record.update(seconds=0))
        (standby.data / "ballast").unlink()
        back_up(walc, standby)
        before = archive.sizes(BACKUPS)
        gate.open()
        job.wait(1)
    assert archive.sizes(BACKUPS) == before
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


def test_a_query_that_replay_cancels_is_repeated(cluster, walc, standby):
    standby.configure(max_standby_streaming_delay=0)
    new_start_point(add_rows(cluster), standby)
    cluster.archive_wal()
    # Keeps the backup's start waiting, with a snapshot that the vacuum conflicts with.
    checkpointer = standby.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    send(checkpointer, signal.SIGSTOP)
    job = walc.start("backup-push", standby.data, "--with-wal", on=standby)
    wait_until(lambda: standby.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event LIKE 'Checkpoint_tart'"))
    cluster.sql("DELETE FROM t WHERE id % 2 = 0", "VACUUM t")
    cluster.archive_wal()
    wait_until(lambda: "canceling statement due to conflict with recovery" in standby.log)
    send(checkpointer, signal.SIGCONT)
    job.wait()
    walc("verify", "LATEST")
