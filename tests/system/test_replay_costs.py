"""What lies between a restore's files and its first commit: few requests, and few that wait for one another."""

import os
import threading

import pytest

from support.fault_proxy import FaultProxy
from support.hooks import Node, fill_archive
from support.marks import on_s3
from support.waiting import wait_until

MARKER = r"wal-c/archive\.json"
TERMS = r"prefix=prod/wal-c/terms/(&|$)"
PRESENCES = r"prefix=prod/wal-c/terms/primary-"
TAILS = r"prefix=prod/wal-c/tails/00000001-"
HISTORY_LISTING = r"start-after=prod/wal_005/00000002\.historx"


class Together:
    """Holds the first request that matches each pattern until all have come, which they cannot do in turn."""

    def __init__(self, proxy, *patterns, once=lambda: True):
        self.have_met = False
        self._barrier = threading.Barrier(len(patterns), lambda: setattr(self, "have_met", True), timeout=20)
        self._once = once
        for pattern in patterns:
            proxy.on("GET", pattern, self._holder())

    def _holder(self):
        first = threading.Lock()

        def hold(_):
            if self._once() and first.acquire(blocking=False):
                self._barrier.wait()

        return hold


def stop_after_some_wal(sandbox, primary, walc, table="t"):
    """Returns the cluster's contents, and the name of the first segment that it never wrote."""
    walc("backup-push", primary.data, on=primary)
    for number in range(2):
        primary.sql(f"CREATE TABLE {table}{number} AS SELECT generate_series(1, 1000) AS n")
        primary.switch_wal()
    primary.sql("INSERT INTO t0 VALUES (0)")
    contents = primary.fingerprint()
    following = primary.value("SELECT pg_walfile_name(pg_current_wal_insert_lsn() + 1048576)")
    primary.stop()
    wait_until(lambda: not sandbox.watchers(), "the watcher to give its term up")
    return contents, following


@on_s3
def test_the_end_of_recovery_asks_together_and_nothing_twice(sandbox, primary, clusters, archive, walc, minio):
    contents, missing = stop_after_some_wal(sandbox, primary, walc)
    with FaultProxy(minio) as proxy:
        term = r"terms/0000000002\.json"
        is_running = (sandbox.path / "new/postmaster.pid").exists
        groups = {
            "plan": Together(proxy, r"terms/primary-1$", r"[?&]versions"),
            "asking": Together(proxy, TERMS, PRESENCES, TAILS, MARKER, once=is_running),
            "end": Together(proxy, rf"{missing}\.zst", TAILS, MARKER, once=lambda: proxy.count("PUT", term)),
            "history": Together(proxy, r"00000002\.history\.zst", HISTORY_LISTING),
        }
        # The watcher would read the marker too.
        through_proxy = walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off")
        new = clusters.restore(through_proxy, "--set", "recovery_prefetch=off", name="new")
        assert new.fingerprint() == contents
        new.stop("immediate")

    assert [name for name, group in groups.items() if not group.have_met] == []
    place = proxy.requests.index
    taken, promoting = place(proxy.seen("PUT", term)[0]), place(proxy.seen("GET", r"00000002\.history\.zst")[0])
    last_look = proxy.requests[taken + 1 : promoting]
    listings = [request.query["prefix"] for request in last_look if "prefix" in request.query]
    assert listings[:2] == ["prod/wal-c/tails/00000001-", "prod/wal_005/"], "the term is taken before the last look"
    reads = [request.path for request in last_look if request.matches("GET", r"wal_005/00000001\w{16}\.zst")]
    assert [os.path.basename(path) for path in reads] == [f"{missing}.zst"]
    assert new.log.count(f'restored log file "{missing[:-8]}{int(missing[-8:], 16) - 1:08X}"') == 2


@on_s3
def test_a_short_replay_on_a_later_timeline_asks_only_for_its_end(sandbox, primary, clusters, archive, walc, minio):
    stop_after_some_wal(sandbox, primary, walc)
    contents, missing = stop_after_some_wal(sandbox, clusters.restore(walc), walc, table="u")
    data = sandbox.path / "copy"
    with FaultProxy(minio) as proxy:
        while_recovering = []

        def note(request):
            if (data / "postmaster.pid").exists():
                while_recovering.append(os.path.basename(request.path))

        proxy.on("GET", r"/wal_005/[\w.]+$", note)
        end = Together(proxy, rf"{missing}\.zst", r"00000002\.history\.zst", once=(data / "postmaster.pid").exists)
        options = ("--as-copy", "--set", "recovery_prefetch=off")
        copy = clusters.restore(walc.using(archive.via(proxy.endpoint)), *options, name="copy")
        assert copy.fingerprint() == contents
    # `restore` itself reads the last segments meanwhile, to find the last commit.
    asked = [name for name in while_recovering if "history" in name or name >= missing]
    assert end.have_met and sorted(asked) == ["00000002.history.zst", f"{missing}.zst", "00000003.history.zst"]
    assert not (data / "pg_wal/wal-c.prefetched").exists()


class Replaying(Node):
    """A skeleton whose server seems to run, and keeps what it has fetched as a real one does."""

    def start(self, at=1_700_000_000):
        (self.data / "postmaster.pid").write_text(f"{os.getpid()}\n{self.data}\n{at}\n5432\n")

    def replay(self, name):
        content = self.fetch(name)
        (self.pg_wal / name).unlink(missing_ok=True)
        self.fetched.rename(self.pg_wal / name)
        return content


@on_s3
@pytest.mark.parametrize("meanwhile, requests", [("nothing", 0), ("a write", 1), ("a restart", 1), ("a standby", 1)])
def test_a_segment_is_served_again_only_as_this_run_fetched_it(walc, archive, minio, wal, meanwhile, requests):
    name = wal.names[0]
    fill_archive(walc, wal, [name])
    with FaultProxy(minio) as proxy:
        node = Replaying(walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off"), wal)
        node.start()
        node.write(name, wal.read(name)[:8192].ljust(len(wal.read(name)), b"\0"))
        assert node.replay(name) == wal.read(name)
        if meanwhile == "a write":
            with open(node.pg_wal / name, "r+b") as file:
                file.write(b"\0" * 100)
        elif meanwhile == "a restart":
            node.start(at=1_700_000_001)
        elif meanwhile == "a standby":
            (node.data / "standby.signal").touch()
        proxy.clear()
        assert node.replay(name) == wal.read(name)
        assert proxy.count("GET", name) == requests
