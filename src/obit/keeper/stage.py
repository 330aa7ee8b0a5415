"""Runs one plan of steps: a job's ordinary ones, or its final ones.

Events only note what happened. `_advance` acts once all that came together have been heard, so
two steps that fail together are both counted before either is stopped.
"""

from __future__ import annotations

from time import monotonic

from obit.keeper.run import Run
from obit.keeper.verdict import failure_of
from obit.linux.spawn import LaunchError
from obit.model.reasons import Kind
from obit.model.report import Exit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from obit.decide.steps import Planner
    from obit.decide.stop import Rules
    from obit.keeper.halt import Halt
    from obit.keeper.job import Job
    from obit.keeper.loop import Timer
    from obit.model.spec import Step

_STARTS_PER_TURN = 8  # so that a thousand ready steps do not keep the loop from its other work


class Stage:
    def __init__(
        self, job: Job, planner: Planner, env: dict[str, str], on_over: Callable[[], object]
    ) -> None:
        self.job, self.planner, self._env, self._on_over = job, planner, env, on_over
        self.runs: dict[str, Run] = {}
        self.last_runs: dict[str, Run] = {}  # in the order in which their leaders ended
        self.halt: Halt | None = None
        self._timer: Timer | None = None
        self._outcome_seen = self._over = False

    @property
    def is_decided(self) -> bool:
        """Whether it is only clearing up, so that a limit which falls due has ended nothing."""
        if self.job.setting_up:
            return False
        if len(self.planner.steps) > 1:
            return self.planner.outcome is not None
        verdicts = [self.planner.steps[name].verdict for name, run in self.runs.items() if run.exit]
        finished = bool(verdicts) and verdicts[0] in ("succeeded", "failed") and not self.halt
        return finished and self.job.spec.leftovers != "wait"

    def halted(self, rules: Rules) -> Halt:
        """Its one Halt, which the caller starts. Nothing more is run."""
        if self.halt is None:
            from obit.keeper.halt import Halt

            self.halt = Halt(self, rules)
            self.planner.halt()
            self._advance_at(0)
        return self.halt

    def leader_ended(self, run: Run, failed: bool) -> None:
        name, exit = run.step.name, run.exit or Exit()
        self.planner.leader_ended(name, exit, stopped=run.stopped, failed=failed)
        progress = self.planner.steps[name]
        self.last_runs.pop(name, None)
        self.last_runs[name] = run
        self.job.log.write(
            "exit",
            step=name,
            pid=run.pid,
            exit=exit.__dict__,
            stopped=run.stopped and not failed,
            failures=progress.failures,
            next=progress.verdict,
            **({"error": run.error} if run.error else {}),
        )
        # No obituary tells of a failure that the job gets over.
        goes_on = run.step.final or not self.planner.outcome
        if progress.verdict == "failed" and goes_on and self.job.several_steps:
            self.job.log.note(f"step {name} has failed: {run.error or exit.describe()}")
        if self.planner.outcome:
            self._advance_at(0)

    def tree_emptied(self, run: Run) -> None:
        del self.runs[run.step.name]
        if self.job.wardens:
            self.job.wardens.give_back(run.nursery)
        self.planner.tree_emptied(run.step.name, monotonic())
        self._advance_at(0)

    def left_processes(self, run: Run) -> None:
        if self.job.spec.leftovers == "fail" and not run.step.final and not self.planner.halted:
            self.job.log.reason(Kind.LEFTOVERS, f"{run.step.name} left processes running")
            self.halted(self.job.rules()).start(hook=False)

    def advance(self) -> None:
        self._timer = None
        planner = self.planner
        if planner.outcome and not self._outcome_seen:
            self._outcome_seen = True
            own = self.job.phase == "ordinary" and not self.job.setting_up
            if own and (failure := failure_of(planner)):
                self.job.log.reason(*failure)
            if self.runs and len(planner.steps) > 1:
                self.halted(self.job.rules()).start(hook=False)
        for _ in range(_STARTS_PER_TURN):
            if (step := planner.due(monotonic())) is None:
                break
            self._start(step)
        if planner.halted and not self.runs and not self._over:
            if planner.outcome and not self._outcome_seen:
                return  # a step that could not be started has asked for another turn
            self._over = True
            if self.halt:
                self.halt.close()
            self._on_over()
        elif (when := planner.next_start) is not None:
            self._advance_at(when)

    def _advance_at(self, when: float) -> None:
        if self._timer is None or when < self._timer.when:
            if self._timer:
                self._timer.cancel()
            self._timer = self.job.loop.call_at(when, self.advance)

    def _start(self, step: Step) -> None:
        job = self.job
        env = self._env
        if job.several_steps or step.max_failures != 1 or step.daemon:
            env = env | {
                "OBIT_STEP": step.name,
                "OBIT_RUN": str(self.planner.steps[step.name].runs),
            }
        run = Run(self, step, job.nursery)
        try:
            if job.wardens:
                run = Run(self, step, job.wardens.take())
            fds = job.output.for_run(step)
        except LaunchError as error:
            self.runs[step.name] = run
            run.not_started(error)
        else:
            self.runs[step.name] = run
            run.nursery.on_reaped = run.reaped
            run.nursery.spawn(job.context.launch(step, env), fds, run)
