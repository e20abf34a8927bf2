"""Reaching a server as another host would: over TCP, as a role of its own."""

import re

from support.processes import run
from support.waiting import wait_until

PASSWORD = "it's a\\ secret: yes"
READERS = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'PREPARE read_ranges%'"


def listen_with_tls(cluster):
    """Make a stopped cluster take other roles than postgres only over TLS with SCRAM."""
    key, certificate = cluster.data / "server.key", cluster.data / "server.crt"
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost".split()
    run("openssl", *options, "-keyout", key, "-out", certificate)
    key.chmod(0o600)
    rules = ["local {} postgres trust", "hostssl {} all 127.0.0.1/32 scram-sha-256"]
    lines = [rule.format(database) for rule in rules for database in ("all", "replication")]
    (cluster.data / "pg_hba.conf").write_text("\n".join(lines) + "\n")
    return cluster.configure(listen_addresses="127.0.0.1", ssl=True, password_encryption="scram-sha-256")


def add_role(cluster, name, attributes="REPLICATION"):
    cluster.sql(f"CREATE ROLE \"{name}\" LOGIN {attributes} PASSWORD $${PASSWORD}$$")


def over_tls(cluster, role):
    """The variables with which libpq logs in."""
    address = {"PGHOST": "127.0.0.1", "PGPORT": cluster.port, "PGSSLMODE": "require"}
    return {**address, "PGUSER": role, "PGPASSWORD": PASSWORD}


def advised_grants(stderr):
    statements = re.findall(r"GRANT [^;]*;", stderr)
    assert statements, stderr
    return statements


def readers_of(job, cluster):
    """Wait until the job reads files over SQL, and return the backends that serve it."""
    pids = wait_until(lambda: not job.running or cluster.sql(READERS), "the job to read files")
    assert job.running, job.stderr
    return [pid for (pid,) in pids]


def slots_of(cluster):
    """The slots that stay, once those of ended connections are gone."""
    wait_until(lambda: not cluster.sql("SELECT 1 FROM pg_replication_slots WHERE temporary"), "slots to end")
    return [name for (name,) in cluster.sql("SELECT slot_name FROM pg_replication_slots ORDER BY 1")]
