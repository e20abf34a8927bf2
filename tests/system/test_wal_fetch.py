"""wal-fetch says "absent", on which a server promotes, only where nothing can be lost by it."""

import pytest

from support import fault_proxy as faults
from support.archive import wal_key
from support.hooks import (
    LISTING, PAGE, Node, fill_archive, flipped, history_line, on_timeline, record_starts, start_of,
    zeroed_from, zstd,
)
from support.marks import on_both_stores, on_s3
from support.ports import free_port

STAMP = 64  # The bytes that follow a segment's compressed content.
HISTORY = "00000002.history"


@pytest.fixture
def node(walc, wal):
    return Node(walc.with_env(WALC_RETRY_TIMEOUT="100ms"), wal, empty=True)


@pytest.fixture
def standby(node, wal):
    return Node(node.walc, wal, "standby", empty=True, standby=True)


def assert_failure(node, standby, name, cause, **options):
    assert cause in node.fail_to_fetch(name, expect=200, **options)
    assert cause in standby.fail_to_fetch(name, expect=1, **options)


@on_both_stores
def test_the_end_of_the_archive_is_absent(node, standby, walc, wal):
    fill_archive(walc, wal, wal.names[:2])
    for server in (node, standby):
        assert [server.fetch(name) for name in wal.names[:2]] == [wal.read(name) for name in wal.names[:2]]
        assert "not in the archive" in server.fail_to_fetch(wal.names[2], expect=74)
        server.fail_to_fetch(HISTORY, expect=74)


@on_s3
@pytest.mark.parametrize("fault, cause", [
    (faults.error(403, "AccessDenied"), "AccessDenied"),
    (faults.error(500, "InternalError"), "InternalError"),
    (faults.error(404, "NoSuchBucket"), "bucket"),
    (faults.respond(404, b"<html>a web server</html>"), "404"),
    (faults.reset(), "127.0.0.1"),
], ids=["403", "500", "no bucket", "not S3", "reset"])
def test_a_failing_store_is_not_taken_for_absence(node, standby, walc, wal, archive, proxy, fault, cause):
    fill_archive(walc, wal, wal.names[:1])
    proxy.on("GET", "wal_005/", fault)
    for name in (wal.names[0], HISTORY):
        assert_failure(node, standby, name, cause, env={"AWS_ENDPOINT": proxy.endpoint})


@on_s3
@pytest.mark.parametrize("failing", [LISTING, "archive.json"])
def test_a_miss_that_cannot_be_confirmed_is_a_failure(node, standby, walc, wal, proxy, failing):
    fill_archive(walc, wal, wal.names[:1])
    proxy.on("GET", failing, faults.error(403, "AccessDenied"))
    for name in (wal.names[1], HISTORY):
        assert_failure(node, standby, name, "AccessDenied", env={"AWS_ENDPOINT": proxy.endpoint})


@on_s3
@pytest.mark.parametrize("slip", ["endpoint", "bucket", "prefix", "secret", "variable", "file", "unset"])
def test_wrong_settings_are_not_taken_for_absence(node, standby, walc, wal, archive, workdir, slip):
    fill_archive(walc, wal, wal.names[:1])
    env, cause = {
        "endpoint": ({"AWS_ENDPOINT": f"http://127.0.0.1:{free_port()}"}, "connect"),
        "bucket": ({"WALC_ARCHIVE": f"s3://{archive.bucket}x/prod"}, "bucket"),
        "prefix": ({"WALC_ARCHIVE": f"{archive.url}x"}, "there is no archive"),
        "secret": ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "Signature"),
        "variable": ({"WALC_MEMORY": "lots"}, "WALC_MEMORY"),
        "file": ({"WALC_CONFIG": workdir / "missing.conf"}, "missing.conf"),
        "unset": ({"WALC_ARCHIVE": None}, "no archive is named"),
    }[slip]
    for name in (wal.names[0], HISTORY):
        assert_failure(node, standby, name, cause, env={**env, "WALC_WORKER": "off"})


def test_a_directory_that_is_missing_or_closed_is_not_taken_for_absence(node, standby, walc, wal, archive):
    assert_failure(node, standby, wal.names[0], "there is no archive")
    fill_archive(walc, wal, wal.names[:1])
    (archive.path / "wal_005").chmod(0)
    assert_failure(node, standby, wal.names[0], "Permission denied")


def test_a_mistyped_command_stops_recovery(node, wal):
    assert "--acept-gap" in node.fail_to_fetch(wal.names[0], "--acept-gap", expect=200)
    node.walc("wal-fetch", wal.names[0], expect=200, cwd=node.data)
    assert "not the name of a WAL file" in node.fail_to_fetch("%f", expect=200)


@on_both_stores
def test_a_damaged_object_is_never_served(node, standby, walc, wal, archive):
    name = wal.names[0]
    fill_archive(walc, wal, [name])
    good = archive.get(wal_key(name))
    for damaged in (
        b"", good[:-1], good[: len(good) // 2], flipped(good, len(good) // 2), flipped(good, len(good) - STAMP - 1),
        good + b"more", zstd(wal.read(name)[:-PAGE]), zstd(wal.read(name) * 2), zstd(wal.read(wal.names[1])),
        zstd(bytes(1 << 20)),
    ):
        archive.put(wal_key(name), damaged)
        assert_failure(node, standby, name, wal_key(name))
    archive.put(wal_key(HISTORY), zstd(history_line(1, 8))[:-2])
    assert_failure(node, standby, HISTORY, wal_key(HISTORY))


def test_a_segment_in_another_codec_is_not_absent(node, standby, walc, wal, archive):
    fill_archive(walc, wal, wal.names[:1])
    archive.put(f"wal_005/{wal.names[1]}.lz4", b"\x04\x22\x4d\x18")
    assert_failure(node, standby, wal.names[1], "lz4 data")


def test_another_clusters_archive_stops_recovery(node, standby, walc, wal, record_wal):
    other = record_wal(2, 1)
    fill_archive(walc, other)
    for name in (other.names[0], wal.names[-1], HISTORY):
        assert_failure(node, standby, name, "another cluster")


@on_both_stores
def test_a_hole_is_the_end_only_within_the_window_of_uploads(node, standby, walc, wal):
    missing = wal.names[1]
    fill_archive(walc, wal, [wal.names[0], wal.names[2], wal.names[8]])
    assert f"from {wal.names[2]}, cannot be used" in node.fail_to_fetch(missing, expect=74)
    fill_archive(walc, wal, [wal.names[9]])
    assert_failure(node, standby, missing, f"has a gap: it lacks WAL segment {missing} but goes on at {wal.names[2]}")
    assert "cannot be used" in node.fail_to_fetch(missing, "--accept-gap", expect=74)


@on_both_stores
@pytest.mark.parametrize("missing, later", [("000000010", "000000018"), ("00000001A", "000000022"),
                                            ("000000FFF", "100000007")])
def test_a_gap_is_seen_wherever_names_carry(node, walc, wal, archive, missing, later):
    fill_archive(walc, wal, wal.names[:1])
    archive.put(wal_key(f"000000010000000{later}"), b"only listed")
    assert "has a gap" in node.fail_to_fetch(f"000000010000000{missing}", expect=200)


def test_only_a_whole_copy_in_pg_wal_bridges_a_gap(node, walc, wal):
    missing = wal.names[1]
    fill_archive(walc, wal, [wal.names[0], wal.names[10]])
    node.write(missing, zeroed_from(wal.read(missing), 2 * PAGE))
    assert "has a gap" in node.fail_to_fetch(missing, expect=200)
    node.write(missing, wal.read(missing))
    node.fail_to_fetch(missing, expect=74)


def test_a_hole_before_the_fork_of_the_followed_timeline_is_a_gap(node, walc, wal, archive):
    fill_archive(walc, wal, wal.names[:1])
    history = history_line(1, start_of(wal.read(wal.names[2])))
    archive.put(wal_key(HISTORY), zstd(history))
    archive.put(wal_key(on_timeline(2, wal.names[2])), zstd(wal.read(wal.names[2])))
    node.fail_to_fetch(wal.names[1], expect=74)
    node.fetch(HISTORY, to=HISTORY)
    assert "has a gap" in node.fail_to_fetch(wal.names[1], expect=200)
    node.fail_to_fetch(wal.names[1], "--accept-gap", expect=74)


def test_a_lost_history_is_a_gap_unless_a_later_one_holds_it(node, walc, wal, archive):
    fill_archive(walc, wal, wal.names[:1])
    archive.put(wal_key(on_timeline(2, wal.names[1])), zstd(wal.read(wal.names[1])))
    assert "lacks this history" in node.fail_to_fetch(HISTORY, expect=200)
    archive.put(wal_key("00000003.history"), zstd(history_line(1, 0x100028) + history_line(2, 0x900000)))
    assert node.fetch(HISTORY).split()[:2] == [b"1", b"0/100028"]


@on_both_stores
@pytest.mark.parametrize("parents", ["whole", "partial", "in pg_wal"])
def test_a_missing_first_segment_is_served_up_to_the_fork(node, walc, wal, archive, parents):
    name = wal.names[1]
    segment = wal.read(name)
    fork = record_starts(segment)[4]
    fill_archive(walc, wal, wal.names[:1])
    if parents == "in pg_wal":
        node.write(name, segment)
    else:
        archive.put(wal_key(name if parents == "whole" else f"{name}.partial"), zstd(segment))
    archive.put(wal_key(HISTORY), zstd(history_line(1, start_of(segment) + fork)))
    assert node.fetch(on_timeline(2, name)) == zeroed_from(segment, fork)
    node.fail_to_fetch(on_timeline(2, wal.names[2]), expect=74)

    # What a standby has streamed of it is worth more.
    node.write(on_timeline(2, name), zeroed_from(segment, 2 * PAGE))
    node.fail_to_fetch(on_timeline(2, name), expect=74)


def test_a_standby_does_not_get_the_parents_segment_after_a_failure(standby, walc, wal, archive):
    name = wal.names[0]
    fill_archive(walc, wal, [name])
    archive.put(wal_key(on_timeline(3, name)), b"damaged")
    standby.fail_to_fetch(on_timeline(3, name), expect=1)
    assert "past their fork" in standby.fail_to_fetch(on_timeline(2, name), expect=1)
    assert "past their fork" in standby.fail_to_fetch(name, expect=1)
    # Asked for first, it is the timeline that the standby follows.
    assert standby.fetch(name) == wal.read(name)
