"""Requests that act on unfinished jobs: stop, signal, hold and release."""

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
from obit.queue.engine import Answer
from obit.queue.replies import Outcome
from obit.queue.requests import Hold, Release, SendSignal, Stop
from obit.queue.server.selection import Selection, Tally
from obit.queue.server.work import Work, review
from obit.queue.state.dependents import Link
from obit.queue.state.jobs import LIVE, WAITING, Task
from obit.queue.state.reports import without_a_run


def stop(dispatcher: Dispatcher, request: Stop, asker: str) -> Work[Outcome]:
    table = dispatcher.table
    if not request.reason.meaning.user_may_give:
        raise BadInput(f"{request.reason} is no reason for a stop")
    waiting_too = {"end": WAITING, "hold": (State.QUEUED,), "requeue": ()}[request.then]
    selection = Selection(table, request.chosen, (*waiting_too, *LIVE))
    message = storable(request.message or f"asked for by {asker}")
    order = StopRequest(reason=request.reason, message=message, then=NextAction(request.then))
    if request.signal is not None:
        order = order.replace(signal=parse_stop_signal(request.signal))
    if request.grace is not None:
        order = order.replace(grace=request.grace)
    tally, links = Tally(), list[Link]()

    def check(tasks: list[Task]) -> None:
        for queue in {task.spec.queue or "" for task in tasks}:
            dispatcher.settings.config.check_maxima(queue, JobSpec(grace=order.grace or 0))

    def act(tasks: list[Task]) -> None:
        dispatcher.recall(tasks)
        tally.add(tasks)
        waiting = [task for task in tasks if task.state in WAITING]
        for task in tasks:
            if task.state in LIVE:
                dispatcher.stop(task, order)
            elif request.then == "hold":
                dispatcher.notices.because(task, request.reason, message)
                table.move(task, State.HELD)
        if request.then == "end" and waiting:
            links.extend(table.end(waiting, without_a_run(request.reason, message)))

    with dispatcher.starting_nothing():
        if request.grace is not None:
            yield from selection.each(check)
        yield from selection.each(act)
        yield from review(table, links)  # only now, so that a chosen job is stopped, not failed
    return tally.outcome(selection.notes)


def hold(dispatcher: Dispatcher, request: Hold) -> Work[Outcome]:
    table, tally, begun = dispatcher.table, Tally(), list[str]()
    selection = Selection(table, request.chosen, WAITING)

    def act(tasks: list[Task]) -> None:
        dispatcher.recall(tasks)
        begun.extend(f"job {task.id} is running" for task in tasks if task.state in LIVE)
        tally.add(tasks := [task for task in tasks if task.state in WAITING])
        for task in tasks:
            table.move(task, State.HELD)

    with dispatcher.starting_nothing():
        yield from selection.each(act)
    done = tally.outcome(selection.notes + begun)
    running = State.RUNNING in selection.passed_over or bool(begun and request.chosen.ids)
    return done.replace(running=True) if running else done


def release(dispatcher: Dispatcher, request: Release) -> Work[Outcome]:
    table, tally = dispatcher.table, Tally()
    selection = Selection(table, request.chosen, (State.HELD, State.STOPPING))

    def act(found: list[Task]) -> None:
        tasks = [
            t for t in found if t.state is State.HELD or (t.stop and t.stop.then is NextAction.HOLD)
        ]
        tally.add(tasks)
        for task in tasks:
            if task.stop:
                task.stop = task.stop.replace(then=NextAction.REQUEUE)
                table.touch(task)
            else:
                table.move(task, State.QUEUED)
        for job in {task.job for task in tasks}:
            dispatcher.attempts.failures.released(job)

    yield from selection.each(act)
    return tally.outcome(selection.notes)


def signal(dispatcher: Dispatcher, request: SendSignal) -> Work[Outcome]:
    selection = Selection(dispatcher.table, request.chosen, LIVE)
    tasks, tally = list[Task](), Tally()
    yield from selection.each(tasks.extend)

    def ask(task: Task, answer: Answer) -> None:
        def check(reply: Reply) -> None:
            unheard = f"no process handles {signal_name(request.signal)}, so nothing was sent"
            nobody = isinstance(reply, SignalReply) and not reply.pids
            answer(Reply(error=unheard + "; see --to") if nobody else reply)

        dispatcher.engine_of(task).signal(task.id, request.signal, request.to, check)

    refusals = yield from ask_each([task for task in tasks if task.state in LIVE], ask, tally)
    return tally.outcome(selection.notes + refusals)


def ask_each(
    tasks: list[Task], ask: Callable[[Task, Answer], None], agreed: Tally
) -> Work[list[str]]:
    """Ask their keepers all at once. Returns the refusals, when the last has answered."""
    errors: dict[Task, str | None] = {}
    waiting: list[Callable[[], None]] = []

    def answered(task: Task, reply: Reply) -> None:
        errors[task] = reply.error
        while waiting and len(errors) == len(tasks):
            waiting.pop()()

    for task in tasks:
        ask(task, partial(answered, task))
    if len(errors) < len(tasks):
        yield waiting.append
    agreed.add(task for task in tasks if not errors[task])
    return [f"job {task.id}: {errors[task]}" for task in tasks if errors[task]]
