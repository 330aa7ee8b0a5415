"""What the daemon and its clients agree on. On the start-up path of `obit submit`.

A request is one line of JSON, `{"v": 1, "op": ..., ...}`. Its answer is one line with `"ok": true`
or with `"error"`, and `"bad_input": true` if the fault is the request's. `wait` and `changes` send
lines with `"notice"` before it. `requests.py` has each request's fields.
"""

from __future__ import annotations

from obit.model.errors import BadInput

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

VERSION = 1
MAX_REQUEST = 32 << 20
NO_INDEX = -1  # of the only task of a job that is no array


def format_id(number: int, index: int = NO_INDEX) -> str:
    return str(number) if index == NO_INDEX else f"{number}.{index}"


def parse_id(text: str) -> tuple[int, int]:
    """The job's number and the task's index, from `17` or `17.3`."""
    parts = text.strip().split(".")
    if len(parts) > 2 or not all(p.isascii() and p.isdigit() and len(p) <= 18 for p in parts):
        raise BadInput(f"{text!r} is not a job's id; write 17, or 17.3 for a task of an array")
    return int(parts[0]), int(parts[1]) if len(parts) == 2 else NO_INDEX


def distinct_ids(ids: Iterable[str]) -> list[tuple[int, int]]:
    """Parsed, in order, each once, and without the tasks of an array that is named as a whole."""
    keys = dict.fromkeys(map(parse_id, ids))
    return [key for key in keys if key[1] == NO_INDEX or (key[0], NO_INDEX) not in keys]
