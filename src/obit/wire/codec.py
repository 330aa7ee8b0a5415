"""JSON for journals and sockets.

Text that is not UTF-8 (Python's lone surrogates) is escaped, and comes back as it went in.
A Record is written as the fields that it was given.
"""

import json
from typing import Any

from obit.model.record import Record


def _plain(value: object) -> object:
    if isinstance(value, Record):
        return value.__dict__
    raise TypeError(f"{type(value).__name__} has no JSON form")


_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=_plain)


def dumps(value: object) -> str:
    """One line of ASCII."""
    return _ENCODER.encode(value)


def loads(data: str | bytes) -> Any:
    """Raises ValueError if `data` is not one JSON value."""
    try:
        return json.loads(data if isinstance(data, str) else data.decode())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def line(value: object) -> bytes:
    """The value as one line of a stream, with its end."""
    return (_ENCODER.encode(value) + "\n").encode()
