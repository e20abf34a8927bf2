"""What another user of the host can reach. The tests have one user, so a library makes a peer seem another."""

import os
import stat
from pathlib import Path

import pytest

from support.backups import back_up
from support.hooks import Node, archived_names, fill_archive
from support.recovery import conninfo
from support.runner import WAL_C_CLIENT, Runner
from support.waiting import wait_until


@pytest.fixture
def among_strangers(bare_walc):
    env = bare_walc.with_library("other_peer.c").env
    return {name: env[name] for name in ("LD_PRELOAD", "ASAN_OPTIONS")}


def start_daemon(walc, path, node, **options):
    daemon = walc.start("daemon", path, "-D", node.data, **options)
    wait_until(lambda: "serving" in daemon.stderr, "the daemon to listen")
    return daemon


@pytest.mark.parametrize("wary", ["daemon", "caller"])
def test_neither_end_of_a_socket_deals_with_another_user(walc, bare_walc, wal, archive, workdir, among_strangers, wary):
    walc, node, path = walc.with_env(WALC_LOG_LEVEL="debug"), Node(walc, wal), workdir / "daemon.sock"
    of_daemon, of_caller = (among_strangers if wary == side else {} for side in ("daemon", "caller"))
    daemon = start_daemon(walc, path, node, env=of_daemon)
    client = Runner(bare_walc.env, node.data, WAL_C_CLIENT)
    said = client(path, "wal-push", wal.names[0], env=of_caller, expect=1).stderr
    assert ("another user" if of_daemon else "not permitted") in said and archive.list() == []

    said = walc("wal-push", f"pg_wal/{wal.names[0]}", cwd=node.data, env=of_caller).stderr
    assert "another user" in said + daemon.stderr and archived_names(archive) == wal.names[:1]


def test_sockets_and_cached_segments_are_private_whatever_the_umask(walc, wal, workdir, sandbox):
    fill_archive(walc, wal, wal.names[:3])
    walc = walc.with_env(WALC_PREFETCH_DIR=workdir / "cache")
    node = Node(walc, wal, empty=True)
    daemon = start_daemon(walc, workdir / "daemon.sock", node, umask=0)
    node.fetch(wal.names[0], umask=0)

    def cached():
        return [fd for fd in Path(f"/proc/{daemon.pid}/fd").iterdir() if "/cache/" in os.path.realpath(fd)]

    wait_until(lambda: [fd.exists() and fd.stat().st_size for fd in cached()] == [1 << 20] * 2, "the prefetches")
    assert {fd.stat().st_nlink for fd in cached()} == {0}
    for path in [*cached(), node.fetched, workdir / "cache", workdir / "daemon.sock", *sandbox.runtime_dir.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_secrets_are_private_whatever_the_umask_or_the_old_mode(clusters, walc, workdir):
    key, password = "ab" * 32, "sesame-street"
    keyed = walc.with_env(WALG_LIBSODIUM_KEY=key, WALG_LIBSODIUM_KEY_TRANSFORM="hex")
    cluster = clusters.new(wal_segsize=1, archive_mode="on")
    cluster.data.chmod(0o750)
    (settings := workdir / "settings").touch()
    settings.chmod(0o666)
    keyed("init", "--config", settings, on=cluster.start(), umask=0)
    back_up(keyed, cluster, umask=0)
    primary = f"{conninfo(cluster)} password={password}"
    keyed("restore", workdir / "standby", "--standby", "--primary", primary, umask=0)
    keyed("clone", workdir / "clone", "-d", primary, "-R", umask=0)

    files = [path for path in (settings, *workdir.glob("standby/*"), *workdir.glob("clone/*")) if path.is_file()]
    holders = {str(path.relative_to(workdir)): stat.S_IMODE(path.stat().st_mode) for path in files
               if key.encode() in path.read_bytes() or password.encode() in path.read_bytes()}
    assert set(holders) >= {"settings", "standby/wal-c.conf", "standby/wal-c.pgpass", "clone/wal-c.conf"}
    assert set(holders.values()) == {0o600}
