"""The servers of a sequence, each on a host of its own, and what has been acknowledged to them."""

import contextlib

import psycopg2

from soak.mistakes.probe import history_of
from support.clusters import Clusters
from support.runner import WAL_C
from support.waiting import wait_until

# How long a receiver that has not exited gets to answer. It may be right never to do so.
RECEIVER_SECONDS = 1


def make_template(sandbox, postgres):
    """A stopped cluster of one small database."""
    settings = {"autovacuum": False, "shared_buffers": "2MB", "max_connections": 12, "wal_keep_size": "1GB"}
    cluster = Clusters(sandbox, postgres).new("template", wal_segsize=1, **settings).start()
    cluster.sql("UPDATE pg_database SET datistemplate = false", *(f"DROP DATABASE template{n}" for n in (0, 1)))
    cluster.sql("CREATE TABLE ledger (number int)", "ALTER SYSTEM SET wal_keep_size = 0")
    cluster.restart().sql("CHECKPOINT", "ALTER SYSTEM RESET wal_keep_size")
    cluster.stop()
    for path in [*cluster.data.glob("*/**/*_fsm"), *cluster.data.glob("*/**/*_vm")]:
        path.unlink()
    return cluster.data


class Server:
    """A primary or a replica, running or not. `timeline` and `history` are those that it had as a primary."""

    def __init__(self, host, cluster):
        self.host, self.cluster, self.name = host, cluster, host.name
        self.hooks = WAL_C
        self.is_replica = True
        self.timeline, self.history, self.commits = None, set(), []
        self.receiver = None
        # The segments that it has archived, and those of them that a later one of today's hooks vouches for.
        self.archived, self.vouched = set(), set()
        self._next_witness = None

    @property
    def is_up(self):
        return bool(self.cluster.pid)

    @property
    def is_writable(self):
        with contextlib.suppress(psycopg2.OperationalError):
            return self.is_up and not self.cluster.value("SELECT pg_is_in_recovery()")
        return False

    def await_end_of_recovery(self):
        """Return whether it ended in a promotion."""
        wait_until(lambda: self.is_writable or not self.is_up, f"the recovery of {self.name} to end")
        return self.is_up

    def become_primary(self):
        self.is_replica = False
        self.timeline, self.history = self.cluster.timeline, history_of(self.cluster)

    def use_hooks(self, binary):
        self.hooks, self._next_witness = binary, None
        self.cluster.configure(archive_command=f"{binary} wal-push %p")

    def commit(self, ledger):
        [(lsn, segment)] = self.cluster.sql(
            f"INSERT INTO ledger VALUES ({ledger.next_number})",
            "SELECT lsn::text, pg_walfile_name(lsn) FROM pg_current_wal_flush_lsn() lsn",
        )
        self.commits.append(ledger.add(lsn, segment))
        self.history.add(self.commits[-1].number)
        return self.commits[-1]

    def finish_segment(self):
        known = set(self.archived)
        name = self.cluster.switch_wal()
        self._next_witness = (name, known) if self.hooks == WAL_C else None

    def _marked(self, suffix):
        return {path.stem for path in self.cluster.data.glob(f"pg_wal/archive_status/*.{suffix}")}

    def settle(self):
        """Let a primary's archiver and receiver do what they can, and note what they have acknowledged."""
        if self.is_replica:
            return
        if self.is_up and not self.host.is_cut_off:
            self._await_archiver()
            self._await_receiver()
        waiting = min(self._marked("ready"), default="~")
        own = f"{self.timeline:08X}"
        self.archived |= {name for name in self._marked("done") if len(name) == 24 and own < name < waiting}
        for commit in self.commits:
            commit.archived |= commit.segment in self.archived
        if self._next_witness and self._next_witness[0] in self.archived:
            self.vouched |= self._next_witness[1]

    def _await_archiver(self):
        failures = "SELECT failed_count FROM pg_stat_archiver"
        if not self._marked("ready"):
            return
        before = self.cluster.value(failures)

        def done_or_failing():
            if not self._marked("ready"):
                return True
            # An archiver that has given up sleeps for a minute, unless a reload wakes it.
            self.cluster.sql("SELECT pg_reload_conf()")
            return self.cluster.value(failures) > before

        wait_until(done_or_failing, f"the archiver of {self.name}")

    def _await_receiver(self):
        def confirmed():
            for commit in self.commits:
                if not commit.confirmed:
                    query = f"SELECT 1 FROM pg_stat_replication WHERE flush_lsn >= '{commit.lsn}'"
                    commit.confirmed = bool(self.cluster.sql(query))
            return all(commit.confirmed for commit in self.commits) or not self.receiver.running

        if self.receiver:
            with contextlib.suppress(TimeoutError):
                wait_until(confirmed, timeout=RECEIVER_SECONDS)
