"""Arrays and dependencies, and how they are written."""

from typing import Literal

from obit.model.errors import BadInput
from obit.model.record import Record
from obit.model.units import Count, parse_count

MAX_ARRAY = 100_000


class Array(Record):
    indices: tuple[int, ...]  # the queue checks their range, which is slow to do one by one
    limit: Count | None = None  # how many tasks may run at once


class Dependency(Record):
    id: str
    on: Literal["success", "failure", "any"] = "success"


def parse_array(value: str | int) -> Array:
    """Read `1-500%8` or `0-15:4,20`: ranges with steps, and how many tasks may run at once."""
    ranges, capped, cap = str(value).partition("%")
    try:
        spans = [_span(part) for part in ranges.split(",")]
        limit = parse_count(cap) if capped else None
    except ValueError:  # a part is no number, or a step is zero
        spans, limit = [], None
    if not spans or not all(spans) or limit == 0:
        raise BadInput(f"{value!r} is not an array; write 1-500, 0-15:4,20 or 1-500%8")
    if sum(map(len, spans)) > MAX_ARRAY:
        raise BadInput(f"{value!r} has more tasks than the {MAX_ARRAY} that an array may have")
    return Array(indices=tuple(sorted({index for span in spans for index in span})), limit=limit)


def _span(text: str) -> range:
    bounds, stepped, step = text.partition(":")
    first, ranged, last = bounds.partition("-")
    end = parse_count(last if ranged else first) + 1
    return range(parse_count(first), end, parse_count(step) if stepped else 1)


def parse_dependencies(value: str | int | list[str | int]) -> tuple[Dependency, ...]:
    """Read `17`, `17:failure` or `17:any`, from a list or from one string with commas."""
    entries = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(_dependency(str(entry).strip()) for entry in entries)


def _dependency(text: str) -> Dependency:
    job, _, on = text.partition(":")
    if job and on in ("", "success"):
        return Dependency(id=job)
    if job and on in ("failure", "any"):
        return Dependency(id=job, on="any" if on == "any" else "failure")
    raise BadInput(f"{text!r} is not a dependency; write 17, 17:failure or 17:any")
