"""Taking over with mirrors: the term reaches each, and going without one is explicit and leaves a split."""

import pytest

from support.backups import add_rows, back_up, lose
from support.findings import first_part, known_damage
from support.instant import finish
from support.mirroring import OTHER_KEY, add_mirror, alone, new_mirror, segments, settings_file, unmounted
from support.numbered_rows import begin, failed_restore, put, rows
from support.waiting import wait_until

TERMS = "wal-c/terms/0"


@pytest.fixture
def mirror(primary, walc, archive, workdir):
    mirror = new_mirror(workdir)
    add_mirror(walc, primary, f"west={mirror.url}")
    begin(walc, primary)
    put(primary, 1)
    walc("copy", "--catch-up")
    return mirror


def test_a_new_host_finds_the_mirror_and_its_last_commit(primary, mirror, walc, archive, clusters, workdir):
    with unmounted(archive):
        put(primary, 2)
        primary.stop()
    (workdir / "elsewhere").mkdir(mode=0o700)
    new = clusters.restore(walc.with_env(WALC_RUNTIME_DIR=workdir / "elsewhere"))
    assert rows(new) == [1, 2]
    taken = archive.list(TERMS)[-1]
    assert b"vacant" in archive.get(taken) and mirror.get(taken) == archive.get(taken)
    assert not walc("resolve", "--json").json["split"]


def test_a_takeover_needs_the_mirrors_that_its_own_settings_leave_out(primary, mirror, walc, archive, workdir):
    primary.stop()
    for runner in (alone(walc, archive), walc.with_env(WALG_TARGET_STORAGE="default")):
        assert "leave out the archive west" in runner("restore", workdir / "data", expect=1).stderr
    assert "going without" in alone(walc, archive)("restore", workdir / "data", "--without-archive", "all").stderr


def test_an_archive_that_the_plan_counts_on_is_not_excused(primary, mirror, walc, workdir):
    primary.stop()
    walc("restore", workdir / "data", "--without-archive", "west")
    settings = "".join(path.read_text() for path in (workdir / "data").glob("*.conf"))
    assert "wal-fetch" in settings and "without-archive" not in settings


def test_a_failover_that_only_the_silent_archive_knows_shows_as_a_split(primary, mirror, walc, archive, clusters):
    standby = clusters.standby_of(primary)
    primary.stop()
    with unmounted(mirror):
        standby.promote()
        put(standby, 2)
        standby.stop()
    with unmounted(archive):
        new = clusters.restore(walc, "--without-archive", "default")
        assert new.timeline == 30
        put(new, 3)
        new.stop()
    walc("copy", "--catch-up")
    assert [side["timeline"] for side in walc("resolve", "--json", expect=None).json["sides"]] == [2, 30]
    assert rows(clusters.restore(alone(walc, mirror), "--as-copy", "--timeline", 2)) == [1, 2]
    assert rows(clusters.restore(alone(walc, archive), "--as-copy", "--timeline", 30)) == [1, 3]
    assert len([key for key in archive.list("wal_005/") if ".history" in key]) == 2


@pytest.mark.thorough
def test_other_servers_find_the_timeline_beyond_the_skipped_numbers(primary, mirror, walc, archive, clusters):
    follower = clusters.restore(walc, "--standby")
    follower.archive_with(walc).configure(archive_mode="always").restart()
    primary.stop()
    with unmounted(mirror):
        new = clusters.restore(walc, "--without-archive", "west")
        assert new.timeline == 20
        put(new, 2)
    wait_until(lambda: rows(follower) == [1, 2], "the standby to follow")
    put(new, 3)
    by_hand = clusters.sandbox.path / "by-hand"
    walc("backup-fetch", by_hand, "LATEST")
    assert rows(clusters.adopt(by_hand).configure(archive_mode="off").recover_with(walc)) == [1, 2, 3]
    assert len([key for key in archive.list("wal_005/") if ".history" in key]) == 1
    walc("verify")


@pytest.mark.thorough
def test_two_promotions_to_one_number_are_never_blended(primary, mirror, walc, archive, clusters):
    standbys = [clusters.standby_of(primary, name) for name in ("east", "west")]
    primary.stop()
    for number, standby, down in zip((2, 3), standbys, (mirror, archive)):
        with unmounted(down):
            standby.promote()
            put(standby, number, number + 10)
            standby.stop()
    before = segments(archive), segments(mirror)
    assert "two servers were promoted" in walc("copy", "--catch-up", expect=1).stderr
    assert "two servers were promoted" in failed_restore(walc, clusters)
    assert not walc("status", "--json").json["healthy"] and (segments(archive), segments(mirror)) == before
    assert rows(clusters.restore(walc, "--as-copy", "--target-storage", "west")) == [1, 3, 13]


@pytest.mark.thorough
def test_a_promotion_without_the_first_archive_meets_the_old_primary(primary, mirror, walc, archive, clusters):
    standby = clusters.restore(walc, "--standby")
    primary.stop()
    with unmounted(archive):
        assert "--without-archive default" in walc("promote", standby.data, expect=1).stderr
        assert "nobody can ask" in walc("promote", standby.data, "--without-archive", "default").stderr
        put(standby, 3)
    put(primary.start(), 2)
    wait_until(lambda: walc("resolve", "--json", expect=None).json["split"], "the split")
    assert rows(clusters.restore(walc, "--as-copy", "--timeline", 1)) == [1, 2]
    assert rows(clusters.restore(walc, "--as-copy", "--timeline", 30)) == [1, 3]


@pytest.mark.thorough
def test_a_mirror_with_its_own_key_stands_in_for_a_backup(primary, walc, archive, clusters, workdir):
    mirror = new_mirror(workdir)
    add_mirror(walc, primary, settings_file(workdir, "vault", mirror, WALG_LIBSODIUM_KEY=OTHER_KEY))
    name = back_up(walc, add_rows(primary, rows=100000))
    expected = lose(add_rows(primary))
    walc("copy", "--catch-up")
    thin = clusters.restore(walc, "--thin", "--as-copy")
    part = first_part(archive, name)
    archive.put(part, bytes(len(archive.get(part))))
    assert thin.fingerprint() == expected and known_damage(archive) == [name]
    finish(walc, thin)
    assert clusters.restore(walc, "--as-copy").fingerprint() == expected
