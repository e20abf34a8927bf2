"""A cluster with a random past, and a record of its state at many points of it.

    workload = Workload(random.Random(seed), clusters, walc, cluster)
    workload.run(rounds=4)
    for target in workload.targets(): ...

To add a kind of change or of upheaval, write a method and name it in CHANGES or UPHEAVALS.
"""

import contextlib
import itertools
from dataclasses import dataclass

from support.backups import back_up
from support.recovery import create_branch

# What the cluster must be made with. Autovacuum would commit between the recorded points.
SETTINGS = {"wal_segsize": 1, "max_prepared_transactions": 2, "autovacuum": False, "lock_timeout": "20s"}


@dataclass
class Point:
    """One commit. Nothing else commits between `time_before` and `time_after`."""

    branch: str
    timeline: int
    change: str
    xid: int
    time_before: str
    time_after: str
    lsn_after: str
    before: dict
    after: dict
    # A later timeline forked before it, and so has other commits with its xid and its LSN.
    abandoned: bool = False


@dataclass
class Target:
    """Options of `restore`, and the fingerprint that they must give."""

    kind: str
    options: list
    state: dict


class Workload:
    CHANGES = ["insert", "insert", "update", "delete", "truncate", "create", "drop", "nest", "prepare"]
    UPHEAVALS = ["fail_over", "lose_node", "take_over", "branch_off"]

    def __init__(self, random, clusters, walc, primary):
        self.random = random
        self.clusters = clusters
        self.primary = primary
        self.branch = None
        self.points = []
        self.story = []
        self._main_walc = walc
        self._numbers = itertools.count(1)
        primary.sql("CREATE TABLE t0 (id serial PRIMARY KEY, body text)")
        self.back_up()

    @property
    def walc(self):
        """Aimed at the branch that is being written."""
        return self._main_walc.with_env(WALC_BRANCH=self.branch)

    def run(self, rounds):
        """Each round ends in an upheaval, and every kind comes once before any comes again."""
        upheavals = []
        for _ in range(rounds):
            self.work()
            upheavals = upheavals or self.random.sample(self.UPHEAVALS, len(self.UPHEAVALS))
            self.story.append(upheavals.pop())
            getattr(self, self.story[-1])()
        self.work()
        self.primary.archive_wal()

    def work(self):
        for _ in range(self.random.randint(3, 6)):
            self.commit(self.random.choice(self.CHANGES))
            chance = self.random.random()
            if chance < 0.15:
                self.back_up()
            elif chance < 0.35:
                self.primary.switch_wal()
            elif chance < 0.5:
                self.primary.sql("CHECKPOINT")
            elif chance < 0.65:
                self.primary.sql("BEGIN", "DELETE FROM t0", "INSERT INTO t0 DEFAULT VALUES", "ROLLBACK")

    def back_up(self):
        self.story.append(back_up(self.walc, self.primary))

    def commit(self, change):
        primary, before = self.primary, self.primary.fingerprint()
        table = self.random.choice(sorted(table for _, table in before))
        with contextlib.closing(primary.connect()) as connection, connection.cursor() as cursor:
            cursor.execute("BEGIN; SELECT txid_current(), clock_timestamp()::text")
            xid, time_before = cursor.fetchone()
            # So that no two states are equal, whatever the change does.
            cursor.execute(f"INSERT INTO t0 (body) VALUES ('{time_before}')")
            for statement in getattr(self, change)(table):
                cursor.execute(statement)
            if change != "prepare":
                cursor.execute("COMMIT")
            cursor.execute("SELECT clock_timestamp()::text, pg_current_wal_insert_lsn()")
            time_after, lsn = cursor.fetchone()
        times = (time_before, time_after)
        point = Point(self.branch, primary.timeline, change, xid, *times, lsn, before, primary.fingerprint())
        self.points.append(point)
        self.story.append(f"{change} {xid}")

    # Changes: the statements of a transaction

    def insert(self, table):
        rows = self.random.choice([1, 100, 8000])
        return [f"INSERT INTO {table} (body) SELECT md5(n::text) FROM generate_series(1, {rows}) n"]

    def update(self, table):
        return [f"UPDATE {table} SET body = md5(body) WHERE id % {self.random.randint(1, 9)} = 0"]

    def delete(self, table):
        return [f"DELETE FROM {table} WHERE id % {self.random.randint(2, 9)} = 0"]

    def truncate(self, table):
        return [f"TRUNCATE {table}", *self.insert(table)]

    def create(self, _):
        table = f"t{next(self._numbers)}"
        return [f"CREATE TABLE {table} (id serial PRIMARY KEY, body text)", *self.insert(table)]

    def drop(self, table):
        return [] if table == "t0" else [f"DROP TABLE {table}"]

    def nest(self, table):
        return ["SAVEPOINT a", *self.insert(table), "SAVEPOINT b", *self.delete(table), "ROLLBACK TO b"]

    def prepare(self, table):
        return [*self.update(table), "PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'"]

    # Upheavals: each leaves another server as the primary

    def fail_over(self):
        """The old primary dies with its last segment unfinished, so that only the heir archives it."""
        heir = self.clusters.standby_of(self.primary)
        self.commit("insert")
        heir.catch_up_with(self.primary)
        # Its files stay, since the hooks that the heir has inherited may read its wal-c.conf.
        self.primary.kill(wait_for_reaping=False)
        heir.promote()
        heir.archive_wal()
        self.primary = heir

    def lose_node(self):
        self._retire()
        self.primary = self.clusters.restore(self.walc)

    def take_over(self):
        self._retire()
        timeline = self.points[-1].timeline
        own = [point for point in self.points if (point.branch, point.timeline) == (self.branch, timeline)]
        undone = self.random.randrange(len(own))
        target = ["--to-xid", own[undone].xid, "--before"]
        self.primary = self.clusters.restore(self.walc, "--take-over", *target)
        assert self.primary.fingerprint() == own[undone].before, self.story
        if own[undone].change == "prepare":
            self.primary.sql("ROLLBACK PREPARED 'p'")
        for point in own[undone:]:
            point.abandoned = True

    def branch_off(self):
        self._retire()
        point, name = self.points[-self.random.randint(1, 3)], f"b{next(self._numbers)}"
        self.primary = create_branch(self.walc, self.clusters, name, "--to-lsn", point.lsn_after, "--before")
        self.branch = name
        self.primary.env = self.walc.env
        assert self.primary.fingerprint() == point.after, self.story

    def _retire(self):
        self.primary.archive_wal()
        self.primary.destroy()

    def targets(self):
        """Every way to name the state before or after a recorded commit."""
        for point in self.points:
            branch = ["--branch", point.branch] if point.branch else []
            place = [*branch, "--timeline", point.timeline] if point.abandoned else branch
            yield Target("time", [*branch, "--to-time", point.time_before], point.before)
            yield Target("xid", [*place, "--to-xid", point.xid], point.after)
            yield Target("xid", [*place, "--to-xid", point.xid, "--before"], point.before)
            yield Target("lsn", [*place, "--to-lsn", point.lsn_after, "--before"], point.after)
            yield Target("time", [*branch, "--to-time", point.time_after], point.after)
