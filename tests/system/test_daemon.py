"""`daemon SOCKET` and wal-c-client."""

import os
import shutil
import signal
import socket
import struct

import pytest

from support import processes
from support.archive import wal_key
from support.fault_proxy import FaultProxy, delay, error
from support.hooks import SEGMENT_KEY, Node, archived, archived_names, fill_archive, flipped
from support.marks import on_s3
from support.mirroring import RECORD, new_mirror, segments, unmounted
from support.runner import WAL_C_CLIENT, Runner
from support.waiting import wait_until

TARGET = "pg_wal/RECOVERYXLOG"


@pytest.fixture
def path(workdir):
    return workdir / "daemon.sock"


@pytest.fixture
def node(walc, wal):
    return Node(walc, wal)


@pytest.fixture
def start_daemon(walc, node, path):
    """Each daemon must still be running at the end, unless the test has seen it exit."""
    started = []

    def start(runner=walc, data=node.data, **options):
        daemon = runner.start("daemon", path, "-D", data, **options)
        started.append(daemon)
        wait_until(lambda: "serving" in daemon.stderr or not daemon.running)
        assert daemon.running, daemon.stderr
        return daemon

    yield start
    for daemon in started:
        if daemon.running:
            daemon.signal(signal.SIGTERM)
            daemon.wait(0)


@pytest.fixture
def client(bare_walc, node, path):
    """It knows of no archive, so only a daemon can make it succeed."""
    runner = Runner(bare_walc.env, node.data, WAL_C_CLIENT)
    return lambda *arguments, **options: runner(path, *arguments, **options)


def message(kind, body=b""):
    return kind + struct.pack(">H", len(body) + 3) + body


def counted(*words):
    return bytes([len(words)]) + b"".join(struct.pack(">H", len(word)) + word for word in words)


def exchange(path, *pieces):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        for piece in pieces:
            connection.sendall(piece)
        connection.shutdown(socket.SHUT_WR)
        replies = b""
        while b"E" not in replies and (more := connection.recv(4096)):
            replies += more
        return replies


def test_a_server_archives_and_recovers_through_it(walc, clusters, bare_walc, start_daemon, path, sandbox):
    primary = clusters.new(wal_segsize=1, archive_mode="on")
    daemon = start_daemon(data=primary.data)
    primary.configure(archive_command=f"{WAL_C_CLIENT} {path} wal-push %f").start()
    walc("backup-push", primary.data, on=primary)
    primary.sql("CREATE TABLE t AS SELECT generate_series(1, 100000)")
    primary.archive_wal()
    expected = primary.fingerprint()
    primary.destroy()

    walc("backup-fetch", primary.data, "LATEST")
    (primary.data / "recovery.signal").touch()
    primary.configure(restore_command=f"{WAL_C_CLIENT} {path} wal-fetch %f %p").start().wait_for_promotion()
    assert primary.fingerprint() == expected
    assert "ERROR" not in daemon.stderr and not sandbox.workers()


def test_exit_codes_are_those_of_the_hooks(start_daemon, client, node, wal, archive):
    start_daemon()
    first, second, third = wal.names[:3]
    assert "there is no archive" in client("wal-fetch", first, TARGET, expect=200).stderr
    client("wal-push", first, "-timeout", "1m30s", "--connection-timeout=500ms", "--config", "/unused")
    client("wal-push", f"pg_wal/{second}")
    assert archived_names(archive) == [first, second]
    for destination in (TARGET, node.pg_wal / "other"):
        client("wal-fetch", second, destination)
        assert (node.data / destination).read_bytes() == wal.read(second)
    client("wal-fetch", third, TARGET, expect=74)

    node.write(third, flipped(wal.read(third), 5000))
    assert third in client("wal-push", third, expect=1).stderr
    archive.put(wal_key(first), b"damaged")
    assert first in client("wal-fetch", first, TARGET, expect=200).stderr
    (node.data / "standby.signal").touch()
    client("wal-fetch", first, node.data.parent / first, expect=1)
    (node.data / "standby.signal").unlink()
    for mistake in (["wal-fetch", first], ["wal-fetsh", first, TARGET], ["wal-fetch", first, TARGET, "-timeout"]):
        assert "Usage" in client(*mistake, expect=200).stderr
    assert "duration" in client("wal-push", first, "-timeout", "soon", expect=1).stderr
    (node.data / "standby.signal").touch()
    client("wal-fetch", first, TARGET, expect=1)


def test_the_protocol_byte_by_byte(start_daemon, path, node, wal, archive):
    daemon = start_daemon()
    name = wal.names[0].encode()
    requests = message(b"C", b"CHECK") + message(b"C") + message(b"F", name)
    assert exchange(path, *(bytes([byte]) for byte in requests)) == b"OOO"
    assert exchange(path, message(b"f", counted(name, TARGET.encode()))) == b"O"
    assert node.fetched.read_bytes() == archived(archive, wal.names[0]) == wal.read(wal.names[0])
    assert exchange(path, message(b"f", counted(b"00000002.history", TARGET.encode()))) == b"N"
    fetch = counted(name, b"x")
    bodies = [b"", counted(name), fetch + b"x", counted(name, b""), *(fetch[:n] for n in range(1, len(fetch)))]
    bad = [b"F", b"F\0\2", b"F\0\x09ab", message(b"?"), message(b"F"), message(b"F", name + b"\0")]
    for request in bad + [message(b"f", body) for body in bodies]:
        assert exchange(path, request).startswith(b"Emalformed"), request
    daemon.signal(signal.SIGUSR1)
    assert exchange(path, message(b"C")) == b"O"


def test_another_data_directory_is_refused(start_daemon, client, walc, wal, archive):
    start_daemon()
    other = Node(walc, wal, "other")
    assert "another data directory" in client("wal-push", wal.names[0], cwd=other.data, expect=1).stderr
    client("wal-fetch", wal.names[0], TARGET, cwd=other.data, expect=200)
    assert archived_names(archive) == []


def test_with_no_answer_the_client_runs_wal_c(start_daemon, client, walc, node, wal, archive, workdir, path):
    settings = {**archive.env, "WALC_WORKER": "off"}
    config = workdir / "wal-c.conf"
    config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    assert "running wal-c" in client("wal-push", wal.names[0], "--config", config).stderr
    start_daemon().kill()
    client("wal-push", wal.names[1], env={**settings, "PGDATA": node.data}, cwd=workdir)
    client("wal-fetch", wal.names[2], TARGET, env=settings, expect=74)
    assert "no archive is named" in client("wal-fetch", wal.names[0], TARGET, expect=200).stderr

    daemon = start_daemon()
    daemon.signal(signal.SIGSTOP)
    for name in wal.names[:2]:
        client("wal-fetch", name, TARGET, "-timeout", "50ms", env=settings)
    node.fetched.write_bytes(b"a later file")
    daemon.signal(signal.SIGCONT)
    client("wal-fetch", wal.names[0], "pg_wal/other")
    daemon.signal(signal.SIGTERM)
    daemon.wait(0)
    assert node.fetched.read_bytes() == b"a later file"

    alone = Runner(walc.env, node.data, shutil.copy(WAL_C_CLIENT, workdir))
    nowhere = {"PATH": workdir / "nowhere"}
    assert "run wal-c" in alone(path, "wal-fetch", wal.names[0], TARGET, env=nowhere, expect=200).stderr
    alone(path, "wal-fetch", wal.names[0], TARGET, env={"PATH": walc.binary.parent, **settings})


@on_s3
def test_a_failing_store_is_not_absence_and_a_hangup_ends_the_request(
    start_daemon, client, walc, node, wal, archive, minio
):
    fill_archive(walc, wal, wal.names[:2])
    with FaultProxy(minio) as proxy:
        start_daemon(walc.using(archive.via(proxy.endpoint)).with_env(WALC_RETRY_TIMEOUT="50ms"))
        proxy.on(None, None, error(503, "SlowDown"))
        assert "SlowDown" in client("wal-fetch", wal.names[0], TARGET, expect=200).stderr
        proxy.clear()
        proxy.on("GET", SEGMENT_KEY.replace(r"\w{24}", wal.names[0]), delay(3600))
        client("wal-fetch", wal.names[0], TARGET, "-timeout", "200ms", expect=200)
        client("wal-fetch", wal.names[1], TARGET, "-timeout", "20s")
        assert node.fetched.read_bytes() == wal.read(wal.names[1])


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_of_readiness_and_life(start_daemon, path, workdir, abstract):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0" * abstract + f"{workdir}/notify")
        systemd.settimeout(20)
        env = {"NOTIFY_SOCKET": "@" * abstract + f"{workdir}/notify", "WATCHDOG_USEC": 300_000}
        daemon = start_daemon(env=env)
        assert [systemd.recv(99) for _ in range(4)] == [b"READY=1"] + [b"WATCHDOG=1"] * 3
        daemon.signal(signal.SIGTERM)
        wait_until(lambda: systemd.recv(99) == b"STOPPING=1")
        daemon.wait(0)
    assert not path.exists()


def test_it_takes_over_a_socket_but_no_other_file(start_daemon, client, walc, node, wal, path, sandbox):
    assert "PGDATA" in walc("daemon", path, expect=1).stderr
    path.write_text("precious")
    assert "not a socket" in walc("daemon", path, "-D", node.data, expect=1).stderr
    assert path.read_text() == "precious"
    path.unlink()
    first = start_daemon()
    start_daemon()
    assert "replaced" in first.wait(1).stderr
    [private] = sandbox.runtime_dir.glob("*/*.sock")
    private.unlink()
    wait_until(private.exists)
    client("wal-push", wal.names[0])


def test_the_client_needs_no_library_of_wal_c():
    libraries = processes.run("ldd", WAL_C_CLIENT).stdout
    assert "libc.so" in libraries
    assert not [name for name in ("curl", "crypto", "libpq", "zstd", "jansson") if name in libraries]


@pytest.mark.may_skip
@pytest.mark.skipif(not os.environ.get("WAL_G_CLIENT"), reason="WAL_G_CLIENT is not set")
def test_wal_g_client_is_served(start_daemon, bare_walc, node, wal, path):
    start_daemon(env={"WALG_DAEMON_WAL_UPLOAD_TIMEOUT": "60s"})
    client = Runner(bare_walc.env, node.data, os.environ["WAL_G_CLIENT"])
    client(path, "wal-push", wal.names[0])
    client(path, "wal-fetch", wal.names[0], TARGET, "-timeout", "10s")
    assert node.fetched.read_bytes() == wal.read(wal.names[0])
    client(path, "wal-fetch", wal.names[1], TARGET, expect=74)
    client(path, "wal-push", "absent", expect=1)


def test_the_archive_module_cuts_or_pads_every_name_to_24_bytes(start_daemon, node, wal, archive, path):
    start_daemon()
    first, second = wal.names[:2]
    status = node.pg_wal / "archive_status"
    status.mkdir(exist_ok=True)
    (node.pg_wal / second).rename(node.pg_wal / f"{second}.partial")
    node.write(f"{first}.00000028.backup", b"START WAL LOCATION: 0/100028\n")
    node.write("00000002.history", b"1\t0/300000\tno recovery target specified\n")
    names = [first, f"{first}.00000028.backup", f"{second}.partial", "00000002.history"]
    for name in names:
        (status / f"{name}.ready").touch()
        sent = (name.encode() + b"\0rubbish")[:24]
        assert exchange(path, message(b"C", b"CHECK"), message(b"F", sent)) == b"OO"
        assert wal_key(name) in archive
        (status / f"{name}.ready").rename(status / f"{name}.done")


def test_it_writes_to_mirrors_catches_them_up_and_reads_from_them(walc, wal, archive, node, start_daemon, client):
    mirror, (first, shared, missed) = new_mirror(walc.cwd), wal.names[:3]
    fill_archive(walc, wal, [first])
    walc("policy", "--mirrors", mirror.url)
    start_daemon()
    client("wal-push", shared)
    wait_until(lambda: segments(mirror) >= {first, shared})
    with unmounted(mirror):
        client("wal-push", missed)
    wait_until(lambda: missed in segments(mirror))
    with unmounted(archive):
        client("wal-fetch", missed, TARGET)
    assert (node.data / TARGET).read_bytes() == wal.read(missed)


def test_a_mirror_that_was_let_go_acknowledges_nothing_more(walc, wal, archive, node, start_daemon, client):
    mirror = new_mirror(walc.cwd)
    fill_archive(walc, wal, wal.names[:1])
    walc("policy", "--mirrors", mirror.url)
    start_daemon()
    client("wal-push", wal.names[1])
    with unmounted(archive):
        client("wal-push", wal.names[2])
        mirror.delete(RECORD)
        client("wal-push", wal.names[3], expect=1)
