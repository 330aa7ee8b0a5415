"""The request that brings jobs into the queue."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from obit.linux import rlimits
from obit.model.arrays import Array
from obit.model.errors import BadInput
from obit.model.reasons import State
from obit.model.spec import JobSpec
from obit.queue.dispatch import gpu_bounds, gpu_variables, lineage
from obit.queue.dispatch.clusters import check_engine
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.requests import Submit
from obit.queue.server import choose
from obit.queue.server.checks import check_size, check_submission
from obit.queue.server.work import IDS, PORTION, Work, review
from obit.queue.state.database import CannotStore
from obit.queue.state.dependents import unmet_links
from obit.queue.state.jobs import MOST_ITEMS, JobEntry, Task, Tasks


def submit(dispatcher: Dispatcher, request: Submit) -> Work[list[str]]:
    """Store the jobs, all or none, and return their ids."""
    table, settings = dispatcher.table, dispatcher.settings
    store, token = table.store, request.token.encode("ascii", "replace").decode()
    if numbers := store.numbers_for(token):
        return list(map(str, numbers))
    if is_long := len(request.items or ()) > 10 * PORTION:
        yield None
    check_submission(request)
    if "OBIT_JOB_ID" in request.context.environ:  # a task that has begun unseen may be submitting
        dispatcher.withdraw_prefetched()
    head = lineage.submitting_task(table, settings.home.path, request.context.environ)
    chosen_gpus = gpu_variables.chosen_in(request.context.environ)
    submitter, specs = request.context.replace(chosen_gpus=chosen_gpus), []
    for at, spec in enumerate(request.specs):
        specs.append(spec := _admitted(dispatcher, spec, head))
        if at < len(request.scripts) and request.scripts[at]:
            specs[at] = spec.replace(scripts=request.scripts[at])
        gpu_bounds.admit(settings, spec, submitter)
        if (at + 1) % IDS == 0 or is_long:
            yield None
    yield from choose.all_named(table, [entry.id for spec in specs for entry in spec.after])
    jobs = [_together(specs)] if request.together else [_job(s, request.items) for s in specs]
    if is_long:
        yield None

    def write() -> None:
        store.database.keep_ballast()
        context = store.add_context(submitter)
        for job in jobs:
            job.context = context
            store.add_job(job, token)

    try:
        dispatcher.store_submission(write)
    except CannotStore as error:
        raise CannotStore(f"{error}; the job was not queued") from None
    for job in (job for job in jobs if job.is_array):
        with suppress(OSError):  # its tasks then wait until their logs can be made
            os.makedirs(f"{settings.home.logs}/{job.number}", exist_ok=True)
    dispatcher.withdraw_prefetched(max(spec.priority for spec in specs))
    table.add(jobs)
    yield from review(table, unmet_links(*jobs))
    dispatcher.notices.write()
    return [str(job.number) for job in jobs]


def _admitted(dispatcher: Dispatcher, spec: JobSpec, head: Task | None) -> JobSpec:
    table, settings, by = dispatcher.table, dispatcher.settings, head.id if head else None
    if spec.nodes > 1 or spec.partition or spec.account or spec.sbatch:
        check_engine(spec, settings.config.settle(spec))
    spec = spec if spec.submitted_by == by else spec.replace(submitted_by=by)
    spec = settings.admit(spec, [task.spec for task in lineage.heads(table, spec)])
    if spec.array:
        check_size(spec, spec.array.size, spec.array.limit)
    return spec


def warnings(dispatcher: Dispatcher, ids: Sequence[str]) -> tuple[str, ...]:
    """Words about what these new jobs will not get. Keepers have the daemon's hard limits."""
    table, settings, found = dispatcher.table, dispatcher.settings, list[str]()
    for job in filter(None, (table.jobs.get(int(id)) for id in ids)):
        found += job.spec.notes
        if job.spec.engine == "local":
            submitter = table.store.context(job.context)
            remedy = "; restart its daemon with a higher one"
            found += [words + remedy for words in rlimits.shortfalls(submitter.limits)]
            found += gpu_bounds.warnings(settings, job.spec, submitter)
            if job.spec.gpus and settings.gpus.unknown:
                found.append(f"{settings.gpus.problem}; the job waits until it answers")
    return tuple(dict.fromkeys((*found, *blockages(dispatcher, ids))))


def blockages(dispatcher: Dispatcher, ids: Sequence[str]) -> tuple[str, ...]:
    """Words about those of these new jobs that do not fit beside the job that submitted them."""
    table, found = dispatcher.table, []
    for job in filter(None, (table.jobs.get(int(id)) for id in ids)):
        if words := lineage.blockage(dispatcher.settings, job.spec, lineage.heads(table, job.spec)):
            found.append(f"job {job.number} {words}")
    return tuple(found)


def _job(spec: JobSpec, items: Sequence[str] | None) -> JobEntry:
    array, state = spec.array, State.HELD if spec.hold else State.QUEUED
    size = array.size if array else 1
    if items is not None and len(items) != size:
        raise BadInput(f"there are {len(items)} items for {size} tasks")
    job = JobEntry(0, spec.replace(array=None), 0, time.time(), array is not None)
    job.waits_for, job.counts = dict.fromkeys(spec.after), Counter({state: size})
    if array:
        job.at_once, job.tasks = array.limit, Tasks(_stretches(job, array, state, items))
    else:
        job.tasks.add(Task(job, state=state, items=tuple(items or ())))
    return job


def _stretches(
    job: JobEntry, array: Array, state: State, items: Sequence[str] | None
) -> Iterator[Task]:
    if items and list(array) != sorted(array):
        items = [item for _, item in sorted(zip(array, items, strict=True))]
    # A companion is told of each task by itself.
    most, at = 1 if job.spec.companion else MOST_ITEMS if items else array.size, 0
    for indices in array.ranges():
        for start in range(0, len(indices), most):
            part = indices[start : start + most]
            own = tuple(items[at : at + len(part)]) if items else ()
            yield Task(job, part[0], state, items=own, count=len(part), step=part.step)
            at += len(part)


def _together(specs: list[JobSpec]) -> JobEntry:
    if any(spec.array for spec in specs):
        raise BadInput("an array cannot be a task of another job")
    after = dict.fromkeys(entry for spec in specs for entry in spec.after)
    job = JobEntry(0, specs[0].replace(after=tuple(after)), 0, time.time(), True, waits_for=after)
    for index, spec in enumerate(specs):
        state = State.HELD if spec.hold else State.QUEUED
        job.tasks.add(Task(job, index, state, own_spec=spec if index else None))
        job.counts[state] += 1
    return job
