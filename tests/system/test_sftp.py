"""An archive on an SFTP server: logging in, host keys, and connections that break."""

import os

import pytest

from support.backups import backup_names
from support.hooks import Node, fill_archive
from support.injectors import SshFaults
from support.ports import free_port
from support.rivals import production, put, rows
from support.sftp import new_key
from support.wal_g import needs_wal_g, wal_g_for

pytestmark = pytest.mark.parametrize("store", ["sftp"], indirect=True)
READ, WRITE, RENAME = 5, 6, 18


def test_a_lost_node_comes_back(clusters, walc, archive):
    server = production(clusters, walc)
    server.fill(1)
    walc("backup-push", "--incremental", server.data, on=server)
    put(server, 2)
    expected = server.fingerprint()
    server.lose_node()
    assert clusters.restore(walc).fingerprint() == expected
    walc("verify")
    assert archive.unfinished_uploads() == []


def test_mistakes_are_named_and_are_no_absence(walc, archive, wal, workdir):
    stored, fresh = wal.names[:2]
    fill_archive(walc, wal, [stored])
    (workdir / "none").write_text("")
    (workdir / "other").write_text(f"[127.0.0.1]:{archive.server.port} {new_key(workdir / 'stranger')}")
    (workdir / "lax").write_text("StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\n")
    before, node = archive.sizes(), Node(walc.with_env(WALC_WORKER="off", WALC_RETRY_TIMEOUT="0"), wal)
    for message, wrong in {
        "host key is not known": {"WALC_SSH_KNOWN_HOSTS": workdir / "none", "WALC_SSH_CONFIG_FILE": workdir / "lax"},
        "is not the one that is known": {"WALC_SSH_KNOWN_HOSTS": workdir / "other"},
        "Permission denied": {"SSH_PRIVATE_KEY_PATH": workdir / "stranger"},
        "Connection refused": {"SSH_PORT": free_port()},
        "the server has no directory": {"WALC_ARCHIVE": f"{archive.url}/unmounted/prod"},
        "is not the name of a host": {"WALC_ARCHIVE": "ssh://-oProxyCommand=true/prod"},
        "put it in SSH_PASSWORD": {"WALC_ARCHIVE": "ssh://me:hunter2@127.0.0.1/prod"},
        "names no directory": {"WALC_ARCHIVE": "ssh://127.0.0.1"},
    }.items():
        said = node.push(fresh, env=wrong, expect=1).stderr + node.fail_to_fetch(stored, env=wrong, expect=200)
        assert said.count(message) == 2 and "hunter2" not in said
    assert archive.sizes() == before
    assert (workdir / "none").read_text() == ""


def test_the_password_reaches_ssh_and_no_log(walc, archive, workdir):
    secret = "open $esame 'now'"
    with archive.server.authorized.open("a") as authorized:
        authorized.write(new_key(workdir / "locked", passphrase=secret))
    walc = walc.with_env(SSH_PRIVATE_KEY_PATH=workdir / "locked", WALC_LOG_LEVEL="debug")
    assert "Permission denied" in walc("st", "check", "write", expect=1).stderr
    assert "esame" not in walc("st", "check", "write", env={"SSH_PASSWORD": secret}).stderr


@pytest.mark.parametrize("fault", [
    ("reply lost once", 1, WRITE), ("reply lost once", 1, RENAME), ("reply lost once", 3, READ), ("short reads",),
], ids=["write", "rename", "read", "short-reads"])
def test_a_transfer_outlasts_a_fault(walc, archive, workdir, fault):
    content = os.urandom(700_000)
    (workdir / "sent").write_bytes(content)
    faults = SshFaults(walc)
    faulty = faults.arm(*fault)
    faulty("st", "put", "--no-compress", workdir / "sent", "object")
    faulty("st", "get", "--no-decompress", "object", workdir / "received")
    assert faults.met
    assert archive.get("object") == (workdir / "received").read_bytes() == content
    assert archive.unfinished_uploads() == []


def test_a_server_that_cannot_sync_is_only_read(walc, archive, wal):
    fill_archive(walc, wal, wal.names[:1])
    faults = SshFaults(walc)
    node = Node(faults.arm("no fsync").with_env(WALC_WORKER="off"), wal)
    assert "can only be read" in node.push(wal.names[1], expect=1).stderr
    assert node.fetch(wal.names[0]) == wal.read(wal.names[0])
    assert "logging in prints nothing" in faults.arm("banner")("st", "ls", expect=1).stderr


@pytest.mark.parametrize((), [pytest.param(marks=needs_wal_g, id="real")])
def test_wal_g_and_wal_c_read_each_other(clusters, walc, archive):
    wal_g = wal_g_for(clusters.sandbox, archive)
    server = production(clusters, walc)
    wal_g("backup-push", server.data, on=server)
    put(server, 2)
    expected = rows(server)
    assert rows(clusters.restore(walc, "--as-copy")) == expected
    wal_g("backup-fetch", clusters.sandbox.path / "fetched", backup_names(walc)[0])
    fetched = clusters.adopt(clusters.sandbox.path / "fetched")
    server.destroy()
    fetched.configure(archive_mode="off").recover_with(wal_g)
    assert rows(fetched) == expected
