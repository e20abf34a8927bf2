"""What tunes one run, what expires and what is secret do not outlast the command that was given them."""

import socket
from pathlib import Path

import pytest

from support.backups import add_rows, back_up, lose
from support.credential_service import CredentialService
from support.fault_proxy import FaultProxy
from support.hooks import Node
from support.locks import keys_denied, through_profile
from support.marks import on_s3

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
TUNING = {"network-rate-limit": "900MB", "disk-rate-limit": "900MB", "jobs": "3", "upload-connections": "5",
          "download-connections": "5", "memory": "90MB", "log-level": "debug", "log-file": "stderr",
          "wal-timeout": "5min", "stall-timeout": "40s", "retry-timeout": "40s", "max-delayed-wals": "3"}


def saved(path):
    return dict(line.split(" = ", 1) for line in path.read_text().splitlines() if not line.startswith("#"))


def test_flags_that_tune_one_run_are_saved_by_no_command(walc, clusters, workdir):
    cluster = clusters.new(wal_segsize=1, archive_mode="on").start()
    (own := workdir / "own.conf").write_text("jobs = 2\ndisk-rate-limit = 800MB\n")
    walc = walc.with_env(WALC_CONFIG=own, WALG_NETWORK_RATE_LIMIT="700MB", WALC_MEMORY="80MB")
    flags = [f"--{name}={value}" for name, value in TUNING.items()]
    walc("init", *flags, on=cluster)
    back_up(walc, add_rows(cluster))
    cluster.archive_wal()
    walc("restore", workdir / "standby", "--standby", *flags)
    walc("branch", "create", "trial", workdir / "branch", *flags)
    walc("clone", workdir / "clone", *flags, on=cluster)
    walc("patroni", "bootstrap", "--datadir", workdir / "patroni", "--as-copy", *flags)
    files = [own, *(workdir / name / "wal-c.conf" for name in ("standby", "branch", "clone")),
             workdir / "patroni/wal-c.bootstrap.conf"]
    for path in files:
        kept = {name: value for name, value in saved(path).items() if name in TUNING}
        assert kept == {"jobs": "2", "disk-rate-limit": "800MB", "memory": "80MB"}, path


@on_s3
def test_temporary_credentials_are_saved_only_for_a_copy(walc, archive, primary, clusters, workdir):
    back_up(walc, add_rows(primary))
    keys = keys_denied(archive, "s3:PutObject", "nothing")
    temporary = walc.with_env(**keys)
    for words in (["init", "--force"], ["clone", workdir / "x"], ["restore", workdir / "x", "--dry-run"],
                  ["restore", workdir / "x", "--standby"], ["branch", "create", "trial", workdir / "x"]):
        assert "credentials are temporary" in temporary(*words, on=primary, expect=1).stderr
    assert not (workdir / "x").exists()
    expected = lose(primary)
    assert clusters.restore(temporary, "--as-copy").fingerprint() == expected

    (own := workdir / "own.conf").write_text(
        f"aws-access-key-id = {archive.minio.access_key}\naws-secret-access-key = {archive.minio.secret_key}\n")
    temporary("restore", workdir / "keyed", "--standby", "--config", own)
    settings = saved(workdir / "keyed/wal-c.conf")
    assert settings["aws-access-key-id"] == archive.minio.access_key and "aws-session-token" not in settings

    lasting = {name: archive.aws_env[name] for name in NO_KEYS}
    rebuilt = clusters.restore(through_profile(walc, lasting, "host").with_env(**keys))
    assert not any(secret in (rebuilt.data / "wal-c.conf").read_text() for secret in keys.values())
    assert rebuilt.fingerprint() == expected and f"wal_005/{rebuilt.archive_wal()}.zst" in archive


@on_s3
def test_a_containers_credentials_are_inherited_and_not_saved(walc, archive, primary, clusters, workdir):
    back_up(walc, add_rows(primary))
    expected = lose(primary)
    with CredentialService() as service, FaultProxy(archive.minio) as proxy:
        proxy.on(None, None, service.gate)
        contained = walc.using(archive.via(proxy.endpoint)).with_env(**NO_KEYS, **service.container_env)
        # Debian's tools would start this one, without our variables.
        (debians := workdir / "etc" / str(clusters.postgres.major) / "main").mkdir(parents=True)
        (debians / "postgresql.conf").write_text(f"data_directory = '{workdir}/managed'\n")
        refused = contained("restore", workdir / "managed", env={"PG_CLUSTER_CONF_ROOT": workdir / "etc"}, expect=1)
        assert "credentials are temporary" in refused.stderr
        rebuilt = clusters.restore(contained)
        assert "container" not in " ".join(saved(rebuilt.data / "wal-c.conf"))
        assert rebuilt.fingerprint() == expected and f"wal_005/{rebuilt.archive_wal()}.zst" in archive
        rebuilt.kill()


def arguments_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes()


@pytest.mark.parametrize("words", [
    ["restore", "x", "--standby", "--primary", "host=127.0.0.1 port={} password = 'hunter2'"],
    ["clone", "x", "-dpostgres://me:hunter2@127.0.0.1:{}/x"],
    ["status", "--dbname=postgres://127.0.0.1:{}/x?pass%77ord=hunter2"],
    ["patroni", "clone", "--datadir=x", "--connstring=host=127.0.0.1 port={} password=hunter2"],
], ids=lambda words: words[0])
def test_no_password_stays_among_the_arguments(bare_walc, words):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        port = silent.getsockname()[1]
        store = {"WALC_ARCHIVE": "s3://bucket", "AWS_ENDPOINT": f"http://127.0.0.1:{port}",
                 **dict.fromkeys(NO_KEYS, "x")}
        job = bare_walc.start(*(word.format(port) for word in words), env=store)
        with silent.accept()[0]:
            shown = arguments_of(job.pid)
            job.kill()
    assert b"hunter2" not in shown and b"***" in shown and words[0].encode() in shown


def test_a_worker_does_not_inherit_its_hooks_secrets(as_wal_g, wal, sandbox):
    node = Node(as_wal_g, wal)
    as_wal_g("wal-push", f"pg_wal/{wal.names[0]}", "--pgpassword", "hunter2", "--aws-secret-access-key=hunter2",
             cwd=node.data)
    workers = [arguments_of(pid) for pid in sandbox.workers()]
    assert workers and not any(b"hunter2" in shown for shown in workers)
