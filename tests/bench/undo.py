"""Getting the rows of a mistaken DELETE back. wal-c writes a script; with a peer, the first step is a whole copy."""

from bench import prepared
from bench.measure import measured
from bench.node import MEMORY_MIB, empty_node
from bench.report import Figure


def _copy_from_before(bench, tool):
    with empty_node(bench, tool, bench.data) as node, measured() as usage:
        facts = node.facts
        copy = node.restore_with_peer(recovery_target_xid=facts.xid, recovery_target_inclusive=False,
                                      recovery_target_action="promote")
        usage.stop_clock()
        assert prepared.digest(copy, facts.table, facts.condition) == facts.deleted, f"{tool.name} lost rows"
        copy.stop("immediate")
    return usage


def _write_script(bench, tool, stage):
    """Return the Usage, the bytes that were downloaded, and the Facts."""
    with empty_node(bench, tool, bench.data, stage) as node:
        facts, script = node.facts, node.sandbox.path / "undo.sql"
        with measured() as usage:
            node.runner("undo", "--xid", facts.xid, "--output", script, "--pg-bin", node.clusters.postgres.bin,
                        "--scratch", node.sandbox.path)
        downloaded = node.relay.downloaded()
        # In an empty table, all that the script brings back can be compared without a download.
        copy = node.restore("--thin", "--as-copy")
        copy.sql(f"TRUNCATE {facts.table}")
        copy.tool("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", script)
        assert prepared.digest(copy, facts.table) == facts.deleted, "the script brings other rows back"
        copy.stop("immediate")
    return usage, downloaded, facts


def thousand_rows(bench, tool):
    if tool.is_peer:
        return _copy_from_before(bench, tool)
    usage, downloaded, facts = _write_script(bench, tool, prepared.SHORT)
    figures = [Figure("MiB downloaded", downloaded / 2**20),
               Figure("downloaded, % of the stored backup", 100 * downloaded / facts.backup_bytes, most=3)]
    return {"undo-thousand": usage, "undo-download": figures}


def million_rows(bench, tool):
    usage, _, facts = _write_script(bench, tool, prepared.MASS_DELETE)
    return [Figure("rows", int(facts.deleted[0])), Figure("seconds", usage.wall),
            Figure("peak MiB of the command", usage.command_peak_mib["undo"], most=MEMORY_MIB),
            Figure("peak MiB with its servers and fillers", usage.peak_mib)]
