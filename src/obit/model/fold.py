"""A report is a fold over a journal's events. docs/internals.md lists the events."""

from __future__ import annotations

import time

from obit.model.reasons import Kind, Source, State
from obit.model.report import Exit, Leftover, Rank, Reason, Report, Run, StepReport, Usage
from obit.model.text import storable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    Event = dict[str, Any]

_NOT_IN_TIMELINE = ("job", "helper", "over", "verdict")
_PRIVATE_KEYS = ("start", "clock", "rules", "cgroup", "private_folder")
_NUMBERS = {int, float, bool, type(None)}


def timestamp(unix: float | None) -> str | None:
    return None if unix is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix))


def in_order(reasons: Sequence[Reason]) -> tuple[Reason, ...]:
    """By source, and then by time."""
    sources = list(Source)
    return tuple(sorted(reasons, key=lambda reason: sources.index(reason.source)))


def final_state(reasons: Sequence[Reason], exit: Exit) -> State:
    """`reasons` are in order."""
    if not reasons or any(reason.kind.state is State.LOST for reason in reasons):
        return State.LOST
    first = reasons[0].kind
    return State.SUCCEEDED if first is Kind.EXITED and exit.code == 0 else first.state


def attempts(events: Sequence[Event], first: str = "job") -> list[list[Event]]:
    """Each begins with the event that `first` names."""
    parts: list[list[Event]] = []
    for event in events:
        if event["event"] == first:
            parts.append([])
        if parts:
            parts[-1].append(event)
    return parts


def fold(events: Sequence[Event]) -> Report:
    """The last attempt, with the others in `earlier_attempts`. There must be a "job" event."""
    *earlier, last = (_Attempt(part).report() for part in attempts(events))
    return last.replace(earlier_attempts=tuple(earlier))


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        # Nearly every value needs nothing, and the queue folds a thousand reports a second.
        return {
            key: item
            if (kind := type(item)) in _NUMBERS or (kind is str and item.isascii())
            else _storable(item)
            for key, item in value.items()
            if key not in _PRIVATE_KEYS
        }
    return [_storable(item) for item in value] if isinstance(value, list | tuple) else value


class _Attempt:
    def __init__(self, events: list[Event]) -> None:
        self.events = [_storable(event) for event in events]
        self.by_kind: dict[str, list[Event]] = {}
        for event in self.events:
            self.by_kind.setdefault(event["event"], []).append(event)

    def all(self, kind: str) -> list[Event]:
        return self.by_kind.get(kind, [])

    def last(self, kind: str) -> Event:
        return (self.all(kind) or [{}])[-1]

    def report(self) -> Report:
        job, end, verdict = self.last("job"), self.last("end"), self.last("verdict")
        reasons = in_order([_reason(event) for event in self.all("reason")])
        exit = Exit(**verdict.get("exit", {}))
        timeline = (event for event in self.events if event["event"] not in _NOT_IN_TIMELINE)
        if end:
            state = final_state(reasons, exit)
        else:
            stopping = any(reason.source is not Source.JOB for reason in reasons)
            state = State.STOPPING if stopping else State.RUNNING
        return Report(
            id=job["id"],
            name=job["name"],
            state=state,
            reason=reasons[0].kind if reasons else None,
            attempt=job["attempt"],
            host=job["host"],
            enforcement=self.last("start").get("enforcement", "proc"),
            submitted_at=timestamp(job["submitted_at"]),
            started_at=timestamp(self.last("start").get("time")),
            ended_at=timestamp(end.get("time")),
            reasons=reasons,
            exit=exit,
            escalated=any(kill["escalated"] for kill in self.all("kill")),
            usage=Usage(**end.get("usage", {})),
            command=job["command"] and tuple(job["command"]),
            grace=job["grace"],
            limits={**job["limits"], **self.last("update").get("limits", {})},
            ended_by=verdict.get("step"),
            steps=self.steps(state),
            ranks=self.ranks(),
            leftovers=self.leftovers(),
            timeline=tuple(sorted(timeline, key=lambda event: event["at"] or 0)),
        )

    def steps(self, job_state: State) -> tuple[StepReport, ...]:
        job = self.last("job")
        runs: dict[str, list[Run]] = {name: [] for name in job["steps"]}
        last_exit: dict[str, Event] = {}
        for event in self.events:
            if event["event"] == "run":
                runs[event["step"]].append(Run(pid=event["pid"], started=event["at"]))
            elif event["event"] == "exit":
                name = event["step"]
                last_exit[name] = last_exit.get(name, {}) | event
                runs[name][-1] = runs[name][-1].replace(
                    exit=Exit(**event["exit"]),
                    ended=event["at"],
                    stopped=event["stopped"],
                    error=event.get("error"),
                )
        finals = set(job["final"])
        return tuple(
            StepReport(
                name=name,
                state=_step_state(its_runs, last_exit.get(name, {}), job_state),
                failures=last_exit.get(name, {}).get("failures", 0),
                runs=tuple(its_runs),
                final=name in finals,
            )
            for name, its_runs in runs.items()
        )

    def ranks(self) -> tuple[Rank, ...]:
        ranks = {
            (event["launch"], event["rank"]): Rank(
                rank=event["rank"],
                launch=event["launch"],
                step=event.get("step"),
                host=event.get("host") or self.last("job")["host"],
                exit=Exit(**event.get("exit", {})),
            )
            for event in self.all("rank")
        }
        return tuple(ranks[key] for key in sorted(ranks))

    def leftovers(self) -> tuple[Leftover, ...]:
        sent = {event["pid"]: event["signal"] for event in self.all("signal")}
        sent |= {p["pid"]: "SIGKILL" for kill in self.all("kill") for p in kill["processes"]}
        return tuple(
            Leftover(pid=e["pid"], command=e["command"], step=e["step"], signal=sent.get(e["pid"]))
            for e in self.all("leftover")
        )


def _reason(event: Event) -> Reason:
    kind = Kind.read(event["kind"])
    return Reason(
        kind=kind,
        source=kind.source,
        at=event["at"],
        message=event["message"],
        signal=event.get("signal"),
    )


def _step_state(runs: list[Run], last_exit: Event, job_state: State) -> str:
    if not runs:
        return "skipped" if job_state.ended else "pending"
    if runs[-1].ended is None:
        return "lost" if job_state.ended else "running"
    if last_exit["next"] == "ready":  # it was to run again
        return "stopped" if job_state.ended else "pending"
    return str(last_exit["next"])
