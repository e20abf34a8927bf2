"""archive_command and restore_command, called as the server calls them."""

import contextlib
import filecmp
import os
import shutil

from bench.measure import measured
from support.processes import run
from support.sandbox import DISK, Sandbox

LONE_SEGMENTS = 10
STARTS = 500


def _as_hook(data):
    """Where and how the server runs a hook. Without PGDATA, WAL-G keeps state in /tmp between runs."""
    return {"cwd": data, "env": {"PGDATA": data}}


def _size(segments):
    return sum(segment.stat().st_size for segment in segments)


@contextlib.contextmanager
def _pushing(bench, tool, contents, link, segments):
    """Yield a runner, and a data directory that holds the segments, none of them marked ready."""
    archive = bench.new_archive(tool, contents)
    with Sandbox(DISK) as sandbox:
        runner, data = tool.runner(sandbox, bench.reached(archive, link), bench.data.cluster), sandbox.path / "data"
        tool.prepare_archive(runner)
        pg_wal = bench.data.skeleton(data)
        for segment in segments:
            shutil.copy(segment, pg_wal)
        os.sync()
        yield runner, data
    keys = " ".join(archive.list())
    assert tool.is_floor or all(segment.name in keys for segment in segments), f"{tool.name} left out a segment"


def _ready(data, segment):
    return data / f"pg_wal/archive_status/{segment.name}.ready"


def _push(runner, tool, data, segment):
    # wal-rus marks segments as done itself, and the archiver then skips them.
    if _ready(data, segment).exists():
        runner(*tool.push(data, f"pg_wal/{segment.name}"), **_as_hook(data))
    with contextlib.suppress(FileNotFoundError):
        _ready(data, segment).rename(_ready(data, segment).with_suffix(".done"))


def push_backlog(bench, tool, link="far"):
    segments = bench.data.segments
    with _pushing(bench, tool, "wal", link, segments) as (runner, data):
        for segment in segments:
            _ready(data, segment).touch()
        with measured(_size(segments)) as usage:
            if tool.is_floor:
                runner(*tool.push_all(data / "pg_wal"))
            else:
                tool.start_daemon(runner, data)
                usage.restart_clock()
                for segment in segments:
                    _push(runner, tool, data, segment)
    return usage


def push_one_at_a_time(bench, tool):
    """Each segment is ready only once the last is stored. The first push, which warms up, is left out."""
    segments = bench.data.segments[:LONE_SEGMENTS + 1]
    with _pushing(bench, tool, "lone wal", "far", segments) as (runner, data), measured(_size(segments)) as usage:
        tool.start_daemon(runner, data)
        for segment in segments:
            _ready(data, segment).touch()
            _push(runner, tool, data, segment)
            if segment is segments[0]:
                usage.restart_clock()
    usage.wall /= len(segments) - 1
    usage.cpu, usage.size = usage.cpu / len(segments), usage.size // len(segments)
    bench.forget_archive(tool, "lone wal")
    return usage


def start_many_times(bench, tool):
    """Each call offers a small file that a directory on tmpfs has already, so it does little but start."""
    with Sandbox() as sandbox:
        runner = tool.runner(sandbox, bench.new_archive(tool, "start"), bench.data.cluster)
        runner = runner.with_env(WALC_ARCHIVE=sandbox.path / "archive", WALC_WORKER="off")
        tool.prepare_archive(runner)
        note, = runner.cwd.glob("claim/pg_wal/*.backup")
        loop = f'for _ in $(seq {STARTS}); do "$0" wal-push "$1" || exit; done'
        with measured(STARTS * note.stat().st_size) as usage:
            run("sh", "-c", loop, runner.binary, note, env=runner.env)
    bench.forget_archive(tool, "start")
    return usage


def fetch_in_order(bench, tool):
    segments = bench.data.segments
    if not bench.archive(tool, "wal"):
        push_backlog(bench, tool, "near")
    with Sandbox(DISK) as sandbox:
        runner = tool.runner(sandbox, bench.reached(bench.archive(tool, "wal"), "far"), bench.data.cluster)
        data = sandbox.path / "data"
        pg_wal = bench.data.skeleton(data)
        os.sync()
        bench.data.warm_free_memory()
        with measured(_size(segments)) as usage:
            if tool.is_floor:
                runner(*tool.fetch_all(pg_wal))
            else:
                for segment in segments:
                    runner(*tool.fetch(data, segment.name, "pg_wal/RECOVERYXLOG"), **_as_hook(data))
                    (pg_wal / "RECOVERYXLOG").rename(pg_wal / segment.name)
        for segment in segments:
            assert filecmp.cmp(segment, pg_wal / segment.name, shallow=False), f"{segment.name} differs"
    return usage
