"""Random work for two servers that were restored from the Seed, one of which is unfinished."""

import itertools

from support.instant import LEDGER_ROWS, rows


class Work:
    """`next()` gives statements whose effect on the contents depends on nothing but the contents."""

    KINDS = [
        "update_ledger", "update_ledger", "update_ledger", "update", "insert", "delete", "cut_off", "vacuum",
        "roll_back", "checkpoint", "checkpoint", "truncate", "drop", "create", "rewrite", "move", "copy_database",
    ]

    def __init__(self, random, seed, major):
        self.random, self.major = random, major
        self.tables = [table for table in seed.TABLES if table != "cold"]
        self._numbers = itertools.count(1)

    def next(self):
        return getattr(self, self.random.choice(self.KINDS))(self.random.choice(self.tables))

    def _fresh_rows(self):
        first = next(self._numbers) * 100000
        return rows(first, first + self.random.choice([1, 40, 900]))

    def _some(self, count=3000):
        first = self.random.randrange(count)
        return f"id BETWEEN {first} AND {first + self.random.choice([0, 10, 200])}"

    def update_ledger(self, _):
        """Through its index, so that most of the table stays missing."""
        change = self.random.choice(["UPDATE ledger SET n = n + 1", "DELETE FROM ledger"])
        return [f"{change} WHERE {self._some(LEDGER_ROWS)}"]

    def update(self, table):
        return [f"UPDATE {table} SET n = n + 1, body = reverse(body) WHERE {self._some()}"]

    def insert(self, table):
        return [f"INSERT INTO {self.random.choice([table, 'ledger'])} {self._fresh_rows()}"]

    def delete(self, table):
        return [f"DELETE FROM {table} WHERE {self._some()}"]

    def cut_off(self, table):
        table, count = self.random.choice([(table, 3000), ("ledger", LEDGER_ROWS)])
        return [f"DELETE FROM {table} WHERE id > {count - self.random.randrange(1500)}", f"VACUUM {table}"]

    def vacuum(self, table):
        return [f"VACUUM {self.random.choice(['', 'FREEZE'])} {self.random.choice([table, 'ledger'])}"]

    def roll_back(self, table):
        return ["BEGIN", *self.random.choice([self.update_ledger, self.truncate, self.insert])(table), "ROLLBACK"]

    def checkpoint(self, _):
        return ["CHECKPOINT"]

    def truncate(self, table):
        return [f"TRUNCATE {table}", *self.insert(table)]

    def drop(self, table):
        self.tables.remove(table)
        return [f"DROP TABLE {table}", *self.create(None)]

    def create(self, _):
        self.tables.append(table := f"t{next(self._numbers)}")
        return [f"CREATE TABLE {table} (id int, n int, body text)", f"INSERT INTO {table} {self._fresh_rows()}"]

    def rewrite(self, table):
        return [self.random.choice([f"VACUUM FULL {table}", f"CREATE INDEX ON {table} (id)"])]

    def move(self, table):
        return [f"ALTER TABLE {table} SET TABLESPACE {self.random.choice(['space', 'pg_default'])}"]

    def copy_database(self, _):
        strategy = self.random.choice(["STRATEGY file_copy", "STRATEGY wal_log"])
        return ["DROP DATABASE IF EXISTS twin", f"CREATE DATABASE twin TEMPLATE other {strategy * (self.major >= 15)}"]
