"""An archive that fails in the middle of a backup or of catching up, and the rarer ways of taking a backup."""

import pytest

from support.archive import S3Archive
from support.backups import back_up
from support.fault_proxy import error
from support.mirroring import (
    KEY, OTHER_KEY, add_mirror, alone, await_keepers, await_level, backups, new_mirror, restored_rows, segments,
    settings_file, unmounted,
)
from support.numbered_rows import begin, failed_restore, put
from support.streaming import streaming_primary

pytestmark = pytest.mark.thorough


@pytest.fixture
def bucket(minio, request):
    archive = S3Archive(minio)
    request.addfinalizer(archive.destroy)
    return archive


@pytest.mark.parametrize("failing", ["first", "mirror"])
def test_an_archive_that_fails_during_a_backup(clusters, bare_walc, bucket, proxy, workdir, sandbox, failing):
    directory = new_mirror(workdir)
    first, other = (bucket.via(proxy.endpoint), directory)[::1 if failing == "first" else -1]
    walc = bare_walc.using(first).with_env(WALC_RETRY_TIMEOUT="1s")
    primary = clusters.new("primary", wal_segsize=1, autovacuum=False).archive_with(walc).start()
    primary.sql("CREATE TABLE numbers (n int)")
    add_mirror(walc, primary, settings_file(workdir, "other", other))
    put(primary, 1)
    await_level(bucket, directory)
    await_keepers(sandbox)

    def fail_from_now_on(request):
        proxy.on(None, None, error(503, "SlowDown"))
        return error(503, "SlowDown")(request)

    proxy.on("PUT|POST", "part_00[2-9]", fail_from_now_on)
    taken = walc("backup-push", primary.data, "--part-size", "4MB", on=primary)
    assert "without s3://" in taken.stderr and len(backups(directory)) == 1 and backups(bucket) == []
    proxy.clear()
    put(primary, 2)
    await_level(bucket, directory)
    for each in (bucket, directory):
        assert restored_rows(clusters, alone(bare_walc, each)) == [1, 2]


def test_catching_up_that_is_cut_short_leaves_no_false_end(primary, clusters, walc, archive, bucket, proxy, workdir):
    add_mirror(walc, primary, settings_file(workdir, "west", bucket.via(proxy.endpoint)))
    begin(walc, primary)
    put(primary, 1)
    await_level(archive, bucket)
    proxy.on("PUT", "wal_005/", error(403, "AccessDenied"))
    missed = put(primary, 2, 3, 4)
    primary.stop()
    await_keepers(clusters.sandbox)
    proxy.clear()
    proxy.on("PUT", r"wal_005/\w+\.zst", error(403, "AccessDenied"))
    walc("copy", "--catch-up", expect=1)
    assert not set(missed.values()) & segments(bucket)
    assert missed[2] in failed_restore(alone(walc, bucket), clusters, "--as-copy")


@pytest.mark.parametrize("compression, own_key", [("lzma", OTHER_KEY), ("brotli", OTHER_KEY), ("lzma", KEY)])
def test_backups_that_bring_their_wal_and_merged_ones(clusters, walc, archive, workdir, compression, own_key):
    walc, mirror = walc.with_env(WALG_LIBSODIUM_KEY=KEY, WALC_COMPRESSION=compression), new_mirror(workdir)
    server = streaming_primary(clusters)
    server.sql("CREATE TABLE numbers (n int)")
    back_up(walc, server, "--with-wal")
    walc("policy", "--mirrors", settings_file(workdir, "dr", mirror, WALG_LIBSODIUM_KEY=own_key))
    for number in (1, 2):
        server.sql(f"INSERT INTO numbers VALUES ({number})")
        name = back_up(walc, server, "--with-wal", "--incremental=scan")
    walc("merge", name)
    assert backups(mirror) == backups(archive) and len(backups(mirror)) == 4
    own = alone(walc, mirror).with_env(WALG_LIBSODIUM_KEY=own_key)
    assert restored_rows(clusters, own, "--backup", name, "--to-consistent") == [1, 2]


def test_wal_that_only_one_mirror_took_reaches_the_other(primary, walc, archive, workdir, sandbox):
    one, two = new_mirror(workdir, "one"), new_mirror(workdir, "two")
    add_mirror(walc, primary, f"{one.url},{two.url}")
    primary.archive_wal()
    await_keepers(sandbox)
    with unmounted(archive), unmounted(one):
        name = primary.archive_wal()
    await_level(one, two)
    assert name in segments(archive) & segments(one)
