"""The kinds of change that have made incremental backups silently wrong."""

import io

import psycopg2
import pytest

ROWS = "SELECT n, md5(n::text) FROM generate_series({}, {}) n"


class Changes:
    """Prepares a running cluster. Each method of EVERYDAY or DISRUPTIONS can be called any number of times."""

    EVERYDAY = [
        "clear_visibility_bits",
        "set_visibility_bits",
        "set_hint_bits",
        "copy_database",
        "move_database_and_back",
        "move_table",
        "switch_logging",
        "write_unlogged",
        "truncate_and_regrow",
        "extend_in_bulk",
        "reuse_file_number",
        "create_and_drop",
        "rewrite",
    ]
    DISRUPTIONS = ["run_minimal", "enable_checksums", "switch_timeline"]

    def __init__(self, cluster, rng):
        self.cluster = cluster
        self.rng = rng
        self.sql = cluster.sql
        self.serial = 0
        cluster.create_tablespace("other")
        for table in ("seen", "hinted", "moved", "switched", "shrunk", "bulk", "rewritten", "still"):
            self._create(table)
        self.sql("CREATE UNLOGGED TABLE scratch (n int PRIMARY KEY, body text)", "CREATE DATABASE seed")
        self.sql(f"CREATE TABLE t AS {ROWS.format(1, 3000)}", db="seed")
        self.copy_database()
        self.reuse_file_number()
        self.set_visibility_bits()

    def _create(self, table):
        self.sql(
            f"CREATE TABLE {table} (n int PRIMARY KEY, body text)",
            f"INSERT INTO {table} {ROWS.format(1, 4000)}",
        )

    def _fresh(self, count):
        self.serial += 10000
        return self.serial, self.serial + count

    def _some(self):
        return f"(n / 100) % 7 = {self.rng.randrange(7)} AND n % 5 = {self.rng.randrange(5)}"

    def clear_visibility_bits(self):
        self.sql(f"DELETE FROM seen WHERE {self._some()}", f"UPDATE seen SET n = -n WHERE {self._some()}")

    def set_visibility_bits(self):
        self.sql("VACUUM seen", "VACUUM hinted")

    def set_hint_bits(self):
        self.sql("SELECT count(*) FROM hinted", f"INSERT INTO hinted {ROWS.format(*self._fresh(500))}")

    def copy_database(self):
        """The copy's pages are older than any backup, and from 15 on lie under paths that it has."""
        self.sql(f"UPDATE t SET md5 = md5(md5) WHERE {self._some()}", db="seed")
        how = "OID 20000 STRATEGY file_copy" if self.cluster.postgres.major >= 15 else ""
        self.sql("DROP DATABASE IF EXISTS twin", f"CREATE DATABASE twin TEMPLATE seed {how}")
        self.sql(f"DELETE FROM t WHERE {self._some()}", db="twin")

    def move_database_and_back(self):
        self.sql("ALTER DATABASE twin SET TABLESPACE other")
        self.sql(f"UPDATE t SET n = n + 1 WHERE {self._some()}", db="twin")
        self.sql("ALTER DATABASE twin SET TABLESPACE pg_default")

    def move_table(self):
        away = self.cluster.value("SELECT reltablespace = 0 FROM pg_class WHERE relname = 'moved'")
        self.sql(f"ALTER TABLE moved SET TABLESPACE {'other' if away else 'pg_default'}")

    def switch_logging(self):
        self.sql(
            "ALTER TABLE switched SET UNLOGGED",
            f"UPDATE switched SET body = md5(body) WHERE {self._some()}",
            "ALTER TABLE switched SET LOGGED",
        )

    def write_unlogged(self):
        self.sql(f"INSERT INTO scratch {ROWS.format(*self._fresh(1000))}")

    def truncate_and_regrow(self):
        """Pages of zeros, which no WAL names, take the place of the old rows."""
        path = self.cluster.data / self.cluster.value("SELECT pg_relation_filepath('shrunk')")
        size = path.stat().st_size
        self.sql("DELETE FROM shrunk WHERE ctid >= '(3,0)'", "VACUUM shrunk")
        assert path.stat().st_size < size
        self.sql("INSERT INTO shrunk " + ROWS.format(*self._fresh(600)), "CHECKPOINT")
        with open(path, "r+b") as file:
            file.truncate(max(size, path.stat().st_size))

    def extend_in_bulk(self):
        first, last = self._fresh(5000)
        lines = "".join(f"{n}\tcopied\n" for n in range(first, last))
        with self.cluster.connect() as connection, connection.cursor() as cursor:
            cursor.copy_expert("COPY bulk FROM STDIN", io.StringIO(lines))
        connection.close()
        with pytest.raises(psycopg2.DataError):
            self.sql(f"INSERT INTO bulk SELECT n, 1 / (n % 10000 - 999) FROM generate_series{self._fresh(999)} n")

    def reuse_file_number(self):
        """Only pg_upgrade's mode lets a test choose the number."""
        relfilenode = "heap_relfilenode" if self.cluster.postgres.major >= 15 else "heap_pg_class_oid"
        numbers = {"pg_type_oid": 30001, "array_pg_type_oid": 30002, "heap_pg_class_oid": 30000, relfilenode: 30000}
        self.sql("DROP TABLE IF EXISTS reused")
        self.cluster.stop()
        self.cluster.tool("pg_ctl", "start", "-w", "-D", self.cluster.data, "-l", self.cluster.log_path, "-o-b")
        self.sql(
            *(f"SELECT binary_upgrade_set_next_{what}({number})" for what, number in numbers.items()),
            "CREATE TABLE reused (n int)",
            f"INSERT INTO reused SELECT generate_series{self._fresh(self.rng.randrange(500, 3000))}",
        )
        self.cluster.stop()
        with open(self.cluster.data / "base" / str(self._database) / "30000", "r+b") as file:
            file.truncate(20 * 8192)
        self.cluster.start()

    @property
    def _database(self):
        [path] = self.cluster.data.glob("base/*/30000")
        return path.parent.name

    def create_and_drop(self):
        self.sql("DROP TABLE IF EXISTS passing")
        self._create("passing")

    def rewrite(self):
        self.sql(self.rng.choice(["VACUUM FULL rewritten", "REINDEX TABLE rewritten", "TRUNCATE rewritten"]))

    def run_minimal(self):
        summaries = self.sql("SELECT name, setting FROM pg_settings WHERE name = 'summarize_wal'")
        self.cluster.stop()
        self.cluster.configure(**{name: "off" for name, _ in summaries})
        self.cluster.configure(wal_level="minimal", archive_mode="off", max_wal_senders=0).start()
        self.sql(f"BEGIN; TRUNCATE rewritten; INSERT INTO rewritten {ROWS.format(1, 50000)}; COMMIT")
        self.cluster.stop()
        self.cluster.configure(wal_level="replica", archive_mode="on", max_wal_senders=10, **dict(summaries)).start()

    def enable_checksums(self):
        """Where they are on, they go off for a while first."""
        if self.cluster.value("SHOW data_checksums") == "on":
            self.cluster.stop()
            self.cluster.tool("pg_checksums", "--disable", "--no-sync", "-D", self.cluster.data)
            self.cluster.start()
            self.set_hint_bits()
            self.clear_visibility_bits()
        self.cluster.stop()
        self.cluster.tool("pg_checksums", "--enable", "--no-sync", "-D", self.cluster.data)
        self.cluster.start()

    def switch_timeline(self):
        self.cluster.archive_wal()
        self.cluster.stop()
        (self.cluster.data / "standby.signal").touch()
        self.cluster.start().promote()

    @staticmethod
    def state(cluster):
        """Unlogged tables come back empty. Index-only scans trust the visibility map."""
        contents = cluster.fingerprint()
        del contents["postgres", "scratch"]
        only_index = ["SET enable_seqscan = off", "SET enable_bitmapscan = off"]
        for table in ("seen", "hinted", "shrunk"):
            query = f"SELECT count(n), sum(n) FROM {table} WHERE n IS NOT NULL"
            assert "Index Only Scan" in str(cluster.sql(*only_index, f"EXPLAIN {query}"))
            contents["index", table] = cluster.sql(*only_index, query)
        return contents
