"""Runs an attempt's steps, one stage at a time, as `decide.steps` plans them.

The end of a run only notes what happened. `_advance` acts once all that came together have been
heard, so two steps that fail together are both counted before either is stopped.
"""

from __future__ import annotations

import os
from time import monotonic

from obit.decide import triggers as on
from obit.decide.actions import Stage
from obit.decide.audience import default_audience
from obit.decide.steps import Outcome
from obit.decide.verdict import LastRun, Verdict, failure_of, verdict_of, verdict_of_set_up
from obit.keeper.context import Context
from obit.keeper.limits import Limits
from obit.keeper.log import Log
from obit.keeper.output.streams import Output
from obit.keeper.process import KeeperProcess
from obit.keeper.spawn.reaper import Reaper
from obit.keeper.spawn.step_reaper import StepReapers
from obit.keeper.steps.run import Run
from obit.keeper.steps.stages import final_environment, final_time_up, planner_for
from obit.keeper.stop.before_stop import BeforeStop
from obit.keeper.stop.job_stop import JobStop
from obit.keeper.stop.tree import Tree, Trees
from obit.linux import pidfd
from obit.linux.spawn import LaunchError
from obit.model.events import RunEnded
from obit.model.process import Process
from obit.model.reasons import Kind
from obit.model.signals import signal_name, signal_number
from obit.model.spec import Step
from obit.model.status import Exit
from obit.model.stop import Audience, StopRequest
from obit.wire.loop import Timer

_SUCCESS = Outcome()
_STARTS_PER_TURN = 8  # so that a thousand ready steps do not keep the loop from its other work


class StepRunner:
    def __init__(
        self,
        process: KeeperProcess,
        log: Log,
        emit: on.Emit,
        context: Context,
        output: Output,
        trees: Trees,
        limits: Limits,
    ) -> None:
        self._loop, self._reaper, self._log, self._emit = process.loop, process.reaper, log, emit
        self._context, self._output, self._trees, self._limits = context, output, trees, limits
        self._spec = spec = context.spec
        self._several = len(context.own_steps) > 1
        self._side_by_side = len(spec.steps) > 1 and spec.max_concurrency != 1
        # On the user's terminal, the job keeps that as its controlling one.
        self._own_terminal = spec.tty and not process.on_terminal and context.leader is None
        self._step_reapers: StepReapers | None = None
        self._timer: Timer | None = None
        self._final_timer: Timer | None = None
        self.started: dict[str, Step] = {}  # each that has had a run
        # These are of the current stage.
        self.runs: dict[str, Run] = {}  # by step
        self.last_runs: dict[str, Run] = {}  # in the order in which their leaders ended
        self.job_stop: JobStop | None = None

    def obstacle(self) -> str | None:
        """Why the steps cannot be run on this machine, if they cannot."""
        if self._side_by_side and not pidfd.available():
            return "steps cannot run side by side where pidfd_send_signal is refused"
        return None

    def run(self, stage: Stage) -> None:
        """Emits OutcomeKnown, unless it is stopped first, and then StageOver."""
        self._stage, self._planner = stage, planner_for(stage, self._spec)
        self._endings: dict[str, LastRun] = {}
        self._env: dict[str, str] = {}
        self._outcome_told = self._over = False
        self.runs, self.last_runs, self.job_stop = {}, {}, None
        if (self._side_by_side or self._own_terminal) and not self._step_reapers:
            self._step_reapers = StepReapers(self._loop, self._reaper)
        if stage is Stage.FINAL:
            self._env, time_up = final_environment(self._log.events), final_time_up(self._spec)
            wait = self._spec.finalization_wait
            self._final_timer = self._loop.call_later(wait, lambda: self._emit(time_up))
        self._advance()

    def verdict(self) -> Verdict:
        judge = verdict_of_set_up if self._stage is Stage.SET_UP else verdict_of
        return judge(self._planner, self._endings)

    def close(self) -> None:
        if self._final_timer:
            self._final_timer.cancel()
        if self._step_reapers:
            self._step_reapers.dismiss()

    def send_signal(self, number: int, to: Audience | None = None) -> list[Process]:
        """Send a signal that is a message. Returns those that got it."""
        to = to or default_audience(number, self._spec.to)
        sent = [p for run in self.runs.values() for p in run.tree.send_message(number, to)]
        if not sent:
            name = signal_name(number)
            self._log.note(f"no process handles {name}, so it was not sent; --to chooses others")
        return sent

    def stop(self, request: StopRequest | None, run_hook: bool, wait: float) -> None:
        if self.job_stop is None:
            job_stop = self._new_stop(request)
            if wait and request:
                job_stop.outside_signal = signal_number(request.asked_by or "")
            job_stop.start(self._before_stop() if run_hook else None, wait)
        elif request and request.grace is not None:
            self.job_stop.shorten(request.grace)

    def spare(self, number: int, group: int | None) -> None:
        if self.job_stop:
            self.job_stop.spare(number, group)

    def kill(self) -> None:
        (self.job_stop or self._new_stop(None)).kill()

    def _new_stop(self, request: StopRequest | None) -> JobStop:
        """Nothing more is started."""
        rules = self._spec.stop_rules(request)
        self.job_stop = JobStop(self._loop, self._log, rules, self.runs, self._limits.cgroup)
        self._planner.halt()
        self._advance_at(0)
        return self.job_stop

    def _before_stop(self) -> BeforeStop | None:
        def subjects() -> list[Tree]:
            return [run.tree for run in self.runs.values()]

        if not self._spec.before_stop:
            return None
        errors = self._output.console(2)
        return BeforeStop(
            self._loop, self._log, self._context, self._reaper, self._trees, subjects, errors
        )

    # A Run calls the next four.

    def ran_out_of_memory(self, exit: Exit) -> bool:
        return self._limits.ran_out_of_memory(exit)

    def leader_ended(self, run: Run, exit: Exit, failed: bool) -> None:
        name, planner = run.step.name, self._planner
        planner.leader_ended(name, exit, stopped=run.stopped, failed=failed)
        progress = planner.steps[name]
        ended = RunEnded(
            at=self._log.at(),
            step=name,
            pid=run.pid,
            exit=exit,
            stopped=run.stopped and not failed,
            failures=progress.failures,
            next=progress.verdict,
        )
        self._log.write(ended := ended.replace(error=run.error) if run.error else ended)
        self._endings.pop(name, None)
        self._endings[name], self.last_runs[name] = LastRun(ended, run.stopped), run
        # No obituary tells of a failure that the job gets over.
        goes_on = run.step.final or not planner.outcome
        if progress.verdict == "failed" and goes_on and self._several:
            self._log.note(f"step {name} has failed: {run.error or exit.describe()}")
        finished = len(planner.steps) == 1 and progress.verdict in ("succeeded", "failed")
        if finished and self._spec.leftovers != "wait":
            self._emit(on.OutcomeKnown())
        if planner.outcome:
            self._advance_at(0)

    def left_processes(self, run: Run) -> None:
        if self._spec.leftovers == "fail" and not run.step.final and not self._planner.halted:
            message = f"{run.step.name} left processes running"
            request = StopRequest(reason=Kind.LEFTOVERS, message=message)
            self._emit(on.StopAsked(request=request, run_hook=False))

    def tree_emptied(self, run: Run) -> None:
        del self.runs[run.step.name]
        if self._step_reapers:
            self._step_reapers.give_back(run.reaper)
        self._planner.tree_emptied(run.step.name, monotonic())
        self._advance_at(0)

    def _advance_at(self, when: float) -> None:
        if self._timer is None or when < self._timer.when:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._advance)

    def _advance(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, planner = None, self._planner
        if planner.outcome and not self._outcome_told:
            self._outcome_told = True
            failure = failure_of(planner) if self._stage is Stage.OWN else None
            others = bool(self.runs) and len(planner.steps) > 1
            self._emit(on.OutcomeKnown(failure=failure, steps_running=others))
        for _ in range(_STARTS_PER_TURN):
            if (step := planner.due(monotonic())) is None:
                break
            self._start(step)
        # A step that could not be started may have decided the outcome, and asked for another turn.
        all_told = self._outcome_told or not planner.outcome
        if planner.halted and not self.runs and all_told and not self._over:
            self._finish()
        elif (when := planner.next_start) is not None:
            self._advance_at(when)

    def _finish(self) -> None:
        self._over = True
        self._limits.ran_out_of_memory(None)
        if self.job_stop:
            self.job_stop.close()
        succeeded = self._planner.outcome == _SUCCESS and not self._log.reasons
        self._emit(on.StageOver(succeeded=succeeded))

    def _start(self, step: Step) -> None:
        env = self._env
        if self._several or step.max_failures != 1 or step.daemon:
            number = self._planner.steps[step.name].runs
            env = env | {"OBIT_STEP": step.name, "OBIT_RUN": str(number)}
        reaper: Reaper = self._reaper
        fds: dict[int, int] = {}
        try:
            fds = self._output.for_run(step)
            reaper = self._step_reapers.take(self._terminal(fds)) if self._step_reapers else reaper
        except LaunchError as error:
            for fd in set(fds.values()):
                os.close(fd)
            self._new_run(step, reaper).not_started(error)
        else:
            run = self._new_run(step, reaper)
            reaper.on_reaped = run.reaped
            reaper.spawn(self._context.plan_for(step, env), fds, run, self._context.leader)

    def _terminal(self, fds: dict[int, int]) -> int | None:
        """The one that is to be a run's controlling terminal."""
        terminals = (
            fds[n] for n in (1, 2) if self._own_terminal and n in fds and os.isatty(fds[n])
        )
        return next(terminals, None)

    def _new_run(self, step: Step, reaper: Reaper) -> Run:
        run = Run(self._loop, self._log, self._spec, step, reaper, self._trees, self)
        self.runs[step.name], self.started[step.name] = run, step
        return run
