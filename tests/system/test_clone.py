"""Clones of live servers: what they hold, and what they become."""

import os
import signal

import pytest

from support.backups import PAGE, add_rows, file_of, overwrite
from support.marks import on_all_versions, on_versions
from support.ports import free_port
from support.remote import (
    PASSWORD, add_role, advised_grants, listen_with_tls, over_tls, readers_of, slots_of,
)
from support.waiting import wait_until


def starting(clusters):
    return ["--start", "--pg-bin", clusters.postgres.bin, "--listen-port", free_port()]


def assert_follows(clone, primary):
    add_rows(primary, "later")
    clone.catch_up_with(primary)
    assert clone.fingerprint() == primary.fingerprint()


@on_all_versions
def test_clones_under_load_follow_their_source(clusters, bare_walc, workdir):
    """First through one stream, as a bare replication role; then, with the grants it advises, in parallel."""
    primary = listen_with_tls(clusters.new("primary", wal_segsize=1)).start()
    add_role(primary, "Copy cat")
    space = primary.create_tablespace("space")
    add_rows(primary, "spaced", options="TABLESPACE space")
    primary.sql("CREATE UNLOGGED TABLE scratch (id int)")
    if clusters.postgres.major >= 15:
        primary.sql("SET allow_in_place_tablespaces = on", "CREATE TABLESPACE inner_space LOCATION ''")
        add_rows(primary, "inside", options="TABLESPACE inner_space")
    (primary.data / "wal-c.conf").write_text("# secret")

    def clone(name, source, old_space, *options):
        mapping = f"{old_space}={workdir}/{name}-space"
        arguments = [workdir / name, "-T", mapping, "--json", *starting(clusters), *options]
        result = bare_walc("clone", *arguments, env=over_tls(source, "Copy cat"))
        return result, clusters.adopt(workdir / name)

    with primary.load():
        result, streamed = clone("streamed", primary, space, "--slot", "first")
        assert result.json["one_stream"]
        primary.sql(*advised_grants(result.stderr))
        result, parallel = clone("parallel", primary, space, "--slot=second", "--wal-dir", workdir / "wal")
        assert not result.json["one_stream"] and result.json["connections"] > 1
        result, cascaded = clone("cascaded", parallel, workdir / "parallel-space")
        assert not result.json["one_stream"] and "GRANT" not in result.stderr

    assert slots_of(primary) == ["first", "second"] and slots_of(parallel) == []
    assert (parallel.data / "pg_wal").resolve() == workdir / "wal"
    for standby in (streamed, parallel, cascaded):
        standby.catch_up_with(primary)
    assert primary.value("SELECT count(*) FROM pg_replication_slots WHERE active") == 2
    assert cascaded.value("SELECT sender_port FROM pg_stat_wal_receiver") == parallel.port
    primary.sql("DROP TABLE scratch")
    expected = primary.fingerprint()
    for standby in (cascaded, parallel, streamed):
        standby.catch_up_with(primary)
        assert standby.fingerprint() == expected
        assert PASSWORD[-3:] not in standby.value("SHOW primary_conninfo")
        assert not (standby.data / "wal-c.conf").exists()
        assert standby.value("SELECT pg_tablespace_location(oid) FROM pg_tablespace WHERE spcname = 'space'") == (
            f"{standby.data}-space"
        )
        standby.promote()
        standby.assert_intact()


@pytest.mark.thorough
def test_a_clone_uses_an_archive_only_on_purpose(cluster, clusters, walc, bare_walc, archive, workdir):
    add_rows(cluster).configure(restore_command="cp /elsewhere/%f %p", synchronous_standby_names="")
    cluster.archive_wal()

    def clone(runner, name, source, *options):
        result = runner("clone", workdir / name, "--json", *starting(clusters), *options, on=source)
        # Hooks that were copied by accident would find the archive.
        return result, clusters.adopt(workdir / name, walc.env)

    result, bare = clone(bare_walc, "bare", cluster)
    assert result.json["archive"] is None and "archiving" in result.json["not_cloned"][0]
    assert bare.value("SHOW archive_mode") == "off" and "wal-fetch" not in bare.value("SHOW restore_command")

    result, copy = clone(walc, "copy", cluster, "--promote")
    assert (result.json["role"], result.json["timeline"]) == ("copy", 2)
    assert not copy.value("SELECT pg_is_in_recovery()") and copy.fingerprint() == cluster.fingerprint()
    for setting, value in [("archive_mode", "off"), ("primary_conninfo", ""), ("restore_command", "exit 1")]:
        assert copy.value(f"SHOW {setting}") == value
    assert copy.value("SHOW max_logical_replication_workers") == "0"
    assert "is a copy" in walc("backup-push", copy.data, on=copy, expect=1).stderr

    result, of_copy = clone(walc, "of-copy", copy)
    assert "will not use the archive" in result.stderr and "wal-fetch" not in of_copy.value("SHOW restore_command")
    assert_follows(of_copy, copy)

    result, standby = clone(walc, "standby", cluster)
    assert result.json["will_archive"]
    standby.stop()
    add_rows(cluster).archive_wal()
    expected = cluster.fingerprint()
    cluster.stop()
    standby.start()
    wait_until(lambda: standby.fingerprint() == expected, "the standby to fall back on the archive")
    assert not any("wal_005/00000002" in key for key in archive.list())
    standby.promote()
    segment = standby.archive_wal()
    assert segment.startswith("00000002") and any(segment in key for key in archive.list())


@on_versions(13, 18)
@pytest.mark.thorough
def test_delta_moves_only_what_differs(clusters, bare_walc, workdir):
    primary = clusters.new("primary", wal_segsize=1, autovacuum=False).start()
    space = primary.create_tablespace("space")
    for table in ("kept", "shrunk", "dropped"):
        add_rows(primary, table, 20000, "TABLESPACE space" * (table == "kept"))
    primary.sql("VACUUM FREEZE")
    options = [workdir / "clone", "-T", f"{space}={workdir}/clone-space", "--json"]
    first = bare_walc("clone", *options, *starting(clusters), on=primary).json
    assert first["transferred"] >= first["size"] * 0.99

    # The stale copy has gone its own way, and has rotted.
    stale = clusters.adopt(workdir / "clone")
    stale.promote()
    own = file_of(add_rows(stale, "own"), "own")
    kept, dropped = file_of(stale, "kept"), file_of(stale, "dropped")
    assert "a server is running" in bare_walc("clone", *options, "--delta", on=primary, expect=1).stderr
    stale.stop()
    overwrite(kept, 3 * PAGE + 100, b"rot")
    primary.sql("UPDATE kept SET body = '' WHERE id % 5000 = 0", "DELETE FROM shrunk WHERE id > 99", "VACUUM shrunk")
    primary.sql("DROP TABLE dropped", "CHECKPOINT")

    assert "--delta" in bare_walc("clone", *options, on=primary, expect=1).stderr
    add_role(primary, "plain")
    refused = bare_walc("clone", *options, "--delta", "-U", "plain", on=primary, expect=1)
    assert advised_grants(refused.stderr) and (stale.data / "global/pg_control").exists()

    second = bare_walc("clone", *options, "--delta", on=primary).json
    assert 0 < second["transferred"] < second["size"] / 20
    assert not own.exists() and not dropped.exists()
    for table in ("kept", "shrunk"):
        original = file_of(primary, table)
        assert (stale.data / original.relative_to(primary.data)).read_bytes() == original.read_bytes()
    stale.move_to_free_port().start()
    assert_follows(stale, primary)
    stale.promote()
    stale.assert_intact()


@pytest.mark.thorough
def test_a_standby_is_cloned_across_its_primarys_failover(clusters, bare_walc, workdir):
    old = add_rows(clusters.new("old", wal_segsize=1, wal_keep_size="64MB").start())
    new = clusters.standby_of(old, "new")
    bare_walc("clone", workdir / "source", *starting(clusters), on=new)
    source = clusters.adopt(workdir / "source")
    job = bare_walc.start("clone", workdir / "clone", "--promote", "--max-rate=16MB", "--json", on=source)
    readers_of(job, source)
    job.signal(signal.SIGSTOP)
    old.stop()
    new.promote()
    add_rows(new).sql("CHECKPOINT")
    source.catch_up_with(new)
    source.sql("CHECKPOINT")
    job.signal(signal.SIGCONT)
    assert job.wait().json["timeline"] == 2

    copy = clusters.adopt(workdir / "clone").start()
    copy.wait_for_promotion()
    assert copy.timeline == 3 and copy.fingerprint() == new.fingerprint()
    copy.assert_intact()


@pytest.mark.thorough
def test_pg_basebackups_flags_and_odd_layouts(clusters, bare_walc, workdir):
    """The configuration lives elsewhere, as Debian's does, and the data directory holds what SQL cannot tell."""
    primary = clusters.new("primary", wal_segsize=1)
    etc = workdir / "etc"
    (etc / "conf.d").mkdir(parents=True)
    (etc / "conf.d/memory.conf").write_text("work_mem = '7MB'\n")
    (primary.data / "pg_hba.conf").rename(etc / "pg_hba.conf")
    with open(primary.data / "postgresql.conf", "a") as file:
        file.write(f"include_dir '{etc}/conf.d'\nhba_file = '{etc}/pg_hba.conf'\n")
    add_rows(primary.configure(unix_socket_directories=f"{workdir},{primary.data}").start())
    (primary.data / "nested").mkdir()
    primary.sql(f"CREATE TABLESPACE nested LOCATION '{primary.data}/nested'")
    add_rows(primary, "nested", options="TABLESPACE nested")
    odd_name, odd_content = "it's \\ {\u00e4}\n", os.urandom(3_000_001)
    (primary.data / odd_name).write_bytes(odd_content)
    (primary.data / os.fsdecode(b"not text \xff")).write_text("junk")
    os.mkfifo(primary.data / "pipe")
    (primary.data / "dangling").symlink_to("nowhere")
    primary.sql("SELECT pg_create_physical_replication_slot('made_before')")

    target = workdir / "it's a clone"
    flags = "-RPv -Fp -X stream -C -S made_before -c fast -r 1000M -w -s 10 --label=nightly".split()
    address = ["-h", workdir, "-p", primary.port, "-d", "user=postgres replication=true"]
    result = bare_walc("clone", "-D", target, *flags, *address, "--waldir=wal", env={"PGDATA": primary.data})
    assert 'leaving out "not text' in result.stderr and (target / "pg_wal").resolve() == workdir / "wal"
    assert (target / odd_name).read_bytes() == odd_content and not list(target.glob(".s.PGSQL*"))
    assert primary.value("SELECT restart_lsn IS NOT NULL FROM pg_replication_slots WHERE NOT temporary")
    (etc / "conf.d/memory.conf").unlink()
    clone = clusters.adopt(target).start()
    assert_follows(clone, primary)
    assert clone.value("SHOW work_mem") == "7MB" and clone.value("SHOW hba_file") == f"{target}/pg_hba.conf"
    assert file_of(clone, "nested").resolve().is_relative_to(target / "nested")

    def refused(*arguments):
        return bare_walc("clone", *arguments, on=primary, env={"PGDATA": workdir / "no"}, expect=1).stderr

    assert "DIR is missing" in refused()
    assert "is active" in refused("no", "--slot", "made_before")
    assert "--listen-port" in refused("no", "--start", "--pg-bin", clusters.postgres.bin)
    assert "lies inside" in refused(primary.data / "new/no") and not (primary.data / "new").exists()
    assert "--pgdata" not in bare_walc("clone", "--help").stdout
    assert "needs a name" in refused("no", "-C")
    assert "lower-case" in refused("no", "--slot", 'a" b')
    assert "does not go with" in refused("no", "--slot", "a", "--promote")
    assert "is not one of" in refused("no", "-Ft")
    assert "minimum" in refused("no", "--max-rate", "31")
    assert "no tablespace at" in refused("no", "-T", "/a=/b")
    add_role(primary, "nobody", "")
    stderr = refused("no", "-U", "nobody")
    assert "ALTER ROLE nobody REPLICATION;" in stderr and advised_grants(stderr)
    (primary.data / "loop").symlink_to(".")
    assert "leads to a directory that contains it" in refused("no")
    assert not (workdir / "no").exists() and slots_of(primary) == ["made_before"]
