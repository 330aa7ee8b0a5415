"""The time axis of a chart. A short stop at the end of a long job is magnified."""

from __future__ import annotations

from collections.abc import Iterator

from obit.model.units import format_duration

_SHORTEST = 0.001
_WORTH_MAGNIFYING = 0.05  # seconds
_SHARE_OF_THE_STOP = 0.5
_STEPS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30)),
    *(3600 * hours for hours in (1, 2, 3, 6, 12)),
    *(86400 * days for days in (1, 2, 5, 10, 20, 50, 100, 1000, 10_000)),
)


class Axis:
    def __init__(self, end: float, stop: float | None, stopped: float) -> None:
        """`stopped` is when the stop was over, which final steps may long outlast."""
        self.end = max(end, _SHORTEST)
        self.fold: float | None = None  # where the scale changes
        if stop and min(stopped, end) - stop >= _WORTH_MAGNIFYING:
            self.fold = stop if end - stop < end * _SHARE_OF_THE_STOP / 2 else None

    def place(self, at: float) -> float:
        """From 0 to 1."""
        at = min(max(at, 0.0), self.end)
        if self.fold is None:
            return at / self.end
        if at <= self.fold:
            return at / self.fold * (1 - _SHARE_OF_THE_STOP)
        return 1 - (self.end - at) / (self.end - self.fold) * _SHARE_OF_THE_STOP

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Places and labels. Past the fold they count from the stop."""
        if self.fold is None:
            return [(self.place(at), _label(at)) for at in _round_times(self.end, most)]
        before = [(self.place(at), _label(at)) for at in _round_times(self.fold, most // 2)]
        after = [
            (self.place(self.fold + at), f"+{_label(at)}" if at else "stop")
            for at in _round_times(self.end - self.fold, most // 2)
        ]
        return [tick for tick in before if tick[0] < after[0][0] - 0.6 / most] + after


def _round_times(span: float, most: int) -> Iterator[float]:
    step = next((step for step in _STEPS if span / step <= max(most, 1)), span)
    return (step * count for count in range(int(span / step) + 1))


def _label(seconds: float) -> str:
    return format_duration(seconds) if seconds else "0"
