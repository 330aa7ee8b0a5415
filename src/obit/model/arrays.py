"""Arrays and dependencies, and how they are written."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Literal

from obit.model.errors import BadInput
from obit.model.record import Record
from obit.model.units import Count, parse_count

MAX_ARRAY = 10_000_000
MAX_LISTED = 100_000  # tasks that are given one by one, as by the lines of a file or by a grid
MAX_DEPENDENCIES = 100_000


class Array(Record):
    """It has `indices`, which every release reads, unless there are more than MAX_LISTED."""

    indices: tuple[int, ...] = ()  # the queue checks their range, which is slow to do one by one
    spans: tuple[tuple[int, int, int], ...] = ()  # each one's start, stop and step, in order
    limit: Count | None = None  # how many tasks may run at once

    @property
    def size(self) -> int:
        return len(self.indices) + sum(len(range(*span)) for span in self.spans)

    def ranges(self) -> list[range]:
        """Its indices in order, as few ranges."""
        return [range(*span) for span in self.spans] or _as_ranges(sorted(self.indices))

    def __iter__(self) -> Iterator[int]:
        return chain(self.indices, *(range(*span) for span in self.spans))


def _as_ranges(indices: Sequence[int]) -> list[range]:
    """They are in order, and all different."""
    found, at, count = [], 0, len(indices)
    if count and indices[-1] - indices[0] == count - 1:
        return [range(indices[0], indices[-1] + 1)]
    while at < count:
        step = indices[at + 1] - indices[at] if at + 1 < count else 1
        end = at + 1
        while end < count and indices[end] - indices[end - 1] == step:
            end += 1
        found.append(range(indices[at], indices[end - 1] + 1, step))
        at = end
    return found


def are_apart(spans: Sequence[range]) -> bool:
    """True if each ends before the next begins."""
    return all(before[-1] < after[0] for before, after in pairwise(spans))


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
    if (size := sum(map(len, spans))) <= MAX_LISTED:
        return Array(indices=tuple(sorted(set(chain(*spans)))), limit=limit)
    if size > MAX_ARRAY:
        raise BadInput(f"{value!r:.80} has more tasks than the {MAX_ARRAY} that an array may have")
    spans.sort(key=lambda span: span.start)
    if not are_apart(spans):
        raise BadInput(f"the ranges of {value!r:.80} overlap, as only {MAX_LISTED} tasks' may")
    return Array(spans=tuple((span.start, span.stop, span.step) for span in spans), limit=limit)


def _span(text: str) -> range:
    bounds, stepped, step = text.partition(":")
    first, ranged, last = bounds.partition("-")
    end = parse_count(last if ranged else first) + 1
    return range(parse_count(first), end, parse_count(step) if stepped else 1)


def parse_dependencies(value: str | int | list[str | int]) -> tuple[Dependency, ...]:
    """Read `17`, `17:failure` or `17:any`, from a list or from one string with commas."""
    entries = value if isinstance(value, list | tuple) else str(value).split(",", MAX_DEPENDENCIES)
    check_dependency_count(len(entries))
    return tuple(_dependency(str(entry).strip()) for entry in entries)


def check_dependency_count(count: int) -> None:
    if count > MAX_DEPENDENCIES:
        raise BadInput(f"a job may follow at most {MAX_DEPENDENCIES} others; make those an array")


def _dependency(text: str) -> Dependency:
    job, _, on = text.partition(":")
    if job and on in ("", "success"):
        return Dependency(id=job)
    if job and on in ("failure", "any"):
        return Dependency(id=job, on="any" if on == "any" else "failure")
    raise BadInput(f"{text!r} is not a dependency; write 17, 17:failure or 17:any")
