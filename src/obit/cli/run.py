"""`obit run`: a job in the foreground."""

from __future__ import annotations

import os
import time

from obit.cli.jobs import FILE_OPTIONS, jobs_from
from obit.cli.parser import Command, flag
from obit.keeper.assignment import Assignment
from obit.keeper.front import Mourner, supervise
from obit.linux import inherited
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model import settings
from obit.model.errors import OWN_ERROR, ObitError
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from obit.cli.parser import Arguments
    from obit.engines.slurm.allocation import Allocation
    from obit.keeper.journal import Event, Journal
    from obit.keeper.loop import Loop
    from obit.keeper.report_file import ReportFile
    from obit.model.report import Report
    from obit.model.spec import JobSpec

COMMAND = Command(
    name="run",
    usage=("[OPTIONS] -- COMMAND...", "[OPTIONS] --file FILE"),
    about="D is 90, 1.5s, 10m, 2h30m or 01:30:00. SIZE is 512M, 4G or 4GiB. SIG is TERM, SIGTERM"
    " or 15.\n\nExits 0 if the job succeeded, with its code or 128+N if it failed, 124 at a limit,"
    " and 125 for bad input or an error of obit's.",
    options={
        "The job": (
            *FILE_OPTIONS,
            *settings.GENERAL,
            settings.Setting("report", "FILE", settings.parse_text, "write the report, as JSON"),
            flag("preserve_status", "always exit with the leader's own status"),
        ),
        "The stop": settings.STOP,
        "Limits": settings.LIMITS,
        "Retries": settings.RETRIES,
    },
    wraps=True,
)


def main(arguments: Arguments) -> int:
    reserve_standard_descriptors()
    specs = jobs_from(arguments)
    for spec in specs:
        settings.check_together(spec)
    if "file" in arguments.options:
        from obit.cli.requests import warn_of_requests

        warn_of_requests(specs)
    several = len(specs) > 1 or specs[0].array is not None
    obituaries = Obituaries(arguments.options.get("report"), several)
    obituaries.preserve_status = "preserve_status" in arguments.options
    several_steps = any(len(spec.own_steps) > 1 for spec in specs)
    assignments = _assignments(specs, os.getpid())
    # Within a job of obit's, the id is a look-alike's, or that job's keeper watches the end.
    if "SLURM_JOB_ID" in os.environ and "OBIT_SOCKET" not in os.environ:
        from obit.engines.slurm.allocation import Allocation

        obituaries.allocation = allocation = Allocation()
        assignments = map(allocation.fit, assignments)
    return supervise(assignments, obituaries, several_steps=several_steps)


def _assignments(specs: list[JobSpec], job_id: int) -> Iterator[Assignment]:
    """The jobs of a file, and the tasks of an array, are run one after another."""
    first = Assignment(
        spec=specs[0], id=str(job_id), environ=inherited.environment(), submitted_at=time.time()
    )
    for position, spec in enumerate(specs):
        if spec.array is None and len(specs) == 1:
            yield first
            continue
        for index in spec.array.indices if spec.array else [position]:
            yield first.replace(
                spec=spec, id=f"{job_id}.{index}", array_id=first.id, array_index=index
            )


class Obituaries(Mourner):
    """Says how each job ended, writes its report, and keeps the status to exit with."""

    def __init__(self, path: str | None, several: bool) -> None:
        self.preserve_status = False
        self.allocation: Allocation | None = None
        self.silent_on_success = path is None
        self.modules = ("show.obituary",)
        self._several = several
        self._file: ReportFile | None = None
        if path is not None:
            from obit.keeper.report_file import ReportFile

            self._file = ReportFile(path)

    def attend(self, journal: Journal, loop: Loop) -> None:
        journal.listeners.append(_say_notes)
        if self.allocation:
            self.allocation.attend(journal, loop)
        if self._file and not self.status:
            self._file.attend(journal, loop)

    def conclude(self, report: Report) -> None:
        status = self._status_of(report)
        try:
            self._write(report)
        except ObitError as error:
            say(str(error))
            status = status or OWN_ERROR
        self.status = status if status < 0 else self.status or status
        if not report.succeeded:
            from obit.show.obituary import obituary

            say(*obituary(report, with_id=self._several))

    def _write(self, report: Report) -> None:
        """Of several jobs, each has a file, and the named one has the first not to succeed."""
        if self._file and self._several:
            stem, suffix = os.path.splitext(self._file.path)
            type(self._file)(f"{stem}.{report.id.rpartition('.')[2]}{suffix}").write(report)
        if self._file and not self.status:
            self._file.write(report)

    def _status_of(self, report: Report) -> int:
        from obit.model.reasons import Kind

        interrupted = report.reason is Kind.STOP_REQUESTED and report.reasons[0].signal == "SIGINT"
        own = report.exit.status if self.preserve_status else None
        if interrupted and own in (None, 128 + signal.SIGINT) and _was_ctrl_c(report):
            return -signal.SIGINT  # a shell ends its loop only for a child that died of it
        return report.exit_status if own is None else own


def _was_ctrl_c(report: Report) -> bool:
    return report.exit.signal == "SIGINT" or report.reasons[0].message.endswith("(Ctrl-C)")


def _say_notes(event: Event) -> None:
    if event["event"] == "note":
        say(event["message"], patience=0)
