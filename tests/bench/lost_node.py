"""From an empty node to the first query: a full backup, and the WAL of a bulk load after it."""

import contextlib

from bench.measure import measured
from bench.node import recover_with_peer
from bench.report import Figure
from support.clusters import Clusters
from support.ports import free_port
from support.processes import kill_tree
from support.sandbox import Sandbox
from support.waiting import wait_until

# How the primary ended, which also names the archive. It matters only to a restore that makes the cluster.
LOST, STOPPED = "lost node", "stopped node"
SUMMARY = "SELECT count(*), sum(total) FROM loaded"
_expected = {}


def _fill_archive(bench, tool, end):
    cluster, archive = bench.data.cluster, bench.new_archive(tool, end)
    with Sandbox() as sandbox:
        runner = tool.runner(sandbox, archive, cluster)
        tool.prepare_archive(runner)
        with bench.data.archiving_with(tool, runner):
            # The backup carries the setting to the rebuilt server.
            with bench.data.syncing():
                runner(*tool.backup(cluster.data, for_incrementals=False))
            cluster.sql("CREATE TABLE loaded (LIKE orders)")
            until = cluster.value(f"SELECT pg_current_wal_lsn() + {(bench.options.segments << 24) - (1 << 23)}")
            while cluster.value(f"SELECT pg_current_wal_lsn() < '{until}'"):
                cluster.sql("INSERT INTO loaded SELECT * FROM orders LIMIT 20000")
            if end == STOPPED:
                cluster.stop()
                wait_until(lambda: not sandbox.watchers(), "the watcher to give its term up")
                cluster.configure(archive_command="true").start()
        for watcher in sandbox.watchers():
            kill_tree(watcher)
    # Reading sets hint bits, whose page images would double the WAL in the archive.
    _expected[tool, end] = cluster.sql(SUMMARY)
    cluster.sql("DROP TABLE loaded", "CHECKPOINT")


def rebuild(bench, tool):
    """Beside the peers, no rebuilt server archives."""
    return _restore(bench, tool, LOST, "--as-copy")


def replace(bench, tool):
    """The default restore, which asks for the old primary, takes a term and archives its new timeline."""
    stopped, silent = (_restore(bench, tool, end) for end in (STOPPED, LOST))
    asking = [Figure("seconds that asking adds", silent.wall - stopped.wall, most=5)]
    return {"lost-node-stopped": stopped, "lost-node-silent": silent, "lost-node-asking": asking}


@contextlib.contextmanager
def _rewound(archive):
    """So that each round finds the same archive."""
    keys, own = set(archive.list()), {key: archive.get(key) for key in archive.list("wal-c/")}
    yield
    for key in set(archive.list()) - keys:
        archive.delete(key)
    for key, data in own.items():
        if key not in archive or archive.get(key) != data:
            archive.put(key, data)


def _restore(bench, tool, end, *options):
    if not bench.archive(tool, end):
        _fill_archive(bench, tool, end)
    postgres = bench.data.cluster.postgres
    with _rewound(bench.archive(tool, end)), Sandbox() as sandbox:
        runner = tool.runner(sandbox, bench.reached(bench.archive(tool, end), "far"), bench.data.cluster)
        clusters, target = Clusters(sandbox, postgres), sandbox.path / "restored"
        bench.data.warm_free_memory(times=2.5)
        with measured(bench.data.size) as usage:
            if tool.is_peer:
                cluster = recover_with_peer(tool, runner, clusters, target)
            else:
                runner("restore", target, *options, "--start", "--pg-bin", postgres.bin, "--listen-port", free_port())
                cluster = clusters.adopt(target, runner.env)
            cluster.wait_for_promotion()
            usage.stop_clock()
            assert cluster.sql(SUMMARY) == _expected[tool, end], f"{tool.name} lost rows"
            cluster.stop("immediate")
    return usage
