"""Incremental backups, their chains, and reading them back."""

import contextlib
import re
import shutil
from dataclasses import dataclass

from bench.measure import measured
from bench.report import Figure, Size
from support.sandbox import Sandbox

UPDATES, LINKS = 1000, 10


@dataclass
class Scene:
    """A full backup by one tool, with the server archiving on, and runners for both links."""

    bench: object
    tool: object
    archive: object
    near: object
    far: object

    def back_up(self, *arguments):
        """Returns the usage, the bytes that it stored, and its output."""
        before = self._stored()
        with measured() as usage:
            output = self.far(*arguments)
        return usage, self._stored() - before, output

    def _stored(self):
        return sum(self.archive.sizes(self.tool.backup_prefix).values())

    def on_the_full(self, mode):
        [full, *_] = self.near("backup-list", "--json").json
        return self.back_up(*self.tool.incremental(self.bench.data.cluster.data, mode), "--json",
                            "--delta-from-name", full["backup_name"])


@contextlib.contextmanager
def after_a_full(bench, tool):
    archive = bench.new_archive(tool, "backup")
    with Sandbox() as sandbox, Sandbox() as other:
        near = tool.runner(sandbox, archive, bench.data.cluster)
        far = tool.runner(other, archive.via(bench.endpoints["far"]), bench.data.cluster)
        tool.prepare_archive(near)
        with bench.data.archiving_with(tool, near):
            bench.data.warm()
            near(*tool.backup(bench.data.cluster.data, for_incrementals=True))
            yield Scene(bench, tool, archive, near, far)
    bench.forget_archive(tool, "backup")


def after_updates(bench, tool):
    """For the rows that share this run."""
    with after_a_full(bench, tool) as scene:
        bench.data.update_scattered(UPDATES)
        bench.data.warm()
        if tool.is_peer:
            usage, stored, _ = scene.back_up(*tool.incremental(bench.data.cluster.data))
            scan = {"incremental-scan": usage} if tool.name.startswith("wal-g") else {}
            return {"incremental": usage, **scan, "incremental-stored": Size(stored / 2**20)}
        usage, stored, output = scene.on_the_full("wal")
        scan, _, _ = scene.on_the_full("scan")
    assert output.json["method"] == "wal", output.json["reason"]
    share = Figure("per cent of the cluster read", 100 * output.json["read"] / output.json["size"], most=5)
    return {"incremental": usage, "incremental-scan": scan, "incremental-stored": Size(stored / 2**20),
            "incremental-read": [share]}


def _wal_rate(reason):
    size, unit = re.search(r"read at ([\d.]+) (\w)", reason).groups()
    return float(size) * 1024 ** "BKMG".index(unit) / 1e9


def after_growth(bench, tool):
    data = bench.data
    with after_a_full(bench, tool) as scene, data.grown_by_a_tenth():
        data.evict()
        wal, _, output = scene.on_the_full("wal")
        data.evict()
        scan, _, _ = scene.on_the_full("scan")
        data.warm(*data.cluster.data.glob("pg_wal/0*"))
        _, _, cached = scene.on_the_full("wal")
        data.cluster.configure(wal_keep_size=0).sql("CHECKPOINT")
        _, _, archived = scene.on_the_full("wal")
    assert output.json["method"] == "wal", output.json["reason"]
    return [Figure("cold wal, s", wal.wall), Figure("cold scan, s", scan.wall),
            Figure("scan / wal", scan.wall / wal.wall, least=3),
            Figure("page map, GB of WAL a second, cold", _wal_rate(output.json["reason"])),
            Figure("page map, GB of WAL a second, cached", _wal_rate(cached.json["reason"]), least=1),
            Figure("page map, GB of WAL a second, from the archive", _wal_rate(archived.json["reason"]))]


def chain(bench, tool):
    data = bench.data
    with after_a_full(bench, tool) as scene, Sandbox() as sandbox:
        def timed(*arguments):
            data.warm_free_memory()
            with measured() as usage:
                scene.far(*arguments)
            return usage.wall

        full = timed(*tool.restore(sandbox.path / "full"))
        shutil.rmtree(sandbox.path / "full")
        verify = timed("verify", "LATEST")
        for _ in range(LINKS):
            data.update_scattered(UPDATES)
            scene.near(*tool.incremental(data.cluster.data, "wal"))
        links = timed(*tool.restore(sandbox.path / "chain"))
        data.assert_restored_in(sandbox.path / "chain")
    return [Figure("restore of the full, s", full), Figure(f"{LINKS} links / the full", links / full, most=1.5),
            Figure("verify / restore", verify / full, most=1)]
