"""What the tests of `undo` share."""

import contextlib
import difflib
import re


def commit(cluster, statements, db="postgres"):
    """Run them as one transaction, and return its xid."""
    return cluster.value(f"{statements}; SELECT txid_current()", db=db)


def undo_arguments(walc, cluster, xid):
    return "undo", "--xid", xid, "--scratch", walc.cwd, "--pg-bin", cluster.postgres.bin


def write_script(walc, cluster, xid, *options, expect=0):
    """Return the Result, with the script's path as `script`."""
    __tracebackhide__ = True
    cluster.archive_wal()
    script = walc.cwd / f"undo-{xid}.sql"
    result = walc(*undo_arguments(walc, cluster, xid), "--output", script, *options, expect=expect)
    result.script = script
    return result


def run_script(cluster, script, *switches, db="postgres", stops=False):
    """Return what psql complains of."""
    __tracebackhide__ = True
    variables = [f"--set={switch}=on" for switch in switches]
    return cluster.tool("psql", "-X", "-d", db, "-f", script, *variables, expect=3 if stops else 0).stderr


def state_of(cluster, db="postgres"):
    """The lines of the database's schema, and a line for the rows of each table."""
    dump = cluster.tool("pg_dump", "--schema-only", "--encoding=UTF8", db).stdout
    # pg_dump shows the grants on "public" by how they differ from initdb's, and a new "public" has none of those.
    ignored = re.compile(r"$|--|\\(un)?restrict|\w+ \w+ ON SCHEMA public")
    schema = [line for line in dump.splitlines() if not ignored.match(line)]
    public = cluster.value("SELECT nspacl::text FROM pg_namespace WHERE nspname = 'public'", db=db)
    return schema + [public] + sorted(map(str, cluster.fingerprint().items()))


def assert_state(cluster, expected, db="postgres"):
    __tracebackhide__ = True
    difference = "\n".join(difflib.unified_diff(expected, state_of(cluster, db), lineterm=""))
    assert not difference, difference


@contextlib.contextmanager
def session(cluster, db="postgres"):
    with contextlib.closing(cluster.connect(db)) as connection, connection.cursor() as cursor:
        yield cursor
