"""The attempts that have been handed to an engine: what it tells of them, and what follows each."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from obit.decide.next_action import next_in_queue
from obit.decide.retry import next_attempt
from obit.decide.schedule import Holder
from obit.model.reasons import Kind, State
from obit.model.report import Report
from obit.model.stop import NextAction
from obit.queue.dispatch.companions import CompanionNotices
from obit.queue.dispatch.failures import ArrayFailures
from obit.queue.dispatch.prefetch import Prefetch
from obit.queue.dispatch.settings import QueueSettings
from obit.queue.state.damage import STAND_IN
from obit.queue.state.dependents import unmet_links
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import LIVE, Task, shape_of
from obit.queue.state.reports import without_a_run

_REST = 1.0
_NEXT: dict[NextAction | None, State] = {
    NextAction.REQUEUE: State.QUEUED,
    NextAction.HOLD: State.HELD,
}

log = logging.getLogger(__name__)


class Setback(NamedTuple):
    """An engine could not start a task, and is given none before `until`."""

    cause: str
    until: float


class Attempts:
    """The Listener of every engine: see engine.py. `holders` has the tasks that hold room."""

    def __init__(
        self,
        table: JobTable,
        settings: QueueSettings,
        notices: CompanionNotices,
        wake: Callable[[], None],
        commit_soon: Callable[[], None],
    ) -> None:
        """`wake` asks for a new plan, and `commit_soon` for a commit."""
        self._table, self._settings, self._notices = table, settings, notices
        self._wake, self._commit_soon = wake, commit_soon
        self.holders: dict[Task, Holder] = {}
        self.failures = ArrayFailures(table)
        self.prefetch = Prefetch(table)
        self.setbacks: dict[str, Setback] = {}  # by engine
        self._false_starts: set[Task] = set()
        self._logged = ""

    def found(
        self, id: str, attempt: int, started: float | None, gpus: Sequence[int] | None
    ) -> bool:
        task = self._table.task(id)
        if task is None or task.attempt != attempt:
            return False
        task.started = started = started or task.started or time.time()
        task.gpus = task.gpus if gpus is None else tuple(gpus)
        if task.state not in LIVE:
            self._table.move(task, State.RUNNING)
        devices = self._settings.positions(task.gpus)
        since = time.monotonic() - (time.time() - started)
        shape, leaving = shape_of(task.job, task.spec), task.state is State.STOPPING
        self.holders[task] = Holder(task.rank, shape, devices, since, leaving)
        if task.gpus:
            self._settings.gpus.watch()
        return True

    def found_unrun(self, id: str, attempt: int) -> None:
        task = self._table.task(id)
        if task and task.attempt == attempt and task.state in LIVE:
            if task.has_logged(self._settings.home):  # its journal has been cut short
                return
            self.take_back(task)

    def found_waiting(self, id: str, attempt: int) -> bool:
        task = self._table.task(id)
        if not task or task.attempt != attempt or task.state is State.HELD:
            return False
        if task in self.holders or task.spec.engine == "local":
            return False
        self._table.line.discard(task.rank)
        self.holders[task] = Holder(task.rank, shape_of(task.job, task.spec), (), time.monotonic())
        return True

    def began(self, id: str, started: float) -> None:
        if (task := self._table.task(id)) and task.state is State.QUEUED:
            task.started = started
            self._table.move(task, State.RUNNING)
            self.commit_soon()

    def prefetched_began(self, id: str, started: float) -> None:
        task, shape = self.prefetch.take(id)
        task.started = started
        self.holders[task] = Holder(task.rank, shape, (), time.monotonic())
        self._table.move(task, State.RUNNING)

    def prefetched_returned(self, ids: Collection[str]) -> None:
        if ids:
            self._table.line_up(self.prefetch.take(id)[0] for id in ids)
            self._wake()
            self.commit_soon()

    def stopping(self, id: str, reason: Kind | None) -> None:
        if (task := self._table.task(id)) and task.state is State.RUNNING:
            self._table.move(task, State.STOPPING, reason)
            self.holders[task] = self.holders[task]._replace(leaving=True)
            self.commit_soon()

    def ended(self, id: str, report: Report) -> None:
        if task := self._table.task(id):
            self._false_starts.discard(task)
            if setback := self.setbacks.get(task.spec.engine):  # its keeper may be free for another
                self.setbacks[task.spec.engine] = setback._replace(until=0)
            task.job.pace = report.usage.wall
            self.conclude(task, report)
            self._wake()

    def never_started(self, id: str, cause: str) -> None:
        if task := self._table.task(id):
            if task in self._false_starts:  # once may be chance, as when a keeper is killed
                self.set_back(task.spec.engine, cause)
            self._false_starts.add(task)
            self.take_back(task)
            self._wake()

    def set_back(self, engine: str, cause: str) -> None:
        self.setbacks[engine] = Setback(cause, time.monotonic() + _REST)
        if cause != self._logged:
            log.warning("%s; jobs wait", cause)
            self._logged = cause

    def commit_soon(self) -> None:
        self._commit_soon()

    def reshape(self, task: Task) -> None:
        """Tell the scheduler that the spec of a running task has changed."""
        if holder := self.holders.get(task):
            self.holders[task] = holder._replace(
                rank=task.rank, shape=shape_of(task.job, task.spec)
            )

    def take_back(self, task: Task) -> None:
        """Undo the start of an attempt of which nothing has run."""
        self.holders.pop(task, None)
        stop, task.stop, task.started, task.gpus = task.stop, None, None, ()
        if stop and stop.then not in _NEXT:
            self._table.finish([task], without_a_run(stop.reason, stop.message or ""))
        else:
            self._table.move(task, _NEXT[stop.then] if stop else State.QUEUED)
            self._review(task)

    def _review(self, task: Task) -> None:
        """Check its dependencies again: one may have been rerun, and have failed, while it ran."""
        if task.job.waits_for:
            self._table.review(unmet_links(task.job))

    def conclude(self, task: Task, report: Report) -> None:
        """An attempt is over: retry the task, queue it again, hold it, or finish it."""
        self.holders.pop(task, None)
        report = self._settings.gpus.in_report(task, report)
        self._settings.gpus.release(task)
        self._notices.attempt_over(task, report)
        then, spec = next_in_queue(task.spec, report, task.stop)
        then = NextAction.END if spec.dialect == STAND_IN else then
        if report.state is State.LOST:
            log.warning("job %s is lost (%s)", task.id, report.reason)
        if spec is not task.spec:
            task.own_spec = spec
        if then in _NEXT:
            self._table.again(task, report, _NEXT[then])
        elif then is NextAction.RETRY and (retry := next_attempt(spec, report, task.retries_used)):
            task.retries_used += 1
            if retry[0] != spec:
                task.own_spec = self._settings.cap_raised_limits(retry[0], spec)
            self._table.again(task, report, State.QUEUED, retry[1])
        else:
            self._table.finish([task], report)
            self.failures.ended(task, report)
        self._review(task)
