"""obit update"""

from obit.cli.changes import ABOUT, choice_and_command
from obit.cli.choice import CHOICE, tell
from obit.cli.parser import Arguments, Command
from obit.model.errors import BadInput
from obit.model.options import Option, Syntax
from obit.model.settings import BY_NAME
from obit.model.spec import JobSpec
from obit.queue import requests
from obit.queue.client import Client

_WAITING = (
    *("begin", "env", "cpus", "gpus", "request_memory", "resources"),
    *("memory", "soft_memory", "cpu_time", "grace"),
)


def _parse_time(text: str) -> tuple[bool, float]:
    return text.startswith("+"), BY_NAME["time"].syntax.parse(text.removeprefix("+"))


COMMAND = Command(
    name="update",
    usage=("[OPTIONS] ID... [-- COMMAND...]",),
    about="A running job's $OBIT_DEADLINE keeps the value that it started with. A job that has not"
    f" started can be given another command. {ABOUT}",
    options={
        "For any job": (
            Option("time", Syntax("[+]D", _parse_time), "the time limit, or with + that much more"),
            BY_NAME["priority"],
            BY_NAME["retries"],
        ),
        "For a job that has not started": tuple(BY_NAME[name] for name in _WAITING),
        **CHOICE,
    },
)


def main(arguments: Arguments) -> int:
    options = arguments.options
    fields = {name: options[name] for name in ("priority", "retries", *_WAITING) if name in options}
    more, time = options.get("time", (False, None))
    if time and not more:
        fields["time"] = time
    choice, command = choice_and_command(arguments)
    if not fields and not time and not command.steps:
        raise BadInput("say what to change, as in --time +1h or --priority 5")
    changes = JobSpec(**fields).over(command)
    request = requests.Update(chosen=choice, changes=changes, more_time=time if more else None)
    return tell(Client().ask(request))
