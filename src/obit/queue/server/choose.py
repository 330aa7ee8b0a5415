"""Finds the jobs and tasks that a request means."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from operator import attrgetter

from obit.model.errors import BadInput
from obit.model.placeholders import spelled_out
from obit.model.reasons import UNFINISHED, State
from obit.model.spec import JobSpec
from obit.model.sweep import BETWEEN_VALUES, matches
from obit.queue.config import Config
from obit.queue.protocol import NO_INDEX, distinct_ids, format_id
from obit.queue.requests import Chosen
from obit.queue.server.work import IDS, Work
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import JobEntry, Task
from obit.queue.state.store import LAST

Pick = tuple[JobEntry, int | None]  # a job, and the index of one of its tasks or None for them all


def named(table: JobTable, ids: Sequence[str]) -> list[Pick]:
    """The jobs and tasks with these ids, in order and each once. Raises BadInput."""
    return [_pick(table, *key) for key in distinct_ids(ids)]


def all_named(table: JobTable, ids: Sequence[str]) -> Work[list[Pick]]:
    """As `named`, for any number."""
    found = []
    for key in distinct_ids(ids):
        found.append(_pick(table, *key))
        if len(found) % IDS == 0:
            yield None
    return found


def _pick(table: JobTable, number: int, index: int) -> Pick:
    job = table.job(number)
    if job is None or (index != NO_INDEX and not table.find(job, index)):
        raise BadInput(f"there is no job {format_id(number, index)}; see obit ls")
    return job, None if index == NO_INDEX else index


def unnamed(
    table: JobTable,
    chosen: Chosen,
    states: Sequence[State] = (),
    beyond: int | None = None,
    newest_first: bool = False,
) -> Iterator[Pick]:
    """The jobs past the number `beyond` that may be chosen, with a task in one of `states`."""
    start = beyond if beyond is not None else LAST if newest_first else 0
    wanted = chosen.states or states
    # While the database cannot be written, the states in it are out of date.
    indexed = () if table.trouble else wanted
    jobs = table.jobs_beyond(start, newest_first, indexed, _search_word(chosen))
    return (
        (job, None) for job in jobs if indexed or not wanted or any(map(job.counts.get, wanted))
    )


def picks(
    table: JobTable,
    chosen: Chosen,
    *,
    beyond: int | None = None,
    newest_first: bool = False,
    in_commands: bool = False,
    first: tuple[int, int] = (0, NO_INDEX),
) -> Iterator[Pick]:
    """The chosen jobs and tasks that come after the job numbered `beyond`.

    In the job that `first` names, tasks are sought by their values only from that index on.
    """
    found: Iterator[Pick]
    if chosen.ids:
        given = named(table, chosen.ids)
        if beyond is not None:
            sign = -1 if newest_first else 1
            given = [pick for pick in given if sign * pick[0].number > sign * beyond]
            given.sort(key=lambda pick: (sign * pick[0].number, pick[1] or 0))
        found = iter(given)
    else:
        found = unnamed(table, chosen, (), beyond, newest_first)
    for job, index in found:
        if not is_chosen(job, chosen, in_commands):
            continue
        if chosen.where:
            start = first[1] if job.number == first[0] else NO_INDEX
            for task in tasks_of(table, (job, index), chosen.states, start):
                having = having_values(task, chosen)
                yield from ((job, at) for at in having if at >= start and index in (None, at))
        else:
            yield job, index


def is_chosen(job: JobEntry, chosen: Chosen, in_commands: bool = False) -> bool:
    """By its queue, its name, and the names of its values. Raises BadInput for a named job."""
    if chosen.queue is not None and job.spec.queue != chosen.queue:
        return False
    if chosen.name is not None and not _is_called(job.spec, chosen.name, in_commands):
        return False
    columns = job.spec.columns
    unknown = [name for name in chosen.where if name not in columns]
    if unknown and chosen.ids:
        hint = f"; it has: {', '.join(columns)}" if columns else ", since it is no sweep"
        raise BadInput(f"job {job.number} has no value called {unknown[0]!r}{hint}")
    return not unknown


def _is_called(spec: JobSpec, pattern: str, in_commands: bool) -> bool:
    texts = [spec.title]
    if in_commands and not spec.name and spec.dialect == "command":  # as lists then show it
        texts.append(" ".join(spec.steps[0].argv))
    return any(fnmatchcase(spelled_out(text), pattern) for text in texts)


def having_values(task: Task, chosen: Chosen) -> list[int]:
    """The indices of those in a stretch that have the chosen values."""
    found = list(
        zip(task.indices, (item.split(BETWEEN_VALUES) for item in task.items), strict=False)
    )
    for name, wanted in chosen.where.items():
        at = task.job.spec.columns.index(name)
        fitting = {
            v for v in {values[at] for _, values in found} if any(matches(v, w) for w in wanted)
        }
        found = [(index, values) for index, values in found if values[at] in fitting]
    return [index for index, _ in found]


def _search_word(chosen: Chosen) -> str:
    """A word that the stored spec of every chosen job contains, by which SQLite can filter."""
    text = f"{(chosen.name or '').partition('[')[0]} {chosen.queue or ''}"
    return max(re.findall("[A-Za-z0-9]+", text), key=len, default="")


def tasks_of(
    table: JobTable, pick: Pick, states: Sequence[State] = (), first: int = NO_INDEX
) -> Iterator[Task]:
    """In order: the picked tasks from the index `first` on, or the stretches that have them."""
    job, index = pick
    if index is not None:
        task = table.find(job, index) if index >= first else None
        return iter([task] if task and (not states or task.state in states) else [])
    if states and not (states := [state for state in states if job.counts.get(state)]):
        return iter(())
    held = job.tasks.onward(first)
    if table.unsaved or not states or any(state in UNFINISHED for state in states):
        held = (task for task in held if not states or task.state in states)
    else:
        held = iter(())
    only_stored = [state for state in states if state not in UNFINISHED]
    if states and not only_stored:
        return held
    stored = table.store.tasks(job, first, only_stored)
    if not job.tasks:
        return stored
    stored = (task for task in stored if not job.tasks.find(task.index))
    return heapq.merge(held, stored, key=attrgetter("index"))


def each_task(
    table: JobTable, pick: Pick, states: Sequence[State] = (), first: int = NO_INDEX
) -> Iterator[Task]:
    """As `tasks_of`, but one by one, and only to be read."""
    for found in tasks_of(table, pick, states, first):
        if pick[1] is None:
            yield from found.each(first)
        else:
            yield next(found.each(pick[1]))


def state_of(table: JobTable, pick: Pick) -> State:
    job, index = pick
    return job.state if index is None else next(tasks_of(table, pick)).state


def require_choice(chosen: Chosen) -> None:
    if chosen == Chosen():
        raise BadInput("say which jobs: give their ids, --name, --state, --queue or --all")


def check_queue(table: JobTable, config: Config, queue: str | None) -> None:
    """Raises BadInput for an unknown queue. One that config.toml has lost may still have jobs."""
    if queue and queue not in config.queues and not any(picks(table, Chosen(queue=queue))):
        config.rules(queue)


def id_of(pick: Pick) -> str:
    return format_id(pick[0].number, NO_INDEX if pick[1] is None else pick[1])
