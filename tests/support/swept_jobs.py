"""The jobs of the fault sweeps: how each is run, what shows that it did its work, and how that is undone.

Those of the worker are in swept_hooks.py, and those that write terms and findings in swept_records.py.
"""

import os
import shutil
import signal

from support.archive import DirectoryArchive, wal_key
from support.backups import BACKUPS, LEASES, add_rows, back_up, file_of
from support.clusters import Clusters
from support.findings import FINDINGS
from support.processes import run
from support.recovery import SEGMENT
from support.runner import Runner
from support.streaming import TAILS, start_receiver
from support.waiting import wait_until

SENTINEL = "_backup_stop_sentinel.json"
TERMS = "wal-c/terms/"
DAMAGE = FINDINGS + "damaged-"


def files_below(directory):
    found = {}
    for folder, _, names in os.walk(directory):
        for name in names:
            with open(f"{folder}/{name}", "rb") as file:
                found[file.name[len(str(directory)) + 1 :]] = file.read()
    return found


def backups_among(keys):
    return {key[len(BACKUPS) : -len(SENTINEL)] for key in keys if key.endswith(SENTINEL)}


class Recording:
    """A stopped cluster with few files, and its archive: a full backup, an incremental and another full."""

    def __init__(self, sandbox, postgres, templates):
        archive = DirectoryArchive(sandbox.path / "swept-archive")
        walc = Runner(sandbox.env, sandbox.path).using(archive)
        # Only checkpoints write to its files, and it keeps the WAL that the archive is compared with.
        quiet = {"autovacuum": False, "bgwriter_lru_maxpages": 0, "wal_keep_size": "64MB"}
        cluster = Clusters(sandbox, postgres, templates).new("swept", wal_segsize=1, **quiet).start()
        cluster.sql("UPDATE pg_database SET datistemplate = false", *(f"DROP DATABASE template{n}" for n in (0, 1)))
        cluster.stop()
        for path in [*cluster.data.glob("*/**/*_fsm"), *cluster.data.glob("*/**/*_vm")]:
            path.unlink()
        cluster.archive_with(walc).start()
        self.names = [back_up(walc, add_rows(cluster), *options) for options in ([], ["--incremental"], [])]
        names = [add_rows(cluster, rows=100).archive_wal() for _ in range(4)]
        self.segments = {name: (cluster.data / "pg_wal" / name).read_bytes() for name in names}
        self.segment, self.segment_bytes = names[-1], self.segments[names[-1]]
        self.fingerprint = cluster.fingerprint()
        cluster.stop()
        wait_until(lambda: not cluster.residents("wal-c watcher"), "the watcher to give its term up")
        self.data, self.objects = cluster.data, files_below(archive.path)
        walc("backup-fetch", sandbox.path / "swept-files", self.names[1])
        self.files = files_below(sandbox.path / "swept-files")

    def objects_before(self, segment):
        """The archive while that segment was still to come. Its server had not said yet where its WAL ends."""
        earlier = {key: data for key, data in self.objects.items() if key < wal_key(segment)}
        return {key: data for key, data in earlier.items() if not key.startswith(TERMS + "primary-")}


class Job:
    """One that needs no server. `arguments` are wal-c's.

    `walc` goes without the worker, and `server_walc`, for the hooks of servers, has it and the watcher.
    """

    cluster = None
    # Whether there is more to do after a run that ended well.
    goes_on = False
    success_code, failure_code = 0, 1
    uses_worker = False
    # The kind that the present run may meet.
    fault = None

    def __init__(self, recording, walc, archive, clusters):
        self.recording, self.walc, self.archive, self.clusters = recording, walc, archive, clusters
        self.server_walc = walc.with_env(WALC_WORKER=None)
        self.target = walc.cwd / "target"
        self.objects = recording.objects

    def rewind(self):
        shutil.rmtree(self.target) if self.target.is_dir() else self.target.unlink(missing_ok=True)
        present = self.archive.sizes()
        self.remove(present.keys() - self.objects.keys())
        for key, data in self.objects.items():
            # wal-c rewrites some of its own.
            if present.get(key) != len(data) or key.startswith("wal-c/") and self.archive.get(key) != data:
                self.archive.put(key, data)

    def remove(self, keys):
        for key in keys:
            self.archive.delete(key)
        if isinstance(self.archive, DirectoryArchive):
            # Empty folders would pile up, and spare the next run its mkdir.
            for folder, _, _ in os.walk(self.archive.path, topdown=False):
                if not os.listdir(folder):
                    os.rmdir(folder)

    def attempt(self, faults):
        return faults.start(*self.arguments, on=self.cluster).wait(expect=None)

    def rerun(self):
        self.walc(*self.arguments, on=self.cluster, expect=self.success_code)

    def looks_done(self):
        """Whether a user or a server could take a failed job's result for complete."""
        return False

    def lasting_keys(self):
        """What must still be there however a run ends. `verify` misses no whole backup, and no WAL at the end."""
        return set(self.objects)

    def assert_no_false_finding(self):
        """A store that fails is no sign of damage. This comes before any `verify`, which would clear the finding."""
        assert not self.archive.list(DAMAGE)

    def assert_undamaged(self):
        if self.archive.sizes() != {key: len(data) for key, data in self.objects.items()}:
            self.walc("verify", "--quick")

    def assert_recovers(self):
        """After the whole sweep."""
        self.walc("verify")
        expected = self.cluster.fingerprint() if self.cluster else self.recording.fingerprint
        assert self.clusters.restore(self.walc, "--as-copy").fingerprint() == expected


class Reader(Job):
    def assert_recovers(self):
        keys = [key for key in self.archive.list() if key in self.objects or not key.startswith((LEASES, FINDINGS))]
        assert {key: self.archive.get(key) for key in keys} == self.objects


class Fetch(Reader):
    # After any code up to 125, the server would promote.
    failure_code = 200

    @property
    def arguments(self):
        return ["wal-fetch", self.recording.segment, self.target]

    def looks_done(self):
        return self.target.exists()

    def assert_done(self):
        assert self.target.read_bytes() == self.recording.segment_bytes


class Push(Job):
    def __init__(self, recording, *others):
        super().__init__(recording, *others)
        self.objects = recording.objects_before(recording.segment)
        self.arguments = ["wal-push", self.walc.cwd / recording.segment]
        self.arguments[1].write_bytes(recording.segment_bytes)

    def looks_done(self):
        return wal_key(self.recording.segment) in self.archive

    def assert_done(self):
        self.walc("wal-fetch", self.recording.segment, self.target)
        assert self.target.read_bytes() == self.recording.segment_bytes


class Restore(Reader):
    @property
    def arguments(self):
        return ["restore", self.target, "--backup", self.recording.names[1], "--as-copy", "--delta"]

    def looks_done(self):
        return (self.target / "global/pg_control").exists()

    def assert_done(self):
        files = files_below(self.target)
        assert b"recovery.signal" in files["postgresql.auto.conf"] and b"wal-fetch" in files["recovery.signal"]
        assert files["wal-c.conf"] and files["wal-c.role"]
        differing = {name for name, data in self.recording.files.items() if files.get(name) != data}
        assert differing <= {"postgresql.auto.conf"}


class Branch(Restore):
    assert_recovers = Job.assert_recovers

    @property
    def arguments(self):
        return ["branch", "create", "side", self.target, "--backup", self.recording.names[1], "--to-consistent"]

    def rerun(self):
        # A branch that is complete cannot be made again.
        if not self.looks_done():
            super().rerun()

    def assert_done(self):
        super().assert_done()
        self.walc("verify", "--branch", "side", "--quick")


class Merge(Job):
    @property
    def arguments(self):
        return ["merge", self.recording.names[1]]

    def looks_done(self):
        return backups_among(self.archive.list(BACKUPS)) > set(self.recording.names)

    def assert_done(self):
        [merged] = backups_among(self.archive.list(BACKUPS)) - set(self.recording.names)
        self.walc("backup-fetch", self.target, merged)
        assert files_below(self.target) == self.recording.files
        shutil.rmtree(self.target)


class Expire(Job):
    arguments = ["expire", "--keep-full", "1", "--confirm"]

    def lasting_keys(self):
        newest = self.recording.names[2]
        wal = {key for key in self.objects if key.startswith("wal_005/") and key >= wal_key(newest[5:])}
        return wal | {key for key in self.objects if newest in key or key.startswith(TERMS + "0")}

    def assert_done(self):
        assert backups_among(self.archive.list(BACKUPS)) == {self.recording.names[2]}
        self.walc("verify")


class ServerJob(Job):
    """Runs against a copy of the recorded cluster."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        Job.rewind(self)
        run("cp", "-a", self.recording.data, self.walc.cwd / "primary")
        self.cluster = self.clusters.adopt(self.walc.cwd / "primary").archive_with(self.server_walc)
        self.rounds = 0

    def change(self):
        self.cluster.sql("UPDATE t SET body = md5(body) WHERE id % 500 = 0")

    def keep_archive_small(self):
        """Every so often, start again from a new full backup. Return whether it did."""
        self.rounds += 1
        if self.rounds % 15 == 0:
            back_up(self.walc, self.cluster, "--with-wal")
            self.walc("expire", "--keep-full", "1", "--confirm")
        return self.rounds % 15 == 0


class Backup(ServerJob):
    options = []

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cluster.start()
        self.arguments = ["backup-push", self.cluster.data, *self.options]
        self.walc("expire", "--keep-full", "1", "--confirm")
        self.before = set(self.archive.list(BACKUPS))

    def rewind(self):
        self.remove(set(self.archive.list(BACKUPS)) - self.before)
        if self.keep_archive_small():
            self.before = set(self.archive.list(BACKUPS))
        self.stored = {key for key in self.archive.list() if not key.startswith((LEASES, BACKUPS))}
        self.change()

    def rerun(self):
        # Nothing that the failed run stored may pass for the table as it is now.
        self.change()
        super().rerun()

    def looks_done(self):
        return backups_among(set(self.archive.list(BACKUPS)) - self.before)

    def lasting_keys(self):
        return self.before | self.stored

    def assert_undamaged(self):
        self.walc("verify", "--quick")

    def assert_done(self):
        name = max(self.looks_done())
        assert ("_D_" in name) == isinstance(self, Incremental)
        self.walc("verify", name)
        self.walc("backup-fetch", self.target, name)
        table = file_of(self.cluster, "t")
        assert (self.target / table.relative_to(self.cluster.data)).read_bytes() == table.read_bytes()
        shutil.rmtree(self.target)


class Incremental(Backup):
    options = ["--incremental=wal"]


class Resume(Backup):
    """A backup of several parts that finds those of a failed one, of which some are still good."""

    options = ["--part-size=3MB", "--json"]

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cluster.configure(archive_command="")
        # The failure cancels the uploads that are still running, so a slow store needs a later one.
        for patience in ("0.1s", "2s", "20s"):
            self.remove(set(self.archive.list(BACKUPS)) - self.before)
            self.walc(*self.arguments, f"--wal-timeout={patience}", on=self.cluster, expect=1)
            if sum("/index/part_" in key for key in set(self.archive.list(BACKUPS)) - self.before) == 3:
                break
        self.leftovers = {key: self.archive.get(key) for key in set(self.archive.list(BACKUPS)) - self.before}
        self.cluster.archive_with(self.server_walc).archive_wal()

    def rewind(self):
        super().rewind()
        for key, data in self.leftovers.items():
            self.archive.put(key, data)

    def attempt(self, faults):
        result = super().attempt(faults)
        assert faults.met or 0 < result.json["resumed"] < result.json["size"], result
        return result


class Receive(ServerJob):
    """Resumes from tails, and stores tails, a whole segment in their place, and tails of the next."""

    goes_on = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cluster.configure(archive_command="true").start()
        self.holes = []
        self.rerun()

    def rewind(self):
        if self.keep_archive_small():
            # Moves the slot past what has expired.
            self.rerun()
        self.checked, self.backups = self.acknowledged(), set(self.archive.list(BACKUPS))

    def acknowledged(self):
        return int(self.cluster.value("SELECT restart_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = 'wal_c'"))

    def attempt(self, faults):
        receiver = faults.start("wal-receive", "--synchronous", on=self.cluster)

        def stuck():
            return not receiver.running or faults.met and "again" in receiver.stderr

        for step in (self.change, self.change, self.cluster.switch_wal, self.change):
            step()
            flushed = int(self.cluster.value("SELECT pg_current_wal_flush_lsn() - '0/0'"))
            wait_until(lambda: self.acknowledged() >= flushed or stuck(), "the receiver to answer")
        replaced = f"{TAILS}00000001-{flushed >> 32:08X}-{flushed & 0xFFFFFFFF & -SEGMENT:08X}~"
        wait_until(lambda: faults.met or min(self.archive.list(TAILS)) > replaced, "the old tails to go")
        return self.stop(receiver)

    def stop(self, receiver):
        receiver.signal(signal.SIGTERM)
        result = receiver.wait(expect=None)
        wait_until(lambda: not self.cluster.sql("SELECT 1 FROM pg_replication_slots WHERE active"), "a free slot")
        return result

    def rerun(self):
        self.change()
        assert self.stop(start_receiver(self.walc, self.cluster, "--synchronous")).returncode == 0
        if self.holes:
            self.walc("verify", "--quick")
            self.holes = []

    def looks_done(self):
        """However it ended, it has made promises."""
        return True

    def lasting_keys(self):
        return self.backups

    def assert_undamaged(self):
        """Uploads overlap, so WAL that was never acknowledged may have a hole until the next run.

        Its segment may begin with acknowledged tails, which `assert_done` compares.
        """
        self.holes = self.walc("verify", "--quick", "--json", expect=(0, 3)).json["damage"]
        for hole in self.holes:
            name = hole["object"].removeprefix("wal_005/")
            start = (int(name[8:16], 16) << 32) + int(name[16:24], 16) * SEGMENT
            assert "cut short" in hole["problem"] and start + SEGMENT > self.acknowledged()

    def assert_done(self):
        acknowledged = self.acknowledged()
        for start in range(self.checked & -SEGMENT, acknowledged, SEGMENT):
            name = f"00000001{start >> 32:08X}{start % (1 << 32) // SEGMENT:08X}"
            self.walc("wal-fetch", name, self.target)
            length = min(SEGMENT, acknowledged - start)
            assert self.target.read_bytes()[:length] == (self.cluster.data / "pg_wal" / name).read_bytes()[:length]
            self.target.unlink()


JOBS = [Push, Fetch, Backup, Incremental, Resume, Restore, Merge, Expire, Branch, Receive]
