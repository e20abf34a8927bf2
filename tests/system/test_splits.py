"""Two primaries that commit at the same time split the archive, and nothing picks a side but a person."""

import shutil

import pytest

from support.archive import wal_key
from support.marks import on_all_versions, on_both_stores
from support.recovery import await_streaming, conninfo
from support.rivals import TERMS, production, put, refused_restore, rows
from support.waiting import wait_until

SPLIT = "the archive is split: timelines 1 and 2"
HOUR = 3600
CLOCKS = pytest.mark.parametrize("old_skew, new_skew", [(0, 0), (-HOUR, HOUR), (HOUR, -HOUR), (HOUR, HOUR)])


@pytest.fixture
def split(clusters, hosts):
    """Production has 1 and 3. A stray, promoted in between, has 1 and 2."""
    old = production(clusters, hosts("east").walc)
    stray = clusters.stray(hosts("west").walc)
    put(stray, 2)
    put(old, 3)
    return old, stray


def sides(walc):
    report = walc("resolve", "--json").json
    return [side["timeline"] for side in report["sides"]] if report["split"] else None


def forget_terms(archive):
    for key in archive.list(TERMS):
        archive.delete(key)


@on_both_stores
def test_resolve_shows_the_sides_and_settles_it(split, clusters, walc):
    old, stray = split
    report = walc("resolve", "--json").json
    assert [(side["timeline"], side["host"]) for side in report["sides"]] == [(1, "east"), (2, "west")]
    assert all(side["last_own_commit"] for side in report["sides"])
    assert "Timeline 2, written on west" in walc("resolve").stdout
    assert SPLIT in refused_restore(clusters, walc, "--as-copy")
    assert rows(clusters.restore(walc, "--as-copy", "--timeline", 2)) == [1, 2]
    assert "no timeline 7" in walc("resolve", "--keep", 7, expect=1).stderr

    stray.stop()
    assert "Given up: timeline 2's commits from LSN" in walc("resolve", "--keep", 1).stdout
    assert not walc("resolve", "--keep", 1, "--json").json["changed"]
    put(old, 4)
    assert sides(walc) is None
    old.stop()
    new = clusters.restore(walc)
    put(new, 5)
    assert (new.timeline, sides(walc)) == (3, None)
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 3, 4, 5]


def test_a_side_that_was_given_up_splits_the_archive_again_by_committing(split, walc):
    old, stray = split
    walc("resolve", "--keep", 2)
    old.archive_wal()
    assert sides(walc) is None
    put(old, 4)
    assert sides(walc) == [1, 2]
    walc("resolve", "--keep", 1)
    assert sides(walc) is None
    put(stray, 5)
    assert sides(walc) == [1, 2]


def test_a_server_that_followed_the_side_given_up_cannot_become_the_cluster_by_hand(split, clusters, walc):
    for server in split:
        server.stop()
    walc("resolve", "--keep", 1)
    clusters.stray(walc).archive_wal()
    assert sides(walc) == [1, 3]


def test_the_side_given_up_is_not_needed_for_a_restore(split, clusters, walc, archive):
    for server in split:
        server.stop()
    walc("resolve", "--keep", 1)
    archive.delete(wal_key("00000002.history"))
    new = clusters.restore(walc)
    assert (rows(new), new.timeline) == ([1, 3], 3)


def test_neither_a_backup_nor_a_failover_closes_a_split(split, clusters, walc):
    old, stray = split
    walc("backup-push", stray.data, on=stray)
    assert sides(walc) == [1, 2]
    fetch = f"{walc.binary} wal-fetch %f %p"
    standby = clusters.standby_of(old, restore_command=fetch, recovery_target_timeline="current")
    old.stop()
    standby.promote()
    put(standby, 4)
    assert sides(walc) == [2, 3]
    assert "no side" in walc("resolve", "--keep", 1, expect=1).stderr


def test_only_a_target_after_the_fork_needs_a_side(clusters, walc):
    old = production(clusters, walc)
    old.sql("SELECT pg_create_restore_point('before')")
    put(old, 2)
    stray = clusters.stray(walc)
    put(stray, 3)
    put(old, 4)
    moment = old.value("SELECT clock_timestamp()::text")
    put(old, 5)
    put(stray, 6)
    assert rows(clusters.restore(walc, "--to-name", "before")) == [1]
    assert SPLIT in refused_restore(clusters, walc, "--to-time", moment)
    walc("resolve", "--keep", 1)
    assert rows(clusters.restore(walc, "--to-time", moment)) == [1, 2, 4]


@on_both_stores
@CLOCKS
def test_a_split_is_found_whatever_the_clocks_say(clusters, hosts, walc, archive, old_skew, new_skew):
    old = production(clusters, hosts("east", skew=old_skew).walc)
    stray = clusters.stray(hosts("west", skew=new_skew).walc)
    stray.archive_wal()
    put(old, 2)
    assert sides(walc) == [1, 2]


@on_both_stores
@CLOCKS
def test_a_late_backlog_is_no_split_whatever_the_clocks_say(clusters, hosts, walc, old_skew, new_skew):
    east, west = hosts("east", skew=old_skew), hosts("west", skew=new_skew)
    old = production(clusters, east.walc)
    standby = clusters.standby_of(old)
    standby.stop()
    old.configure(archive_command="false").sql("INSERT INTO t VALUES (2)")
    old.switch_wal()
    # Longer than two readings of the store's clock can be off.
    old.sql(f"SELECT pg_sleep({3 if old_skew != new_skew else 0})")
    standby.configure(primary_conninfo="").archive_with(west.walc).start().promote()
    put(standby, 3)
    old.configure(archive_command=f"{walc.binary} wal-push %p").archive_wal()
    assert sides(walc) is None
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 3]


@on_all_versions
def test_a_standby_promoted_by_hand_archives_what_its_primary_did_not(clusters, walc):
    old = production(clusters, walc, wal_keep_size="64MB")
    standby = clusters.standby_of(old)
    old.configure(archive_command="false")
    for number in (2, 3):
        old.sql(f"INSERT INTO t VALUES ({number})")
        old.switch_wal()
    standby.catch_up_with(old)
    old.destroy()
    standby.promote()
    put(standby, 4)
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 2, 3, 4] and sides(walc) is None


def test_a_split_is_found_from_the_wal_alone_and_in_a_plain_copy_of_it(split, walc, archive, new_archive):
    # With no term, a timeline's start is known only to the second.
    split[0].sql("SELECT pg_sleep(1)")
    for server in split:
        server.lose_node()
    forget_terms(archive)
    assert sides(walc) == [1, 2]
    copy = new_archive()
    shutil.copytree(archive.path, copy.path, copy_function=shutil.copyfile)
    assert sides(walc.using(copy)) == [1, 2]


def test_a_plain_copy_of_an_archive_with_a_past_rewind_is_not_split(clusters, walc, archive, new_archive):
    old = production(clusters, walc)
    old.sql("SELECT pg_create_restore_point('before')")
    put(old, 2)
    # With no term, a timeline's start is known only to the second.
    old.sql("SELECT pg_sleep(1)")
    old.stop()
    clusters.restore(walc, "--to-name", "before", "--take-over").stop()
    copy = new_archive()
    shutil.copytree(archive.path, copy.path, copy_function=shutil.copyfile)
    assert sides(walc.using(copy)) is None
    forget_terms(copy)
    assert sides(walc.using(copy)) is None


def test_a_damaged_or_missing_segment_does_not_hide_a_split(split, walc, archive):
    old, _ = split
    hole, last = old.archive_wal(), old.archive_wal()
    archive.delete(wal_key(hole))
    assert sides(walc) == [1, 2]
    archive.put(wal_key(last), b"damaged")
    assert sides(walc) == [1, 2]


def test_a_replica_that_followed_a_stray_is_not_promoted_without_productions_commits(clusters, walc):
    old = production(clusters, walc)
    replica = clusters.restore(walc, "--standby")
    stray = clusters.stray(walc)
    put(stray, 2)
    wait_until(lambda: rows(replica) == [1, 2])
    stray.stop()
    put(old, 3)
    old.stop()
    assert SPLIT in walc("promote", replica.data, expect=1).stderr
    walc("resolve", "--keep", 1)
    assert "lacks the commits of timeline 1" in walc("promote", replica.data, expect=1).stderr
    replica.stop()
    assert rows(clusters.restore(walc, "--delta", name=replica.data.name)) == [1, 3]


@pytest.mark.parametrize("leader", [0, 1], ids=["old", "new"])
def test_a_standby_takes_its_side_from_its_primary(split, clusters, walc, leader):
    leader, other = split[leader], split[1 - leader]
    other.stop()
    rejoined = clusters.restore(walc, "--delta", "--standby", "--primary", conninfo(leader), name=other.data.name)
    await_streaming(rejoined)
    put(leader, 4)
    wait_until(lambda: rows(rejoined) == rows(leader))
    assert sides(walc) == [1, 2]


def test_a_started_copy_of_the_data_directory_splits_the_archive(clusters, walc, archive, workdir):
    old = production(clusters, walc)
    old.tool("pg_basebackup", "-D", workdir / "twin", "--checkpoint=fast", "--no-sync")
    twin = clusters.adopt(workdir / "twin", old.env).start()
    put(twin, 100)
    wait_until(lambda: b'"shared":true' in archive.get(f"{TERMS}primary-1").replace(b" ", b""))
    twin.stop()
    assert "is alive" in refused_restore(clusters, walc)

    old.sql("INSERT INTO t VALUES (2)")
    old.switch_wal()
    wait_until(lambda: "different content" in old.log)
    assert sides(walc) == [1] and "two primaries have written timeline 1" in walc("resolve").stdout
    assert "is split" in refused_restore(clusters, walc, "--as-copy")
    walc("status", "--max-backup-age=1d", expect=2)
    old.lose_node()
    walc("resolve", "--keep", 1)
    assert rows(clusters.restore(walc, "--as-copy")) == [1, 100]


def test_a_slow_archiver_is_not_taken_for_a_slow_clock(clusters, walc):
    old = production(clusters, walc)
    standby = clusters.standby_of(old)
    put(old.configure(archive_command=f"sleep 6; {walc.binary} wal-push %p"), 2)
    standby.catch_up_with(old)
    standby.stop()
    old.configure(archive_command="false").sql("INSERT INTO t VALUES (3)")
    backlog = old.switch_wal()
    old.stop("immediate")
    standby.configure(primary_conninfo="", archive_command=f"{walc.binary} wal-push %p").start().promote()
    put(standby, 4)
    walc("wal-push", old.data / "pg_wal" / backlog)
    assert sides(walc) is None


@pytest.mark.parametrize("lacks", ["archived commits", "the open segment"])
def test_a_rehearsal_by_hand_does_not_win_because_production_was_quiet(clusters, walc, lacks):
    old = production(clusters, walc, **({"recovery_target": "immediate", "recovery_target_action": "promote"}
                                        if lacks == "archived commits" else {}))
    old.sql("INSERT INTO t VALUES (2)")
    rehearsal = clusters.stray(walc)
    rehearsal.archive_wal()
    rehearsal.stop()
    old.archive_wal()
    old.lose_node()
    assert SPLIT in refused_restore(clusters, walc)
    walc("status", "--max-backup-age=1d", expect=2)
    walc("resolve", "--keep", 1)
    assert sides(walc) is None


def test_one_wrong_number_neither_turns_the_cluster_back_nor_fences_it(clusters, walc):
    production(clusters, walc).stop()
    new = clusters.restore(walc)
    put(new, 2)
    assert "timeline 2 is alive" in walc("resolve", "--keep", 1, expect=1).stderr
    new.stop()
    assert "--take-over" in refused_restore(clusters, walc, "--timeline", 1)
    assert rows(clusters.restore(walc, "--timeline", 1, "--take-over")) == [1]


def test_promote_names_the_setting_that_holds_a_replica_back(split, clusters, walc):
    old, stray = split
    stray.stop()
    walc("resolve", "--keep", 1)
    replica = clusters.restore(walc, "--standby")
    old.stop()
    new = clusters.restore(walc)
    put(new, 4)
    new.stop()
    assert "recovery_target_timeline = '3'" in walc("promote", replica.data, expect=1).stderr
    replica.configure(recovery_target_timeline=3).restart()
    walc("promote", replica.data)
    assert rows(replica) == [1, 3, 4]
