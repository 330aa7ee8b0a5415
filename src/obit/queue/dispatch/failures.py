"""An array's failures: how many of its tasks have each cause, and when to give up on the rest."""

from collections.abc import Iterable
from itertools import groupby

from obit.cause import group_key
from obit.model.cause import Cause
from obit.model.reasons import Kind, State
from obit.model.report import Report
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import JobEntry, Task
from obit.queue.state.store import causes_key, gave_up_key

_MOST_CAUSES = 50
_OTHERS = "other causes"


class ArrayFailures:
    """The tallies are kept in the database, so a listing need not read every task's report."""

    def __init__(self, table: JobTable) -> None:
        self._table = table
        self._in_a_row: dict[int, tuple[str, int]] = {}  # by job: the latest failure, and how often

    def causes(self, job: JobEntry) -> dict[str, int]:
        """How many of the array's ended tasks have each cause, the commonest first."""
        tally: dict[str, int] = self._table.recall(causes_key(job.number), {})
        return dict(sorted(tally.items(), key=lambda entry: -entry[1]))

    def why_held(self, job: JobEntry) -> str | None:
        words: str | None = self._table.recall(gave_up_key(job.number), None)
        return words

    def ended(self, task: Task, report: Report) -> None:
        """Count a task's last attempt, and hold the rest of its array if it is one too many."""
        job, most = task.job, task.spec.give_up_after
        if job.is_array and report.cause:
            self._count(job, report.cause, report.state, 1)
        if not most or report.reason is Kind.STOP_REQUESTED:
            return
        before, count = self._in_a_row.pop(job.number, ("", 0))
        if report.succeeded or not job.unfinished:
            return
        how = group_key(report.cause) if report.cause else _without_a_cause(report)
        count = count + 1 if how == before else 1
        if count < most:
            self._in_a_row[job.number] = how, count
        else:
            self._give_up(job, f"{count} in a row failed alike: {how}")

    def rerun(self, tasks: Iterable[Task]) -> None:
        """Take the tasks' causes out of the tally, before their endings become earlier ones."""
        for job, its_tasks in groupby(tasks, lambda task: task.job):
            for task in its_tasks if job.is_array and self.causes(job) else ():
                if cause := self._table.store.cause(task):
                    self._count(job, cause, task.state, -task.count)

    def released(self, job: JobEntry) -> None:
        if self.why_held(job):
            self._table.remember(gave_up_key(job.number), None)

    def _count(self, job: JobEntry, cause: Cause, state: State, change: int) -> None:
        tally = self.causes(job)
        words = group_key(cause) + " (but exited 0)" * (state is State.SUCCEEDED)
        if words not in tally and (change < 0 or len(tally) >= _MOST_CAUSES):
            words = _OTHERS
        tally[words] = tally.get(words, 0) + change
        self._table.remember(causes_key(job.number), {k: n for k, n in tally.items() if n > 0})

    def _give_up(self, job: JobEntry, why: str) -> None:
        for task in job.tasks:
            if task.state is State.QUEUED and task.spec.engine == "local":
                self._table.move(task, State.HELD)
        self._table.remember(gave_up_key(job.number), why)


def _without_a_cause(report: Report) -> str:
    return report.exit.describe() if report.state is State.FAILED else str(report.reason)
