"""Which backup and timeline a restore picks, once the archive holds several."""

import os

import pytest

from support.archive import wal_key
from support.backups import BackupGate, back_up, backup_names, sentinel_key
from support.hooks import archived_names
from support.marks import on_s3, on_versions
from support.targets import (
    insert, new_primary, now, outlast_birth, plan, position, recovered_rows, refusal, rows, suggestion,
)


@pytest.fixture
def cluster(clusters, walc):
    return new_primary(clusters, walc)


def fail_over(clusters, primary, n):
    """The old primary's last commit, of n, reaches the archive only in the heir's first segment."""
    heir = clusters.standby_of(primary)
    insert(primary, n)
    heir.catch_up_with(primary)
    primary.destroy()
    heir.promote()
    return heir


def choice(walc, *options):
    __tracebackhide__ = True
    planned = plan(walc, *options)
    return planned["backup_name"], planned["followed_timeline"]


def test_two_failovers_are_followed_even_without_a_history_file(cluster, clusters, walc, archive):
    back_up(walc, cluster)
    second = fail_over(clusters, cluster, 1)
    second.archive_wal()
    third = fail_over(clusters, second, 2)
    insert(third, 3)
    third.archive_wal()
    third.destroy()
    assert recovered_rows(clusters, walc, "--as-copy") == [1, 2, 3]
    archive.delete(wal_key("00000002.history"))
    assert recovered_rows(clusters, walc, "--as-copy") == [1, 2, 3]
    archive.delete(wal_key("00000003.history"))
    assert "no backup leads to timeline 3" in refusal(walc)


def test_archiving_can_begin_after_a_promotion(clusters, walc):
    first = clusters.new(wal_segsize=1).start()
    first.sql("CREATE TABLE t (n int)")
    heir = fail_over(clusters, first, 1).archive_with(walc)
    back_up(walc, heir)
    xid = insert(heir, 2)
    heir.archive_wal()
    heir.destroy()
    assert recovered_rows(clusters, walc, "--to-xid", xid, "--before") == [1]
    restored = clusters.restore(walc)
    assert (rows(restored), restored.timeline) == ([1, 2], 3)


def test_a_stray_timeline_cannot_hijack_a_restore(cluster, clusters, walc, workdir):
    first = back_up(walc, cluster)
    walc("backup-fetch", workdir / "stray", "LATEST")
    stray = clusters.adopt(workdir / "stray").recover_with(walc)
    insert(stray, -1)
    stray.archive_wal()
    stray.destroy()
    outlast_birth(cluster)
    insert(cluster, 1)
    time = now(cluster)
    cluster.archive_wal()

    for options in ([], ["--to-time", time]):
        assert "--timeline 1 or --timeline 2" in refusal(walc, *options)
    second = back_up(walc, cluster)
    assert "the archive is split" in refusal(walc)
    assert (choice(walc, "--timeline", 1), choice(walc, "--timeline", 2)) == ((second, 1), (first, 2))
    assert "does not lead to timeline 2" in refusal(walc, "--timeline", 2, "--backup", second)
    cluster.destroy()

    restored = clusters.restore(walc, "--timeline", 1)
    assert (rows(restored), restored.timeline) == ([1], 3)
    restored.destroy()
    walc("resolve", "--keep", 3)
    assert recovered_rows(clusters, walc, "--as-copy") == [1]


def test_a_backups_age_is_that_of_the_named_servers_timeline(cluster, clusters, walc, archive, workdir):
    first = back_up(walc, cluster)
    walc("backup-fetch", workdir / "stray", "LATEST")
    stray = clusters.adopt(workdir / "stray").recover_with(walc)
    stray.archive_wal()
    stray.destroy()
    back_up(walc, cluster)
    archive.delete(sentinel_key(first))
    assert "no backup" in walc("status", "--max-backup-age=1h", env={"PGHOST": None}, expect=2).stderr
    named = walc("status", "--max-backup-age=1h", env={"PGHOST": None, "PGDATA": cluster.data}, expect=2).stderr
    assert "no backup" not in named and "promoted to timeline 2" in named


def test_an_abandoned_timeline_stays_reachable_whatever_the_objects_times(cluster, clusters, walc, archive):
    too_early = now(cluster)
    first = back_up(walc, cluster)
    kept = insert(cluster, 1)
    insert(cluster, 2)
    for _ in range(6):
        cluster.switch_wal()
    abandoned = back_up(walc, cluster)
    insert(cluster, 3)
    time, lsn = now(cluster), position(cluster)
    cluster.archive_wal()
    cluster.destroy()

    heir = clusters.restore(walc, "--to-xid", kept, "--take-over")
    assert (choice(walc), heir.timeline) == ((first, 2), 2)
    insert(heir, 4)
    newest = back_up(walc, heir)
    heir.destroy()
    # As a copy of the bucket in reverse order would leave them.
    for age, key in enumerate(archive.list()):
        os.utime(archive.path / key, (1e9 - age, 1e9 - age))

    assert choice(walc) == (newest, 2)
    assert choice(walc, "--to-xid", kept) == (first, 1)
    assert choice(walc, "--to-time", time) == choice(walc, "--to-lsn", lsn, "--before") == (abandoned, 1)
    assert recovered_rows(clusters, walc, "--to-time", time) == [1, 2, 3]
    assert recovered_rows(clusters, walc, "--to-time", time, "--timeline", 2) == [1]
    assert recovered_rows(clusters, walc, "--backup", first, "--as-copy") == [1, 4]
    assert choice(walc, *suggestion(refusal(walc, "--to-time", too_early), "later"))[0] == first
    assert "timeline 1 ends before it" in refusal(walc, "--to-lsn", "F/0", "--timeline", 1)


@on_s3
def test_a_target_within_a_backups_run_takes_one_that_had_ended(cluster, clusters, walc, archive):
    first = back_up(walc, cluster)
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(cluster)
        (cluster.data / "ballast").unlink()
        xid, time = insert(cluster, 1), now(cluster)
        inner = back_up(walc, cluster)
        later = insert(cluster, 2)
        gate.open()
        job.wait()
    [outer] = set(backup_names(walc)) - {first, inner}
    assert outer < inner
    assert choice(walc, "--to-xid", xid) == choice(walc, "--to-time", time) == (first, 1)
    assert choice(walc, "--to-xid", later) == choice(walc) == (inner, 1)
    assert "no backup had ended by then" in refusal(walc, "--to-xid", later, "--backup", outer)
    archive.delete(sentinel_key(first))
    for options in (["--to-xid", xid], ["--to-time", time]):
        assert "no backup had ended by then" in refusal(walc, *options)


@on_versions(13, 18)
def test_a_restore_ends_at_the_fork_if_the_first_segment_is_missing(cluster, clusters, walc, archive):
    back_up(walc, cluster)
    insert(cluster, 1)
    mistake = cluster.value("DELETE FROM t RETURNING txid_current()")
    cluster.archive_wal()
    cluster.destroy()
    clusters.restore(walc, "--to-xid", mistake, "--before", "--take-over").destroy()
    for name in archived_names(archive):
        if name.startswith("000000020"):
            archive.delete(wal_key(name))
    restored = clusters.restore(walc)
    assert (rows(restored), restored.timeline) == ([1], 3)
