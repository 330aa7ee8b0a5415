"""What the daemon and its clients agree on: the framing, and the form of ids.

A request is one line of JSON, `{"v": 1, "op": ..., ...}`. Its answer is one line with `"ok": true`
or with `"error"`, and other lines may come before that. See requests.py and replies.py.
"""

from __future__ import annotations

from collections.abc import Iterable

from obit.model.errors import BadInput

VERSION = 1
MAX_REQUEST = 32 << 20
# How a page's line begins if it has a tab after each row too. JSON has no other, so by those a
# client can pass the rows on without decoding them.
TABBED_ROWS = b'{"rows":[\t'
NO_INDEX = -1  # of the only task of a job that is no array


def format_id(number: int, index: int = NO_INDEX) -> str:
    return str(number) if index == NO_INDEX else f"{number}.{index}"


def parse_id(text: str) -> tuple[int, int]:
    """The job's number and the task's index, from `17` or `17.3`."""
    if not is_id(text):
        raise BadInput(f"{text!r} is not a job's id; write 17, or 17.3 for a task of an array")
    number, _, index = text.strip().partition(".")
    return int(number), int(index or NO_INDEX)


def is_id(text: object) -> bool:
    parts = text.strip().split(".", 1) if isinstance(text, str) else [""]
    return all(part.isascii() and part.isdigit() and len(part) <= 18 for part in parts)


def distinct_ids(ids: Iterable[str]) -> list[tuple[int, int]]:
    """Parsed, in order, each once, and without the tasks of an array that is named as a whole."""
    keys = dict.fromkeys(map(parse_id, ids))
    return [key for key in keys if key[1] == NO_INDEX or (key[0], NO_INDEX) not in keys]
