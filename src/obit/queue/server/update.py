"""The request that changes the settings of unfinished jobs."""

from __future__ import annotations

from obit.keeper.protocol import Reply
from obit.model.errors import BadInput
from obit.model.reasons import State
from obit.model.spec import JobSpec
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.engine import Answer
from obit.queue.replies import Outcome
from obit.queue.requests import Update
from obit.queue.server.control import ask_each
from obit.queue.server.respecify import changed_specs
from obit.queue.server.selection import Selection, Tally
from obit.queue.server.work import Work
from obit.queue.state.jobs import WAITING, Task

_WHILE_RUNNING = {"time", "priority", "name", "retries"}


def update(dispatcher: Dispatcher, request: Update) -> Work[Outcome]:
    selection = Selection(dispatcher.table, request.chosen, (*WAITING, State.RUNNING))
    fixed = sorted(set(vars(request.changes)) - _WHILE_RUNNING)
    tally, states, running = Tally(), set[State](), list[Task]()

    def check(tasks: list[Task]) -> None:
        dispatcher.recall(tasks)
        states.update(task.state for task in tasks)
        _new_specs(dispatcher, [t for t in tasks if t.state in WAITING or not fixed], request)

    def act(tasks: list[Task]) -> None:
        dispatcher.recall(tasks)
        running.extend(task for task in tasks if task.state is State.RUNNING)
        tally.add(waiting := [task for task in tasks if task.state in WAITING])
        for task, spec in _new_specs(dispatcher, waiting, request).items():
            _respecify(dispatcher, task, spec)

    with dispatcher.starting_nothing():
        yield from selection.each(check)
        if fixed and states == {State.RUNNING}:
            what = "the command" if fixed[0] == "steps" else "--" + fixed[0].replace("_", "-")
            raise BadInput(f"{what} of a running job cannot be changed; its --time can")
        yield from selection.each(act)
    if fixed:
        return tally.outcome([*selection.notes, *(f"job {t.id} is running" for t in running)])
    refusals = yield from _update_running(dispatcher, running, request, tally)
    return tally.outcome(selection.notes + refusals)


def _update_running(
    dispatcher: Dispatcher, tasks: list[Task], request: Update, tally: Tally
) -> Work[list[str]]:
    """Store the new specs, and only then ask the keepers, so that a crash leaves none half made."""
    table, updating = dispatcher.table, dispatcher.updating
    while busy := next((task for task in tasks if task in updating), None):
        yield updating[busy].append
    tasks = [table.task(task.id) or task for task in tasks]
    late = [task for task in tasks if task.state not in (*WAITING, State.RUNNING)]
    specs = _new_specs(dispatcher, [task for task in tasks if task not in late], request)
    before = {
        task: task.spec
        for task, spec in specs.items()
        if task.state is State.RUNNING and spec.time not in (None, task.spec.time)
    }
    for task, spec in specs.items():
        _respecify(dispatcher, task, spec)
    if before:
        updating.update((task, []) for task in before)
        table.remember("updating", [task.id for task in updating])
        dispatcher.commit()

    def ask(task: Task, answer: Answer) -> None:
        def heard(reply: Reply) -> None:
            if reply.error and table.task(task.id) is task:
                _respecify(dispatcher, task, before[task])
            for waiting in updating.pop(task, ()):
                waiting()
            if not updating:
                table.remember("updating", [])
            answer(reply)

        if task in before:
            dispatcher.engine_of(task).update(task.id, task.spec.time or 0, heard)
        else:
            answer(Reply())

    refusals = yield from ask_each(list(specs), ask, tally)
    return [*(f"job {task.id} is {task.state}" for task in late), *refusals]


def _respecify(dispatcher: Dispatcher, task: Task, spec: JobSpec) -> None:
    dispatcher.table.respecify(task, spec)
    dispatcher.attempts.reshape(task)


def _new_specs(dispatcher: Dispatcher, tasks: list[Task], request: Update) -> dict[Task, JobSpec]:
    specs = dict(zip(tasks, changed_specs(dispatcher, tasks, request.changes), strict=True))
    if not request.more_time:
        return specs
    longer: dict[int, JobSpec] = {}
    for task, spec in specs.items():
        if spec.time is None:
            raise BadInput(f"job {task.id} has no time limit to add to")
        if id(spec) not in longer:
            longer[id(spec)] = dispatcher.settings.admit(
                spec.replace(time=spec.time + request.more_time)
            )
    return {task: longer[id(spec)] for task, spec in specs.items()}
