"""The timed rows as a bar chart: wal-c, the floor, and each peer at its best setting."""

from statistics import median
from xml.sax.saxutils import escape

from bench.measure import Usage

COLUMNS, PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE = 2, 440, 160, 200, 20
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
    size = f'width="{COLUMNS * PANEL_WIDTH}" height="{-(-len(panels) // COLUMNS) * height}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
                      f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
