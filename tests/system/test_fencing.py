"""A primary that has been replaced gets no further synchronous commit acknowledged."""

import threading

import psycopg2
import pytest

from support.marks import on_both_stores, on_versions
from support.rivals import await_presence, refused_restore
from support.streaming import Writers, await_stored, ledger, start_receiver, streaming_primary
from support.waiting import wait_until

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
FENCED = "acknowledging no more commits"


def synchronous_primary(clusters, host, *options, **settings):
    primary = streaming_primary(clusters, **settings)
    receiver = start_receiver(host.walc, primary, *options)
    host.walc("backup-push", primary.data, on=primary)
    primary.configure(synchronous_standby_names="wal_c")
    wait_until(lambda: primary.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
    return primary, receiver


def commit_in_background(primary):
    def commit():
        try:
            primary.sql("INSERT INTO ledger DEFAULT VALUES")
        except psycopg2.Error:
            pass

    thread = threading.Thread(target=commit, daemon=True)
    thread.start()
    return thread


def await_fenced(primary, receiver):
    """Wait until the receiver has stored all that the server has, and has told it so."""
    wait_until(lambda: FENCED in receiver.stderr and primary.value(WAITING) > 0, "the fence")
    flushed = primary.value("SELECT pg_current_wal_flush_lsn()")
    wait_until(lambda: primary.sql(f"SELECT 1 FROM pg_stat_replication WHERE write_lsn >= '{flushed}'"))


@on_both_stores
def test_every_acknowledged_commit_is_on_the_server_that_replaces_a_busy_primary(clusters, east, west):
    primary, receiver = synchronous_primary(clusters, east, "--synchronous")
    with Writers(primary) as writers:
        writers.await_commits(20)
        new = clusters.restore(west.walc, "--replace-primary")
        wait_until(lambda: primary.value(WAITING) == 3, "every session to wait")
        await_fenced(primary, receiver)
        assert primary.value(WAITING) == 3
        primary.stop()
    assert set(writers.acknowledged) <= ledger(new)


@on_versions(13, 18)
@pytest.mark.parametrize("options, level", [(("--synchronous",), "on"), ((), "remote_write")])
def test_a_primary_that_was_cut_off_gets_nothing_acknowledged_when_it_returns(
    clusters, east, west, options, level
):
    primary, receiver = synchronous_primary(clusters, east, *options, synchronous_commit=level)
    east.cut_off()
    clusters.restore(west.walc)
    east.reconnect()
    commit = commit_in_background(primary)
    await_fenced(primary, receiver)
    assert commit.is_alive() and primary.value(WAITING) == 1

    receiver.kill()
    wait_until(lambda: not primary.sql("SELECT 1 FROM pg_stat_replication"))
    receiver = east.walc.start("wal-receive", *options, on=primary)
    await_fenced(primary, receiver)
    assert commit.is_alive() and "was replaced" in receiver.stderr

    assert west.walc("resolve", "--json").json["split"]
    west.walc("resolve", "--keep", 1)
    wait_until(lambda: not commit.is_alive(), "the commit to be acknowledged")


def test_a_rehearsal_that_was_promoted_by_hand_does_not_stop_production(clusters, east, west):
    primary, receiver = synchronous_primary(clusters, east, "--synchronous")
    clusters.stray(west.walc).configure(synchronous_standby_names="").archive_wal()
    primary.sql("INSERT INTO ledger DEFAULT VALUES")
    await_stored(primary, receiver)
    assert FENCED not in receiver.stderr and west.walc("resolve", "--json").json["split"]


def test_a_receiver_answers_for_its_primary_only_while_that_lives(clusters, east, west, archive):
    primary, _ = synchronous_primary(clusters, east, "--synchronous")
    await_presence(archive, 1)
    assert "is alive" in refused_restore(clusters, west.walc)
    primary.sql("INSERT INTO ledger DEFAULT VALUES")
    primary.kill()
    assert ledger(clusters.restore(west.walc)) == {1}
