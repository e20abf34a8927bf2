"""When a fill's processes, store or disk fail, the server waits or gets an error, and all is well afterwards."""

import signal

import psycopg2
import pytest

from support import processes
from support.backups import BACKUPS, edit_json, sentinel_key
from support.credential_service import NO_KEYS, CredentialService
from support.instant import (
    STATE, UNFINISHED, FillFaults, Query, await_crash_recovery, digest, fillers, kill_everything, kill_fillers, reboot,
)
from support.integrity import DIGEST
from support.marks import on_all_versions, on_s3
from support.namespaces import in_container, needs_namespaces
from support.runner import Runner
from support.targets import refusal
from support.waiting import wait_until

pytestmark = on_all_versions


@pytest.fixture
def faults(walc):
    return FillFaults(walc)


def assert_reads(instant, server, table):
    __tracebackhide__ = True
    instant.assert_unfinished(server, table)
    assert digest(server, table) == instant.seed.contents["postgres", table]


def filler_log(server):
    return (server.data / STATE / "log").read_text()


def test_a_killed_filler_is_replaced(instant):
    server = instant.thin()
    assert_reads(instant, server, "moved")
    processes.send(fillers(server)[-1], signal.SIGKILL)
    assert_reads(instant, server, "shrunk")
    kill_fillers(server)
    assert_reads(instant, server, "dropped")
    reboot(server)
    assert_reads(instant, server.start(), "emptied")
    assert "reinitializing" not in server.log

    server.stop()
    wait_until(lambda: not fillers(server), "the filler to leave with its server")
    instant.assert_ends_as(server.start())


@needs_namespaces
def test_a_postmaster_with_pid_1_takes_no_fillers_death_for_a_crash(instant, clusters, walc):
    """It inherits every orphan, and starts over if a child that it does not know dies of a signal."""
    server = instant.thin()
    server.stop()
    wait_until(lambda: not fillers(server), "the filler to leave")
    container = in_container(Runner(server.env, walc.cwd, clusters.postgres.bin / "postgres"), "--pid")
    with open(server.log_path, "a") as log:
        init = container.start("-D", server.data, stdout=log, stderr=log)
    await_crash_recovery(server, crashes=0, is_running=lambda: init.running)
    assert (server.data / "postmaster.pid").read_text().split()[0] == "1"

    assert_reads(instant, server, "moved")
    processes.send(fillers(server)[-1], signal.SIGKILL)
    assert_reads(instant, server, "shrunk")
    walc("fill", server.data)
    wait_until(lambda: not fillers(server), "the filler to leave")
    assert server.fingerprint() == instant.seed.contents
    assert "reinitializing" not in server.log
    [postmaster] = processes.children_of(init.pid)
    processes.send(postmaster, signal.SIGINT)
    init.wait()


def test_the_filler_dies_halfway_through_a_page(instant, faults):
    """It holds the file's lock then."""
    server = instant.thin(walc=faults.walc)
    faults.arm("wal-c", "die")
    assert_reads(instant, server, "moved")
    assert faults.met("wal-c", "die")
    instant.assert_ends_as(server)


def test_the_server_dies_halfway_through_a_missing_page(instant, faults):
    """Only replay writes pages that it has not read, and it holds the file's lock then."""
    primary = instant.restore()
    standby = instant.thin("--standby", walc=faults.walc)
    primary.sql("UPDATE ledger SET n = -1 WHERE id IN (10, 7000, 13000)", "CHECKPOINT")
    primary.archive_wal()
    standby.catch_up_with(primary)
    instant.assert_unfinished(standby, "ledger")
    faults.arm("postgres", "die")
    with pytest.raises(psycopg2.OperationalError):
        standby.sql("CHECKPOINT")
    await_crash_recovery(standby)
    standby.catch_up_with(primary)
    assert faults.met("postgres", "die")
    standby.promote()
    instant.assert_ends_as(standby, primary.fingerprint())


@on_s3
def test_queries_outwait_an_outage_and_can_be_cancelled(instant, valve):
    server = instant.thin(walc=valve.walc.with_env(WALC_RETRY_TIMEOUT="1ms"))
    valve.hold(instant.seed.parts["moved"])
    patient = Query(server, DIGEST.format("moved"))
    valve.await_refusal()
    # They wait for a page of their own, or for the first one's. That is a lock in 13, which nothing interrupts.
    for block in (300, 0) if server.postgres.major >= 14 else (300,):
        read = f"SELECT * FROM moved WHERE ctid = '({block},1)'"
        for how in ("cancel", "terminate"):
            impatient = Query(server, read)
            impatient.await_io()
            server.sql(f"SELECT pg_{how}_backend({impatient.pid})")
            assert isinstance(impatient.outcome(), psycopg2.Error), (block, how)
    with pytest.raises(psycopg2.Error):
        server.sql("SET statement_timeout = 100", "SELECT * FROM moved WHERE ctid = '(200,1)'")
    assert_reads(instant, server, "shrunk")
    server.sql("CHECKPOINT")

    assert patient.running
    valve.release()
    assert patient.outcome() == [instant.seed.contents["postgres", "moved"]]

    valve.hold(instant.seed.parts["dropped"])
    Query(server, DIGEST.format("dropped"))
    valve.await_refusal()
    server.stop()
    assert "reinitializing" not in server.log and "database system is shut down" in server.log
    valve.release()
    instant.assert_ends_as(server.start())


@on_s3
def test_replay_outwaits_an_outage(instant, valve):
    """Without images of the pages in the WAL, it needs the backup's."""
    primary = instant.restore()
    standby = instant.thin("--standby", walc=valve.walc.with_env(WALC_RETRY_TIMEOUT="1ms"))
    valve.hold(instant.seed.parts["other"])
    by_files = "STRATEGY file_copy" if primary.postgres.major >= 15 else ""
    primary.sql(f"CREATE DATABASE twin TEMPLATE other {by_files}")
    primary.archive_wal()
    wait_until(lambda: valve.refusals > 3, "the filler to try several times")
    assert not standby.sql("SELECT 1 FROM pg_database WHERE datname = 'twin'")
    valve.release()
    standby.catch_up_with(primary)
    standby.promote()
    instant.assert_ends_as(standby, primary.fingerprint())


@pytest.mark.parametrize("harm", ["flipped", "deleted"])
def test_a_damaged_backup_gives_errors_until_it_is_mended(instant, archive, walc, harm):
    server = instant.thin()
    if harm == "flipped":
        good = {(key := instant.seed.parts["moved"]): archive.get(key)}
        middle = len(good[key]) // 2
        archive.put(key, good[key][:middle] + bytes([good[key][middle] ^ 1]) + good[key][middle + 1:])
    else:
        good = {key: archive.get(key) for key in archive.list(BACKUPS)}
        for key in good:
            archive.delete(key)

    with pytest.raises(psycopg2.Error, match="could not read block"):
        digest(server, "moved")
    assert server.value("SELECT true")
    assert instant.seed.backup in filler_log(server)
    assert instant.seed.backup in walc("fill", server.data, expect=(1, 3)).stderr
    instant.assert_unfinished(server, "moved")
    for key, data in good.items():
        archive.put(key, data)
    instant.assert_ends_as(server)


@pytest.mark.parametrize("removed", ["side file", "placeholder"])
def test_a_file_that_somebody_removed_gives_errors_and_stops_the_fill(instant, walc, removed):
    """Neither may the server wait for it, nor may the backup's pages stand in for those that it had written."""
    server, file = instant.thin(), instant.seed.files["ledger"]
    server.sql("UPDATE ledger SET n = -1 WHERE id = 7000")
    server.stop()
    wait_until(lambda: not fillers(server), "the filler to leave")
    (server.data / (file if removed == "placeholder" else f"{file}.{UNFINISHED}")).unlink()
    assert isinstance(Query(server.start(), DIGEST.format("ledger")).outcome(), psycopg2.Error)
    assert file in walc("fill", server.data, expect=(1, 3)).stderr
    assert digest(server, "moved") == instant.seed.contents["postgres", "moved"]


@on_s3
def test_expired_credentials_are_reported_and_renewed(instant, valve, workdir):
    with CredentialService() as service:
        file = workdir / "credentials"
        file.write_text("[default]\n" + service.issue().ini)
        valve.on(None, None, service.gate)
        keyless = valve.walc.with_env(**NO_KEYS, AWS_SHARED_CREDENTIALS_FILE=file)
        server = instant.thin(walc=keyless)
        service.revoke_all()
        query = Query(server, DIGEST.format("moved"))
        wait_until(lambda: "expired" in filler_log(server).lower(), "the filler's report")
        assert query.running
        file.with_suffix(".new").write_text("[default]\n" + service.issue().ini)
        file.with_suffix(".new").rename(file)
        assert query.outcome() == [instant.seed.contents["postgres", "moved"]]
        instant.assert_ends_as(server, walc=keyless)


def test_the_space_for_all_of_it_must_be_free_unless_the_copy_is_thin(instant, archive, walc):
    edit_json(archive, sentinel_key(instant.seed.backup), lambda sentinel: sentinel.update(DataCatalogSize=1 << 60))
    assert "are free" in refusal(walc, "--instant")
    assert_reads(instant, instant.thin(), "moved")


def test_a_disk_that_fills_up_stalls_the_fill(instant, faults):
    server = instant.thin(walc=faults.walc)
    faults.arm("wal-c", "full")
    query = Query(server, DIGEST.format("moved"))
    wait_until(lambda: "No space left" in filler_log(server), "the filler's report")
    assert query.running or isinstance(query.outcome(), psycopg2.Error)
    faults.disarm("wal-c", "full")
    outcome = query.outcome()
    assert isinstance(outcome, psycopg2.Error) or outcome == [instant.seed.contents["postgres", "moved"]]
    instant.assert_ends_as(server)


@pytest.mark.parametrize("end", ["stop and reboot", "kill", "wait and reboot"])
def test_a_server_that_never_syncs_keeps_its_writes(instant, end):
    """PostgreSQL loses nothing with fsync off as long as the kernel has written what it was given."""
    server = instant.thin("--set", "fsync=off")
    stored = (server.data / STATE / "map").read_bytes
    server.sql("SELECT * FROM ledger WHERE id IN (10, 13000)", "DELETE FROM emptied WHERE ctid = '(400,1)'")
    server.sql("UPDATE ledger SET n = -1 WHERE id IN (10, 13000)", "CHECKPOINT")
    before = stored()
    expected = server.sql("SELECT * FROM ledger WHERE id IN (10, 13000) ORDER BY id")
    server.sql("DELETE FROM ledger WHERE id = 7000", "CHECKPOINT")
    instant.assert_unfinished(server, "ledger")
    if end == "stop and reboot":
        server.stop()
        wait_until(lambda: not fillers(server), "the filler to leave")
    elif end == "wait and reboot":
        wait_until(lambda: stored() != before, "the timer to store the map")
    kill_everything(server) if end == "kill" else reboot(server)
    server.start()
    instant.walc("fill", server.data)
    assert server.sql("SELECT * FROM ledger WHERE id IN (10, 7000, 13000) ORDER BY id") == expected
