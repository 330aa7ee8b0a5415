"""What a keeper is given for an attempt, and where its output goes."""

from __future__ import annotations

from obit.model.assignment import Assignment
from obit.model.placeholders import placeholder
from obit.model.spec import JobSpec
from obit.queue.home import Home
from obit.queue.jobs import Task
from obit.queue.store import Store


class Assigner:
    def __init__(self, home: Home, store: Store) -> None:
        self._home, self._store = home, store
        self._last: tuple[JobSpec, bool, JobSpec] | None = None

    def assignment(self, task: Task, has_gpus: bool) -> Assignment:
        job, context = task.job, self._store.context(task.job.context)
        values = {}
        if has_gpus:
            values["gpus"] = ",".join(map(str, task.gpus))
        if task.item is not None:
            values["item"] = task.item
        # The tasks of an array share one spec object, which is then sent to a keeper only once.
        if self._last is None or self._last[0] is not task.spec or self._last[1] != has_gpus:
            self._last = (task.spec, has_gpus, self._spec(task, has_gpus))
        return Assignment(
            spec=self._last[2],
            id=task.id,
            attempt=task.attempt,
            retries_used=task.retries_used,
            array_id=str(job.number),
            array_index=task.index if job.is_array else None,
            environ=context["environ"],
            folder=context["folder"],
            umask=context["umask"],
            submitted_at=job.submitted,
            values=values,
        )

    def _spec(self, task: Task, has_gpus: bool) -> JobSpec:
        spec = task.spec
        env = {**spec.env, "OBIT_HOME": self._home.path}
        if has_gpus:
            # CUDA numbers the fastest device first unless it is told to count as nvidia-smi does.
            env |= {"CUDA_VISIBLE_DEVICES": placeholder("gpus"), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        if task.item is not None:
            env["OBIT_ITEM"] = placeholder("item")
        index = placeholder("index") if task.job.is_array else None
        log = self._home.log(placeholder("array_id"), index)
        return spec.replace(env=env, stdout=spec.stdout or log, stderr=spec.stderr or log)
