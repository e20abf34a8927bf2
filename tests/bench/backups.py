"""Full backups and their restores."""

import os
from dataclasses import dataclass

from bench.measure import measured
from bench.report import Figure, Size
from bench.tools import ENCRYPTING, TOOLS, WalG
from support.sandbox import DISK, Sandbox


@dataclass(frozen=True)
class Setting:
    link: str = "far"
    on_disk: bool = False  # The source is not cached, and the target is on a disk.
    small_files: bool = False

    def data(self, bench):
        return bench.small_files if self.small_files else bench.data


NEAR, FAR = Setting("near"), Setting()


def backup(bench, tool, setting, contents="backup"):
    data = setting.data(bench)
    archive = bench.new_archive(tool, contents, setting.link)
    with Sandbox() as sandbox:
        runner = tool.runner(sandbox, bench.reached(archive, setting.link), data.cluster)
        tool.prepare_archive(runner)
        with data.archiving_with(tool, runner):
            data.evict() if setting.on_disk else data.warm()
            with measured(data.size) as usage:
                runner(*tool.backup(data.cluster.data, for_incrementals=contents == "block backup"))
    return usage


def restore(bench, tool, setting, contents="backup", written_by=None):
    data, writer = setting.data(bench), written_by or tool
    if not bench.archive(writer, contents):
        backup(bench, writer, NEAR)
    archive = bench.reached(bench.archive(writer, contents), setting.link)
    with Sandbox(DISK if setting.on_disk else None) as sandbox:
        runner, target = tool.runner(sandbox, archive, data.cluster), sandbox.path / "restored"
        data.warm_free_memory()
        with measured(data.size) as usage:
            runner(*tool.restore(target))
            if setting.on_disk and not tool.syncs:
                os.sync()
        data.assert_restored_in(target, labelled=not tool.is_floor)
    return usage


def round_trip(bench, tool, setting, name):
    """For the rows NAME-backup and NAME-restore. Only one tool's archive takes room at a time."""
    usages = {f"{name}-{work.__name__}": work(bench, tool, setting, name) for work in (backup, restore)}
    bench.forget_archive(tool, name)
    return usages


def restore_of_wal_g(bench, tool):
    figures = []
    for peer in (peer for peer in TOOLS if type(peer) is WalG and peer.binary):
        theirs = restore(bench, peer, FAR)
        ours = restore(bench, tool, FAR, written_by=peer)
        figures += [Figure(f"{peer.name}, s", ours.wall), Figure(f"{peer.name}, MiB", ours.peak_mib, most=300),
                    Figure(f"{peer.name}, its time / ours", theirs.wall / ours.wall, least=1.5)]
    return figures


def encryption(bench, tool):
    plain, sealed = ([work(bench, variant, FAR).wall for work in (backup, restore)] for variant in (tool, ENCRYPTING))
    return [Figure(f"{work}, encrypted / plain", with_key / without, most=1.25)
            for work, without, with_key in zip(("backup", "restore"), plain, sealed)]


def stored_size(bench, tool):
    backup(bench, tool, NEAR, "block backup")
    size = sum(bench.archive(tool, "block backup").sizes(tool.backup_prefix).values())
    bench.forget_archive(tool, "block backup")
    return Size(size / 2**20)
