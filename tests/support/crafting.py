"""Editing a backup as someone could who may write to the archive: with every seal made right again."""

import json
import os
import struct

from support.archive import unzstd
from support.backups import BACKUPS, sentinel_key
from support.indexes import xxh3, zstd


def _seal(content):
    return len(content), xxh3(content)


def _text(value):
    return struct.pack("<I", len(encoded := os.fsencode(value))) + encoded


def replace_in_index(archive, name, replacements):
    """Replace whole texts, such as the paths of entries and the locations of tablespaces."""
    keys = [f"{BACKUPS}{name}/index/{part}.zst" for part in ("root", "part_001")]
    root, sound_part = (unzstd(archive.get(key)) for key in keys)
    part = sound_part
    for old, new in replacements.items():
        assert _text(old) in root + part, old
        root, part = (content.replace(_text(old), _text(new)) for content in (root, part))
    root = root.replace(struct.pack("<QQ", *_seal(sound_part)), struct.pack("<QQ", *_seal(part)))
    for key, content in zip(keys, (root, part)):
        archive.put(key, zstd(content))
    sentinel = json.loads(archive.get(sentinel_key(name)))
    size, value = _seal(root)
    sentinel["WalC"].update(IndexSize=size, IndexHash=f"{value:016x}")
    archive.put(sentinel_key(name), json.dumps(sentinel).encode())
