"""Which run's status stands for the job, and the reasons that the job's own ending gives."""

from collections.abc import Mapping
from typing import NamedTuple

from obit.decide.steps import Planner
from obit.model.events import RunEnded
from obit.model.reasons import Kind
from obit.model.status import Exit
from obit.model.stop import StopRequest
from obit.model.text import counted

_SUCCESS = Exit(code=0)


class LastRun(NamedTuple):
    """The end of a step's latest run."""

    ended: RunEnded
    stopped: bool  # a stop had reached it, even if it then crashed


class Verdict(NamedTuple):
    exit: Exit = Exit()
    step: str | None = None
    reason: StopRequest | None = None
    at: float | None = None  # when that reason arose


def failure_of(planner: Planner) -> StopRequest | None:
    """The supervisor's reason for steps that have failed. A job of a single run needs none."""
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
    return StopRequest(reason=outcome.kind, message=message)


def verdict_of(planner: Planner, last_runs: Mapping[str, LastRun]) -> Verdict:
    """`last_runs` are by step, in the order in which their leaders ended."""
    outcome, several = planner.outcome, len(planner.steps) > 1
    runs = [run for name, run in last_runs.items() if not planner.steps[name].step.ephemeral]
    if outcome is not None and outcome.step is not None:
        run = last_runs[outcome.step].ended
    elif outcome is not None and (several or not runs or runs[0].ended.exit.code != 0):
        failed = sum(p.state == "failed" and not p.step.ephemeral for p in planner.steps.values())
        message = f"{counted(len(runs) - failed, 'step')} succeeded"
        message += f", and {failed} failed, which its failure limit allows" if failed else ""
        return Verdict(_SUCCESS, reason=StopRequest(reason=Kind.EXITED, message=message))
    elif not runs:
        return Verdict()
    else:
        run = next((r for r in runs if r.stopped and r.ended.exit.code != 0), runs[-1]).ended
    kind = Kind.LAUNCH_FAILED if run.error else Kind.SIGNALLED if run.exit.signal else Kind.EXITED
    message = (f"step {run.step}: " if several else "") + (run.error or run.exit.describe())
    return Verdict(run.exit, run.step, StopRequest(reason=kind, message=message), run.at)


def verdict_of_set_up(planner: Planner, last_runs: Mapping[str, LastRun]) -> Verdict:
    """The verdict on a job whose own steps were never reached."""
    if planner.outcome is None or planner.outcome.step is None:
        return Verdict()
    run = last_runs[planner.outcome.step].ended
    message = f"its step {run.step} failed, so it was not run: {run.error or run.exit.describe()}"
    return Verdict(run.exit, run.step, StopRequest(reason=Kind.LAUNCH_FAILED, message=message))
