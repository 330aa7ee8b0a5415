"""Jobs and tasks as rows of the queue's database.

Users' text is stored inside ASCII JSON, since SQLite's TEXT cannot hold bytes that are not UTF-8.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from obit.model.reasons import Kind, State
from obit.model.spec import JobSpec
from obit.model.stop import StopRequest
from obit.queue.state.jobs import JobEntry, Task
from obit.wire import codec

_LONGEST_SHARED = 4000  # characters of a spec that is worth keeping for the next like it
JOB_COLUMNS = (
    "number, context, submitted, is_array, at_once, waits_for, counts, ended, sample, spec"
)
TASK_COLUMNS = (
    "idx, count, step, state, reason, attempt, retries_used, not_before, started, gpus, stop, item,"
    " spec, report"
)
EARLIER_COLUMNS = "job, idx, count, step, attempt, report"
_state_of, _reason_of = lru_cache(State.read), lru_cache(Kind.read)


def insertion(table: str, columns: str, on_conflict: str = "REPLACE") -> str:
    marks = ", ".join("?" for _ in columns.split(","))
    return f"INSERT OR {on_conflict} INTO {table} ({columns}) VALUES ({marks})"


def job_row(job: JobEntry) -> tuple[object, ...]:
    fixed = job.number, job.context, job.submitted, job.is_array, job.at_once
    return *fixed, *changeable(job), codec.dumps(job.spec)


def job_from_row(*row: Any) -> JobEntry:
    number, context, submitted, is_array, at_once, waits_for, counts, ended, sample, spec = row
    after = JobSpec.from_data({"after": codec.loads(waits_for)}).after if waits_for != "[]" else ()
    return JobEntry(
        number,
        _shared_spec(spec) if len(spec) < _LONGEST_SHARED else _spec(spec),
        context,
        submitted,
        bool(is_array),
        at_once,
        dict.fromkeys(after),
        Counter(codec.loads(counts)),
        ended,
        sample,
    )


def task_rows(tasks: Iterable[Task]) -> Iterator[tuple[object, ...]]:
    """For each, its job's number and then TASK_COLUMNS."""
    spec, spec_text = None, None
    for task in tasks:
        if task.own_spec is not spec:
            spec, spec_text = task.own_spec, _json(task.own_spec)
        yield (
            *(task.job.number, task.index, task.count, task.step),
            *(str(task.state), task.reason and str(task.reason), task.attempt, task.retries_used),
            *(task.not_before, task.started, _json(task.gpus or None), _json(task.stop)),
            _json(task.item if task.count == 1 else task.items or None),
            *(spec_text, task.report),
        )


def task_from_row(job: JobEntry, specs: dict[str, JobSpec], row: Sequence[Any]) -> Task:
    """`specs` caches specs by their text, so that tasks with the same one share an object."""
    index, count, step, state, reason, attempt, retries, due, began, gpus, stop, item, spec, end = (
        row
    )
    if spec and spec not in specs:
        specs[spec] = _spec(spec)
    return Task(
        job,
        index,
        _state_of(state),
        reason and _reason_of(reason),
        attempt,
        specs.get(spec),
        () if not item else tuple(codec.loads(item)) if count > 1 else (codec.loads(item),),
        retries,
        due,
        began,
        tuple(codec.loads(gpus)) if gpus else (),
        stop and StopRequest.from_data(codec.loads(stop)),
        end,
        count,
        step,
    )


def _spec(text: str) -> JobSpec:
    spec = JobSpec.from_data(codec.loads(text))
    if not spec.steps[0].argv:
        raise ValueError("it has no command")
    return spec


_shared_spec = lru_cache(maxsize=64)(_spec)  # a loop of submissions gives many jobs one spec


def changeable(job: JobEntry) -> tuple[object, ...]:
    waits_for = codec.dumps(list(job.waits_for)) if job.waits_for else "[]"
    counts = codec.dumps({state: n for state, n in job.counts.items() if n})
    return waits_for, counts, job.ended, job.sample


def _json(value: object) -> str | None:
    return None if value is None else codec.dumps(value)
