"""Nothing is written into a directory until its server is proved to be stopped."""

import os
import signal
import subprocess
import time

from support import processes
from support.backups import add_rows, back_up
from support.namespaces import in_container, needs_namespaces
from support.recovery import contents
from support.waiting import wait_until

PLAN = ("--delta", "--as-copy", "--dry-run")


def rewrite_pid_file(cluster, **lines):
    path = cluster.data / "postmaster.pid"
    text = path.read_text().split("\n")
    for name, value in lines.items():
        text[{"pid": 0, "socket": 4, "segment": 6}[name]] = str(value)
    path.write_text("\n".join(text))


def test_on_this_host(primary, walc, workdir):
    back_up(walc, add_rows(primary))
    processes.run("cp", "-a", primary.data, workdir / "copy", expect=None)
    assert "a server is running" in walc("restore", primary.data, *PLAN, expect=1).stderr
    # Its postmaster.pid names a live server, but another directory's.
    walc("restore", workdir / "copy", *PLAN)

    # A backend outlives its postmaster, and somebody has removed the file.
    postmaster, session = primary.pid, primary.connect()
    backend = session.get_backend_pid()
    processes.send(backend, signal.SIGSTOP)
    processes.send(postmaster, signal.SIGKILL)
    (primary.data / "postmaster.pid").rename(workdir / "pid")
    assert f"kill -QUIT {backend}" in walc("restore", primary.data, *PLAN, expect=1).stderr
    processes.send(backend, signal.SIGKILL)
    (workdir / "pid").rename(primary.data / "postmaster.pid")

    # The number has gone to another program, which even works in that directory.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=primary.data) as heir:
        rewrite_pid_file(primary, pid=heir.pid)
        walc("restore", primary.data, *PLAN)

    # On shared storage, only its segment shows that the dead server was this host's.
    shared = walc.with_library("network_storage.c")
    shared("restore", primary.data, *PLAN)
    processes.run("ipcrm", "-m", (primary.data / "postmaster.pid").read_text().split("\n")[6].split()[1])
    assert "on another host" in shared("restore", primary.data, *PLAN, expect=1).stderr
    (primary.data / "postmaster.pid").unlink()
    shared("restore", primary.data, *PLAN)


@needs_namespaces
def test_from_another_container(primary, walc, workdir):
    back_up(walc, add_rows(primary))
    sidecar, stranger = in_container(walc, "--pid"), in_container(walc, "--pid", "--ipc")
    pid_file = primary.data / "postmaster.pid"
    original = pid_file.read_text()

    def refusal(runner, command="restore", options=PLAN):
        return runner(command, primary.data, *options, on=primary, expect=1).stderr

    for command, options in (("restore", ["--delta"]), ("backup-fetch", ["LATEST", "--delta"]), ("clone", ["--delta"])):
        assert "a server is running" in refusal(sidecar, command, options)
    assert "a server is running" in refusal(stranger)
    rewrite_pid_file(primary, socket="/nonexistent")
    assert "a server is running" in refusal(sidecar)
    assert f"rm {pid_file}" in refusal(stranger).replace("'", "")

    # A clock that was set forward makes all its files look older than this boot.
    def age_files():
        for path in (pid_file, primary.data / "global/pg_control", *primary.data.glob("pg_wal/0*")):
            os.utime(path, (0, time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - 3600))

    age_files()
    assert "a server may be running" in refusal(stranger)
    pid_file.write_text(original)
    primary.assert_intact()

    # After kill -9 the segment tells the one, and the dead socket the other.
    postmaster, segment = primary.pid, pid_file.read_text().split("\n")[6].split()[1]
    processes.kill_tree(postmaster)
    stranger("restore", primary.data, *PLAN)
    rewrite_pid_file(primary, socket="/nonexistent")
    sidecar("restore", primary.data, *PLAN)
    processes.run("ipcrm", "-m", segment)
    before = contents(primary.data / "base")
    assert "may be running" in refusal(stranger, options=["--delta"])
    assert contents(primary.data / "base") == before
    # So it is after a reboot.
    age_files()
    stranger("restore", primary.data, *PLAN)


@needs_namespaces
def test_a_daemon_that_cannot_see_its_server_answers_for_it(clusters, walc, workdir):
    primary = clusters.new("primary", wal_segsize=1).archive_with(walc.with_env(WALC_WORKER="off")).start()
    back_up(walc, add_rows(primary))
    in_container(walc, "--pid", "--ipc").start("daemon", "-D", primary.data)
    wait_until(lambda: list(workdir.glob("archive*/**/primary-*")), "the daemon to speak for the server")
    assert "alive" in walc("restore", workdir / "second", expect=1).stderr
    primary.stop()
    walc("restore", workdir / "second", "--delta")
