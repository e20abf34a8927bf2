"""What the tests of recovery targets share. Their clusters have a table t of numbers."""

import shlex

from support.waiting import wait_until


def new_primary(clusters, walc, **settings):
    """Nothing commits on it but what the test does."""
    cluster = clusters.new("primary", wal_segsize=1, autovacuum=False, **settings).archive_with(walc).start()
    cluster.sql("CREATE TABLE t (n int)")
    return cluster


def rows(cluster):
    return [n for (n,) in cluster.sql("SELECT n FROM t ORDER BY n")]


def insert(cluster, n):
    """Return the xid."""
    return cluster.value(f"INSERT INTO t VALUES ({n}) RETURNING txid_current()")


def now(cluster):
    return cluster.value("SELECT clock_timestamp()::text")


def position(cluster):
    return cluster.value("SELECT pg_current_wal_insert_lsn()")


def outlast_birth(cluster):
    """Wait until what it commits cannot be taken for older than a timeline that began before this call."""
    since = now(cluster)
    wait_until(lambda: cluster.value(f"SELECT clock_timestamp() > timestamptz '{since}' + '1 s'"))


def recovered_rows(clusters, walc, *options):
    __tracebackhide__ = True
    restored = clusters.restore(walc, *options)
    found = rows(restored)
    restored.destroy()
    return found


def plan(walc, *options):
    __tracebackhide__ = True
    return walc("restore", walc.cwd / "planned", "--dry-run", "--json", *options).json


def refusal(walc, *options):
    """The error of a restore, which must not have touched its directory."""
    __tracebackhide__ = True
    message = walc("restore", walc.cwd / "refused", *options, expect=1).stderr
    assert not (walc.cwd / "refused").exists()
    return message


def suggestion(message, which):
    """The options of the nearest "earlier" or "later" target that an error offers."""
    _, found, rest = message.partition(f"the nearest {which} target is ")
    assert found, message
    return shlex.split(rest.splitlines()[0].partition(" (")[0])
