"""`backup-push --with-wal` needs no archiver."""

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


def test_a_server_without_wal_senders_is_told_so(clusters, walc, archive):
    cluster = clusters.new(max_wal_senders=0).start()
    said = walc("backup-push", cluster.data, "--with-wal", on=cluster, expect=1).stderr
    assert "max_wal_senders" in said and not archive.list("basebackups_005/")
