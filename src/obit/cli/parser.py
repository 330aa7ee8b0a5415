"""Command lines, parsed from tables that also give the help and the shell completions.

argparse is not used because importing it and building a parser take half of the time that
`obit run` may add to a job.
"""

from __future__ import annotations

from obit.model.errors import BadInput, nearest
from obit.model.record import Record
from obit.model.settings import Setting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


class Command(Record):
    """A module of this package has one, called COMMAND, and a `main(Arguments) -> int`."""

    name: str
    usage: tuple[str, ...]  # each without the leading "obit NAME"
    about: str = ""
    options: dict[str, Sequence[Setting]] = {}  # by heading
    short: dict[str, str] = {}  # "-n": the name of an option
    wraps: bool = False  # its first operand begins another command line, which is left as it is


class Arguments(Record):
    options: dict[str, Any]  # only those that were given, by Setting.name
    operands: list[str]


class HelpWanted(Exception):
    pass


def flag(name: str, help: str) -> Setting:
    return Setting(name, "", bool, help)


def spelling(option: Setting) -> str:
    return "--" + option.name.replace("_", "-")


def parse(command: Command, words: Sequence[str]) -> Arguments:
    """The last of a repeated option wins, but those that take a list with commas add up."""
    known = {spelling(option): option for group in command.options.values() for option in group}
    known |= {short: known["--" + name.replace("_", "-")] for short, name in command.short.items()}
    options: dict[str, Any] = {}
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            operands.extend(rest)
        elif word == "-" or not word.startswith("-"):
            operands.append(word)
            operands.extend(rest if command.wraps else ())
        elif word in ("-h", "--help"):
            raise HelpWanted
        else:
            name, equals, text = word.partition("=")
            if word[:2] in command.short and word[2:].isdigit():  # as in -n4
                name, equals, text = word[:2], "=", word[2:]
            if name not in known:
                hint = nearest(name, list(known)) or f"; see obit {command.name} --help"
                raise BadInput(f"obit {command.name} has no option {name}{hint}")
            option = known[name]
            value = _value(option, name, text if equals else option.value and next(rest, None))
            if option.value.endswith(",..."):
                value = (*options.get(option.name, ()), *value)
            options[option.name] = value
    return Arguments(options=options, operands=operands)


def _value(option: Setting, name: str, text: str | None) -> Any:
    if not option.value:
        if text:
            raise BadInput(f"{name} takes no value")
        return True
    if text is None or text == "--":
        raise BadInput(f"{name} needs a value: {name} {option.value}")
    try:
        return option.parse(text)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
