"""Failovers and rejoins under real Patroni need nobody: none of them passes for a split.

FAILOVERS says how many to make. They take the kinds in turn.
"""

import itertools
import os
import signal

import pytest

from support.backups import add_rows, back_up
from support.patroni import Etcd, Node, example, packaged_postgres
from support.processes import send
from support.recovery import await_data
from support.waiting import wait_until

FAILOVERS = int(os.environ.get("FAILOVERS", 3))
KINDS = ["crash with a backlog", "switchover", "lost node", "power loss with a backlog", "crash"]
REWINDING = {"bootstrap": {"dcs": {"postgresql": {"use_pg_rewind": True}}}}


@pytest.fixture
def postgres():
    return packaged_postgres() or pytest.skip("Patroni, etcd or repmgr is not installed")


def build_backlog(leader):
    """Commit in whole segments that no standby and no archive gets, and return the last of them."""
    senders = "SELECT pid FROM pg_stat_activity WHERE backend_type IN ('archiver', 'walsender')"
    for (pid,) in leader.sql(senders):
        send(pid, signal.SIGSTOP)
    return [add_rows(leader, "doomed", rows=10).switch_wal() for _ in range(2)][-1]


def assert_one_cluster(walc, clusters, leader, members):
    leader.archive_wal()
    expected = leader.fingerprint()
    for member in members:
        await_data(member, expected)
    shown = walc("resolve", "--json").json
    assert (shown["split"], shown["timeline"]) == (False, leader.timeline)
    walc("check", on=leader)
    walc("status", "--max-backup-age", "1h")
    copy = clusters.restore(walc, "--as-copy")
    assert copy.fingerprint() == expected
    copy.destroy()


@pytest.mark.timeout(120 * (FAILOVERS + 1))
@pytest.mark.thorough
def test_failovers_and_rejoins_are_no_split(clusters, sandbox, walc, archive):
    etcd = Etcd(sandbox)

    def member(name):
        return Node(clusters, etcd, walc, "prod", name, example("Archiving and standbys"), REWINDING)

    leader = member("db1").await_leading().fill()
    back_up(walc, leader)
    standbys = [member(name).await_following(leader) for name in ("db2", "db3")]

    for number, kind in enumerate(itertools.islice(itertools.cycle(KINDS), FAILOVERS), 1):
        print(f"failover {number}: {kind} of {leader.name}")
        old, timeline = leader, leader.timeline
        with old.load(clients=1, rate=100):
            late = "backlog" in kind and build_backlog(old)
            if kind == "switchover":
                old.post("/switchover", leader=old.name, candidate=standbys[0].name)
            elif kind == "lost node":
                old.lose()
            else:
                old.crash(loses_power="power" in kind)
            leader = wait_until(lambda: next((each for each in standbys if each.leads), None), "a failover")
        assert not late or not archive.list(f"wal_005/{late}")

        with leader.load(clients=1, rate=100):
            leader.archive_wal()
            rejoined = old if kind == "switchover" else member(old.name) if kind == "lost node" else old.boot()
            standbys = [each.await_following(leader) for each in [*standbys, rejoined] if each is not leader]
        # Patroni archives what a fallen leader still has before it rewinds it.
        assert not late or archive.list(f"wal_005/{late}")
        assert leader.timeline == timeline + 1
        assert_one_cluster(walc, clusters, leader, standbys)
        if number % 3 == 0:
            back_up(walc, leader)
            walc("expire", "--keep-full", "1", "--confirm")
            assert_one_cluster(walc, clusters, leader, standbys)
