"""Which of an attempt's ends and output are evidence, and whether there is anything to explain."""

from collections.abc import Collection, Iterable, Sequence

from obit.model import events as ev
from obit.model.events import Event, every, last
from obit.model.evidence import Evidence, ProcessEnd
from obit.model.excerpt import HEAD, Excerpt
from obit.model.fold import reasons_of
from obit.model.reasons import Kind
from obit.model.report import Rank
from obit.model.signals import signal_number
from obit.model.status import Exit

_EVERYDAY = (None, "SIGPIPE", "SIGTERM", "SIGINT", "SIGHUP")  # jobs end their own helpers so
_SELF_EVIDENT = (Kind.MEMORY_LIMIT, Kind.LAUNCH_FAILED, Kind.RANK_FAILED)


def is_suspect(exit: Exit, leader: bool) -> bool:
    """Whether the output of a process's step is worth reading."""
    return bool(exit.code or exit.signal not in _EVERYDAY or (leader and exit.signal))


def unsignalled(ends: Iterable[ProcessEnd], events: Sequence[Event]) -> list[ProcessEnd]:
    """Ctrl-C, or a signal to a whole group, ends processes before obit has begun its stop."""
    asked_by = {reason.signal for reason in every(ev.ReasonGiven, events) if reason.signal}
    statuses = {128 + (signal_number(name) or 0) for name in asked_by}
    return [end for end in ends if end.exit.status not in statuses]


def evidence_of(
    events: Sequence[Event], ends: Sequence[ProcessEnd], outputs: Sequence[Excerpt]
) -> Evidence:
    """A step that was run again, or whose failure the job's own rules allow, explains nothing."""
    verdict = last(ev.Verdict, events)
    began = {run.step: run.at or 0 for run in every(ev.RunStarted, events)}
    allowed: Collection[str] = ()
    if verdict and verdict.exit.code == 0:
        allowed = {run.step for run in every(ev.RunEnded, events) if run.next == "failed"}
    return Evidence(
        exit=verdict.exit if verdict else Exit(),
        reasons=reasons_of(events),
        step=verdict.step if verdict else None,
        steps=every(ev.Opened, events)[0].steps,
        ends=tuple(
            end
            for end in ends
            if end.step not in allowed and (end.at or 0) >= began.get(end.step or "", 0)
        ),
        outputs=tuple(output for output in outputs if output.step not in allowed),
        failed_rank=_failed_rank(events, verdict.step if verdict else None),
    )


def _failed_rank(events: Sequence[Event], step: str | None) -> Rank | None:
    """Only if the job failed by it."""
    reasons = {r.message for r in every(ev.ReasonGiven, events) if r.kind is Kind.RANK_FAILED}
    failures = (f for f in reversed(every(ev.LaunchFailed, events)) if f.message in reasons)
    if (failure := next(failures, None)) is None or failure.rank is None:
        return None
    changes = every(ev.RankChanged, events)
    exits = [e.exit for e in changes if (e.launch, e.rank) == (failure.launch, failure.rank)]
    exit = exits[-1] if exits and exits[-1] else Exit()
    return Rank(rank=failure.rank, launch=failure.launch, step=step, host="", exit=exit)


def worth_examining(evidence: Evidence) -> bool:
    """False only if there can be no cause."""
    if evidence.outputs or evidence.waits or any(map(evidence.reason, _SELF_EVIDENT)):
        return True
    if any(end.exit.signal not in _EVERYDAY for end in evidence.ends):
        return True
    others = any(end.exit.status and not end.leader for end in evidence.ends)
    return evidence.failed and (others or evidence.exit.signal is not None)


def with_earlier(outputs: Iterable[Excerpt], earlier: Iterable[Excerpt]) -> list[Excerpt]:
    """Gives each, as its head, what the same stream ended in earlier, if that has scrolled away."""
    before = {(old.step, old.source): old for old in earlier}
    joined = []
    for output in outputs:
        old = before.get((output.step, output.source))
        gone = old.tail[: max(output.start - old.start, 0)] if old else ""
        joined.append(output.replace(head=gone[-HEAD:]) if gone else output)
    return joined
