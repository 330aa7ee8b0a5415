"""One round of talk with Slurm's controller. It blocks, so the engine gives it a thread."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from obit.engines.slurm.commands import NoAnswer, OverLimit, Refused, call
from obit.engines.slurm.verdict import SlurmStatus
from obit.model.arrays import parse_array
from obit.model.errors import BadInput

_FIELDS = (
    *("JobArrayID", "State", "exit_code", "RestartCnt", "BatchHost", "EndTime", "Reason"),
    "Command",
)
_TOKEN = re.compile(r"/(batch-[0-9a-f]+)/job\.sh")
_MOST_IDS = 1000  # in one command


@dataclass
class Submission:
    token: str
    arguments: Sequence[str]
    receipt: str  # sbatch writes the id there itself, so that it outlives the daemon
    bare_time: int | None  # the minutes to ask for, if Slurm will not add the grace to them


@dataclass
class Round:
    lock: str
    submissions: Sequence[Submission] = ()
    cancellations: Sequence[str] = ()
    shortenings: Sequence[tuple[str, int]] = ()  # a job, and its `bare_time`
    asking: bool = False
    followed: Collection[str] = ()  # ids for which to ask the accounts, if squeue has forgotten
    # What came of it.
    refusals: dict[str, str] = field(default_factory=dict)  # by token
    over_limit: tuple[str, str] | None = None  # a token, and Slurm's words; no later one was tried
    cancelled: list[str] = field(default_factory=list)
    statuses: dict[str, SlurmStatus] | None = None  # by Slurm's id
    found: dict[str, str] = field(default_factory=dict)  # the id of each token
    trouble: str | None = None  # why it was cut short

    def make(self) -> None:
        # sbatch inherits this lock, so one that a dead daemon left has ended before any query.
        with open(self.lock, "a+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                self._cancel()
                for job, minutes in self.shortenings:
                    with suppress(Refused):  # it then waits, and Slurm's reason is shown
                        call("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes}")
                for submission in self.submissions:
                    if not self.over_limit:
                        self._submit(submission, lock.fileno())
                if self.asking:
                    self._ask()
            except Refused as error:
                self.trouble = str(error)
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)

    def _cancel(self) -> None:
        for start in range(0, len(self.cancellations), _MOST_IDS):
            ids = self.cancellations[start : start + _MOST_IDS]
            try:
                call("scancel", "--quiet", *ids)
            except NoAnswer:
                raise
            except Refused:  # they have ended already
                pass
            self.cancelled += ids

    def _submit(self, submission: Submission, lock: int) -> None:
        with open(submission.receipt, "wb") as receipt:
            os.fsync(receipt.fileno())
            try:
                call("sbatch", *submission.arguments, output=receipt.fileno(), holding=lock)
            except NoAnswer:
                raise
            except OverLimit as error:
                self.over_limit = submission.token, str(error)
            except Refused as error:
                if submission.bare_time and re.search("(?i)time.?limit|maxwall", str(error)):
                    *options, script = submission.arguments
                    words = [*options, f"--time={submission.bare_time}", script]
                    self._submit(replace(submission, arguments=words, bare_time=None), lock)
                else:
                    self.refusals[submission.token] = str(error)

    def _ask(self) -> None:
        form = ",".join(f"{name}:|" for name in _FIELDS)
        whose = f"--user={os.getuid()}"
        listing = call(
            "squeue", whose, "--noheader", "--all", "--array", "--states=all", "-O", form
        )
        statuses = {}
        for line in listing.splitlines():
            if len(parts := line.split("|", len(_FIELDS) - 1)) < len(_FIELDS):
                continue
            id, state, code, restarts, host, end, reason, script = map(str.strip, parts)
            ran_on = None if host in ("n/a", "(null)", "") else host
            statuses[id] = SlurmStatus(
                state, _wait_status(code), _number(restarts), ran_on, reason, _number(end)
            )
            if token := _TOKEN.search(script):
                self.found.setdefault(token[1], id.partition("_")[0])
        forgotten = {id.partition("_")[0] for id in self.followed if id not in statuses}
        self.statuses = _accounts(sorted(forgotten)) | statuses


def _number(text: str) -> int:
    return int(text) if text.isdigit() else 0


def _wait_status(text: str) -> int:
    """squeue prints it as one number up to Slurm 22.05, and as CODE:SIGNAL from 23.02."""
    code, colon, signal = text.partition(":")
    return _number(code) << 8 | _number(signal) if colon else _number(code)


def _each_task(id: str) -> list[str]:
    """sacct has one row, such as 7_[1-3,5%2], for the tasks of an array that never started."""
    job, bracket, indices = id.rstrip("]").partition("_[")
    try:
        return [f"{job}_{index}" for index in parse_array(indices)] if bracket else [id]
    except BadInput:  # it has been cut short
        return []


def _accounts(jobs: Sequence[str]) -> dict[str, SlurmStatus]:
    """Nothing where there is no accounting, or its daemon is away."""
    if not jobs:
        return {}
    options = ("--allocations", "--noheader", "--parsable2", "--format=JobID,State,NodeList")
    try:
        listing = call("sacct", *options, "--jobs=" + ",".join(jobs), patience=30)
    except Refused:
        return {}
    rows = (line.split("|") for line in listing.splitlines() if line.count("|") == 2)
    statuses = {
        # A state can go on, as in "CANCELLED by 1000".
        id: SlurmStatus(state.partition(" ")[0], host=None if nodes.startswith("None") else nodes)
        for ids, state, nodes in rows
        for id in _each_task(ids)
    }
    return {id: status for id, status in statuses.items() if status.over}
