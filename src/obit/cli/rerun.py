"""obit rerun"""

from obit.cli.choice import CHOICE, JSON, chosen, print_json, tell
from obit.cli.parser import Arguments, Command, flag
from obit.model import settings
from obit.model.spec import JobSpec
from obit.queue import requests
from obit.queue.client import Client

_NEW = [
    setting
    for setting in (*settings.REQUESTS, *settings.LIMITS, *settings.STOP, *settings.RETRIES)
    if setting.name not in ("queue", "array", "after")
] + [settings.BY_NAME[name] for name in ("env", "crashes", "trace")]
_FAILED = flag("failed", "only the tasks that did not succeed")
COMMAND = Command(
    name="rerun",
    usage=("[OPTIONS] ID...",),
    about="A job keeps its id, folder and environment, and the reports of its earlier attempts."
    " Prints the ids of what was queued.",
    options={
        "Choosing jobs": (*CHOICE["Choosing jobs"], _FAILED),
        "New settings": tuple(_NEW),
        "Output": (JSON,),
    },
)


def main(arguments: Arguments) -> int:
    options = arguments.options
    changes = JobSpec(**{new.name: options[new.name] for new in _NEW if new.name in options})
    failed = options.get("failed", False)
    outcome = Client().ask(requests.Rerun(chosen=chosen(arguments), changes=changes, failed=failed))
    if options.get("json"):
        print_json(outcome.ids)
    elif outcome.ids:
        print("\n".join(outcome.ids))
    return tell(outcome, "; nothing of it was queued", harmless=failed)
