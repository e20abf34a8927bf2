"""The rows of wal-receive, all on the far store. No peer ships the open segment."""

import contextlib
import copy
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from bench.measure import peak_mib
from bench.report import Figure
from support.archive import wal_key
from support.clusters import Clusters
from support.installations import newest_installation
from support.sandbox import Sandbox
from support.streaming import Writers, await_stored, ledger, start_receiver
from support.waiting import wait_until

COMMITS = 150
ORDERS_PER_INSERT = 100_000


@contextlib.contextmanager
def _primary(bench, tool):
    """A server of its own, since these rows write. The receiver is its only archiver."""
    archive = bench.new_archive(tool, "stream")
    with Sandbox() as sandbox:
        clusters = Clusters(sandbox, newest_installation())
        cluster = clusters.new(
            archive_mode="on", archive_command="true", autovacuum=False, shared_buffers="128MB"
        )
        walc = tool.runner(sandbox, archive.via(bench.endpoints["far"]), cluster)
        try:
            cluster.start().sql(Writers.TABLE)
            yield clusters, cluster, walc, archive
        finally:
            clusters.kill_all()


def _request_seconds(bench, archive):
    """Of a small PUT, and of a look, which is a GET of an absent key."""
    far = copy.copy(archive)
    far.minio = copy.copy(bench.minio)
    far.minio.port = urlsplit(bench.endpoints["far"]).port
    puts, looks = [], []
    for number in range(30):
        began = time.monotonic()
        far.put(f"probe/{number}", b"x" * 200)
        puts.append(time.monotonic() - began)
        far.minio.request("GET", f"/{far.bucket}/{far.prefix}/absent/{number}", expect=(404,))
        looks.append(time.monotonic() - began - puts[-1])
    return median(puts), median(looks)


def commit_latency(bench, tool):
    with _primary(bench, tool) as (clusters, cluster, walc, archive):
        start_receiver(walc, cluster, "--synchronous")
        cluster.configure(synchronous_standby_names="wal_c")
        put, look = _request_seconds(bench, archive)
        figures = [Figure("one PUT, ms", put * 1000), Figure("one look, ms", look * 1000)]
        for sessions in (1, 16):
            with Writers(cluster, sessions) as writers:
                writers.await_commits(min(COMMITS, 4 * bench.options.segments) * sessions)
            commit = median(writers.latencies)
            figures += [Figure(f"median commit of {sessions} at once, ms", commit * 1000),
                        Figure(f"that of {sessions}, in times one PUT and one look", commit / (put + look), most=1.5)]
        return figures


def _generate(cluster, until):
    while cluster.value(f"SELECT pg_current_wal_lsn() < '{until}'"):
        cluster.sql("BEGIN", f"CREATE TABLE copy_{random.getrandbits(48)} AS TABLE orders", "ROLLBACK")


def throughput(bench, tool, options):
    with _primary(bench, tool) as (clusters, cluster, walc, archive):
        rows = min(bench.options.orders, ORDERS_PER_INSERT)
        cluster.tool("psql", "-X", "-v", f"rows={rows}", "-f", Path(__file__).with_name("orders.sql"))
        # Linux may share the cores out by session. A service has its own, as each server process does.
        receiver = start_receiver(walc, cluster, *options, start_new_session=True)
        first = cluster.value("SELECT pg_current_wal_lsn()")
        until = cluster.value(f"SELECT '{first}'::pg_lsn + {bench.options.segments << 25}")
        began = time.monotonic()
        with ThreadPoolExecutor() as sessions:
            list(sessions.map(_generate, [cluster] * 2, [until] * 2))
        last, ended = cluster.switch_wal(), time.monotonic()
        written = float(cluster.value(f"SELECT pg_current_wal_lsn() - '{first}'")) / 2**20
        await_stored(cluster, receiver)
        behind = time.monotonic() - ended
        wait_until(lambda: wal_key(last) in archive)
        assert not walc("status", "--json", expect=None).json["timelines"][0]["gaps"]
        return [
            Figure("WAL written, MiB/s", written / (ended - began)),
            Figure("seconds until the last of it is stored", behind, most=1.5),
            Figure("peak resident MiB", peak_mib(receiver.pid), most=64),
        ]


def loss(bench, tool):
    with _primary(bench, tool) as (clusters, cluster, walc, archive):
        receiver = start_receiver(walc, cluster)
        walc("backup-push", cluster.data, on=cluster)
        with Writers(cluster, sessions=2) as writers:
            time.sleep(random.uniform(2, 3))
            died = time.monotonic()
            receiver.kill()
            cluster.destroy()
        kept = ledger(clusters.restore(walc))
        oldest = min((at for row, at in writers.acknowledged.items() if row not in kept), default=died)
        return [Figure("age of the oldest lost commit, seconds", max(died - oldest, 0), most=1.5)]
