"""`obit rehearse`: what a stop would do, or what one does."""

from __future__ import annotations

import json
from typing import Any

from obit.api import rehearsal
from obit.api.foreground import start
from obit.cli.choice import JSON
from obit.cli.ids import one_id
from obit.cli.parser import Arguments, Command
from obit.model import settings
from obit.model.errors import BadInput, ObitError
from obit.model.options import DURATION, Option, Syntax
from obit.model.report import Report
from obit.model.units import format_duration, parse_count
from obit.show import screen
from obit.show.rehearsal.forecast import Rehearsal
from obit.show.timeline.as_text import timeline_lines
from obit.show.timeline.grace import grace_use
from obit.show.why.hints import hints
from obit.show.why.obituary import headline

_RULES = ("grace", "signal", "scope", "hold_back")
COMMAND = Command(
    name="rehearse",
    usage=("[OPTIONS] ID", "[OPTIONS] --pid PID", "[OPTIONS] --stop-after D -- COMMAND..."),
    about="With an ID or --pid, nothing is sent. The stop's options are the job's own unless they"
    " are given here.\n\n--stop-after exits 0 if the command ended within its grace, and 1 if it"
    " had to be killed or ended before the stop.",
    options={
        "Options": (
            Option("pid", Syntax("PID", parse_count), "any process of yours, and all beneath it"),
            Option("stop_after", DURATION, "start COMMAND, and really stop it then"),
            JSON,
        ),
        "The stop": tuple(settings.BY_NAME[name] for name in _RULES),
    },
)


def main(arguments: Arguments) -> int:
    options, operands = arguments.options, arguments.operands
    changes = {name: options[name] for name in _RULES if name in options}
    if "stop_after" in options and operands and "pid" not in options:
        return _for_real(operands, options["stop_after"], changes, "json" in options)
    if "stop_after" in options or len(operands) != ("pid" not in options):
        raise BadInput("say what to rehearse: one ID, --pid PID, or --stop-after D -- COMMAND")
    if "pid" in options:
        found = Rehearsal(rehearsal.of_process(options["pid"], changes))
    else:
        found = Rehearsal(rehearsal.of_job(one_id(operands[0]), changes))
    if "json" in options:
        print(json.dumps(found.to_data(), indent=2))
    else:
        screen.show(screen.laid_out(f"{found.heading()}. Nothing was sent.", found.sections()))
    return 0


def _for_real(command: list[str], wait: float, changes: dict[str, Any], as_json: bool) -> int:
    found = None
    with start(command, stdout=2 if as_json else None, sample=True, **changes) as job:
        try:
            job.wait(wait)
        except TimeoutError:
            try:
                found = Rehearsal(rehearsal.of_process(int(job.id), {}))
            except ObitError:  # it has ended just now, or is being stopped already
                found = None
    report = job.wait()
    if report.reason == "launch-failed":
        raise BadInput(report.reasons[0].message)
    use = grace_use(report.events)
    if as_json:
        result = {
            "format": 1,
            "grace": report.grace,
            "needed": use and use.needed,
            "escalated": report.escalated,
            "rehearsal": found and found.to_data(),
            "report": report.to_data(),
        }
        print(json.dumps(result, indent=2))
    else:
        _tell(report, found, wait)
    return int(use is None or use.killed)


def _tell(report: Report, found: Rehearsal | None, wait: float) -> None:
    use, advice = grace_use(report.events), hints(report)
    if use:
        first = f"{report.name} {use.describe()}; its leader: {report.exit.describe()}"
    elif report.reason == "stop-requested":
        first = f"{report.name} was killed at once"
    else:
        first = headline(report)
        advice = [f"it ended before the stop at {format_duration(wait)}; lower --stop-after"]
    foreseen = found.sections() if found else {}
    sections = {
        "Before the stop": foreseen.get("", []),
        "What happened": timeline_lines(report, screen.width() - 2),
        "What to change": screen.wrapped(advice) or foreseen.get("What to change", []),
    }
    screen.show(screen.laid_out(first, sections))
