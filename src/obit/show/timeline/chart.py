"""A report as rows of bars on one axis, which `as_text` and `as_html` draw."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Literal

from obit.model.events import Killed, Started, StopBegan, every
from obit.model.report import Report
from obit.model.units import format_duration
from obit.show.timeline.axis import Axis
from obit.show.timeline.bars import Bar, bars_of
from obit.show.timeline.deaths import with_deaths
from obit.show.timeline.grace import grace_use

Phase = Literal["running", "waiting", "signalled"]

_SMALLEST_GROUP = 4
_AT_ONCE = 0.02


@dataclass
class Row:
    """One process, the runs of one step, or a group of many that are alike."""

    label: str
    depth: int
    bars: list[Bar]
    grouped: bool = False

    @property
    def last(self) -> Bar:
        return max(self.bars, key=lambda bar: float("inf") if bar.end is None else bar.end)

    @property
    def fate(self) -> str:
        if len(self.bars) == 1 or len({bar.fate for bar in self.bars}) == 1:
            return self.last.fate
        return f"the last {self.last.fate}" if self.last.end is not None else self.last.fate


class Chart:
    """What is drawn of one attempt. With `live`, one that has not ended reaches the present."""

    def __init__(self, report: Report, live: bool = True) -> None:
        self.report = report
        self.events = [event for event in with_deaths(report) if event.at is not None]
        self.now = max((event.at or 0.0 for event in self.events), default=0.0)
        began = next(iter(every(Started, self.events)), None)
        if live and began and not report.state.ended:
            self.now = max(self.now, time.time() - began.time)
        stop = next(iter(every(StopBegan, self.events)), None)
        self.stop = stop.at if stop else None
        self.grace = stop.grace if stop and stop.signal != "SIGKILL" else 0.0
        self._use = use = grace_use(self.events)
        self.grace_end = (self.stop or 0) + (use.needed if use else self.grace)
        self.kills = sorted({kill.at or 0.0 for kill in every(Killed, self.events)})
        self.bars = bars_of(report, self.events)
        self._parents = {bar.parent for bar in self.bars}
        self.axis = Axis(self.now, self.stop, self.grace_end)

    @property
    def grace_note(self) -> str:
        use, given = self._use, format_duration(self.grace)
        if use is None:
            return given
        if use.cut_short:
            return f"{given}: cut short at {format_duration(use.needed)}"
        return f"{given}: ran out" if use.ran_out else f"{format_duration(use.needed)} of {given}"

    def phases(self, bar: Bar) -> list[tuple[Phase, float, float]]:
        """The parts of a bar: before the stop, waiting for its signal, and after that."""
        end = max(self.now if bar.end is None else bar.end, bar.start)
        told = min(max(bar.signalled[0], bar.start), end) if bar.signalled else end
        waits = self.stop is not None and bar.start < self.stop < told - _AT_ONCE
        stop = self.stop if waits and self.stop is not None else told
        parts: list[tuple[Phase, float, float]] = [("running", bar.start, stop)]
        if told > stop:
            parts.append(("waiting", stop, told))
        return [*parts, ("signalled", told, end)] if bar.signalled else parts

    def rows(self, most: int) -> list[Row]:
        """Parents first. Where there are more than `most`, those that are alike share a row."""
        rows = _grouped(list(self._each_row()), self._by_loop)
        for key_of in (_by_name, _by_outcome):
            if len(grouped := _grouped(rows, key_of) if len(rows) > most else rows) <= most:
                break
        return grouped

    def _by_loop(self, row: Row) -> Hashable:
        """A grouping key that joins the short commands of a loop, which were never signalled."""
        bar = row.last
        if bar.outcome != "ended" or bar.messages or bar in self._parents:
            return id(row)
        return bar.step, row.depth, row.label

    def _each_row(self) -> Iterator[Row]:
        runs: dict[str | None, list[Bar]] = {}
        children: dict[Bar, list[Bar]] = {}
        orphans: dict[str | None, list[Bar]] = {}
        for bar in self.bars:
            if bar.kind == "step":
                runs.setdefault(bar.step, []).append(bar)
            elif bar.parent:
                children.setdefault(bar.parent, []).append(bar)
            else:
                orphans.setdefault(bar.step, []).append(bar)
        for step in runs | orphans:
            own = runs.get(step, [])
            if own:
                times = f" ({len(own)} runs)" if len(own) > 1 else ""
                yield Row(own[0].name + times, 0, own)
            tops = [child for run in own for child in children.get(run, ())]
            stack = [(bar, 1) for bar in reversed(tops + orphans.get(step, []))]
            while stack:
                bar, depth = stack.pop()
                yield Row(bar.name, depth, [bar])
                stack += ((child, depth + 1) for child in reversed(children.get(bar, ())))


def _stem(row: Row) -> str:
    return re.sub(r"\d+", "*", row.bars[0].name)


def _by_name(row: Row) -> Hashable:
    return row.last.kind, row.last.outcome, row.depth, _stem(row)


def _by_outcome(row: Row) -> Hashable:
    return row.last.kind, row.last.outcome


def _grouped(rows: list[Row], key_of: Callable[[Row], Hashable]) -> list[Row]:
    keys = list(map(key_of, rows))
    sizes = Counter(keys)
    groups: dict[Hashable, list[Row]] = {}
    for row, key in zip(rows, keys, strict=True):
        groups.setdefault(key if sizes[key] >= _SMALLEST_GROUP else id(row), []).append(row)
    return [alike[0] if len(alike) == 1 else _merged(alike) for alike in groups.values()]


def _merged(rows: list[Row]) -> Row:
    kind = rows[0].last.kind
    bars = [bar for row in rows for bar in row.bars]
    count = len(rows) if kind == "step" else len(bars)
    label = f"{count} {'processes' if kind == 'process' else kind + 's'}"
    if len({bar.name for bar in bars}) == 1:
        label = f"{count} x {bars[0].name}"
    elif len(stems := {_stem(row) for row in rows}) == 1 and kind == "step":
        label = f"{count} x {stems.pop()}"
    return Row(label, min(row.depth for row in rows), bars, grouped=True)
