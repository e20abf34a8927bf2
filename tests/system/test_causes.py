"""Surroundings that used to fail late or obscurely either work, or fail at once and say why."""

import contextlib
import os
import resource
import shutil
from pathlib import Path

import psycopg2
import pytest

from support.backups import add_rows, back_up, backup_names, lose
from support.marks import on_versions
from support.ports import free_port
from support.processes import Process, run
from support.recovery import start_options
from support.runner import Runner
from support.waiting import wait_until

PGBOUNCER = shutil.which("pgbouncer", path="/usr/sbin:/usr/bin:/usr/local/bin")


@on_versions(13, 18)
def test_a_delayed_replica_is_promoted_but_keeps_its_delay_if_refused(primary, clusters, walc):
    back_up(walc, add_rows(primary))
    replica = clusters.restore(walc, "--standby").configure(recovery_min_apply_delay="1h")
    add_rows(primary).archive_wal()
    assert "--replace-primary" in walc("promote", replica.data, expect=1).stderr
    assert replica.value("SELECT count(*) FROM t") == 1000

    expected = lose(primary)
    assert "recovery_min_apply_delay" in walc("promote", replica.data).stderr
    assert replica.fingerprint() == expected
    wait_until(lambda: replica.value("SHOW recovery_min_apply_delay") == "1h", "the setting to be back")


@contextlib.contextmanager
def pooler(cluster, workdir, **settings):
    """Yield the variables that lead through a PgBouncer."""
    port = free_port()
    (users := workdir / "users.txt").write_text('"postgres" ""\n')
    settings = {"listen_port": port, "unix_socket_dir": workdir, "auth_type": "trust", "auth_file": users, **settings}
    (config := workdir / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={cluster.socket_dir} port={cluster.port}\n[pgbouncer]\n"
        + "".join(f"{name} = {value}\n" for name, value in settings.items()))
    process = Process([PGBOUNCER, config], env=cluster.env)
    try:
        wait_until((workdir / f".s.PGSQL.{port}").exists, "PgBouncer to listen")
        yield {"PGHOST": str(workdir), "PGPORT": str(port)}
    finally:
        process.kill()


@pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")
def test_a_pooler_that_shares_sessions_is_refused_before_anything_is_done(primary, walc, workdir):
    add_rows(primary)
    for settings in ({"pool_mode": "transaction"}, {"pool_mode": "statement"},
                     {"pool_mode": "transaction", "server_round_robin": 1}):
        with pooler(primary, workdir, **settings) as through, contextlib.ExitStack() as stack:
            def client():
                connection = psycopg2.connect(host=workdir, port=through["PGPORT"], user="postgres")
                connection.autocommit = settings["pool_mode"] == "statement"
                cursor = stack.enter_context(contextlib.closing(connection)).cursor()
                cursor.execute("SELECT count(*) FROM t")
                return connection

            for connection in [client() for _ in range(3)]:
                connection.commit()
            for command in (["backup-push", primary.data], ["backup-push"], ["clone", workdir / "clone"]):
                assert "transaction mode" in walc(*command, env=through, expect=1).stderr
            # Its other clients still find their tables.
            for _ in range(3):
                client()
    assert "checkpoint starting" not in primary.log and not backup_names(walc)

    with pooler(primary, workdir, pool_mode="session") as through:
        walc("backup-push", primary.data, env=through)
    assert len(backup_names(walc)) == 1


@pytest.mark.may_skip
@pytest.mark.thorough
def test_under_any_limit_on_memory_a_command_works_or_names_the_limit(primary, walc, archive, workdir):
    if b"__asan_init" in walc.binary.read_bytes():
        pytest.skip("AddressSanitizer cannot start under ulimit -v")

    def limited(mebibytes, *command, expect):
        result = walc(*command, expect=expect, on=primary,
                      preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2))
        assert result.returncode == 0 or "ulimit -v" in result.stderr, result.stderr
        return result.returncode

    segment = add_rows(primary, rows=100000).archive_wal()
    limited(256, "backup-push", primary.data, "--memory=4GB", expect=0)
    codes = set()
    for mebibytes in range(20, 80, 6):
        codes.add(limited(mebibytes, "backup-push", primary.data, "--full", expect=(0, 1)))
        codes.add(limited(mebibytes, "backup-fetch", workdir / "fetched", "LATEST", expect=(0, 1)))
        shutil.rmtree(workdir / "fetched", ignore_errors=True)
        # A lower code would make a recovering server promote.
        limited(mebibytes, "wal-fetch", segment, workdir / "segment", "--worker=off", expect=(0, 200))
    assert codes == {0, 1} and not archive.list("wal-c/findings/damage")
    walc("verify")


@contextlib.contextmanager
def small_disk(walc, place, size):
    """Yield a Runner that sees a tmpfs at `place`, and the path by which we see it."""
    place.mkdir()
    script = f'mount -t tmpfs -o size={size},mode=700 none "$0" && touch "$0.mounted" && exec sleep 999'
    holder = Process(["unshare", "-Urm", "sh", "-c", script, place], env=walc.env)
    try:
        wait_until(lambda: Path(f"{place}.mounted").exists() or not holder.running, "the mount")
        if not holder.running:
            pytest.skip(f"cannot mount in a namespace: {holder.stderr}")
        enter = ["--preserve-credentials", "-U", "-m", "-t", holder.pid,
                 "unshare", f"--map-user={os.getuid()}", walc.binary]
        nsenter = Runner(walc.env, walc.cwd, shutil.which("nsenter"))
        yield lambda *arguments, **how: nsenter(*enter, *arguments, **how), Path(f"/proc/{holder.pid}/root{place}")
    finally:
        holder.kill()


@pytest.mark.may_skip
@pytest.mark.parametrize("role", ["cluster", "copy"])
def test_a_disk_that_fills_during_replay_is_named_and_the_advice_works(primary, clusters, walc, workdir, role):
    back_up(walc, primary)
    primary.sql("CREATE TABLE t (id int, body text) WITH (fillfactor = 10)",
                "INSERT INTO t SELECT generate_series(1, 100000), 'text'")
    primary.archive_wal()
    primary.destroy()
    command = ["restore", workdir / "disk/data", *start_options(primary.postgres)] + ["--as-copy"] * (role == "copy")
    with small_disk(walc, workdir / "disk", "160m") as (inside, disk):
        (disk / "ballast").write_bytes(bytes(115 << 20))
        stderr = inside(*command, expect=1).stderr
        assert "is full" in stderr and "the same command with --delta" in stderr
        (disk / "ballast").unlink()
        inside(*command, "--delta")
        restored = clusters.attach(disk / "data")
        restored.port = command[command.index("--listen-port") + 1]
        assert restored.value("SELECT count(*) FROM t") == 100000


@pytest.mark.may_skip
def test_backup_fetch_as_root_hands_the_files_over_or_says_how(primary, walc, workdir):
    primary.create_tablespace("apart")
    back_up(walc, add_rows(primary, options="TABLESPACE apart"))
    primary.destroy()
    (workdir / "owned").mkdir()
    stderr = walc.with_library("as_root.c")("backup-fetch", workdir / "owned", "LATEST").stderr
    assert f"now belong to {(workdir / 'owned').owner()}" in stderr

    # In this namespace root is the only user.
    if run("unshare", "-Ur", "true", expect=None).returncode != 0:
        pytest.skip("there are no user namespaces")
    mapping = f"{workdir}/primary-apart={workdir}/elsewhere"
    stderr = run("unshare", "-Ur", walc.binary, "backup-fetch", workdir / "roots", "LATEST", "-T", mapping,
                 env=walc.env).stderr
    assert "chown -RL" in stderr and (workdir / "roots/global/pg_control").exists()


@pytest.mark.may_skip
def test_a_cgroups_limit_outranks_the_memory_that_is_asked_for(primary, walc, workdir):
    if run("unshare", "-Urm", "true", expect=None).returncode != 0:
        pytest.skip("there are no mount namespaces")
    limits = {"": "memory.max", "memory": "memory.limit_in_bytes"}
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if not groups.keys() & limits.keys():
        pytest.skip("no cgroup controls memory")
    for controller in groups.keys() & limits.keys():
        (group := Path(f"{workdir}/cgroups-{controller}/{controller}{groups[controller]}")).mkdir(parents=True)
        (group / limits[controller]).write_text(f"{80 << 20}\n")
        script = f'mount --rbind "$0" /sys/fs/cgroup && exec unshare --map-user={os.getuid()} "$@"'
        result = run("unshare", "-Urm", "sh", "-c", script, workdir / f"cgroups-{controller}", walc.binary, "clone",
                     workdir / f"clone-{controller}", "--memory=8GB", "-j", 64,
                     env={**walc.env, **primary.connection_env})
        assert "--memory is enough for only" in result.stderr
