"""A sweep's values, and every combination of several sets of them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from obit.model.arrays import MAX_LISTED
from obit.model.errors import BadInput
from obit.model.sweep import BETWEEN_VALUES, variable
from obit.model.units import format_size
from obit.queue.protocol import MAX_REQUEST

_NAME = re.compile(r"[^\W\d][\w.-]*")
_WHOLE = r"(-?[0-9]{1,18})"
_RANGE = re.compile(rf"{_WHOLE}\.\.{_WHOLE}(?:\.\.{_WHOLE})?")
_LIKE_A_RANGE = re.compile(r"-?[0-9][0-9.e-]*\.\.[0-9.e-]*")


class Sweep(NamedTuple):
    columns: tuple[str, ...]
    items: list[str]  # one for each task: see model/sweep.py


def axis(text: str) -> Sweep:
    """Read `lr=0.1,0.01`, `seed=1..3` or `size=0..100..25`. Double quotes keep a comma."""
    name, equals, listed = text.partition("=")
    try:
        if not equals or not _NAME.fullmatch(name):
            raise BadInput("write a name and its values, as in lr=0.1,0.01 or seed=1..3")
        if re.search(r"(^|,)\s*(,|$)", re.sub(r'"[^"]*"', "x", listed)):
            raise BadInput('a value is missing; write "" for one that is empty')
        values: list[str] = []
        for entry in next(csv.reader([listed], skipinitialspace=True, strict=True)):
            values += [entry] if f'"{entry}"' in listed else _expanded(entry.strip())
            _check_count(len(values))
    except csv.Error:
        raise BadInput(f"--grid {text[:80]!r}: a quote is open, or a line ends in it") from None
    except BadInput as error:
        raise BadInput(f"--grid {text[:80]!r}: {error}") from None
    return Sweep((name,), values)


def _expanded(entry: str) -> list[str]:
    if not (found := _RANGE.fullmatch(entry)):
        if _LIKE_A_RANGE.fullmatch(entry):
            raise BadInput(f"{entry} is not a range of whole numbers; list the values with commas")
        return [entry]
    first, last, step = map(int, found.groups("1"))
    if first > last or step < 1:
        raise BadInput(f"the range {entry} is empty; write FIRST..LAST or FIRST..LAST..STEP")
    _check_count(len(numbers := range(first, last + 1, step)))
    width = len(found[1]) if found[1].startswith("0") else 0
    return [str(number).zfill(width) for number in numbers]


def _check_count(count: int) -> None:
    if count > MAX_LISTED:
        raise BadInput(f"that makes {count} tasks, and a grid may have {MAX_LISTED}")


def combined(given: Iterable[Sweep]) -> Sweep:
    """A task for each combination. The last part's values change fastest."""
    parts, count = list[Sweep](), 1
    for part in given:  # none is made after one that is too many
        parts.append(part)
        try:
            _check_count(count := count * len(part.items))
        except BadInput as error:
            sizes = " by ".join(str(len(each.items)) for each in parts)
            raise BadInput(f"the grid is {sizes}: {error}") from None
    columns = tuple(column for part in parts for column in part.columns)
    seen: dict[str, str] = {}
    for column in columns:
        if other := seen.get(name := variable(column)):
            alike = "is given twice" if other == column else f"and {other!r} would both be ${name}"
            raise BadInput(f"the name {column!r} {alike}; give each its own")
        seen[name] = column
    if sum(sum(map(len, part.items)) * count // len(part.items) for part in parts) > MAX_REQUEST:
        raise BadInput(f"the grid's values are more than the {format_size(MAX_REQUEST)} allowed")
    return Sweep(columns, list(map(BETWEEN_VALUES.join, product(*(p.items for p in parts)))))
