"""`status` shows what the archive holds, and its windows are exactly what `restore` accepts."""

import os
from datetime import datetime, timedelta, timezone

from support.archive import wal_key
from support.backups import BACKUPS, back_up, edit_json, sentinel_key
from support.marks import on_both_stores
from support.recovery import create_branch
from support.targets import insert, new_primary, plan, refusal


def shifted(time, microseconds):
    exact = datetime.strptime(time, "%Y-%m-%dT%H:%M:%S.%f%z" if "." in time else "%Y-%m-%dT%H:%M:%S%z")
    return (exact + timedelta(microseconds=microseconds)).isoformat()


@on_both_stores
def test_a_gap_splits_the_window_and_each_end_is_exact(clusters, walc, archive):
    cluster = new_primary(clusters, walc)
    first = back_up(walc, cluster)
    segments = [insert(cluster, n) and cluster.switch_wal() for n in range(4)]
    second = back_up(walc, cluster)
    insert(cluster, 4)
    last = cluster.archive_wal()
    cluster.destroy()
    [whole] = walc("status", "--json").json["timelines"]
    assert (whole["gaps"], len(whole["windows"]), whole["wal"][0]["last_segment"]) == ([], 1, last)

    archive.delete(wal_key(segments[1]))
    archive.delete(wal_key(segments[2]))
    status = walc("status", "--json").json
    [timeline] = status["timelines"]
    assert timeline["gaps"] == [{"first_segment": segments[1], "last_segment": segments[2], "segments": 2}]
    assert status["wal_size"] == sum(archive.sizes("wal_005/").values())
    assert status["backup_size"] == sum(size for key, size in archive.sizes(BACKUPS).items() if ".tar." in key)
    assert status["newest_backup_time"] == timeline["backups"][1]["finish_time"]
    assert len(timeline["windows"]) == 2
    for window, backup in zip(timeline["windows"], (first, second)):
        for end, outwards in (("from", -1), ("to", 1)):
            assert plan(walc, "--to-time", window[f"{end}_time"])["backup_name"] == backup
            assert plan(walc, "--to-lsn", window[f"{end}_lsn"])["backup_name"] == backup
            assert "cannot recover" in refusal(walc, "--to-time", shifted(window[f"{end}_time"], outwards))
    text = walc("status").stdout
    assert f"2 segments missing from {segments[1]}" in text and text.count("recovers from") == 2

    archive.delete(wal_key(second.removeprefix("base_")))
    [timeline] = walc("status", "--json").json["timelines"]
    assert [backup["restorable"] for backup in timeline["backups"]] == [True, False]
    assert "LACKS ITS WAL" in walc("status").stdout


def test_ages_are_the_seconds_since_the_newest_backup_and_wal(clusters, walc, archive):
    cluster = new_primary(clusters, walc)
    name = back_up(walc, cluster)
    cluster.destroy()
    began = datetime.now(timezone.utc).replace(microsecond=0)
    finished, stored = began - timedelta(hours=2), began - timedelta(hours=1)
    edit_json(archive, sentinel_key(name), lambda sentinel: sentinel.update(
        StartTime=f"{finished:%FT%TZ}", FinishTime=f"{finished:%FT%TZ}"))
    for key in archive.list("wal_005/"):
        os.utime(archive.path / key, (stored.timestamp(),) * 2)

    status = walc("status", "--json").json
    elapsed = (datetime.now(timezone.utc) - began).total_seconds()
    assert 7200 <= status["newest_backup_age_seconds"] <= 7200 + elapsed
    assert 3600 <= status["newest_wal_age_seconds"] <= 3600 + elapsed


def test_timelines_and_branches_are_drawn_as_a_tree(clusters, walc):
    cluster = new_primary(clusters, walc)
    back_up(walc, cluster)
    xids = [insert(cluster, n) for n in range(3)]
    cluster.archive_wal()
    cluster.destroy()
    create_branch(walc, clusters, "trial", "--to-xid", xids[0]).destroy()
    clusters.restore(walc, "--to-xid", xids[1], "--take-over").destroy()
    trial_fork, fork = (plan(walc, "--to-xid", xid)["end_lsn"] for xid in xids[:2])

    status = walc("status", "--json").json
    shape = [(t["id"], t["parent"], t["fork_lsn"], len(t["windows"]), t["gaps"]) for t in status["timelines"]]
    assert shape == [(1, None, None, 1, []), (2, 1, fork, 1, [])]
    [branch] = status["branches"]
    [own] = branch["timelines"]
    assert (branch["branch"]["name"], own["fork_lsn"], branch["backup_size"]) == ("trial", trial_fork, 0)
    assert walc("status", "--json", "--branch", "trial").json["timelines"] == [own]
    assert plan(walc, "--branch", "trial", "--to-time", own["windows"][0]["to_time"])["role"] == "copy"

    lines = walc("status").stdout.splitlines()
    headings = [line.partition(" (")[0] for line in lines if "timeline " in line or "branch " in line]
    assert headings == [
        "timeline 1",
        f"+- branch trial, forked at LSN {trial_fork}",
        f"|  `- timeline {own['id']}, forked at LSN {trial_fork}",
        f"timeline 2, forked at LSN {fork}",
    ]


def test_an_archive_without_backups_recovers_nothing(clusters, walc):
    new_primary(clusters, walc).archive_wal()
    status = walc("status", "--json").json
    assert status["newest_backup_time"] is None and status["timelines"][0]["windows"] == []
    assert "recovers nothing" in walc("status").stdout
    assert "holds no backup" in refusal(walc)
