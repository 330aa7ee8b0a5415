"""The view of a job's log: which file and which page, and what to say if there is none."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import lru_cache

from obit.model.text import printable
from obit.show.logs.files import JobLogs
from obit.show.logs.window import Place, Window, read_window


@dataclass(frozen=True)
class LogView:
    task: str  # the id whose log it is, which for an array is one task's
    files: tuple[str, ...]
    file: int
    window: Window
    faults: tuple[str, ...]  # what is missing from the job's logs

    @property
    def instead(self) -> str:
        """What to say in place of a log that has no lines."""
        if self.files:
            return "Nothing has been written" + (" to this file." if self.files[1:] else ".")
        return "" if self.faults else "Nothing has been written."


def log_view(logs: JobLogs, file: int | None, place: Place) -> LogView:
    """With no `file`, the one that tells most. Raises OSError."""
    window, file = Window(), chosen_file(logs, file)
    if logs.files:
        path = logs.files[file]
        found = os.stat(path)
        version = found.st_ino, found.st_size, found.st_mtime_ns
        window = _window(path, place, tuple(logs.headings(path).items()), version)
    files, faults = (tuple(map(printable, words)) for words in (logs.files, logs.faults()))
    return LogView(logs.report.id, files, file, window, faults)


def chosen_file(logs: JobLogs, file: int | None) -> int:
    return logs.most_telling() if file is None or not logs.files else file % len(logs.files)


@lru_cache(maxsize=8)
def _window(
    path: str, place: Place, headings: tuple[tuple[int, str], ...], _version: object
) -> Window:
    """A viewer asks each second, and a file that has not changed is not rendered again."""
    return read_window(path, place, dict(headings))
