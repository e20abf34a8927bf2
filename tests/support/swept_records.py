"""The sweeps' jobs that record who the writer is, what is damaged, or the policy."""

import contextlib
import json
import signal

import psycopg2

from support.backups import BACKUPS, add_rows, lose
from support.hooks import flipped
from support.processes import Result, kill_tree
from support.recovery import create_branch
from support.swept_jobs import DAMAGE, FINDINGS, TERMS, Job, ServerJob, backups_among
from support.waiting import wait_until


def is_writable(cluster):
    with contextlib.suppress(psycopg2.OperationalError):
        return not cluster.value("SELECT pg_is_in_recovery()")
    return False


def terms_in(archive):
    return [json.loads(archive.get(key)) for key in archive.list(TERMS + "0")]


def crash(cluster):
    """Its watcher gives the term up, so that nobody has to wait for an answer."""
    cluster.kill(wait_for_reaping=False)
    wait_until(lambda: not cluster.residents("wal-c watcher"), "the watcher to leave")
    for pid in cluster.residents():
        kill_tree(pid)


class NewPrimary(Job):
    """Makes `server` the cluster, in place of the recorded one."""

    server = None

    def rewind(self):
        if self.server:
            crash(self.server)
        super().rewind()

    def looks_done(self):
        return is_writable(self.server)

    def assert_done(self):
        assert self.server.fingerprint() == self.recording.fingerprint
        self.server.archive_wal()
        timeline = self.server.timeline
        wait_until(lambda: terms_in(self.archive)[-1]["timeline"] == timeline, "its term")
        shown = self.walc("resolve", "--json").json
        assert (shown["timeline"], shown["split"]) == (timeline, False)


class Claim(NewPrimary):
    """The restore_command of a restored server, which takes the term and starts the watcher."""

    uses_worker = True

    def restore(self):
        self.server_walc("restore", self.target, "--delta")
        self.server = self.clusters.adopt(self.target, self.server_walc.env)

    def rewind(self):
        super().rewind()
        self.restore()

    def recover(self):
        postmaster = self.server.launch()
        wait_until(lambda: is_writable(self.server) or not postmaster.running, "recovery to end")
        return postmaster.running

    def attempt(self, faults):
        self.server.configure(restore_command=faults.hook("wal-fetch %f %p"))
        failure = -signal.SIGKILL if self.fault == "SIGKILL" else 1
        return Result(0 if self.recover() else failure, "", self.server.log[-4000:])

    def rerun(self):
        crash(self.server)
        self.restore()
        assert self.recover(), self.server.log[-4000:]


class Promote(NewPrimary):
    @property
    def arguments(self):
        return ["promote", self.target]

    def rewind(self):
        super().rewind()
        self.server = self.clusters.restore(self.server_walc, "--standby", name=self.target.name)

    def attempt(self, faults):
        return faults.start(*self.arguments, env={"WALC_WORKER": None}).wait(expect=None)

    def rerun(self):
        # A promotion that was under way when the command died goes on by itself.
        result = self.server_walc(*self.arguments, expect=None)
        assert result.returncode == 0 or is_writable(self.server), result.stderr


class PromoteByHand(NewPrimary):
    """The archive_command of a server that another tool has promoted, which notes its term and starts the watcher."""

    uses_worker = True

    def rewind(self):
        super().rewind()
        self.server = self.clusters.restore(self.server_walc, "--standby", name=self.target.name)
        wait_until(lambda: self.server.fingerprint() == self.recording.fingerprint, "the replica to catch up")

    def attempt(self, faults):
        # If the hook's death reached the archiver, that would die too, and take up to a minute to come back.
        self.server.configure(archive_command=faults.hook("wal-push %p || exit 1")).promote()
        self.server.switch_wal()
        status = self.target / "pg_wal/archive_status"
        wait_until(lambda: faults.met or not any(status.glob("*.ready")), "the archiver")
        # The archiver tries again by itself, which `assert_done` waits for.
        return Result(0, "", self.server.log[-4000:])


class Reset(Job):
    """`branch reset` of a branch that has written. The faults also reach the new server's hooks."""

    RECORD = "wal-c/branches/side.json"
    arguments = ["branch", "reset", "side", "--confirm"]

    def __init__(self, *arguments):
        super().__init__(*arguments)
        Job.rewind(self)
        self.server = create_branch(self.server_walc, self.clusters, "side")

    def rewind(self):
        """Each round ends with a fresh branch, which is stopped so that its hooks do not meet the next fault."""
        add_rows(self.server, "own", rows=3).archive_wal()
        self.server.stop()
        wait_until(lambda: not self.server.residents("wal-c watcher"), "the watcher to leave")
        self.old_record = self.archive.get(self.RECORD)

    def attempt(self, faults):
        result = super().attempt(faults)
        # A hook or a server that is killed makes the command fail.
        if self.fault == "SIGKILL" and faults.met and result.returncode == 1:
            return Result(-signal.SIGKILL, result.stdout, result.stderr)
        return result

    def lasting_keys(self):
        return {self.RECORD, *self.recording.objects}

    def assert_done(self):
        assert self.archive.get(self.RECORD) != self.old_record
        assert self.server.fingerprint() == self.recording.fingerprint

    def assert_recovers(self):
        expected = lose(add_rows(self.server, "newer", rows=3))
        assert self.clusters.restore(self.walc, "--branch", "side", "--as-copy").fingerprint() == expected
        super().assert_recovers()


class Contest(ServerJob):
    """A `promote` beside the live primary. Whatever fails, it must be refused."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cluster.start().archive_wal()
        self.replica = self.clusters.restore(self.server_walc, "--standby")
        self.terms = terms_in(self.archive)

    def rewind(self):
        pass

    def attempt(self, faults):
        result = faults.start("promote", self.replica.data, env={"WALC_WORKER": None}).wait((1, -signal.SIGKILL))
        assert faults.met or "alive" in result.stderr, result.stderr
        return Result(0, result.stdout, result.stderr)

    def assert_done(self):
        assert not is_writable(self.replica) and terms_in(self.archive) == self.terms


class Resolve(ServerJob):
    arguments = ["resolve", "--keep", "1"]
    rewind = Job.rewind

    def __init__(self, *arguments):
        super().__init__(*arguments)
        production, self.cluster = self.cluster.start(), None
        stray = self.clusters.stray(self.server_walc)
        for server in (stray, production):
            add_rows(server).archive_wal()
        self.expected = production.fingerprint()
        crash(stray)
        crash(production)
        self.objects = {key: self.archive.get(key) for key in self.archive.list()}
        assert not self.looks_done()

    def looks_done(self):
        return not self.walc("resolve", "--json", expect=None).json["split"]

    def rerun(self):
        if not self.looks_done():
            super().rerun()

    def assert_undamaged(self):
        assert all(key.startswith(TERMS) for key in set(self.archive.list()) - set(self.objects))

    def assert_done(self):
        assert self.looks_done() and self.walc("resolve", "--json").json["timeline"] == 1

    def assert_recovers(self):
        assert self.clusters.restore(self.walc).fingerprint() == self.expected


class Verifying(Job):
    """`verify` goes on if it cannot write a finding, as with credentials that only read."""

    arguments = ["verify"]

    def attempt(self, faults):
        result = super().attempt(faults)
        self.was_hindered = faults.met and self.fault not in faults.HARMLESS
        return result

    def rerun(self):
        self.was_hindered = False
        super().rerun()


class Verify(Verifying):
    """Of a sound archive in which an earlier reader found damage that has been mended since."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.rewind()
        part = f"{BACKUPS}{self.recording.names[2]}/tar_partitions/part_001.tar.zst"
        self.archive.put(part, flipped(self.objects[part], len(self.objects[part]) // 2))
        self.walc("verify", expect=3)
        self.archive.put(part, self.objects[part])
        self.found = {key: self.archive.get(key) for key in self.archive.list(DAMAGE)}
        assert self.found
        self.objects = {**self.objects, **self.found}

    def lasting_keys(self):
        return {key for key in self.objects if not key.startswith(FINDINGS)}

    def assert_no_false_finding(self):
        assert set(self.archive.list(DAMAGE)) <= set(self.found)

    def assert_done(self):
        assert self.was_hindered or not self.archive.list(DAMAGE)


class Damaged(Job):
    """The newest backup is damaged, and nobody has read it yet."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        part = f"{BACKUPS}{self.recording.names[2]}/tar_partitions/part_001.tar.zst"
        self.objects = {**self.objects, part: flipped(self.objects[part], len(self.objects[part]) // 2)}

    def assert_no_false_finding(self):
        assert len(self.archive.list(DAMAGE)) <= 1

    def assert_undamaged(self):
        self.walc("verify", "--quick", self.recording.names[1])

    def assert_recovers(self):
        self.walc("verify", expect=3)
        assert self.clusters.restore(self.walc, "--as-copy").fingerprint() == self.recording.fingerprint


class FindDamage(Verifying, Damaged):
    success_code = 3

    def assert_done(self):
        assert self.was_hindered or self.archive.list(DAMAGE)


class ExpireBesideDamage(Damaged):
    """Whatever fails, the older chain stays, since it is the last way back."""

    arguments = ["expire", "--keep-full", "1", "--confirm"]

    def lasting_keys(self):
        oldest = self.recording.names[0]
        return {key for key in self.objects if key.startswith(BACKUPS) or key >= f"wal_005/{oldest[5:]}"}

    def assert_done(self):
        assert backups_among(self.archive.list(BACKUPS)) >= set(self.recording.names[:2])


class ChangePolicy(Job):
    arguments = ["policy", "--keep-full", "2"]

    def assert_done(self):
        assert self.walc("policy", "--json").json["stored"] == {"keep-full": "2"}
        assert json.loads(self.archive.get("wal-c/archive.json"))["policy"]["entries"] == {"keep-full": "2"}


JOBS = [Claim, Promote, PromoteByHand, Reset, Contest, Resolve, Verify, FindDamage, ExpireBesideDamage, ChangePolicy]
