"""Encrypted archives, and the codecs other than zstd."""

import base64

import pytest

from support.backups import BACKUPS, add_rows, back_up, lose
from support.marks import on_s3
from support.recovery import create_branch
from support.streaming import await_stored, start_receiver, streaming_primary
from support.wal_g import KEY

SECRET = "a-word-that-must-stay-secret"
RAW = bytes.fromhex(KEY["WALG_LIBSODIUM_KEY"])
OTHER = {"WALG_LIBSODIUM_KEY": "another key, with a comma and a line end\n", "WALG_LIBSODIUM_KEY_TRANSFORM": "none"}


def new_primary(clusters, walc):
    cluster = clusters.new(wal_segsize=1, autovacuum=False).archive_with(walc).start()
    cluster.sql(f'CREATE DATABASE "{SECRET}"')
    return add_rows(cluster, rows=20000)


@pytest.mark.parametrize("codec, key", [("zstd", KEY), ("lz4", {}), ("brotli", KEY), ("lzma", {}), ("none", KEY)])
def test_chains_restore_merge_and_verify(clusters, walc, archive, workdir, codec, key):
    walc = walc.with_env(WALG_COMPRESSION_METHOD=codec, **key)
    cluster = new_primary(clusters, walc)
    assert (f"with {codec}" in walc("check", on=cluster).stdout) == (codec != "zstd")
    full = back_up(walc, cluster)
    cluster.sql(f"UPDATE t SET body = '{SECRET}' WHERE id % 1000 = 0")
    link = back_up(walc, cluster, "--incremental=wal", "--validate")
    merged = walc("merge", link, "--scratch", workdir, "--json").json["backup_name"]
    expected = lose(cluster)
    for name in (link, merged):
        restored = clusters.restore(walc, "--backup", name, "--as-copy")
        assert restored.fingerprint() == expected
        restored.assert_intact()
    restored.stop()
    again = walc("backup-fetch", restored.data, merged, "--delta", "--json").json
    assert (again["downloaded"] < sum(archive.sizes(BACKUPS + merged).values()) / 2) == (codec != "lzma")

    if key:
        for name in archive.list():
            stored = archive.get(name)
            assert SECRET.encode() not in stored and not stored.startswith(b"\x28\xb5\x2f\xfd"), name
    [part] = archive.list(f"{BACKUPS}{full}/tar_partitions/part_001")
    sound = archive.get(part)
    for at in (15, len(sound) // 2, len(sound) - 1):
        archive.put(part, sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1:])
        assert part in walc("verify", full, expect=3).stdout


@on_s3
def test_a_missing_or_wrong_key_is_reported_as_such(clusters, walc, archive, workdir):
    cluster = new_primary(clusters, walc.with_env(**KEY))
    back_up(walc.with_env(**KEY), cluster)
    segment = cluster.switch_wal()
    cluster.archive_wal()
    cluster.stop()
    before = archive.sizes()
    (stray := workdir / "00000002.history").write_text("1\t0/3000000\tno recovery target specified\n")
    for keys, words in [({}, "no key is set"), (OTHER, "wrong key")]:
        for command, code in [
            (["wal-push", stray], 1),
            (["restore", workdir / "target"], 1),
            (["backup-fetch", workdir / "target", "LATEST"], 1),
            (["wal-fetch", segment, workdir / "fetched"], 200),
            (["wal-push", sorted(cluster.data.glob("pg_wal/" + "?" * 24))[0]], 1),
            (["verify"], 1),
            (["check", "--store-only"], 1),
        ]:
            said = walc.with_env(**keys)(*command, expect=code).stderr
            assert words in said and "another key, with" not in said, command
    assert archive.sizes() == before and not (workdir / "target").exists()

    (path := workdir / "key").write_bytes(base64.b64encode(RAW) + b"\r\n")
    walc("verify", "--libsodium-key-path", path, "--libsodium-key-transform", "base64")
    path.write_bytes(b"none:" + b"x" * 24)
    assert "it has 24 characters" in walc("verify", "--libsodium-read-keys-path", path, expect=1).stderr
    for text, transform, words in [("short", "none", "at least 25"), ("abc", "hex", "32 bytes in hex")]:
        bad = {"WALG_LIBSODIUM_KEY": text, "WALG_LIBSODIUM_KEY_TRANSFORM": transform}
        assert words in walc("verify", env=bad, expect=1).stderr


def test_encryption_is_turned_on_and_its_key_rotated(clusters, walc):
    cluster = new_primary(clusters, walc)
    rotated = walc.with_env(**OTHER, WALC_LIBSODIUM_READ_KEYS=f"hex:{RAW.hex()}")
    names = [back_up(walc, cluster)]
    for tool in (walc.with_env(**KEY), rotated):
        cluster.archive_wal()
        taken = tool("backup-push", "--incremental", "--json", on=add_rows(cluster.archive_with(tool))).json
        assert taken["method"] == "full" and "key" in taken["reason"]
        names.append(taken["backup_name"])
    expected = lose(cluster)
    rotated("verify")
    assert clusters.restore(rotated, "--backup", names[0], "--as-copy").fingerprint() == expected

    refusal = walc.with_env(**OTHER)("verify", expect=1).stderr
    assert names[1] in refusal and "wrong key" in refusal
    branch = add_rows(create_branch(walc.with_env(**OTHER), clusters, "side"))
    branch.archive_wal()
    restored = clusters.restore(walc.with_env(**OTHER), "--branch", "side", "--as-copy")
    assert restored.fingerprint() == branch.fingerprint()


def test_tails_are_encrypted(clusters, walc, archive):
    walc = walc.with_env(WALG_COMPRESSION_METHOD="lz4", **KEY)
    primary = streaming_primary(clusters)
    receiver = start_receiver(walc, primary)
    back_up(walc, primary, "--with-wal")
    primary.sql(f"CREATE TABLE last AS SELECT '{SECRET}' AS word")
    await_stored(primary, receiver)
    expected = primary.fingerprint()
    receiver.kill()
    primary.destroy()
    tails = [archive.get(key) for key in archive.list("wal-c/tails/")]
    assert tails and not any(b"WALCTAIL" in tail or tail.startswith(b"\x28\xb5\x2f\xfd") for tail in tails)
    walc("verify")
    assert clusters.restore(walc).fingerprint() == expected
