"""wal-c and the real WAL-G read each other's archives on Azurite and on fake-gcs-server."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading

import pytest

from support.azure import ACCOUNT
from support.backups import add_rows, backup_names, lose
from support.marks import on_s3
from support.other_stores import CHOSEN_SERVER
from support.processes import run
from support.wal_g import needs_wal_g, wal_g_for

pytestmark = [on_s3, *needs_wal_g, pytest.mark.skipif(CHOSEN_SERVER not in ("azure", "gcs"), reason="not on S3")]

SUFFIX = "wal-c.test"


class _Tunnel(socketserver.StreamRequestHandler):
    """Whatever host is asked for, it speaks TLS in that host's place, and passes the bytes to the emulator."""

    def handle(self):
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with contextlib.suppress(OSError), self.server.tls.wrap_socket(self.connection, server_side=True) as client:
            with socket.create_connection(("127.0.0.1", self.server.emulator_port)) as emulator:
                other = {client: emulator, emulator: client}
                while True:
                    ready = client if client.pending() else select.select(list(other), [], [])[0][0]
                    if not (data := ready.recv(1 << 16)):
                        return
                    other[ready].sendall(data)


@pytest.fixture
def settings(archive, minio, workdir):
    """WAL-G reaches Azure only as https://ACCOUNT.blob.SUFFIX, so both programs go through a proxy on loopback."""
    if CHOSEN_SERVER == "gcs":
        yield {"STORAGE_EMULATOR_HOST": f"127.0.0.1:{minio.backend.port}"}
        return
    files = workdir / "tunnel.crt", workdir / "tunnel.key"
    run("openssl", "req", *"-x509 -nodes -days 2 -newkey rsa:2048 -subj /CN=tunnel".split(),
        "-addext", f"subjectAltName=DNS:{ACCOUNT}.blob.{SUFFIX}", "-out", files[0], "-keyout", files[1])
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as tunnel:
        tunnel.daemon_threads, tunnel.block_on_close, tunnel.emulator_port = True, False, minio.backend.port
        tunnel.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tunnel.tls.load_cert_chain(*files)
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        yield {"WALC_AZURE_ENDPOINT": None, "AZURE_ENDPOINT_SUFFIX": SUFFIX, "SSL_CERT_FILE": files[0],
               "WALC_AZURE_CA_FILE": files[0], "https_proxy": f"http://127.0.0.1:{tunnel.server_address[1]}",
               # WAL-G's library may be newer than Azurite.
               "AZURE_BLOB_STORE_API_VERSION": "2026-02-06"}
        tunnel.shutdown()


def test_the_two_write_one_archive_in_turn(clusters, sandbox, archive, bare_walc, workdir, settings):
    # On Google, WAL-G 3.0.9 takes a missing object for an error, and so finds WAL only in the codec it tries first.
    settings = {**settings, "WALG_COMPRESSION_METHOD": "lz4"} if CHOSEN_SERVER == "gcs" else settings
    wal_g, walc = wal_g_for(sandbox, archive, **settings), bare_walc.with_env(**{**archive.wal_g_env, **settings})
    cluster = add_rows(clusters.new(wal_segsize=1, autovacuum=False).archive_with(wal_g).start())
    for number, tool in enumerate([wal_g, walc]):
        cluster.archive_wal()
        add_rows(cluster.archive_with(tool), f"table_{number}")
        tool("backup-push", cluster.data, on=cluster)
    expected = lose(add_rows(cluster, "later"))
    by_wal_g, by_wal_c = backup_names(walc)
    assert clusters.restore(walc, "--backup", by_wal_g, "--as-copy").fingerprint() == expected
    wal_g("backup-fetch", workdir / "by-wal-g", by_wal_c)
    restored = clusters.adopt(workdir / "by-wal-g").configure(archive_mode="off").recover_with(wal_g)
    assert restored.fingerprint() == expected
