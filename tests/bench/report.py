"""The results as Markdown tables."""

import sys
from dataclasses import dataclass
from statistics import median

MEMORY_TARGET_MIB = 300


@dataclass
class Size:
    mib: float

    def __str__(self):
        return f"{self.mib:.1f} MiB"


@dataclass
class Figure:
    """Of a row that only wal-c can run. `most` or `least` is the target, which every round must meet."""

    name: str
    value: float
    most: float = None
    least: float = None

    def __repr__(self):
        return f"{self.name}: {self.value:.2f}"


def progress(text):
    print(text, file=sys.stderr, flush=True)


def print_tables(results):
    """`results` is {row: {tool: [the figures of each round]}}."""
    own = {row: rounds for row, runs in results.items() for rounds in runs.values() if not row.has_peers}
    results = {row: runs for row, runs in results.items() if row.has_peers}
    timed = {row: runs for row, runs in results.items() if not _holds_sizes(runs)}
    _print_table("Wall seconds: median (range)", timed, _wall, verdict=_speed_verdict)
    _print_table("CPU seconds: median", timed, lambda runs: f"{median(run.cpu for run in runs):.2f}")
    _print_table("Peak resident MiB: highest", timed, lambda runs: f"{_peak(runs):.0f}", _memory_verdict)
    sizes = {row: runs for row, runs in results.items() if row not in timed}
    _print_table("MiB", sizes, lambda runs: f"{median(run.mib for run in runs):.1f}")
    _print_figures(own)


def _print_figures(results):
    lines = [["wal-c alone, far", "Median (range)", "Result"]]
    for row, rounds in results.items():
        for figures in zip(*rounds):
            values, most, least = [figure.value for figure in figures], figures[0].most, figures[0].least
            met = max(values) <= most if most else min(values) >= (least or 0)
            verdict = f"target {most or least}: {'met' if met else 'MISSED'}" if most or least else ""
            lines.append([f"{row.title}: {figures[0].name}", _spread(values), verdict])
    if results:
        _print_lines(lines)


def _holds_sizes(runs_by_tool):
    return any(isinstance(runs[0], Size) for runs in runs_by_tool.values())


def _wall(runs):
    return _spread([run.wall for run in runs])


def _spread(values):
    return f"{median(values):.2f}" + (f" ({min(values):.2f}-{max(values):.2f})" if len(values) > 1 else "")


def _peak(runs):
    return max(run.peak_mib for run in runs)


def _speed_verdict(row, ours, peers):
    if not peers:
        return ""
    ratio = min(median(run.wall for run in runs) for runs in peers) / median(run.wall for run in ours)
    target = f"; target {row.target}: {'met' if ratio >= row.target else 'MISSED'}" if row.target else ""
    return f"{ratio:.2f} times the faster peer{target}"


def _memory_verdict(row, ours, peers):
    return f"target {MEMORY_TARGET_MIB}: {'met' if _peak(ours) <= MEMORY_TARGET_MIB else 'MISSED'}"


def _print_table(title, results, cell, verdict=None):
    if not results:
        return
    tools = list(dict.fromkeys(tool for runs in results.values() for tool in runs))
    lines = [[title, *(tool.name for tool in tools), "wal-c's result"]]
    for row, runs in results.items():
        ours = [run for tool in runs if not tool.is_peer for run in runs[tool]]
        peers = [runs[tool] for tool in runs if tool.is_peer]
        cells = [cell(runs[tool]) if tool in runs else "" for tool in tools]
        lines.append([row.title, *cells, verdict(row, ours, peers) if verdict and ours else ""])
    _print_lines(lines)


def _print_lines(lines):
    columns = [column for column in zip(*lines) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = list(zip(*columns))
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        print("| " + " | ".join(text.ljust(width) for text, width in zip(line, widths)) + " |")
