"""Backups taken from another host, through connections alone."""

import json

import pytest

from support.archive import unzstd
from support.backups import BACKUPS, PAGE, add_rows, backup_names, file_of, lose, overwrite, sentinel_key
from support.marks import on_all_versions
from support.remote import add_role, advised_grants, listen_with_tls, over_tls
from support.waiting import wait_until


@on_all_versions
def test_full_and_incremental_backups_restore(clusters, walc, archive, workdir):
    primary = listen_with_tls(clusters.new("primary", wal_segsize=1, autovacuum=False))
    add_role(primary.archive_with(walc).start(), "distant")
    space = primary.create_tablespace("space")
    add_rows(add_rows(primary, rows=20000), "spaced", options="TABLESPACE space")
    if clusters.postgres.major >= 15:
        primary.sql("SET allow_in_place_tablespaces = on", "CREATE TABLESPACE inner_space LOCATION ''")
        add_rows(primary, "inside", options="TABLESPACE inner_space")

    def back_up(*options):
        return walc("backup-push", "--json", *options, env=over_tls(primary, "distant"))

    streamed = back_up("--incremental")
    assert streamed.json["method"] == "full" and "one stream" in streamed.json["reason"]
    at_first = primary.fingerprint()
    oid = primary.value("SELECT oid FROM pg_tablespace WHERE spcname = 'space'")
    parts = archive.list(f"{BACKUPS}{streamed.json['backup_name']}/tar_partitions/")
    assert any(f"\0{oid} {space}\n\0".encode() in unzstd(archive.get(part)) for part in parts), "no tablespace_map"
    primary.sql(*advised_grants(streamed.stderr))
    full = back_up("--incremental").json
    assert full["method"] == "full" and "BASE_BACKUP" in full["reason"]

    add_rows(primary).sql("UPDATE t SET body = '' WHERE id % 4000 = 0")
    by_wal = back_up("--incremental=wal").json
    assert (by_wal["method"], by_wal["parent"]) == ("wal", full["backup_name"])
    assert by_wal["read"] < by_wal["size"] / 4
    add_rows(primary, "spaced").sql("DELETE FROM t WHERE id > 500", "VACUUM t")
    by_scan = back_up("--incremental=scan").json
    assert by_scan["parent"] == by_wal["backup_name"] and by_scan["stored_size"] < full["stored_size"] / 5

    expected = lose(primary)
    first = ["--backup", streamed.json["backup_name"], "--to-consistent", "-T", f"{space}={workdir}/other"]
    for options, content in [(first, at_first), ([], expected)]:
        restored = clusters.restore(walc, *options)
        assert restored.fingerprint() == content
        restored.assert_intact()


def test_the_least_memory_leaves_room_for_uploads(cluster, clusters, walc):
    cluster.fill(2)
    taken = walc("backup-push", "--memory=32MB", "--jobs=64", "--compression=none",
                 env={"PGDATA": cluster.data / "absent", **cluster.connection_env})
    assert "through its connections" in taken.stderr
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


def test_pgdata_is_read_only_if_it_is_the_servers(cluster, clusters, walc, archive, workdir):
    standby = clusters.standby_of(add_rows(cluster))

    def back_up(pgdata, on=None, expect=0):
        address = on.connection_env if on else {"PGHOST": None}
        return walc("backup-push", "--json", env={"PGDATA": pgdata, **address}, expect=expect)

    for server in (None, cluster):
        assert "through its connections" not in back_up(cluster.data, server).stderr
    for other in (standby.data, workdir / "absent"):
        result = back_up(other, on=cluster)
        assert "through its connections" in result.stderr
        assert json.loads(archive.get(sentinel_key(result.json["backup_name"])))["DataDir"] == str(cluster.data)
    standby.stop()
    assert "no server is running" in back_up(standby.data, expect=1).stderr

    # A copy is refused however it is reached.
    copy = clusters.restore(walc, "--as-copy")
    add_role(copy, "plain")
    for role in ("postgres", "plain"):
        assert "is a copy" in walc("backup-push", "-U", role, on=copy, expect=1).stderr


@pytest.mark.thorough
def test_a_standby_on_a_timeline_that_the_archive_lacks(clusters, walc, archive):
    old = add_rows(clusters.new("old", wal_segsize=1).start())
    add_role(old, "plain")
    primary = clusters.standby_of(old, "primary")
    primary.promote()
    standby = clusters.standby_of(primary.archive_with(walc))

    for role in ("plain", "postgres"):
        add_rows(primary).sql("CHECKPOINT")
        standby.catch_up_with(primary)
        job = walc.start("backup-push", "-U", role, "--json", on=standby)
        # A standby cannot finish the segment that its backup ends in.
        wait_until(lambda: "backing up" in job.stderr or not job.running, "the backup to start")
        wait_until(lambda: primary.archive_wal() and not job.running, "the backup to end")
        name = job.wait().json["backup_name"]
        assert json.loads(archive.get(sentinel_key(name)))["WalC"]["FromStandby"]
        assert any("00000002.history" in key for key in archive.list())
        again = walc("backup-push", "-U", role, "--wal-timeout=0", on=standby, expect=(0, 1))
        assert "Nothing has changed" in again.stdout or "already starts" in again.stderr

    names = backup_names(walc)
    expected = lose(primary)
    assert len(names) == 2
    for name in names:
        assert clusters.restore(walc, "--backup", name, "--as-copy").fingerprint() == expected


def test_faults(cluster, walc):
    add_role(add_rows(cluster), "plain")
    table = file_of(cluster, "t")
    cluster.sql("VACUUM FREEZE t")
    cluster.stop()
    overwrite(table, PAGE + 4000, b"rot")
    cluster.configure(autovacuum=False).start()
    for role in ("postgres", "plain"):
        result = walc("backup-push", "-U", role, "--json", on=cluster, expect=3)
        assert result.json["damaged_pages"] == 1 and f'{table.name}", block 1' in result.stderr

    add_role(cluster, "nobody", "")
    assert advised_grants(walc("backup-push", "-U", "nobody", on=cluster, expect=1).stderr)
    cluster.configure(archive_command="true")
    assert "reports WAL segment" in walc("backup-push", on=cluster, expect=1).stderr
    assert len(backup_names(walc)) == 2
