"""What Google's and Azure's stores cost the client, against S3. Only CPU time counts, since emulators are slow."""

import contextlib

from bench.measure import measured
from bench.report import Figure
from support.other_stores import SERVERS
from support.sandbox import Sandbox

MOST = 1.15


def _cpu_seconds(bench, tool, archive):
    """Of a backup and of its restore."""
    data = bench.data
    with Sandbox() as sandbox:
        runner, target = tool.runner(sandbox, archive, data.cluster), sandbox.path / "restored"
        tool.prepare_archive(runner)
        with data.archiving_with(tool, runner):
            data.warm()
            with measured(data.size) as backup:
                runner(*tool.backup(data.cluster.data, for_incrementals=False))
        data.warm_free_memory()
        with measured(data.size) as restore:
            runner(*tool.restore(target))
        data.assert_restored_in(target, labelled=True)
    return {"backup": backup.cpu, "restore": restore.cpu}


def client_cpu(bench, tool):
    on_s3 = _cpu_seconds(bench, tool, bench.new_archive(tool, "clouds", "near"))
    bench.forget_archive(tool, "clouds")
    figures = []
    for kind, title in (("gcs", "Google"), ("azure", "Azure")):
        with Sandbox() as sandbox, contextlib.ExitStack() as cleanup:
            server = SERVERS[kind](sandbox)
            cleanup.callback(server.stop)
            # Straight to the emulator, as the server in front of it would copy every byte in Python.
            seconds = _cpu_seconds(bench, tool, server.new_archive().via(f"http://127.0.0.1:{server.backend.port}"))
        figures += [Figure(f"{work}, {title} / S3", seconds[work] / on_s3[work], most=MOST) for work in on_s3]
    return figures
