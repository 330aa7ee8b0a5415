"""Says why a queued task has not started."""

from __future__ import annotations

import time
from itertools import islice

from obit.decide import schedule
from obit.decide.shapes import ARRAY_GATE
from obit.model.moments import format_moment
from obit.model.units import format_duration
from obit.queue.dispatch import gpu_bounds, lineage
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.protocol import format_id
from obit.queue.replies import Obstacle
from obit.queue.state.jobs import EVERYTHING, Task

Why = tuple[Obstacle, str]

_ABOUT_TO_START: Why = ("none", "about to start")
_FOR_ROOM = ("resources", "reservation", "queue-limit")
_LACKING = {
    "cpus": "waiting for CPUs",
    "memory": "waiting for memory",
    "gpus": "waiting for GPUs",
    "preempting": "waiting for preempted jobs to end",
    "short-of-memory": "the machine is short of memory",
}


def why_waiting(dispatcher: Dispatcher, task: Task) -> Why:
    job, settings = task.job, dispatcher.settings
    if job.waits_for:
        return "dependency", "waiting for job " + ", ".join(e.id for e in islice(job.waits_for, 5))
    if (begin := task.spec.begin) and begin > (now := time.time()):
        return "begin", f"waiting until {format_moment(begin, now)}"
    if task.not_before and (delay := task.not_before - time.time()) > 0:
        return "retry-delay", f"retrying in {format_duration(delay)}"
    if dispatcher.table.trouble:
        return "trouble", "the queue's database cannot be written"
    if task in dispatcher.holders and (cluster := dispatcher.clusters.of(task.spec)):
        return "cluster", cluster.obstacle(task.id)
    if trouble := dispatcher.pool.trouble():
        return "trouble", trouble
    if excess := settings.excess(task.spec):
        return (
            ("trouble", "config.toml cannot be read") if settings.problem else ("resources", excess)
        )
    if task.spec.gpus:
        submitter = dispatcher.table.store.context(job.context)
        if excess := gpu_bounds.excess(settings, task.spec, submitter):
            return "resources", excess
    obstacle = dispatcher.decided.obstacle(dispatcher.table.shape_of(task))
    kind, words = _scheduled(dispatcher, task, obstacle) if obstacle else _ABOUT_TO_START
    if kind in _FOR_ROOM and (above := lineage.heads(dispatcher.table, task.spec)):
        otherwise = f"{words}; job {above[0].id}, which submitted it, is still running"
        words = lineage.blockage(settings, task.spec, above) or otherwise
    return kind, words


def _scheduled(dispatcher: Dispatcher, task: Task, obstacle: schedule.Obstacle) -> Why:
    gpus = dispatcher.settings.gpus
    match obstacle:
        case "reserved", (_, number, index):
            return "reservation", f"room is kept for job {format_id(number, index)}"
        case "gate", str(gate):
            return _gate(dispatcher, task, gate)
        case "pool", str(words):
            return "resources", words
        case "counted", name:
            return "resources", f"waiting for {name}"
        case "gpus", _ if gpus.unknown or gpus.uncounted:
            return "trouble", f"it is unknown which GPUs are free: {gpus.problem}"
        case "looking", _ if gpus.leaving:
            return "resources", "waiting for an ended job's processes to leave the GPU"
        case "gpus", _ if gpus.taken:
            return "resources", "waiting for GPUs; some are in use outside the queue"
        case kind, _ if kind in _LACKING:
            return "resources", _LACKING[kind]
    return _ABOUT_TO_START


def _gate(dispatcher: Dispatcher, task: Task, gate: str) -> Why:
    if gate in dispatcher.settings.paused:
        return "paused", "paused" if gate == EVERYTHING else "its queue is paused"
    if gate.startswith("engine:"):
        hindrance = dispatcher.hindrance(task.spec.engine)
        return ("trouble", hindrance) if hindrance else _ABOUT_TO_START
    if gate.startswith(ARRAY_GATE):
        return "array-limit", "its array is running as many as it may"
    return "queue-limit", "its queue is running as many as it may"
