"""obit logs"""

from __future__ import annotations

import sys
from concurrent.futures import Future
from threading import Thread
from typing import Any

from obit.cli.choice import only_id, print_json
from obit.cli.parser import Arguments, Command, flag
from obit.model.options import COUNT, Option
from obit.queue.client import Client
from obit.show.logs.files import log_files
from obit.show.logs.printer import Reader

_POLL = 0.1  # a log may be on a network's file system, which sends no events
COMMAND = Command(
    name="logs",
    usage=("[OPTIONS] ID",),
    about="Prints what the job wrote, byte for byte. An array's tasks come one after another.",
    options={
        "Options": (
            flag("follow", "go on printing until the job has ended"),
            Option("tail", COUNT, "start N lines before the end"),
            flag("json", "print the files' paths as a JSON list instead"),
        )
    },
    short={"-f": "follow", "-n": "tail"},
)


def main(arguments: Arguments) -> int:
    client, options = Client(), arguments.options
    ids = [row["id"] for row in client.rows(ids=[only_id(arguments, "logs")])]
    if options.get("json"):
        print_json([path for id in ids for path in log_files(client.describe(id))])
        return 0
    for id in ids:
        if len(ids) > 1:
            print(f"==> {id} <==", flush=True)
        details = client.describe(id)
        reader = Reader(sys.stdout.buffer, options.get("tail"))
        reader.copy(log_files(details))
        if options.get("follow"):
            _follow(client, details, reader)
    return 0


def _follow(client: Client, details: dict[str, Any], reader: Reader) -> None:
    ending: Future[object] = Future()

    def wait() -> None:
        try:
            ending.set_result(client.wait(ids=[details["id"]]))
        except Exception as error:  # noqa: BLE001 - it is raised again in the main thread
            ending.set_exception(error)

    waiter = Thread(target=wait, daemon=True)
    waiter.start()
    while waiter.is_alive():
        waiter.join(_POLL)
        reader.copy(log_files(details))
    ending.result()
    reader.copy(log_files(client.describe(details["id"])))
