"""Archives that take minutes to make, and are therefore made once and kept beside their data.

Each tool takes one full backup, and then archives the same history. At the end of each stage of it the primary
stops, and the archive is saved as MinIO's own files, along with what a restore of it must find. A measurement
gets a new bucket with a copy of those files, so it may write to the archive as it likes.
"""

import contextlib
import filecmp
import json
import os
import random
import shutil
from dataclasses import dataclass

from bench.report import progress
from support.archive import S3Archive
from support.integrity import DIGEST
from support.processes import run
from support.sandbox import Sandbox
from support.waiting import wait_until

# The stages: a bulk load and a small DELETE; the rest of the load; and, for wal-c alone, a large DELETE.
SHORT, LONG, MASS_DELETE = "short", "long", "mass-delete"
SHORT_SEGMENTS, SEGMENT = 4, 1 << 24
FEW_ROWS, MANY_ROWS, SAMPLED_ROWS = 1000, 1_000_000, 20
LOADED = "SELECT count(*), coalesce(sum(total), 0) FROM loaded"


def _text(rows):
    return [str(value) for row in rows for value in row]


def digest(cluster, table, condition="true", db="postgres"):
    return _text(cluster.sql(f"{DIGEST.format(table)} WHERE {condition}", db=db))


@dataclass
class Facts:
    """What is true at the end of a stage. No stage deletes an order whose id is odd."""

    orders: int
    backup_bytes: int
    samples: list  # Of [table, condition, database, digest].
    loaded: list = None
    # The last DELETE.
    xid: int = None
    table: str = None
    condition: str = None
    deleted: list = None

    @property
    def middle_order(self):
        return self.orders // 2 | 1

    def assert_true_of(self, cluster):
        assert _text(cluster.sql(LOADED)) == self.loaded, "the rows that only the WAL holds differ"
        for table, condition, db, expected in self.samples:
            assert digest(cluster, table, condition, db) == expected, f"{table} differs from its source"


class _History:
    """Writes the stages on the source, and takes them back afterwards."""

    def __init__(self, data, backup_bytes, undo):
        self._cluster, self._undo, self._random = data.cluster, undo, random.Random(1)
        self._rows = self._total = 0
        orders = self._cluster.value("SELECT max(id) FROM orders")
        samples = [("orders", self._some_ids(range(1, orders, 2), SAMPLED_ROWS), "postgres"),
                   *((table, "true", db) for db, table in data.small_tables)]
        self.facts = Facts(orders, backup_bytes, [[*sample, digest(self._cluster, *sample)] for sample in samples])
        self._create("loaded", "(LIKE orders)")

    def _some_ids(self, ids, count):
        return f"id = ANY('{{{','.join(map(str, self._random.sample(ids, min(count, len(ids)))))}}}')"

    def _create(self, table, definition):
        self._cluster.sql(f"DROP TABLE IF EXISTS {table}", f"CREATE TABLE {table} {definition}")
        self._undo.callback(self._cluster.sql, f"DROP TABLE {table}")

    def load(self, segments):
        # Reading the table back would set hint bits, whose page images would double the WAL.
        insert = ("WITH new AS (INSERT INTO loaded SELECT * FROM orders LIMIT 20000 RETURNING total) "
                  "SELECT count(*), sum(total) FROM new")
        until = self._cluster.value(f"SELECT pg_current_wal_lsn() + {int(segments * SEGMENT)}")
        while not self._rows or self._cluster.value(f"SELECT pg_current_wal_lsn() < '{until}'"):
            [(rows, total)] = self._cluster.sql(insert)
            self._rows, self._total = self._rows + rows, self._total + total
        self.facts.loaded = _text([(self._rows, self._total)])

    def _delete(self, table, condition):
        facts = self.facts
        facts.table, facts.condition, facts.deleted = table, condition, digest(self._cluster, table, condition)
        facts.xid = self._cluster.value(f"WITH gone AS (DELETE FROM {table} WHERE {condition}) SELECT txid_current()")

    def delete_scattered_orders(self):
        condition = self._some_ids(range(2, self.facts.orders, 2), FEW_ROWS)
        self._create("spared", f"AS SELECT * FROM orders WHERE {condition}")
        self._delete("orders", condition)
        self._undo.callback(self._cluster.sql, "INSERT INTO orders SELECT * FROM spared",
                            "VACUUM (FREEZE, INDEX_CLEANUP off) orders")

    def delete_many(self):
        """From a table of their own, since putting them back into the orders would leave its indexes larger."""
        self._create("doomed", f"AS SELECT * FROM orders LIMIT {MANY_ROWS}")
        self._cluster.sql("ALTER TABLE doomed ADD PRIMARY KEY (id)")
        self._delete("doomed", "true")


def _objects(archive):
    return archive.minio.data / archive.bucket / archive.prefix


def _save(archive, facts, folder, earlier):
    """What the `earlier` stage has saved already is linked to."""

    def link_or_copy(source, copy):
        twin = earlier and earlier / os.path.relpath(copy, folder)
        if twin and twin.exists() and filecmp.cmp(source, twin):
            os.link(twin, copy)
        else:
            shutil.copy2(source, copy)

    shutil.copytree(_objects(archive), folder / "objects", copy_function=link_or_copy)
    (folder / "facts.json").write_text(json.dumps(vars(facts)))
    return folder


def _folder(data, tool):
    return data.directory / "archives" / tool.archive_name


def make(bench, data, tool):
    """Replace the tool's saved archives of this data."""
    progress(f"preparing the archives of {tool.archive_name} in {data.directory}")
    cluster, folder, segments = data.cluster, _folder(data, tool), bench.options.segments
    shutil.rmtree(folder, ignore_errors=True)
    archive, saved = bench.new_archive(tool, "prepared"), None
    with Sandbox() as sandbox, contextlib.ExitStack() as undo:
        def end_stage(name):
            nonlocal saved
            cluster.stop()
            try:
                wait_until(lambda: not sandbox.watchers(), "the watcher to give its term up")
                saved = _save(archive, history.facts, folder / name, saved)
            finally:
                cluster.start()

        runner = tool.runner(sandbox, archive, cluster)
        tool.prepare_archive(runner)
        with data.archiving_with(tool, runner):
            # The backup carries the setting to the restored server.
            with data.syncing():
                runner(*tool.backup(cluster.data, for_incrementals=False))
            history = _History(data, sum(archive.sizes(tool.backup_prefix).values()), undo)
            # The page images of the DELETE take half a segment, and stopping ends the last one.
            history.load(min(SHORT_SEGMENTS, segments) - 1.25)
            history.delete_scattered_orders()
            end_stage(SHORT)
            if not data.small_tables:
                history.load(segments - SHORT_SEGMENTS - 0.5)
                end_stage(LONG)
                if tool.is_wal_c:
                    history.delete_many()
                    end_stage(MASS_DELETE)
    cluster.sql("CHECKPOINT")
    bench.forget_archive(tool, "prepared")
    (folder / "complete").touch()


@contextlib.contextmanager
def archive(bench, data, tool, stage):
    """Yield a copy of the archive as it was at the end of that stage, and its Facts."""
    if not (_folder(data, tool) / "complete").exists():
        make(bench, data, tool)
    folder, copy = _folder(data, tool) / stage, S3Archive(bench.minio)
    try:
        run("cp", "-a", folder / "objects", _objects(copy))
        yield copy, Facts(**json.loads((folder / "facts.json").read_text()))
    finally:
        bench.remove_archive(copy)
