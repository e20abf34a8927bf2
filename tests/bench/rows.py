"""The table of measurements. Each takes the Bench and a Tool, checks the result, and returns a Usage, a Size or
a list of Figures; or, if several rows share one run, those by row name.
"""

from dataclasses import dataclass
from functools import partial
from typing import Callable

from bench import (
    backups, clone, clouds, encryption, fill, headroom, hooks, idle, impact, incremental, instant, long_archive,
    lost_node, mirrors, plan_checks, prepared, streaming, thin, undo,
)
from bench.backups import FAR, NEAR, Setting


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    run: Callable  # None for a row that another's run fills.
    target: float = 0  # How many times as fast as the fastest peer wal-c is meant to be.
    lz4_target: float = 0  # The same against the peers in lz4, where it differs.
    floor: float = 0  # It is enough to stay within this of the floor, which runs only where this is set.
    memory: int = 300  # MiB; 0 where a server is measured too.
    needs: str = "archives"  # The attribute that a tool must have to take part.
    may_wait: bool = False  # It need not be as fast as the earlier wal-c.
    once: bool = False
    has_peers: bool = True
    optional: bool = False  # Runs only if it is asked for.
    prepared_from: tuple = ()  # The Bench's data sets whose prepared archives it uses.

    def suits(self, tool):
        if tool.only_rows:
            return self.name in tool.only_rows
        if tool.is_floor:
            return self.run and self.floor
        return self.run and getattr(tool, self.needs) and (self.has_peers or not tool.is_peer)


def _round_trip(name, title, setting, **targets):
    run = partial(backups.round_trip, setting=setting, name=name)
    return [Row(f"{name}-backup", f"Backup, {title}", run, optional=True, **targets),
            Row(f"{name}-restore", f"Restore, {title}", None, optional=True, **targets)]


def _prepared(name, title, run, data=("data",), **rest):
    return Row(name, title, run, memory=0, prepared_from=data, **rest)


def _first_commit(name, title, data="data", stage=prepared.SHORT, **rest):
    run = partial(instant.first_commit, data_name=data, stage=stage)
    return _prepared(name, f"Lost node to first commit{title}", run, (data,), **rest)


ROWS = [
    Row("backup-near", "Full backup, near", partial(backups.backup, setting=NEAR), target=2, floor=1.15),
    Row("backup-far", "Full backup, far", partial(backups.backup, setting=FAR), target=2, floor=1.15),
    Row("restore-near", "Restore, near", partial(backups.restore, setting=NEAR), target=1.6, lz4_target=1, floor=1.15),
    Row("restore-far", "Restore, far", partial(backups.restore, setting=FAR), target=2.3, floor=1.15),
    Row("foreign", "Restore of WAL-G's backup", backups.restore_of_wal_g, has_peers=False),
    Row("encryption", "Encryption", backups.encryption, has_peers=False),
    Row("mirror", "Backup to two archives, far", mirrors.two_against_one, has_peers=False),
    Row("openpgp", "Restore of WAL-G's OpenPGP backup", encryption.restore_of_wal_g, has_peers=False),
    Row("kms", "AWS KMS", encryption.kms, has_peers=False),
    Row("clouds", "Client CPU", clouds.client_cpu, has_peers=False, optional=True),
    Row("stored", "Stored size", backups.stored_size, once=True),
    Row("wal-push", "Archive a backlog, far", hooks.push_backlog, target=2, floor=1.2, memory=64, needs="runs_ahead"),
    Row("wal-fetch", "Fetch in order, far", hooks.fetch_in_order, target=1.7, floor=1.2, needs="runs_ahead"),
    Row("wal-one", "One segment, far", hooks.push_one_at_a_time, target=1.5, memory=64),
    Row("wal-start", f"{hooks.STARTS} hooks with nothing to move", hooks.start_many_times, needs="is_wal_c",
        optional=True),
    Row("lost-node", "Lost node to first query, far", lost_node.rebuild, target=1.7, memory=0),
    Row("lost-node-stopped", "Cluster restored, its term given up", lost_node.replace, memory=0, needs="is_wal_c"),
    Row("lost-node-silent", "Cluster restored, its term not given up", None, memory=0, may_wait=True),
    Row("lost-node-asking", "Lost node", None, has_peers=False),
    *_round_trip("small", "100,000 small files, far", Setting(small_files=True), target=2),
    *_round_trip("smalldisk", "small files, cold disk", Setting(small_files=True, on_disk=True)),
    *_round_trip("tls", "far over TLS", Setting("tls"), floor=1.15),
    *_round_trip("disk", "far, cold disk", Setting(on_disk=True), floor=1.15),
    Row("incremental", "Incremental by WAL, far", incremental.after_updates, target=2.5, needs="takes_incrementals"),
    Row("incremental-scan", "Incremental by scan, far", None, target=1),
    Row("incremental-stored", "Stored size of an incremental", None),
    Row("incremental-read", "Incremental by WAL", None, has_peers=False),
    Row("growth", "A tenth added", incremental.after_growth, has_peers=False),
    Row("chain", "Chain", incremental.chain, has_peers=False),
    Row("clone-capped", "Clone, 90 MB/s a connection", partial(clone.fresh, link="capped"), target=8,
        needs="clones"),
    Row("clone-loopback", "Clone, loopback", partial(clone.fresh, link="direct"), target=1, needs="clones"),
    Row("clone-delta", "Clone with --delta", clone.delta, has_peers=False),
    Row("connections", "Clone", clone.by_connections, has_peers=False, optional=True),
    Row("remote", "Remote backup", clone.remote_backups, has_peers=False),
    Row("receive-latency", "Synchronous commits", streaming.commit_latency, has_peers=False),
    Row("receive-bulk", "Bulk load", partial(streaming.throughput, options=[]), has_peers=False),
    Row("receive-bulk-sync", "Bulk load, synchronous",
        partial(streaming.throughput, options=["--synchronous"]), has_peers=False),
    Row("receive-loss", "Lost node", streaming.loss, has_peers=False),
    Row("idle", "Idle cluster", idle.requests, has_peers=False, once=True),
    Row("plan-checks", "Checks of the host in a plan, far", plan_checks.added_time, has_peers=False),
    Row("long-status", "Status, 100,000 segments", long_archive.status, has_peers=False, optional=True),
    Row("long-plan", "Plan, 100,000 segments", long_archive.plan, has_peers=False, optional=True),
    Row("impact", "Backup under pgbench", impact.under_pgbench, has_peers=False, optional=True),
    Row("headroom-stages", "One core", headroom.stage_rates, has_peers=False, optional=True),
    Row("headroom-serial", "Serial work", headroom.serial_work, has_peers=False, optional=True),
    Row("headroom-connections", "256 connections of 1 MB/s", headroom.many_connections, has_peers=False, optional=True),
    # These come last, since preparing their archives moves some rows of the data.
    _first_commit("instant-commit", "", target=10),
    _first_commit("instant-tenth", ", a tenth of the data", data="tenth", optional=True),
    _first_commit("instant-long", ", long replay", stage=prepared.LONG, optional=True),
    _first_commit("instant-files", ", small files", data="small_files", optional=True),
    _prepared("instant-growth", "First commit", instant.growth, ("data", "tenth"), has_peers=False, optional=True),
    _prepared("fill-idle", "Fill of an idle server", fill.idle, has_peers=False, optional=True),
    _prepared("fill-busy", "Fill under pgbench", fill.busy, has_peers=False, optional=True),
    _prepared("fill-after", "pgbench after a fill", fill.afterwards, has_peers=False, optional=True),
    _prepared("thin-query", "Point query on a thin copy", thin.point_query, has_peers=False, optional=True),
    _prepared("thin-branches", "Five thin branches", thin.branches, has_peers=False, optional=True),
    _prepared("undo-thousand", "1,000 deleted rows at hand again", undo.thousand_rows, target=5),
    Row("undo-download", "Undoing 1,000 rows", None, has_peers=False),
    _prepared("undo-million", "Undoing a large DELETE", undo.million_rows, has_peers=False, optional=True),
]
