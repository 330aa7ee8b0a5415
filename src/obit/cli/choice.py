"""The options by which commands choose jobs, and how they say what they did."""

from __future__ import annotations

import sys

from obit.cli.ids import ids_in, one_id
from obit.cli.parser import Arguments, flag
from obit.linux.streams import say
from obit.model.errors import OWN_ERROR, BadInput, nearest
from obit.model.options import Option, Syntax, text
from obit.model.reasons import State
from obit.queue.replies import Outcome
from obit.queue.requests import Chosen
from obit.wire import codec


def _parse_states(text: str) -> tuple[str, ...]:
    known = [state.value for state in State]
    states = tuple(word.strip().lower() for word in text.split(","))
    for state in states:
        if state not in known:
            hint = nearest(state, known) or f"; there are: {', '.join(known)}"
            raise BadInput(f"there is no state {state!r}{hint}")
    return states


def _parse_value(text: str) -> dict[str, tuple[str, ...]]:
    name, equals, values = text.partition("=")
    if not name or not equals:
        raise BadInput(f"{text!r} is not a name with its values; write lr=0.1 or seed=1,2")
    return {name: (values, *values.split(","))}  # a value may have a comma of its own


FILTERS = (
    Option("name", text("PATTERN"), "jobs whose name matches, as in 'train-*'"),
    Option("state", Syntax("STATE,...", _parse_states), "jobs in one of these states"),
    Option("queue", text("NAME"), "jobs of this queue"),
    Option("where", Syntax("NAME=VALUE", _parse_value), "a sweep's tasks that have this value"),
)
CHOICE = {"Choosing jobs": (*FILTERS, flag("all", "every job that it applies to"))}
JSON = flag("json", "print JSON")


def chosen(arguments: Arguments, ids: list[str] | None = None) -> Chosen:
    options = arguments.options
    # A quoted "$(obit submit ...)" may hold several lines.
    ids = [
        id for word in (arguments.operands if ids is None else ids) for id in word.split() or [""]
    ]
    return Chosen(
        ids=tuple(id for word in ids for id in ids_in(word)),
        name=options.get("name"),
        states=options.get("state", ()),
        queue=options.get("queue"),
        all=options.get("all", False),
        **({"where": options["where"]} if "where" in options else {}),  # an older daemon has none
    )


def only_id(arguments: Arguments, command: str) -> str:
    if len(arguments.operands) != 1:
        raise BadInput(f"obit {command} takes one job's id; see obit ls")
    return one_id(arguments.operands[0])


def print_json(data: object) -> None:
    sys.stdout.write(codec.dumps(data) + "\n")


def tell(outcome: Outcome, advice: str = "", harmless: bool = False) -> int:
    """Say which jobs were passed over. Unless that is `harmless`, it is an error."""
    say(*(note + advice for note in outcome.notes))
    if not outcome.count and not outcome.notes:
        say("no job matches")
    return OWN_ERROR if outcome.notes and not harmless else 0
