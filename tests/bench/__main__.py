"""The options, and the order in which the measurements run."""

import argparse
import contextlib
import os
import random
import signal
import sys
from pathlib import Path

from bench import chart, prepared, report
from bench.measure import adopt_orphans
from bench.rows import ROWS
from bench.testbed import Bench
from bench.tools import TOOLS


def selection(table):
    """Parses "a,b", where a name also stands for all that start with it and a dash."""

    def names(text):
        chosen = []
        for word in text.split(","):
            matches = [item for item in table if f"{item.name}-".startswith(f"{word}-")]
            if not matches:
                raise argparse.ArgumentTypeError(f"there is no {word!r}")
            chosen += matches
        return [item for item in table if item in chosen]

    usual = [item for item in table if not getattr(item, "optional", False)]
    return {"type": names, "default": usual, "help": "some of " + ", ".join(item.name for item in table)}


def positive(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def parse_options():
    parser = argparse.ArgumentParser(prog="./dev bench", description="Measure wal-c against its peers.")
    parser.add_argument("--rows", **selection(ROWS))
    parser.add_argument("--tools", **selection(TOOLS))
    parser.add_argument("--rounds", type=positive, default=5, help="runs of each measurement (5)")
    parser.add_argument("--orders", type=positive, default=4_000_000, help="table rows (4000000: 1.55 GiB)")
    parser.add_argument("--segments", type=positive, default=40, help="WAL segments to push and fetch (40)")
    parser.add_argument("--keep-data", action="store_true", help="keep the generated data, and reuse it")
    parser.add_argument("--chart", metavar="FILE", help="draw the timed rows as SVG; the path must be absolute")
    parser.add_argument("--fill-chart", metavar="FILE", help="draw the last round of fill-busy, in the same way")
    parser.add_argument("--prepare", action="store_true",
                        help="measure nothing, but make and keep the data, and new archives for the rows that can "
                        "reuse theirs")
    options = parser.parse_args()
    options.keep_data |= options.prepare
    if not any(row.run for row in options.rows):
        parser.error("those rows are filled by the run of the row before them")
    return options


def prepare(bench, rows, tools):
    wanted = {(data, tool.archive_name): tool
              for row in rows for data in row.prepared_from for tool in tools if row.suits(tool)}
    for (data, _), tool in wanted.items():
        prepared.make(bench, getattr(bench, data), tool)


def main():
    options = parse_options()
    tools = [tool for tool in options.tools if tool.binary]
    for tool in options.tools:
        if not tool.binary:
            report.progress(f"LEFT OUT: {tool.name}, which is not on PATH")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    adopt_orphans()
    results, chance = {}, random.Random(1)
    with contextlib.ExitStack() as cleanup:
        bench = Bench(options, cleanup)
        if options.prepare:
            return prepare(bench, options.rows, tools)
        for row in options.rows:
            entrants = [tool for tool in tools if row.suits(tool)]
            for _ in range(1 if row.once else options.rounds):
                # So that no tool always follows the same one.
                for tool in chance.sample(entrants, len(entrants)):
                    figures = row.run(bench, tool)
                    for name, part in (figures if isinstance(figures, dict) else {row.name: figures}).items():
                        [shown] = [other for other in ROWS if other.name == name]
                        results.setdefault(shown, {}).setdefault(tool, []).append(part)
                        report.progress(f"{name}, {tool.name}: {part}")
        print(f"{bench.data.description}; {len(os.sched_getaffinity(0))} cores")
        print(", ".join(dict.fromkeys(tool.version() for tool in tools if not tool.is_floor)))
    results = {row: {tool: runs[tool] for tool in tools if tool in runs} for row, runs in results.items()}
    report.print_tables(results)
    if options.chart:
        Path(options.chart).write_text(chart.draw(results))


if __name__ == "__main__":
    main()
