"""What an option is, and the ways in which options' values are written.

The options of a job are declared in spec.py, beside the fields that they set. The command line,
job files, config.toml, the Python API, the schema and the reference all read those declarations.
"""

import os
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar, cast

from obit.model.arrays import parse_array, parse_dependencies
from obit.model.cause import CauseKind
from obit.model.errors import BadInput, nearest
from obit.model.reasons import Kind
from obit.model.signals import parse_signal, parse_stop_signal
from obit.model.units import (
    format_duration,
    format_size,
    parse_amount,
    parse_count,
    parse_duration,
    parse_integer,
    parse_size,
)

T = TypeVar("T")


class Syntax(NamedTuple):
    """How one sort of value is written."""

    placeholder: str  # in the help; empty for a flag
    parse: Callable[[Any], Any]  # raises BadInput, or TypeError for a type that it does not read
    types: tuple[type, ...] = (str,)  # those that a job file may give
    schema: Mapping[str, object] = {}  # what JSON Schema says of it, besides its types
    show: Callable[[Any], str] = "{:g}".format  # for a number

    def nonzero(self) -> "Syntax":
        """For a limit, which 0 would make useless."""

        def parse(value: object) -> Any:
            if not (number := self.parse(value)):
                raise BadInput(f"{value!r} would end the job at once; leave it out for no limit")
            return number

        return self._replace(parse=parse)


class Group(Enum):
    """Where an option is listed. Only a queue takes those of REQUESTS."""

    GENERAL = auto()
    STOP = auto()
    LIMITS = auto()
    RETRIES = auto()
    REQUESTS = auto()


class Option(NamedTuple):
    name: str  # for an option of a job, the field of JobSpec that it sets
    syntax: Syntax
    help: str
    group: Group = Group.GENERAL
    flag: str = ""  # on the command line, if that is not `name` with dashes
    has_maximum: bool = False  # config.toml may set one

    @property
    def spelling(self) -> str:
        return self.flag or "--" + self.name.replace("_", "-")


JOB_OPTIONS: dict[str, Option] = {}  # by name, in the order of their declaration


class _Declaration:
    """Stands in a class body until Python tells it its name, and then makes way for the default."""

    def __init__(self, default: object, unnamed: Option) -> None:
        self._default, self._unnamed = default, unnamed

    def __set_name__(self, owner: type, name: str) -> None:
        JOB_OPTIONS[name] = self._unnamed._replace(name=name)
        setattr(owner, name, self._default)


def option(
    default: T, group: Group, syntax: Syntax, help: str, flag: str = "", has_maximum: bool = False
) -> T:
    """Declares a field of JobSpec that people set by name."""
    return cast(T, _Declaration(default, Option("", syntax, help, group, flag, has_maximum)))


def choice(*words: str) -> Syntax:
    def parse(value: str) -> str:
        word = str(value).lower()
        if word not in words:
            raise BadInput(f"{value!r} is not one of {', '.join(words)}")
        return word

    return Syntax("|".join(words), parse, schema={"enum": list(words)})


def text(placeholder: str) -> Syntax:
    return Syntax(placeholder, parse_text, schema={"minLength": 1})


def repeated(placeholder: str) -> Syntax:
    """For an option that may be given several times. The placeholder must end in ",..."."""
    return Syntax(placeholder, lambda value: (parse_text(value),))


def whole_number(least: int, most: int) -> Syntax:
    def parse(value: str | float) -> int:
        if not least <= (number := parse_integer(value)) <= most:
            raise BadInput(f"{value!r} is not from {least} to {most}")
        return number

    return Syntax("N", parse, _NUMBER, {"minimum": least, "maximum": most, "multipleOf": 1})


def parse_text(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise BadInput(f"{value!r} is not usable text: it is empty, holds a NUL or is no string")
    return value


def _parse_factor(value: str | float) -> float:
    factor = parse_amount(value)
    if factor < 1:
        raise BadInput(f"{value!r} is less than 1")
    return factor


def _parse_warning(value: str | tuple[str | int, str | float]) -> tuple[int, float]:
    parts = value.split("@") if isinstance(value, str) else value
    if len(parts) != 2:
        raise BadInput(f"{value!r} is not a signal and a duration; write USR1@5m")
    return parse_signal(parts[0]), parse_duration(parts[1])


def _parse_endings(value: str | list[str | int]) -> tuple[str, ...]:
    """Reason kinds, `exit:N` and `cause:KIND`, from a list or from one string with commas."""
    conditions = []
    for entry in value.split(",") if isinstance(value, str) else value:
        word = str(entry).strip().lower()
        code = word.removeprefix("exit:")
        if code.isascii() and code.isdigit() and len(code) < 4 and 0 < int(code) < 256:
            word = f"exit:{int(code)}"
        elif word.startswith("cause:"):
            word = "cause:" + choice(*CauseKind).parse(word.removeprefix("cause:"))
        elif word not in (kinds := [kind.value for kind in Kind]):
            hint = nearest(word, [*kinds, *(f"cause:{kind}" for kind in CauseKind)])
            raise BadInput(f"{entry!r} is neither a reason nor exit:N with N from 1 to 255{hint}")
        conditions.append(word)
    return tuple(conditions)


def _parse_resources(value: str | Mapping[str, str | int]) -> dict[str, int]:
    """Counts by name, from a table or from `licences=1,seats=2`."""
    if not isinstance(value, str | Mapping):
        raise TypeError
    if isinstance(value, str):
        value = dict(entry.partition("=")[::2] for entry in value.split(","))
    counts = {}
    for written, count in value.items():
        name = str(written).strip()
        if not (name.isascii() and name.replace("-", "_").isidentifier()) or count == "":
            raise BadInput(f"{written!r} is not a resource's name with a count; write licences=1")
        if name in ("cpus", "gpus", "memory"):
            raise BadInput(f"{name} is not a counted resource, and has a setting of its own")
        try:
            counts[name] = parse_count(str(count) if isinstance(count, bool) else count)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None
    return counts


def _parse_variables(value: str | Mapping[str, object]) -> dict[str, str]:
    """From a table, from `NAME=VALUE`, or from a NAME that this process has."""
    if not isinstance(value, str | Mapping):
        raise TypeError
    if isinstance(value, str):
        if "=" not in value and value not in os.environ:
            raise BadInput(f"{value!r} is not set here; write NAME=VALUE")
        name, equals, given = value.partition("=")
        value = {name: given if equals else os.environ[name]}
    variables = {}
    for name, entry in value.items():
        if "=" in parse_text(name):
            raise BadInput(f"{name!r} cannot be the name of a variable")
        if not isinstance(entry, str | int | float) or "\0" in str(entry):
            raise BadInput(f"{name}: {entry!r} cannot be the value of a variable")
        variables[name] = str(entry).lower() if isinstance(entry, bool) else str(entry)
    return variables


def _parse_moment(value: object) -> float:
    from obit.model.moments import unix_time  # datetime would slow every obit submit

    return unix_time(value)


def _parse_nodes(value: str | int) -> int:
    if not (count := parse_count(value)):
        raise BadInput("a job needs at least one node")
    return count


def _parse_sbatch(value: str) -> str:
    """sbatch would take a word that is no option for the script to run."""
    import shlex  # few commands need it

    try:
        words = shlex.split(parse_text(value))
    except ValueError:  # shlex's only complaints
        raise BadInput("a quote is not closed, or a backslash ends the options") from None
    for word in words:
        if word[:1] != "-" or not word.strip("-"):
            raise BadInput(f"{word!r} is not an option; join each to its value, as in --qos=long")
        name = word.partition("=")[0] if word[:2] == "--" else word[:2]
        if name in ("--array", "-a", "--clusters", "-M", "--test-only", "--wait", "-W", "--wrap"):
            raise BadInput(f"with {name}, obit could not follow the job; leave it out")
    return value


_NUMBER = (str, int, float)
_WORDS = {"items": {"type": ["string", "integer"]}}
_COUNTS = {"additionalProperties": {"type": "integer", "minimum": 0}}
_TEXTS = {"additionalProperties": {"type": ["string", "number", "boolean"]}}
_DURATIONS = {"minimum": 0, "examples": [90, "10m", "2h30m", "01:30:00"]}
_SIZES = {"minimum": 0, "examples": ["512M", "4GiB"]}

FLAG = Syntax("", bool, (bool,))
DURATION = Syntax("D", parse_duration, _NUMBER, _DURATIONS, format_duration)
SIZE = Syntax("SIZE", parse_size, _NUMBER, _SIZES, format_size)
COUNT = Syntax("N", parse_count, _NUMBER, {"minimum": 0, "multipleOf": 1})
INTEGER = Syntax("N", parse_integer, _NUMBER, {"multipleOf": 1})
AMOUNT = Syntax("N", parse_amount, _NUMBER, {"minimum": 0})
FACTOR = Syntax("X", _parse_factor, _NUMBER, {"minimum": 1})
NODES = Syntax("N", _parse_nodes, _NUMBER, {"minimum": 1, "multipleOf": 1})
STOP_SIGNAL = Syntax("SIG", parse_stop_signal, (str, int))
WARNING = Syntax("SIG@D", _parse_warning)
ENDINGS = Syntax("REASON|exit:N|cause:KIND,...", _parse_endings, (str, list), _WORDS)
ARRAY = Syntax("1-500%8", parse_array, (str, int))
DEPENDENCIES = Syntax("ID[:success|failure|any],...", parse_dependencies, (str, int, list), _WORDS)
RESOURCES = Syntax("NAME=N,...", _parse_resources, (str, dict), _COUNTS)
VARIABLES = Syntax("NAME=VALUE", _parse_variables, (dict,), _TEXTS)
MOMENT = Syntax("TIME", _parse_moment, schema={"examples": ["22:00", "+2h", "2027-01-31T22:00"]})
SBATCH = Syntax("OPTIONS", _parse_sbatch)
