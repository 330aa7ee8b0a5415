"""The files that hold a job's output, and which part of each is which attempt's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from obit.model.events import Started, last
from obit.model.reasons import State
from obit.model.report import LogFile, Report
from obit.model.text import storable
from obit.queue.client import Client
from obit.show.jobs.row import JobDetails
from obit.show.logs.faults import log_faults


def log_files(details: JobDetails) -> list[str]:
    """The files that exist so far: those of the job's streams, and then those of its runs."""
    paths = list(details.logs)
    if details.log_dir:
        runs = Path(details.log_dir).glob("*/*/std*")
        named = (path for path in runs if path.name in ("stdout", "stderr"))
        paths += map(str, sorted(named, key=_order))
    return [path for path in paths if os.path.isfile(path)]


def has_run(report: Report) -> bool:
    """True if the attempt started a process, and so had its logs open."""
    return any(run.pid for step in report.steps for run in step.runs)


def _order(path: Path) -> tuple[str, str, bool]:
    return path.parts[-3], path.parts[-2].zfill(20), path.name == "stderr"


def _identity(path: str) -> str:
    """A report has a path in valid Unicode, and the queue may know the file by a link."""
    return storable(os.path.realpath(path))


@dataclass(frozen=True)
class Part:
    """What one attempt wrote to one file."""

    start: int
    end: int | None  # None if no later attempt has written to the file
    report: Report | None  # the attempt's; None for bytes that no report accounts for

    @property
    def attempt(self) -> int | None:
        return self.report.attempt if self.report else None

    def began(self) -> float | None:
        """The Unix time at which the attempt started."""
        started = last(Started, self.report.events) if self.report else None
        return started.time if started else None


class JobLogs:
    """`details` are those of a job of the queue. Without them, only the report names its files."""

    def __init__(self, report: Report, details: JobDetails | None = None) -> None:
        self.report, self._details = report, details
        self.attempts: list[Report] = [*report.earlier_attempts, report]
        self._recorded: dict[str, list[tuple[Report, LogFile]]] = {}
        for attempt in self.attempts:
            for log in attempt.logs:
                self._recorded.setdefault(_identity(log.path), []).append((attempt, log))
        named = log_files(details) if details else []
        if details and all(attempt.logs for attempt in self.attempts if has_run(attempt)):
            # Jobs may share a log_dir, and only the reports say which runs in it are this one's.
            named = [p for p in named if p in details.logs or _identity(p) in self._recorded]
        known = set(map(_identity, named))
        others = (uses[0][1].path for name, uses in self._recorded.items() if name not in known)
        self.files = [*filter(os.path.isfile, others), *named]

    @classmethod
    def of(cls, client: Client, id: str) -> JobLogs:
        """For an array's id, the logs of the task that tells most about it."""
        details = JobDetails.from_data(client.describe(id))
        return cls(client.report(details.id), details)

    def parts(self, path: str) -> list[Part]:
        """The whole file, in order. An attempt that emptied the file has no part before its own."""
        starts: list[tuple[int, Report | None]] = []
        for report, log in self._recorded.get(_identity(path), ()):
            starts = [*(start for start in starts if start[0] <= log.offset), (log.offset, report)]
        if not starts or starts[0][0]:
            starts.insert(0, (0, None))
        ends = [*(offset for offset, _ in starts[1:]), None]
        return [Part(at, end, report) for (at, report), end in zip(starts, ends, strict=True)]

    def files_of(self, attempt: int | None) -> list[str]:
        """The files to which one attempt wrote, or all the files."""
        if attempt is None:
            return self.files
        return [f for f in self.files if any(part.attempt == attempt for part in self.parts(f))]

    def headings(self, path: str) -> dict[int, str]:
        """By offset, where each of several attempts begins."""
        parts = self.parts(path) if len(self.attempts) > 1 else []
        return {part.start: f"attempt {part.attempt}" for part in parts if part.attempt}

    def faults(self, attempt: int | None = None) -> list[str]:
        """A sentence for each thing that is missing from the logs of one attempt, or of all."""
        chosen = [report for report in self.attempts if attempt in (None, report.attempt)]
        gone = list(self._deleted(chosen))
        logs = (log for report in chosen for log in report.logs if log.path not in gone)
        found = [f"the log {path} has been deleted" for path in gone]
        return list(dict.fromkeys([*found, *(words for log in logs for words in log_faults(log))]))

    def _deleted(self, reports: Sequence[Report]) -> Iterator[str]:
        if not (details := self._details):
            return
        named, existing = set(map(_identity, details.logs)), set(map(_identity, self.files))
        for path in (log.path for report in reports for log in report.logs):
            in_folder = details.log_dir and path.startswith(os.path.normpath(details.log_dir))
            expected = in_folder or _identity(path) in named
            if expected and _identity(path) not in existing:
                yield path
        # An earlier release recorded no files.
        if has_run(self.report) and not self._recorded and not self.files:
            yield from (path for path in details.logs if not os.path.exists(path))

    def most_telling(self) -> int:
        """The index of the file to show first. For a failure, that has the failed step's errors."""
        report = self.report
        failed = report.state.ended and report.state is not State.SUCCEEDED
        latest = {_identity(log.path): (order, log) for order, log in enumerate(report.logs)}

        def rank(index: int) -> tuple[bool, bool, bool, float]:
            path = self.files[index]
            order, log = latest.get(_identity(path), (-1, None))
            step = log.step if log else None
            at_fault = failed and step is not None and step == report.ended_by
            # A run opens its errors after its output, and later runs open theirs later.
            preference = order if failed and latest else index if failed else -index
            return os.path.getsize(path) > 0, log is not None, at_fault, preference

        return max(range(len(self.files)), key=rank, default=0)
