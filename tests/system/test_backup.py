"""A backup is listed only if it can be restored, whatever happens to the server or the job meanwhile."""

import contextlib
import os
import re
import signal
import threading

import pytest

from support.archive import wal_key
from support.backups import (BACKUPS, LEASES, BackupGate, Gate, add_rows, back_up, backup_names, file_of,
                             lose, sentinel_key)
from support.marks import on_s3, on_versions
from support.processes import open_files, run
from support.waiting import wait_until

OUR_SESSIONS = "pg_stat_activity WHERE application_name = 'wal-c'"


def assert_no_trace(archive):
    assert archive.list(BACKUPS) == [] and archive.list(LEASES) == []


def test_a_node_lost_right_after_its_backup_comes_back(cluster, clusters, walc):
    expected = add_rows(cluster).fingerprint()
    summary = walc("backup-push", cluster.data, on=cluster).stdout
    cluster.destroy()
    assert re.fullmatch(r"Backup base_\w{24} is complete: .+ in \d+ files, stored as .+/s\)\.\n", summary)
    assert clusters.restore(walc).fingerprint() == expected


@pytest.mark.parametrize("archiver", ["does nothing", "writes elsewhere"])
def test_wal_that_never_arrives_fails_the_backup(clusters, walc, archive, new_archive, archiver):
    cluster = clusters.new().archive_with(walc.using(new_archive()))
    if archiver == "does nothing":
        cluster.configure(archive_command="true")
    stderr = walc("backup-push", cluster.start().data, on=cluster, expect=1).stderr
    assert f"as archived, but it is not in {archive.url}" in stderr
    assert_no_trace(archive)


def test_a_failing_archiver_is_named(cluster, walc, archive):
    cluster.configure(archive_command="false")
    stderr = walc("backup-push", cluster.data, "--wal-timeout=1s", on=cluster, expect=1).stderr
    assert "archive_command is failing" in stderr
    assert_no_trace(archive)


def test_a_server_that_does_not_archive_is_refused(clusters, walc, archive):
    cluster = clusters.new().start()
    assert "archive_mode is off" in walc("backup-push", cluster.data, on=cluster, expect=1).stderr
    assert archive.list() == []


@pytest.mark.parametrize("command", ["backup-push", "check"])
def test_wal_from_before_a_rollback_does_not_pass_for_the_servers(cluster, clusters, walc, archive, command):
    cluster.stop()
    snapshot = cluster.data.with_name("snapshot")
    run("cp", "-a", cluster.data, snapshot)
    cluster.start()
    for _ in range(4):
        add_rows(cluster).archive_wal()
    cluster.destroy()
    rolled_back = add_rows(clusters.adopt(snapshot, walc.env).start(), "other")
    stderr = walc(command, "-D", snapshot, "--wal-timeout=1s", on=rolled_back, expect=1).stderr
    assert "did not reach" in stderr
    assert_no_trace(archive)


@on_s3
def test_the_sentinel_is_written_after_everything_else(cluster, walc, archive):
    with Gate(walc, archive, "PUT", "sentinel") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", cluster.data, "--json", on=cluster))
        before = archive.list()
        assert backup_names(walc) == []
        gate.open()
        result = job.wait().json
    assert set(archive.list(BACKUPS)) - set(before) == {sentinel_key(result["backup_name"])}
    for end in ("start_lsn", "finish_lsn"):
        assert wal_key(cluster.value(f"SELECT pg_walfile_name('{result[end]}')")) in before


@on_s3
@pytest.mark.parametrize("lost", ["tar_partitions/pg_control.tar.zst", "index/pg_control.zst"])
def test_an_object_removed_meanwhile_fails_the_backup(cluster, walc, archive, lost):
    with Gate(walc, archive, "PUT", "files_metadata") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", cluster.data, on=cluster))
        [key] = wait_until(lambda: [key for key in archive.list(BACKUPS) if key.endswith(lost)])
        archive.delete(key)
        gate.open()
        assert "objects instead of" in job.wait(1).stderr
    assert_no_trace(archive)


@on_s3
@pytest.mark.parametrize("event", ["terminate", "restart"])
def test_a_lost_session_ends_the_backup_before_the_copying_does(cluster, walc, archive, event):
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(cluster)
        if event == "restart":
            cluster.restart()
        else:
            cluster.sql(f"SELECT pg_terminate_backend(pid) FROM {OUR_SESSIONS}")
        assert "the server ended the backup's session" in job.wait(1).stderr
        assert_no_trace(archive)
        assert archive.unfinished_uploads() == []


@on_s3
def test_ctrl_c_leaves_nothing_behind(cluster, walc, archive):
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(cluster)
        job.signal(signal.SIGINT)
        assert "interrupted" in job.wait(130).stderr
        assert_no_trace(archive)
        assert archive.unfinished_uploads() == []
    wait_until(lambda: not cluster.sql(f"SELECT 1 FROM {OUR_SESSIONS}"))


@on_s3
def test_the_next_backup_abandons_the_uploads_of_a_killed_one(cluster, walc, archive):
    with BackupGate(walc, archive) as gate:
        gate.hold_backup(cluster).kill()
        assert archive.unfinished_uploads() and archive.list(LEASES) and backup_names(walc) == []
        (cluster.data / "ballast").unlink()
        assert [back_up(walc, cluster)] == backup_names(walc)
        assert archive.unfinished_uploads() == [] and archive.list(LEASES) == []


@on_s3
def test_tables_may_change_between_listing_and_reading(cluster, clusters, walc, archive):
    for table in ("dropped", "emptied", "shrunk", "grown"):
        add_rows(cluster, table, 5000)
    cluster.create_tablespace("old")
    cluster.sql("CREATE DATABASE gone TABLESPACE old")
    dropped = file_of(cluster, "dropped").relative_to(cluster.data)
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(cluster)
        cluster.sql("DROP TABLE dropped", "TRUNCATE emptied")
        cluster.sql("DELETE FROM shrunk WHERE id > 10", "VACUUM shrunk")
        add_rows(add_rows(cluster, "grown", 5000), "created").sql("DROP DATABASE gone", "DROP TABLESPACE old")
        cluster.sql("CREATE DATABASE copied", "CHECKPOINT")
        gate.open()
        job.wait()
    [files] = [key for key in archive.list(BACKUPS) if key.endswith("files_metadata.json")]
    assert f'"/{dropped}"'.encode() not in archive.get(files)
    expected = lose(cluster)
    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    restored.assert_intact()


@pytest.mark.parametrize("jobs", [1, 8])
def test_constant_ddl_and_checkpoints_do_no_harm(cluster, clusters, walc, jobs):
    stop = threading.Event()
    rounds = []

    def churn():
        while not stop.is_set():
            table = f"t{len(rounds) % 4}"
            add_rows(cluster, table, 2000).sql(f"DELETE FROM {table} WHERE id > 50", f"VACUUM {table}")
            cluster.sql(f"{('DROP TABLE', 'TRUNCATE', 'ANALYZE')[len(rounds) % 3]} {table}", "CHECKPOINT")
            rounds.append(table)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        wait_until(lambda: len(rounds) > 3)
        back_up(walc, cluster, "--jobs", jobs)
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()
    expected = lose(add_rows(cluster))
    restored = clusters.restore(walc, "--jobs", jobs)
    assert restored.fingerprint() == expected
    restored.assert_intact()


@pytest.mark.parametrize("unreadable", ["file", "directory"])
def test_what_cannot_be_read_fails_the_backup_by_name(cluster, walc, archive, unreadable):
    cluster.sql("CREATE DATABASE cold", "CHECKPOINT")
    path = cluster.data / "base" / str(cluster.value("SELECT oid FROM pg_database WHERE datname = 'cold'"))
    if unreadable == "file":
        path /= "2619"
    path.chmod(0)
    assert f'{path}": Permission denied' in walc("backup-push", cluster.data, on=cluster, expect=1).stderr
    assert_no_trace(archive)


@on_s3
def test_a_torn_control_file_is_never_stored(cluster, walc, archive):
    control = cluster.data / "global/pg_control"
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(cluster)
        whole = control.read_bytes()
        control.write_bytes(whole[:40] + bytes(8) + whole[48:])
        gate.open()
        assert "pg_control" in job.wait(1).stderr
    assert_no_trace(archive)


def test_the_directory_of_another_server_is_refused(cluster, clusters, walc, archive):
    other = clusters.new(own_identity=True).archive_with(walc).configure(archive_command="").start()
    standby = clusters.standby_of(cluster)
    for directory, server, relation in [
        (other, cluster, "another cluster"),
        (cluster, standby, "another node of this cluster"),
        (standby, cluster, "another node of this cluster"),
    ]:
        assert relation in walc("backup-push", directory.data, on=server, expect=1).stderr
    copy = cluster.data.with_name("copy")
    run("cp", "-a", cluster.data, copy, expect=None)
    assert "does not belong" in walc("backup-push", copy, on=cluster, expect=1).stderr
    other.stop()
    assert "no server is running" in walc("backup-push", other.data, on=cluster, expect=1).stderr
    assert_no_trace(archive)


def test_another_cluster_is_not_backed_up_into_the_archive(primary, clusters, walc, archive):
    back_up(walc, primary)
    primary.stop()
    before = archive.sizes()
    stranger = clusters.new(own_identity=True, wal_segsize=1).start()
    for kind in ("--full", "--incremental"):
        stderr = walc("backup-push", stranger.data, kind, "--with-wal", on=stranger, expect=1).stderr
        assert "belongs to another cluster" in stderr and archive.sizes() == before


def test_the_server_is_found_through_its_directory(cluster, walc):
    walc("backup-push", env={"PGDATA": cluster.data, "PGHOST": None})
    assert len(backup_names(walc)) == 1


def test_an_archive_inside_the_data_directory_is_refused(cluster, walc):
    inside = cluster.data / "archive"
    stderr = walc("backup-push", cluster.data, "--archive", inside, on=cluster, expect=1).stderr
    assert "inside the data directory" in stderr and not inside.exists()


@on_versions(13, 18)
def test_the_hints_lead_an_ordinary_role_to_a_backup(cluster, walc):
    cluster.sql("CREATE ROLE operator LOGIN")
    command = ("backup-push", cluster.data, "-U", "operator")
    assert "pg_read_all_settings" in walc(*command, on=cluster, expect=1).stderr
    cluster.sql("GRANT pg_read_all_settings TO operator")
    grant = re.search(r"GRANT .* TO ", walc(*command, on=cluster, expect=1).stderr)[0]
    cluster.sql(grant + "operator")
    walc(*command, on=cluster)
    assert len(backup_names(walc)) == 1


@on_s3
def test_little_memory_and_few_open_files_suffice(cluster, clusters, walc, workdir):
    cluster.fill(2)
    tight = ("--memory", "48MB", "--jobs", "64")
    back_up(walc, cluster, *tight, preexec_fn=open_files(96))
    expected = lose(cluster)
    walc("restore", workdir / "restored", *tight, preexec_fn=open_files(96))
    restored = clusters.adopt(workdir / "restored").start()
    restored.wait_for_promotion()
    assert restored.fingerprint() == expected


def test_the_list_has_wal_gs_columns_and_outlives_lost_details(cluster, walc, archive):
    names = [back_up(walc, cluster), back_up(walc, cluster, "--permanent")]
    heading, *rows = [line.split() for line in walc("backup-list").stdout.splitlines()]
    assert heading == ["backup_name", "modified", "wal_file_name", "storage_name"]
    assert [(row[0], row[2]) for row in rows] == [(name, name[5:]) for name in names]
    details = walc("backup-list", "--detail", "--json").json
    assert [(row["is_permanent"], row["data_dir"]) for row in details] == [
        (False, str(cluster.data)), (True, str(cluster.data))]

    archive.delete(f"{BACKUPS}{names[0]}/metadata.json")
    result = walc("backup-list", "--detail", "--pretty")
    assert all(name in result.stdout for name in names) and names[0] in result.stderr


@on_s3
def test_nice_lowers_every_thread_of_a_backup(cluster, walc, archive):
    with BackupGate(walc, archive) as gate:
        # Linux shares the processor among sessions first, so that the other tests cannot starve this one.
        job = gate.hold_backup(cluster, env={"WALC_NICE": "on"}, start_new_session=True)
        threads = os.listdir(f"/proc/{job.pid}/task")
        classes = set()
        for thread in threads:
            # Some threads end meanwhile.
            with contextlib.suppress(ProcessLookupError):
                disk = run("ionice", "-p", thread, expect=None).stdout.strip()
                classes.add((disk, os.sched_getscheduler(int(thread))))
        assert len(threads) > 3 and classes == {("idle", os.SCHED_IDLE)}
        gate.open()
        job.wait()
