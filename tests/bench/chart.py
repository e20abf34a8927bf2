"""The timed rows as a bar chart of wal-c, the floor, and each peer at its best setting; and a fill over time."""

import math
from statistics import median
from xml.sax.saxutils import escape

from bench.measure import Usage

COLUMNS, PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE = 2, 440, 160, 200, 20
PLOT_LEFT, PLOT_WIDTH, PLOT_HEIGHT = 70, 780, 160
OURS, FLOOR, PEER = "#1f6feb", "#c9d1d9", "#8b949e"


def _bars(runs_by_tool):
    best = {}
    for tool, runs in runs_by_tool.items():
        colour = FLOOR if tool.is_floor else PEER if tool.is_peer or tool.is_earlier else OURS
        bar = median(run.wall for run in runs), colour
        best[tool.family] = min(best.get(tool.family, (bar, tool.name)), (bar, tool.name))
    return [(name, bar) for bar, name in sorted(best.values())]


def _panel(title, bars, left, top):
    yield f'<text x="{left}" y="{top}" font-weight="bold">{escape(title)}</text>'
    for line, (name, (seconds, colour)) in enumerate(bars, 1):
        y, width = top + line * LINE, LONGEST_BAR * seconds / bars[-1][1][0]
        yield f'<text x="{left}" y="{y}">{escape(name)}</text>'
        yield f'<rect x="{left + LABEL_WIDTH}" y="{y - 12}" width="{width:.0f}" height="14" fill="{colour}"/>'
        yield f'<text x="{left + LABEL_WIDTH + width + 6:.0f}" y="{y}">{seconds:.3g} s</text>'


def draw(results):
    panels = [(row.title, _bars(runs)) for row, runs in results.items()
              if row.has_peers and all(isinstance(rounds[0], Usage) for rounds in runs.values())]
    height = LINE * (2 + max((len(bars) for _, bars in panels), default=0))
    shapes = [shape for index, (title, bars) in enumerate(panels) for shape in
              _panel(title, bars, 16 + index % COLUMNS * PANEL_WIDTH, 28 + index // COLUMNS * height)]
    return _svg(COLUMNS * PANEL_WIDTH, -(-len(panels) // COLUMNS) * height, shapes)


def _svg(width, height, shapes):
    size = f'width="{width}" height="{height}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
                      f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _round_step(highest):
    """The step of 1, 2 or 5 times a power of ten that reaches `highest` within five."""
    power = 10 ** math.floor(math.log10(highest / 5))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power * 5 >= highest)


def _plot(title, values, marks, top):
    """`values` has one for each second, or None where there is none."""
    step = _round_step(max(filter(None, values), default=1))
    bottom = top + LINE + PLOT_HEIGHT

    def x(second):
        return round(PLOT_LEFT + PLOT_WIDTH * second / len(values))

    def y(value):
        return round(bottom - PLOT_HEIGHT * value / (5 * step))

    yield f'<text x="16" y="{top}" font-weight="bold">{escape(title)}</text>'
    for value in (step * line for line in range(6)):
        yield f'<path d="M{PLOT_LEFT} {y(value)}h{PLOT_WIDTH}" stroke="{FLOOR}"/>'
        yield f'<text x="{PLOT_LEFT - 6}" y="{y(value) + 4}" text-anchor="end">{value:,g}</text>'
    for second in range(0, len(values) + 1, max(1, _round_step(len(values) / 2))):
        yield f'<text x="{x(second)}" y="{bottom + LINE}" text-anchor="middle">{second} s</text>'
    for line, (name, second) in enumerate(marks.items(), 1):
        side = f'x="{x(second) + 4}"' if second < len(values) / 2 else f'x="{x(second) - 4}" text-anchor="end"'
        yield f'<path d="M{x(second)} {bottom}v-{PLOT_HEIGHT}" stroke="{PEER}" stroke-dasharray="4"/>'
        yield f'<text {side} y="{top + LINE * (line + 1) - 6}">{escape(name)}, {second:.1f} s</text>'
    points = " ".join(f"{x(second + 0.5)},{y(value)}" for second, value in enumerate(values) if value is not None)
    yield f'<polyline points="{points}" fill="none" stroke="{OURS}" stroke-width="2"/>'


def draw_over_time(series, marks):
    """`series` is {title: a value for each second}, and `marks` is {name: second}."""
    height = PLOT_HEIGHT + 4 * LINE
    shapes = [shape for index, (title, values) in enumerate(series.items())
              for shape in _plot(title, values, marks, 28 + index * height)]
    return _svg(COLUMNS * PANEL_WIDTH, len(series) * height, shapes)
