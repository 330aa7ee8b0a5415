"""One report from what the keepers wrote and what Slurm says. No I/O and no clock."""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from obit.model.fold import fold
from obit.model.reasons import Kind, Source
from obit.model.report import Report

Event = dict[str, Any]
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


class Standing(NamedTuple):
    """What Slurm says of a job."""

    state: str
    status: int = 0  # the script's wait status
    restarts: int = 0
    host: str | None = None
    reason: str = ""
    end: float = 0  # of its allocation, as a Unix time; 0 if there is none

    @property
    def over(self) -> bool:
        # With its slurmd dead, a job stays COMPLETING for minutes after its script was killed.
        killed = self.state == "COMPLETING" and self.status == signal.SIGKILL
        return killed or self.state in (*_VERDICTS, "COMPLETED", "FAILED")

    @property
    def forgotten(self) -> bool:
        return self.state == "FORGOTTEN"

    @property
    def too_long(self) -> bool:
        """It waits only because it asks for more time than is allowed."""
        return self.reason == "PartitionTimeLimit" or "MaxWall" in self.reason

    @property
    def requeued(self) -> bool:
        return self.restarts > 0 and self.state != "COMPLETING"


FORGOTTEN = Standing("FORGOTTEN")


def is_from_slurm(event: Event) -> bool:
    return event.get("kind") == Kind.STOP_REQUESTED and str(event["message"]).endswith(
        "(slurmstepd)"
    )


def stopped_by_obit(events: Sequence[Event]) -> bool:
    """Whether the keeper ended it for a reason to which Slurm has nothing to add."""
    reasons = [event for event in events if event["event"] == "reason"]
    own = any(Kind(reason["kind"]).state == "stopped" for reason in reasons)
    return own and not any(map(is_from_slurm, reasons))


def without_a_journal(id: str, standing: Standing, ran: bool, output: str) -> tuple[Kind, str]:
    """`ran` is false only if it is certain that no keeper began it."""
    if standing.state in _VERDICTS:
        kind, words = _VERDICTS[standing.state]
        return kind, f"{words} (job {id}, {standing.state})"
    if standing.state == "FAILED" and not ran:
        cause = output or f"{standing.reason}; can the node read obit, its Python and its folder?"
        return Kind.LAUNCH_FAILED, f"Slurm's job {id} failed before obit began it: {cause}"
    if standing.forgotten:
        return Kind.SUPERVISOR_LOST, f"Slurm has forgotten its job {id}, which left no journal"
    return Kind.SUPERVISOR_LOST, f"Slurm's job {id} is {standing.state}, and left no journal"


def so_far(journal: Sequence[Event], parts: Parts) -> list[Event]:
    """The first keeper's events, with the ranks of all the others."""
    events = list(journal)
    began = _start(journal)
    for launch, journals in parts.items():
        for part in filter(None, journals):
            own = {"launch": launch, "host": part[0].get("host"), "step": None}
            shift = _start(part) - began
            events += (
                event | own | {"at": round((event["at"] or 0) + shift, 4)}
                for event in part
                if event["event"] == "rank"
            )
    return events


def _start(journal: Sequence[Event]) -> float:
    return next((float(event["time"]) for event in journal if event["event"] == "start"), 0.0)


def merged(
    id: str, journal: Sequence[Event], parts: Parts, standing: Standing | None, now: float
) -> Report:
    """`standing` is None if Slurm has not said how the job ended."""
    events = so_far(journal, parts)
    ended = _has_end(journal)
    last = max((event.get("at") or 0 for event in journal), default=0)
    signalled = next(filter(is_from_slurm, events), None)
    verdict = standing and _verdict(id, standing, killed=not ended and not signalled)
    if verdict:
        # Slurm's SIGTERM looked like a request to the keeper, which could not know what lay behind.
        at = signalled["at"] if signalled else last
        events = [event for event in events if not is_from_slurm(event)]
        later = (n for n, e in enumerate(events) if e["event"] == "reason" and (e["at"] or 0) > at)
        events.insert(next(later, len(events)) if at else len(events), verdict | {"at": at})
    elif not ended:
        state = "has forgotten its" if standing and standing.forgotten else "ended its"
        words = f"its keeper ended without a word, and Slurm {state} job {id}"
        events.append(_reason(Kind.SUPERVISOR_LOST, words) | {"at": last})
    if not ended and verdict and Kind(verdict["kind"]).state == "stopped":
        words = "Slurm killed the job and its keeper, so the job's own status is unknown"
        events.append({"event": "note", "at": last, "message": words})
    if ended and not verdict and not any(event["event"] == "kill" for event in journal):
        events += (_reason(Kind.SUPERVISOR_LOST, words) | {"at": last} for words in _lost(parts))
    if not ended:
        events.append({"event": "end", "at": last, "time": now, "usage": {}})
    state_name = standing and standing.state
    events.append({"event": "slurm", "at": last, "job": id, "state": state_name})
    report = fold(events)
    if not ended:  # nobody saw its tree empty
        report = report.replace(timeline=tuple(e for e in report.timeline if e["event"] != "end"))
    return report


def _has_end(journal: Sequence[Event]) -> bool:
    return any(event["event"] == "end" for event in journal)


def _lost(parts: Parts) -> list[str]:
    def is_lost(part: Sequence[Event]) -> bool:
        kinds = [Kind(event["kind"]) for event in part if event["event"] == "reason"]
        told_to_stop = any(kind.source is not Source.JOB for kind in kinds)
        return Kind.SUPERVISOR_LOST in kinds or not (_has_end(part) or told_to_stop)

    journals = (part for launch in parts.values() for part in launch if part)
    return [f"its keeper on {part[0].get('host')} died" for part in journals if is_lost(part)]


def _verdict(id: str, standing: Standing, killed: bool) -> Event | None:
    if standing.requeued and killed:
        # Slurm queues a job again without a signal only when it has lost the job's node.
        return _reason(Kind.NODE_FAILED, f"lost its node, by Slurm's account (job {id}, requeued)")
    if standing.requeued:
        words = f"was stopped by Slurm, to be queued again (job {id}, requeued)"
        return _reason(Kind.PREEMPTED, words) | {"then": "requeue"}
    if standing.state not in _VERDICTS:
        return None
    kind, words = _VERDICTS[standing.state]
    reason = _reason(kind, f"{words} (job {id}, {standing.state})")
    return reason | {"then": "end"} if kind is Kind.STOP_REQUESTED else reason


def _reason(kind: Kind, message: str) -> Event:
    return {"event": "reason", "kind": kind, "message": message}
