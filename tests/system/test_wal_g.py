"""Stock WAL-G can take over an archive that wal-c wrote. WAL_G names the binary to try."""

import os
import re

import pytest

from support.archive import wal_key
from support.backups import add_rows, backup_names, lose
from support.marks import on_both_stores
from support.recovery import create_branch
from support.runner import Runner

WAL_G = os.environ.get("WAL_G")
pytestmark = [pytest.mark.may_skip, pytest.mark.skipif(not WAL_G, reason="WAL_G names no binary")]

LIST_FORMS = [
    [*detail, *json, *pretty]
    for detail in ([], ["--detail"])
    for json in ([], ["--json"])
    for pretty in ([], ["--pretty"])
]


@pytest.fixture
def wal_g(sandbox, archive):
    return Runner({**sandbox.env, **archive.wal_g_env}, sandbox.path, WAL_G)


def back_up(walc, cluster):
    return walc("backup-push", cluster.data, "--json", on=cluster).json["backup_name"]


def listing(tool, form):
    """wal-c keeps a file's time to the microsecond, where WAL-G prints nanoseconds."""
    text = tool("backup-list", *form).stdout
    return re.sub(r"(\.\d{6})\d+Z", lambda time: time[1].rstrip("0").rstrip(".") + "Z", text)


def recover(wal_g, clusters, data, name="LATEST"):
    wal_g("backup-fetch", data, name)
    return clusters.adopt(data).configure(archive_mode="off").recover_with(wal_g)


@on_both_stores
def test_it_restores_our_backup_and_replays_our_wal(cluster, clusters, walc, wal_g, workdir):
    with cluster.load():
        back_up(walc, cluster)
        cluster.sql("CREATE TABLE after_backup AS SELECT generate_series(1, 10000) AS n")
    cluster.archive_wal()
    contents = cluster.fingerprint()
    cluster.destroy()

    restored = recover(wal_g, clusters, workdir / "elsewhere")
    assert restored.fingerprint() == contents
    restored.assert_intact()


def test_it_restores_our_incrementals_and_merged_backups(clusters, walc, wal_g, workdir):
    cluster = clusters.new(wal_segsize=1, autovacuum=False).archive_with(walc).start()
    for table in ("t", "shrinks", "dropped", "untouched"):
        add_rows(cluster, table, rows=20000)
    back_up(walc, cluster)
    for mode, changes in [
        ("wal", ["UPDATE t SET body = 'a' WHERE id % 900 = 0", "DELETE FROM shrinks WHERE id > 5000", "VACUUM"]),
        ("scan", ["DROP TABLE dropped", "CREATE TABLE later AS TABLE t", "INSERT INTO shrinks (body) VALUES ('b')"]),
        ("wal", ["UPDATE later SET body = 'c' WHERE id % 900 = 1", "TRUNCATE t"]),
    ]:
        cluster.sql(*changes)
        newest = walc("backup-push", cluster.data, f"--incremental={mode}", "--json", on=cluster).json
    merged = walc("merge", "LATEST", "--json").json
    contents = lose(cluster)

    for name in (newest["backup_name"], merged["backup_name"]):
        restored = recover(wal_g, clusters, workdir / name, name)
        assert restored.fingerprint() == contents
        restored.assert_intact()


def test_it_restores_our_tablespaces(cluster, clusters, walc, wal_g):
    location = cluster.create_tablespace("fast")
    cluster.sql("CREATE TABLE t TABLESPACE fast AS SELECT generate_series(1, 100000) AS n")
    back_up(walc, cluster)
    cluster.sql("DELETE FROM t WHERE n % 7 = 0")
    cluster.archive_wal()
    contents = cluster.fingerprint()
    cluster.destroy()
    assert not location.exists()

    # WAL-G makes the links under the original data directory, wherever it is told to restore.
    restored = recover(wal_g, clusters, cluster.data)
    assert [link.resolve() for link in restored.data.glob("pg_tblspc/*")] == [location]
    assert restored.fingerprint() == contents
    restored.assert_intact()


@on_both_stores
def test_it_fetches_our_segments_and_history_files(record_wal, walc, wal_g, workdir):
    files = record_wal(2).lay_out(workdir / "data")
    files.append(workdir / "data/pg_wal/00000002.history")
    files[-1].write_text("1\t0/4000000\tno recovery target specified\n")
    for file in files:
        walc("wal-push", file)
        wal_g("wal-fetch", file.name, workdir / file.name)
        assert (workdir / file.name).read_bytes() == file.read_bytes()


@on_both_stores
def test_backup_list_prints_the_same(cluster, walc, wal_g):
    def assert_same_listings():
        for form in LIST_FORMS:
            assert listing(walc, form) == listing(wal_g, form), form

    cluster.archive_wal()
    assert_same_listings()
    names = [back_up(walc, cluster) for _ in range(2)]
    assert [backup["backup_name"] for backup in wal_g("backup-list", "--json").json] == names
    assert_same_listings()


@on_both_stores
def test_its_delete_leaves_our_own_objects_alone(cluster, clusters, archive, walc, wal_g):
    old_segment = cluster.archive_wal()
    old = back_up(walc, cluster)
    cluster.fill()
    new = back_up(walc, cluster)
    cluster.archive_wal()
    contents = cluster.fingerprint()
    cluster.destroy()
    ours = archive.sizes("wal-c/")
    assert ours

    wal_g("delete", "retain", "FULL", "1", "--confirm")
    wal_g("delete", "garbage", "--confirm")

    assert wal_key(old_segment) not in archive
    assert archive.list(f"basebackups_005/{old}") == []
    assert archive.sizes("wal-c/") == ours
    assert [backup["backup_name"] for backup in walc("backup-list", "--json").json] == [new]
    assert clusters.restore(walc).fingerprint() == contents


@on_both_stores
def test_its_delete_keeps_a_branch_and_the_backup_under_it(cluster, clusters, archive, walc, wal_g):
    unneeded, base = back_up(walc, cluster), back_up(walc, add_rows(cluster))
    branch, on_branch = create_branch(walc, clusters, "dev"), walc.with_env(WALC_BRANCH="dev")
    add_rows(branch).archive_wal()
    of_branch = branch.fingerprint()
    own = back_up(on_branch, branch)
    branch.destroy()
    for _ in range(6):
        add_rows(cluster).archive_wal()
    newest = back_up(walc, cluster)
    cluster.destroy()
    ours = archive.sizes("wal-c/")

    wal_g("delete", "retain", "FULL", "1", "--confirm")
    wal_g("delete", "garbage", "--confirm")
    assert backup_names(walc) == [base, newest] and not archive.list(f"basebackups_005/{unneeded}")
    assert archive.sizes("wal-c/") == ours
    assert clusters.restore(on_branch, "--as-copy", "--backup", own).fingerprint() == of_branch

    walc("branch", "delete", "dev", "--confirm")
    wal_g("delete", "retain", "FULL", "1", "--confirm")
    assert backup_names(walc) == [newest]


def test_we_mark_and_delete_what_it_wrote(clusters, walc, wal_g, archive, workdir):
    wal_g = wal_g.with_env(WALG_DELTA_MAX_STEPS="1", PGUSER="postgres", PGDATABASE="postgres")
    archive.path.mkdir()
    cluster = clusters.new().archive_with(wal_g).start()
    for number in range(4):
        cluster.sql(f"CREATE TABLE t{number} AS SELECT {number} AS n")
        wal_g("backup-push", cluster.data, "--add-user-data", f'{{"n": {number}}}', on=cluster)
    cluster.archive_wal()
    contents = cluster.fingerprint()
    cluster.destroy()
    first, its_delta, second, _ = (row["backup_name"] for row in wal_g("backup-list", "--json").json)

    walc("backup-mark", its_delta)
    walc("delete", "target", "--target-user-data", '{"n":3}', "--confirm")
    walc("expire", "--keep-full=1", "--confirm")
    rows = wal_g("backup-list", "--detail", "--json").json
    marks = {row["backup_name"]: row["is_permanent"] for row in rows}
    assert marks == {first: True, its_delta: True, second: False}
    assert recover(wal_g, clusters, workdir / "restored").fingerprint() == contents
