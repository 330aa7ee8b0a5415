"""A job's timeline as text: a bar for each step, rank and process that obit saw."""

from __future__ import annotations

from bisect import bisect_right

from rich.cells import cell_len, set_cell_size

from obit.model.report import Report
from obit.model.text import printable
from obit.show.timeline.chart import Chart, Row
from obit.show.timeline.plots import Plot, plots

_MOST_ROWS = 30
_DEEPEST = 6
_NARROWEST = 12
_STROKES = {"running": "━", "waiting": "┅", "signalled": "═"}
_SIGNAL, _MESSAGE, _KILL = "●", "◆", "✕"
_LEVELS = "▁▂▃▄▅▆▇█"
_KEY = {
    _STROKES["running"]: "running",
    _STROKES["waiting"]: "not signalled yet",
    _SIGNAL: "stop signal",
    _STROKES["signalled"]: "stopping",
    _MESSAGE: "other signal",
    _KILL: "SIGKILL",
}


def timeline_lines(report: Report, width: int, live: bool = True) -> list[str]:
    """Lines of at most `width` cells that are safe to print; none if nothing has run."""
    chart = Chart(report, live)
    rows, curves = chart.rows(_MOST_ROWS), plots(chart)
    if not rows:
        return []
    labels = ["  " * min(row.depth, _DEEPEST) + printable(row.label) for row in rows]
    labels += [plot.name for plot in curves]
    notes = [printable(row.fate) for row in rows] + [plot.summary for plot in curves]
    left = min(max(5, *map(cell_len, labels)), width // 4)
    right = min(max(map(cell_len, notes)), width * 2 // 5) if width >= 60 else 0
    room = max(width - left - right - 4, _NARROWEST)
    drawn = [_bars(chart, row, room) for row in rows]
    key = [f"{mark} {words}" for mark, words in _KEY.items() if mark in "".join(drawn)]
    drawn += [_curve(chart, plot, room) for plot in curves]
    table = [("", _scale(chart, room), ""), *zip(labels, drawn, notes, strict=True)]
    if chart.stop is not None and chart.grace:
        table.append(("grace", _grace(chart, chart.stop, room), chart.grace_note))
    lines = [f"{fit(name, left)}  {bar}  {fit(note, right)}" for name, bar, note in table]
    lines += _packed(key, width) if key[1:] else []
    return [set_cell_size(line, max(width, 0)).rstrip() for line in lines]


def _packed(entries: list[str], width: int) -> list[str]:
    lines = entries[:1]
    for entry in entries[1:]:
        joined = f"{lines[-1]}  {entry}"
        lines[-1:] = [joined] if len(joined) <= width else [lines[-1], entry]
    return lines


def fit(text: str, width: int) -> str:
    """Padded or cut to so many cells."""
    cut = cell_len(text) > width > 3
    return set_cell_size(text, width - 3) + "..." if cut else set_cell_size(text, width)


def _column(chart: Chart, at: float, room: int) -> int:
    return round(chart.axis.place(at) * (room - 1))


def _scale(chart: Chart, room: int) -> str:
    line = ""
    for place, label in chart.axis.ticks(max(room // 9, 2)):
        column = round(place * (room - 1))
        if (not line or column > len(line)) and column + len(label) <= room + 2:
            line = line.ljust(column) + label
    return line.ljust(room)


def _bars(chart: Chart, row: Row, room: int) -> str:
    cells = [" "] * room
    parts = [part for bar in row.bars for part in chart.phases(bar)]
    for phase, stroke in _STROKES.items():
        for _, start, end in (part for part in parts if part[0] == phase):
            first, last = _column(chart, start, room), _column(chart, end, room)
            cells[first : last + 1] = stroke * (last + 1 - first)
    marks = [(at, _MESSAGE) for bar in row.bars for at, _ in bar.messages]
    marks += [(bar.signalled[0], _SIGNAL) for bar in row.bars if bar.signalled]
    marks += [(bar.end or 0, _KILL) for bar in row.bars if bar.outcome == "killed"]
    for at, mark in marks:
        cells[_column(chart, at, room)] = mark
    return "".join(cells)


def _curve(chart: Chart, plot: Plot, room: int) -> str:
    highest: dict[int, float] = {}
    for at, amount in plot.points:
        column = _column(chart, at, room)
        highest[column] = max(highest.get(column, 0.0), amount)
    columns = sorted(highest)
    line = " " * columns[0]
    for column in range(columns[0], columns[-1] + 1):
        amount = highest[columns[bisect_right(columns, column) - 1]]
        line += _LEVELS[int(max(amount, 0) / plot.top * len(_LEVELS))]
    return line.ljust(room)


def _grace(chart: Chart, stop: float, room: int) -> str:
    first, last = _column(chart, stop, room), _column(chart, chart.grace_end, room)
    line = " " * first + "├" + "─" * (last - first)
    return (line[:-1] + "┤" if last > first and chart.grace_end <= chart.now else line).ljust(room)
