"""What a keeper is given for an attempt, and where its output goes."""

from __future__ import annotations

from operator import is_

from obit.model.assignment import Assignment
from obit.model.spec import JobSpec
from obit.model.sweep import variables
from obit.queue.dispatch import gpu_bounds, gpu_variables, lineage
from obit.queue.dispatch.settings import QueueSettings
from obit.queue.state.jobs import JobEntry, Task
from obit.queue.state.store import Store


class Assigner:
    def __init__(self, settings: QueueSettings, store: Store) -> None:
        self._settings, self._home, self._store = settings, settings.home, store
        self._last: tuple[tuple[JobEntry, JobSpec, bool], Assignment] | None = None

    def assignment(self, task: Task, has_gpus: bool) -> Assignment:
        # The tasks of an array share one spec and environment, which go to a worker only once.
        key = task.job, task.spec, has_gpus
        if self._last is None or not all(map(is_, key, self._last[0])):
            self._last = key, self._shared(task, has_gpus)
        values = task.placeholders
        if has_gpus:
            values["gpus"] = self._settings.gpus.names(task.gpus)
        return self._last[1].replace(
            id=task.id,
            attempt=task.attempt,
            retries_used=task.retries_used,
            array_index=task.index if task.job.is_array else None,
            log=task.log(self._home),
            values=values,
        )

    def _shared(self, task: Task, has_gpus: bool) -> Assignment:
        """What the task has in common with the others of its job."""
        job, context = task.job, self._store.context(task.job.context)
        env = {**task.spec.env, "OBIT_HOME": self._home.path}
        environ = lineage.inherited(context.environ, task.spec)
        if has_gpus:
            env, environ = map(gpu_variables.without_rocr, (env, environ))
            env |= gpu_variables.for_job(bool(task.gpus))
        env |= variables(task.placeholders)
        return Assignment(
            spec=task.spec.replace(env=env, notify=None),
            id=task.id,
            array_id=str(job.number),
            environ=environ,
            notes=(*task.spec.notes, *gpu_bounds.warnings(self._settings, task.spec, context)),
            folder=context.folder,
            umask=context.umask,
            limits=context.limits,
            submitted_at=job.submitted,
            asks_git=True,
        )
