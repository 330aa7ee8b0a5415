"""What `obit run` and `obit mpiexec` say and write when a job ends."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable

from obit.front.report_file import ReportFile
from obit.front.reporter import EndReporter
from obit.linux.streams import say
from obit.model.errors import OWN_ERROR, ObitError
from obit.model.events import Event, Note, ReasonGiven, every
from obit.model.options import Option, text
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.show.why.obituary import obituary
from obit.wire.journal import Journal
from obit.wire.loop import Loop

REPORT = Option("report", text("FILE"), "write the report, as JSON")


class Obituaries(EndReporter):
    """Says how each job ended, writes its report, and keeps the status to exit with."""

    def __init__(self, path: str | None, several: bool) -> None:
        self.preserve_status = False
        self.followers: list[Callable[[Journal, Loop], object]] = []  # of each job
        self._several = several
        self._file = None if path is None else ReportFile(path)

    def follow(self, journal: Journal, loop: Loop) -> None:
        journal.listeners.append(_say_notes)
        for follower in self.followers:
            follower(journal, loop)
        if self._file and not self.status:
            self._file.follow(journal, loop)

    def conclude(self, report: Report) -> None:
        status = self._status_of(report)
        try:
            self._write(report)
        except ObitError as error:
            say(str(error))
            status = status or OWN_ERROR
        self.status = status if status < 0 else self.status or status
        if report.cause or not report.succeeded:
            say(*obituary(report, with_id=self._several))

    def _write(self, report: Report) -> None:
        """Of several jobs, each has a file, and the named one has the first not to succeed."""
        if self._file and self._several:
            stem, suffix = os.path.splitext(self._file.path)
            ReportFile(f"{stem}.{report.id.rpartition('.')[2]}{suffix}").write(report)
        if self._file and not self.status:
            self._file.write(report)

    def _status_of(self, report: Report) -> int:
        interrupted = report.reason is Kind.STOP_REQUESTED and report.reasons[0].signal == "SIGINT"
        own = report.exit.status if self.preserve_status else None
        if interrupted and own in (None, 128 + signal.SIGINT) and _was_ctrl_c(report):
            return -signal.SIGINT  # a shell ends its loop only for a child that died of it
        return report.exit_status if own is None else own


def _was_ctrl_c(report: Report) -> bool:
    first = next(e for e in every(ReasonGiven, report.events) if e.kind is Kind.STOP_REQUESTED)
    return report.exit.signal == "SIGINT" or first.from_terminal


def _say_notes(event: Event) -> None:
    if isinstance(event, Note):
        say(event.message, patience=0)
