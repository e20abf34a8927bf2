"""What the tests of second primaries share."""

import json

from support.recovery import start_options
from support.waiting import wait_until

TERMS = "wal-c/terms/"


def production(clusters, walc, **settings):
    """A backed-up primary whose table t holds 1, and whose watcher has spoken."""
    server = clusters.new("production", wal_segsize=1, autovacuum=False, **settings).archive_with(walc).start()
    server.sql("CREATE TABLE t (n int)")
    walc("backup-push", server.data, on=server)
    put(server, 1)
    return server


def put(server, *numbers):
    for number in numbers:
        server.sql(f"INSERT INTO t VALUES ({number})")
        server.archive_wal()


def rows(server):
    return [number for (number,) in server.sql("SELECT n FROM t ORDER BY n")]


def terms(archive):
    return [json.loads(archive.get(key)) for key in archive.list(TERMS) if key.endswith(".json")]


def await_presence(archive, timeline, running=True):
    key = f"{TERMS}primary-{timeline}"
    wait_until(lambda: key in archive and json.loads(archive.get(key))["running"] == running, key)


def refused_restore(clusters, walc, *options, name="refused"):
    """Return the message, having checked that no server was left running."""
    data = clusters.sandbox.path / name
    message = walc("restore", data, *start_options(clusters.postgres), *options, expect=1).stderr
    assert not (data / "postmaster.pid").exists()
    return message
