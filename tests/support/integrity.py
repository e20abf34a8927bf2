"""What it takes to call a cluster correctly restored; a server that merely starts proves little."""

import contextlib

DIGEST = "SELECT count(*), sum(hashtextextended(ROW(whole.*)::text, 0)) FROM ONLY {} whole"

_USER_TABLES = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind IN ('r', 'm') AND relpersistence <> 't' AND relispopulated AND oid >= 16384"""

_CHECK_BTREES = """
    SELECT bt_index_check(c.oid, true) FROM pg_class c JOIN pg_index i ON i.indexrelid = c.oid
    WHERE c.relkind = 'i' AND c.relpersistence <> 't' AND i.indisvalid AND i.indisready
      AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')"""

_WRONGLY_VISIBLE = """
    SELECT oid::regclass::text, pg_check_visible(oid) FROM pg_class
    WHERE relkind IN ('r', 'm', 't') AND relpersistence <> 't' LIMIT 10"""


def _databases(cluster):
    return [name for (name,) in cluster.sql("SELECT datname FROM pg_database WHERE NOT datistemplate")]


def fingerprint(cluster):
    found = {}
    for db in _databases(cluster):
        with contextlib.closing(cluster.connect(db)) as connection, connection.cursor() as cursor:
            cursor.execute(_USER_TABLES)
            for (table,) in cursor.fetchall():
                cursor.execute(DIGEST.format(table))
                found[db, table] = cursor.fetchone()
    return found


def assert_intact(cluster):
    """Needs a primary, because it installs the extensions that do the checking."""
    for db in _databases(cluster):
        for extension in ("amcheck", "pg_visibility"):
            cluster.sql(f"CREATE EXTENSION IF NOT EXISTS {extension}", db=db)
        if cluster.postgres.major >= 14:
            cluster.tool("pg_amcheck", "--heapallindexed", db)
        else:
            cluster.sql(_CHECK_BTREES, db=db)
        wrong = cluster.sql(_WRONGLY_VISIBLE, db=db)
        assert not wrong, f"the visibility map of database {db} is wrong about {wrong}"

    if cluster.value("SHOW data_checksums") == "on":
        cluster.stop()
        cluster.tool("pg_checksums", "--check", "-D", cluster.data)
        cluster.start()
