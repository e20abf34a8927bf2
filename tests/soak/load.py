"""Sessions that write to the primary and record each commit in the History."""

import contextlib
import threading

import psycopg2

from support.integrity import DIGEST
from support.waiting import wait_until

LANES = ["a", "b", "c"]
COMMITS_A_SECOND = 6
MOST_ROWS = 20_000
COLUMNS = "(id serial PRIMARY KEY, body text)"


def create_tables(cluster, random):
    for lane in LANES:
        cluster.sql(f"CREATE TABLE {lane}_stamp AS SELECT 0::bigint n", f"CREATE TABLE {lane}0 {COLUMNS}")
    # Enough that does not compress for a full backup to be a multipart upload.
    cluster.sql("CREATE TABLE ballast (noise bytea)", "ALTER TABLE ballast ALTER noise SET STORAGE EXTERNAL")
    cluster.sql(f"INSERT INTO ballast VALUES ('\\x{random.randbytes(9 << 20).hex()}')")


class Load:
    """Writes until it is stopped or the server dies.

    Each lane has tables of its own, so transactions overlap, and takes its turn only to commit.
    """

    def __init__(self, threads, random, history, primary, synchronous):
        self.commits = 0
        self._threads, self._history, self._synchronous = threads, history, synchronous
        self._timeline = primary.timeline
        self._turn, self._stopping = threading.Lock(), threading.Event()
        self._lanes = [threads.start(self._write, lane, primary.connect(), random=random) for lane in LANES]

    def await_commits(self, count):
        wanted = self.commits + count
        wait_until(lambda: self._threads.check() or self.commits >= wanted, f"{count} more commits", timeout=300)

    @contextlib.contextmanager
    def ending(self):
        """The server may be killed within the block. The sessions have ended after it."""
        self._stopping.set()
        yield
        for lane in self._lanes:
            lane.join()

    def _write(self, lane, connection, random):
        try:
            with contextlib.closing(connection), connection.cursor() as cursor:
                while not self._stopping.wait(random.expovariate(COMMITS_A_SECOND / len(LANES))):
                    self._transact(lane, cursor, random)
        except psycopg2.Error:
            if not self._stopping.is_set():
                raise

    def _transact(self, lane, cursor, random):
        table = f"{lane}{random.randrange(3)}"
        rows, _ = self._history.head.state.get(("postgres", table), (None, None))
        if rows is not None and random.random() < 0.04:
            cursor.execute(random.choice(["VACUUM {}", "VACUUM FREEZE {}", "VACUUM FULL {}"]).format(table))
        statement, stamp = change(random, table, rows), f"{lane}_stamp"
        cursor.execute(f"BEGIN; {statement}; UPDATE {stamp} SET n = {random.getrandbits(63)} RETURNING txid_current()")
        (xid,) = cursor.fetchone()
        changed = {("postgres", table): None}
        for name in [stamp] if statement.startswith("DROP") else [stamp, table]:
            cursor.execute(DIGEST.format(name))
            changed["postgres", name] = cursor.fetchone()
        # Leaves the transaction open while others commit.
        self._stopping.wait(random.choice([0, 0, 0.2]))
        if random.random() < 0.1:
            cursor.execute("ROLLBACK")
            return
        with self._turn:
            self._commit(cursor, changed, xid, named=random.random() < 0.2)

    def _commit(self, cursor, changed, xid, named):
        history = self._history
        state = {table: digest for table, digest in {**history.head.state, **changed}.items() if digest}
        point = history.propose(state, self._timeline, xid)
        cursor.execute("COMMIT")
        history.head = point
        if self._synchronous:
            history.mark_stored(point)
        cursor.execute("SELECT clock_timestamp()::text, pg_current_wal_insert_lsn()")
        point.time, point.lsn = cursor.fetchone()
        if named:
            cursor.execute(f"SELECT pg_create_restore_point('point{point.number}')")
            point.name = f"point{point.number}"
        self.commits += 1


def change(random, table, rows):
    """A statement for a table with so many rows, or None if it does not exist."""
    if rows is None:
        return f"CREATE TABLE {table} {COLUMNS}"
    if rows > MOST_ROWS or random.random() < 0.01:
        return random.choice([f"TRUNCATE {table}", f"DROP TABLE {table}", f"DELETE FROM {table} WHERE id > 100"])
    if random.random() < 0.002:
        # More segments at once than are uploaded ahead.
        return "SELECT pg_logical_emit_message(true, 'burst', repeat('x', 12 << 20))"
    count = random.choices([1, 100, 4000], [10, 10, 1])[0]
    return random.choice(
        [
            f"INSERT INTO {table} (body) SELECT md5((n + {rows})::text) FROM generate_series(1, {count}) n",
            f"UPDATE {table} SET body = md5(body) WHERE id % {random.randint(20, 500)} = 0",
            f"DELETE FROM {table} WHERE id % {random.randint(20, 500)} = 1",
        ]
    )
