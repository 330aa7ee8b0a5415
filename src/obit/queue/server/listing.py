"""One page of `obit ls`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import islice

from obit.model.reasons import State
from obit.queue import replies
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.protocol import NO_INDEX, TABBED_ROWS
from obit.queue.replies import Row
from obit.queue.requests import List
from obit.queue.server import choose
from obit.queue.server.places import Places
from obit.queue.server.row_text import RowWriter
from obit.queue.server.views import Views
from obit.queue.state import damage
from obit.queue.state.jobs import JobEntry, Task
from obit.queue.state.store import LAST
from obit.wire import codec

_TURN = 0.02  # seconds, after which a tabbed page ends
_MOST_LINES = 1500

_Cursor = tuple[int, int]


class Listing:
    def __init__(self, dispatcher: Dispatcher, views: Views, request: List) -> None:
        self._dispatcher, self._table, self._views = dispatcher, dispatcher.table, views
        self._request, self._places = request, Places(dispatcher)

    def page(self) -> replies.Page:
        entries = list(islice(self._one_by_one(), self._request.limit + 1))
        cursor = _cursor(entries.pop()) if len(entries) > self._request.limit else None
        return self._without_rows(cursor).replace(rows=tuple(map(self._row, entries)))

    def tabbed_page(self) -> bytes:
        """As its line."""
        rows, cursor = self._lines()
        rest = codec.line(self._without_rows(cursor)).removeprefix(TABBED_ROWS.rstrip())
        return b"".join((TABBED_ROWS, ",\t".join(rows).encode(), b"\t", rest))

    def _without_rows(self, cursor: _Cursor | None) -> replies.Page:
        notes = (*self._dispatcher.problems(), *damage.notes(self._dispatcher.settings.home))
        return replies.Page(rows=(), cursor=cursor, notes=notes, ok=True)

    def _entries(self) -> Iterator[JobEntry | Task]:
        """A job for each that has one row as a whole, and otherwise tasks and stretches."""
        table, request, chosen = self._table, self._request, self._request.chosen
        number, first = request.cursor or (LAST - 1 if request.folded else 1, NO_INDEX)
        largest = 0 if request.folded else request.largest
        for pick in choose.picks(
            table,
            chosen,
            beyond=number + 1 if request.folded else number - 1,
            newest_first=request.folded,
            in_commands=request.in_commands,
            first=(number, first),
        ):
            job, index = pick
            start = first if job.number == number else NO_INDEX
            if index is not None:
                yield from choose.each_task(table, pick, chosen.states, start)
            elif job.is_array and largest is not None and job.counts.total() > largest:
                if not chosen.states or any(job.counts[state] for state in chosen.states):
                    yield job
            else:
                tasks = choose.tasks_of(table, pick, chosen.states, start)
                yield from (task.onward(start) for task in islice(tasks, 1))
                yield from tasks

    def _one_by_one(self) -> Iterator[JobEntry | Task]:
        for entry in self._entries():
            yield from entry.each() if isinstance(entry, Task) else [entry]

    def _row(self, entry: JobEntry | Task) -> Row:
        """The row of a whole array gets the place of its first waiting task."""
        if isinstance(entry, Task):
            return self._places.added_to(self._views.row(entry), entry)
        waiting = next(choose.each_task(self._table, (entry, None), [State.QUEUED]), None)
        return self._places.added_to(self._views.job_row(entry), waiting)

    def _lines(self) -> tuple[list[str], _Cursor | None]:
        writer, lines = RowWriter(self._views, self._places, self._row), list[str]()
        clock, deadline = time.monotonic, time.monotonic() + _TURN
        for entry in self._entries():
            if len(lines) >= _MOST_LINES or (lines and clock() > deadline):
                return lines, _cursor(entry)
            if isinstance(entry, JobEntry) or entry.count == 1:
                lines.append(writer.line(entry))
                continue
            part = entry.part(0, min(entry.count, _MOST_LINES))
            lines += writer.lines(part)
            if part.last < entry.last:
                return lines, (entry.job.number, part.last + 1)
        return lines, None


def _cursor(entry: JobEntry | Task) -> _Cursor:
    return (entry.job.number, entry.index) if isinstance(entry, Task) else (entry.number, NO_INDEX)
