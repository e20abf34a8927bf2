"""Retention keeps every primary's way back, whichever has the newest backup or the highest timeline."""

import pytest

from support.backups import add_rows, back_up, backup_names, lose
from support.waiting import wait_until

FORMS = ["expire --keep-full=1", "expire --keep-daily=1 --keep-wal=1s", "delete retain FULL 1", "delete garbage"]


def recovered(clusters, walc, timeline):
    copy = clusters.restore(walc, "--as-copy", "--timeline", timeline)
    found = copy.fingerprint()
    copy.destroy()
    return found


def test_both_sides_of_a_split_stay_until_it_is_resolved(primary, clusters, walc, workdir):
    base = back_up(walc, add_rows(primary))
    stray = clusters.stray(walc)
    of_stray = back_up(walc, add_rows(stray, "of_stray"))
    for _ in range(2):
        add_rows(primary).archive_wal()
    sides = {1: lose(primary), 2: lose(stray)}
    for form in [*FORMS, f"delete before {of_stray}"]:
        assert "keeping every side" in walc(*form.split(), "--confirm").stderr
    assert "no backup would lead" in walc("delete", "target", base, "--confirm", expect=1).stderr
    for words in (["delete", "target", "LATEST", "--confirm"], ["backup-mark", "LATEST"],
                  ["backup-fetch", workdir / "fetched", "LATEST"]):
        assert "split" in walc(*words, expect=1).stderr
    assert {timeline: recovered(clusters, walc, timeline) for timeline in sides} == sides

    walc("resolve", "--keep", 1)
    assert walc("backup-fetch", workdir / "fetched", "LATEST", "--json").json["backup_name"] == base
    walc("delete", "target", of_stray, "--confirm")
    walc("expire", "--keep-full=1", "--confirm")
    assert clusters.restore(walc).fingerprint() == sides[1]


def test_another_backup_closes_no_split(primary, clusters, walc):
    back_up(walc, add_rows(primary))
    stray = clusters.stray(walc)
    add_rows(stray, "of_stray").archive_wal()
    add_rows(primary).archive_wal()
    newest = [back_up(walc, server) for server in (primary, stray, primary, stray, stray)]
    sides = {1: lose(primary), 2: lose(stray)}
    for _ in range(2):
        assert "keeping every side" in walc("expire", "--keep-full=1", "--confirm").stderr
    assert set(backup_names(walc)) == {newest[2], newest[4]}
    assert {timeline: recovered(clusters, walc, timeline) for timeline in sides} == sides


@pytest.mark.parametrize("is_alive", [True, False])
def test_an_idle_primary_keeps_its_backup_for_as_long_as_it_lives(clusters, walc, is_alive):
    walc = walc.with_env(WALC_WORKER="on")
    primary = clusters.new("primary", wal_segsize=1, autovacuum=False).archive_with(walc).start()
    base = back_up(walc, add_rows(primary))
    wait_until(lambda: primary.residents("wal-c watcher"), "the watcher")
    if not is_alive:
        primary.stop()
        wait_until(lambda: not primary.residents("wal-c watcher"), "the watcher to give the term up")
    back_up(walc, clusters.stray(walc))
    walc("expire", "--keep-full=1", "--confirm")
    assert (base in backup_names(walc)) == is_alive
    if is_alive:
        expected = lose(add_rows(primary))
        assert recovered(clusters, walc, 1) == expected
