"""Which run a client's tasks belong to, and what they are started with."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from obit.keeper.protocol import SOCKET_VARIABLE, Surroundings, usable_text
from obit.keeper.steps.run import Run
from obit.linux import process_settings, procfs
from obit.linux.spawn import SpawnPlan
from obit.model.errors import BadInput, ObitError
from obit.model.process import Identity


def run_of(pid: int, step: str | None, runs: Mapping[str, Run]) -> tuple[Run, Identity | None]:
    """The run that a client descends from or names, and the client, if it is one of the job's."""
    process = procfs.read(pid)
    above = set(procfs.ancestors(pid)) if process else set()
    client = process.identity if process and os.getpid() in above else None
    for run in runs.values():
        if run.reaper.pid in above:
            return run, client
    if step in runs or (step is None and len(runs) == 1):
        return runs[step or next(iter(runs))], client
    if not runs:
        raise ObitError("no step of the job is running")
    raise BadInput(f"step: name the one that the task belongs to, of {', '.join(runs)}")


def plan_for(
    asked: Surroundings, client: Identity | None, base: SpawnPlan, job_folder: str | None
) -> SpawnPlan:
    """What a task has beyond `base`, the job's plan: the settings of its client, among others."""
    env = environment_changes(asked, base.env) | {SOCKET_VARIABLE: base.env[SOCKET_VARIABLE]}
    plan = process_settings.differences(client[0]) if client else SpawnPlan()
    if base.group != "ours":
        # Linux can share CPUs out by session (autogroup), and ranks that spin would then starve
        # their keeper. Niceness counts only within a session, so a nice job keeps to one.
        is_nice = (os.nice(0) if plan.nice is None else plan.nice) > 0
        plan = plan.replace(group="leads" if is_nice else "session")
    folder = asked.folder or job_folder
    folder = None if process_settings.is_our_folder(folder) else folder
    return plan.replace(env_changes=env, folder=folder)


def environment_changes(asked: Surroundings, inherited: dict[str, str]) -> dict[str, str | None]:
    changes = {name: value for name, value in asked.env.items() if inherited.get(name, 0) != value}
    for name, value in changes.items():
        if not name or "=" in usable_text(name):
            raise BadInput(f"env: {name!r} cannot be the name of a variable")
        usable_text(value or "")
    if asked.clear_env:
        changes |= dict.fromkeys(inherited.keys() - asked.env.keys())
    return changes


def descriptors(targets: Sequence[int], received: list[int]) -> dict[int, int]:
    """Takes `received`, by the numbers that the task gets. 0, 1 and 2 are otherwise /dev/null."""
    if not len(targets) == len(set(targets)) == len(received):
        raise BadInput(f"targets: give one number for each descriptor; {len(received)} arrived")
    fds = dict(zip(targets, received, strict=True))
    if missing := {0, 1, 2} - fds.keys():
        try:
            fds |= dict.fromkeys(missing, os.open(os.devnull, os.O_RDWR))
        except OSError as error:  # the keeper is out of descriptors
            raise ObitError(f"cannot start a task: {error.strerror}") from None
    received.clear()
    return fds
