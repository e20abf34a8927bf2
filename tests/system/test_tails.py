"""What wal-fetch makes of tails, which are made by hand here from real segments."""

import random

import pytest

from support.archive import wal_key
from support.fault_proxy import FaultProxy, reset_mid_body
from support.hooks import (
    PAGE, Node, fill_archive, flipped, history_line, on_timeline, start_of, zeroed_from, zstd
)
from support.marks import on_both_stores, on_s3
from support.mirroring import new_mirror
from support.streaming import TAILS, put_tail


@pytest.fixture
def walc(walc):
    return walc.with_env(WALC_WORKER="off")


@pytest.fixture
def node(walc, wal):
    fill_archive(walc, wal, wal.names[:1])
    return Node(walc, wal, empty=True)


@pytest.fixture
def name(wal):
    """Of the open segment."""
    return wal.names[1]


@pytest.fixture
def segment(wal, name):
    return wal.read(name)


def first_gap(walc):
    return walc("status", "--json").json["timelines"][0]["gaps"][0]["first_segment"]


def test_tails_are_joined_from_all_archives_and_outlast_damage_in_one(walc, wal, archive, workdir, name, segment):
    mirror = new_mirror(workdir)
    fill_archive(walc, wal, wal.names[:1])
    walc("policy", "--mirrors", mirror.url)
    node = Node(walc, wal, empty=True)
    put_tail(archive, name, segment, 0, 50_000)
    [damaged] = archive.list(TAILS)
    mirror.put(damaged, archive.get(damaged))
    archive.put(damaged, flipped(archive.get(damaged), 1000))
    put_tail(mirror, name, segment, 50_000, 100_000)
    put_tail(archive, name, segment, 100_000, 150_000)
    assert node.fetch(name) == zeroed_from(segment, 150_000)


@on_both_stores
def test_only_the_contiguous_start_is_served_however_it_was_cut(node, archive, name, segment):
    put_tail(archive, name, segment, 8, 50_000)
    node.fail_to_fetch(name, expect=74)
    chance = random.Random(1)
    for _receiver in range(2):
        cuts = [0, *sorted(chance.sample(range(8, 100_000, 8), 12)), 100_000]
        for begin, end in zip(cuts, cuts[1:]):
            for _hedge in range(chance.randint(1, 2)):
                put_tail(archive, name, segment, begin, end)
    put_tail(archive, name, segment, 100_008, 150_000)
    archive.put(f"{TAILS}README", b"not a tail")
    assert node.fetch(name) == zeroed_from(segment, 100_000)

    put_tail(archive, name, segment, 90_000, 100_008)
    assert node.fetch(name) == zeroed_from(segment, 150_000)
    archive.put(wal_key(name), zstd(segment))
    assert node.fetch(name) == segment


def test_damaged_tails_stop_recovery(node, archive, name, segment):
    first = put_tail(archive, name, segment, 0, 20_000)
    second = put_tail(archive, name, segment, 20_000, 40_000)
    sound = archive.get(second)
    for damaged in (flipped(sound, 500), flipped(sound, len(sound) - 1), sound[:-9], b"", archive.get(first)):
        archive.put(second, damaged)
        assert second in node.fail_to_fetch(name, expect=200)
    archive.put(second, sound)
    put_tail(archive, name, flipped(segment, 35_000), 30_000, 50_000)
    assert "two servers" in node.fail_to_fetch(name, expect=200)


def test_a_padded_segment_does_not_hide_a_gap(node, walc, archive, wal, name, segment):
    put_tail(archive, name, segment, 0, 50_000)
    # So close to the hole, later WAL is what a node that died mid-upload leaves.
    fill_archive(walc, wal, wal.names[2:4])
    assert f"ends within {name}" in node.start_fetch(name).wait().stderr
    assert node.fetched.read_bytes() == zeroed_from(segment, 50_000)

    later = put_tail(archive, wal.names[9], wal.read(wal.names[9]), 0, PAGE)
    assert "has a gap" in node.fail_to_fetch(name, expect=200)
    assert first_gap(walc) == name
    archive.delete(later)
    archive.put(wal_key(wal.names[9]), zstd(wal.read(wal.names[9])))
    assert "has a gap" in node.fail_to_fetch(name, expect=200)
    assert node.fetch(name, "--accept-gap") == zeroed_from(segment, 50_000)

    # Complete as tails it is no hole, and even a standby gets it.
    put_tail(archive, name, segment, 50_000, len(segment))
    assert node.fetch(name) == segment
    assert Node(walc, wal, "standby", empty=True, standby=True).fetch(name) == segment
    assert first_gap(walc) == wal.names[4]


def test_a_standby_gets_tails_on_request_and_never_less_than_it_has(node, walc, archive, wal, name, segment):
    standby = Node(walc, wal, "standby", empty=True, standby=True)
    early = put_tail(archive, name, segment, 0, 50_000)
    standby.fail_to_fetch(name, expect=74)
    assert standby.fetch(name, "--follow-tail") == zeroed_from(segment, 50_000)

    for server in (standby, node):
        for own in (segment, zeroed_from(segment, 10 * PAGE)):
            server.write(name, own)
            server.fail_to_fetch(name, "--follow-tail", expect=74)
    # What it has is not read again.
    archive.put(early, b"damaged")
    put_tail(archive, name, segment, 50_000, 120_000)
    assert standby.fetch(name, "--follow-tail") == zeroed_from(segment, 120_000)


def test_a_padded_segment_is_never_archived(node, archive, name, segment):
    put_tail(archive, name, segment, 0, 50_000)
    assert "short of its end" in node.push(name, node.fetch(name), expect=1).stderr
    assert wal_key(name) not in archive


def test_tails_past_a_fork_stay_on_their_timeline(node, walc, archive, wal, name, segment):
    child = on_timeline(2, name)
    put_tail(archive, name, segment, 0, 100_000)
    archive.put(wal_key("00000002.history"), zstd(history_line(1, start_of(segment) + 40_000)))
    standby = Node(walc, wal, "standby", empty=True, standby=True)
    assert node.fetch(name) == zeroed_from(segment, 100_000)
    assert standby.fetch(name, "--follow-tail") == zeroed_from(segment, 40_000)
    assert node.fetch(child) == standby.fetch(child) == zeroed_from(segment, 40_000)
    put_tail(archive, child, segment, 0, 20_000)
    assert node.fetch(child) == zeroed_from(segment, 40_000)
    put_tail(archive, child, segment, 20_000, 60_000)
    assert node.fetch(child) == zeroed_from(segment, 60_000)


@on_s3
@pytest.mark.parametrize("moment", ["listing", "reading", "within a reply"])
def test_a_segment_that_replaces_its_tails_meanwhile_wins(node, walc, minio, archive, name, segment, moment):
    # Among several, another's absence would be noticed first.
    count = 1 if moment == "within a reply" else 4
    keys = [put_tail(archive, name, segment, page * PAGE, (page + 1) * PAGE) for page in range(count)]

    def replace(request):
        broken_reply = reset_mid_body()(request) if moment == "within a reply" else None
        archive.put(wal_key(name), zstd(segment))
        for key in keys:
            archive.delete(key)
        return broken_reply

    with FaultProxy(minio) as proxy:
        pattern = "prefix=prod/wal-c/tails" if moment == "listing" else "/prod/wal-c/tails/0"
        rule = proxy.on("GET", pattern, replace, times=1)
        node.walc = walc.using(archive.via(proxy.endpoint))
        assert node.fetch(name) == segment
        assert rule.hits == 1
