"""Retention keeps the chain from which an unfinished directory reads, and nothing more, until its hold is given up."""

import json
import os
import time

import pytest

from support.archive import wal_key
from support.backups import add_rows, back_up, backup_names
from support.recovery import create_branch
from support.unfinished import HOLDS

NAME = "00ab00ab00ab00ab"
YEAR = 366 * 24 * 3600


def store_hold(archive, backup, folder="", **members):
    """As the first release with holds stored it, for a directory on another host."""
    record = {"backup": backup, "home": None, "branch": None, "thin": True, "job": "reads", "seconds": YEAR,
              "expires": "2001-01-01T00:00:00Z", "host": "db9", "data_directory": "/nvme/co\npy", **members}
    archive.put(key := f"{folder}{HOLDS}{NAME}.json", json.dumps(record).encode())
    return key


def expire(walc, *options):
    """{name: reasons} of the backups that stay."""
    result = walc("expire", "--keep-full=1", "--confirm", "--json", *options).json
    return {row["backup_name"]: row["reasons"] for row in result["backups"] if row["keep"]}


def pass_time(cluster):
    """Return a segment that no backup needs to become consistent."""
    return [add_rows(cluster, rows=10).archive_wal() for _ in range(3)][1]


@pytest.fixture
def source(walc, clusters):
    return add_rows(clusters.new(wal_segsize=1).archive_with(walc).start())


def test_a_hold_keeps_its_chain_for_years_against_every_form_and_no_later_wal(source, walc, archive):
    full = back_up(walc, source)
    held = back_up(walc, add_rows(source), "--incremental")
    between = pass_time(source)
    back_up(walc, source)
    key = store_hold(archive, held)
    os.utime(archive.path / key, (time.time() - 3 * YEAR,) * 2)
    newest = back_up(walc, add_rows(source))

    kept = expire(walc)
    assert kept.keys() == {full, held, newest} and (kept[full], kept[held]) == (["parent"], ["held"])
    assert wal_key(between) not in archive
    for form in (["retain", "FULL", "1"], ["before", newest], ["garbage"]):
        walc("delete", *form, "--confirm")
    for form in (["target", held], ["target", full], ["target", "FIND_FULL", held], ["everything"]):
        assert "the thin copy on db9" in walc("delete", *form, "--confirm", expect=1).stderr
    assert backup_names(walc) == [full, held, newest] and key in archive

    for command in (["status"], ["expire", "--keep-full=1"]):
        [shown] = walc(*command, "--json").json["holds"]
        assert shown.pop("last_seen") < time.strftime("%Y")
        assert shown == {"id": NAME, "backup_name": held, "branch": None, "thin": True, "host": "db9",
                         "data_directory": "/nvme/co\npy"}
        text = walc(*command).stdout
        assert f"{NAME}  {held}\n" in text and 'on db9 in "/nvme/co\\x0' in text and "wal-c delete hold" in text

    archive.put(key, b"{")
    last = back_up(walc, add_rows(source))
    assert expire(walc).keys() == {full, held, newest, last}
    archive.delete(key)
    assert expire(walc).keys() == {last}


def test_a_hold_that_lies_in_a_branch_counts_in_the_archive_that_has_the_backup(source, clusters, walc, archive):
    held = back_up(walc, source)
    forked = back_up(walc, add_rows(source))
    add_rows(source).archive_wal()
    branch = create_branch(walc, clusters, "team")
    key = store_hold(archive, held, "wal-c/branches/team/", branch="team")
    branch.stop()
    assert expire(walc).keys() == {held, forked}
    assert [hold["branch"] for hold in walc("status", "--json", "--branch=team").json["holds"]] == ["team"]

    archive.delete(key)
    store_hold(archive, held)
    assert walc("status", "--json", "--branch=team").json["holds"] == []
