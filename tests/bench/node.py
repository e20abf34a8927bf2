"""An empty node with a disk, which reaches a prepared archive through a relay of its own."""

import contextlib
import itertools
import os

import psycopg2.errors

from bench import prepared
from support.clusters import Clusters
from support.sandbox import DISK, Sandbox
from support.waiting import wait_until

MEMORY_MIB = 256
NOT_YET = (psycopg2.OperationalError, psycopg2.errors.ReadOnlySqlTransaction)


def recover_with_peer(tool, runner, clusters, target, **settings):
    """Restore, and start a server that does not archive. It may still be replaying."""
    runner(*tool.restore(target))
    (target / "recovery.signal").touch()
    cluster = clusters.adopt(target, {**runner.env, "PGDATA": target})
    return cluster.configure(archive_mode="off", restore_command=tool.restore_command(target), **settings).start()


def bytes_on_disk(directory):
    total = 0
    # This passes over the folders that nobody may read.
    for folder, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(os.path.join(folder, name)).st_blocks * 512
    return total


class Node:
    def __init__(self, tool, data, sandbox, archive, facts, relay):
        self.tool, self.sandbox, self.facts, self.relay = tool, sandbox, facts, relay
        archive = archive.via(relay.endpoint)
        tool.settle_in(archive)
        self.runner = tool.runner(sandbox, archive, data.cluster)
        if tool.is_wal_c:
            self.runner = self.runner.with_env(WALC_MEMORY=f"{MEMORY_MIB}MB")
        self.clusters = Clusters(sandbox, data.cluster.postgres)
        self._targets = (sandbox.path / f"restored{number}" for number in itertools.count())

    def start_making(self, *command, options=()):
        """Start a command of wal-c's that takes a directory next. Return its Process, and the server to be."""
        cluster = self.clusters.attach(next(self._targets), self.runner.env)
        # The source's folder for sockets has gone if an earlier run took the backup.
        start = ["--start", "--pg-bin", self.clusters.postgres.bin, "--listen-port", cluster.port,
                 "--set", f"unix_socket_directories={cluster.socket_dir}"]
        return self.runner.start(*command, cluster.data, *start, *options), cluster

    def make_server(self, *command, options=()):
        making, cluster = self.start_making(*command, options=options)
        making.wait()
        return cluster

    def restore(self, *options):
        return self.make_server("restore", options=options)

    def restore_with_peer(self, **settings):
        """The server starts with one sync of the file system, as wal-c has it do, instead of one for each file."""
        cluster = recover_with_peer(self.tool, self.runner, self.clusters, next(self._targets),
                                    recovery_init_sync_method="syncfs", **settings)
        cluster.wait_for_promotion()
        return cluster

    def commit(self, cluster):
        """Find an order of the backup by its index, and write it again."""
        found = cluster.value(f"UPDATE orders SET total = total WHERE id = {self.facts.middle_order} "
                              "RETURNING reference = md5(id::text)::uuid")
        assert found, "the order has the wrong reference"

    def commit_once_possible(self, making, cluster):
        """As an application does that keeps trying."""

        def committed():
            has_returned = not making.running and making.wait()
            with contextlib.suppress(*[] if has_returned else NOT_YET):
                self.commit(cluster)
                return True

        wait_until(committed, "the first commit", timeout=600)


@contextlib.contextmanager
def empty_node(bench, tool, data, stage=prepared.SHORT):
    with prepared.archive(bench, data, tool, stage) as (archive, facts):
        relay = bench.relay(bench.minio.port)
        try:
            with Sandbox(DISK) as sandbox:
                node = Node(tool, data, sandbox, archive, facts, relay)
                # What the last measurement left to write or to free is not this one's work.
                os.sync()
                data.warm_free_memory()
                try:
                    yield node
                finally:
                    node.clusters.kill_all()
        finally:
            relay.stop()
