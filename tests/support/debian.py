"""Debian's own pg_createcluster and pg_ctlcluster, working in a sandbox."""

import shutil
from pathlib import Path

import pytest

from support.cluster import settings_text
from support.clusters import SMALL_SERVER, Clusters
from support.installations import installations
from support.ports import free_port
from support.processes import run


class DebianHost:
    """A host's /etc/postgresql and /var/lib/postgresql, under `name` in the sandbox."""

    def __init__(self, sandbox, name):
        packaged = [found for found in installations().values() if found.bin.is_relative_to("/usr/lib/postgresql")]
        if not packaged or not Path("/usr/bin/pg_createcluster").exists():
            pytest.skip("Debian's PostgreSQL is not installed")
        self.postgres = packaged[-1]
        self.version = self.postgres.major
        self.root = sandbox.path / name
        (self.root / "common").mkdir(parents=True)
        (self.root / "common/createcluster.conf").write_text(settings_text({
            **SMALL_SERVER,
            "unix_socket_directories": sandbox.path,
            "data_directory": f"{self.root}/lib/%v/%c",
            "external_pid_file": f"{self.root}/%v-%c.pid",
            "cluster_name": "%v/%c",
            "ssl": False,
            "add_include_dir": "conf.d",
        }))
        self.variables = {"PG_CLUSTER_CONF_ROOT": str(self.root / "etc"), "PGSYSCONFDIR": str(self.root / "common")}
        self.env = {**sandbox.env, **self.variables}
        self.clusters = Clusters(sandbox, self.postgres)

    def title(self, name):
        return f"{self.version}/{name}"

    def etc(self, name):
        return self.root / "etc" / self.title(name)

    def data(self, name):
        return self.root / "lib" / self.title(name)

    def tool(self, *command, **options):
        return run(*command, env=self.env, cwd="/", **options)

    def create(self, name, stock=False):
        """Stopped. The superuser of a stock one is its owner, as apt leaves it; any other's is postgres."""
        initdb = ["--no-sync"] + ([] if stock else ["--username=postgres", "--auth=trust", "--wal-segsize=1"])
        self.tool("pg_createcluster", "-p", free_port(), "-l", self.root / f"{name}.log", self.version, name, "--",
                  *initdb)
        # pg_ctlcluster waits five seconds for a server that it cannot log in to.
        if not stock:
            (self.etc(name) / "environment").write_text("PGUSER = 'postgres'\n")

    def control(self, name, action):
        self.tool("pg_ctlcluster", self.title(name), action)
        return self.server(name)

    def server(self, name):
        return self.clusters.attach(self.data(name))

    def listed(self):
        """{name: (port, status)} as pg_lsclusters has it."""
        rows = [line.split() for line in self.tool("pg_lsclusters", "--no-header").stdout.splitlines()]
        return {row[1]: (int(row[2]), row[3]) for row in rows}

    def lose(self):
        for server in self.clusters.all:
            server.lose_node()
        shutil.rmtree(self.root)
