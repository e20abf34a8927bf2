"""A load from pgbench, and what its log says about any stretch of it."""

import contextlib
import signal

from support.processes import Process

CLIENTS = 4


@contextlib.contextmanager
def running(cluster, sandbox, *arguments):
    """Yield a list that is afterwards filled with each transaction's end and its latency, in seconds."""
    transactions = []
    command = [cluster.postgres.bin / "pgbench", "-n", "-M", "prepared", "-c", CLIENTS, "-T", 3600, "--log", *arguments]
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
        log.unlink()


def rate_and_p99(transactions, start, end):
    """The latency is 0 if no transaction ended in that time."""
    latencies = sorted(latency for ended, latency in transactions if start <= ended < end)
    return len(latencies) / (end - start), latencies[len(latencies) * 99 // 100] if latencies else 0
