"""The results as Markdown tables."""

import sys
from dataclasses import dataclass
from statistics import median

STORED_TARGET = 1.02
# No slower than the earlier wal-c, give or take the noise.
EARLIER_TARGET = 1.05


@dataclass
class Size:
    mib: float

    def __str__(self):
        return f"{self.mib:.1f} MiB"


@dataclass
class Figure:
    """Of a row that is no race between the tools. `most` or `least` is the target, which every round must meet."""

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
    own = {row.title + f", {tool.name}" * tool.is_earlier: rounds
           for row, runs in results.items() for tool, rounds in runs.items() if not row.has_peers}
    results = {row: runs for row, runs in results.items() if row.has_peers}
    timed = {row: runs for row, runs in results.items() if not _holds_sizes(runs)}
    _print_table("Wall seconds: median (range)", timed, _wall, verdict=_speed_verdict)
    _print_table("CPU seconds: median (per GiB)", timed, _cpu)
    _print_table("Peak resident MiB: highest", timed, lambda runs: f"{_peak(runs):.0f}", _memory_verdict)
    sizes = {row: runs for row, runs in results.items() if row not in timed}
    _print_table("MiB", sizes, lambda runs: f"{median(run.mib for run in runs):.1f}", _size_verdict)
    _print_figures(own)


def _print_figures(results):
    lines = [["Other figures", "Median (range)", "Result"]]
    for title, rounds in results.items():
        for figures in zip(*rounds):
            values, most, least = [figure.value for figure in figures], figures[0].most, figures[0].least
            target, met = (least, min(values) >= (least or 0)) if most is None else (most, max(values) <= most)
            verdict = "" if target is None else f"target {target}: {_met(met)}"
            lines.append([f"{title}: {figures[0].name}", _spread(values), verdict])
    if results:
        print_lines(lines)


def _holds_sizes(runs_by_tool):
    return any(isinstance(runs[0], Size) for runs in runs_by_tool.values())


def _wall(runs):
    return _spread([run.wall for run in runs])


def _spread(values):
    return f"{median(values):.2f}" + (f" ({min(values):.2f}-{max(values):.2f})" if len(values) > 1 else "")


def _peak(runs):
    return max(run.peak_mib for run in runs)


def _cpu(runs):
    seconds = median(run.cpu for run in runs)
    return f"{seconds:.2f}" + (f" ({seconds * 2**30 / runs[0].size:.2f})" if runs[0].size else "")


def _met(condition):
    return "met" if condition else "MISSED"


def _speed_verdict(row, ours, others):
    def ratio(tools):
        return min(median(run.wall for run in others[tool]) for tool in tools) / median(run.wall for run in ours)

    peers, floors = [tool for tool in others if tool.is_peer], [tool for tool in others if tool.is_floor]
    apart = [tool for tool in peers if row.lz4_target and tool.codec == "lz4"]
    groups = [("the fastest peer", [tool for tool in peers if tool not in apart], row.target),
              ("the fastest in lz4", apart, row.lz4_target)]
    groups = [(name, ratio(tools), target) for name, tools, target in groups if tools]
    said = [f"{times:.2f} times {name}" + (f" ({target})" if target else "") for name, times, target in groups]
    met = bool(groups) and all(times >= target > 0 for _, times, target in groups)
    if floors:
        said.append(f"{1 / ratio(floors):.2f} of the floor ({row.floor})")
        met = met or 1 / ratio(floors) <= row.floor
    verdicts = [", ".join(said) + (f": {_met(met)}" if floors or (groups and row.target) else "")]
    if earlier := [tool for tool in others if tool.is_earlier]:
        judged = "" if row.may_wait else f" ({EARLIER_TARGET}): {_met(1 / ratio(earlier) <= EARLIER_TARGET)}"
        verdicts.append(f"{1 / ratio(earlier):.2f} of the earlier wal-c{judged}")
    return "; ".join(filter(None, verdicts))


def _memory_verdict(row, ours, others):
    return f"target {row.memory}: {_met(_peak(ours) <= row.memory)}" if row.memory else ""


def _size_verdict(row, ours, others):
    theirs = [run.mib for tool, runs in others.items() if tool.family == "pgbackrest" for run in runs]
    ratio = theirs and median(run.mib for run in ours) / min(theirs)
    return f"{ratio:.3f} of pgBackRest's ({STORED_TARGET}): {_met(ratio <= STORED_TARGET)}" if theirs else ""


def _print_table(title, results, cell, verdict=None):
    if not results:
        return
    tools = list(dict.fromkeys(tool for runs in results.values() for tool in runs))
    lines = [[title, *(tool.name for tool in tools), "wal-c's result"]]
    for row, runs in results.items():
        others = {tool: runs[tool] for tool in runs if tool.is_peer or tool.is_floor or tool.is_earlier}
        ours = [run for tool in runs if tool not in others for run in runs[tool]]
        cells = [cell(runs[tool]) if tool in runs else "" for tool in tools]
        lines.append([row.title, *cells, verdict(row, ours, others) if verdict and ours else ""])
    print_lines(lines)


def print_lines(lines):
    columns = [column for column in zip(*lines) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = list(zip(*columns))
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        print("| " + " | ".join(text.ljust(width) for text, width in zip(line, widths)) + " |")
