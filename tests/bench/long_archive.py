"""An archive with a great many segments, for the commands that must list them."""

import functools
import os
from dataclasses import dataclass

from bench.measure import measured
from bench.report import Figure
from support.archive import Archive, S3Archive, wal_key
from support.backups import back_up
from support.clusters import Clusters
from support.installations import newest_installation
from support.runner import Runner
from support.sandbox import Sandbox

SEGMENTS = 100_000
SEGMENTS_PER_LOG = 256


def _name(number):
    return "%08X%08X%08X" % (1, *divmod(number, SEGMENTS_PER_LOG))


def _number(name):
    return int(name[8:16], 16) * SEGMENTS_PER_LOG + int(name[16:], 16)


@dataclass
class LongArchive:
    """A real backup and real WAL at each end. The objects between them have only their names right."""

    archive: Archive
    newest_backup: str
    recent_time: str


def _copy_object(archive, original, names):
    if not isinstance(archive, S3Archive):
        for name in names:
            os.link(archive.path / wal_key(original), archive.path / wal_key(name))
        return
    # MinIO keeps a small object in one file that does not hold its name. Uploads would take minutes.
    folder = archive.minio.data / archive.bucket / archive.prefix
    content = (folder / wal_key(original) / "xl.meta").read_bytes()
    for name in names:
        os.mkdir(folder / wal_key(name))
        (folder / wal_key(name) / "xl.meta").write_bytes(content)


def build(archive, segments):
    """`archive` is an empty one in MinIO, or in a directory on tmpfs, where a file can have any number of names."""
    with Sandbox() as sandbox:
        walc = Runner(sandbox.env, sandbox.path).using(archive)
        cluster = Clusters(sandbox, newest_installation()).new().archive_with(walc).start()
        back_up(walc, cluster)
        small = cluster.archive_wal()
        cluster.stop()
        last = max(_number(key[len("wal_005/"):][:24]) for key in archive.list("wal_005/"))
        cluster.tool("pg_resetwal", "--next-wal-file", _name(segments), cluster.data)
        newest_backup = back_up(walc, cluster.start())
        cluster.sql("CREATE TABLE t ()")
        recent_time = cluster.value("SELECT now()::text")
        cluster.sql("DROP TABLE t")
        cluster.archive_wal()
        cluster.stop()
    _copy_object(archive, small, map(_name, range(last + 1, segments)))
    return LongArchive(archive, newest_backup, recent_time)


@functools.cache
def _build(minio):
    return build(S3Archive(minio), SEGMENTS)


def _run(bench, *arguments):
    with Sandbox() as sandbox:
        walc = Runner(sandbox.env, sandbox.path).using(_build(bench.minio).archive)
        with measured() as usage:
            result = walc(*arguments, "--json")
    return [Figure("s", usage.wall, most=3), Figure("s of CPU", usage.cpu)], result.json


def status(bench, _):
    figures, report = _run(bench, "status")
    [timeline] = report["timelines"]
    assert timeline["wal"][0]["segments"] >= SEGMENTS and len(timeline["windows"]) == 1
    return figures


def plan(bench, _):
    long = _build(bench.minio)
    figures, report = _run(bench, "restore", "planned", "--dry-run", "--to-time", long.recent_time)
    assert report["backup_name"] == long.newest_backup
    return figures
