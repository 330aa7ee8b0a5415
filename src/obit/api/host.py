"""The front process of a job that the Python API starts. The caller itself is left untouched."""

import os
import socket
import sys

from obit.front.foreground import Caller
from obit.front.main import supervise
from obit.front.report_file import ReportFile
from obit.front.reporter import EndReporter
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model.assignment import Assignment
from obit.model.errors import OWN_ERROR, ObitError
from obit.model.record import Record
from obit.model.report import Report
from obit.wire.codec import dumps, loads
from obit.wire.journal import Journal
from obit.wire.loop import Loop


class Order(Record):
    """What the caller hands to this process."""

    assignment: Assignment
    report: str | None  # the path of a file for it
    caller: int


class _PipeReporter(EndReporter):
    """Gives the caller the report, as one line on a pipe."""

    def __init__(self, pipe: int, path: str | None) -> None:
        self._pipe = pipe
        self._file = None if path is None else ReportFile(path)

    def follow(self, journal: Journal, loop: Loop) -> None:
        if self._file:
            self._file.follow(journal, loop)

    def conclude(self, report: Report) -> None:
        try:
            if self._file:
                self._file.write(report)
        except ObitError as error:
            say(str(error))
        try:
            with open(self._pipe, "w", closefd=False) as pipe:
                pipe.write(dumps(report.to_data()) + "\n")
        except BrokenPipeError:  # the caller has ended
            pass


def main() -> None:
    reserve_standard_descriptors()
    order_fd, control, pipe = map(int, sys.argv[1:])
    with open(order_fd, "rb") as file:
        order = Order.from_data(loads(file.read()))
    os.set_inheritable(control, False)
    os.set_inheritable(pipe, False)
    try:
        assignment = order.assignment.replace(id=str(os.getpid()))
        status = supervise(
            [assignment],
            _PipeReporter(pipe, order.report),
            several_steps=len(assignment.spec.steps) > 1,
            caller=Caller(socket.socket(fileno=control), order.caller),
        )
    except ObitError as error:
        say(str(error))
        status = OWN_ERROR
    os._exit(status)
