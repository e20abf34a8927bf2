"""What happens to the cluster. Events come one at a time, while the load, the receiver and backups run."""

import contextlib
import itertools
import signal
import threading
import time

from soak import fillers
from soak.history import History
from soak.load import Load, create_tables
from soak.threads import Threads
from soak.weather import STALL_TIMEOUT
from support.backups import backup_names
from support.recovery import conninfo
from support.streaming import await_stored
from support.waiting import wait_until

FAILOVERS = ["lose_node", "promote_replica", "promote_by_force", "take_over", "crash"]
RESTORES = ["restore_time", "restore_lsn", "restore_name", "restore_xid", "restore_latest"]
# Dealt in a random order, again and again.
DECK = [*FAILOVERS, *RESTORES * 4, *["kill_receiver", "merge", "expire"] * 3, "verify"]
BACKUPS = {
    "full": [],
    "full with its WAL": ["--with-wal"],
    "full over a connection": [],
    "incremental": ["--incremental"],
    "incremental by scan": ["--incremental=scan"],
    "incremental by WAL": ["--incremental=wal"],
    "incremental over a connection": ["--incremental"],
}
# The restores take these in turn. The limit makes a fill last into the events that follow.
ARRIVALS = {"instant": ["--instant", "--network-rate-limit=4MB"], "thin": ["--thin"], "plain": ["--delta"]}
KEEP_FULL = 5
# They only name sockets in the sandbox. The receiver knows both.
PRIMARY_PORTS = (5001, 5002)
COPY_PORT = 5003
SETTINGS = {"wal_segsize": 1, "wal_keep_size": "128MB", "archive_timeout": "20s", "autovacuum_naptime": "20s"}


class Scenario:
    """`walc` reaches the archive through the Weather. `counts` is a Counter of what has happened."""

    def __init__(self, random, clusters, walc, counts):
        self.random, self.clusters, self.counts = random, clusters, counts
        self.walc = walc.with_env(WALC_STALL_TIMEOUT=f"{STALL_TIMEOUT}s")
        self.threads = Threads()
        self.began = time.monotonic()
        self.receiver = self.synchronous = None
        self._numbers = itertools.count(1)
        self._arrivals = itertools.cycle(ARRIVALS)
        self._serving, self._finished = threading.Event(), threading.Event()

        self.primary = clusters.new("node0", port=PRIMARY_PORTS[0], **SETTINGS)
        self.primary.port = PRIMARY_PORTS[0]
        self.primary.archive_with(self.walc).start()
        create_tables(self.primary, random)
        self.history = History(self.primary.fingerprint())
        self.serve(self.primary)
        self.back_up("full", kill_after=None)
        self._backups = self.threads.start(self.keep_backing_up, random=random)
        self.threads.start(fillers.keep_killing, clusters.sandbox, self._finished, self.note, random=random)

    def note(self, what, detail=""):
        self.counts[what] += 1
        print(f"{time.monotonic() - self.began:7.1f} {what} {detail}".rstrip() + "\n", end="", flush=True)

    def play(self, event):
        self.load.await_commits(self.random.randint(3, 30))
        assert self.receiver.running, self.receiver.stderr
        kind = event.removeprefix("restore_")
        self.restore_to(kind) if event in RESTORES and kind != "latest" else getattr(self, event)()
        self.threads.check()

    def finish(self):
        """All that was committed comes back, and expiry leaves nothing of the killed jobs."""
        self._finished.set()
        self._backups.join()
        self.await_fill(self.primary)
        with self.load.ending():
            pass
        self.threads.check()
        self.await_stored()
        self.restore_latest(thoroughly=True)
        self.expire()
        self.verify()
        assert not self.walc("expire", "--keep-full", KEEP_FULL, "--json").json["leftovers"]
        self.receiver.signal(signal.SIGTERM)
        self.receiver.wait()
        self.counts["commits"] = len(self.history.points) - 1

    def run_or_kill(self, job, seconds):
        """Return its Result. It is killed after so many seconds, unless that is None."""
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not job.running, timeout=600 if seconds is None else seconds)
        assert seconds is not None or not job.running, f"{job.command} hangs:\n{job.stderr}"
        return job.kill()

    @staticmethod
    def patience(random):
        return random.expovariate(2) if random.random() < 0.35 else None

    # The receiver

    def start_receiver(self):
        folder = self.clusters.sandbox.path
        hosts = "host={0},{0} port={1},{2}".format(folder, *PRIMARY_PORTS)
        self.receiver = self.walc.start("wal-receive", "-d", hosts, *["--synchronous"] * self.synchronous)

    def end_receiver(self):
        assert self.receiver.running, self.receiver.stderr
        self.receiver.kill()
        self.receiver = None
        self.note("receiver killed")

    def kill_receiver(self):
        self.end_receiver()
        time.sleep(self.random.uniform(0, 3))
        self.start_receiver()
        self.await_stored()

    def await_stored(self):
        head = self.history.head
        await_stored(self.primary, self.receiver)
        self.history.mark_stored(head)

    # Backups and housekeeping

    def keep_backing_up(self, random):
        while not self._finished.wait(random.uniform(2, 15)):
            self._serving.wait()
            self.back_up(random.choice(list(BACKUPS)), self.patience(random))

    def back_up(self, kind, kill_after):
        life, primary = self.history.life, self.primary
        was_filling = fillers.is_unfinished(primary)
        source = [] if "connection" in kind else [primary.data]
        job = self.walc.start("backup-push", *source, *BACKUPS[kind], "--part-size=8MB", "--json", on=primary)
        result = self.run_or_kill(job, kill_after)
        if result.returncode == 0:
            self.history.add_base(result.json["backup_name"], life)
            self.counts["backups that resumed another"] += bool(result.json.get("resumed"))
            self.note(f"backup: {kind}", result.json["backup_name"])
        elif result.returncode == -signal.SIGKILL and kill_after is not None:
            self.note("backup killed", kind)
        elif result.returncode == 1 and was_filling and "wal-c fill" in result.stderr:
            self.note("backup refused during a fill", kind)
        else:
            assert result.returncode == 1 and (self.history.life != life or not self._serving.is_set()), result
            self.note("backup lost its server", kind)

    def merge(self):
        names = [name for name in backup_names(self.walc) if "_D_" in name]
        if not names:
            return
        command = ["merge", self.random.choice(names[-3:]), "--json"]
        result = self.survive_kill("merge", *command)
        self.history.copy_base(result["backup_name"], command[1])
        self.note("merge that was done already" if result.get("unchanged") else "merge", command[1])

    def expire(self):
        command = ["expire", "--keep-full", KEEP_FULL, "--confirm", "--json"]
        before = backup_names(self.walc)
        plan = self.survive_kill("expiry", *command)
        # Those that stay for another reason, such as being a parent, may lose the WAL that follows them.
        leading = {row["backup_name"] for row in plan["backups"] if {"keep-full", "latest"} & set(row["reasons"])}
        for name in set(before) - leading:
            self.history.drop_base(name)
        after = backup_names(self.walc)
        full_before, full_after = (sum("_D_" not in name for name in names) for names in (before, after))
        assert leading <= set(after) and full_after >= min(full_before, KEEP_FULL), (before, plan, after)
        self.counts["backups expired"] += len(set(before) - set(after))
        self.note("expiry", f"leaves {len(after)} backups")

    def survive_kill(self, what, *command):
        """Run a job to its end, perhaps after killing a first attempt, and return its JSON."""
        result = self.run_or_kill(self.walc.start(*command), self.patience(self.random))
        if result.returncode == -signal.SIGKILL:
            self.note(f"{what} killed")
            self.walc("verify", "--quick")
            result = self.walc(*command)
        assert result.returncode == 0, (command, result)
        return result.json

    def verify(self):
        self.walc("verify")
        self.note("verify")

    # Restores

    def restore(self, port, *options):
        data = self.clusters.sandbox.path / f"node{next(self._numbers)}"
        start = ["--start", "--pg-bin", self.clusters.postgres.bin, "--listen-port", port]
        arrival = next(self._arrivals)
        if arrival == "thin" and port != COPY_PORT:
            arrival = "plain"
        self.outlast_uploads("restore", data, *start, *ARRIVALS[arrival], *options)
        self.counts[f"restores that were {arrival}"] += 1
        return self.clusters.adopt(data, self.walc.env)

    def await_fill(self, cluster):
        if fillers.is_unfinished(cluster):
            self.walc("fill", cluster.data)
            assert not fillers.is_unfinished(cluster)
            self.note("fill awaited")

    def outlast_uploads(self, *command):
        """A dead node's last uploads may still land, which rightly passes for a sign of life."""
        for _ in range(10):
            result = self.walc(*command, expect=None)
            if result.returncode != 1 or self._serving.is_set() or "alive" not in result.stderr:
                break
            self.note("promotion put off by a late upload")
        assert result.returncode == 0, (command, result)

    def choose_target(self, kind):
        def target():
            self.load.await_commits(2)
            self.await_stored()
            return self.history.choose_target(self.random, kind, abandoned=self.random.random() < 0.35)

        return wait_until(target, f"a {kind} that can be restored", timeout=300)

    def restore_to(self, kind):
        target = self.choose_target(kind)
        copy = self.restore(COPY_PORT, *target.options)
        found = self.history.identify(copy)
        assert found is target.point, (target, found)
        self.discard(copy, thoroughly=self.random.random() < 0.1)
        self.note(f"restore: {kind}" + ", abandoned timeline" * target.abandoned, target.options)

    def restore_latest(self, thoroughly=False):
        promised = self.history.last_stored()
        copy = self.restore(COPY_PORT, "--as-copy")
        found = self.history.identify(copy)
        assert promised in found.ancestry() and found.parent in self.history.head.ancestry(), (promised, found)
        self.discard(copy, thoroughly)
        self.note("restore: latest")

    def discard(self, copy, thoroughly):
        if fillers.is_unfinished(copy) and (thoroughly or self.random.random() < 0.3):
            state = copy.fingerprint()
            self.await_fill(copy)
            assert copy.restart().fingerprint() == state, "the fill has changed the data"
        if thoroughly:
            copy.assert_intact()
            self.note("amcheck and checksums of a restore")
        if fillers.is_unfinished(copy):
            self.walc("discard", copy.data)
        else:
            copy.destroy()

    # Failovers

    @property
    def spare_port(self):
        return sum(PRIMARY_PORTS) - self.primary.port

    def serve(self, primary):
        """Go on with this primary. A receiver that is still running has to find it."""
        self.primary = primary
        if not self.receiver:
            self.synchronous = self.random.random() < 0.5
            self.start_receiver()
        primary.configure(synchronous_standby_names="wal_c" if self.synchronous else "")
        # It is the checkpointer that makes commits wait.
        primary.sql("CHECKPOINT")
        self.await_stored()
        self.load = Load(self.threads, self.random, self.history, primary, self.synchronous)
        self._serving.set()

    @contextlib.contextmanager
    def failover(self, kind, may_lose=False):
        """Kill the primary, and often the receiver. The block sets `self.heir`."""
        history, old = self.history, self.primary
        self._serving.clear()
        with self.load.ending():
            if self.random.random() < 0.5:
                self.end_receiver()
            old.kill(wait_for_reaping=kind == "crash")
        history.life += 1
        self.counts["primaries that died during a fill"] += fillers.is_unfinished(old)
        last, promised = history.head, history.last_stored()
        yield
        history.head = history.identify(self.heir)
        assert may_lose or promised in history.head.ancestry(), (kind, promised, history.head)
        lost = set(last.ancestry()) - set(history.head.ancestry())
        self.note(f"failover: {kind}", f"to timeline {self.heir.timeline}, leaving {len(lost)} commits behind")
        if self.heir is not old:
            fillers.destroy(self.clusters.sandbox, old)
        self.serve(self.heir)

    def crash(self):
        with self.failover("crash"):
            self.heir = self.primary.start()

    def lose_node(self):
        with self.failover("restore after losing the node"):
            self.heir = self.restore(self.spare_port)

    def take_over(self):
        target = self.choose_target(self.random.choice(["time", "lsn", "name", "xid"]))
        with self.failover("back to a past point", may_lose=True):
            self.heir = self.restore(self.spare_port, "--take-over", *target.options)
            assert self.history.identify(self.heir) is target.point, target

    def promote_replica(self):
        feed = self.random.choice([[], ["--follow-tail"], ["--primary", conninfo(self.primary)]])
        self.heir = self.restore(self.spare_port, "--standby", *feed)
        self.load.await_commits(self.random.randint(1, 30))
        with self.failover("wal-c promote"):
            self.outlast_uploads("promote", self.heir.data)

    def promote_by_force(self):
        """As a failover manager does, of a standby that has been cut off for a while."""
        self.heir = self.restore(self.spare_port, "--standby", "--primary", conninfo(self.primary))
        self.heir.catch_up_with(self.primary)
        self.heir.configure(primary_conninfo="")
        self.load.await_commits(self.random.randint(1, 30))
        with self.failover("pg_promote of a lagging standby", may_lose=True):
            self.heir.tool("pg_ctl", "promote", "-D", self.heir.data)
