"""The thread that reads the queue, so that a slow daemon or disk never holds up a key."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event, Thread

from obit.model.errors import ObitError
from obit.show.live.board import (
    PAGE,
    Board,
    Listing,
    NoDaemon,
    PoolView,
    Story,
    Summary,
    pause_after,
    trouble,
)
from obit.show.live.log import LogView
from obit.show.live.tree import Tree
from obit.show.logs.window import LAST, Place


@dataclass(frozen=True)
class Wanted:
    """What the screen is to show."""

    filter: str = ""
    limit: int = PAGE
    id: str | None = None
    tab: str = "why"
    task: str | None = None  # of an array, while the reader is in the middle of its log
    file: int | None = None
    place: Place = LAST

    @property
    def subject(self) -> tuple[object, ...]:
        """The fields that decide what the job's pane shows."""
        return self.id, self.tab, self.task, self.file, self.place


@dataclass(frozen=True)
class Listed:
    wanted: Wanted
    listing: Listing


@dataclass(frozen=True)
class Detailed:
    wanted: Wanted
    detail: Story | Tree | LogView | str  # words say why there is none


Reading = Listed | Detailed | Summary | PoolView | str  # words say why the queue cannot be read


class Reader(Thread):
    def __init__(self, board: Board, wanted: Wanted, post: Callable[[Reading], object]) -> None:
        super().__init__(daemon=True)
        self._board, self._post, self.wanted = board, post, wanted
        self._woken, self._closed = Event(), False
        self._list_at = 0.0

    def want(self, wanted: Wanted) -> None:
        if (wanted.filter, wanted.limit) != (self.wanted.filter, self.wanted.limit):
            self._list_at = 0.0
        self.wanted = wanted
        self._woken.set()

    def again(self) -> None:
        self._list_at = 0.0
        self._woken.set()

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    def run(self) -> None:
        while not self._closed:
            self._woken.clear()
            began = time.monotonic()
            try:
                self._read(began)
            except (ObitError, OSError) as error:  # the next round may find the daemon back
                self._post(trouble(error))
            self._woken.wait(pause_after(time.monotonic() - began))

    def _read(self, began: float) -> None:
        # Moving the cursor asks only for the job under it.
        if listing := began >= self._list_at:
            self._list_at = began + 0.9
        wanted = self.wanted
        if listing:
            jobs = self._board.listing(wanted.filter, wanted.limit, keep=wanted.id)
            self._post(Listed(wanted, jobs))
        if wanted.id is not None:
            self._post(Detailed(wanted, self._detail(wanted.id, wanted)))
        if listing:
            self._post(self._board.summary())
            self._post(self._board.pool())

    def _detail(self, id: str, wanted: Wanted) -> Story | Tree | LogView | str:
        try:
            if wanted.tab == "log":
                return self._board.log(wanted.task or id, wanted.file, wanted.place)
            return self._board.story(id) if wanted.tab == "why" else self._board.tree(id)
        except NoDaemon:
            raise
        except (ObitError, OSError) as error:  # it has been cleaned, or its log cannot be read
            return trouble(error)
