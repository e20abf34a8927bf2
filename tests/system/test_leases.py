"""A lease excludes others whatever the hosts' clocks say, and no job touches another's."""

import json
import threading

import pytest

from support.backups import LEASES, Gate, add_rows, back_up, backup_names, edit_json, sentinel_key
from support.marks import on_both_stores, on_s3
from support.waiting import wait_until

EXPIRE = ("expire", "--keep-full=1", "--confirm")
HOUR = 3600


def elsewhere(archive, key, **changes):
    """Make the lease look like one of another host, whose process cannot be looked for."""
    edit_json(archive, key, lambda record: record.update(pid_space="another host", **changes))


@on_s3
@pytest.mark.parametrize("holder_skew, other_skew", [(-800, 0), (0, 800)])
def test_a_clock_that_is_off_ends_no_lease(primary, walc, archive, hosts, holder_skew, other_skew):
    parent = back_up(walc, add_rows(primary))
    holder, other = hosts("holder", skew=holder_skew), hosts("other", skew=other_skew)
    with Gate(holder.walc, archive, "PUT", "_backup_stop_sentinel") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", primary.data, "--incremental", on=add_rows(primary)))
        back_up(walc, add_rows(primary))
        other.walc(*EXPIRE)
        assert parent in backup_names(walc)
        gate.open()
        job.wait()


@on_both_stores
def test_a_lease_runs_out_by_the_clock_of_the_store(primary, walc, archive, hosts):
    back_up(walc, primary)
    key = f"{LEASES}expiry-000001.json"
    archive.put(key, json.dumps({"host": "far", "expires": "2001-01-01T00:00:00Z"}).encode())
    ahead, behind = hosts("ahead", skew=800), hosts("behind", skew=-800)
    assert "holds the lease" in ahead.walc(*EXPIRE, expect=1).stderr
    assert archive.list(LEASES) == [key]
    elsewhere(archive, key, seconds=0, expires="2999-01-01T00:00:00Z")
    behind.walc(*EXPIRE)
    assert archive.list(LEASES) == []


def test_a_clock_that_is_ahead_does_not_shorten_a_window(primary, walc, hosts):
    names = [back_up(walc, add_rows(primary)) for _ in range(2)]
    hosts("ahead", skew=72 * HOUR).walc("expire", "--keep-window=1d", "--confirm")
    assert backup_names(walc) == names


@on_s3
def test_a_job_that_is_paused_as_it_releases_leaves_its_successor_alone(primary, walc, archive):
    _, new = (back_up(walc, add_rows(primary)) for _ in range(2))
    walc("delete", "garbage", "--confirm")
    with Gate(walc, archive, "POST", r"\?delete") as first, Gate(walc, archive, "GET", "expired.json") as third:
        paused = first.reached_by(first.walc.start("delete", "garbage", "--confirm"))
        [lease] = archive.list(LEASES)
        elsewhere(archive, lease, seconds=0)
        walc("delete", "garbage", "--confirm")
        successor = third.reached_by(third.walc.start(*EXPIRE))
        held = archive.list(LEASES)
        first.open()
        paused.wait()
        assert archive.list(LEASES) == held != []
        third.open()
        successor.wait()
    assert backup_names(walc) == [new]


@on_s3
def test_a_backup_that_was_taken_for_dead_stores_no_sentinel_and_releases_no_other(primary, walc, archive):
    back_up(walc, add_rows(primary))
    with Gate(walc, archive, "PUT", "index/root") as gate:
        job = gate.reached_by(gate.walc.start("backup-push", primary.data, on=primary))
        [lease] = archive.list(LEASES)
        record = json.loads(archive.get(lease))
        archive.delete(lease)
        successor = lease[:len(LEASES + "backup-") + 26] + "000001.json"
        archive.put(successor, json.dumps({**record, "token": "another"}).encode())
        gate.open()
        assert "for dead" in job.wait(1).stderr
    assert archive.list(LEASES) == [successor] and sentinel_key(record["backup"]) not in archive


@on_s3
def test_of_simultaneous_expiries_exactly_one_runs(primary, walc, archive):
    for _ in range(2):
        back_up(walc, add_rows(primary))
    with Gate(walc, archive, "GET", "prefix=.*leases.*expiry") as listing:
        may_work = threading.Event()
        listing.on("GET", "expired.json", lambda _: may_work.wait(60) and None)
        jobs = [listing.walc.start(*EXPIRE) for _ in range(3)]
        wait_until(lambda: listing.count("GET", "prefix=.*leases.*expiry") == 3, "all three to have claimed it")
        listing.open()
        wait_until(lambda: sum(job.running for job in jobs) <= 1, "the losers to give up")
        may_work.set()
        assert sorted(job.wait((0, 1)).returncode for job in jobs) == [0, 1, 1]
    assert archive.list(LEASES) == []
