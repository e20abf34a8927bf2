"""Every kind of server can start before its files have arrived, from every backup that can be entered at a page."""

import re

import pytest

from support.backups import back_up, lose
from support.instant import create_table, digest, finish, rows, traces
from support.marks import on_all_versions, on_s3, on_versions
from support.recovery import create_branch
from support.releases import RECORDED_BY_0_1
from support.targets import now, plan, position, refusal
from support.waiting import wait_until
from support.wal_g import KEY, contents, load_recorded


def assert_fills_by_itself(instant, valve, server):
    instant.assert_unfinished(server, "cold")
    pid = server.pid
    valve.release()
    wait_until(lambda: not traces(server), "the fill to end")
    finish(instant.walc, server)
    assert server.pid == pid


@on_s3
@on_all_versions
def test_the_cluster_takes_writes_and_archives_them_and_a_standby_follows(instant, valve, walc):
    valve.hold(instant.seed.parts["cold"])
    cluster = instant.restore("--instant", walc=valve.walc)
    standby = instant.restore("--instant", "--standby", walc=valve.walc)
    assert cluster.timeline == 2 and standby.value("SELECT pg_is_in_recovery()")
    cluster.sql("UPDATE ledger SET n = -n WHERE id % 50 = 0", "DELETE FROM shrunk WHERE id > 100", "VACUUM shrunk")
    cluster.archive_wal()
    wait_until(lambda: all(digest(standby, t) == digest(cluster, t) for t in ("ledger", "shrunk")), "the standby")

    instant.assert_unfinished(standby, "cold")
    assert_fills_by_itself(instant, valve, cluster)
    wait_until(lambda: not traces(standby), "the standby's fill to end")
    finish(walc, standby)
    expected = cluster.fingerprint()
    assert expected["postgres", "cold"] == instant.seed.contents["postgres", "cold"]
    assert all(digest(standby, table) == expected["postgres", table] for table in ["ledger", *instant.seed.TABLES])
    assert instant.restore("--as-copy").fingerprint() == expected
    assert not cluster.sql("SELECT name FROM pg_file_settings WHERE setting LIKE '%wal-c-fill%'")
    cluster.assert_intact()


@on_s3
@on_all_versions
def test_a_branch_is_written_and_restored_again(instant, valve, clusters, walc, workdir):
    valve.hold(instant.seed.parts["cold"])
    socket = ["--set", f"unix_socket_directories={workdir}"]
    branch = create_branch(valve.walc, clusters, "side", "--instant", *socket)
    branch.sql("UPDATE ledger SET n = -1 WHERE id % 100 = 0")
    branch.archive_wal()
    assert_fills_by_itself(instant, valve, branch)
    expected = branch.fingerprint()
    assert expected != instant.seed.contents
    instant.assert_ends_as(instant.thin("--branch", "side"), expected)

    thin = create_branch(walc, clusters, "thin", "--thin", *socket)
    instant.assert_unfinished(thin, "ledger", "cold")
    instant.assert_ends_as(thin)


@on_all_versions
def test_every_target(instant, walc):
    cluster = instant.restore()
    states = [digest(cluster, "moved")]

    def change():
        xid = cluster.value("WITH changed AS (UPDATE moved SET n = n + 1 WHERE id % 500 = 0) SELECT txid_current()")
        states.append(digest(cluster, "moved"))
        return xid

    change()
    time = now(cluster)
    xid = change()
    change()
    cluster.sql("SELECT pg_create_restore_point('point')")
    change()
    lsn = position(cluster)
    change()
    lose(cluster)

    targets = [["--to-consistent"], ["--to-time", time], ["--to-xid", xid, "--pause"], ["--to-name", "point"]]
    for target, state in zip([*targets, ["--to-lsn", lsn, "--before"]], states):
        copy = instant.restore("--thin", *target)
        instant.assert_unfinished(copy, "cold")
        assert digest(copy, "moved") == state, target
        if "--pause" in target:
            walc("promote", copy.data)
            copy.wait_for_promotion()
            instant.assert_unfinished(copy, "cold")
        copy.stop("immediate")
    taken_over = instant.restore("--instant", "--take-over", "--to-xid", xid, "--before")
    instant.assert_ends_as(taken_over, {**instant.seed.contents, ("postgres", "moved"): states[1]})


def test_the_cluster_itself_is_never_thin(instant, walc):
    assert "--instant" in refusal(walc, "--thin")


@on_all_versions
@pytest.mark.parametrize("codec", [
    "zstd", *(pytest.param(codec, marks=pytest.mark.repeat) for codec in ("lz4", "brotli", "none")),
])
def test_an_encrypted_chain_with_a_tablespace_gives_each_page_its_newest_form(clusters, walc, workdir, codec):
    """The old members' frames also hold pages that later ones replaced, or cut off."""
    walc = walc.with_env(WALC_LIBSODIUM_KEY="a key for the chain of this test", WALC_COMPRESSION=codec)
    primary = clusters.new("primary", wal_segsize=1, autovacuum=False).start()
    space = primary.create_tablespace("space")
    tables = ["speckled", "regrown", "shortened", "untouched"]
    for table in tables:
        create_table(primary, table, options="TABLESPACE space" if table in ("speckled", "untouched") else "")
    back_up(walc, primary.archive_with(walc))
    primary.sql("UPDATE speckled SET n = -1 WHERE id % 30 = 0", "DELETE FROM regrown WHERE id > 300", "VACUUM regrown")
    back_up(walc, primary, "--incremental=scan")
    primary.sql("UPDATE speckled SET n = -2 WHERE id % 45 = 0", f"INSERT INTO regrown {rows(9001, 11000)}")
    primary.sql("DELETE FROM shortened WHERE id > 2000", "VACUUM shortened")
    assert back_up(walc, primary, "--incremental=wal").count("_D_")
    files = [primary.value(f"SELECT pg_relation_filepath('{table}')") for table in tables]
    sizes = [(primary.data / file).stat().st_size for file in files]
    expected = lose(primary)

    for name in ("on-demand", "in-the-background"):
        copy = clusters.restore(walc, "--thin", "--as-copy", "-T", f"{space}={workdir / name}")
        assert all((copy.data / file).is_symlink() for file in files)
        assert (copy.data / files[0]).parent.resolve().is_relative_to(workdir / name)
        if name == "on-demand":
            # The newest pages first, and then their neighbours from the older members.
            for block in range(400, 0, -60):
                copy.sql(f"SELECT * FROM speckled WHERE ctid = '({block},1)'")
            assert copy.fingerprint() == expected
        finish(walc, copy)
        assert [(copy.data / file).stat().st_size for file in files] == sizes
        assert copy.restart().fingerprint() == expected
    copy.assert_intact()


@pytest.mark.may_skip
@on_versions(18)
def test_a_backup_by_0_1(clusters, walc, archive):
    if clusters.postgres.major != 18:
        pytest.skip("the recorded archive is of PostgreSQL 18")
    notes = load_recorded(archive, RECORDED_BY_0_1)
    walc = walc.with_env(WALC_LIBSODIUM_KEY="the key of the archive that 0.1 wrote")
    copy = clusters.restore(walc, "--thin", "--as-copy")
    assert any(path.is_symlink() for path in copy.data.glob("base/*/*"))
    assert contents(copy) == notes["in_tails"]
    finish(walc, copy)
    assert contents(copy.restart()) == notes["in_tails"]
    copy.assert_intact()


def assert_refused_with_a_hint_that_works(walc, name, is_chain):
    __tracebackhide__ = True
    for options in (["--instant", "--take-over"], ["--thin"]):
        said = refusal(walc, "--backup", name, "--to-consistent", *options)
        assert "cannot be entered at a page" in said
    merge = re.search(r"`wal-c (merge [^`]+)`", said)
    assert merge or not is_chain
    if merge:
        merged = walc(*merge[1].split(), "--json").json["backup_name"]
        plan(walc, "--backup", merged, "--to-consistent", "--thin", "--no-start")


@pytest.mark.parametrize("member", [0, 1], ids=["full", "chain"])
def test_a_backup_by_wal_g_is_refused_with_a_hint(walc, archive, member):
    walc = walc.with_env(**KEY)
    assert_refused_with_a_hint_that_works(walc, load_recorded(archive)[member]["name"], member > 0)


@pytest.mark.parametrize("member", [0, 1], ids=["full", "chain"])
def test_a_backup_in_lzma_is_refused_with_a_hint(clusters, walc, member):
    # lzma is slow, so the cluster is made small.
    primary = clusters.new("primary", wal_segsize=1).start()
    primary.sql("UPDATE pg_database SET datistemplate = false", *(f"DROP DATABASE template{n}" for n in (0, 1)))
    name = back_up(walc, primary.archive_with(walc), "--compression", "lzma")
    if member:
        name = back_up(walc, primary, "--incremental=scan")
    primary.stop()
    assert_refused_with_a_hint_that_works(walc, name, member > 0)
