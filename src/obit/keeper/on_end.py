"""`--on-end`: a command that is given the report of a job that has ended.

It runs as a job of its own, in processes of its own. So it is stopped whole when its time is up,
whatever becomes of the keeper or the daemon that started it.
"""

from __future__ import annotations

import os
import sys

from obit.keeper.assignment import Assignment, assignment_from_data
from obit.keeper.front import Mourner, supervise
from obit.keeper.report_file import report_text
from obit.linux.libc import memory_file
from obit.linux.spawn import python_command
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model.codec import dumps, loads
from obit.model.reasons import Kind
from obit.model.signals import signal
from obit.model.spec import command_job
from obit.model.units import format_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.model.report import Report

_GRACE = 2.0


def start(job: Assignment, report: Report, detached: bool = False) -> int:
    """Returns the pid of a child, whose output is the caller's standard error. Raises OSError."""
    status = report.exit.status
    spec = command_job(["/bin/sh", "-c", job.spec.on_end or ""]).replace(
        time=job.spec.on_end_timeout,
        grace=_GRACE,
        leftovers="wait",
    )
    facts = {
        "OBIT_JOB_NAME": report.name,
        "OBIT_STATE": str(report.state),
        "OBIT_REASON": str(report.reason or ""),
        "OBIT_EXIT_STATUS": "" if status is None else str(status),
    }
    order = job.replace(spec=spec.replace(env=facts), attempt=report.attempt, leader=None)
    if job.folder and not os.path.isdir(job.folder):
        order = order.replace(folder="/")
    with open(memory_file("obit-on-end"), "w+") as file:
        file.write(dumps(order) + "\n" + report_text(report))
        file.seek(0)
        command = python_command(__name__)
        streams = [(os.POSIX_SPAWN_DUP2, file.fileno(), 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
        return os.posix_spawn(
            command[0],
            command,
            os.environ,
            file_actions=streams,
            setsid=detached,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )


def run(job: Assignment, report: Report) -> None:
    try:
        os.waitpid(start(job, report), 0)
    except OSError as error:  # processes or memory have run out
        say(f"--on-end could not be run: {error.strerror}")


class _Complainer(Mourner):
    def conclude(self, report: Report) -> None:
        words = f"failed: {report.reasons[0].message}"
        if report.reason is Kind.WALL_TIME_LIMIT:
            limit = format_duration(report.limits["time"])
            words = f"was stopped after {limit}; try --on-end-timeout"
        say(f"the --on-end command of job {report.id} {words}")


def main() -> None:
    """Standard input has a line with the assignment, and then the report."""
    reserve_standard_descriptors()
    order, _, report = sys.stdin.buffer.read().partition(b"\n")
    # A file of its own, since a command that opens /dev/stdin reads from the start.
    with open(memory_file("obit-report"), "w+b") as file:
        file.write(report)
        file.seek(0)
        os.dup2(file.fileno(), 0)
    os._exit(supervise([assignment_from_data(loads(order))], _Complainer()))
