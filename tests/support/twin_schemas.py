"""Random tables that exist twice, in the schemas `live` and `twin`, and random statements for them."""

import collections
import io
import itertools

TOASTED = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)"
VALUES = {
    "text": ["''", r"E'a\tb\\N\n\\.\n''\"'", "'Zoë'", TOASTED],
    "float8": ["0.1::float8 + 0.2", "'-0'", "'NaN'", "1e-320", "1 / 3::float8"],
    "numeric": ["1.0", "1.00", "'NaN'"],
    "json": ["'{\"a\": 1,  \"a\": 2}'", "'null'"],
    "point": ["'(0.1,1e100)'", "'(2,3)'"],
    "timestamptz": ["'2024-03-04 05:06:07.000008+09'", "'infinity'", "'0044-03-15 BC'"],
    "interval": ["'-1 day +2 hours'", "'24 hours'", "'1 day'", "'-1 month -3 days'"],
    "bytea": [r"'\x005c27'", "''"],
    "int[]": ["'[2:3]={1,NULL}'", "'{}'"],
}
ACTIONS = ["CASCADE", "SET NULL", "NO ACTION", "NO ACTION DEFERRABLE INITIALLY DEFERRED"]
AUDIT = """
    CREATE TABLE audit (what text);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN EXECUTE format('INSERT INTO %I.audit VALUES ($1)', TG_TABLE_SCHEMA) USING concat(TG_OP, OLD.id, NEW.id);
    RETURN NULL; END $$"""


class Table:
    """Every table has the columns id, slot and note. The first is its key, if it has one."""

    def __init__(self, random, name):
        self.name = name
        self.key = random.choice(["PRIMARY KEY", "PRIMARY KEY", "PRIMARY KEY", "NOT NULL UNIQUE", ""])
        self.is_partitioned = random.random() < 0.3
        self.slot = "" if self.is_partitioned else random.choice(["", "UNIQUE", "UNIQUE DEFERRABLE"])
        self.types = {f"c{n}": kind for n, kind in enumerate(random.sample(sorted(VALUES), 3))}
        self.has_identity = not self.is_partitioned and random.random() < 0.4
        self.parents = {}

    def create(self, random):
        columns = [f"id int {self.key}", f"slot int {self.slot}", "note int"]
        columns += [f"{name} {kind}" for name, kind in self.types.items()]
        columns += ["serial int GENERATED ALWAYS AS IDENTITY (START 1000000)"] * self.has_identity
        columns += ["twice int GENERATED ALWAYS AS (id * 2) STORED"] * (random.random() < 0.4)
        yield f"CREATE TABLE {self.name} ({', '.join(columns)})" + " PARTITION BY HASH (id)" * self.is_partitioned
        for n in range(3 * self.is_partitioned):
            yield f"CREATE TABLE {self.name}_{n} PARTITION OF {self.name} FOR VALUES WITH (MODULUS 3, REMAINDER {n})"
        if random.random() < 0.4:
            yield (f"CREATE TRIGGER a AFTER INSERT OR UPDATE OR DELETE ON {self.name} "
                   "FOR EACH ROW EXECUTE FUNCTION audit()")
            yield f"ALTER TABLE {self.name} ENABLE {random.choice(['', 'ALWAYS'])} TRIGGER a"


class Schema:
    def __init__(self, random, size):
        self.random = random
        self.numbers = itertools.count(1)
        self.tables = [Table(random, f"t{n}") for n in range(size)]
        self.definition = [AUDIT, *(statement for table in self.tables for statement in table.create(random))]
        keyed = [table for table in self.tables if table.key]
        # Any table may refer to any, so there are circles and self-references.
        for n in range(size if keyed else 0):
            child, parent = random.choice(self.tables), random.choice(keyed)
            child.parents[f"ref{n}"] = parent
            self.definition.append(f"ALTER TABLE {child.name} ADD ref{n} int REFERENCES {parent.name} (id) "
                                   f"ON UPDATE CASCADE ON DELETE {random.choice(ACTIONS)}")

    def _value(self, kind):
        return self.random.choice([*VALUES[kind], "NULL"])

    def _reference(self, parent):
        return f"(SELECT min(id) FROM {parent.name} WHERE id >= {self.random.randrange(400)})"

    def _some(self, narrow):
        width = self.random.choice([23, 41] if narrow else [2, 3, 7, 23])
        return f"id % {width} = {self.random.randrange(width)}"

    def insert(self, table, count=3, reused_id=None):
        rows = []
        for n in itertools.islice(self.numbers, count):
            row = {"id": reused_id or n, "slot": n, "note": n, **{"serial": n for _ in range(table.has_identity)}}
            row.update({name: self._value(kind) for name, kind in table.types.items()})
            row.update({name: self._reference(parent) for name, parent in table.parents.items()})
            is_doubled = not table.key and not table.slot and self.random.random() < 0.3
            rows += [f"({', '.join(map(str, row.values()))})"] * (1 + is_doubled)
        return f"INSERT INTO {table.name} ({', '.join(row)}) OVERRIDING SYSTEM VALUE VALUES {', '.join(rows)}"

    def statement(self, narrow=False):
        """One whose effect depends only on the rows that it finds."""
        table, fresh, some = self.random.choice(self.tables), next(self.numbers), self._some(narrow)
        name, kind = self.random.choice(sorted(table.types.items()))
        update = f"UPDATE {table.name} SET note = {fresh}"
        choices = [
            self.insert(table),
            self.insert(table, 1, self.random.randrange(1, 300)) + " ON CONFLICT DO NOTHING",
            f"DELETE FROM {table.name} WHERE {some}",
            f"{update}, {name} = {self._value(kind)} WHERE {some}",
            f"{update}, id = id + {fresh * 1000} WHERE {some} AND id < 1000",
            f"SELECT FROM {table.name} WHERE {some} FOR {self.random.choice(['KEY SHARE', 'UPDATE'])}",
        ]
        choices += [f"{update}, {column} = {self._reference(parent)} WHERE {some}"
                    for column, parent in table.parents.items()]
        return self.random.choice(choices)

    def make_mistake(self, cursor):
        """One step of the transaction to undo. It has more kinds than other sessions have."""
        table, draw = self.random.choice(self.tables), self.random.random()
        if draw < 0.08:
            lines = "".join(f"{n}\t{n}\n" for n in itertools.islice(self.numbers, 40))
            cursor.copy_expert(f"COPY {table.name} (id, slot) FROM STDIN", io.StringIO(lines))
        elif draw < 0.2:
            cursor.execute(f"SELECT slot FROM {table.name} WHERE slot > 0 ORDER BY md5(slot::text) LIMIT 2")
            if len(pair := [slot for (slot,) in cursor.fetchall()]) == 2:
                for old, new in (pair[0], -1), (pair[1], pair[0]), (-1, pair[1]):
                    cursor.execute(f"UPDATE {table.name} SET slot = {new} WHERE slot = {old}")
        elif draw < 0.26:
            change = "serial = DEFAULT" if table.has_identity else "note = note"
            cursor.execute(f"UPDATE {table.name} SET {change} WHERE {self._some(False)}")
        elif draw < 0.27:
            cursor.execute(f"TRUNCATE {table.name} CASCADE")
        else:
            cursor.execute(self.statement())

    def contents(self, cursor, schema):
        """A multiset of (table, row as text)."""
        names = [table.name for table in self.tables] + ["audit"]
        cursor.execute(" UNION ALL ".join(f"SELECT '{name}', t::text FROM {schema}.{name} t" for name in names))
        return collections.Counter(cursor.fetchall())
