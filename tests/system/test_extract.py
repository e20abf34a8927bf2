"""`extract`: tables, schemas and databases as of a target, in files that are safe to load."""

import csv
import signal

import pytest

from support.backups import BACKUPS, LEASES, back_up
from support.marks import on_s3, on_versions
from support.waiting import wait_until

ODD = 'Odd "T\'a.b/*\n;le'
SCHEMA = f"""
    CREATE TABLE customers (id serial PRIMARY KEY, name text);
    CREATE TABLE orders (
        id int GENERATED ALWAYS AS IDENTITY, customer int REFERENCES customers, placed date, note text,
        ratio float8, twice int GENERATED ALWAYS AS (customer * 2) STORED) PARTITION BY RANGE (placed);
    CREATE TABLE orders_old PARTITION OF orders FOR VALUES FROM (MINVALUE) TO ('2020-02-01');
    CREATE SCHEMA sales;
    CREATE TABLE sales.orders_new PARTITION OF orders DEFAULT;
    CREATE TABLE log (id serial, line text);
    CREATE TABLE sales."{ODD.replace('"', '""')}" AS SELECT 'é' AS "a,b";
    CREATE TABLE sales.log AS SELECT 1 AS id;
    CREATE UNLOGGED TABLE cache (id int);
    CREATE VIEW names AS SELECT name FROM customers;
    INSERT INTO customers (name) VALUES ('ann'), ('bob');
    INSERT INTO log (line) VALUES ('one'), ('CREATE SCHEMA public;');
    INSERT INTO orders (customer, placed, note, ratio)
        SELECT 1 + i % 2, date '2020-01-01' + i, E'é "q",\\n\\\\.\\n' || i, 1.0 / 3 / i FROM generate_series(1, 60) i;
    CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM orders"""


class Shop:
    """A database that has changed since the restore point "then"."""

    def __init__(self, primary, walc, workdir):
        self.server, self.walc, self.scratch = primary, walc, workdir / "scratch"
        self.scratch.mkdir()
        primary.sql("CREATE DATABASE shop ENCODING 'LATIN1' LC_COLLATE 'C' LC_CTYPE 'C' TEMPLATE template0")
        back_up(walc, primary)
        self.sql(SCHEMA)
        self.orders = self.rows("orders")
        primary.sql("ALTER DATABASE shop SET DateStyle = German", "ALTER DATABASE shop SET extra_float_digits = -9",
                    "CREATE TABLE customers ()", "SELECT pg_create_restore_point('then')")
        primary.sql("ALTER DATABASE shop RESET ALL")
        self.sql("DELETE FROM orders WHERE customer = 1", "INSERT INTO log (line) VALUES ('later')")
        primary.archive_wal()
        self.options = ["--to-name", "then", "--scratch", self.scratch, "--pg-bin", primary.postgres.bin]

    def sql(self, *statements, db="shop"):
        return self.server.sql(*statements, db=db)

    def rows(self, table, db="shop"):
        return self.sql(f"SELECT * FROM {table} ORDER BY 1", db=db)

    def extract(self, *words, **how):
        __tracebackhide__ = True
        result = self.walc("extract", *words, *self.options, **how)
        assert list(self.scratch.iterdir()) == []
        return result

    def load(self, file, db="shop", expect=0):
        return self.server.tool("psql", "-X", "-d", db, "-f", file, expect=expect)


@pytest.fixture
def shop(primary, walc, workdir):
    return Shop(primary, walc, workdir)


@on_versions(13, 18)
def test_what_is_extracted_loads_and_never_changes_a_live_table(shop, workdir):
    live = shop.server.fingerprint(), shop.rows("log_id_seq")
    both = workdir / "both.sql"
    shop.extract("--table", "orders", "--table", "public.customers", "--table", "log", "--output", both)
    assert "already exists" in shop.load(both, expect=3).stderr
    assert (shop.server.fingerprint(), shop.rows("log_id_seq")) == live
    shop.sql("DROP TABLE orders, customers, log CASCADE")
    shop.load(both)
    assert shop.rows("orders") == shop.orders and len(shop.rows("sales.orders_new")) == 30
    assert shop.sql("INSERT INTO log (line) VALUES ('next') RETURNING id > 2") == [(True,)]

    some = workdir / "some.sql"
    words = ["--table", "orders", "--where", "customer = 1 AND note LIKE 'é%' -- hers", "--as", '"Löst".orders']
    result = shop.extract(*words, "--output", some, "--json").json
    assert (result["database"], result["rows"], result["loads_as"]) == ("shop", 30, '"Löst".orders')
    shop.load(some)
    assert shop.rows('"Löst".orders') == [row for row in shop.orders if row[1] == 1]
    assert shop.rows("orders") == shop.orders

    shop.server.sql("CREATE DATABASE whole")
    shop.extract("--database", "shop", "--output", workdir / "whole.dump")
    shop.server.tool("pg_restore", "--single-transaction", "-d", "whole", workdir / "whole.dump")
    assert shop.rows("orders", "whole") == shop.orders and shop.rows("names", "whole") == [("ann",), ("bob",)]


def test_schemas_and_csv(shop, workdir):
    shop.server.sql("CREATE DATABASE empty")
    schemas = ["--database", "shop", "--schema", "public", "--schema", "sales"]
    assert "public.cache" in shop.extract(*schemas, "--output", workdir / "schemas.sql").stderr
    shop.load(workdir / "schemas.sql", "empty")
    assert shop.rows("orders", "empty") == shop.orders
    assert shop.rows("log", "empty") == [(1, "one"), (2, "CREATE SCHEMA public;")]

    live = shop.rows("orders")
    shop.extract("--schema", "sales", "--as", "past", "--output", workdir / "past.sql")
    shop.load(workdir / "past.sql")
    assert shop.rows("past.orders_new") == shop.orders[30:] and shop.rows("orders") == live

    shop.extract("-d", "shop", "--format", "csv", "--output", folder := workdir / "tables")
    assert sorted(path.name for path in folder.iterdir()) == [
        "public.cache.csv", "public.customers.csv", "public.log.csv", "public.orders.csv",
        "sales.Odd \"T'a%2Eb%2F*%0A;le.csv", "sales.log.csv"]
    with open(folder / "public.orders.csv", encoding="utf-8", newline="") as file:
        headings, *rows = csv.reader(file)
    assert headings[:2] == ["id", "customer"] and rows == [[str(value) for value in row] for row in shop.orders]
    assert shop.extract("--table", ODD, "--format", "csv", "--output", "-").stdout == '"a,b"\né\n'
    shop.extract("--table", ODD, "--table", "sales.log", "--output", workdir / "odd.sql")
    assert (workdir / "odd.sql").read_text("latin1").count("CREATE TABLE") == 2


@on_s3
def test_it_downloads_only_what_it_reads_and_gives_up_its_hold(primary, walc, archive, workdir):
    primary.sql("CREATE TABLE bulk (id int PRIMARY KEY, noise bytea)", "ALTER TABLE bulk ALTER noise SET STORAGE PLAIN",
                "INSERT INTO bulk SELECT i, (SELECT string_agg(sha512((i * 100 + j)::text::bytea), '') "
                "FROM generate_series(1, 100) j) FROM generate_series(1, 5000) i")
    back_up(walc, primary)
    words = ["--table", "bulk", "--where", "id = 777", "--output", workdir / "one.csv", "--to-consistent", "--json"]
    result = walc("extract", *words, "--scratch", workdir, "--pg-bin", primary.postgres.bin).json
    noise = primary.value("SELECT noise::text FROM bulk WHERE id = 777")
    assert (workdir / "one.csv").read_text() == f"id,noise\n777,{noise}\n"
    assert 0 < result["downloaded"] < sum(archive.sizes(BACKUPS).values()) / 2
    assert archive.list(LEASES) == []


@pytest.mark.thorough
def test_a_mistake_or_a_signal_leaves_no_file(shop, workdir):
    (out := workdir / "out").mkdir()
    (kept := out / "kept.csv").write_text("mine")
    for words, complaint in [
        ([], "--table, --schema or --database"),
        (["--schema", "sales", "--where", "true"], "exactly one --table"),
        (["--database", "shop", "--as", "x"], "exactly one --table or --schema"),
        (["--table", "customers"], 'several databases: "postgres", "shop"'),
        (["--table", "ordres"], 'no database has a table "ordres"'),
        (["--table", "orders", "--database", "host=shop"], 'no database "host=shop"'),
        (["--table", "cache"], "unlogged"),
        # The server's words stand in for a full disk.
        (["--table", "orders", "--where", "id = 'No space left on device'"], "larger place with --scratch"),
        (["--table", "names"], "is a view"),
        (["--table", "totals"], "--as NAME"),
        (["--table", "orders", "--where", "true); DROP TABLE log; SELECT (1"], "--where: cannot insert multiple"),
        (["--table", "orders", "--as", "x; DROP TABLE log"], "not a valid identifier"),
    ]:
        assert complaint in shop.extract(*words, "--output", out / "new.sql", expect=1).stderr
    refused = shop.extract("--table", "orders", "--output", kept, expect=1).stderr
    assert "--overwrite" in refused and "plan:" not in refused

    replacing = ["--table", "orders", "--output", kept, "--overwrite"]
    assert "division by zero" in shop.extract(*replacing, "--where", "1 / (id - 50) < 9", expect=1).stderr
    for ending in (signal.SIGTERM, signal.SIGKILL):
        job = shop.walc.start("extract", *replacing, "--where", "pg_sleep(999) IS NULL", *shop.options)
        wait_until(lambda: "reading from" in job.stderr)
        job.signal(ending)
        job.wait(expect=None)
        if ending == signal.SIGKILL:
            wait_until(lambda: not list(shop.scratch.iterdir()), "the sweeper")
        assert not list(shop.scratch.iterdir())
    assert list(out.iterdir()) == [kept] and kept.read_text() == "mine"
    shop.extract("--table", "totals", "--output", kept, "--overwrite")
    assert kept.read_text() == "count\n60\n" and kept.stat().st_mode & 0o077 == 0
