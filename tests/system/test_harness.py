"""The harness's checks must be able to fail, or the tests that rely on them prove nothing."""

import psycopg2
import pytest

from support.marks import on_all_versions, on_both_stores


def test_fingerprint_notices_one_changed_value(clusters):
    cluster = clusters.new().start()
    cluster.sql("CREATE DATABASE shop")
    cluster.sql("CREATE TABLE t AS SELECT generate_series(1, 1000) AS n", db="shop")
    before = cluster.fingerprint()

    cluster.sql("UPDATE t SET n = n WHERE n = 7", db="shop")
    assert cluster.fingerprint() == before
    cluster.sql("UPDATE t SET n = 0 WHERE n = 7", db="shop")
    assert cluster.fingerprint() != before


@on_all_versions
def test_a_stale_index_is_not_intact(clusters):
    cluster = clusters.new().start()
    cluster.sql("CREATE TABLE t (n int PRIMARY KEY)", "INSERT INTO t VALUES (1)", "CHECKPOINT")
    index = cluster.data / cluster.value("SELECT pg_relation_filepath('t_pkey')")
    stale = index.read_bytes()
    cluster.sql("INSERT INTO t VALUES (2)")
    cluster.assert_intact()

    cluster.stop()
    index.write_bytes(stale)
    cluster.start()
    with pytest.raises((AssertionError, psycopg2.Error), match="lacks matching index tuple"):
        cluster.assert_intact()


def test_a_promoted_standby_has_what_the_lost_primary_had(clusters):
    primary = clusters.new().start()
    with primary.load():
        standby = clusters.standby_of(primary)
    standby.catch_up_with(primary)
    expected = primary.fingerprint()
    primary.destroy()
    standby.promote()
    assert (standby.timeline, standby.fingerprint()) == (2, expected)


@on_all_versions
def test_archive_wal_waits_for_the_segment_that_it_names(clusters, workdir):
    cluster = clusters.new(archive_mode="on", archive_command=f"cp %p {workdir}/%f").start()
    for _ in range(2):
        assert (workdir / cluster.archive_wal()).exists()


def test_recorded_wal_is_consecutive(wal, workdir):
    segments = wal.lay_out(workdir / "data")
    addresses = [int.from_bytes(path.read_bytes()[8:16], "little") for path in segments]
    assert addresses == [addresses[0] + (n << 20) for n in range(12)]


@on_both_stores
def test_objects_are_reached_by_key(archive):
    for key in ("a/b c", "a/d", "e"):
        archive.put(key, key.encode())
    archive.delete("a/d")
    assert archive.sizes() == {"a/b c": 5, "e": 1}
    assert archive.list("a/") == ["a/b c"]
    assert archive.get("a/b c") == b"a/b c"
    assert "e" in archive and "a" not in archive
