"""wal-c and the real WAL-G read each other's archives."""

import io
import json
import os
import tarfile

import pytest

from support.backups import BACKUPS, add_rows, back_up, backup_names, lose
from support.marks import on_all_versions, on_s3
from support.wal_g import KEY, contents, needs_wal_g, wal_g_for

pytestmark = needs_wal_g

CODECS = {"lz4": ".lz4", "zstd": ".zst", "brotli": ".br", "lzma": ".lzma", "none": ""}


def change(cluster, number):
    add_rows(cluster, f"table_{number}", rows=300)
    cluster.sql(f"UPDATE t SET body = '{number}' WHERE id % 500 = {number}")
    cluster.sql(f'DROP TABLE IF EXISTS "table_{number - 2}"')
    cluster.sql(f"DELETE FROM t WHERE id > {3000 - 300 * number}", "VACUUM (INDEX_CLEANUP ON) t")


def new_primary(clusters, tool):
    return add_rows(clusters.new(wal_segsize=1, autovacuum=False).archive_with(tool).start(), rows=3000)


def restore_with(wal_g, clusters, data, name="LATEST"):
    wal_g("backup-fetch", data, name)
    return clusters.adopt(data).configure(archive_mode="off").recover_with(wal_g)


@pytest.mark.parametrize("key", [{}, KEY], ids=["plain", "encrypted"])
@pytest.mark.parametrize("codec", CODECS)
def test_the_two_write_one_archive_in_turn(clusters, sandbox, archive, walc, workdir, codec, key):
    settings = {"WALG_COMPRESSION_METHOD": codec, "WALG_DELTA_MAX_STEPS": "5", **key}
    wal_g, walc = wal_g_for(sandbox, archive, **settings), walc.with_env(**settings)
    cluster = new_primary(clusters, wal_g)
    for number, tool in enumerate([wal_g, wal_g, walc, walc, wal_g]):
        cluster.archive_wal()
        change(cluster.archive_with(tool), number)
        tool("backup-push", cluster.data, on=cluster)
    expected = lose(cluster)
    names = backup_names(walc)
    assert ["_D_" in name for name in names] == [False, True, False, True, True]
    parts = [key for key in archive.list(BACKUPS) if "tar_partitions" in key]
    assert all(part.endswith(".tar" + CODECS[codec]) for part in parts)
    walc("verify")

    for restore in [
        lambda: clusters.restore(walc, "--backup", names[1], "--as-copy"),
        lambda: clusters.restore(walc, "--as-copy"),
        lambda: restore_with(wal_g, clusters, workdir / "by-wal-g", names[3]),
    ]:
        restored = restore()
        assert restored.fingerprint() == expected
        restored.assert_intact()
        restored.destroy()


@on_s3
@on_all_versions
def test_its_backups_under_load_with_tablespaces(clusters, sandbox, archive, walc, workdir):
    wal_g = wal_g_for(sandbox, archive, WALG_DELTA_MAX_STEPS="1", WALG_TAR_SIZE_THRESHOLD="3000000")
    cluster = new_primary(clusters, wal_g).fill()
    location = cluster.create_tablespace("other")
    add_rows(cluster, "apart", options="TABLESPACE other")
    with cluster.load():
        for _ in range(2):
            wal_g("backup-push", cluster.data, on=add_rows(cluster, "apart"))
    expected = lose(cluster)
    merged = walc("merge", "LATEST", "--scratch", workdir, "--json").json["backup_name"]
    for name in (backup_names(walc)[1], merged):
        restored = clusters.restore(walc, "--backup", name, "--as-copy", "-T", f"{location}={workdir / name}")
        assert restored.fingerprint() == expected
        restored.assert_intact()


@pytest.mark.parametrize("form", ["streamed", "without a list"])
def test_its_other_kinds_of_full_backup(clusters, sandbox, archive, walc, form):
    wal_g = wal_g_for(sandbox, archive, WALG_TAR_SIZE_THRESHOLD="9000000")
    cluster = new_primary(clusters, wal_g)
    wal_g("backup-push", *([] if form == "streamed" else [cluster.data, "--without-files-metadata"]), on=cluster)
    walc("verify", "--quick")
    walc("merge", "LATEST")
    assert "_D_" not in back_up(walc, cluster, "--incremental")
    expected, name = lose(cluster), backup_names(walc)[0]
    restored = clusters.restore(walc, "--backup", name, "--as-copy")
    assert restored.fingerprint() == expected
    restored.assert_intact()
    archive.delete(f"{BACKUPS}{name}/index/seal.json")
    archive.delete(f"{BACKUPS}{name}/tar_partitions/part_002.tar.lz4")
    walc("backup-fetch", sandbox.path / "incomplete", name, expect=1)


def test_its_chain_with_a_tablespace_inside_the_data_directory(clusters, sandbox, archive, walc, workdir):
    wal_g = wal_g_for(sandbox, archive, WALG_DELTA_MAX_STEPS="1")
    cluster = new_primary(clusters, wal_g)
    (location := cluster.data / "inner").mkdir()
    cluster.sql(f"CREATE TABLESPACE other LOCATION '{location}'")
    add_rows(cluster, "idle", options="TABLESPACE other")
    for _ in range(2):
        wal_g("backup-push", cluster.data, on=add_rows(cluster, "apart", options="TABLESPACE other"))
    expected, (full, delta) = lose(cluster), backup_names(walc)
    walc("merge", full)
    merged = walc("merge", delta, "--scratch", workdir, "--json").json["backup_name"]
    walc("verify")
    for name, options in [(full, []), (delta, ["-T", f"{location}={workdir / 'moved'}"]), (merged, [])]:
        assert clusters.restore(walc, "--backup", name, "--as-copy", *options).fingerprint() == expected


def test_it_restores_our_incremental_on_its_full(clusters, sandbox, archive, walc, workdir):
    wal_g = wal_g_for(sandbox, archive, **KEY)
    cluster = new_primary(clusters, wal_g)
    wal_g("backup-push", cluster.data, on=cluster)
    walc = walc.with_env(**KEY)
    walc("merge", "LATEST")
    change(cluster, 1)
    assert "_D_" in back_up(walc, cluster, "--incremental=wal")
    expected = lose(cluster)
    assert restore_with(wal_g, clusters, workdir / "by-wal-g").fingerprint() == expected


@pytest.mark.skipif(not os.environ.get("RECORD_TO"), reason="RECORD_TO names no file")
def test_record_the_archive(clusters, sandbox, archive, walc):
    """A chain in every codec. Its last two links, and their WAL, are encrypted."""
    cluster = clusters.new(wal_segsize=1, autovacuum=False, archive_mode="on", archive_command="$WAL_G wal-push %p")
    # A directory that is there wherever the archive is restored.
    cluster.socket_dir, notes = "/tmp", []
    cluster.move_to_free_port().configure(unix_socket_permissions="0700")
    for number, codec in enumerate(["lzma", "none", "lz4", "brotli", "zstd"]):
        settings = {"WALG_COMPRESSION_METHOD": codec, "WALG_DELTA_MAX_STEPS": "5", **(KEY if number > 2 else {})}
        wal_g = wal_g_for(sandbox, archive, **settings)
        cluster.env = {**wal_g.env, "WAL_G": wal_g.binary}
        add_rows(cluster.start(), rows=0 if number else 3000)
        change(cluster, number)
        wal_g("backup-push", cluster.data, on=cluster)
        notes.append({"name": walc("backup-list", "--json").json[-1]["backup_name"], "contents": contents(cluster)})
        cluster.stop()
    walc.with_env(**KEY)("verify")

    objects = {key: archive.get(key) for key in archive.list()}
    with tarfile.open(os.environ["RECORD_TO"], "w:xz") as recorded:
        for key, data in {**objects, "notes.json": json.dumps(notes).encode()}.items():
            if key.endswith(".json"):
                data = data.replace(bytes(cluster.data), b"/var/lib/postgresql/data")
                data = data.replace(f'"{os.uname().nodename}"'.encode(), b'"db1"')
            entry = tarfile.TarInfo(key)
            entry.size = len(data)
            recorded.addfile(entry, io.BytesIO(data))
