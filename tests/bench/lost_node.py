"""From an empty node to the first query: a full backup, and the WAL of a bulk load after it."""

import contextlib

import psycopg2

from bench.measure import measured
from support.clusters import Clusters
from support.ports import free_port
from support.sandbox import Sandbox
from support.waiting import wait_until

CONTENTS = "lost node"
SUMMARY = "SELECT count(*), sum(total) FROM loaded"
_expected = {}


def _fill_archive(bench, tool):
    cluster, archive = bench.data.cluster, bench.new_archive(tool, CONTENTS)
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
    # Reading sets hint bits, whose page images would double the WAL in the archive.
    _expected[tool] = cluster.sql(SUMMARY)
    cluster.sql("DROP TABLE loaded", "CHECKPOINT")


def _takes_writes(cluster):
    with contextlib.suppress(psycopg2.OperationalError):
        return not cluster.value("SELECT pg_is_in_recovery()")


def rebuild(bench, tool):
    """No rebuilt server archives, so that each round finds the same archive."""
    if not bench.archive(tool, CONTENTS):
        _fill_archive(bench, tool)
    postgres = bench.data.cluster.postgres
    with Sandbox() as sandbox:
        runner = tool.runner(sandbox, bench.reached(bench.archive(tool, CONTENTS), "far"), bench.data.cluster)
        clusters, target = Clusters(sandbox, postgres), sandbox.path / "restored"
        bench.data.warm_free_memory(times=2.5)
        with measured(bench.data.size) as usage:
            if tool.is_peer:
                runner(*tool.restore(target))
                (target / "recovery.signal").touch()
                cluster = clusters.adopt(target, {**runner.env, "PGDATA": target})
                cluster.configure(archive_mode="off", restore_command=tool.restore_command(target)).start()
            else:
                runner("restore", target, "--as-copy", "--start", "--pg-bin", postgres.bin,
                       "--listen-port", free_port())
                cluster = clusters.adopt(target, runner.env)
            wait_until(lambda: _takes_writes(cluster), "recovery to end")
            usage.stop_clock()
            assert cluster.sql(SUMMARY) == _expected[tool], f"{tool.name} lost rows"
            cluster.stop("immediate")
    return usage
