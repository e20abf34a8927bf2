"""The `st` commands, which reach objects by key."""

import json
import os
import resource
import signal

import pytest

from support.archive import unzstd
from support.backups import add_rows, back_up, backup_names
from support.fault_proxy import FaultProxy, error
from support.marks import on_both_stores, on_s3, on_versions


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


@on_both_stores
def test_patterns_match_step_by_step(walc, archive):
    for key in ["a/x1", "a/x2", "a/y", "a/xs/deep", "b/x1", "top", "wal_005/w", "basebackups_005/b"]:
        archive.put(key, key.encode() + b" ")
    assert walc("st", "cat", "-g", "?/x*").stdout == "a/x1 a/x2 b/x1 "
    lines = walc("st", "ls", "-g", "[ab]").stdout.splitlines()
    assert [line.split()[-1] for line in lines if line] == ["a/:", "name", "xs/", "x1", "x2", "y", "b/:", "name", "x1"]
    [_, line] = walc("st", "stat", "/a/x1").stdout.splitlines()
    assert line.split()[:2] + line.split()[6:] == ["obj", "5", "a/x1"]
    for words, complaint in [("stat a", "no object"), ("stat a/x", "no object"), ("rm -g c*", "nothing in"),
                             ("rm -g *", "delete everything"), ("rm -g */*", "delete everything"),
                             ("rm -g */", "delete everything"), ("rm a/*", "no object"),
                             ("ls -t absent", "no archive named")]:
        assert complaint in walc("st", *words.split(), expect=1).stderr
    walc("st", "rm", "--glob", "a/x*")
    assert archive.list() == ["a/y", "b/x1", "basebackups_005/b", "top", "wal_005/w"]


@on_s3
def test_versions_are_listed_and_removed_only_when_asked(walc, archive):
    def versions():
        lines = walc("st", "ls", "-r", "--all-versions").stdout.splitlines()[1:]
        return [(words[6], words[7], " ".join(words[8:])) for words in map(str.split, lines)]

    versioning = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
    archive.minio.request("PUT", f"/{archive.bucket}", {"versioning": ""}, versioning)
    for key, content in [("d/x", b"old"), ("d/x", b"new"), ("d/x2", b""), ("d2", b"")]:
        archive.put(key, content)
    walc("st", "rm", "d/x")
    deletion, new, old, *others = versions()
    assert [deletion[2], new[2], old[2]] == ["LATEST DELETE", "", ""] and len(others) == 2
    assert "no version" in walc("st", "rm", "d/x2", "--version-id", new[1], expect=1).stderr
    for version in [deletion, new]:
        walc("st", "rm", "d/x", "--version-id", version[1])
    assert archive.get("d/x") == b"old"
    walc("st", "rm", "d/x", "--all-versions")
    assert versions() == others
    walc("st", "rm", "d", "--all-versions")
    assert versions() == others[1:]


def test_copying_objects_changes_their_key_and_replaces_nothing(bare_walc, new_archive, workdir):
    old, new = new_archive(), new_archive()
    for name, archive in [("old", old), ("new", new)]:
        settings = {**archive.wal_g_env, "WALG_LIBSODIUM_KEY": name * 11}
        (workdir / f"{name}.json").write_text(json.dumps(settings))
    (workdir / "text").write_text("some text")
    for key in ["dumps/a", "dumps/b", "other"]:
        bare_walc("st", "put", "--config=old.json", "text", key)
    copy = ["st", "copy", "--from=old.json", "--to=new.json"]
    for _ in range(2):
        bare_walc(*copy, "-p", "dum", "-d", "-e")
    assert new.list() == ["dumps/a.zst", "dumps/b.zst"]
    assert bare_walc("st", "cat", "--config=new.json", "--decrypt", "--decompress", "dumps/a.zst").stdout == "some text"
    assert "different content" in bare_walc(*copy, expect=1).stderr and "other.zst" not in new
    bare_walc(*copy, "-p", "other")
    assert new.get("other.zst") == old.get("other.zst")
    old.put("basebackups_005/x", b"")
    assert "useless" in bare_walc(*copy, "-d", "-e", expect=1).stderr


@on_versions(18)
def test_a_transfer_loses_neither_wal_nor_a_backup(primary, clusters, walc, archive, new_archive, wal):
    full, incremental = back_up(walc, add_rows(primary)), back_up(walc, add_rows(primary), "--incremental")
    last = f"wal_005/{add_rows(primary).archive_wal()}.zst"
    expected = primary.fingerprint()
    primary.stop()
    spare, foreign = new_archive(), new_archive()
    spare.put("dumps/x", b"old")
    walc.using(foreign)("wal-push", wal.path(wal.names[0]), env={"WALC_WORKER": "off"})
    (alias := archive.path.with_name("alias")).symlink_to(archive.path)
    mirrored = walc.with_env(WALC_MIRRORS=f"spare={spare.url},foreign={foreign.url}")

    def transfer(*words, to="spare", **how):
        return mirrored("st", "transfer", *words, "--source=default", f"--target={to}", **how).stderr

    before = archive.sizes()
    assert "another cluster" in transfer("pg-wals", to="foreign", expect=1)
    assert "both" in transfer("pg-wals", "-o", to="default", expect=1)
    transfer("pg-wals", "-o", expect=1, env={"WALC_MIRRORS": f"spare={alias}"})
    assert "by itself" in transfer("files", "basebackups_005", expect=1)
    spare.put(last, archive.get(archive.list("wal_005/")[0]))
    transfer("pg-wals", "--overwrite", expect=1)
    assert archive.sizes() == before and spare.list("wal_005/") == [last]
    spare.delete(last)

    assert "also stays" in transfer("backups", "--max-backups=1")
    assert backup_names(walc) == [full, incremental] and backup_names(walc.using(spare)) == [full]
    transfer("backups", incremental)
    assert backup_names(walc) == [full]
    transfer("backups", "--overwrite", "--fail-fast")
    transfer("pg-wals", "--preserve", "--max-files=2")
    transfer("pg-wals", "--overwrite")
    assert archive.list("wal_005/") == archive.list("basebackups_005/") == []
    assert clusters.restore(walc.using(spare), "--as-copy").fingerprint() == expected

    archive.put("dumps/x", b"new")
    transfer("files", "dumps")
    assert mirrored("st", "cat", "dumps/x", "--target=all", expect=1).stdout == "newold"
    transfer("files", "dumps", "-o")
    assert spare.get("dumps/x") == b"new" and "dumps/x" not in archive
