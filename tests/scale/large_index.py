"""A backup of terabytes: a real one, written anew with a great many files of zeros in one of its databases."""

import functools
import io
import os
import struct
import tarfile

from support.archive import unzstd
from support.backups import PAGE, add_rows, back_up, edit_json, sentinel_key
from support.indexes import Root, listed, part_summary, text, xxh3, zstd
from support.outlines import Outline, list_section
from support.ports import free_port

MIB, GIB = 1 << 20, 1 << 30
FIRST_FILE = 900_000_000
LAYOUT_SECONDS = 5


@functools.lru_cache(4)
def _framed(content, repeats, seed):
    """The stored bytes, the index's entry for each frame, and the pages' hashes."""
    stored, frames = [], []
    for start in range(0, len(content), MIB):
        piece = content[start:start + MIB]
        piece += bytes(-len(piece) % tarfile.BLOCKSIZE)
        stored.append(zstd(piece))
        frames.append(struct.pack("<II", len(stored[-1]), len(piece)))
    hashes = [struct.pack("<Q", xxh3(content[at:at + PAGE], seed)) for at in range(0, len(content), PAGE)]
    return b"".join(stored) * repeats, frames * repeats, b"".join(hashes) * repeats


def _add_part(root, files):
    """Each file is (its tar entry, content, how often that is repeated)."""
    name = f"part_{len(root.data_parts) + 1:03}"
    stored, frames, entries, hashes, offset = [], [], [], [], 0
    for entry, content, repeats in files:
        header = entry.tobuf(tarfile.USTAR_FORMAT)
        header_stored, body = zstd(header), _framed(content, repeats, root.seed)
        stored += [header_stored, body[0]]
        frames += [struct.pack("<II", len(header_stored), len(header)), *body[1]]
        hashes.append(body[2])
        offset += len(header)
        entries.append(bytes([entry.isfile()]) + text(entry.name.strip("/"))
                       + struct.pack("<IQQ", entry.mode, entry.size, offset))
        offset += entry.size + -entry.size % tarfile.BLOCKSIZE
    root.archive.put(f"{root.folder}tar_partitions/{name}.tar.zst", stored := b"".join(stored))
    seal = root.put_index(name, b"".join([b"WALCPART\1\0\0\0\0", listed(frames), listed(entries), *hashes]))
    file_bytes = sum(entry.size for entry, _, _ in files)
    root.data_parts.append(part_summary(name, files[0][0].name.strip("/"), len(stored), file_bytes, *seal))
    return len(stored)


def _name_part(root, entry):
    """The root's item for a part of one file, of which neither the part nor its index is stored."""
    name = f"part_{len(root.data_parts) + 1:03}"
    seal = entry.size // PAGE * 8, xxh3(name.encode())
    root.data_parts.append(part_summary(name, entry.name.strip("/"), entry.size // 3, entry.size, *seal))
    return entry.size // 3


def _inflate(archive, backup, paths, stores_parts=True):
    root, outline = Root(archive, backup), Outline(archive, backup)
    [listed_data, *listed_last], packed = outline.sections(), outline.packed()
    original = archive.get(f"{root.folder}tar_partitions/part_001.tar.zst")
    with tarfile.open(fileobj=io.BytesIO(unzstd(original))) as tar:
        real = [(entry, tar.extractfile(entry).read() if entry.isfile() else b"", 1) for entry in tar]
    root.data_parts, zeros = [], bytes(MIB)
    added = _add_part(root, [file for file in real if file[0].name < f"/{paths[0]}"]) - len(original)
    for path in paths:
        entry = tarfile.TarInfo(f"/{path}")
        entry.size, entry.mode = GIB, 0o600
        added += _add_part(root, [(entry, zeros, GIB // MIB)]) if stores_parts else _name_part(root, entry)
    added += _add_part(root, [file for file in real if file[0].name > f"/{paths[-1]}"])
    root.seal()
    sections = [[entry for entry in listed_data if entry[0] < paths[0]], *([(path, 0, 0o600, GIB)] for path in paths),
                [entry for entry in listed_data if entry[0] > paths[-1]], *listed_last]
    outline.put("files", b"".join(map(list_section, sections)))
    outline.put_packed(packed)
    outline.remove("hot")

    def enlarge(sentinel):
        sentinel["CompressedSize"] += added
        for field in ("UncompressedSize", "DataCatalogSize"):
            sentinel[field] += len(paths) * GIB

    edit_json(archive, sentinel_key(backup), enlarge)


def _back_up_small_cluster(trial):
    """Return it, its backup, and the paths of the files that are to be added."""
    cluster = add_rows(trial.new_cluster().archive_with(trial.walc).start())
    cluster.sql("CREATE DATABASE large")
    folder = f"base/{cluster.value('SELECT max(oid) FROM pg_database')}"
    return cluster, back_up(trial.walc, cluster), [f"{folder}/{FIRST_FILE + number}" for number in range(trial.size)]


def index(trial):
    cluster, full, paths = _back_up_small_cluster(trial)
    _inflate(trial.archive, full, paths)
    for path in paths:
        (cluster.data / path).touch(0o600)
        os.truncate(cluster.data / path, GIB)

    # Both this and the restore go through the hash or the place of every page.
    add_rows(cluster)
    incremental = trial.measure("incremental", "backup-push", cluster.data, "--incremental=wal", on=cluster)
    assert incremental["parent"] == full and incremental["size"] > trial.size * GIB and incremental["read"] < GIB
    cluster.archive_wal()
    expected = cluster.sql("SELECT * FROM t ORDER BY id")
    cluster.stop()

    restored = trial.path / "restored"
    planned = trial.measure("planning", "restore", restored, "--dry-run", "--ignore-space")
    assert planned["backup_name"] == incremental["backup_name"]
    assert trial.measure("verify --quick", "verify", "--quick")["backups"] == 2
    trial.measure("restore of the small database", "restore", restored, "--only-database=postgres")
    assert all((restored / path).stat().st_size == GIB for path in paths)
    assert trial.start_restored(restored).sql("SELECT * FROM t ORDER BY id") == expected


def thin(trial):
    """Of the added files, only the list and the root know. Reading their parts or indexes would fail."""
    cluster, full, paths = _back_up_small_cluster(trial)
    _inflate(trial.archive, full, paths, stores_parts=False)
    add_rows(cluster).archive_wal()
    expected = cluster.sql("SELECT * FROM t ORDER BY id")
    cluster.stop()

    restored = trial.path / "restored"
    options = "--thin", "--as-copy", "--pg-bin", cluster.postgres.bin, "--listen-port", free_port()
    trial.measure("planning", "restore", restored, "--dry-run", *options)
    laid_out = trial.measure("restore --instant --no-start", "restore", trial.path / "stopped", "--instant",
                             "--no-start", "--ignore-space", *options[1:])
    assert laid_out["data"] == "instant" and laid_out["seconds"] < LAYOUT_SECONDS, laid_out
    trial.measure("restore --thin", "restore", restored, *options)
    server = trial.clusters.adopt(restored, trial.walc.env)
    assert server.sql("SELECT * FROM t ORDER BY id") == expected
    assert all((restored / path).is_symlink() for path in paths)
    assert server.value(f"SELECT size FROM pg_stat_file('{paths[-1]}')") == GIB
    add_rows(server)
