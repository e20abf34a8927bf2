"""WAL-E's archives, and lzop's files. WAL_E may name the real program; otherwise its archive is imitated."""

import io
import json
import os
import random
import re
import subprocess
import tarfile

import pytest

from support.backups import BACKUPS, add_rows, back_up, backup_names, edit_json, lose, sentinel_key
from support.marks import on_versions
from support.runner import Runner

WAL_E = os.environ.get("WAL_E")
CONFIGURATION = ["postgresql.conf", "pg_hba.conf", "pg_ident.conf"]


def lzop(data, *options):
    return subprocess.run(["lzop", "-c", *options], input=data, capture_output=True, check=True).stdout


def test_what_lzop_writes_is_read_and_no_damage_goes_unnoticed(walc, archive, workdir):
    chance = random.Random(1)
    content = b"text that repeats\n" * 40000 + chance.randbytes(300000) + bytes(256 << 10)
    forms = [(content, lzop(content, *options)) for options in ([], ["-1"], ["-7"], ["--crc32"], ["-F"], ["-CC"])]
    for expected, stored in [*forms, (b"", lzop(b"")), (b"onetwo", lzop(b"one") + lzop(b"two"))]:
        archive.put("x.lzo", stored)
        walc("st", "get", "x.lzo", "x")
        assert (workdir / "x").read_bytes() == expected
        (workdir / "x").unlink()

    sound = lzop(b"abc" * 50)
    flipped = [sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1:] for at in range(4, len(sound))]
    for stored in [sound[:20], sound[:-4], sound[:-1], sound + b"\x89", lzop(content, "--filter=1"), *flipped]:
        archive.put("x.lzo", stored)
        result = walc("st", "cat", "--decompress", "x.lzo", expect=(0, 1))
        # Some bits of the packed data mean nothing.
        assert "lzo" in result.stderr or (stored in flipped and result.stdout == "abc" * 50)


def imitate_backup(cluster, archive):
    """Three parts, with pg_control in the middle one."""
    copy = cluster.data.with_name("for-wal-e")
    [space] = (link.resolve() for link in (cluster.data / "pg_tblspc").iterdir())
    cluster.tool("pg_basebackup", "-D", copy, "-Xnone", "-N", "-cfast", "--no-manifest", f"-T{space}={copy}-space")
    history = max((cluster.data / "pg_wal").glob("*.backup")).read_text()
    (start, first), (stop, last) = re.findall(r"WAL LOCATION: \w+/(\w+) \(file (\w+)", history)
    name = f"base_{first}_{int(start, 16) % (1 << 20):08}"
    [link] = (copy / "pg_tblspc").iterdir()
    paths = [path for path in sorted(copy.rglob("*")) if path.name not in CONFIGURATION and link not in path.parents]
    paths = [copy, *(path for path in paths if path != link), *link.rglob("*")]
    middle = paths.index(copy / "global/pg_control")
    for number, some in enumerate([paths[:middle - 5], paths[middle - 5:middle + 5], paths[middle + 5:]]):
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
            for path in some:
                tar.add(path, str(path)[len(str(copy)) + 1:], recursive=False)
        archive.put(f"{BACKUPS}{name}/tar_partitions/part_{number:08}.tar.lzo", lzop(out.getvalue()))
    archive.put(f"{BACKUPS}{name}/extended_version.txt", cluster.value("SELECT version()").encode())
    archive.put(sentinel_key(name), json.dumps({
        "wal_segment_backup_stop": last,
        "wal_segment_offset_backup_stop": f"{int(stop, 16) % (1 << 20):08}",
        "expanded_size_bytes": sum(path.stat().st_size for path in paths if path.is_file()),
        "spec": {"base_prefix": f"{cluster.data}/", "tablespaces": [link.name],
                 link.name: {"loc": f"{space}/", "link": f"pg_tblspc/{link.name}"}},
    }).encode())


@on_versions(13)
@pytest.mark.parametrize("writer", [
    "imitation",
    pytest.param("wal-e", marks=[pytest.mark.may_skip, pytest.mark.skipif(not WAL_E, reason="WAL_E names no program")]),
])
def test_an_archive_of_wal_e_restores_and_the_cluster_goes_on(writer, clusters, sandbox, walc, archive, workdir):
    (archive.path / "wal_005").mkdir(parents=True)
    env = {**sandbox.env, "WALE_FILE_PREFIX": f"file://localhost{archive.path}", "WALE_LOG_DESTINATION": "stderr"}
    env["PATH"] = f"{clusters.postgres.bin}:{env['PATH']}"
    command = f"{WAL_E} wal-push -p1 %p" if writer == "wal-e" else f"lzop < %p > {archive.path}/wal_005/%f.lzo"
    cluster = clusters.new(wal_segsize=1, archive_mode="on", archive_command=command)
    cluster.env = env
    cluster.start().create_tablespace("space")
    add_rows(add_rows(cluster), "far", options="TABLESPACE space")
    if writer == "wal-e":
        Runner(env, workdir, WAL_E)("backup-push", cluster.data, on=cluster)
    else:
        imitate_backup(cluster, archive)
    add_rows(cluster, "far").archive_wal()
    expected = cluster.fingerprint()
    configuration = {file: (cluster.data / file).read_text() for file in CONFIGURATION}
    lose(cluster)

    [name] = backup_names(walc)
    [timeline] = walc("status", "--json").json["timelines"]
    assert [backup["restorable"] for backup in timeline["backups"]] == [True]
    assert walc("verify", "--json").json["backups"] == 1
    # WAL-E leaves the configuration out.
    assert "put that file in place" in walc("restore", "restored", "--pg-bin", clusters.postgres.bin).stderr
    for file, text in configuration.items():
        (workdir / "restored" / file).write_text(text)
    restored = clusters.adopt(workdir / "restored", walc.env).start()
    restored.wait_for_promotion()
    assert restored.fingerprint() == expected
    restored.assert_intact()

    parts = archive.list(f"{BACKUPS}{name}/tar_partitions/")
    for key in [*parts[:-1], sentinel_key(name)]:
        sound = archive.get(key)
        if key in parts:
            archive.delete(key)
        else:
            edit_json(archive, key, lambda sentinel: sentinel.update(expanded_size_bytes=2 << 30))
        failure = walc("backup-fetch", workdir / f"short-{len(key)}-{key[-9]}", name, "--mask=none", expect=1)
        assert (os.path.basename(key) if key in parts else "the last part") in failure.stderr
        archive.put(key, sound)
    walc("verify")

    walc("merge", name)
    newer = back_up(walc, restored)
    walc("delete", "retain", "1", "--confirm")
    assert backup_names(walc) == [newer] and not [key for key in archive.list() if key.endswith(".lzo")]
