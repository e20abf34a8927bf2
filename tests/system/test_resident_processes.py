"""The worker, the daemon and the receiver outlive changes to their files, and shortages of descriptors."""

import json
import os
import resource
import signal
import socket
import time

import pytest

from support import processes
from support.archive import wal_key
from support.hooks import Node
from support.marks import on_s3
from support.metrics import await_metrics
from support.ports import free_port
from support.runner import WAL_C_CLIENT, Runner
from support.streaming import await_stored, start_receiver, streaming_primary
from support.waiting import wait_until

OLD, NEW = "o" * 32, "n" * 32


class KeyFiles:
    """Starts at the first step of a change of key: the new one is a read key."""

    def __init__(self, walc, workdir):
        self.key, self.read_keys = workdir / "key", workdir / "read-keys"
        self.write(OLD, NEW)
        self.walc = walc.with_env(WALC_LIBSODIUM_KEY_PATH=self.key, WALC_LIBSODIUM_READ_KEYS_PATH=self.read_keys)
        self._plain = walc

    def write(self, key, read_key):
        self.key.write_text(key)
        self.read_keys.write_text(read_key)

    def opens(self, key, name):
        """Whether this key alone opens the segment."""
        reader = self._plain.with_env(WALC_LIBSODIUM_KEY=key)
        return reader("st", "cat", wal_key(name), "--decrypt", "--decompress", expect=None).returncode == 0


@pytest.fixture
def keys(walc, workdir):
    return KeyFiles(walc, workdir)


def key_id(archive):
    return json.loads(archive.get("wal-c/archive.json")).get("key_id")


def serving(daemon, times=1):
    wait_until(lambda: daemon.stderr.count("serving") == times or not daemon.running)
    assert daemon.running, daemon.stderr
    return daemon


def test_a_worker_does_not_outlive_its_key(keys, wal, archive, sandbox):
    node = Node(keys.walc, wal)
    node.push(wal.names[0])
    [worker], before = sandbox.workers(), key_id(archive)
    keys.write(NEW, OLD)
    node.push(wal.names[1])
    assert keys.opens(NEW, wal.names[1]) and not keys.opens(OLD, wal.names[1]) and key_id(archive) != before
    wait_until(lambda: not processes.is_alive(worker), "the outdated worker to leave")


@on_s3
@pytest.mark.parametrize("variable", ["AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_CA_BUNDLE", None])
def test_a_worker_does_not_outlive_its_credentials_or_certificates(walc, wal, sandbox, workdir, variable):
    path = workdir / "file" if variable else sandbox.home / ".aws/credentials"
    path.parent.mkdir(exist_ok=True)
    path.write_text("# before\n")
    node = Node(walc.with_env(**({variable: path} if variable else {})), wal)
    node.push(wal.names[0])
    node.push(wal.names[1])
    [worker] = sandbox.workers()
    path.write_text("# after!\n")
    node.push(wal.names[2])
    assert set(sandbox.workers()) - {worker}


def test_the_daemon_takes_up_a_new_key_and_survives_a_broken_one(keys, bare_walc, wal, archive, workdir, sandbox):
    node, path = Node(keys.walc, wal), workdir / "daemon.sock"
    daemon = serving(keys.walc.start("daemon", path, "-D", node.data))
    client = Runner(bare_walc.env, node.data, WAL_C_CLIENT)
    client(path, "wal-push", wal.names[0])
    keys.write("cut", OLD)
    assert "needs at least" in client(path, "wal-push", wal.names[1], expect=1).stderr
    keys.write(NEW, OLD)
    client(path, "wal-push", wal.names[1])
    serving(daemon, times=2)
    client(path, "wal-push", wal.names[2])
    node.push(wal.names[3])
    assert all(keys.opens(NEW, name) for name in wal.names[1:4]) and not sandbox.workers()
    daemon.signal(signal.SIGTERM)
    daemon.wait(0)


def test_a_daemon_with_old_settings_does_not_bring_its_key_back(walc, bare_walc, wal, archive, workdir):
    before = walc.with_env(WALC_LIBSODIUM_KEY=OLD, WALC_LIBSODIUM_READ_KEYS=NEW, WALC_WORKER="off")
    after = before.with_env(WALC_LIBSODIUM_KEY=NEW, WALC_LIBSODIUM_READ_KEYS=OLD)
    node, path = Node(before, wal), workdir / "daemon.sock"
    daemon = serving(before.start("daemon", path, "-D", node.data))
    node.push(wal.names[0])
    after("wal-push", wal.path(wal.names[1]))
    changed = key_id(archive)
    Runner(bare_walc.env, node.data, WAL_C_CLIENT)(path, "wal-push", wal.names[2])
    assert key_id(archive) == changed and "still writes with an earlier one" in daemon.stderr
    daemon.signal(signal.SIGTERM)
    daemon.wait(0)


def test_only_a_deliberate_command_goes_back_to_an_earlier_key(keys, clusters, archive):
    primary = streaming_primary(clusters)
    start_receiver(keys.walc, primary, "--interval", "20ms").kill()
    old = key_id(archive)
    keys.write(NEW, OLD)
    start_receiver(keys.walc, primary, "--interval", "20ms").kill()
    new = key_id(archive)
    keys.write(OLD, NEW)
    receiver = start_receiver(keys.walc, primary, "--interval", "20ms")
    primary.switch_wal()
    await_stored(primary, receiver)
    assert key_id(archive) == new != old
    keys.walc("check", on=primary)
    assert key_id(archive) == old


def share_of_a_core(pid):
    """Over a second. A busy machine can only lower it."""
    def used():
        fields = processes.proc_file(pid, "stat").rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = used()
    time.sleep(1)
    return used() - before


@pytest.mark.parametrize("listener", ["metrics", "daemon", "worker"])
def test_a_listener_without_descriptors_rests_and_then_serves(walc, wal, workdir, sandbox, listener):
    node, path, port = Node(walc, wal), workdir / "daemon.sock", free_port()
    if listener == "worker":
        node.push(wal.names[0])
        [pid] = sandbox.workers()
        [path] = sandbox.runtime_dir.glob("*/*.sock")
    else:
        pid = serving(walc.start("daemon", path, "-D", node.data, "--metrics", f"127.0.0.1:{port}")).pid
        # Its first reading of the archive loads libraries.
        await_metrics(port, lambda figures: "archive_up" in figures)
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    kinds = {"metrics": [], "daemon": [socket.AF_UNIX], "worker": [socket.AF_UNIX, socket.SOCK_SEQPACKET]}
    with socket.socket(*kinds[listener]) as client:
        client.settimeout(60)
        client.connect(("127.0.0.1", port) if listener == "metrics" else str(path))
        assert share_of_a_core(pid) < 0.1
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    assert processes.is_alive(pid)
