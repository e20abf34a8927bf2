"""A synchronous receiver goes on through an outage of either archive, and is fenced by either."""

import json

import pytest

from support.mirroring import KEY, OTHER_KEY, alone, new_mirror, segments, settings_file, unmounted
from support.streaming import Writers, await_stored, ledger, start_receiver, streaming_primary
from support.waiting import wait_until

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def synchronous_primary(clusters, walc, place):
    primary = streaming_primary(clusters)
    receiver = start_receiver(walc, primary, "--synchronous")
    walc("policy", "--mirrors", place)
    receiver.kill()
    receiver = start_receiver(walc, primary, "--synchronous")
    walc("backup-push", primary.data, on=primary)
    primary.configure(synchronous_standby_names="wal_c")
    wait_until(lambda: primary.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
    return primary, receiver


def is_level(walc):
    [found] = walc("status", "--json").json["mirrors"]
    return found["reached"] and found["behind"]["wal_files"] == found["ahead"]["wal_files"] == 0


@pytest.mark.parametrize("key", [KEY, pytest.param(OTHER_KEY, marks=pytest.mark.thorough)], ids=["one key", "two"])
def test_commits_go_on_through_either_outage_and_end_up_in_both(clusters, walc, archive, workdir, key):
    walc, mirror = walc.with_env(WALG_LIBSODIUM_KEY=KEY), new_mirror(workdir)
    file = settings_file(workdir, "dr", mirror, WALG_LIBSODIUM_KEY=key)
    primary, receiver = synchronous_primary(clusters, walc, file)
    acknowledged = set()

    def commit_some():
        with Writers(primary) as writers:
            writers.await_commits(10)
            name = primary.switch_wal()
            writers.await_commits(len(writers.acknowledged) + 10)
        acknowledged.update(writers.acknowledged)
        return name

    for down, up in ((mirror, archive), (archive, mirror)):
        with unmounted(down):
            commit_some()
            receiver.kill()
            receiver = start_receiver(walc, primary, "--synchronous")
            name = commit_some()
            wait_until(lambda: name in segments(up))
        wait_until(lambda: is_level(walc), "the catching up")
    commit_some()
    await_stored(primary, receiver)
    primary.kill()
    wait_until(lambda: is_level(walc), "the catching up")
    for runner in (alone(walc, archive), alone(walc, mirror).with_env(WALG_LIBSODIUM_KEY=key)):
        assert acknowledged <= ledger(clusters.restore(runner, "--as-copy"))


def test_a_term_in_the_mirror_alone_stops_acknowledgements(clusters, walc, archive, workdir):
    mirror = new_mirror(workdir)
    primary, receiver = synchronous_primary(clusters, walc, mirror.url)
    term = {"origin": "replaced", "timeline": 2, "newest_timeline": 2, "host": "west", "data_directory": "/pg"}
    with unmounted(archive), Writers(primary) as writers:
        writers.await_commits(10)
        # Its number is not the next, since a mirror may have missed some.
        mirror.put("wal-c/terms/0000000007.json", json.dumps(term).encode())
        wait_until(lambda: "acknowledging no more commits" in receiver.stderr and primary.value(WAITING) == 3)
        flushed = primary.value("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: primary.sql(f"SELECT 1 FROM pg_stat_replication WHERE write_lsn >= '{flushed}'"))
        assert primary.value(WAITING) == 3
        primary.stop()
