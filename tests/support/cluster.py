"""One PostgreSQL data directory and the server on it."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import psycopg2

from support import integrity, processes
from support.ports import free_port
from support.waiting import wait_until


def settings_text(settings):
    """Lines for a configuration file."""
    spelled = {True: "on", False: "off"}
    values = {name: spelled[v] if isinstance(v, bool) else str(v) for name, v in settings.items()}
    return "".join("{} = '{}'\n".format(name, value.replace("'", "''")) for name, value in values.items())


class Cluster:
    """Made by Clusters. `env` is the server's environment, and so its hooks', from the next start on."""

    def __init__(self, postgres, data, socket_dir, port, env):
        self.postgres = postgres
        self.data = Path(data)
        self.socket_dir = socket_dir
        self.port = port
        self.env = dict(env)
        self._segments = []
        self.log_path = Path(socket_dir) / f"{self.data.name}-{port}.log"

    @property
    def connection_env(self):
        return {"PGHOST": str(self.socket_dir), "PGPORT": str(self.port)}

    def tool(self, program, *arguments, expect=0):
        """Run one of this version's programs, such as pgbench or pg_rewind, aimed at this server."""
        __tracebackhide__ = True
        return self._start_tool(program, *arguments).wait(expect)

    def _start_tool(self, program, *arguments):
        env = {**self.env, **self.connection_env}
        return processes.Process([self.postgres.bin / program, *arguments], env=env, cwd=self.socket_dir)

    # The server's life

    @property
    def pid(self):
        """The postmaster's, or None if it is not running."""
        try:
            pid = int((self.data / "postmaster.pid").read_text().split()[0])
            # The file may be stale, or copied from another server.
            return pid if os.path.samefile(f"/proc/{pid}/cwd", self.data) else None
        except (OSError, IndexError, ValueError):
            return None

    @property
    def log(self):
        """All that the server has logged, whether we or wal-c started it."""
        paths = [self.data / "log/startup.log", self.log_path]
        return "".join(path.read_text(errors="replace") for path in paths if os.access(path, os.R_OK))

    def start(self, expect=0):
        """Return once it takes connections, which may be during recovery. expect=1 asserts a failure."""
        __tracebackhide__ = True
        if expect != 0:
            self.tool("pg_ctl", "start", "-w", "-D", self.data, "-l", self.log_path, expect=expect)
            return self
        server = self.launch()
        wait_until(lambda: self._is_up(server), "the server to start")
        return self

    def launch(self):
        """Return the postmaster's Process without waiting for it to start."""
        # As pg_ctl would, but that looks only every 100 ms, and leaves the reaping to init.
        with open(self.log_path, "a") as log:
            server = processes.Process(
                [self.postgres.bin / "postgres", "-D", self.data],
                env={**self.env, **self.connection_env, "PGDATA": self.data},
                cwd=self.socket_dir, stdout=log, stderr=log, start_new_session=True,
            )
        server.reap_in_background()
        return server

    def _is_up(self, server):
        with contextlib.suppress(FileNotFoundError):
            lock = (self.data / "postmaster.pid").read_text().splitlines()
            if len(lock) > 7 and lock[0] == str(server.pid) and lock[7].strip() in ("ready", "standby"):
                return True
        assert server.running, f"the server did not start:\n{self.log[-4000:]}"
        return False

    def stop(self, mode="fast"):
        if pid := self.pid:
            signals = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
            processes.send(pid, signals[mode])
            wait_until(lambda: not processes.is_alive(pid), "the server to stop", timeout=120)
            self._await_watcher()

    def _await_watcher(self):
        """It writes to pg_wal and the archive as it leaves, unless it is frozen or cannot reach the store."""
        watchers = self.residents("wal-c watcher")
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not any(map(processes.is_alive, watchers)), timeout=2)

    def restart(self):
        self.stop()
        return self.start()

    def kill(self, wait_for_reaping=True):
        """SIGKILL the server and any hook that it is running.

        Until it is reaped, which takes some containers' init seconds, postmaster.pid names a process.
        """
        if not (pid := self.pid):
            return
        lock = (self.data / "postmaster.pid").read_text().splitlines()
        processes.kill_tree(pid)
        if len(lock) > 6 and lock[6].strip():
            self._segments.append(lock[6].split()[1])
        Path(self.socket_dir, f".s.PGSQL.{self.port}.lock").unlink(missing_ok=True)
        if wait_for_reaping:
            wait_until(lambda: not os.path.exists(f"/proc/{pid}"), "the postmaster to be reaped")

    def remove_segments(self):
        """A killed server's System V segment tells wal-c that it is dead, but would stay until the machine reboots."""
        while self._segments:
            processes.run("ipcrm", "-m", self._segments.pop(), expect=None)

    def residents(self, *names):
        """The pids of the worker and the watcher that its hooks left, or of those with these names."""
        return processes.named(processes.started_with(f"PGDATA={self.data}\0"), *(names or processes.RESIDENTS))

    def lose_node(self):
        """SIGKILL the server with its worker and its watcher, so that nobody gives its term up. Its files stay."""
        for pid in self.residents():
            processes.send(pid, signal.SIGSTOP)
        self.kill(wait_for_reaping=False)
        while pids := self.residents():
            processes.kill_tree(pids[0])

    def destroy(self):
        """Kill the server and delete its files, tablespaces included. Its watcher lives to see that."""
        self.kill(wait_for_reaping=False)
        self._await_watcher()
        with contextlib.suppress(FileNotFoundError):
            (self.data / "pg_tblspc").chmod(0o700)
        for directory in [*self.data.glob("pg_tblspc/*"), self.data / "pg_wal", self.data]:
            if directory.exists():
                shutil.rmtree(directory.resolve())

    def configure(self, **settings):
        """Set as ALTER SYSTEM would, running or not. A running server has reloaded when this returns."""
        with open(self.data / "postgresql.auto.conf", "a") as file:
            file.write(settings_text(settings))
        if self.pid:
            before = self.value("SELECT pg_conf_load_time()")
            self.sql("SELECT pg_reload_conf()")
            wait_until(lambda: self.value("SELECT pg_conf_load_time()") != before, "the reload")
        return self

    def move_to_free_port(self):
        """Let a stopped copy run beside its source."""
        self.port = free_port()
        return self.configure(port=self.port, unix_socket_directories=self.socket_dir)

    def archive_with(self, walc):
        """Make the Runner's wal-c the archive_command, restarting the server if it runs."""
        was_running = self.pid
        self.stop()
        self.env = dict(walc.env)
        self.configure(archive_mode="on", archive_command=f"{walc.binary} wal-push %p")
        return self.start() if was_running else self

    def recover_with(self, walc, standby=False):
        """Start on files that were only fetched. Unless it is a standby, return once it is promoted."""
        self.env = dict(walc.env)
        self.configure(restore_command=f"{walc.binary} wal-fetch %f %p")
        (self.data / ("standby.signal" if standby else "recovery.signal")).touch()
        self.start()
        if not standby:
            self.wait_for_promotion()
        return self

    # Queries

    def connect(self, db="postgres"):
        """A psycopg2 connection in autocommit mode, for work that needs one session."""
        connection = psycopg2.connect(host=self.socket_dir, port=self.port, user="postgres", dbname=db)
        connection.autocommit = True
        return connection

    def sql(self, *statements, db="postgres"):
        """Run each statement in a transaction of its own, and return the rows of the last."""
        with contextlib.closing(self.connect(db)) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def value(self, query, db="postgres"):
        [(value,)] = self.sql(query, db=db)
        return value

    def create_tablespace(self, name):
        """Return its directory, which lies beside the data directory."""
        location = self.data.with_name(f"{self.data.name}-{name}")
        location.mkdir()
        self.sql(f"CREATE TABLESPACE {name} LOCATION '{location}'")
        return location

    def fill(self, scale=1):
        """Create pgbench's tables: about 15 MB for each unit of scale."""
        self.tool("pgbench", "--initialize", "--init-steps=dtGvp", "--quiet", f"--scale={scale}")
        return self

    @contextlib.contextmanager
    def load(self, clients=2, rate=500):
        """Keep pgbench writing from before the block starts until it ends. The server may die within it."""
        if not self.value("SELECT to_regclass('pgbench_history')"):
            self.fill()
        commits = "SELECT count(*) FROM pgbench_history"
        before = self.value(commits)
        pgbench = self._start_tool("pgbench", "-n", "--time=600", f"--client={clients}", f"--rate={rate}")
        try:
            wait_until(lambda: not pgbench.running or self.value(commits) > before, "pgbench to commit")
            assert pgbench.running, pgbench.stderr
            yield
        finally:
            pgbench.kill()
        # A last commit may still be on its way, which would race with a fingerprint.
        sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'"
        with contextlib.suppress(psycopg2.OperationalError):
            wait_until(lambda: self.value(sessions) == 0, "pgbench's sessions to end")

    def fingerprint(self):
        """{(database, table): (rows, hash of the contents)} for all the user's tables."""
        return integrity.fingerprint(self)

    def assert_intact(self):
        """Check heaps, indexes, visibility maps and page checksums. The last restarts the server."""
        integrity.assert_intact(self)

    # WAL and replication

    @property
    def timeline(self):
        """The timeline that a primary is writing."""
        return int(self.value("SELECT pg_walfile_name(pg_current_wal_lsn())")[:8], 16)

    def switch_wal(self):
        """Finish the current segment, even on an idle server, and return its name."""
        self.sql("SELECT pg_logical_emit_message(false, 'test', '')")
        # Versions disagree on which segment holds a position on the boundary, so step back from it.
        high, low = divmod(int(self.value("SELECT pg_switch_wal() - '0/1'")), 1 << 32)
        return self.value(f"SELECT pg_walfile_name('{high:X}/{low:X}')")

    def archive_wal(self):
        """Return the name of the last segment once all that was committed so far is archived."""
        name = self.switch_wal()
        status = self.data / "pg_wal/archive_status"

        def archived():
            # A checkpoint may already have recycled the segment, along with its status file.
            done = (status / f"{name}.done").exists() or not (self.data / "pg_wal" / name).exists()
            return done and not any(ready.stem <= name for ready in status.glob("*.ready"))

        wait_until(archived, f"{name} to be archived")
        return name

    def catch_up_with(self, primary):
        lsn = primary.value("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: self.value(f"SELECT pg_last_wal_replay_lsn() >= '{lsn}'"), f"replay of {lsn}")

    def promote(self):
        assert self.value("SELECT pg_promote()")

    def wait_for_promotion(self):
        def promoted():
            assert self.pid, f"the server stopped during recovery:\n{self.log[-4000:]}"
            with contextlib.suppress(psycopg2.OperationalError):
                return not self.value("SELECT pg_is_in_recovery()")

        wait_until(promoted, "recovery to end")
