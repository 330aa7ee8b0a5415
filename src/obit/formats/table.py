"""Checked reading of parsed TOML and JSON. Every error gives the path of its key."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from obit.formats.source import abridged
from obit.model.errors import BadInput, nearest

Parser = Callable[[Any], Any]

_TYPE_NAMES = {
    str: "a string",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table of keys",
}


class BadValue(BadInput):
    """Gathers its path as it passes up through the tables and lists that hold the value."""

    def __init__(self, cause: str, path: str = "") -> None:
        super().__init__(f"{path.lstrip('.')}: {cause}" if path else cause)
        self.cause, self.path = cause, path


def within(key: str | int, parse: Parser, value: object) -> Any:
    """Parse the value that a table holds under a key, or a list at an index."""
    try:
        return parse(value)
    except BadInput as error:
        part = f"[{key}]" if isinstance(key, int) else f".{abridged(key, 80)}"
        if isinstance(error, BadValue):
            raise BadValue(error.cause, part + error.path) from None
        raise BadValue(abridged(str(error), 300), part) from None


def expect(value: Any, *types: type) -> Any:
    if type(value) not in types:
        wanted = " or ".join(dict.fromkeys(_TYPE_NAMES[kind] for kind in types))
        shown = repr(value) if isinstance(value, str) else str(value).lower()
        if value is None or isinstance(value, list | dict):
            shown = _TYPE_NAMES.get(type(value), "null")
        raise BadInput(f"wrong type: expected {wanted}, not {shown}")
    return value


def typed(parse: Parser, *types: type) -> Parser:
    return lambda value: parse(expect(value, *types))


def boolean(value: object) -> bool:
    return bool(expect(value, bool))


def string(value: object) -> str:
    """Text that can be an argument or a path, which an escape in a file need not be."""
    text: str = expect(value, str)
    if "\0" in text:
        raise BadInput("a NUL character cannot be given to a program")
    try:
        text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # JSON can spell half of a surrogate pair
        raise BadInput(f"{text!r} is not valid Unicode") from None
    return text


def words(value: object) -> str:
    if not (text := string(value)).strip():
        raise BadInput("it is empty")
    return text


def list_of(parse: Parser) -> Parser:
    def parse_list(value: object) -> tuple[Any, ...]:
        return tuple(within(at, parse, item) for at, item in enumerate(expect(value, list)))

    return parse_list


def read_table(
    value: object,
    keys: Mapping[str, Parser],
    required: tuple[str, ...] = (),
    advice: Callable[[str, Mapping[str, Parser]], str] = lambda key, keys: nearest(key, [*keys]),
) -> dict[str, Any]:
    """The parsed values of the keys that are there. `cpu-time` is `cpu_time`; null is absent.

    `advice` ends the message about an unknown key.
    """
    fields = {}
    for key, entry in expect(value, dict).items():
        name = key if key in keys else key.replace("-", "_")
        if name not in keys:
            raise BadInput(f"unknown key {abridged(key, 80)!r}{advice(name[:80], keys)}")
        if name in fields:
            raise BadInput(f"{name} is given twice, in two spellings")
        if entry is not None:
            fields[name] = within(key, keys[name], entry)
    for name in required:
        if name not in fields:
            raise BadInput(f"the key {name!r} is missing")
    return fields
