"""The cluster and the WAL that every tool works on."""

import contextlib
import filecmp
import os
import random
import re
import shlex
import shutil
from pathlib import Path

from bench.report import progress
from support.processes import run

FIRST_USER_OID = 16384
MOST_WARMED = 4 << 30


def is_users(relation_file):
    return int(re.match(r"\d*", relation_file.name)[0] or 0) >= FIRST_USER_OID


class Dataset:
    """Generates the data in `directory` unless it is there, and starts `cluster` on it."""

    small_tables = ()  # Some (database, table), by which to check a restored server.

    def __init__(self, clusters, directory, orders, segments):
        self.directory = directory
        self._wal, self._orders, self._random = directory / "wal", orders, random.Random(1)
        if not (directory / "complete").exists():
            progress(f"generating the data in {directory}")
            shutil.rmtree(directory, ignore_errors=True)
            self._wal.mkdir(parents=True)
            # Without autovacuum the files stay as they are, so a restore can be compared with them.
            settings = {"archive_mode": "on", "archive_command": "true", "autovacuum": "off", "shared_buffers": "128MB"}
            cluster = clusters.new(directory / "data", **settings).start()
            self._generate(cluster, orders, segments)
            (directory / "complete").touch()
        self.segments = sorted(self._wal.iterdir())
        self.cluster = clusters.adopt(directory / "data")
        self.cluster.configure(archive_command="true", listen_addresses="127.0.0.1", max_connections=100).start()
        self.size = sum(path.stat().st_size for path in self._files())
        self.description = (
            f"{orders:,} orders ({self.size / 2**30:.2f} GiB) on PostgreSQL {clusters.postgres.major}; "
            f"{segments} segments"
        )

    @staticmethod
    def _create_orders(cluster, orders):
        script = Path(__file__).with_name("orders.sql")
        cluster.tool("psql", "-X", "-v", "ON_ERROR_STOP=1", "-v", f"rows={orders}", "-f", script)

    def _generate(self, cluster, orders, segments):
        self._create_orders(cluster, orders)
        cluster.sql("CREATE TABLE filler (LIKE orders)")
        cluster.archive_wal()
        cluster.configure(archive_command=f"cp %p {self._wal}/%f")
        while len(os.listdir(self._wal)) <= segments:
            cluster.sql("INSERT INTO filler SELECT * FROM orders LIMIT 200000")
        cluster.sql("DROP TABLE filler", "VACUUM (FREEZE)")
        cluster.stop()
        for surplus in sorted(self._wal.iterdir())[segments:]:
            surplus.unlink()

    def _files(self):
        files = [*self.cluster.data.glob("base/*/*"), *self.cluster.data.glob("global/*")]
        return [path for path in files if path.name != "pg_internal.init"]

    def warm(self, *more):
        """Give each tool the same start: nothing to checkpoint, and every file in the page cache."""
        self.cluster.sql("CHECKPOINT")
        with open(os.devnull, "wb") as nowhere:
            files = [*self._files(), *filter(Path.exists, more)]
            for first in range(0, len(files), 5000):
                run("cat", *files[first:first + 5000], stdout=nowhere)
        self.warm_free_memory()

    def warm_free_memory(self, times=1.25):
        """A hypervisor takes idle memory back, and faulting it in again would cost more than any tool does."""
        with open(os.memfd_create("warm"), "wb") as memory:
            os.posix_fallocate(memory.fileno(), 0, min(int(self.size * times), MOST_WARMED))

    def evict(self):
        """Leave nothing to checkpoint, and neither the data nor the WAL in the page cache."""
        self.cluster.sql("CHECKPOINT")
        self.cluster.archive_wal()
        os.sync()
        for path in [*self._files(), *self.cluster.data.glob("pg_wal/0*")]:
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    @contextlib.contextmanager
    def archiving_with(self, tool, runner):
        variables = [f"{name}={value}" for name, value in runner.env.items()]
        hook = ["env", *variables, str(tool.binary), *tool.push_as_archiver()]
        self.cluster.archive_wal()
        self.cluster.configure(archive_command="true" if tool.is_floor else shlex.join(hook))
        yield
        self.cluster.archive_wal()
        self.cluster.configure(archive_command="true")

    @contextlib.contextmanager
    def syncing(self):
        """Elsewhere the server's own fsyncs would only add noise."""
        self.cluster.configure(fsync=True)
        try:
            yield
        finally:
            self.cluster.configure(fsync=False)

    def update_scattered(self, count):
        ids = ",".join(map(str, self._random.sample(range(1, self._orders + 1), count)))
        self.cluster.sql(f"UPDATE orders SET total = total + 1 WHERE id = ANY('{{{ids}}}')")

    @contextlib.contextmanager
    def grown_by_a_tenth(self):
        self.cluster.configure(wal_keep_size="1GB")
        self.cluster.sql("CREATE TABLE growth (LIKE orders INCLUDING INDEXES)")
        try:
            self.cluster.sql(f"INSERT INTO growth SELECT * FROM orders WHERE id <= {self._orders // 10}")
            yield
        finally:
            self.cluster.configure(wal_keep_size=0)
            self.cluster.sql("DROP TABLE growth", "CHECKPOINT")

    def assert_restored_in(self, target, labelled=True):
        assert not labelled or (target / "backup_label").exists(), "the restore has no backup_label"
        for source in self._files():
            copy = target / source.relative_to(self.cluster.data)
            assert copy.stat().st_size == source.stat().st_size, f"{copy} has the wrong size"
            # The catalogs and pg_control do change, with each connection and checkpoint.
            if is_users(source):
                assert filecmp.cmp(source, copy, shallow=False), f"{copy} differs from its source"

    def skeleton(self, data):
        """Make as much of a data directory as the hooks look at, and return its pg_wal."""
        (data / "pg_wal/archive_status").mkdir(parents=True)
        (data / "global").mkdir()
        for file in ("PG_VERSION", "global/pg_control"):
            shutil.copy(self.cluster.data / file, data / file)
        return data / "pg_wal"


class SmallFiles(Dataset):
    """One file for every 40 orders, of 8 or 16 KiB: small tables and their indexes, in ten databases."""

    small_tables = (("tenant0", "t0"), ("tenant9", "t1"))

    def _generate(self, cluster, orders, segments):
        # A few, for the rows that write WAL after the backup.
        self._create_orders(cluster, 20_000)
        table = ("CREATE TABLE t{0} AS SELECT n, md5((n * {0})::text)::uuid, random() FROM generate_series(1, 100) n;"
                 "CREATE INDEX ON t{0} (n)")
        cluster.sql("CREATE DATABASE tenant0")
        cluster.sql(*map(table.format, range(orders // 40 // 10 // 2)), db="tenant0")
        cluster.sql(*(f"CREATE DATABASE tenant{n} TEMPLATE tenant0 STRATEGY file_copy" for n in range(1, 10)))
        cluster.stop()
