"""What Slurm runs as a job's script. Stored scripts name this module, so it keeps its name."""

from __future__ import annotations

import os
import sys
from functools import partial

from obit.engines.slurm import spool
from obit.engines.slurm.allocation import Allocation
from obit.engines.slurm.commands import Refused, call, is_look_alike, is_of_a_job, set_by_site
from obit.engines.slurm.node_runner import exit_with, keep, slurms_variables
from obit.engines.slurm.spread import SPREAD, lead
from obit.formats.batch.commands import SYSTEMS
from obit.linux.environ import environment
from obit.model.assignment import Assignment
from obit.model.spec import JobSpec
from obit.queue.dispatch import gpu_variables

# Slurm's array may be only a part of the job's, and was submitted from another folder.
_TRUER_FROM_OBIT = ("SLURM_ARRAY_TASK_", "SLURM_SUBMIT_DIR", "SLURM_EXPORT_ENV")
_LAUNCHERS = ("srun", "mpiexec", "mpirun", "obit")


def main() -> None:
    exit_with(_run)


def _run() -> int:
    folder, delay = sys.argv[1], float(sys.argv[2])
    batch = spool.await_document(spool.Assignments, folder + "/batch.json", delay)
    place = os.environ.get("SLURM_ARRAY_TASK_ID", "0")
    job = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ["SLURM_JOB_ID"]
    stem = f"{folder}/{place}"
    restarts = os.environ.get("SLURM_RESTART_COUNT", "0")
    if not spool.claim(stem, f"{job}:{restarts}:{os.urandom(4).hex()}"):
        return 0  # it was recalled, or has run already
    assignment = _here(Assignment.from_data(batch.common | batch.own[place]), stem)
    leader = partial(lead, assignment) if _runs_on_each_node(assignment.spec) else None
    return keep(assignment, stem + ".journal", stem, Allocation(told=True), leader)


def _here(assignment: Assignment, stem: str) -> Assignment:
    """With the real Slurm's variables and commands in place of obit's look-alikes."""
    spec = assignment.spec
    stale = gpu_variables.NAMES
    environ = {k: v for k, v in assignment.environ.items() if not is_of_a_job(k) and k not in stale}
    given = (
        set_by_site(environment())
        | slurms_variables()
        | {"SLURM_SUBMIT_DIR": assignment.folder or "/"}
    )
    given.pop("SLURM_RESTART_COUNT", None)  # the spec's counts obit's attempts
    if "TMPDIR" in environ and given.get("TMPDIR") == "/tmp":  # that is only Slurm's default
        del given["TMPDIR"]
    if int(given.get("SLURM_JOB_NUM_NODES", 1)) > 1:
        given[SPREAD] = stem
        spec = _with_node_file(spec) if spec.dialect == "pbs" else spec
    env = spec.env
    if spec.dialect == "slurm":
        env = {
            name: value
            for name, value in env.items()
            if name.startswith(_TRUER_FROM_OBIT) or not (is_of_a_job(name) or "HYDRA_" in name)
        }
        if "PATH" in environ:
            folders = environ["PATH"].split(":")
            environ["PATH"] = ":".join(f for f in folders if not is_look_alike(f + "/sbatch"))
    spec = spec.replace(
        env=given | env,
        commands=tuple(name for name in spec.commands if name not in SYSTEMS["slurm"]),
        spare_commands=tuple(name for name in spec.spare_commands if name not in SYSTEMS["slurm"]),
    )
    return assignment.replace(spec=spec, environ=environ)


def _runs_on_each_node(spec: JobSpec) -> bool:
    """True for a plain command on several nodes. A script or a launcher starts its own ranks."""
    program = os.path.basename(spec.steps[0].argv[0]).partition(".")[0]
    return spec.dialect == "command" and spec.nodes > 1 and program not in _LAUNCHERS


def _with_node_file(spec: JobSpec) -> JobSpec:
    try:
        hosts = call("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    except Refused:  # PBS_NODEFILE then names only this node, which is the job's too
        return spec
    lines = (hosts[task * len(hosts) // spec.tasks] + "\n" for task in range(spec.tasks))
    return spec.replace(files=spec.files | {"nodes": "".join(lines)})
