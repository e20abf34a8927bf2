"""`events` finds the mistake, and names it well enough to undo it."""

import contextlib

import pytest

from support.archive import wal_key
from support.backups import add_rows, back_up
from support.marks import on_all_versions
from support.targets import new_primary, now, plan


@pytest.fixture
def cluster(clusters, walc):
    return new_primary(clusters, walc, max_prepared_transactions=2)


def commit(cluster, statements):
    """Return the xid."""
    return cluster.value(f"{statements}; SELECT txid_current()")


def summary(walc, *options):
    events = walc("events", "--json", *options).json
    return [(event["kind"], event["name"] or event["tables"], event["rows"]) for event in events]


@on_all_versions
def test_every_kind_is_listed_by_name_and_can_be_undone(cluster, clusters, walc):
    for table in ("dropped", "emptied", "packed", "prepared", "changed", '"Zoë ""q"""'):
        add_rows(cluster, table, rows=1500)
    cluster.sql(
        "CREATE TABLE long (body text)",
        "ALTER TABLE long ALTER body SET STORAGE EXTERNAL",
        "INSERT INTO long SELECT repeat('x', 30000) FROM generate_series(1, 100)",
    )
    back_up(walc, cluster)
    before_drop = cluster.fingerprint()
    drop = commit(cluster, "DROP TABLE dropped")
    cluster.sql(
        "SELECT pg_create_restore_point('before release')",
        "TRUNCATE emptied",
        "VACUUM FULL packed",
        "BEGIN; DROP TABLE prepared; PREPARE TRANSACTION 'p'",
        "COMMIT PREPARED 'p'",
        "UPDATE changed SET body = 'x' WHERE id <= 1200",
        'BEGIN; SAVEPOINT a; DELETE FROM "Zoë ""q""" WHERE id > 400; SAVEPOINT b; DELETE FROM changed; '
        "ROLLBACK TO b; COMMIT",
        # None of these is an event.
        "BEGIN; DELETE FROM changed; DROP TABLE emptied; ROLLBACK",
        "DELETE FROM changed WHERE id <= 700",
        "DELETE FROM long WHERE ctid IN (SELECT ctid FROM long LIMIT 40)",
        "REINDEX TABLE changed",
        "CREATE TABLE scratch (n int); DROP TABLE scratch",
        "CREATE TEMP TABLE scratch (n int)",
        "DROP TABLE scratch",
    )
    cluster.archive_wal()

    assert summary(walc) == [
        ("drop", ["public.dropped"], None),
        ("restore_point", "before release", None),
        ("truncate", ["public.emptied"], None),
        ("rewrite", ["public.packed"], None),
        ("drop", ["public.prepared"], None),
        ("update", ["public.changed"], 1200),
        ("delete", ['public."Zoë ""q"""'], 1100),
    ]
    smaller = [("delete", ["public.changed"], 700), ("delete", ["public.long"], 40)]
    assert summary(walc, "--min-rows", 40)[-2:] == smaller
    events = walc("events", "--json").json
    assert (events[0]["xid"], events[0]["database"], events[0]["timeline"]) == (drop, "postgres", 1)
    for event in events:
        if event["xid"]:
            last = plan(walc, "--to-xid", event["xid"])["last_commit"]
            assert last == {"time": event["time"], "lsn": event["lsn"]}
    _, *lines = walc("events").stdout.splitlines()
    undo = f"wal-c undo --xid {drop}"
    assert lines[0].split()[2:] == f"{drop} {events[0]['lsn']} drop public.dropped in database postgres; {undo}".split()
    assert [event["undo"] for event in events[:2]] == [undo, None]
    assert len(lines) == len(events) and "1200 rows of public.changed" in lines[5]
    assert clusters.restore(walc, "--to-xid", drop, "--before").fingerprint() == before_drop


def test_names_in_another_encoding_are_converted(cluster, walc):
    cluster.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    cluster.sql('CREATE TABLE U&"caf\\00E9" (n int)', db="latin")
    back_up(walc, cluster)
    cluster.sql('DROP TABLE U&"caf\\00E9"', db="latin")
    cluster.archive_wal()
    assert summary(walc) == [("drop", ['public."café"'], None)]


def test_a_span_counts_whole_transactions_and_reports_gaps(cluster, walc, archive):
    add_rows(cluster, "big", rows=3000)
    back_up(walc, cluster)
    times, segments = [], []
    with contextlib.closing(cluster.connect()) as connection, connection.cursor() as slow:
        slow.execute("BEGIN; DELETE FROM big WHERE id <= 2000")
        for n in range(8):
            times.append(now(cluster))
            cluster.sql(f"SELECT pg_create_restore_point('p{n}')", "INSERT INTO t VALUES (1)", "CHECKPOINT")
            segments.append(cluster.switch_wal())
        slow.execute("DELETE FROM big; COMMIT")
    cluster.sql("CREATE TABLE young (n int)")
    cluster.sql("DROP TABLE young")
    cluster.archive_wal()

    def names(*options):
        return [name for kind, name, _ in summary(walc, *options) if kind == "restore_point"]

    assert names("--from", times[2], "--to", times[5]) == ["p2", "p3", "p4"]
    assert names("--to", times[1]) == ["p0"]
    assert summary(walc, "--from", times[7])[1] == ("delete", ["public.big"], 3000)
    assert "public.young in database postgres" in walc("events", "--from", "an hour ago").stdout
    assert summary(walc, "--to", "2001-01-01") == summary(walc, "--from", "2201-01-01") == []
    assert "later than --to" in walc("events", "--from", times[5], "--to", times[2], expect=1).stderr
    assert "--from" in walc("events", "--from", "soon", expect=1).stderr
    assert "no timeline 2" in walc("events", "--timeline", 2, expect=1).stderr

    archive.delete(wal_key(segments[3]))
    assert names() == [f"p{n}" for n in range(8) if n != 3]
    assert "lacks the WAL" in walc("events").stderr


def test_an_undone_mistake_is_only_on_its_own_timeline(cluster, clusters, walc):
    back_up(walc, cluster)
    cluster.sql("SELECT pg_create_restore_point('shared')")
    mistake = commit(cluster, "DROP TABLE t")
    cluster.archive_wal()
    cluster.destroy()
    heir = clusters.restore(walc, "--to-xid", mistake, "--before", "--take-over")
    heir.sql("TRUNCATE t")
    heir.archive_wal()

    def kinds(*options):
        return [(event["kind"], event["timeline"]) for event in walc("events", "--json", *options).json]

    assert kinds() == [("restore_point", 1), ("truncate", 2)]
    assert kinds("--timeline", 1) == [("restore_point", 1), ("drop", 1)]
    assert walc("events", "--timeline", 1).stdout.endswith(f"wal-c undo --xid {mistake} --timeline 1\n")
