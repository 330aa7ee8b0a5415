"""The file that `--report` names."""

from __future__ import annotations

import os
import threading

from obit.linux.files import check_writable, write_atomically
from obit.model.errors import BadInput, ObitError
from obit.model.events import Event, ReasonGiven
from obit.model.fold import fold
from obit.model.reasons import State
from obit.model.report import Report
from obit.wire.journal import Journal
from obit.wire.loop import Loop


class ReportFile:
    def __init__(self, path: str) -> None:
        """Raises BadInput if it could not be written."""
        path = "/dev/stdout" if path == "-" else path
        try:
            self.path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
            self._replaceable = check_writable(self.path)
        except OSError as error:
            raise BadInput(f"--report: cannot write {path}: {error.strerror}") from None
        self._lock = threading.Lock()
        self._newest = 0

    def follow(self, journal: Journal, loop: Loop) -> None:
        """Write a provisional report when a stop begins, in case obit does not see its end."""

        def write() -> None:
            report = fold(journal.events)
            if report.state is State.STOPPING:
                turn = self._newest = self._newest + 1
                loop.in_thread(lambda: self._write(report, turn), lambda _: None)

        def on_event(event: Event) -> None:
            if isinstance(event, ReasonGiven):
                loop.call_later(0, write)

        if self._replaceable:
            journal.listeners.append(on_event)

    def write(self, report: Report) -> None:
        """Raises ObitError."""
        self._newest += 1
        try:
            self._write(report, self._newest)
        except OSError as error:
            raise ObitError(f"cannot write the report {self.path}: {error.strerror}") from None

    def _write(self, report: Report, turn: int) -> None:
        with self._lock:
            if turn == self._newest:
                write_atomically(self.path, report.to_json().encode())
