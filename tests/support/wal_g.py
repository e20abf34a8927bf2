"""The real WAL-G, and the archive that it once wrote for the tests that run without it.

To record that archive anew: WAL_G=wal-g RECORD_TO=/tmp/wal-g.tar.xz ./dev test -k record_the_archive
"""

import json
import os
import tarfile
from pathlib import Path

import pytest

from support.runner import Runner

WAL_G = os.environ.get("WAL_G")
needs_wal_g = [pytest.mark.may_skip, pytest.mark.skipif(not WAL_G, reason="WAL_G names no binary")]

RECORDED = Path(__file__).parent.parent / "data/wal-g-3.0.9.tar.xz"
KEY = {"WALG_LIBSODIUM_KEY": "00112233445566778899aabbccddeeff" * 2, "WALG_LIBSODIUM_KEY_TRANSFORM": "hex"}


def wal_g_for(sandbox, archive, **settings):
    """For clusters with segments of 1 MiB."""
    if "WALG_FILE_PREFIX" in archive.wal_g_env:
        archive.path.mkdir(exist_ok=True)
    return Runner({**sandbox.env, **archive.wal_g_env, "WALG_PG_WAL_SIZE": "1", **settings}, sandbox.path, WAL_G)


def load_recorded(archive, path=RECORDED):
    """Fill the archive, and return its notes: each backup's name, with the contents that it restores to."""
    with tarfile.open(path) as recorded:
        objects = {entry.name: recorded.extractfile(entry).read() for entry in recorded}
    notes = json.loads(objects.pop("notes.json"))
    for key, data in objects.items():
        archive.put(key, data)
    return notes


def contents(cluster):
    tables = [name for name, in cluster.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
    return {name: cluster.value(f"SELECT md5(string_agg(x::text, ',' ORDER BY id)) FROM {name} x") for name in tables}
