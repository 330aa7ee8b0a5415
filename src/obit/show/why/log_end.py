"""The last lines of a job's log, for `obit why` and its page."""

import os
from typing import NamedTuple

from obit.model.events import Ended, last
from obit.show.logs.files import JobLogs
from obit.show.logs.window import LAST, Window, read_window

_LINES = 40
_SLACK = 5.0  # seconds after a job's end in which its last output may still reach the file


class LogEnd(NamedTuple):
    path: str
    window: Window


def log_end(logs: JobLogs, in_queue: bool) -> LogEnd | None:
    """None if the job wrote nothing that can be read here."""
    try:
        path = logs.files[logs.most_telling()] if logs.files else None
        if path is None or not (in_queue or _is_unchanged(path, logs)):
            return None
        window = read_window(path, LAST, logs.headings(path), _LINES)
    except OSError:  # the page is worth having without it
        return None
    return LogEnd(path, window) if window.lines else None


def _is_unchanged(path: str, logs: JobLogs) -> bool:
    """A report's file may come from another machine, or name a log that a later run replaced."""
    ended = last(Ended, logs.report.events)
    if logs.report.host != os.uname().nodename or not (ended and ended.time):
        return False
    began = logs.parts(path)[-1].began() or ended.time
    return began - _SLACK <= os.path.getmtime(path) <= ended.time + _SLACK
