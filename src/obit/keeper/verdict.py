"""Which run speaks for the job, and the reasons that the job's own ending gives."""

from __future__ import annotations

from obit.model.reasons import Kind
from obit.model.record import Record
from obit.model.report import Exit
from obit.model.text import counted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.decide.steps import Planner
    from obit.keeper.run import Run


class Verdict(Record):
    exit: Exit = Exit()
    step: str | None = None
    at: float | None = None
    reason: tuple[Kind, str] | None = None


def failure_of(planner: Planner) -> tuple[Kind, str] | None:
    """The supervisor's reason for a plan that has failed. A single run needs none."""
    outcome = planner.outcome
    if outcome is None or outcome.kind is None or outcome.step is None:
        return None
    progress = planner.steps[outcome.step]
    if progress.runs == 1 and len(planner.steps) == 1:
        return None
    message = f"step {outcome.step} failed"
    if progress.runs > 1:
        message += f" {counted(progress.failures, 'time')} in {progress.runs} runs"
    if outcome.blocked:
        message += f", and step {outcome.blocked} cannot run without it"
    return outcome.kind, message


def verdict_of(planner: Planner, last_runs: dict[str, Run]) -> Verdict:
    """`last_runs` are in the order in which their leaders ended."""
    outcome, several = planner.outcome, len(planner.steps) > 1
    runs = [run for run in last_runs.values() if not run.step.ephemeral]
    if outcome is not None and outcome.step is not None:
        run = last_runs[outcome.step]
    elif outcome is not None and (several or not runs or runs[0].exit != Exit(code=0)):
        failed = sum(p.state == "failed" and not p.step.ephemeral for p in planner.steps.values())
        message = f"{counted(len(runs) - failed, 'step')} succeeded"
        message += f", and {failed} failed, which its failure limit allows" if failed else ""
        return Verdict(exit=Exit(code=0), reason=(Kind.EXITED, message))
    elif not runs:
        return Verdict()
    else:
        run = next((run for run in runs if run.stopped and run.exit != Exit(code=0)), runs[-1])
    exit = run.exit or Exit()
    kind = Kind.LAUNCH_FAILED if run.error else Kind.SIGNALLED if exit.signal else Kind.EXITED
    message = (f"step {run.step.name}: " if several else "") + (run.error or exit.describe())
    return Verdict(exit=exit, step=run.step.name, at=run.ended_at, reason=(kind, message))


def verdict_of_set_up(planner: Planner, last_runs: dict[str, Run]) -> Verdict:
    """For a job whose own steps were never reached."""
    if planner.outcome is None or planner.outcome.step is None:
        return Verdict()
    run = last_runs[planner.outcome.step]
    exit = run.exit or Exit()
    message = f"its step {run.step.name} failed, so it was not run: {run.error or exit.describe()}"
    return Verdict(exit=exit, step=run.step.name, reason=(Kind.LAUNCH_FAILED, message))
