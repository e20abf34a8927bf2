"""What a backup costs the database: pgbench's throughput and latency while it runs, against just before."""

import random
import time

from bench import pgbench
from bench.report import Figure
from bench.tools import TOOLS
from support.sandbox import Sandbox

SCALE, SETTLING_SECONDS, QUIET_SECONDS, RATE = 10, 3, 3, 100_000_000
# A tool, what its setting is called, its options and its variables.
ENTRANTS = [
    ("wal-c", "", [], {}),
    ("wal-c", "--nice", ["--nice"], {}),
    ("wal-c", "at 100 MB/s", [], {"WALG_DISK_RATE_LIMIT": RATE}),
    ("pgbackrest-2", "", [], {}),
    ("pgbackrest-2", "--priority=19", ["--priority=19"], {}),
    ("wal-g-lz4", "", [], {}),
    ("wal-g-lz4", "at 100 MB/s", [], {"WALG_DISK_RATE_LIMIT": RATE}),
    ("wal-rus-lz4", "", [], {}),
]
_chance = random.Random(1)


def _one_backup(bench, tool, setting, options, env):
    data, name = bench.data, f"{tool.name} {setting}".strip()
    data.cluster.tool("pgbench", "--initialize", f"--scale={SCALE}", "load")
    archive = bench.new_archive(tool, "loaded")
    with Sandbox() as sandbox:
        runner = tool.runner(sandbox, bench.reached(archive, "far"), data.cluster)
        tool.prepare_archive(runner)
        with data.archiving_with(tool, runner), data.syncing():
            data.warm()
            with pgbench.running(data.cluster, sandbox, "load") as transactions:
                time.sleep(SETTLING_SECONDS + QUIET_SECONDS)
                start = time.time()
                # In a session of its own, as under cron or systemd.
                runner(*tool.backup(data.cluster.data, for_incrementals=False), *options, env=env,
                       start_new_session=True)
                end = time.time()
    bench.forget_archive(tool, "loaded")
    rate_before, p99_before = pgbench.rate_and_p99(transactions, start - QUIET_SECONDS, start)
    rate, p99 = pgbench.rate_and_p99(transactions, start, end)
    return [Figure(f"{name}, s", end - start), Figure(f"{name}, share of the throughput", rate / rate_before),
            Figure(f"{name}, seconds of work lost", (1 - rate / rate_before) * (end - start)),
            Figure(f"{name}, p99 before, ms", 1000 * p99_before), Figure(f"{name}, p99, ms", 1000 * p99)]


def under_pgbench(bench, tool):
    cluster = bench.data.cluster
    tools = {each.name: each for each in TOOLS if each.binary}
    entrants = [(tools[name], *rest) for name, *rest in ENTRANTS if name in tools]
    cluster.sql("DROP DATABASE IF EXISTS load", "CREATE DATABASE load")
    try:
        order = _chance.sample(range(len(entrants)), len(entrants))
        figures = {index: _one_backup(bench, *entrants[index]) for index in order}
        return [figure for index in sorted(figures) for figure in figures[index]]
    finally:
        cluster.sql("DROP DATABASE load WITH (FORCE)", "CHECKPOINT")
