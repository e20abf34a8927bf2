"""Mirrors with OpenPGP and KMS, and which key each archive is written with."""

import json

import pytest

from support.archive import wal_key
from support.backups import back_up
from support.findings import flip, known_damage
from support.hooks import Node, history_line, record_starts
from support.kms import Kms, refusal
from support.mirroring import (
    KEY, OTHER_KEY, add_mirror, alone, await_keepers, await_level, backups, new_mirror, restored_rows, segments,
    settings_file, unmounted,
)
from support.numbered_rows import begin, put
from support.pgp import gnupg_in
from support.streaming import TAILS, await_stored, start_receiver, streaming_primary
from support.waiting import wait_until


@pytest.fixture
def key(session_sandbox):
    return gnupg_in(session_sandbox).key()


@pytest.fixture
def mirror(workdir):
    return new_mirror(workdir)


def is_plain(archive, name):
    return archive.get(wal_key(name)).startswith(b"\x28\xb5\x2f\xfd")


def fill_by_hand(walc, file):
    """No keeper runs beside the test, since the note of this comparison is fresh."""
    walc("policy", "--mirrors", file)
    walc("copy", "--catch-up")


def test_wal_that_is_encrypted_anew_can_be_pushed_again(walc, key, archive, mirror, workdir, wal):
    walc = walc.with_env(WALG_LIBSODIUM_KEY=KEY, WALC_WORKER="off")
    node, content = Node(walc, wal), wal.read(wal.names[2])
    files = {wal.names[0]: None, wal.names[1]: None, "00000002.history": history_line(1, 0x3000000),
             wal.names[2] + ".partial": content[:record_starts(content)[2]].ljust(len(content), b"\0")}
    for name, content in files.items():
        node.push(name, content)
    fill_by_hand(walc, settings_file(workdir, "vault", mirror, WALG_PGP_KEY_PATH=key.public))
    for name in files:
        assert "WARNING" not in node.push(name).stderr and not is_plain(mirror, name)

    blind = alone(walc, mirror).with_env(**key.public_env)
    reader = blind.with_env(**key.env)
    assert blind("wal-show").stdout == reader("wal-show").stdout
    assert mirror.get(wal_key(wal.names[0])).count(b"WALCSENT") == 1, "the stamp is in the note"
    blind("st", "put", wal.path(wal.names[3]), f"wal_005/{wal.names[3]}")
    blind("wal-push", wal.path(wal.names[3]))
    (workdir / "short").write_bytes(wal.read(wal.names[4])[:-8192])
    misplaced = wal.path(wal.names[3])
    for name, path, words in [(wal.names[4], "short", "secret key"), (wal.names[5], misplaced, "different")]:
        blind("st", "put", path, f"wal_005/{name}")
        assert words in blind("wal-push", wal.path(name), expect=1).stderr


def test_wal_that_st_copy_encrypts_can_be_pushed_again(walc, bare_walc, key, archive, mirror, workdir, wal):
    walc = walc.with_env(WALC_WORKER="off")
    walc("wal-push", wal.path(wal.names[0]))
    old = settings_file(workdir, "old", archive)
    new = settings_file(workdir, "new", mirror, WALG_PGP_KEY_PATH=key.public)
    bare_walc("st", "copy", "--from", old, "--to", new, "-p", "wal_005/", "-e")
    assert not is_plain(mirror, wal.names[0])
    walc.using(mirror).with_env(**key.public_env)("wal-push", wal.path(wal.names[0]))


def test_a_mirrors_file_never_means_plain_text_and_its_own_key_counts(walc, key, archive, workdir, wal):
    (own := workdir / "own.key").write_text(OTHER_KEY)
    (first := workdir / "first.key").write_text(KEY)
    walc = walc.with_env(WALC_WORKER="off")
    by_flag = ["--libsodium-key-path", first]
    walc("wal-push", *by_flag, wal.path(wal.names[0]))
    for number, (settings, how, env, opens_with) in enumerate([
        ({"libsodium-read-keys-path": own}, by_flag, {}, KEY),
        ({"libsodium-key-transform": "hex"}, by_flag, {}, KEY),
        ({"libsodium-key-path": own}, [], {"WALG_LIBSODIUM_KEY": KEY}, OTHER_KEY),
        ({"libsodium-key-path": own}, by_flag, key.public_env, OTHER_KEY),
    ], 1):
        mirror, name = new_mirror(workdir, f"mirror{number}"), wal.names[number]
        walc("policy", *how, "--mirrors", settings_file(workdir, f"dr{number}", mirror, **settings), env=env)
        walc("wal-push", *how, wal.path(name), env=env)
        assert not is_plain(mirror, name)
        reader = alone(walc, mirror).with_env(WALG_LIBSODIUM_KEY=opens_with)
        assert Node(reader, wal, f"node{number}", empty=True).fetch(name) == wal.read(name)
        walc("policy", *how, "--mirrors", "none", env=env)


def test_half_of_a_keys_settings_stores_nothing(walc, key, archive, mirror, wal):
    spare = json.dumps({"spare": {"WALG_FILE_PREFIX": str(mirror.path), "WALG_PGP_KEY_PATH": str(key.public)}})
    secret = key.secret.read_text()
    for env, words in [
        ({"WALG_PGP_KEY": "", "WALG_PGP_KEY_PASSPHRASE": "hunter2"}, "no such key is set"),
        ({"WALG_CSE_KMS_ID": "", "WALG_CSE_KMS_REGION": "eu-north-1"}, "no such key is set"),
        ({"WALG_FAILOVER_STORAGES": spare}, "would encrypt nothing"),
        ({"WALG_PGP_KEY_PATH": secret}, "is a key itself"),
    ]:
        said = walc("wal-push", wal.path(wal.names[0]), env=env, expect=1).stderr
        assert words in said and secret.split()[7] not in said and archive.list() == []


def test_what_cannot_be_decrypted_holds_up_nothing_else(walc, key, archive, mirror, workdir, wal):
    walc = walc.with_env(WALG_LIBSODIUM_KEY=KEY, WALC_WORKER="off")
    file = settings_file(workdir, "vault", mirror, WALG_PGP_KEY_PATH=key.public)
    walc("wal-push", wal.path(wal.names[0]))
    fill_by_hand(walc, file)
    walc("wal-push", "--config", file, wal.path(wal.names[1]), env={**mirror.env, "WALC_MIRRORS": "none"})
    alone(walc, archive)("wal-push", wal.path(wal.names[2]))
    assert "--catch-up` where" in walc("copy", "--catch-up", expect=None).stderr
    assert segments(mirror) == set(wal.names[:3]) and wal.names[1] not in segments(archive)
    settings_file(workdir, "vault", mirror, **key.env)
    walc("copy", "--catch-up")
    assert segments(archive) == segments(mirror) and not known_damage(mirror)


@pytest.mark.thorough
def test_a_node_with_only_the_public_key_keeps_both_whole(clusters, walc, key, archive, mirror, workdir, sandbox):
    (local := workdir / "local.key").write_text("0123456789abcdef" * 4)
    blind, reader = walc.with_env(**key.public_env, WALC_LOCAL_KEY_PATH=local), walc.with_env(**key.env)
    primary = clusters.new("primary", wal_segsize=1, autovacuum=False).archive_with(blind).start()
    full = begin(blind, primary)
    add_mirror(blind, primary, mirror.url)
    primary.archive_wal()
    await_level(archive, mirror)
    for number, down in enumerate((mirror, archive), 1):
        await_keepers(sandbox)
        with unmounted(down):
            put(primary, number)
            assert "_D_" in back_up(blind, primary, "--incremental")
        await_level(archive, mirror)
    await_keepers(sandbox)

    # What is mended on another host still opens with the local key.
    flip(archive, archive.list(f"basebackups_005/{full}/index/part_")[0])
    reader("verify", "--repair")
    put(primary, 3)
    assert "_D_" in back_up(blind, primary, "--incremental")
    blind("check", on=primary)
    for each in (archive, mirror):
        assert not known_damage(each)
        alone(reader, each)("verify")
        assert restored_rows(clusters, alone(reader, each)) == [1, 2, 3]


@pytest.mark.thorough
@pytest.mark.parametrize("vault", ["public key", "kms"])
def test_a_mirror_with_another_kind_of_key(clusters, walc, key, archive, mirror, workdir, sandbox, vault):
    with Kms() as kms:
        writing, reading = (kms.env, kms.env) if vault == "kms" else ({"WALG_PGP_KEY_PATH": key.public}, key.env)
        walc = walc.with_env(WALG_LIBSODIUM_KEY=KEY)
        primary = streaming_primary(clusters)
        receiver = start_receiver(walc, primary, "--synchronous")
        begin(walc, primary)
        primary.sql("INSERT INTO numbers VALUES (1)")
        await_stored(primary, receiver)
        fill_by_hand(walc, settings_file(workdir, "vault", mirror, **writing))
        assert mirror.list(TAILS)
        receiver.kill()
        # This resumes from the tails that were copied.
        own = alone(walc, mirror).with_env(WALG_LIBSODIUM_KEY=None)
        receiver = start_receiver(own.with_env(**writing), primary, "--synchronous")
        await_stored(primary, receiver)
        assert "WARNING" not in receiver.stderr
        receiver.kill()

        receiver = start_receiver(walc, primary, "--synchronous")
        name = back_up(walc, primary, "--incremental")
        assert "_D_" in name and name in backups(mirror)
        primary.sql("INSERT INTO numbers VALUES (2)")
        await_stored(primary, receiver)
        receiver.kill()
        primary.kill()
        assert "WARNING" not in own.with_env(**reading)("verify").stderr
        assert restored_rows(clusters, own.with_env(**reading)) == [1, 2]


@pytest.mark.thorough
def test_commits_do_not_wait_for_a_mirrors_kms(clusters, walc, archive, mirror, workdir):
    with Kms() as kms:
        primary = streaming_primary(clusters)
        receiver = start_receiver(walc, primary, "--synchronous")
        begin(walc, primary)
        fill_by_hand(walc, settings_file(workdir, "dr", mirror, **kms.env))
        receiver.kill()
        kms.refusals["Encrypt"] = refusal("KMSInternalException", 500)
        receiver = start_receiver(walc, primary, "--synchronous")
        for number in range(3):
            primary.sql(f"INSERT INTO numbers VALUES ({number})")
            await_stored(primary, receiver)
        name = primary.switch_wal()
        wait_until(lambda: name in segments(archive))
        kms.refusals = {}
        wait_until(lambda: name in segments(mirror), "the catching up")
        receiver.kill()
