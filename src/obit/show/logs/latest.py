"""The line that a running job wrote last, which is usually its progress."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from obit.model.errors import BadInput
from obit.queue.client import Client
from obit.show.jobs.row import LIVE, JobDetails, JobRow, LatestLine
from obit.show.logs.canvas import Canvas
from obit.show.logs.files import JobLogs, log_files
from obit.show.logs.line import Painter
from obit.show.logs.open_log import OpenLog

_MOST_JOBS = 200
_READ = 8 << 10
_LONGEST = 300
# A bar's picture would take the room that its figures need.
_BAR = re.compile(r"\|[ \u2580-\u259f]{4,}\||\|#+[0-9]? *\||[\u2500-\u259f]{4,}")


def latest_lines(client: Client, rows: Iterable[JobRow]) -> dict[str, LatestLine]:
    """By id, for the running jobs that have written a line. An array's is that of one task."""
    found = {}
    for row in islice((row for row in rows if row.state in LIVE), _MOST_JOBS):
        with suppress(BadInput, OSError):  # it has been cleaned, or its log cannot be read
            details = JobDetails.from_data(client.describe(row.id))
            # Only a log_dir needs the report, which is dear.
            logs = JobLogs(client.report(details.id), details) if details.log_dir else None
            if line := latest_line(logs.files if logs else log_files(details)):
                found[row.id] = line
    return found


def latest_line(paths: Sequence[str]) -> LatestLine | None:
    """From the file that was written last. Raises OSError."""
    if not (written := [path for path in paths if os.path.getsize(path)]):
        return None
    with OpenLog(max(written, key=os.path.getmtime)) as log:
        status = log.status()
        canvas = Canvas(start := max(status.st_size - _READ, 0))
        canvas.feed(log.read(start, status.st_size))
    for line in Painter().lines(sorted(canvas.rows, key=lambda row: row.written, reverse=True)):
        if text := " ".join(_BAR.sub(" ", line.text).split()) or line.text.strip():
            return LatestLine(text[:_LONGEST], max(time.time() - status.st_mtime, 0))
    return None
