"""One attempt at a job, from its first event to its last.

Its phases:

    preparing --> ordinary --> final --> sweeping --> draining --> ended
        |        (its steps)  (its final  (nothing is  (its output
        |                        steps)   left alive)  is written)
        +-- a stop, or a limit that fails ---^
"""

from __future__ import annotations

import time

from obit.decide.steps import Outcome, Planner
from obit.keeper.context import Context
from obit.keeper.ending import Ending
from obit.keeper.log import Log, rule_fields
from obit.keeper.oom import OomEvidence
from obit.keeper.output import Output
from obit.keeper.stage import Stage
from obit.keeper.verdict import Verdict, verdict_of, verdict_of_set_up
from obit.linux.spawn import Heritage, LaunchError
from obit.model.reasons import Kind
from obit.model.report import Exit
from obit.model.signals import signal_name
from obit.model.units import format_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal

    from obit.decide.stop import Rules
    from obit.keeper.assignment import Assignment
    from obit.keeper.clocks import Clocks
    from obit.keeper.companion import Companion
    from obit.keeper.halt import Halt
    from obit.keeper.journal import Journal
    from obit.keeper.keeper import Keeper
    from obit.keeper.loop import Timer
    from obit.keeper.meter import Meter
    from obit.keeper.relay import RelayLink
    from obit.keeper.run import Run
    from obit.keeper.tasks import Tasks
    from obit.keeper.tree import Tree
    from obit.keeper.warden import Wardens
    from obit.model.process import Identity, Process
    from obit.model.spec import Audience

    Phase = Literal["preparing", "ordinary", "final", "sweeping", "draining", "ended"]

_MEASURED = ("cpu_time", "memory", "soft_memory", "disk", "processes", "sample")
_OVERRUN_GRACE = 2.0  # the most that final steps get once their time is up


def _has_pidfds() -> bool:
    from obit.linux import pidfd

    return pidfd.available()


class Job:
    def __init__(self, keeper: Keeper, assignment: Assignment, journal: Journal) -> None:
        self.keeper, self.loop, self.nursery = keeper, keeper.loop, keeper.nursery
        self.assignment, self.spec, self.id = assignment, assignment.spec, assignment.id
        self.phase: Phase = "preparing"
        self.log = Log(journal)
        self.ledger: dict[Identity, int] = {}
        self.context = Context(assignment)
        self.output = Output(self.spec, self.context, assignment.attempt, self._start_relay)
        self._clocks: Clocks | None = None
        self.oom = OomEvidence(self)
        self.meter: Meter | None = None
        self.wardens: Wardens | None = None
        self.stage: Stage | None = None
        self.companion: Companion | None = None
        self.several_steps = len(self.spec.own_steps) > 1
        self.setting_up = False  # its stage is that of the auxiliary steps which come first
        self.tasks: Tasks | None = None
        self.interrupted = False  # a stop was requested, in whichever phase
        self.verdict = Verdict()
        self.was_stopped = False  # in its ordinary phase
        self._ending = Ending(self)
        self._timer: Timer | None = None

    @property
    def runs(self) -> dict[str, Run]:
        return self.stage.runs if self.stage else {}

    @property
    def clocks(self) -> Clocks:
        from obit.keeper.clocks import Clocks

        self._clocks = self._clocks or Clocks(self)
        return self._clocks

    @property
    def succeeded(self) -> bool:
        """Whether it has ended well by itself, with no other reason."""
        return self.verdict.exit.code == 0 and [r.kind for r in self.log.reasons] == [Kind.EXITED]

    def rules(self, **changes: Any) -> Rules:
        from obit.decide.stop import Rules

        return Rules(**rule_fields(self.spec) | {k: v for k, v in changes.items() if v is not None})

    def tree_of(self, roots: Callable[[], list[int]], step: str = "") -> Tree:
        from obit.keeper.tree import Tree

        return Tree(roots, self.log, self.ledger, step, self.output.inputs)

    def stop(
        self, kind: Kind, message: str, asked_by: int | None = None, **changes: Any
    ) -> Halt | None:
        """Add a reason. Returns the stop, new or under way, for the caller to start.

        `changes` to the rules count only if this begins the stop. The final steps of a job that
        has been stopped already are left to run. `then` among them is what is to follow.
        """
        then = changes.pop("then", None) or ("end" if kind is Kind.STOP_REQUESTED else None)
        changes["signal"] = changes.get("signal") or self.spec.signal_before.get(then or "")
        self.interrupted |= kind is Kind.STOP_REQUESTED and then == "end"
        if self.phase == "draining":
            self._ending.abandon_output()
        if self.phase not in ("preparing", "ordinary", "final"):
            return None
        name = signal_name(asked_by) if asked_by else None
        self.log.reason(kind, message, signal=name, then=then)
        if self.stage is None:
            self._sweep()
        elif self.phase == "ordinary" or not self.was_stopped or changes.get("grace") is not None:
            if self._clocks:
                self._clocks.stop_began()
            return self.stage.halted(self.rules(**changes))
        return None

    def limit_reached(
        self, kind: Kind, message: str, at_once: bool = False, certain: bool = False
    ) -> None:
        """A limit ends nothing once the job is only clearing up, unless it is `certain` to have."""
        if self.stage and self.phase == "final" and at_once:
            self.log.note(f"the final steps were killed: they {message}")
            self.stage.halted(self.rules()).kill()
        elif self.stage and self.phase == "ordinary":
            if not (at_once or certain) and self.stage.is_decided:
                return
            self.oom.found |= at_once
            if halt := self.stop(kind, message):
                halt.kill() if at_once else halt.start(hook=True)

    def signal(self, number: int, to: Audience | None = None) -> list[Process]:
        """Send a signal that is a message. Returns those that got it."""
        from obit.decide.audience import default_audience

        to = to or default_audience(number, self.spec.to)
        sent = [p for run in self.runs.values() for p in run.tree.send_message(number, to)]
        if not sent:
            name = signal_name(number)
            self.log.note(f"no process handles {name}, so it was not sent; --to chooses others")
        return sent

    def set_time(self, limit: float) -> None:
        self.spec = self.spec.replace(time=limit)
        self.log.write("update", limits={"time": limit})
        if self.phase == "ordinary":
            self.clocks.set_time(limit)

    def begin(self) -> None:
        assignment = self.assignment
        self.nursery.reset_usage()
        self.log.open(assignment, self.keeper.identity)
        if self.spec.companion:
            from obit.keeper.companion import Companion

            try:
                self.companion = Companion(self, self.spec.companion)
            except LaunchError as error:
                self.stop(Kind.LIMITS_FAILED, f"the helper for its policies did not start: {error}")
                return
        if assignment.delay:
            self._timer = self.loop.call_later(assignment.delay, self._prepare)
        else:
            self._prepare()

    def _prepare(self) -> None:
        spec = self.spec
        try:
            self.context.write_files()
            self.output.open()
        except LaunchError as error:
            self.verdict = Verdict(exit=Exit(code=error.status))
            self.stop(Kind.LAUNCH_FAILED, str(error))
            return
        if self._runs_side_by_side() and not _has_pidfds():
            self._start("steps cannot run side by side where pidfd_send_signal is refused")
        elif any(getattr(spec, name) for name in _MEASURED) or spec.enforcement == "cgroup":
            from obit.keeper.meter import Meter

            self.meter = Meter(self)
            self.meter.prepare([*self.keeper.own_pids, *self.nursery.spared], self._start)
        else:
            self._start(None)

    def _runs_side_by_side(self) -> bool:
        return len(self.spec.steps) > 1 and self.spec.max_concurrency != 1

    def _start(self, obstacle: str | None) -> None:
        if self.phase != "preparing":
            return
        if obstacle:
            self.stop(Kind.LIMITS_FAILED, obstacle)
            return
        spec, outset = self.spec, self.keeper.outset
        ahead, outset.head_start = outset.head_start, None
        now, clock = (ahead.time, ahead.clock) if ahead else (time.time(), time.monotonic())
        self.nursery.spawned_ahead = ahead.pid if ahead else None
        cgroup = self.meter and self.meter.cgroup
        self.phase, self.log.started = "ordinary", clock
        self.log.write(
            "start",
            time=now,
            clock=self.log.started,
            enforcement="cgroup" if cgroup else "proc",
            cgroup=cgroup and cgroup.path,
            private_folder=self.context.private_folder,
        )
        env = self.context.environment(self.keeper.address, spec.time and now + spec.time)
        timed = spec.time or spec.idle_timeout or spec.start_timeout
        self.nursery.heritage = Heritage(
            env=env | self.clocks.start() if timed else env,
            signals=outset.job_signals,
            umask=self.assignment.umask,
            cgroup=cgroup.procs_file if cgroup else None,
            group=outset.step_group if self.several_steps else outset.job_group,
        )
        if self.meter:
            self.meter.start()
        if self._runs_side_by_side():
            from obit.keeper.warden import Wardens

            self.wardens = Wardens(self.loop, self.nursery)
        if first := [step for step in spec.steps if step.auxiliary and not step.final]:
            self.setting_up = True
            self.stage = Stage(self, Planner(first, 1, 1), {}, self._set_up)
            self.stage.advance()
        else:
            self._run_own_steps()

    def _set_up(self) -> None:
        assert self.stage
        if self.log.reasons or self.stage.planner.outcome != Outcome():
            self._finalize()
        else:
            self.setting_up = False
            self._run_own_steps()

    def _run_own_steps(self) -> None:
        spec = self.spec
        ordinary = [step for step in spec.own_steps if not step.final]
        planner = Planner(ordinary, spec.max_concurrency, spec.max_failures)
        self.stage = Stage(self, planner, {}, self._finalize)
        self.stage.advance()

    def _start_relay(self) -> RelayLink:
        from obit.keeper.relay import RelayLink

        return RelayLink(self)

    def _finalize(self) -> None:
        assert self.stage
        self.oom.look()
        self.oom.note_doubt()
        if self._clocks:
            self._clocks.close()
        self.was_stopped = any(reason.kind.state == "stopped" for reason in self.log.reasons)
        judge = verdict_of_set_up if self.setting_up else verdict_of
        verdict = self.verdict = judge(self.stage.planner, self.stage.last_runs)
        if verdict.reason:
            self.log.reason(*verdict.reason, at=verdict.at)
        self.log.write("verdict", exit=verdict.exit.__dict__, step=verdict.step)
        finals = [step for step in self.spec.steps if step.final]
        if not finals:
            self._sweep()
            return
        from obit.model.fold import final_state, in_order

        reasons = in_order(self.log.reasons)
        env = {
            "OBIT_STATE": str(final_state(reasons, verdict.exit)),
            "OBIT_REASON": str(reasons[0].kind),
            "OBIT_EXIT_STATUS": "" if verdict.exit.status is None else str(verdict.exit.status),
        }
        self.phase = "final"
        self._timer = self.loop.call_later(self.spec.finalization_wait, self._overran)
        self.stage = Stage(self, Planner(finals, self.spec.max_concurrency, 0), env, self._sweep)
        self.stage.advance()

    def _overran(self) -> None:
        assert self.stage
        wait = self.spec.finalization_wait
        self.log.note(f"the final steps were stopped after {format_duration(wait)}")
        grace = min(self.spec.grace, wait / 10, _OVERRUN_GRACE)
        self.stage.halted(self.rules(grace=grace)).shorten(grace)

    def _sweep(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._ending.begin()
