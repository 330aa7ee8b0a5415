"""A job in Slurm's words: the fields that squeue, sacct and scontrol show."""

import os
import time
from collections.abc import Callable, Iterable

from obit.compat.jobs import HOST, Jobs, JobView, clock, group
from obit.compat.options import Given
from obit.formats.batch.values import array
from obit.formats.slurm.ids import number_of, obit_id
from obit.linux.login import user
from obit.model.errors import BadInput
from obit.model.reasons import Kind, State
from obit.model.signals import signal_number
from obit.model.status import Exit
from obit.model.text import printable

# The release whose commands these follow. Programs read it to learn which options they may use.
RELEASE = "22.05.0"
VERSION = f"slurm {RELEASE} (obit)"
CLUSTER = "obit"
NO_SUCH_JOB = "slurm_load_jobs error: Invalid job id specified"
STATES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "FAILED": "F",
    "CANCELLED": "CA",
    "TIMEOUT": "TO",
    "OUT_OF_MEMORY": "OOM",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "SUSPENDED": "S",
    "CONFIGURING": "CF",
    "REQUEUED": "RQ",
    "DEADLINE": "DL",
    "BOOT_FAIL": "BF",
    "RESIZING": "RS",
}

_FILTERS = {
    **dict.fromkeys(("name", "jobname"), "jobname"),
    **dict.fromkeys(("account", "accounts"), "account"),
    **{name: name for name in ("partition", "qos")},
}
_BY_STATE = {
    State.QUEUED: "PENDING",
    State.HELD: "PENDING",
    State.RUNNING: "RUNNING",
    State.STOPPING: "COMPLETING",
    State.SUCCEEDED: "COMPLETED",
    State.LOST: "NODE_FAIL",
}
_BY_OBSTACLE = {
    "none": "None",
    "dependency": "Dependency",
    "array-limit": "JobArrayTaskLimit",
    "reservation": "Priority",
    "begin": "BeginTime",
    "retry-delay": "BeginTime",
}
_BY_REASON: dict[Kind | None, str] = {
    Kind.STOP_REQUESTED: "CANCELLED",
    Kind.DEPENDENCY_FAILED: "CANCELLED",
    Kind.POLICY: "CANCELLED",
    Kind.WALL_TIME_LIMIT: "TIMEOUT",
    Kind.MEMORY_LIMIT: "OUT_OF_MEMORY",
    Kind.PREEMPTED: "PREEMPTED",
}


def find(jobs: Jobs, text: str) -> list[JobView]:
    """`17`, `17_3` or `17_[1-5]`. A step's suffix is dropped."""
    number, bracket, ranges = text.partition(".")[0].partition("_[")
    try:
        id, wanted = obit_id(number), array(ranges) if bracket else None
    except BadInput:
        raise BadInput(f"Invalid job id {text}") from None
    return jobs.find(id) if wanted is None else jobs.within(wanted, jobs.find(id))


def states_named(names: Iterable[str]) -> set[str]:
    known = {short: name for name, short in STATES.items()} | {name: name for name in STATES}
    wanted = set()
    for name in map(str.upper, names):
        if name != "ALL" and name not in known:
            raise BadInput(f"Invalid job state specified: {name}")
        wanted |= set(STATES) if name == "ALL" else {known[name]}
    return wanted


def matches(job: JobView, given: Given) -> bool:
    """By the options that every command has. Every job in the queue is its one user's."""
    users = given.items_of("user")
    return (not users or bool({user(), str(os.geteuid())} & set(users))) and all(
        FIELDS[field](job) in wanted
        for option, field in _FILTERS.items()
        if (wanted := [*given.items_of(option), *given.get(option, ())])
    )


def job_id(job: JobView) -> str:
    return job.id.replace(".", "_")


def state(job: JobView) -> str:
    return _BY_STATE.get(job.state) or _BY_REASON.get(job.row.reason, "FAILED")


def unfinished_states(names: Iterable[str]) -> list[State]:
    """obit's own, for those that Slurm has these names for. With no names, all of them."""
    named = states_named(names) or STATES
    return [state for state, name in _BY_STATE.items() if name in named and not state.ended]


def accounted_state(job: JobView) -> str:
    """The accounts say "running" until a job has ended."""
    return state(job).replace("COMPLETING", "RUNNING")


def reason(job: JobView) -> str:
    if job.state is State.HELD:
        return "JobHeldUser"
    if job.state is State.QUEUED:
        return _BY_OBSTACLE.get(job.row.obstacle or "", "Resources")
    return {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit"}.get(state(job), "None")


def exit_code(exit: Exit) -> str:
    return f"{exit.code or 0}:{signal_number(exit.signal or '') or 0}"


def wait_status(exit: Exit) -> int:
    return (exit.code or 0) << 8 | (signal_number(exit.signal or "") or 0)


def minutes(job: JobView) -> int | None:
    """Its time limit, rounded up."""
    return None if job.row.time is None else -int(-job.row.time // 60)


def span(seconds: float | None, short: bool = False) -> str:
    """`[D-]HH:MM:SS`. The short form has no hours when there are none."""
    if seconds is None:
        return "UNLIMITED"
    days, rest = divmod(max(0, int(seconds)), 86400)
    if days:
        return f"{days}-{clock(rest)}"
    return clock(rest).removeprefix("00:").removeprefix("0") if short else clock(rest)


def moment(unix: float | None, unknown: str = "Unknown") -> str:
    return unknown if unix is None else time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(unix))


def end(job: JobView) -> float | None:
    """When it ended, or for a running job when its time limit falls."""
    limit = job.row.time
    return job.ended or (job.started + limit if job.started and limit else None)


def option(name: str) -> Callable[[JobView], str]:
    return lambda job: printable(job.submission.foreign.get("options", {}).get(name, ""))


def size(amount: int) -> str:
    return f"{amount >> 30}G" if amount and not amount % (1 << 30) else f"{-(-amount >> 20)}M"


def _resources(job: JobView) -> str:
    gpus = f",gres/gpu={job.row.gpus:g}" if job.row.gpus else ""
    return f"cpu={int(job.row.cpus)}{gpus},mem={size(job.row.memory)},node={job.spec.nodes}"


FIELDS: dict[str, Callable[[JobView], object]] = {
    "jobid": job_id,
    "jobidraw": lambda job: number_of(job.number, job.index),
    "arrayjobid": lambda job: job.number,
    "arraytaskid": lambda job: "N/A" if job.index is None else job.index,
    "jobname": lambda job: job.name,
    "partition": lambda job: job.queue("default"),
    "cluster": lambda _: CLUSTER,
    "user": lambda _: user(),
    "uid": lambda _: os.geteuid(),
    "gid": lambda _: os.getegid(),
    "group": lambda _: group(),
    "state": state,
    "statecompact": lambda job: STATES[state(job)],
    "reason": reason,
    "exitcode": lambda job: exit_code(job.exit),
    "nodelist": lambda job: HOST if job.started else "",
    "nnodes": lambda job: job.submission.nodes,
    "ntasks": lambda job: job.spec.tasks,
    "ncpus": lambda job: int(job.row.cpus),
    "cpuspertask": lambda job: option("cpus-per-task")(job) or 1,
    "tres": _resources,
    "reqmem": lambda job: size(job.row.memory),
    "gres": lambda job: f"gres:gpu:{job.row.gpus:g}" if job.row.gpus else "N/A",
    "priority": lambda job: job.row.priority,
    "restarts": lambda job: job.row.attempt - 1,
    "submit": lambda job: moment(job.submitted),
    "start": lambda job: moment(job.started),
    "end": lambda job: moment(job.ended),
    "elapsed": lambda job: span(job.wall),
    "elapsedraw": lambda job: int(job.wall),
    "timelimit": lambda job: span(job.row.time),
    "workdir": lambda job: job.folder,
    "stdin": lambda job: job.path(job.spec.stdin or os.devnull),
    "stdout": lambda job: job.path(job.spec.stdout or os.devnull),
    "stderr": lambda job: job.path(job.spec.stderr or os.devnull),
    "command": lambda job: printable(job.spec.steps[0].name),
    **{name: option(name) for name in ("account", "comment", "dependency", "qos")},
}
