"""qmgr: the attributes of the server and its queues, as the queue's defaults."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from obit.compat import complain
from obit.compat.jobs import HOST, clock
from obit.compat.pbs.words import parse
from obit.formats.batch.values import split_list
from obit.formats.pbs.resources import duration
from obit.model.errors import BadInput, ObitError
from obit.model.text import printable
from obit.queue import requests
from obit.queue.client import Client
from obit.queue.replies import Rules, Settings

# Each attribute's setting, and how its value is read and written.
_SETTINGS: dict[str, tuple[str, Callable[[str], Any], Callable[[Any], str]]] = {
    "kill_delay": ("grace", duration, "{:g}".format),
    "resources_default.walltime": ("time", duration, clock),
    "resources_default.cput": ("cpu_time", duration, clock),
    "default_queue": ("queue", str, str),
}
_SWITCHES = ("scheduling", "started")
_ALWAYS_SO = ("queue_type", "enabled")
_VERBS = ("create", "delete", "set", "unset", "list", "print", "quit", "exit")
_DIRECTIVE = re.compile(r"\s*(\w+)\s*(\w*)\s*(.*?)\s*", re.S)
_NAME = re.compile(r"([\w.@:-]+)(?![\w.@:-])\s*(?![\s,]*[-+]?=|,)(.*)", re.S)


def qmgr(words: list[str]) -> int:
    """qmgr [-a] [-e] [-z] [-c DIRECTIVES]

    Reads directives from -c or standard input:
      set server kill_delay = 2          create queue NAME
      set queue NAME kill_delay = 6      unset queue NAME kill_delay
      list server      list queue NAME   print server
    """
    given, _ = parse("a c= e z", words)
    text = "\n".join(given["c"]) if "c" in given else sys.stdin.read()
    client, status = Client(), 0
    for directive in filter(str.strip, re.split(r"[;\n]", re.sub(r"\\\n|#.*", "", text))):
        if "e" in given:
            print(printable(directive.strip()))
        try:
            if not _obey(client, directive):
                break
        except ObitError as error:
            status = 1
            if "z" not in given:
                complain("qmgr", f"{directive.strip()[:120]}: {error}")
            if "a" in given:
                break
    return status


def _full(word: str, known: tuple[str, ...]) -> str:
    """A word may be cut short."""
    for full in known:
        if word and full.startswith(word.lower()):
            return full
    raise BadInput(f"Syntax error; write {', '.join(known[:-1])} or {known[-1]}")


def _obey(client: Client, directive: str) -> bool:
    """Returns whether to go on."""
    verb, kind, rest = found.groups() if (found := _DIRECTIVE.fullmatch(directive)) else ("",) * 3
    verb = _full(verb, _VERBS)
    if verb in ("quit", "exit"):
        return False
    kind, queue = _full(kind, ("server", "queue")), None
    named = _NAME.fullmatch(rest)
    if named and (kind == "queue" or named[2]):
        queue, rest = named[1].partition("@")[0] if kind == "queue" else None, named[2]
    if verb in ("list", "print"):
        print(*map(printable, _shown(client, verb, kind, queue)), sep="\n")
    elif verb == "delete":
        raise BadInput("a queue cannot be deleted here; unset its attributes")
    elif not queue and (kind == "queue" or verb == "create"):
        raise BadInput("give the queue's name")
    elif not rest and verb != "create":
        raise BadInput("give an attribute")
    else:
        if verb == "create":
            client.set_default("name", None, queue=queue)
        for entry in split_list(rest):
            _change(client, queue, entry, unset=verb == "unset")
    return True


def _change(client: Client, queue: str | None, entry: str, unset: bool) -> None:
    found = re.fullmatch(r"([\w.]+)\s*(?:([-+]?=)\s*(.+))?", entry, re.S)
    if not found or bool(found[2]) == unset:
        raise BadInput("Syntax error; set takes NAME = VALUE, and unset takes NAME")
    attribute, operator, text = found[1].lower(), found[2], found[3]
    if attribute in _SETTINGS:
        setting, read, _ = _SETTINGS[attribute]
        value = None if unset else read(text)
        if operator in ("+=", "-=") and isinstance(value, float):
            old = _defaults(client.ask(requests.Settings()), queue).get(setting)
            old = old if isinstance(old, int | float) else 0
            value = old + value if operator == "+=" else old - value
        client.set_default(setting, value, queue=queue)
    elif attribute in _SWITCHES:
        client.pause(not unset and text[0] in "fFnN0", queue=queue)
    elif attribute not in _ALWAYS_SO:
        complain("qmgr", f"warning: {attribute} means nothing here, and is ignored")


def _defaults(settings: Settings, queue: str | None) -> Mapping[str, object]:
    """Only those that have been set."""
    return vars(settings.queues.get(queue, Rules()).defaults if queue else settings.defaults)


def _shown(client: Client, verb: str, kind: str, queue: str | None) -> Iterator[str]:
    settings = client.ask(requests.Settings())
    if queue and queue not in ("batch", *settings.queues):
        raise BadInput(f"Unknown queue {queue}")
    queues = [queue] if queue else settings.queues if (verb, kind) != ("list", "server") else []
    for name in [*queues, *([None] if kind == "server" else [])]:
        defaults = _defaults(settings, name)
        values = {"queue_type": "Execution"} if name else {}
        for attribute, (setting, _, show) in _SETTINGS.items():
            if defaults.get(setting) is not None:
                values[attribute] = show(defaults[setting])
        if verb == "list":
            yield f"Queue {name}" if name else f"Server {HOST}"
            yield from (f"        {attribute} = {value}" for attribute, value in values.items())
        else:
            yield from [f"create queue {name}"] if name else []
            subject = f"queue {name}" if name else "server"
            yield from (f"set {subject} {key} = {value}" for key, value in values.items())
