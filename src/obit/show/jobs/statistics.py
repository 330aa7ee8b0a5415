"""What ended attempts have in common: their reasons, and what they asked for against their use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from math import ceil

from obit.model.record import Data
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.show.timeline.grace import grace_use
from obit.show.timeline.plots import was_sampled

_MEASURES = ("time", "memory", "cpus", "grace")


@dataclass(frozen=True)
class Spread:
    """Percentiles by nearest rank, so each figure is one that some attempt had."""

    median: float
    p95: float
    max: float


@dataclass(frozen=True)
class Measure:
    count: int  # of attempts whose use is known
    asked: Spread | None
    used: Spread | None
    share: Spread | None  # of what was asked for, that was used


@dataclass(frozen=True)
class Ending:
    state: str
    reason: str | None
    count: int


@dataclass(frozen=True)
class Figures:
    """The statistics of some attempts."""

    attempts: int
    endings: list[Ending]  # the commonest first
    measures: dict[str, Measure]
    ran_out: int  # stops whose grace did
    unsampled: int  # attempts whose memory is only that of their largest process

    def to_data(self) -> Data:
        measures = {name: asdict(measure) for name, measure in self.measures.items()}
        measures["grace"]["ran_out"] = self.ran_out
        measures["memory"]["unsampled"] = self.unsampled
        return {"attempts": self.attempts, "endings": list(map(asdict, self.endings)), **measures}


@dataclass(frozen=True)
class Statistics:
    total: Figures
    by_name: dict[str, Figures]  # the commonest first

    def to_data(self) -> Data:
        """The JSON form, which docs/monitoring.md describes."""
        names = [{"name": name, **figures.to_data()} for name, figures in self.by_name.items()]
        return {"format": 1, **self.total.to_data(), "names": names}


def statistics(attempts: Iterable[tuple[str, JobSpec, Report, int]]) -> Statistics:
    """Sums up ended attempts, each with its name, spec, report and how many tasks share those."""
    tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
    for name, spec, report, count in attempts:
        tallies[name].add(spec, report, count)
    names = sorted(tallies, key=lambda name: (-tallies[name].endings.total(), name))
    return Statistics(_summed(tallies.values()), {name: _summed([tallies[name]]) for name in names})


class _Tally:
    def __init__(self) -> None:
        self.endings: Counter[tuple[str, str | None]] = Counter()
        # For each measure, what each attempt asked for (0 for nothing) and what it used.
        self.uses: dict[str, list[tuple[float, float]]] = {name: [] for name in _MEASURES}
        self.ran_out = self.unsampled = 0

    def add(self, spec: JobSpec, report: Report, count: int) -> None:
        """Only tasks that never ran, and so used nothing, share a report."""
        usage, limits, events = report.usage, report.limits, report.events
        memory = spec.request_memory or limits.get("memory") or spec.memory or spec.soft_memory
        self.endings[report.state, report.reason] += count
        self._note("time", limits.get("time"), usage.wall)
        self._note("memory", memory, usage.peak_memory)
        if usage.wall and usage.cpu is not None:
            self._note("cpus", spec.cpus, usage.cpu / usage.wall)
        self.unsampled += usage.peak_memory is not None and not was_sampled(events)
        if (use := grace_use(events)) and not use.cut_short:
            self._note("grace", use.given, use.needed)
            self.ran_out += use.ran_out

    def _note(self, measure: str, asked: float | None, used: float | None) -> None:
        if used is not None:
            self.uses[measure].append((asked or 0, used))


def _summed(tallies: Collection[_Tally]) -> Figures:
    counts: Counter[tuple[str, str | None]] = Counter()
    for tally in tallies:
        counts.update(tally.endings)
    return Figures(
        attempts=counts.total(),
        endings=[Ending(state, reason, count) for (state, reason), count in counts.most_common()],
        measures={m: _measure([use for t in tallies for use in t.uses[m]]) for m in _MEASURES},
        ran_out=sum(tally.ran_out for tally in tallies),
        unsampled=sum(tally.unsampled for tally in tallies),
    )


def _measure(uses: list[tuple[float, float]]) -> Measure:
    return Measure(
        count=len(uses),
        asked=_spread(asked for asked, _ in uses if asked),
        used=_spread(used for _, used in uses),
        share=_spread(used / asked for asked, used in uses if asked),
    )


def _spread(values: Iterable[float]) -> Spread | None:
    if not (ranked := sorted(values)):
        return None
    return Spread(*(round(ranked[ceil(len(ranked) * at) - 1], 4) for at in (0.5, 0.95, 1)))
