"""The harness's hosts must really differ, or the tests of clocks and partitions prove nothing."""

import datetime
import time

import pytest

from support.archive import wal_key
from support.marks import on_both_stores
from support.processes import is_alive, run
from support.waiting import wait_until

DAY = 86400


def days_ahead(seconds):
    return round((seconds - time.time()) / DAY)


@on_both_stores
@pytest.mark.parametrize("days", [-2, 2])
def test_a_host_has_its_own_name_and_wall_clock(hosts, clusters, days):
    host = hosts("east", skew=days * DAY)
    primary = clusters.new(wal_segsize=1).archive_with(host.walc).start()
    host.walc("backup-push", primary.data, on=primary)

    [backup] = host.walc("backup-list", "--json", "--detail").json
    assert backup["hostname"] == "east"
    assert days_ahead(datetime.datetime.fromisoformat(backup["start_time"]).timestamp()) == days
    assert days_ahead(primary.value("SELECT now()").timestamp()) == days


def test_a_wrong_clock_stamps_local_files_and_not_the_archive(hosts, archive, workdir):
    host = hosts("east", skew=DAY)
    archive.put("object", b"")
    script = "import os, sys, time; print(time.monotonic(), *(os.stat(path).st_mtime for path in sys.argv[1:]))"
    seen = run("/usr/bin/python3", "-c", script, workdir, f"{host.route.archive.url}/object", env=host.walc.env)
    monotonic, local, stored = map(float, seen.stdout.split())
    assert (round((monotonic - time.monotonic()) / DAY), days_ahead(local), days_ahead(stored)) == (0, 1, 0)


@on_both_stores
def test_a_host_is_cut_off_reconnected_and_lost(hosts, clusters, archive):
    host = hosts("east")
    primary = clusters.new(wal_segsize=1).archive_with(host.walc.with_env(WALC_RETRY_TIMEOUT="1ms")).start()
    primary.archive_wal()

    host.cut_off()
    name = primary.switch_wal()
    wait_until(lambda: primary.value("SELECT failed_count FROM pg_stat_archiver"))
    assert wal_key(name) not in archive
    host.reconnect()
    primary.archive_wal()
    assert wal_key(name) in archive

    everything = [primary.pid, *primary.residents()]
    assert len(everything) > 1
    host.lose(primary)
    assert not any(map(is_alive, everything))


def test_a_stray_archives_a_timeline_of_its_own(primary, clusters, walc, archive):
    walc("backup-push", primary.data, on=primary)
    stray = clusters.stray(walc)
    assert wal_key(stray.archive_wal()) in archive
    assert (primary.timeline, stray.timeline) == (1, 2)

    residents = stray.residents()
    stray.lose_node()
    assert residents and not any(map(is_alive, residents)) and primary.residents()
