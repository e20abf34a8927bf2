"""wal-push succeeds only for WAL that is stored whole, and never replaces what is there."""

import json
import os
import resource
import threading

import pytest

from support import fault_proxy as faults
from support.archive import wal_key
from support.fault_proxy import FaultProxy
from support.hooks import (
    PAGE, SEGMENT_KEY, Node, archived, archived_names, flipped, history_line, record_starts, start_of,
    zeroed_from,
)
from support.marks import on_both_stores, on_s3
from support.waiting import wait_until
from support.wal_g import KEY

HISTORY = "00000002.history"
MARKER = "wal-c/archive.json"


@pytest.fixture
def node(walc, wal):
    return Node(walc.with_env(WALC_WORKER="off"), wal)


@pytest.fixture
def name(wal):
    return wal.names[0]


@pytest.fixture
def segment(wal, name):
    return wal.read(name)


@pytest.fixture
def proxy(minio, node, archive):
    """Stands between `node` and the store."""
    with FaultProxy(minio) as proxy:
        node.walc = node.walc.using(archive.via(proxy.endpoint))
        yield proxy


def switch_early(segment):
    """Other sound WAL for the same name: the first record, and then a switch record."""
    first, second = record_starts(segment)[:2]
    header = (24).to_bytes(8, "little") + (start_of(segment) + first).to_bytes(8, "little") + b"\x40\0\0\0"
    crc = 0xFFFFFFFF
    for byte in header:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return (segment[:second] + header + (crc ^ 0xFFFFFFFF).to_bytes(4, "little")).ljust(len(segment), b"\0")


@on_both_stores
@pytest.mark.parametrize("worker", ["on", "off"])
def test_the_same_wal_is_accepted_again_and_other_wal_is_not(node, archive, name, segment, worker):
    node.walc = node.walc.with_env(WALC_WORKER=worker)
    node.push(name)
    stored = archive.get(wal_key(name))
    node.push(name)
    node.push(name, env={"WALC_COMPRESSION_LEVEL": "7"})
    refusal = node.push(name, switch_early(segment), expect=1).stderr
    assert "different content" in refusal and "two servers" in refusal
    assert archive.get(wal_key(name)) == stored and archived(archive, name) == segment


def test_encrypted_copies_are_compared_by_their_content(node, archive, name, segment):
    node.walc = node.walc.with_env(**KEY)
    node.push(name)
    stored = archive.get(wal_key(name))
    node.push(name)
    assert "different content" in node.push(name, switch_early(segment), expect=1).stderr
    assert archive.get(wal_key(name)) == stored and node.fetch(name) == segment


@on_both_stores
def test_one_of_several_racing_histories_wins(node, wal, archive, name):
    node.push(name)
    rivals = [Node(node.walc, wal, f"rival{number}", empty=True) for number in range(4)]
    contents = [history_line(1, 0x5000000 + 8 * number) for number in range(4)]
    for rival, content in zip(rivals, contents):
        rival.write(HISTORY, content)
    codes = [push.wait((0, 1)).returncode for push in [rival.start_push(HISTORY) for rival in rivals]]
    assert sorted(codes) == [0, 1, 1, 1]
    assert archived(archive, HISTORY) == contents[codes.index(0)]


@on_s3
def test_a_history_that_is_overtaken_in_flight_loses(node, proxy, walc, wal, archive, name):
    node.push(name)
    rival_is_done = threading.Event()
    held = proxy.on("PUT", HISTORY, lambda _: rival_is_done.wait(60) and None)
    node.write(HISTORY, history_line(1, 0x5000000))
    slow = node.start_push(HISTORY)
    wait_until(lambda: held.hits)
    Node(walc, wal, "rival", empty=True).push(HISTORY, history_line(1, 0x6000000))
    rival_is_done.set()
    assert "different content" in slow.wait(1).stderr
    assert archived(archive, HISTORY) == history_line(1, 0x6000000)


@on_s3
@pytest.mark.parametrize("probed_elsewhere", [False, True])
def test_a_store_that_ignores_conditions_is_not_overwritten(
    node, proxy, walc, wal, archive, name, segment, probed_elsewhere
):
    def unconditionally(request):
        request.headers.pop("if-none-match", None)
        return request.forward(resign=True)

    proxy.on("PUT", None, unconditionally)
    if probed_elsewhere:
        walc("wal-push", wal.path(wal.names[1]), "--worker=off")
    node.push(name)
    assert bool(json.loads(archive.get(MARKER))["conditional_writes_on"]) == probed_elsewhere
    node.push(name)
    node.push(name, switch_early(segment), expect=1)
    assert archived(archive, name) == segment and proxy.count("PUT", SEGMENT_KEY) == 1


@on_both_stores
@pytest.mark.parametrize("written_by_wal_g", [False, True])
def test_another_clusters_files_are_refused(node, record_wal, archive, wal, written_by_wal_g):
    other_wal = record_wal(2, 1)
    other = Node(node.walc, other_wal, "other")
    node.push(wal.names[-1])
    if written_by_wal_g:
        archive.delete(MARKER)
        (node.data / "wal-c.archives").unlink()
    before = archive.list()
    for refusal in (other.push(other_wal.names[0], expect=1), other.push(HISTORY, history_line(1, 8), 1)):
        assert "belongs to another cluster" in refusal.stderr and "wal-c init" in refusal.stderr
    assert archive.list() == before
    node.push(wal.names[0])
    assert MARKER in archive


DAMAGE = {
    "empty": (lambda segment, _: b"", "only 0 bytes"),
    "truncated": (lambda segment, _: segment[: len(segment) // 2], "its size is"),
    "too long": (lambda segment, _: segment + bytes(PAGE), "its size is"),
    "zero-filled": (lambda segment, _: bytes(len(segment)), "magic number"),
    "recycled": (lambda _, following: following, "header is that of segment"),
    "cut at a record": (lambda segment, _: zeroed_from(segment, record_starts(segment)[5]), "records stop"),
    "cut at a page": (lambda segment, _: zeroed_from(segment, 3 * PAGE), "records stop"),
    "stale pages": (lambda segment, following: segment[:PAGE] + following[PAGE:], "left over"),
    "flipped bit": (lambda segment, _: flipped(segment, record_starts(segment)[5] + 30), "checksum"),
}


@pytest.mark.parametrize("worker", ["on", "off"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_unfinished_segment_is_not_stored(node, wal, archive, name, segment, damage, worker):
    spoil, cause = DAMAGE[damage]
    node.walc = node.walc.with_env(WALC_WORKER=worker)
    assert cause in node.push(name, spoil(segment, wal.read(wal.names[1])), expect=1).stderr
    assert archived_names(archive) == []
    node.push(name, segment)
    assert archived(archive, name) == segment


def test_a_file_that_cannot_be_read_fails(node, archive, name):
    (node.pg_wal / name).chmod(0)
    assert "Permission denied" in node.push(name, expect=1).stderr
    (node.pg_wal / name).unlink()
    assert "No such file" in node.push(name, expect=1).stderr
    (node.pg_wal / name).mkdir()
    assert "Is a directory" in node.push(name, expect=1).stderr
    assert "wal-push %p" in node.push("notes.txt", b"text", expect=1).stderr
    assert archived_names(archive) == []


def test_a_write_that_fails_half_way_leaves_nothing(node, wal, archive, name, segment):
    node.push(wal.names[1])
    before = archive.list()
    small_files = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))}
    assert "File too large" in node.push(name, expect=1, **small_files).stderr
    assert archive.list() == before
    archive.put("wal_005/.wal-c-staged-0123456789abcdef", b"left by a crash")
    node.push(name)
    assert archived(archive, name) == segment


@on_s3
@pytest.mark.parametrize("codec", ["zstd", "lz4", "none"])
def test_a_file_that_ends_early_while_it_is_read_is_not_stored(node, proxy, archive, name, segment, codec):
    # The marker is read after the file's size and header have been checked.
    cut = proxy.on("GET", MARKER, lambda _: os.truncate(node.pg_wal / name, len(segment) - PAGE), times=1)
    assert "changed its size" in node.push(name, expect=1, env={"WALG_COMPRESSION_METHOD": codec}).stderr
    assert cut.hits and archived_names(archive) == []


@on_s3
def test_a_killed_push_leaves_nothing_and_is_repeated(node, proxy, archive, name, segment):
    stalled = proxy.on("PUT", SEGMENT_KEY, faults.hang(), times=1)
    push = node.start_push(name)
    wait_until(lambda: stalled.hits)
    push.kill()
    assert archived_names(archive) == []
    node.push(name)
    assert archived(archive, name) == segment


@on_s3
def test_a_refusing_store_and_bad_settings_exit_with_1(node, proxy, name):
    proxy.on("PUT", SEGMENT_KEY, faults.error(403, "AccessDenied"))
    assert "AccessDenied" in node.push(name, expect=1).stderr
    assert "WALC_ARHCIVE" in node.push(name, expect=1, env={"WALC_ARHCIVE": "/x"}).stderr


@on_both_stores
def test_a_damaged_archived_copy_does_not_count_as_stored(node, archive, name):
    node.push(name)
    archive.put(wal_key(name), archive.get(wal_key(name))[:-1])
    assert "cut short" in node.push(name, expect=1).stderr


def test_an_archive_that_would_be_lost_with_the_node_or_is_not_mounted_is_refused(node, name, workdir):
    inside, unmounted = node.data / "archive", workdir / "volume/archive"
    assert "inside the data directory" in node.push(name, expect=1, env={"WALC_ARCHIVE": inside}).stderr
    assert "mounted" in node.push(name, expect=1, env={"WALC_ARCHIVE": unmounted}).stderr
    assert not inside.exists() and not unmounted.parent.exists()


@on_both_stores
def test_copies_that_differ_only_after_their_records_are_both_accepted(node, archive, name, segment):
    node.push(name)
    node.push(name, segment[:-PAGE] + b"\xAA" * PAGE)
    assert archived(archive, name) == segment


@on_both_stores
def test_partials_of_two_promoted_nodes_block_neither(node, archive, name, segment):
    partial = f"{name}.partial"
    short, middle, long = (zeroed_from(segment, record_starts(segment)[end]) for end in (3, 6, 9))
    node.push(partial, middle)
    node.push(partial, short)
    assert archive.list("wal-c/partial/") == []
    assert "fewer records" in node.push(partial, long).stderr
    node.push(partial, long)
    assert archived(archive, partial) == middle and len(archive.list("wal-c/partial/")) == 1
    assert "different content" in node.push(partial, switch_early(segment), expect=1).stderr


def test_a_partial_neither_replaces_nor_stands_for_its_segment(node, walc, wal, archive, name, segment):
    partial = zeroed_from(segment, 2 * PAGE)
    reader = Node(walc, wal, "reader", empty=True)
    node.push(f"{name}.partial", partial)
    reader.fail_to_fetch(name, expect=74)
    node.push(name)
    node.push(f"{name}.partial")
    assert (reader.fetch(name), reader.fetch(f"{name}.partial")) == (segment, partial)


@pytest.mark.parametrize("fork", ["inside", "before"])
def test_the_unfinished_end_of_a_timeline_is_stored_as_a_partial(node, archive, name, segment, fork):
    end = record_starts(segment)[5]
    node.write(HISTORY, history_line(1, start_of(segment) + 4 * PAGE))
    assert "records stop" in node.push(name, zeroed_from(segment, end), expect=1).stderr
    node.write(HISTORY, history_line(1, start_of(segment) + (end if fork == "inside" else -PAGE)))
    node.push(name)
    assert archived_names(archive) == [f"{name}.partial"]


@on_both_stores
def test_history_and_backup_files_come_back(node, name):
    files = {HISTORY: b"# a comment\n\n" + history_line(1, 8), f"{name}.00000028.backup": b"START WAL\n"}
    for file, content in files.items():
        node.push(file, content)
        assert node.fetch(file, to="RECOVERYHISTORY") == content


@pytest.mark.parametrize("content", [b"", bytes(40), b"1\tnowhere\n", history_line(2, 8)])
def test_a_damaged_history_is_not_stored(node, archive, content):
    assert HISTORY in node.push(HISTORY, content, expect=1).stderr
    assert archived_names(archive) == []
