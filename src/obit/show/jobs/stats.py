"""What ended attempts have in common: their reasons, and what they asked for against their use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from math import ceil
from typing import Any

from rich.cells import cell_len

from obit.model.text import counted, printable
from obit.model.units import format_duration, format_size
from obit.queue.history import Attempt
from obit.show.screen import laid_out
from obit.show.timeline.as_text import fit
from obit.show.timeline.grace import grace_use
from obit.show.timeline.plots import was_sampled

Data = dict[str, Any]

_MEASURES: dict[str, Callable[[float], str]] = {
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


class _Measure:
    def __init__(self) -> None:
        self.asked: list[float] = []
        self.used: list[float] = []
        self.share: list[float] = []

    def add(self, asked: float | None, used: float | None) -> None:
        if used is not None:
            self.used.append(used)
            if asked:
                self.asked.append(asked)
                self.share.append(used / asked)


class _Tally:
    def __init__(self) -> None:
        self.endings: Counter[tuple[str, str | None]] = Counter()
        self.measures = {name: _Measure() for name in _MEASURES}
        self.ran_out = self.unsampled = 0

    def add(self, attempt: Attempt) -> None:
        report, spec, measures = attempt.report, attempt.spec, self.measures
        usage, limits = report.get("usage", {}), report.get("limits", {})
        wall, cpu, peak = usage.get("wall"), usage.get("cpu"), usage.get("peak_memory")
        memory = spec.request_memory or limits.get("memory") or spec.memory or spec.soft_memory
        self.endings[report["state"], report.get("reason")] += 1
        measures["time"].add(limits.get("time"), wall)
        measures["memory"].add(memory, peak)
        measures["cpus"].add(spec.cpus, cpu / wall if wall and cpu is not None else None)
        timeline = report.get("timeline", ())
        self.unsampled += peak is not None and not was_sampled(timeline)
        if use := grace_use(timeline):
            measures["grace"].add(use.given, use.needed)
            self.ran_out += use.ran_out


def _summed(tallies: Collection[_Tally]) -> Data:
    data: Data = {name: _compared([t.measures[name] for t in tallies]) for name in _MEASURES}
    data["grace"]["ran_out"] = sum(tally.ran_out for tally in tallies)
    data["memory"]["unsampled"] = sum(tally.unsampled for tally in tallies)
    counts: Counter[tuple[str, str | None]] = Counter()
    for tally in tallies:
        counts.update(tally.endings)
    endings = [
        {"state": state, "reason": reason, "count": count}
        for (state, reason), count in counts.most_common()
    ]
    return {"attempts": counts.total(), "endings": endings, **data}


def statistics(attempts: Iterable[Attempt]) -> Data:
    """`attempts` have ended. docs/monitoring.md describes the result."""
    by_name: defaultdict[str, _Tally] = defaultdict(_Tally)
    for attempt in attempts:
        by_name[attempt.name].add(attempt)
    names = [{"name": name, **_summed([tally])} for name, tally in by_name.items()]
    names.sort(key=lambda entry: (-entry["attempts"], entry["name"]))
    return {"format": 1, **_summed(by_name.values()), "names": names}


def _compared(measures: list[_Measure]) -> Data:
    used = [value for measure in measures for value in measure.used]
    return {
        "count": len(used),
        "asked": _spread([value for measure in measures for value in measure.asked]),
        "used": _spread(used),
        "share": _spread([value for measure in measures for value in measure.share]),
    }


def _spread(values: list[float]) -> Data | None:
    """By nearest rank, so each figure is one that some attempt had."""
    values = sorted(values)
    ranks = {"median": 0.5, "p95": 0.95, "max": 1.0} if values else {}
    return {key: round(values[ceil(len(values) * at) - 1], 4) for key, at in ranks.items()} or None


def stats_lines(data: Data) -> list[str]:
    if not data["attempts"]:
        return ["no job has ended"]
    names = data["names"]
    others = [f"and {len(names) - _MOST_NAMES} more; --json has all"] * (len(names) > _MOST_NAMES)
    sections = {
        "Endings": _table([_ending(ending, data["attempts"]) for ending in data["endings"]]),
        "Asked for, and used": _usage(data),
        "By name, with the most that was used": _by_name(names[:_MOST_NAMES]) + others,
        "What to change": [words for entry in names[:_MOST_NAMES] for words in _advice(entry)],
    }
    return laid_out(f"{counted(data['attempts'], 'attempt')} ended", sections)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST_CELL) for column in zip(*cells, strict=True)]
    return ["  ".join(map(fit, row, widths)).rstrip() for row in cells]


def _ending(ending: Data, total: int) -> list[str]:
    share, count = ending["count"] / total, f"{ending['count']:{len(str(total))}}"
    return [
        ending["state"],
        ending["reason"] or "",
        count,
        f"{share:4.0%}",
        "█" * ceil(share * _BAR),
    ]


def _usage(data: Data) -> list[str]:
    rows = [
        ["", "ATTEMPTS", "MEDIAN ASKED", "MEDIAN USED", "95% USED", "MOST USED", "MEDIAN SHARE"]
    ]
    for name, words in _MEASURES.items():
        if (measure := data[name])["count"]:
            asked = words(measure["asked"]["median"]) if measure["asked"] else "-"
            share = f"{measure['share']['median']:.0%}" if measure["share"] else "-"
            used = map(words, measure["used"].values())
            rows.append([name, str(measure["count"]), asked, *used, share])
    notes = []
    if unsampled := data["memory"]["unsampled"]:
        some = counted(unsampled, "attempt")
        notes.append(f"memory is only the largest process's in {some}; --sample measures all")
    return _table(rows) + notes if rows[1:] else []


def _by_name(names: list[Data]) -> list[str]:
    shown = ("time", "memory", "grace")
    rows = [["NAME", "ATTEMPTS", "SUCCEEDED", *map(str.upper, shown)]]
    for entry in names:
        good = sum(e["count"] for e in entry["endings"] if e["state"] == "succeeded")
        most = (_most(name, entry[name]) for name in shown)
        rows.append([entry["name"], str(entry["attempts"]), str(good), *most])
    return _table(rows)


def _most(name: str, measure: Data) -> str:
    words = _MEASURES[name]
    asked = f" of {words(measure['asked']['max'])}" if measure["asked"] else ""
    if measure.get("ran_out"):
        return f"ran out{asked}"
    return words(measure["used"]["max"]) + asked if measure["used"] else "-"


def _advice(entry: Data) -> Iterable[str]:
    name, grace = entry["name"], entry["grace"]
    if grace["ran_out"]:
        stops = counted(grace["count"], "stop")
        yield f"{name}: the grace ran out in {grace['ran_out']} of {stops}; see obit rehearse"
    elif grace["share"] and grace["share"]["max"] > _TIGHT:
        yield f"{name}: a stop needed {grace['share']['max']:.0%} of its grace; raise --grace"
    for measure in ("time", "memory"):
        share = entry[measure]["share"]
        known = entry[measure]["count"] >= _ENOUGH and not entry[measure].get("unsampled")
        if share and known and share["max"] < _WASTEFUL:
            most = _most(measure, entry[measure])
            yield f"{name}: its {measure} was at most {most}; asking for less may start it sooner"
