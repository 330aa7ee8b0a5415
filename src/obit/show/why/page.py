"""`obit why --html`: a report as one page, which loads nothing and runs nothing."""

from __future__ import annotations

from importlib.resources import files

from obit.model.report import Report
from obit.model.text import counted
from obit.model.units import format_duration
from obit.show.jobs.row import JobRow
from obit.show.jobs.table import explanation
from obit.show.logs.colours import as_html, style_sheet
from obit.show.timeline.as_html import TIMELINE_CSS, text, timeline_fragment
from obit.show.timeline.bars import Bar
from obit.show.timeline.chart import Chart
from obit.show.why.log_end import LogEnd
from obit.show.why.obituary import cause_line, headline
from obit.show.why.story import Entry, sections, standing

_MOST_LISTED = 5000
_HEADINGS = {"": "Job", "Timeline": "Events"}


def page(report: Report, row: JobRow | None = None, log: LogEnd | None = None) -> str:
    """`row` is given for a job of the queue. An array's page is about one of its tasks."""
    told, live = sections(report, row is not None), row is not None
    advice = "".join(f"<li>{text(hint.text)}</li>" for hint in told.pop("What to do"))
    body = [
        f"<section><h2>Timeline</h2>\n{timeline_fragment(report, live)}</section>",
        advice and f"<section><h2>What to do</h2><ul>{advice}</ul></section>",
        *(
            _section(_HEADINGS.get(heading, heading), rows)
            for heading, rows in told.items()
            if rows
        ),
        _log_section(log) if log else "",
        _every_bar(Chart(report, live).bars),
    ]
    style = files(__package__).joinpath("page.css").read_text() + TIMELINE_CSS
    style += style_sheet(log.window.lines) if log else ""
    name, state, main = text(report.name), text((row or report).state), "\n".join(body)
    opening = "".join(f"<p>{text(words)}</p>" for words in _opening(report, row) if words)
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: {state}</title>
<style>
{style}</style>
</head>
<body><main>
<header><h1>{name}<span class="state {state}">{state}</span></h1>
{opening}</header>
{main}
</main></body>
</html>
"""


def _opening(report: Report, row: JobRow | None) -> list[str]:
    if row and row.tasks:
        tasks = counted(sum(row.tasks.values()), "task")
        return [
            f"Job {row.id} is an array of {tasks}: {explanation(row)}.",
            f"The rest of this page is about task {report.id}.",
            headline(report),
            cause_line(report),
        ]
    return [headline(report), cause_line(report), standing(report, row) if row else ""]


def _log_section(log: LogEnd) -> str:
    lines = "\n".join(map(as_html, log.window.lines))
    about = f"<small>{text(log.path)}: {log.window.extent}</small>"
    return f'<section><h2>Output {about}</h2><pre class="obit-log">\n{lines}</pre></section>'


def _section(heading: str, entries: list[Entry]) -> str:
    if any(entry.label for entry in entries):
        rows = "\n".join(
            f"<dt>{text(label)}</dt><dd>{text(words)}</dd>" for label, words in entries
        )
        return f"<section><h2>{heading}</h2><dl>{rows}</dl></section>"
    lines = "\n".join(text(entry.text) for entry in entries)
    return f"<section><h2>{heading}</h2><pre>{lines}</pre></section>"


def _every_bar(bars: list[Bar]) -> str:
    if len(bars) < 2:
        return ""
    heads = ("Process", "Pid", "Step", "Started", "Signalled", "Ended", "How")
    rows = ["".join(f"<th>{head}</th>" for head in heads)]
    for bar in bars[-_MOST_LISTED:]:
        times = (bar.start, bar.signalled[0] if bar.signalled else None, bar.end)
        cells = (bar.name, bar.pid or "", bar.step or "", *map(_time, times), bar.fate)
        rows.append("".join(f"<td>{text(cell)}</td>" for cell in cells))
    which = "All" if len(bars) <= _MOST_LISTED else f"The last {_MOST_LISTED} of the"
    table = "\n".join(f"<tr>{row}</tr>" for row in rows)
    summary = f"<summary>{which} {len(bars)} processes that obit saw</summary>"
    return f"<details>{summary}<div><table>{table}</table></div></details>"


def _time(at: float | None) -> str:
    return "" if at is None else format_duration(at)
