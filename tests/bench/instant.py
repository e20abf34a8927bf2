"""From an empty node to the first commit. wal-c does not wait for the download, and the peers have to."""

from bench import prepared
from bench.measure import measured
from bench.node import empty_node
from bench.report import Figure


def first_commit(bench, tool, data_name="data", stage=prepared.SHORT):
    """wal-c makes the cluster, which takes a term and archives. The old primary has given its own term up."""
    data = getattr(bench, data_name)
    with empty_node(bench, tool, data, stage) as node, measured() as usage:
        if tool.is_peer:
            cluster = node.restore_with_peer()
            node.commit(cluster)
            usage.stop_clock()
        else:
            # It goes on until the new timeline is archived, which the server does not wait for.
            restoring, cluster = node.start_making("restore", options=["--instant"])
            node.commit_once_possible(restoring, cluster)
            usage.stop_clock()
            restoring.wait()
        node.facts.assert_true_of(cluster)
        cluster.stop("immediate")
    return usage


def growth(bench, tool):
    whole, tenth = (first_commit(bench, tool, name).wall for name in ("data", "tenth"))
    return [Figure("all the data, s", whole), Figure("a tenth of it, s", tenth),
            Figure("all / a tenth", whole / tenth, most=1.5)]
