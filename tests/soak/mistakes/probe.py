"""Finding out what an archive would bring back, without changing it.

A restore records the damage that it meets, which would tell later commands what nobody has found out yet. So each
probe works on a snapshot. It restores a copy, which plans and replays as the cluster would, but asks no primary.
"""

import itertools
import os
import re
import shutil
from dataclasses import dataclass

from support.ports import free_port

# What wal-c exits with when it refuses, finds a limit exceeded, or finds damage.
REFUSALS = (1, 2, 3)


class Violation(AssertionError):
    """wal-c broke its promise, as opposed to a failure of the harness."""


def history_of(cluster):
    return {number for (number,) in cluster.sql("SELECT number FROM ledger")}


def last_words(result):
    lines = [line for line in result.stderr.splitlines() if line.startswith("ERROR")] or result.stdout.splitlines()
    return re.sub(r"^ERROR: \S+ \S+ ", "", lines[-1] if lines else result.stderr)


class Snapshot:
    """Hard links to the objects of a directory archive, which are replaced and never rewritten."""

    def __init__(self, source, path):
        self.path, self.objects = path, {}
        for folder, _, names in os.walk(source):
            copy = path / os.path.relpath(folder, source)
            copy.mkdir(parents=True, exist_ok=True)
            for name in names:
                try:
                    os.link(f"{folder}/{name}", copy / name)
                except FileNotFoundError:
                    continue  # A running job has just removed it.
                self.objects[os.path.relpath(copy / name, path)] = (copy / name).stat().st_ino

    def remove(self):
        shutil.rmtree(self.path)


@dataclass
class Verdict:
    # None if the default restore refused.
    history: set
    refusal: str = None
    is_healthy: bool = None


class Probe:
    """`walc` is the Runner of a host of its own."""

    def __init__(self, clusters, walc, archive):
        self._clusters, self._walc, self._archive = clusters, walc, archive
        self._shelf = walc.cwd / "snapshots"
        self._numbers = itertools.count(1)

    def snapshot(self, source=None):
        return Snapshot(source or self._archive.path, self._shelf / str(next(self._numbers)))

    def _runner(self, snapshot):
        # A worker would outlive the snapshot.
        return self._walc.with_env(WALC_ARCHIVE=snapshot.path, HOST_SHARED=self._shelf, WALC_WORKER="off")

    def _restore(self, walc, *options):
        data = walc.cwd / f"probe{next(self._numbers)}"
        start = ["--start", "--pg-bin", self._clusters.postgres.bin, "--listen-port", free_port()]
        result = walc("restore", data, "--as-copy", *start, *options, expect=(0, *REFUSALS))
        copy = self._clusters.attach(data, walc.env)
        try:
            return Verdict(history_of(copy)) if result.returncode == 0 else Verdict(None, last_words(result))
        finally:
            copy.stop("immediate")
            shutil.rmtree(data, ignore_errors=True)

    def default_restore(self, snapshot):
        """If it refuses, the Verdict has the health that follows that attempt."""
        scratch = self.snapshot(snapshot.path)
        walc = self._runner(scratch)
        verdict = self._restore(walc)
        if verdict.history is None:
            verdict.is_healthy = walc("status", "--max-backup-age", "1000d", expect=(0, *REFUSALS)).returncode == 0
        scratch.remove()
        return verdict

    def out_of_reach(self, snapshot, numbers):
        """Those of the commits that no restore brings back, whichever backup and timeline it is told to use."""
        suffix, missing = "_backup_stop_sentinel.json", set(numbers)
        backups = [os.path.basename(key).removesuffix(suffix) for key in snapshot.objects if key.endswith(suffix)]
        timelines = {int(key[8:16], 16) for key in snapshot.objects if key.startswith("wal_005/0")}
        for backup, timeline in itertools.product(sorted(backups, reverse=True), sorted(timelines, reverse=True)):
            if missing and timeline >= int(backup[5:13], 16):
                scratch = self.snapshot(snapshot.path)
                way = ["--backup", backup, "--timeline", timeline, "--accept-gap"]
                missing -= self._restore(self._runner(scratch), *way).history or set()
                scratch.remove()
        return missing
