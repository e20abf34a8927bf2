"""`events` follows the catalogs through the WAL, and so names whatever a transaction changed."""

import contextlib
from random import Random

import pytest

from support.archive import wal_key
from support.backups import BACKUPS, back_up
from support.marks import on_all_versions
from support.releases import RECORDED_BY_0_1
from support.targets import new_primary, now
from support.wal_g import load_recorded

PRICES = "CREATE TABLE {} AS SELECT n AS id, n AS price FROM generate_series(1, 40) n"


@pytest.fixture
def cluster(clusters, walc):
    return new_primary(clusters, walc, max_prepared_transactions=2)


def told(walc, *options):
    events = walc("events", "--json", *options).json
    return [(event["kind"], *(event["objects"] or event["tables"])) for event in events]


def run_script(cluster, script, db="postgres"):
    """Run each statement, and return the events that are written after them."""
    cluster.sql(*(statement for statement, *_ in script), db=db)
    return [event for _, *events in script for event in events]


@on_all_versions
def test_ddl_is_told_as_it_was_typed(cluster, walc):
    space = cluster.create_tablespace("space") and "space"
    cluster.sql(
        "CREATE SCHEMA shop",
        'CREATE TABLE shop."user" (id serial PRIMARY KEY, name text UNIQUE, note text, age int CHECK (age > 0))',
        'CREATE TABLE shop.orders (id int, who int REFERENCES shop."user") PARTITION BY RANGE (id)',
        "CREATE TABLE shop.early PARTITION OF shop.orders FOR VALUES FROM (0) TO (10)",
        'CREATE VIEW names AS SELECT name FROM shop."user"',
        'CREATE INDEX by_age ON shop."user" (age)',
        "CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'",
        "CREATE TRIGGER watch BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION nothing()",
        "CREATE POLICY mine ON t USING (true)",
        "CREATE TYPE mood AS ENUM ('fine'); CREATE SEQUENCE tickets; CREATE ROLE clerk",
        "CREATE MATERIALIZED VIEW total AS SELECT 1",
    )
    back_up(walc, cluster)
    since = now(cluster)
    expected = run_script(cluster, [
        ('ALTER TABLE shop."user" DROP note', ("drop_column", 'shop."user".note')),
        ('ALTER TABLE shop."user" RENAME age TO years', ("rename", 'column shop."user".age to shop."user".years')),
        ('ALTER TABLE shop."user" ALTER years TYPE bigint', ("rewrite", 'shop."user"')),
        ("REINDEX INDEX CONCURRENTLY shop.by_age",),
        ("DROP INDEX CONCURRENTLY shop.by_age", ("drop_index", "shop.by_age")),
        ('ALTER TABLE shop."user" DROP CONSTRAINT user_age_check', ("drop_constraint", 'shop."user".user_age_check')),
        ("DROP VIEW names", ("drop_view", "public.names")),
        ("DROP FUNCTION nothing CASCADE", ("drop_function", "public.nothing"), ("drop_trigger", "public.t.watch")),
        ("DROP POLICY mine ON t", ("drop_policy", "public.t.mine")),
        ("DROP TYPE mood", ("drop_type", "public.mood")),
        ("DROP SEQUENCE tickets", ("drop_sequence", "public.tickets")),
        ("DROP ROLE clerk", ("drop_role", "clerk")),
        ("REFRESH MATERIALIZED VIEW total", ("rewrite", "public.total")),
        (f"ALTER TABLE t SET TABLESPACE {space}", ("rewrite", "public.t")),
        ("ALTER TABLE t ADD m int",),
        ("GRANT SELECT ON t TO PUBLIC",),
        ("DROP TABLE t; CREATE TABLE t (n int)", ("drop", "public.t")),
        ("CREATE TEMP TABLE mine (a int PRIMARY KEY, b text); CREATE VIEW of_mine AS SELECT a FROM mine",),
        ("ALTER TABLE mine DROP b",),
        ("DROP TABLE mine CASCADE",),
        ("CREATE TABLE shop.late PARTITION OF shop.orders FOR VALUES FROM (10) TO (20)",),
        ("TRUNCATE shop.orders", ("truncate", "shop.early", "shop.late")),
        ("ALTER TABLE shop.orders DROP CONSTRAINT orders_who_fkey",
         ("drop_constraint", *(f"shop.{table}.orders_who_fkey" for table in ("orders", "early", "late")))),
        ("ALTER TABLE shop.orders DETACH PARTITION shop.early", ("detach", "shop.early from shop.orders")),
        ("ALTER TABLE shop.early SET SCHEMA public", ("rename", "table shop.early to public.early")),
        ("TRUNCATE early", ("truncate", "public.early")),
        ("ALTER SCHEMA shop RENAME TO store", ("rename", "schema shop to store")),
        ("DROP SCHEMA store CASCADE", ("drop", 'store."user"', "store.orders", "store.late"), ("drop_schema", "store")),
        ("VACUUM FULL pg_class",),
        ("ANALYZE",),
    ])
    cluster.archive_wal()
    assert told(walc) == told(walc, "--from", since) == expected

    others = [event for event in told(walc, "--from", since, "--all-ddl") if event not in expected]
    assert ("create", "column public.t.m") in others and ("alter", "table public.t") in others
    assert ("create", "table shop.late") in others and "mine" not in str(others)
    assert [kind for kind, *_ in told(walc, "--table", "orders")] == ["truncate", "drop_constraint", "detach", "drop"]
    assert [kind for kind, *_ in told(walc, "--table", "public.early")] == ["rename", "truncate"]
    assert told(walc, "--table", "names") == [("drop_view", "public.names")]


@pytest.mark.thorough
def test_tables_and_databases_are_found_as_people_type_them(cluster, walc):
    long = "l" * 70
    cluster.sql("CREATE DATABASE other", 'CREATE DATABASE "Shop"')
    back_up(walc, cluster)
    for db in ("other", "Shop"):
        cluster.sql(
            'CREATE SCHEMA eu; CREATE TABLE "Orders" (); CREATE TABLE eu.orders (n int) PARTITION BY LIST (n)',
            "CREATE TABLE eu.mid PARTITION OF eu.orders DEFAULT PARTITION BY LIST (n)",
            f'CREATE TABLE leaf PARTITION OF eu.mid DEFAULT; CREATE TABLE "a.b" (); CREATE TABLE {long} ()',
            "INSERT INTO eu.orders VALUES (1), (2), (3)",
            "DELETE FROM eu.orders", 'DROP TABLE "Orders"', 'DROP TABLE "a.b"', f"DROP TABLE {long}", db=db,
        )
    cluster.sql("DROP DATABASE other", "SELECT pg_create_restore_point('p')")
    cluster.archive_wal()

    def found(*tables, database="shop"):
        options = [word for table in tables for word in ("--table", table)]
        return [name for _, name in told(walc, "--database", database, *options)]

    leaf, orders = "public.leaf", 'public."Orders"'
    assert found("orders") == found("ORDERS") == found("shop.eu.orders", "public.orders") == [leaf, orders]
    assert found('"Orders"') == found(orders) == [orders]
    assert found('"orders"') == found("eu.orders") == found("mid") == found("leaf") == [leaf]
    assert found("a.b") == found('"a.b"') == found('public."a.b"') == ['public."a.b"']
    assert found(long) == [f"public.{long[:63]}"]
    assert found("other.eu.orders") == found('"') == found("a.b.c.d") == found("") == found(database='"shop"') == []
    oid = cluster.value("SELECT oid FROM pg_database WHERE datname = 'Shop'")
    assert len(found()) == 4 and found() == found(database='"Shop"') == found(database=oid)

    *deletes, dropped = walc("events", "--json", "--table", "leaf").json
    assert (dropped["kind"], dropped["database"], dropped["tables"]) == ("drop_database", "other", [])
    node = cluster.value("SELECT pg_relation_filenode('leaf')", db="Shop")
    assert deletes[1]["relations"] == [{"name": leaf, "parent": "eu.mid", "oid": node, "file": node, "rows": 3}]
    assert "did you mean eu.orders?" in walc("events", "--table", "ordres").stderr
    assert "did you mean Shop?" in walc("events", "--database", "shops").stderr


@pytest.mark.parametrize("codec", ["zstd", "brotli"])
def test_a_change_to_most_of_a_table_is_listed(cluster, walc, codec):
    """A backup in brotli has no frames, and is read as WAL-G's are."""
    walc = walc.with_env(WALC_COMPRESSION=codec)
    cluster.sql(PRICES.format("old"), PRICES.format("grown"), "CREATE TABLE counter AS SELECT 0 AS n")
    back_up(walc, cluster)
    cluster.sql(PRICES.format("middle"), "BEGIN; DELETE FROM old; ROLLBACK", "ALTER TABLE t RENAME TO u")
    back_up(walc, cluster)
    since = now(cluster)
    expected = run_script(cluster, [
        (PRICES.format("young"),),
        *((f"UPDATE {table} SET price = 0 WHERE id <= 20",) for table in ("old", "middle", "young")),
        *((f"UPDATE {table} SET price = 0", ("update", f"public.{table}")) for table in ("old", "middle", "young")),
        ("VACUUM FULL young", ("rewrite", "public.young")),
        ("DELETE FROM young WHERE id <= 15",),
        ("DELETE FROM young WHERE id <= 30", ("delete", "public.young")),
        ("INSERT INTO grown SELECT n, n FROM generate_series(41, 200) n",),
        ("UPDATE grown SET price = 0 WHERE id <= 40",),
        ("UPDATE counter SET n = 1; UPDATE counter SET n = 2",),
        ("TRUNCATE u", ("truncate", "public.u")),
    ])
    cluster.archive_wal()
    assert told(walc, "--from", since) == expected
    assert told(walc, "--from", since, "--min-rows", 41) == [("rewrite", "public.young"), ("truncate", "public.u")]


class RandomDdl:
    """Runs random statements, and asks the server for the names under which they must be listed."""

    def __init__(self, cluster, seed):
        self.cluster, self.random, self.count = cluster, Random(seed), 0
        self.databases, self.expected = ["postgres"], []

    def name(self):
        self.count += 1
        return self.random.choice(['n{}', '"N ""{}"""', '"é{}"', "x" * 50 + "{}"]).format(self.count)

    def step(self):
        db = self.random.choice(self.databases)
        with contextlib.closing(self.cluster.connect(db)) as connection, connection.cursor() as self.cursor:
            self.cursor.execute("SET search_path = ''")
            for _ in range(6):
                self.statement(db)
        if self.random.random() < 0.15 and len(self.databases) < 3:
            self.copy_database(db)

    def copy_database(self, template):
        self.databases.append(f"d{len(self.databases)}")
        has_strategies = int(self.cluster.value("SHOW server_version_num")) >= 150000
        strategy = f"STRATEGY {['WAL_LOG', 'FILE_COPY'][len(self.databases) % 2]}" if has_strategies else ""
        self.cluster.sql(f"CREATE DATABASE {self.databases[-1]} TEMPLATE {template} {strategy}", db="template1")

    def pick(self, query):
        self.cursor.execute(f"{query} ORDER BY 1")
        return self.random.choice(self.cursor.fetchall() or [(None,)])[0]

    def statement(self, db):
        schema = self.pick("SELECT quote_ident(nspname) FROM pg_namespace WHERE oid = 2200 OR nspname !~ '^(pg_|inf)'")
        table = self.pick("SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND oid >= 16384")
        name = self.name()
        create = (f"CREATE TABLE {schema}.{name} (id serial PRIMARY KEY, body text)", None)
        catalog = self.random.choice(["pg_class", "pg_namespace", "pg_attribute", "pg_database", "pg_index"])
        statement, event = create if not table else self.random.choice([
            create,
            create,
            (f"CREATE SCHEMA {name}", None),
            (f"GRANT SELECT ON {table} TO PUBLIC", None),
            (f"REVOKE ALL ON {table} FROM PUBLIC", None),
            (f"BEGIN; ALTER TABLE {table} RENAME TO {name}; ROLLBACK", None),
            (f"BEGIN; SAVEPOINT s; DROP TABLE {table}; ROLLBACK TO s; COMMIT", None),
            (f"VACUUM FULL {catalog}", None),
            (f"VACUUM ANALYZE {catalog}", None),
            ("CHECKPOINT", None),
            (f"ALTER TABLE {table} RENAME TO {name}", ("rename", f"table {table} to {table.split('.')[0]}.{name}")),
            (f"ALTER TABLE {table} ADD {name} int; COMMIT; ALTER TABLE {table} DROP {name}",
             ("drop_column", f"{table}.{name}")),
            (f"BEGIN; SAVEPOINT s; TRUNCATE {table}; RELEASE s; TRUNCATE {table}; COMMIT", ("truncate", table)),
            (f"VACUUM FULL {table}", ("rewrite", table)),
            (f"DROP TABLE {table}", ("drop", table)),
        ])
        self.cursor.execute(statement)
        self.expected += [(db, *event)] if event else []


@on_all_versions
@pytest.mark.parametrize("images", ["compressed", "off"])
def test_random_ddl_is_named_as_the_server_names_it(cluster, walc, images):
    methods = cluster.value("SELECT enumvals FROM pg_settings WHERE name = 'wal_compression'") or ["on", "off"]
    cluster.sql(f"ALTER SYSTEM SET full_page_writes = {images != 'off'}", "SELECT pg_reload_conf()")
    ddl = RandomDdl(cluster, images)
    for step in range(30):
        cluster.sql(f"ALTER ROLE CURRENT_USER SET wal_compression = {methods[step % len(methods)]}")
        if step == 8:
            back_up(walc, cluster)
            ddl.expected.clear()
            since = now(cluster)
        elif step == 24:
            late, earlier = now(cluster), len(ddl.expected)
        ddl.step()
    cluster.archive_wal()

    def listed(start):
        events = walc("events", "--json", "--from", start).json
        return [(event["database"], event["kind"], *(event["objects"] or event["tables"])) for event in events]

    assert listed(since) == ddl.expected and len(ddl.expected) > earlier > 10
    assert listed(late) == ddl.expected[earlier:]


def test_a_transaction_that_spans_the_backup_is_followed(cluster, walc):
    cluster.sql("BEGIN; ALTER TABLE t RENAME TO u; CREATE TABLE v (n int); PREPARE TRANSACTION 'p'")
    for _ in range(3):
        cluster.sql("CHECKPOINT")
        cluster.switch_wal()
    cluster.sql("BEGIN; CREATE TABLE w (n int); ROLLBACK", "CREATE TABLE w (n int)", "BEGIN; DROP TABLE w; ROLLBACK")
    back_up(walc, cluster)
    cluster.sql("COMMIT PREPARED 'p'", "INSERT INTO u VALUES (1); INSERT INTO v VALUES (1); INSERT INTO w VALUES (1)")
    since = now(cluster)
    cluster.sql("DELETE FROM u; DELETE FROM v; DELETE FROM w")
    cluster.archive_wal()
    assert told(walc, "--from", since, "--min-rows", 1) == [("delete", "public.u", "public.v", "public.w")]


def test_a_table_without_a_name_is_listed_by_its_number(cluster, walc, archive):
    back_up(walc, cluster)
    cluster.sql(PRICES.format("lost"))
    node = cluster.value("SELECT pg_relation_filenode('lost')")
    created = cluster.switch_wal()
    for _ in range(3):
        cluster.sql("INSERT INTO t VALUES (1), (2)", "CHECKPOINT")
        cluster.switch_wal()
    since = now(cluster)
    cluster.sql("DELETE FROM lost; DELETE FROM t")
    cluster.archive_wal()
    assert told(walc, "--from", since) == [("delete", "public.lost", "public.t")]
    by_number = [("delete", f"relation file {node}", "public.t")]
    assert told(walc, "--from", since, "--quick") == by_number

    archive.delete(wal_key(created))
    assert told(walc, "--from", since) == by_number
    [event] = walc("events", "--json").json
    assert event["relations"][0] == {"name": None, "parent": None, "oid": None, "file": node, "rows": 40}
    assert "their names are unknown" in walc("events", "--table", "lost").stderr


def test_a_backup_whose_catalogs_are_gone_still_gives_its_list_of_names(cluster, walc, archive):
    cluster.sql("CREATE SCHEMA shop", PRICES.format("shop.prices"))
    name = back_up(walc, cluster)
    since = now(cluster)
    cluster.sql("UPDATE shop.prices SET price = 0", "ALTER TABLE shop.prices DROP price")
    cluster.archive_wal()
    for key in archive.list(f"{BACKUPS}{name}/tar_partitions/part_"):
        archive.delete(key)
    options = ("--from", since, "--database", "postgres", "--table", "shop.prices")
    assert told(walc, *options) == [("update", "shop.prices"), ("drop_column", "shop.prices.price")]
    assert walc("events", *options).stderr.count("cannot be read") == 1


def test_the_catalogs_of_a_backup_by_0_1_are_read(walc, archive):
    load_recorded(archive, RECORDED_BY_0_1)
    walc = walc.with_env(WALC_LIBSODIUM_KEY="the key of the archive that 0.1 wrote")
    events = walc("events", "--json", "--min-rows", 1, "--table", "t").json
    assert [(event["tables"], event["rows"]) for event in events] == [(["public.t"], 28), (["public.t"], 36)]
    assert all(event["relations"][0]["oid"] for event in events)
