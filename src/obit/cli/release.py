"""obit release"""

from obit.cli.choice import CHOICE, chosen, tell
from obit.cli.parser import Arguments, Command
from obit.queue import requests
from obit.queue.client import Client

COMMAND = Command(name="release", usage=("[OPTIONS] ID...",), options={**CHOICE})


def main(arguments: Arguments) -> int:
    outcome = Client().ask(requests.Release(chosen=chosen(arguments)))
    return tell(outcome, ", not held", harmless=True)
