"""However an unfinished file is read, the reader gets the backup's pages or an error, and never zeros."""

import psycopg2
import pytest

from support.backups import PAGE
from support.instant import UNFINISHED, digest, finish, traces
from support.marks import on_all_versions
from support.processes import run
from support.recovery import conninfo
from support.waiting import wait_until

pytestmark = on_all_versions


def ways_of_doing_io(server):
    """Each is a group of settings. They are all that this server was built with."""
    methods = server.sql("SELECT unnest(enumvals) FROM pg_settings WHERE name = 'io_method'")
    ways = [{"io_method": method} for (method,) in methods] or [{}]
    if server.postgres.major >= 16:
        ways.append({**ways[-1], "debug_io_direct": "data"})
    return ways


def test_every_method_of_io_sees_all_rows(instant):
    server = instant.thin()
    ways = ways_of_doing_io(server)
    assert len(ways) < len(instant.seed.TABLES)
    for settings, table in zip(ways, instant.seed.TABLES):
        server.stop()
        server.configure(**settings).start()
        instant.assert_unfinished(server, table)
        assert server.sql("SELECT setting FROM pg_settings WHERE name = 'io_method'") != [("io_uring",)]
        assert digest(server, table) == instant.seed.contents["postgres", table], settings
    # Direct writes of pages that lie between missing ones.
    server.sql("UPDATE ledger SET n = n + 1 WHERE id IN (2000, 12000)", "CHECKPOINT")
    server.sql("UPDATE ledger SET n = n - 1 WHERE id IN (2000, 12000)", "CHECKPOINT")
    instant.assert_ends_as(server)


def test_indexes_parallel_scans_and_prefetching_see_all_rows(instant):
    server = instant.thin("--set", "max_worker_processes=4", "--set", "effective_io_concurrency=16")
    instant.assert_unfinished(server, "ledger", "wide", "moved")
    count = "SELECT count(left(body, 200)) FROM ledger WHERE id BETWEEN 9001 AND 9900"
    bitmap = ["BEGIN", "ALTER TABLE ledger DROP CONSTRAINT ledger_pkey"]
    bitmap += ["SET enable_seqscan = off", "SET enable_indexscan = off"]
    assert "Bitmap Index Scan on wide" in str(server.sql(*bitmap, f"EXPLAIN {count}"))
    assert server.sql(*bitmap, count) == [(900,)]
    parallel = [f"SET {name} = 0" for name in ("parallel_setup_cost", "min_parallel_table_scan_size")]
    assert "Parallel Seq Scan" in str(server.sql(*parallel, "EXPLAIN SELECT sum(id) FROM moved"))
    assert server.sql(*parallel, "SELECT sum(id) FROM moved") == [(3000 * 3001 // 2,)]
    instant.assert_ends_as(server)


def test_functions_that_read_files_get_the_backups_bytes(instant):
    server, seed = instant.thin(), instant.seed
    relative = seed.files["ledger"]
    spellings = [relative, server.data / relative, f"./base/../{relative}"]
    # Each reads another megabyte, and no whole page.
    for number, path in enumerate(spellings if server.postgres.major >= 15 else spellings[:2]):
        instant.assert_unfinished(server, "ledger")
        start = ((3 - number) << 20) + 100
        read = server.value(f"SELECT pg_read_binary_file('{path}', {start}, {2 * PAGE})")
        assert bytes(read) == seed.first_ledger_pages[start:start + 2 * PAGE], path

    instant.assert_unfinished(server, "moved", "cold")
    server.sql(f"SELECT lo_import('{seed.files['moved']}', 50000)")
    imported = server.value("SELECT md5(lo_get(50000))")
    sizes = f"SELECT pg_relation_size('cold'), (pg_stat_file('{seed.files['cold']}')).size, pg_database_size('other')"
    listing = f"SELECT pg_ls_dir('{seed.files['other'].rpartition('/')[0]}') ORDER BY 1"
    unfinished = server.sql(sizes), server.sql(listing)
    finish(instant.walc, server)
    assert (server.sql(sizes), server.sql(listing)) == unfinished
    assert server.value(f"SELECT md5(pg_read_binary_file('{seed.files['moved']}'))") == imported


def test_an_extension_that_opens_files_gets_their_pages_or_an_error(instant, walc):
    server = instant.thin()
    served = ["read", "pread_chk", "fopen", "mmap", "copy_file_range", "sendfile", "dup"]
    files = dict(zip([*served, "openat", "fcntl"], instant.seed.files.values(), strict=True))
    (server.data / "wanted").write_text("".join(f"{way} {file}\n" for way, file in files.items()))
    instant.assert_unfinished(server, *instant.seed.files)
    with pytest.raises(psycopg2.Error, match="incompatible library"):
        server.sql(f"LOAD '{walc.with_library('opens_a_file.c').env['LD_PRELOAD']}'")

    finish(walc, server)
    got = {file.suffix[1:]: file.read_bytes() for file in server.data.glob("got.*")}
    assert set(got) >= set(served)
    assert [way for way in got if got[way] != (server.data / files[way]).read_bytes()[:2 << 20]] == []


def test_pg_basebackup_is_refused_until_the_directory_is_whole(instant, clusters, workdir):
    server = instant.thin("--set", "max_wal_senders=4")
    options = ["--checkpoint=fast", "--no-sync"]
    for form in ("plain", "tar"):
        refused = server.tool("pg_basebackup", "-D", workdir / form, f"--format={form}", *options, expect=1)
        assert "wal-c fill" in refused.stderr
    finish(instant.walc, server)
    server.tool("pg_basebackup", "-D", workdir / "whole", *options)
    copy = clusters.adopt(workdir / "whole").start()
    assert not traces(copy) and copy.fingerprint() == instant.seed.contents


def test_other_programs_get_errors(instant, workdir):
    # It has left the copy's history, and keeps the WAL that pg_rewind reads before it looks at any file.
    other = instant.restore("--set", "wal_keep_size=64MB")
    other.sql("CHECKPOINT")
    other.archive_wal()
    server = instant.thin("--standby")
    server.promote()
    server.sql("SELECT * FROM ledger WHERE id = 1")
    other.sql("CREATE TABLE diverged ()")
    with pytest.raises(psycopg2.Error, match="program .* failed"):
        server.sql("CREATE TEMP TABLE t (line text)", f"COPY t FROM PROGRAM 'cat {instant.seed.files['cold']}'")
    server.stop()
    instant.assert_unfinished(server, "ledger", "cold")

    for table in ("ledger", "cold"):
        assert not run("cat", server.data / instant.seed.files[table], expect=1).stdout
    run("tar", "-cf", workdir / "copy.tar", server.data / "global", expect=2)
    run("cp", "-R", server.data, workdir / "copied", expect=1)
    server.tool("pg_checksums", "--check", "-D", server.data, expect=1)
    other.stop()
    rewind = ["pg_rewind", "--dry-run", "-D", other.data]
    assert UNFINISHED in server.tool(*rewind, "--source-pgdata", server.data, expect=1).stderr
    assert "wal-c fill" in server.start().tool(*rewind, "--source-server", conninfo(server), expect=1).stderr
    instant.assert_ends_as(server)
    server.tool(*rewind, "--source-server", conninfo(server))


def test_a_thin_copy_downloads_nothing_by_itself(instant):
    """The source ran autovacuum and autoprewarm, and its buffers held a table."""
    source = instant.restore("--set", "shared_preload_libraries=pg_prewarm")
    source.sql("ALTER SYSTEM SET autovacuum = on", "ALTER SYSTEM SET autovacuum_naptime = '1s'")
    source.sql("CREATE EXTENSION pg_prewarm", "SELECT pg_prewarm('cold')", "SELECT autoprewarm_dump_now()")
    instant.walc("backup-push", source.data, "--incremental", on=source)
    source.archive_wal()
    source.stop()

    copy = instant.thin("--set", "max_worker_processes=4")
    assert copy.value("SHOW autovacuum") == "off"
    assert copy.value("SELECT current_setting('pg_prewarm.autoprewarm', true)") in ("off", None)
    assert copy.value("SELECT n FROM ledger WHERE id = 7000") == 7000 % 97
    instant.assert_unfinished(copy, "ledger", *instant.seed.TABLES)
    stored = {path.name: path.stat().st_blocks * 512 for path in copy.data.glob(f"base/*/*.{UNFINISHED}")}
    assert 0 < sum(stored.values()) < 6 << 20, stored

    finish(instant.walc, copy)
    wait_until(lambda: copy.value("SHOW autovacuum") == "on", "autovacuum to be let go")
