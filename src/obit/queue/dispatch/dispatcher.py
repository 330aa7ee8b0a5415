"""Carries out the scheduler's plans: hands attempts and stops to engines, once they are on disk.

No attempt runs twice, even if the power fails, because none is handed to its engine before the
disk says that it is running or prefetched.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from obit.decide.schedule import Holder, Machine, Obstacle, Plan, plan
from obit.linux.machine import boot_id
from obit.model.reasons import Kind, State
from obit.model.stop import NextAction, StopRequest, shutdown_request
from obit.queue import troubles
from obit.queue.dispatch import gpu_bounds
from obit.queue.dispatch.assign import Assigner
from obit.queue.dispatch.attempts import Attempts
from obit.queue.dispatch.clusters import Clusters
from obit.queue.dispatch.companions import CompanionNotices
from obit.queue.dispatch.membership import Membership
from obit.queue.dispatch.settings import QueueSettings
from obit.queue.engine import Engine, Listener, Local
from obit.queue.home import Home
from obit.queue.state import damage
from obit.queue.state.attempt_log import UNKNOWN_ENDING
from obit.queue.state.dependents import unmet_links
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import EVERYTHING, LIVE, Task
from obit.queue.state.reports import without_a_run
from obit.queue.state.store import Store
from obit.wire.loop import Loop, Timer

_GROUP = 0.025  # how long a change that nobody waits for may stay uncommitted
_LULL = 0.003  # between two submissions of one run
_LOOK_AGAIN = 1.0  # at what sends no event: free memory, others' use of GPUs, a full disk
_MOST_NAMED = 5


class Dispatcher:
    def __init__(
        self, home: Home, store: Store, loop: Loop, engine: Callable[[Listener], Local]
    ) -> None:
        self._loop = loop
        self.table = JobTable(store, loop, self.wake)
        self.notices = CompanionNotices(home, self.table, loop)
        self.settings = QueueSettings(home, store, loop, self._looked_at_gpus)
        self.attempts = Attempts(
            self.table, self.settings, self.notices, self.wake, self._commit_soon
        )
        self.holders, self._prefetch = self.attempts.holders, self.attempts.prefetch
        self.decided = Plan(self.table.line)  # the last plan
        self.machine: Machine | None = None  # as the last plan saw it
        self._engine = engine(self.attempts)
        self.clusters = Clusters(self.settings, loop, self.attempts)
        self.pool = Membership(
            loop, self.table, self.settings, self.holders, self.wake, self.reconfigured
        )
        self._assigner = Assigner(self.settings, store)
        self.settings.gpus.holders = lambda: {
            task: self._engine.keeper(task.id) for task in [*self.holders] if task.gpus
        }
        self.table.among = lambda job, spec: gpu_bounds.among(
            self.settings, spec, store.context(job.context)
        )
        self._stops: list[Task] = []  # to be sent once they are on disk
        self._timers: dict[str, Timer] = {}
        self._lull = 0.0  # until when a plan waits for another submission
        self._holding_back = 0  # how many requests want no task to start just now
        # The tasks whose keepers are being asked for an update, and what waits for each answer.
        self.updating: dict[Task, list[Callable[[], None]]] = {}

    def engine_of(self, task: Task) -> Engine:
        return self.clusters.of(task.spec) or self._engine

    def recover(self) -> None:
        """Find out what became of the attempts that the last daemon started."""
        table, store = self.table, self.table.store
        for key in {job.context for job in table.jobs.values()}:
            try:
                store.context(key)
            except KeyError:
                raise store.database.damaged("a job's environment is missing") from None
        table.gpus_changed()
        self._engine.adopt()
        self.clusters.adopt()
        self._lose_missing()
        behind = store.get("behind", False)  # a repair has found that changes were lost
        for task in self._without_engine_record(State.QUEUED):
            if behind or ((cluster := self.clusters.of(task.spec)) and cluster.saw_damage):
                table.move(task, State.HELD)
        table.remember("behind", False)
        # A job is stored with all its dependencies, and only then rid of those that have ended.
        table.review(unmet_links(*table.jobs.values()))
        self._stops = [task for task in self.holders if task.stop and not self._is_stopping(task)]
        for task in filter(None, map(table.task, store.get("updating", []))):
            if task.state is State.RUNNING and task.spec.time is not None:
                self.engine_of(task).update(task.id, task.spec.time, lambda _: None)
        table.remember("updating", [])
        table.remember("boot", boot_id())
        self.pool.follow_settings()
        table.remember("offered", [])
        self.commit()
        self.wake()

    def _without_engine_record(self, *states: State) -> list[Task]:
        tasks = (task for job in self.table.jobs.values() for task in job.tasks)
        return [task for task in tasks if task.state in states and task not in self.holders]

    def _lose_missing(self) -> None:
        """An attempt that may have started, and that no engine found, is lost: never run again."""
        store, unseen = self.table.store, self._without_engine_record(*LIVE)
        rebooted = store.get("boot", boot_id()) != boot_id()
        in_doubt = (
            rebooted or self._engine.saw_damage or any(t.spec.engine == "local" for t in unseen)
        )
        for id, attempt in store.get("offered", []):
            task = self.table.task(id)
            if task and task.state is State.QUEUED and task.attempt == attempt:
                unseen += [task] if in_doubt or task.has_logged(self.settings.home) else []
        for task in unseen:
            kind, words = Kind.SUPERVISOR_LOST, UNKNOWN_ENDING
            if task.spec.engine != "local":
                words = "the queue's record of it on the cluster has been deleted"
            elif rebooted:
                kind = Kind.NODE_FAILED
                words = "the machine went down as it started, so it may or may not have run"
            elif task.state in LIVE:
                damage.note(
                    self.settings.home, f"the journal of job {task.id} was damaged or deleted"
                )
            if task.state in (State.QUEUED, *LIVE):  # it may have failed by a dependency since
                self.attempts.conclude(task, without_a_run(kind, words))

    def hindrance(self, engine: str) -> str | None:
        """Why no task can be handed to this engine now, through no fault of the task's."""
        if trouble := troubles.own_trouble(self.settings.home):
            return trouble
        if engine != "local" and self.clusters.named(engine) is None:
            return f"this obit has no engine {engine!r}"
        setback = self.attempts.setbacks.get(engine)
        return setback.cause if setback else None

    def problems(self) -> list[str]:
        """All that keeps the queue from its work at this moment."""
        refusing = filter(None, (self.settings.problem, self.table.trouble))
        waiting = [troubles.own_trouble(self.settings.home), self.pool.trouble()]
        waiting += [self._gpu_trouble()]
        waiting += [setback.cause for setback in self.attempts.setbacks.values()]
        return [
            *(f"{problem}; no new job is taken" for problem in refusing),
            *dict.fromkeys(f"jobs wait, since {problem}" for problem in waiting if problem),
            *[*self._engine.silent_keepers(), *self.clusters.silent_keepers()][:_MOST_NAMED],
        ]

    def _gpu_trouble(self) -> str | None:
        gpus, line = self.settings.gpus, self.table.line
        wanted = gpus.problem and any(kind.has_gpus for kind in line.kinds())
        return gpus.problem if wanted and (gpus.unknown or not self.settings.devices) else None

    def _is_stopping(self, task: Task) -> bool:
        report = self.engine_of(task).report(task.id)
        return report is not None and report.state is not State.RUNNING

    def wake(self) -> None:
        """Plan again, once the events that are waiting have all been taken in."""
        self._set_timer("plan", max(self._lull - time.monotonic(), 0), self.schedule)

    def store_submission(self, write: Callable[[], None]) -> None:
        """Call `write` in a transaction. Raises CannotStore.

        A sync of the disk costs more than all else in a submission. So the next plan waits a moment
        for another submission, and shares its commit.
        """
        with self.table.unsaved.sharing_a_commit(write):
            if timer := self._timers.pop("plan", None):
                timer.cancel()
                self.schedule()
        self._lull = time.monotonic() + _LULL

    def _commit_soon(self) -> None:
        self._set_timer("commit", _GROUP, self.commit)

    def _set_timer(self, name: str, delay: float, action: Callable[[], object]) -> None:
        def ring() -> None:
            del self._timers[name]
            action()

        if name not in self._timers:
            self._timers[name] = self._loop.call_later(delay, ring)

    @contextmanager
    def starting_nothing(self) -> Iterator[None]:
        """For a long request, which must reach each of its tasks before the task starts."""
        self._holding_back += 1
        try:
            yield
        finally:
            self._holding_back -= 1
            self.wake()

    def schedule(self) -> None:
        """Ask the scheduler for a plan, and carry it out."""
        table = self.table
        if self._holding_back or (table.trouble and not self.commit()):
            return
        setbacks, now = self.attempts.setbacks, time.monotonic()
        for engine in [engine for engine, setback in setbacks.items() if setback.until <= now]:
            del setbacks[engine]
        machine, self._prefetch.allowed = self._survey(), not self.pool.is_member
        if self.pool.is_member:
            decided = self.pool.plan(machine, table.line, now)
        else:
            decided = plan(machine, self.holders.values(), table.line, now)
        self.decided, self.machine = decided, machine
        for _, number, index in decided.preempt:
            cause = "memory ran short" if machine.short_of_memory else "its room was needed"
            request = StopRequest(reason=Kind.PREEMPTED, message=cause, then=NextAction.REQUEUE)
            self.stop(table.jobs[number].tasks[index], request)
        self._start(decided.start)
        self.pool.tell()
        if setbacks:
            self._set_timer("look", _LOOK_AGAIN, self.schedule)
        if table.pressing or self._stops:
            self.commit()
        elif table.needs_a_commit:
            self._commit_soon()

    def _survey(self) -> Machine:
        """The machine as the scheduler is to see it. What sends no event gets a timer."""
        settings, kinds = self.settings, self.table.line.kinds()
        gates, short = settings.gates(), False
        for gate in {gate for kind in kinds for gate in kind.gates if gate[:7] == "engine:"}:
            if self.hindrance(gate[7:]):
                gates[gate] = 0
                self._set_timer("look", _LOOK_AGAIN, self.schedule)
        kinds = [kind for kind in kinds if all(gates.get(gate, 1) for gate in kind.gates)]
        running = (holder.shape.preemptible for holder in self.holders.values())
        if any(kind.preemptible for kind in kinds) or any(running):
            short = settings.short_of_memory()
            self._set_timer("look", _LOOK_AGAIN, self.schedule)
        gpus = settings.gpus
        taken = settings.positions(settings.devices if gpus.unknown else gpus.taken)
        if (taken or gpus.uncounted or self.pool.is_member) and any(k.has_gpus for k in kinds):
            self._set_timer("gpus", 3 * _LOOK_AGAIN * gpus.recent, gpus.look)
        return Machine(settings.capacity, gates, taken, short, self._at_once)

    def _at_once(self, number: int) -> int:
        return (job.at_once or 0) if (job := self.table.jobs.get(number)) else 0

    def _looked_at_gpus(self) -> None:
        settings, before = self.settings, self.settings.devices
        if settings.gpus.peaks != self.table.recall("gpu-peaks", {}):
            self.table.remember("gpu-peaks", dict(settings.gpus.peaks))
        settings.count_gpus_again()
        if settings.devices != before or settings.gpus.renamed:
            self.reconfigured()
        self.wake()

    def reconfigured(self) -> None:
        self.pool.follow_settings()
        self.withdraw_prefetched()
        self.table.gpus_changed()
        for task, holder in self.holders.items():
            self.holders[task] = holder._replace(devices=self.settings.positions(task.gpus))
        self.wake()

    def _start(self, holders: list[Holder]) -> None:
        """Reserve workers, commit, and only then hand the attempts over."""
        tasks: list[Task] = []
        placed: list[Task] = []  # by a cluster's own scheduler
        for holder in holders:
            gpus = [self.settings.devices[at] for at in holder.devices]
            if gpus and not (self.pool.is_member or self.settings.gpus.ready(gpus)):
                self.table.line.add(holder.rank, holder.shape)
                self.decided.put_back[holder.shape] = Obstacle("looking")
                self.settings.gpus.look()
                continue
            task = self.table.jobs[holder.rank[1]].tasks[holder.rank[2]]
            if self.clusters.of(task.spec):
                placed += [] if task in self.holders else [task]
                self.holders[task] = holder
                continue
            tasks += [task] if self._reserve(task, holder) else []
        prefetch = [
            self._prefetch.after(task, self.holders[task].shape, self.decided) for task in tasks
        ]
        stored = not (tasks or placed) or (self.pool.confirm() and self.commit())
        for task in placed:
            if stored:
                assignment = self._assigner.assignment(task, has_gpus=False)
                self.engine_of(task).start(assignment.replace(at_once=task.job.at_once))
            else:
                self.attempts.take_back(task)
        assign = partial(
            self._assigner.assignment, has_gpus=gpu_bounds.sets_variables(self.settings)
        )
        for task, following in zip(tasks, prefetch, strict=True):
            if stored:
                self.engine_of(task).start(assign(task), list(map(assign, following)))
            else:
                self._engine.cancel(task.id)
                self.attempts.prefetched_returned([each.id for each in following])
                self.attempts.take_back(task)

    def _reserve(self, task: Task, holder: Holder) -> bool:
        """Make a task of this machine `running`, or put it back in the line."""
        attempts, gpus = self.attempts, tuple(self.settings.devices[at] for at in holder.devices)
        if "local" not in attempts.setbacks and (
            cause := self._engine.reserve(task.id, task.attempt, gpus)
        ):
            attempts.set_back("local", cause)
        if "local" in attempts.setbacks:
            self.table.line.add(holder.rank, holder.shape)
            self.decided.put_back[holder.shape] = Obstacle("gate", "engine:local")
            return False
        task.started, task.gpus, self.holders[task] = time.time(), gpus, holder
        self.table.move(task, State.RUNNING)
        if gpus:
            self.settings.gpus.watch()
        return True

    def withdraw_prefetched(self, for_priority: int | None = None) -> None:
        """Take back the prefetched tasks, before anything that changes what should start.

        A new job changes that only by a higher priority.
        """
        prefetch = self._prefetch
        if prefetch.open and (for_priority is None or prefetch.would_be_passed(for_priority)):
            self._engine.withdraw_prefetched()

    def recall(self, tasks: Collection[Task]) -> None:
        """Take waiting tasks back from their clusters. One that has begun becomes `running`."""
        for task in tasks:
            cluster = self.clusters.of(task.spec)
            if cluster and task.state is State.QUEUED and task in self.holders:
                if cluster.recall(task.id):
                    self.attempts.take_back(task)
                self.wake()

    def commit(self) -> bool:
        """Store all changes, and then send the stops that awaited that. False if it failed."""
        table = self.table
        self._prefetch.remember()
        if timer := self._timers.pop("commit", None):
            timer.cancel()
        self.notices.write()
        stored = table.commit()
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

    def stop(self, task: Task, request: StopRequest) -> None:
        """Begin a running task's stop at the next commit. The more final `then` stands."""
        if task.stop and task.stop.then and request.then:
            then = max(task.stop.then, request.then, key=lambda action: action.finality)
            request = request.replace(then=then)
        task.stop = request
        self.table.touch(task)
        self.attempts.stopping(task.id, request.reason)
        self._stops.append(task)

    def running_here(self) -> list[Task]:
        return [task for task in self.holders if task.spec.engine == "local"]

    def stop_for_shutdown(self, allowed: float) -> None:
        """Stop this machine's jobs within so many seconds. This daemon starts no more."""
        self.settings.paused = [*self.settings.paused, EVERYTHING]
        self.withdraw_prefetched()
        for task in self.running_here():
            self._engine.stop(task.id, shutdown_request(allowed, task.spec.grace))
