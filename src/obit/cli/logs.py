"""obit logs"""

from __future__ import annotations

import sys
from concurrent.futures import Future
from threading import Thread

from obit.cli.choice import FILTERS, chosen, print_json
from obit.cli.parser import Arguments, Command, flag
from obit.linux.streams import say
from obit.model.errors import BadInput
from obit.model.options import COUNT, Option
from obit.queue.client import Client
from obit.queue.requests import Chosen
from obit.show.logs.files import JobLogs
from obit.show.logs.outputs import ByteOutput, Output
from obit.show.logs.printer import Printer, Selection
from obit.show.logs.terminal import TerminalOutput

_POLL = 0.1  # a log may be on a network's file system, which sends no events
COMMAND = Command(
    name="logs",
    usage=("[OPTIONS] ID...",),
    about="Prints what the job wrote. On a terminal, colours are kept, a progress bar is its last"
    " state, and no other escape is obeyed. Elsewhere it gives the bytes, but ends the unfinished"
    " last line of each of several attempts. Several jobs or tasks come one after another.",
    options={
        "Options": (
            flag("follow", "go on printing until the job has ended"),
            Option("tail", COUNT, "start N lines before the end; a redraw counts as a line"),
            Option("attempt", COUNT, "only what attempt N wrote"),
            flag("timestamps", "begin each line with the time when it came, in UTC"),
            flag("raw", "give exactly the bytes, on a terminal too"),
            flag("json", "print the files' paths as a JSON list instead"),
        ),
        "Choosing jobs": FILTERS,
    },
    short={"-f": "follow", "-n": "tail", "-t": "timestamps"},
)


def main(arguments: Arguments) -> int:
    client, options = Client(), arguments.options
    if (choice := chosen(arguments)) == Chosen():
        raise BadInput("obit logs takes a job's id, or --name; see obit ls")
    if not (ids := [row["id"] for row in client.rows(**vars(choice))]):
        raise BadInput("no job matches; see obit ls")
    selection = Selection(options.get("attempt"), options.get("tail"), "timestamps" in options)
    if options.get("json"):
        logs = (JobLogs.of(client, id) for id in ids)
        print_json([path for each in logs for path in each.files_of(selection.attempt)])
        return 0
    for id in ids:
        output = _output(raw="raw" in options)
        printer = Printer(client, id, output, selection)
        if len(ids) == 1:
            printer.check_attempt()
        else:
            print(f"==> {id} <==", flush=True)
        if options.get("follow"):
            _follow(client, id, printer)
        printer.print_news(final=True)
        if id != ids[-1]:
            output.end_line()
            output.flush()
        say(*printer.notes())
    return 0


def _output(raw: bool) -> Output:
    if raw or not sys.stdout.isatty():
        return ByteOutput(sys.stdout.buffer, raw)
    return TerminalOutput(sys.stdout)


def _follow(client: Client, id: str, printer: Printer) -> None:
    """Until the job has ended, or the one attempt that is printed has."""
    ending: Future[object] = Future()

    def wait() -> None:
        try:
            ending.set_result(client.wait(ids=[id]))
        except Exception as error:  # noqa: BLE001 - it is raised again in the main thread
            ending.set_exception(error)

    waiter = Thread(target=wait, daemon=True)
    waiter.start()
    while waiter.is_alive():
        if printer.is_attempt_over():
            return
        printer.print_news(final=False)
        waiter.join(_POLL)
    ending.result()
    printer.refresh()
