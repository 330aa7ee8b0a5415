"""obit signal"""

from obit.cli.choice import CHOICE, chosen, tell
from obit.cli.parser import Arguments, Command
from obit.model.errors import BadInput
from obit.model.settings import BY_NAME
from obit.model.signals import parse_signal
from obit.queue import requests
from obit.queue.client import Client

COMMAND = Command(
    name="signal",
    usage=("[OPTIONS] ID... SIG",),
    about="The signal goes to the topmost processes that handle it. If none does, nothing is sent,"
    " since it would kill them; --to tree sends it anyway.",
    options={"The signal": (BY_NAME["to"],), **CHOICE},
)


def main(arguments: Arguments) -> int:
    ids, last = arguments.operands[:-1], arguments.operands[-1:]
    choice = chosen(arguments, ids)
    if not last or choice == requests.Chosen():
        raise BadInput("obit signal takes a job and then a signal, as in: obit signal 17 USR1")
    number, to = parse_signal(last[0]), arguments.options.get("to")
    return tell(Client().ask(requests.SendSignal(chosen=choice, signal=number, to=to)))
