"""One report from what the keepers wrote and what Slurm says. No I/O and no clock."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from obit.model import events as ev
from obit.model.events import Event, ReasonGiven, every, last
from obit.model.fold import fold
from obit.model.reasons import Kind, Source, State
from obit.model.report import Report
from obit.model.stop import UNSEEN_SENDER, NextAction

Parts = Mapping[int, Sequence[Sequence[Event]]]  # by launch, the journal of each of its nodes

_VERDICTS = {
    "TIMEOUT": (Kind.WALL_TIME_LIMIT, "reached Slurm's time limit"),
    "DEADLINE": (Kind.WALL_TIME_LIMIT, "could not end by its deadline in Slurm"),
    "OUT_OF_MEMORY": (Kind.MEMORY_LIMIT, "used more memory than Slurm had given it"),
    "PREEMPTED": (Kind.PREEMPTED, "was preempted by Slurm"),
    "NODE_FAIL": (Kind.NODE_FAILED, "lost a node, by Slurm's account"),
    "BOOT_FAIL": (Kind.NODE_FAILED, "was given a node that did not start"),
    "CANCELLED": (Kind.STOP_REQUESTED, "was cancelled in Slurm"),
    "REVOKED": (Kind.STOP_REQUESTED, "was revoked by Slurm"),
}
# What the front says of its keeper, and the keeper of its front.
_OTHER_KILLED = re.compile(r"(its keeper|obit) \(pid \d+\) was killed( by SIGKILL)?")


class SlurmStatus(NamedTuple):
    """What Slurm says of a job."""

    state: str
    status: int = 0  # the script's wait status
    restarts: int = 0
    host: str | None = None
    reason: str = ""
    end: float = 0  # of its allocation, as a Unix time; 0 if there is none

    @property
    def over(self) -> bool:
        return self.state in (*_VERDICTS, "COMPLETED", "FAILED")

    @property
    def killed(self) -> bool:
        """True if its script was killed, and Slurm has yet to say why."""
        return self.state == "COMPLETING" and self.status == signal.SIGKILL

    @property
    def forgotten(self) -> bool:
        return self.state == "FORGOTTEN"

    @property
    def too_long(self) -> bool:
        """True if it waits only because it asks for more time than is allowed."""
        return self.reason == "PartitionTimeLimit" or "MaxWall" in self.reason

    @property
    def requeued(self) -> bool:
        return self.restarts > 0 and self.state != "COMPLETING"


FORGOTTEN = SlurmStatus("FORGOTTEN")


class SlurmEnded(Event, tag="slurm"):
    """Added to a report's timeline: Slurm's id for the job, and its last state there."""

    job: str
    state: str | None


def is_from_slurm(event: Event) -> bool:
    """True for the reason that a keeper records when Slurm sends it a stop signal."""
    if not isinstance(event, ReasonGiven) or event.kind is not Kind.STOP_REQUESTED:
        return False
    if event.sender == UNSEEN_SENDER:  # /proc hides root's processes at some sites
        return True
    # Keepers of release 0.1 named the sender only in the message.
    return event.sender == "slurmstepd" if event.sender else event.message.endswith("(slurmstepd)")


def slurms_signal(events: Sequence[Event]) -> Event | None:
    """The first record of a stop signal from Slurm, if it has sent one."""
    return next(filter(is_from_slurm, events), None)


def stopped_by_obit(events: Sequence[Event]) -> bool:
    """True if the keeper stopped the job for a reason to which Slurm has nothing to add."""
    reasons = every(ReasonGiven, events)
    own = any(reason.kind.state is State.STOPPED for reason in reasons)
    return own and not slurms_signal(reasons)


def host_of(journal: Sequence[Event]) -> str | None:
    opened = last(ev.Opened, journal[:1])
    return opened.host if opened else None


def without_a_journal(id: str, status: SlurmStatus, ran: bool, output: str) -> tuple[Kind, str]:
    """`ran` is false only if it is certain that no keeper began it."""
    if status.state in _VERDICTS:
        kind, words = _VERDICTS[status.state]
        return kind, f"{words} (job {id}, {status.state})"
    if status.state == "FAILED" and not ran:
        cause = output or f"{status.reason}; can the node read obit, its Python and its folder?"
        return Kind.LAUNCH_FAILED, f"Slurm's job {id} failed before obit began it: {cause}"
    if status.forgotten:
        return Kind.SUPERVISOR_LOST, f"Slurm has forgotten its job {id}, which left no journal"
    return Kind.SUPERVISOR_LOST, f"Slurm's job {id} is {status.state}, and left no journal"


def so_far(journal: Sequence[Event], parts: Parts) -> list[Event]:
    """The first keeper's events, with the ranks of all the others."""
    events = list(journal)
    began = _start(journal)
    for launch, journals in parts.items():
        for part in filter(None, journals):
            shift, host = _start(part) - began, host_of(part)
            events += (
                rank.replace(
                    launch=launch, host=host, step=None, at=round((rank.at or 0) + shift, 4)
                )
                for rank in every(ev.RankChanged, part)
            )
    return events


def _start(journal: Sequence[Event]) -> float:
    return next((event.time for event in every(ev.Started, journal)), 0.0)


def merged(
    id: str, journal: Sequence[Event], parts: Parts, status: SlurmStatus | None, now: float
) -> Report:
    """The final report. `status` is None if Slurm has not said how the job ended."""
    events = so_far(journal, parts)
    ended = last(ev.Ended, journal) is not None
    latest = max((event.at or 0 for event in journal), default=0)
    signalled = slurms_signal(events)
    verdict = _verdict(id, status, killed=not ended and not signalled) if status else None
    stopped_by_slurm = verdict is not None and verdict.kind.state is State.STOPPED
    if stopped_by_slurm and (signalled or not ended):
        events = _with_kill_as_note(events, events.index(signalled) if signalled else 0)
    if verdict:
        # Slurm's SIGTERM looked like a request to the keeper, which could not know what lay behind.
        at = signalled.at if signalled else latest
        events = [event for event in events if not is_from_slurm(event)]
        reasons = ((n, e.at or 0) for n, e in enumerate(events) if isinstance(e, ReasonGiven))
        later = (place for place, its_time in reasons if at and its_time > at)
        events.insert(next(later, len(events)), verdict.replace(at=at))
    elif not ended:
        state = "has forgotten its" if status and status.forgotten else "ended its"
        words = f"its keeper ended without a word, and Slurm {state} job {id}"
        events.append(ReasonGiven(at=latest, kind=Kind.SUPERVISOR_LOST, message=words))
    if stopped_by_slurm and not ended:
        words = "Slurm killed the job and its keeper, so the job's own status is unknown"
        events.append(ev.Note(at=latest, message=words))
    if ended and not verdict and not last(ev.Killed, journal):
        events += (
            ReasonGiven(at=latest, kind=Kind.SUPERVISOR_LOST, message=words)
            for words in _lost(parts)
        )
    if not ended:
        events.append(ev.Ended(at=latest, time=now))
    events.append(SlurmEnded(at=latest, job=id, state=status.state if status else None))
    report = fold(events)
    if not ended:  # nobody saw its tree empty
        report = report.replace(timeline=tuple(e for e in report.timeline if e["event"] != "end"))
    return report


def _with_kill_as_note(events: Sequence[Event], since: int) -> list[Event]:
    """Slurm kills one process after another, so either of obit's two may see the other die.

    That is a part of Slurm's stop. As a reason, it would make the job lost, or end it for good.
    """
    return [
        ev.Note(at=event.at, message=event.message)
        if n >= since and isinstance(event, ReasonGiven) and _OTHER_KILLED.fullmatch(event.message)
        else event
        for n, event in enumerate(events)
    ]


def _lost(parts: Parts) -> list[str]:
    """Words for each other node whose keeper died."""

    def is_lost(part: Sequence[Event]) -> bool:
        kinds = [reason.kind for reason in every(ReasonGiven, part)]
        told_to_stop = any(kind.source is not Source.JOB for kind in kinds)
        return Kind.SUPERVISOR_LOST in kinds or not (last(ev.Ended, part) or told_to_stop)

    journals = (part for launch in parts.values() for part in launch if part)
    return [f"its keeper on {host_of(part)} died" for part in journals if is_lost(part)]


def _verdict(id: str, status: SlurmStatus, killed: bool) -> ReasonGiven | None:
    if status.requeued and killed:
        # Slurm queues a job again without a signal only when it has lost the job's node.
        words = f"lost its node, by Slurm's account (job {id}, requeued)"
        return ReasonGiven(kind=Kind.NODE_FAILED, message=words)
    if status.requeued:
        words = f"was stopped by Slurm, to be queued again (job {id}, requeued)"
        return ReasonGiven(kind=Kind.PREEMPTED, message=words, then=NextAction.REQUEUE)
    if status.state not in _VERDICTS:
        return None
    kind, words = _VERDICTS[status.state]
    reason = ReasonGiven(kind=kind, message=f"{words} (job {id}, {status.state})")
    return reason.replace(then=NextAction.END) if kind is Kind.STOP_REQUESTED else reason
