"""What checking the configuration against the host adds to a plan."""

import re

from bench.incremental import LINKS, after_a_full
from bench.report import Figure


def _seconds(scene):
    """All that the check takes. Some of it overlaps other work, so it adds at most this."""
    options = ("--as-copy", "--start", "--listen-port=auto", "--pg-bin", scene.bench.data.cluster.postgres.bin)
    stderr = scene.far("restore", "planned", "--dry-run", "--log-level=debug", *options).stderr
    assert "only after the download" not in stderr
    return float(re.search(r"checking the configuration took ([\d.]+) s", stderr)[1])


def added_time(bench, tool):
    with after_a_full(bench, tool) as scene:
        full = _seconds(scene)
        for _ in range(LINKS):
            scene.near(*tool.incremental(bench.data.cluster.data, "wal"))
        return [Figure("s on a full backup", full, most=0.3),
                Figure(f"s on a chain of {LINKS}", _seconds(scene), most=0.3)]
