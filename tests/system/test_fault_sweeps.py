"""Each job meets a fault at its 1st, 2nd, 3rd... store request or file change, until a run meets none.

A job that reported success did its work, one that did not damaged nothing, and a rerun succeeds.
By default a few seeded points are tried. SWEEP=all tries every one, except among a restore's thousands of files.
"""

import filecmp
import os
import random
import shutil
from pathlib import Path

import pytest

from support.archive import wal_key
from support.backups import add_rows, back_up, backup_names
from support.fault_proxy import FaultProxy, error, reset
from support.processes import run

KINDS = ["once", "lasting", "kill"]
EVERY_POINT = os.environ.get("SWEEP") == "all"


class Scene:
    """A full backup, an incremental and another full, and the jobs that can be tried on them."""

    def __init__(self, walc, archive, cluster, workdir):
        self.walc, self.archive, self.cluster, self.target = walc, archive, cluster, workdir / "target"
        self.names = [back_up(walc, add_rows(cluster), *options) for options in ([], ["--incremental"], [])]
        self.segment = add_rows(cluster).switch_wal()
        cluster.archive_wal()
        self.expected = cluster.fingerprint()
        self.original, self.reference = workdir / self.segment, workdir / "reference"
        walc("wal-fetch", self.segment, self.original)
        walc("backup-fetch", self.reference, self.names[1])
        self.objects = None

    def arguments(self, job):
        return {
            "push": ["wal-push", self.original],
            "fetch": ["wal-fetch", self.segment, self.target],
            "backup": ["backup-push", self.cluster.data],
            "incremental": ["backup-push", self.cluster.data, "--incremental=wal"],
            "restore": ["restore", self.target, "--backup", self.names[1], "--as-copy", "--delta"],
            "merge": ["merge", self.names[1]],
            "expire": ["expire", "--keep-full", "1", "--confirm"],
            "branch": ["branch", "create", "side", self.target, "--backup", self.names[1], "--to-consistent"],
        }[job]

    def rewind(self, job):
        shutil.rmtree(self.target) if self.target.is_dir() else self.target.unlink(missing_ok=True)
        if job in ("backup", "incremental"):
            for name in reversed(backup_names(self.walc)[3:]):
                self.walc("delete", "target", name, "--confirm")
            return
        if not self.objects:
            self.cluster.stop()
            self.objects = {key: self.archive.get(key) for key in self.archive.list()}
        end = wal_key(self.segment) if job == "push" else "~"
        wanted = {key: data for key, data in self.objects.items() if key < end}
        present = self.archive.sizes()
        for key in present.keys() - wanted.keys():
            self.archive.delete(key)
        for key, data in wanted.items():
            if key not in present or key.endswith("/metadata.json"):
                self.archive.put(key, data)

    def looks_done(self, job):
        return self.target.exists() if job == "fetch" else (self.target / "global/pg_control").exists()

    def assert_done(self, job):
        names = backup_names(self.walc)
        if job == "push":
            self.walc("wal-fetch", self.segment, self.target)
        if job in ("push", "fetch"):
            assert filecmp.cmp(self.original, self.target, shallow=False)
        elif job in ("restore", "branch"):
            assert (self.target / "global/pg_control").exists() and (self.target / "recovery.signal").exists()
            for path in self.reference.glob("base/*/*"):
                assert path.read_bytes() == (self.target / path.relative_to(self.reference)).read_bytes(), path
        else:
            assert names == self.names[2:] if job == "expire" else set(names) > set(self.names)
        if job == "branch":
            self.walc("verify", "--branch", "side", "--quick")


def with_store_fault(scene, job, kind, point, _):
    """Return the result, and whether the fault was met."""
    with FaultProxy(scene.archive.minio) as proxy:
        started = []

        def die(request):
            request.forward()
            started[0].signal(9)
            return reset()(request)

        action = die if kind == "kill" else error(500, "InternalError")
        rule = proxy.on(None, "", action, nth=point, times=None if kind == "lasting" else 1)
        walc = scene.walc.using(scene.archive.via(proxy.endpoint))
        patience = {"WALC_RETRY_TIMEOUT": "1ms"} if kind == "lasting" else {}
        started.append(walc.start(*scene.arguments(job), on=scene.cluster, env={"WALC_WORKER": "off", **patience}))
        return started[0].wait(expect=0 if kind == "once" else None), rule.hits > 0


def with_file_fault(scene, job, kind, point, library):
    mark = scene.target.with_name("met")
    mark.unlink(missing_ok=True)
    env = {"LD_PRELOAD": library, "FAULT_AT": point, "FAULT_KIND": kind, "FAULT_MARK": mark, "WALC_WORKER": "off"}
    return scene.walc(*scene.arguments(job), on=scene.cluster, env=env, expect=None), mark.exists()


@pytest.fixture(scope="session")
def failing_files(session_sandbox):
    source, library = Path(__file__).parent.parent / "support/failing_files.c", session_sandbox.path / "failing.so"
    run("cc", "-shared", "-fPIC", source, "-o", library, "-ldl")
    return library


def next_point(point, rng):
    if EVERY_POINT:
        return point + (1 if point < 120 else rng.randrange(1, 100))
    return point * 3 + rng.randrange(1, 4)


@pytest.mark.timeout(3600 if EVERY_POINT else 300)
@pytest.mark.parametrize(
    "store, inject", [("s3", with_store_fault), ("directory", with_file_fault)], indirect=["store"], ids=["s3", "files"]
)
@pytest.mark.parametrize("job", ["push", "fetch", "backup", "incremental", "restore", "merge", "expire", "branch"])
def test_the_promise_holds_at_each_point(clusters, walc, archive, workdir, failing_files, job, inject):
    cluster = clusters.new(wal_segsize=1, autovacuum=False).archive_with(walc).start()
    scene, rng = Scene(walc, archive, cluster, workdir), random.Random(job)
    point, faults, met = 1, 0, True
    while met:
        for kind in KINDS if EVERY_POINT else [rng.choice(KINDS)]:
            scene.rewind(job)
            result, met = inject(scene, job, kind, point, failing_files)
            faults += met
            print(f"{kind} at {point}: {result.returncode} {result.stderr[-300:]}")
            assert result.returncode in ((0, 1, 200, -9) if met else (0,))
            if result.returncode == 0 or scene.looks_done(job):
                scene.assert_done(job)
            if result.returncode != 0:
                walc("verify", "--quick")
                if job != "branch" or not scene.looks_done(job):
                    walc(*scene.arguments(job), on=cluster, env={"WALC_WORKER": "off"})
                scene.assert_done(job)
            walc("verify")
        point = next_point(point, rng)
    assert faults > 0
    assert clusters.restore(walc, "--as-copy").fingerprint() == scene.expected
