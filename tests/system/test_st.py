"""The `st` commands, which reach objects by key."""

import os
import resource
import signal

import pytest

from support.archive import unzstd
from support.fault_proxy import FaultProxy, error
from support.marks import on_both_stores, on_s3


def names(walc, *arguments):
    header, *lines = walc("st", "ls", *arguments).stdout.splitlines()
    assert header.split() == ["type", "size", "last", "modified", "name"]
    return [(line.split()[0], line.split(maxsplit=6)[6]) for line in lines]


@on_both_stores
def test_objects_go_in_and_come_out(walc, archive, workdir):
    large, small = os.urandom(17 << 20), b"some text\n" * 100
    (workdir / "large").write_bytes(large)
    (workdir / "small").write_bytes(small)
    walc("st", "check", "write")
    walc("st", "put", "large", "/dumps/a b")
    with open(workdir / "small") as stdin:
        walc("st", "put", "-s", "--no-compress", "dumps-2", stdin=stdin)
    assert archive.list() == ["dumps-2", "dumps/a b.zst"] and unzstd(archive.get("dumps/a b.zst")) == large
    assert names(walc)[0] == ("dir", "dumps/") and names(walc)[-1] == ("obj", "dumps-2")
    assert names(walc, "dumps") == [("obj", "a b.zst")] and len(names(walc, "-r")) == 2
    walc("st", "check", "read", "dumps-2", "dumps/a b.zst")

    walc("st", "get", "dumps/a b.zst", "back")
    walc("st", "get", "dumps/a b.zst", ".", "--no-decompress")
    assert (workdir / "back").read_bytes() == large == unzstd((workdir / "a b.zst").read_bytes())
    walc("st", "put", "-f", "small", "dumps/a b")
    for what in (["dumps/a b.zst", "--decompress"], ["dumps-2"]):
        assert walc("st", "cat", *what).stdout == small.decode()

    before = archive.sizes(), sorted(os.listdir(workdir))
    for words, complaint in [
        ("put large dumps-2 --no-compress", "--force"),
        ("put -f . dumps-2 --no-compress", "directory"),
        ("put small ../outside", '".."'),
        ("put small", "either"),
        ("get dumps-2 back", "exists already"),
        ("get absent new", "absent"),
        ("check read dumps-2 absent", "lacks absent"),
        ("rm dump", "no object or folder"),
        ("rm /", "delete everything"),
        ("check", "st check read"),
    ]:
        assert complaint in walc("st", *words.split(), expect=1).stderr, words
    assert (archive.sizes(), sorted(os.listdir(workdir))) == before
    archive.put("dumps/cut.zst", archive.get("dumps/a b.zst")[:-3])
    walc("st", "get", "dumps/cut.zst", "new", expect=1)
    assert not (workdir / "new").exists()
    walc("st", "rm", "dumps")
    assert archive.list() == ["dumps-2"]
    walc("st", "rm", "dumps-2")
    assert archive.list() == []


@on_s3
@pytest.mark.parametrize("size, method, pattern", [
    (1000, "PUT", "kept"), (9 << 20, "PUT", "partNumber=2"), (9 << 20, "POST", "uploadId"),
], ids=["whole", "last part", "commit"])
def test_a_failed_replacement_keeps_the_old_object(walc, archive, minio, workdir, size, method, pattern):
    (workdir / "new").write_bytes(os.urandom(size))
    archive.put("kept", b"old")
    with FaultProxy(minio) as proxy:
        remote = walc.using(archive.via(proxy.endpoint))
        refusal = proxy.on(method, pattern, error(403, "AccessDenied"))
        remote("st", "put", "--force", "--no-compress", "new", "kept", expect=1)
        assert refusal.hits and archive.get("kept") == b"old"
        proxy.clear()
        remote("st", "put", "--force", "--no-compress", "new", "kept")
        assert archive.get("kept") == (workdir / "new").read_bytes()


@pytest.mark.parametrize("size", [1000, 9 << 20])
def test_a_directory_keeps_the_old_object_until_the_new_one_is_whole(walc, archive, workdir, size):
    def with_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, size - 1))

    (workdir / "new").write_bytes(os.urandom(size))
    archive.put("kept", b"old")
    walc("st", "put", "--force", "--no-compress", "new", "kept", preexec_fn=with_little_room, expect=1)
    assert archive.get("kept") == b"old"
    walc("st", "put", "--force", "--no-compress", "new", "kept")
    assert archive.get("kept") == (workdir / "new").read_bytes()


def test_a_key_encrypts_what_is_put(walc, archive, wal, workdir):
    keyed = walc.with_env(WALG_LIBSODIUM_KEY="k" * 32)
    (workdir / "file").write_text("private")
    keyed("st", "put", "file", "both")
    keyed("st", "put", "file", "open", "--no-encrypt")
    keyed("st", "put", "file", "bare", "--no-compress")
    assert b"private" not in archive.get("both.zst") + archive.get("bare")
    assert unzstd(archive.get("open.zst")) == b"private"
    for key in ("both.zst", "open.zst", "bare"):
        assert keyed("st", "cat", key, "--decrypt", "--decompress").stdout == "private"
    assert "no key is set" in walc("st", "get", "both.zst", "new", expect=1).stderr
    keyed("st", "get", "both.zst", "raw", "--no-decrypt", "--no-decompress")
    assert (workdir / "raw").read_bytes() == archive.get("both.zst")
    keyed("wal-push", wal.path(wal.names[0]))
    assert "no key is set" in walc("st", "put", "file", "forgotten", expect=1).stderr
    assert "forgotten.zst" not in archive
