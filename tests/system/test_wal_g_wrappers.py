"""The operators and scripts around WAL-G, each with its own idea of exit codes, paths and messages.

The wrappers here do what the real ones do to a call, in a few lines of shell.
"""

import json
import re
import shutil

import pytest

from support.archive import wal_key
from support.backups import back_up, backup_names, edit_json, sentinel_key
from support.fault_proxy import FaultProxy, error
from support.hooks import Node, fill_archive
from support.marks import on_s3
from support.numbered_rows import begin, put, rows
from support.waiting import wait_until

IN_CLOUDNATIVE_PG = {"PGHOST": "/controller/run"}
HELD = "the recovery is held"


@pytest.fixture
def server(clusters, as_wal_g):
    return clusters.new(wal_segsize=1, autovacuum=False).archive_with(as_wal_g).start()


@pytest.fixture
def node(as_wal_g, wal):
    """A data directory whose archive has the first four segments."""
    fill_archive(as_wal_g, wal, wal.names[:4])
    return Node(as_wal_g, wal, empty=True)


def fetched(tool, clusters, backup, restore_command, signal="recovery.signal"):
    """A server, not yet started, that will recover with this command."""
    data = clusters.sandbox.path / f"fetched{len(clusters.all)}"
    tool("backup-fetch", "--turbo", data, backup)
    (data / signal).touch()
    return clusters.adopt(data, tool.env).configure(archive_mode="off", restore_command=restore_command)


def recovered(server):
    server.start().wait_for_promotion()
    return rows(server)


def assert_stops(server, cause):
    server.launch().wait(expect=1)
    assert cause in server.log and "selected new timeline" not in server.log


@on_s3
def test_cloudnative_pg_is_held_through_an_outage_damage_and_a_gap(server, clusters, as_wal_g, archive):
    """Its manager turns every exit code into 1, and its plugin keeps what we print until we have ended."""
    begin(as_wal_g, server)
    segments = put(server, 1, 2, 3, 4)
    server.destroy()
    kept = {n: archive.get(wal_key(segments[n])) for n in (2, 3)}
    archive.put(wal_key(segments[2]), kept[2][:-200])
    archive.delete(wal_key(segments[3]))
    with FaultProxy(archive.minio) as proxy:
        plugin = as_wal_g.with_env(AWS_ENDPOINT=proxy.endpoint, WALC_RETRY_TIMEOUT="100ms", WALG_DOWNLOAD_CONCURRENCY=1)
        command = f"said=$(PGHOST=/controller/run exec {plugin.binary} wal-fetch %f $PWD/%p 2>&1) || exit 1"
        copy = fetched(plugin, clusters, "LATEST", command)
        proxy.on("GET", segments[1], error(503, "SlowDown"))
        copy.launch()
        for n, mend in [(1, proxy.clear), *((n, lambda n=n: archive.put(wal_key(segments[n]), kept[n])) for n in kept)]:
            wait_until(lambda: re.search(f"{HELD}.*\n.*fetch {segments[n]}", copy.log), f"the wait for row {n}")
            assert "selected new timeline" not in copy.log
            mend()
        copy.wait_for_promotion()
    assert rows(copy) == [1, 2, 3, 4]


def test_only_a_recovery_behind_such_a_caller_is_held(node, as_wal_g, archive, wal, workdir):
    def fetch(destination="pg_wal/RECOVERYXLOG", name=wal.names[1], **env):
        return as_wal_g.start("wal-fetch", name, destination, cwd=node.data, env={"WALC_LOG_FILE": "stderr", **env})

    archive.put(wal_key(wal.names[1]), b"damaged")
    held = [fetch(**IN_CLOUDNATIVE_PG), fetch(WALC_FETCH_FAILURE="wait"),
            fetch(workdir / "a", WALC_FETCH_FAILURE="WAIT"),
            fetch("pg_wal/RECOVERYHISTORY", "00000002.history", WALG_COMPRESSION_METHOD="rar", **IN_CLOUDNATIVE_PG)]
    for job in held:
        wait_until(lambda: "ERROR" in job.stderr or not job.running)
        assert job.running and HELD in job.stderr
        job.kill()
    fetch(name=wal.names[4], **IN_CLOUDNATIVE_PG).wait(74)
    fetch(WALC_FETCH_FAILURE="exit", **IN_CLOUDNATIVE_PG).wait(200)
    fetch(workdir / "by-hand", **IN_CLOUDNATIVE_PG).wait(200)
    fetch(node.pg_wal / wal.names[1], WALC_FETCH_FAILURE="wait").wait(200)
    (node.data / "standby.signal").touch()
    fetch(**IN_CLOUDNATIVE_PG).wait(1)


def test_a_slip_in_the_settings_file_does_not_end_a_wait(node, as_wal_g, archive, wal, workdir):
    def fetch(name, text):
        (workdir / name).write_text(text)
        return as_wal_g.start("wal-fetch", wal.names[1], "pg_wal/RECOVERYXLOG", "--config", workdir / name,
                              cwd=node.data)

    def assert_held(job, cause):
        wait_until(lambda: re.search(f"{cause}(.|\n)*trying again", job.stderr) or not job.running)
        assert job.running, job.stderr

    archive.put(wal_key(wal.names[1]), b"damaged")
    for name, text, cause in [("a.json", '{"A" 1, "WALC_FETCH_FAILURE": "wait"}', "not valid JSON"),
                              ("a.env", "WALC_JOBS=many\nWALC_FETCH_FAILURE=wait\n", "WALC_JOBS"),
                              ("b.env", "WALC_FETCH_FAILURE=wiat\n", "not one of")]:
        job = fetch(name, text)
        assert_held(job, cause)
        job.kill()
    fetch("c.env", "# WALC_FETCH_FAILURE=wait\n").wait(200)
    fetch("c.env", "WALC_JOBS=many\nWALC_FETCH_FAILURE='exit'\n").wait(200)

    job = fetch("d.env", "WALC_FETCH_FAILURE=wait\n")
    assert_held(job, HELD)
    (workdir / "d.env").unlink()
    assert_held(job, "read the settings")
    job.kill()


def test_stackgres_reads_the_name_and_cloudnative_pg_deletes_every_backup(server, as_wal_g, archive):
    plugin = as_wal_g.with_env(**IN_CLOUDNATIVE_PG)
    names = []
    for _ in range(2):
        [name] = re.findall(r" Wrote backup with name (\S+) to storage default$",
                            as_wal_g("backup-push", server.data, "-f", "-p", on=server).stderr, re.MULTILINE)
        names.append(name)
        plugin("backup-mark", "-i", name)
    assert backup_names(as_wal_g) == names

    # The last backup that works is kept for as long as a damaged one could pass for it.
    archive.delete(f"basebackups_005/{names[1]}/tar_partitions/part_001.tar.zst")
    assert "does not exist" not in plugin("delete", "target", names[0], "--confirm", expect=1).stderr
    plugin("delete", "target", names[1], "--confirm")
    assert "no backup that can be restored" in as_wal_g("delete", "target", names[0], "--confirm", expect=1).stderr
    plugin("delete", "target", names[0], "--confirm")
    server.destroy()
    plugin("delete", "garbage", "--confirm")
    assert plugin("backup-list", "--detail", "--json").json == [] and sentinel_key(names[0]) not in archive
    for _ in ("with WAL left", "with nothing left"):
        stderr = plugin("delete", "target", names[0], "--confirm", expect=1).stderr
        assert f"Backup '{names[0]}' does not exist." in stderr
        plugin("delete", "everything", "FORCE", "--confirm")


def test_stackgres_expires_its_entries_for_volume_snapshots(server, as_wal_g, archive):
    """Such an entry is a sentinel and its metadata, with no parts."""
    server.sql("CREATE TABLE numbers (n int)")
    names = [back_up(as_wal_g, server) for _ in range(3)]
    for name in names[1:]:
        for key in archive.list(f"basebackups_005/{name}/"):
            if not key.endswith("/metadata.json"):
                archive.delete(key)
        edit_json(archive, f"basebackups_005/{name}/metadata.json", lambda it: it.update(user_data="volume-snapshot"))
        sentinel = json.loads(archive.get(sentinel_key(name)))
        wal_gs = "LSN FinishLSN PgVersion SystemIdentifier UncompressedSize CompressedSize StartTime FinishTime".split()
        archive.put(sentinel_key(name), json.dumps({member: sentinel[member] for member in wal_gs}).encode())

    # No snapshot can be read back, so it does not replace the last backup that has files here.
    as_wal_g("delete", "before", names[2], "--confirm")
    assert names[0] in backup_names(as_wal_g)
    as_wal_g("st", "rm", sentinel_key(names[0]))
    as_wal_g("delete", "before", names[2], "--confirm")
    assert backup_names(as_wal_g) == names[2:]
    assert [wal_key(name[5:]) in archive for name in names] == [False, False, True]


def test_spilo_asks_its_older_path_after_any_failure(clusters, bare_as_wal_g, workdir):
    older = workdir / "spilo/main/wal"
    older.mkdir(parents=True)
    server = clusters.new(wal_segsize=1, autovacuum=False)
    newer = older / (server.data / "PG_VERSION").read_text().strip()
    spilo = bare_as_wal_g.with_env(WALG_FILE_PREFIX=newer, WALG_DOWNLOAD_CONCURRENCY=1)
    begin(spilo, server.archive_with(spilo).start())
    segments = put(server, 1, 2, 3)
    server.destroy()
    fetch = f"{spilo.binary} wal-fetch %f %p"

    def clone():
        return fetched(spilo, clusters, "LATEST", f"{fetch} || WALG_FILE_PREFIX={older} {fetch}")

    assert recovered(clone()) == [1, 2, 3]

    # The second call must not hide the gap that the first has met.
    moved = (newer / wal_key(segments[2])).rename(workdir / "moved")
    assert_stops(clone(), "the archive has a gap")

    (older / "wal_005").mkdir()
    shutil.copy(moved, older / wal_key(segments[2]))
    assert recovered(clone()) == [1, 2, 3]

    # The cluster from before a major upgrade has left its archive there.
    (older / wal_key(segments[2])).rename(newer / wal_key(segments[2]))
    other = clusters.new(wal_segsize=1, own_identity=True).archive_with(spilo.with_env(WALG_FILE_PREFIX=older)).start()
    other.archive_wal()
    other.destroy()
    assert recovered(clone()) == [1, 2, 3]


def test_supabase_fetches_into_a_folder_of_its_own(node, as_wal_g, archive, wal, workdir):
    def fetch(name, expect):
        return as_wal_g("wal-fetch", name, workdir / name, cwd=node.data, expect=expect).stderr

    fetch(wal.names[0], 0)
    assert (workdir / wal.names[0]).read_bytes() == wal.read(wal.names[0])
    archive.delete(wal_key(wal.names[1]))
    archive.put(wal_key(wal.names[2]), b"damaged")
    fetch(wal.names[2], 200)
    (node.data / "standby.signal").touch()
    fetch(wal.names[2], 1)

    # After a failure on a later timeline, the standby must not get the parent's segment in its place.
    child = "00000002" + wal.names[3][8:]
    archive.put(wal_key(child), b"damaged")
    fetch(child, 1)
    assert "goes on past their fork" in fetch(wal.names[3], 1)


@pytest.mark.parametrize("way", ["directory", "connections", pytest.param("stream", marks=pytest.mark.thorough)])
def test_a_standby_of_a_quiet_primary_is_backed_up_at_once(server, clusters, as_wal_g, walc, archive, way):
    server.sql("CREATE TABLE numbers (n int)", "CREATE ROLE plain LOGIN REPLICATION")
    standby = clusters.standby_of(server)
    server.sql("INSERT INTO numbers VALUES (1)", "CHECKPOINT")
    standby.catch_up_with(server)
    as_wal_g("backup-push", *{"directory": [standby.data], "stream": ["-U", "plain"]}.get(way, []),
             "--wal-timeout=1s", on=standby)
    assert wal_key(server.value("SELECT pg_walfile_name(pg_current_wal_lsn())")) not in archive
    walc("verify")
    command = f"{as_wal_g.binary} wal-fetch %f %p"
    assert recovered(fetched(as_wal_g, clusters, "LATEST", command)) == [1]
    if way == "directory":
        put(server, 2)
        assert recovered(fetched(as_wal_g, clusters, "LATEST", command)) == [1, 2]


def test_recovery_from_a_permanent_backup_ends_where_its_wal_was_deleted(server, clusters, as_wal_g, archive):
    def recovery(backup):
        return fetched(as_wal_g, clusters, backup, f"{as_wal_g.binary} wal-fetch %f %p")

    server.sql("CREATE TABLE numbers (n int)", "INSERT INTO numbers VALUES (1)")
    permanent = back_up(as_wal_g, server, "--permanent")
    segments = put(server, 2, 3, 4)
    passing = back_up(as_wal_g, server)
    put(server, 5, 6)
    back_up(as_wal_g, server)
    server.destroy()

    lost = archive.get(wal_key(segments[2]))
    archive.delete(wal_key(segments[2]))
    assert_stops(recovery(permanent), "the archive has a gap")
    archive.put(wal_key(segments[2]), lost)

    overtaken = recovery(passing)
    as_wal_g("delete", "retain", "FULL", "1", "--confirm")
    assert_stops(overtaken, "has expired")
    restored = recovery(permanent)
    assert recovered(restored) == [1] and f"recovery ends with the permanent backup {permanent}" in restored.log

    # Tails that would have filled the hole, but are damaged, are no end.
    size = 1 << 20
    tail = f"wal-c/tails/00000001-00000000-{(int(segments[2][16:], 16) + 1) * size:08X}-{size:08X}-00000001.zst"
    archive.put(tail, b"damaged")
    assert_stops(recovery(permanent), "is not the tail that its key names")
    archive.delete(tail)

    # WAL-G's own `delete` leaves no record.
    archive.delete("wal-c/expired.json")
    assert recovered(recovery(permanent)) == [1]


def test_the_directory_tells_what_the_settings_leave_open_or_get_wrong(server, as_wal_g, workdir):
    """Many posted settings files name the socket itself, or a directory that another packager uses."""
    socket = f"{server.socket_dir}/.s.PGSQL.{server.port}"
    (workdir / "walg.json").write_text(json.dumps({"PGHOST": socket}))
    tool = as_wal_g.with_env(PGUSER="postgres", PGHOST=None, PGPORT=None)
    tool("backup-push", "--config", "walg.json")
    tool("wal-verify", "timeline", env={"PGHOST": socket})
    tool("backup-push", "-D", server.data, "-h", server.socket_dir)
    for host in (None, server.socket_dir, workdir / "no-sockets"):
        tool("check", "-D", server.data, env={"PGHOST": host})
    assert len(backup_names(tool)) == 2


def test_the_stop_timeout_ends_the_wait_for_wal(server, as_wal_g):
    server.configure(archive_command="false")
    stderr = as_wal_g("backup-push", server.data, on=server, env={"WALG_STOP_BACKUP_TIMEOUT": "300ms",
                                                                  "WALC_WAL_TIMEOUT": "1h"}, expect=1).stderr
    assert "did not reach" in stderr and backup_names(as_wal_g) == []


def test_wal_g_backs_up_a_server_that_does_not_archive(clusters, as_wal_g):
    server = clusters.new(wal_segsize=1).start()
    server.sql("CREATE TABLE numbers AS SELECT 1 AS n")
    assert "archive_mode is off" in as_wal_g("backup-push", server.data, on=server).stderr
    assert recovered(fetched(as_wal_g, clusters, "LATEST", f"{as_wal_g.binary} wal-fetch %f %p")) == [1]
