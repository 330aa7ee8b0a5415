"""The front process of a job that the Python API starts. The caller itself is left untouched."""

from __future__ import annotations

import _socket
import os
import sys

from obit.keeper.assignment import assignment_from_data
from obit.keeper.front import Mourner, supervise
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model.codec import dumps, loads
from obit.model.errors import OWN_ERROR, ObitError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.keeper.journal import Journal
    from obit.keeper.loop import Loop
    from obit.keeper.report_file import ReportFile
    from obit.model.report import Report


class _Messenger(Mourner):
    """Gives the caller the report, as one line on a pipe."""

    silent_on_success = False

    def __init__(self, pipe: int, path: str | None) -> None:
        self._pipe = pipe
        self._file: ReportFile | None = None
        if path is not None:
            from obit.keeper.report_file import ReportFile

            self._file = ReportFile(path)

    def attend(self, journal: Journal, loop: Loop) -> None:
        if self._file:
            self._file.attend(journal, loop)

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
        order = loads(file.read())
    os.set_inheritable(control, False)
    os.set_inheritable(pipe, False)
    try:
        assignment = assignment_from_data({**order["assignment"], "id": str(os.getpid())})
        status = supervise(
            [assignment],
            _Messenger(pipe, order["report"]),
            several_steps=len(assignment.spec.steps) > 1,
            caller=(_socket.socket(fileno=control), order["caller"]),
        )
    except ObitError as error:
        say(str(error))
        status = OWN_ERROR
    os._exit(status)
