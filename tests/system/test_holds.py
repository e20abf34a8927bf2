"""Expiry spares what a running restore, copy or replica still needs, where those may write."""

import json

import pytest

from support.archive import wal_key
from support.backups import FIRST_PART, LEASES, Gate, add_rows, back_up, backup_names, edit_json, lose
from support.fault_proxy import FaultProxy, error, hang
from support.findings import known_damage
from support.marks import on_s3
from support.ports import free_port
from support.waiting import wait_until

HOLDS = LEASES + "backup-reader-"
EXPIRE = ("expire", "--keep-full=1", "--confirm")


@on_s3
@pytest.mark.parametrize("reader", ["backup-fetch", "restore", "drill", "copy"])
def test_a_running_reader_keeps_its_backup_and_wal(primary, clusters, walc, archive, postgres, workdir, reader):
    old = back_up(walc, add_rows(primary))
    between = wal_key(add_rows(primary).archive_wal())
    new = back_up(walc, add_rows(primary))
    expected = lose(add_rows(primary))
    data, programs = workdir / "data", ["--backup", old, "--pg-bin", postgres.bin]
    words = {
        "backup-fetch": [data, old],
        "restore": [data, "--start", "--as-copy", "--listen-port", free_port(), *programs],
        "drill": ["--scratch", workdir, *programs],
        "copy": ["--to", workdir / "copy"],
    }[reader]
    with Gate(walc, archive, "GET", f"{old}/{FIRST_PART}") as gate:
        job = gate.reached_by(gate.walc.start(reader, *words))
        wait_until(lambda: archive.list(HOLDS), "the hold")
        walc(*EXPIRE)
        assert "running job" in walc("delete", "target", old, "--confirm", expect=1).stderr
        assert "running" in walc("delete", "everything", "--confirm", expect=1).stderr
        assert between in archive
        gate.open()
        job.wait()
    if reader == "restore":
        assert clusters.adopt(data, walc.env).fingerprint() == expected
    assert archive.list(LEASES) == []
    walc(*EXPIRE)
    assert backup_names(walc) == [new] and between not in archive


@on_s3
@pytest.mark.parametrize("stopped_at", [FIRST_PART, "index/root"])
def test_a_backup_that_expires_beside_a_reader_is_not_called_damaged(primary, walc, archive, workdir, stopped_at):
    old, _ = (back_up(walc, add_rows(primary)) for _ in range(2))
    primary.stop()
    with Gate(walc, archive, "GET", f"{old}/{stopped_at}") as gate:
        gate.on("PUT", "/leases/", error(403, "AccessDenied"))
        job = gate.reached_by(gate.walc.start("backup-fetch", workdir / "data", old))
        walc(*EXPIRE)
        gate.open()
        said = job.wait(1).stderr
    assert "was deleted while" in said and "damaged" not in said and known_damage(archive) == []


@on_s3
def test_a_store_that_takes_no_writes_still_restores(primary, clusters, walc, archive):
    back_up(walc, add_rows(primary))
    expected = lose(primary)
    with FaultProxy(archive.minio) as proxy:
        proxy.on("PUT", ".", hang())
        assert clusters.restore(walc.using(archive.via(proxy.endpoint)), "--as-copy").fingerprint() == expected


def replica_of(clusters, walc, workdir):
    walc("backup-fetch", workdir / "replica", "LATEST")
    replica = clusters.adopt(workdir / "replica").configure(wal_retrieve_retry_interval="50ms")
    return replica.recover_with(walc, standby=True)


def follow(replica, primary):
    expected = primary.fingerprint()
    primary.archive_wal()
    wait_until(lambda: replica.fingerprint() == expected, "the replica to catch up")


@pytest.mark.parametrize("worker", ["on", "off"])
def test_a_stopped_replica_keeps_its_wal_until_its_hold_runs_out(primary, clusters, walc, archive, workdir, worker):
    back_up(walc, add_rows(primary))
    replica = replica_of(clusters, walc.with_env(WALC_WORKER=worker), workdir)
    [hold] = wait_until(lambda: archive.list(HOLDS), "the hold")
    replica.stop()
    needed = wal_key(add_rows(primary).archive_wal())
    new = back_up(walc, add_rows(primary))
    assert "keeping the WAL" in walc(*EXPIRE).stderr and backup_names(walc) == [new]
    follow(replica.start(), add_rows(primary))
    replica.destroy()

    edit_json(archive, hold, lambda record: record.update(seconds=0))
    walc(*EXPIRE)
    assert needed not in archive and archive.list(LEASES) == []


@on_s3
def test_a_replica_writes_seldom_and_not_while_idle(primary, clusters, walc, archive, workdir):
    back_up(walc, add_rows(primary))
    with FaultProxy(archive.minio) as proxy:
        replica = replica_of(clusters, walc.using(archive.via(proxy.endpoint)), workdir)
        for _ in range(3):
            follow(replica, add_rows(primary))
        [hold] = wait_until(lambda: archive.list(HOLDS), "the hold")
        first = json.loads(archive.get(hold))["backup"]
        assert proxy.count("PUT", "reader-server") == 1

        # As if the last write were long ago.
        [note] = workdir.rglob("*.held")
        note.write_text(note.read_text()[:24] + " -1000")
        proxy.clear()
        wait_until(lambda: proxy.count("GET", "wal_005") > 10, "some looks at the archive")
        assert proxy.count("PUT") == 0
        follow(replica, add_rows(primary))
        wait_until(lambda: json.loads(archive.get(hold))["backup"] > first, "the hold to move on")

        lose(primary)
        replica.promote()
        wait_until(lambda: not archive.list(HOLDS), "the hold to be given up")
        replica.stop()
