"""The measurements. Each takes the Bench and a Tool, checks the result, and returns a Usage, a Size or
a list of Figures; or, if several rows share one run, those by row name.
"""

import filecmp
import os
import shutil
from dataclasses import dataclass
from functools import partial
from typing import Callable

from bench import clone, incremental, long_archive, streaming
from bench.measure import measured
from bench.report import Figure, Size
from bench.testbed import DISK
from bench.tools import ENCRYPTING, TOOLS, WalG
from support.sandbox import Sandbox


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    run: Callable  # None for a row that another's run fills.
    target: float = 0  # How many times as fast as the faster peer wal-c is meant to be.
    about_wal: bool = False
    clones: bool = False
    once: bool = False
    has_peers: bool = True
    optional: bool = False  # Runs only if it is asked for.

    def suits(self, tool):
        if not (tool.clones if self.clones else tool.archives):
            return False
        return self.run and (tool.runs_wal_rows or not self.about_wal) and (self.has_peers or not tool.is_peer)


def backup(bench, tool, link, for_incrementals=False):
    cluster = bench.data.cluster
    archive = bench.new_archive(tool, "block backup" if for_incrementals else "backup")
    with Sandbox() as sandbox:
        runner = tool.runner(sandbox, archive.via(bench.endpoints[link]), cluster)
        tool.prepare_archive(runner)
        with bench.data.archiving_with(tool, runner):
            bench.data.warm()
            with measured() as usage:
                runner(*tool.backup(cluster.data, for_incrementals))
    return usage


def restore(bench, tool, link, written_by=None):
    writer = written_by or tool
    if not bench.archive(writer, "backup"):
        backup(bench, writer, "near")
    archive = bench.archive(writer, "backup").via(bench.endpoints[link])
    with Sandbox() as sandbox:
        runner, target = tool.runner(sandbox, archive, bench.data.cluster), sandbox.path / "restored"
        bench.data.warm_free_memory()
        with measured() as usage:
            runner(*tool.restore(target))
        bench.data.assert_restored_in(target)
    return usage


def restore_of_wal_g(bench, tool):
    figures = []
    for peer in (peer for peer in TOOLS if isinstance(peer, WalG) and peer.binary):
        theirs = restore(bench, peer, "far")
        ours = restore(bench, tool, "far", written_by=peer)
        figures += [Figure(f"{peer.name}, s", ours.wall), Figure(f"{peer.name}, MiB", ours.peak_mib, most=300),
                    Figure(f"{peer.name}, its time / ours", theirs.wall / ours.wall, least=1.5)]
    return figures


def encryption(bench, tool):
    plain, sealed = ([work(bench, variant, "far").wall for work in (backup, restore)] for variant in (tool, ENCRYPTING))
    return [Figure(f"{work}, encrypted / plain", with_key / without, most=1.25)
            for work, without, with_key in zip(("backup", "restore"), plain, sealed)]


def stored_size(bench, tool):
    backup(bench, tool, "near", for_incrementals=True)
    return Size(sum(bench.archive(tool, "block backup").sizes(tool.backup_prefix).values()) / 2**20)


def _as_hook(data):
    """Where and how the server runs a hook. Without PGDATA, WAL-G keeps state in /tmp between runs."""
    return {"cwd": data, "env": {"PGDATA": data}}


def push_backlog(bench, tool, link):
    archive = bench.new_archive(tool, "wal")
    with Sandbox(DISK) as sandbox:
        runner = tool.runner(sandbox, archive.via(bench.endpoints[link]), bench.data.cluster)
        tool.prepare_archive(runner)
        data = sandbox.path / "data"
        pg_wal = bench.data.skeleton(data)
        for segment in bench.data.segments:
            shutil.copy(segment, pg_wal)
            (pg_wal / f"archive_status/{segment.name}.ready").touch()
        os.sync()
        with measured() as usage:
            for segment in bench.data.segments:
                runner(*tool.push(data, f"pg_wal/{segment.name}"), **_as_hook(data))
                ready = pg_wal / f"archive_status/{segment.name}.ready"
                ready.rename(ready.with_suffix(".done"))
    keys = " ".join(archive.list())
    assert all(segment.name in keys for segment in bench.data.segments), f"{tool.name} left out a segment"
    return usage


def fetch_in_order(bench, tool, link):
    if not bench.archive(tool, "wal"):
        push_backlog(bench, tool, "near")
    archive = bench.archive(tool, "wal").via(bench.endpoints[link])
    with Sandbox(DISK) as sandbox:
        runner, data = tool.runner(sandbox, archive, bench.data.cluster), sandbox.path / "data"
        pg_wal = bench.data.skeleton(data)
        os.sync()
        with measured() as usage:
            for segment in bench.data.segments:
                runner(*tool.fetch(data, segment.name, "pg_wal/RECOVERYXLOG"), **_as_hook(data))
                (pg_wal / "RECOVERYXLOG").rename(pg_wal / segment.name)
        for segment in bench.data.segments:
            assert filecmp.cmp(segment, pg_wal / segment.name, shallow=False), f"{segment.name} differs"
    return usage


ROWS = [
    Row("backup-near", "Full backup, near", partial(backup, link="near")),
    Row("backup-far", "Full backup, far", partial(backup, link="far"), target=1.7),
    Row("restore-near", "Restore, near", partial(restore, link="near")),
    Row("restore-far", "Restore, far", partial(restore, link="far"), target=1.7),
    Row("foreign", "Restore of WAL-G's backup", restore_of_wal_g, has_peers=False),
    Row("encryption", "Encryption", encryption, has_peers=False),
    Row("stored", "Stored size", stored_size, once=True),
    Row("wal-push", "Archive a backlog, far", partial(push_backlog, link="far"), target=1.5, about_wal=True),
    Row("wal-fetch", "Fetch in order, far", partial(fetch_in_order, link="far"), about_wal=True),
    Row("incremental", "Incremental by WAL, far", incremental.after_updates, target=2.5),
    Row("incremental-scan", "Incremental by scan, far", None, target=1),
    Row("incremental-stored", "Stored size of an incremental", None),
    Row("incremental-read", "Incremental by WAL", None, has_peers=False),
    Row("growth", "A tenth added", incremental.after_growth, has_peers=False),
    Row("chain", "Chain", incremental.chain, has_peers=False),
    Row("clone-capped", "Clone, 90 MB/s a connection", partial(clone.fresh, link="capped"), target=8, clones=True),
    Row("clone-loopback", "Clone, loopback", partial(clone.fresh, link="direct"), target=1, clones=True),
    Row("clone-delta", "Clone with --delta", clone.delta, has_peers=False),
    Row("connections", "Clone", clone.by_connections, has_peers=False, optional=True),
    Row("remote", "Remote backup", clone.remote_backups, has_peers=False),
    Row("receive-latency", "Synchronous commits", streaming.commit_latency, has_peers=False),
    Row("receive-bulk", "Bulk load", partial(streaming.throughput, options=[]), has_peers=False),
    Row("receive-bulk-sync", "Bulk load, synchronous",
        partial(streaming.throughput, options=["--synchronous"]), has_peers=False),
    Row("receive-loss", "Lost node", streaming.loss, has_peers=False),
    Row("long-status", "Status, 100,000 segments", long_archive.status, has_peers=False, optional=True),
    Row("long-plan", "Plan, 100,000 segments", long_archive.plan, has_peers=False, optional=True),
]
