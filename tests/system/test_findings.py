"""Damage that one command meets is known to all, and retention removes no backup for one that nobody has read."""

import pytest

from support.archive import wal_key
from support.backups import BACKUPS, add_rows, back_up, backup_names, lose
from support.fault_proxy import FaultProxy, error
from support.findings import DAMAGED, FINDINGS, first_part, flip, forget_findings, known_damage, known_sound
from support.marks import on_both_stores, on_s3
from support.wal_g import KEY, load_recorded

OLD_KEY, NEW_KEY = ({"WALG_LIBSODIUM_KEY": letter * 32} for letter in "ab")


def fulls(walc, cluster, count=2):
    return [back_up(walc, add_rows(cluster)) for _ in range(count)]


def kept(walc, *words):
    rows = walc(*words, "--confirm", "--json").json["backups"]
    return {row["backup_name"]: row["reasons"] for row in rows if row["keep"]}


@on_both_stores
def test_a_damaged_backup_is_no_parent_does_not_count_and_is_passed_over(primary, clusters, walc, archive, workdir):
    old, new = fulls(walc, primary)
    flip(archive, first_part(archive, new))
    walc("verify", expect=DAMAGED)
    assert new in walc("backup-push", primary.data, "--delta-from-name", new, on=primary, expect=1).stderr
    assert walc("backup-fetch", workdir / "fetched", "LATEST", "--json").json["backup_name"] == old
    walc("verify", "LATEST", expect=DAMAGED)
    assert old in kept(walc, "expire", "--keep-full=1")
    child = back_up(walc, add_rows(primary), "--incremental", "--validate")
    assert child.endswith(old[5:])
    expected = lose(add_rows(primary))
    assert {old, child} <= set(kept(walc, "expire", "--keep-full=1"))
    assert clusters.restore(walc).fingerprint() == expected


def test_each_reader_records_damage_and_clears_it(primary, walc, archive, new_archive, postgres, workdir):
    old, full = fulls(walc, primary)
    child = back_up(walc, add_rows(primary), "--incremental")
    lose(primary)
    part = first_part(archive, child)
    readers = [
        lambda place: ("verify",),
        lambda place: ("backup-fetch", place, child),
        lambda place: ("restore", place, "--backup", child, "--as-copy"),
        lambda place: ("drill", "--backup", child, "--pg-bin", postgres.bin, "--scratch", workdir),
        lambda place: ("copy", "--to", new_archive().url),
    ]
    for number, words in enumerate(readers):
        sound = flip(archive, part)
        walc(*words(workdir / f"damaged{number}"), expect=DAMAGED if words(None)[0] in ("verify", "copy") else 1)
        assert known_damage(archive) == [child], words(None)
        archive.put(part, sound)
        walc(*words(workdir / f"mended{number}"))
        assert known_damage(archive) == [] and child in known_sound(archive), words(None)
        forget_findings(archive)

    # The link that holds the object is blamed, and its children fall with it.
    flip(archive, first_part(archive, full))
    walc("merge", child, expect=1)
    assert known_damage(archive) == [full]
    assert walc("restore", workdir / "new", "--dry-run", "--as-copy", "--json").json["backup_name"] == old


def test_validating_an_incremental_reads_what_of_its_chain_nobody_has(primary, walc, archive):
    [full] = fulls(walc, primary, 1)
    flip(archive, first_part(archive, full))
    walc("backup-push", primary.data, "--incremental", "--validate", on=primary, expect=1)
    assert known_damage(archive) == [full]
    assert "_D_" not in back_up(walc, primary, "--incremental", "--validate")


def test_damaged_wal_is_remembered_until_it_reads_back_or_expires(primary, clusters, walc, archive):
    old, new = fulls(walc, primary)
    expected = add_rows(primary).fingerprint()
    primary.archive_wal()
    segment = wal_key(new[5:])
    sound = flip(archive, segment, at=40)
    walc("verify", expect=DAMAGED)
    assert "1 earlier finding" in walc("verify", "--quick").stdout
    assert known_damage(archive) == [segment]
    assert old in kept(walc, "expire", "--keep-full=1")
    archive.put(segment, sound)
    walc("verify")
    assert known_damage(archive) == []
    assert clusters.restore(walc, "--as-copy").fingerprint() == expected

    flip(archive, segment, at=40)
    walc("verify", expect=DAMAGED)
    [last] = fulls(walc, primary, 1)
    assert list(kept(walc, "expire", "--keep-full=1")) == [last]
    assert len(archive.list(FINDINGS)) == 2 and known_sound(archive) == [last]


def test_replay_records_damaged_wal_and_clears_it(primary, walc, archive, postgres, workdir):
    fulls(walc, primary, 1)
    segment = wal_key([add_rows(primary).archive_wal() for _ in range(9)][6])
    lose(primary)
    drill = ("drill", "--pg-bin", postgres.bin, "--scratch", workdir)
    sound = flip(archive, segment, at=200)
    walc(*drill, expect=1)
    assert known_damage(archive) == [segment]
    archive.put(segment, sound)
    walc(*drill)
    assert known_damage(archive) == []


SPOILERS = {
    "a page": lambda archive, name: flip(archive, first_part(archive, name)),
    "a part's index": lambda archive, name: flip(archive, f"{BACKUPS}{name}/index/part_001.zst"),
    "the root's first byte": lambda archive, name: flip(archive, f"{BACKUPS}{name}/index/root.zst", at=0),
    "a missing index": lambda archive, name: archive.delete(f"{BACKUPS}{name}/index/pg_control.zst"),
}


@pytest.mark.parametrize("spoiler, form", zip(SPOILERS, [
    "expire --keep-full=1", "delete retain FULL 1", "delete before {new}", "delete target {old}",
]))
def test_retention_reads_the_chain_that_stays(primary, clusters, walc, archive, spoiler, form):
    old, new = fulls(walc, primary)
    back_up(walc, add_rows(primary), "--incremental")
    expected = lose(add_rows(primary))
    SPOILERS[spoiler](archive, new)
    words = form.format(old=old, new=new).split()
    before = archive.sizes()
    assert "would be read back" in walc(*words).stderr and archive.sizes() == before
    walc(*words, "--confirm", expect=1 if "target" in form else 0)
    assert old in backup_names(walc) and known_damage(archive) == [new]
    assert clusters.restore(walc).fingerprint() == expected


def test_two_unread_backups_do_not_vouch_for_each_other(primary, clusters, walc, archive):
    names = fulls(walc, primary, 4)
    expected = lose(primary)
    for name in names[2:]:
        flip(archive, first_part(archive, name))
    walc("expire", "--keep-full=2", "--confirm")
    assert clusters.restore(walc).fingerprint() == expected


@on_s3
def test_a_backup_is_read_once_unless_it_changes(primary, walc, archive):
    names = fulls(walc, primary, 4)
    primary.stop()
    with FaultProxy(archive.minio) as proxy:
        watched = walc.using(archive.via(proxy.endpoint))
        assert len(kept(watched, "expire", "--keep-full=3")) == 3
        assert {name for name in names if proxy.count("GET", f"{name}/tar_partitions")} == {names[-1]}
        proxy.clear()
        assert len(kept(watched, "expire", "--keep-full=2")) == 2
        assert proxy.count("GET", "tar_partitions") == 0
    flip(archive, first_part(archive, names[-1]))
    assert list(kept(walc, "expire", "--keep-full=1")) == names[2:]


@pytest.mark.parametrize("fault", ["lost", "damaged"])
def test_the_backup_that_bridges_bad_wal_stays(primary, clusters, walc, archive, fault):
    [old] = fulls(walc, primary, 1)
    between = wal_key([add_rows(primary).archive_wal() for _ in range(3)][1])
    [new] = fulls(walc, primary, 1)
    expected = lose(add_rows(primary))
    archive.delete(between) if fault == "lost" else flip(archive, between)
    assert "no backup would lead" in walc("delete", "target", new, "--confirm", expect=1).stderr
    assert backup_names(walc) == [old, new]
    assert clusters.restore(walc).fingerprint() == expected


def test_a_host_without_the_key_leaves_two_chains_until_one_has_been_read(clusters, walc, archive):
    keyed = walc.with_env(**OLD_KEY)
    names = fulls(keyed, clusters.new(wal_segsize=1).archive_with(keyed).start(), 4)
    assert kept(walc, "expire", "--keep-full=1") == {names[2]: ["unverified"], names[3]: ["keep-full", "latest"]}
    assert "without the key" in walc("delete", "target", names[2], "--confirm", expect=1).stderr
    assert archive.list(FINDINGS) == []
    keyed("verify", "LATEST")
    assert list(kept(walc, "expire", "--keep-full=1")) == names[3:]


def test_another_key_is_no_damage_but_a_first_byte_that_looks_like_it_is(clusters, walc, archive, workdir):
    before, after = walc.with_env(**OLD_KEY), walc.with_env(**NEW_KEY)
    both = after.with_env(WALC_LIBSODIUM_READ_KEYS=OLD_KEY["WALG_LIBSODIUM_KEY"])
    cluster = clusters.new(wal_segsize=1).archive_with(before).start()
    [old] = fulls(before, cluster, 1)
    [new] = fulls(both, cluster.archive_with(both), 1)
    segment = wal_key([add_rows(cluster).archive_wal() for _ in range(3)][1])
    cluster.stop()
    assert "wrong key" in after("verify", expect=1).stderr
    assert "wrong key" in after("backup-fetch", workdir / "old", old, expect=1).stderr
    assert known_damage(archive) == [] and known_sound(archive) == [new]
    flip(archive, segment, at=30)
    flip(archive, f"{BACKUPS}{new}/index/root.zst", at=30)
    after("verify", expect=DAMAGED)
    assert known_damage(archive) == [new, segment]


@on_s3
def test_an_outage_is_no_damage_and_a_reader_need_not_write(primary, walc, archive, workdir):
    old, new = fulls(walc, primary)
    primary.stop()
    with FaultProxy(archive.minio) as proxy:
        there = walc.using(archive.via(proxy.endpoint)).with_env(WALC_RETRY_TIMEOUT="1ms")
        proxy.on("GET", "tar_partitions/part_", error(503, "SlowDown"))
        for words in (["verify"], ["backup-fetch", workdir / "a", new], ["expire", "--keep-full=1", "--confirm"]):
            there(*words, expect=1)
        assert known_damage(archive) == [] and backup_names(walc) == [old, new]
        proxy.clear()
        proxy.on("PUT", ".", error(403, "AccessDenied"))
        assert "WARNING" not in there("verify").stderr + there("backup-fetch", workdir / "b", new).stderr
        flip(archive, first_part(archive, new))
        assert "not recorded" in there("verify", expect=DAMAGED).stderr


def test_backups_of_wal_g_are_read_back_too(walc, archive):
    walc = walc.with_env(**KEY)
    links = [link["name"] for link in load_recorded(archive)]
    merged = walc("merge", links[-1], "--json").json["backup_name"]
    part = first_part(archive, links[0])
    sound = flip(archive, part)
    walc("delete", "target", merged, "--confirm", expect=1)
    assert known_damage(archive) == [links[0]]
    archive.put(part, sound)
    walc("verify", links[-1])
    walc("delete", "target", merged, "--confirm")
    assert sorted(backup_names(walc)) == sorted(links)
