"""The request that queues ended tasks for another attempt."""

from __future__ import annotations

from obit.model.arrays import Dependency
from obit.model.errors import BadInput
from obit.model.reasons import Kind, State
from obit.model.spec import JobSpec
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.protocol import parse_id
from obit.queue.replies import Outcome
from obit.queue.requests import Chosen, Rerun
from obit.queue.server.respecify import changed_specs
from obit.queue.server.selection import Selection, Tally
from obit.queue.server.work import JOB, PORTION, Work, review
from obit.queue.state.damage import STAND_IN
from obit.queue.state.dependents import unmet_links
from obit.queue.state.jobs import ENDED, JobEntry, Task
from obit.queue.state.store import HAS_DEPENDENCIES, LAST


def rerun(dispatcher: Dispatcher, request: Rerun) -> Work[Outcome]:
    table, changes = dispatcher.table, request.changes
    states = [state for state in ENDED if not (request.failed and state is State.SUCCEEDED)]
    selection = Selection(table, request.chosen, states)
    yield from selection.each(lambda tasks: _new_specs(dispatcher, tasks, changes))
    table.store.database.check()
    table.store.database.keep_ballast()
    again = _Again(dispatcher, State.HELD if changes.hold else State.QUEUED)
    try:
        yield from selection.each(lambda tasks: again.queue(tasks, changes))
        if request.dependents:
            yield from again.those_that_failed_for_want()
    finally:  # only now, or a job would fail for want of one that is rerun after it
        yield from review(table, unmet_links(*again.waiting))
    return again.tally.outcome(selection.notes)


def _new_specs(dispatcher: Dispatcher, tasks: list[Task], changes: JobSpec | None) -> list[JobSpec]:
    specs = (
        [t.spec for t in tasks] if changes is None else changed_specs(dispatcher, tasks, changes)
    )
    if lost := next((task for task in tasks if task.spec.dialect == STAND_IN), None):
        raise BadInput(f"job {lost.id} cannot be rerun: its record was destroyed; submit it again")
    return specs


class _Again:
    def __init__(self, dispatcher: Dispatcher, state: State) -> None:
        self._dispatcher, self._table, self._state = dispatcher, dispatcher.table, state
        self.tally = Tally()
        self.waiting: dict[JobEntry, None] = {}  # those whose dependencies are to be reviewed
        self._asked: set[int] = set()

    def queue(self, tasks: list[Task], changes: JobSpec | None) -> None:
        specs = _new_specs(self._dispatcher, tasks, changes)
        self._ask_dependencies_again(tasks)
        self._dispatcher.attempts.failures.rerun(tasks)
        for task, spec in zip(tasks, specs, strict=True):
            task.retries_used = 0
            if (changes is not None and vars(changes)) or spec.continued:
                task.own_spec = spec.replace(continued=0) if spec.continued else spec
        self.tally.add(tasks)
        self._table.rerun(tasks, self._state)

    def _ask_dependencies_again(self, rerun: list[Task]) -> None:
        """Make the rerun jobs, and unfinished jobs that depend on them, wait anew."""
        table, have_run = self._table, {task.job for task in rerun if task.started}
        jobs = [job for job in dict.fromkeys(t.job for t in rerun) if job.number not in self._asked]
        asking: dict[JobEntry, list[Dependency]] = {}
        for job in jobs:
            for dependent, entry in table.dependents.of_any_part(job.number):
                asking.setdefault(dependent, []).append(entry)
        for job in jobs:
            self._asked.add(job.number)
            # Release 0.1 did not record how a cleaned job ended. A job that has run had passed it.
            asking[job] = [
                e for e in job.spec.after if job not in have_run or table.state_of(e, job)
            ]
        for job, dependencies in asking.items():
            if dependencies:
                self._dispatcher.recall(list(job.tasks))
                table.wait_for(job, dependencies)
                self.waiting[job] = None

    def those_that_failed_for_want(self) -> Work[None]:
        """Queue the tasks that never ran because of the rerun ones, or of such a task in turn."""

        def queue(tasks: list[Task]) -> None:
            self.queue([task for task in tasks if task.reason is Kind.DEPENDENCY_FAILED], None)

        # A job can only follow an older one, so one pass finds every chain.
        later = self._table.jobs_beyond(self.tally.oldest() or LAST, False, (), HAS_DEPENDENCIES)
        for count, job in enumerate(later, 1):
            if any(self.tally.has(*parse_id(entry.id)) for entry in job.spec.after):
                itself = Chosen(ids=(str(job.number),))
                yield from Selection(self._table, itself, [Kind.DEPENDENCY_FAILED.state]).each(
                    queue
                )
            if count % (PORTION // JOB) == 0:
                yield None
