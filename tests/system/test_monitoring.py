"""`status` as a check and as metrics, and --metrics on the long-running commands."""

import signal
import socket
import time

import pytest

from support.archive import DirectoryArchive, wal_key
from support.fault_proxy import FaultProxy, error
from support.hooks import Node, fill_archive
from support.marks import on_all_versions, on_s3
from support.metrics import await_metrics, get, measure, parse
from support.ports import free_port
from support.runner import WAL_C_CLIENT, Runner
from support.streaming import await_stored, start_receiver, streaming_primary
from support.waiting import wait_until


def commit(cluster):
    cluster.sql("INSERT INTO ledger DEFAULT VALUES")


@on_all_versions
def test_lag_is_the_age_of_the_oldest_commit_that_the_archive_lacks(clusters, walc):
    primary = streaming_primary(clusters)
    receiver = start_receiver(walc, primary, "--interval", "20ms")
    assert "no backup" in walc("status", "--max-backup-age", "26h", expect=2).stderr
    began = time.time()
    walc("backup-push", primary.data, on=primary)
    commit(primary)
    await_stored(primary, receiver)
    receiver.kill()

    # WAL without a commit is no loss, however long the cluster stays quiet.
    primary.sql("CHECKPOINT")
    quiet = measure(walc, on=primary)
    assert quiet["server_up"] == 1 and quiet["archive_lag_bytes"] > 0 and quiet["archive_lag_seconds"] == 0
    assert began < quiet["last_backup_timestamp_seconds"] == quiet["recoverable_from_timestamp_seconds"]
    assert quiet["recoverable_from_timestamp_seconds"] < quiet["recoverable_to_timestamp_seconds"] < time.time()
    walc("status", "--max-lag", "0s", "--max-backup-age", "26h", on=primary)
    walc("status", "--max-lag", "0s", "-D", primary.data, env={"PGHOST": None})
    assert "quiet cluster" in walc("status", "--max-lag", "1ms", env={"PGHOST": None}, expect=2).stderr

    before = time.time()
    commit(primary)
    after = time.time()
    walc("status", "--max-lag", "0s", on=primary, expect=2)
    primary.switch_wal()
    commit(primary)
    asked = time.time()
    result = walc("status", "--json", "--max-lag", "1ms", "--max-backup-age", "1ms", on=primary, expect=2)
    lag = result.json["lag"]
    assert lag["exact"] and asked - after <= lag["seconds"] <= time.time() - before
    assert "archive is" in result.stderr and "newest usable backup" in result.stderr
    primary.sql("SELECT pg_drop_replication_slot('wal_c')")
    # With its slot gone, nothing will send the segment that the server has finished.
    assert "lag:" not in walc("status", "--max-lag", "1h", on=primary, expect=2).stderr

    primary.stop()
    down = measure(walc, on=primary)
    assert down["server_up"] == 0 and "archive_lag_bytes" not in down
    assert down["archive_lag_seconds"] > lag["seconds"]


def test_wal_beyond_a_gap_and_other_clusters_do_not_count(primary, clusters, walc, archive):
    walc("backup-push", primary.data, on=primary)
    primary.configure(wal_keep_size="64MB").sql("CREATE TABLE t ()")
    lost = primary.archive_wal()
    primary.archive_wal()
    assert measure(walc, on=primary)["archive_lag_seconds"] == 0
    archive.delete(wal_key(lost))
    figures = measure(walc, on=primary)
    assert figures["archive_gaps"] == 1 and figures["archive_lag_bytes"] >= 2 << 20
    assert figures["archive_lag_seconds"] > 0
    stranger = clusters.new(wal_segsize=1, own_identity=True).start()
    assert measure(walc, on=stranger)["server_up"] == 0


def test_odd_input(walc, wal, workdir):
    odd = walc.using(DirectoryArchive(workdir / 'a "b" \\c\n\x1b')).with_env(PGHOST=None)
    refusal = odd("status", "--prometheus", "--max-lag", "1h", expect=1).stderr
    assert "there is no archive" in refusal and refusal.count(r"\x1b") == 1 and "\x1b" not in refusal
    fill_archive(odd, wal, wal.names[:1])
    text = odd("status", "--prometheus").stdout
    assert r'a \"b\" \\c\n\\x1b"}' in text and parse(text)["last_backup_timestamp_seconds"] == 0
    assert "--max-lag" in odd("status", "--max-lag", "soon", expect=1).stderr
    assert "exclude" in odd("status", "--prometheus", "--json", expect=1).stderr
    for address in ("127.0.0.1", "127.0.0.1:0", "127.0.0.1:70000", "::1", "http://127.0.0.1:9351"):
        assert "HOST:PORT" in odd("daemon", "--metrics", address, expect=1).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in odd("daemon", "--metrics", taken.getsockname()[1], expect=1).stderr


@on_s3
def test_the_receiver_shows_a_failing_store_and_a_lost_server(clusters, walc, archive, minio):
    primary, port = streaming_primary(clusters), free_port()
    first = start_receiver(walc, primary)
    walc("backup-push", primary.data, on=primary)
    first.kill()
    with FaultProxy(minio) as proxy:
        remote = walc.using(archive.via(proxy.endpoint)).with_env(WALC_RETRY_TIMEOUT="200ms")
        receiver = start_receiver(remote, primary, "--interval", "20ms", "--metrics", f"127.0.0.1:{port}")
        commit(primary)
        sound = await_metrics(port, lambda m: m["receiver_tails_total"] and "archive_up" in m)
        assert sound["archive_up"] == sound["server_up"] == sound["receiver_streaming"] == 1
        assert sound["last_backup_timestamp_seconds"] > 0 and sound["store_retries_total"] == 0

        proxy.on(None, None, error(503, "SlowDown"))
        commit(primary)
        failing = await_metrics(port, lambda m: m["receiver_upload_failures_total"])
        for name in ("store_retries_total", "store_failures_total", "receiver_lag_bytes", "receiver_lag_seconds"):
            assert failing[name] > 0
        proxy.clear()
        await_metrics(port, lambda m: m["receiver_lag_bytes"] == m["receiver_lag_seconds"] == 0)
        primary.stop()
        await_metrics(port, lambda m: m["receiver_stream_failures_total"] and not m["receiver_streaming"])
        receiver.signal(signal.SIGTERM)
        receiver.wait(0)


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "{}"])
def test_the_daemon_counts_its_requests(walc, wal, workdir, address):
    node, port, path = Node(walc, wal), free_port(), workdir / "daemon.sock"
    daemon = walc.start("daemon", path, "-D", node.data, "--metrics", address.format(port))
    wait_until(lambda: "serving" in daemon.stderr)
    client = Runner(walc.env, node.data, WAL_C_CLIENT)
    for name in wal.names[:2]:
        client(path, "wal-push", name)
    client(path, "wal-fetch", wal.names[0], "pg_wal/RECOVERYXLOG")
    client(path, "wal-fetch", wal.names[2], "pg_wal/RECOVERYXLOG", expect=74)
    client(path, "wal-push", "absent", expect=1)
    with socket.create_connection(("127.0.0.1", port)) as silent:
        silent.sendall(b"GET /met")
        figures = parse(get(port, "/metrics?x=1")[1])
        assert [figures[f"daemon_{name}_total"] for name in ("pushes", "fetches", "failures")] == [2, 1, 1]
        assert (get(port, "/")[0], get(port, method="POST")[0], get(port, method="HEAD")) == (404, 405, (200, ""))
        daemon.signal(signal.SIGTERM)
        daemon.wait(0)
