"""Taking incremental backups: what they read and store, what they build on, and when they fall back."""

import json
import os
import shutil

import pytest

from support.archive import wal_key
from support.backups import (
    BACKUPS,
    PAGE,
    BackupGate,
    Gate,
    add_rows,
    back_up,
    back_up_standby,
    backup_names,
    edit_json,
    file_of,
    lose,
    overwrite,
    sentinel_key,
)
from support.marks import on_s3, on_versions


def push(walc, cluster, *options, **how):
    return walc("backup-push", cluster.data, "--json", *options, on=cluster, **how).json


def touch_rows(cluster, where="id % 5000 = 0"):
    cluster.sql(f"UPDATE t SET body = md5(body) WHERE {where}")


@pytest.fixture
def cluster(walc, clusters):
    cluster = clusters.new("primary", wal_segsize=1, autovacuum=False).archive_with(walc).start()
    add_rows(cluster, rows=50000).sql("VACUUM FREEZE t")
    return cluster


def test_each_mode_stores_little_and_says_what_it_did(cluster, clusters, walc, archive):
    full = push(walc, cluster, "--incremental")
    assert (full["method"], full["parent"], full["reason"]) == ("full", None, "there is no backup to build on")

    parent = full
    for depth, (flag, method) in enumerate([("=scan", "scan"), ("=wal", "wal"), ("", "wal")], 1):
        touch_rows(cluster)
        link = push(walc, cluster, "--incremental" + flag)
        assert (link["method"], link["parent"]) == (method, parent["backup_name"])
        assert link["backup_name"][29:] == "_D_" + parent["backup_name"][5:29]
        assert link["stored_size"] < full["stored_size"] / 20
        assert link["read"] > 0.99 * link["size"] if method == "scan" else link["read"] < link["size"] / 5
        sentinel = json.loads(archive.get(sentinel_key(link["backup_name"])))
        assert (sentinel["DeltaCount"], sentinel["DeltaFullName"]) == (depth, full["backup_name"])
        parent = link

    cluster.sql(*["SELECT pg_logical_emit_message(false, '', repeat('x', 10000000))"] * 2)
    said = walc("backup-push", cluster.data, "--incremental", on=cluster)
    assert "by scan: reading the cluster's" in said.stderr
    assert f"changed since {parent['backup_name']}, found by scan" in said.stdout
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


def test_wal_g_settings_shape_the_chain(cluster, walc):
    stepped = walc.with_env(WALG_DELTA_MAX_STEPS="2")
    taken = [push(stepped, cluster) for _ in range(4)]
    assert [each["parent"] for each in taken] == [None, taken[0]["backup_name"], taken[1]["backup_name"], None]
    assert "the limit is 2" in taken[3]["reason"]

    differential = stepped.with_env(WALG_DELTA_ORIGIN="LATEST_FULL")
    assert {push(differential, cluster)["parent"] for _ in range(3)} == {taken[3]["backup_name"]}
    assert push(stepped, cluster, "--full")["parent"] is None
    assert push(walc, cluster)["parent"] is None

    pinned = push(walc, cluster, "--delta-from-name", taken[1]["backup_name"], "--permanent")
    assert pinned["parent"] == taken[1]["backup_name"]
    permanent = {row["backup_name"] for row in walc("backup-list", "--detail", "--json").json if row["is_permanent"]}
    assert permanent == {each["backup_name"] for each in (*taken[:2], pinned)}

    before = backup_names(walc)
    for options, message in [
        (["--incremental", "wal"], "write --incremental=wal"),
        (["--incremental=page"], "is not one of auto|scan|wal"),
        (["--incremental", "--full"], "--full contradicts --incremental"),
        (["--delta-from-name=base_x"], 'no backup named "base_x"'),
    ]:
        assert message in walc("backup-push", *options, cluster.data, on=cluster, expect=1).stderr
    assert backup_names(walc) == before


def test_wal_comes_from_the_archive_and_a_gap_means_a_scan(cluster, clusters, walc, archive):
    def change_and_recycle():
        touch_rows(cluster)
        segment = cluster.archive_wal()
        cluster.sql("CHECKPOINT")
        assert not (cluster.data / "pg_wal" / segment).exists()
        return segment

    back_up(walc, cluster)
    change_and_recycle()
    assert push(walc, cluster, "--incremental=wal")["method"] == "wal"

    lost = change_and_recycle()
    archive.delete(wal_key(lost))
    link = push(walc, cluster, "--incremental=wal")
    assert (link["method"], link["reason"]) == ("scan", f"WAL segment {lost} is neither in pg_wal nor in the archive")

    damaged = change_and_recycle()
    archive.put(wal_key(damaged), archive.get(wal_key(damaged))[:100])
    link = push(walc, cluster, "--incremental=wal")
    assert link["method"] == "scan" and damaged in link["reason"]
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


@on_versions(18)
def test_summaries_serve_only_if_they_cover_everything(cluster, clusters, walc):
    back_up(walc, cluster)
    touch_rows(cluster)
    cluster.sql("CHECKPOINT")
    cluster.configure(summarize_wal=True)
    back_up(walc, cluster, "--incremental=wal")
    touch_rows(cluster)
    assert "summaries" in push(walc, cluster, "--incremental")["reason"]

    touch_rows(cluster, "id = 1")
    cluster.sql("CHECKPOINT")
    touch_rows(cluster, "id = 20000")
    cluster.sql("CHECKPOINT")
    with cluster.load():
        cluster.sql("CHECKPOINT")
    sorted((cluster.data / "pg_wal/summaries").iterdir())[-1].unlink()
    said = walc("backup-push", cluster.data, "--incremental=wal", on=cluster)
    assert "not using WAL summaries: no summary starts at" in said.stderr and "found by wal" in said.stdout
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


@pytest.mark.parametrize("mode", ["scan", "wal"])
def test_size_and_time_prove_nothing_and_nothing_dropped_returns(cluster, clusters, walc, workdir, mode):
    notes = cluster.data / "notes"
    notes.write_text("before")
    add_rows(cluster, "emptied")
    dropped = file_of(add_rows(cluster, "dropped"), "dropped").relative_to(cluster.data)
    # A row that a transaction has locked and its subtransaction updates gets a multixact.
    share = "BEGIN; SELECT FROM t WHERE id = 1 FOR SHARE; SAVEPOINT s; UPDATE t SET body = '' WHERE id = 1; COMMIT"
    cluster.sql(share)
    stale = workdir / "stale"
    walc("backup-fetch", stale, back_up(walc, cluster))

    times = notes.stat()
    notes.write_text("after!")
    os.utime(notes, ns=(times.st_atime_ns, times.st_mtime_ns))
    cluster.sql(share)
    cluster.sql("DROP TABLE dropped", "DELETE FROM emptied", "DELETE FROM t WHERE id > 100", "VACUUM t, emptied")
    assert push(walc, cluster, f"--incremental={mode}")["method"] == mode
    files = [file_of(cluster, table) for table in ("t", "emptied")]
    files += [cluster.data / name for name in ("pg_xact/0000", "pg_multixact/members/0000")]
    contents = {path.relative_to(cluster.data): path.read_bytes() for path in (*files, notes)}
    assert all((stale / path).read_bytes() != content for path, content in contents.items())

    for directory, options in [(workdir / "fresh", []), (stale, ["--delta"])]:
        walc("backup-fetch", directory, "LATEST", *options)
        assert {path: (directory / path).read_bytes() for path in contents} == contents
        assert not (directory / dropped).exists()


@pytest.mark.thorough
def test_a_table_shrinks_and_regrows_across_its_first_gigabyte(cluster, walc, workdir):
    """The first file is mostly a hole, which to the server is pages that it has yet to use."""
    first = file_of(cluster, "t")
    second = first.with_suffix(".1")
    cluster.sql("CHECKPOINT")
    os.truncate(first, 1 << 30)
    second.touch()
    add_rows(cluster.restart(), rows=5000)
    back_up(walc, cluster)
    touch_rows(cluster, "id % 2000 = 0")
    assert push(walc, cluster, "--incremental=wal")["read"] < 10 << 20
    old_rows = second.read_bytes()
    assert old_rows.strip(b"\0")

    cluster.sql("DELETE FROM t WHERE ctid >= '(300,0)'", "VACUUM (INDEX_CLEANUP ON) t", "CHECKPOINT")
    assert second.stat().st_size == 0 and first.stat().st_size < 1 << 30
    os.truncate(first, 1 << 30)
    os.truncate(second, len(old_rows))
    assert push(walc, cluster.restart(), "--incremental=wal")["method"] == "wal"
    walc("backup-fetch", workdir / "fetched", "LATEST")
    for path in (first, second):
        fetched = workdir / "fetched" / path.relative_to(cluster.data)
        assert fetched.stat().st_size == path.stat().st_size
        with open(path, "rb") as live, open(fetched, "rb") as restored:
            assert restored.read(8 << 20) == live.read(8 << 20)


def test_the_parent_lies_in_the_servers_past(cluster, clusters, walc):
    full = back_up(walc, cluster)
    touch_rows(cluster)
    cluster.sql("SELECT pg_create_restore_point('between')")
    cluster.sql("DELETE FROM t WHERE id % 3 = 0")
    abandoned = push(walc, cluster, "--incremental")
    lose(cluster)

    successor = clusters.restore(walc, "--to-name=between", "--take-over")
    while successor.value(f"SELECT pg_current_wal_lsn() <= '{abandoned['finish_lsn']}'"):
        touch_rows(successor, "id % 7000 = 0")
        successor.switch_wal()
    said = walc("backup-push", successor.data, "--incremental=wal", "--json", on=successor)
    assert (said.json["parent"], said.json["method"]) == (full, "wal")
    assert f"backup {abandoned['backup_name']} does not lie in this server's past" in said.stderr
    named = walc("backup-push", successor.data, "--delta-from-name", abandoned["backup_name"], on=successor, expect=1)
    assert "does not lie in this server's past" in named.stderr
    expected = lose(successor)
    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    restored.assert_intact()


def test_a_rewound_server_does_not_build_on_what_it_lost(cluster, clusters, walc):
    cluster.configure(wal_keep_size="64MB")
    full = back_up(walc, cluster)
    successor = clusters.standby_of(cluster)
    successor.promote()
    cluster.sql("DELETE FROM t WHERE id % 3 = 0")
    lost = push(walc, cluster, "--incremental")
    cluster.stop()
    while successor.value(f"SELECT pg_current_wal_lsn() <= '{lost['finish_lsn']}'"):
        touch_rows(successor, "id % 7000 = 0")
        successor.archive_wal()
    successor.stop()
    cluster.tool("pg_rewind", "--no-sync", "-D", cluster.data, "--source-pgdata", successor.data)
    cluster.move_to_free_port().recover_with(walc)
    link = push(walc, cluster, "--incremental=wal")
    assert (link["parent"], link["method"]) == (full, "wal")
    expected = lose(cluster)
    walc("resolve", "--keep", 3)
    assert clusters.restore(walc).fingerprint() == expected


@on_s3
@pytest.mark.parametrize("mode", ["scan", "wal"])
def test_a_table_created_while_the_parent_ran_is_sent(cluster, clusters, walc, archive, mode):
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(cluster)
        add_rows(cluster, "late")
        gate.open()
        job.wait()
    assert push(walc, cluster, f"--incremental={mode}")["method"] == mode
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


@on_versions(18)
@pytest.mark.parametrize("summaries, kept", [(False, "64MB"), (True, "64MB"), (True, 0)])
def test_a_rollback_to_a_snapshot_means_a_scan(clusters, walc, workdir, summaries, kept):
    """The timeline stays the same, and the next backup starts where the forgotten one did."""
    cluster = clusters.new(wal_segsize=1, autovacuum=False, summarize_wal=summaries, wal_keep_size=kept).start()
    back_up(walc, add_rows(add_rows(cluster), "u"), "--with-wal")
    cluster.stop()
    shutil.copytree(cluster.data, workdir / "snapshot")
    cluster.start()
    cluster.sql("DELETE FROM t WHERE id = 7")
    forgotten = back_up(walc, cluster, "--with-wal", "--incremental")
    cluster.destroy()
    (workdir / "snapshot").rename(cluster.data)
    cluster.start()
    cluster.sql("DELETE FROM u WHERE id = 7")
    link = push(walc, cluster, "--with-wal", "--incremental=wal")
    assert clusters.restore(walc).fingerprint() == cluster.fingerprint()
    assert (link["parent"], link["method"]) == (forgotten, "scan")


def test_no_damaged_or_foreign_backup_becomes_a_parent(cluster, walc, archive):
    full = back_up(walc, cluster)
    link = back_up(walc, cluster, "--incremental")
    archive.delete(f"{BACKUPS}{link}/tar_partitions/part_001.tar.zst")
    said = walc("backup-push", cluster.data, "--incremental", "--json", on=cluster)
    assert said.json["parent"] == full and "part_001.tar.zst is missing" in said.stderr

    edit_json(archive, sentinel_key(said.json["backup_name"]), lambda sentinel: sentinel.update(SystemIdentifier=7))
    said = walc("backup-push", cluster.data, "--incremental", "--json", on=cluster)
    assert said.json["parent"] == full

    edit_json(archive, sentinel_key(said.json["backup_name"]), lambda sentinel: sentinel.pop("WalC"))
    taken = push(walc, cluster, "--incremental")
    assert taken["parent"] is None and "has no index" in taken["reason"]


def test_damage_that_the_parent_has_too_is_reported_again(cluster, walc):
    back_up(walc, cluster)
    cluster.stop()
    [path] = [p for p in cluster.data.glob("base/*/[0-9]*") if p.stat().st_size > 3 << 20]
    sound = path.read_bytes()[5 * PAGE + 4000:][:4]
    overwrite(path, 5 * PAGE + 4000, b"\xff\xfe\xfd\xfc")
    cluster.start()
    for mode in ("scan", "wal"):
        taken = push(walc, cluster, f"--incremental={mode}", expect=3)
        assert (taken["method"], taken["damaged_pages"]) == ("scan", 1)
    overwrite(path, 5 * PAGE + 4000, sound)
    assert push(walc, cluster, "--incremental=wal")["method"] == "scan"
    assert push(walc, cluster, "--incremental=wal")["method"] == "wal"


@pytest.mark.parametrize("mode", ["scan", "wal"])
def test_a_standby_builds_on_its_primarys_backup(cluster, clusters, walc, mode):
    standby = clusters.standby_of(cluster)
    full = back_up(walc, cluster)
    touch_rows(cluster)
    cluster.sql("CHECKPOINT")
    standby.catch_up_with(cluster)
    taken = back_up_standby(walc, standby, cluster, f"--incremental={mode}")
    assert (taken["parent"], taken["method"]) == (full, mode)
    expected = lose(cluster)
    standby.destroy()
    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    restored.assert_intact()


@on_s3
def test_it_fails_if_its_parent_is_deleted_meanwhile(cluster, walc, archive):
    full = back_up(walc, cluster)
    with Gate(walc, archive, "PUT", "files_metadata") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", cluster.data, "--incremental", on=cluster))
        archive.delete(sentinel_key(full))
        gate.open()
        assert f"backup {full} has just been deleted" in job.wait(1).stderr
    assert not [key for key in archive.list(BACKUPS) if "_D_" in key]
