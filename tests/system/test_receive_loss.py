"""What is left of acknowledged commits when the node, the receiver or the store fails.

KILL_ROUNDS, KILL_SEED and OUTAGE_SECONDS make these longer; see docs/development.md.
"""

import os
import random
import time

import pytest

from support.fault_proxy import delay, drop_reply, error, hang, reset
from support.marks import on_s3
from support.streaming import TAILS, Writers, await_stored, ledger, start_receiver, streaming_primary
from support.waiting import wait_until

SEED = int(os.environ.get("KILL_SEED", 0))
ROUNDS = range(SEED, SEED + int(os.environ.get("KILL_ROUNDS", 3)))
OUTAGE_SECONDS = float(os.environ.get("OUTAGE_SECONDS", 1.5))

pytestmark = on_s3


@pytest.fixture
def remote(walc, archive, proxy):
    return walc.using(archive.via(proxy.endpoint))


def protect(walc, remote, primary, *options, standbys="wal_c"):
    receiver = start_receiver(remote, primary, "--synchronous", *options)
    walc("backup-push", primary.data, on=primary)
    primary.configure(synchronous_standby_names=standbys)
    return receiver


@pytest.fixture
def lose(proxy):
    def lose(receiver, node):
        # The receiver goes first, or it would store what it still holds.
        receiver.kill()
        node.destroy()
        # An upload that landed during the restore would pass for a live primary.
        proxy.on(None, None, reset())
        wait_until(lambda: all(request.body is None for request in proxy.seen()), "the last uploads to end")

    return lose


def missing(writers, cluster):
    assert writers.acknowledged
    return sorted(writers.acknowledged.keys() - ledger(cluster))


@pytest.mark.parametrize("seed", ROUNDS)
def test_a_kill_at_any_moment_loses_no_acknowledged_commit(clusters, walc, remote, lose, proxy, seed):
    chance = random.Random(seed)
    primary = streaming_primary(clusters)
    if seed % 3 == 1:
        primary.archive_with(walc)
    receiver = protect(walc, remote, primary)

    def far_away(request):
        """Uploads finish out of order, some are slow enough to be hedged, and some die with the receiver."""
        delay(chance.choice([0, 0, 0.01, 0.03, 0.03, 0.3]))(request)
        return None if receiver.running else reset()(request)

    proxy.on("PUT", None, far_away)
    with Writers(primary, sessions=4, bulk=chance.choice([0, 100, 700])) as writers:
        writers.await_commits(5)
        if seed % 3 == 2:
            time.sleep(chance.uniform(0, 0.5))
            receiver.kill()
            receiver = remote.start("wal-receive", "--synchronous", on=primary)
            await_stored(primary, receiver)
        time.sleep(chance.uniform(0, 1.5))
        lose(receiver, primary)
    assert missing(writers, clusters.restore(walc)) == []


def test_no_acknowledged_commit_is_lost_across_a_failover(clusters, walc, remote, lose):
    primary = streaming_primary(clusters, wal_keep_size="64MB")
    standby = clusters.standby_of(primary, synchronous_standby_names="wal_c")
    hosts = f"host={primary.socket_dir},{primary.socket_dir} port={standby.port},{primary.port}"
    receiver = protect(walc, remote, primary, "-d", hosts, standbys="FIRST 2 (wal_c, walreceiver)")
    with Writers(primary, bulk=100) as before:
        before.await_commits(50)
        primary.destroy()
    standby.promote()
    with Writers(standby, bulk=100) as after:
        after.await_commits(50)
        lose(receiver, standby)
    restored = clusters.restore(walc)
    assert restored.timeline == 3
    assert missing(before, restored) == missing(after, restored) == []


def test_commits_wait_out_a_failing_store(clusters, walc, remote, lose, proxy):
    primary = streaming_primary(clusters)
    receiver = protect(walc, remote.with_env(WALC_RETRY_TIMEOUT=f"{OUTAGE_SECONDS / 4}s"), primary)
    faults = [error(503, "SlowDown"), error(500, "InternalError"), error(403, "AccessDenied"), reset()]
    with Writers(primary, bulk=100) as writers:
        writers.await_commits(20)
        outage = proxy.on(None, None, lambda request: faults[outage.hits % len(faults)](request))
        wait_until(lambda: "trying again" in receiver.stderr, "an upload to run out of retries")
        time.sleep(OUTAGE_SECONDS)
        # This is what would be left if the node died now.
        assert missing(writers, clusters.restore(walc, "--as-copy")) == []
        proxy.clear()
        writers.await_commits(40)
        lose(receiver, primary)
    assert missing(writers, clusters.restore(walc)) == []


def test_without_waiting_commits_the_slot_bridges_a_failing_store(clusters, walc, remote, lose, proxy):
    primary = streaming_primary(clusters, max_wal_size="2MB", min_wal_size="2MB", wal_sender_timeout="2s")
    receiver = start_receiver(remote.with_env(WALC_RETRY_TIMEOUT=f"{OUTAGE_SECONDS / 4}s"), primary)
    walc("backup-push", primary.data, on=primary)
    proxy.on(None, None, error(503, "ServiceUnavailable"))
    for _ in range(12):
        primary.sql("INSERT INTO ledger DEFAULT VALUES", "CHECKPOINT")
        primary.switch_wal()
        time.sleep(OUTAGE_SECONDS / 12)
    wait_until(lambda: "trying again" in receiver.stderr, "an upload to run out of retries")
    proxy.clear()
    await_stored(primary, receiver)
    lose(receiver, primary)
    assert len(ledger(clusters.restore(walc))) == 12


def test_a_new_slot_holds_wal_before_anything_is_stored(clusters, remote, proxy):
    primary = streaming_primary(clusters)
    stalled = proxy.on("PUT", f"{TAILS}|wal_005/", hang())
    remote.start("wal-receive", "--synchronous", on=primary)
    wait_until(lambda: stalled.hits, "the first upload")
    assert primary.sql("SELECT restart_lsn IS NOT NULL FROM pg_replication_slots") == [(True,)]


def test_a_slow_upload_is_hedged_and_never_overtaken(clusters, walc, remote, proxy):
    primary = streaming_primary(clusters)
    receiver = protect(walc, remote.with_env(WALC_STALL_TIMEOUT="1h"), primary)
    for fault in (hang(), drop_reply()):
        rule = proxy.on("PUT", TAILS, fault, times=1)
        primary.sql("INSERT INTO ledger DEFAULT VALUES")
        assert rule.hits == 1

    held = []

    def hold_the_first_tail(request):
        span = request.path.rpartition("-")[0]
        held[:] = held or [span]
        return hang()(request) if span == held[0] else None

    await_stored(primary, receiver)
    proxy.clear()
    proxy.on("PUT", TAILS, hold_the_first_tail)
    with Writers(primary, sessions=1) as first:
        wait_until(lambda: held)
        position = primary.value("SELECT flush_lsn FROM pg_stat_replication")
        for number in (1, 2, 3):
            primary.sql("SET synchronous_commit = local", "INSERT INTO ledger DEFAULT VALUES")
            wait_until(lambda: [r.status for r in proxy.seen("PUT", TAILS)].count(200) >= number)
        assert primary.sql("SELECT write_lsn, flush_lsn, replay_lsn FROM pg_stat_replication") == [
            (position,) * 3
        ]
        assert not first.acknowledged
        primary.destroy()


def test_in_a_quorum_either_one_keeps_commits_going(clusters, walc, remote, lose):
    primary = streaming_primary(clusters, wal_keep_size="64MB")
    standby = clusters.standby_of(primary)
    receiver = protect(walc, remote, primary, standbys="ANY 1 (walreceiver, wal_c)")
    state = "SELECT sync_state FROM pg_stat_replication WHERE application_name = 'wal_c'"
    wait_until(lambda: primary.value(state) == "quorum")
    with Writers(primary, bulk=20) as writers:
        receiver.kill()
        writers.await_commits(20)
        standby.destroy()
        receiver = start_receiver(remote, primary, "--synchronous")
        writers.await_commits(20)
        lose(receiver, primary)
    assert missing(writers, clusters.restore(walc)) == []


def test_a_backlog_is_not_stored_twice(clusters, remote, proxy):
    primary = clusters.new(archive_mode="on", archive_command="true", autovacuum=False).start()
    start_receiver(remote, primary).kill()
    primary.switch_wal()
    primary.sql("SELECT pg_logical_emit_message(true, 'test', repeat('x', 14 << 20))")
    name = primary.switch_wal()
    before = len(proxy.seen("PUT", TAILS))
    start_receiver(remote, primary, "--synchronous")
    lengths = [int(request.path.split("-")[-2], 16) for request in proxy.seen("PUT", TAILS)[before:]]
    assert proxy.count("PUT", name) and max(lengths, default=0) < 1 << 20
