"""obit submit. On the start-up path."""

from __future__ import annotations

import os

from obit.cli.jobs import FILE_OPTIONS, jobs_from
from obit.cli.parser import Arguments, Command, flag
from obit.linux.streams import say
from obit.model import settings
from obit.model.errors import OWN_ERROR
from obit.model.options import COUNT, Option, text
from obit.queue.client import Client
from obit.queue.items import limited, over_items, read_items
from obit.wire import codec

_OWN = (
    Option("each_line", text("FILE"), "make an array with a task for each line (- is stdin)"),
    Option("at_once", COUNT, "how many of the array's tasks may run at once"),
    flag("json", "print the ids as a JSON list"),
)
COMMAND = Command(
    name="submit",
    usage=("[OPTIONS] -- COMMAND...", "[OPTIONS] --file FILE"),
    about="Prints the job's id once the job is on disk. It will run in this folder, with this"
    " environment, umask and resource limits. An array has one id, such as 17, and its tasks are"
    " 17.1, 17.2 and so on.\n\nWith --each-line, {} in the command stands for the line, which is"
    " also $OBIT_ITEM. If the command has no {}, the line is its last argument.",
    options={
        "The job": (*FILE_OPTIONS, *settings.GENERAL, *_OWN),
        "What it asks of the queue": settings.REQUESTS,
        "The stop": settings.STOP,
        "Limits": settings.LIMITS,
        "Retries": settings.RETRIES,
    },
    wraps=True,
)


def main(arguments: Arguments) -> int:
    options = dict(arguments.options)
    lines, at_once, as_json = (options.pop(option.name, None) for option in _OWN)
    specs = jobs_from(arguments.replace(options=options))
    _warn_of_a_shell_line(arguments.operands)
    for url in {spec.notify for spec in specs if spec.notify}:
        from obit.show.notification import sender_for  # Apprise is an extra

        sender_for(url)
    items = None
    if lines or at_once is not None:
        if lines:
            items = read_items(lines)
            specs = [over_items(spec, items) for spec in specs]
        if at_once is not None:
            specs = [limited(spec, at_once) for spec in specs]
    # A submit file's jobs share a cluster number, which their files' names may hold.
    together = len(specs) > 1 and not any(spec.array for spec in specs)
    rejections: list[str] = []
    ids = Client().submit(specs, items=items, together=together, on_rejection=rejections.append)
    if together:
        ids = [f"{ids[0]}.{index}" for index in range(len(specs))]
    print(codec.dumps(ids) if as_json else "\n".join(ids))
    say(*rejections)
    return OWN_ERROR if rejections else 0


def _warn_of_a_shell_line(command: list[str]) -> None:
    """Other queues give one to a shell. Here it would fail only when its turn came."""
    if len(command) == 1 and " " in command[0] and not os.path.exists(command[0]):
        say(f"warning: {command[0]!r} is taken for a program's name; for a shell, put sh -c first")
