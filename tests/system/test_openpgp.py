"""Archives that are encrypted with OpenPGP, against GnuPG and the real WAL-G."""

import pytest

from support.archive import unzstd, wal_key
from support.backups import BACKUPS, add_rows, back_up, backup_names, lose
from support.findings import first_part, flip, known_damage
from support.hooks import Node, zstd
from support.pgp import KINDS, PASSPHRASE, gnupg_in
from support.wal_g import KEY, needs_wal_g, wal_g_for


@pytest.fixture
def gpg(session_sandbox):
    return gnupg_in(session_sandbox)


@pytest.fixture
def node(walc, wal):
    return Node(walc.with_env(WALC_WORKER="off"), wal)


def new_primary(clusters, tool):
    return add_rows(clusters.new(wal_segsize=1, autovacuum=False).archive_with(tool).start(), rows=20000)


def store_with_gpg(gpg, archive, workdir, name, content, *options):
    (plain := workdir / "plain").write_bytes(zstd(content))
    gpg("--output", workdir / "encrypted", *options, "--encrypt", plain)
    archive.put(wal_key(name), (workdir / "encrypted").read_bytes())


@pytest.mark.parametrize("kind", KINDS)
def test_gnupg_and_wal_c_read_each_other(gpg, node, wal, archive, workdir, kind):
    key = gpg.key(kind)
    ours, theirs = wal.names[:2]
    node.push(ours, env=key.public_env)
    said = gpg("--output", workdir / "decrypted", "--decrypt", archive.path / wal_key(ours)).stderr
    assert unzstd((workdir / "decrypted").read_bytes()) == wal.read(ours) and "WARNING" not in said
    store_with_gpg(gpg, archive, workdir, theirs, wal.read(theirs), "--recipient", key.fingerprint)
    for name in (ours, theirs):
        assert node.fetch(name, env=key.env) == wal.read(name)


def test_what_else_gnupg_can_write(gpg, node, wal, archive, workdir):
    key, other, name = gpg.key(), gpg.key("rsa"), wal.names[0]
    to = ["--recipient", key.fingerprint]
    for options in [
        [*to, "--compress-algo=none", "--cipher-algo=AES192"],
        [*to, "--compress-algo=zip", "--sign", "--local-user", key.fingerprint],
        ["--recipient", other.fingerprint, *to, "--compress-algo=zlib"],
        ["--hidden-recipient", key.fingerprint],
    ]:
        store_with_gpg(gpg, archive, workdir, name, wal.read(name), *options)
        assert node.fetch(name, env=key.env) == wal.read(name)
    for options, words in [
        (["--rfc2440", "--cipher-algo=AES"], "no check of integrity"),
        (["--cipher-algo=CAMELLIA128"], "only AES"),
        (["--compress-algo=bzip2"], "bzip2"),
    ]:
        store_with_gpg(gpg, archive, workdir, name, wal.read(name), *to, *options)
        assert words in node.fail_to_fetch(name, env=key.env, expect=200)


def test_a_wrong_or_missing_key_is_named(gpg, node, wal, archive, workdir):
    key, other, name = gpg.key(), gpg.key("rsa"), wal.names[0]
    escaped = {"WALG_PGP_KEY": key.secret.read_text().replace("\n", "\\n"), "WALG_PGP_KEY_PASSPHRASE": PASSPHRASE}
    node.push(name, env=escaped)
    assert node.fetch(name, env={**escaped, "WALE_GPG_KEY_ID": "outranked"}) == wal.read(name)
    (workdir / "junk").write_text("hunter2")
    for env, words, may_write in [
        ({}, "no such key is set", False),
        (KEY, "no such key is set", False),
        (other.env, "wrong key", False),
        ({"WALG_PGP_KEY_PATH": workdir / "junk"}, "no OpenPGP key", False),
        ({"WALG_PGP_KEY_PATH": workdir / "absent"}, "key file", False),
        (key.public_env, "only the public", True),
        ({**key.env, "WALG_PGP_KEY_PASSPHRASE": None}, "no passphrase is set", True),
        ({**key.env, "WALG_PGP_KEY_PASSPHRASE": "hunter2"}, "passphrase of the OpenPGP key is wrong", True),
    ]:
        said = node.fail_to_fetch(name, env=env, expect=200) + node.walc("verify", env=env, expect=1).stderr
        assert said.count(words) >= 2 and "hunter2" not in said, said
        assert may_write or words in node.push(wal.names[1], env=env, expect=1).stderr
    assert archive.list("wal_005/") == [wal_key(name)] and not known_damage(archive)


def test_any_of_several_keys_reads(gpg, node, wal, workdir):
    first, second = gpg.key(), gpg.key("rsa")
    (both := workdir / "both").write_text(first.public.read_text() + second.public.read_text())
    node.push(wal.names[0], env={"WALG_PGP_KEY_PATH": both})
    for key in (first, second):
        assert node.fetch(wal.names[0], env=key.env) == wal.read(wal.names[0])
        node.walc("st", "put", both, f"by-{key.fingerprint}", env=key.env)


def test_an_expired_key_still_archives_and_a_revoked_one_only_reads(gpg, node, wal):
    past = ("--faked-system-time=20200101T000000",)
    key = gpg.new_key(name=f"old {node.data}", passphrase="", expires="1y", options=past)
    assert "has expired" in node.push(wal.names[0], env=key.public_env).stderr
    revocation = gpg.home / f"openpgp-revocs.d/{key.fingerprint}.rev"
    revocation.write_text(revocation.read_text().replace(":-----BEGIN", "-----BEGIN"))
    gpg("--import", revocation)
    gpg.export(key)
    assert "revoked" in node.push(wal.names[1], env=key.public_env, expect=1).stderr
    assert node.fetch(wal.names[0], env={"WALC_PGP_READ_KEYS_PATH": key.secret}) == wal.read(wal.names[0])


def test_backups_are_entered_at_a_frame(gpg, clusters, walc, archive, workdir):
    walc = walc.with_env(**gpg.key().env)
    cluster = new_primary(clusters, walc)
    assert "OpenPGP" in walc("check", on=cluster).stdout
    full = back_up(walc, cluster)
    assert "_D_" in back_up(walc, add_rows(cluster), "--incremental")
    expected = lose(cluster)
    restored = clusters.restore(walc, "--instant", "--as-copy")
    assert restored.fingerprint() == expected
    restored.stop()
    walc("backup-fetch", workdir / "files", full)
    again = walc("backup-fetch", workdir / "files", full, "--delta", "--json").json
    assert again["downloaded"] < sum(archive.sizes(BACKUPS + full).values()) / 2

    part = first_part(archive, full)
    gpg("--output", workdir / "part", "--decrypt", archive.path / part)
    assert b"ustar" in unzstd((workdir / "part").read_bytes())[:512]
    # The wrapped key, the middle, and the SHA-1.
    for at in (60, None, archive.sizes()[part] - 1):
        sound = flip(archive, part, at)
        assert part in walc("verify", full, expect=3).stdout
        archive.put(part, sound)


@pytest.mark.parametrize("kind, codec", [
    pytest.param(*case, marks=needs_wal_g) for case in [("rsa", "lz4"), ("curve25519", "brotli")]
])
def test_wal_g_and_wal_c_write_one_archive_in_turn(gpg, clusters, sandbox, archive, walc, workdir, kind, codec):
    settings = {"WALG_COMPRESSION_METHOD": codec, "WALG_DELTA_MAX_STEPS": "5", **gpg.key(kind).env}
    wal_g, walc = wal_g_for(sandbox, archive, **settings), walc.with_env(**settings)
    (local := workdir / "local.key").write_text("0123456789abcdef" * 4)
    cluster = new_primary(clusters, wal_g)
    for tool in [wal_g, walc.with_env(WALC_LOCAL_KEY_PATH=local), walc, wal_g]:
        cluster.archive_wal()
        tool("backup-push", cluster.data, on=add_rows(cluster.archive_with(tool)))
    expected = lose(cluster)
    names = backup_names(walc)
    walc("verify")
    assert clusters.restore(walc, "--backup", names[0], "--as-copy").fingerprint() == expected
    wal_g("backup-fetch", workdir / "by-wal-g", names[2])
    restored = clusters.adopt(workdir / "by-wal-g").configure(archive_mode="off").recover_with(wal_g)
    assert restored.fingerprint() == expected

    part = first_part(archive, names[0])
    sound = archive.get(part)
    for number, bad in enumerate([sound[:-1], sound[:-22], sound[:-1] + bytes([sound[-1] ^ 1])]):
        archive.put(part, bad)
        walc("backup-fetch", workdir / f"bad{number}", names[0], expect=1)
        assert not (workdir / f"bad{number}/global/pg_control").exists()
