"""Deleting is the way out of a full disk or bucket, so it must need no room."""

import contextlib

import pytest

from support.backups import BACKUPS, Gate, add_rows, back_up, backup_names, lose, sentinel_key
from support.fault_proxy import FaultProxy, error
from support.findings import first_part, flip
from support.marks import on_both_stores, on_s3
from support.recovery import create_branch

NO_ROOM = error(507, "XMinioStorageFull")


@contextlib.contextmanager
def full(walc, archive, until=None):
    if hasattr(archive, "path"):
        yield walc.with_library("full_disk.c").with_env(FULL_DISK=archive.path, FULL_UNTIL=until)
        return
    with FaultProxy(archive.minio) as proxy:
        proxy.on("PUT", ".", NO_ROOM)
        yield walc.using(archive.via(proxy.endpoint))


@on_both_stores
def test_every_form_of_deleting_needs_no_room(primary, clusters, walc, archive):
    names = [back_up(walc, add_rows(primary)) for _ in range(5)]
    expected = lose(add_rows(primary))
    leftover = f"{BACKUPS}base_{'1':0>8}{'1':0>16}/index/relations.zst"
    archive.put(leftover, b"of a backup that failed")
    with full(walc, archive) as cramped:
        cramped("delete", "garbage", "--confirm")
        assert leftover not in archive
        forms = f"delete target {names[0]}", f"delete before {names[2]}", "delete retain FULL 2", "expire --keep-full=1"
        for gone, words in enumerate(forms, 1):
            cramped(*words.split(), "--confirm")
            assert backup_names(walc) == names[gone:]
            assert {key.split("/")[1] for key in archive.list(BACKUPS) if key.count("/") > 1} == set(names[gone:])
        assert archive.list("wal_005/")[0].startswith(f"wal_005/{names[-1][5:]}")
        walc("verify")
        assert clusters.restore(walc, "--as-copy").fingerprint() == expected
        cramped("delete", "everything", "--confirm")
    assert archive.list() == []


def test_what_expired_is_recorded_as_soon_as_there_is_room(primary, walc, archive):
    names = [back_up(walc, add_rows(primary), *options) for options in (["--permanent"], [], [], [])]
    lose(primary)
    with full(walc, archive, until="tar_partitions") as cramped:
        assert "WARNING" not in cramped("expire", "--keep-full=2", "--confirm").stderr
    walc("verify")
    with full(walc, archive) as cramped:
        assert "not recorded" in cramped("expire", "--keep-full=1", "--confirm").stderr
    walc("expire", "--keep-full=1", "--confirm")
    assert backup_names(walc) == [names[0], names[-1]]
    walc("verify")


def test_damage_that_cannot_be_recorded_still_counts(primary, clusters, walc, archive):
    names = [back_up(walc, add_rows(primary)) for _ in range(3)]
    expected = lose(primary)
    flip(archive, first_part(archive, names[2]))
    with full(walc, archive) as cramped:
        cramped("expire", "--keep-full=1", "--confirm")
    assert backup_names(walc) == names[1:]
    assert clusters.restore(walc, "--backup", names[1]).fingerprint() == expected


def test_a_branch_is_deleted_without_room(primary, clusters, walc, archive):
    back_up(walc, add_rows(primary))
    primary.archive_wal()
    lose(add_rows(create_branch(walc, clusters, "dev")))
    with full(walc, archive, until="/dev/wal_005") as cramped:
        cramped("branch", "delete", "dev", "--force", "--confirm")
    assert archive.list("wal-c/branches/") == []
    assert not walc("backup-list", "--detail", "--json").json[0]["is_permanent"]


@on_s3
@pytest.mark.parametrize("code", ["XMinioStorageFull", "QuotaExceeded"])
def test_two_deletions_without_a_lease_do_not_take_both_backups(primary, clusters, walc, archive, code):
    old, new = (back_up(walc, add_rows(primary)) for _ in range(2))
    expected = lose(primary)
    with Gate(walc, archive, "POST", r"\?delete", times=1) as gate:
        gate.on("PUT", "/leases/", error(507 if "Full" in code else 403, code))
        first = gate.reached_by(gate.walc.start("delete", "target", old, "--confirm"))
        gate.walc("delete", "target", new, "--confirm")
        gate.open()
        assert "was to stay" in first.wait(1).stderr
    assert sentinel_key(old) in archive
    assert clusters.restore(walc).fingerprint() == expected
