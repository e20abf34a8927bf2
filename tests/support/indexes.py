"""Writing a backup's index as docs/archive-format.md gives it, for backups that no real cluster could make."""

import ctypes
import functools
import struct

from support.archive import unzstd
from support.backups import BACKUPS, edit_json, sentinel_key


@functools.cache
def _function(library, name, *argument_types):
    function = getattr(ctypes.CDLL(library), name)
    function.argtypes, function.restype = argument_types, ctypes.c_uint64
    return function


def xxh3(data, seed=0):
    types = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
    return _function("libxxhash.so.0", "XXH3_64bits_withSeed", *types)(data, len(data), seed)


def zstd(data):
    out = ctypes.create_string_buffer(len(data) + len(data) // 128 + 512)
    types = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int
    return ctypes.string_at(out, _function("libzstd.so.1", "ZSTD_compress", *types)(out, len(out), data, len(data), 1))


def text(string):
    return struct.pack("<I", len(encoded := string.encode())) + encoded


def listed(items):
    return struct.pack("<I", len(items)) + b"".join(items)


def part_summary(name, first_path, stored_size, file_bytes, index_size, index_hash):
    return text(name) + text(first_path) + struct.pack("<4Q", stored_size, file_bytes, index_size, index_hash)


class Root:
    """Of a full backup that has one part of data. `data_parts` is for the test to replace."""

    def __init__(self, archive, backup):
        self.archive, self.backup, self.folder = archive, backup, f"{BACKUPS}{backup}/"
        stored = unzstd(archive.get(f"{self.folder}index/root.zst"))
        data, label = stored.index(text("part_001")), stored.index(text("backup_label"))
        control = stored.index(text("pg_control"))
        assert stored[data - 4:data] == struct.pack("<I", 3)
        self.opening, self.data_parts = stored[:data - 4], [stored[data:label]]
        self.last_parts = [stored[label:control], stored[control:]]
        [self.seed] = struct.unpack_from("<Q", stored, 12)

    def put_index(self, part, index):
        """Return its seal."""
        self.archive.put(f"{self.folder}index/{part}.zst", zstd(index))
        return len(index), xxh3(index)

    def seal(self, content=None):
        size, digest = self.put_index("root", content or self.opening + listed(self.data_parts + self.last_parts))
        edit_json(self.archive, sentinel_key(self.backup),
                  lambda sentinel: sentinel["WalC"].update(IndexSize=size, IndexHash=f"{digest:016x}"))
