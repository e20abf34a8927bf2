"""WAL-G's forms of `delete`, and `backup-mark`, on an archive laid out as WAL-G writes it."""

import json
import os
import shutil
from datetime import datetime, timedelta, timezone

import pytest

from support.backups import BACKUPS, backup_names, edit_json, sentinel_key
from support.findings import FINDINGS, vouch_for
from support.runner import Runner

WAL_G = os.environ.get("WAL_G")
SEGMENT = 16 << 20
EPOCH = datetime(2024, 1, 1, tzinfo=timezone.utc)


def segment(number):
    return f"00000001{number:016X}"


def day(number):
    return (EPOCH + timedelta(days=number)).strftime("%Y-%m-%dT%H:%M:%SZ")


def name_of(number, parent=None):
    return f"base_{segment(number)}" + (f"_D_{segment(parent)}" if parent else "")


# Each is taken on the day of its segment's number.
A, B, C, E = name_of(2), name_of(6), name_of(12), name_of(20, 16)
A1, B1, B2, D = name_of(4, 2), name_of(8, 6), name_of(10, 8), name_of(16)
PARENTS = {A: None, A1: A, B: None, B1: B, B2: B1, C: None, D: None, E: D}
ALL = list(PARENTS)
FAILED = name_of(1)


def number_of(name):
    return int(name[13:29], 16)


def put_backup(archive, name):
    number = number_of(name)
    start, finish = number * SEGMENT + 40, number * SEGMENT + 4000
    chain = [name]
    while PARENTS[chain[-1]]:
        chain.append(PARENTS[chain[-1]])
    sentinel = {"LSN": start, "FinishLSN": finish, "PgVersion": 150004, "SystemIdentifier": 7}
    if len(chain) > 1:
        sentinel.update(DeltaFrom=chain[1], DeltaFullName=chain[-1], DeltaCount=len(chain) - 1)
        sentinel.update(DeltaLSN=number_of(chain[1]) * SEGMENT + 40)
    metadata = {
        "start_time": day(number), "finish_time": day(number + 0.5), "start_lsn": start, "finish_lsn": finish,
        "is_permanent": False, "user_data": {"n": [number], "kind": "x"} if number < 16 else "twin",
    }
    archive.put(f"{BACKUPS}{name}/tar_partitions/part_001.tar.br", b"x" * 1000)
    archive.put(f"{BACKUPS}{name}/metadata.json", json.dumps(metadata).encode())
    archive.put(sentinel_key(name), json.dumps(sentinel).encode())
    finished = (EPOCH + timedelta(days=number + 0.5)).timestamp()
    os.utime(archive.path / sentinel_key(name), (finished, finished))
    vouch_for(archive, name)


@pytest.fixture(autouse=True)
def history(archive):
    for number in range(1, 23):
        archive.put(f"wal_005/{segment(number)}.{('lz4', 'br', 'lzma')[number % 3]}", b"wal")
    archive.put(f"wal_005/{segment(2)}.00000028.backup.lz4", b"label")
    archive.put(f"{BACKUPS}{FAILED}/tar_partitions/part_001.tar.br", b"x")
    for name in ALL:
        put_backup(archive, name)


def segments(archive):
    return sorted({int(key[16:32], 16) for key in archive.list("wal_005/") if "history" not in key})


def shared_objects(archive):
    return [key for key in archive.list() if not key.startswith("wal-c/")]


def permanent(walc):
    rows = walc("backup-list", "--detail", "--json").json
    return [row["backup_name"] for row in rows if row["is_permanent"]]


FORMS = [
    ("retain 3", ALL[5:], 12),
    ("retain 9", ALL, 1),
    ("retain FULL 3", ALL[2:], 6),
    ("retain FIND_FULL 1", [D, E], 16),
    ("retain FIND_FULL 4", ALL[2:], 6),
    (f"retain FULL 1 --after {day(11)}", ALL[5:], 12),
    (f"retain 2 -a {B}", ALL[2:], 6),
    (f"before {C}", ALL[5:], 12),
    (f"before FIND_FULL {B2[:29]}", ALL[2:], 6),
    (f"before {day(12.25)}", ALL[5:], 12),
    (f"before {day(12.25)} --use-sentinel-time", [D, E], 16),
    (f"before FIND_FULL {day(7)}", ALL[2:], 6),
    (f"before {day(30)}", ALL, 1),
    (f"target {B1}", [A, A1, B, C, D, E], 1),
    (f"target FIND_FULL {B2}", [A, A1, C, D, E], 1),
    ('target --target-user-data {"kind":"x","n":[4.0]}', [A, *ALL[2:]], 1),
    ('target FIND_FULL --target-user-data {"kind":"x","n":[4]}', ALL[2:], 1),
    ("garbage", ALL, 2),
    ("garbage ARCHIVES", ALL, 2),
    ("garbage BACKUPS", ALL, 1),
]


@pytest.mark.parametrize("form, kept, first_segment", FORMS)
def test_each_form_does_what_its_dry_run_showed(walc, archive, form, kept, first_segment):
    before = archive.sizes()
    plan = walc("delete", *form.split(), "--json").json
    assert archive.sizes() == before and not plan["deleted"]
    assert walc("delete", *form.split(), "--json", "--confirm").json == {**plan, "deleted": True}
    assert backup_names(walc) == kept == [row["backup_name"] for row in plan["backups"] if row["keep"]]
    assert segments(archive) == list(range(first_segment, 23))
    gone = before.keys() - archive.sizes().keys()
    assert plan["size"] == sum(before[key] for key in gone if "sentinel" not in key and FINDINGS not in key)
    folders = {path.name for path in (archive.path / BACKUPS).iterdir() if path.is_dir()}
    assert folders == {*kept, FAILED} - set(plan["leftovers"])


@pytest.mark.may_skip
@pytest.mark.skipif(not WAL_G, reason="WAL_G names no binary")
@pytest.mark.parametrize("form", ["target LATEST", *(form for form, _, _ in FORMS if "sentinel-time" not in form)])
def test_wal_g_leaves_the_same_objects(walc, archive, new_archive, sandbox, form):
    twin = new_archive()
    shutil.copytree(archive.path, twin.path)
    Runner({**sandbox.env, **twin.wal_g_env}, sandbox.path, WAL_G)("delete", *form.split(), "--confirm")
    walc("delete", *form.split(), "--confirm")
    assert shared_objects(archive) == shared_objects(twin)


def test_latest_is_the_newest_backup(walc):
    plan = walc("delete", "target", "LATEST", "--json").json
    assert [row["backup_name"] for row in plan["backups"] if not row["keep"]] == [E]


def test_pieces_of_segments_go_with_their_place_in_the_wal(walc, archive):
    def pieces(number):
        end = number * SEGMENT + 64
        return [
            f"wal-c/partial/00000001-{end:016X}.zst",
            f"wal-c/tails/00000001-00000000-{end:08X}-00000020-0000ABCD.zst",
            f"wal_005/{segment(number)}.partial.lz4",
            f"wal_005/{segment(number)}.json",
        ]

    staying = [*pieces(16), *pieces(23), "wal_005/notes.txt"]
    for key in [*pieces(15), *staying]:
        archive.put(key, b"x")
    walc("delete", "before", D, "--confirm")
    assert set(archive.list()) & {*pieces(15), *staying} == set(staying)


def test_a_slip_deletes_nothing(walc, archive):
    before = archive.sizes()
    for words, complaint in [
        (["retain", "1"], "FIND_FULL"),
        (["retain", "0"], "at least one"),
        (["retain", "FULL"], "missing"),
        (["retain", "FUL", "1"], "not FULL or FIND_FULL"),
        (["retain", "FULL", "1", "--after", "base_9"], "no backup named"),
        (["before", B1], "is incremental"),
        (["before", "FULL", B], "not FIND_FULL"),
        (["before", "base_0"], "8 backups"),
        (["before", ""], "no backup named"),
        (["before", "2999-01-01T00:00:00Z"], "future"),
        (["before", "last thursday-ish"], "neither a backup's name nor a time"),
        (["target"], "either"),
        (["target", "base_0"], "no backup named"),
        (["target", "--target-user-data", "twin"], "not JSON"),
        (["target", "--target-user-data", '"twin"'], f"{D}, {E}"),
        (["target", "--target-user-data", "{}"], "no backup has"),
        (["garbage", "WAL"], "not ARCHIVES or BACKUPS"),
        (["everything", "PLEASE"], "not FORCE"),
        (["garbage", "--archive", archive.url + "-typo"], "there is no archive"),
        ([], "delete retain"),
    ]:
        assert complaint in walc("delete", *words, "--confirm", expect=1).stderr
        assert archive.sizes() == before
    assert not os.path.exists(archive.url + "-typo")


def test_a_mark_holds_a_chain_on_every_path(walc, archive):
    assert walc("backup-mark", B1, "--json").json["backups"] == [B, B1] == permanent(walc)
    assert json.loads(archive.get(f"{BACKUPS}{B1}/metadata.json"))["user_data"]["n"] == [8]
    assert B1 in walc("backup-mark", "-i", B, expect=1).stderr
    for form in (f"target {B}", f"target FIND_FULL {B2}", "everything"):
        assert "is permanent" in walc("delete", *form.split(), "--confirm", expect=1).stderr

    # A mark on the incremental alone is enough.
    archive.put(f"{BACKUPS}{B}/metadata.json", b'{"is_permanent": false}')
    walc("delete", "retain", "FULL", "1", "--confirm")
    assert sorted(backup_names(walc)) == [B, B1, D, E] and segments(archive) == [6, 8, *range(16, 23)]

    walc("backup-mark", "--impermanent", B1)
    walc("backup-mark", "LATEST")
    walc("delete", "before", D, "--confirm")
    assert backup_names(walc) == [D, E] == permanent(walc)
    archive.put(f"wal_005/{segment(3)}.lz4", b"wal")
    assert walc("delete", "garbage", "--confirm", "--json").json["wal_objects"] == 0
    walc("delete", "garbage", "--without-backup-check", "--confirm")
    assert segments(archive) == [16, 20, 21, 22]

    archive.put("other/wal_005/file", b"another cluster's")
    assert walc("delete", "everything", "FORCE", "--json").json["objects"] == len(archive.list()) - 1
    walc("delete", "everything", "FORCE", "--confirm")
    assert archive.list() == ["other/wal_005/file"]


def test_doubt_deletes_nothing(walc, archive):
    archive.put(f"{BACKUPS}{A1}/metadata.json", b"{")
    for name in (B1, C):
        archive.put(sentinel_key(name), b'{"LSN":')
    before = archive.sizes()
    for form in ("retain FULL 1", f"before {D}", "garbage", f"target {B}"):
        assert f"delete target {B1}" in walc("delete", *form.split(), "--confirm", expect=1).stderr
    assert archive.sizes() == before
    walc("delete", "target", B1, "--confirm")
    walc("delete", "target", C, "--confirm")

    assert "may be permanent" in walc("delete", "retain", "FULL", "1", "--confirm").stderr
    assert backup_names(walc) == [A, A1, D, E]
    walc("backup-mark", "-i", A1)

    archive.put("wal_005/00000002.history.zst", b"damaged")
    assert "cannot tell which WAL" in walc("delete", "garbage", "--confirm", expect=1).stderr
    walc("delete", "target", A, "--confirm")
    assert "no backup that can be restored" in walc("delete", "target", D, "--confirm", expect=1).stderr
    assert backup_names(walc) == [D, E]


def test_backups_of_two_clusters_are_not_weighed_against_each_other(walc, archive):
    """WAL-G let a new cluster write here, whose one backup has the lowest position."""
    archive.delete(sentinel_key(A1))
    edit_json(archive, sentinel_key(A), lambda sentinel: sentinel.update(SystemIdentifier=8, FinishTime=day(30)))
    before = archive.sizes()
    for words in ("expire --keep-full=1", "delete retain FULL 1", f"delete before {D}", "delete garbage"):
        assert "of different clusters" in walc(*words.split(), "--confirm", expect=1).stderr
    assert archive.sizes() == before
    assert "of different clusters" in walc("backup-fetch", "unused", "LATEST", expect=1).stderr
    for name in (B, C, D):
        walc("delete", "target", name, "--confirm")
    walc("expire", "--keep-full=1", "--confirm")
    assert backup_names(walc) == [A]


def test_what_cannot_be_restored_does_not_count(walc, archive):
    archive.delete(f"{BACKUPS}{D}/tar_partitions/part_001.tar.br")
    archive.delete(f"wal_005/{segment(12)}.lz4")
    result = walc("delete", "retain", "FULL", "1", "--confirm")
    assert backup_names(walc) == ALL[2:]
    assert all(flaw in result.stdout for flaw in ("lacks its WAL", "objects are missing", "chain is broken"))
    archive.delete(sentinel_key(B))
    assert "no backup can be restored" in walc("delete", "garbage", "--confirm", expect=1).stderr


def test_a_backup_that_wal_g_may_be_running_keeps_its_parent_and_wal(walc, archive):
    part = f"{BACKUPS}{name_of(22, 8)}/tar_partitions/part_001.tar.br"
    archive.put(part, b"x")
    walc("delete", "retain", "FULL", "1", "--confirm")
    assert part in archive and backup_names(walc) == [B, B1, D, E] and segments(archive) == [6, *range(8, 23)]
    os.utime(archive.path / part, (EPOCH.timestamp(), EPOCH.timestamp()))
    walc("delete", "retain", "FULL", "1", "--confirm")
    assert part not in archive and backup_names(walc) == [D, E]
