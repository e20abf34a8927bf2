"""`restore` and `promote` make no second primary, with only the store between the hosts."""

import json
import re
import signal
import threading

import pytest

from support import processes
from support.archive import wal_key
from support.fault_proxy import error
from support.marks import on_all_versions, on_both_stores, on_s3
from support.recovery import conninfo, start_options
from support.rivals import TERMS, await_presence, production, put, refused_restore, rows, terms
from support.streaming import put_tail
from support.waiting import wait_until

ASKING = "asking whether the last primary is alive"


@pytest.fixture
def old(clusters, east, archive):
    server = production(clusters, east.walc)
    await_presence(archive, 1)
    return server


def is_writable(server):
    return bool(server.pid) and not server.value("SELECT pg_is_in_recovery()")


@on_both_stores
def test_an_idle_primary_on_another_host_refuses_a_restore(old, clusters, west, archive):
    message = refused_restore(clusters, west.walc)
    assert f'timeline 1 is alive, on east in "{old.data}"' in message and "--replace-primary" in message
    assert "is alive" in refused_restore(clusters, west.walc, "--to-consistent", "--take-over")
    assert [term["origin"] for term in terms(archive)] == ["observed"]
    assert rows(clusters.restore(west.walc, "--as-copy", name="refused")) == [1]


@on_all_versions
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_primary_that_was_restarted_and_wrote_nothing_still_refuses(old, clusters, west, archive, ending):
    getattr(old, ending)()
    await_presence(archive, 1, running=False)
    old.start()
    await_presence(archive, 1)
    assert "is alive" in refused_restore(clusters, west.walc)
    assert not [key for key in archive.list("wal_005/") if ".00000000.backup" in key]


def test_a_watcher_that_is_told_to_leave_is_started_again(old, clusters, west):
    [watcher] = old.residents("wal-c watcher")
    processes.send(watcher, signal.SIGTERM)
    wait_until(lambda: not processes.is_alive(watcher))
    put(old, 2)
    assert "is alive" in refused_restore(clusters, west.walc)


@on_both_stores
def test_after_a_real_loss_the_same_command_needs_no_flag(old, clusters, east, west, archive):
    east.lose(old)
    data = clusters.sandbox.path / "new"
    result = west.walc("restore", data, *start_options(clusters.postgres))
    assert result.stderr.count(ASKING) == 1
    new = clusters.adopt(data, west.walc.env)
    assert ASKING not in new.log and rows(new) == [1]
    last = terms(archive)[-1]
    assert (len(terms(archive)), last["origin"], last["timeline"], last["host"]) == (2, "vacant", 2, "west")
    assert "timeline 2 is alive, on west" in refused_restore(clusters, east.walc)


def test_nobody_waits_for_a_primary_that_gave_its_term_up(old, clusters, west, archive):
    old.stop()
    await_presence(archive, 1, running=False)
    assert rows(clusters.restore(west.walc)) == [1]
    assert f"{TERMS}question" not in archive


@on_both_stores
@pytest.mark.parametrize("flags", [(), ("--replace-primary",)], ids=["plain", "replacing"])
def test_of_simultaneous_restores_one_wins(old, clusters, hosts, archive, flags):
    old.stop()
    await_presence(archive, 1, running=False)
    contenders = [hosts(name) for name in ("a", "b", "c")]
    servers = []
    for host in contenders:
        host.walc("restore", clusters.sandbox.path / host.name, *flags)
        servers.append(clusters.adopt(clusters.sandbox.path / host.name, host.walc.env))
    postmasters = [server.launch() for server in servers]
    wait_until(lambda: sum(postmaster.running for postmaster in postmasters) <= 1, "the losers to stop")
    [winner] = [server for server, postmaster in zip(servers, postmasters) if postmaster.running]
    winner.wait_for_promotion()
    put(winner, 2)
    assert all("refusing to promote" in server.log for server in servers if server is not winner)
    assert rows(clusters.restore(contenders[0].walc, "--as-copy")) == [1, 2]


def test_two_restores_that_start_their_servers_at_once(old, clusters, east, hosts):
    east.lose(old)
    runs = {
        name: hosts(name).walc.start("restore", clusters.sandbox.path / name, *start_options(clusters.postgres))
        for name in ("a", "b")
    }
    codes = {name: run.wait(None).returncode for name, run in runs.items()}
    assert sorted(codes.values()) == [0, 1]
    [loser] = [runs[name] for name, code in codes.items() if code]
    assert re.search(r"ERROR: .* restore into .*(has become the cluster|is alive)", loser.stderr)
    for name, code in codes.items():
        assert (clusters.sandbox.path / name / "postmaster.pid").exists() == (code == 0)


def test_a_restore_that_is_started_later_asks_again(old, clusters, west, archive):
    old.stop()
    west.walc("restore", clusters.sandbox.path / "late")
    late = clusters.adopt(clusters.sandbox.path / "late", west.walc.env)
    assert len(terms(archive)) == 1
    old.start()
    put(old, 2)
    await_presence(archive, 1)
    postmaster = late.launch()
    wait_until(lambda: not postmaster.running, "the refusal")
    assert "timeline 1 is alive" in late.log

    old.stop()
    late.start().wait_for_promotion()
    assert rows(late) == [1, 2]


def test_a_refusal_leaves_a_standbys_files_alone(old, clusters, west):
    standby = clusters.restore(west.walc, "--standby", name="standby")
    standby.stop()
    assert "is alive" in refused_restore(clusters, west.walc, "--delta", name="standby")
    standby.start()
    wait_until(lambda: rows(standby) == [1])


@on_both_stores
def test_one_flag_replaces_a_live_primary(old, clusters, west, archive):
    new = clusters.restore(west.walc, "--replace-primary")
    assert rows(new) == [1] and terms(archive)[-1]["origin"] == "replaced"
    new.stop()
    # The replaced primary still runs, and no longer has a say.
    assert is_writable(old) and rows(clusters.restore(west.walc)) == [1]


def test_the_flag_contradicts_a_copy(old, clusters, west):
    assert "excludes --as-copy" in refused_restore(clusters, west.walc, "--replace-primary", "--as-copy")
    assert "needs --take-over" in refused_restore(clusters, west.walc, "--replace-primary", "--to-consistent")


@pytest.mark.parametrize("flags", [(), ("--force",)], ids=["plain", "forced"])
def test_promote_refuses_while_the_primary_lives(old, clusters, east, west, flags):
    replica = clusters.restore(west.walc, "--standby")
    assert "timeline 1 is alive" in west.walc("promote", replica.data, *flags, expect=1).stderr
    assert not is_writable(replica)
    east.lose(old)
    west.walc("promote", replica.data, *flags)
    assert is_writable(replica) and rows(replica) == [1]


def test_promote_replaces_the_primary_that_it_streams_from(old, clusters, west, archive):
    replica = clusters.restore(west.walc, "--standby", "--primary", conninfo(old))
    west.walc("promote", replica.data, "--replace-primary")
    assert is_writable(replica) and [term["origin"] for term in terms(archive)] == ["observed", "replaced"]


def test_of_simultaneous_promotions_one_wins(old, clusters, hosts):
    contenders = [hosts("a"), hosts("b")]
    replicas = [clusters.restore(host.walc, "--standby") for host in contenders]
    old.stop()
    runs = [host.walc.start("promote", replica.data) for host, replica in zip(contenders, replicas)]
    won = [run.wait((0, 1)).returncode == 0 for run in runs]
    assert sorted(won) == [False, True] and won == [is_writable(replica) for replica in replicas]


def test_a_paused_recovery_asks_when_it_is_promoted(old, clusters, west):
    old.sql("SELECT pg_create_restore_point('before')")
    put(old, 2)
    paused = clusters.restore(west.walc, "--to-name", "before", "--take-over", "--pause")
    assert "is alive" in west.walc("promote", paused.data, expect=1).stderr
    old.stop()
    west.walc("promote", paused.data)
    assert is_writable(paused) and rows(paused) == [1]


def test_a_branch_has_its_own_terms_and_is_not_deleted_under_an_idle_server(old, clusters, east, west, archive):
    data = clusters.sandbox.path / "staging"
    west.walc("branch", "create", "staging", data, *start_options(clusters.postgres))
    staging = clusters.adopt(data, west.walc.env)
    assert len(terms(archive)) == 1
    assert "alive, on west" in refused_restore(clusters, east.walc, "--branch", "staging")
    assert "server on west" in east.walc("branch", "delete", "staging", "--confirm", expect=1).stderr
    staging.stop()
    east.walc("branch", "delete", "staging", "--confirm")
    assert archive.list("wal-c/branches/") == []


def test_the_daemon_answers_for_a_server_that_has_archived_nothing_since_a_power_cut(old, clusters, east, west):
    east.lose(old)
    old.configure(archive_command="true").start()
    daemon = east.walc.start("daemon", "-D", old.data)
    wait_until(lambda: "serving the hooks" in daemon.stderr)
    assert "is alive" in refused_restore(clusters, west.walc)


@on_s3
def test_an_idle_cluster_only_reads_one_object(old, east):
    wait_until(lambda: east.route.count("PUT", r"terms/0+1\.json"))
    before, writes = len(east.route.requests), east.route.count("PUT", None)
    wait_until(lambda: len(east.route.requests) >= before + 3)
    assert east.route.count("PUT", None) == writes
    assert all(request.matches("GET", "terms/question") for request in east.route.requests[before:])
    assert east.route.requests[-1].headers["cache-control"] == "no-cache"


@on_s3
def test_credentials_that_cannot_write_terms_archive_and_restore(clusters, east, west, archive):
    for host in (east, west):
        host.route.on("PUT", TERMS, error(403, "AccessDenied"))
    production(clusters, east.walc).stop()
    new = clusters.restore(west.walc)
    put(new, 2)
    assert "going on with no term" in new.log and archive.list(TERMS) == []
    assert rows(clusters.restore(west.walc, "--as-copy")) == [1, 2]


@on_s3
def test_who_cannot_ask_does_not_take_a_primary_for_dead(old, clusters, west):
    west.route.on("PUT", TERMS, error(403, "AccessDenied"))
    assert "ask whether the last primary is alive" in refused_restore(clusters, west.walc)


@pytest.mark.parametrize("arrival", ["segment", "tail"])
def test_wal_that_arrives_meanwhile_shows_a_primary_that_has_no_watcher(clusters, east, west, archive, arrival):
    old = production(clusters, east.walc.with_env(WALC_WORKER="off"))
    data = clusters.sandbox.path / "new"
    west.walc("patroni", "bootstrap", f"--datadir={data}")
    if arrival == "segment":
        put(old, 2)
    else:
        old.sql("INSERT INTO t VALUES (2)")
        name = old.value("SELECT pg_walfile_name(pg_current_wal_lsn())")
        put_tail(archive, name, (old.data / "pg_wal" / name).read_bytes(), 0, 64)
    new = clusters.adopt(data, west.walc.env)
    postmaster = new.launch()
    wait_until(lambda: not postmaster.running, "the refusal")
    assert "reached the archive meanwhile" in new.log


@pytest.mark.parametrize("damage", [b"", b"{", json.dumps({"origin": "vacant"}).encode()])
def test_damaged_terms_hide_no_live_primary(old, clusters, west, archive, damage):
    for key in archive.list(TERMS):
        archive.put(key, damage)
    assert "is alive" in refused_restore(clusters, west.walc)
    old.stop()
    assert rows(clusters.restore(west.walc)) == [1]


@on_s3
def test_one_restore_wins_on_a_store_that_ignores_conditions(clusters, hosts, archive):
    def ignore_condition(request):
        request.headers.pop("if-none-match", None)

    both_have_looked = threading.Barrier(2)

    def overwrite_together(request):
        both_have_looked.wait(60)

    contenders = [hosts("a"), hosts("b")]
    for host in contenders:
        host.route.on("PUT", None, ignore_condition)
        host.route.on("PUT", r"terms/0+2\.json", overwrite_together, times=1)
    production(clusters, contenders[0].walc).stop()
    runs = [
        host.walc.start("restore", clusters.sandbox.path / host.name, *start_options(clusters.postgres))
        for host in contenders
    ]
    assert sorted(run.wait(None).returncode for run in runs) == [0, 1]


@on_both_stores
@pytest.mark.parametrize("ending", ["stop", "destroy"])
def test_a_primary_that_ends_says_how_far_it_archived(old, clusters, west, archive, ending):
    put(old, 2)
    getattr(old, ending)()
    await_presence(archive, 1, running=False)
    last = [key for key in archive.list("wal_005/") if len(key) == len(wal_key(24 * "0"))][-1]
    archive.delete(last)
    assert "has a gap" in west.walc("restore", clusters.sandbox.path / "new", "--dry-run", expect=1).stderr
    west.walc("verify", expect=3)
    new = clusters.restore(west.walc, "--accept-gap")
    assert rows(new)[0] == 1 and "--accept-gap" not in (new.data / "postgresql.auto.conf").read_text()


def test_a_prepared_restore_yields_to_a_later_failover_that_took_no_term(old, clusters, west, archive):
    standby = clusters.standby_of(old)
    old.stop()
    west.walc("restore", clusters.sandbox.path / "spare")
    before = set(archive.list(TERMS))
    standby.promote()
    put(standby, 2)
    standby.lose_node()
    for key in set(archive.list(TERMS)) - before:
        archive.delete(key)
    spare = clusters.adopt(clusters.sandbox.path / "spare", west.walc.env)
    postmaster = spare.launch()
    wait_until(lambda: not postmaster.running, "the refusal")
    assert "promoted to timeline 2 meanwhile" in spare.log


@on_s3
def test_a_full_store_still_gives_a_server_to_whoever_says_that_the_primary_is_gone(old, clusters, east, west):
    east.lose(old)
    west.route.on("PUT", None, error(507, "XMinioStorageFull"))
    assert "--replace-primary" in refused_restore(clusters, west.walc)
    west.walc("restore", clusters.sandbox.path / "new", "--replace-primary")
    new = clusters.adopt(clusters.sandbox.path / "new", west.walc.env).start()
    new.wait_for_promotion()
    assert rows(new) == [1]
