"""One attempt at a job: joins the keeper's parts, and carries out what `decide.lifecycle` says.

A part tells of what has happened by emitting a trigger. The lifecycle answers with actions, and
each action is one call on a part. No part knows this class.
"""

from __future__ import annotations

import os
import socket
import time
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Any

from obit.decide import actions as do
from obit.decide import lifecycle
from obit.decide import triggers as on
from obit.keeper.cause.diagnosis import Diagnosis
from obit.keeper.cause.trace import usual_watching
from obit.keeper.companion import Companion
from obit.keeper.context import Context
from obit.keeper.limits import Limits
from obit.keeper.log import Log
from obit.keeper.output.streams import Output
from obit.keeper.owner import Owner
from obit.keeper.process import KeeperProcess
from obit.keeper.steps.runner import StepRunner
from obit.keeper.stop.sweep import sweep
from obit.keeper.stop.tree import Trees
from obit.keeper.tasks.manager import TaskManager
from obit.linux.spawn import Call, LaunchError, SpawnPlan
from obit.model import events
from obit.model.assignment import Assignment
from obit.model.cause import Watching
from obit.model.origin import Origin
from obit.model.reasons import Kind
from obit.model.status import Exit, Usage
from obit.model.stop import StopRequest
from obit.wire.journal import Journal

_NO_ORIGIN, _NO_EXIT = Origin(), Exit()
_MOST_NOTES = 20


class Attempt:
    def __init__(
        self, process: KeeperProcess, assignment: Assignment, journal: Journal, leader: Call | None
    ) -> None:
        self.process, self.assignment = process, assignment
        self.life = lifecycle.begin(assignment.spec)
        self._triggers: deque[on.Trigger] = deque()
        self.owner: Owner | None = None
        self._origin = _NO_ORIGIN
        self._launch_exit = _NO_EXIT  # if it could not be prepared
        loop, reaper, emit = process.loop, process.reaper, self.emit
        self.log = log = Log(journal)
        self.context = context = Context(assignment, leader)
        self.output = Output(loop, log, emit, context, reaper)
        self._trees = Trees(log, self.output.inputs)
        self._limits = Limits(process, log, emit, context, self.output)
        self._companion = Companion(loop, log, emit, reaper)
        self.steps = StepRunner(process, log, emit, context, self.output, self._trees, self._limits)
        self.diagnosis = Diagnosis(
            process, log, emit, context, self.output, self.steps, self._limits.oom_killed
        )

    @cached_property
    def tasks(self) -> TaskManager:
        return TaskManager(self.process, self.log, self.context, self._trees, self.steps)

    def begin(self, serve: Callable[[socket.socket], object]) -> None:
        """`serve` makes a socket a client of the control socket."""
        self.process.reaper.reset_usage()
        self.log.open(self.context, self.process.identity)
        self._companion.start(self.assignment, serve)
        if self.assignment.spec.owner:
            self.owner = Owner(
                self.process.loop, self.emit, self.output, self.assignment.spec.owner
            )
        elif self.assignment.delay:
            self.process.loop.call_later(self.assignment.delay, lambda: self.emit(on.Due()))
        else:
            self.emit(on.Due())

    def emit(self, trigger: on.Trigger) -> None:
        """A trigger that is emitted during an action waits until the actions before it are done."""
        self._triggers.append(trigger)
        if len(self._triggers) > 1:
            return
        while self._triggers:
            self.life, actions = lifecycle.advance(self.life, self._triggers[0])
            for action in actions:
                _PERFORM[type(action)](self, action)
            self._triggers.popleft()

    def set_time_limit(self, limit: float) -> None:
        self.assignment = self.assignment.replace(spec=self.assignment.spec.replace(time=limit))
        self.log.write(events.LimitsChanged(limits={"time": limit}))
        self._limits.clocks.set_time_limit(limit)

    def _prepare(self, _: do.Prepare) -> None:
        if (umask := self.assignment.spec.umask) is not None:
            os.umask(umask)  # for its output files too
        try:
            self.context.write_files()
            self.context.open_snapshot()
            self._origin = self.process.origins.of(self.context)
            self.output.open()
        except LaunchError as error:
            self._launch_exit = Exit(code=error.status)
            request = StopRequest(reason=Kind.LAUNCH_FAILED, message=str(error))
            self.emit(on.StopAsked(request=request))
            return
        if obstacle := self.steps.obstacle():
            request = StopRequest(reason=Kind.LIMITS_FAILED, message=obstacle)
            self.emit(on.StopAsked(request=request))
        else:
            self._limits.prepare()

    def _start(self, _: do.Start) -> None:
        process, spec, cgroup = self.process, self.assignment.spec, self._limits.cgroup
        watching: Watching = "trace" if spec.trace else usual_watching()
        now = self.log.start(
            cgroup.path if cgroup else None, self.context.private_folder, watching, self._origin
        )
        rlimits = process.fit(self.assignment.limits)
        for words in (*self.assignment.notes, *rlimits.shortfalls):
            self.log.note(words)
        self.diagnosis.start()
        env = self.context.environment(process.address, spec.time and now + spec.time)
        env |= self.output.variables(env) | self._limits.start(self.diagnosis.take_waits)
        several = len(self.context.own_steps) > 1
        process.reaper.base_plan = SpawnPlan(
            env=env,
            signals=process.job_signals,
            umask=self.assignment.umask if spec.umask is None else spec.umask,
            limits=rlimits.changes,
            tracer=self.diagnosis.trace.start() if spec.trace else None,
            nice=os.nice(0) + spec.nice if spec.nice else None,
            cgroup=cgroup.procs_file if cgroup else None,
            group=process.group_for(several, spec.tty and not self.context.leader),
        )

    def _stop_steps(self, action: do.StopSteps) -> None:
        self.diagnosis.freeze(cut_short=action.request is not None)
        if action.request:
            self._limits.stop_began()
        self.steps.stop(action.request, action.run_hook, action.wait)

    def _kill_steps(self, _: do.KillSteps) -> None:
        self.diagnosis.freeze(cut_short=True)
        self._limits.stop_began()
        self.steps.kill()

    def _record_verdict(self, _: do.RecordVerdict) -> None:
        self._limits.steps_over()
        verdict = self.steps.verdict()
        if verdict.reason:
            self.log.reason(verdict.reason, at=verdict.at)
        self.log.write(events.Verdict(exit=verdict.exit, step=verdict.step))

    def _sweep(self, _: do.Sweep) -> None:
        self.steps.close()
        sweep(self.process.reaper, self._trees, self.emit)

    def _record_end(self, _: do.RecordEnd) -> None:
        self.output.flush()
        cpu, peak = self._limits.close()
        self.context.remove_files()
        for words in self.context.deliver_results()[:_MOST_NOTES]:
            self.log.note(words)
        usage = Usage(wall=self.log.at(), cpu=round(cpu, 3), peak_memory=peak)
        if self.log.started is None:
            usage = Usage()
            self.log.write(events.Verdict(exit=self._launch_exit, step=None))
        self.log.close(events.Ended(time=time.time(), usage=usage))


_PERFORM: dict[type[do.Action], Callable[[Attempt, Any], object]] = {
    do.Prepare: Attempt._prepare,
    do.Start: Attempt._start,
    do.RunStage: lambda self, action: self.steps.run(action.stage),
    do.RecordReason: lambda self, action: self.log.reason(action.request),
    do.RecordNote: lambda self, action: self.log.note(action.message),
    do.StopSteps: Attempt._stop_steps,
    do.SpareSignalled: lambda self, action: self.steps.spare(action.signal, action.group),
    do.KillSteps: Attempt._kill_steps,
    do.SendSignal: lambda self, action: self.steps.send_signal(action.signal),
    do.RecordVerdict: Attempt._record_verdict,
    do.Diagnose: lambda self, _: self.diagnosis.diagnose(),
    do.Sweep: Attempt._sweep,
    do.AwaitCompanion: lambda self, _: self._companion.finish(),
    do.DrainOutput: lambda self, _: self.output.drain(),
    do.DropOutput: lambda self, action: self.output.drop(action.after_grace),
    do.RecordEnd: Attempt._record_end,
}
