"""obit submit. On the start-up path."""

from __future__ import annotations

import os

from obit.cli.jobs import FILE_OPTIONS, jobs_from
from obit.cli.parser import Arguments, Command, flag
from obit.linux.streams import say
from obit.model import settings
from obit.model.errors import OWN_ERROR, BadInput
from obit.model.options import COUNT, Option, repeated, text
from obit.model.spec import JobSpec
from obit.queue.client import Client
from obit.wire import codec

_ARRAYS = (
    Option("grid", repeated("NAME=VALUE,..."), "a task for each value; repeat it to combine them"),
    Option("each_row", text("FILE"), "a task for each row of a CSV file, with its columns' values"),
    Option("commands", text("FILE"), "a task for each line, which sh runs"),
    Option("each_line", text("FILE"), "a task for each line, which is an argument (- is stdin)"),
    Option("at_once", COUNT, "how many of the array's tasks may run at once"),
)
_OWN = (
    flag("dry_run", "print the commands, and queue nothing"),
    flag("follow", "print its output, and exit as obit wait does; Ctrl-C leaves it running"),
    flag("json", "print the ids as a JSON list"),
)
COMMAND = Command(
    name="submit",
    usage=("[OPTIONS] -- COMMAND...", "[OPTIONS] --file FILE", "[OPTIONS] --commands FILE"),
    about="Prints the job's id once the job is on disk. It will run in this folder, with this"
    " environment, umask and resource limits. An array has one id, such as 17, and its tasks are"
    " 17.1, 17.2 and so on.\n\nWith --each-line, {} in the command stands for the line, which is"
    " also $OBIT_ITEM. If the command has no {}, the line is its last argument. With --grid and"
    " --each-row, {NAME} stands for a value, which is also $OBIT_VALUE_NAME. A grid's values may"
    " be ranges, as in seed=1..3.",
    options={
        "The job": (*FILE_OPTIONS, *settings.GENERAL, *_OWN),
        "Making an array": _ARRAYS,
        "What it asks of the queue": settings.REQUESTS,
        "The stop": settings.STOP,
        "Limits": settings.LIMITS,
        "Retries": settings.RETRIES,
    },
    wraps=True,
)


def main(arguments: Arguments) -> int:
    options, as_json = arguments.options, "json" in arguments.options
    if "commands" in options and (arguments.operands or "file" in options):
        raise BadInput("--commands has the commands; give no other, and no --file")
    specs = jobs_from(arguments.replace(operands=["sh"]) if "commands" in options else arguments)
    _warn_of_a_shell_line(arguments.operands)
    if as_json and "follow" in options:
        raise BadInput("give --json or --follow, not both")
    specs = [_with_plain_ids(spec) if spec.after else spec for spec in specs]
    for url in {spec.notify for spec in specs if spec.notify}:
        from obit.show.notification import sender_for  # Apprise is an extra

        sender_for(url)
    items = None
    if "dry_run" in options or any(option.name in options for option in _ARRAYS):
        from obit.cli.arrays import as_arrays, print_commands  # a plain command does without

        specs, items = as_arrays(specs, options)
        if "dry_run" in options:
            print_commands(specs, items, as_json)
            return 0
    # A submit file's jobs share a cluster number, which their files' names may hold.
    together = len(specs) > 1 and not any(spec.array for spec in specs)
    rejections: list[str] = []
    ids = Client().submit(specs, items=items, together=together, on_rejection=rejections.append)
    if together:
        ids = [f"{ids[0]}.{index}" for index in range(len(specs))]
    if "follow" in options and not rejections:
        return _follow(ids)
    print(codec.dumps(ids) if as_json else "\n".join(ids))
    say(*rejections)
    return OWN_ERROR if rejections else 0


def _with_plain_ids(spec: JobSpec) -> JobSpec:
    from obit.cli.ids import ids_in  # a job that follows no other does without

    return spec.replace(
        after=[each.replace(id=id) for each in spec.after for id in ids_in(each.id)]
    )


def _follow(ids: list[str]) -> int:
    from obit.cli import logs, wait  # they are commands of their own

    say(f"queued as job {', '.join(ids)}; Ctrl-C ends only the following")
    logs.main(Arguments(options={"follow": True}, operands=ids))
    return wait.main(Arguments(options={}, operands=ids))


def _warn_of_a_shell_line(command: list[str]) -> None:
    """Other queues give one to a shell. Here it would fail only when its turn came."""
    if len(command) == 1 and " " in command[0] and not os.path.exists(command[0]):
        say(f"warning: {command[0]!r} is taken for a program's name; for a shell, put sh -c first")
