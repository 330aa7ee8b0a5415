"""Command lines, parsed from tables that also give the help and the shell completions.

argparse is not used because `obit submit` is called in loops, and importing it and building a
parser would add half to its time.
"""

from collections.abc import Sequence
from typing import Any

from obit.model.errors import BadInput, nearest
from obit.model.options import FLAG, Option
from obit.model.record import Record


class Command(Record):
    """A module of this package has one, called COMMAND, and a `main(Arguments) -> int`."""

    name: str
    usage: tuple[str, ...]  # each without the leading "obit NAME"
    about: str = ""
    options: dict[str, tuple[Option, ...]] = {}  # by heading
    short: dict[str, str] = {}  # "-n": the name of an option
    wraps: bool = False  # its first operand begins another command line, which is left as it is


class Arguments(Record):
    options: dict[str, Any]  # only those that were given, by Option.name
    operands: list[str]
    before_dashes: int | None = None  # how many of them stood before `--`, if that was given


class HelpWanted(Exception):
    pass


def flag(name: str, help: str) -> Option:
    return Option(name, FLAG, help)


def parse(command: Command, words: Sequence[str]) -> Arguments:
    """Read a command line. Of a repeated option the last wins, but lists with commas add up."""
    known = {option.spelling: option for group in command.options.values() for option in group}
    known |= {short: known["--" + name.replace("_", "-")] for short, name in command.short.items()}
    options: dict[str, Any] = {}
    operands: list[str] = []
    rest, before_dashes = iter(words), None
    for word in rest:
        if word == "--":
            before_dashes = len(operands)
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
            value = _value(
                option, name, text if equals else option.syntax.placeholder and next(rest, None)
            )
            if isinstance(value, dict):
                value = options.get(option.name, {}) | value
            elif option.syntax.placeholder.endswith(",..."):
                value = (*options.get(option.name, ()), *value)
            options[option.name] = value
    return Arguments(options=options, operands=operands, before_dashes=before_dashes)


def _value(option: Option, name: str, text: str | None) -> Any:
    if not option.syntax.placeholder:
        if text:
            raise BadInput(f"{name} takes no value")
        return True
    if text is None or text == "--":
        raise BadInput(f"{name} needs a value: {name} {option.syntax.placeholder}")
    try:
        return option.syntax.parse(text)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
