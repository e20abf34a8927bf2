"""Decompression bombs, and input beyond docs/limits.md: each is refused in words, and in little memory."""

import gzip
import json
import lzma
import os
import shutil
import struct
import tarfile
from types import SimpleNamespace

import pytest

from support.archive import DirectoryArchive, unzstd, wal_key
from support.backups import BACKUPS, add_rows, back_up, edit_json, sentinel_key
from support.clusters import Clusters
from support.fault_proxy import FaultProxy, delay
from support.indexes import Root, listed, part_summary, text, zstd
from support.installations import newest_installation
from support.marks import on_s3
from support.runner import Runner
from support.sandbox import Sandbox
from support.usage import run_counted
from support.wal_g import KEY, load_recorded

MIB, GIB, TIB = 1 << 20, 1 << 30, 1 << 40
MOST_MIB = 150
# wal-fetch's code for all but proven absence, which stops the server.
FETCH_FAILED = 200

ZSTD_MAGIC, LZ4_OPENING = b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18\x60\x70\x73"
SKIPPABLE = b"\x50\x2a\x4d\x18"


def zstd_bomb(opening, size, byte=b"\0", window_bits=20):
    """One frame: the opening as it is, then blocks that each repeat one byte 128 KiB times."""
    raw = (len(opening) << 3).to_bytes(3, "little") + opening
    repeated = (1 << 20 | 2).to_bytes(3, "little") + byte
    return ZSTD_MAGIC + bytes([0, window_bits - 10 << 3]) + raw + repeated * (size >> 17) + b"\x01\0\0"


def lz4_bomb(opening, size, byte=b"\0"):
    """Blocks of one literal, a match that repeats it, and the five literals that end a block."""
    extra = 4 * MIB - 1 - 5 - 19
    block = b"\x1f" + byte + b"\x01\0" + b"\xff" * (extra // 255) + bytes([extra % 255]) + b"\x50" + byte * 5
    raw = struct.pack("<I", len(opening) | 1 << 31) + opening if opening else b""
    return LZ4_OPENING + raw + (struct.pack("<I", len(block)) + block) * (size >> 22) + bytes(4)


def brotli_bomb(opening, size, byte=b"\0"):
    """The opening as it is, then blocks of 16 MiB with one command: a literal, and a copy from distance 1."""
    def packed(*fields):
        value = width = 0
        for field, bits in fields:
            value, width = value | field << width, width + bits
        return value.to_bytes(-(-width // 8), "little")

    def only(symbol, bits):
        return (1, 2), (0, 2), (symbol, bits)

    more, length = (0, 1), 16 * MIB
    block = [more, (2, 2), (length - 1, 24), (0, 12), (0, 2), *only(byte[0], 8), *only(399, 10), *only(16, 6),
             (length - 1 - 2118, 24), (0, 1)]
    raw = packed((0, 1), more, (0, 2), (len(opening) - 1, 16), (1, 1)) + opening
    return raw + packed(*block * (size // length), (3, 2))


def gzip_bomb(opening, size, byte=b"\0"):
    return gzip.compress(opening) + gzip.compress(byte * MIB, 1) * min(size // MIB, 256)


def lzma_bomb(opening, size, byte=b"\0"):
    """Its encoder is slow, so this is only just beyond every limit. The header is that of a usual dictionary."""
    return b"\x5d\0\0\x80\0" + lzma.compress(opening + byte * 17 * MIB, lzma.FORMAT_ALONE, preset=0)[5:]


BOMBS = {".zst": zstd_bomb, ".lz4": lz4_bomb, ".br": brotli_bomb, ".gz": gzip_bomb, ".lzma": lzma_bomb}

IDLE, WINDOW = "goes on and on without content", "window of more than 128 MiB"
# (extension, the first bytes, what is repeated after them, the refusal)
WITHOUT_CONTENT = [
    (".zst", zstd(b""), zstd(b""), IDLE),
    (".zst", zstd(b""), SKIPPABLE + bytes(4), IDLE),
    (".zst", zstd(b"") + SKIPPABLE + b"\xff" * 4, b"x", IDLE),
    (".zst", ZSTD_MAGIC + b"\0\x50", b"\0\0\0", IDLE),
    (".zst", zstd_bomb(b"", GIB, window_bits=31), b"", WINDOW),
    (".lz4", b"", LZ4_OPENING + bytes(4), IDLE),
    (".lz4", LZ4_OPENING + bytes(4), SKIPPABLE + bytes(4), IDLE),
    (".gz", b"", gzip.compress(b""), IDLE),
    (".gz", gzip.compress(b"")[:10], b"\0\0\0\xff\xff", IDLE),
    (".lzma", b"\x5d\0\0\0\x80" + b"\xff" * 8 + bytes(64), b"", WINDOW),
    # Brotli has no magic number, so nothing tells these from ciphertext.
    (".br", b"\x0c", b"\x06", "or its first bytes are damaged"),
    (".br", b"\x11\x1e" + bytes(64), b"", "or its first bytes are damaged"),
]


def without_content():
    for extension, opening, piece, words in WITHOUT_CONTENT:
        yield extension, opening + piece * (6 * MIB // max(len(piece), 1)), words


def refused(walc, words, *arguments, expect=1, **options):
    __tracebackhide__ = True
    # The sanitizer would keep what is freed.
    env = {"WALC_WORKER": "off", "ASAN_OPTIONS": walc.env["ASAN_OPTIONS"] + ":quarantine_size_mb=1"}
    result, _, peak_mib = run_counted(walc, *arguments, expect=expect, env=env, **options)
    assert words in result.stderr + result.stdout
    assert peak_mib < MOST_MIB
    return result


@pytest.fixture(scope="module")
def original(templates):
    """An archive with a backup, a dropped table after it, and the WAL."""
    with Sandbox() as sandbox:
        archive = DirectoryArchive(sandbox.path / "archive")
        walc = Runner(sandbox.env, sandbox.path).using(archive)
        cluster = Clusters(sandbox, newest_installation(), templates).new(wal_segsize=1).archive_with(walc).start()
        name = back_up(walc, add_rows(cluster))
        cluster.sql("DROP TABLE t")
        segment = cluster.archive_wal()
        cluster.stop()
        yield SimpleNamespace(path=archive.path, name=name, segment=segment, folder=f"{BACKUPS}{name}/")


@pytest.fixture
def ours(original, archive):
    shutil.copytree(original.path, archive.path)
    return original


@pytest.fixture
def theirs(archive):
    """A full backup of WAL-G's."""
    name = load_recorded(archive)[0]["name"]
    [part] = archive.list(f"{BACKUPS}{name}/tar_partitions/part_001")
    return SimpleNamespace(name=name, part=part, folder=f"{BACKUPS}{name}/")


@pytest.mark.thorough
def test_wal_files(walc, archive, ours, workdir):
    header = unzstd(archive.get(wal_key(ours.segment)))[:8192]
    archive.delete(wal_key(ours.segment))
    cases = [(ours.segment, *case) for case in without_content()]
    for extension, bomb in BOMBS.items():
        cases += [(ours.segment, extension, bomb(header, 4 * GIB), "longer than 1048576 bytes"),
                  ("00000002.history", extension, bomb(b"#" * 600, 4 * GIB, b"#"), "longer than 16777216 bytes")]
    for name, extension, stored, words in cases:
        archive.put(key := f"wal_005/{name}{extension}", stored)
        assert key in refused(walc, words, "wal-fetch", name, workdir / "fetched", expect=FETCH_FAILED).stderr
        assert not (workdir / "fetched").exists()
        archive.delete(key)


@pytest.mark.thorough
def test_histories(walc, archive, ours):
    def put_history(ancestors):
        lines = "".join(f"{number}\t1/{number:X}\tno reason\n" for number in range(1, ancestors + 1))
        archive.put(wal_key("00FFFFFF.history"), zstd(lines.encode()))

    put_history(300_000)
    refused(walc, "more than 10000 ancestors", "status")
    put_history(10_000)
    timelines = refused(walc, ours.name, "status", "--json", expect=0).json["timelines"]
    assert timelines[-1]["parent"] == 10_000
    archive.put(wal_key("00FFFFFF.history"), zstd_bomb(b"", 4 * GIB, b"#"))
    refused(walc, "longer than 16777216 bytes", "status")


def test_tails(walc, archive, ours, workdir):
    begin, length = int(ours.segment[16:], 16) * MIB, 8192
    archive.delete(wal_key(ours.segment))
    key = f"wal-c/tails/00000001-00000000-{begin + length:08X}-{length:08X}-00000000.zst"
    label = b"\x5c\x2a\x4d\x18\x1c\0\0\0WALCTAIL" + struct.pack("<IQQ", 1, begin, begin + length)
    for stored, words in [(zstd_bomb(b"", 256 * MIB), "holds more than was written"),
                          (zstd(b"") * 100_000, "and the limit is")]:
        archive.put(key, stored + label)
        refused(walc, words, "wal-fetch", ours.segment, workdir / "fetched", expect=FETCH_FAILED)


def test_indexes(walc, archive, ours, workdir):
    def fetch(words):
        refused(walc, words, "backup-fetch", workdir / "target", ours.name)

    root = Root(archive, ours.name)
    for key in (f"{ours.folder}index/root.zst", f"{ours.folder}index/part_001.zst"):
        sound = archive.get(key)
        for stored, words in [(zstd_bomb(b"", 16 * MIB), "holds more than was written"),
                              (zstd_bomb(b"", 64 * GIB), "and the limit is")]:
            archive.put(key, stored)
            fetch(words)
        archive.put(key, sound)

    key = f"{ours.folder}index/relations.zst"
    for size, words in [(4 * GIB, "larger than"), (16 * MIB, "more than 1000000 names")]:
        archive.put(key, zstd_bomb(b"WALCRELS", size))
        refused(walc, words, "events", expect=0)

    # From here on the seals are right, and it is what they seal that lies.
    opening = b"WALCPART\1\0\0\0\0"
    for index in (opening + struct.pack("<I", 2 * MIB) + struct.pack("<II", 1, 1) * 2 * MIB + listed([]),
                  opening + listed([]) + struct.pack("<I", MIB) + bytes(25 * MIB),
                  opening + listed([]) + listed([b"\3" + text("file") + struct.pack("<IQQ", 0o600, TIB + 1, 0)])):
        root.data_parts = [part_summary("part_001", "", 1, 0, *root.put_index("part_001", index))]
        root.seal()
        fetch("the index contradicts itself")
    root.data_parts = [part_summary("part_001", "", 1, GIB, GIB, 0)]
    root.seal()
    fetch("is said to hold 1.0 GiB, and the limit is")
    root.seal(root.opening[:-4] + struct.pack("<I", 4 * MIB) + bytes(16 * MIB) + listed([]))
    fetch("the index contradicts itself")
    archive.put(f"{ours.folder}index/root.zst", zstd_bomb(b"", GIB))
    edit_json(archive, sentinel_key(ours.name), lambda sentinel: sentinel["WalC"].update(IndexSize=GIB))
    fetch("is said to hold 1.0 GiB, and the limit is 32")


def test_a_frame_of_our_own_part(walc, archive, ours, workdir):
    key = f"{ours.folder}tar_partitions/part_001.tar.zst"
    sound = archive.get(key)
    first = sound.index(ZSTD_MAGIC, 1)
    second = sound.index(ZSTD_MAGIC, first + 1)
    bomb = zstd_bomb(b"", GIB)
    padding = second - first - len(bomb) - 8
    archive.put(key, sound[:first] + bomb + SKIPPABLE + struct.pack("<I", padding) + bytes(padding) + sound[second:])
    refused(walc, "frame 1: the zstd data holds more than was written", "backup-fetch", workdir / "target", ours.name)
    refused(walc, "holds more than was written", "verify", expect=3)


def test_json(walc, archive, ours):
    many_values = b'{"a":[' + b"{}," * 300_000 + b"{}]}"
    for key, arguments, code in [
        (sentinel_key(ours.name), ["status"], 0),
        (f"{ours.folder}metadata.json", ["backup-list", "--detail"], 0),
        ("wal-c/archive.json", ["status"], 1),
        ("wal-c/expired.json", ["expire", "--keep-full=1"], 0),
        ("wal-c/last-drill.json", ["status"], 0),
        ("wal-c/branches/side.json", ["branch", "list"], 1),
    ]:
        sound = archive.get(key) if key in archive else None
        for stored, words in [(many_values, "beyond the limit of 100000 values"), (b"[" * 50_000, "not valid JSON")]:
            archive.put(key, stored)
            refused(walc, words, *arguments, expect=code)
        os.truncate(archive.path / key, TIB)
        refused(walc, "it has 1.0 TiB, and the limit is", *arguments, expect=code)
        archive.put(key, sound) if sound else archive.delete(key)

    edit_json(archive, sentinel_key(ours.name), lambda sentinel: sentinel.update(FinishLSN=1 << 62))
    refused(walc, "more than 64 TiB of WAL", "verify", "--quick", expect=3)


def test_wal_g_lists_of_any_length_are_read_without_a_tree(walc, archive, theirs, workdir):
    walc, listing = walc.with_env(**KEY), f"{theirs.folder}files_metadata.json"
    lists = json.loads(archive.get(listing))
    many = [{}] * 1_000_000
    archive.put(listing, json.dumps({**lists, "Spec": many}).encode())
    refused(walc, "beyond the limit of 100000 values", "backup-fetch", workdir / "target", theirs.name)
    os.truncate(archive.path / listing, 2 * GIB)
    refused(walc, "it has 2.0 GiB, and the limit is", "backup-fetch", workdir / "target", theirs.name)

    tables = {f"table{number}": {"oid": number, "relfilenode": number} for number in range(1, 60_000)}
    lists["DatabasesByNames"]["postgres"]["tables_new"] = tables
    lists["Files"]["/PG_VERSION"]["CorruptBlocks"] = {"SomeCorruptBlocks": list(range(GIB // 8192))}
    archive.put(listing, json.dumps({**lists, "Unknown": many}).encode())
    edit_json(archive, sentinel_key(theirs.name), lambda sentinel: sentinel.update(TarFileSets={"part_001": many}))
    refused(walc, theirs.name, "backup-fetch", workdir / "target", theirs.name, expect=0)


def header(name, size=0, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = size, kind
    return entry.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.thorough
def test_tar_parts_that_are_read_from_their_start(walc, archive, theirs, workdir):
    """As are WAL-G's, and our own in lzma."""
    walc, stem = walc.with_env(**KEY), theirs.part.removesuffix(".lzma")
    directory = header("/base", kind=tarfile.DIRTYPE)
    cases = [
        *without_content(),
        (".zst", zstd(directory * 2048) * 4096, "far more entries than the backup has"),
        (".zst", zstd(header("x", kind=tarfile.XGLTYPE) * 2048) * 4096, "4 MiB without an entry"),
        (".zst", zstd_bomb(header("x", GIB, tarfile.XHDTYPE), GIB), "extended header that is too large"),
        (".zst", zstd_bomb(header("/unlisted", 500 * GIB), GIB), "would expand to 500 GiB"),
    ]
    for extension, bomb in BOMBS.items():
        cases += [(extension, bomb(header("/PG_VERSION", 500 * GIB) + bytes(512), GIB), "would expand to 500 GiB"),
                  (extension, bomb(directory, GIB), "4 MiB without an entry")]
    archive.delete(theirs.part)
    for extension, stored, words in cases:
        archive.put(stem + extension, stored)
        said = refused(walc, words, "backup-fetch", workdir / "target", theirs.name).stderr
        assert stem + extension in said
        assert not (workdir / "target/PG_VERSION").exists()
        archive.delete(stem + extension)


def test_what_no_backup_can_hold(walc, primary, archive):
    def push(words, *arguments):
        refused(walc, words, "backup-push", *arguments, on=primary)
        assert not archive.list(BACKUPS)

    (large := primary.data / "large").touch()
    os.truncate(large, TIB + 1)
    push('"large" has 1.0 TiB, and the limit for one file is 1 TiB', primary.data)
    large.unlink()

    (settings := primary.data.with_name("settings")).write_text(f"add-user-data = [{'1,' * 70_000}1]\n")
    push("longer than the limit of 128 KiB", primary.data, "--config", settings)
    push("nested too deeply", primary.data, "--add-user-data", "[" * 2048 + "]" * 2048)

    # Deeper than any path can name, so it is built and taken apart from the top.
    deep, spare = primary.data / "d", primary.data / "spare"
    deep.mkdir()
    for _ in range(2100):
        spare.mkdir()
        deep.rename(spare / "d")
        spare.rename(deep)
    try:
        push("File name too long", primary.data)
    finally:
        while (deep / "d").exists():
            (deep / "d").rename(spare)
            deep.rmdir()
            spare.rename(deep)


@on_s3
def test_a_slow_store_holds_a_job_back_instead_of_filling_its_memory(walc, primary, archive, workdir):
    ballast = os.urandom(MIB) * MOST_MIB
    (primary.data / "ballast").write_bytes(ballast)
    with FaultProxy(archive.minio) as proxy:
        # The store takes no part for a while, and later sends all but one range at once.
        rules = [proxy.on("PUT", "partNumber=", delay(1.5), times=4),
                 proxy.on("GET", "tar_partitions/part_001", delay(1), times=1)]
        slow = walc.using(archive.via(proxy.endpoint)).with_env(WALC_MEMORY="32MB")
        refused(slow, "is complete", "backup-push", primary.data, on=primary, expect=0)
        refused(slow, "Fetched", "backup-fetch", workdir / "target", "LATEST", expect=0)
    assert all(rule.hits for rule in rules) and (workdir / "target/ballast").read_bytes() == ballast
