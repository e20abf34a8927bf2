"""Calling the hooks as a server would, without a server, and making the files that they are given."""

import struct
import subprocess

from support.archive import unzstd, wal_key

SEGMENT_KEY = r"wal_005/\w{24}\.zst"
LISTING = r"list-type=2"
PAGE = 8192


def zstd(data):
    return subprocess.run(["zstd", "-1c"], input=data, stdout=subprocess.PIPE, check=True).stdout


def archived(archive, name):
    return unzstd(archive.get(wal_key(name)))


def archived_names(archive):
    """Of PostgreSQL's files, without wal-c's marks."""
    keys = [key for key in archive.list("wal_005/") if not key.endswith((".whole", ".minimal"))]
    return [key.removeprefix("wal_005/").removesuffix(".zst") for key in keys]


def on_timeline(timeline, name):
    return f"{timeline:08X}{name[8:]}"


def start_of(segment):
    """The LSN of a segment's first byte, given its bytes."""
    return struct.unpack_from("<Q", segment, 8)[0]


def history_line(parent, lsn):
    return f"{parent}\t{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}\tno recovery target specified\n".encode()


def record_starts(segment):
    """The offsets of the records that begin on the first page."""
    offsets = [40]
    while (end := offsets[-1] + (struct.unpack_from("<I", segment, offsets[-1])[0] + 7) // 8 * 8) < PAGE:
        offsets.append(end)
    return offsets


def zeroed_from(segment, offset):
    return segment[:offset].ljust(len(segment), b"\0")


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


class Node:
    """A skeleton of the data directory of a RecordedWal's cluster. With `empty`, pg_wal holds no segments."""

    def __init__(self, walc, wal, name="node", ready=False, empty=False, standby=False):
        self.walc = walc
        self.data = walc.cwd / name
        self.pg_wal = self.data / "pg_wal"
        self.fetched = self.pg_wal / "RECOVERYXLOG"
        for path in wal.lay_out(self.data, ready):
            if empty:
                path.unlink()
        if standby:
            (self.data / "standby.signal").touch()

    def files(self):
        return sorted(str(path.relative_to(self.data)) for path in self.data.rglob("*"))

    def write(self, name, content):
        (self.pg_wal / name).write_bytes(content)

    def ready_file(self, name):
        return self.pg_wal / f"archive_status/{name}.ready"

    def start_push(self, name, **options):
        return self.walc.start("wal-push", f"pg_wal/{name}", cwd=self.data, **options)

    def push(self, name, content=None, expect=0, **options):
        __tracebackhide__ = True
        if content is not None:
            self.write(name, content)
        return self.start_push(name, **options).wait(expect)

    def start_fetch(self, name, *arguments, to="RECOVERYXLOG", **options):
        (self.pg_wal / to).unlink(missing_ok=True)
        return self.walc.start("wal-fetch", name, f"pg_wal/{to}", *arguments, cwd=self.data, **options)

    def fetch(self, name, *arguments, **options):
        """The file's bytes."""
        __tracebackhide__ = True
        self.start_fetch(name, *arguments, **options).wait()
        return (self.pg_wal / options.get("to", "RECOVERYXLOG")).read_bytes()

    def fail_to_fetch(self, name, *arguments, expect, **options):
        """What the hook logged. It must have left no file."""
        __tracebackhide__ = True
        self.fetched.unlink(missing_ok=True)
        before = self.files()
        result = self.start_fetch(name, *arguments, **options).wait(expect)
        assert self.files() == before
        return result.stderr


def fill_archive(walc, wal, names=None):
    """Archive the segments, and leave no worker behind."""
    for name in wal.names if names is None else names:
        walc("wal-push", wal.path(name), env={"WALC_WORKER": "off"})
