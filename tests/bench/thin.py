"""What thin copies and branches download, and how much disk they take."""

from bench.measure import measured
from bench.node import bytes_on_disk, empty_node
from bench.report import Figure

BRANCHES = 5


def point_query(bench, tool):
    size = bench.data.size
    with empty_node(bench, tool, bench.data) as node, measured() as usage:
        copy = node.restore("--thin", "--as-copy")
        right = copy.value(f"SELECT reference = md5(id::text)::uuid FROM orders WHERE id = {node.facts.middle_order}")
        usage.stop_clock()
        assert right, "the order has the wrong reference"
        downloaded, on_disk = node.relay.downloaded(), bytes_on_disk(copy.data)
        node.facts.assert_true_of(copy)
        copy.stop("immediate")
    return [Figure("seconds from an empty directory", usage.wall),
            Figure("MiB downloaded", downloaded / 2**20),
            Figure("downloaded, % of the stored backup", 100 * downloaded / node.facts.backup_bytes, most=2),
            Figure("MiB on disk", on_disk / 2**20),
            Figure("on disk, % of the data", 100 * on_disk / size, most=2)]


def branches(bench, tool):
    with empty_node(bench, tool, bench.data) as node, measured() as usage:
        servers = [node.make_server("branch", "create", f"developer{n}", options=["--thin"]) for n in range(BRANCHES)]
        for server in servers:
            node.commit(server)
        usage.stop_clock()
        for server in servers:
            server.sql("CHECKPOINT")
        on_disk = sum(bytes_on_disk(server.data) for server in servers)
        for server in servers:
            node.facts.assert_true_of(server)
            server.stop("immediate")
    return [Figure("seconds for each", usage.wall / BRANCHES), Figure("MiB on disk together", on_disk / 2**20),
            Figure("% of one full copy", 100 * on_disk / bench.data.size, most=10)]
