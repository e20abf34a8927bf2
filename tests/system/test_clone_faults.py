"""Clones whose source changes, breaks or goes away meanwhile."""

import contextlib
import os
import signal
import threading

import pytest

from support.backups import PAGE, add_rows, file_of, overwrite
from support.marks import on_versions
from support.ports import free_port
from support.remote import READERS, add_role, readers_of, slots_of
from support.waiting import wait_until

# At this rate a clone takes longer than any test would wait.
CRAWLING = "--max-rate=200kB"


@pytest.fixture
def source(clusters):
    return add_rows(clusters.new("source", wal_segsize=1, min_wal_size="2MB", max_wal_size="4MB").start())


def assert_cannot_start(clusters, directory):
    assert not (directory / "global/pg_control").exists()
    clusters.adopt(directory).start(expect=1)


def assert_equal_copy(clusters, directory, source):
    copy = clusters.adopt(directory).start()
    if (directory / "standby.signal").exists():
        copy.catch_up_with(source)
        copy.promote()
    copy.wait_for_promotion()
    assert copy.fingerprint() == source.fingerprint()
    copy.assert_intact()
    return copy


@contextlib.contextmanager
def paused(job, source):
    """Hold the job after it has listed the files."""
    wait_until(lambda: "cloning" in job.stderr or not job.running, "the listing")
    readers_of(job, source)
    job.signal(signal.SIGSTOP)
    yield
    job.signal(signal.SIGCONT)


@pytest.mark.thorough
def test_a_lost_backup_is_noticed_and_the_clone_resumes(source, clusters, bare_walc, workdir):
    target = workdir / "clone"

    def fails_after(mishap, server, message, expect=1):
        wait_until(lambda: not server.sql(READERS), "the last clone's sessions to end")
        job = bare_walc.start("clone", target, "--slot=kept", CRAWLING, on=server)
        wait_until(lambda: "cloning" in job.stderr or not job.running, "the copy to begin")
        mishap(job)
        wait_until(lambda: not job.running, "the clone to notice")
        assert message in job.wait(expect).stderr
        assert slots_of(server) == [] and not (target / "global/pg_control").exists()

    def end_sessions(condition):
        sessions = f"pg_stat_activity WHERE application_name = 'wal-c' AND {condition}"
        wait_until(lambda: source.sql(f"SELECT pg_terminate_backend(pid) FROM {sessions}"))

    def second_clone_then_kill(job):
        assert "is writing to" in bare_walc("clone", target, on=source, expect=1).stderr
        assert job.running
        job.signal(signal.SIGKILL)

    standby = clusters.standby_of(source)
    fails_after(lambda _: end_sessions("query = 'SELECT pg_is_in_recovery()'"), source, "ended the backup")
    fails_after(lambda _: end_sessions("query LIKE 'START_REPL%' AND state = 'active'"), source, "stream WAL")
    fails_after(lambda _: standby.promote(), standby, "was promoted")
    fails_after(lambda _: source.stop("immediate") or source.start(), source, "cannot start as it is")
    fails_after(lambda job: job.signal(signal.SIGINT), source, "interrupted", 130)
    fails_after(second_clone_then_kill, source, "cloning", -signal.SIGKILL)
    assert_cannot_start(clusters, target)

    result = bare_walc("clone", target, "--slot=kept", "--json", on=source).json
    assert result["transferred"] < result["size"] and slots_of(source) == ["kept"]
    assert_equal_copy(clusters, target, source)


def test_a_clone_that_fails_leaves_anothers_files_alone(source, clusters, bare_walc, workdir):
    mapping = ("-T", f"{source.create_tablespace('far')}={workdir}/space")
    add_rows(source, "far", options="TABLESPACE far")
    first = bare_walc.start("clone", workdir / "first", "--promote", "--max-rate=12MB", *mapping, on=source)
    with paused(first, source):
        for directory, complaint in (("first", "is writing to"), ("second", "exists already")):
            assert complaint in bare_walc("clone", workdir / directory, *mapping, on=source, expect=1).stderr
    first.wait()
    assert "exists already" in bare_walc("clone", workdir / "second", *mapping, on=source, expect=1).stderr
    assert not (workdir / "second").exists()
    assert_equal_copy(clusters, workdir / "first", source)


def test_cut_connections_cost_slices_while_the_source_recycles_its_wal(source, clusters, bare_walc, workdir):
    job = bare_walc.start("clone", workdir / "clone", "--max-rate=12MB", "-j3", "--promote", "--json", on=source)
    with paused(job, source):
        assert source.sql(f"SELECT pg_terminate_backend(pid) FROM ({READERS}) readers")
        for _ in range(8):
            add_rows(source).switch_wal()
            source.sql("CHECKPOINT")
        # Replay would otherwise link the copy to the source's own files.
        space = source.create_tablespace("late")
        add_rows(source, "late", options="TABLESPACE late")
    result = job.wait()
    assert "repeating a read" in result.stderr
    assert result.json["transferred"] <= result.json["size"] + PAGE and slots_of(source) == []
    copy = assert_equal_copy(clusters, workdir / "clone", source)
    assert not file_of(copy, "late").resolve().is_relative_to(space)


def test_wal_is_held_however_long_the_standby_takes_to_start(source, clusters, bare_walc, workdir):
    programs, real = workdir / "bin", clusters.postgres.bin
    programs.mkdir()
    (programs / "postgres").symlink_to(real / "postgres")
    os.mkfifo(workdir / "gate")
    (programs / "pg_ctl").write_text(f'#!/bin/sh\nread -r _ <{workdir}/gate\nexec {real}/pg_ctl "$@"\n')
    (programs / "pg_ctl").chmod(0o700)
    options = ["--start", "--pg-bin", programs, "--listen-port", free_port()]
    job = bare_walc.start("clone", workdir / "clone", *options, on=source)
    wait_until(lambda: "starting the server" in job.stderr or not job.running, "the copy to end")
    source.configure(wal_sender_timeout="1ms")
    for _ in range(8):
        add_rows(source).switch_wal()
        source.sql("CHECKPOINT")
    assert source.value("SELECT count(*) FROM pg_replication_slots") == 1
    source.configure(wal_sender_timeout="1min")
    (workdir / "gate").write_text("\n")
    job.wait()
    clone = clusters.adopt(workdir / "clone")
    clone.catch_up_with(source)
    assert clone.fingerprint() == source.fingerprint()


@pytest.mark.parametrize("jobs", [1, 8])
def test_files_come_and_go(source, clusters, bare_walc, workdir, jobs):
    for table in ("dropped", "shrunk", "grown", "emptied"):
        add_rows(source, table, 10000)
    done = threading.Event()

    def churn():
        while not done.is_set():
            add_rows(source, "churn", 2000).sql("TRUNCATE churn", "DROP TABLE churn", "CHECKPOINT")
            source.sql("ALTER SYSTEM SET work_mem = '12345kB'", "ALTER SYSTEM RESET work_mem")

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        job = bare_walc.start("clone", workdir / "clone", "--max-rate=24MB", "-j", jobs, "-S", "s", on=source)
        with paused(job, source):
            add_rows(source, "grown", 10000).sql("DELETE FROM shrunk WHERE id > 10", "VACUUM shrunk")
            source.sql("DROP TABLE dropped", "TRUNCATE emptied", "CHECKPOINT")
        job.wait()
    finally:
        done.set()
        thread.join()
    assert b"\0" not in (workdir / "clone/postgresql.auto.conf").read_bytes()
    assert_equal_copy(clusters, workdir / "clone", source)


@on_versions(13, 18)
def test_damage_is_named(source, bare_walc, workdir):
    add_role(source, "plain")
    table = file_of(source, "t")
    name = str(table.relative_to(source.data))
    source.sql("VACUUM FREEZE t")
    source.stop()
    for block in (1, 3):
        overwrite(table, block * PAGE + 4000, b"rot")
    source.configure(autovacuum=False).start()

    for role in ("postgres", "plain"):
        result = bare_walc("clone", workdir / role, "-U", role, "--json", on=source, expect=3)
        assert result.json["damaged_pages"] == 2 and f'{name}", block 3' in result.stderr
        assert (workdir / role / name).read_bytes() == table.read_bytes()

    table.chmod(0)
    for role in ("postgres", "plain"):
        stderr = bare_walc("clone", workdir / f"{role}2", "-U", role, "-S", "s", on=source, expect=1).stderr
        assert f'{name}"' in stderr and "Permission denied" in stderr
        assert slots_of(source) == [] and not (workdir / f"{role}2/global/pg_control").exists()


def test_the_source_keeps_its_connections_and_its_commits(clusters, bare_walc, workdir):
    source = clusters.new("source", max_connections=13, wal_segsize=1).start()
    result = bare_walc("clone", workdir / "greedy", "-j", 64, "--json", on=source)
    assert "no room for more" in result.stderr and result.json["connections"] <= 7

    # Any standby would do for these commits, but a clone's stream has promised nothing.
    source.configure(synchronous_standby_names="*")
    job = bare_walc.start("clone", workdir / "modest", CRAWLING, on=source)
    stream = "SELECT flush_lsn, sync_state FROM pg_stat_replication WHERE write_lsn IS NOT NULL"
    assert wait_until(lambda: source.sql(stream), "the stream's report") == [(None, "async")]
    assert len(readers_of(job, source)) <= 5
    os.kill(job.pid, signal.SIGTERM)
    job.wait(143)


def test_the_stream_releases_wal_but_no_commit_if_any_standby_comes_to_count(source, bare_walc, workdir):
    job = bare_walc.start("clone", workdir / "clone", CRAWLING, on=source)
    stream = "SELECT flush_lsn, sync_state FROM pg_stat_replication WHERE write_lsn >= '{}'"
    wait_until(lambda: source.sql(stream.format("0/1")), "the stream's report")
    held = source.value("SELECT restart_lsn FROM pg_replication_slots")
    add_rows(source).switch_wal()
    add_rows(source)
    wait_until(lambda: source.value(f"SELECT restart_lsn > '{held}' FROM pg_replication_slots"), "a release")

    source.configure(synchronous_standby_names="*")
    source.sql("SET synchronous_commit = local", "CREATE TABLE later ()")
    source.switch_wal()
    end = source.value("SELECT pg_current_wal_flush_lsn()")
    assert wait_until(lambda: source.sql(stream.format(end)), "the stream's report") == [(None, "async")]
    os.kill(job.pid, signal.SIGTERM)
    job.wait(143)
