"""Taking over with mirrors: the term reaches each, and going without one is explicit and leaves a split."""

import pytest

from support.backups import add_rows, back_up, lose
from support.findings import first_part, known_damage
from support.instant import finish
from support.mirroring import OTHER_KEY, add_mirror, new_mirror, settings_file, unmounted
from support.numbered_rows import begin, put, rows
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
    assert rows(clusters.restore(walc, "--as-copy", "--timeline", 2)) == [1, 3]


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
