"""Running wal-receive, writing commits that must survive, and making tails by hand."""

import contextlib
import itertools
import struct
import threading
import time

import psycopg2

from support.hooks import start_of, zstd
from support.waiting import wait_until

TAILS = "wal-c/tails/"
_copies = itertools.count()


def streaming_primary(clusters, **settings):
    """A running server with the Writers' table, whose WAL only a receiver archives."""
    usual = {"archive_mode": "on", "archive_command": "true", "autovacuum": False}
    primary = clusters.new(wal_segsize=1, **usual, **settings).start()
    primary.sql(Writers.TABLE)
    return primary


def start_receiver(walc, cluster, *options, slot="wal_c", **popen_options):
    """Return the Process once it has stored all that the server has flushed."""
    receiver = walc.start("wal-receive", "--slot", slot, *options, on=cluster, **popen_options)
    await_stored(cluster, receiver, slot)
    return receiver


def await_stored(cluster, receiver, slot="wal_c"):
    """Wait until the receiver has acknowledged all that the server has flushed by now."""
    recovering = cluster.value("SELECT pg_is_in_recovery()")
    position = "pg_last_wal_replay_lsn()" if recovering else "pg_current_wal_flush_lsn()"
    acknowledged = (
        f"SELECT 1 FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid "
        f"WHERE slot_name = '{slot}' AND flush_lsn >= '{cluster.value(f'SELECT {position}')}'"
    )

    def stored():
        assert receiver.running, receiver.stderr
        return cluster.sql(acknowledged)

    try:
        wait_until(stored)
    except TimeoutError as timeout:
        raise AssertionError(receiver.stderr) from timeout


def slots(cluster):
    return [name for (name,) in cluster.sql("SELECT slot_name FROM pg_replication_slots ORDER BY 1")]


def ledger(cluster):
    return {number for (number,) in cluster.sql("SELECT id FROM ledger")}


class Writers:
    """Sessions that commit numbered rows until the block ends or the server dies.

    `acknowledged` maps each number to the time at which its commit returned. With `bulk`, every so many
    commits write that many kilobytes.
    """

    TABLE = "CREATE TABLE ledger (id bigserial PRIMARY KEY, filler text)"

    def __init__(self, cluster, sessions=3, bulk=0):
        self.acknowledged = {}
        self.latencies = []
        self._bulk = bulk
        self._stopping = threading.Event()
        connections = [cluster.connect() for _ in range(sessions)]
        self._threads = [threading.Thread(target=self._write, args=(c,), daemon=True) for c in connections]

    def _write(self, connection):
        insert = (
            "INSERT INTO ledger (filler) SELECT string_agg(md5(random()::text), '') "
            "FROM generate_series(0, %s * 32) RETURNING id"
        )
        with contextlib.closing(connection), contextlib.suppress(psycopg2.Error):
            cursor = connection.cursor()
            for turn in itertools.takewhile(lambda _: not self._stopping.is_set(), itertools.count(1)):
                began = time.monotonic()
                cursor.execute(insert, [self._bulk if turn % 10 == 0 else 0])
                # A wait for a standby that is cut short ends with success and a warning.
                if not connection.notices:
                    self.acknowledged[cursor.fetchone()[0]] = time.monotonic()
                    self.latencies.append(time.monotonic() - began)

    def await_commits(self, count):
        wanted = len(self.acknowledged) + count
        wait_until(lambda: len(self.acknowledged) >= wanted, f"{count} more commits")

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join(0 if failure else None)


def put_tail(archive, name, segment, begin, end):
    """Store these offsets of the segment's bytes as a tail of `name`, and return its key."""
    timeline, first, last = int(name[:8], 16), start_of(segment) + begin, start_of(segment) + end
    fields = [timeline, last >> 32, last & 0xFFFFFFFF, end - begin, next(_copies)]
    key = TAILS + "-".join(f"{field:08X}" for field in fields) + ".zst"
    label = struct.pack("<II8sIQQ", 0x184D2A5C, 28, b"WALCTAIL", timeline, first, last)
    archive.put(key, zstd(segment[begin:end]) + label)
    return key


def tail_ends(archive, timeline):
    """The LSNs, as numbers, at which the timeline's tails end."""
    fields = [key[len(TAILS) :].split("-") for key in archive.list(f"{TAILS}{timeline:08X}")]
    return [int(high + low, 16) for _, high, low, *_ in fields]
