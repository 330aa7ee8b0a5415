"""obit ls"""

from __future__ import annotations

import sys
from itertools import islice
from typing import Any

from obit.cli.choice import FILTERS, JSON, chosen
from obit.cli.parser import Arguments, Command, flag
from obit.linux.streams import say
from obit.model import codec
from obit.model.settings import Setting
from obit.model.units import parse_count
from obit.queue.client import Client
from obit.show.table import print_jobs

_SCREENFUL = 40
COMMAND = Command(
    name="ls",
    usage=("[OPTIONS] [ID...]",),
    about=f"The table has the newest {_SCREENFUL} jobs and any older ones that are running, with"
    " one row for an array. An array's id, or --tasks, shows its tasks. --json lists every task.",
    options={
        "Choosing jobs": (*FILTERS, flag("all", "every job, not only the newest")),
        "Output": (
            Setting("limit", "N", parse_count, "only the newest N jobs"),
            flag("tasks", "a row for each task of an array"),
            JSON,
        ),
    },
    short={"-a": "all", "-n": "limit"},
)


def main(arguments: Arguments) -> int:
    client, options, choice = Client(), arguments.options, chosen(arguments)
    as_json, limit = options.get("json"), options.get("limit")
    by_task = as_json or options.get("tasks") or choice["ids"]
    trimmed = limit is None and not (as_json or choice["all"] or choice["ids"])
    if by_task and limit is None and not trimmed:
        rows: Any = client.rows(**choice)
    else:
        rows = _jobs(client, choice, _SCREENFUL if trimmed else limit, trimmed)
        if by_task and rows:
            choice["ids"] = [row["id"] for row in rows]
            rows = client.rows(**choice)
    if as_json:
        sys.stdout.write("[")
        for at, row in enumerate(rows):
            sys.stdout.write(("," if at else "") + "\n" + codec.dumps(row))
        sys.stdout.write("\n]\n")
    else:
        print_jobs(list(rows))
    return 0


def _jobs(client: Client, choice: dict[str, Any], limit: int | None, trimmed: bool) -> list[Any]:
    """Oldest first, so that the newest is next to the prompt."""
    if not trimmed:
        return list(islice(client.rows(folded=True, **choice), limit))[::-1]
    page = client.page(folded=True, limit=_SCREENFUL, **choice)
    rows: list[Any] = page["rows"]
    say(*page["notes"])
    if page["cursor"]:
        say("older jobs are left out; obit ls --all lists them")
        if not choice["states"]:
            running: dict[str, Any] = choice | {"states": ["running", "stopping"]}
            rows += client.page(folded=True, cursor=page["cursor"], **running)["rows"]
    return rows[::-1]
