"""obit pool"""

import logging
import os
import time
from collections.abc import Mapping
from typing import Any

from obit.cli.choice import JSON, print_json
from obit.cli.parser import Arguments, Command
from obit.linux.streams import say
from obit.model import settings
from obit.model.errors import BadInput, nearest
from obit.model.moments import parse_moment
from obit.model.options import DURATION, SIZE, Option, Syntax, text
from obit.model.spec import JobSpec
from obit.pool import config, protocol, server, unit
from obit.pool.client import PoolAddress, ask
from obit.queue import config as queue_config
from obit.queue.home import Home
from obit.queue.state.jobs import need_of
from obit.show import screen
from obit.show.pool import as_data, sections

_WHEN = Syntax("TIME", lambda words: parse_moment(words, time.time()))
COMMAND = Command(
    name="pool",
    usage=(
        "status [--json]",
        "reserve [--gpus N] [--from TIME] --for D",
        "cancel ID",
        "serve --socket PATH [--config FILE]",
        "install|uninstall",
    ),
    about="A pool lends this machine to several users' queues. serve runs its arbiter, and install"
    " makes that a system service which every queue joins. TIME is 09:00, +2h or 2027-01-31T09:00.",
    options={
        "The pool": (
            Option("socket", text("PATH"), "its socket (default: that of this queue's pool)"),
            Option(
                "config", text("FILE"), "for serve: what there is, and users' weights and maxima"
            ),
            Option(
                "state", text("DIR"), "for serve: where history is kept (default: by the socket)"
            ),
            JSON,
        ),
        "A reservation": (
            *(settings.BY_NAME[name] for name in ("gpus", "resources")),
            settings.BY_NAME["cpus"]._replace(help="CPUs to reserve"),
            Option("request_memory", SIZE, "memory to reserve", flag="--memory"),
            Option("start", _WHEN, "when it begins (default now)", flag="--from"),
            Option("length", DURATION, "how long it lasts", flag="--for"),
        ),
    },
)
_ACTIONS = ("status", "reserve", "cancel", "serve", "install", "uninstall")


def main(arguments: Arguments) -> int:
    action, *rest = arguments.operands or [""]
    options = arguments.options
    if action not in _ACTIONS:
        raise BadInput(f"obit pool takes one of {', '.join(_ACTIONS)}{nearest(action, _ACTIONS)}")
    if len(rest) != (action == "cancel"):
        raise BadInput("obit pool cancel takes one id, and the other actions none")
    if action in ("install", "uninstall"):
        say(*(unit.install if action == "install" else unit.uninstall)())
    elif action == "serve":
        _serve(options)
    elif action == "status":
        _status(_pool(options), "json" in options)
    else:
        request = protocol.Cancel(id=rest[0]) if rest else _reservation(options)
        done = ask(_pool(options), request, protocol.Done)
        say(*done.notes)
        if "json" in options:
            print_json({"id": done.id})
        elif not rest:
            print(done.id)
    return 0


def _serve(options: Mapping[str, Any]) -> None:
    if "socket" not in options:
        raise BadInput("say where it listens: obit pool serve --socket PATH")
    logging.basicConfig(level=logging.INFO, format="obit: %(message)s")
    loaded = config.load(options.get("config"))
    server.serve(os.path.abspath(options["socket"]), loaded, options.get("state"))


def _pool(options: Mapping[str, Any]) -> PoolAddress:
    own = queue_config.pool_of(Home())
    if "socket" in options:
        return PoolAddress(os.path.abspath(options["socket"]), own.owner if own else None)
    if own is None:
        raise BadInput(
            'this queue is in no pool; put pool = "PATH" in config.toml, or give --socket'
        )
    return own


def _status(pool: PoolAddress, as_json: bool) -> None:
    status, now = ask(pool, protocol.AskStatus(), protocol.Status), time.time()
    if as_json:
        print_json(as_data(status))
    else:
        screen.show(screen.laid_out(f"The pool at {pool.socket}", sections(status, now)))


def _reservation(options: Mapping[str, Any]) -> protocol.Reserve:
    if "length" not in options:
        raise BadInput("say how long the reservation lasts: --for 4h")
    names = ("cpus", "gpus", "request_memory", "resources")
    need = need_of(JobSpec(cpus=0).replace(**{n: options[n] for n in names if n in options}))
    start = options.get("start", time.time())
    return protocol.Reserve(size=protocol.Size.of(need), start=start, end=start + options["length"])
