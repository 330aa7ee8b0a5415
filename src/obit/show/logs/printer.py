"""Prints the logs of one job, file by file and attempt by attempt, for `obit logs`."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass

from obit.model.errors import BadInput
from obit.model.text import counted
from obit.queue.client import Client
from obit.show.jobs.row import JobDetails
from obit.show.logs.files import JobLogs, Part, has_run
from obit.show.logs.follower import Follower
from obit.show.logs.open_log import OpenLog
from obit.show.logs.outputs import Output

_LOOK_FOR_FILES = 0.5  # seconds between readings of the report of a job that is followed


@dataclass(frozen=True)
class Selection:
    attempt: int | None = None
    tail: int | None = None  # lines, of each file
    timestamps: bool = False


class Printer:
    """Each call of `print_news` prints what the job has written since the last."""

    def __init__(self, client: Client, id: str, output: Output, selection: Selection) -> None:
        self._client, self._output, self._selection = client, output, selection
        self._details = JobDetails.from_data(client.describe(id))
        self._logs = JobLogs(client.report(id), self._details)
        self._read_at = time.monotonic()
        self._followers: dict[str, Follower] = {}
        self._tail = selection.tail
        self._current: tuple[str, int | None] | None = None  # the file and attempt printed last
        self._untimed: dict[str, None] = {}

    def check_attempt(self) -> None:
        """Raises BadInput if the attempt that was asked for cannot be shown."""
        wanted, latest = self._selection.attempt, self._logs.report
        if wanted is None:
            return
        if not 1 <= wanted <= latest.attempt:
            had = counted(latest.attempt, "attempt")
            raise BadInput(f"job {latest.id} has no attempt {wanted}; it has had {had}")
        reports = (report for report in self._logs.attempts if report.attempt == wanted)
        unrecorded = any(has_run(report) and not report.logs for report in reports)
        if unrecorded and latest.attempt > 1 and self._logs.files:
            raise BadInput(
                f"job {latest.id} has no record of where attempt {wanted} is in its log;"
                " leave out --attempt"
            )

    def is_attempt_over(self) -> bool:
        """True if one attempt was asked for, and a later one has taken its place."""
        if (wanted := self._selection.attempt) is None:
            return False
        self.refresh()
        return wanted < self._details.attempt

    def print_news(self, final: bool) -> None:
        """`final` says that no more will be printed.

        The last line of a job's only attempt is left as it is, since its output may be binary.
        """
        if not self._details.state.ended and time.monotonic() > self._read_at + _LOOK_FOR_FILES:
            self.refresh()
        for path in self._logs.files:
            with suppress(FileNotFoundError):  # it has been deleted since it was listed
                self._print_file(path, final)
        self._tail = None
        self._output.flush()

    def refresh(self) -> None:
        """Learn of new attempts and files. A report is dear, so it is not read every time."""
        before = self._details
        self._details = now = JobDetails.from_data(self._client.describe(before.id))
        moved_on = (before.attempt, before.state) != (now.attempt, now.state)
        due = time.monotonic() > self._read_at + _LOOK_FOR_FILES
        if moved_on or due or not self._logs.report.logs or now.state.ended:
            self._logs, self._read_at = JobLogs(self._client.report(now.id), now), time.monotonic()

    def notes(self) -> list[str]:
        """What is missing from all that was printed."""
        untimed = [
            f"{path} has no times; they are kept for the queue's own logs" for path in self._untimed
        ]
        return [*self._logs.faults(self._selection.attempt), *untimed]

    def _print_file(self, path: str, final: bool) -> None:
        is_new = path not in self._followers
        follower = self._followers.setdefault(path, Follower(path))
        if is_new or follower.has_news():
            with follower.opened() as log:
                size = log.status().st_size
                if not self._details.state.ended:
                    self.refresh()  # after the size was taken, so it accounts for all those bytes
                parts = self._chosen_parts(path)
                if is_new and self._tail is not None:
                    follower.offset = self._tail_start(log, parts, size, self._tail)
                for part in parts:
                    self._print_part(follower, log, part, size)
        if final and len(self._logs.attempts) > 1:
            self._output.end_line()

    def _chosen_parts(self, path: str) -> list[Part]:
        wanted, parts = self._selection.attempt, self._logs.parts(path)
        if wanted is None or (len(self._logs.attempts) == 1 and not self._logs.report.logs):
            return parts
        return [part for part in parts if part.attempt == wanted]

    def _tail_start(self, log: OpenLog, parts: list[Part], size: int, lines: int) -> int:
        start = size
        for part in reversed(parts):
            if lines > 0 and part.start < (end := _end(part, size)):
                start, found = self._output.tail(log, part.start, end, lines)
                lines -= found
        return start

    def _print_part(self, follower: Follower, log: OpenLog, part: Part, size: int) -> None:
        end = _end(part, size)
        if max(follower.offset, part.start) >= end:
            return
        follower.offset = max(follower.offset, part.start)
        if (current := (follower.path, part.attempt)) != self._current:
            if self._current and self._current[1] != part.attempt:
                self._output.end_line()
            self._current = current
            self._output.begin(self._heading(*current))
        for piece in follower.pieces(log, end, self._timed_from(follower.path, part)):
            self._output.write(piece)

    def _heading(self, path: str, attempt: int | None) -> str:
        several = attempt and len(self._logs.attempts) > 1 and self._selection.attempt is None
        return ", ".join(
            [path] * (len(self._logs.files) > 1) + [f"attempt {attempt}"] * bool(several)
        )

    def _timed_from(self, path: str, part: Part) -> tuple[int, float] | None:
        if not self._selection.timestamps:
            return None
        if path.startswith(self._client.home.logs + "/") and (began := part.began()):
            return part.start, began
        self._untimed[path] = None
        return None


def _end(part: Part, size: int) -> int:
    return size if part.end is None else min(part.end, size)
