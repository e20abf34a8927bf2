"""`verify` finds each kind of damage, names it, and says what it costs."""

import subprocess

import pytest

from support.archive import unzstd, wal_key
from support.backups import BACKUPS, Gate, add_rows, back_up, sentinel_key
from support.fault_proxy import FaultProxy, error
from support.marks import on_both_stores, on_s3
from support.recovery import create_branch

DAMAGED = 3


@pytest.fixture
def cluster(walc, clusters):
    return clusters.new("primary", wal_segsize=1, autovacuum=False).archive_with(walc).start()


def segments(archive):
    return [key for key in archive.list("wal_005/") if len(key) == len(wal_key("0" * 24))]


def start_key(backup):
    return wal_key(backup[5:29])


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=bytes(data), stdout=subprocess.PIPE, check=True).stdout


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1:]


def three_backups(walc, cluster):
    """A full, its incremental and another full, each followed by several segments."""
    names = []
    for options in ([], ["--incremental", "--validate"], []):
        names.append(back_up(walc, cluster, *options))
        add_rows(cluster, rows=25000)
    cluster.archive_wal()
    return names


def verify_with(walc, archive, key, content, *options):
    """The report while `key` has that content, or with None is gone."""
    sound = archive.get(key)
    archive.delete(key) if content is None else archive.put(key, content)
    report = walc("verify", "--json", *options, expect=DAMAGED).json
    archive.put(key, sound)
    return report


def objects(report):
    return [damage["object"] for damage in report["damage"]]


def finish_lsns(walc):
    [timeline] = walc("status", "--json").json["timelines"]
    return [backup["finish_lsn"] for backup in timeline["backups"]]


@on_both_stores
def test_damaged_backups(cluster, walc, archive):
    full, incremental, newest = three_backups(walc, cluster)
    cluster.stop()
    report = walc("verify", "--json").json
    assert (report["ok"], report["backups"], report["wal_objects"]) == (True, 3, len(segments(archive)))
    ends = finish_lsns(walc)

    part = f"{BACKUPS}{full}/tar_partitions/part_001.tar.zst"
    sound = archive.get(part)
    report = verify_with(walc, archive, part, flipped(sound, len(sound) - 1))
    assert objects(report) == [full] and part in report["damage"][0]["problem"]
    assert report["lost_backups"] == [full, incremental]
    assert [(lost["from_lsn"], lost["to_lsn"]) for lost in report["lost_windows"]] == [(ends[0], ends[2])]
    assert [window["backup_name"] for window in report["windows"]] == [newest]

    for key, content, options in [
        (part, sound[:-1], ["--quick"]),
        (part, None, ["--quick"]),
        (part, flipped(sound, 9), [incremental]),
        (f"{BACKUPS}{full}/index/part_001.zst", zstd(b"other"), []),
        (f"{BACKUPS}{full}/index/root.zst", None, ["--quick"]),
    ]:
        report = verify_with(walc, archive, key, content, *options)
        assert key in report["damage"][0]["problem"]
        assert report["lost_backups"] == [full, incremental]
    assert objects(verify_with(walc, archive, sentinel_key(full), b"{")) == [full, incremental]
    assert objects(verify_with(walc, archive, sentinel_key(full), b"{", full)) == [full]
    assert objects(verify_with(walc, archive, sentinel_key(full), None)) == [incremental]

    # The older backups and the WAL still lead to every point.
    report = verify_with(walc, archive, f"{BACKUPS}{newest}/tar_partitions/pg_control.tar.zst", None)
    assert (report["lost_backups"], report["lost_windows"]) == ([newest], [])

    archive.put(part, flipped(sound, len(sound) // 2))
    walc("verify", "--quick")
    walc("verify", "LATEST")
    said = walc("verify", expect=DAMAGED).stdout
    assert f"backup {full}: " in said and "What cannot be recovered:\n  timeline 1 from 20" in said


def test_damaged_wal(cluster, walc, archive):
    full, incremental, newest = three_backups(walc, cluster)
    cluster.stop()
    keys, ends = segments(archive), finish_lsns(walc)
    key = keys[keys.index(start_key(newest)) - 2]
    sound = archive.get(key)
    for content, problem, options in [
        (flipped(sound, len(sound) // 2), "zstd data", []),
        (sound[:5000], "cut short", []),
        (zstd(flipped(unzstd(sound), 500_003)), "a record", []),
        (archive.get(keys[0]), "header is that of segment", []),
        (b"", "0 bytes", ["--quick"]),
        (None, "missing", ["--quick"]),
    ]:
        report = verify_with(walc, archive, key, content, *options)
        assert objects(report) == [key] and problem in report["damage"][0]["problem"]
        [lost] = report["lost_windows"]
        assert (lost["from_lsn"], lost["to_lsn"]) == (f"0/{int(key[24:32], 16) << 20:X}", ends[2])
        assert lost["from_time"] < lost["to_time"]
        assert [window["backup_name"] for window in report["windows"]] == [full, newest]
        assert report["lost_backups"] == []

    # Only the segment before shows that the rest of a record is wrong, wherever the readers' chunks end.
    for connections in ("1", "64"):
        assert unzstd(sound)[2] & 1, "the segment opens with the rest of a record"
        spoilt = zstd(flipped(unzstd(sound), 40))
        report = verify_with(walc, archive, key, spoilt, "--download-connections", connections)
        assert len(report["damage"]) == 1 and objects(report)[0] in keys[keys.index(key) - 1:][:2]

    report = verify_with(walc, archive, start_key(incremental), None, incremental)
    assert (objects(report), report["lost_backups"]) == ([start_key(incremental)], [incremental])
    archive.delete(key)
    walc("verify", newest)


def test_timelines_branches_and_expiry_are_no_damage(cluster, clusters, walc, archive):
    names = three_backups(walc, cluster)
    branch = create_branch(walc, clusters, "side", "--backup", names[1], "--to-consistent")
    add_rows(branch).archive_wal()
    standby = clusters.standby_of(cluster)
    cluster.kill()
    standby.promote()
    add_rows(standby, rows=25000).archive_wal()
    assert "--branch side" in walc("verify").stdout
    assert walc("verify", "--branch", "side", "--json").json["backups"] == 2

    history = wal_key(f"{standby.timeline:08X}.history")
    assert history in objects(verify_with(walc, archive, history, None))
    back_up(walc, standby)
    walc("expire", "--keep-full", "1", "--confirm")
    walc("verify")
    walc("verify", "--branch", "side")


@on_s3
def test_a_running_expiry_or_a_failing_store_is_no_damage(cluster, walc, archive):
    three_backups(walc, cluster)
    with FaultProxy(archive.minio) as proxy:
        proxy.on("GET", "tar_partitions", error(403, "AccessDenied"))
        assert "AccessDenied" in walc.using(archive.via(proxy.endpoint))("verify", expect=1).stderr
    with Gate(walc, archive, "GET", "tar_partitions") as gate:
        job = gate.reached_by(gate.walc.start("verify", "--json"))
        walc("expire", "--keep-full", "1", "--confirm")
        gate.open()
        assert job.wait().json["ok"]


@on_s3
def test_validate_fails_a_backup_that_reads_back_damaged(cluster, walc, archive):
    with Gate(walc, archive, "PUT", "sentinel") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", cluster.data, "--validate", on=cluster))
        [part] = [key for key in archive.list(BACKUPS) if key.endswith("part_001.tar.zst")]
        archive.put(part, flipped(archive.get(part), 100_000))
        gate.open()
        said = job.wait(expect=1)
    assert "reads back damaged" in said.stderr and part in said.stderr and not said.stdout
