"""Finds the jobs and tasks that a request means."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from obit.model.errors import BadInput
from obit.model.placeholders import spelled_out
from obit.model.reasons import State
from obit.model.spec import JobSpec
from obit.model.sweep import matches
from obit.queue.config import Config
from obit.queue.protocol import NO_INDEX, distinct_ids, format_id
from obit.queue.requests import Chosen
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import ENDED, JobEntry, Task
from obit.queue.state.store import LAST

Pick = tuple[JobEntry, int | None]  # a job, and the index of one of its tasks or None for them all


def named(table: JobTable, ids: Sequence[str]) -> list[Pick]:
    """The jobs and tasks with these ids, in order and each once. Raises BadInput."""
    keys = distinct_ids(ids)
    jobs = {number: table.job(number) for number in {number for number, _ in keys}}
    picks: list[Pick] = []
    for number, index in keys:
        job = jobs[number]
        if job is None or (index != NO_INDEX and not any(tasks_of(table, (job, index)))):
            raise BadInput(f"there is no job {format_id(number, index)}; see obit ls")
        picks.append((job, None if index == NO_INDEX else index))
    return picks


def picks(
    table: JobTable,
    chosen: Chosen,
    states: Sequence[State] = (),
    *,
    beyond: int | None = None,
    newest_first: bool = False,
    in_commands: bool = False,
) -> Iterator[Pick]:
    """The chosen jobs and tasks that come after the job numbered `beyond`.

    If no ids were given, only jobs that have a task in one of `states`.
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
        start = beyond if beyond is not None else LAST if newest_first else 0
        wanted = chosen.states or states
        # While the database cannot be written, the states in it are out of date.
        indexed = () if table.trouble else wanted
        stored = table.store.jobs_beyond(start, newest_first, indexed, _search_word(chosen))
        jobs = (table.jobs.get(j.number, j) for j in stored if j.number not in table.forgotten)
        found = ((j, None) for j in jobs if indexed or not wanted or any(map(j.counts.get, wanted)))
    for job, index in found:
        if (chosen.queue is None or job.spec.queue == chosen.queue) and (
            chosen.name is None or _is_called(job.spec, chosen.name, in_commands)
        ):
            yield from _having(table, (job, index), chosen) if chosen.where else [(job, index)]


def _is_called(spec: JobSpec, pattern: str, in_commands: bool) -> bool:
    texts = [spec.title]
    if in_commands and not spec.name and spec.dialect == "command":  # as lists then show it
        texts.append(" ".join(spec.steps[0].argv))
    return any(fnmatchcase(spelled_out(text), pattern) for text in texts)


def _having(table: JobTable, pick: Pick, chosen: Chosen) -> Iterator[Pick]:
    """The picked tasks that have the chosen values."""
    job, columns = pick[0], pick[0].spec.columns
    if unknown := [name for name in chosen.where if name not in columns]:
        if chosen.ids:
            hint = f"; it has: {', '.join(columns)}" if columns else ", since it is no sweep"
            raise BadInput(f"job {job.number} has no value called {unknown[0]!r}{hint}")
        return
    for task in tasks_of(table, pick, chosen.states):
        values = task.values
        if all(any(matches(values[k], v) for v in wanted) for k, wanted in chosen.where.items()):
            yield job, task.index


def _search_word(chosen: Chosen) -> str:
    """A word that the stored spec of every chosen job contains, by which SQLite can filter."""
    text = f"{(chosen.name or '').partition('[')[0]} {chosen.queue or ''}"
    return max(re.findall("[A-Za-z0-9]+", text), key=len, default="")


def tasks_of(
    table: JobTable, pick: Pick, states: Sequence[State] = (), first: int = NO_INDEX
) -> Iterator[Task]:
    job, index = pick
    if index is not None and index in job.tasks:
        found = iter([job.tasks[index]] if index >= first else [])
    elif index is None and states and not set(states) & set(ENDED) and first == NO_INDEX:
        found = iter(list(job.tasks.values()))
    else:
        span = (first, LAST) if index is None else (max(first, index), index)
        stored = table.store.tasks(job, *span, () if table.trouble else states)
        found = (job.tasks.get(task.index, task) for task in stored)
    return (task for task in found if not states or task.state in states)


def to_act_on(
    table: JobTable, chosen: Chosen, states: Sequence[State]
) -> tuple[list[Task], list[str]]:
    """The chosen tasks that are in one of `states`, and a note on each id that had none."""
    require_choice(chosen)
    wanted = [state for state in states if not chosen.states or state in chosen.states]
    tasks: list[Task] = []
    notes = []
    for pick in list(picks(table, chosen, states)):
        found = list(tasks_of(table, pick, wanted)) if wanted else []
        tasks += found
        if chosen.ids and not found and not chosen.where:
            state = state_of(table, pick)
            words = f"has already ended ({state})" if state in ENDED else f"is {state}"
            notes.append(f"job {id_of(pick)} {words}")
    return tasks, notes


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
