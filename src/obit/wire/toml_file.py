"""Checked reading of a TOML file of settings, as a queue and a pool have."""

import tomllib
from collections.abc import Callable
from typing import Any, TypeVar

from obit.model.errors import BadInput, nearest
from obit.model.options import RESOURCES
from obit.model.spec import JobSpec
from obit.model.text import decode_file, storable
from obit.model.units import parse_amount, parse_count, parse_size

T = TypeVar("T")
Table = dict[str, object]

_MAX_GPUS = 1024


def read_toml(path: str, make: Callable[[Table], T]) -> T:
    """What `make` makes of the file. Raises BadInput, with the file's name."""
    try:
        with open(path, "rb") as file:
            text = decode_file(path, file.read())
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if text != storable(text):
        raise BadInput(f"{path}: it is not UTF-8 text")
    try:
        return make(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, BadInput, RecursionError) as error:
        raise BadInput(f"{path}: {error}") from None


def table_of(data: object, where: str, known: tuple[str, ...] = ()) -> Table:
    """A table with its keys in one spelling. `where` is its path, with a last dot."""
    if not isinstance(data, dict):
        raise BadInput(f"{where[:-1]} must be a table: write [{where[:-1]}]")
    table = {key.lower().replace("-", "_"): value for key, value in data.items()}
    for key in table:
        if known and key not in known:
            hint = nearest(key, known) or f"; there are: {', '.join(known)}"
            if "defaults" in known and hasattr(JobSpec, key):
                hint = f"; a job's settings go under [{where}defaults] or [{where}max]"
            raise BadInput(f"there is no key {where}{key}{hint}")
    return table


def value_of(where: str, parse: Callable[[Any], Any], value: object) -> Any:
    try:
        if isinstance(value, bool):
            raise TypeError
        return parse(value)
    except BadInput as error:
        raise BadInput(f"{where}: {error}") from None
    except TypeError:  # a parser was handed a type that it does not read
        raise BadInput(f"{where}: {value!r} is of the wrong type") from None


def _parse_gpus(value: Any) -> tuple[int, ...]:
    """How many there are, or a list of the numbers of those to use."""
    if isinstance(value, list):
        return tuple(sorted(set(map(parse_count, value))))
    if (count := parse_count(value)) > _MAX_GPUS:
        raise BadInput(f"{count} is more than any machine has")
    return tuple(range(count))


# The keys that say what the machine has.
MACHINE_KEYS: dict[str, Callable[[Any], object]] = {
    "cpus": parse_amount,
    "memory": parse_size,
    "gpus": _parse_gpus,
    "resources": RESOURCES.parse,
}
