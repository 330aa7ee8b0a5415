"""How ranks ended, in a few lines however many there are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from obit.model.report import Report
from obit.model.status import Exit
from obit.model.text import counted

_WIDTH = 100
_MOST_SPANS = 12
_MOST_LINES = 8


def name_ranks(ranks: Sequence[int]) -> str:
    """Such as "ranks 0-6, 8-63", or "ranks 0, 2, ..., 998". They are given in order."""
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    spans: list[list[int]] = []
    for rank in ranks:
        if spans and spans[-1][1] == rank - 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    words = [str(low) if low == high else f"{low}-{high}" for low, high in spans]
    if len(spans) > _MOST_SPANS:
        if list(ranks) == list(range(ranks[0], ranks[-1] + 1, ranks[1] - ranks[0])):
            return f"ranks {ranks[0]}, {ranks[1]}, ..., {ranks[-1]}"
        others = sum(high - low + 1 for low, high in spans[_MOST_SPANS - 1 :])
        return f"ranks {', '.join(words[: _MOST_SPANS - 1])} and {others} others"
    return f"ranks {', '.join(words)}"


def _ending(exit: Exit | None, ended: bool) -> str:
    if exit is None:
        return "not started"
    if exit.code is not None:
        return f"exited {exit.code}"
    return exit.describe() if exit.signal or ended else "running"


def summary(
    exits: Mapping[int, Exit | None], ended: bool = True, most_lines: int | None = None
) -> list[str]:
    """Such as "ranks 0-6, 8-63 exited 0; rank 7 killed by SIGSEGV". None is for one not started."""
    groups: dict[str, list[int]] = {}
    for rank in sorted(exits):
        groups.setdefault(_ending(exits[rank], ended), []).append(rank)
    lines: list[str] = []
    untold = len(exits)
    for ending, ranks in groups.items():
        words = f"{name_ranks(ranks)} {ending}"
        if lines and len(lines[-1]) + len(words) + 2 <= _WIDTH:
            lines[-1] += f"; {words}"
        elif len(lines) == most_lines:
            return [*lines, f"and {counted(untold, 'more rank')}; the report's JSON has all"]
        else:
            lines.append(words)
        untold -= len(ranks)
    return lines


def launches(report: Report, most: int | None = None) -> list[str]:
    """The summary of each launch, or of the `most` last."""
    by_launch: dict[int, dict[int, Exit]] = {}
    names: dict[int, str] = {}
    for rank in report.ranks:
        by_launch.setdefault(rank.launch, {})[rank.rank] = rank.exit
        step = f" of step {rank.step}" if len(report.steps) > 1 else ""
        names[rank.launch] = f"launch {rank.launch}{step}: "
    named = len(by_launch) > 1 or len(report.steps) > 1
    return [
        names[number] * named + line
        for number in sorted(by_launch)[-(most or 0) :]
        for line in summary(by_launch[number], report.state.ended, _MOST_LINES)
    ]
