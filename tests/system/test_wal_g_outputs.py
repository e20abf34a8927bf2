"""Side by side with stock WAL-G, the same commands print the same. WAL_G names the binary to try."""

import json
import os
import re

import pytest

from support.archive import wal_key
from support.backups import add_rows, back_up, backup_names, lose
from support.marks import on_both_stores
from support.numbered_rows import as_older_writer_left_it
from support.runner import Runner

WAL_G = os.environ.get("WAL_G")
pytestmark = [pytest.mark.may_skip, pytest.mark.skipif(not WAL_G, reason="WAL_G names no binary")]


@pytest.fixture
def wal_g(sandbox, archive):
    return Runner({**sandbox.env, **archive.wal_g_env}, sandbox.path, WAL_G)


def printed(tool, *arguments, **how):
    """Without the spaces that end WAL-G's lines, and with a file's time cut to the microsecond."""
    text = tool(*arguments, **how).stdout
    text = re.sub(r"(:\d\d\.\d{6})\d+", lambda time: time[1].rstrip("0").rstrip("."), text)
    if arguments[:2] == ("st", "ls"):
        # In a directory, WAL-G starts the names of nested folders with a slash.
        return [line.replace(" /", " ").split() for line in text.splitlines()]
    return text.rstrip("\n")


@pytest.fixture
def assert_same(wal_g, as_wal_g):
    def compare(*arguments, **how):
        assert printed(as_wal_g, *arguments, **how) == printed(wal_g, *arguments, **how), (arguments, how)

    return compare


@on_both_stores
def test_wal_show_wal_verify_and_st_ls(clusters, walc, archive, store, assert_same):
    def assert_all_same(*position, **how):
        for form in ([], ["--detailed-json"], ["--without-backups"], ["--detailed-json", "--without-backups"]):
            assert_same("wal-show", *form)
        for form in (["integrity"], ["timeline"], ["timeline", "integrity", "--json"]):
            assert_same("wal-verify", *form, *position, **how)
        for delayed, uploading in [(0, 1), (2, 1), (1, 2), (5, 3)]:
            env = {"WALG_INTEGRITY_MAX_DELAYED_WALS": delayed, "WALG_UPLOAD_CONCURRENCY": uploading}
            assert_same("wal-verify", "integrity", "--json", *position, env=env, **how)

    if store != "s3":
        archive.path.mkdir()
    assert_all_same("--timeline=1", "--lsn=0/1000028")
    old = clusters.new().archive_with(walc).start()
    first = [add_rows(old).archive_wal() for _ in range(2)]
    archive.delete(wal_key(first[0]))
    # Where a sender left a record, wal-verify goes by that rather than by WAL-G's counts.
    as_older_writer_left_it(archive)
    assert_all_same(on=add_rows(old))
    walc("backup-mark", back_up(walc, old))
    named = back_up(walc, add_rows(old), "--add-user-data", '{"a":[1]}')
    lose(add_rows(old))
    new = clusters.restore(walc)
    later = [add_rows(new).archive_wal() for _ in range(5)]
    back_up(walc, new, "--incremental")
    assert_all_same(on=add_rows(new))
    assert_same("wal-verify", "integrity", "--backup-name", named, on=new)
    new.stop()
    for segment in (later[1], later[2], later[4]):
        archive.delete(wal_key(segment))
    as_older_writer_left_it(archive)
    for segments_ahead in (1, 4, 30):
        assert_all_same("--timeline=2", f"--lsn=0/{int(later[4][-2:], 16) + segments_ahead:X}000028")
    assert_same("wal-verify", "timeline", "--json", "--timeline=1", "--lsn=0/3000000")
    for form in ([], ["wal_005"], ["basebackups_005"], ["absent"]):
        assert_same("st", "ls", *form)


def test_each_gets_what_the_other_puts(wal_g, as_wal_g, archive, workdir):
    archive.path.mkdir()
    (workdir / "file").write_bytes(content := os.urandom(50000))
    for number, (writer, reader) in enumerate([(wal_g, as_wal_g), (as_wal_g, wal_g)]):
        writer("st", "put", "file", f"dumps/{number}", env={"WALG_COMPRESSION_METHOD": "lz4"})
        reader("st", "get", f"dumps/{number}.lz4", f"back{number}")
        assert (workdir / f"back{number}").read_bytes() == content
    assert [sorted(row[-1] for row in printed(tool, "st", "ls", "-r")) for tool in (wal_g, as_wal_g)] == [
        ["dumps/0.lz4", "dumps/1.lz4", "name"]] * 2


def test_both_find_the_archive_that_a_file_names(bare_as_wal_g, sandbox, workdir):
    (workdir / "a b/prod").mkdir(parents=True)
    (workdir / "a b/prod/found").touch()
    root = workdir / "a b"
    for name, text in {
        "a.json": json.dumps({"walg_file_prefix": str(root), "WALG_STORAGE_PREFIX": "prod", "UNKNOWN": 1}),
        "a.yaml": f"WALE_FILE_PREFIX: /absent\r\nWALG_FILE_PREFIX: '{root}' # here\r\nWALG_STORAGE_PREFIX: prod/\r\n",
        "a.env": f'WALG_FILE_PREFIX=/absent\nBASE="{root}"\nexport WALG_FILE_PREFIX="${{BASE}}/$STAGE$UNSET" # here\n',
    }.items():
        (workdir / name).write_text(text, newline="")
        for tool in (bare_as_wal_g, Runner(sandbox.env, workdir, WAL_G)):
            tool("st", "check", "read", "found", "--config", name, env={"STAGE": "prod"})


def test_it_selects_by_our_user_data_and_restores_from_our_copy(cluster, clusters, walc, wal_g, new_archive, workdir):
    labelled = back_up(walc, add_rows(cluster), "--add-user-data", '{"n": 1}')
    back_up(walc, add_rows(cluster), "--incremental")
    expected, copy = lose(cluster), new_archive()
    walc("copy", "--to", copy.url)
    there = wal_g.with_env(**copy.wal_g_env)
    assert backup_names(there) == backup_names(walc)
    there("backup-fetch", workdir / "restored", "--target-user-data", '{"n":1}')
    assert labelled[5:] in (workdir / "restored/backup_label").read_text()
    restored = clusters.adopt(workdir / "restored").configure(archive_mode="off").recover_with(there)
    assert restored.fingerprint() == expected
