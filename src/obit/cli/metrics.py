"""`obit metrics`: the queue, for Prometheus."""

import sys

from obit.cli.parser import Arguments, Command
from obit.linux.files import write_atomically
from obit.model.errors import BadInput
from obit.model.options import Option, text
from obit.queue.client import Client
from obit.show.jobs.metrics import prometheus_text

COMMAND = Command(
    name="metrics",
    usage=("[--output FILE]",),
    about="It starts no daemon.",
    options={
        "Options": (Option("output", text("FILE"), "replace FILE atomically, for node_exporter"),)
    },
)


def main(arguments: Arguments) -> int:
    if arguments.operands:
        raise BadInput(f"obit metrics takes no {arguments.operands[0]!r}; see obit metrics --help")
    text = prometheus_text(Client()).encode()
    if (path := arguments.options.get("output")) is None:
        sys.stdout.buffer.write(text)
        return 0
    try:
        write_atomically(path, text)
    except OSError as error:
        raise BadInput(f"--output: cannot write {path}: {error.strerror}") from None
    return 0
