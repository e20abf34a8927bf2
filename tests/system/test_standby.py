"""Replicas that `restore --standby` makes, and `promote`."""

import shutil
from datetime import datetime

import psycopg2
import pytest

from support.archive import wal_key
from support.backups import Gate, add_rows, back_up, lose
from support.fault_proxy import FaultProxy, error
from support.marks import on_all_versions, on_s3, on_versions
from support.recovery import await_data, await_streaming, conninfo, start_options
from support.waiting import wait_until


@on_all_versions
def test_replicas_follow_the_archive_through_a_failover(primary, clusters, walc, archive):
    back_up(walc, add_rows(primary))
    first, second = clusters.restore(walc, "--standby"), clusters.restore(walc, "--standby")
    assert first.value("SELECT count(*) FROM t") == 1000 and first.value("SHOW primary_conninfo") == ""
    with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction):
        add_rows(first)
    add_rows(primary).archive_wal()
    await_data(first, primary.fingerprint())
    assert "is a primary already" in walc("promote", primary.data, expect=1).stderr

    expected = lose(add_rows(primary, rows=20000))
    # The directory says which server is meant, whatever PGPORT does.
    result = walc("promote", first.data, "--json", on=primary).json
    assert (result["timeline"], result["archives"]) == (2, True) and first.fingerprint() == expected
    assert wal_key("00000002.history") in archive and archive.list("wal_005/000000020000")

    expected = lose(add_rows(first))
    await_data(second, expected)
    assert "Promoted to timeline 3" in walc("promote", second.data).stdout
    expected = lose(add_rows(second))
    assert clusters.restore(walc).fingerprint() == expected


def test_a_streaming_replica_saves_what_its_primary_never_archived(primary, clusters, walc, archive):
    password = "it's: a \\ secret"
    primary.sql(f"CREATE ROLE copier REPLICATION LOGIN PASSWORD $${password}$$")
    rules = primary.data / "pg_hba.conf"
    rules.write_text("local replication copier scram-sha-256\n" + rules.read_text())
    back_up(walc, add_rows(primary))
    primary.configure(max_connections=40).restart()
    address = conninfo(primary) + r" user=copier password='it\'s: a \\ secret'"
    replica = clusters.restore(walc, "--standby", "--primary", address, "--slot", "replica_1")
    await_streaming(replica)
    assert primary.sql("SELECT slot_name, active FROM pg_replication_slots") == [("replica_1", True)]
    assert "secret" not in replica.value("SHOW primary_conninfo") + replica.log
    assert "there would be two" in walc("promote", replica.data, expect=1).stderr

    primary.configure(archive_command="false")
    for _ in range(3):
        unarchived = add_rows(primary).switch_wal()
    expected = add_rows(primary).fingerprint()
    await_data(replica, expected)
    primary.destroy()
    wait_until(lambda: not replica.sql("SELECT 1 FROM pg_stat_wal_receiver WHERE status = 'streaming'"))
    assert wal_key(unarchived) not in archive
    assert "WARNING" not in walc("promote", replica.data).stderr
    replica.destroy()
    assert clusters.restore(walc).fingerprint() == expected


def test_a_live_primary_is_noticed_while_the_replica_is_not_streaming(primary, clusters, walc):
    back_up(walc, add_rows(primary))
    # The port and the user come from the environment, which the server does not keep.
    options = ("--standby", "--primary", primary.socket_dir)
    replica = clusters.restore(walc.with_env(PGPORT=primary.port), *options)
    await_streaming(replica)
    replica.configure(primary_slot_name="absent").restart()
    assert "there would be two" in walc("promote", replica.data, expect=1).stderr
    assert "there would be two" in walc("promote", replica.data, "--force", expect=1).stderr
    assert replica.value("SELECT pg_is_in_recovery()")
    walc("promote", replica.data, "--replace-primary")
    assert replica.timeline == 2


def test_the_primary_is_checked_before_the_download(primary, clusters, walc, workdir):
    back_up(walc, primary)
    stranger = clusters.new(own_identity=True, listen_addresses="127.0.0.1").start()

    def standby(*options, expect=1):
        return walc("restore", workdir / "replica", "--standby", *options, expect=expect).stderr

    address = f"127.0.0.1:{stranger.port}"
    for spelling in (conninfo(stranger), f"postgresql://{address}", address, f"postgres@{address}"):
        assert "another cluster" in standby("--primary", spelling)
    stderr = standby("--primary", "password='secret")
    assert "malformed" in stderr and "secret" not in stderr
    assert "--slot needs --primary" in standby("--slot", "a")
    assert "lower-case" in standby("--primary", conninfo(primary), "--slot", 'a" LOGICAL')
    standby("--primary", conninfo(primary), "--slot", "a", "--dry-run", expect=0)
    assert not primary.sql("SELECT 1 FROM pg_replication_slots") and not (workdir / "replica").exists()
    primary.stop()
    assert "will keep trying" in standby("--primary", conninfo(primary), expect=0)


@on_s3
def test_a_replica_outlives_an_outage_and_is_not_promoted_during_it(primary, clusters, walc, archive):
    back_up(walc, add_rows(primary))
    with FaultProxy(archive.minio) as proxy:
        remote = walc.using(archive.via(proxy.endpoint)).with_env(WALC_RETRY_TIMEOUT="100ms")
        replica = clusters.restore(remote, "--standby")
        pid = replica.pid
        proxy.on(None, None, error(503, "ServiceUnavailable"))
        wait_until(lambda: "ServiceUnavailable" in replica.log)
        expected = lose(add_rows(primary))
        stderr = remote("promote", replica.data, expect=1).stderr
        assert "ServiceUnavailable" in stderr and "--force" in stderr
        assert replica.value("SELECT pg_is_in_recovery()") and replica.fingerprint() != expected

        proxy.clear()
        remote("promote", replica.data, "--retry-timeout=60s")
        assert replica.pid == pid and replica.fingerprint() == expected


@on_s3
def test_a_replica_is_not_misled_by_an_abandoned_timeline(primary, clusters, walc, archive, workdir):
    back_up(walc, add_rows(primary))
    overrun = clusters.restore(walc, "--standby")
    add_rows(primary).sql("SELECT pg_create_restore_point('good')", "DELETE FROM t")
    await_data(overrun, lose(primary))
    expected = lose(add_rows(clusters.restore(walc, "--to-name", "good", "--take-over")))
    stderr = walc("promote", overrun.data, "--wal-timeout=200ms", expect=1).stderr
    assert "the archive goes on to" in stderr and "timeline 2" in stderr

    # After a failed fetch, a standby asks for the same segment of the parent timeline.
    with FaultProxy(archive.minio) as proxy:
        remote = walc.using(archive.via(proxy.endpoint))
        remote("restore", workdir / "replica", "--standby")
        proxy.on("GET", r"wal_005/00000002\w{16}\.zst", error(403, "AccessDenied"))
        shutil.rmtree(workdir / "replica/pg_wal/wal-c.prefetched")
        replica = clusters.adopt(workdir / "replica", remote.env).start()
        wait_until(lambda: "it goes on past their fork" in replica.log)
        proxy.clear()
        await_data(replica, expected)


@on_s3
def test_promote_refuses_while_the_archive_grows(clusters, walc, archive):
    primary = clusters.new(wal_segsize=1).archive_with(walc.with_env(WALC_WORKER="off")).start()
    back_up(walc, add_rows(primary))
    replica = clusters.restore(walc, "--standby")
    with Gate(walc, archive, "GET", r"wal_005/\w{24}\.zst") as gate:
        job = gate.reached_by(gate.walc.start("promote", replica.data))
        add_rows(primary).archive_wal()
        gate.open()
        assert "another server of this cluster is alive" in job.wait(1).stderr
    assert replica.value("SELECT pg_is_in_recovery()")


def test_promote_refuses_until_all_is_replayed(primary, clusters, walc, archive):
    back_up(walc, add_rows(primary))
    replica = clusters.restore(walc, "--standby")
    fetch = replica.value("SHOW restore_command")
    replica.configure(restore_command="false").restart()
    keys = [wal_key(add_rows(primary, rows=10).archive_wal()) for _ in range(10)]
    expected = lose(primary)

    def refusal():
        return walc("promote", replica.data, "--wal-timeout=200ms", expect=1).stderr

    assert "but the archive goes on to" in refusal()
    segment = archive.get(keys[1])
    archive.delete(keys[1])
    assert "the archive has a gap" in refusal()
    archive.put(keys[1], segment)
    replica.sql("SELECT pg_wal_replay_pause()")
    assert "replay is paused" in refusal()
    replica.sql("SELECT pg_wal_replay_resume()")
    replica.configure(restore_command=fetch)
    walc("promote", replica.data)
    assert replica.fingerprint() == expected


@on_versions(13, 18)
def test_promote_after_a_pause_names_the_last_commit(primary, clusters, walc, archive, postgres, workdir):
    primary.configure(track_commit_timestamp=True).restart()
    back_up(walc, add_rows(primary))
    commits, states = [], []
    for _ in range(3):
        commits += add_rows(primary).sql("SELECT xid::text, timestamp FROM pg_last_committed_xact()")
        states.append(primary.fingerprint())
    segment = primary.data / "pg_wal" / primary.archive_wal()
    (xid, time), (next_xid, _) = commits[1:]
    dump = primary.tool("pg_waldump", "--rmgr=Transaction", f"--xid={xid}", segment).stdout
    high, low = dump.split("lsn: ")[-1].split(",")[0].split("/")
    primary.destroy()
    stored = archive.sizes("wal_005/")

    for name, options in {
        "at": ("--to-xid", xid),
        "before": ("--to-xid", next_xid, "--before"),
        "cluster": ("--to-time", time.isoformat(), "--take-over"),
    }.items():
        assert archive.sizes("wal_005/") == stored
        report = walc("restore", workdir / name, "--pause", *options, *start_options(postgres)).stdout
        paused = clusters.adopt(workdir / name)
        assert "is paused at the target" in report and paused.fingerprint() == states[1]
        result = walc("promote", paused.data, "--json").json
        assert datetime.fromisoformat(result["last_commit_time"].replace("Z", "+00:00")) == time
        assert result["last_commit_lsn"] == f"{high}/{int(low, 16):X}"
        assert result["archives"] == (name == "cluster") and paused.fingerprint() == states[1]
        add_rows(paused)
    assert wal_key("00000002.history") in archive
