"""docs/patroni.md, with the distribution's Patroni, etcd and repmgr."""

import contextlib
import functools
import shlex
import signal

import psycopg2
import psycopg2.extras
import pytest

from support.backups import add_rows, back_up, lose
from support.patroni import Etcd, Node, example, examples, packaged_postgres
from support.ports import free_port
from support.processes import run, send
from support.recovery import await_data, conninfo
from support.targets import insert, now, outlast_birth, rows
from support.waiting import wait_until


ARCHIVING, QUORUM = example("Archiving and standbys"), example("Failover")


@pytest.fixture
def postgres():
    return packaged_postgres() or pytest.skip("Patroni, etcd or repmgr is not installed")


@pytest.fixture
def node(clusters, sandbox):
    """node(walc, scope, name, *configuration) starts a Node."""
    return functools.partial(Node, clusters, Etcd(sandbox))


class Capture:
    """A change-capture client, on the replication protocol."""

    def __init__(self, server, create=False):
        factory = psycopg2.extras.LogicalReplicationConnection
        self.connection = psycopg2.connect(conninfo(server), dbname="postgres", connection_factory=factory)
        self.cursor = self.connection.cursor()
        if create:
            self.cursor.create_replication_slot("cdc", output_plugin="test_decoding")
        self.cursor.start_replication("cdc", decode=True)

    def next_change(self):
        """Of table t."""
        while "public.t:" not in (change := wait_until(self.cursor.read_message, "a change").payload):
            pass
        return change


def assert_capture_starts_over(server, n):
    with pytest.raises(psycopg2.Error, match='replication slot "cdc" does not exist'):
        Capture(server)
    capture = Capture(server, create=True)
    with contextlib.closing(capture.connection):
        insert(server, n)
        assert capture.next_change() == f"table public.t: INSERT: n[integer]:{n}"


def await_quorum(leader, *standbys):
    voters = "SELECT application_name FROM pg_stat_replication WHERE sync_state = 'quorum' ORDER BY 1"
    wait_until(lambda: leader.sql(voters) == sorted((standby.name,) for standby in standbys), "the quorum")


def test_the_leaders_disk_is_lost(node, walc, clusters, new_archive):
    def member(name, *more):
        return node(walc, "prod", name, ARCHIVING, QUORUM, *more)

    # With no backup yet, the first replica falls back on a clone.
    db1 = member("db1").await_leading()
    db2 = member("db2").await_following(db1)
    db1.sql("CREATE TABLE t (n int)")
    capture = Capture(db1, create=True)
    back_up(walc, add_rows(db1, "bulk"))
    db3 = member("db3").await_following(db1)
    assert (db2.built_by, db3.built_by) == (["wal_c_clone"], ["wal_c_restore"])
    await_quorum(db1, db2, db3)

    # The leader's archiver is whole segments behind when the disk goes.
    db1.archive_wal()
    send(db1.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'archiver'"), signal.SIGSTOP)
    insert(db1, 1)
    before = now(db1)
    db1.switch_wal()
    add_rows(db1, "bulk").switch_wal()
    insert(db1, 2)
    assert capture.next_change() == "table public.t: INSERT: n[integer]:1"
    expected = db1.fingerprint()
    db1.lose()
    leader = wait_until(lambda: next((each for each in (db2, db3) if each.leads), None), "a failover")
    other = (db3 if leader is db2 else db2).await_following(leader)
    assert leader.fingerprint() == expected and leader.timeline == 2
    assert_capture_starts_over(leader, 3)
    outlast_birth(leader)
    after = now(leader)
    insert(leader, 4)
    leader.archive_wal()

    db1 = member("db1").await_following(leader)
    await_quorum(leader, db1, other)
    await_data(db1, leader.fingerprint())
    assert db1.built_by == ["wal_c_restore"] and "Not restored: replication slots (cdc" in db1.log
    assert "received replication command: IDENTIFY_SYSTEM" in leader.log
    assert "command: BASE_BACKUP" not in leader.log and "command: BASE_BACKUP" in clusters.all[0].log
    assert db1.overrides == db2.overrides == db3.overrides == set()

    # A copy for each side of the failover: one by hand, and one by Patroni with an archive of its own.
    restored = clusters.restore(walc, "--to-time", before)
    assert rows(restored) == [1]
    restored.destroy()
    copying = example("Rebuilding a whole cluster", 1)
    method = copying["bootstrap"]["wal_c"]
    given = {"s3://bucket/prod": walc.env["WALC_ARCHIVE"], "2026-01-31 09:30:00+01": after}
    method["command"] = shlex.join(given.get(word, word) for word in shlex.split(method["command"]))
    own_archive = new_archive()
    logical = {"bootstrap": {"dcs": {"postgresql": {"parameters": {"wal_level": "logical"}}}}}
    copy = node(walc.using(own_archive), "copy", "db1", ARCHIVING, logical, copying).await_leading()
    assert rows(copy) == [1, 2, 3]
    insert(copy, 100)
    segment = copy.archive_wal()
    assert any(segment in key for key in own_archive.list(""))
    assert "archive command failed" not in copy.log
    copy.lose()

    # The rebuilt node leads, decodes and archives.
    leader.post("/switchover", leader=leader.name, candidate="db1")
    db1.await_leading()
    other.await_following(db1)
    assert_capture_starts_over(db1, 5)
    last = db1.archive_wal()
    stored = "SELECT coalesce(last_archived_wal, '') FROM pg_stat_archiver"
    wait_until(lambda: other.value(stored) >= last, "the standby to archive too")
    expected = db1.fingerprint()
    for each in (leader, other, db1):
        each.lose()

    # Every node is lost. A new scope stands for `patronictl remove`.
    rebuilding = (ARCHIVING, QUORUM, example("Rebuilding a whole cluster"))
    first = node(walc, "again", "db1", *rebuilding).await_leading()
    second = node(walc, "again", "db2", *rebuilding).await_following(first)
    assert first.fingerprint() == expected and rows(first) == [1, 2, 3, 4, 5]
    assert second.built_by == ["wal_c_restore"] and first.overrides == set()
    assert first.value("SHOW archive_mode") == "always"
    await_quorum(first, second)
    assert_capture_starts_over(first, 6)
    first.archive_wal()

    second.post("/reinitialize", force=True)
    wait_until(lambda: len(second.built_by) == 2, "the reinit")
    await_data(second.await_following(first), first.fingerprint())
    assert second.built_by == ["wal_c_restore"] * 2 and "Leaving data directory uncleaned" in second.log
    expected = first.fingerprint()
    second.lose()
    first.lose()
    restored = clusters.restore(walc, "--as-copy")
    assert restored.fingerprint() == expected
    restored.assert_intact()


def as_patroni(walc, command, directory, source=None, *more, **how):
    passed = ("--scope=prod", "--role=replica", f"--datadir={directory}")
    return walc("patroni", command, *more, *passed, f"--connstring={conninfo(source) if source else ''}", **how)


def test_without_a_leader_only_the_archive_serves(primary, clusters, walc, workdir):
    back_up(walc, add_rows(primary))
    expected = lose(add_rows(primary))
    assert "no_leader" in as_patroni(walc, "clone", workdir / "new", expect=1).stderr
    assert "no_params" in walc("patroni", "restore", expect=1).stderr
    result = as_patroni(walc, "restore", workdir / "new", None, "--no_master=1", "--keep_data=False")
    assert "overrides Patroni's" in result.stderr

    # The archive_command that it inherited works with no environment.
    replica = clusters.adopt(workdir / "new").recover_with(walc, standby=True)
    wait_until(lambda: replica.fingerprint() == expected, "the replica to catch up")
    replica.promote()
    replica.env = clusters.sandbox.env
    expected = lose(add_rows(replica.restart()))
    assert clusters.restore(walc).fingerprint() == expected


def test_a_copys_replica_keeps_out_of_the_sources_archive(primary, clusters, walc, workdir):
    back_up(walc, add_rows(primary))
    copy = clusters.restore(walc, "--as-copy")
    assert "is a copy" in as_patroni(walc, "restore", workdir / "new", copy, expect=1).stderr
    as_patroni(walc, "clone", workdir / "new", copy)
    replica = clusters.adopt(workdir / "new").archive_with(walc).start()
    replica.promote()
    replica.switch_wal()
    wait_until(lambda: "this server is a copy, and must not write" in replica.log, "the refusal")


def test_a_bootstrap_whose_recovery_is_discarded_does_not_start(primary, clusters, walc, workdir):
    back_up(walc, add_rows(primary))
    lose(add_rows(primary))
    walc("patroni", "bootstrap", "--scope=prod", f"--datadir={workdir}/new")
    (workdir / "new/recovery.signal").unlink()
    assert "could not locate required checkpoint" in clusters.adopt(workdir / "new").start(expect=1).log


def test_repmgr_registers_promotes_and_follows(primary, clusters, walc, workdir, postgres):
    scripts = {title: blocks[0] for title, blocks in examples("sh").items() if blocks}
    path = f"{walc.binary.parent}:{postgres.bin}:/usr/bin:/bin"

    def describe(number, data, port):
        settings = {
            "node_id": number,
            "node_name": f"db{number}",
            "conninfo": f"host={workdir} port={port} user=postgres dbname=postgres",
            "data_directory": data,
            "pg_bindir": postgres.bin,
            "use_replication_slots": "yes",
        }
        file = workdir / f"repmgr{number}.conf"
        file.write_text("".join(f"{name}='{value}'\n" for name, value in settings.items()))
        return file

    def repmgr(number, *arguments):
        run(postgres.bin / "repmgr", "-f", workdir / f"repmgr{number}.conf", *arguments, env=walc.env, cwd=workdir)

    def build(number, how):
        data, port = workdir / f"db{number}", free_port()
        variables = {"PGDATA": data, "PGPORT": port, "NODE_NAME": f"db{number}", "NODE_ID": number}
        variables.update(REPMGR_CONF=describe(number, data, port), PRIMARY=conninfo(primary), PATH=path)
        script = scripts[how] + scripts["Register it"]
        run("bash", "-euxo", "pipefail", "-c", script, env={**walc.env, **variables}, cwd=workdir)
        return clusters.adopt(data, walc.env)

    describe(1, primary.data, primary.port)
    repmgr(1, "primary", "register")
    back_up(walc, add_rows(primary))
    db2, db3 = build(2, "From the archive"), build(3, "From the primary")
    for number in (2, 3):
        repmgr(number, "node", "check", "--upstream")
    streams = "SELECT slot_name FROM repmgr.nodes JOIN pg_replication_slots s USING (slot_name) WHERE s.active"
    assert sorted(primary.sql(streams)) == [("repmgr_slot_2",), ("repmgr_slot_3",)]

    add_rows(primary).stop()
    repmgr(2, "standby", "promote")
    repmgr(3, "standby", "follow", "--upstream-node-id=2")
    assert db2.sql(streams) == [("repmgr_slot_3",)]
    await_data(db3, add_rows(db2).fingerprint())
    db3.stop()
    expected = lose(db2)
    assert clusters.restore(walc).fingerprint() == expected
