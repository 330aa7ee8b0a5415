"""A job's timeline as markup: no script and no style attribute, so the strictest policy allows it.

Each row is an SVG of its own with places in per cent, so the chart fits any width and its text
keeps its size.
"""

from __future__ import annotations

import html
from collections.abc import Iterator
from importlib.resources import files

from obit.model.report import Report
from obit.model.text import printable
from obit.model.units import format_duration
from obit.show.timeline.bars import Bar
from obit.show.timeline.chart import Chart, Row
from obit.show.timeline.plots import Plot, plots

TIMELINE_CSS: str = files(__package__).joinpath("timeline.css").read_text()

_MOST_ROWS = 48
_MOST_IN_A_ROW = 2000
_DEEPEST = 5
_TICKS = 8
_ROW, _BAR, _TALLEST_GROUP, _PLOT = 22, 10, 110, 84  # pixels
_THINNEST = 0.25  # per cent
_MARKS = {
    "signal": '<circle class="tl-signal" r="4.5"/>',
    "message": '<path class="tl-message" d="M0-6 6 0 0 6-6 0z"/>',
    "kill": '<path class="tl-kill" d="M-4-4 4 4M4-4-4 4"/>',
}
_KEY = {
    "bar-running": "running",
    "bar-succeeded": "succeeded",
    "bar-failed": "failed",
    "bar-waiting": "not signalled yet",
    "signal": "stop signal",
    "bar-signalled": "stopping",
    "message": "other signal",
    "kill": "SIGKILL",
}


def text(words: object) -> str:
    """Escapes any text for use in an element or an attribute."""
    return html.escape(printable(str(words)))


def timeline_fragment(report: Report, live: bool = True) -> str:
    """One element, which `TIMELINE_CSS` styles."""
    chart = Chart(report, live)
    if not chart.bars:
        return '<div class="obit-timeline"><p class="tl-key">Nothing has run.</p></div>'
    drawing = _Drawing(chart)
    rows = "\n".join(map(drawing.row, chart.rows(_MOST_ROWS)))
    curves = "\n".join(map(drawing.plot, plots(chart)))
    return (
        '<div class="obit-timeline" role="group" aria-label="Timeline">\n'
        f"{drawing.head()}\n{rows}\n{curves}\n{_key(rows, chart)}</div>"
    )


def _key(drawn: str, chart: Chart) -> str:
    entries = []
    for name, words in _KEY.items():
        if f'class="tl-{name}"' in drawn:
            shape = (
                _MARKS.get(name) or f'<rect class="tl-{name}" x="-7" y="-4" width="14" height="8"/>'
            )
            icon = f'<svg width="14" height="12" viewBox="-7 -6 14 12">{shape}</svg>'
            entries.append(f"<span>{icon}{words}</span>")
    if chart.axis.fold is not None:
        entries.append(
            f"<span>The stop, at {format_duration(chart.axis.fold)}, is magnified.</span>"
        )
    return f'<p class="tl-key">{"".join(entries)}</p>'


class _Drawing:
    def __init__(self, chart: Chart) -> None:
        self._chart, self._ticks = chart, chart.axis.ticks(_TICKS)
        self._backdrop = "".join(self._backdrop_parts())

    def _x(self, at: float) -> float:
        return round(self._chart.axis.place(at) * 100, 2)

    def _backdrop_parts(self) -> Iterator[str]:
        chart = self._chart
        lines = [("grid", round(place * 100, 2)) for place, _ in self._ticks]
        if chart.stop is not None:
            x, end = self._x(chart.stop), self._x(chart.grace_end)
            yield f'<rect class="tl-grace" x="{x}%" width="{end - x:.2f}%" height="100%"/>'
            lines.append(("stop-line", x))
        lines += (("kill-line", x) for x in sorted(set(map(self._x, chart.kills))))
        for name, x in lines:
            yield f'<line class="tl-{name}" x1="{x}%" x2="{x}%" y2="100%"/>'

    def head(self) -> str:
        chart = self._chart
        parts = [
            f'<text x="{place * 100:.2f}%" y="100%" dy="-6"'
            f' text-anchor="{"middle" if place else "start"}">{label}</text>'
            for place, label in self._ticks
        ]
        graced = chart.stop is not None and chart.grace
        if graced:
            x = self._x(chart.stop or 0)
            where = f'x="{x}%"' if x < 80 else 'x="100%" text-anchor="end"'
            parts.append(
                f'<text class="tl-grace-name" {where} y="11">grace {chart.grace_note}</text>'
            )
        svg = f'<svg height="{36 if graced else 20}">{"".join(parts)}</svg>'
        return f'<div class="tl-row tl-head"><span></span>{svg}<span></span></div>'

    def _line(self, name: str, height: int, shapes: str, note: str, kind: str = "") -> str:
        svg = f'<svg height="{height}" aria-hidden="true">{self._backdrop}{shapes}</svg>'
        return f'<div class="tl-row{kind}">{name}{svg}{note}</div>'

    def row(self, row: Row) -> str:
        last = row.last
        pid = f"<small>{text(last.pid)}</small>" if len(row.bars) == 1 and last.pid else ""
        depth, label, fate = min(row.depth, _DEEPEST), text(row.label), text(row.fate)
        name = f'<span class="tl-name tl-d{depth}" title="{label}">{label}{pid}</span>'
        note = f'<span class="tl-note tl-{last.outcome}" title="{fate}">{fate}</span>'
        bars = row.bars[:: -(-len(row.bars) // _MOST_IN_A_ROW)]
        if not row.grouped:
            return self._line(name, _ROW, "".join(map(self._bar, bars)), note)
        height = min(_ROW + 3 * len(bars), _TALLEST_GROUP)
        return self._line(name, height, self._stack(bars, height), note)

    def _parts(self, bar: Bar) -> Iterator[tuple[str, float, float]]:
        """The colour, the place and the width of each."""
        judged = bar.outcome in ("succeeded", "failed")
        for phase, start, end in self._chart.phases(bar):
            x = self._x(start)
            colour = bar.outcome if judged and phase == "running" else phase
            yield colour, x, round(max(self._x(end) - x, _THINNEST), 2)

    def _bar(self, bar: Bar) -> str:
        shapes = [
            f'<rect class="tl-bar-{colour}" x="{x}%" y="{(_ROW - _BAR) // 2}" width="{width}%"'
            f' height="{_BAR}" rx="2"/>'
            for colour, x, width in self._parts(bar)
        ]
        shapes += (self._mark(*mark, _ROW // 2) for mark in _marks_of(bar))
        about = f"{bar.title}: started at {format_duration(bar.start)}; {bar.fate}"
        return f"<g><title>{text(about)}</title>{''.join(shapes)}</g>"

    def _mark(self, kind: str, at: float, name: str, y: int) -> str:
        title = f"<title>{text(name)} at {format_duration(at)}</title>"
        return f'<svg class="tl-mark" x="{self._x(at)}%" y="{y}">{title}{_MARKS[kind]}</svg>'

    def _stack(self, bars: list[Bar], height: int) -> str:
        """A thin bar for each, in the order of their ends, so the outline shows how they went."""
        now = self._chart.now
        bars = sorted(bars, key=lambda bar: (now if bar.end is None else bar.end, bar.start))
        thickness = 0.7 if len(bars) * 3 < height else 1
        paths: dict[str, list[str]] = {}
        for y, bar in enumerate(bars):
            for colour, x, width in self._parts(bar):
                paths.setdefault(colour, []).append(f"M{x} {y}h{width}v{thickness}h-{width}z")
        shapes = "".join(f'<path class="tl-bar-{c}" d="{"".join(d)}"/>' for c, d in paths.items())
        marks = {(m[0], round(self._x(m[1]))): m for bar in bars for m in _marks_of(bar)}
        return (
            f'<svg y="4" height="{height - 8}" viewBox="0 0 100 {len(bars)}"'
            f' preserveAspectRatio="none">{shapes}</svg>'
        ) + "".join(self._mark(*mark, height // 2) for mark in marks.values())

    def plot(self, plot: Plot) -> str:
        top, floor = plot.top, _PLOT - 2

        def y(amount: float) -> float:
            return round(floor - amount / top * (floor - 8), 1)

        points = [f"{self._x(at)} {y(amount)}" for at, amount in plot.points]
        first, last = self._x(plot.points[0][0]), self._x(plot.points[-1][0])
        line = "L".join([points[0], *points])
        shapes = (
            f'<svg class="tl-mark" viewBox="0 0 100 {_PLOT}" preserveAspectRatio="none">'
            f'<path class="tl-area" d="M{first} {floor}L{line}L{last} {floor}z"/>'
            f'<path class="tl-curve" d="M{line}"/></svg>'
        )
        for turn, (words, limit) in enumerate(plot.limits.items()):
            shapes += (
                f'<line class="tl-limit" x2="100%" y1="{y(limit)}" y2="{y(limit)}"/>'
                f'<text class="tl-limit-name" x="4" y="{y(limit) + (12 if turn else -4):.1f}">'
                f"{words} {plot.words(limit)}</text>"
            )
        name = f'<span class="tl-name tl-d0">{plot.name}</span>'
        note = f'<span class="tl-note">{plot.summary}</span>'
        return self._line(name, _PLOT, shapes, note, " tl-plot")


def _marks_of(bar: Bar) -> Iterator[tuple[str, float, str]]:
    yield from (("message", at, name) for at, name in bar.messages)
    if bar.signalled:
        yield "signal", *bar.signalled
    if bar.outcome == "killed":
        yield "kill", bar.end or 0, "SIGKILL"
