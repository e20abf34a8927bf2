"""Segments of any size, under names that wrap at every 4 GiB."""

import pytest

from support import fault_proxy as faults
from support.archive import wal_key
from support.backups import add_rows, back_up, backup_names
from support.fault_proxy import FaultProxy
from support.hooks import archived, archived_names
from support.marks import on_s3
from support.streaming import await_stored, start_receiver
from support.waiting import wait_until


def write_noise(cluster, mebibytes):
    """WAL that does not compress, in records that span many pages."""
    cluster.sql(
        "CREATE EXTENSION IF NOT EXISTS pgcrypto",
        "SELECT pg_logical_emit_message(false, 'noise', (SELECT string_agg(gen_random_bytes(1024), '') "
        f"FROM generate_series(1, 1024) WHERE n > 0)) FROM generate_series(1, {mebibytes}) n",
    )


@on_s3
@pytest.mark.parametrize("size, last", [(1, "FFF"), (64, "03F")])
def test_a_cluster_is_rebuilt_across_a_4_gib_boundary(clusters, walc, archive, size, last):
    cluster = clusters.new(wal_segsize=size)
    before, after = f"000000010000000000000{last}", "000000010000000100000000"
    cluster.tool("pg_resetwal", "-l", f"{before[:-3]}{int(last, 16) - 2:03X}", cluster.data)
    cluster.archive_with(walc).start().sql("CREATE TABLE t (n int)")
    walc("backup-push", cluster.data, on=cluster)
    for number in range(2):
        cluster.sql(f"INSERT INTO t VALUES ({number})")
        write_noise(cluster, 3 if size == 1 else 10 * number)
        cluster.archive_wal()
    expected = cluster.fingerprint()
    cluster.destroy()
    segments = [name for name in archived_names(archive) if "." not in name]
    assert segments[segments.index(before) + 1] == after
    assert len(archived(archive, after)) == size << 20

    restored = clusters.restore(walc)
    assert restored.fingerprint() == expected
    assert "cannot be used" not in restored.log and archive.unfinished_uploads() == []


@pytest.mark.parametrize("size, last", [(1, "FFF"), (64, "03F")])
def test_streaming_verifying_and_expiry_cross_a_4_gib_boundary(clusters, walc, archive, size, last):
    cluster = clusters.new(wal_segsize=size, archive_mode="on", archive_command="true", autovacuum=False)
    before, after = f"000000010000000000000{last}", "000000010000000100000000"
    cluster.tool("pg_resetwal", "-l", f"{before[:-3]}{int(last, 16) - 1:03X}", cluster.data)
    receiver = start_receiver(walc, cluster.start(), "--interval", "20ms")
    names = [back_up(walc, add_rows(cluster))]
    names.append(back_up(walc, add_rows(cluster)))
    assert names[0][5:] == before and after in archived_names(archive)
    await_stored(add_rows(cluster), receiver)
    expected = cluster.fingerprint()
    receiver.kill()
    cluster.destroy()

    walc("verify")
    assert walc("wal-show", "--detailed-json").json[0]["missing_segments"] == []
    walc("expire", "--keep-full=1", "--confirm")
    assert backup_names(walc) == names[1:] and archived_names(archive)[0] == names[1][5:] > after
    assert walc("status", "--json").json["timelines"][0]["gaps"] == []
    assert clusters.restore(walc, "--as-copy").fingerprint() == expected


@on_s3
def test_a_large_segment_travels_in_parts_and_ranges(clusters, walc, archive, minio):
    cluster = clusters.new(wal_segsize=64, archive_mode="on", archive_command="").start()
    write_noise(cluster, 20)
    name = cluster.switch_wal()
    cluster.stop("immediate")
    path = cluster.data / "pg_wal" / name
    segment = path.read_bytes()

    with FaultProxy(minio) as proxy:
        walc = walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off")
        with open(path, "r+b") as file:
            file.seek(19 << 20)
            file.write(bytes(1 << 20))
        assert "records stop" in walc("wal-push", path, expect=1).stderr
        assert archived_names(archive) == [] and archive.unfinished_uploads() == []
        path.write_bytes(segment)

        stalled = proxy.on("PUT", "partNumber=2", faults.hang(), times=1)
        push = walc.start("wal-push", path)
        wait_until(lambda: stalled.hits)
        push.kill()
        assert archived_names(archive) == [] and archive.unfinished_uploads()

        proxy.clear()
        walc("wal-push", path)
        assert proxy.count("PUT", "partNumber") >= 3 and archive.unfinished_uploads() == []
        walc("wal-push", path)
        assert archive.unfinished_uploads() == []

        proxy.clear()
        walc("wal-fetch", name, path.with_name("RECOVERYXLOG"))
        assert path.with_name("RECOVERYXLOG").read_bytes() == segment
        assert proxy.count("GET", wal_key(name)) >= 3
