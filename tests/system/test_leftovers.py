"""What a killed or failed command leaves is nothing, or is removed by the next."""

import signal

from support.archive import wal_key
from support.backups import FIRST_PART, Gate, add_rows, back_up
from support.marks import on_s3
from support.ports import free_port
from support.processes import children_of, is_alive, proc_file, run, send
from support.recovery import conninfo, start_options
from support.remote import slots_of
from support.waiting import wait_until


def test_a_drill_removes_a_killed_one_and_spares_one_that_runs(primary, walc, workdir):
    back_up(walc, add_rows(primary))
    (scratch := workdir / "scratch").mkdir()
    (bystander := scratch / "wal-c-drill.notes").mkdir()
    (bystander / "data").write_text("somebody's")
    drill = ["drill", "--scratch", scratch, "--pg-bin", primary.postgres.bin]

    def hanging_drill():
        before = set(scratch.iterdir())
        job = walc.start(*drill, "--check", "SELECT pg_sleep(999)")
        wait_until(lambda: "checking every" in job.stderr or not job.running, "the checks")
        [place] = set(scratch.iterdir()) - before
        return job, place, int((place / "data/postmaster.pid").read_text().split()[0])

    running, kept, kept_server = hanging_drill()
    killed, abandoned, abandoned_server = hanging_drill()
    killed.signal(signal.SIGKILL)
    killed.wait(expect=None)
    wait_until(lambda: not abandoned.exists(), "the sweeper")
    assert not is_alive(abandoned_server)

    killed, abandoned, abandoned_server = hanging_drill()
    [sweeper] = [pid for pid in children_of(killed.pid) if "--sweep-scratch" in str(proc_file(pid, "cmdline"))]
    send(sweeper, signal.SIGKILL)
    killed.signal(signal.SIGKILL)
    killed.wait(expect=None)
    assert is_alive(abandoned_server)

    assert str(abandoned) in walc(*drill).stderr
    assert not is_alive(abandoned_server) and is_alive(kept_server) and running.running
    assert set(scratch.iterdir()) == {kept, bystander} and (bystander / "data").exists()


@on_s3
def test_no_slot_is_left_without_its_standby(primary, clusters, walc, archive, workdir):
    back_up(walc, add_rows(primary))
    primary.sql("SELECT pg_create_physical_replication_slot('theirs')")
    replica = workdir / "replica"
    restore = ["restore", replica, "--standby", "--primary", conninfo(primary), "--delta"]
    with Gate(walc, archive, "GET", FIRST_PART) as gate:
        job = gate.reached_by(gate.walc.start(*restore, "--slot", "ours"))
        job.signal(signal.SIGKILL)
        job.wait(expect=None)
    assert slots_of(primary) == ["theirs"]

    # These programs pass for PostgreSQL's until the server is started.
    (broken := workdir / "broken").mkdir()
    (broken / "postgres").symlink_to(primary.postgres.bin / "postgres")
    (broken / "pg_ctl").symlink_to("/bin/false")
    failing = ["--start", "--listen-port", free_port(), "--pg-bin", broken]
    assert "dropped the new slot" in walc(*restore, "--slot", "ours", *failing, expect=1).stderr
    walc(*restore, "--slot", "theirs", *failing, expect=1)
    assert "dropped the new slot" in walc("clone", workdir / "clone", "-S", "ours", *failing, on=primary,
                                          expect=1).stderr
    assert slots_of(primary) == ["theirs"]

    walc(*restore, "--slot", "ours", *start_options(primary.postgres))
    clusters.adopt(replica)
    wait_until(lambda: primary.value("SELECT active FROM pg_replication_slots WHERE slot_name = 'ours'"), "streaming")


def test_a_restore_that_promotes_short_of_a_spliced_timelines_end_stops_its_server(
    primary, clusters, walc, bare_walc, archive, new_archive, workdir
):
    back_up(walc, add_rows(primary))
    primary.stop()
    run("cp", "-a", primary.data, workdir / "twin")
    other = new_archive()
    twin = clusters.adopt(workdir / "twin").archive_with(bare_walc.using(other)).start()
    last = add_rows(primary.start(), rows=10).archive_wal()
    primary.destroy()
    while (foreign := add_rows(twin, rows=500).archive_wal()) <= last:
        pass
    twin.destroy()
    for key in other.list("wal_005/"):
        if key not in archive:
            archive.put(key, other.get(key))
    assert wal_key(foreign) in archive

    result = walc("restore", workdir / "spliced", *start_options(primary.postgres), expect=1)
    assert "promoted at" in result.stderr
    assert not clusters.attach(workdir / "spliced").pid


def test_a_restore_whose_server_cannot_archive_stops_it(primary, clusters, walc, archive, workdir):
    back_up(walc, add_rows(primary))
    primary.destroy()
    (programs := workdir / "programs").mkdir()
    (programs / "postgres").symlink_to(primary.postgres.bin / "postgres")
    (programs / "pg_ctl").write_text(
        f"#!/bin/sh\necho \"archive_command = 'false'\" >>\"$PGDATA/postgresql.auto.conf\"\n"
        f'exec {primary.postgres.bin}/pg_ctl "$@"\n')
    (programs / "pg_ctl").chmod(0o700)
    result = walc("restore", workdir / "mute", "--start", "--listen-port", free_port(), "--pg-bin", programs,
                  "--wal-timeout=1s", expect=1)
    assert "is not archiving" in result.stderr and not clusters.attach(workdir / "mute").pid
