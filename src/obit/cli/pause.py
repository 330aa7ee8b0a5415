"""obit pause"""

from obit.cli.parser import Arguments, Command, flag
from obit.model.errors import BadInput
from obit.model.options import Option, text
from obit.queue.client import Client

COMMAND = Command(
    name="pause",
    usage=("[--queue NAME]", "--resume [--queue NAME]"),
    about="Running jobs carry on, and jobs can still be submitted. A pause outlasts the daemon.",
    options={
        "Options": (
            flag("resume", "start jobs again"),
            Option("queue", text("NAME"), "only this queue"),
        )
    },
)


def main(arguments: Arguments) -> int:
    if arguments.operands:
        raise BadInput("obit pause takes no job; obit hold keeps single jobs from starting")
    options = arguments.options
    Client().pause(not options.get("resume"), queue=options.get("queue"))
    return 0
