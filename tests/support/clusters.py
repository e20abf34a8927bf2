"""Making clusters: new ones, standbys, and directories that wal-c filled."""

import contextlib
import itertools
from pathlib import Path

from support.cluster import Cluster, settings_text
from support.ports import free_port
from support.processes import run

# Many servers run at once. They take connections only on a socket in their private directory.
SMALL_SERVER = {
    "listen_addresses": "",
    "shared_buffers": "16MB",
    "max_connections": 30,
    "fsync": False,
    "wal_retrieve_retry_interval": "100ms",
    # The files of the default kind would outlive a SIGKILL in /dev/shm.
    "dynamic_shared_memory_type": "mmap",
}


def initdb(postgres, data, env, checksums=True, wal_segsize=16):
    options = ["--username=postgres", "--auth=trust", "--no-sync", "--locale=C", "--encoding=UTF8"]
    if checksums:
        options.append("--data-checksums")
    elif postgres.major >= 18:
        options.append("--no-data-checksums")
    run(postgres.bin / "initdb", *options, f"--wal-segsize={wal_segsize}", data, env=env, cwd="/")


class Templates:
    """Keeps what initdb made for each version and set of options, since copying is ten times as fast."""

    def __init__(self, sandbox):
        self._sandbox = sandbox

    def copy(self, postgres, data, checksums, wal_segsize):
        template = self._sandbox.path / f"template-{postgres.major}-{checksums}-{wal_segsize}"
        if not template.exists():
            initdb(postgres, template, self._sandbox.env, checksums, wal_segsize)
        run("cp", "-R", template, data)


class Clusters:
    """Makes clusters of one version in one sandbox, and remembers them in order to end them."""

    def __init__(self, sandbox, postgres, templates=None):
        self.sandbox = sandbox
        self.postgres = postgres
        self.all = []
        self._templates = templates
        self._numbers = itertools.count(1)

    def new(self, name=None, *, checksums=True, wal_segsize=16, own_identity=False, **settings):
        """A stopped cluster, with `settings` in postgresql.conf. `wal_segsize` is in MiB.

        Clusters with equal options share a system identifier, unless `own_identity` is set.
        """
        data = self.sandbox.path / (name or f"pg{next(self._numbers)}")
        if own_identity or not self._templates:
            initdb(self.postgres, data, self.sandbox.env, checksums, wal_segsize)
        else:
            self._templates.copy(self.postgres, data, checksums, wal_segsize)
        cluster = self._add(data, self.sandbox.path, free_port(), self.sandbox.env)
        address = {"port": cluster.port, "unix_socket_directories": cluster.socket_dir}
        with open(data / "postgresql.conf", "a") as file:
            file.write(settings_text({**SMALL_SERVER, **address, **settings}))
        return cluster

    def standby_of(self, primary, name=None, **settings):
        """A running standby that streams from `primary`, whose settings and environment it inherits."""
        data = self.sandbox.path / (name or f"standby{next(self._numbers)}")
        primary.tool("pg_basebackup", "-D", data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        standby = self.adopt(data, primary.env).configure(**settings).start()
        standby.catch_up_with(primary)
        return standby

    def adopt(self, data, env=None):
        """Take charge of a directory that wal-c filled, and of the server if it started one.

        A stopped one is moved to a free port.
        """
        cluster = self.attach(data, env)
        return cluster if cluster.pid else cluster.move_to_free_port()

    def attach(self, data, env=None):
        """Like adopt, but changes nothing, so the directory may be unfinished or absent."""
        cluster = self._add(data, self.sandbox.path, free_port(), env or self.sandbox.env)
        # A server whose recovery has failed may be on its way out.
        with contextlib.suppress(FileNotFoundError):
            if cluster.pid:
                port, socket_dir = (cluster.data / "postmaster.pid").read_text().splitlines()[3:5]
                cluster.port, cluster.socket_dir = int(port), Path(socket_dir)
        return cluster

    def restore(self, walc, *options, name=None):
        """Run `wal-c restore --start` with these options, on a free port, and adopt the result."""
        __tracebackhide__ = True
        data = self.sandbox.path / (name or f"restored{next(self._numbers)}")
        start = ["--start", "--pg-bin", self.postgres.bin, "--listen-port", free_port()]
        try:
            walc("restore", data, *start, *options)
        except AssertionError:
            self._add(data, self.sandbox.path, 0, walc.env)  # So that the failure report shows its log.
            raise
        return self.adopt(data, walc.env)

    def stray(self, walc, backup="LATEST", name=None):
        """A backup-fetch that somebody promotes by hand, with archiving left on. wal-c is not asked."""
        data = self.sandbox.path / (name or f"stray{next(self._numbers)}")
        walc("backup-fetch", data, backup)
        return self.adopt(data).archive_with(walc).recover_with(walc)

    def kill_all(self):
        for cluster in self.all:
            cluster.kill(wait_for_reaping=False)
            cluster.remove_segments()

    def _add(self, data, socket_dir, port, env):
        self.all.append(Cluster(self.postgres, data, socket_dir, port, env))
        return self.all[-1]
