"""What the tests of instant restores and thin copies share: a backup, and ways to look at and disturb a fill."""

import contextlib
import fcntl
import functools
import glob
import io
import os
import pickle
import shutil
import signal
import tarfile
import tempfile
import threading
from pathlib import Path

import psycopg2

from support import processes
from support.archive import DirectoryArchive, unzstd
from support.backups import BACKUPS, back_up
from support.clusters import Clusters
from support.fault_proxy import FaultProxy, error
from support.integrity import DIGEST
from support.runner import Runner
from support.waiting import wait_until

STATE = "wal-c.fill"
UNFINISHED = "wal-c.unfinished"
LIBRARY = "wal-c-fill.so"

# Small files come with a backup's outline and are never unfinished, so a table takes about 3.5 MB.
ROWS = 3000
# Without this many pages, one read might fetch the whole of `ledger`.
LEDGER_ROWS = 14000


def rows(first, last):
    return f"SELECT id, id % 97, repeat(md5(id::text), 32) FROM generate_series({first}, {last}) id"


def create_table(cluster, name, count=ROWS, kind="", options="", db="postgres"):
    cluster.sql(
        f"CREATE {kind} TABLE {name} (id int, n int, body text) {options}",
        f"INSERT INTO {name} {rows(1, count)}",
        db=db,
    )


def digest(cluster, table, db="postgres"):
    [found] = cluster.sql(DIGEST.format(table), db=db)
    return found


class Seed:
    """An archive with one backup, whose primary has stopped. Each table's file ends a part of its own.

    `contents` is its fingerprint and `files` has each relation's path. Tests leave `cold` alone until they end, so
    that a directory stays unfinished for as long as that table's part is held back.
    """

    TABLES = ["shrunk", "dropped", "emptied", "moved", "rewritten", "cold"]

    @classmethod
    def shared(cls, folder, sandbox, postgres, templates):
        """The first of a run's workers to need it makes it, in a folder that they all have."""
        with open(folder / f"seed{postgres.major}", "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_size == 0:
                file.write(pickle.dumps(cls(Path(tempfile.mkdtemp(dir=folder)), sandbox, postgres, templates)))
            file.seek(0)
            return pickle.load(file)

    def __init__(self, folder, sandbox, postgres, templates):
        self.archive = DirectoryArchive(folder / "archive")
        walc = Runner(sandbox.env, sandbox.path).using(self.archive)
        source = Clusters(sandbox, postgres, templates).new(f"seed{postgres.major}", wal_segsize=1, autovacuum=False)
        source.start()
        self._populate(source)
        self.backup = back_up(walc, source.archive_with(walc), "--part-size=1MB")
        source.archive_wal()
        self.contents = source.fingerprint()
        # It comes back empty.
        self.contents["postgres", "scratch"] = (0, None)
        self.first_ledger_pages = (source.data / self.files["ledger"]).read_bytes()[:4 << 20]
        source.stop()
        source.destroy()

    def _populate(self, source):
        create_table(source, "ledger", LEDGER_ROWS)
        source.sql("ALTER TABLE ledger ADD PRIMARY KEY (id)", "CREATE INDEX wide ON ledger (id, left(body, 200))")
        for table in self.TABLES:
            create_table(source, table)
        create_table(source, "scratch", kind="UNLOGGED")
        # From now on this table's file number is no relation's OID, so that another table can be given it.
        source.sql("VACUUM FULL dropped", "CREATE DATABASE other")
        create_table(source, "t", db="other")
        source.sql("VACUUM FREEZE t", db="other")
        # Reading the tables then writes nothing.
        source.sql(f"VACUUM (FREEZE, ANALYZE) ledger, {', '.join(self.TABLES)}")
        path = "SELECT pg_relation_filepath('{}')".format
        self.files = {name: source.value(path(name)) for name in ["ledger", "wide", *self.TABLES]}
        self.files["other"] = source.value(path("t"), db="other")

    @functools.cached_property
    def parts(self):
        """{relation: the key of the part that holds its file}"""
        holders = {}
        for key in self.archive.list(f"{BACKUPS}{self.backup}/tar_partitions/part_"):
            with tarfile.open(fileobj=io.BytesIO(unzstd(self.archive.get(key)))) as part:
                holders.update({name.lstrip("/"): key for name in part.getnames()})
        return {name: holders[path] for name, path in self.files.items()}

    def copy_to(self, archive):
        for key in sorted(self.archive.list(), key=lambda key: (self.archive.path / key).stat().st_mtime_ns):
            archive.put(key, self.archive.get(key))


class Restorer:
    """Makes servers from a test's own copy of the Seed."""

    def __init__(self, seed, clusters, walc, archive):
        seed.copy_to(archive)
        self.seed, self.clusters, self.walc, self.archive = seed, clusters, walc, archive

    def restore(self, *options, walc=None, name=None):
        __tracebackhide__ = True
        socket = f"unix_socket_directories={self.clusters.sandbox.path}"
        return self.clusters.restore(walc or self.walc, "--set", socket, *options, name=name)

    def thin(self, *options, **how):
        __tracebackhide__ = True
        server = self.restore("--thin", "--as-copy", *options, **how)
        self.assert_unfinished(server, "cold")
        return server

    def is_unfinished(self, server, relation):
        return (server.data / self.seed.files[relation]).is_symlink()

    def assert_unfinished(self, server, *relations):
        __tracebackhide__ = True
        finished = [name for name in relations if not self.is_unfinished(server, name)]
        assert not finished, f"the test needs {finished} to be unfinished"

    def assert_ends_as(self, server, contents=None, walc=None):
        """Finish the fill, and compare with these contents or the backup's."""
        __tracebackhide__ = True
        finish(walc or self.walc, server)
        assert server.fingerprint() == (contents or self.seed.contents)


class Valve(FaultProxy):
    """Stands between `valve.walc` and the store, and answers 503 for the objects that are held."""

    def __init__(self, walc, archive):
        super().__init__(archive.minio)
        self.walc = walc.using(archive.via(self.endpoint))
        self._held = ()
        self.refusals = 0

    def hold(self, *keys):
        self._held, self.refusals = keys, 0

    def release(self):
        self._held = ()

    def await_refusal(self):
        wait_until(lambda: self.refusals, "a request for what is held")

    def answer(self, request):
        if request.method != "GET" or not any(key in request.path for key in self._held):
            return super().answer(request)
        self.refusals += 1
        return error(503, "SlowDown")(request)


class Query:
    """A statement that runs in the background. `outcome()` waits, and returns its rows or its error."""

    def __init__(self, cluster, statement):
        self._cluster, self._connection = cluster, cluster.connect()
        self.pid = self._connection.get_backend_pid()
        self._thread = threading.Thread(target=self._run, args=(statement,), daemon=True)
        self._thread.start()

    def _run(self, statement):
        try:
            with contextlib.closing(self._connection), self._connection.cursor() as cursor:
                cursor.execute(statement)
                self._outcome = cursor.fetchall() if cursor.description else None
        except psycopg2.Error as failure:
            self._outcome = failure

    @property
    def running(self):
        return self._thread.is_alive()

    def await_io(self):
        """Wait until it waits for a page, whether it reads that itself or another process does."""
        waiting = f"SELECT 1 FROM pg_stat_activity WHERE pid = {self.pid} AND wait_event ~* 'DataFileRead|IO'"
        wait_until(lambda: self._cluster.sql(waiting), "the query to wait for a page")

    def outcome(self):
        wait_until(lambda: not self.running, "the query to end")
        return self._outcome


def fillers(server):
    """The pids of this directory's `wal-c fill` processes, with a supervisor before its child."""

    def is_filler(pid):
        words = processes.proc_file(pid, "cmdline").split("\0")
        if words[1:2] != ["fill"]:
            return False
        return str(server.data) in words or f"PGDATA={server.data}\0" in processes.proc_file(pid, "environ") or (
            f"{server.data}/{STATE}/" in processes.proc_file(pid, "maps"))

    pids = [pid for pid in processes.all_pids() if is_filler(pid)]
    return sorted(pids, key=lambda pid: processes.parent_of(pid) in pids)


def kill_fillers(server):
    while pids := fillers(server):
        processes.kill_tree(pids[0])
        # Its files are open until its last thread has gone.
        wait_until(lambda: all(processes.is_alive(pid) or len(glob.glob(f"/proc/{pid}/task/*")) < 2 for pid in pids))


def kill_everything(server):
    """The server and all that it started die at once. The page cache stays."""
    for pid in fillers(server):
        processes.send(pid, signal.SIGSTOP)
    server.lose_node()
    kill_fillers(server)
    server.remove_segments()
    # Its pid may not have been reaped yet.
    with contextlib.suppress(OSError):
        (server.data / "postmaster.pid").unlink()


def reboot(server):
    """As after a reboot for which all files were flushed: only what lived in memory is lost."""
    kill_everything(server)
    live = server.data / STATE / "live"
    if live.exists():
        # The file stays, but may speak of pages that never reached the disk.
        live.write_bytes(b"\xff" * live.stat().st_size)


def await_crash_recovery(server, crashes=1, is_running=None):
    """Wait until the postmaster has started over so many times, and takes queries again."""
    wait_until(lambda: server.log.count("all server processes terminated; reinitializing") >= crashes, "the crash")

    def answers():
        assert is_running() if is_running else server.pid, server.log[-4000:]
        with contextlib.suppress(psycopg2.OperationalError):
            return server.value("SELECT true")

    wait_until(answers, "crash recovery")


def traces(server):
    """Whatever of a fill is still in the directory, its tablespaces or its settings."""
    found = []
    for top in [server.data, *server.data.glob("pg_tblspc/*")]:
        for folder, folders, files in os.walk(top.resolve()):
            for path in (Path(folder, name) for name in folders + files):
                if STATE in path.name or UNFINISHED in path.name or (path.is_symlink() and not os.path.exists(path)):
                    found.append(str(path))
    for settings in server.data.glob("*.conf"):
        found += [line for line in settings.read_text().splitlines() if "wal-c-fill" in line or STATE in line]
    return found


def finish(walc, server):
    """Run `wal-c fill`, after which nothing of the fill may remain, and the server must not have restarted."""
    __tracebackhide__ = True
    pid = server.pid
    walc("fill", server.data)
    assert not traces(server)
    wait_until(lambda: not fillers(server), "the filler to leave")
    assert server.pid == pid


def copy_directory(source, target):
    """Copy a stopped directory with its guards, as only its owner or root can."""
    guards = [guard.relative_to(source) for guard in source.glob(f"*/{UNFINISHED}")]
    for guard in guards:
        (source / guard).chmod(0o700)
    processes.run("cp", "-a", source, target)
    for guard in guards:
        (source / guard).chmod(0)
        (target / guard).chmod(0)


class FillFaults:
    """Arms fill_faults.c in what `faults.walc` runs, and so in the servers and fillers that those start."""

    def __init__(self, walc):
        self._folder = walc.cwd / "faults"
        self._folder.mkdir()
        self.walc = walc.with_library("fill_faults.c").with_env(FILL_FAULTS=self._folder)

    def arm(self, program, fault, text=""):
        (self._folder / f"{program}.{fault}.met").unlink(missing_ok=True)
        (self._folder / f"{program}.{fault}").write_text(text)

    def disarm(self, program, fault):
        (self._folder / f"{program}.{fault}").unlink(missing_ok=True)

    def met(self, program, fault):
        return (self._folder / f"{program}.{fault}.met").exists()


def install(walc, folder):
    """A Runner for a copy of wal-c and its library in this folder."""
    folder.mkdir()
    for name in (walc.binary.name, LIBRARY):
        shutil.copy(walc.binary.with_name(name), folder)
    return Runner(walc.env, walc.cwd, folder / walc.binary.name)
