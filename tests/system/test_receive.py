"""wal-receive against real servers: what it stores, whom it follows and refuses, and replicas fed by tails."""

import signal

import pytest

from support.archive import wal_key
from support.hooks import archived, archived_names
from support.marks import on_all_versions
from support.recovery import await_data, start_options
from support.streaming import (
    TAILS, Writers, await_stored, ledger, slots, start_receiver, streaming_primary, tail_ends
)
from support.waiting import wait_until


@pytest.fixture
def primary(clusters):
    return streaming_primary(clusters)


def receive(walc, cluster, *options, **more):
    return start_receiver(walc, cluster, "--interval", "20ms", *options, **more)


def protect(walc, primary):
    receiver = receive(walc, primary)
    walc("backup-push", primary.data, on=primary)
    return receiver


def commit(cluster, receiver=None):
    """Add a row, and return the table's contents once the receiver has stored it."""
    cluster.sql("INSERT INTO ledger DEFAULT VALUES")
    if receiver:
        await_stored(cluster, receiver)
    return ledger(cluster)


def stop(receiver):
    receiver.signal(signal.SIGTERM)
    return receiver.wait().stderr


def gaps(walc):
    return [gap for timeline in walc("status", "--json").json["timelines"] for gap in timeline["gaps"]]


@on_all_versions
def test_a_commit_in_the_open_segment_outlives_the_node(primary, clusters, walc, archive):
    receiver = start_receiver(walc, primary, "--synchronous")
    walc("backup-push", primary.data, on=primary)
    primary.configure(synchronous_standby_names="wal_c")
    for level in ("remote_write", "remote_apply", "on"):
        primary.sql(f"SET synchronous_commit = {level}", "INSERT INTO ledger DEFAULT VALUES")
    open_segment = primary.value("SELECT pg_walfile_name(pg_current_wal_lsn())")
    receiver.kill()
    primary.destroy()
    assert wal_key(open_segment) not in archive
    restored = clusters.restore(walc)
    assert ledger(restored) == {1, 2, 3}
    restored.assert_intact()


def test_whole_segments_replace_their_tails_and_agree_with_wal_push(primary, walc, archive):
    primary.archive_with(walc).configure(wal_keep_size="64MB")
    receiver = receive(walc, primary)
    with Writers(primary, bulk=300) as writers:
        writers.await_commits(100)
        wait_until(lambda: len(archived_names(archive)) >= 3, "several whole segments")
    commit(primary, receiver)
    assert archive.list(TAILS)
    last = primary.archive_wal()
    end = (int(last[8:16], 16) << 32) + ((int(last[16:], 16) + 1) << 20)
    wait_until(lambda: all(tail > end for tail in tail_ends(archive, 1)), "the tails to go")
    assert primary.value("SELECT failed_count FROM pg_stat_archiver") == 0
    assert archived(archive, last) == (primary.data / "pg_wal" / last).read_bytes()
    assert len(archived_names(archive)) > 3 and not gaps(walc)
    assert "WARNING" not in stop(receiver)


@pytest.mark.parametrize("command", ["backup-push", "check"])
def test_a_receiver_that_is_behind_is_waited_for(primary, walc, command):
    receiver = protect(walc, primary)
    receiver.signal(signal.SIGSTOP)
    job = walc.start(command, "-D", primary.data, on=primary)
    wait_until(lambda: "waiting for WAL segment" in job.stderr or not job.running, "the wait")
    receiver.signal(signal.SIGCONT)
    job.wait()


def test_a_finished_segment_proves_that_a_quiet_time_had_no_commit(primary, clusters, walc):
    receiver = protect(walc, primary)
    expected = commit(primary, receiver)
    quiet = primary.value("SELECT clock_timestamp()::text")
    primary.switch_wal()
    await_stored(primary, receiver)
    stop(receiver)
    assert ledger(clusters.restore(walc, "--to-time", quiet)) == expected


@on_all_versions
def test_it_outlasts_restarts_and_follows_a_promotion(primary, clusters, walc, archive):
    standby = clusters.standby_of(primary)
    receiver = receive(walc, standby)
    walc("backup-push", primary.data, on=primary)
    standby.restart()
    commit(primary)
    standby.catch_up_with(primary)
    primary.destroy()
    standby.promote()
    commit(standby, receiver)
    assert wal_key("00000002.history") in archive
    standby.restart()
    expected = commit(standby, receiver)
    receiver.kill()
    standby.destroy()
    assert not gaps(walc) and len(expected) == 3
    assert ledger(clusters.restore(walc)) == expected


def test_it_follows_a_recovery_to_before_its_position(primary, clusters, walc):
    receiver = protect(walc, primary)
    kept = commit(primary)
    primary.sql("SELECT pg_create_restore_point('before')")
    for _ in range(3):
        commit(primary)
        primary.switch_wal()
    commit(primary, receiver)
    primary.destroy()

    rewound = clusters.restore(walc, "--to-name", "before", "--take-over")
    assert ledger(rewound) == kept
    rewound.stop()
    rewound.port = primary.port
    rewound.configure(port=primary.port, archive_command="true").start()
    expected = commit(rewound, receiver)
    receiver.kill()
    rewound.destroy()
    assert len(expected) == 2 and ledger(clusters.restore(walc)) == expected


def test_a_server_that_was_set_back_on_its_timeline_is_refused(primary, clusters, walc, archive):
    twin = clusters.standby_of(primary)
    twin.stop()
    (twin.data / "standby.signal").unlink()
    receiver = receive(walc, primary)
    primary.sql("INSERT INTO ledger SELECT generate_series(100, 2000)")
    commit(primary, receiver)
    stop(receiver)
    before = archive.list("")
    assert "set back in time" in walc("wal-receive", on=twin.start(), expect=1).stderr
    # Once it has written past the archive's end, only the bytes tell.
    twin.sql("INSERT INTO ledger SELECT generate_series(5000, 8000)")
    assert "different content" in walc("wal-receive", on=twin, expect=1).stderr
    assert archive.list("") == before and slots(twin) == []


def test_copies_and_other_clusters_are_refused(primary, clusters, walc, archive):
    stop(protect(walc, primary))
    copy = clusters.restore(walc, "--as-copy")
    unmarked = clusters.standby_of(primary, archive_mode="off")
    unmarked.promote()
    stranger = clusters.new(wal_segsize=1, own_identity=True).start()
    before = archive.list("")
    for server, cause in [(copy, "is a copy"), (unmarked, "may be a copy"), (stranger, "another cluster")]:
        assert cause in walc("wal-receive", on=server, expect=1).stderr
        assert slots(server) == []
    assert archive.list("") == before


@on_all_versions
@pytest.mark.parametrize("loss", ["dropped", "invalidated"])
def test_wal_lost_with_the_slot_is_a_gap_that_must_be_accepted(primary, clusters, walc, loss):
    stop(protect(walc, primary))
    wait_until(lambda: not primary.value("SELECT active FROM pg_replication_slots"))
    if loss == "dropped":
        primary.sql("SELECT pg_drop_replication_slot('wal_c')")
    primary.configure(max_slot_wal_keep_size="1MB")
    lost = primary.switch_wal()
    for _ in range(10):
        primary.switch_wal()
    primary.sql("CHECKPOINT", "CHECKPOINT")
    refusal = walc("wal-receive", on=primary, expect=1).stderr
    assert lost in refusal and "--accept-gap" in refusal

    receiver = receive(walc, primary, "--accept-gap")
    walc("backup-push", primary.data, on=primary)
    expected = commit(primary, receiver)
    assert "backup-push" in stop(receiver)
    primary.destroy()
    assert [gap["first_segment"] for gap in gaps(walc)] == [lost]
    assert ledger(clusters.restore(walc)) == expected


def test_recovery_never_ends_in_tails_that_later_wal_follows(primary, clusters, walc, archive):
    receiver = protect(walc, primary)
    commit(primary, receiver)
    stale = {key: archive.get(key) for key in archive.list(TAILS)}
    commit(primary)
    name = primary.switch_wal()
    for _ in range(9):
        primary.switch_wal()
    expected = commit(primary, receiver)
    stop(receiver)
    primary.destroy()
    for key, content in stale.items():
        archive.put(key, content)
    assert ledger(clusters.restore(walc, "--as-copy")) == expected

    archive.delete(wal_key(name))
    data = clusters.sandbox.path / "refused"
    assert name in walc("restore", data, *start_options(clusters.postgres), expect=1).stderr


@on_all_versions
def test_a_replica_follows_the_tails_and_is_promoted_with_nothing_lost(primary, clusters, walc, archive):
    receiver = protect(walc, primary)
    replica = clusters.restore(walc, "--standby", "--follow-tail")
    # It now offers for archiving what it was given padded.
    replica.configure(archive_mode="always").restart()
    primary.configure(wal_keep_size="64MB")
    for _ in range(2):
        commit(primary)
        await_data(replica, primary.fingerprint())
    commit(primary)
    name = primary.switch_wal()
    commit(primary)
    await_data(replica, primary.fingerprint())
    assert archived(archive, name) == (primary.data / "pg_wal" / name).read_bytes()
    assert archived_names(archive)[-1] == name

    replica.stop()
    expected = commit(primary, receiver)
    primary.destroy()
    walc("promote", replica.start().data)
    assert ledger(replica) == expected
    expected = commit(replica)
    replica.archive_wal()
    replica.destroy()
    assert ledger(clusters.restore(walc)) == expected


def test_a_standby_that_is_ahead_of_the_tails_keeps_its_own_wal(primary, clusters, walc):
    settings = primary.data / "postgresql.conf"
    settings.write_text(settings.read_text().replace("\nwal_retrieve_retry_interval", "\n#"))
    receiver = protect(walc, primary)
    commit(primary, receiver)
    stop(receiver)
    address = f"host={primary.socket_dir} port={primary.port}"
    replica = clusters.restore(walc, "--standby", "--follow-tail", "--primary", address)
    assert replica.value("SHOW wal_retrieve_retry_interval") == "1s"
    assert "needs --standby" in walc("restore", "unused", "--follow-tail", expect=1).stderr
    primary.sql("INSERT INTO ledger SELECT generate_series(100, 2000)", "CHECKPOINT")
    expected = commit(primary)
    replica.catch_up_with(primary)
    primary.destroy()
    assert ledger(replica.restart()) == expected
    walc("promote", replica.data)
    assert ledger(replica) == expected
