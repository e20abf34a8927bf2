"""The sweeps' jobs for hooks that have the worker: a backlog, and a recovery that reads ahead."""

import shutil

from support.archive import wal_key
from support.processes import kill_tree
from support.swept_jobs import Job, Reader


class WithWorker:
    """Calls a hook for each of the recording's last segments, as a server would, until one fails.

    A rerun finds the worker as the fault has left it.
    """

    uses_worker = True

    @property
    def pg_wal(self):
        return self.target / "pg_wal"

    def rewind(self):
        for worker in self.clusters.sandbox.workers():
            kill_tree(worker)
        super().rewind()
        (self.pg_wal / "archive_status").mkdir(parents=True)
        (self.target / "global").mkdir()
        for file in ("PG_VERSION", "global/pg_control"):
            shutil.copy(self.recording.data / file, self.target / file)
        self.waiting = list(self.recording.segments)

    def attempt(self, faults):
        self.faults = faults
        while self.waiting:
            name = self.waiting[0]
            result = faults.start(*self.hook(name), cwd=self.target, env={"WALC_WORKER": None}).wait(expect=None)
            if result.returncode != 0:
                break
            self.accept(name)
            self.waiting.pop(0)
        assert faults.met or self.clusters.sandbox.workers(), "no worker took part"
        return result

    def rerun(self):
        result = self.attempt(self.faults)
        assert result.returncode == 0, result.stderr

    def assert_done(self):
        assert not self.waiting


class PushBacklog(WithWorker, Job):
    def __init__(self, recording, *others):
        super().__init__(recording, *others)
        self.objects = recording.objects_before(min(recording.segments))

    def rewind(self):
        super().rewind()
        for name, data in self.recording.segments.items():
            (self.pg_wal / name).write_bytes(data)
            (self.pg_wal / f"archive_status/{name}.ready").touch()

    def hook(self, name):
        return ["wal-push", f"pg_wal/{name}"]

    def assert_stored(self, name):
        self.walc("wal-fetch", name, self.target / "fetched")
        assert (self.target / "fetched").read_bytes() == self.recording.segments[name]

    def accept(self, name):
        self.assert_stored(name)
        (self.pg_wal / f"archive_status/{name}.ready").unlink()
        (self.pg_wal / name).unlink()

    def assert_undamaged(self):
        """What went ahead is whole, and the hole before it is no loss."""
        for name in self.waiting:
            if wal_key(name) in self.archive:
                self.assert_stored(name)
        super().assert_undamaged()


class FetchAhead(WithWorker, Reader):
    failure_code = 200

    def hook(self, name):
        return ["wal-fetch", name, "pg_wal/RECOVERYXLOG"]

    def accept(self, name):
        assert (self.pg_wal / "RECOVERYXLOG").read_bytes() == self.recording.segments[name]
        (self.pg_wal / "RECOVERYXLOG").rename(self.pg_wal / name)

    def assert_undamaged(self):
        # A hook that is killed may have put its whole file in place.
        fetched = self.pg_wal / "RECOVERYXLOG"
        assert not fetched.exists() or fetched.read_bytes() == self.recording.segments[self.waiting[0]]
        fetched.unlink(missing_ok=True)
        super().assert_undamaged()


JOBS = [PushBacklog, FetchAhead]
