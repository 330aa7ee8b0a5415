"""`obit why`: how and why a job ended."""

import json
import os
import sys
from contextlib import suppress

from obit.api.keepers import Keepers
from obit.cli.ids import one_id
from obit.cli.parser import Arguments, Command, flag
from obit.keeper.client import KeeperClient
from obit.keeper.protocol import Inspect, Inspection
from obit.linux.files import write_atomically
from obit.model.errors import BadInput, ObitError
from obit.model.reasons import State
from obit.model.record import Data
from obit.model.report import Report
from obit.queue.client import Client
from obit.show import screen
from obit.show.jobs.row import JobDetails, JobRow
from obit.show.logs.files import JobLogs
from obit.show.why.log_end import LogEnd, log_end
from obit.show.why.page import page
from obit.show.why.report_reader import read_report
from obit.show.why.story import story

_PATIENCE = 3.0
COMMAND = Command(
    name="why",
    usage=("ID|REPORT [--json]", "ID|REPORT --html [FILE]"),
    about="ID is a job in the queue. REPORT is a file from obit run --report; write ./17 for one"
    " whose name is a number, and - for standard input.",
    options={
        "Options": (
            flag("json", "print the report as JSON"),
            flag("html", "write one page, with the end of the log, to FILE, or print it"),
        )
    },
)


def main(arguments: Arguments) -> int:
    options = arguments.options
    if "json" in options and "html" in options:
        raise BadInput("give --json or --html, not both")
    subject, target = _operands(arguments)
    if subject.partition(".")[0] == "last" and subject[5:].isdigit() == ("." in subject):
        subject = one_id(subject)
    data: Data
    if live := subject.replace(".", "", 1).isdigit():
        data = Client().report_data(subject)
        report = Report.from_data(data)
    else:
        report, data = read_report(subject)
    if "json" in options:
        print(json.dumps(data, indent=2))
    elif "html" in options:
        _write_page(report, _row_of(subject) if live else None, target)
    else:
        _tell(report, _row_of(subject) if live else None)
    return 0


def _tell(report: Report, row: JobRow | None) -> None:
    found = Inspection()
    if row and report.state is State.RUNNING:
        found = _inspect(report)
        report = report.replace(cause=found.cause)
    went_wrong = report.cause or (report.state.ended and not report.succeeded)
    log = _log_end(report, row) if went_wrong else None
    screen.show(story(report, screen.width(), row, log, found.waits))
    if row and (notes := JobDetails.from_data(Client().describe(report.id)).notes):
        screen.show(screen.laid_out("", {"Afterwards": notes})[1:])


def _inspect(report: Report) -> Inspection:
    """What a running job's processes wait for, if its keeper is on this machine and answers."""
    if keeper := Keepers(Client().home).of(report.id, report.attempt):
        with suppress(ObitError, OSError), KeeperClient(keeper.address, _PATIENCE) as client:
            return client.request(Inspect(job=report.id))
    return Inspection()


def _log_end(report: Report, row: JobRow | None) -> LogEnd | None:
    details = JobDetails.from_data(Client().describe(report.id)) if row else None
    return log_end(JobLogs(report, details), in_queue=row is not None)


def _row_of(id: str) -> JobRow:
    return JobRow.from_data(next(Client().rows(folded=True, ids=[id])))


def _operands(arguments: Arguments) -> tuple[str, str]:
    """The job or report, and the file for its page."""
    words = arguments.operands
    if len(words) == 1:
        return words[0], "-"
    if len(words) != 2 or "html" not in arguments.options:
        raise BadInput("obit why takes one job id or report: obit why ID|REPORT")
    subject, target = words[::-1] if words[0].lower().endswith((".html", ".htm")) else words
    if target.lower().endswith(".json") or os.path.realpath(target) == os.path.realpath(subject):
        raise BadInput(f"the page would replace {target}; write obit why REPORT --html FILE.html")
    return subject, target


def _write_page(report: Report, row: JobRow | None, target: str) -> None:
    text = page(report, row, _log_end(report, row)).encode()
    if target == "-":
        sys.stdout.buffer.write(text)
        return
    try:
        write_atomically(target, text)
    except OSError as error:
        raise BadInput(f"--html: cannot write {target}: {error.strerror}") from None
