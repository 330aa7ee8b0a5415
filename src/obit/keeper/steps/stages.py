"""Which steps each stage has, and what is special about the final ones."""

from __future__ import annotations

from collections.abc import Sequence

from obit.decide.actions import Stage
from obit.decide.steps import Planner
from obit.decide.triggers import FinalTimeUp
from obit.model.events import Event, Verdict, last
from obit.model.fold import final_state, reasons_of
from obit.model.spec import JobSpec
from obit.model.stop import StopRequest
from obit.model.units import format_duration

_OVERRUN_GRACE = 2.0  # the most that final steps get once their time is up


def planner_for(stage: Stage, spec: JobSpec) -> Planner:
    if stage is Stage.SET_UP:
        return Planner([step for step in spec.steps if step.auxiliary and not step.final], 1, 1)
    if stage is Stage.FINAL:
        return Planner([step for step in spec.steps if step.final], spec.max_concurrency, 0)
    ordinary = [step for step in spec.steps if not (step.auxiliary or step.final)]
    return Planner(ordinary, spec.max_concurrency, spec.max_failures)


def final_environment(events: Sequence[Event]) -> dict[str, str]:
    """The variables that tell a final step how the others ended."""
    reasons, exit = reasons_of(events), (last(Verdict, events) or Verdict()).exit
    return {
        "OBIT_STATE": final_state(reasons, exit).value,
        "OBIT_REASON": reasons[0].kind.value,
        "OBIT_EXIT_STATUS": "" if exit.status is None else str(exit.status),
    }


def final_time_up(spec: JobSpec) -> FinalTimeUp:
    wait = spec.finalization_wait
    message = f"the final steps were stopped after {format_duration(wait)}"
    grace = min(spec.grace, wait / 10, _OVERRUN_GRACE)
    return FinalTimeUp(request=StopRequest(message=message, grace=grace, signal=spec.signal))
