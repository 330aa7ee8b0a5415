"""obit daemon"""

from __future__ import annotations

import os

from obit.cli.choice import JSON, print_json
from obit.cli.parser import Arguments, Command, flag
from obit.linux.streams import say
from obit.model.errors import OWN_ERROR, BadInput, nearest
from obit.model.text import printable
from obit.model.units import format_size
from obit.queue import requests, start_daemon, unit
from obit.queue.client import Client
from obit.queue.replies import Status
from obit.show.jobs.gpus import Card
from obit.show.jobs.table import tally

_NOT_RUNNING = 3  # as an init script's status is
COMMAND = Command(
    name="daemon",
    usage=("start|stop|status [--json]", "install|uninstall", "run", "unit [--install]"),
    about="Any command starts the daemon when it needs it. stop leaves running jobs running, and"
    f" the next daemon adopts them. status starts none, and exits {_NOT_RUNNING} if there is none."
    " install makes it a systemd user service that starts at boot. run is the daemon in the"
    " foreground, and unit prints the service's text.",
    options={"Options": (JSON, flag("install", "write the unit where systemd looks for it"))},
)
_ACTIONS = ("start", "stop", "status", "install", "uninstall", "run", "unit")


def main(arguments: Arguments) -> int:
    action = " ".join(arguments.operands)
    if action not in _ACTIONS:
        raise BadInput(f"obit daemon takes one of {', '.join(_ACTIONS)}{nearest(action, _ACTIONS)}")
    client, as_json = Client(), arguments.options.get("json")
    if action == "run":
        words = [*start_daemon.command(client.home), "--foreground"]
        os.execve(words[0], words, start_daemon.environment())
    if action == "unit":
        return _unit(client, arguments.options.get("install", False))
    if action in ("install", "uninstall"):
        say(*(unit.install if action == "install" else unit.uninstall)(client.home))
        return 0
    status = None
    if action == "stop":
        client.shut_down()
    else:
        status = client.ask(requests.Status()) if action == "start" else client.ask_status()
    if as_json:
        absent = {"running": False, "pid": None, "home": client.home.path}
        print_json({"running": True, **vars(status)} if status else absent)
    elif action == "status":
        print("\n".join(_describe(status)) if status else "no daemon is running")
    say(*status.damage if status else ())
    if status and status.problems:
        say(*status.problems)
        return OWN_ERROR if action == "start" else 0
    return _NOT_RUNNING if action == "status" and not status else 0


def _unit(client: Client, install: bool) -> int:
    if not install:
        print(unit.text(client.home), end="")
        return 0
    say(f"wrote {unit.write(client.home)}; obit daemon install would also enable and start it")
    return 0


def _describe(status: Status) -> list[str]:
    have, held = status.capacity, status.reserved
    paused = ["everything"] if status.paused else status.paused_queues
    cards = [Card.of(gpu, bool(status.gpu_problem)) for gpu in status.gpus]
    facts = {
        "pid": status.pid,
        "version": status.version,
        "home": status.home,
        "jobs": tally(status.tasks) or "none unfinished",
        "CPUs": f"{held.cpus:g} of {have.cpus:g} reserved",
        "memory": f"{format_size(held.memory)} of {format_size(have.memory)} reserved",
        "GPUs": f"{held.gpus:g} of {have.gpus:g} reserved" if have.gpus else "none",
        **({"GPUs": f"unknown: {status.gpu_problem}"} if status.gpu_problem else {}),
        **{card.label: card.words for card in cards},
        **{
            name: f"{held.resources.get(name, 0)} of {n} reserved"
            for name, n in have.resources.items()
        },
        "queues": ", ".join(status.queues),
        "paused": ", ".join(paused) or "no",
    }
    return [printable(f"{name:8} {value}") for name, value in facts.items()]
