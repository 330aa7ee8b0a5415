"""JSON for journals and sockets, without the import of `json`, which brings `re` with it.

Text that is not UTF-8 (Python's lone surrogates) is escaped, and comes back as it went in.
A Record is written as the fields that it was given.
"""

from __future__ import annotations

import _json

from obit.model.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Dialect:
    """The attributes that the C scanner reads from a `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


def _plain(value: object) -> object:
    if isinstance(value, Record):
        return value.__dict__
    raise TypeError(f"{type(value).__name__} has no JSON form")


_accelerator: Any = _json
_scan = _accelerator.make_scanner(_Dialect)
_encode = _accelerator.make_encoder(
    None, _plain, _json.encode_basestring_ascii, None, ":", ",", False, False, True
)


def dumps(value: object) -> str:
    """One line of ASCII."""
    return "".join(_encode(value, 0))


def loads(data: str | bytes) -> Any:
    """Raises ValueError if `data` is not one JSON value."""
    text = (data if isinstance(data, str) else data.decode()).strip()
    try:
        value, end = _scan(text, 0)
    except (StopIteration, RecursionError, SystemError):
        # Python 3.11 raises SystemError for bad syntax until json.decoder has been imported.
        raise ValueError("not JSON") from None
    if end != len(text):
        raise ValueError("not JSON")
    return value
