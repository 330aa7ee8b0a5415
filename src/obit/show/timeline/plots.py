"""A job's samples as curves, each with the limits that it ran against."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from obit.model.events import Event, Sampled, every
from obit.model.reasons import Kind
from obit.model.units import format_duration, format_size
from obit.show.timeline.chart import Chart

_HEADROOM = 1.12


@dataclass
class Plot:
    name: str
    points: list[tuple[float, float]]  # times and amounts
    limits: dict[str, float]  # by what to call them
    words: Callable[[float], str]
    least_top: float = 0.0  # so that next to nothing is not drawn as a great deal

    @property
    def peak(self) -> float:
        return max(amount for _, amount in self.points)

    @property
    def top(self) -> float:
        return max([self.peak, self.least_top, *self.limits.values()]) * _HEADROOM or 1.0

    @property
    def summary(self) -> str:
        limit = f" of {self.words(min(self.limits.values()))}" if self.limits else ""
        return f"up to {self.words(self.peak)}{limit}"


def was_sampled(events: Iterable[Event]) -> bool:
    """True if the job's total memory was measured. Otherwise its peak is only one process's."""
    return any(sample.memory for sample in every(Sampled, events))


def plots(chart: Chart) -> list[Plot]:
    samples = [(sample.at or 0.0, sample) for sample in every(Sampled, chart.events)]
    limits = chart.report.limits

    def against(**names: str) -> dict[str, float]:
        return {words: float(limits[name]) for name, words in names.items() if name in limits}

    memory = [(at, float(s.peak or s.memory)) for at, s in samples if s.memory]
    report, stop = chart.report, chart.stop or 0
    if memory and report.reason is Kind.MEMORY_LIMIT and stop > memory[-1][0]:
        memory.append((stop, report.usage.peak_memory or 0))  # the kernel kills between samples
    found = [Plot("memory", memory, against(memory="limit", soft_memory="soft limit"), format_size)]
    cpu = [(at, s.cpu) for at, s in samples if s.cpu is not None]
    if "cpu_time" in limits:
        found.append(Plot("CPU time", cpu, against(cpu_time="limit"), format_duration))
    elif len(cpu) > 1:
        found.append(Plot("CPU", _rates(cpu), {}, _cores, least_top=1.0))
    if "processes" in limits:
        counts = [(at, float(s.processes)) for at, s in samples if s.processes is not None]
        found.append(Plot("processes", counts, against(processes="limit"), _whole))
    return [plot for plot in found if plot.points]


def _cores(cores: float) -> str:
    amount = round(cores, 2 if cores < 1 else 1)
    return f"{amount:g} {'core' if amount == 1 else 'cores'}"


def _whole(count: float) -> str:
    return str(round(count))


def _rates(totals: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Cores in use, from totals of CPU time. The curve is level between two samples."""
    return [
        (at, max(used - had, 0) / (end - start))
        for (start, had), (end, used) in pairwise(totals)
        if end > start
        for at in (start, end)
    ]
