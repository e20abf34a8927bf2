"""What steers one recovery does not outlive it, and a finished copy keeps no key."""

import pytest

from support.backups import add_rows, back_up
from support.marks import on_s3
from support.waiting import wait_until


def holders_of(secret, directory):
    files = (path for path in directory.iterdir() if path.is_file())
    return [path.name for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.parametrize("by_hand", [False, True])
def test_alter_system_during_a_pause_does_not_keep_the_target(cluster, clusters, walc, by_hand):
    back_up(walc, add_rows(cluster))
    cluster.sql("SELECT pg_create_restore_point('here')")
    add_rows(cluster).archive_wal()
    copy = clusters.restore(walc, "--to-name", "here", "--pause")
    assert "has not ended" in walc("recovery-end", copy.data, expect=1).stderr
    copy.sql("ALTER SYSTEM SET work_mem = '7MB'")
    assert "recovery_target_lsn" in (copy.data / "postgresql.auto.conf").read_text()
    if by_hand:
        copy.sql("SELECT pg_wal_replay_resume()")
        copy.wait_for_promotion()
    else:
        walc("promote", copy.data)

    left = (copy.data / "postgresql.auto.conf").read_text()
    assert "recovery_" not in left and "wal-fetch" not in left and "work_mem = '7MB'" in left
    replica = clusters.standby_of(copy)
    expected = add_rows(copy).fingerprint()
    wait_until(lambda: replica.fingerprint() == expected, "the replica to catch up")


def test_a_promoted_standby_forgets_its_primary_and_its_leniency(cluster, clusters, walc):
    back_up(walc, add_rows(cluster))
    primary = f"host=127.0.0.1 port={cluster.port} user=postgres password=hunter2"
    standby = clusters.restore(walc, "--standby", "--accept-gap", "--primary", primary, "--slot", "fed")
    assert "--accept-gap" in standby.value("SHOW restore_command")
    assert holders_of("hunter2", standby.data) == ["wal-c.pgpass"]
    cluster.stop()
    walc("promote", standby.data)

    standby.restart()
    assert standby.value("SHOW primary_conninfo") == standby.value("SHOW primary_slot_name") == ""
    assert standby.value("SHOW restore_command").endswith("%f %p")
    assert "--accept-gap" not in standby.value("SHOW restore_command")
    assert holders_of("hunter2", standby.data) == []
    walc("check", on=standby)


@on_s3
def test_a_copy_has_the_archives_key_only_until_it_is_promoted(cluster, clusters, walc):
    back_up(walc, add_rows(cluster))
    secret = walc.env["AWS_SECRET_ACCESS_KEY"]
    paused = clusters.restore(walc, "--to-consistent", "--pause")
    assert holders_of(secret, paused.data) == ["wal-c.conf"]
    walc("promote", paused.data)
    for copy in paused, clusters.restore(walc, "--as-copy"):
        assert holders_of(secret, copy.data) == []
        assert copy.restart().fingerprint() == cluster.fingerprint()


def test_the_archiver_makes_up_for_a_recovery_end_command_that_did_not_run(primary, clusters, walc):
    back_up(walc, add_rows(primary))
    source = f"host=127.0.0.1 port={primary.port} user=postgres password=hunter2"
    standby = clusters.restore(walc, "--standby", "--primary", source)
    standby.sql("ALTER SYSTEM SET recovery_end_command = 'true'")
    primary.stop()
    walc("promote", standby.restart().data)
    assert "primary_conninfo" not in (standby.data / "postgresql.auto.conf").read_text()
    assert holders_of("hunter2", standby.data) == []
