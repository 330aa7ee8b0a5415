"""obit rerun"""

from obit.cli.changes import ABOUT, choice_and_command
from obit.cli.choice import CHOICE, JSON, print_json, tell
from obit.cli.parser import Arguments, Command, flag
from obit.model import settings
from obit.model.spec import JobSpec
from obit.queue import requests
from obit.queue.client import Client

_NEW = [
    setting
    for setting in (*settings.REQUESTS, *settings.LIMITS, *settings.STOP, *settings.RETRIES)
    if setting.name not in ("queue", "array", "after", "snapshot")
] + [settings.BY_NAME[name] for name in ("env", "crashes", "trace")]
_FAILED = flag("failed", "only the tasks that did not succeed")
_DEPENDENTS = flag("dependents", "also the jobs that failed for want of these, with no changes")
COMMAND = Command(
    name="rerun",
    usage=("[OPTIONS] ID... [-- COMMAND...]",),
    about="A job keeps its id, folder and environment, and the reports of its earlier attempts."
    f" Prints the ids of what was queued. {ABOUT}",
    options={
        "Choosing jobs": (*CHOICE["Choosing jobs"], _FAILED, _DEPENDENTS),
        "New settings": tuple(_NEW),
        "Output": (JSON,),
    },
)


def main(arguments: Arguments) -> int:
    options = arguments.options
    changes = JobSpec(**{new.name: options[new.name] for new in _NEW if new.name in options})
    failed = options.get("failed", False)
    choice, command = choice_and_command(arguments)
    request = requests.Rerun(chosen=choice, changes=changes.over(command), failed=failed)
    outcome = Client().ask(request.replace(dependents="dependents" in options))
    if options.get("json"):
        print_json(outcome.ids)
    elif outcome.ids:
        print("\n".join(outcome.ids))
    return tell(outcome, "; nothing of it was queued", harmless=failed)
