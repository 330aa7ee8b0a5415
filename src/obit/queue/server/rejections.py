"""Holds back the answer to a submission until a cluster has taken the jobs, or rejected them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import monotonic

from obit.model.reasons import Kind, State
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.state.jobs import Task
from obit.queue.state.store import Store
from obit.wire.loop import Loop

_PATIENCE = 5.0  # the jobs are safe by now, so a slow controller need not hold up the user
_LOOK = 0.02


def await_rejections(
    dispatcher: Dispatcher, loop: Loop, ids: Sequence[str], done: Callable[[tuple[str, ...]], None]
) -> None:
    """Call `done` with the clusters' words about the jobs that they reject, within a few seconds.

    A plan must have been asked for. Jobs that must wait their turn here are not waited for.
    """
    firsts: dict[int, Task] = {}  # tasks that share a spec share their fate
    for job in filter(None, map(dispatcher.table.jobs.get, map(int, ids))):
        for task in job.tasks if dispatcher.clusters.of(job.spec) else ():
            firsts.setdefault(id(task.spec), task)
    deadline = monotonic() + _PATIENCE

    def is_on_its_way(task: Task) -> bool:
        cluster = dispatcher.clusters.of(task.spec)
        handed = task.state is State.QUEUED and task in dispatcher.holders
        return bool(cluster and handed and cluster.is_submitting(task.id))

    def look() -> None:
        if monotonic() < deadline and any(map(is_on_its_way, firsts.values())):
            loop.call_later(_LOOK, look)
        else:
            dispatcher.commit()
            found = (_rejection(dispatcher.table.store, task) for task in firsts.values())
            done(tuple(dict.fromkeys(filter(None, found))))

    if firsts:
        loop.call_later(_LOOK, look)
    else:
        done(())


def _rejection(store: Store, task: Task) -> str | None:
    if task.report and task.reason is Kind.LAUNCH_FAILED and task.started is None:
        message = store.ending(task).reasons[0].message
        return f"job {task.job.number} was rejected: {message}"
    return None
