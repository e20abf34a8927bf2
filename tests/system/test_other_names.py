"""A cluster has no role or database named postgres, and its superuser is not named like the system user."""

import psycopg2
import pytest

from support.cluster import Cluster, settings_text
from support.clusters import SMALL_SERVER
from support.marks import on_versions
from support.ports import free_port
from support.processes import run
from support.recovery import start_options

OWNER = "the owner"


@pytest.fixture
def nameless(walc, monkeypatch):
    """A Runner that is told of no role and no database. The tests' own queries log in as the owner."""
    def connect(self, db="postgres"):
        connection = psycopg2.connect(host=self.socket_dir, port=self.port, user=OWNER,
                                      dbname="shop" if db == "postgres" else db)
        connection.autocommit = True
        return connection

    monkeypatch.setattr(Cluster, "connect", connect)
    return walc.with_env(PGUSER=None, PGDATABASE=None, PGHOST=None)


@pytest.fixture
def source(nameless, clusters, postgres, workdir):
    data = workdir / "source"
    run(postgres.bin / "initdb", "-U", OWNER, "--auth=trust", "--no-sync", "--locale=C", "--wal-segsize=1", data,
        env=nameless.env, cwd="/")
    with open(data / "postgresql.conf", "a") as file:
        file.write(settings_text({**SMALL_SERVER, "archive_mode": True}))
    source = clusters.adopt(data, nameless.env).start()
    source.sql("CREATE DATABASE shop", "CREATE DATABASE other", "DROP DATABASE postgres", "VACUUM FULL pg_authid",
               "CREATE ROLE reader LOGIN", "CHECKPOINT", db="template1")
    source.sql("CREATE TABLE orders AS SELECT generate_series(1, 1000) AS id")
    return source


@on_versions(13, 18)
def test_every_command_finds_its_way_in(source, nameless, clusters, postgres, workdir):
    walc = nameless.with_env(WALC_CONFIG=workdir / "settings", PGDATA=source.data)
    walc("init")
    walc("backup-push", source.data)
    walc("check", "--pgdata", source.data)
    assert "PGUSER" in nameless("backup-push", on=source, expect=1).stderr
    nameless("backup-push", on=source, env={"PGUSER": OWNER})
    assert OWNER in nameless("backup-push", source.data, "-U", "postgres", expect=1).stderr

    drill = ["drill", "--scratch", workdir, "--pg-bin", postgres.bin]
    nameless(*drill, "--check", "SELECT count(*) = 1000 FROM orders", env={"PGUSER": "gone"})

    nameless("clone", workdir / "clone", "--promote", *start_options(postgres), "-U", OWNER, on=source)
    assert clusters.adopt(workdir / "clone").fingerprint() == source.fingerprint()

    replica = clusters.restore(nameless, "--standby")
    source.archive_wal()
    expected = source.fingerprint()
    source.destroy()
    nameless("promote", replica.data)
    assert replica.fingerprint() == expected
    replica.destroy()
    result = nameless("restore", workdir / "rebuilt", *start_options(postgres))
    assert "restarting" not in result.stderr and clusters.adopt(workdir / "rebuilt").fingerprint() == expected


def test_skipped_databases_are_dropped_though_nobody_may_log_in(source, nameless, clusters, postgres, workdir):
    source.archive_with(nameless)
    # The server reads these rules only when it is restored, as on a host whose system user has another name.
    rules = "local all all peer\n"
    (source.data / "pg_hba.conf").write_text(rules)
    nameless("backup-push", source.data)
    port = free_port()
    nameless("restore", workdir / "partial", "--only-database=shop", "--start", "--pg-bin", postgres.bin,
             "--listen-port", port)
    partial = clusters.adopt(workdir / "partial")
    assert partial.port == port and (partial.data / "pg_hba.conf").read_text() == rules
    with pytest.raises(psycopg2.OperationalError, match="Peer authentication"):
        partial.connect()
    (partial.data / "pg_hba.conf").write_text("local all all trust\n")
    partial.restart()
    assert partial.sql("SELECT datname FROM pg_database WHERE NOT datistemplate") == [("shop",)]
    assert partial.value("SELECT count(*) FROM orders") == 1000
