"""Copying the live server through its connections."""

import contextlib
import threading

from bench.incremental import UPDATES
from bench.measure import SAMPLE_SECONDS, measured
from bench.report import Figure
from support import processes
from support.runner import Runner
from support.sandbox import Sandbox

CONNECTIONS = (1, 2, 4, 8, 16, 32)


def _address(bench, link):
    return {"PGHOST": "127.0.0.1", "PGPORT": bench.server_ports[link]}


def _clone_into(sandbox, bench, tool, link, *options):
    """Returns the usage and the output."""
    runner, target = Runner(sandbox.env, sandbox.path, tool.binary), sandbox.path / "clone"
    bench.data.warm()
    with measured() as usage:
        output = runner(*tool.clone(target), *options, env=_address(bench, link))
    bench.data.assert_restored_in(target)
    return usage, output


def fresh(bench, tool, link, options=()):
    with Sandbox() as sandbox:
        return _clone_into(sandbox, bench, tool, link, *options)[0]


def by_connections(bench, tool):
    return [Figure(f"-j {count}, s", fresh(bench, tool, "capped", ["-j", count]).wall) for count in CONNECTIONS]


@contextlib.contextmanager
def _largest_backend(cluster):
    """Yield a Figure of the most memory that a new server process had to itself."""
    figure, finished = Figure("largest backend, private MiB", 0, most=16), threading.Event()
    postmaster = cluster.pid
    earlier = set(processes.children_of(postmaster))

    def watch():
        while not finished.wait(SAMPLE_SECONDS):
            for pid in set(processes.children_of(postmaster)) - earlier:
                if after := processes.proc_file(pid, "status").partition("RssAnon:")[2]:
                    figure.value = max(figure.value, int(after.split()[0]) / 1024)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield figure
    finally:
        finished.set()
        watcher.join()


def delta(bench, tool):
    with Sandbox() as sandbox:
        with _largest_backend(bench.data.cluster) as memory:
            _clone_into(sandbox, bench, tool, "capped")
            bench.data.update_scattered(UPDATES)
            usage, output = _clone_into(sandbox, bench, tool, "capped", "--delta", "--json")
    share = 100 * output.json["transferred"] / output.json["size"]
    return [Figure("s", usage.wall), Figure("per cent transferred", share), memory]


def remote_backups(bench, tool):
    archive = bench.new_archive(tool, "remote backup")
    with Sandbox() as sandbox:
        near = tool.runner(sandbox, archive, bench.data.cluster)
        far = tool.runner(sandbox, archive.via(bench.endpoints["far"]), bench.data.cluster)

        def back_up(*options):
            bench.data.warm()
            with measured() as usage:
                output = far("backup-push", "--json", *options, env=_address(bench, "capped"))
            return usage, output.json

        with bench.data.archiving_with(tool, near):
            full, _ = back_up()
            bench.data.update_scattered(UPDATES)
            by_wal, result = back_up("--incremental=wal")
        assert result["method"] == "wal", result["reason"]
        near(*tool.restore(sandbox.path / "restored"))
        bench.data.assert_restored_in(sandbox.path / "restored")
    bench.forget_archive(tool, "remote backup")
    return [Figure("full, s", full.wall), Figure("full, peak MiB", full.peak_mib), Figure("wal, s", by_wal.wall),
            Figure("wal, per cent read", 100 * result["read"] / result["size"])]
