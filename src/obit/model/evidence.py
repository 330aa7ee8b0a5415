"""All that is known of an attempt when its cause is sought. Any part may be missing."""

from collections.abc import Sequence

from obit.model.cause import MOST_DEATHS, Death
from obit.model.excerpt import Excerpt
from obit.model.reasons import Kind, State
from obit.model.record import Record
from obit.model.report import Rank, Reason
from obit.model.status import Exit
from obit.model.waits import Wait


class ProcessEnd(Death):
    """The end of any process of a job, good or bad, with all that helps to judge it."""

    argv: tuple[str, ...] = ()
    born: float | None = None  # on the clock of `at`
    parent: str = ""  # the parent's command
    # It ignored SIGINT and SIGQUIT, which is how a script starts a command that ends in `&`.
    background: bool = False
    leader: bool = False  # of a step's run
    step: str | None = None
    rank: int | None = None


class Footprint(Record):
    """The memory of one process."""

    pid: int
    command: str
    memory: int
    argv: tuple[str, ...] = ()
    step: str | None = None
    rank: int | None = None


class Evidence(Record):
    """Times are seconds since the attempt's start. A running job has no exit and no reasons."""

    exit: Exit = Exit()
    reasons: tuple[Reason, ...] = ()
    step: str | None = None  # the one whose status is `exit`
    steps: tuple[str, ...] = ()  # the names of all, by which labelled lines are known
    ends: tuple[ProcessEnd, ...] = ()  # the earliest first, and none that a stop had reached
    outputs: tuple[Excerpt, ...] = ()  # up to the stop, if there was one
    failed_rank: Rank | None = None  # the one that obit's launcher found to have failed first
    script: str = ""  # the text of the job's shell scripts, which shows what it meant to do
    waits: tuple[Wait, ...] = ()  # just before the stop, or now
    footprints: tuple[Footprint, ...] = ()  # the last that were measured
    memory_limit: int | None = None  # the one that it reached
    oom_kill: bool = False  # the kernel killed some process for memory while the job ran
    crashes_fail: bool = False  # the job has --crashes fail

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
    bad = [end for end in ends if end.exit.status]
    kept = sorted(bad, key=lambda end: (end.exit.signal in (None, "SIGPIPE"), end.at or 0))
    return tuple(
        Death(pid=end.pid, ppid=end.ppid, command=end.command, at=end.at, exit=end.exit)
        for end in sorted(kept[:MOST_DEATHS], key=lambda end: end.at or 0)
    )
