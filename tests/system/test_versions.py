"""On a version of PostgreSQL that wal-c does not know, archiving fails at once and says why."""

import struct

import pytest

from support.hooks import PAGE, Node, archived_names, history_line, start_of
from support.installations import altered_server

KNOWN = "knows only PostgreSQL 13 to 19"


def with_magic(segment, magic):
    """No checksum covers a page's header, so the records stay sound."""
    pages = [segment[at:at + PAGE] for at in range(0, len(segment), PAGE)]
    return b"".join(struct.pack("<H", magic) + page[2:] if page[:2] == segment[:2] else page for page in pages)


@pytest.mark.parametrize("worker", ["on", "off"])
def test_the_first_segment_of_an_unknown_format_is_refused(walc, wal, archive, worker):
    node, name = Node(walc.with_env(WALC_WORKER=worker), wal), wal.names[0]
    # Those of PostgreSQL 12, of a beta of 19, and of a later version.
    for magic in (0xD101, 0xD121, 0xD130):
        for file in (name, name + ".partial"):
            stderr = node.push(file, with_magic(wal.read(name), magic), expect=1).stderr
            assert f"format {magic:04X}" in stderr and KNOWN in stderr
    assert archive.list("") == []
    node.push(name, wal.read(name))
    assert archived_names(archive) == [name]


def test_no_segment_is_taken_from_a_cluster_whose_history_files_would_be_refused(walc, wal, archive):
    node, name = Node(walc, wal), wal.names[0]
    with open(node.data / "global/pg_control", "r+b") as control:
        control.seek(8)
        control.write(struct.pack("<I", 2000))
    files = {name: wal.read(name), name + ".partial": wal.read(name), name + ".00000028.backup": b"START WAL\n",
             "00000002.history": history_line(1, start_of(wal.read(name)))}
    for file, content in files.items():
        stderr = node.push(file, content, expect=1).stderr
        assert "pg_control has format 2000" in stderr and KNOWN in stderr
    assert archive.list("") == []


def test_check_init_and_a_backup_name_an_unknown_major_version(walc, clusters, postgres, workdir):
    cluster = clusters.new("future").start()
    version = cluster.value("SHOW server_version").encode()
    cluster.stop()
    cluster.postgres = altered_server(postgres, workdir / "altered", version + b"\0", b"99" + version[2:] + b"\0")
    for file in cluster.data.rglob("PG_VERSION"):
        file.write_text("99\n")
    cluster.start()
    for command in ("check", "init", "backup-push"):
        result = walc(command, "-D", cluster.data, expect=1)
        assert "the server is PostgreSQL 99, and this wal-c " + KNOWN in result.stderr
