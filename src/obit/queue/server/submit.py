"""Requests that bring work into the queue, which are submit and rerun."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

from obit.linux import rlimits
from obit.model.errors import BadInput
from obit.model.reasons import Kind, State
from obit.model.spec import JobSpec
from obit.queue.dispatch import gpu_bounds, gpu_variables, lineage
from obit.queue.dispatch.clusters import check_engine
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.protocol import NO_INDEX, parse_id
from obit.queue.replies import Outcome
from obit.queue.requests import Rerun, Submit
from obit.queue.server import choose
from obit.queue.server.checks import check_submission
from obit.queue.server.respecify import changed_specs
from obit.queue.state.damage import STAND_IN
from obit.queue.state.database import CannotStore
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import ENDED, JobEntry, Task
from obit.queue.state.store import HAS_DEPENDENCIES, LAST


def submit(dispatcher: Dispatcher, request: Submit) -> list[str]:
    """Store the jobs, all or none, and return their ids."""
    table, settings = dispatcher.table, dispatcher.settings
    store, token = table.store, request.token.encode("ascii", "replace").decode()
    if numbers := store.numbers_for(token):
        return list(map(str, numbers))
    check_submission(request)
    for spec in request.specs:
        if spec.nodes > 1 or spec.partition or spec.account or spec.sbatch:
            check_engine(spec, settings.config.settle(spec))
    head = lineage.submitting_task(table, settings.home.path, request.context.environ)
    by = head.id if head else None
    specs = [s if s.submitted_by == by else s.replace(submitted_by=by) for s in request.specs]
    specs = [settings.admit(s, [task.spec for task in lineage.heads(table, s)]) for s in specs]
    for at, scripts in enumerate(request.scripts[: len(specs)]):
        specs[at] = specs[at].replace(scripts=scripts) if scripts else specs[at]
    chosen_gpus = gpu_variables.chosen_in(request.context.environ)
    submitter = request.context.replace(chosen_gpus=chosen_gpus)
    for spec in specs:
        gpu_bounds.admit(settings, spec, submitter)
        choose.named(table, [entry.id for entry in spec.after])
    jobs = [_together(specs)] if request.together else [_job(s, request.items) for s in specs]
    try:
        store.database.keep_ballast()
        with store.transaction():
            context = store.add_context(submitter)
            for job in jobs:
                job.context, job.counts = context, Counter(t.state for t in job.tasks.values())
                store.add_job(job, token)
    except CannotStore as error:
        raise CannotStore(f"{error}; the job was not queued") from None
    for job in (job for job in jobs if job.is_array):
        with suppress(OSError):  # its tasks then wait until their logs can be made
            os.makedirs(f"{settings.home.logs}/{job.number}", exist_ok=True)
    table.add(jobs)
    dispatcher.notices.write()
    return [str(job.number) for job in jobs]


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
    array = spec.array
    indices = array.indices if array else (NO_INDEX,)
    if items is not None and len(items) != len(indices):
        raise BadInput(f"there are {len(items)} items for {len(indices)} tasks")
    job = JobEntry(
        0, spec.replace(array=None), 0, time.time(), array is not None, waits_for=spec.after
    )
    job.at_once = array.limit if array else None
    state = State.HELD if spec.hold else State.QUEUED
    pairs = sorted(zip_longest(indices, items or ()))
    job.tasks = {index: Task(job, index, state, item=item) for index, item in pairs}
    return job


def _together(specs: list[JobSpec]) -> JobEntry:
    if any(spec.array for spec in specs):
        raise BadInput("an array cannot be a task of another job")
    after = tuple(dict.fromkeys(entry for spec in specs for entry in spec.after))
    job = JobEntry(0, specs[0].replace(after=after), 0, time.time(), True, waits_for=after)
    for index, spec in enumerate(specs):
        state = State.HELD if spec.hold else State.QUEUED
        job.tasks[index] = Task(job, index, state, own_spec=spec if index else None)
    return job


def rerun(dispatcher: Dispatcher, request: Rerun) -> Outcome:
    table, changes = dispatcher.table, request.changes
    states = [state for state in ENDED if not (request.failed and state is State.SUCCEEDED)]
    tasks, notes = choose.to_act_on(table, request.chosen, states)
    specs = changed_specs(dispatcher, tasks, changes)
    asked = set(tasks)
    if request.dependents:
        wanting = _failed_for_want_of(table, tasks)
        tasks, specs = tasks + wanting, specs + [task.spec for task in wanting]
    if lost := next((task for task in tasks if task.spec.dialect == STAND_IN), None):
        raise BadInput(f"job {lost.id} cannot be rerun: its record was destroyed; submit it again")
    table.store.database.check()
    table.store.database.keep_ballast()
    following = _ask_dependencies_again(dispatcher, tasks)
    for task, spec in zip(tasks, specs, strict=True):
        dispatcher.attempts.failures.rerun(task)
        task.retries_used = 0
        if (vars(changes) and task in asked) or spec.continued:
            task.own_spec = spec.replace(continued=0) if spec.continued else spec
        table.again(task, task.report or "", State.HELD if changes.hold else State.QUEUED)
    table.review(following)
    return outcome(tasks, notes)


def _failed_for_want_of(table: JobTable, rerun: list[Task]) -> list[Task]:
    """The tasks that never ran because of these, or because of such a task in its turn."""
    keys = {(task.job.number, index) for task in rerun for index in (task.index, NO_INDEX)}
    chosen = {task.id for task in rerun}
    known = {task.job.number: task.job for task in rerun}  # each job must be one object
    found: list[Task] = []
    # A job can only follow an older one, so one pass finds every chain.
    for stored in table.store.jobs_beyond(min(known, default=LAST), False, (), HAS_DEPENDENCIES):
        job = known.get(stored.number) or table.jobs.get(stored.number, stored)
        if job.number in table.forgotten or keys.isdisjoint(parse_id(e.id) for e in job.spec.after):
            continue
        for task in choose.tasks_of(table, (job, None), [Kind.DEPENDENCY_FAILED.state]):
            if task.reason is Kind.DEPENDENCY_FAILED and task.id not in chosen:
                found.append(task)
                keys |= {(job.number, task.index), (job.number, NO_INDEX)}
    return found


def _ask_dependencies_again(dispatcher: Dispatcher, rerun: list[Task]) -> list[JobEntry]:
    """Make the rerun jobs, and unfinished jobs that depend on them, wait anew. Returns those."""
    table, jobs = dispatcher.table, {task.job for task in rerun}
    have_run = {task.job for task in rerun if task.started}
    numbers = {job.number for job in jobs}
    asking = {
        job: [entry for entry in job.spec.after if parse_id(entry.id)[0] in numbers]
        for job in table.jobs.values()
        if job.spec.after and not job.ended
    }
    for job in jobs:
        # Release 0.1 did not record how a cleaned job ended. A job that has run had passed it.
        asking[job] = [e for e in job.spec.after if job not in have_run or table.state_of(e, job)]
    for job, dependencies in asking.items():
        if dependencies:
            dispatcher.recall(list(job.tasks.values()))
            table.wait_for(job, dependencies)
    return [job for job, dependencies in asking.items() if dependencies]


def outcome(tasks: list[Task], notes: list[str]) -> Outcome:
    """The reply for a request that acted on these tasks."""
    counts = Counter(task.job for task in tasks)
    whole = {job for job, count in counts.items() if count == job.counts.total()}
    ids = dict.fromkeys(str(task.job.number) if task.job in whole else task.id for task in tasks)
    return Outcome(count=len(tasks), ids=tuple(ids), notes=tuple(notes))
