"""A hole in the WAL is the archive's end only if a record proves that it was in flight."""

import pytest

from support import fault_proxy as faults
from support.archive import wal_key
from support.backups import add_rows, back_up
from support.fault_proxy import FaultProxy
from support.hooks import Node, archived_names
from support.marks import on_both_stores, on_s3
from support.numbered_rows import (
    as_older_writer_left_it, begin, damage, drill, failed_restore, key_of, put, rows, write
)
from support.streaming import TAILS, await_stored, start_receiver
from support.waiting import wait_until
from support.wal_g import KEY

VERSIONING = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"


def archiving(clusters, walc, **settings):
    return clusters.new(wal_segsize=1, autovacuum=False, **settings).archive_with(walc).start()


def integrity(walc, server):
    """wal-verify's verdict, and the first segment of each stretch that it misses."""
    report = walc("wal-verify", "integrity", "--json", on=server).json["integrity"]
    return report["status"], {s["start_segment"]: s["status"] for s in report["details"] if s["status"] != "FOUND"}


def await_mark(archive, segment):
    wait_until(lambda: archive.list(f"wal_005/{segment}.00000000.whole"), "the mark")


@on_both_stores
@pytest.mark.parametrize("lost", [2, 8])
def test_a_lost_segment_is_a_gap_however_near_the_head(primary, clusters, walc, archive, workdir, lost):
    begin(walc, primary)
    segments = put(primary, *range(1, 10))
    key = wal_key(segments[lost])
    archive.delete(key)
    assert integrity(walc, primary) == ("FAILURE", {segments[lost]: "MISSING_LOST"})
    primary.destroy()

    assert damage(walc, "--quick") == {key: "it is missing"}
    assert segments[lost] in drill(walc, clusters, expect=1).stderr
    assert f"it lacks WAL segment {segments[lost]}" in failed_restore(walc, clusters)
    walc("backup-fetch", workdir / "by-hand", "LATEST")
    by_hand = clusters.adopt(workdir / "by-hand")
    with pytest.raises(AssertionError, match="the archive has a gap"):
        by_hand.recover_with(walc)

    restored = clusters.restore(walc, "--accept-gap")
    assert rows(restored) == list(range(1, lost))
    back_up(walc, restored)
    assert damage(walc) == {key: "it is missing"}


@pytest.mark.parametrize("settings", [
    {"WALC_COMPRESSION": "lz4"}, {"WALC_COMPRESSION": "brotli"}, {"WALC_COMPRESSION": "lzma", "WALC_WORKER": "off"},
    {"WALC_COMPRESSION": "none"}, KEY, {"WALC_WORKER": "off"},
], ids=["lz4", "brotli", "lzma", "none", "encrypted", "no-worker"])
def test_every_way_of_storing_leaves_the_record(clusters, walc, archive, settings):
    walc = walc.with_env(**settings)
    server = archiving(clusters, walc)
    begin(walc, server)
    segments = put(server, 1, 2, 3)
    if settings.get("WALC_COMPRESSION", "lz4") != "lz4":
        await_mark(archive, segments[3])
    server.destroy()
    archive.delete(key_of(archive, segments[2]))
    assert segments[2] in failed_restore(walc, clusters)


def test_promoting_past_a_gap_by_hand_leaves_the_evidence(primary, clusters, walc, archive, workdir):
    begin(walc, primary)
    segments = put(primary, 1, 2, 3)
    primary.destroy()
    archive.delete(wal_key(segments[2]))
    walc("backup-fetch", workdir / "by-hand", "LATEST")
    server = clusters.adopt(workdir / "by-hand").archive_with(walc)
    server.configure(restore_command=f"zstd -dqf {archive.path}/wal_005/%f.zst -o %p")
    (server.data / "recovery.signal").touch()
    server.start().wait_for_promotion()
    put(server, 4)
    assert rows(server) == [1, 4] and list(damage(walc)) == [wal_key(segments[2])]


def test_a_later_backup_bridges_a_gap(primary, clusters, walc, archive):
    older = begin(walc, primary)
    segments = put(primary, 1, 2, 3)
    archive.delete(wal_key(segments[2]))
    walc("status", "--max-backup-age=1d", expect=2)
    back_up(walc, primary)
    walc("status", "--max-backup-age=1d")
    put(primary, 4)
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 2, 3, 4]
    assert segments[2] in failed_restore(walc, clusters, "--as-copy", "--backup", older)
    assert list(damage(walc)) == [wal_key(segments[2])]
    walc("expire", "--keep-full=1", "--confirm")
    walc("verify")


def test_a_segment_that_archive_command_swallowed_is_lost(primary, clusters, walc):
    begin(walc, primary)
    put(primary, 1)
    swallowed = put(primary.configure(archive_command="true"), 2)[2]
    put(primary.configure(archive_command=f"{walc.binary} wal-push %p"), 3)
    assert swallowed in walc("check", on=primary, expect=1).stdout
    primary.destroy()
    assert list(damage(walc)) == [wal_key(swallowed)]
    assert swallowed in failed_restore(walc, clusters)


def test_a_standby_that_archives_leaves_the_record_too(clusters, walc, archive):
    server = archiving(clusters, walc)
    begin(walc, server)
    standby = clusters.standby_of(server, archive_mode="always")
    server.archive_wal()
    server.configure(archive_command="true")
    segments = {}
    for n in (1, 2, 3):
        segments |= put(server, n)
        wait_until(lambda: (standby.data / f"pg_wal/archive_status/{segments[n]}.done").exists())
    server.destroy()
    standby.destroy()
    archive.delete(wal_key(segments[2]))
    assert segments[2] in failed_restore(walc, clusters)


def test_promote_does_not_pass_a_lost_segment(primary, clusters, walc, archive):
    begin(walc, primary)
    put(primary, 1)
    replica = clusters.restore(walc, "--standby")
    replica.stop()
    segments = put(primary, 2, 3)
    primary.destroy()
    archive.delete(wal_key(segments[2]))
    replica.start()
    assert f"it lacks WAL segment {segments[2]}" in walc("promote", replica.data, expect=1).stderr
    assert replica.value("SELECT pg_is_in_recovery()")


def test_a_segment_of_a_backlog_is_lost_once_the_backlog_is_over(primary, clusters, walc, archive):
    begin(walc, primary)
    primary.archive_wal()
    segments = write(primary.configure(archive_command=""), *range(1, 7))
    primary.configure(archive_command=f"{walc.binary} wal-push %p")
    wait_until(lambda: not list((primary.data / "pg_wal/archive_status").glob("*.ready")), "the backlog")
    primary.stop("immediate")
    wait_until(lambda: not primary.residents("wal-c worker"), "the worker to leave")
    archive.delete(wal_key(segments[5]))
    assert segments[5] in failed_restore(walc, clusters)


@on_s3
def test_a_hole_that_was_in_flight_is_the_end(clusters, walc, archive):
    with FaultProxy(archive.minio) as proxy:
        server = archiving(clusters, walc.using(archive.via(proxy.endpoint)))
        begin(walc, server)
        server.archive_wal()
        segments = write(server.configure(archive_command=""), 1, 2, 3, 4)
        proxy.on("PUT", segments[2], faults.hang())
        server.configure(archive_command=f"{walc.binary} wal-push %p")
        wait_until(lambda: {segments[3], segments[4]} <= set(archived_names(archive)), "uploads ahead")
        assert integrity(walc, server)[0] == "WARNING"
        server.lose_node()
    walc("verify")
    assert rows(clusters.restore(walc)) == [1]
    walc("verify")


@pytest.mark.parametrize("later, is_gap", [(7, False), (8, True)])
def test_nearness_decides_where_an_older_writer_left_no_record(primary, clusters, walc, archive, later, is_gap):
    begin(walc, primary)
    segments = put(primary, *range(1, 3 + later))
    primary.destroy()
    as_older_writer_left_it(archive)
    archive.delete(wal_key(segments[2]))
    assert ("cut short" in damage(walc, "--quick")[wal_key(segments[2])]) != is_gap
    if is_gap:
        assert segments[2] in failed_restore(walc, clusters)
    else:
        assert rows(clusters.restore(walc)) == [1]


def test_a_damaged_stamp_excuses_nothing(primary, clusters, walc, archive):
    begin(walc, primary)
    segments = put(primary, 1, 2, 3)
    primary.destroy()
    archive.delete(wal_key(segments[2]))
    sound = archive.get(wal_key(segments[3]))
    archive.put(wal_key(segments[3]), sound[:-48] + bytes(8) + sound[-40:])
    assert segments[2] in failed_restore(walc, clusters)


def received(clusters, walc):
    """A server whose WAL only a synchronous receiver archives, and that receiver."""
    server = clusters.new(wal_segsize=1, autovacuum=False, archive_mode="on", archive_command="true").start()
    receiver = start_receiver(walc, server, "--synchronous")
    begin(walc, server)
    return server, receiver


def commit(server, receiver, n):
    server.sql(f"INSERT INTO numbers VALUES ({n})")
    await_stored(server, receiver)


def test_a_lost_segment_that_only_tails_follow_is_a_gap(clusters, walc, archive):
    server, receiver = received(clusters, walc)
    lost = write(server, 1)[1]
    wait_until(lambda: wal_key(lost) in archive and not archive.list(TAILS), "the whole segment")
    commit(server, receiver, 2)
    receiver.kill()
    server.destroy()
    archive.delete(wal_key(lost))
    assert list(damage(walc)) == [wal_key(lost)]
    assert lost in failed_restore(walc, clusters)


def test_a_lost_tail_is_a_gap(clusters, walc, archive):
    server, receiver = received(clusters, walc)
    write(server, 1)
    commit(server, receiver, 2)
    before = set(archive.list(TAILS))
    commit(server, receiver, 3)
    lost = set(archive.list(TAILS)) - before
    commit(server, receiver, 4)
    receiver.kill()
    server.destroy()
    for key in lost:
        archive.delete(key)
    assert len(damage(walc)) == 1
    assert "the archive has a gap" in failed_restore(walc, clusters)
    assert rows(clusters.restore(walc, "--accept-gap")) == [1, 2]


@on_s3
def test_what_a_receiver_had_in_flight_is_the_end(clusters, walc, archive):
    with FaultProxy(archive.minio) as proxy:
        server, receiver = received(clusters, walc.using(archive.via(proxy.endpoint)))
        commit(server, receiver, 1)
        held = server.value("SELECT pg_walfile_name(pg_current_wal_lsn())")
        number = int(held[16:], 16)
        # A tail's key has its end, which may be the next segment's first byte.
        proxy.on("PUT", f"{held}|{TAILS}00000001-00000000-({number:03X}|{number + 1:03X}00000)", faults.hang())
        later = write(server, 2, 3)[3]
        wait_until(lambda: wal_key(later) in archive, "a later segment")
        receiver.kill()
        server.destroy()
    walc("verify")
    assert rows(clusters.restore(walc)) == [1]


def test_the_backup_of_a_standby_excuses_no_loss_of_its_primarys(primary, clusters, walc, archive):
    begin(walc, primary)
    standby = clusters.standby_of(primary, archive_mode=False)
    lost = put(primary, 1, 2)[2]
    primary.sql("CHECKPOINT")
    standby.catch_up_with(primary)
    back_up(walc, standby, "--with-wal")
    archive.delete(wal_key(lost))
    assert list(damage(walc)) == [wal_key(lost)]


def test_a_backup_that_runs_far_ahead_of_the_archiver_leaves_no_gap(primary, walc, archive):
    begin(walc, primary)
    stored = put(primary, 1)[1]
    write(primary.configure(archive_command=""), *range(2, 12))
    back_up(walc, primary, "--with-wal")
    walc("verify")
    archive.delete(wal_key(stored))
    assert list(damage(walc)) == [wal_key(stored)]


@pytest.mark.parametrize("source", ["standby", "standby with archive_mode", "primary"])
def test_a_deleted_backup_of_a_server_that_does_not_archive_leaves_no_gap(clusters, walc, archive, source):
    server = add_rows(clusters.new(wal_segsize=1, autovacuum=False).start())
    standby = clusters.standby_of(server, archive_mode="archive_mode" in source)
    backed_up = server if source == "primary" else standby
    first = back_up(walc, backed_up, "--with-wal")
    expected = standby.fingerprint()
    for _ in range(3):
        add_rows(server).switch_wal()
    server.sql("CHECKPOINT")
    add_rows(server).switch_wal()
    standby.catch_up_with(add_rows(server))
    newest = back_up(walc, backed_up, "--with-wal")
    walc("verify")
    refusal = walc("restore", "older", "--dry-run", "--backup", first, expect=1).stderr
    # As another program would: wal-c refuses to remove the last way to the newest commits.
    for key in archive.list(f"basebackups_005/{newest}"):
        archive.delete(key)
    walc("verify")
    assert clusters.restore(walc, "--as-copy").fingerprint() == expected
    assert f"backup {newest} lies beyond it" in refusal


@on_s3
def test_delete_markers_over_the_newest_segments_show_a_loss(clusters, walc, archive):
    archive.minio.request("PUT", f"/{archive.bucket}", {"versioning": ""}, VERSIONING)
    server = archiving(clusters, walc)
    begin(walc, server)
    server.sql("SELECT pg_create_restore_point('early')")
    segments = put(server, 1, 2, 3)
    server.lose_node()
    walc("verify")
    for n in (2, 3):
        archive.delete(wal_key(segments[n]))

    assert f"2 segments are missing, from this one to {segments[3]}" in damage(walc)[wal_key(segments[2])]
    walc("status", "--max-backup-age=1d", expect=2)
    assert "was deleted from its end" in failed_restore(walc, clusters)
    assert rows(clusters.restore(walc, "--to-name", "early")) == []
    for refusal in (faults.error(403, "AccessDenied"), faults.error(501, "NotImplemented")):
        with FaultProxy(archive.minio) as proxy:
            refused = proxy.on("GET", "versions", refusal)
            assert "WARNING" not in walc.using(archive.via(proxy.endpoint))("verify").stderr and refused.hits
    assert rows(clusters.restore(walc, "--accept-gap")) == [1]
    assert list(damage(walc)) == [wal_key(segments[2])]


@on_s3
def test_delete_markers_of_an_expiry_or_a_former_archive_show_none(clusters, walc, archive):
    archive.minio.request("PUT", f"/{archive.bucket}", {"versioning": ""}, VERSIONING)
    former = archiving(clusters, walc)
    begin(walc, former)
    put(former, *range(12))
    former.lose_node()
    walc("delete", "everything", "--confirm")
    for key in archive.list():
        archive.delete(key)

    server = archiving(clusters, walc)
    begin(walc, server)
    put(server, 1)
    server.destroy()
    walc("verify")
    restored = clusters.restore(walc)
    assert rows(restored) == [1]
    back_up(walc, restored)
    walc("expire", "--keep-full=1", "--confirm")
    walc("verify")


@pytest.mark.parametrize("content", [b"", b"\0\1\2", b"\1\2", b"other text\n", b"x" * (17 << 20), None],
                         ids=["empty", "zeros", "binary", "other", "huge", "folder"])
def test_no_backup_history_file_stops_archiving(primary, walc, archive, content):
    begin(walc, primary)
    primary.archive_wal()
    [stored] = [name for name in archived_names(archive) if name.endswith(".backup")]
    before = archive.get(wal_key(stored))
    for name in (stored, f"{stored[:24]}.00000FF8.backup", f"{stored[:24]}.backup"):
        path = primary.data / "pg_wal" / name
        path.unlink(missing_ok=True)
        path.mkdir() if content is None else path.write_bytes(content)
        (primary.data / f"pg_wal/archive_status/{name}.ready").touch()
    assert wal_key(put(primary, 1)[1]) in archive and archive.get(wal_key(stored)) == before
    assert primary.value("SELECT failed_count FROM pg_stat_archiver") == 0
    walc("verify")


def test_the_file_that_wakes_the_archiver_is_not_stored(walc, wal, archive):
    Node(walc, wal).push(f"{wal.names[0]}.00000000.backup", b"wake up\n")
    assert archive.list() == []
