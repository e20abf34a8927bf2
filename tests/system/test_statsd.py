"""WAL-G's metrics arrive under its names and in its format."""

import collections
import json
import socket

import pytest

from support.backups import back_up
from support.hooks import Node
from support.marks import on_s3
from support.waiting import wait_until

UPLOADED, FAILED = "walg_uploader_uploaded_files_total", "walg_uploader_uploaded_files_failed_total"


class Statsd:
    def __init__(self, listener):
        self._listener = listener
        self._sums = collections.Counter()
        self.address = "127.0.0.1:%d" % listener.getsockname()[1]

    def sums(self):
        """Of all that has arrived so far, by the metric's name with its tags, and its type."""
        while True:
            try:
                datagram = self._listener.recv(65536, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return self._sums
            for line in datagram.decode().split("\n"):
                name, value, kind = line.replace(":", "|").split("|")
                self._sums[name, kind] += int(value)


@pytest.fixture
def statsd():
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        yield Statsd(listener)


@on_s3
def test_pushes_are_counted_with_the_requests_of_their_worker(as_wal_g, wal, archive, statsd):
    tags = ",cluster=a_b_c,shard=7"
    tool = as_wal_g.with_env(WALG_STATSD_ADDRESS=statsd.address,
                             WALG_STATSD_EXTRA_TAGS=json.dumps({"cluster": "a|b\nc", "shard": 7}))
    node = Node(tool, wal)
    for name in wal.names[:2]:
        tool("wal-push", f"pg_wal/{name}", cwd=node.data)
    tool("wal-push", "pg_wal/00000009.history", cwd=node.data, expect=1)
    stored = sum(archive.sizes("wal_005/").values())
    wait_until(lambda: statsd.sums()["walg_s3_bytes_written" + tags, "g"] >= stored, "the worker's metrics")
    sums = statsd.sums()
    assert (sums[UPLOADED + tags, "c"], sums[FAILED + tags, "c"]) == (2, 1)
    assert sums["walg_s3_response_,code=200" + tags, "g"] >= 2 and sums["walg_s3_bytes_read" + tags, "g"] > 0
    assert ("walg_s3_upload_time" + tags, "ms") in sums


def test_a_backup_counts_its_objects_and_no_mistake_fails_it(primary, walc, archive, statsd, workdir):
    (workdir / "walg.yaml").write_text(
        f"WALG_STATSD_ADDRESS: {statsd.address}\nWALG_STATSD_EXTRA_TAGS:\n  role: main\n")
    name = back_up(walc, primary, "--config", "walg.yaml")
    assert statsd.sums()[UPLOADED + ",role=main", "c"] == len(archive.list(f"basebackups_005/{name}"))
    stderr = walc("backup-list", "--statsd-address", "no-port", "--statsd-tags", "role=main").stderr
    assert "is not HOST:PORT" in stderr and "no JSON object" in stderr
    host, port = statsd.address.split(":")
    for address in (f"udp://{statsd.address}", f"{host}:{int(port) + 65536}"):
        assert "is not HOST:PORT" in walc("backup-list", "--statsd-address", address).stderr
