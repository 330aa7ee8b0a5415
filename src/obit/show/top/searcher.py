"""The thread that searches a log, so that a long search holds up no key."""

from __future__ import annotations

from collections.abc import Callable
from threading import Thread

from obit.model.errors import ObitError
from obit.show.live.board import Board, trouble
from obit.show.live.log import LogView


class Searcher(Thread):
    """Searches from `origin`, and then from the log's other end.

    It gives `post` itself, with the offset of a match or with words that say why there is none.
    """

    def __init__(
        self,
        board: Board,
        view: LogView,
        text: str,
        origin: int | None,
        backward: bool,
        post: Callable[[Searcher, int | str], object],
    ) -> None:
        super().__init__(daemon=True)
        self._board, self._origin, self._backward, self._post = board, origin, backward, post
        self.view, self._text = view, text
        self.cancelled = False

    def run(self) -> None:
        try:
            line = self._seek(self._origin)
            line = self._seek(None) if line is None else line
            self._post(self, f"“{self._text}” is not in this log" if line is None else line)
        except (ObitError, OSError) as error:  # the job has been cleaned, or its log deleted
            self._post(self, trouble(error))

    def _seek(self, origin: int | None) -> int | None:
        view = self.view
        while not self.cancelled:
            found = self._board.search(view.task, view.file, self._text, origin, self._backward)
            if (origin := found.go_on_from) is None:
                return found.line
        return None
