"""Each kind of target stops at exactly the right record, and an impossible one is answered at once."""

import contextlib
import os
import re
import signal
import threading

import pytest

from support.archive import wal_key
from support.backups import back_up, edit_json, sentinel_key
from support.fault_proxy import FaultProxy
from support.marks import on_all_versions, on_s3, on_versions
from support.targets import (
    insert, new_primary, now, plan, position, recovered_rows, refusal, rows, suggestion,
)
from support.waiting import wait_until


@pytest.fixture
def cluster(clusters, walc):
    return new_primary(clusters, walc, max_prepared_transactions=2, track_commit_timestamp=True)


def commit_time(cluster, xid):
    return cluster.value(f"SELECT pg_xact_commit_timestamp('{xid}')::text")


def stop_of(walc, *options):
    return plan(walc, *options)["end_lsn"]


@contextlib.contextmanager
def checkpointer_held(cluster):
    pid = cluster.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@on_all_versions
def test_every_target_with_and_without_before(cluster, clusters, walc):
    back_up(walc, cluster)
    insert(cluster, 1)
    cluster.sql("SELECT pg_create_restore_point('it''s twice')")
    second = insert(cluster, 2)
    point_end = cluster.value("SELECT pg_create_restore_point('it''s twice')")
    point_end = re.sub("/0+", "/", point_end)  # PostgreSQL 19 pads an LSN with zeros.
    cluster.switch_wal()
    with contextlib.closing(cluster.connect()) as connection, connection.cursor() as cursor:
        cursor.execute("BEGIN; INSERT INTO t VALUES (-1) RETURNING txid_current()")
        [aborted] = cursor.fetchone()
        cursor.execute("ROLLBACK")
        cursor.execute("BEGIN; SAVEPOINT s; INSERT INTO t VALUES (3) RETURNING xmin::text, txid_current()")
        child, parent = cursor.fetchone()
        cursor.execute("COMMIT")
        cursor.execute("BEGIN; INSERT INTO t VALUES (5) RETURNING txid_current()")
        [prepared] = cursor.fetchone()
        cursor.execute("PREPARE TRANSACTION 'p'")
    cluster.sql("CHECKPOINT")
    cluster.switch_wal()
    insert(cluster, 4)
    cluster.sql("CHECKPOINT", "COMMIT PREPARED 'p'")
    cluster.archive_wal()

    time, lsn = commit_time(cluster, second), plan(walc, "--to-xid", second)["last_commit"]["lsn"]
    for options, expected in [
        (["--to-consistent"], []),
        (["--to-time", time], [1, 2]),
        (["--to-time", time, "--before"], [1]),
        (["--to-lsn", lsn], [1, 2]),
        (["--to-lsn", lsn, "--before"], [1]),
        (["--to-name", "it's twice"], [1, 2]),
        (["--to-xid", child], [1, 2, 3]),
        (["--to-xid", prepared], [1, 2, 3, 4, 5]),
    ]:
        assert recovered_rows(clusters, walc, *options) == expected, options
    undone = clusters.restore(walc, "--to-xid", prepared, "--before")
    assert (rows(undone), undone.value("SELECT gid FROM pg_prepared_xacts")) == ([1, 2, 3, 4], "p")

    assert stop_of(walc, "--to-xid", second) == stop_of(walc, "--to-lsn", lsn)
    assert stop_of(walc, "--to-xid", second + (7 << 32)) == stop_of(walc, "--to-lsn", lsn)
    assert stop_of(walc, "--to-xid", second, "--before") == lsn
    assert stop_of(walc, "--to-name", "it's twice") == point_end
    assert stop_of(walc, "--to-name", "it's twice", "--before") < point_end
    assert int(child) != parent
    assert stop_of(walc, "--to-xid", child, "--before") == stop_of(walc, "--to-xid", parent, "--before")
    for options in ([aborted], [aborted, "--before"], [child, "--before"]):
        assert plan(walc, "--to-xid", *options)["last_commit"]["lsn"] == lsn
    for unknown in (3, prepared + 1000):
        assert "neither commits nor aborts" in refusal(walc, "--to-xid", unknown)
    assert "none of that name" in refusal(walc, "--to-name", "it's")


@on_all_versions
def test_a_dropped_database_comes_back_though_others_committed_during_the_drop(cluster, clusters, walc):
    cluster.sql("CREATE DATABASE shop")
    cluster.sql("CREATE TABLE t AS SELECT 7 AS n", db="shop")
    back_up(walc, cluster)
    insert(cluster, 1)
    # The drop waits for its checkpoint, as it would for a long time on a busy server.
    with checkpointer_held(cluster):
        drop = threading.Thread(target=cluster.sql, args=["DROP DATABASE shop"])
        drop.start()
        waiting = "SELECT backend_xid::text FROM pg_stat_activity WHERE wait_event ~ 'point(Start|Done)'"
        [(xid,)] = wait_until(lambda: cluster.sql(waiting), "the drop to wait")
        insert(cluster, 2)
        during = now(cluster)
        for n in range(3, 7):
            insert(cluster, n)
            cluster.switch_wal()
    drop.join()
    cluster.archive_wal()

    undo = ["--to-xid", xid, "--before"]
    assert stop_of(walc, "--to-time", commit_time(cluster, xid), "--before") == stop_of(walc, *undo)
    assert stop_of(walc, "--to-time", during) == stop_of(walc, *undo)
    restored = clusters.restore(walc, "--to-time", during)
    assert (rows(restored), restored.value("SELECT n FROM t", db="shop")) == ([1], 7)
    [event] = walc("events", "--json").json
    assert plan(walc, "--to-time", event["time"])["last_commit"]["lsn"] == event["lsn"]
    assert (event["kind"], event["database"], event["xid"]) == ("drop_database", "shop", int(xid))


def test_an_idle_cluster_reaches_a_time_once_the_archive_proves_it(cluster, clusters, walc):
    back_up(walc, cluster)
    insert(cluster, 1)
    cluster.archive_wal()
    # A segment's time is known only to a tick of the clock.
    wait_until(lambda: walc("restore", "planned", "--dry-run", "--to-time", "now", expect=None).returncode)
    idle = now(cluster)
    message = refusal(walc, "--to-time", idle)
    assert "does not reach that far yet" in message and "pg_switch_wal()" in message
    assert recovered_rows(clusters, walc, *suggestion(message, "earlier")) == [1]
    cluster.archive_wal()
    assert recovered_rows(clusters, walc, "--to-time", idle) == [1]


def test_a_gap_is_named_and_crossed_only_by_a_later_backup(cluster, clusters, walc, archive):
    first = back_up(walc, cluster)
    times, segments = [], []
    for n in range(12):
        insert(cluster, n)
        times.append(now(cluster))
        segments.append(cluster.switch_wal())
    lost_lsn = position(cluster)
    cluster.archive_wal()
    archive.delete(wal_key(segments[2]))

    for options in ([], ["--to-time", times[5]], ["--to-lsn", lost_lsn]):
        assert f"lacks WAL segment {segments[2]}" in refusal(walc, *options)
    assert recovered_rows(clusters, walc, "--accept-gap", "--as-copy") == [0, 1]
    assert recovered_rows(clusters, walc, "--to-time", times[1]) == [0, 1]

    second = back_up(walc, cluster)
    assert plan(walc)["backup_name"] == second
    message = refusal(walc, "--to-time", times[5])
    assert plan(walc, *suggestion(message, "earlier"))["backup_name"] == first
    assert recovered_rows(clusters, walc, *suggestion(message, "later")) == list(range(12))


@on_versions(13, 18)
def test_a_pause_holds_at_the_target_past_a_raise_of_max_connections(cluster, clusters, walc):
    back_up(walc, cluster)
    cluster.configure(max_connections=77, max_locks_per_transaction=99).restart()
    xid = insert(cluster, 1)
    insert(cluster, 2)
    cluster.archive_wal()
    assert recovered_rows(clusters, walc, "--to-xid", xid) == [1]

    paused = clusters.restore(walc, "--to-xid", xid, "--pause")
    assert rows(paused) == [1] and paused.value("SELECT pg_is_wal_replay_paused()")
    walc("promote", paused.data)
    insert(paused, 3)
    assert rows(paused) == [1, 3]


@on_s3
def test_planning_downloads_no_data_and_changes_nothing(cluster, walc, archive, workdir):
    name = back_up(walc, cluster)
    xid = insert(cluster, 1)
    time = commit_time(cluster, xid)
    cluster.archive_wal()
    cluster.destroy()
    with FaultProxy(archive.minio) as proxy:
        watched = walc.using(archive.via(proxy.endpoint))
        text = watched("restore", workdir / "planned", "--dry-run", "--to-time", time).stdout
        assert name in text and "is a copy" in text and "nothing was changed" in text
        planned = plan(watched, "--to-xid", xid, "--before", "--take-over")
        assert (planned["role"], planned["writes_to"]) == ("cluster", archive.url)
        assert planned["target"] == {"kind": "xid", "value": xid, "before": True}
        in_india = plan(watched.with_env(TZ="IST-5:30"), "--to-time", time.replace(" ", "T"))
        assert in_india["target"]["value"] == in_india["last_commit"]["time"]

        for options, cause in [
            (["--to-time", "2001-01-01 00:00Z"], "no backup had ended by then"),
            (["--to-time", "2201-01-01 00:00Z"], "does not reach that far"),
            (["--to-time", "last tuesday"], "not a time"),
            (["--to-lsn", "0/10"], "no backup had ended by then"),
            (["--to-lsn", "FF/0"], "does not reach that far"),
            (["--to-lsn", "12345"], "--to-lsn"),
            (["--to-xid", "2"], "not the id of a transaction"),
            (["--to-name", "x" * 64], "at most 63 bytes"),
            (["--to-xid", xid, "--to-consistent"], "only one of"),
            (["--to-xid", xid, "--standby"], "neither a target"),
            (["--to-consistent", "--before"], "--before needs"),
            (["--pause"], "--pause needs a target"),
            (["--take-over", "--as-copy"], "exclude each other"),
            (["--timeline", "2"], "no timeline 2"),
        ]:
            assert cause in refusal(watched, *options), options

        edit_json(archive, sentinel_key(name), lambda sentinel: sentinel.update(DataCatalogSize=1 << 60))
        assert "are free" in refusal(watched)
        assert plan(watched, "--ignore-space")["backup_name"] == name
        assert proxy.count("GET", "wal_005")
        # Of the backup it reads only the frames with the configuration and the list of databases.
        assert 0 < len({each.headers["range"] for each in proxy.seen("GET", "tar_partitions")}) <= 3
        assert proxy.count() == proxy.count("GET") + proxy.count("HEAD")
    assert not (workdir / "planned").exists()
