"""Archives that are encrypted under a key of AWS KMS."""

import pytest

from support.archive import wal_key
from support.backups import BACKUPS, add_rows, back_up, backup_names, lose
from support.findings import first_part, flip, known_damage
from support.hooks import Node
from support.kms import Kms, Tunnel, refusal
from support.pgp import gnupg_in
from support.wal_g import KEY, needs_wal_g, wal_g_for


@pytest.fixture
def kms():
    with Kms() as kms:
        yield kms


def new_primary(clusters, tool):
    return add_rows(clusters.new(wal_segsize=1, autovacuum=False).archive_with(tool).start(), rows=20000)


def test_keys_rotate_across_kinds(kms, session_sandbox, clusters, walc, archive):
    pgp = gnupg_in(session_sandbox).key()
    with_kms = walc.with_env(**kms.env, **KEY)
    with_pgp = with_kms.with_env(**pgp.env, WALG_CSE_KMS_ID=None, WALC_CSE_KMS_READ="on")
    cluster = new_primary(clusters, walc.with_env(**KEY))
    names = [back_up(walc.with_env(**KEY), cluster)]
    for tool, is_same_key in [(with_kms, False), (with_kms.with_env(WALG_CSE_KMS_ID="1111"), True), (with_pgp, False)]:
        cluster.archive_wal()
        names.append(back_up(tool, add_rows(cluster.archive_with(tool)), "--incremental"))
        assert ("_D_" in names[-1]) == is_same_key
    expected = lose(cluster)
    assert clusters.restore(with_pgp, "--backup", names[2], "--as-copy").fingerprint() == expected

    # One request for each process that wrote, however many objects and ranges are read.
    before = kms.calls("Decrypt")
    with_pgp("verify", names[1])
    assert kms.calls("Decrypt") - before < len(kms.wrapped) * 3
    assert "KMS" in with_pgp("verify", env={"WALC_CSE_KMS_READ": None}, expect=1).stderr
    for response in (refusal("KMSInternalException", 500), refusal("AccessDeniedException")):
        kms.refusals["Decrypt"] = response
        assert "KMS" in with_pgp("verify", "--retry-timeout=0", expect=1).stderr
    # KMS refuses the key of just one object, as it might for a resumed backup.
    kms.refusals = {}
    kms.unknown = refusal("AccessDeniedException")
    lone = archive.list(f"{BACKUPS}{names[1]}/index/part_")[0]
    sound = flip(archive, lone, 10)
    assert "KMS refuses" in with_pgp("verify", names[1], expect=1).stderr
    archive.put(lone, sound)
    kms.unknown = refusal("InvalidCiphertextException")
    assert not known_damage(archive)
    part = first_part(archive, names[1])
    for at in (10, None, archive.sizes()[part] - 1):
        sound = flip(archive, part, at)
        assert part in with_pgp("verify", names[1], expect=3).stdout
        archive.put(part, sound)


def test_an_outage_is_neither_absence_nor_damage(kms, walc, wal, archive):
    node = Node(walc.with_env(**kms.env, WALC_WORKER="off", WALC_RETRY_TIMEOUT="0"), wal)
    first, second = wal.names[:2]
    node.push(first)
    for response, words in [
        (refusal("KMSInternalException", 500), "KMSInternalException"),
        (refusal("ThrottlingException"), "ThrottlingException"),
        (refusal("", 404), "HTTP 404"),
        (refusal("NotFoundException"), "NotFoundException"),
        (refusal("DisabledException"), "DisabledException"),
        (refusal("", 200), "its answer has no"),
    ]:
        kms.refusals = {"Encrypt": response, "Decrypt": response}
        said = node.fail_to_fetch(first, expect=200) + node.push(second, expect=1).stderr
        assert said.count(words) == 2 and "hunter2" not in said and "damaged" not in said
        node.walc("verify", expect=1)
    kms.refusals = {}
    assert "WALG_CSE_KMS_ID" in node.push(second, env={"WALG_CSE_KMS_ID": "alias/typo"}, expect=1).stderr
    kms.blob_size = 96
    assert "needs 184" in node.push(second, expect=1).stderr
    assert archive.list("wal_005/") == [wal_key(first)] and not known_damage(archive)
    kms.blob_size = 184
    node.push(first)
    assert node.fetch(first) == wal.read(first)


@needs_wal_g[0]
@needs_wal_g[1]
def test_wal_g_and_wal_c_write_one_archive_in_turn(kms, clusters, sandbox, archive, walc, workdir):
    with Tunnel(kms, workdir) as tunnel:
        wal_g, walc = wal_g_for(sandbox, archive, **kms.env, **tunnel.env), walc.with_env(**kms.env)
        cluster = new_primary(clusters, wal_g)
        for tool in [wal_g, walc]:
            cluster.archive_wal()
            tool("backup-push", cluster.data, on=add_rows(cluster.archive_with(tool)))
        expected = lose(add_rows(cluster))
        names = backup_names(walc)
        walc("verify")
        assert clusters.restore(walc, "--backup", names[0], "--as-copy").fingerprint() == expected
        wal_g("backup-fetch", workdir / "by-wal-g", names[1])
        restored = clusters.adopt(workdir / "by-wal-g").configure(archive_mode="off").recover_with(wal_g)
        assert restored.fingerprint() == expected
