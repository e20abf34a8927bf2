"""What one run of wal-c costs, by the kernel's account. Unlike sampling, that also holds for the shortest."""

import tempfile

from support.runner import Runner


def run_counted(walc, *arguments, **options):
    """Run as `walc` would, and return the Result, the CPU seconds and the peak resident MiB."""
    __tracebackhide__ = True
    # A child of this interpreter would inherit its peak.
    counter = Runner(walc.env, walc.cwd, "/usr/bin/time")
    with tempfile.NamedTemporaryFile("r") as figures:
        result = counter("--format=%U %S %M", "--output", figures.name, walc.binary, *arguments, **options)
        user, system, kib = map(float, figures.read().split()[-3:])
    return result, user + system, kib / 1024
