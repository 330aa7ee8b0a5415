"""All that is known of an attempt when its cause is sought. Any part may be missing."""

from collections.abc import Sequence

from obit.model.cause import MOST_DEATHS, Death, Footprint, ProcessEnd, Wait
from obit.model.reasons import Kind, State
from obit.model.record import Record
from obit.model.report import Rank, Reason
from obit.model.status import Exit

TAIL = 256 << 10  # bytes that are worth reading from the end of a log
HEAD = 16 << 10  # and from before that
MOST_ENDS = 2000  # of more, the first and the last are looked at


class Output(Record):
    """A part of one log: a single stream, or several that were written to one file.

    For a job that was stopped, `tail` should end where the log ended when the stop began.
    """

    tail: bytes
    # What lies before the tail and not in it: the log's start, or better, what had been written
    # last when a process first ended badly.
    head: bytes = b""
    step: str | None = None  # if all of it is one step's
    rank: int | None = None


class Evidence(Record):
    """Times are seconds since the attempt's start. A running job has no exit and no reasons."""

    exit: Exit = Exit()
    reasons: tuple[Reason, ...] = ()
    step: str | None = None  # the one whose status is `exit`
    steps: tuple[str, ...] = ()  # the names of all, by which labelled lines are known
    ends: tuple[ProcessEnd, ...] = ()  # the earliest first
    outputs: tuple[Output, ...] = ()
    failed_rank: Rank | None = None  # the one that obit's launcher found to have failed first
    script: str = ""  # the text of the job's shell scripts, which shows what it meant to do
    waits: tuple[Wait, ...] = ()  # just before the stop, or now
    footprints: tuple[Footprint, ...] = ()  # the last that were measured
    oom_kill: bool = False  # the kernel killed some process for memory while the job ran

    @property
    def stop(self) -> Reason | None:
        """The reason for which the job did not end by itself, if it did not."""
        return next((r for r in self.reasons if r.kind.state is not State.FAILED), None)

    @property
    def failed(self) -> bool:
        """True if the job ended by itself, and not with code 0."""
        return self.stop is None and bool(self.exit.status or self.reason(Kind.RANK_FAILED))

    def reason(self, kind: Kind) -> Reason | None:
        return next((reason for reason in self.reasons if reason.kind is kind), None)


def deaths_among(ends: Sequence[ProcessEnd]) -> tuple[Death, ...]:
    """A report's `deaths`. When there are too many, a signal is kept in place of an exit code."""
    bad = [end for end in ends if (end.exit.code or end.exit.signal) and not end.signalled]
    kept = sorted(bad, key=lambda end: (end.exit.signal in (None, "SIGPIPE"), end.at or 0))
    return tuple(
        Death(pid=end.pid, ppid=end.ppid, command=end.command, at=end.at, exit=end.exit)
        for end in sorted(kept[:MOST_DEATHS], key=lambda end: end.at or 0)
    )
