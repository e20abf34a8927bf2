"""What real servers make of the hooks' answers."""

import contextlib

import pytest

from support.archive import wal_key
from support.hooks import archived_names, on_timeline
from support.marks import on_all_versions, on_both_stores, on_versions
from support.waiting import wait_until


@pytest.fixture
def cluster(walc, clusters):
    cluster = clusters.new("primary", wal_segsize=1).archive_with(walc).start()
    cluster.sql("CREATE TABLE t (n int)")
    return cluster


def rows(cluster):
    return [n for (n,) in cluster.sql("SELECT n FROM t ORDER BY n")]


def insert_each(cluster, numbers):
    """Commit each number in a segment of its own, and return the segments once they are archived."""
    names = [cluster.sql(f"INSERT INTO t VALUES ({n})") or cluster.switch_wal() for n in numbers]
    cluster.archive_wal()
    return names


def base_copy(clusters, cluster, name):
    data = cluster.data.with_name(name)
    cluster.tool("pg_basebackup", "-D", data, "--wal-method=none", "--checkpoint=fast", "--no-sync")
    return clusters.adopt(data).configure(archive_mode="off")


def assert_recovery_stops(copy, walc, cause):
    # The server may stop before or after it has begun to take connections.
    with contextlib.suppress(AssertionError):
        copy.recover_with(walc)
    assert "selected new timeline" not in copy.log
    wait_until(lambda: not copy.pid, "the server to stop")
    assert cause in copy.log


@on_both_stores
def test_a_backlog_reaches_a_second_archiver_too(cluster, clusters, walc, archive, workdir):
    copy = base_copy(clusters, cluster, "copy")
    second = workdir / "second"
    second.mkdir()
    cluster.configure(archive_command="")
    names = [cluster.sql(f"INSERT INTO t VALUES ({n})") or cluster.switch_wal() for n in range(30)]
    cluster.configure(archive_command=f"{walc.binary} wal-push %p && cp %p {second}/%f")
    cluster.archive_wal()
    assert set(names) <= {path.name for path in second.iterdir()} & set(archived_names(archive))
    assert cluster.value("SELECT failed_count FROM pg_stat_archiver") == 0
    assert rows(copy.recover_with(walc)) == list(range(30))


def test_a_failing_push_shows_in_the_archivers_statistics(cluster, archive):
    cluster.archive_wal()
    (archive.path / "wal_005").chmod(0o500)
    name = cluster.switch_wal()
    wait_until(lambda: cluster.value("SELECT last_failed_wal FROM pg_stat_archiver") == name)
    (archive.path / "wal_005").chmod(0o700)
    cluster.archive_wal()
    assert name in archived_names(archive)


@on_versions(13, 18)
def test_recovery_stops_at_a_damaged_segment_and_goes_on_after_repair(cluster, clusters, walc, archive):
    copy = base_copy(clusters, cluster, "copy")
    key = wal_key(insert_each(cluster, range(10))[4])
    good = archive.get(key)
    archive.put(key, good[:-3])
    assert_recovery_stops(copy, walc, "cut short")
    archive.put(key, good)
    assert rows(copy.recover_with(walc)) == list(range(10))


def test_recovery_stops_at_a_gap_until_it_is_accepted(cluster, clusters, walc, archive):
    copy = base_copy(clusters, cluster, "copy")
    archive.delete(wal_key(insert_each(cluster, range(12))[2]))
    assert_recovery_stops(copy, walc, "--accept-gap")
    copy.configure(restore_command=f"{walc.binary} wal-fetch --accept-gap %f %p").start().wait_for_promotion()
    assert rows(copy) == [0, 1]


def test_a_standby_outlives_an_outage(cluster, clusters, walc, archive):
    standby = base_copy(clusters, cluster, "standby").recover_with(walc, standby=True)
    pid = standby.pid
    archive.path.chmod(0)
    wait_until(lambda: "Permission denied" in standby.log)
    archive.path.chmod(0o700)
    insert_each(cluster, [1])
    wait_until(lambda: rows(standby) == [1])
    assert standby.pid == pid


def undo_mistake(cluster, clusters, walc, at_boundary):
    """Fork timeline 2 just before a DELETE. Returns a backup and the name of its first segment."""
    undone, later = (base_copy(clusters, cluster, name) for name in ("undone", "later"))
    cluster.sql("INSERT INTO t VALUES (1)")
    if at_boundary:
        cluster.switch_wal()
    fork = cluster.value("SELECT pg_current_wal_insert_lsn()")
    cluster.sql("DELETE FROM t")
    name = cluster.archive_wal()
    cluster.destroy()
    undone.configure(
        archive_mode="on", recovery_target_lsn=fork, recovery_target_inclusive=False,
        recovery_target_action="promote",
    )
    undone.recover_with(walc).sql("INSERT INTO t VALUES (2)")
    assert undone.archive_wal() == on_timeline(2, name) and rows(undone) == [1, 2]
    undone.destroy()
    return later, on_timeline(2, name)


@on_versions(13, 18)
@pytest.mark.parametrize("at_boundary", [False, True], ids=["inside", "boundary"])
def test_recovery_ends_at_the_fork_if_the_first_segment_is_missing(
    cluster, clusters, walc, archive, at_boundary
):
    later, first = undo_mistake(cluster, clusters, walc, at_boundary)
    archive.delete(wal_key(first))
    later.recover_with(walc)
    assert (later.timeline, rows(later)) == (3, [1])


def test_a_standby_waits_at_the_fork_while_the_first_segment_fails(cluster, clusters, walc, archive):
    later, first = undo_mistake(cluster, clusters, walc, at_boundary=False)
    good = archive.get(wal_key(first))
    archive.put(wal_key(first), good[:-3])
    later.recover_with(walc, standby=True)
    wait_until(lambda: later.log.count("cut short") >= 4 or not later.pid)
    assert f'restored log file "{on_timeline(1, first)}"' not in later.log
    archive.put(wal_key(first), good)
    wait_until(lambda: rows(later) == [1, 2])


@on_all_versions
def test_a_standby_that_archives_too_follows_a_promotion(cluster, clusters, walc, archive):
    copy = base_copy(clusters, cluster, "copy")
    heir = clusters.standby_of(cluster, "heir", archive_mode="always")
    follower = clusters.standby_of(cluster, "follower", archive_mode="always")
    insert_each(cluster, range(3))
    cluster.sql("INSERT INTO t VALUES (3)")
    for standby in (heir, follower):
        standby.catch_up_with(cluster)
    cluster.destroy()
    heir.promote()
    follower.configure(primary_conninfo=f"host={heir.socket_dir} port={heir.port} user=postgres")
    last = insert_each(heir, [4, 5])[-1]
    status = follower.data / "pg_wal/archive_status"
    wait_until(lambda: (status / f"{last}.done").exists(), "the follower to archive the new timeline")
    wait_until(lambda: not list(status.glob("*.ready")), "the follower to archive all")

    for server in (heir, follower):
        assert server.value("SELECT failed_count FROM pg_stat_archiver") == 0
    assert len([name for name in archived_names(archive) if name.endswith(".partial")]) == 1
    assert rows(copy.recover_with(walc)) == list(range(6))


def test_wal_that_goes_on_after_a_record_torn_by_a_crash_is_archived(cluster, clusters, walc):
    copy = base_copy(clusters, cluster, "copy")
    insert_each(cluster, [1])
    cluster.configure(archive_command="")
    cluster.sql("SELECT pg_logical_emit_message(true, 'long', repeat('x', 1500000))")
    last = cluster.value("SELECT pg_walfile_name(pg_current_wal_insert_lsn())")
    cluster.stop("immediate")
    (cluster.data / "pg_wal" / last).unlink()
    cluster.archive_with(walc).start()
    insert_each(cluster, [2])
    assert rows(copy.recover_with(walc)) == [1, 2]
    assert "skipped missing contrecord" in copy.log


@on_versions(13, 18)
def test_pg_rewind_fetches_what_the_old_primary_has_removed(cluster, clusters, walc, sandbox):
    heir = clusters.standby_of(cluster)
    insert_each(cluster, range(3))
    heir.catch_up_with(cluster)
    heir.promote()
    insert_each(heir, [10])
    heir.sql("CHECKPOINT")
    lost = insert_each(cluster, range(3, 6))
    cluster.configure(restore_command=f"{walc.binary} wal-fetch %f %p").stop()
    for path in (cluster.data / "pg_wal").glob("0" * 7 + "1*"):
        if path.name <= lost[-1]:
            path.unlink()
    wait_until(lambda: len(sandbox.workers()) == 1, "the old primary's worker to leave")
    workers = sandbox.workers()

    source = f"--source-server=host={heir.socket_dir} port={heir.port} user=postgres"
    cluster.tool("pg_rewind", "--restore-target-wal", "-R", "-N", "-D", cluster.data, source)
    assert sandbox.workers() == workers
    cluster.move_to_free_port().configure(restore_command=f"{walc.binary} wal-fetch %f %p").start()
    cluster.catch_up_with(heir)
    assert rows(cluster) == [0, 1, 2, 10]
