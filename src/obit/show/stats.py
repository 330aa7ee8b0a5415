"""What ended attempts have in common: their reasons, and what they asked for against their use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import ceil
from typing import Any

from rich.cells import cell_len

from obit.model.text import counted, printable
from obit.model.units import format_duration, format_size
from obit.queue.history import Attempt
from obit.queue.jobs import need_of
from obit.show.grace import grace_use
from obit.show.screen import laid_out
from obit.show.timeline import fit

Data = dict[str, Any]
Pair = tuple[float | None, float]  # what was asked for, if anything, and what was used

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


class _Tally:
    def __init__(self) -> None:
        self.endings: Counter[tuple[str, str | None]] = Counter()
        self.pairs: dict[str, list[Pair]] = {name: [] for name in _MEASURES}
        self.ran_out = self.unsampled = 0

    def add(self, report: Data, pairs: dict[str, Pair], ran_out: bool) -> None:
        self.endings[report["state"], report.get("reason")] += 1
        self.ran_out += ran_out
        self.unsampled += "memory" in pairs and not _was_sampled(report)
        for name, pair in pairs.items():
            self.pairs[name].append(pair)

    def to_data(self) -> Data:
        data: Data = {name: _compared(pairs) for name, pairs in self.pairs.items()}
        data["grace"]["ran_out"] = self.ran_out
        data["memory"]["unsampled"] = self.unsampled
        endings = [
            {"state": state, "reason": reason, "count": count}
            for (state, reason), count in self.endings.most_common()
        ]
        return {"attempts": self.endings.total(), "endings": endings, **data}


def statistics(attempts: Iterable[Attempt]) -> Data:
    """`attempts` have ended. docs/monitoring.md describes the result."""
    everything = _Tally()
    by_name: dict[str, _Tally] = {}
    for attempt in attempts:
        use = grace_use(attempt.report.get("timeline", ()))
        pairs = _pairs(attempt) | ({"grace": (use.given, use.needed)} if use else {})
        if (name := attempt.name) not in by_name:
            by_name[name] = _Tally()
        for tally in (everything, by_name[name]):
            tally.add(attempt.report, pairs, bool(use and use.ran_out))
    names = [{"name": name, **tally.to_data()} for name, tally in by_name.items()]
    names.sort(key=lambda entry: (-entry["attempts"], entry["name"]))
    return {"format": 1, **everything.to_data(), "names": names}


def _was_sampled(report: Data) -> bool:
    """If not, its peak is that of its largest process, which may be far less than the whole."""
    return any(event["event"] == "sample" and event["memory"] for event in report["timeline"])


def _pairs(attempt: Attempt) -> dict[str, Pair]:
    usage, limits = attempt.report.get("usage", {}), attempt.report.get("limits", {})
    wall, cpu = usage.get("wall"), usage.get("cpu")
    memory = limits.get("memory") or need_of(attempt.spec).memory
    found = {
        "time": (limits.get("time"), wall),
        "memory": (attempt.spec.request_memory or memory, usage.get("peak_memory")),
        "cpus": (attempt.spec.cpus, cpu / wall if wall and cpu is not None else None),
    }
    return {
        name: (asked or None, used) for name, (asked, used) in found.items() if used is not None
    }


def _compared(pairs: list[Pair]) -> Data:
    return {
        "count": len(pairs),
        "asked": _spread([asked for asked, _ in pairs if asked]),
        "used": _spread([used for _, used in pairs]),
        "share": _spread([used / asked for asked, used in pairs if asked]),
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
