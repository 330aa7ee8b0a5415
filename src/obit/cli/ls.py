"""obit ls"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from obit.cli.choice import FILTERS, JSON, chosen
from obit.cli.parser import Arguments, Command, flag
from obit.linux.streams import say
from obit.model.arrays import MAX_LISTED
from obit.model.errors import BadInput
from obit.model.options import COUNT, Option
from obit.model.record import Data
from obit.queue.client import Client
from obit.queue.protocol import parse_id
from obit.queue.requests import Chosen
from obit.show.jobs.row import JobRow
from obit.show.jobs.table import print_jobs
from obit.show.logs.latest import latest_lines
from obit.wire import codec

_SCREENFUL = 40
COMMAND = Command(
    name="ls",
    usage=("[OPTIONS] [ID...]",),
    about=f"The table has the newest {_SCREENFUL} jobs and any older ones that are running, with"
    " one row for an array. An array's id, or --tasks, shows its tasks. --json lists every task."
    " A running job's row has the latest line that it wrote, and how long ago.",
    options={
        "Choosing jobs": (*FILTERS, flag("all", "every job, not only the newest")),
        "Output": (
            Option("limit", COUNT, "only the newest N jobs"),
            flag("tasks", "a row for each task of an array"),
            JSON,
        ),
    },
    short={"-a": "all", "-n": "limit"},
)


def main(arguments: Arguments) -> int:
    client, options, choice = Client(), arguments.options, vars(chosen(arguments))
    as_json, limit = options.get("json"), options.get("limit")
    named = choice["ids"] or "where" in options
    by_task = as_json or options.get("tasks") or named
    trimmed = limit is None and not (as_json or choice["all"] or named)
    notes: dict[str, None] = {}
    if as_json and limit is None:
        _print_json(client.rows_as_text(Chosen(**choice), notes))
    else:
        if by_task and limit is None and not trimmed:
            rows: Iterable[Data] = client.rows(notes=notes, **choice)
        else:
            rows = _jobs(client, choice, limit, trimmed, notes)
            if by_task and rows:
                rows = _tasks_of(client, choice, [str(row["id"]) for row in rows])
        if as_json:
            _print_json(codec.dumps(row).encode() for row in rows)
        else:
            _print_table(client, rows)
    sys.stdout.flush()
    say(*notes)
    return 0


def _print_json(texts: Iterator[bytes]) -> None:
    # The first is read before anything is printed, so that a refusal leaves no "[" behind.
    out, first = sys.stdout.buffer, next(texts, None)
    out.write(b"[" if first is None else b"[\n" + first)
    for text in texts:
        out.writelines((b",\n", text))
    out.write(b"\n]\n")


def _print_table(client: Client, rows: Iterable[Data]) -> None:
    shown = list(map(JobRow.from_data, islice(rows, MAX_LISTED + 1)))
    if len(shown) > MAX_LISTED:
        say(f"only the first {MAX_LISTED} rows are shown; obit ls --json lists them all")
        shown.pop()
    print_jobs(shown, latest_lines(client, shown))


def _jobs(
    client: Client,
    choice: Mapping[str, Any],
    limit: int | None,
    trimmed: bool,
    notes: dict[str, None],
) -> Sequence[Data]:
    """A row for each job or whole array, oldest first, so that the newest is next to the prompt."""
    if not trimmed:
        return [*islice(client.rows(folded=True, notes=notes, **choice), limit)][::-1]
    page = client.page(folded=True, limit=_SCREENFUL, **choice)
    rows: list[Data] = page["rows"]
    notes.update(dict.fromkeys(page["notes"]))
    if page["cursor"]:
        say("older jobs are left out; obit ls --all lists them")
        if not choice["states"]:
            running = {**choice, "states": ["running", "stopping"]}
            rows += client.page(folded=True, cursor=page["cursor"], **running)["rows"]
    return rows[::-1]


def _tasks_of(client: Client, choice: Mapping[str, Any], ids: list[str]) -> Iterator[Data]:
    """The tasks of these jobs. A job that has been cleaned since it was listed is passed over."""
    given, filters = None, {key: value for key, value in choice.items() if key != "ids"}
    try:
        for given in client.rows(ids=ids, **filters):
            yield given
    except BadInput:
        for id in (id for id in ids if not given or parse_id(id)[0] > given["job"]):
            with suppress(BadInput):
                yield from client.rows(ids=[id], **filters)
