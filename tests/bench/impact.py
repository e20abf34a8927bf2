"""What a backup costs the database: pgbench's throughput and latency while it runs, against just before."""

import contextlib
import signal
import time

from bench.report import Figure
from bench.tools import TOOLS
from support.processes import Process
from support.sandbox import Sandbox

CLIENTS, SCALE, QUIET_SECONDS, RATE = 4, 10, 3, "100MB"
PEERS = ("pgbackrest-2", "wal-g-lz4", "wal-rus-lz4")


@contextlib.contextmanager
def _pgbench(cluster, sandbox):
    """Yield a list that is afterwards filled with each transaction's end and its latency, in seconds."""
    transactions = []
    command = [cluster.postgres.bin / "pgbench", "-n", "-M", "prepared", "-c", CLIENTS, "-T", 3600, "--log", "load"]
    load = Process(command, env={**sandbox.env, **cluster.connection_env}, cwd=sandbox.path, start_new_session=True)
    try:
        yield transactions
    finally:
        # To pgbench this means that its time is up.
        load.signal(signal.SIGALRM)
        load.wait()
    for log in sandbox.path.glob("pgbench_log.*"):
        for _, _, micros, _, seconds, fraction in map(str.split, log.read_text().splitlines()):
            transactions.append((int(seconds) + int(fraction) / 1e6, int(micros) / 1e6))


def _rate_and_p99(transactions, start, end):
    latencies = sorted(latency for ended, latency in transactions if start <= ended < end)
    return len(latencies) / (end - start), latencies[len(latencies) * 99 // 100]


def _one_backup(bench, tool, options):
    data, name = bench.data, " ".join([tool.name, *options])
    archive = bench.new_archive(tool, "loaded")
    with Sandbox() as sandbox:
        runner = tool.runner(sandbox, bench.reached(archive, "far"), data.cluster)
        tool.prepare_archive(runner)
        with data.archiving_with(tool, runner):
            data.warm()
            with _pgbench(data.cluster, sandbox) as transactions:
                time.sleep(1 + QUIET_SECONDS)
                start = time.time()
                # In a session of its own, as under cron or systemd.
                runner(*tool.backup(data.cluster.data, for_incrementals=False), *options, start_new_session=True)
                end = time.time()
    bench.forget_archive(tool, "loaded")
    rate_before, p99_before = _rate_and_p99(transactions, start - QUIET_SECONDS, start)
    rate, p99 = _rate_and_p99(transactions, start, end)
    return [Figure(f"{name}, s", end - start), Figure(f"{name}, share of the throughput", rate / rate_before),
            Figure(f"{name}, p99 before, ms", 1000 * p99_before), Figure(f"{name}, p99, ms", 1000 * p99)]


def under_pgbench(bench, tool):
    cluster = bench.data.cluster
    entrants = [(tool, options) for options in ([], ["--nice"], [f"--disk-rate-limit={RATE}"])]
    entrants += [(peer, []) for peer in TOOLS if peer.name in PEERS and peer.binary]
    cluster.sql("DROP DATABASE IF EXISTS load", "CREATE DATABASE load")
    try:
        cluster.tool("pgbench", "--initialize", f"--scale={SCALE}", "load")
        return [figure for entrant in entrants for figure in _one_backup(bench, *entrant)]
    finally:
        cluster.sql("DROP DATABASE load WITH (FORCE)", "CHECKPOINT")
