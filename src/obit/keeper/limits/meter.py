"""The limits that have to be measured: memory, CPU time, processes and disk."""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic, thread_time

from obit.decide.limits import (
    LONGEST_INTERVAL,
    SHARE_OF_A_CORE,
    SHORTEST_INTERVAL,
    Sample,
    breaches,
    next_interval,
    worth_recording,
)
from obit.decide.triggers import Emit, LimitReached, Prepared, StopAsked
from obit.keeper.context import Context
from obit.keeper.limits.oom import OomEvidence
from obit.keeper.log import Log
from obit.keeper.process import KeeperProcess
from obit.keeper.stop.census import Census
from obit.linux import cgroup as cgroups
from obit.linux import procfs
from obit.linux.cgroup.base import Cgroup
from obit.linux.disk import folder_size
from obit.model.assignment import Assignment
from obit.model.events import Sampled
from obit.model.process import Process
from obit.model.reasons import Kind
from obit.model.stop import StopRequest
from obit.model.units import LARGEST, format_size

_DISK_SHARE_OF_A_CORE = 0.05


def needs_meter(process: KeeperProcess, assignment: Assignment) -> bool:
    spec = assignment.spec
    measured = spec.memory or spec.soft_memory or spec.cpu_time or spec.disk or spec.processes
    return bool(measured or spec.sample) or _wants_cgroup(process, assignment)


class Meter:
    """Measures through a cgroup where one is delegated, and through /proc where not."""

    def __init__(
        self, process: KeeperProcess, log: Log, emit: Emit, context: Context, oom: OomEvidence
    ) -> None:
        self._process, self._loop, self._log, self._emit = process, process.loop, log, emit
        self._context, self._spec, self._oom = context, context.spec, oom
        self.cgroup: Cgroup | None = None
        self.peak = 0
        self.oom_kills = 0
        self._closed = False
        self._broken: set[str | None] = set()
        self._recorded_at: float | None = None
        self._stop_seen_at = self._exact_memory_due = 0.0
        self._disk_before = 0
        limits = (self._spec.memory, self._spec.soft_memory)
        self._memory_limit = min((limit for limit in limits if limit is not None), default=None)
        if self._spec.sample and self._memory_limit is None:
            self._memory_limit = LARGEST
        self._census = Census(log)
        self._recent_peak = 0  # since the last sample that was recorded

    def prepare(self) -> None:
        """Emits Prepared once all is in place for the start, or StopAsked if it cannot be."""
        spec = self._spec
        if _wants_cgroup(self._process, self._context.assignment):
            self.cgroup = cgroups.create(
                self._context.assignment.id,
                memory=spec.memory,
                needs_memory=bool(spec.memory or spec.soft_memory),
                own_pids=self._process.own_pids,
                scope=self._process.scope,
            )
            if self.cgroup and self.cgroup.alarm and self._memory_limit is None:
                self._memory_limit = LARGEST  # it counts memory, so the peak is cheap to learn
            if self.cgroup is None and spec.enforcement == "cgroup":
                self._refuse(f"no cgroup is delegated: {cgroups.describe(self._process.scope)[1]}")
                return
        if spec.disk is None:
            self._emit(Prepared())
            return

        def measured(size: int | OSError) -> None:
            if isinstance(size, OSError):
                self._refuse(f"cannot measure the job's folder for --disk: {size.strerror}")
            else:
                self._disk_before = size
                self._emit(Prepared())

        try:
            self._loop.in_thread(self._disk_measurer(), measured)
        except FileNotFoundError as error:  # the current folder has been deleted
            measured(error)

    def _refuse(self, message: str) -> None:
        self._emit(StopAsked(request=StopRequest(reason=Kind.LIMITS_FAILED, message=message)))

    def stop_began(self) -> None:
        """Samples are dense again in the grace."""
        if not self._stop_seen_at:
            self._stop_seen_at, self._recorded_at = self._log.at() or 0, None

    def start(self) -> None:
        spec, loop = self._spec, self._loop
        if self.cgroup and self.cgroup.alarm:
            loop.add_reader(self.cgroup.alarm[0], self.check_kernel_kills, self.cgroup.alarm[1])
        if self._memory_limit or spec.cpu_time or spec.processes:
            loop.call_later(SHORTEST_INTERVAL / 2, self._sample)
        if spec.disk is not None:
            loop.call_later(SHORTEST_INTERVAL, self._sample_disk)

    def usage(self, cpu: float, peak: int) -> tuple[float, int]:
        """The job's CPU time and peak memory, given those of the processes that were reaped."""
        if self.cgroup is None:
            return cpu, max(peak, self.peak)
        # The cgroup's own peak counts the page cache, which is all gone when the limit is hit.
        at_limit = self.cgroup.peak() if self.oom_kills else None
        return self.cgroup.cpu() or cpu, at_limit or max(peak, self.peak)

    def close(self) -> None:
        self._closed = True
        if self.cgroup:
            if self.cgroup.alarm:
                self._loop.remove_reader(self.cgroup.alarm[0])
            self.cgroup.remove()

    def check_kernel_kills(self) -> None:
        if self.cgroup and (kills := self.cgroup.oom_kills()) > self.oom_kills:
            self.oom_kills = kills
            if self._spec.memory is not None and self.cgroup.reached_limit():
                message = f"needed more than {format_size(self._spec.memory)}"
                self._break(StopRequest(reason=Kind.MEMORY_LIMIT, message=message, limit="memory"))
            elif "memory" not in self._broken:
                self._oom.confirm()

    def _sample(self) -> None:
        if self._closed:
            return
        began = thread_time()
        reaper, cgroup = self._process.reaper, self.cgroup
        cpu = cgroup.cpu() if cgroup else None
        memory = cgroup.memory() if cgroup and self._memory_limit else None
        processes: list[Process] = []
        if (
            self._spec.processes
            or self._spec.sample
            or (self._spec.cpu_time and cpu is None)
            or (self._memory_limit and memory is None)
        ):
            step_reapers = [pid for pid, role in reaper.helpers.items() if role.reaps_job]
            everything = list(procfs.walk(lambda: reaper.roots() + step_reapers))
            processes = [p for p in everything if p.alive and p.pid not in step_reapers]
            self._census.count(processes)
            if cpu is None:  # the time of a process that was reaped has passed to its reaper
                cpu = reaper.cpu + sum(process.cpu for process in everything)
        sample = Sample(cpu=cpu, memory=memory, processes=len(processes) or None)
        cost = thread_time() - began
        if memory is None and self._memory_limit is not None:
            self._add_memory(sample, processes, cost, self._memory_limit)
        else:
            self._judge(sample, cost)

    def _add_memory(
        self, sample: Sample, processes: list[Process], cost: float, limit: int
    ) -> None:
        """The sum of resident sizes is cheap and errs high, so under the limit it is enough."""
        suspect = sum(process.rss for process in processes) > limit
        if not suspect and monotonic() < self._exact_memory_due:
            self._judge(sample, cost)
            return

        def measure() -> tuple[int, float]:
            began = thread_time()
            used = sum(map(procfs.proportional_memory, processes))
            # The sum is not of one instant, and a child in vfork shows all its parent's memory.
            if used > limit and len(processes) > 1:
                used = min(used, sum(map(procfs.proportional_memory, processes)))
            return used, thread_time() - began

        def measured(result: tuple[int, float] | OSError) -> None:
            used, spent = (None, 0.0) if isinstance(result, OSError) else result
            self._exact_memory_due = monotonic() + max(1.0, 4 * spent / SHARE_OF_A_CORE)
            self._judge(sample._replace(memory=used), cost + (spent if suspect else 0))

        self._loop.in_thread(measure, measured)

    def _judge(self, sample: Sample, cost: float) -> None:
        if self._closed:
            return
        self.peak = max(self.peak, sample.memory or 0)
        self._recent_peak = max(self._recent_peak, sample.memory or 0)
        at = self._log.at() or 0
        found = [
            breach for breach in breaches(self._spec, sample) if breach.limit not in self._broken
        ]
        complete = sample.memory is not None or self._memory_limit is None
        if found or (complete and worth_recording(at - self._stop_seen_at, self._recorded_at)):
            self._recorded_at = at - self._stop_seen_at
            cpu = sample.cpu and round(sample.cpu, 2)
            peak, self._recent_peak = self._recent_peak or None, 0
            self._log.write(
                Sampled(cpu=cpu, memory=sample.memory, peak=peak, processes=sample.processes)
            )
        for breach in found:
            self._break(breach)
        interval = next_interval(self._spec, sample, cost, os.cpu_count() or 1)
        spec = self._spec
        if self.cgroup and not (spec.soft_memory or spec.cpu_time or spec.processes or spec.sample):
            interval = max(interval, min(at / 10, LONGEST_INTERVAL))  # only to learn the peak
        self._loop.call_later(interval, self._sample)

    def _break(self, breach: StopRequest) -> None:
        if breach.limit not in self._broken:
            self._broken.add(breach.limit)
            hard = breach.limit == "memory"  # it cannot wait for a grace
            self._oom.found |= hard
            self._emit(LimitReached(request=breach, kill=hard))

    def _disk_measurer(self) -> Callable[[], int]:
        folder = self._context.path(".")
        return lambda: folder_size(folder)

    def _sample_disk(self) -> None:
        if self._closed:
            return
        began = monotonic()

        def measured(size: int | OSError) -> None:
            if self._closed:
                return
            if not isinstance(size, OSError):  # else the job has removed its own folder
                for breach in breaches(self._spec, Sample(disk=size - self._disk_before)):
                    self._break(breach)
            pause = (monotonic() - began) / _DISK_SHARE_OF_A_CORE
            pause = min(max(pause, 2 * SHORTEST_INTERVAL), 12 * LONGEST_INTERVAL)
            self._loop.call_later(pause, self._sample_disk)

        self._loop.in_thread(self._disk_measurer(), measured)


def _wants_cgroup(process: KeeperProcess, assignment: Assignment) -> bool:
    """True for a job with a limit, and in a keeper's own scope for any job but a very short one.

    Joining a cgroup can take the kernel tens of milliseconds.
    """
    spec = assignment.spec
    if spec.enforcement != "auto":
        return spec.enforcement == "cgroup"
    limited = spec.memory or spec.soft_memory or spec.cpu_time
    return bool(limited or (process.scope and not assignment.brief))
