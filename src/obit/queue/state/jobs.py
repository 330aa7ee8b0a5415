"""Jobs and their tasks, as the daemon holds them. A job that is no array has one task."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field
from math import ceil, inf

from obit.decide.schedule import WHOLE, Need, Rank, Shape
from obit.model import sweep
from obit.model.arrays import Dependency
from obit.model.reasons import Kind, State
from obit.model.spec import JobSpec
from obit.model.stop import StopRequest
from obit.queue.home import Home
from obit.queue.protocol import NO_INDEX, format_id

WAITING = (State.QUEUED, State.HELD)
LIVE = (State.RUNNING, State.STOPPING)
ENDED = (State.SUCCEEDED, State.FAILED, State.STOPPED, State.LOST)
EVERYTHING = "everything"  # the gate that all tasks pass


@dataclass(slots=True, eq=False)
class JobEntry:
    number: int
    spec: JobSpec  # without its array
    context: int  # the store's key to the submitter's folder, environment and umask
    submitted: float
    is_array: bool = False
    at_once: int | None = None
    waits_for: tuple[Dependency, ...] = ()  # those that are not yet met
    counts: Counter[str] = field(default_factory=Counter)  # of all its tasks, by state
    ended: float | None = None
    pace: float | None = None  # how long the last of its tasks to end took
    tasks: dict[int, Task] = field(default_factory=dict)  # those whose ending is not yet stored

    @property
    def unfinished(self) -> int:
        return sum(self.counts[state] for state in (*WAITING, *LIVE))

    @property
    def state(self) -> State:
        """An array is in the most pressing state that any of its tasks is in."""
        order = (*LIVE, *WAITING, *reversed(ENDED))
        for state in order:
            if self.counts[state]:
                return state
        return State.read(next(iter(+self.counts), State.LOST))  # a later release's


@dataclass(slots=True, eq=False)
class Task:
    job: JobEntry
    index: int = NO_INDEX
    state: State = State.QUEUED
    reason: Kind | None = None
    attempt: int = 1  # the one that is awaited, running or last over
    own_spec: JobSpec | None = None  # where it differs from its job's
    item: str | None = None
    retries_used: int = 0
    not_before: float | None = None  # Unix times, since they outlive the daemon and the boot
    started: float | None = None
    gpus: tuple[int, ...] = ()
    stop: StopRequest | None = None  # the stop that was asked of this attempt
    report: str | None = None  # JSON, once it has ended

    @property
    def id(self) -> str:
        return format_id(self.job.number, self.index)

    @property
    def spec(self) -> JobSpec:
        return self.own_spec or self.job.spec

    @property
    def due(self) -> float:
        """The Unix time before which it must not start, or 0."""
        return max(self.not_before or 0, self.spec.begin or 0)

    @property
    def values(self) -> dict[str, str]:
        """Its values by name, if it is a task of a sweep."""
        return sweep.values_of(self.job.spec.columns, self.item)

    @property
    def label(self) -> str | None:
        """Its item, or its values in words."""
        return sweep.in_words(self.values) if self.job.spec.columns else self.item

    @property
    def placeholders(self) -> dict[str, str]:
        """What its item and its values fill in its spec."""
        if self.item is None:
            return {}
        return {"item": self.label or ""} | {sweep.VALUE + k: v for k, v in self.values.items()}

    def log(self, home: Home) -> str:
        """The file in which the queue keeps its output."""
        return home.log(str(self.job.number), None if self.index == NO_INDEX else str(self.index))

    def has_logged(self, home: Home) -> bool:
        """True for a first attempt whose log exists, which shows that it may have begun."""
        return self.attempt == 1 and os.path.exists(self.log(home))

    @property
    def rank(self) -> Rank:
        return -self.spec.priority, self.job.number, self.index


def memory_of(spec: JobSpec) -> int:
    """How much memory is reserved for the job."""
    if spec.request_memory is not None:
        return spec.request_memory
    return spec.memory or spec.soft_memory or 0


def need_of(spec: JobSpec) -> Need:
    """What the job holds while it runs. One on a cluster holds only counted resources."""
    counted = tuple(sorted((name, count) for name, count in spec.resources.items() if count))
    if spec.engine != "local":
        return Need(0, counted=counted)
    gpus = _thousandths(spec.gpus)
    gpus = gpus if gpus < WHOLE else ceil(gpus / WHOLE) * WHOLE
    return Need(_thousandths(spec.cpus), memory_of(spec), gpus, counted)


def _thousandths(amount: float) -> int:
    """Rounded down, so that three thirds fit in one; but never down to nothing."""
    return max(int(amount * WHOLE + 1e-6), amount > 0)


def shape_of(job: JobEntry, spec: JobSpec) -> Shape:
    gates: tuple[str, ...] = (EVERYTHING, f"engine:{spec.engine}", f"queue:{spec.queue}")
    if spec.engine != "local":  # the cluster finds it room, and holds an array to its limit
        return Shape(need_of(spec), gates=gates)
    span = inf
    if spec.time is not None:
        span = spec.time + spec.grace + (spec.before_stop_timeout if spec.before_stop else 0)
        span += spec.finalization_wait if any(step.final for step in spec.steps) else 0
    gates += (f"array:{job.number}",) if job.at_once else ()
    return Shape(need_of(spec), span, spec.preemptible, gates)
