"""An interrupted backup's finished parts are kept if, and only if, they still equal the files."""

import json
import os

import pytest

from support.archive import DirectoryArchive
from support.backups import (
    BACKUPS, LEASES, Gate, add_rows, back_up, back_up_standby, backup_names, edit_json, fail_standby_backup, file_of,
    lose, overwrite,
)
from support.fault_proxy import FaultProxy, error
from support.marks import on_both_stores, on_s3
from support.waiting import wait_until

SMALL_PARTS = "--part-size=2MB"
KEY = {"WALC_LIBSODIUM_KEY": "a key of at least 25 characters"}
MIB = 1 << 20


@pytest.fixture
def cluster(cluster):
    """Its tables `hot` and `cold` each fill a part, and no reader changes their hint bits."""
    cluster.configure(autovacuum=False)
    for table in ("hot", "cold"):
        add_rows(cluster, table, 40000).sql(f"VACUUM FREEZE {table}")
    return cluster


def folders(archive):
    return {key.split("/")[1] for key in archive.list(BACKUPS) if key.count("/") > 1}


def fail_at_the_end(walc, cluster, archive, *options):
    """Have a backup store its parts and then wait in vain for its WAL. Return its name."""
    before, command = folders(archive), cluster.value("SHOW archive_command")
    cluster.configure(archive_command="")
    result = walc("backup-push", cluster.data, SMALL_PARTS, "--wal-timeout=0.3s", *options, on=cluster, expect=1)
    cluster.configure(archive_command=command).archive_wal()
    assert "for the next backup to resume from" in result.stderr
    [name] = folders(archive) - before
    return name


def resume(walc, cluster, *options, **how):
    return walc("backup-push", cluster.data, SMALL_PARTS, "--json", *options, on=cluster, **how)


def move_start_point(standby, primary):
    add_rows(primary).sql("CHECKPOINT")
    standby.catch_up_with(primary)
    standby.sql("CHECKPOINT")


def outlive_leases(archive):
    for lease in archive.list(LEASES):
        edit_json(archive, lease, lambda record: record.update(seconds=0))


def assert_restores(clusters, walc, cluster, name):
    walc("verify", name)
    expected = lose(cluster)
    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    restored.assert_intact()


@on_both_stores
def test_unchanged_parts_are_kept_and_changed_ones_are_not(cluster, clusters, walc, archive):
    fail_at_the_end(walc, cluster, archive)
    fail_at_the_end(walc, cluster, archive)
    hot = file_of(cluster, "hot")
    before = hot.stat()
    cluster.sql("DELETE FROM hot WHERE id = 20000", "CHECKPOINT")
    os.utime(hot, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hot.stat().st_size == before.st_size

    done = resume(walc, cluster).json
    assert done["size"] / 2 < done["resumed"] <= done["size"] - before.st_size
    name = done["backup_name"]
    assert folders(archive) == {name} and archive.list(LEASES) == [] and not archive.list(f"{BACKUPS}{name}/index/res")
    parts = archive.sizes(f"{BACKUPS}{name}/tar_partitions/")
    assert sum(parts.values()) == done["stored_size"]

    # Incrementals rely on the order of the parts, and on one seed for all hashes.
    cluster.sql("DELETE FROM cold WHERE id = 7")
    child = walc("backup-push", cluster.data, "--incremental=scan", "--json", on=cluster).json
    assert child["parent"] == name and child["stored_size"] < done["stored_size"] / 10
    assert_restores(clusters, walc, cluster, child["backup_name"])


@on_s3
def test_a_killed_backup_sends_only_what_it_had_not_finished(cluster, clusters, walc, archive):
    walc = walc.with_env(**KEY)
    cluster.archive_with(walc)
    with Gate(walc, archive, "PUT", r"tar_partitions/part_003") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", cluster.data, SMALL_PARTS, on=cluster))
        wait_until(lambda: any("index/pg_control" in key for key in archive.list(BACKUPS)), "the later parts")
        job.kill()
        assert not any("part_003" in key for key in archive.list(BACKUPS)), "an index must not precede its part"

    with FaultProxy(archive.minio) as proxy:
        done = resume(walc.using(archive.via(proxy.endpoint)), cluster).json
        sent = sum(int(r.headers.get("content-length", 0)) for r in proxy.requests if "tar_partitions" in r.path)
    assert done["size"] / 2 < done["resumed"] < done["size"] and 0 < sent < done["stored_size"] / 2
    assert_restores(clusters, walc, cluster, done["backup_name"])


def test_files_that_came_went_or_were_damaged_spoil_their_parts(cluster, clusters, walc, archive, workdir):
    for name in ("a1", "a3", "b1", "b2", "c1", "c2", "d1", "d2", "e1", "e2"):
        (cluster.data / f"aa{name}").write_bytes(os.urandom(MIB + 1))
    cluster.sql("CREATE TABLE rotten AS SELECT * FROM cold", "VACUUM FREEZE rotten", "CHECKPOINT")
    overwrite(file_of(cluster, "rotten"), 9000, b"rot")
    name = fail_at_the_end(walc, cluster, archive)
    (cluster.data / "aaa2").write_bytes(b"new")
    (cluster.data / "aab2").unlink()
    overwrite(cluster.data / "aac2", MIB + 1, b"longer")
    folder = f"{BACKUPS}{name}"
    for key in (f"{folder}/tar_partitions/part_004.tar.zst", f"{folder}/index/part_005.zst"):
        archive.put(key, archive.get(key)[:-1])

    done = resume(walc, cluster, expect=3).json
    assert done["damaged_pages"] == 1 and 0 < done["resumed"] < done["size"] - 10 * MIB
    walc("backup-fetch", workdir / "fetched", done["backup_name"])

    def extras(directory):
        return {path.name: path.read_bytes() for path in directory.glob("aa*")}

    assert extras(workdir / "fetched") == extras(cluster.data)


def test_an_incremental_resumes_an_incremental(cluster, clusters, walc, archive):
    back_up(walc, cluster)
    for table in ("hot", "cold"):
        cluster.sql(f"UPDATE {table} SET body = 'changed' || body WHERE id > 5000", f"VACUUM FREEZE {table}")
    full = fail_at_the_end(walc, cluster, archive)
    fail_at_the_end(walc, cluster, archive, "--incremental=scan")
    cluster.sql("DELETE FROM hot WHERE id = 1")
    done = resume(walc, cluster, "--incremental=scan").json
    assert done["parent"] and done["resumed"] >= 2 * MIB
    assert folders(archive) == {full, *backup_names(walc)}
    assert_restores(clusters, walc, cluster, done["backup_name"])


def test_a_standby_resumes_under_the_same_name(cluster, clusters, walc, archive):
    standby = clusters.standby_of(cluster)
    move_start_point(standby, cluster)
    fail_standby_backup(walc, standby, cluster, SMALL_PARTS)
    [name] = folders(archive)
    cluster.sql("DELETE FROM hot WHERE id = 9")
    standby.catch_up_with(cluster)
    (standby.data / "aaa").write_bytes(b"new")
    done = back_up_standby(walc, standby, cluster, SMALL_PARTS)
    assert done["backup_name"] == name and done["size"] / 2 < done["resumed"] < done["size"]
    files = json.loads(archive.get(f"{BACKUPS}{name}/files_metadata.json"))["Files"]
    assert "/aaa" in files and f"/{file_of(cluster, 'cold').relative_to(cluster.data)}" in files
    standby.destroy()
    assert_restores(clusters, walc, cluster, name)


def test_nothing_is_kept_in_another_form_or_when_told_and_expiry_clears_it(cluster, walc, archive):
    name = fail_at_the_end(walc, cluster, archive)
    for options, env in ((["--no-resume"], {}), (["--compression=lz4"], {}), ([], KEY)):
        assert resume(walc, cluster, *options, env=env).json["resumed"] == 0
    assert name in folders(archive)
    walc("delete", "garbage", "BACKUPS", "--confirm", env=KEY)
    assert folders(archive) == set(backup_names(walc))


@on_s3
def test_a_running_backup_is_left_alone_and_a_store_need_not_copy(cluster, walc, archive):
    with Gate(walc, archive, "PUT", r"/metadata.json") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", cluster.data, SMALL_PARTS, on=cluster))
        wait_until(lambda: any("index/part_" in key for key in archive.list(BACKUPS)), "a finished part")
        assert resume(walc, cluster).json["resumed"] == 0
        gate.open()
        job.wait()
    walc("verify")

    fail_at_the_end(walc, cluster, archive)
    with FaultProxy(archive.minio) as proxy:
        refuse = error(501, "NotImplemented")
        proxy.on("PUT", "part_", lambda request: refuse(request) if "x-amz-copy-source" in request.headers else None)
        result = resume(walc.using(archive.via(proxy.endpoint)), cluster)
    assert result.json["resumed"] == 0 and result.stderr.count("not keeping a part") == 1
    assert folders(archive) == set(backup_names(walc))
    walc("verify", result.json["backup_name"])

    name = fail_at_the_end(walc, cluster, archive)
    with FaultProxy(archive.minio) as proxy:
        proxy.on("GET", f"{name}/index/resume", error(403, "InvalidObjectState"))
        result = resume(walc.using(archive.via(proxy.endpoint)), cluster)
    assert f"leaving the unfinished backup {name}" in result.stderr


@on_s3
@pytest.mark.parametrize("in_place", [False, True])
def test_a_job_that_pauses_while_it_resumes_spares_its_successor(cluster, clusters, walc, archive, in_place):
    standby = clusters.standby_of(cluster)
    move_start_point(standby, cluster)
    fail_standby_backup(walc, standby, cluster, SMALL_PARTS)
    if not in_place:
        cluster.archive_wal()
        move_start_point(standby, cluster)
    with Gate(walc, archive, *(("GET", "index/resume") if in_place else ("PUT", "tar_partitions"))) as gate:
        job = gate.reached_by(gate.walc.start("backup-push", standby.data, SMALL_PARTS, on=standby))
        outlive_leases(archive)
        assert back_up_standby(walc, standby, cluster, SMALL_PARTS)["resumed"] > 0
        before = archive.sizes(BACKUPS)
        gate.open()
        assert "for dead" in job.wait(1).stderr
    assert archive.sizes(BACKUPS) == before


@on_s3
def test_a_job_that_lost_its_parts_at_the_last_moment_fails(cluster, walc, archive):
    with Gate(walc, archive, "POST", "delete") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", cluster.data, SMALL_PARTS, on=cluster))
        outlive_leases(archive)
        done = resume(walc, cluster).json
        gate.open()
        job.wait(1)
    assert done["resumed"] > 0 and backup_names(walc) == [done["backup_name"]]


def test_a_copy_keeps_nothing_of_an_interrupted_namesake(cluster, walc, archive, workdir):
    folder = f"{BACKUPS}{back_up(walc, cluster)}/"
    other = DirectoryArchive(workdir / "other")
    walc("copy", "--to", other.path)
    other.delete(f"{folder[:-1]}_backup_stop_sentinel.json")
    for key in other.list(f"{folder}index/"):
        other.put(key, other.get(key)[::-1])
    other.put(f"{folder}index/resume", b"WALCOPEN")
    walc("copy", "--to", other.path)
    assert other.sizes(BACKUPS) == archive.sizes(BACKUPS)
    walc.using(other)("verify")
