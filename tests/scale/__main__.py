"""The cases and their limits, and the verdict on what they took."""

import argparse
import signal
import sys
from dataclasses import dataclass
from typing import Callable

from bench.report import print_lines, progress
from scale import large_archives, large_clusters, large_index
from scale.trial import Trial
from support.minio import MINIO_BINARY
from support.sandbox import DISK, Sandbox, scratch_root

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
# The program, its libraries and threads, and the indexes of the few parts that are open.
FIXED_MIB = 48
# Linear growth may be exceeded by this much, for caches that the small size fits in and for the clock's grain.
SLACK, SLACK_SECONDS = 2, 0.5
SLACK_MIB = 4


@dataclass
class Case:
    name: str
    run: Callable
    unit: str
    small: int
    full: int
    bytes_each: int  # of memory beyond the budget, as docs/limits.md states
    room: int = 4 * GIB  # that it needs on tmpfs, or None to work on disk
    uses_budget: bool = True  # if not, the unused budget must not hide growth


CASES = [
    Case("files", large_clusters.files, "files", 100_000, 1_000_000, 200, room=8 * GIB),
    Case("segments", large_archives.segments, "segments", 10_000, 100_000, 300, uses_budget=False),
    Case("segments-s3", large_archives.segments_in_s3, "segments", 10_000, 100_000, 300, uses_budget=False),
    Case("backups", large_archives.backups, "backups", 100, 1000, 8 * KIB),
    Case("chain", large_archives.chain, "links", 5, 50, 256 * KIB),
    Case("data", large_clusters.data, "GiB", 1, 15, KIB, room=None),
    Case("index", large_index.index, "GiB", 1024, 10240, 17 * KIB),
    Case("thin", large_index.thin, "GiB", 1024, 10240, KIB),
]


def parse_options():
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(prog="./dev scale", description="Run wal-c on large clusters and archives.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of {', '.join(names)} (all)")
    parser.add_argument("--small", action="store_true", help="only the small size of each")
    options = parser.parse_args()
    for name in set(options.cases) - set(names):
        parser.error(f"there is no case {name!r}")
    return options


def run_at(case, size):
    progress(f"{case.name}: {size:,} {case.unit}")
    with Sandbox(scratch_root(case.room) if case.room else DISK) as sandbox:
        trial = Trial(sandbox, size)
        try:
            case.run(trial)
        finally:
            trial.clusters.kill_all()
    return trial


def faults(case, step, trials):
    found, first = [], trials[0]
    for trial in trials:
        usage, most_mib = trial.usage[step], trial.budget_mib[step] + FIXED_MIB + trial.size * case.bytes_each / MIB
        if not case.uses_budget:
            growth = (trial.size - first.size) * case.bytes_each / MIB
            most_mib = min(most_mib, first.usage[step].peak_mib + growth + SLACK_MIB)
        if usage.peak_mib > most_mib:
            found.append(f"OVER {most_mib:.0f} MiB")
        if usage.cpu > SLACK * first.usage[step].cpu * trial.size / first.size + SLACK_SECONDS:
            found.append("NOT LINEAR")
    return found


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    lines, failed = [["Case", "Step", "CPU seconds", "Peak MiB", "Result"]], False
    for case in CASES:
        if options.cases and case.name not in options.cases:
            continue
        if case.run is large_archives.segments_in_s3 and not MINIO_BINARY:
            progress(f"LEFT OUT: {case.name}, which needs MinIO")
            continue
        trials = [run_at(case, size) for size in ([case.small] if options.small else [case.small, case.full])]
        title = " and ".join(f"{trial.size:,}" for trial in trials) + f" {case.unit}"
        for step in trials[0].usage:
            usages, found = [trial.usage[step] for trial in trials], faults(case, step, trials)
            failed |= bool(found)
            lines.append([f"{case.name}: {title}", step, ", ".join(f"{usage.cpu:.2f}" for usage in usages),
                          ", ".join(f"{usage.peak_mib:.0f}" for usage in usages), ", ".join(found) or "ok"])
    print_lines(lines)
    sys.exit(failed)


if __name__ == "__main__":
    main()
