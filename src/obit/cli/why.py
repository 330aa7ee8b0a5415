"""`obit why`: how and why a job ended."""

import json

from obit.cli.parser import Arguments, Command, flag
from obit.model.errors import BadInput
from obit.show.report_reader import read_report
from obit.show.why import story

COMMAND = Command(
    name="why",
    usage=("ID|REPORT [--json]",),
    about="ID is a job in the queue. REPORT is a file from obit run --report; write ./17 for one"
    " whose name is a number, and - for standard input.",
    options={"Options": (flag("json", "print the report as JSON"),)},
)


def main(arguments: Arguments) -> int:
    if len(arguments.operands) != 1:
        raise BadInput("obit why takes one job id or report: obit why ID|REPORT")
    (subject,) = arguments.operands
    if subject.replace(".", "", 1).isdigit():
        from obit.queue.client import report_of

        report = report_of(subject)
        data = report.to_data()
    else:
        report, data = read_report(subject)
    print(json.dumps(data, indent=2) if "json" in arguments.options else "\n".join(story(report)))
    return 0
