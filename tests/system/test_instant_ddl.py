"""Whatever removes, replaces or copies an unfinished file has the effect that it has on a whole one."""

import pytest

from support.backups import PAGE, back_up, lose
from support.instant import create_table, digest, finish, rows
from support.marks import on_all_versions

pytestmark = on_all_versions

SEGMENT = 1 << 30

# Each is the relation whose unfinished file it meets, and its statements.
CHANGES = [
    ("other", ["DROP DATABASE other"]),
    ("dropped", ["DROP TABLE dropped"]),
    ("emptied", ["BEGIN; TRUNCATE emptied; ROLLBACK"]),
    ("emptied", ["TRUNCATE emptied", f"INSERT INTO emptied {rows(1, 50)}"]),
    ("moved", ["ALTER TABLE moved SET TABLESPACE space", "ALTER TABLE moved SET TABLESPACE pg_default"]),
    ("rewritten", ["ALTER TABLE rewritten SET UNLOGGED", "ALTER TABLE rewritten SET LOGGED"]),
    ("shrunk", ["DELETE FROM shrunk WHERE id > 700", "VACUUM shrunk", f"INSERT INTO shrunk {rows(5001, 5300)}"]),
    ("wide", ["REINDEX INDEX wide"]),
]


def copies_and_moves(server):
    """{the database that results: the statements}"""
    major = server.postgres.major
    by_files = "STRATEGY file_copy" if major >= 15 else ""
    ways = {"by_files": [f"CREATE DATABASE by_files TEMPLATE other {by_files}"]}
    if major >= 15:
        ways["by_wal"] = ["CREATE DATABASE by_wal TEMPLATE other STRATEGY wal_log"]
    if server.sql("SELECT 1 FROM pg_settings WHERE name = 'file_copy_method' AND 'clone' = ANY (enumvals)"):
        ways["cloned"] = ["SET file_copy_method = clone", f"CREATE DATABASE cloned TEMPLATE other {by_files}"]
    ways["other"] = [f"ALTER DATABASE other SET TABLESPACE {space}" for space in ("space", "pg_default")]
    return ways


def test_changes_to_unfinished_tables_and_their_replay(instant):
    """The plain restore is the cluster, so the archive gets the same work."""
    thin, plain = instant.thin(), instant.restore()
    for server in (thin, plain):
        server.create_tablespace("space")
    for relation, statements in CHANGES:
        instant.assert_unfinished(thin, relation)
        for server in (thin, plain):
            server.sql(*statements)
    expected = lose(plain)

    for server in (thin, instant.thin()):
        server.sql("CHECKPOINT")
        instant.assert_ends_as(server, expected)
        # A file that the filler brought back would be nobody's.
        gone = ["other", "dropped", "emptied", "moved", "rewritten", "wide"]
        assert not [name for name in gone if (server.data / instant.seed.files[name]).exists()]
        server.assert_intact()


def test_copies_and_moves_of_an_unfinished_database(instant):
    seed, first = instant.seed, instant.thin()
    # Each fetches the whole database, and so needs a server of its own.
    for database, statements in copies_and_moves(first).items():
        server = first if first.pid else instant.thin()
        server.create_tablespace("space")
        instant.assert_unfinished(server, "other")
        server.sql(*statements)
        instant.assert_ends_as(server, {**seed.contents, (database, "t"): seed.contents["other", "t"]})
        server.destroy()


def test_copies_and_moves_of_a_database_are_replayed(instant):
    plain = instant.restore()
    plain.create_tablespace("space")
    for statements in copies_and_moves(plain).values():
        plain.sql(*statements)
    expected = lose(plain)
    instant.assert_ends_as(instant.thin(), expected)


def test_an_unlogged_table_starts_empty_and_is_emptied_by_a_crash(instant):
    server = instant.thin()
    assert digest(server, "scratch") == (0, None)
    server.sql(f"INSERT INTO scratch {rows(1, 500)}")
    written = digest(server, "scratch")
    assert digest(server.restart(), "scratch") == written
    server.stop("immediate")
    instant.assert_ends_as(server.start())


def test_a_new_table_never_takes_the_number_of_an_unfinished_file(instant):
    server = instant.thin()
    server.stop()
    server.tool("pg_resetwal", "-o", instant.seed.files["dropped"].rpartition("/")[2], server.data)
    instant.assert_unfinished(server.start(), "dropped")
    create_table(server, "fresh", 10)
    instant.assert_ends_as(server, {**instant.seed.contents, ("postgres", "fresh"): digest(server, "fresh")})


# CI has no time for a table of this size.
@pytest.mark.repeat
def test_a_table_of_several_segments(clusters, walc):
    """Pages of zeros, which are valid, fill up its first segment."""
    primary = clusters.new("primary", wal_segsize=1, autovacuum=False).start()
    create_table(primary, "long")
    file = primary.value("SELECT pg_relation_filepath('long')")
    primary.stop()
    with open(primary.data / file, "r+b") as first:
        first.truncate(SEGMENT - 10 * PAGE)
    (primary.data / f"{file}_fsm").unlink(missing_ok=True)
    primary.start().sql(f"INSERT INTO long {rows(3001, 7000)}", "CREATE INDEX ON long (id)")
    back_up(walc, primary.archive_with(walc))

    def thin_copy():
        return clusters.restore(walc, "--thin", "--as-copy")

    def through_index(server):
        return server.sql("SET enable_seqscan = off", "SELECT count(*), sum(hashtext(body)) FROM long WHERE id > 0")

    cut, dropped = thin_copy(), thin_copy()
    assert all((server.data / name).is_symlink() for server in (cut, dropped) for name in (file, f"{file}.1"))
    assert through_index(cut) == through_index(primary)
    for server in (cut, primary):
        server.sql("DELETE FROM long WHERE id > 2000", "VACUUM (INDEX_CLEANUP on) long")
        server.sql(f"INSERT INTO long {rows(8001, 8100)}")
    assert primary.value("SELECT pg_relation_size('long')") < 4 << 20
    dropped.sql("DROP TABLE long", "CHECKPOINT")
    expected = lose(primary)
    for server in (cut, thin_copy()):
        finish(walc, server)
        assert server.restart().fingerprint() == expected
        assert server.value("SELECT pg_relation_size('long')") < 4 << 20
    finish(walc, dropped)
    assert not list(dropped.data.glob(f"{file}*"))
