"""`undo` writes a script that reverses a transaction exactly, or says what it cannot."""

import threading

import pytest

from support.backups import BACKUPS, add_rows, back_up, lose
from support.fault_proxy import FaultProxy
from support.marks import on_all_versions, on_s3, on_versions
from support.undoing import assert_state, commit, run_script, session, state_of, undo_arguments, write_script
from support.usage import run_counted
from support.waiting import wait_until

ODD = '"a\'b""c\\\n:partial $$ %s -- é"'


def test_later_work_stops_the_script_or_is_left_alone(primary, walc):
    primary.sql(
        "CREATE TABLE owners (id int PRIMARY KEY, mail text UNIQUE DEFERRABLE)",
        "CREATE TABLE pets (id int PRIMARY KEY, owner int REFERENCES owners ON DELETE CASCADE)",
        "CREATE TABLE visits (id int PRIMARY KEY, note text) PARTITION BY RANGE (id)",
        "CREATE TABLE early PARTITION OF visits FOR VALUES FROM (0) TO (100)",
        "CREATE TABLE late PARTITION OF visits DEFAULT",
        "CREATE TABLE wide (id int PRIMARY KEY)",
        "INSERT INTO owners SELECT n, 'm' || n FROM generate_series(1, 6) n",
        "INSERT INTO pets SELECT n, n FROM generate_series(1, 6) n",
        "INSERT INTO visits VALUES (1), (2)",
    )
    back_up(walc, primary)
    xid = commit(
        primary,
        "DELETE FROM owners WHERE id <= 3; DELETE FROM pets WHERE id = 4; INSERT INTO owners VALUES (7), (8);"
        "UPDATE owners SET mail = 'x' || id WHERE id IN (5, 6); UPDATE visits SET id = id + 100;"
        "INSERT INTO wide VALUES (1), (2)",
    )
    primary.sql(
        "INSERT INTO owners VALUES (9, 'm1')",
        "DELETE FROM owners WHERE id = 4",
        "INSERT INTO pets VALUES (7, 7)",
        "UPDATE owners SET mail = 'later' WHERE id = 5",
        "UPDATE visits SET note = 'later' WHERE id = 101",
        "ALTER TABLE wide ADD extra text; UPDATE wide SET extra = 'later' WHERE id = 1",
    )
    script, before = write_script(walc, primary, xid).script, primary.fingerprint()
    assert "for database postgres, not template1" in run_script(primary, script, db="template1", stops=True)
    assert "public.owners (id)=(5) has been changed" in run_script(primary, script, stops=True)
    primary.sql("ALTER TABLE owners RENAME mail TO post")
    assert "column mail of public.owners has been" in run_script(primary, script, "skip_conflicts", stops=True)
    primary.sql("ALTER TABLE owners RENAME post TO mail")
    assert primary.fingerprint() == before

    warnings = run_script(primary, script, "skip_conflicts").splitlines()
    assert sorted(line.partition("skipped: public.")[2] for line in warnings) == [
        "late (id)=(101) has been changed or deleted since",
        "owners (id)=(1) collides with a newer row in owners_mail_key",
        "owners (id)=(5) has been changed or deleted since",
        "owners (id)=(7) is referred to through pets_owner_fkey by a row of public.pets that stays",
        "pets (id)=(1) refers through pets_owner_fkey to a row of public.owners that is gone",
        "pets (id)=(4) refers through pets_owner_fkey to a row of public.owners that is gone",
        "wide (id)=(1) has a value in a column that has been added since",
    ]
    assert dict(primary.sql("TABLE owners")) == {2: "m2", 3: "m3", 5: "later", 6: "m6", 7: None, 9: "m1"}
    assert primary.sql("SELECT id FROM pets ORDER BY id") == [(2,), (3,), (5,), (6,), (7,)]
    assert primary.sql("TABLE visits ORDER BY id") == [(2, None), (101, "later")]
    assert primary.sql("TABLE wide") == [(1, "later")]


def test_without_a_key_only_the_transaction_s_own_rows_are_taken(primary, walc):
    primary.sql("CREATE TABLE loaded (n int); INSERT INTO loaded VALUES (1), (2), (3)")
    back_up(walc, primary)
    in_subtransaction = "DO $$ BEGIN UPDATE loaded SET n = 2 WHERE n = 3; EXCEPTION WHEN others THEN END $$"
    xid = commit(primary, f"INSERT INTO loaded VALUES (1); {in_subtransaction}")
    script = write_script(walc, primary, xid).script
    primary.sql("INSERT INTO loaded VALUES (1), (2)")
    others = primary.sql("SELECT ctid, n FROM loaded WHERE ctid NOT IN ('(0,4)', '(0,5)')")
    run_script(primary, script)
    undone = primary.sql("SELECT ctid, n FROM loaded")
    assert set(others) < set(undone) and sorted(n for _, n in undone) == [1, 1, 2, 2, 3]
    assert run_script(primary, script, stops=True).count("another transaction wrote") == 2

    # One script's default does not become the next one's.
    strict = script.rename(walc.cwd / "strict.sql")
    skipping = write_script(walc, primary, xid, "--skip-conflicts").script
    both = primary.tool("psql", "-X", "-d", "postgres", "-f", skipping, "-f", strict, expect=3)
    assert both.stderr.count("skipped:") == 2 and primary.sql("SELECT ctid, n FROM loaded") == undone

    # Even on request, no row is taken that is older than the transaction.
    run_script(primary, strict, "equal_rows")
    run_script(primary, strict, "equal_rows", stops=True)
    assert primary.sql("SELECT n FROM loaded ORDER BY n") == [(1,), (2,), (3,), (3,)]


def test_names_and_values_stay_text_and_nothing_fires(primary, walc):
    db = "sh'op \\ $$"
    primary.sql(f"CREATE DATABASE \"{db}\" TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'", "CREATE ROLE keeper")
    primary.sql(
        "SET client_encoding = 'LATIN1'",
        f"CREATE SCHEMA {ODD}",
        "CREATE FUNCTION inner_check(int) RETURNS bool LANGUAGE sql AS 'SELECT true'",
        "CREATE FUNCTION outer_check(int) RETURNS bool LANGUAGE sql AS 'SELECT inner_check($1)'",
        f"CREATE TABLE {ODD}.{ODD} ({ODD} text PRIMARY KEY, t int CHECK (outer_check(t)), s xml, r money)",
        f"CREATE TABLE {ODD}.gone ({ODD} text DEFAULT E'\\\\''\\n\\\\q' UNIQUE, v int)",
        f"CREATE TABLE {ODD}.narrow (s int PRIMARY KEY, {ODD} text NOT NULL)",
        f"INSERT INTO {ODD}.{ODD} VALUES (E'\\\\.\\n\\\\q\\n', 1, 'a<b/>', 1.5), ('é :undo_xid', 2, NULL, NULL)",
        f"INSERT INTO {ODD}.gone DEFAULT VALUES; INSERT INTO {ODD}.narrow VALUES (1, 'é')",
        "CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES; CREATE TABLE fired (n int)",
        f"CREATE RULE always AS ON INSERT TO {ODD}.{ODD} DO INSTEAD INSERT INTO fired VALUES (1)",
        f"ALTER TABLE {ODD}.{ODD} ENABLE ALWAYS RULE always, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        f"ALTER TABLE {ODD}.{ODD} OWNER TO keeper; ALTER TABLE {ODD}.gone OWNER TO keeper",
        # PostgreSQL 19 allows only "on".
        f"ALTER DATABASE \"{db}\" SET standard_conforming_strings = {primary.postgres.major >= 19}",
        f"ALTER DATABASE \"{db}\" SET xmloption = document",
        db=db,
    )
    back_up(walc, primary)
    expected = state_of(primary, db)
    xid = commit(
        primary,
        f"DELETE FROM {ODD}.{ODD} WHERE t = 1; UPDATE {ODD}.{ODD} SET t = 3; DROP TABLE {ODD}.gone; DELETE FROM bare;"
        f"ALTER TABLE {ODD}.narrow DROP {ODD}",
        db=db,
    )
    assert run_script(primary, write_script(walc, primary, xid).script, db=db) == ""
    assert_state(primary, expected, db)


SHOP = """
    CREATE ROLE clerk; CREATE ROLE stranger;
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE TABLE customers (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text, rank int);
    CREATE TABLE orders (id serial, placed int, customer int REFERENCES customers, mood mood,
        twice int GENERATED ALWAYS AS (id * 2) STORED, PRIMARY KEY (id, placed)) PARTITION BY RANGE (placed);
    CREATE TABLE orders_old PARTITION OF orders FOR VALUES FROM (0) TO (10);
    CREATE TABLE orders_new PARTITION OF orders DEFAULT TABLESPACE space;
    CREATE INDEX ON orders (customer);
    CREATE TABLE lines (id int, placed int, FOREIGN KEY (id, placed) REFERENCES orders);
    CREATE VIEW totals AS SELECT customer, count(*) FROM orders GROUP BY 1;
    CREATE MATERIALIZED VIEW frozen AS TABLE totals;
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'fired'; END $$;
    CREATE TABLE logs (id int, day int, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
    CREATE INDEX ON logs (day);
    CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
    CREATE TABLE logs_2 PARTITION OF logs FOR VALUES IN (2) PARTITION BY RANGE (id);
    CREATE TABLE logs_2a PARTITION OF logs_2 DEFAULT;
    CREATE TABLE tickets (id serial PRIMARY KEY, body text);
    CREATE TABLE remade (id int PRIMARY KEY);
    CREATE TABLE base (id int PRIMARY KEY, tag int DEFAULT 1);
    CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (base);
    CREATE TABLE keeper (tag int DEFAULT 2) INHERITS (base);
    INSERT INTO base VALUES (1, 7); INSERT INTO heir VALUES (1, 8); INSERT INTO keeper VALUES (1, 9);
    CREATE TABLE prices (id int PRIMARY KEY, kept text, cents int NOT NULL DEFAULT 7 CHECK (cents > 0),
        label text COLLATE "C", euros int GENERATED ALWAYS AS (cents / 100) STORED) PARTITION BY RANGE (id);
    CREATE TABLE prices_0 PARTITION OF prices FOR VALUES FROM (0) TO (10);
    ALTER TABLE prices ALTER label SET STORAGE EXTERNAL, ALTER label SET STATISTICS 5;
    CREATE INDEX ON prices (label);
    CREATE VIEW labels AS SELECT label FROM prices;
    INSERT INTO customers (name) SELECT md5(n::text) FROM generate_series(1, 20) n;
    INSERT INTO orders (placed, customer, mood) SELECT n, n, 'calm' FROM generate_series(1, 20) n;
    INSERT INTO lines SELECT id, placed FROM orders;
    INSERT INTO logs VALUES (1, 1), (2, 2);
    INSERT INTO tickets (body) SELECT 'b' FROM generate_series(1, 50);
    INSERT INTO remade VALUES (1), (2);
    INSERT INTO prices SELECT n, 'k', n * 100, 'l' || n FROM generate_series(1, 5) n;
    REFRESH MATERIALIZED VIEW frozen;
    CREATE TRIGGER refuse AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION refuse();
    CREATE TRIGGER refuse AFTER INSERT ON logs FOR EACH ROW EXECUTE FUNCTION refuse();
    ALTER TABLE orders OWNER TO clerk;
    ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON orders USING (customer = 1);
    GRANT SELECT ON totals, orders_old TO clerk; GRANT SELECT (label) ON prices TO clerk;
    COMMENT ON TABLE orders IS 'all of them'; COMMENT ON COLUMN prices.cents IS 'gross';
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO stranger;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO stranger;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TYPES TO stranger"""


@on_all_versions
def test_what_was_dropped_or_truncated_comes_back(primary, walc):
    primary.create_tablespace("space")
    primary.sql(SHOP)
    back_up(walc, primary)
    expected = state_of(primary)
    xid = commit(
        primary,
        "DELETE FROM lines WHERE id = 1; DELETE FROM orders WHERE id = 1; DROP TABLE orders, logs_1, logs_2 CASCADE;"
        "DROP TYPE mood; DELETE FROM customers WHERE id < 5;"
        "TRUNCATE tickets RESTART IDENTITY; INSERT INTO tickets (body) VALUES ('b'), ('other');"
        "DROP TABLE remade; CREATE TABLE remade (id int PRIMARY KEY); REVOKE ALL ON remade FROM stranger;"
        "DELETE FROM prices WHERE id = 1; UPDATE prices SET kept = 'x', cents = 1 WHERE id = 2;"
        "ALTER TABLE prices DROP cents CASCADE, DROP label CASCADE; ALTER TABLE base DROP tag",
    )
    primary.sql("CREATE TABLE newer PARTITION OF prices DEFAULT")
    primary.sql("INSERT INTO prices VALUES (6, 'later'), (10, 'later')")
    result = write_script(walc, primary, xid)
    assert "brings back table public.orders_old with 9 rows" in result.script.read_text().partition("\\set")[0]
    assert "has 1 rows with newer keys" in run_script(primary, result.script)
    assert primary.sql("DELETE FROM prices WHERE id > 5 RETURNING *") == [(n, "later", 7, None, 0) for n in (6, 10)]
    primary.sql("DROP TABLE newer")
    assert_state(primary, expected)
    assert primary.value("SELECT nextval('orders_id_seq') > 20 AND nextval('tickets_id_seq') > 50")


@on_versions(13, 18)
def test_a_whole_schema_comes_back(primary, walc):
    primary.create_tablespace("space")
    primary.sql("CREATE EXTENSION tcn", SHOP)
    back_up(walc, primary)
    expected = state_of(primary)
    xid = commit(primary, "DROP SCHEMA public CASCADE")
    assert run_script(primary, write_script(walc, primary, xid).script) == ""
    assert_state(primary, expected)
    assert primary.value("INSERT INTO customers DEFAULT VALUES RETURNING id") > 20


RARITIES = """
    CREATE EXTENSION citext;
    CREATE TABLE rooms (name citext PRIMARY KEY, during int4range, EXCLUDE USING gist (during WITH &&));
    CREATE TABLE keys (room citext REFERENCES rooms ON UPDATE CASCADE);
    CREATE TABLE counter (id int PRIMARY KEY, n int);
    CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id);
    CREATE TABLE part_1 PARTITION OF parts FOR VALUES IN (1);
    CREATE TABLE uses (id int REFERENCES parts);
    CREATE TABLE numbered (id varchar(5) PRIMARY KEY, x int, s serial, i int GENERATED BY DEFAULT AS IDENTITY);
    CREATE TABLE packed (id int PRIMARY KEY); ALTER TABLE packed CLUSTER ON packed_pkey;
    CREATE TABLE grouped (id int PRIMARY KEY, v int);
    CREATE VIEW by_key AS SELECT id, v FROM grouped GROUP BY id;
    CREATE MATERIALIZED VIEW kept_by_key AS SELECT id, v FROM grouped GROUP BY id; CREATE INDEX ON kept_by_key (id);
    CREATE TABLE blanked (a int, b int); INSERT INTO blanked VALUES (1, 2), (1, NULL);
    CREATE STATISTICS paired ON id, v FROM grouped;
    CREATE PUBLICATION published FOR TABLE grouped;
    INSERT INTO rooms VALUES ('a', '[1,2)'), ('b', '[2,3)'); INSERT INTO keys VALUES ('A');
    INSERT INTO counter VALUES (1, 0); INSERT INTO parts VALUES (1); INSERT INTO uses VALUES (1);
    INSERT INTO numbered VALUES ('a', -1), ('b', 1); INSERT INTO packed SELECT generate_series(1, 9);
    ALTER TABLE numbered ADD CHECK (x > 0) NOT VALID"""


@on_versions(13, 18)
def test_rarer_constraints_and_objects(primary, walc):
    primary.sql(RARITIES)
    if primary.postgres.major >= 18:
        primary.sql("ALTER TABLE numbered ADD CONSTRAINT named NOT NULL x, ADD v int GENERATED ALWAYS AS (x + 1)")
    back_up(walc, primary)
    expected = state_of(primary)
    xid = commit(
        primary,
        "UPDATE rooms SET name = 'z', during = '[7,8)' WHERE name = 'a';"
        "UPDATE rooms SET during = '[1,2)' WHERE name = 'b'; UPDATE rooms SET during = '[2,3)' WHERE name = 'z';"
        "DO $$ BEGIN FOR i IN 1..300 LOOP BEGIN UPDATE counter SET n = i; EXCEPTION WHEN others THEN END;"
        "END LOOP; END $$;"
        "DROP TABLE part_1, grouped CASCADE; ALTER TABLE numbered DROP x CASCADE, DROP s, DROP i;"
        "ALTER TABLE blanked DROP b, ADD b int;"
        "DELETE FROM packed WHERE id < 3; CLUSTER packed; CREATE TEMP TABLE passing AS SELECT 1",
    )
    assert run_script(primary, write_script(walc, primary, xid).script) == ""
    assert_state(primary, expected)
    assert primary.value("INSERT INTO numbered VALUES ('c', 1) RETURNING s > 2 AND i > 2")


@on_s3
def test_a_backup_that_cannot_be_thin_is_restored_whole(primary, walc, archive):
    back_up(walc, add_rows(primary, rows=3), "--compression", "lzma", "--compression-level", "1")
    expected = primary.fingerprint()
    xid, segment = commit(primary, "UPDATE t SET body = 'x'"), primary.archive_wal()
    with FaultProxy(archive.minio) as proxy:
        result = write_script(walc.using(archive.via(proxy.endpoint)), primary, xid)
    # The search may read the commit's segment twice, and the two copies share one download of it.
    assert 1 <= sum(request.matches("GET", f"/wal_005/{segment}") for request in proxy.requests) <= 3
    assert "downloading the whole backup" in result.stderr and list(walc.cwd.glob("wal-c-undo*")) == []
    run_script(primary, result.script)
    assert primary.fingerprint() == expected


def test_a_transaction_from_before_a_failover(primary, walc, clusters):
    back_up(walc, add_rows(primary, rows=3))
    expected = primary.fingerprint()
    xid = commit(primary, "DELETE FROM t WHERE id = 1")
    lose(primary)
    successor = clusters.restore(walc)
    run_script(successor, write_script(walc, successor, xid).script)
    assert successor.fingerprint() == expected


def test_what_it_cannot_reverse_is_named(primary, walc):
    for table in "plain", "retyped", "widened", "renamed":
        add_rows(primary, table, rows=3)
    primary.sql(
        "CREATE UNLOGGED TABLE cache (id int REFERENCES plain ON DELETE CASCADE); CREATE UNLOGGED TABLE spare (n int)",
        "CREATE TABLE keyless (a int, b int); INSERT INTO keyless VALUES (1, 2)",
        "CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM plain",
        "CREATE TABLE strict (id int PRIMARY KEY, must int NOT NULL); INSERT INTO strict VALUES (1, 1)",
        "SELECT lo_from_bytea(77777, 'x')",
        "CREATE TABLE unchecked (id int REFERENCES strict); CREATE TABLE subscribed (id int)",
        "CREATE SUBSCRIPTION feed CONNECTION 'host=/nowhere' PUBLICATION p WITH (connect = false)",
        "INSERT INTO pg_subscription_rel SELECT oid, 'subscribed'::regclass, 'r', '0/1' FROM pg_subscription",
    )
    back_up(walc, primary)
    plain = primary.fingerprint()["postgres", "plain"]
    xid = commit(
        primary,
        "DELETE FROM plain; ALTER TABLE retyped ALTER body TYPE char(1) USING 'x'; DROP TABLE spare;"
        "ALTER TABLE widened DROP body, ADD extra int; ALTER TABLE keyless DROP b; ALTER TABLE strict DROP must;"
        "REFRESH MATERIALIZED VIEW counted; SELECT lo_unlink(77777); CREATE ROLE added; CREATE TABLE made ();"
        "ALTER TABLE unchecked DISABLE TRIGGER ALL; DROP TABLE subscribed",
    )
    primary.sql("INSERT INTO strict VALUES (2)")
    result = write_script(walc, primary, xid, "--json", expect=1)
    assert "public.plain: inserts 3 deleted rows" in result.json["undone"]
    for part in (
        "rows of public.retyped", "change to table public.retyped", "other changes to table public.widened",
        "values of b in public.keyless", "rows of public.spare", "cascade did to public.cache", "large objects",
        "refresh of materialized view public.counted", "pg_authid", "creation of table public.made",
        "constraints of public.unchecked", "subscriptions replicate",
    ):
        assert part in result.stderr and part in result.script.read_text().partition("It does this")[0]
    assert "only a part" in run_script(primary, result.script, stops=True)
    assert "public.strict (id)=(2) has no value" in run_script(primary, result.script, "partial", stops=True)
    assert "skipped: NOT NULL" in run_script(primary, result.script, "partial", "skip_conflicts")
    assert primary.fingerprint()["postgres", "plain"] == plain

    result = write_script(walc, primary, commit(primary, "ALTER TABLE renamed RENAME TO other"), expect=1)
    assert "new name of table public.other" in result.stderr and not result.script.exists()


def test_a_transaction_that_cannot_be_undone_gets_no_script(primary, walc):
    add_rows(primary, rows=3).sql("CREATE DATABASE spare")
    back_up(walc, primary)
    with session(primary) as cursor:
        cursor.execute("BEGIN; DELETE FROM t RETURNING txid_current()")
        (aborted,) = cursor.fetchone()
        cursor.execute("ROLLBACK")
    empty = commit(primary, "SELECT")
    primary.sql("DROP DATABASE spare")
    reasons = {aborted: "rolled back", empty: "no change", empty + 1: "databases", empty + 9: "check", "x": "--xid"}
    for xid, reason in reasons.items():
        result = write_script(walc, primary, xid, expect=1)
        assert reason in result.stderr and not result.script.exists()
    assert list(walc.cwd.glob("*undo*")) == []


def test_a_transaction_whose_beginning_is_not_archived_is_refused(primary, walc, archive):
    add_rows(primary, rows=4)
    with session(primary) as cursor:
        cursor.execute("BEGIN; DELETE FROM t WHERE id = 1 RETURNING txid_current()")
        (xid,) = cursor.fetchone()
        lost = primary.archive_wal()
        back_up(walc, primary)
        cursor.execute("DELETE FROM t; COMMIT")
    for key in archive.list(f"wal_005/{lost}"):
        archive.delete(key)
    assert "may have begun before" in write_script(walc, primary, xid, expect=1).stderr


def test_a_withdrawn_insert_and_a_subtransaction_s_xid(primary, walc):
    """The index's expression holds the insert up, after it has found no conflict and written its row."""
    primary.sql(
        "CREATE FUNCTION held(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN "
        "IF current_setting('application_name') = 'held' THEN PERFORM pg_advisory_xact_lock(1); END IF;"
        "RETURN $1; END $$",
        "CREATE TABLE t (id int, n int); CREATE INDEX ON t (held(id)); ALTER TABLE t ADD PRIMARY KEY (id)",
    )
    back_up(walc, primary)
    with session(primary) as mistaken, session(primary) as other:
        other.execute("SELECT pg_advisory_lock(1)")
        mistaken.execute("SET application_name = held; BEGIN; SAVEPOINT inside")
        upsert = "INSERT INTO t VALUES (1, 1), (2, 2) ON CONFLICT (id) DO UPDATE SET n = 9 RETURNING xmin::text, ctid"
        thread = threading.Thread(target=mistaken.execute, args=[upsert])
        thread.start()
        wait_until(lambda: primary.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        other.execute("INSERT INTO t VALUES (1, 5); SELECT pg_advisory_unlock(1)")
        thread.join()
        xid, place = mistaken.fetchone()
        mistaken.execute("COMMIT")
    assert place == "(0,3)"
    result = write_script(walc, primary, xid)
    assert "is a subtransaction" in result.stderr and "sets back 1 updated row, deletes 1 inserted row" in result.stdout
    run_script(primary, result.script)
    assert primary.sql("TABLE t") == [(1, 5)]


@on_s3
@pytest.mark.thorough
def test_few_rows_need_little_of_the_backup_and_many_little_memory(primary, walc, archive):
    text = "(SELECT string_agg(md5(n || ' ' || k), '') FROM generate_series(1, 3) k) || repeat('x', 300)"
    primary.sql(f"CREATE TABLE t AS SELECT n, {text} FROM generate_series(1, 150000) n")
    back_up(walc, primary)
    few, many = commit(primary, "DELETE FROM t WHERE n % 150 = 0"), commit(primary, "DELETE FROM t")
    sizes = []

    def weigh(request):
        response = request.forward()
        sizes.append(len(response.body))
        return response

    with FaultProxy(archive.minio) as proxy:
        proxy.on("GET", "tar_partitions/", weigh)
        result = write_script(walc.using(archive.via(proxy.endpoint)), primary, few, "--skip-conflicts")
    assert "inserts 1000 deleted rows" in result.stdout and "after the commit" not in result.stderr
    # It reads a few frames of the catalogs, whatever the cluster's size.
    assert sum(sizes) < 3 << 20 and sum(archive.sizes(BACKUPS).values()) > 9 << 20

    # The table has no key that would refuse a second run.
    assert run_script(primary, result.script) == ""
    assert run_script(primary, result.script).count("seems to be back already") == 1000
    assert primary.value("SELECT count(*) FROM t") == 1000

    result, _, peak_mib = run_counted(walc, *undo_arguments(walc, primary, many), "--memory=32MB")
    assert peak_mib < 48 < len(result.stdout) >> 20
