"""Health, `status` and `events` through failovers, splits, standbys and branches."""

from support.backups import back_up
from support.health import check_of, status_of, verdict
from support.marks import on_all_versions, on_both_stores
from support.recovery import create_branch
from support.targets import insert, new_primary, outlast_birth


def put(server, n):
    insert(server, n)
    return server.archive_wal()


def restore_points(walc, *options):
    return [event["name"] for event in walc("events", "--json", *options).json if event["kind"] == "restore_point"]


@on_both_stores
def test_a_stray_beside_production_fails_both_until_the_split_is_resolved(clusters, walc):
    production = new_primary(clusters, walc)
    back_up(walc, production)
    put(production, 1)
    stray = clusters.stray(walc)
    stray.sql("SELECT pg_create_restore_point('on the stray')")
    put(stray, -1)
    back_up(walc, stray)
    outlast_birth(production)
    production.sql("SELECT pg_create_restore_point('on production')")
    put(production, 2)

    assert verdict(walc, production).failed == check_of(walc, production).failed == {"split", "cluster"}
    assert verdict(walc, stray).failed == check_of(walc, stray).failed == {"split"}
    alone = verdict(walc)
    assert alone.failed == {"split"} and "resolve" in alone.says("split")
    assert (alone.document["cluster_timeline"], alone.document["split_timelines"]) == (None, [1, 2])
    assert walc("status").stdout.count("ONE SIDE OF A SPLIT") == 2
    assert "--timeline" in walc("events", expect=1).stderr
    assert restore_points(walc, "--timeline", 2) == ["on the stray"]

    stray.stop()
    walc("resolve", "--keep", 1)
    assert not check_of(walc, production).failed and not verdict(walc, production).failed
    assert status_of(walc).document["cluster_timeline"] == 1 and "timeline 1 (current)" in walc("status").stdout
    assert restore_points(walc) == ["on production"]


@on_all_versions
def test_a_failover_is_healthy_and_the_old_primary_is_not(clusters, walc):
    old = new_primary(clusters, walc)
    back_up(walc, old)
    new = clusters.standby_of(old)
    put(old, 1)
    new.catch_up_with(old)
    assert not check_of(walc, new).failed and verdict(walc, new)["cluster"] == "ok"
    old.stop()
    new.promote()
    assert not status_of(walc, new).failed
    assert not check_of(walc, new).failed and not verdict(walc, new).failed and not status_of(walc).failed

    # Checking the old primary must not commit there, which would split the archive.
    outlast_birth(old.start())
    assert check_of(walc, old).failed == verdict(walc, old).failed == {"cluster"}
    old.archive_wal()
    assert not status_of(walc, new).failed
    put(old, 2)
    back_up(walc, old)
    assert verdict(walc, old).failed == {"cluster", "split"} and verdict(walc, new).failed == {"split"}


def test_a_standby_that_cannot_follow_only_warns(clusters, walc):
    old = new_primary(clusters, walc)
    back_up(walc, old)
    behind, ahead = clusters.standby_of(old), clusters.standby_of(old)
    behind.stop()
    insert(old, 1)
    ahead.catch_up_with(old)
    old.stop()
    behind.start().promote()
    behind.archive_wal()
    found = verdict(walc, ahead)
    assert not found.failed and found["cluster"] == "warning" and "cannot follow" in found.says("cluster")


def test_branches_and_copies_are_judged_apart_from_production(clusters, walc):
    production = new_primary(clusters, walc)
    back_up(walc, production)
    put(production, 1)
    branch = create_branch(walc, clusters, "dev")
    copy = clusters.restore(walc, "--as-copy")
    outlast_birth(production)
    for n, server in enumerate([production, branch]):
        put(server, n)
    for found in [check_of(walc, production), verdict(walc, production),
                  check_of(walc, branch, "--branch", "dev"), verdict(walc, branch, "--branch", "dev")]:
        assert not found.failed and found["cluster"] == found["wal"] == found["protection"] == "ok"
    for found in verdict(walc, production, "--branch", "dev"), verdict(walc, branch), verdict(walc, copy):
        assert not found.failed and found["cluster"] == "warning"
