"""obit wait"""

from __future__ import annotations

import os
import sys

from obit.cli.choice import CHOICE, JSON, chosen
from obit.cli.parser import Arguments, Command
from obit.linux.streams import say
from obit.queue import requests
from obit.queue.client import Client
from obit.queue.replies import Row, Waited
from obit.show.jobs.table import tally

COMMAND = Command(
    name="wait",
    usage=("[OPTIONS] ID...",),
    about="Exits 0 only if every job succeeded. Otherwise it exits as obit run would for the first"
    " that did not, with 124 for any that was stopped.",
    options={**CHOICE, "Output": (JSON,)},
)


def main(arguments: Arguments) -> int:
    client = Client()
    answer = wait(client, chosen(arguments))
    if arguments.options.get("json"):
        pages = client.rows_as_text(requests.Chosen(ids=answer.ids), {}) if answer.ids else ()
        sys.stdout.buffer.write(b"[")
        for at, page in enumerate(pages):
            sys.stdout.buffer.write(b"," * bool(at) + page.replace(b"\n", b""))
        sys.stdout.buffer.write(b"]\n")
    elif answer.failures:
        say(*map(_ending, answer.failures))
        if sum(answer.counts.values()) > 1:
            say(tally(answer.counts))
    elif not answer.ids and not arguments.options.get("all"):
        say("no job matches")
    return answer.status


def wait(client: Client, choice: requests.Chosen) -> Waited:
    if not os.isatty(2):
        return client.ask(requests.Wait(chosen=choice))
    from obit.show.jobs.progress import progress_bar  # only a terminal needs rich

    with progress_bar() as show:
        return client.ask(requests.Wait(chosen=choice, progress=True), show)


def _ending(row: Row) -> str:
    cause = f": {row.cause.message}" if row.cause and row.cause.message != row.message else ""
    return f"job {row.id} ({row.name}) {row.state}: {row.message} ({row.reason}){cause}"
