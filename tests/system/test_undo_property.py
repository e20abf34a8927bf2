"""Once its script has run, the tables are as they would be had the transaction never happened.

The oracle is a twin of the schema, which gets everything but that transaction. Another session's statement is kept if
it has the same effect on both. Then one that truly conflicts is added, and the script must stop at it.
"""

import os
import random

import psycopg2
import pytest

from support.backups import back_up
from support.marks import on_versions
from support.twin_schemas import Schema
from support.undoing import run_script, session, write_script

SEEDS = range(int(os.environ.get("UNDO_FIRST_SEED", 0)), int(os.environ.get("UNDO_SEEDS", 3)))
# Each of these changes how values are written as text, or read from it.
AWKWARD = {"extra_float_digits": -3, "DateStyle": "SQL, DMY", "IntervalStyle": "sql_standard", "bytea_output": "escape"}


class Trial:
    def __init__(self, seed, mistaken, other):
        self.random = random.Random(seed)
        self.schema = Schema(self.random, 6)
        self.live, self.twin = f"live{seed}", f"twin{seed}"
        self.mistaken, self.other = mistaken, other
        self.kept = 0
        other.execute("SET extra_float_digits = 3; SET lock_timeout = '5ms'")
        rows = [self.schema.insert(table, 15) for table in self.schema.tables * 2]
        for name in self.live, self.twin:
            other.execute(";".join([f"CREATE SCHEMA {name}; SET search_path = {name}", *self.schema.definition, *rows]))

    def contents(self, name):
        return self.schema.contents(self.other, name)

    def effect(self, name, statement):
        before = self.contents(name)
        self.other.execute(f"SET search_path = {name}; {statement}; SET CONSTRAINTS ALL IMMEDIATE")
        after = self.contents(name)
        return before - after, after - before

    def do_other_work(self, count):
        for _ in range(count):
            statement = self.schema.statement(narrow=True)
            self.other.execute("BEGIN")
            try:
                is_independent = self.effect(self.live, statement) == self.effect(self.twin, statement)
            except (psycopg2.IntegrityError, psycopg2.OperationalError, psycopg2.NotSupportedError):
                is_independent = False
            self.other.execute("COMMIT" if is_independent else "ROLLBACK")
            self.kept += is_independent

    def make_mistake(self, midway):
        self.mistaken.execute(f"BEGIN; SET search_path = {self.live}; SET CONSTRAINTS ALL IMMEDIATE")
        self.mistaken.execute("SELECT txid_current()")
        (xid,) = self.mistaken.fetchone()
        for step in range(24):
            self.mistaken.execute("SAVEPOINT step")
            try:
                self.schema.make_mistake(self.mistaken)
                ending = self.random.choice(["RELEASE step", "RELEASE step", "SELECT", "ROLLBACK TO step"])
            except (psycopg2.IntegrityError, psycopg2.errors.ObjectNotInPrerequisiteState, psycopg2.NotSupportedError):
                ending = "ROLLBACK TO step"
            self.mistaken.execute(ending)
            self.do_other_work(1)
            if step == 12:
                midway()
        if self.random.random() < 0.4:
            self.mistaken.execute("PREPARE TRANSACTION 'mistake'")
            self.do_other_work(3)
            self.mistaken.execute("COMMIT PREPARED 'mistake'")
        else:
            self.mistaken.execute("COMMIT")
        return xid

    def choose_victim(self):
        """A row that the transaction wrote and that a key identifies, as (table, id)."""
        keyed = {table.name for table in self.schema.tables if table.key}
        written = sorted(row for row in self.contents(self.live) - self.contents(self.twin) if row[0] in keyed)
        table, row = self.random.choice(written)
        return table, row[1:].split(",")[0]

    def shift_slot(self, table, key, by):
        self.other.execute(f"BEGIN; SET LOCAL session_replication_role = replica; "
                           f"UPDATE {self.live}.{table} SET slot = slot + {by} WHERE id = {key}; "
                           f"DELETE FROM {self.live}.audit WHERE age(xmin) = 0; COMMIT")


@on_versions(13, 18)
@pytest.mark.parametrize("seed", SEEDS)
def test_tables_end_as_if_the_transaction_had_not_happened(clusters, walc, seed):
    seed += 1000 * clusters.postgres.major
    settings = {"autovacuum": False, "max_prepared_transactions": 1, **AWKWARD}
    if seed % 2:
        settings.update(wal_level="logical", wal_compression=True)
    cluster = clusters.new("primary", wal_segsize=1, **settings).archive_with(walc).start()
    with session(cluster) as mistaken, session(cluster) as other:
        trial = Trial(seed, mistaken, other)
        back_up(walc, cluster)
        trial.do_other_work(10)
        # In some trials the copies come from a backup that was taken while the transaction ran.
        xid = trial.make_mistake(lambda: back_up(walc, cluster) if seed % 3 == 1 else other.execute("CHECKPOINT"))
        trial.do_other_work(30)
        cluster.sql("VACUUM")
        script = write_script(walc, cluster, xid).script
        trial.do_other_work(10)
        assert trial.kept > 10 and trial.contents(trial.live) != trial.contents(trial.twin)

        table, key = trial.choose_victim()
        trial.shift_slot(table, key, 10**8)
        conflicting = trial.contents(trial.live)
        complaint = run_script(cluster, script, stops=True)
        assert f"(id)=({key}) has been changed" in complaint and complaint.count("(id)=") == 1
        assert trial.contents(trial.live) == conflicting
        trial.shift_slot(table, key, -(10**8))

        assert run_script(cluster, script) == ""
        assert trial.contents(trial.live) == trial.contents(trial.twin)
        run_script(cluster, script, stops=True)
        assert trial.contents(trial.live) == trial.contents(trial.twin)
