"""obit clean"""

from obit.cli.choice import CHOICE, JSON, chosen, print_json
from obit.cli.parser import Arguments, Command
from obit.linux.streams import say
from obit.model.errors import OWN_ERROR
from obit.model.options import DURATION, Option
from obit.model.text import counted
from obit.queue.client import Client

_OLDER = Option("older_than", DURATION, "jobs that ended at least this long ago")
COMMAND = Command(
    name="clean",
    usage=("[OPTIONS] [ID...]",),
    about="With no choice of jobs, every one that has ended is forgotten. An array goes as a whole,"
    " once all its tasks have ended. Files that a job named for its own output are left alone.",
    options={"Choosing jobs": (*CHOICE["Choosing jobs"], _OLDER), "Output": (JSON,)},
)


def main(arguments: Arguments) -> int:
    options = arguments.options
    outcome = Client().clean(older_than=options.get("older_than", 0), **vars(chosen(arguments)))
    say(*(f"{note}, so it was kept" for note in outcome["notes"]))
    if options.get("json"):
        print_json(outcome["ids"])
    else:
        say(f"forgot {counted(len(outcome['ids']), 'job')}")
    return OWN_ERROR if outcome["notes"] else 0
