"""`drill` passes what restores, fails what does not, and leaves nothing behind."""

import signal

import pytest

from support.backups import BACKUPS, add_rows, back_up, file_of, overwrite
from support.marks import on_all_versions, on_s3
from support.processes import is_alive
from support.waiting import wait_until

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
    assert result["download_seconds"] > 0 and result["replay_seconds"] > 0
    # Every commit is in the archive.
    assert result["seconds_at_risk"] == 0
    assert walc("status", "--json").json["last_drill"] == result
    added = set(archive.list()) - set(before) - set(archive.list("wal-c/findings/sound-"))
    assert added == {"wal-c/last-drill.json"}
    assert sorted(location.rglob("*")) == files
    assert not cluster.sql("SELECT FROM pg_extension WHERE extname = 'amcheck'")

    index = file_of(cluster, "t_pkey")
    cluster.stop()
    overwrite(index, 8192 + 8100, bytes(60))
    back_up(walc, cluster.start())
    assert "amcheck" in drill(expect=1).stderr
    assert "FAILED" in walc("status").stdout


@on_s3
@pytest.mark.thorough
def test_targets_checks_and_damage(cluster, walc, archive, drill):
    name = back_up(walc, cluster)
    add_rows(cluster).archive_wal()
    assert "The drill passed" in drill("--to-consistent", "--check", "SELECT count(*) = 1000 FROM t").stdout
    assert "LSN" in drill("--random", "--json").json["target"]
    assert "passed" in walc("status").stdout
    assert "--random" in drill("--random", "--to-consistent", expect=1).stderr
    assert "comma" in walc("drill", "--scratch", "/a,b", expect=1).stderr
    for query, words in [("SELECT count(*) = 1000 FROM t", "it gave false"), ("TABLE nowhere", "does not exist")]:
        result = drill("--json", "--check", query, expect=1).json
        assert not result["ok"] and words in result["error"]

    part = f"{BACKUPS}{name}/tar_partitions/part_001.tar.zst"
    archive.put(part, archive.get(part)[:-9] + bytes(9))
    drill(expect=1)
    assert part in walc("status", "--json").json["last_drill"]["error"]


def test_the_habits_of_production_neither_alarm_nor_escape(cluster, walc, drill, workdir):
    outside, fired = workdir / "outside.conf", workdir / "fired"
    with open(cluster.data / "postgresql.conf", "a") as file:
        file.write(f"include_if_exists '{outside}'\n")
    cluster.configure(max_prepared_transactions=1, max_connections=8).restart()
    cluster.sql("CREATE DATABASE shop")
    cluster.sql(
        "CREATE TABLE orders AS SELECT generate_series(1, 50000) AS id", "CREATE INDEX ON orders (id)",
        "CREATE EXTENSION amcheck VERSION '1.0'",
        "CREATE FUNCTION tell() RETURNS event_trigger LANGUAGE plpgsql"
        f" AS $$BEGIN COPY (SELECT) TO '{fired}'; END$$",
        "CREATE EVENT TRIGGER tell ON ddl_command_start EXECUTE FUNCTION tell()",
        "BEGIN; LOCK orders; PREPARE TRANSACTION 'it''s open'",
        "ALTER DATABASE shop SET default_transaction_read_only = on",
        "ALTER DATABASE shop SET lock_timeout = '1ms'",
        db="shop",
    )
    cluster.sql("ALTER DATABASE shop SET statement_timeout = '5ms'")
    back_up(walc, cluster)
    (pid_file := workdir / "production.pid").write_text("1")
    outside.write_text(f"external_pid_file = '{pid_file}'\n")

    drill("-d", f"host={cluster.socket_dir} port={cluster.port} dbname=shop", "--jobs=16", "--memory=256MB",
          "--check", "SELECT count(*) = 50000 FROM orders", env={"PGTARGETSESSIONATTRS": "read-only"})
    assert pid_file.read_text() == "1" and not fired.exists()


def test_damage_is_found_in_other_indexes_even_if_production_ignores_it(clusters, walc, drill):
    cluster = add_rows(clusters.new(wal_segsize=1).archive_with(walc).start())
    cluster.sql("CREATE INDEX hashed ON t USING hash (body)")
    index = file_of(cluster, "hashed")
    cluster.configure(ignore_checksum_failure=True).stop()
    overwrite(index, 8192 + 4000, b"rot")
    back_up(walc, cluster.start(), expect=3)
    assert "invalid page" in drill(expect=1).stderr


@pytest.mark.thorough
def test_failures_are_explained_and_recorded_but_slips_and_interruptions_are_not(cluster, walc, drill, workdir):
    def last():
        return walc("status", "--json").json["last_drill"]

    back_up(walc, cluster)
    walc("drill", "--scratch", workdir / "absent", expect=1)
    drill("--to-name", "absent", expect=1)
    (scratch := workdir / "scratch").mkdir()
    job = walc.start("drill", "--scratch", scratch, "--pg-bin", cluster.postgres.bin, "--check", "SELECT pg_sleep(999)")
    wait_until(lambda: "checking every" in job.stderr or not job.running, "the checks")
    server = int(next(scratch.glob("*/data/postmaster.pid")).read_text().split()[0])
    job.signal(signal.SIGINT)
    job.wait(130)
    assert not is_alive(server) and not list(scratch.iterdir()) and last() is None

    assert "is empty" in drill("--check", "", expect=1).stderr
    assert "cannot be used" in drill("--check", "COPY t TO STDOUT", expect=1).stderr
    back_up(walc, cluster.configure(shared_preload_libraries="not_installed"))
    assert "--delta" not in drill(expect=1).stderr
    assert "not_installed" in last()["error"]


def test_it_reports_what_a_real_restore_would_meet(cluster, walc, drill):
    # A copy would have neither this log nor this memory.
    with open(cluster.data / "postgresql.auto.conf", "a") as file:
        file.write("log_directory = '/nowhere/logs'\nlogging_collector = on\nshared_buffers = 4TB\n"
                   "unix_socket_group = 'no_such_group'\nunix_socket_permissions = 0770\n")
    back_up(walc, cluster)
    result = drill("--json")
    outcomes = {finding["setting"]: finding["outcome"] for finding in result.json["configuration"]}
    assert outcomes == {"log_directory": "repaired", "shared_buffers": "repaired", "unix_socket_group": "refused"}
    assert result.json["ok"] and "would be refused" in result.stderr
    assert walc("status", "--json").json["last_drill"] == result.json and "would be refused" in walc("status").stdout
    result = drill("--set", "unix_socket_group=")
    assert "log_directory" in result.stdout and "would be refused" not in result.stderr + walc("status").stdout
