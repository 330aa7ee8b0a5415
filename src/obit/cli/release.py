"""obit release"""

from obit.cli.choice import CHOICE, chosen, tell
from obit.cli.parser import Arguments, Command
from obit.queue.client import Client

COMMAND = Command(name="release", usage=("[OPTIONS] ID...",), options={**CHOICE})


def main(arguments: Arguments) -> int:
    return tell(Client().release(**chosen(arguments)), ", not held", harmless=True)
