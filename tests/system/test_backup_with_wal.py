"""`backup-push --with-wal` needs no archiver."""

import pytest

from support.archive import wal_key
from support.backups import add_rows, back_up
from support.marks import on_all_versions, on_s3
from support.waiting import wait_until


def restore_to_its_end(clusters, walc, name):
    restored = clusters.restore(walc, "--backup", name, "--to-consistent")
    restored.assert_intact()
    return restored


@on_all_versions
def test_a_server_that_does_not_archive(clusters, walc):
    cluster = add_rows(clusters.new(wal_segsize=1, archive_mode="off").start())
    assert "--with-wal" in walc("backup-push", cluster.data, on=cluster, expect=1).stderr
    first, before = back_up(walc, cluster, "--with-wal"), cluster.fingerprint()
    add_rows(cluster, rows=100000)
    second = walc("backup-push", "--with-wal", "--incremental", "--json", on=cluster).json
    expected = cluster.fingerprint()
    assert second["parent"] == first
    wait_until(lambda: not cluster.sql("SELECT FROM pg_replication_slots"), "the slot to go")
    cluster.destroy()

    walc("verify")
    assert restore_to_its_end(clusters, walc, first).fingerprint() == before
    assert clusters.restore(walc).fingerprint() == expected


@on_s3
@pytest.mark.thorough
def test_an_archiver_that_is_behind_catches_up_over_the_same_segments(clusters, walc):
    cluster = clusters.new(wal_segsize=1).archive_with(walc).configure(archive_command="false").start().fill()
    with cluster.load():
        name = back_up(walc, cluster, "--with-wal", "--validate")
    restore_to_its_end(clusters, walc, name).destroy()

    cluster.archive_with(walc).archive_wal()
    expected = cluster.fingerprint()
    cluster.destroy()
    walc("verify")
    assert clusters.restore(walc).fingerprint() == expected


def test_a_standby_of_an_idle_primary(clusters, walc, archive):
    primary = add_rows(clusters.new().archive_with(walc).start())
    standby = clusters.standby_of(primary)
    add_rows(primary).sql("CHECKPOINT")
    standby.catch_up_with(primary)
    expected = standby.fingerprint()
    name = back_up(walc, standby, "--with-wal", "--validate")
    [tail] = archive.list("wal-c/tails/")
    assert restore_to_its_end(clusters, walc, name).fingerprint() == expected

    sound = archive.get(tail)
    archive.put(tail, sound[:100] + bytes(8) + sound[108:])
    report = walc("verify", "--json", expect=3).json
    assert ([damage["object"] for damage in report["damage"]], report["lost_backups"]) == ([tail], [name])
    archive.put(tail, sound)

    add_rows(primary).archive_wal()
    expected = primary.fingerprint()
    assert clusters.restore(walc, "--as-copy").fingerprint() == expected

    add_rows(primary).archive_wal()
    walc("expire", "--keep-full=1", "--confirm")
    archive.delete(wal_key(name[5:]))
    report = walc("verify", "--quick", "--json", expect=3).json
    assert ([damage["object"] for damage in report["damage"]], report["lost_backups"]) == ([wal_key(name[5:])], [])


def test_a_merge_does_not_pass_another_full_off_as_its_own(clusters, walc):
    primary = add_rows(clusters.new().start())
    standby = clusters.standby_of(primary)
    names = []
    for kind in ("--full", "--incremental", "--full"):
        if kind == "--incremental":
            primary.switch_wal()
        add_rows(primary).sql("CHECKPOINT")
        standby.catch_up_with(primary)
        standby.sql("CHECKPOINT")
        names.append(back_up(walc, standby, "--with-wal", kind))
    assert f"would be {names[2]}" in walc("merge", names[1], expect=1).stderr


@pytest.mark.parametrize("source", ["primary", "standby"])
def test_the_wal_that_deleted_backups_leave_is_no_gap(clusters, walc, source):
    primary = clusters.new(wal_segsize=1, archive_mode="off", wal_keep_size="64MB").start()
    server = clusters.standby_of(primary) if source == "standby" else primary
    names = []
    for _ in range(4):
        add_rows(primary, rows=20000).sql("CHECKPOINT")
        primary.switch_wal()
        add_rows(primary, rows=1)
        if server is not primary:
            server.catch_up_with(primary)
            server.sql("CHECKPOINT")
        names.append(back_up(walc, server, "--with-wal"))
    for name in names[1:3]:
        walc("delete", "target", name, "--confirm")
    walc("verify")


def test_a_server_without_wal_senders_is_told_so(clusters, walc, archive):
    cluster = clusters.new(max_wal_senders=0).start()
    said = walc("backup-push", cluster.data, "--with-wal", on=cluster, expect=1).stderr
    assert "max_wal_senders" in said and not archive.list("basebackups_005/")
