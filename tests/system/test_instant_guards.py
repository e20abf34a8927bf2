"""An unfinished directory starts only with its library, and only under a server whose file calls that knows."""

import os
import shutil
import struct

from support.installations import altered_server
from support.instant import LIBRARY, STATE, UNFINISHED, copy_directory, digest, fillers, finish, install, kill_fillers
from support.marks import on_all_versions
from support.ports import free_port
from support.waiting import wait_until

pytestmark = on_all_versions


def failed_start(server, *options):
    """What the server said."""
    __tracebackhide__ = True
    before = len(server.log)
    server.tool("pg_ctl", "start", "-w", "-D", server.data, "-l", server.log_path, *options, expect=1)
    wait_until(lambda: not server.pid, "the server to leave")
    return server.log[before:]


def test_no_start_without_the_library(instant):
    server = instant.thin()
    server.sql("UPDATE ledger SET n = -1 WHERE id = 1")
    # Replay would be the first to meet the files.
    server.stop("immediate")
    assert UNFINISHED in failed_start(server, "-o", "-c shared_preload_libraries=")
    single = server.tool("postgres", "--single", "-D", server.data, "-c", "shared_preload_libraries=", expect=None)
    assert single.returncode != 0 and UNFINISHED in single.stderr

    # As Patroni and configuration managers do it: by writing the files anew.
    automatic = server.data / "postgresql.auto.conf"
    settings = automatic.read_text()
    automatic.write_text("".join(line for line in settings.splitlines(True) if LIBRARY not in line))
    assert UNFINISHED in failed_start(server)
    automatic.write_text(settings)
    with open(server.data / "postgresql.conf", "a") as file:
        file.write("shared_preload_libraries = ''\n")
    assert server.start().value("SELECT n FROM ledger WHERE id = 1") == -1
    server.sql("UPDATE ledger SET n = 1 WHERE id = 1")

    server.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
    server.stop()
    assert UNFINISHED in failed_start(server)
    finish(instant.walc, server)
    assert server.start().fingerprint() == instant.seed.contents
    assert server.value("SHOW shared_preload_libraries") == "pg_stat_statements"


def test_the_users_libraries_stay_in_the_list(instant):
    server = instant.thin("--set", "shared_preload_libraries=pg_stat_statements, auto_explain")
    server.sql("CREATE EXTENSION pg_stat_statements", "SELECT count(*) FROM pg_stat_statements")
    # This rewrites the file that has our setting.
    server.sql("ALTER SYSTEM SET work_mem = '5MB'")
    instant.assert_ends_as(server.restart())
    libraries = server.restart().value("SHOW shared_preload_libraries")
    assert [name.strip(' "') for name in libraries.split(",")] == ["pg_stat_statements", "auto_explain"]
    assert server.value("SHOW work_mem") == "5MB"


def test_pg_upgrade_is_refused(instant, clusters, workdir):
    server = instant.thin()
    server.stop()
    assert "wal-c fill" in failed_start(server, "-o", "-b")
    new, programs = clusters.new("upgraded", wal_segsize=1), clusters.postgres.bin
    places = ["-b", programs, "-B", programs, "-d", server.data, "-D", new.data, "--socketdir", workdir]
    server.tool("pg_upgrade", *places, "-p", free_port(), "-P", free_port(), expect=1)
    assert any("wal-c fill" in log.read_text() for log in workdir.rglob("pg_upgrade_server.log"))
    instant.assert_ends_as(server.start())


def test_a_server_with_an_unknown_file_call_is_refused(instant, postgres, workdir):
    server = instant.thin()
    server.stop()
    # A server that does not log to syslog never makes this call, so another can take its place.
    server.postgres = altered_server(postgres, workdir / "altered", b"\0closelog\0", b"\0sendfile\0")
    server.launch().wait(expect=1)
    assert "sendfile" in server.log
    finish(instant.walc, server)
    assert server.start().fingerprint() == instant.seed.contents


def test_an_unknown_major_version_is_refused(instant, postgres, workdir):
    server = instant.thin()
    version = int(server.value("SHOW server_version_num"))
    server.stop()
    # The setting's value and its two bounds.
    old, new = (struct.pack("3i", *[number] * 3) for number in (version, 990000))
    server.postgres = altered_server(postgres, workdir / "altered", old, new)
    server.launch().wait(expect=1)
    assert "and not 99" in server.log


def test_a_copy_of_the_directory_starts_only_once_it_is_known_to_be_of_a_stopped_one(instant, clusters, walc):
    server = instant.thin()
    server.sql("UPDATE ledger SET n = -1 WHERE id = 7000")
    server.stop()
    wait_until(lambda: not fillers(server), "the filler to leave")
    copy_directory(server.data, server.data.with_name("moved"))
    moved = clusters.adopt(server.data.with_name("moved"), server.env)
    assert "--moved" in failed_start(moved)
    assert "--moved" in walc("fill", moved.data, expect=1).stderr
    walc("fill", "--moved", moved.data)
    instant.assert_ends_as(moved.start(), server.start().fingerprint())


def test_wal_c_is_upgraded_during_a_fill(instant, walc, workdir):
    old = install(walc, workdir / "bin")
    server = instant.thin(walc=old)
    assert f"{workdir}/bin/{LIBRARY}" in (server.data / "postgresql.auto.conf").read_text()
    assert not [path for path in (server.data / STATE).iterdir() if path.is_file() and os.access(path, os.X_OK)]
    # As a package manager does it: new files take the names.
    shutil.rmtree(workdir / "bin")
    install(walc, workdir / "bin")
    before = fillers(server)
    kill_fillers(server)
    assert digest(server, "moved") == instant.seed.contents["postgres", "moved"]
    assert not set(before) & set(fillers(server))
    assert digest(server.restart(), "shrunk") == instant.seed.contents["postgres", "shrunk"]
    instant.assert_ends_as(server)


def test_a_map_of_another_version_or_a_damaged_one_is_refused(instant, walc):
    server = instant.thin()
    server.stop()
    (server.data / STATE / "live").unlink(missing_ok=True)
    file = server.data / STATE / "map"
    good = file.read_bytes()
    later = good[:8] + bytes([good[8] + 1]) + good[9:]
    for bad in (later, good[:len(good) // 2], bytes(len(good)), b""):
        file.write_bytes(bad)
        assert "map" in failed_start(server)
        assert "map" in walc("fill", server.data, expect=(1, 3)).stderr
    file.write_bytes(good)
    instant.assert_ends_as(server.start())
