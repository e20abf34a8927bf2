"""What would limit the engine on a far larger machine."""

import contextlib
import re
from pathlib import Path

from bench.measure import measured
from bench.report import Figure
from support.processes import run
from support.runner import REPOSITORY
from support.sandbox import Sandbox

CONNECTIONS, SLOW_MB_PER_S, WIDE_BYTES = 256, 1, 4 << 30


def stage_rates(bench, tool):
    cluster = bench.data.cluster
    sources = [REPOSITORY / name for name in ("base/crc32c.c", "base/hash.c", "postgres/page.c")]
    dispatch = ["-DHAVE_XXH_DISPATCH"] if Path("/usr/include/xxh_x86dispatch.h").exists() else []
    program = bench.compiled("stages.c", f"-I{REPOSITORY}", "-D_GNU_SOURCE", *dispatch, *sources, "-lzstd", "-lxxhash")
    bench.data.warm()
    with Sandbox() as sandbox:
        table = cluster.data / cluster.value("SELECT pg_relation_filepath('orders')")
        lines = run(program, table, sandbox.path / "written").stdout.splitlines()
    return [Figure(f"{name}, GB/s", float(rate)) for rate, name in (line.split(" ", 1) for line in lines)]


@contextlib.contextmanager
def _round_trip(bench, tool, endpoint):
    """Yield a runner, and the arguments of a backup and of fetching it."""
    archive, cluster = bench.new_archive(tool, "headroom"), bench.data.cluster
    with Sandbox() as sandbox, Sandbox() as other:
        target = sandbox.path / "fetched"
        with bench.data.archiving_with(tool, tool.runner(other, archive, cluster)):
            bench.data.warm()
            yield (tool.runner(sandbox, archive.via(endpoint), cluster),
                   {"backup": ["backup-push", cluster.data], "restore": ["backup-fetch", target, "LATEST"]})
        bench.data.assert_restored_in(target)
    bench.forget_archive(tool, "headroom")


def serial_work(bench, tool):
    figures, library = [], bench.compiled("serial_work.c", "-shared", "-fPIC", "-ldl")
    with _round_trip(bench, tool, bench.endpoints["far"]) as (runner, jobs):
        for job, arguments in jobs.items():
            shares = re.search("serial shares: (.*)", runner(*arguments, env={"LD_PRELOAD": library}).stderr)[1]
            feeder, shared, of_a_file, before = map(float, shares.split())
            figures += [Figure(f"{job}, the feeding thread, per cent of CPU", 100 * feeder),
                        Figure(f"{job}, under shared locks, per cent", 100 * shared),
                        Figure(f"{job}, both, per cent", 100 * (feeder + shared), most=1),
                        Figure(f"{job}, under the lock of one file, per cent", 100 * of_a_file),
                        Figure(f"{job}, CPU seconds before the first frame", before)]
    return figures


def many_connections(bench, tool):
    """Uncompressed and padded, so that every connection has several requests to make."""
    figures, padding = [], bench.data.cluster.data / "padding"
    endpoint = f"http://127.0.0.1:{bench.start_relay(bench.minio.port, mb_per_s=SLOW_MB_PER_S)}"
    options = [f"--upload-connections={CONNECTIONS}", f"--download-connections={CONNECTIONS}", "--memory=3GB"]
    size = max(WIDE_BYTES, bench.data.size)
    try:
        with open(padding, "wb") as file:
            file.truncate(size - bench.data.size)
        with _round_trip(bench, tool, endpoint) as (runner, jobs):
            for job, arguments in jobs.items():
                with measured() as usage:
                    runner(*arguments, *options, "--compression=none")
                stored = sum(bench.archive(tool, "headroom").sizes(tool.backup_prefix).values())
                assert stored >= size, "the padding did not cross the relay"
                busy = stored / usage.wall / (SLOW_MB_PER_S * 1e6)
                figures += [Figure(f"{job}, s", usage.wall), Figure(f"{job}, connections busy on average", busy)]
    finally:
        padding.unlink()
    return figures
