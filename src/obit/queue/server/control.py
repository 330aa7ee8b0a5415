"""Requests that act on unfinished jobs: stop, signal, hold, release and update."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from obit.keeper.protocol import Reply, SignalReply
from obit.model.errors import BadInput
from obit.model.reasons import State
from obit.model.signals import parse_stop_signal, signal_name
from obit.model.spec import JobSpec
from obit.model.stop import NextAction, StopRequest
from obit.model.text import storable
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.dispatch.settings import QueueSettings
from obit.queue.engine import Answer
from obit.queue.replies import Outcome
from obit.queue.requests import Hold, Release, SendSignal, Stop, Update
from obit.queue.server import choose
from obit.queue.server.respecify import changed_specs
from obit.queue.server.submit import outcome
from obit.queue.state.job_table import without_a_run
from obit.queue.state.jobs import LIVE, WAITING, Task

_WHILE_RUNNING = {"time", "priority", "name", "retries"}


def stop(dispatcher: Dispatcher, request: Stop, asker: str) -> Outcome:
    table = dispatcher.table
    if not request.reason.meaning.user_may_give:
        raise BadInput(f"{request.reason} is no reason for a stop")
    waiting_too = {"end": WAITING, "hold": (State.QUEUED,), "requeue": ()}[request.then]
    tasks, notes = choose.to_act_on(table, request.chosen, (*waiting_too, *LIVE))
    message = storable(request.message or f"asked for by {asker}")
    order = StopRequest(reason=request.reason, message=message, then=NextAction(request.then))
    if request.signal is not None:
        order = order.replace(signal=parse_stop_signal(request.signal))
    if request.grace is not None:
        order = order.replace(grace=request.grace)
        for queue in {task.spec.queue or "" for task in tasks}:
            dispatcher.settings.config.check_maxima(queue, JobSpec(grace=request.grace))
    dispatcher.recall(tasks)
    waiting = [task for task in tasks if task.state in WAITING]
    for task in tasks:
        if task.state in LIVE:
            dispatcher.stop(task, order)
        elif request.then == "hold":
            dispatcher.notices.because(task, request.reason, message)
            table.move(task, State.HELD)
    if request.then == "end":
        table.finish(waiting, without_a_run(request.reason, message))
    return outcome(tasks, notes)


def hold(dispatcher: Dispatcher, request: Hold) -> Outcome:
    tasks, notes = choose.to_act_on(dispatcher.table, request.chosen, WAITING)
    dispatcher.recall(tasks)
    running = bool(request.chosen.ids) and any(
        choose.state_of(dispatcher.table, pick) is State.RUNNING
        for pick in choose.named(dispatcher.table, request.chosen.ids)
    )
    notes += [f"job {task.id} is running" for task in tasks if task.state in LIVE]
    tasks = [task for task in tasks if task.state in WAITING]
    for task in tasks:
        dispatcher.table.move(task, State.HELD)
    done = outcome(tasks, notes)
    return done.replace(running=True) if notes and running else done


def release(dispatcher: Dispatcher, request: Release) -> Outcome:
    table = dispatcher.table
    tasks, notes = choose.to_act_on(table, request.chosen, (State.HELD, State.STOPPING))
    tasks = [
        t for t in tasks if t.state is State.HELD or (t.stop and t.stop.then is NextAction.HOLD)
    ]
    for task in tasks:
        if task.stop:
            task.stop = task.stop.replace(then=NextAction.REQUEUE)
            table.touch(task)
        else:
            table.move(task, State.QUEUED)
    for job in {task.job for task in tasks}:
        dispatcher.attempts.failures.released(job)
    return outcome(tasks, notes)


def signal(dispatcher: Dispatcher, request: SendSignal, done: Callable[[Outcome], None]) -> None:
    tasks, notes = choose.to_act_on(dispatcher.table, request.chosen, LIVE)

    def ask(task: Task, answer: Answer) -> None:
        def check(reply: Reply) -> None:
            unheard = f"no process handles {signal_name(request.signal)}, so nothing was sent"
            nobody = isinstance(reply, SignalReply) and not reply.pids
            answer(Reply(error=unheard + "; see --to") if nobody else reply)

        dispatcher.engine_of(task).signal(task.id, request.signal, request.to, check)

    _ask_each(tasks, ask, lambda agreed, refusals: done(outcome(agreed, notes + refusals)))


def update(
    dispatcher: Dispatcher,
    request: Update,
    done: Callable[[Outcome], None],
    again: Callable[[], None],
) -> None:
    """Change tasks' specs. If one is in the middle of another update, `again` is called later."""
    table, changes = dispatcher.table, request.changes
    tasks, notes = choose.to_act_on(table, request.chosen, (*WAITING, State.RUNNING))
    if busy := next((task for task in tasks if task in dispatcher.updating), None):
        dispatcher.updating[busy].append(again)
        return
    dispatcher.recall(tasks)
    if fixed := sorted(set(vars(changes)) - _WHILE_RUNNING):
        if tasks and all(task.state is State.RUNNING for task in tasks):
            what = "the command" if fixed[0] == "steps" else "--" + fixed[0].replace("_", "-")
            raise BadInput(f"{what} of a running job cannot be changed; its --time can")
        notes += [f"job {task.id} is running" for task in tasks if task.state is State.RUNNING]
        tasks = [task for task in tasks if task.state is not State.RUNNING]
    specs = dict(zip(tasks, changed_specs(dispatcher, tasks, changes), strict=True))
    if request.more_time:
        specs = _with_more_time(dispatcher.settings, specs, request.more_time)

    _apply(dispatcher, specs, lambda agreed, refusals: done(outcome(agreed, notes + refusals)))


def _apply(
    dispatcher: Dispatcher,
    specs: dict[Task, JobSpec],
    done: Callable[[list[Task], list[str]], None],
) -> None:
    """Store the new specs, and only then ask the keepers, so that a crash leaves none half made."""
    table, updating = dispatcher.table, dispatcher.updating

    def respecify(task: Task, spec: JobSpec) -> None:
        table.respecify(task, spec)
        dispatcher.attempts.reshape(task)

    running = [task for task in specs if task.state is State.RUNNING]
    before = {task: task.spec for task in running if specs[task].time not in (None, task.spec.time)}
    for task, spec in specs.items():
        respecify(task, spec)
    if before:
        updating.update((task, []) for task in before)
        table.remember("updating", [task.id for task in updating])
        dispatcher.commit()

    def ask(task: Task, answer: Answer) -> None:
        def heard(reply: Reply) -> None:
            if reply.error and table.task(task.id):
                respecify(task, before[task])
            for waiting in updating.pop(task, ()):
                waiting()
            if not updating:
                table.remember("updating", [])
            answer(reply)

        if task in before:
            dispatcher.engine_of(task).update(task.id, task.spec.time or 0, heard)
        else:
            answer(Reply())

    _ask_each(list(specs), ask, done)


def _with_more_time(
    settings: QueueSettings, specs: dict[Task, JobSpec], more: float
) -> dict[Task, JobSpec]:
    longer: dict[int, JobSpec] = {}
    for task, spec in specs.items():
        if spec.time is None:
            raise BadInput(f"job {task.id} has no time limit to add to")
        if id(spec) not in longer:
            longer[id(spec)] = settings.admit(spec.replace(time=spec.time + more))
    return {task: longer[id(spec)] for task, spec in specs.items()}


def _ask_each(
    tasks: list[Task],
    ask: Callable[[Task, Answer], None],
    done: Callable[[list[Task], list[str]], None],
) -> None:
    """Ask them all at once, and go on when the last has answered."""
    errors: dict[Task, str | None] = {}

    def answered(task: Task, reply: Reply) -> None:
        errors[task] = reply.error
        if len(errors) == len(tasks):
            refusals = [f"job {task.id}: {errors[task]}" for task in tasks if errors[task]]
            done([task for task in tasks if not errors[task]], refusals)

    for task in tasks:
        ask(task, partial(answered, task))
    if not tasks:
        done([], [])
