"""A table whose rows each lie in a WAL segment of their own, so that a restore shows how far it got."""

from support.archive import unzstd
from support.backups import back_up
from support.hooks import zstd
from support.ports import free_port


def begin(walc, server):
    """Create the table and return the name of a backup that has it empty."""
    server.sql("CREATE TABLE numbers (n int)")
    return back_up(walc, server)


def write(server, *numbers):
    """Return {number: segment}, without waiting for the archiver."""
    return {n: server.sql(f"INSERT INTO numbers VALUES ({n})") or server.switch_wal() for n in numbers}


def put(server, *numbers):
    """The same, but each segment is archived before the next is written."""
    return {n: server.sql(f"INSERT INTO numbers VALUES ({n})") or server.archive_wal() for n in numbers}


def rows(server):
    return [n for (n,) in server.sql("SELECT n FROM numbers ORDER BY n")]


def key_of(archive, segment):
    """In whichever codec."""
    [key] = [key for key in archive.list(f"wal_005/{segment}") if key.count(".") <= 1]
    return key


def as_older_writer_left_it(archive):
    """Take the stamps off the segments, and the marks away."""
    for key in archive.list("wal_005/"):
        if key.endswith(".zst"):
            archive.put(key, zstd(unzstd(archive.get(key))))
        else:
            archive.delete(key)


def failed_restore(walc, clusters, *options):
    """What `restore --start` and, if it got that far, its server said."""
    __tracebackhide__ = True
    port = free_port()
    data = clusters.sandbox.path / f"refused{port}"
    start = ["--start", "--pg-bin", clusters.postgres.bin, "--listen-port", port]
    said = walc("restore", data, *start, *options, expect=1).stderr
    log = data / "log/startup.log"
    return said + (log.read_text() if log.exists() else "")


def drill(walc, clusters, expect=0):
    __tracebackhide__ = True
    return walc("drill", "--scratch", clusters.sandbox.path, "--pg-bin", clusters.postgres.bin, expect=expect)


def damage(walc, *options):
    """{object: problem} from a `verify` that must find some."""
    __tracebackhide__ = True
    return {found["object"]: found["problem"] for found in walc("verify", "--json", *options, expect=3).json["damage"]}
