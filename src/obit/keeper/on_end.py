"""`--on-end`: a command that is given the report of a job that has ended.

It runs as a job of its own, under a keeper of its own. So it is stopped whole when its time is up,
whatever becomes of the keeper or the daemon that started it. Those of earlier releases start this
module too, so its name and its input stay as they are.
"""

from __future__ import annotations

import os
import sys

from obit.decide.triggers import LimitReached
from obit.keeper.main import Keeper
from obit.keeper.process import KeeperProcess
from obit.linux import inherited, procfs
from obit.linux.inherited import REQUESTS, Signals
from obit.linux.libc import mask_of, memory_file
from obit.linux.spawn import SpawnPlan, python_command, spawn
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model.assignment import Assignment
from obit.model.fold import fold
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.model.spec import command_job
from obit.model.stop import StopRequest
from obit.model.sweep import variables
from obit.model.units import format_duration
from obit.wire.codec import line, loads
from obit.wire.journal import Journal

_TOLD = 3
_OVERRUN_GRACE = 2.0  # once its time is up; a signal gives it the job's own grace


def start(
    job: Assignment, report: Report, signals: Signals | None = None, failure_to: int | None = None
) -> int:
    """Returns the pid of a child, whose output is the caller's standard error.

    With `signals`, the state that the job had, it stays in the caller's process group. If the
    command fails, the descriptor `failure_to` is told how. Raises LaunchError, or OSError if
    descriptors have run out.
    """
    status = report.exit.status
    spec = command_job(["/bin/sh", "-c", job.spec.on_end or ""]).replace(
        on_end_timeout=job.spec.on_end_timeout,
        grace=job.spec.grace,
        leftovers="wait",
        env={
            **variables(job.values),
            "OBIT_JOB_NAME": report.name,
            "OBIT_STATE": report.state.value,
            "OBIT_REASON": str(report.reason or ""),
            "OBIT_CAUSE": report.cause.message if report.cause else "",
            "OBIT_CAUSE_KIND": str(report.cause.kind) if report.cause else "",
            "OBIT_EXIT_STATUS": "" if status is None else str(status),
        },
    )
    order = job.replace(spec=spec, attempt=report.attempt, delay=0, log=None)
    if job.folder and not os.path.isdir(job.folder):
        order = order.replace(folder="/")
    plan = SpawnPlan(
        argv=tuple(python_command(__name__, *["--tell"] * (failure_to is not None))),
        env=dict(os.environ),
        # A request to stop it must wait until its keeper listens.
        signals=(signals or Signals()).replace(blocked=mask_of(REQUESTS)),
        group="ours" if signals else "session",
    )
    with open(memory_file("obit-on-end"), "w+b") as file:
        file.write(line(order) + report.to_json().encode())
        file.seek(0)
        return spawn(
            plan, {0: file.fileno(), 1: 2} | ({} if failure_to is None else {_TOLD: failure_to})
        )


def main() -> None:
    """Standard input has a line with the assignment, and then the report."""
    reserve_standard_descriptors()
    order, _, text = sys.stdin.buffer.read().partition(b"\n")
    # A file of its own, since a command that opens /dev/stdin reads from the start.
    with open(memory_file("obit-report"), "w+b") as file:
        file.write(text)
        file.seek(0)
        os.dup2(file.fileno(), 0)
    assignment = Assignment.from_data(loads(order))
    limit = assignment.spec.time or assignment.spec.on_end_timeout
    if tells := "--tell" in sys.argv:
        os.set_inheritable(_TOLD, False)
    report = _keep(assignment, limit)
    if not report.succeeded:
        say(words := f"the --on-end command of job {report.id} {_failure(report, limit)}")
        if tells:
            os.write(_TOLD, os.fsencode(words))
    os._exit(0)


def _failure(report: Report, limit: float) -> str:
    if report.reason is Kind.WALL_TIME_LIMIT:
        return f"was stopped after {format_duration(limit)}; try --on-end-timeout"
    verb = "was stopped" if report.reason is Kind.STOP_REQUESTED else "failed"
    return f"{verb}: {report.reasons[0].message}"


def _keep(assignment: Assignment, limit: float) -> Report:
    signals = inherited.signals().replace(blocked=0)
    keeper = Keeper(KeeperProcess(signals, on_terminal=procfs.has_terminal()))

    def overran() -> None:
        request = StopRequest(reason=Kind.WALL_TIME_LIMIT, grace=_OVERRUN_GRACE)
        if keeper.attempt:
            keeper.attempt.emit(LimitReached(request=request))

    keeper.loop.call_later(limit, overran)
    journal = Journal(memory_file("obit-journal"))
    # The keeper's own timer falls due just after ours, and is there for $OBIT_DEADLINE.
    keeper.keep(assignment.replace(spec=assignment.spec.replace(time=limit)), journal)
    return fold(journal.events)
