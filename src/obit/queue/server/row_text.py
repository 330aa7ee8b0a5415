"""The rows of a long listing as JSON text.

Most of an array's rows differ in only a few values. So the first of each kind is made in full, and
serves as the form in which the others' values are filled.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter

from obit.model.fold import timestamp
from obit.model.reasons import State
from obit.queue.replies import Row
from obit.queue.server.places import Places
from obit.queue.server.views import Views
from obit.queue.state.jobs import JobEntry, Task
from obit.queue.state.reports import HEAD
from obit.wire import codec

_WORDS = ("name", "item", "values", "command")  # see Views.words


@lru_cache
def _quoted(unix: int) -> str:
    return codec.dumps(timestamp(unix))


class _Form:
    """`fill` takes a task, and the JSON of the values that were named."""

    def __init__(self, views: Views, row: Row, task: Task, *names: str) -> None:
        spec, self._views = task.spec, views
        self._has_words = bool(task.items) or "\0" in "".join((spec.title, *spec.steps[0].argv))
        names = ("index", *names, *_WORDS * self._has_words)
        blanks = dict.fromkeys(names, "%s") | {"id": f'"{task.job.number}.%d"'}
        pairs = (
            f'"{name}":{blanks.get(name) or codec.dumps(value).replace("%", "%%")}'
            for name, value in vars(row).items()
        )
        self._text = "{" + ",".join(pairs) + "}"
        places = {name: at for at, name in enumerate(names)} | {"id": 0}
        self._in_order = itemgetter(*(places[name] for name in vars(row) if name in places))

    def fill(self, task: Task, index: int, *values: object) -> str:
        if self._has_words:
            at = (index - task.index) // task.step
            values += tuple(map(codec.dumps, self._views.words(task.part(at, at + 1))))
        filling: tuple[object, ...] = self._in_order((index, *values))
        return self._text % filling


class RowWriter:
    def __init__(self, views: Views, places: Places, row: Callable[[JobEntry | Task], Row]) -> None:
        self._views, self._places, self._row = views, places, row
        self._firsts: dict[object, Task] = {}  # by kind; they keep their specs' ids from reuse
        self._forms: dict[object, _Form] = {}

    def line(self, entry: JobEntry | Task) -> str:
        """For a whole array, or for one task."""
        if isinstance(entry, Task) and isinstance(entry.report, bytes) and entry.job.is_array:
            _, digest, started, ended, wall = HEAD.unpack_from(entry.report)
            if started and ended and wall >= 0:
                job, spec = entry.job, id(entry.own_spec)
                kind = job, digest, entry.state, entry.reason, entry.attempt, entry.gpus, spec
                if form := self._forms.get(kind) or self._new_form(entry, kind):
                    return form.fill(entry, entry.index, _quoted(started), _quoted(ended), wall)
        return codec.dumps(self._row(entry))

    def _new_form(self, task: Task, kind: object) -> _Form | None:
        if self._firsts.setdefault(kind, task) is task:  # it may be the only one of its kind
            return None
        names = "started_at", "ended_at", "wall"
        form = self._forms[kind] = _Form(self._views, self._row(task), task, *names)
        return form

    def lines(self, stretch: Task) -> list[str]:
        first = stretch.part(0, 1)
        row = self._row(first)
        if stretch.state is not State.QUEUED or row.place is None:
            fill = _Form(self._views, row, first).fill
            return [fill(stretch, index) for index in stretch.indices]
        fill = _Form(self._views, row, first, "place", "latest_start").fill
        priority, number, _ = stretch.rank
        starts = self._places.starts
        return [
            fill(stretch, index, place, starts.get((priority, number, index), "null"))
            for place, index in enumerate(stretch.indices, row.place)
        ]
