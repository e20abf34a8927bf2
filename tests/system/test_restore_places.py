"""Where a restore puts tablespaces and WAL, and restoring only some databases."""

import re

from support.backups import PAGE, add_rows, back_up, lose
from support.marks import on_all_versions, on_versions
from support.recovery import SEGMENT, await_data, contents, create_branch, start_options


def places(cluster):
    return sorted(link.resolve() for link in cluster.data.glob("pg_tblspc/*"))


def stop_with_all_archived(cluster):
    cluster.archive_wal()
    expected = cluster.fingerprint()
    cluster.stop()
    return expected


def test_tablespaces_and_wal_go_where_they_are_told(primary, clusters, walc, workdir):
    location = primary.create_tablespace("fast")
    back_up(walc, add_rows(primary, options="TABLESPACE fast"))
    expected = stop_with_all_archived(add_rows(primary))
    before = contents(location)
    moved, wal = workdir / "new = place", workdir / "wal dir"
    mapping = f"{location}/=" + moved.name.replace("=", "\\=")

    def refusal(*options):
        return walc("restore", workdir / "refused", *options, expect=1).stderr

    assert f"-T '{location}=NEW_DIRECTORY'" in refusal("--standby")
    assert "is not OLD=NEW" in refusal("-T", location)
    assert "is not empty" in refusal("-T", mapping, "--wal-dir", primary.data / "pg_wal")
    assert "inside the data directory" in refusal("-T", mapping, "--wal-dir", workdir / "refused/wal")
    assert not (workdir / "refused").exists() and not moved.exists()

    for again in ([], ["--delta"]):
        copy = clusters.restore(walc, "--as-copy", "-T", mapping, "--wal-dir", wal.name, *again, name="copy")
        assert copy.fingerprint() == expected and places(copy) == [moved]
        assert (wal / add_rows(copy).switch_wal()).exists()
        copy.stop()
    assert "exists already" in refusal("-T", mapping)
    assert contents(location) == before


def test_a_chain_is_remapped_beside_its_running_source(primary, clusters, walc, workdir):
    location = primary.create_tablespace("fast")
    for kind in ("--full", "--incremental"):
        back_up(walc, add_rows(primary, options="TABLESPACE fast"), kind)
    add_rows(primary).archive_wal()
    expected = primary.fingerprint()
    primary.sql("CHECKPOINT")
    before = contents(location)
    copy = clusters.restore(walc, "--as-copy", "-T", f"{location}={workdir}/moved")
    assert copy.fingerprint() == expected and places(copy) == [workdir / "moved"]
    add_rows(copy).stop()
    assert contents(location) == before and primary.fingerprint() == expected


@on_all_versions
def test_a_tablespace_that_only_wal_creates_is_kept_apart(primary, clusters, walc, workdir):
    back_up(walc, add_rows(primary))
    primary.sql("SELECT pg_create_restore_point('none yet')")
    first, second, gone = (primary.create_tablespace(name) for name in ("first", "second", "gone"))
    primary.sql("DROP TABLESPACE gone")
    add_rows(add_rows(primary, "a", options="TABLESPACE first"), "b", options="TABLESPACE second")
    expected = stop_with_all_archived(primary)
    before = [contents(path) for path in (first, second, gone)]

    assert places(clusters.restore(walc, "--to-name", "none yet")) == []
    copy = clusters.restore(walc, "--as-copy", "-T", f"{second}={workdir}/mapped")
    assert copy.fingerprint() == expected
    mapped, redirected = places(copy)
    assert mapped == workdir / "mapped" and redirected.is_relative_to(copy.data)
    add_rows(add_rows(copy, "a"), "b").stop()
    assert [contents(path) for path in (first, second, gone)] == before


def test_branches_and_replicas_keep_it_apart_and_the_cluster_takes_its_place(primary, clusters, walc):
    back_up(walc, add_rows(primary))
    replica = clusters.restore(walc, "--standby")
    location = primary.create_tablespace("late")
    expected = stop_with_all_archived(add_rows(primary, "a", options="TABLESPACE late"))
    before = contents(location)
    await_data(replica, expected)
    assert replica.restart().fingerprint() == expected and places(replica)[0].is_relative_to(replica.data)
    replica.stop()

    # From the record that the branch's first segment repeats, and then from a backup of its own.
    branch, on_branch = create_branch(walc, clusters, "b"), walc.with_env(WALC_BRANCH="b")
    for _ in range(2):
        of_branch = lose(add_rows(branch, "a"))
        branch = clusters.restore(on_branch)
        assert branch.fingerprint() == of_branch and places(branch)[0].is_relative_to(branch.data)
        back_up(on_branch, branch)
    assert contents(location) == before

    primary.destroy()
    successor = clusters.restore(walc)
    assert successor.fingerprint() == expected and places(successor) == [location]


def create_tablespace_across(cluster, boundary):
    """Its record, which a long path makes about 900 bytes, lies across a multiple of `boundary`."""
    location = cluster.data.parent.joinpath(*[letter * 200 for letter in "wxyz"], str(boundary))
    location.mkdir(parents=True)
    # The catalog's page images would otherwise come in between.
    cluster.create_tablespace(f"warm{boundary}")
    position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    while not 600 <= (left := -int(cluster.value(position)) % boundary) <= 800:
        padding = 800 if left < 600 else (left - 750) * 9 // 10
        cluster.sql(f"SELECT pg_logical_emit_message(false, '', repeat('x', {padding}))")
    cluster.sql(f"CREATE TABLESPACE across{boundary} LOCATION '{location}'")
    return location


@on_versions(13, 18)
def test_a_record_that_spans_pages_or_segments(primary, clusters, walc, postgres, workdir):
    back_up(walc, add_rows(primary))
    across_pages = create_tablespace_across(primary, PAGE)
    add_rows(primary, "a", options=f"TABLESPACE across{PAGE}")
    segment = (primary.data / "pg_wal" / primary.archive_wal()).read_bytes()
    assert b"w" * 200 in segment and bytes(across_pages) not in segment
    earlier = primary.fingerprint()
    across_segments = create_tablespace_across(primary, SEGMENT)
    expected = stop_with_all_archived(add_rows(primary, "b", options=f"TABLESPACE across{SEGMENT}"))
    before = [contents(across_pages), contents(across_segments)]

    stderr = walc("restore", workdir / "stopped", "--as-copy", *start_options(postgres), expect=1).stderr
    assert "spans two segments" in stderr
    advice = re.search(r"--to-lsn \S+ --before", stderr)[0].split()
    copy = clusters.restore(walc, *advice)
    assert copy.fingerprint() == earlier
    add_rows(copy, "a").stop()
    assert [contents(across_pages), contents(across_segments)] == before

    primary.destroy()
    assert clusters.restore(walc).fingerprint() == expected


@on_versions(13, 18)
def test_only_one_database_comes_back(clusters, walc, workdir):
    # Without checksums, VACUUM logs changes to pages of which the WAL holds no image.
    primary = clusters.new(wal_segsize=1, checksums=False, autovacuum=False).archive_with(walc).start()
    wanted, other = "Shop's db", 'big "one"'
    primary.sql('CREATE DATABASE "Shop\'s db"', 'CREATE DATABASE "big ""one"""')
    for db, rows in ((wanted, 100), (other, 200000)):
        primary.sql(f"CREATE TABLE t AS SELECT n, md5(n::text) FROM generate_series(1, {rows}) n", db=db)
    back_up(walc, add_rows(primary))
    for db in (wanted, other):
        primary.sql("VACUUM t", "UPDATE t SET md5 = '' WHERE n < 50", "CREATE INDEX ON t (n)", db=db)
    expected = {key: value for key, value in lose(primary).items() if key[0] != other}

    stderr = walc("restore", workdir / "copy", "--only-database", "shop", expect=1).stderr
    assert wanted in stderr and not (workdir / "copy").exists()
    whole = walc("backup-fetch", workdir / "whole", "LATEST", "--json").json
    options = ("--only-database", wanted, "--json", *start_options(clusters.postgres))
    result = walc("restore", workdir / "copy", *options, env={"PGDATABASE": other}).json
    assert result["role"] == "copy" and other in result["not_restored"][0]
    assert result["downloaded"] < 0.6 * whole["downloaded"]
    copy = clusters.adopt(workdir / "copy")
    assert copy.fingerprint() == expected
    copy.assert_intact()
