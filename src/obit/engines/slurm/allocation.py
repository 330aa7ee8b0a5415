"""The end of the Slurm allocation that a keeper is in, as a time limit for its job.

The stop then begins early enough to be over before Slurm's own, whose grace is `KillWait`.
"""

from __future__ import annotations

import os
import time

from obit.engines.slurm.commands import Refused, call
from obit.engines.slurm.keeper_link import KeeperLink
from obit.keeper import protocol
from obit.model import events as ev
from obit.model.assignment import Assignment
from obit.model.reasons import Kind
from obit.model.spec import JobSpec
from obit.model.stop import NextAction
from obit.model.units import format_duration
from obit.wire.journal import Journal
from obit.wire.loop import Loop, Timer

_FOR_THE_REPORT = 1.0
_ASK_EVERY = 60.0  # an administrator can move the end
_FIRST_ASK = 15.0  # while it is unknown
_LAST_CHECK = 5.0  # before the stop
_NO_END = 300 * 86400  # Slurm ends a job that has no limit after a year


def time_to_stop(spec: JobSpec) -> float:
    """The longest that a stop can take."""
    final = spec.finalization_wait if any(step.final for step in spec.steps) else 0
    return spec.grace + (spec.before_stop_timeout if spec.before_stop else 0) + final


def _end_of(job: str, patience: float) -> float | None:
    """A Unix time; infinity if there is no end; None if Slurm does not say."""
    try:
        # The last task of an array has the array's own number, which lists them all.
        rows = call("squeue", "--noheader", f"--jobs={job}", "--format=%A %e", patience=patience)
    except Refused:
        return None
    ends = [row.split()[1] for row in rows.splitlines() if row.split()[:1] == [job]]
    return (float(ends[0]) if ends[0].isdigit() else float("inf")) if ends else None


class Allocation:
    def __init__(self, told: bool = False) -> None:
        """With `told`, the daemon passes on the allocation's end, so Slurm need not be asked."""
        self._job = os.environ["SLURM_JOB_ID"]
        given = os.environ.get("SLURM_JOB_END_TIME", "")  # from Slurm 23.02
        self._told, self._end = told, float(given) if given.isdigit() else None
        if not told:
            self.find_out()
        self._assignment: Assignment
        self._started = 0.0
        self._limit: float | None = None  # the one that the keeper has
        self.own_limit: float | None = None
        self._binds = False  # it has been the tighter limit
        self._timer: Timer | None = None

    def find_out(self) -> None:
        self._end = self._end or _end_of(self._job, patience=3)

    def ends(self, end: float) -> None:
        """Take the end, as a Unix time, from the daemon. 0 is never."""
        self._end = end or float("inf")
        if self._timer:
            self._timer.cancel()
            self._adjust()

    def room(self, started: float | None = None) -> float | None:
        """The longest time limit that leaves the whole grace, or else half of the time left."""
        left = (self._end or float("inf")) - (started or self._started)
        if left > _NO_END:
            return None
        room = left - time_to_stop(self._assignment.spec) - _FOR_THE_REPORT
        return round(room if room > 0 else max(left / 2, 0.1), 1) or 0.1

    def _tightest(self, started: float | None = None) -> float | None:
        return min(filter(None, (self.own_limit, self.room(started))), default=None)

    def fit(self, assignment: Assignment) -> Assignment:
        """Shorten the time limit to fit, so that `OBIT_DEADLINE` and `--warn` go by it too."""
        self._assignment, self.own_limit = assignment, assignment.spec.time
        self._limit = limit = self._tightest(time.time())
        self._binds = limit != self.own_limit
        spec = assignment.spec.replace(time=limit) if self._binds else assignment.spec
        return assignment.replace(spec=spec)

    def follow(self, journal: Journal, loop: Loop) -> None:
        """Keep the job's time limit in step with the allocation's end, which can move."""
        self._loop, self._link = loop, KeeperLink(journal, loop)
        journal.listeners.append(self._hear)

    def _hear(self, event: ev.Event) -> None:
        match event:
            case ev.Opened():
                self._limit = event.limits.get("time")
                if event.attempt > self._assignment.attempt and not self._binds:
                    self.own_limit = self._limit  # a retry may have raised it
            case ev.LimitsChanged():
                self._limit = event.limits.get("time")
            case ev.Started():
                self._started = event.time
                self._adjust()
            case ev.StopBegan() | ev.Ended() if self._timer:
                self._timer.cancel()
                self._timer = None
            case ev.ReasonGiven(kind=Kind.WALL_TIME_LIMIT) if self._limit != self.own_limit:
                left = format_duration(max(round((self._end or 0) - time.time()), 0))
                words = f"Slurm's allocation for job {self._job} ends in {left}, so the stop begins"
                self._link.request(protocol.AddNote(message=words))
                if not self._assignment.queued:  # there is no time for another attempt
                    self._link.request(protocol.ChooseNext(then=NextAction.END))

    def _adjust(self) -> None:
        limit = self._tightest() or _NO_END
        self._binds |= limit not in (self.own_limit, _NO_END)
        if abs(limit - (self._limit or _NO_END)) > 0.5:
            self._link.request(protocol.Update(time=limit))
        due = self._started + limit - _LAST_CHECK - time.time()
        due = due if self._end else min(due, _FIRST_ASK)
        self._timer = self._loop.call_later(
            min(due, _ASK_EVERY) if due > 1 else _ASK_EVERY, self._ask
        )

    def _ask(self) -> None:
        timer = self._timer
        if self._told and self._end:
            return

        def learn(end: float | OSError | None) -> None:
            self._end = end if isinstance(end, float) else self._end
            if self._timer is timer:
                self._adjust()

        self._loop.in_thread(lambda: _end_of(self._job, 30), learn)
