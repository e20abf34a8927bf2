"""A backed-up primary with a table that no start reads, so that a thin copy of it stays unfinished."""

from support.backups import LEASES, back_up

HOLDS = f"{LEASES}backup-reader-fill-"


def backed_up_source(walc, clusters):
    """`cold` lies in the tablespace at `.apart`, and `.backup` names the backup."""
    source = clusters.new("source", wal_segsize=1, autovacuum=False).start()
    source.apart = source.create_tablespace("apart")
    rows = "SELECT n, repeat(md5(n::text), 32) FROM generate_series(1, 3000) n"
    source.sql(f"CREATE TABLE cold TABLESPACE apart AS {rows}", "VACUUM FREEZE cold")
    source.cold = source.value("SELECT pg_relation_filepath('cold')")
    source.backup = back_up(walc, source.archive_with(walc))
    source.archive_wal()
    return source


def thin_copy(walc, clusters, source, *options, name=None):
    __tracebackhide__ = True
    copy = clusters.restore(walc, "--thin", "--as-copy", *options, name=name)
    assert (copy.data / source.cold).is_symlink()
    return copy


def holds(archive):
    return [key for key in archive.list() if HOLDS in key]


def traces(data):
    """The names of a fill's files in a directory and its tablespaces, and the lines that load its library."""
    paths = [path for top in [data, *data.glob("pg_tblspc/*")] for path in top.resolve().rglob("*")]
    return [
        *(path for path in paths if "wal-c.fill" in path.name or "wal-c.unfinished" in path.name),
        *(path for path in paths if path.is_symlink() and path.parent.name != "pg_tblspc"),
        *(line for file in data.glob("*.conf") for line in file.read_text().splitlines() if "wal-c-fill" in line),
    ]
