"""--json, in the form of Slurm 22.05: OpenAPI v0.0.38, and dbv0.0.38 for sacct.

Keys for what obit has no notion of are left out.
"""

import json
import os
import signal
from collections.abc import Iterable

from obit.compat.jobs import HOST, JobView
from obit.compat.machine import Machine
from obit.compat.slurm import fields, nodes
from obit.compat.slurm.fields import FIELDS, RELEASE
from obit.compat.slurm.steps import StepUsage, steps_of
from obit.model.signals import signal_number
from obit.model.status import Exit

Object = dict[str, object]

_QUEUED_AS = {
    **{name: name for name in ("account", "cluster", "command", "comment", "dependency")},
    **{name: name for name in ("partition", "priority", "qos")},
    "batch_host": "nodelist",
    "cpus": "ncpus",
    "current_working_directory": "workdir",
    "group_id": "gid",
    "group_name": "group",
    "job_id": "jobidraw",
    "job_state": "state",
    "name": "jobname",
    "node_count": "nnodes",
    "nodes": "nodelist",
    "restart_cnt": "restarts",
    "standard_error": "stderr",
    "standard_input": "stdin",
    "standard_output": "stdout",
    "state_reason": "reason",
    "tasks": "ntasks",
    "tres_req_str": "tres",
    "user_id": "uid",
    "user_name": "user",
}
# What the job asked for, though it means nothing on one machine.
_ASKED_AS = {
    **{name: name for name in ("licenses", "wckey")},
    "excluded_nodes": "exclude",
    "features": "constraint",
    "required_nodes": "nodelist",
    "resv_name": "reservation",
}
_ACCOUNTED_AS = {
    **{name: name for name in ("account", "cluster", "group", "partition", "priority")},
    **{name: name for name in ("qos", "user")},
    "allocation_nodes": "nnodes",
    "job_id": "jobidraw",
    "name": "jobname",
    "working_directory": "workdir",
}
_TRES_IDS = {"cpu": 1, "mem": 2, "node": 4, "gres": 1001}


def _print(plugin: str, key: str, entries: Iterable[Object]) -> None:
    version = dict(zip(("major", "minor", "micro"), map(int, RELEASE.split(".")), strict=True))
    meta = {
        "plugin": {"type": f"openapi/{plugin}", "name": f"Slurm OpenAPI {plugin}"},
        "Slurm": {"version": version, "release": RELEASE},
    }
    print(json.dumps({"meta": meta, "errors": [], key: list(entries)}, indent=2))


def print_queue(jobs: Iterable[JobView]) -> None:
    _print("v0.0.38", "jobs", map(_queued, jobs))


def print_accounts(jobs: Iterable[JobView], with_steps: bool) -> None:
    _print("dbv0.0.38", "jobs", (_accounted(job, with_steps) for job in jobs))


def print_nodes(machine: Machine) -> None:
    system = os.uname()
    node: Object = {
        **dict.fromkeys(("name", "hostname", "address"), HOST),
        **dict.fromkeys(("boards", "cores", "threads", "weight"), 1),
        **dict.fromkeys(("cpus", "sockets"), machine.cpus),
        **dict.fromkeys(("features", "active_features"), ""),
        "architecture": system.machine,
        "operating_system": f"{system.sysname} {system.release}",
        "alloc_cpus": machine.busy_cpus,
        "idle_cpus": machine.idle_cpus,
        "cpu_load": round(100 * float(nodes.load())),
        "real_memory": machine.capacity.memory >> 20,
        "alloc_memory": machine.reserved.memory >> 20,
        "free_memory": nodes.free_memory(),
        "gres": nodes.gres(machine.gpus) if machine.gpus else "",
        "gres_used": f"gpu:{machine.reserved.gpus:g}" if machine.gpus else "",
        "partitions": [partition.name for partition in machine.partitions],
        "state": nodes.state(machine),
        "state_flags": ["DRAIN"] * machine.paused,
        "reason": "paused" * machine.paused,
        "tres": nodes.tres(machine.capacity),
        "tres_used": nodes.tres(machine.reserved) or None,
        "slurmd_version": RELEASE,
    }
    _print("v0.0.38", "nodes", [node])


def _queued(job: JobView) -> Object:
    values: Object = {key: FIELDS[name](job) for key, name in _QUEUED_AS.items()}
    values |= {key: fields.option(name)(job) for key, name in _ASKED_AS.items()}
    return values | {
        "array_job_id": 0 if job.index is None else job.number,
        "array_task_id": job.index,
        "array_task_string": "",  # each pending task has an entry of its own
        "batch_flag": job.spec.owner is None,
        "cpus_per_task": int(fields.option("cpus-per-task")(job) or 1),
        **dict.fromkeys(("exit_code", "derived_exit_code"), fields.wait_status(job.exit)),
        "memory_per_node": (job.row.memory >> 20) // job.spec.nodes,
        "requeue": job.spec.foreign.get("requeue", True),
        "submit_time": job.submitted,
        "eligible_time": job.submitted,
        "start_time": job.started or 0,
        "end_time": int(fields.end(job) or 0),
        "time_limit": fields.minutes(job),
        "tres_per_node": FIELDS["gres"](job) if job.row.gpus else "",
        "tres_alloc_str": FIELDS["tres"](job) if job.started else "",
    }


def _accounted(job: JobView, with_steps: bool) -> Object:
    values: Object = {key: FIELDS[name](job) for key, name in _ACCOUNTED_AS.items()}
    cpus, memory = int(job.row.cpus), job.row.memory >> 20
    tres = _tres(cpu=cpus, mem=memory, node=job.spec.nodes, gres=int(job.row.gpus))
    times = {"submission": job.submitted, "eligible": job.submitted, "limit": fields.minutes(job)}
    cpu = job.report.usage.cpu or 0
    return values | {
        "array": {"job_id": 0 if job.index is None else job.number, "task_id": job.index},
        "comment": {"job": FIELDS["comment"](job) or None},
        "exit_code": _exit(job.exit),
        "derived_exit_code": _exit(job.exit),
        "nodes": FIELDS["nodelist"](job) or "None assigned",
        "required": {"CPUs": cpus, "memory": memory},
        "state": {"current": fields.accounted_state(job), "reason": fields.reason(job)},
        "steps": [_step(job, step) for step in steps_of(job)] if with_steps else [],
        "time": {**times, **_times(job.started, job.ended, job.wall, cpu)},
        "tres": {"requested": tres, "allocated": tres if job.started else []},
    }


def _step(job: JobView, step: StepUsage) -> Object:
    """As in Slurm, what a step used is under `requested`, and its memory is in bytes."""
    peaks = step.peaks or (0,)
    memory = {"max": max(peaks), "min": min(peaks), "total": sum(peaks)}
    memory["average"] = sum(peaks) // len(peaks)
    id = int(step.id) if step.id.isdigit() else step.id
    return {
        "step": {"job_id": FIELDS["jobidraw"](job), "id": id, "name": step.name},
        "state": step.state,
        "exit_code": _exit(step.exit),
        "nodes": {"count": 1, "range": HOST, "list": [HOST]},
        "tasks": {"count": step.tasks},
        "time": _times(step.start, step.end, step.elapsed, step.cpu),
        "tres": {
            "allocated": _tres(cpu=step.cpus, node=1),
            "requested": {key: _tres(mem=amount) for key, amount in memory.items()},
        },
    }


def _times(start: float | None, end: float | None, elapsed: float, cpu: float | None) -> Object:
    times: Object = {"start": int(start or 0), "end": int(end or 0), "elapsed": int(elapsed)}
    if cpu is not None:
        times["total"] = {"seconds": int(cpu), "microseconds": int(cpu % 1 * 1e6)}
    return times | {"suspended": 0}


def _tres(**counts: int) -> list[Object]:
    return [
        {"type": kind, "name": "gpu" if kind == "gres" else None, "id": _TRES_IDS[kind], "count": n}
        for kind, n in counts.items()
        if n
    ]


def _exit(exit: Exit) -> Object:
    if number := signal_number(exit.signal or ""):
        named = {"signal_id": number, "name": signal.strsignal(number)}
        return {"status": "SIGNALED", "return_code": None, "signal": named}
    status = "PENDING" if exit.code is None else "ERROR" if exit.code else "SUCCESS"
    return {"status": status, "return_code": exit.code or 0}
