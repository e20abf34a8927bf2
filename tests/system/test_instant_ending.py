"""A fill can be interrupted at any step of its end, and then be ended again."""

import itertools
import os

from support.instant import FillFaults, Query, fillers, finish, reboot, traces
from support.marks import on_all_versions
from support.waiting import wait_until

pytestmark = on_all_versions

STRIDE = 1 if os.environ.get("SWEEP") == "all" else 7


def test_a_crash_before_each_step(instant, walc):
    faults = FillFaults(walc)
    for step in itertools.count(1, STRIDE):
        server = instant.thin()
        server.sql("UPDATE ledger SET n = -1 WHERE id = 7000")
        server.stop()
        wait_until(lambda: not fillers(server), "the filler to leave")
        assert traces(server)

        faults.arm("wal-c", "step", "x" * step)
        fill = faults.walc.start("fill", server.data)
        wait_until(lambda: faults.met("wal-c", "step") or not fill.running, "the step")
        if not faults.met("wal-c", "step"):
            fill.wait()
            assert step > 5 and not traces(server)
            break
        reboot(server)
        change = "UPDATE ledger SET n = 7000 % 97 WHERE id = 7000 AND n = -1 RETURNING id"
        assert server.start().sql(change) == [(7000,)], step
        instant.assert_ends_as(server)
        server.destroy()


def test_a_checkpoint_that_copied_the_bits_before_the_end_stores_them_after_it(instant, walc):
    faults = FillFaults(walc)
    server = instant.thin("--set", "fsync=on", walc=faults.walc)
    server.sql("UPDATE ledger SET n = -1 WHERE id = 7000")
    faults.arm("postgres", "stall")
    checkpoint = Query(server, "CHECKPOINT")
    wait_until(lambda: faults.met("postgres", "stall"), "the checkpoint to sync an unfinished file")
    fill = walc.start("fill", server.data)
    wait_until(lambda: not instant.is_unfinished(server, "cold") or not fill.running, "the fill")
    faults.disarm("postgres", "stall")
    assert checkpoint.outcome() is None
    fill.wait()

    # An old copy of the bits would let the backup's pages come back over these.
    server.sql("UPDATE ledger SET n = -2 WHERE id % 100 = 0", "CHECKPOINT")
    expected = server.fingerprint()
    reboot(server)
    instant.assert_ends_as(server.start(), expected)


def test_the_end_needs_no_restart_and_disturbs_no_session(instant, walc):
    server = instant.thin()
    with server.connect() as session, session.cursor() as cursor:
        # Its descriptor of the side file stays open.
        cursor.execute("UPDATE ledger SET n = -1 WHERE id = 7000")
        finish(walc, server)
        cursor.execute("UPDATE ledger SET n = 7000 % 97 WHERE id = 7000")
        cursor.execute("SELECT count(*) FROM ledger")
        assert cursor.fetchall() == [instant.seed.contents["postgres", "ledger"][:1]]
    session.close()
    server.configure(work_mem="5MB")
    pending = {name for (name,) in server.sql("SELECT name FROM pg_settings WHERE pending_restart")}
    # On 13 any restore leaves this one, which only recovery uses.
    assert pending <= {"restore_command"}
    # Ending it again changes nothing.
    finish(walc, server)
    assert server.restart().value("SHOW shared_preload_libraries") == ""
    assert server.fingerprint() == instant.seed.contents
    server.assert_intact()
