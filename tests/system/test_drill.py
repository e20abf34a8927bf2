"""`drill` passes what restores, fails what does not, and leaves nothing behind."""

import pytest

from support.backups import BACKUPS, add_rows, back_up, file_of, overwrite
from support.marks import on_all_versions, on_s3

ISOLATED = """SELECT current_setting('listen_addresses') = '' AND current_setting('archive_mode') = 'off'
    AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type LIKE '%launcher')"""


@pytest.fixture
def cluster(walc, clusters):
    return add_rows(clusters.new(wal_segsize=1, checksums=False).archive_with(walc).start())


@pytest.fixture
def drill(walc, postgres, workdir):
    (scratch := workdir / 'a "b"').mkdir()

    def run(*options, **how):
        result = walc("drill", "--scratch", scratch, "--pg-bin", postgres.bin, *options, **how)
        assert not list(scratch.iterdir())
        return result

    return run


@on_all_versions
def test_it_passes_beside_its_source_and_then_finds_a_damaged_index(cluster, walc, archive, drill):
    location = cluster.create_tablespace("other")
    name = back_up(walc, add_rows(cluster, "apart", options="TABLESPACE other"))
    add_rows(cluster).archive_wal()
    assert walc("status", "--json").json["last_drill"] is None
    before, files = archive.sizes(), sorted(location.rglob("*"))

    result = drill("--json", "--check", "SELECT count(*) = 2000 FROM t", "--check", ISOLATED, on=cluster).json
    assert (result["ok"], result["backup_name"]) == (True, name)
    assert result["download_seconds"] > 0 and result["replay_seconds"] > 0 and result["seconds_at_risk"] >= 0
    assert walc("status", "--json").json["last_drill"] == result
    assert set(archive.list()) - set(before) == {"wal-c/last-drill.json"}
    assert sorted(location.rglob("*")) == files
    assert not cluster.sql("SELECT FROM pg_extension WHERE extname = 'amcheck'")

    index = file_of(cluster, "t_pkey")
    cluster.stop()
    overwrite(index, 8192 + 8100, bytes(60))
    back_up(walc, cluster.start())
    assert "amcheck" in drill(expect=1).stderr
    assert "FAILED" in walc("status").stdout


@on_s3
def test_targets_checks_and_damage(cluster, walc, archive, drill):
    name = back_up(walc, cluster)
    add_rows(cluster).archive_wal()
    assert "The drill passed" in drill("--to-consistent", "--check", "SELECT count(*) = 1000 FROM t").stdout
    assert "LSN" in drill("--random", "--json").json["target"]
    assert "passed" in walc("status").stdout
    drill("--random", "--to-consistent", expect=1)
    assert "comma" in walc("drill", "--scratch", "/a,b", expect=1).stderr
    for query, words in [("SELECT count(*) = 1000 FROM t", "it gave false"), ("TABLE nowhere", "does not exist")]:
        result = drill("--json", "--check", query, expect=1).json
        assert not result["ok"] and words in result["error"]

    part = f"{BACKUPS}{name}/tar_partitions/part_001.tar.zst"
    archive.put(part, archive.get(part)[:-9] + bytes(9))
    drill(expect=1)
    assert part in walc("status", "--json").json["last_drill"]["error"]
