"""What can happen next. Each step has a weight, which is 0 while it is impossible, and says what it did."""

import contextlib
import itertools
import re

from soak.mistakes.ledger import Ledger
from soak.mistakes.probe import REFUSALS, Violation, last_words
from soak.mistakes.servers import RECEIVER_SECONDS, Server
from support.archive import wal_key
from support.backups import BACKUPS
from support.hooks import flipped
from support.hosts import Host
from support.ports import free_port
from support.processes import run
from support.releases import EARLIER_WAL_C
from support.runner import WAL_C
from support.waiting import wait_until

SKEWS = [0, -90, 90, -3600, 3600, -2 * 86400, 2 * 86400]
MOST_RUNNING = 3
SENTINEL = "_backup_stop_sentinel.json"
STEPS = {}


def step(weight):
    """`weight` is a function of the World."""

    def register(method):
        STEPS[method.__name__] = weight
        return method

    return register


def outcome(result):
    return "ok" if result.returncode == 0 else f"refused: {last_words(result)}"


class World:
    """An archive, its servers and their operator. `random` is replaced before each step."""

    def __init__(self, random, clusters, walc, archive, template):
        self.random, self.clusters, self.archive = random, clusters, archive
        self._walc = walc.with_env(WALC_RETRY_TIMEOUT="1ms")
        self._numbers = itertools.count(1)
        self.has_wrong_clocks, self.has_old_hooks = random.random() < 0.5, random.random() < 0.4 and EARLIER_WAL_C
        self.ledger, self.servers, self.unstarted, self.harmed = Ledger(), [], [], {}
        # Whether anything has happened that could justify a refusal.
        self.is_troubled = False
        self.operator = self.new_host("operator")

        host = self.new_host()
        run("cp", "-a", template, self.data_of(host))
        self.newest = self.add_server(host, clusters.adopt(self.data_of(host)).archive_with(host.walc))
        self.choose_hooks(self.newest)
        self.newest.cluster.start()
        self.newest.become_primary()
        host.walc("backup-push", self.newest.cluster.data, on=self.newest.cluster)

    def new_host(self, name=None):
        skew = self.random.choice(SKEWS) if self.has_wrong_clocks else 0
        return Host(self._walc, self.archive, name or f"db{next(self._numbers)}", skew)

    def data_of(self, host):
        return self._walc.cwd / host.name

    def add_server(self, host, cluster):
        self.servers.append(Server(host, cluster))
        return self.servers[-1]

    def choose_hooks(self, server):
        self.give_hooks(server, EARLIER_WAL_C if self.random.random() < 0.5 and self.has_old_hooks else WAL_C)

    def give_hooks(self, server, binary):
        server.use_hooks(binary)
        # Nothing records how wrong the clock of such a server was, so a failover may pass for a split.
        self.is_troubled |= binary != WAL_C and self.has_wrong_clocks

    def describe(self, server):
        hooks = "" if server.hooks == WAL_C else ", 0.1's hooks"
        clock = f", clock {server.host.skew:+} s" if server.host.skew else ""
        return f"{server.name} (timeline {server.timeline}{clock}{hooks})"

    @property
    def running(self):
        return [server for server in self.servers if server.is_up]

    @property
    def primaries(self):
        return [server for server in self.running if not server.is_replica]

    @property
    def replicas(self):
        return [server for server in self.running if server.is_replica]

    @property
    def fallen(self):
        return [server for server in self.servers if not server.is_replica and not server.is_up]

    @property
    def cut_off(self):
        return [server for server in self.running if server.host.is_cut_off]

    @property
    def has_room(self):
        return len(self.running) < MOST_RUNNING

    @property
    def backups(self):
        return [key[len(BACKUPS) : -len(SENTINEL)] for key in self.archive.list(BACKUPS) if key.endswith(SENTINEL)]

    @property
    def is_split(self):
        return not any(self.ledger.owed <= server.history for server in self.servers)

    def settle(self):
        for server in self.servers:
            server.settle()

    def write(self):
        """Each primary may commit, and may finish its segment. Return what they did."""
        said = []
        for server in self.primaries:
            if self.random.random() < 0.6:
                self.is_troubled |= server is not self.newest
                said.append(f"{server.name} commits {server.commit(self.ledger).number}")
            if self.random.random() < 0.7:
                server.finish_segment()
                said.append(f"{server.name} switches")
        self.settle()
        return ", ".join(said)

    def promoted(self, server, fences, goes_back=False):
        """Note that the server has become a primary, and return its description."""
        # Another promotion does not settle a split.
        left = set() if self.is_split or not goes_back else self.ledger.owed
        server.become_primary()
        self.ledger.fail_over(server.history, fences)
        self.ledger.go_back(server.history, left)
        self.is_troubled |= len(self.primaries) > 1 or server.host.is_cut_off
        self.newest = server
        return self.describe(server)

    # Routine

    @step(lambda world: 5 * bool(world.primaries))
    def back_up(self):
        server, options = self.random.choice(self.primaries), self.random.choice([[], [], ["--incremental"]])
        result = server.host.walc("backup-push", server.cluster.data, "--wal-timeout=3s", *options,
                                  on=server.cluster, expect=(0, *REFUSALS))
        return f"{server.name} {' '.join(options)}: {outcome(result)}"

    @step(lambda world: 6 if len(world.backups) > 1 else 0.5)
    def expire(self):
        backup = self.random.choice(self.backups or ["LATEST"])
        command = self.random.choice(
            [["expire", "--keep-full", "1"]] * 4
            + [["expire", "--keep-window", "1s"], ["delete", "retain", "FULL", "1"], ["delete", "garbage"]]
            + [["delete", "before", "FIND_FULL", backup], ["delete", "target", backup]]
        )
        result = self.operator.walc(*command, "--confirm", expect=(0, *REFUSALS))
        return f"{' '.join(command)}: {outcome(result)}"

    @step(lambda world: 2 * bool(world.harmed))
    def verify(self):
        return outcome(self.operator.walc("verify", expect=(0, *REFUSALS)))

    @step(lambda world: 1.5 * any(not server.receiver for server in world.primaries))
    def start_receiver(self):
        server = self.random.choice([server for server in self.primaries if not server.receiver])
        server.receiver = server.host.walc.start("wal-receive", "--synchronous", on=server.cluster)
        with contextlib.suppress(TimeoutError):
            streams = "SELECT 1 FROM pg_stat_replication WHERE flush_lsn IS NOT NULL"
            wait_until(lambda: not server.receiver.running or server.cluster.sql(streams), timeout=RECEIVER_SECONDS)
        return server.name

    @step(lambda world: 1.5 * bool(world.primaries and world.has_old_hooks))
    def swap_hooks(self):
        server = self.random.choice(self.primaries)
        self.give_hooks(server, WAL_C if server.hooks != WAL_C else EARLIER_WAL_C)
        return self.describe(server)

    @step(lambda world: 8 if world.is_split else 1 * (len(world.primaries) > 1))
    def resolve(self):
        shown = self.operator.walc("resolve", "--json", expect=(0, *REFUSALS))
        if shown.returncode != 0:
            return outcome(shown)
        choices = [side["timeline"] for side in shown.json["sides"]]
        if not shown.json["split"]:
            choices += [server.timeline for server in self.primaries]
        timeline = self.random.choice(sorted(choices))
        result = self.operator.walc("resolve", "--keep", timeline, "--json", expect=(0, *REFUSALS))
        if result.returncode == 0 and result.json["changed"]:
            # Of two servers that took one number, only one can have archived under it.
            holders = [server for server in self.servers if server.timeline == timeline]
            self.ledger.resolve(max(holders, key=lambda server: len(server.archived)).history)
            self.is_troubled = True
        return f"--keep {timeline}{' of a split' * shown.json['split']}: {outcome(result)}"

    # Hosts

    @step(lambda world: 3 * bool(world.primaries))
    def fall(self):
        server = self.random.choice(self.primaries)
        # A server that stops in order waits for its archiver and its receiver.
        orderly = [] if server.host.is_cut_off or server.receiver or server is not self.newest else ["is stopped"]
        how = self.random.choice(["loses power", "loses power", "crashes", *orderly])
        if server.receiver:
            server.receiver.kill()
            server.receiver = None
        if how == "loses power":
            server.host.lose(server.cluster)
        elif how == "crashes":
            server.cluster.kill(wait_for_reaping=False)
        else:
            server.cluster.stop()
        return f"{server.name} {how}"

    @step(lambda world: 4 * bool(world.fallen and world.has_room))
    def come_back(self):
        server = self.random.choice(self.fallen)
        if self.has_wrong_clocks and self.random.random() < 0.3:
            server.host.lose()
            server.host.set_clock(self.random.choice(SKEWS))
        server.cluster.env = dict(server.host.walc.env)
        # Its old postmaster may not have been reaped yet.
        (server.cluster.data / "postmaster.pid").unlink(missing_ok=True)
        server.cluster.start()
        self.is_troubled |= server is not self.newest
        return self.describe(server)

    @step(lambda world: 2 * (len(world.running) > len(world.cut_off)))
    def cut(self):
        server = self.random.choice([server for server in self.running if not server.host.is_cut_off])
        server.host.cut_off()
        return server.name

    @step(lambda world: 4 * bool(world.cut_off))
    def reconnect(self):
        server = self.random.choice(self.cut_off)
        server.host.reconnect()
        return server.name

    # New primaries

    def start_restore(self, host, *options):
        start = ["--start", "--pg-bin", self.clusters.postgres.bin, "--listen-port", free_port()]
        return host.walc.start("restore", self.data_of(host), *start, "--wal-timeout=20s", *options)

    def finish_restore(self, host, job):
        """Return the Result, and the Server unless it refused."""
        result = job.wait(expect=(0, *REFUSALS))
        server = Server(host, self.clusters.attach(self.data_of(host), host.walc.env))
        if result.returncode == 0:
            self.servers.append(server)
            return result, server
        if server.is_writable:
            raise Violation(f"a restore that failed left {host.name} writable: {last_words(result)}")
        host.lose(server.cluster)
        return result, None

    @step(lambda world: world.has_room * (2 if world.primaries else 8))
    def restore(self):
        host, options = self.new_host(), []
        if self.primaries and self.random.random() < 0.5:
            options += ["--replace-primary"]
        points = [commit for commit in self.newest.commits if commit.archived]
        goes_back = points and self.random.random() < 0.25
        if goes_back:
            options += ["--take-over", "--to-lsn", self.random.choice(points).lsn, "--before"]
        result, server = self.finish_restore(host, self.start_restore(host, *options))
        return f"{' '.join(options)}: " + (self.promoted(server, True, goes_back) if server else outcome(result))

    @step(lambda world: world.has_room * (0.5 if world.primaries else 4))
    def restore_twice(self):
        hosts = [self.new_host(), self.new_host()]
        jobs = [self.start_restore(host) for host in hosts]
        ends = [self.finish_restore(host, job) for host, job in zip(hosts, jobs)]
        # With a later start, the second finds a live primary.
        if all(server for _, server in ends):
            raise Violation("two restores at once both made a primary")
        return "; ".join(self.promoted(server, True) if server else outcome(result) for result, server in ends)

    @step(lambda world: 1 * (not world.unstarted))
    def restore_without_start(self):
        host = self.new_host()
        result = host.walc("restore", self.data_of(host), expect=(0, *REFUSALS))
        self.unstarted += [host] * (result.returncode == 0)
        return f"{host.name}: {outcome(result)}"

    @step(lambda world: 3 * bool(world.unstarted and world.has_room))
    def start_restored(self):
        host = self.unstarted.pop()
        server = self.add_server(host, self.clusters.adopt(self.data_of(host), host.walc.env))
        return self.promoted(server, True) if self.recover(server) else f"{host.name} did not promote"

    def recover(self, server):
        """Start a server by hand, and return whether it promoted."""
        postmaster = server.cluster.launch()
        wait_until(lambda: server.is_up or not postmaster.running, "the postmaster")
        return server.await_end_of_recovery()

    @step(lambda world: 3 * world.has_room)
    def stray(self):
        host = self.new_host()
        result = host.walc("backup-fetch", self.data_of(host), "LATEST", expect=(0, *REFUSALS))
        if result.returncode != 0:
            return outcome(result)
        server = self.add_server(host, self.clusters.adopt(self.data_of(host)).archive_with(host.walc))
        self.choose_hooks(server)
        server.cluster.configure(restore_command=f"{server.hooks} wal-fetch %f %p")
        (server.cluster.data / "recovery.signal").touch()
        return self.promoted(server, False) if self.recover(server) else f"{host.name} did not promote"

    @step(lambda world: 2 * (world.has_room and not world.replicas))
    def add_replica(self):
        """Fed by the archive. It may take the place of a primary that has fallen."""
        host, options = self.new_host(), []
        if self.fallen and self.random.random() < 0.5:
            old, options = self.random.choice(self.fallen), ["--delta"]
            old.host.lose()
            (old.cluster.data / "postmaster.pid").unlink(missing_ok=True)
            old.cluster.data.rename(self.data_of(host))
            old.is_replica = True
        result, _ = self.finish_restore(host, self.start_restore(host, "--standby", *options))
        return f"{host.name} {' '.join(options)}: {outcome(result)}"

    @step(lambda world: bool(world.replicas) * (3 if world.primaries else 8))
    def promote(self):
        server = self.random.choice(self.replicas)
        options = ["--replace-primary"] * (bool(self.primaries) and self.random.random() < 0.5)
        result = server.host.walc("promote", server.cluster.data, "--wal-timeout=5s", *options, expect=(0, *REFUSALS))
        if result.returncode != 0 and server.is_writable:
            raise Violation(f"a promote that failed left {server.name} writable: {last_words(result)}")
        return f"{' '.join(options)}: " + (outcome(result) if result.returncode else self.promoted(server, True))

    @step(lambda world: 2 * bool(world.replicas))
    def promote_by_hand(self):
        server = self.random.choice(self.replicas)
        server.cluster.sql("SELECT pg_promote(false)")
        if not server.await_end_of_recovery():
            return f"{server.name} stopped"
        return self.promoted(server, False, goes_back=True)

    # The store

    def victims(self, removal):
        """The keys of each kind. Nothing shows the loss of a segment until a later one says that it was there."""
        keys = [key for key in self.archive.list() if key not in self.harmed]
        vouched = {wal_key(name) for server in self.servers for name in server.vouched}
        segments = [key for key in keys if re.fullmatch(r"wal_005/\w{24}\.zst", key)]
        kinds = [[key for key in segments if key in vouched or not removal][-6:]] * 3
        kinds += [[key for key in keys if "/part_001.tar" in key][-2:]] * 3
        kinds += [[key for key in keys if re.search(pattern, key)]
                  for pattern in (f"/index/root|{SENTINEL}", r"\.history", "^wal-c/(terms|findings)/")]
        return [kind for kind in kinds if kind]

    def harm(self, removal):
        key = self.random.choice(self.random.choice(self.victims(removal)))
        self.harmed[key] = self.archive.get(key)
        self.is_troubled = True
        return key

    @step(lambda world: 1.5 * (len(world.harmed) < 2))
    def delete_object(self):
        key = self.harm(removal=True)
        self.archive.delete(key)
        return key

    @step(lambda world: 1.5 * (len(world.harmed) < 2))
    def damage_object(self):
        key = self.harm(removal=False)
        data = self.harmed[key]
        cut = self.random.random() < 0.3 or len(data) < 2
        self.archive.put(key, data[: len(data) // 2] if cut else flipped(data, len(data) // 2))
        return f"{key} is {'cut short' if cut else 'changed in one bit'}"

    @step(lambda world: 3 * bool(world.harmed))
    def mend_object(self):
        key = self.random.choice(sorted(self.harmed))
        self.archive.put(key, self.harmed.pop(key))
        return key
