"""A power cut during a fill loses no commit and brings back no old row. Checksums would notice neither.

The last four tests show that the others can tell: they run them on a wal-c from which a safeguard was taken out.
"""

import contextlib
import random
import signal
import threading

import psycopg2
import pytest

from support import processes
from support.disks import Disk, needs_disks
from support.instant import (
    LEDGER_ROWS, ROWS, STATE, create_table, digest, fillers, finish, kill_everything, rows,
)
from support.marks import on_all_versions
from support.mutants import FORGETS_BITS_AT_SYNC, FORGETS_REMOVED_FILES, TRUSTS_ANY_NAME, build_mutant
from support.waiting import wait_until

pytestmark = [*needs_disks, on_all_versions]


class WrongContents(AssertionError):
    """Tells the failure that a mutant must cause from any other."""


class StuckFill(AssertionError):
    """The filler has found a file that the map knows nothing of."""


def expect(found, expected):
    if found != expected:
        raise WrongContents(f"found {found}, expected {expected}")


@pytest.fixture(params=["ext4", "xfs"])
def disk(request, sandbox, clusters):
    disk = Disk(request.param)
    yield disk
    for server in clusters.all:
        kill_everything(server)
    sandbox.end_processes()
    disk.close()


def start_on(disk, instant, walc=None):
    """Its buffers are few, so that it writes pages between checkpoints too."""
    settings = ["fsync=on", "full_page_writes=on", "synchronous_commit=on", "shared_buffers=1MB"]
    options = [word for setting in settings for word in ("--set", setting)]
    return instant.thin(*options, walc=walc, name=disk.path / "data")


@contextlib.contextmanager
def without_timer(server):
    """The filler stores the map now and then. While its supervisor is frozen, none takes its place."""
    supervisor, *others = wait_until(lambda: len(pids := fillers(server)) > 1 and pids, "a filler")
    processes.send(supervisor, signal.SIGSTOP)
    for pid in others:
        processes.send(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(processes.is_alive, others)), "the filler to die")
    yield
    if processes.is_alive(supervisor):
        processes.send(supervisor, signal.SIGCONT)


class Writer(threading.Thread):
    """Deletes and changes rows of `ledger` in numbered transactions, which it notes in `journal`."""

    def __init__(self, server, first):
        super().__init__(daemon=True)
        self._server, self.acknowledged = server, first - 1
        self.start()

    @staticmethod
    def rows_of(number):
        """Most of the table is never touched, so that its file stays unfinished."""
        rng = random.Random(number)
        return [rng.randrange(1, LEDGER_ROWS // 2) for _ in range(2)]

    def run(self):
        with contextlib.suppress(psycopg2.Error), contextlib.closing(self._server.connect()) as session:
            while True:
                changed, deleted = self.rows_of(number := self.acknowledged + 1)
                session.cursor().execute(
                    f"UPDATE ledger SET n = n + 1000 WHERE id = {changed}; DELETE FROM ledger WHERE id = {deleted};"
                    f"INSERT INTO journal VALUES ({number})"
                )
                self.acknowledged = number

    def await_commits(self, count):
        goal = self.acknowledged + count
        wait_until(lambda: self.acknowledged >= goal or not self.is_alive(), "commits")
        assert self.is_alive()

    @classmethod
    def ledger_after(cls, last):
        ledger = {id: id % 97 for id in range(1, LEDGER_ROWS + 1)}
        for changed, deleted in map(cls.rows_of, range(1, last + 1)):
            if changed in ledger:
                ledger[changed] += 1000
            ledger.pop(deleted, None)
        return ledger


def test_under_load(instant, disk, walc):
    server = start_on(disk, instant)
    server.sql("CREATE TABLE journal (number int)")
    last = 0
    for prelude in ("none", "crash", "none"):
        writer = Writer(server, last + 1)
        writer.await_commits(15)
        if prelude == "crash":
            # What the dead server wrote and never synced is synced by the next one's start, all at once.
            kill_everything(server)
            writer.join()
            writer = Writer(server.start(), server.value("SELECT count(*) FROM journal") + 1)
        server.sql("CHECKPOINT")
        writer.await_commits(15)
        instant.assert_unfinished(server, "ledger")
        disk.cut_power(server)
        writer.join()
        last = server.start().value("SELECT count(*) FROM journal")
        assert last in (writer.acknowledged, writer.acknowledged + 1)

    finish(walc, server)
    # Once it has said that it is done, that is durable too.
    disk.cut_power(server)
    finish(walc, server.start())
    expect(set(server.sql("SELECT id, n FROM ledger")) ^ set(Writer.ledger_after(last).items()), set())
    for table in instant.seed.TABLES:
        expect(digest(server, table), instant.seed.contents["postgres", table])
    server.assert_intact()


def test_as_soon_as_the_restore_has_returned_and_during_the_background_fill(instant, disk, walc):
    server = start_on(disk, instant)
    disk.cut_power(server)
    server.start()
    fill = walc.start("fill", server.data)
    side_files = [server.data / f"{file}.wal-c.unfinished" for file in instant.seed.files.values()]
    wait_until(lambda: not fill.running or any(file.exists() for file in side_files), "the fill to begin")
    fill.kill()
    disk.cut_power(server)
    instant.assert_ends_as(server.start())
    server.assert_intact()


def write_checkpoint_and_cut(instant, disk, walc):
    server = start_on(disk, instant, walc)
    stored = (server.data / STATE / "map").read_bytes
    # A try counts if the timer has not stored the page's bit by the time that it is stopped.
    for id in range(100, LEDGER_ROWS, 3000):
        server.sql("BEGIN; DELETE FROM ledger WHERE id = -1; ROLLBACK", "CHECKPOINT")
        before = stored()
        server.sql(f"BEGIN; DELETE FROM ledger WHERE id = {id}; ROLLBACK")
        with without_timer(server):
            if stored() == before:
                server.sql(f"DELETE FROM ledger WHERE id = {id}", "CHECKPOINT")
                instant.assert_unfinished(server, "ledger")
                disk.cut_power(server)
                break
    assert not server.pid
    finish(walc, server.start())
    expect(server.sql(f"SELECT id FROM ledger WHERE id + 0 = {id}"), [])


def test_after_a_checkpoint(instant, disk, walc):
    write_checkpoint_and_cut(instant, disk, walc)


@pytest.mark.parametrize("checkpoint", ["before", "between", "after"])
def test_after_a_truncation_and_new_rows(instant, disk, walc, checkpoint):
    """`checkpoint` is relative to those two."""
    server = start_on(disk, instant)
    kept = LEDGER_ROWS - 2000
    steps = {
        "before": [f"DELETE FROM ledger WHERE id > {kept}"],
        "between": ["VACUUM ledger"],
        "after": [f"INSERT INTO ledger {rows(20001, 21000)}"],
    }
    size = server.value("SELECT pg_relation_size('ledger')")
    for name, statements in steps.items():
        server.sql(*statements, *["CHECKPOINT"] * (name == checkpoint))
    assert server.value("SELECT pg_relation_size('ledger')") < size
    instant.assert_unfinished(server, "ledger")
    disk.cut_power(server)
    finish(walc, server.start())
    expect(server.sql("SELECT count(*), count(*) FILTER (WHERE id > 20000) FROM ledger"), [(kept + 1000, 1000)])
    server.assert_intact()


def reuse_a_number_and_cut(instant, disk, walc, name_survives):
    """The new file's name may have reached the disk, or the cut may bring the placeholder back."""
    server, file = start_on(disk, instant, walc), instant.seed.files["dropped"]
    # The rehearsal fetches what the work needs of the catalogs.
    create_table(server, "rehearsal", 1)
    server.sql("DROP TABLE rehearsal", "BEGIN; DROP TABLE dropped; ROLLBACK")
    server.stop()
    server.tool("pg_resetwal", "-o", file.rpartition("/")[2], server.data)
    server.start().sql("CHECKPOINT")
    with without_timer(server):
        instant.assert_unfinished(server, "dropped")
        server.sql("DROP TABLE dropped", "CHECKPOINT")
        create_table(server, "heir", ROWS // 30)
        assert server.value("SELECT pg_relation_filepath('heir')") == file
        expected = digest(server, "heir")
        if name_survives:
            processes.run("sync", (server.data / file).parent)
        disk.cut_power(server)
    fill = walc.start("fill", server.start().data)
    wait_until(lambda: not fill.running or file in fill.stderr, "the fill to end, or to name the file")
    if file in fill.stderr:
        expect(digest(server.restart(), "heir"), expected)
        raise StuckFill(fill.stderr)
    finish(walc, server)
    expect(digest(server.restart(), "heir"), expected)


@pytest.mark.parametrize("name_survives", [False, True], ids=["name-lost", "name-kept"])
def test_after_a_file_number_was_used_again(instant, disk, walc, name_survives):
    reuse_a_number_and_cut(instant, disk, walc, name_survives)


def test_a_sync_that_stores_no_bits_is_found_out(instant, disk, walc):
    with pytest.raises(WrongContents):
        write_checkpoint_and_cut(instant, disk, build_mutant(walc, FORGETS_BITS_AT_SYNC))


def test_a_removal_that_stores_no_bits_is_found_out(instant, disk, walc):
    """Old rows come back, unless the file system has saved the name though nobody asked it to."""
    with pytest.raises((WrongContents, StuckFill)):
        reuse_a_number_and_cut(instant, disk, build_mutant(walc, FORGETS_REMOVED_FILES), name_survives=False)


def test_without_those_bits_the_filler_still_spares_a_file_that_is_no_placeholder(instant, disk, walc):
    with pytest.raises(StuckFill):
        reuse_a_number_and_cut(instant, disk, build_mutant(walc, FORGETS_REMOVED_FILES), name_survives=True)


def test_a_filler_that_also_trusts_the_name_is_found_out(instant, disk, walc):
    mutant = build_mutant(walc, FORGETS_REMOVED_FILES + TRUSTS_ANY_NAME)
    with pytest.raises(WrongContents):
        reuse_a_number_and_cut(instant, disk, mutant, name_survives=True)
