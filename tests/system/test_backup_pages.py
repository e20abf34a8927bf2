"""Page checksums: damage is named, and nothing else is."""

import re
import shutil

import pytest

from support.backups import PAGE, BackupGate, add_rows, back_up, backup_names, file_of, lose, overwrite
from support.marks import on_s3


@pytest.fixture
def table(cluster):
    """The file of a table that the server has written out and will not touch again."""
    add_rows(cluster, options="WITH (autovacuum_enabled = off)").sql("VACUUM FREEZE t", "CHECKPOINT")
    return file_of(cluster, "t")


def damaged_pages(walc, cluster):
    result = walc("backup-push", cluster.data, "--json", on=cluster, expect=3)
    named = re.findall(r'damaged page: "(.+)", block (\d+)', result.stderr)
    assert result.json["damaged_pages"] == len(named)
    return sorted((cluster.data / path, int(block)) for path, block in named)


def test_heavy_writes_and_zero_pages_raise_no_alarm(cluster, clusters, walc, table):
    overwrite(table, table.stat().st_size, bytes(3 * PAGE))
    with cluster.load(clients=3, rate=3000):
        result = walc("backup-push", cluster.data, "--json", on=cluster)
    assert result.json["damaged_pages"] == 0 and "damaged" not in result.stderr
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


@on_s3
def test_a_torn_page_that_replay_rewrites_raises_no_alarm(cluster, clusters, walc, archive, table):
    old_half = table.read_bytes()[PAGE // 2 : PAGE]
    with BackupGate(walc, archive) as gate:
        job = gate.hold_backup(cluster)
        cluster.sql("DELETE FROM t WHERE id = 1", "CHECKPOINT")
        assert table.read_bytes()[PAGE // 2 : PAGE] != old_half
        overwrite(table, PAGE // 2, old_half)
        gate.open()
        assert "damaged" not in job.wait().stderr
    expected = lose(cluster)
    assert clusters.restore(walc).fingerprint() == expected


def test_a_page_that_is_whole_when_reread_is_stored_whole(cluster, walc, table, workdir):
    tearing = walc.with_library("torn_read.c").with_env(TORN_FILE=table)
    assert "a read was torn" in tearing("backup-push", cluster.data, on=cluster).stderr
    walc("backup-fetch", workdir / "out", "LATEST")
    assert (workdir / "out" / table.relative_to(cluster.data)).read_bytes() == table.read_bytes()


def test_blocks_past_a_gigabyte_count_from_the_relations_start(cluster, walc, table):
    second = table.with_name("99999.1")
    shutil.copy(table, second)
    cluster.stop()
    for action in ("--disable", "--enable"):
        cluster.tool("pg_checksums", action, "--no-sync", "-D", cluster.data)
    assert second.read_bytes() != table.read_bytes()
    back_up(walc, cluster.start())

    # Right in the first file, and so wrong in the second.
    overwrite(second, 2 * PAGE, table.read_bytes()[2 * PAGE : 3 * PAGE])
    assert damaged_pages(walc, cluster) == [(second, 2)]


def test_damage_is_named_and_the_backup_is_kept(cluster, walc, table, workdir):
    overwrite(table, 1 * PAGE + 5000, b"bit rot")
    overwrite(table, 3 * PAGE, bytes(512))  # Passes for a new page by its header.
    overwrite(table, 5 * PAGE, b"\x7f" * 8)  # Passes for one that replay will rewrite.
    assert damaged_pages(walc, cluster) == [(table, 1), (table, 3), (table, 5)]
    assert len(backup_names(walc)) == 1

    assert "3 pages that were already damaged" in walc("backup-fetch", workdir / "out", "LATEST").stderr
    assert (workdir / "out" / table.relative_to(cluster.data)).read_bytes() == table.read_bytes()


def test_damage_in_a_tablespace_is_found(cluster, walc):
    cluster.create_tablespace("far")
    add_rows(cluster, options="TABLESPACE far").sql("VACUUM FREEZE t", "CHECKPOINT")
    overwrite(file_of(cluster, "t"), 5000, b"bit rot")
    assert damaged_pages(walc, cluster) == [(file_of(cluster, "t"), 0)]


@pytest.mark.thorough
def test_a_cluster_without_checksums_raises_no_alarm(clusters, walc):
    cluster = add_rows(clusters.new(checksums=False).archive_with(walc).start())
    assert walc("backup-push", cluster.data, "--json", on=cluster).json["damaged_pages"] == 0


@pytest.mark.parametrize("removal", [("expire", "--keep-full=1"), ("delete", "retain", "FULL", "1")])
@pytest.mark.thorough
def test_the_last_backup_from_before_the_damage_outlives_any_policy(cluster, clusters, walc, table, removal):
    back_up(walc, cluster)
    clean = back_up(walc, cluster)
    overwrite(table, 5000, b"bit rot")
    for _ in range(2):
        damaged_pages(walc, add_rows(cluster, "other"))
        plan = walc(*removal, "--confirm", "--json").json
    assert [(row["keep"], "last-undamaged" in row["reasons"]) for row in plan["backups"]] == [
        (True, True), (False, False), (True, False)]
    assert "HAS DAMAGED PAGES" in walc("status").stdout and "HAS DAMAGED PAGES" in walc(*removal).stdout
    assert [row["damaged_pages"] for row in walc("status", "--json").json["timelines"][0]["backups"]] == [0, 1]
    # The server still has the sound page in its buffers.
    expected = lose(cluster)

    restored = clusters.restore(walc, "--backup", clean)
    assert restored.fingerprint() == expected
    mended = back_up(walc, restored)
    walc(*removal, "--confirm")
    assert backup_names(walc) == [mended]
