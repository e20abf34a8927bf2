"""A standby never shares a tablespace with its primary, and a restored directory can be moved."""

import contextlib
import shutil

import pytest

from support.backups import add_rows, back_up
from support.marks import on_versions
from support.recovery import await_data, await_streaming, conninfo, create_branch, start_options
from support.waiting import wait_until


def is_self_contained(cluster):
    links = list(cluster.data.glob("pg_tblspc/*"))
    return links and all(link.resolve().is_relative_to(cluster.data) for link in links)


def read_if_there(path):
    with contextlib.suppress(FileNotFoundError):
        return path.read_bytes()
    return b""


def move(clusters, cluster):
    cluster.stop()
    moved = clusters.adopt(cluster.data.rename(cluster.data.with_name(cluster.data.name + " moved")), cluster.env)
    return moved.start()


@on_versions(13, 18)
def test_a_streamed_tablespace_gets_a_place_of_its_own(primary, clusters, walc, bare_walc, postgres, workdir):
    back_up(walc, add_rows(primary))
    standbys = [clusters.restore(walc, "--standby", "--primary", conninfo(primary))]
    bare_walc("clone", workdir / "clone", *start_options(postgres), on=primary)
    standbys.append(clusters.adopt(workdir / "clone"))
    for standby in standbys:
        await_streaming(standby)

    location = primary.create_tablespace("late")
    expected = add_rows(primary, "a", options="TABLESPACE late").fingerprint()
    for standby in standbys:
        wait_until(lambda: not standby.pid, "replay to stop at the record")
        assert not list(standby.data.glob("pg_tblspc/*"))
        await_data(standby.move_to_free_port().start(), expected)
        # Streaming has written the record anew, and replay meets it again.
        await_streaming(standby)
        standby.stop("immediate")
        await_data(standby.start(), expected)

    primary.archive_wal()
    expected = add_rows(primary).fingerprint()
    for standby in standbys:
        await_data(standby, expected)
    walc("promote", standbys[0].data, "--replace-primary")
    standbys[1].promote()
    for standby in standbys:
        # Crash recovery would meet no fence.
        assert not any(bytes(location) in read_if_there(path) for path in standby.data.glob("pg_wal/0*"))
        standby.sql("DROP TABLE a", "CHECKPOINT", "DROP TABLESPACE late")
        standby.create_tablespace("own")
    assert location.exists() and primary.restart().fingerprint() == expected


def test_a_fenced_standby_outlives_a_dropped_tablespace(primary, clusters, walc):
    location = primary.create_tablespace("gone")
    back_up(walc, add_rows(primary))
    standby = clusters.restore(walc, "--standby", "--primary", conninfo(primary), "-T", f"{location}={location}2")
    add_rows(primary, "brief", options="TABLESPACE gone").sql("DROP TABLE brief", "DROP TABLESPACE gone")
    standby.catch_up_with(primary)
    # It replays that table's records again, though its folder is gone.
    standby.stop("immediate")
    standby.start().catch_up_with(primary)
    walc("backup-push", standby.data, "--with-wal", on=standby)
    walc("backup-push", "--with-wal", on=standby)
    wait_until(lambda: not list(location.iterdir()), "the primary's owner file to go")
    standby.promote()
    wait_until(lambda: not list(standby.data.glob("pg_tblspc/*")), "the link to go with the fence")


def test_shared_storage_fences_a_standby_that_sees_no_other_server(primary, walc, workdir):
    back_up(walc, add_rows(primary))
    primary.stop()
    walc("restore", data := workdir / "standby", "--standby")
    (data / "patroni.dynamic.json").write_text("{}")
    for host, is_fenced in (walc, False), (walc.with_library("network_storage.c"), True):
        host("wal-fetch", "0000000100000009000000AA", "pg_wal/RECOVERYXLOG", cwd=data, expect=74,
             env={"WALC_WORKER": "off"})
        assert (data / "wal-c.fence").exists() == is_fenced
        assert bool((data / "pg_tblspc").stat().st_mode & 0o200) != is_fenced


def test_the_primary_that_patroni_has_demoted_is_fenced(primary, clusters, walc):
    standby = clusters.standby_of(primary, restore_command=f"{walc.binary} wal-fetch %f %p")
    (standby.data / "patroni.dynamic.json").write_text("{}")
    await_streaming(standby.restart())
    primary.create_tablespace("late")
    expected = add_rows(primary, options="TABLESPACE late").fingerprint()
    wait_until(lambda: not standby.pid, "replay to stop at the record")
    await_data(standby.start(), expected)
    assert is_self_contained(standby)
    primary.stop()
    standby.promote()
    standby.archive_wal()
    standby.create_tablespace("own")


@on_versions(13, 18)
def test_copies_and_branches_need_no_flag_and_can_be_moved(primary, clusters, walc, bare_walc, postgres, workdir):
    primary.create_tablespace("early")
    back_up(walc, add_rows(primary, "a", options="TABLESPACE early"))
    primary.create_tablespace("late")
    add_rows(primary, "b", options="TABLESPACE late").archive_wal()
    expected = primary.fingerprint()

    walc("restore", workdir / "unstarted", "--as-copy")
    copy = clusters.adopt((workdir / "unstarted").rename(workdir / "copy")).start()
    copy.wait_for_promotion()
    bare_walc("clone", workdir / "clone", "--promote", *start_options(postgres), on=primary)
    for each in (copy, clusters.adopt(workdir / "clone")):
        each = move(clusters, each)
        assert each.fingerprint() == expected and is_self_contained(each)

    branch = move(clusters, create_branch(walc, clusters, "b"))
    bare_walc("backup-push", add_rows(add_rows(branch, "a"), "b").data, on=branch)
    add_rows(branch, "b").archive_wal()
    assert clusters.restore(walc.with_env(WALC_BRANCH="b"), "--as-copy").fingerprint() == branch.fingerprint()
    assert f'server in "{branch.data}"' in walc("branch", "delete", "b", "--confirm", expect=1).stderr
    assert primary.fingerprint() == expected


def test_a_moved_standby_fetches_streams_and_archives(primary, clusters, walc, workdir):
    primary.sql("CREATE ROLE replicator REPLICATION LOGIN PASSWORD 'secret'")
    rules = primary.data / "pg_hba.conf"
    rules.write_text("local replication replicator scram-sha-256\n" + rules.read_text())
    back_up(walc, add_rows(primary.restart()))
    walc("restore", workdir / "first", "--standby", "--primary", conninfo(primary) + " user=replicator password=secret")
    assert str(workdir / "first") not in (workdir / "first/postgresql.auto.conf").read_text()
    segment = add_rows(primary).archive_wal()
    standby = clusters.adopt((workdir / "first").rename(workdir / "second")).start()
    await_streaming(standby)

    # As pg_rewind runs it, from another directory.
    command = standby.value("SHOW restore_command").replace("%f", segment).replace("%p", f"{standby.data}/pg_wal/got")
    standby.tool("/bin/sh", "-c", command)
    assert (standby.data / "pg_wal/got").exists()

    primary.stop()
    walc("promote", standby.data)
    add_rows(standby).archive_wal()
    assert clusters.restore(walc, "--as-copy").fingerprint() == standby.fingerprint()


def test_the_archive_gets_the_primarys_record_from_a_standby_that_redirected_it(primary, clusters, walc, workdir):
    back_up(walc, add_rows(primary))
    standby = clusters.restore(walc, "--standby", "--primary", conninfo(primary))
    await_streaming(standby)
    primary.configure(archive_command="false").create_tablespace("late")
    segment = add_rows(primary, "a", options="TABLESPACE late").switch_wal()
    expected = add_rows(primary).fingerprint()
    wait_until(lambda: not standby.pid, "replay to stop at the record")
    await_data(standby.start(), expected)
    primary.lose_node()
    walc("promote", standby.data, "--replace-primary")
    standby.archive_wal()

    walc("wal-fetch", segment, workdir / "archived")
    is_equal = (workdir / "archived").read_bytes() == (primary.data / "pg_wal" / segment).read_bytes()
    assert is_equal and clusters.restore(walc, "--as-copy").fingerprint() == expected


def test_the_primary_goes_on_archiving_after_a_redirected_record_was_streamed_from_its_standby(primary, clusters, walc):
    back_up(walc, add_rows(primary))
    standby = clusters.restore(walc, "--standby", "--primary", conninfo(primary))
    await_streaming(standby)
    primary.configure(archive_command="false").create_tablespace("late")
    primary.sql("CHECKPOINT")
    segment = add_rows(primary, options="TABLESPACE late").switch_wal()
    expected = add_rows(primary).fingerprint()
    wait_until(lambda: not standby.pid, "replay to stop at the record")
    # As when it had received the whole segment before replay stopped.
    shutil.copy(primary.data / "pg_wal" / segment, standby.data / "pg_wal")
    await_data(standby.start(), expected)
    walc("backup-push", standby.data, "--with-wal", on=standby)
    walc("wal-push", primary.data / "pg_wal" / segment)


def test_a_copy_on_a_standbys_host_raises_no_fence(primary, clusters, walc):
    back_up(walc, add_rows(primary))
    primary.stop()
    clusters.restore(walc, "--as-copy")
    standby = clusters.restore(walc, "--standby")
    (standby.data / "patroni.dynamic.json").write_text("{}")
    walc("wal-fetch", "0000000100000000000000F0", standby.data / "pg_wal/RECOVERYXLOG", expect=74)
    assert not (standby.data / "wal-c.fence").exists()


def test_a_fenced_standby_can_be_rebuilt_after_pg_rewind_or_a_removal(primary, clusters, walc):
    location = primary.create_tablespace("fast")
    back_up(walc, add_rows(primary, options="TABLESPACE fast"))
    options = ["--standby", "--primary", conninfo(primary), "-T", f"{location}={location}2"]
    standby = clusters.restore(walc, *options, name="standby")
    standby.stop()
    # As pg_rewind leaves it.
    (standby.data / "wal-c.fence").unlink()
    standby = clusters.restore(walc, *options, "--delta", name="standby")
    await_data(standby, primary.fingerprint())
    standby.stop()

    # As Patroni's reinit does without keep_data.
    shutil.rmtree(f"{location}2")
    shutil.rmtree(standby.data, ignore_errors=True)
    assert any((standby.data / "pg_tblspc").iterdir())
    walc("patroni", "restore", "--datadir", standby.data, "--connstring", conninfo(primary), *options[-2:])
    standby.move_to_free_port().configure(primary_conninfo=conninfo(primary), archive_mode=False)
    await_data(standby.start(), primary.fingerprint())


@on_versions(13, 18)
@pytest.mark.thorough
def test_a_branchs_tablespaces_go_through_its_backups_and_clones(primary, clusters, walc, bare_walc, postgres, workdir):
    primary.create_tablespace("early")
    primary.sql("CREATE ROLE replicator REPLICATION LOGIN")
    back_up(walc, add_rows(primary, "a", options="TABLESPACE early"))
    branch = create_branch(walc, clusters, "b")
    on_branch = walc.with_env(WALC_BRANCH="b")
    branch.create_tablespace("own")
    add_rows(branch, "b", options="TABLESPACE own")
    for how in ([branch.data, "--full"], [branch.data, "--incremental"], ["--incremental"], ["-U", "replicator"]):
        on_branch("backup-push", *how, on=add_rows(add_rows(branch, "a"), "b"))
        copy = clusters.restore(on_branch, "--as-copy", "--delta", name="copy")
        assert copy.fingerprint() == branch.fingerprint() and is_self_contained(copy)
        copy.stop()
    for user in ("postgres", "replicator"):
        bare_walc("clone", workdir / user, "--promote", "-U", user, *start_options(postgres), on=branch)
        clone = clusters.adopt(workdir / user).restart()
        assert clone.fingerprint() == branch.fingerprint() and is_self_contained(clone)
