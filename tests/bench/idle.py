"""What a cluster that nobody writes to asks of the store, and what that costs."""

import contextlib
import time

from bench.report import Figure
from support.clusters import Clusters
from support.fault_proxy import FaultProxy
from support.installations import newest_installation
from support.sandbox import Sandbox
from support.streaming import start_receiver

# S3 Standard's list prices in us-east-1. A listing is billed as a write.
DOLLARS_A_MILLION = {"reads": 0.4, "listings": 5, "writes": 5}
MONTH = 730 * 3600
# Up to 15 s after its last change, a server logs its running transactions once more.
SETTLING_SECONDS, SECONDS = 20, 60


def _kind(request):
    if request.method not in ("GET", "HEAD"):
        return "writes"
    return "listings" if request.query.keys() & {"list-type", "versions", "uploads"} else "reads"


@contextlib.contextmanager
def _idle_cluster(bench, tool, name, streams):
    """Yield the proxy through which it reaches the store."""
    archive = bench.new_archive(tool, name)
    with FaultProxy(bench.minio) as proxy, Sandbox() as sandbox:
        cluster = Clusters(sandbox, newest_installation()).new(archive_timeout=60)
        walc = tool.runner(sandbox, archive.via(proxy.endpoint), cluster)
        try:
            cluster.archive_with(walc).start()
            receiver = streams and start_receiver(walc, cluster, "--synchronous")
            walc("backup-push", cluster.data)
            cluster.archive_wal()
            yield proxy
            assert tool.is_earlier or sandbox.watchers(), "nobody answers for the cluster"
            assert not receiver or receiver.running, receiver.stderr
        finally:
            cluster.kill()


def requests(bench, tool):
    seconds, figures = bench.seconds(SECONDS), []
    with contextlib.ExitStack() as stack:
        proxies = {name: stack.enter_context(_idle_cluster(bench, tool, name, streams))
                   for name, streams in (("archive_command alone", False), ("with a synchronous receiver", True))}
        time.sleep(bench.seconds(SETTLING_SECONDS))
        for proxy in proxies.values():
            proxy.clear()
        time.sleep(seconds)
        for name, proxy in proxies.items():
            kinds = [_kind(request) for request in proxy.seen()]
            rates = {kind: kinds.count(kind) / seconds for kind in DOLLARS_A_MILLION}
            dollars = sum(rate * MONTH / 1e6 * DOLLARS_A_MILLION[kind] for kind, rate in rates.items())
            figures += [Figure(f"{name}, {kind} a minute", rate * 60, most=0 if kind == "writes" else None)
                        for kind, rate in rates.items()]
            figures.append(Figure(f"{name}, dollars a month", dollars, most=1))
    return figures
