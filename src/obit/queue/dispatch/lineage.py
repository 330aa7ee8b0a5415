"""Jobs that other jobs have submitted.

A workflow's head job holds its room while it waits for the jobs that it submits, so one that does
not fit beside it never starts. Whether it does wait cannot be known: it may submit and end.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from obit.model.errors import BadInput
from obit.model.spec import JobSpec
from obit.queue.dispatch.settings import QueueSettings
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import LIVE, Task, need_of

# The variables that describe one task of an array, or one attempt, by how their names begin.
_OF_ONE_TASK = ("OBIT_ITEM", "OBIT_VALUE_", "SLURM_ARRAY_", "SLURM_RESTART_COUNT", "PBS_ARRAY")


def inherited(environ: dict[str, str], spec: JobSpec) -> dict[str, str]:
    """The submitter's variables, less those of the submitting task that the job does not name."""
    if "OBIT_JOB_ID" not in environ:
        return environ
    named = spec.keep_env or ()
    return {k: v for k, v in environ.items() if k in named or not k.startswith(_OF_ONE_TASK)}


def submitting_task(table: JobTable, home: str, environ: Mapping[str, str]) -> Task | None:
    """The running task of this queue from within which a submission comes."""
    try:
        task = table.task(environ.get("OBIT_JOB_ID", ""))
    except BadInput:  # the variable is no id
        return None
    return task if task and task.state in LIVE and environ.get("OBIT_HOME") == home else None


def heads(table: JobTable, spec: JobSpec) -> list[Task]:
    """The running task that submitted the job, the one that submitted that, and so on.

    One that the job depends on will have ended first, and is left out.
    """
    found, id, awaited = [], spec.submitted_by, {entry.id for entry in spec.after}
    while id and (task := table.task(id)) and task.state in LIVE:
        if not awaited & {task.id, str(task.job.number)}:
            found.append(task)
        id = task.spec.submitted_by
    return found


def blockage(settings: QueueSettings, spec: JobSpec, above: Sequence[Task]) -> str | None:
    """Words for why the job cannot start for as long as the tasks `above` it run."""
    firm = [task for task in above if not task.spec.preemptible]
    if not firm or not settings.knows_capacity:
        return None
    need, room, held = need_of(spec), settings.capacity, [need_of(task.spec) for task in firm]
    rules = settings.config.queues.get(spec.queue or "")
    slots = rules.slots if rules else None
    short = {
        "CPUs": need.cpus and need.cpus + sum(each.cpus for each in held) > room.cpus,
        "memory": need.memory and need.memory + sum(each.memory for each in held) > room.memory,
        "GPUs": need.gpus and need.gpus + sum(each.gpus for each in held) > sum(room.gpus),
        "a slot": slots and sum(task.spec.queue == spec.queue for task in firm) >= slots,
    }
    for name, count in need.counted:
        taken = sum(task.spec.resources.get(name, 0) for task in firm)
        short[name] = count + taken > room.counted.get(name, 0)
    if what := next((name for name, lacking in short.items() if lacking), None):
        return f"cannot get {what} until job {firm[0].id}, which submitted it, has ended"
    return None
