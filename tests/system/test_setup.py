"""`init` and `check`, and the hook commands that `init` and `restore` write."""

import re
import shutil

import pytest

from support.archive import unzstd, wal_key
from support.backups import add_rows, back_up, lose
from support.marks import on_all_versions, on_both_stores, on_s3
from support.ports import free_port
from support.processes import proc_file
from support.runner import Runner


@pytest.fixture
def fresh(clusters):
    """A running server that knows nothing of wal-c."""
    return clusters.new("fresh").start()


@pytest.fixture
def settings_file(sandbox):
    return sandbox.home / ".config/wal-c/wal-c.conf"


def findings(walc, cluster):
    result = walc("check", "--json", on=cluster).json
    return result, {step["step"]: step["status"] for step in result["steps"]}


@on_all_versions
def test_init_then_check_then_backup_need_no_other_settings(clusters, bare_walc, archive, settings_file):
    cluster = clusters.new(wal_level="minimal", max_wal_senders=0).start()
    report = bare_walc("init", "--archive", archive.url, on=cluster).stdout
    assert "A restart is needed" in report and f"Keep a copy of {settings_file} off this node" in report
    assert settings_file.stat().st_mode & 0o777 == 0o600
    assert "restart the server" in bare_walc("check", on=cluster, expect=1).stderr

    assert cluster.restart().value("SHOW archive_timeout") == "1min"
    report = bare_walc("check", env={"PGHOST": None}).stdout
    assert wal_key(re.search(r"the server archived (\w{24})", report)[1]) in archive
    assert "loses at most the last" in report and "pg_wal lasts about" in report
    assert "No restart is needed" in bare_walc("init", on=cluster).stdout
    back_up(bare_walc, add_rows(cluster))
    expected = lose(cluster)
    assert clusters.restore(bare_walc).fingerprint() == expected


def test_init_says_where_the_retention_policy_goes(fresh, walc, bare_walc):
    assert "wal-c policy --keep-window 14d" in walc("init", on=fresh).stdout
    assert findings(bare_walc, fresh.restart())[1]["retention"] == "warning"
    assert "retention" not in walc("init", "--keep-window", "14d", on=fresh).stdout
    assert findings(bare_walc, fresh)[1]["retention"] == "ok"


def test_init_keeps_the_servers_own_timeout_unless_told(clusters, walc):
    cluster = clusters.new(archive_timeout="5min", archive_mode="always").start()
    result = walc("init", "--json", on=cluster).json
    assert (result["archive_timeout"], result["needs_restart"]) == (300, False)
    walc("init", "--archive-timeout", "90s", on=cluster)
    assert (cluster.value("SHOW archive_timeout"), cluster.value("SHOW archive_mode")) == ("90s", "always")


@pytest.mark.parametrize("command", ["cp %p /backups/%f", "wal-c wal-push %p && cp %p /backups/%f"])
def test_init_replaces_another_archiver_only_by_force(fresh, walc, settings_file, command):
    fresh.configure(archive_command=command)
    assert "--force" in walc("init", on=fresh, expect=1).stderr
    assert not settings_file.exists()
    assert f"Replaced {command}" in walc("init", "--force", on=fresh).stdout


def test_init_does_not_redirect_another_cluster(fresh, clusters, walc, new_archive, settings_file, workdir):
    walc("init", on=fresh)
    before = settings_file.read_text()
    second = clusters.new(own_identity=True).start()
    assert "another cluster" in walc("init", on=second, expect=1).stderr
    elsewhere = walc.using(new_archive())
    assert "--config" in elsewhere("init", "--config", settings_file, on=second, expect=1).stderr
    elsewhere("init", "--config", workdir / "second.conf", on=second)
    assert settings_file.read_text() == before


@on_s3
def test_init_changes_nothing_if_the_store_refuses(fresh, walc, settings_file):
    before = (fresh.data / "postgresql.auto.conf").read_text()
    walc("init", on=fresh, env={"AWS_SECRET_ACCESS_KEY": "wrong"}, expect=1)
    assert not settings_file.exists() and (fresh.data / "postgresql.auto.conf").read_text() == before


def test_init_notices_settings_that_it_cannot_change(clusters, walc):
    cluster = clusters.new()
    cluster.tool("pg_ctl", "start", "-D", cluster.data, "-l", cluster.log_path, "-o", "-c archive_mode=off")
    assert "command line sets archive_mode" in walc("init", on=cluster, expect=1).stderr
    inside = walc("init", "--archive", cluster.data / "archive", "--force", on=cluster, expect=1)
    assert "inside the data directory" in inside.stderr


def test_odd_paths_stay_text_in_every_command_line(fresh, clusters, bare_walc, postgres, workdir):
    odd = workdir / "it's \"odd\" $HOME `id` %p 100% \\ #;é"
    odd.mkdir()
    program = Runner(bare_walc.env, workdir, shutil.copy(bare_walc.binary, odd))
    config = ("--config", odd / "my settings")
    program("init", *config, "--archive", odd / "archive", on=fresh)
    program("init", *config, on=fresh.restart())
    program("check", *config, on=fresh)
    back_up(program, add_rows(fresh), *config)
    expected = lose(add_rows(fresh))

    start = ("--start", "--pg-bin", postgres.bin, "--listen-port", free_port())
    program("restore", odd / "data", *config, *start)
    restored = clusters.adopt(odd / "data")
    assert restored.fingerprint() == expected
    assert (odd / "archive" / wal_key(restored.archive_wal())).exists()


@on_s3
def test_secrets_stay_in_their_private_files(fresh, clusters, walc, archive, postgres, sandbox, workdir):
    secret = archive.minio.secret_key
    config = ("--config", fresh.data / "archive.conf", "--log-level", "debug")
    results = [walc("init", *config, on=fresh)]
    add_rows(fresh.restart())
    results += [walc(*words, *config, on=fresh) for words in (
        ["check"], ["check", "--settings"], ["check", "--settings", "--json"], ["backup-push", fresh.data])]
    results.append(walc("restore", workdir / "copy", "--as-copy", "--start", "--pg-bin", postgres.bin,
                        "--listen-port", free_port(), *config))
    copy = clusters.adopt(workdir / "copy")
    assert copy.fingerprint() == fresh.fingerprint()

    texts = [result.stdout + result.stderr for result in results] + [fresh.log, copy.log]
    texts += [proc_file(pid, "cmdline") for pid in sandbox.pids()] + [proc_file(copy.pid, "environ")]
    assert not [text for text in texts if secret in text]
    for key in archive.list():
        content = archive.get(key)
        assert secret.encode() not in (unzstd(content) if key.endswith(".zst") else content), key
    holders = [path for path in [*fresh.data.iterdir(), *copy.data.iterdir()]
               if path.is_file() and secret.encode() in path.read_bytes()]
    assert holders == [fresh.data / "archive.conf"]
    assert [path.stat().st_mode & 0o077 for path in holders] == [0]


@on_both_stores
def test_check_warns_until_there_is_a_backup_and_a_timeout(cluster, walc, archive):
    result, status = findings(walc, cluster)
    assert (status["backups"], status["at risk"], result["seconds_at_risk"]) == ("warning", "warning", None)
    back_up(walc, cluster.configure(archive_timeout=300))
    result, status = findings(walc, cluster)
    assert (status["backups"], status["at risk"], result["seconds_at_risk"]) == ("ok", "ok", 300)
    assert result["pg_wal_lasts_seconds"] > 0 and archive.list("wal-c/check") == []


def test_check_finds_a_gap_since_the_backup(cluster, walc, archive):
    back_up(walc, cluster)
    archive.delete(wal_key(cluster.archive_wal()))
    for _ in range(20):
        cluster.switch_wal()
    assert "has a gap" in walc("check", on=cluster, expect=1).stderr


@pytest.mark.parametrize("command, advice", [("true", "does nothing"), ("false", "is failing")])
def test_check_finds_an_archiver_that_does_not_deliver(cluster, walc, command, advice):
    cluster.configure(archive_command=command)
    timeout = "1s" if command == "false" else "1min"
    result = walc("check", "--json", "--wal-timeout", timeout, on=cluster, expect=1)
    assert advice in result.stderr and result.json["ok"] is False


def test_check_on_a_standby_or_without_a_server_does_what_it_can(cluster, clusters, walc):
    assert findings(walc, clusters.standby_of(cluster))[1]["archiving"] == "warning"
    assert "can be written" in walc("check", "--store-only").stdout
    assert "connect to PostgreSQL" in walc("check", "-p", free_port(), expect=1).stderr
