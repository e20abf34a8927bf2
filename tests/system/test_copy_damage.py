"""`copy` says when the copy is not whole, passes no damage on in silence, and mends what it can."""

import signal

import pytest

from support.archive import wal_key
from support.backups import BACKUPS, add_rows, back_up, backup_names, lose, sentinel_key
from support.findings import DAMAGED, FINDINGS, first_part, flip, forget_findings, known_damage
from support.marks import on_both_stores
from support.waiting import wait_until
from support.wal_g import KEY, load_recorded


def cut(archive, key):
    archive.put(key, archive.get(key)[:-100])


def remove(archive, key):
    archive.delete(key)


def flip_early(archive, key):
    flip(archive, key, at=min(200, len(archive.get(key)) // 2))


def history(walc, clusters):
    """A full, its incremental, and the key of a segment in the middle of the WAL that follows them."""
    cluster = add_rows(clusters.new(wal_segsize=1, autovacuum=False).archive_with(walc).start())
    names = [back_up(walc, add_rows(cluster), kind) for kind in ("--full", "--incremental")]
    segments = [add_rows(cluster).archive_wal() for _ in range(4)]
    return cluster, names, segments


def key_of(archive, segment):
    [key] = [key for key in archive.list(f"wal_005/{segment}") if key.count(".") <= 1]
    return key


def content(archive):
    return {key: archive.get(key) for key in archive.list() if not key.startswith("wal-c/")}


@pytest.mark.parametrize("codec", ["zstd", "none", "lzma"])
@pytest.mark.thorough
def test_damage_in_the_source_is_reported_and_mended_once_the_source_is(clusters, walc, archive, new_archive, codec):
    walc = walc.with_env(WALG_COMPRESSION_METHOD=codec)
    cluster, (full, child), segments = history(walc, clusters)
    expected = lose(cluster)
    part, segment = first_part(archive, child), key_of(archive, segments[1])
    for key, spoil in [
        (part, flip), (part, cut), (part, remove), (f"{BACKUPS}{child}/index/part_001.zst", flip),
        (sentinel_key(child), cut), (segment, flip_early), (segment, cut), (segment, remove),
    ]:
        copy, sound = new_archive(), archive.get(key)
        spoil(archive, key)
        report = walc("copy", "--to", copy.url, "--json", expect=DAMAGED).json
        assert not report["ok"] and (child if child in key else segments[1]) in " ".join(report["problems"])
        assert backup_names(walc.using(copy)) == ([full] if child in key else [full, child])
        assert key_of(copy, segments[-1])
        walc("copy", "--to", copy.url, expect=DAMAGED)
        archive.put(key, sound)
        walc("copy", "--to", copy.url)
        assert content(copy) == content(archive), (key, spoil)
        assert known_damage(copy) == [] and known_damage(archive) == [], (key, spoil)
        if key != segment or spoil != remove:
            copy.destroy()
    assert clusters.restore(walc.using(copy)).fingerprint() == expected


@on_both_stores
def test_damage_in_the_copy_is_mended_and_stops_no_newer_wal(clusters, walc, archive, new_archive):
    cluster, (full, child), segments = history(walc, clusters)
    copy = new_archive()
    walc("copy", "--to", copy.url)
    part, segment = first_part(archive, full), wal_key(segments[1])
    for key, spoil in [
        (part, flip), (part, cut), (part, remove), (f"{BACKUPS}{child}/index/root.zst", flip),
        (sentinel_key(child), cut), (segment, cut), (segment, remove),
        (segment, lambda *_: copy.put(segment, copy.get(wal_key(segments[0])) + b"x")),
    ]:
        spoil(copy, key)
        newer = wal_key(add_rows(cluster).archive_wal())
        walc("copy", "--to", copy.url)
        assert newer in copy and copy.get(key) == archive.get(key), (key, spoil)

    # Nothing in a listing tells of this one.
    flip_early(copy, segment)
    walc.using(copy)("verify", expect=DAMAGED)
    expected = lose(cluster)
    assert walc("copy", "--to", copy.url, "--json").json["mended"] == 1
    assert known_damage(copy) == [] == known_damage(archive)
    assert clusters.restore(walc.using(copy)).fingerprint() == expected


def test_damage_in_the_source_never_replaces_what_the_copy_has_sound(clusters, walc, archive, new_archive):
    cluster, (full, _), segments = history(walc, clusters)
    cluster.stop()
    copy = new_archive()
    walc("copy", "--to", copy.url)
    before = content(copy)
    cut(archive, first_part(archive, full))
    flip_early(archive, wal_key(segments[1]))
    archive.delete(wal_key(segments[2]))
    walc("verify", expect=DAMAGED)
    walc("copy", "--to", copy.url)
    assert content(copy) == before and known_damage(copy) == []


@pytest.mark.thorough
def test_without_the_key_sizes_are_checked_and_a_run_with_it_mends_the_rest(clusters, walc, archive, new_archive):
    keyed, copy = walc.with_env(**KEY), new_archive()
    cluster, (full, child), segments = history(keyed, clusters)
    expected = lose(cluster)
    part, segment = first_part(archive, full), wal_key(segments[1])
    sound = {key: archive.get(key) for key in (part, segment)}
    cut(archive, part)
    assert "cut short" in walc("copy", "--to", new_archive().url, expect=DAMAGED).stdout
    forget_findings(archive)

    archive.put(part, sound[part])
    for key in sound:
        flip(archive, key)
    assert "was not checked" in walc("copy", "--to", copy.url).stdout
    assert copy.list(FINDINGS) == []
    for key in sound:
        archive.put(key, sound[key])
    assert keyed("copy", "--to", copy.url, "--json").json["mended"] == 2
    cut(copy, segment)
    assert walc("copy", "--to", copy.url, "--json").json["mended"] == 1
    assert clusters.restore(keyed.using(copy)).fingerprint() == expected


def test_backups_of_wal_g_are_checked_too(walc, archive, new_archive):
    walc, copy = walc.with_env(**KEY), new_archive()
    links = [link["name"] for link in load_recorded(archive)]
    part = first_part(archive, links[0])
    sound = archive.get(part)
    for spoil in (flip, remove):
        spoil(archive, part)
        walc("copy", "--to", copy.url, expect=DAMAGED)
        assert backup_names(walc.using(copy)) == []
        archive.put(part, sound)
    walc("copy", "--to", copy.url)
    flip(copy, part)
    walc("copy", "--to", copy.url)
    assert content(copy) == content(archive)


def test_a_follower_goes_on_past_damage_and_reports_it_once(clusters, walc, archive, new_archive):
    cluster, (_, child), segments = history(walc, clusters)
    copy = new_archive()
    flip(archive, first_part(archive, child))
    sound = flip(archive, wal_key(segments[1]), at=200)
    follower = walc.start("copy", "--to", copy.url, "--follow", "--interval=100ms")
    wait_until(lambda: "not whole" in follower.stderr)
    newest = back_up(walc, add_rows(cluster), "--full")
    wait_until(lambda: sentinel_key(newest) in copy)
    archive.put(wal_key(segments[1]), sound)
    wait_until(lambda: wal_key(segments[1]) in copy)
    follower.signal(signal.SIGTERM)
    assert follower.wait().stderr.count("damaged in the source") == 2


def test_terms_go_with_the_copy_and_nothing_else_of_their_folder(primary, clusters, walc, archive, new_archive):
    back_up(walc, add_rows(primary))
    lose(primary)
    lose(add_rows(clusters.restore(walc)))
    terms = [key for key in archive.list("wal-c/terms/") if key[12:22].isdigit()]
    archive.put("wal-c/terms/question.json", b"{}")
    copy = new_archive()
    walc("copy", "--to", copy.url)
    assert copy.list("wal-c/terms/") == terms != []
    assert all(copy.get(key) == archive.get(key) for key in terms)
