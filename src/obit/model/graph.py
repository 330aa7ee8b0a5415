"""Checks that a job's steps can be run in some order. Linear in steps and edges."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from obit.model.errors import BadInput, nearest
from obit.model.spec import MAX_STEPS, Step

_NAME_MAX = 255
_LONGEST_CYCLE_SHOWN = 20


def check_steps(steps: Sequence[Step]) -> None:
    """Raises BadInput, naming the steps at fault."""
    check_step_count(len(steps))
    by_name: dict[str, Step] = {}
    for step in steps:
        check_step_name(step.name)
        if step.name in by_name:
            raise BadInput(f"duplicate step {step.name!r}; give each step a name of its own")
        by_name[step.name] = step
    for step in steps:
        for name in step.after:
            if name not in by_name:
                hint = nearest(name, list(by_name))
                raise BadInput(f"step {step.name!r} waits for the unknown step {name!r}{hint}")
            _check_edge(step, by_name[name])
    if cycle := find_cycle(by_name):
        if len(cycle) > _LONGEST_CYCLE_SHOWN:
            cycle[10:-5] = [f"({len(cycle) - 15} more)"]
        raise BadInput(f"steps wait for each other in a cycle: {' -> '.join(cycle)}")


def check_step_count(count: int) -> None:
    if not count:
        raise BadInput("there is no step to run")
    if count > MAX_STEPS:
        raise BadInput(f"{count} steps are more than the limit of {MAX_STEPS}")


def check_step_name(name: str) -> str:
    """A step's name is also the name of the folder that holds its logs."""
    if not name or name[0] == "." or "/" in name or "\0" in name:
        raise BadInput(f"{name!r} cannot name a step: use a file name, with no / or leading dot")
    if len(name.encode(errors="replace")) > _NAME_MAX:
        raise BadInput(f"the step name {name[:20]!r}... is longer than {_NAME_MAX} bytes")
    return name


def _check_edge(step: Step, before: Step) -> None:
    if before.daemon:
        cause = "a daemon never finishes"
    elif before.ephemeral and not step.ephemeral:
        cause = "only an ephemeral step may wait for an ephemeral one"
    elif before.final != step.final:
        cause = "an order cannot mix final and ordinary steps, as final ones always come last"
    else:
        return
    raise BadInput(f"step {step.name!r} cannot wait for {before.name!r}: {cause}")


def find_cycle(by_name: dict[str, Step]) -> list[str]:
    """A path on which each step waits for the next and the last is the first, or nothing."""
    try:
        TopologicalSorter({name: step.after for name, step in by_name.items()}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []
