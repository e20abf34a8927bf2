"""Restores onto a real disk, where large files pass the page cache by."""

import ctypes
import mmap
import os

import pytest

from support.backups import FIRST_PART, PAGE, Gate, add_rows, back_up, file_of, lose
from support.marks import on_s3
from support.processes import run
from support.sandbox import DISK, Sandbox
from support.waiting import wait_until

MIB = 1 << 20


@pytest.fixture
def disk():
    if run("findmnt", "--noheadings", "--output=FSTYPE", "--target", DISK).stdout.split()[-1] not in ("ext4", "xfs"):
        pytest.skip(f"{DISK} is on neither ext4 nor XFS")
    with Sandbox(DISK) as sandbox:
        yield sandbox.path


def is_cached(path):
    """Even in part."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as view:
        pages = (ctypes.c_ubyte * -(-len(view) // mmap.PAGESIZE))()
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(view)))
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(view)), pages) == 0
    return any(page & 1 for page in pages)


def add_files(cluster):
    """Of sizes about the limits of a direct write, between small ones that shift them within their frames."""
    folder = cluster.data / "files"
    folder.mkdir()
    sizes = {"least": 4 * MIB, "half_page": 4 * MIB + PAGE // 2, "odd": 5 * MIB + 1, "small": 4 * MIB - PAGE}
    for name, size in sizes.items():
        (folder / name).write_bytes(os.urandom(size))
        (folder / f"{name}.note").write_text(name)
    return folder


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_large_files_come_back_equal_and_uncached(cluster, walc, disk, codec):
    folder = add_files(cluster)
    walc("backup-fetch", disk / "data", back_up(walc, cluster, f"--compression={codec}"))
    uncached = {path.name for path in (disk / "data/files").iterdir() if not is_cached(path)}
    assert uncached == {"least", "half_page"}
    run("diff", "-r", folder, disk / "data/files")


def test_a_chain_recovers_on_a_disk(cluster, clusters, walc, disk):
    back_up(walc, add_rows(add_rows(cluster, "still", 100_000), "changing", 100_000))
    cluster.sql("UPDATE changing SET body = 'new' WHERE id % 1000 = 0")
    back_up(walc, add_rows(cluster, "late", 100_000), "--incremental")
    late = file_of(cluster, "late").relative_to(cluster.data)
    expected = lose(add_rows(cluster, "late"))

    walc("restore", disk / "data")
    assert not is_cached(disk / "data" / late)
    restored = clusters.adopt(disk / "data").start()
    restored.wait_for_promotion()
    assert restored.fingerprint() == expected
    restored.stop()


@on_s3
def test_reserved_space_is_not_taken_for_data_after_a_crash(cluster, walc, archive, disk):
    folder, large = cluster.data / "files", disk / "data/files/large"
    folder.mkdir()
    (folder / "large").write_bytes(content := os.urandom(MIB) * 64)
    name = back_up(walc, cluster)
    with Gate(walc, archive, "GET", FIRST_PART + r"\.tar", nth=25, times=1) as gate:
        job = gate.reached_by(gate.walc.start("backup-fetch", disk / "data", name))
        wait_until(lambda: large.exists() and large.stat().st_size == len(content), "the space to be reserved")
        job.kill()
    assert large.read_bytes() != content

    walc("backup-fetch", disk / "data", name)
    assert large.read_bytes() == content
