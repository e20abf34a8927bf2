"""What a mirror adds to a backup."""

from bench.measure import measured
from bench.report import Figure
from support.sandbox import Sandbox

SENTINEL = "_backup_stop_sentinel.json"


def _backup(bench, tool, names):
    """Both archives are behind the far link, whose limit is that of each connection."""
    data = bench.data
    archives = [bench.new_archive(tool, name) for name in names]
    with Sandbox() as sandbox:
        runner = tool.runner(sandbox, bench.reached(archives[0], "far"), data.cluster)
        tool.prepare_archive(runner)
        for mirror in archives[1:]:
            runner("policy", "--mirrors", mirror.url)
            runner("copy", "--catch-up")
        with data.archiving_with(tool, runner):
            data.warm()
            with measured(data.size) as usage:
                runner(*tool.backup(data.cluster.data, for_incrementals=False))
    stored = [archive.sizes(tool.backup_prefix) for archive in archives]
    assert all(sizes == stored[0] for sizes in stored) and any(key.endswith(SENTINEL) for key in stored[0])
    for name in names:
        bench.forget_archive(tool, name)
    return usage


def two_against_one(bench, tool):
    one, two = _backup(bench, tool, ["alone"]), _backup(bench, tool, ["first", "mirror"])
    return [Figure("one archive, s", one.wall), Figure("two archives, s", two.wall),
            Figure("two archives, MiB", two.peak_mib), Figure("two / one", two.wall / one.wall, most=1.3)]
