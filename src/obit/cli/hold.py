"""obit hold"""

from obit.cli.choice import CHOICE, chosen, tell
from obit.cli.parser import Arguments, Command, flag
from obit.queue import requests
from obit.queue.client import Client

COMMAND = Command(
    name="hold",
    usage=("[OPTIONS] ID...",),
    about="A held job does not start until obit release.",
    options={
        "Running jobs": (flag("stop", "stop them with their grace, and hold another attempt"),),
        **CHOICE,
    },
)


def main(arguments: Arguments) -> int:
    if arguments.options.get("stop"):
        return tell(Client().ask(requests.Stop(chosen=chosen(arguments), then="hold")))
    outcome = Client().ask(requests.Hold(chosen=chosen(arguments)))
    return tell(outcome, "; obit hold --stop stops a running job first" if outcome.running else "")
