"""One case at one size: its directory, archive and clusters, and what its commands took."""

import time

from bench.measure import Usage
from bench.report import progress
from support.archive import DirectoryArchive
from support.clusters import Clusters
from support.installations import newest_installation
from support.runner import Runner
from support.usage import run_counted

# Less than the default, so that the budget does not hide what lies outside it.
BUDGET_MIB = 64


class Trial:
    def __init__(self, sandbox, size):
        self.sandbox, self.path, self.size = sandbox, sandbox.path, size
        self.clusters = Clusters(sandbox, newest_installation())
        self.usage, self.budget_mib = {}, {}
        self.use(DirectoryArchive(sandbox.path / "archive"))

    def use(self, archive):
        self.archive = archive
        self.walc = Runner(self.sandbox.env, self.path).using(archive)

    def new_cluster(self, **settings):
        """A stopped one, in which nothing changes unasked."""
        return self.clusters.new(wal_segsize=1, autovacuum=False, **settings)

    def measure(self, step, *arguments, budget_mib=BUDGET_MIB, **options):
        """Run wal-c, and return its JSON."""
        started = time.monotonic()
        result, cpu, peak_mib = run_counted(self.walc, *arguments, "--json", f"--memory={budget_mib}MiB", **options)
        self.usage[step], self.budget_mib[step] = Usage(cpu=cpu, peak_mib=peak_mib), budget_mib
        progress(f"  {step}: {cpu:.2f} s of CPU, {peak_mib:.0f} MiB, {time.monotonic() - started:.2f} s in all")
        return result.json

    def start_restored(self, data):
        """Start what `restore` wrote, and return it once it is promoted."""
        restored = self.clusters.adopt(data, self.walc.env).start()
        restored.wait_for_promotion()
        return restored
