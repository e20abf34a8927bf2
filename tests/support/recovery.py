"""What the tests of replicas, branches and reused directories share."""

from support.ports import free_port
from support.waiting import wait_until

SEGMENT = 1 << 20


def start_options(postgres):
    return ("--start", "--pg-bin", postgres.bin, "--listen-port", free_port())


def conninfo(cluster):
    return f"host={cluster.socket_dir} port={cluster.port} user=postgres"


def create_branch(walc, clusters, name, *options, directory=None):
    """Return its running server."""
    data = clusters.sandbox.path / (directory or name)
    walc("branch", "create", name, data, *start_options(clusters.postgres), *options)
    return clusters.adopt(data, walc.env)


def await_data(replica, expected):
    wait_until(lambda: replica.fingerprint() == expected, "the replica to catch up")


def await_streaming(replica):
    wait_until(lambda: replica.sql("SELECT 1 FROM pg_stat_wal_receiver WHERE status = 'streaming'"))


def contents(directory):
    """{path: hash} of all below a directory; None for a folder."""
    return {path: None if path.is_dir() else hash(path.read_bytes()) for path in directory.rglob("*")}
