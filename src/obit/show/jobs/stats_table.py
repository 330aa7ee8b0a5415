"""The tables and advice of `obit stats`."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil

from rich.cells import cell_len

from obit.model.text import counted, printable
from obit.model.units import format_duration, format_size
from obit.show.jobs.statistics import Ending, Figures, Statistics
from obit.show.screen import laid_out
from obit.show.timeline.as_text import fit

_WORDS: dict[str, Callable[[float], str]] = {
    "time": format_duration,
    "memory": format_size,
    "cpus": lambda cpus: f"{round(cpus, 2):g}",
    "grace": format_duration,
}
_MOST_NAMES = 15
_BAR = 20
_WIDEST_CELL = 40
_ENOUGH = 3  # attempts, to give advice on
_WASTEFUL, _TIGHT = 0.25, 0.8


def stats_lines(statistics: Statistics) -> list[str]:
    total = statistics.total
    if not total.attempts:
        return ["no job has ended"]
    names = dict(list(statistics.by_name.items())[:_MOST_NAMES])
    more = len(statistics.by_name) - len(names)
    others = [f"and {more} more; --json has all"] if more else []
    sections = {
        "Endings": _table([_ending(ending, total.attempts) for ending in total.endings]),
        "Asked for, and used": _usage(total),
        "By name, with the most that was used": _by_name(names) + others,
        "What to change": [words for name in names for words in _advice(name, names[name])],
    }
    return laid_out(f"{counted(total.attempts, 'attempt')} ended", sections)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST_CELL) for column in zip(*cells, strict=True)]
    return ["  ".join(map(fit, row, widths)).rstrip() for row in cells]


def _ending(ending: Ending, total: int) -> list[str]:
    share, count = ending.count / total, f"{ending.count:{len(str(total))}}"
    return [ending.state, ending.reason or "", count, f"{share:4.0%}", "█" * ceil(share * _BAR)]


def _usage(figures: Figures) -> list[str]:
    rows = [
        ["", "ATTEMPTS", "MEDIAN ASKED", "MEDIAN USED", "95% USED", "MOST USED", "MEDIAN SHARE"]
    ]
    for name, measure in figures.measures.items():
        if measure.used:
            words = _WORDS[name]
            asked = words(measure.asked.median) if measure.asked else "-"
            share = f"{measure.share.median:.0%}" if measure.share else "-"
            used = map(words, (measure.used.median, measure.used.p95, measure.used.max))
            rows.append([name, str(measure.count), asked, *used, share])
    notes = []
    if figures.unsampled:
        some = counted(figures.unsampled, "attempt")
        notes.append(f"memory is only the largest process's in {some}; --sample measures all")
    return _table(rows) + notes if rows[1:] else []


def _by_name(names: dict[str, Figures]) -> list[str]:
    shown = ("time", "memory", "grace")
    rows = [["NAME", "ATTEMPTS", "SUCCEEDED", *map(str.upper, shown)]]
    for name, figures in names.items():
        good = sum(ending.count for ending in figures.endings if ending.state == "succeeded")
        most = (_most(measure, figures) for measure in shown)
        rows.append([name, str(figures.attempts), str(good), *most])
    return _table(rows)


def _most(name: str, figures: Figures) -> str:
    measure, words = figures.measures[name], _WORDS[name]
    asked = f" of {words(measure.asked.max)}" if measure.asked else ""
    if name == "grace" and figures.ran_out:
        return f"ran out{asked}"
    return words(measure.used.max) + asked if measure.used else "-"


def _advice(name: str, figures: Figures) -> Iterable[str]:
    grace = figures.measures["grace"]
    if figures.ran_out:
        stops = counted(grace.count, "stop")
        yield f"{name}: the grace ran out in {figures.ran_out} of {stops}; see obit rehearse"
    elif grace.share and grace.share.max > _TIGHT:
        yield f"{name}: a stop needed {grace.share.max:.0%} of its grace; raise --grace"
    for what in ("time",) if figures.unsampled else ("time", "memory"):
        measure = figures.measures[what]
        if measure.share and measure.count >= _ENOUGH and measure.share.max < _WASTEFUL:
            most = _most(what, figures)
            yield f"{name}: its {what} was at most {most}; asking for less may start it sooner"
