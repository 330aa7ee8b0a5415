"""The new specs that `update` and `rerun` give to tasks."""

from __future__ import annotations

from obit.model.errors import BadInput
from obit.model.spec import JobSpec, command_job
from obit.queue.dispatch import gpu_bounds
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.items import SHELL_LINE, with_item
from obit.queue.server.checks import check_command, check_size
from obit.queue.state.jobs import Task
from obit.queue.sweeps.template import check_no_code, with_values


def changed_specs(dispatcher: Dispatcher, tasks: list[Task], changes: JobSpec) -> list[JobSpec]:
    """Each task's spec with `changes`, or a refusal. Tasks that shared a spec still do."""
    for name in ("array", "after", "queue", "columns", "snapshot", "frozen"):
        if changes.given(name):
            raise BadInput(f"a job's {name} cannot be changed; submit a new job")
    if changes.given("steps"):
        check_command(changes)
    settings, store = dispatcher.settings, dispatcher.table.store
    sharing: dict[int, list[Task]] = {}
    for task in tasks:
        sharing.setdefault(id(task.spec), []).append(task)
    changed = {key: settings.admit(_changed(group, changes)) for key, group in sharing.items()}
    for key, job in {(id(task.spec), task.job) for task in tasks}:
        check_size(changed[key], job.counts.total(), job.at_once)
        if changes.gpus:
            gpu_bounds.admit(settings, changed[key], store.context(job.context))
    return [changed[id(task.spec)] for task in tasks]


def _changed(tasks: list[Task], changes: JobSpec) -> JobSpec:
    """The tasks have one spec. A new command is read as that of `obit submit` was."""
    task, spec = tasks[0], tasks[0].spec
    if spec.columns:
        changes = with_values(changes, spec.columns)
    if not changes.steps:
        return changes.over(spec)
    if len(spec.own_steps) > 1 or len(changes.steps) > 1:
        raise BadInput(f"job {task.id} has several steps, so no one command; submit a new job")
    (old,) = spec.own_steps
    if task.item is not None and not spec.columns:
        was_appended = spec.dialect == "command" and task.job.spec.steps[0].argv != SHELL_LINE
        changes = with_item(changes, appended=was_appended)
    new = old.replace(argv=changes.steps[0].argv)
    if old.name == command_job(old.argv).title:
        new = new.replace(name=changes.steps[0].name)
    steps = [new if step is old else step for step in spec.steps]
    spec = changes.replace(steps=steps, scripts={}).over(spec)
    check_no_code(spec, (item for each in tasks for item in each.items))
    return spec
