"""What WAL-G's callers run and parse works through a link named wal-g. No test here needs WAL-G itself."""

import json
import re

import pytest

from support.archive import wal_key
from support.backups import add_rows, backup_names, lose, sentinel_key
from support.marks import on_s3
from support.numbered_rows import as_older_writer_left_it
from support.processes import run


@pytest.fixture
def server(clusters, as_wal_g):
    return add_rows(clusters.new(wal_segsize=1).archive_with(as_wal_g).start())


def recover(tool, clusters, *selection):
    data = clusters.sandbox.path / f"fetched-{len(list(clusters.sandbox.path.glob('fetched-*')))}"
    tool("backup-fetch", data, *selection)
    return clusters.adopt(data).configure(archive_mode="off").recover_with(tool)


def details(tool):
    return tool("backup-list", "--detail", "--json").json


def test_the_version_has_wal_gs_shape(bare_as_wal_g):
    for flag in ("--version", "-v"):
        fields = bare_as_wal_g(flag).stdout.rstrip("\n").split("\t")
        assert fields[0] == "wal-g version v3.0.9" and fields[1].startswith("wal-c") and fields[3] == "PostgreSQL"


@on_s3
def test_spilo(server, clusters, as_wal_g, archive):
    """It finds the header by pattern, and then goes by the columns' positions."""
    spilo = as_wal_g.with_env(WALE_S3_PREFIX=archive.url, WALE_S3_ENDPOINT="https+path://unused:443",
                              WALG_DISABLE_S3_SSE="true", WALG_BACKUP_FROM_REPLICA="false", WALG_DOWNLOAD_CONCURRENCY=1,
                              WALE_BACKUP_THRESHOLD_MEGABYTES=102400, WALG_DELTA_MAX_STEPS=1)
    probed = spilo.with_env(WALG_S3_PREFIX=archive.url + "/14", WALE_S3_PREFIX=None)("backup-list")
    assert probed.stdout == ""
    for _ in range(4):
        spilo("backup-push", add_rows(server).data, on=server)
    expected = lose(server)

    header, *lines = spilo("backup-list").stdout.splitlines()
    assert re.match(r"(backup_)?name\s+(last_)?modified\s", header)
    assert "backup_name" in header.split() and " modified " in header
    rows = [line.split() for line in lines]
    assert [len(row) for row in rows] == [len(header.split())] * 4 and ["_D_" in row[0] for row in rows] == [0, 1, 0, 1]
    seconds = [int(run("date", "+%s", "-ud", row[1]).stdout) for row in rows]
    assert seconds == sorted(seconds) and seconds[0] > 1.7e9
    assert re.fullmatch("[0-9A-F]{24}", rows[-1][2]) and wal_key(rows[-1][2]) in archive

    spilo("delete", "before", "FIND_FULL", rows[-1][0], "--confirm")
    assert backup_names(spilo) == [row[0] for row in rows[2:]]
    assert recover(spilo, clusters, "LATEST").fingerprint() == expected


def test_autobase_and_supabase(clusters, bare_as_wal_g, archive, sandbox):
    """Settings are strings in ~/.walg.json, or in a file that follows the arguments."""
    tool, config = bare_as_wal_g, sandbox.home / ".walg.json"
    cluster = clusters.new(wal_segsize=1)
    (sandbox.path / "prefetch").mkdir()
    config.write_text(json.dumps({
        **archive.wal_g_env, "WALG_COMPRESSION_METHOD": "brotli", "WALG_DELTA_MAX_STEPS": "6",
        "WALG_PREFETCH_DIR": str(sandbox.path / "prefetch"), "PGDATA": str(cluster.data), "PGPORT": str(cluster.port),
        "WALG_DOWNLOAD_CONCURRENCY": "1", "WALG_UPLOAD_CONCURRENCY": "1", "WALG_UPLOAD_DISK_CONCURRENCY": "1",
    }, indent=4))
    cluster.archive_with(tool).start()
    for options in ([], ["-f"], []):
        tool("backup-push", add_rows(cluster).data, *options)
    segment, expected = cluster.archive_wal(), lose(cluster)
    tool("delete", "retain", "FULL", "1", "--confirm")
    assert ["_D_" in name for name in backup_names(tool)] == [False, True]
    assert recover(tool, clusters, "LATEST").fingerprint() == expected

    moved = config.rename(sandbox.path / "config.json")
    tool("wal-fetch", segment, sandbox.path / "segment", "--config", moved)
    tool("wal-fetch", "00000009.history", sandbox.path / "history", "--config", moved, expect=74)


@on_s3
def test_ubicloud(server, clusters, bare_as_wal_g, archive, workdir):
    """It names an .env file last, and lists the bucket itself."""
    config = workdir / "wal-g.env"
    config.write_text("".join(f"{name}={value}\n" for name, value in archive.wal_g_env.items()))
    bare_as_wal_g("st", "check", "read", "--config", config)
    bare_as_wal_g("backup-push", server.data, "--verify", "--config", config, on=server)
    [name] = re.findall(r"(base_[0-9A-F]{24})_backup_stop_sentinel\.json", " ".join(archive.list("basebackups_005/")))
    assert all(re.match(r"wal_005/[0-9A-F]{24}\.", key) for key in archive.list("wal_005/"))
    bare_as_wal_g("backup-fetch", workdir / "fetched", name, "--config", config)
    assert name[5:] in (workdir / "fetched/backup_label").read_text()
    revoked = {"AWS_SECRET_ACCESS_KEY": "x", "AWS_ACCESS_KEY_ID": "x"}
    bare_as_wal_g("st", "check", "read", "--config", config, env=revoked, expect=1)


def test_monitoring(server, clusters, as_wal_g, archive):
    """Exporters decode the JSON by field name, and one script searches it as text."""
    def verify(on=server, **env):
        return as_wal_g("wal-verify", "integrity", "timeline", "--json", on=on, env=env)

    as_wal_g("backup-push", server.data, on=server)
    segments = [add_rows(server, rows=1).archive_wal() for _ in range(5)]
    add_rows(server)
    [row] = details(as_wal_g)
    assert {name: type(value) for name, value in row.items()} == {
        **dict.fromkeys("backup_name time wal_file_name storage_name start_time finish_time".split(), str),
        **dict.fromkeys("date_fmt hostname data_dir".split(), str), "is_permanent": bool,
        **dict.fromkeys("pg_version start_lsn finish_lsn system_identifier".split(), int),
        **dict.fromkeys("uncompressed_size compressed_size".split(), int),
    }
    assert '"is_permanent":false' in as_wal_g("backup-list", "--json", "--detail").stdout

    assert verify().json == {
        "integrity": {"status": "OK", "details": [{
            "timeline_id": 1, "start_segment": row["wal_file_name"], "end_segment": segments[-1],
            "segments_count": int(segments[-1], 16) - int(row["wal_file_name"], 16) + 1, "status": "FOUND"}]},
        "timeline": {"status": "OK", "details": {"current_timeline_id": 1, "highest_storage_timeline_id": 1}},
    }
    standby = clusters.standby_of(server)
    standby.catch_up_with(server)
    assert verify(standby).json == verify().json
    archive.delete(wal_key(segments[1]))
    assert verify().stdout.startswith('{"integrity":{"status":"FAILURE"')
    as_older_writer_left_it(archive)
    assert verify().stdout.startswith('{"integrity":{"status":"WARNING"') and "MISSING_UPLOADING" in verify().stdout
    report = verify(WALG_UPLOAD_CONCURRENCY=2).json["integrity"]
    assert report["status"] == "FAILURE"
    assert [it["start_segment"] for it in report["details"] if it["status"] == "MISSING_LOST"] == [segments[1]]
    [timeline] = as_wal_g("wal-show", "--detailed-json").json
    assert (timeline["status"], timeline["missing_segments"]) == ("LOST_SEGMENTS", [segments[1]])
    assert timeline["backups"] == [row]
    for wrong in ([], ["everything"], ["timeline", "--lsn=0/1"], ["integrity", "--backup-name=base_0"]):
        assert as_wal_g("wal-verify", *wrong, on=server, expect=1).stdout == ""


def test_user_data_selects_backups(server, clusters, as_wal_g, archive):
    def push(*options, **env):
        return as_wal_g("backup-push", add_rows(server).data, "--json", *options, on=server, env=env).json

    label = {"id": 2 ** 63 + 1, "note": 'a "quoted" \\ ü'}
    first = push("-pv", "--add-user-data", json.dumps(label))
    second = push("--without-files-metadata", WALG_SENTINEL_USER_DATA='"second"', WALG_DELTA_MAX_STEPS=5)
    third = push("--delta-from-user-data", json.dumps(label, sort_keys=True, indent=1), "--add-user-data=3")
    fourth = push(WALG_DELTA_FROM_USER_DATA='"second"')
    assert [it["parent"] for it in (second, third, fourth)] == [None, first["backup_name"], second["backup_name"]]
    assert push("-f", WALG_DELTA_FROM_NAME=first["backup_name"])["parent"] is None
    rows = details(as_wal_g)
    assert [(row.get("user_data"), row["is_permanent"]) for row in rows[:4]] == [
        (label, True), ("second", False), (3, False), (None, False)]
    assert json.loads(archive.get(sentinel_key(first["backup_name"])))["UserData"] == label
    for options, complaint in [(["--add-user-data=bare"], "not JSON"), (["--delta-from-user-data=9"], "no backup has")]:
        assert complaint in as_wal_g("backup-push", server.data, *options, on=server, expect=1).stderr
    expected = lose(server)

    by_variable = as_wal_g("backup-fetch", "by-variable", "--json", env={"WALG_FETCH_TARGET_USER_DATA": "3.0"}).json
    assert by_variable["backup_name"] == third["backup_name"]
    as_wal_g("delete", "--confirm", "target", "--target-user-data", '"second"')
    assert len(backup_names(as_wal_g)) == 3
    assert recover(as_wal_g, clusters, "--target-user-data", "3", "--reverse-unpack").fingerprint() == expected


def test_a_restore_spec_moves_tablespaces(server, clusters, as_wal_g, archive, workdir):
    original = server.create_tablespace("fast")
    as_wal_g("backup-push", add_rows(server, "far", options="TABLESPACE fast").data, on=server)
    server.archive_wal()
    spec = json.loads(archive.get(sentinel_key(backup_names(as_wal_g)[0])))["Spec"]
    [oid] = spec["tablespaces"]
    file = workdir / "spec.json"
    for wrong, complaint in [({**spec, oid: {"loc": "here"}}, "absolute"), ({}, "no list"),
                             ({"tablespaces": ["1"], "1": {"loc": "/"}}, "no tablespace 1")]:
        file.write_text(json.dumps(wrong))
        assert complaint in as_wal_g("backup-fetch", "new", "LATEST", "--restore-spec", file, expect=1).stderr
    spec[oid]["loc"] = str(workdir / "moved")
    file.write_text(json.dumps(spec), encoding="utf-8-sig")
    restored = recover(as_wal_g, clusters, "LATEST", "--restore-spec", file)
    assert (restored.data / "pg_tblspc" / oid).resolve() == workdir / "moved" != original
    assert restored.fingerprint() == server.fingerprint()
