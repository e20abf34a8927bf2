"""Reading and rewriting a backup's outline as docs/archive-format.md gives it."""

import json
import os
import struct

from support.archive import unzstd
from support.backups import BACKUPS, PAGE, edit_json, sentinel_key
from support.indexes import listed, text, xxh3, zstd

FIELDS = {"files": "List", "startup": "Pack", "hot": "Hot"}
MAGICS = {"files": b"WALCLIST", "startup": b"WALCPACK", "hot": b"WALCHEAT"}


def is_of_outline(key):
    return key.endswith(tuple(f"/index/{name}.zst" for name in FIELDS))


class _Wire:
    def __init__(self, data):
        self.data, self.at = data, 0

    def __bool__(self):
        return self.at < len(self.data)

    def take(self, length):
        self.at += length
        assert self.at <= len(self.data)
        return self.data[self.at - length:self.at]

    def numbers(self, form):
        return struct.unpack(f"<{form}", self.take(struct.calcsize(f"<{form}")))

    def text(self):
        return self.take(*self.numbers("I"))


def list_section(entries):
    """Each entry is (path, is_directory, mode, size)."""
    return listed([b"\0" + text(path) + struct.pack("<BHQ", *rest) for path, *rest in entries])


class Outline:
    """Of a backup that is not encrypted."""

    def __init__(self, archive, backup):
        self.archive, self.backup = archive, backup
        self.sentinel = json.loads(archive.get(sentinel_key(backup)))
        self.base_steps = self.sentinel["WalC"].get("PackBase", 0)

    def key(self, name):
        return f"{BACKUPS}{self.backup}/index/{name}.zst"

    def _opening(self, name):
        return MAGICS[name] + struct.pack("<IQ", 1, int(self.sentinel["WalC"]["IndexHash"], 16))

    def body(self, name):
        own, field = self.sentinel["WalC"], FIELDS[name]
        content = unzstd(self.archive.get(self.key(name)))
        assert (len(content), xxh3(content)) == (own[f"{field}Size"], int(own[f"{field}Hash"], 16))
        assert content.startswith(self._opening(name))
        return content[len(self._opening(name)):]

    def put(self, name, body):
        """Store it for the root that the backup has now, and seal it."""
        self.sentinel = json.loads(self.archive.get(sentinel_key(self.backup)))
        content, field = self._opening(name) + body, FIELDS[name]
        self.archive.put(self.key(name), zstd(content))
        self.sentinel["WalC"].update({f"{field}Size": len(content), f"{field}Hash": f"{xxh3(content):016x}"})
        self.archive.put(sentinel_key(self.backup), json.dumps(self.sentinel).encode())

    def remove(self, *names):
        """Leave the backup as if it never had these objects."""
        for name in names or FIELDS:
            if self.key(name) in self.archive:
                self.archive.delete(self.key(name))
            for field in [field for field in self.sentinel["WalC"] if field.startswith(FIELDS[name])]:
                edit_json(self.archive, sentinel_key(self.backup), lambda sentinel: sentinel["WalC"].pop(field))

    def sections(self):
        """For each part, its entries as (path, is_directory, mode, size)."""
        wire, sections = _Wire(self.body("files")), []
        while wire:
            path, entries = b"", []
            for _ in range(*wire.numbers("I")):
                path = path[:wire.numbers("B")[0]] + wire.text()
                entries.append((os.fsdecode(path), *wire.numbers("BHQ")))
            sections.append(entries)
        return sections

    def packed(self):
        """The content of each packed file, by its path."""
        base = self
        for _ in range(self.base_steps):
            base = Outline(self.archive, base.sentinel["DeltaFrom"])
        assert base.base_steps == 0
        wire, older, files = _Wire(self.body("startup")), base.packed() if self.base_steps else {}, {}
        while wire:
            path, (size, digest) = os.fsdecode(wire.text()), wire.numbers("QQ")
            starts = range(0, size, PAGE)
            files[path] = b"".join([wire.take(min(PAGE, size - at)) if is_stored else older[path][at:at + PAGE]
                                    for at, is_stored in zip(starts, wire.take(len(starts)))])
            assert xxh3(files[path]) == digest
        return files

    def put_packed(self, files):
        """Write a pack that leaves out no page."""
        edit_json(self.archive, sentinel_key(self.backup), lambda sentinel: sentinel["WalC"].pop("PackBase", 0))
        self.base_steps = 0
        self.put("startup", b"".join(
            text(path) + struct.pack("<QQ", len(content), xxh3(content)) + b"\1" * -(-len(content) // PAGE) + content
            for path, content in sorted(files.items())))

    def hot(self):
        """Each range as (path, first page, pages)."""
        if "HotSize" not in self.sentinel["WalC"]:
            return []
        wire = _Wire(self.body("hot"))
        return [(wire.text().decode(), *wire.numbers("IB")) for _ in range(*wire.numbers("I"))]
