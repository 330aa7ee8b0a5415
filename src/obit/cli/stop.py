"""obit stop"""

from obit.cli.choice import CHOICE, chosen, tell
from obit.cli.parser import Arguments, Command, flag
from obit.cli.wait import wait
from obit.model.options import DURATION, STOP_SIGNAL, Option, text
from obit.queue import requests
from obit.queue.client import Client

COMMAND = Command(
    name="stop",
    usage=("[OPTIONS] ID...",),
    about="Returns as soon as the stops have begun. A job that has not started ends at once. A"
    " second stop sends no second signal, but its --grace can bring the end nearer.",
    options={
        "The stop": (
            Option("grace", DURATION, "time before SIGKILL (default the job's own)"),
            Option("signal", STOP_SIGNAL, "the stop signal (default the job's own)"),
            Option("message", text("TEXT"), "why, for the report"),
            flag("requeue", "queue each for another attempt once it has stopped"),
            flag("wait", "return only when they have ended"),
        ),
        **CHOICE,
    },
)


def main(arguments: Arguments) -> int:
    client, options = Client(), arguments.options
    request = requests.Stop(
        grace=options.get("grace"),
        signal=options.get("signal"),
        message=options.get("message"),
        then="requeue" if options.get("requeue") else "end",
        chosen=chosen(arguments),
    )
    outcome = client.ask(request)
    status = tell(outcome, harmless=not options.get("requeue"))
    if options.get("wait") and outcome.ids:
        wait(client, requests.Chosen(ids=outcome.ids))
    return status
