"""docker/, without Docker: the Dockerfile's steps in roots, and the compose file's services in namespaces."""

import shutil
import signal

import pytest

from support import processes

LISTENING = 'listening on IPv4 address "0.0.0.0"'
CONTENTS = "SELECT count(*), sum(hashtext(t::text)) FROM t"


def serving(container, ready="ready to accept connections"):
    """Waits past the temporary server of the initdb scripts, which has no TCP."""
    return container.wait_for(lambda: ready in container.log.partition(LISTENING)[2])


def backups(container):
    return container.exec("wal-c", "backup-list", "--json").json


def write(container):
    container.sql("CREATE TABLE IF NOT EXISTS t (n float); INSERT INTO t SELECT random() FROM generate_series(1, 9999)")
    return container.sql(CONTENTS)


def archive_wal(container):
    segment = container.sql("SELECT pg_walfile_name(pg_switch_wal())")
    container.wait_for(lambda: container.sql(f"SELECT last_archived_wal >= '{segment}' FROM pg_stat_archiver") == "t")


def pids_of(container, text):
    return [pid for pid, line in container.processes().items() if line.startswith(text)]


@pytest.fixture
def primary(host, image, minio):
    container = serving(host.up("primary", image))
    return container.wait_for(lambda: backups(container))


def lose_volume(host):
    shutil.rmtree(host.volume("primary"))


def test_the_image_has_no_compiler_and_passes_other_commands_on(host, image):
    assert not (image.root / "usr/bin/gcc").exists() and not (image.root / "src").exists()
    for command, answer in [(["wal-c", "--version"], "wal-c version"), (["--version"], "postgres (PostgreSQL)")]:
        container = host.run(image, command)
        assert container.wait() == 0 and container.log.startswith(answer)


def test_the_compose_file_survives_the_loss_of_its_primary(host, image, minio):
    replica = host.up("replica", image).wait_for_log("waiting for the archive's first backup")
    primary = serving(host.up("primary", image))
    assert primary.processes()[primary.pid].startswith("tini ")
    assert primary.sql("SHOW archive_timeout") == "10s"
    expected = write(primary)
    archive_wal(primary)
    serving(replica, "ready to accept read-only connections")
    replica.wait_for(lambda: replica.sql("SELECT to_regclass('t')") and replica.sql(CONTENTS) == expected)
    assert "running wal-c" not in primary.log, "the daemon did not serve the hook"

    primary.kill()
    lose_volume(host)
    primary = serving(host.up("primary", image))
    assert primary.sql(CONTENTS) == expected
    expected = write(primary)
    archive_wal(primary)
    replica.wait_for(lambda: replica.sql(CONTENTS) == expected)
    assert replica.sql("SELECT pg_is_in_recovery()") == "t" and len(backups(primary)) == 1

    # A clean stop archives the last commits by itself.
    expected = write(primary)
    assert (primary.stop(), replica.stop()) == (0, 0)
    lose_volume(host)
    assert serving(host.up("primary", image)).sql(CONTENTS) == expected


def test_the_daemon_may_die_and_the_store_may_be_down(host, image, minio, primary):
    daemon, = pids_of(primary, "wal-c daemon")
    processes.send(daemon, signal.SIGKILL)
    expected = write(primary)
    archive_wal(primary)
    primary.wait_for(lambda: pids_of(primary, "wal-c daemon"))
    # The postmaster would take the end of a child for a crash.
    shells = pids_of(primary, "bash ")
    assert shells and {processes.parent_of(shell) for shell in shells} == {primary.pid}

    primary.kill()
    minio.kill()
    assert serving(host.up("primary", image)).sql(CONTENTS) == expected


def test_a_copy_of_the_past_never_writes_to_the_archive(host, image, primary):
    expected = write(primary)
    primary.sql("SELECT pg_create_restore_point('before the slip')")
    primary.sql("DROP TABLE t")
    archive_wal(primary)
    for _ in range(2):
        copy = serving(host.up("replica", image, RESTORE_OPTIONS="--to-name 'before the slip'"))
        assert (copy.sql(CONTENTS), copy.sql("SHOW archive_mode")) == (expected, "off")
        assert copy.stop() == 0
    assert "history" not in primary.exec("wal-c", "st", "ls", "wal_005").stdout


def test_a_branch_without_a_backup_of_its_own_is_restored(host, image, primary):
    expected = write(primary)
    archive_wal(primary)
    primary.exec("wal-c", "branch", "create", "staging", "/tmp/staging", "--start", "--listen-port", "5434")
    primary.exec("pg_ctl", "stop", "-D", "/tmp/staging")
    branch = serving(host.up("replica", image, WALC_BRANCH="staging", RESTORE_OPTIONS=None))
    assert branch.sql(CONTENTS) == expected
    write(branch)
    archive_wal(branch)


def test_the_cluster_is_rolled_back_and_stays_so(host, image, primary):
    write(primary)
    primary.sql("SELECT pg_create_restore_point('sound')")
    primary.sql("DROP TABLE t")
    assert primary.stop() == 0
    lose_volume(host)
    rolled_back = serving(host.up("primary", image, RESTORE_OPTIONS="--to-name sound --take-over"))
    expected = write(rolled_back)
    assert expected.startswith("19998|") and rolled_back.stop() == 0
    lose_volume(host)
    assert serving(host.up("primary", image)).sql(CONTENTS) == expected


def test_a_replica_streams_and_is_promoted_under_a_user_that_the_image_does_not_know(host, image, primary):
    host.volume("replica").chmod(0o777)
    replica = host.up("replica", image, entrypoint=["gosu", "4321:4321", *image.entrypoint, "postgres"],
                      RESTORE_OPTIONS="--standby --primary 'host=primary port=5432 user=postgres'")
    serving(replica, "started streaming WAL")
    expected = write(primary)
    assert primary.stop() == 0
    replica.exec("wal-c", "promote", replica.env["PGDATA"], "-U", "postgres", user="4321:4321")
    assert (replica.sql(CONTENTS), replica.sql("SELECT pg_is_in_recovery()")) == (expected, "f")


def test_an_interrupted_restore_is_finished_and_not_started(host, image, primary):
    expected = write(primary)
    assert primary.stop() == 0
    lose_volume(host)
    data = host.volume("primary") / "postgres"
    slow = host.up("primary", image, WALC_NETWORK_RATE_LIMIT="20kB")
    slow.wait_for((data / "wal-c.restoring").exists)
    assert slow.stop() == 143 and (data / "wal-c.restoring").exists()
    # Whether this file has arrived by then is a matter of chance.
    (data / "PG_VERSION").write_text(image.env["PG_MAJOR"] + "\n")
    assert serving(host.up("primary", image)).sql(CONTENTS) == expected


@pytest.mark.parametrize("slip, complaint", [
    ({"WALC_S3_ENDPOINT": "http://minio:9001", "WALC_RETRY_TIMEOUT": "1s"}, "cannot be read"),
    ({"AWS_SECRET_ACCESS_KEY": "mistyped"}, "cannot be read"),
    ({"WALC_ARCHIVE": "s3://mistyped/example"}, "cannot be read"),
    ({"WALC_ARCHIVE": None}, "no archive is named"),
    ({"BACKUP_EVERY": "daily"}, "BACKUP_EVERY"),
], ids=["endpoint", "key", "bucket", "no-archive", "interval"])
def test_a_slip_never_makes_an_empty_database(host, image, minio, slip, complaint):
    container = host.up("primary", image, **slip)
    assert container.wait() == 1 and complaint in container.log
    assert list((host.volume("primary") / "postgres").iterdir()) == []


def test_a_restore_leaves_no_policy_behind_and_a_dry_run_no_new_cluster(host, image, primary):
    expected = write(primary)
    assert primary.stop() == 0
    lose_volume(host)
    rehearsal = host.up("primary", image, RESTORE_OPTIONS="--dry-run")
    assert rehearsal.wait() == 1 and "left the volume empty" in rehearsal.log
    assert serving(host.up("primary", image, WALC_KEEP_FULL="1", WALC_KEEP_WAL="1d")).sql(CONTENTS) == expected
    saved = (host.volume("primary") / "postgres/wal-c.conf").read_text()
    assert "archive" in saved and "keep-" not in saved


def test_wal_without_a_backup_is_not_taken_for_an_empty_archive(host, image, minio):
    assert serving(host.up("primary", image, BACKUP_EVERY="off")).stop() == 0
    lose_volume(host)
    container = host.up("primary", image)
    assert container.wait() == 1 and "no backup to restore" in container.log


def test_a_volume_of_the_plain_image_is_adopted_and_old_backups_expire(host, image, minio):
    own = {"POSTGRES_USER": "shop", "WALC_KEEP_FULL": "1"}
    plain = serving(host.up("primary", image, entrypoint=["docker-entrypoint.sh"], **own))
    expected = write(plain)
    assert plain.stop() == 0

    env = {**plain.env, "BACKUP_EVERY": "1min"}
    mounts = {"/data": host.volume("primary")}
    adopted = serving(host.run(image, env=env, mounts=mounts))
    adopted.wait_for(lambda: backups(adopted))
    first = backups(adopted)
    assert (adopted.sql(CONTENTS), adopted.sql("SHOW archive_timeout")) == (expected, "1min")
    adopted.sql("ALTER SYSTEM SET archive_timeout = 45")
    adopted.wait_for(lambda: adopted.exec("wal-c", "status", "--max-backup-age", "1min", expect=None).returncode == 2)
    assert adopted.stop() == 0

    again = serving(host.run(image, env=env, mounts=mounts))
    again.wait_for(lambda: len(now := backups(again)) == 1 and now != first)
    assert again.sql("SHOW archive_timeout") == "45s"


def test_the_plain_hooks_work_where_the_postmaster_is_pid_1(host, image, minio):
    def plain(*settings):
        env = {"WALC_LOG_LEVEL": "debug"}
        container = host.up("primary", image, entrypoint=["bash", "-c", *settings], **env)
        serving(container)
        assert container.processes()[container.pid].startswith("postgres ")
        return container

    def assert_undisturbed(container):
        assert "PID 1" in container.log
        assert not [pid for pid in container.processes() if processes.proc_file(pid, "comm") == "wal-c worker\n"]
        assert "terminating any other active server processes" not in container.log

    old = plain("exec docker-entrypoint.sh postgres -c archive_mode=on -c 'archive_command=wal-c wal-push %p'")
    old.exec("wal-c", "backup-push")
    for _ in range(3):
        expected = write(old)
        archive_wal(old)
    assert_undisturbed(old)
    old.kill()
    lose_volume(host)

    new = plain('install -d -o postgres "$PGDATA" && gosu postgres wal-c restore "$PGDATA" && '
                "exec docker-entrypoint.sh postgres")
    assert new.sql(CONTENTS) == expected
    write(new)
    archive_wal(new)
    assert_undisturbed(new)
    assert new.stop() == 0
