"""Carries out the scheduler's plans, and decides what follows each attempt.

No attempt runs twice, even if the power fails, because none is handed to its engine before the
disk says that it is running or on offer.
"""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from obit.decide.retry import next_attempt, was_interrupted
from obit.decide.schedule import Holder, Machine, Obstacle, Shape, plan
from obit.decide.sequel import sequel_of
from obit.keeper.loop import Loop, Timer
from obit.linux.machine import boot_id
from obit.model import codec
from obit.model.reasons import Kind, State
from obit.model.report import Report
from obit.queue.assign import Assigner
from obit.queue.clusters import Clusters
from obit.queue.engine import Engine, Listener
from obit.queue.home import Home
from obit.queue.jobs import LIVE, Task, shape_of
from obit.queue.notices import Notices
from obit.queue.offers import Offers
from obit.queue.register import Register, without_a_run
from obit.queue.site import Site
from obit.queue.store import Store

_GROUP = 0.025  # how long a change that nobody waits for may stay uncommitted
_LOOK_AGAIN = 1.0  # at what sends no event: free memory, others' use of GPUs, a full disk
_START_TRIES = 5

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self, home: Home, store: Store, loop: Loop, engine: Callable[[Listener], Engine]
    ) -> None:
        self._loop = loop
        self.register = Register(store, loop, self.wake)
        self.notices = Notices(home, self.register, loop)
        self.site = Site(home, store, loop, self.wake)
        self.holders: dict[Task, Holder] = {}
        self.obstacles: dict[Shape, Obstacle] = {}
        self._engine = engine(self)
        self.clusters = Clusters(self.site, loop, self)
        self._assigner = Assigner(home, store)
        self._offers = Offers(self.register)
        self._false_starts: Counter[Task] = Counter()
        self._resting = 0.0  # nothing starts before this, after an engine could not start a task
        self._stops: list[Task] = []  # to be sent once they are on disk
        self._timers: dict[str, Timer] = {}

    def engine_of(self, task: Task) -> Engine:
        return self.clusters.of(task.spec) or self._engine

    def recover(self) -> None:
        """Find out what became of the attempts that the last daemon started."""
        register, store = self.register, self.register.store
        self._engine.adopt()
        self.clusters.adopt()
        rebooted = store.get("boot", boot_id()) != boot_id()
        unseen = [
            task
            for job in register.jobs.values()
            for task in job.tasks.values()
            if task.state in LIVE and task not in self.holders
        ]
        for id, attempt in store.get("offered", []) if rebooted else ():
            task = register.task(id)
            if task and task.state is State.QUEUED and task.attempt == attempt:
                unseen.append(task)
        for task in unseen:
            if self.clusters.of(task.spec):
                words = "the queue's record of it on the cluster has been deleted"
                self._conclude(task, without_a_run(Kind.SUPERVISOR_LOST, words))
            elif rebooted:
                words = "the machine went down as it started, so it may or may not have run"
                self._conclude(task, without_a_run(Kind.NODE_FAILED, words))
            else:
                self._take_back(task)
        # A job is stored with all its dependencies, and only then rid of those that have ended.
        register.review([job for job in register.jobs.values() if job.waits_for])
        self._stops = [task for task in self.holders if task.stop and not self._is_stopping(task)]
        register.remember("boot", boot_id())
        register.remember("offered", [])
        self.commit()
        self.wake()

    def _is_stopping(self, task: Task) -> bool:
        report = self.engine_of(task).report(task.id)
        return report is not None and report.state is not State.RUNNING

    def wake(self) -> None:
        """Plan again, once the events that are waiting have all been taken in."""
        self._set_timer("plan", 0, self.schedule)

    def _set_timer(self, name: str, delay: float, action: Callable[[], object]) -> None:
        def ring() -> None:
            del self._timers[name]
            action()

        if name not in self._timers:
            self._timers[name] = self._loop.call_later(delay, ring)

    def schedule(self) -> None:
        register = self.register
        if register.trouble and not self.commit():
            return
        if time.monotonic() < self._resting:
            self._set_timer("look", _LOOK_AGAIN, self.schedule)
        else:
            machine = self._survey()
            decided = plan(machine, self.holders.values(), register.line, time.monotonic())
            self.obstacles = decided.obstacles
            for _, number, index in decided.preempt:
                cause = "memory ran short" if machine.short_of_memory else "its room was needed"
                request = {"reason": Kind.PREEMPTED, "message": cause, "then": "requeue"}
                self.stop(register.jobs[number].tasks[index], request)
            self._start(decided.start)
        if register.pressing or self._stops:
            self.commit()
        elif register.unsaved:
            self._set_timer("commit", _GROUP, self.commit)

    def _survey(self) -> Machine:
        site, line = self.site, self.register.line
        shapes = [shape for shape in line.shapes() if line.first(shape)]
        gates, short = site.gates(), False
        for gate in (shape.gates[-1] for shape in shapes):
            if gate.startswith("array:"):
                gates[gate] = self.register.jobs[int(gate[6:])].at_once or 0
        shapes = [shape for shape in shapes if all(gates.get(gate, 1) for gate in shape.gates)]
        if any(shape.preemptible for shape in (*shapes, *(h.shape for h in self.holders.values()))):
            short = site.short_of_memory()
            self._set_timer("look", _LOOK_AGAIN, self.schedule)
        taken = site.positions(site.gpus.taken)
        if taken and any(shape.need.gpus for shape in shapes):
            self._set_timer("gpus", 3 * _LOOK_AGAIN, self._look_at_gpus)
        return Machine(site.capacity, gates, taken, short)

    def _look_at_gpus(self) -> None:
        self.site.gpus.look({number for task in self.holders for number in task.gpus})

    def reconfigured(self) -> None:
        self.withdraw_offers()
        for task, holder in self.holders.items():
            self.holders[task] = holder._replace(devices=self.site.positions(task.gpus))
        self.wake()

    def _start(self, holders: list[Holder]) -> None:
        tasks: list[Task] = []
        placed: list[Task] = []  # by a cluster's own scheduler
        for holder in holders:
            if holder.devices and not self.site.gpus.fresh:
                self.register.line.add(holder.rank, holder.shape)
                self.obstacles[holder.shape] = Obstacle("looking")
                self._look_at_gpus()
                continue
            task = self.register.jobs[holder.rank[1]].tasks[holder.rank[2]]
            if self.clusters.of(task.spec):
                placed += [] if task in self.holders else [task]
                self.holders[task] = holder
                continue
            task.started = time.time()
            task.gpus = tuple(self.site.devices[at] for at in holder.devices)
            self.holders[task] = holder
            self.register.move(task, State.RUNNING)
            tasks.append(task)
        offers = [
            self._offers.after(task, self.holders[task].shape, self.obstacles) for task in tasks
        ]
        stored = not (tasks or placed) or self.commit()
        for task in placed:
            if stored:
                assignment = self._assigner.assignment(task, has_gpus=False)
                self.engine_of(task).start(assignment.replace(at_once=task.job.at_once), (), [])
            else:
                self._take_back(task)
        assign = partial(self._assigner.assignment, has_gpus=bool(self.site.devices))
        for task, offer in zip(tasks, offers, strict=True):
            if stored:
                self.engine_of(task).start(assign(task), task.gpus, list(map(assign, offer)))
            else:
                self.declined([offered.id for offered in offer])
                self._take_back(task)

    def withdraw_offers(self) -> None:
        """Before anything that changes which tasks should start."""
        if self._offers.open:
            self._engine.withdraw_offers()

    def recall(self, tasks: Collection[Task]) -> None:
        """Before a change to waiting tasks. One that a cluster has begun is then `running`."""
        for task in tasks:
            cluster = self.clusters.of(task.spec)
            if cluster and task.state is State.QUEUED and task in self.holders:
                if cluster.recall(task.id):
                    self._take_back(task)
                self.wake()

    def commit(self) -> bool:
        register = self.register
        self._offers.note()
        if timer := self._timers.pop("commit", None):
            timer.cancel()
        self.notices.write()
        stored = register.commit()
        if stored:
            self._engine.recorded()
            self.clusters.recorded()
        else:
            self._set_timer("look", _LOOK_AGAIN, self.schedule)
        stops, self._stops = self._stops, []
        for task in stops:
            if task.stop and task in self.holders:
                self.engine_of(task).stop(task.id, task.stop)
        return stored

    def stop(self, task: Task, request: dict[str, Any]) -> None:
        """Begin the stop of a running task at the next commit. Once it is to end, it is to end."""
        if task.stop and _FINALITY[task.stop["then"]] > _FINALITY[request["then"]]:
            request = {**request, "then": task.stop["then"]}
        task.stop = request
        self.register.touch(task)
        self.stopping(task.id, request["reason"])
        self._stops.append(task)

    def reshape(self, task: Task) -> None:
        """After a change to the spec of a running task."""
        if holder := self.holders.get(task):
            self.holders[task] = holder._replace(
                rank=task.rank, shape=shape_of(task.job, task.spec)
            )

    # What an engine tells its listener.

    def found(self, id: str, attempt: int, started: float, gpus: tuple[int, ...]) -> bool:
        task = self.register.task(id)
        if task is None or task.attempt != attempt:
            return False
        task.started, task.gpus = started, gpus
        if task.state not in LIVE:
            self.register.move(task, State.RUNNING)
        devices = self.site.positions(gpus)
        since = time.monotonic() - (time.time() - started)
        shape, leaving = shape_of(task.job, task.spec), task.state is State.STOPPING
        self.holders[task] = Holder(task.rank, shape, devices, since, leaving)
        return True

    def found_waiting(self, id: str, attempt: int) -> bool:
        task = self.register.task(id)
        if not task or task.attempt != attempt or task.state is State.HELD:
            return False
        if task in self.holders or not self.clusters.of(task.spec):
            return False
        self.register.line.discard(task.rank)
        self.holders[task] = Holder(task.rank, shape_of(task.job, task.spec), (), time.monotonic())
        return True

    def began(self, id: str, started: float) -> None:
        if (task := self.register.task(id)) and task.state is State.QUEUED:
            task.started = started
            self.register.move(task, State.RUNNING)
            self.tidy()

    def followed(self, offered: str, started: float) -> None:
        task, shape = self._offers.take(offered)
        task.started = started
        self.holders[task] = Holder(task.rank, shape, (), time.monotonic())
        self.register.move(task, State.RUNNING)

    def declined(self, offered: Collection[str]) -> None:
        if offered:
            self.register.line_up(self._offers.take(id)[0] for id in offered)
            self.wake()
            self.tidy()

    def stopping(self, id: str, reason: str | None) -> None:
        if (task := self.register.task(id)) and task.state is State.RUNNING:
            self.register.move(task, State.STOPPING, Kind(reason) if reason else None)
            self.holders[task] = self.holders[task]._replace(leaving=True)
            self.tidy()

    def ended(self, id: str, report: Report) -> None:
        if task := self.register.task(id):
            self._false_starts.pop(task, None)
            task.job.pace = report.usage.wall
            self._conclude(task, report)
            self.wake()

    def never_started(self, id: str, cause: str) -> None:
        if task := self.register.task(id):
            log.warning("job %s did not start: %s", id, cause)
            self._false_starts[task] += 1
            if self._false_starts[task] == _START_TRIES:
                self.ended(id, without_a_run(Kind.LAUNCH_FAILED, cause))
                return
            if self._false_starts[task] > 1:
                self._resting = time.monotonic() + _LOOK_AGAIN
            self._take_back(task)
            self.wake()

    def tidy(self) -> None:
        self._set_timer("commit", _GROUP, self.commit)

    def _take_back(self, task: Task) -> None:
        """Undo the start of an attempt of which nothing has run."""
        self.holders.pop(task, None)
        stop, task.stop, task.started, task.gpus = task.stop, None, None, ()
        if stop and stop["then"] == "end":
            self.register.finish([task], without_a_run(Kind(stop["reason"]), stop["message"]))
        else:
            self.register.move(task, _NEXT[stop["then"]] if stop else State.QUEUED)

    def _conclude(self, task: Task, report: Report) -> None:
        self.holders.pop(task, None)
        self.notices.attempt_over(task, report)
        register, stop = self.register, task.stop
        then = sequel_of(report.timeline).get("then", "retry")
        preempting = stop and stop["then"] == "requeue" and stop["reason"] == Kind.PREEMPTED
        # A job that had ended, or met a limit, before the stop reached it was not preempted.
        if preempting and report.reason is not Kind.PREEMPTED:
            stop, then = None, "retry" if then == "requeue" else then
        if stop and then != "end":
            then = stop["then"]
        spec = task.spec
        if spec.continues is not None and then in ("retry", "requeue") and was_interrupted(report):
            then = "requeue" if spec.continued < spec.continues else "retry"
            task.own_spec = spec.replace(continued=spec.continued + (then == "requeue"))
        if then in _NEXT and not report.succeeded:
            register.again(task, codec.dumps(report), _NEXT[then])
        elif then == "retry" and (retry := next_attempt(task.spec, report, task.retries_used)):
            task.retries_used += 1
            if retry[0] != task.spec:
                task.own_spec = self.site.rein_in(retry[0], task.spec)
            register.again(task, codec.dumps(report), delay=retry[1])
        else:
            register.finish([task], report)


_FINALITY = {"requeue": 0, "hold": 1, "end": 2}
_NEXT = {"requeue": State.QUEUED, "hold": State.HELD}
