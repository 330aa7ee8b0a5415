"""Which limits a measurement breaks, and when to measure again."""

from typing import NamedTuple

from obit.model.reasons import Kind
from obit.model.spec import JobSpec
from obit.model.stop import StopRequest
from obit.model.units import format_duration, format_size

SHORTEST_INTERVAL = 0.1
LONGEST_INTERVAL = 5.0
SHARE_OF_A_CORE = 0.005


class Sample(NamedTuple):
    """None is what was not measured."""

    cpu: float | None = None
    memory: int | None = None
    processes: int | None = None
    disk: int | None = None


_LIMITS = (
    ("memory", "memory", Kind.MEMORY_LIMIT, format_size, "used {} of {}"),
    ("soft_memory", "memory", Kind.MEMORY_LIMIT, format_size, "used {} of a soft limit of {}"),
    ("disk", "disk", Kind.DISK_LIMIT, format_size, "its folder grew by {} of the {} allowed"),
    ("cpu_time", "cpu", Kind.CPU_TIME_LIMIT, format_duration, "used {} of {} of CPU time"),
    ("processes", "processes", Kind.PROCESS_LIMIT, str, "had {} processes of the {} allowed"),
)


def breaches(spec: JobSpec, sample: Sample) -> list[StopRequest]:
    found = []
    for name, measure, kind, words, message in _LIMITS:
        limit, used = getattr(spec, name), getattr(sample, measure)
        if limit is not None and used is not None and used > limit:
            text = message.format(words(used), words(limit))
            found.append(StopRequest(reason=kind, message=text, limit=name))
    return found


def next_interval(spec: JobSpec, sample: Sample, cost: float, cores: int) -> float:
    """Seconds until the next measurement, which takes `cost` seconds of CPU time.

    Measuring is kept to a small share of a core.
    """
    interval = min(max(cost / SHARE_OF_A_CORE, SHORTEST_INTERVAL), LONGEST_INTERVAL)
    if spec.cpu_time is None or sample.cpu is None or sample.cpu > spec.cpu_time:
        return interval
    soonest = max((spec.cpu_time - sample.cpu) / cores, cost * 10, 0.02)
    only_cpu = spec.memory is spec.soft_memory is spec.processes is None
    return min(soonest, 60.0) if only_cpu else min(soonest, interval)


def worth_recording(at: float, last: float | None) -> bool:
    """True if a sample should be journalled.

    Samples thin out as a job ages: a month of them is about 700.
    """
    return last is None or at - last >= max(1.0, at / 50)
