"""Which of a job's failures count, and which of them came first.

A job that failed may be explained by any error that fits its end. One that exited 0, or was
stopped, is blamed only for a process that is known to have died. Among those that count, the last
is what ended the job, and it gives way to any earlier one from which it may have followed.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from obit.cause.failures import Failure
from obit.cause.findings import EXHAUSTION, FEW, Finding
from obit.cause.intent import Intent, Meant
from obit.cause.kinds import misses_input
from obit.cause.programs import CHORES, base_name
from obit.cause.recognisers.row import Weight
from obit.model.cause import CauseKind
from obit.model.evidence import Evidence

_CANNOT_RUN = (126, 127)  # a shell's statuses for a command that it could not start
_TIMED_OUT = 124  # timeout(1)'s
_NEVER = float("inf")


class Proof(IntEnum):
    """How well a failure would explain a job's end. The better are the greater."""

    ECHO = auto()  # it follows from another
    STATUS = auto()  # an exit code, or a signal that the job may have sent
    ERROR = auto()  # words that the job might have got over
    DEATH = auto()  # a crash, or words with which a process died


class Suspect(NamedTuple):
    failure: Failure
    proof: Proof


def suspects_among(
    failures: Sequence[Failure], evidence: Evidence, intent: Intent, hung: bool
) -> list[Suspect]:
    """The failures that count, the earliest first."""
    judge = _Judge(evidence, intent, hung)
    weighed = [(failure, judge.proof_of(failure)) for failure in failures]
    return _in_order([Suspect(failure, proof) for failure, proof in weighed if proof])


class _Judge:
    def __init__(self, evidence: Evidence, intent: Intent, hung: bool) -> None:
        self._evidence, self._intent, self._hung = evidence, intent, hung
        self._failed, self._status = evidence.failed, evidence.exit.status
        self._stopped_at = evidence.stop.at if evidence.stop else None

    def proof_of(self, failure: Failure) -> Proof | None:
        end, error = failure.end, failure.error
        if end and self._stopped_at is not None and (end.at or 0) > self._stopped_at:
            return None
        if self._intent.was_made_good(failure) or not self._may_be_blamed(failure):
            return None
        if failure.exit.signal:
            proof = self._of_signal(failure)
        elif error and self._error_counts(failure, error):
            proof = Proof.DEATH if error.weight is Weight.FATAL else Proof.ERROR
        else:
            return Proof.STATUS if self._status_counts(failure) else None
        if proof and error and error.echo:
            return Proof.ECHO if self._failed or error.row.kind is CauseKind.BUILD_ERROR else None
        return proof

    def _may_be_blamed(self, failure: Failure) -> bool:
        error, notice, step = failure.error, failure.notice, self._evidence.step
        if self._failed:
            return failure.end is not None or step is None or failure.step in (None, step)
        if error and error.kind is CauseKind.NOT_FOUND and self._intent.is_guarded(failure):
            return False  # the script was only asking whether it is there
        if failure.end:
            return True
        if notice:
            is_real = self._intent.is_shells_own(notice) if notice.row.by_shell else self._hung
            return is_real and not (notice.retried and notice.after)
        if error and error.row.by_shell:
            return self._intent.is_guarded(failure) is False
        # A thread that has died, or a process that was not seen to, leaves the others waiting.
        is_uncaught = error is not None and error.kind is not CauseKind.ERROR
        return self._hung and is_uncaught and error is not None and _is_last_gasp(error)

    def _of_signal(self, failure: Failure) -> Proof | None:
        meant = self._intent.of_signal(failure)
        if meant is Meant.NO:
            return Proof.DEATH
        if meant is Meant.YES:
            return None
        if self._failed and failure.status == self._status:
            return Proof.STATUS
        is_recent = self._failed and not self._intent.was_outlasted(failure)
        return Proof.STATUS if is_recent or self._hung else None

    def _status_counts(self, failure: Failure) -> bool:
        """An exit code alone says nothing new, unless it picks out a rank or a time-out."""
        if not self._failed:
            return False
        timed_out = failure.command == "timeout" and failure.status == self._status == _TIMED_OUT
        return timed_out or failure.notice is not None

    def _error_counts(self, failure: Failure, error: Finding) -> bool:
        status = failure.status or self._status
        fits = status in error.row.statuses
        if error.weight is Weight.FATAL:
            is_near = error.gap <= FEW and not error.retried and error.after <= 4 * FEW
            return bool(failure.status) or fits or is_near or not error.row.statuses or self._hung
        if error.row.by_shell and (not self._failed or fits):
            return True
        if error.retried or (self._failed and self._evidence.exit.signal):
            return False
        if error.weight is Weight.LAST_WORD and self._gave_up(failure, error):
            return True
        if not self._failed and (failure.command in CHORES or error.kind is CauseKind.ERROR):
            return bool(failure.command) and "program" in error.fields and _is_last_gasp(error)
        if error.weight is Weight.LAST_WORD or failure.command in CHORES:
            return not error.after
        if fits and (status in _CANNOT_RUN or error.kind in EXHAUSTION):
            return True
        is_its_own = failure.end is not None and (not self._failed or status == self._status)
        return not error.after or (error.after <= FEW and fits) or is_its_own

    def _gave_up(self, failure: Failure, error: Finding) -> bool:
        """True if a program failed under its own name, and little but its reader came after."""
        name = base_name(error.fields.get("program", ""))
        if not name or name in CHORES or error.after > FEW or self._intent.allows_for(name):
            return False
        if failure.end:
            return not self._failed or failure.status == self._status
        return self._failed and self._intent.fails_a_pipeline(name)


def _is_last_gasp(error: Finding) -> bool:
    return error.weight is not Weight.LAST_WORD and error.after <= FEW and not error.retried


def _in_order(suspects: list[Suspect]) -> list[Suspect]:
    """Lines have an order and ends have times. A line is no later than the end of any after it."""

    def line_of(failure: Failure) -> tuple[int, int] | None:
        said = failure.error or (None if failure.end else failure.notice)
        return (said.speaker.output, said.number) if said else None

    keyed, latest = [], dict[int, float]()
    for suspect in sorted(suspects, key=lambda s: line_of(s.failure) or (-1, 0), reverse=True):
        end, line = suspect.failure.end, line_of(suspect.failure)
        at = end.at if end and end.at is not None else _NEVER
        if line:
            at = latest[line[0]] = min(at, latest.get(line[0], _NEVER))
        keyed.append(((at, line or (-1, 0)), suspect))
    return [suspect for _, suspect in sorted(keyed, key=lambda pair: pair[0])]


def first_failure(
    suspects: Sequence[Suspect], evidence: Evidence, intent: Intent
) -> Suspect | None:
    suspects, ranked = _of_first_rank(suspects, evidence)
    if not suspects:
        return None
    if not evidence.failed:
        return max(suspects, key=lambda suspect: suspect.proof)
    best = max(suspect.proof for suspect in suspects)
    if best < Proof.ERROR:
        # A launcher that was told to abort kills every rank, and exits with the code it was given.
        status = str(evidence.exit.status)
        told = (s for s in suspects if (e := s.failure.error) and e.fields.get("abort") == status)
        return next(told, None) or next(s for s in suspects if s.proof is best)
    *earlier, chosen = (suspect for suspect in suspects if suspect.proof >= Proof.ERROR)
    for suspect in reversed(earlier):
        if _leads_to(suspect, chosen, ranked, evidence.exit.status, intent):
            chosen = suspect
    return chosen


def _of_first_rank(suspects: Sequence[Suspect], evidence: Evidence) -> tuple[list[Suspect], bool]:
    """Leaves out other ranks than the one that failed first, and says whether there were ranks."""
    named = [s for s in suspects if s.failure.notice and "rank" in s.failure.notice.fields]
    if evidence.failed_rank:
        rank: int | None = evidence.failed_rank.rank
    elif named:
        rank = max(named, key=lambda s: (s.proof, s.failure.exit.signal is not None)).failure.rank
    else:
        return list(suspects), False
    own = [s for s in suspects if s.failure.rank == rank]
    is_victim = any(s.proof is Proof.ECHO and s.failure.error for s in own)
    if is_victim and all(s.proof < Proof.ERROR for s in own):
        others = [s for s in suspects if s.proof >= Proof.ERROR or s.failure.exit.signal]
        if others:  # the launcher saw the victim fall before it saw the cause
            return others, True
    if any(s.proof is Proof.DEATH for s in own):
        return own, True
    echoes = [s for s in own if s.proof is Proof.ECHO]
    rest = [s for s in suspects if s.failure.rank in (None, rank)]
    # Its own words, even if they are an echo, say more than its exit code.
    return [s for s in rest if not echoes or s.proof is not Proof.STATUS], True


def _leads_to(
    earlier: Suspect, later: Suspect, ranked: bool, status: int | None, intent: Intent
) -> bool:
    """Whether the later failure may have followed from the earlier."""
    first, second = earlier.failure.error, later.failure.error
    if earlier.proof is Proof.ERROR:
        return first is not None and _error_leads_to(earlier.failure, first, later, status)
    if second and second.row.kind is not CauseKind.BUILD_ERROR and misses_input(second.says):
        return not (first and first.kind is CauseKind.NOT_FOUND and _is_allowed(earlier, intent))
    if _ran_together(earlier.failure, later.failure):
        return True
    if _is_allowed(earlier, intent):
        return False
    if first is None or second is None or earlier.failure.exit.signal or ranked:
        return earlier.failure.exit.signal is not None or first is None or not first.gap > FEW
    if _explains(second, status) and not _explains(first, status):
        return False
    if first.fields.get("script") and first.fields["script"] == second.fields.get("script"):
        return False  # it printed one that it had caught, or was run again
    is_cascade = first.row.kind is second.row.kind is CauseKind.BUILD_ERROR
    return is_cascade or later.proof is Proof.ERROR or first.after - second.after <= FEW


def _is_allowed(suspect: Suspect, intent: Intent) -> bool:
    said = suspect.failure.notice or suspect.failure.error
    return bool(said and said.retried) or bool(intent.is_guarded(suspect.failure))


def _error_leads_to(failure: Failure, first: Finding, later: Suspect, status: int | None) -> bool:
    second = later.failure.error
    if second is None or failure.command in CHORES:
        return False
    if first.kind in EXHAUSTION and first.weight is Weight.ERROR:
        return second.kind not in EXHAUSTION
    if later.proof is Proof.DEATH:
        return False
    if later.failure.command in CHORES:
        return True
    if first.weight is Weight.LAST_WORD and second.weight is Weight.ERROR:
        return False
    if _explains(second, status) and not _explains(first, status):
        return False
    if first.row is second.row:
        is_known = first.row.kind is CauseKind.ERROR and first.kind is not CauseKind.ERROR
        return is_known and not first.row.by_shell and not first.gap
    is_vaguer = first.kind is CauseKind.ERROR and second.kind is not CauseKind.ERROR
    return not is_vaguer and first.after - second.after <= 1


def _explains(error: Finding, status: int | None) -> bool:
    return not error.row.statuses or status in error.row.statuses


def _ran_together(first: Failure, second: Failure) -> bool:
    if first.end and second.end and second.end.born is not None and first.end.at is not None:
        return second.end.born < first.end.at - 0.05 and first.step == second.step
    return None not in (first.rank, second.rank) and first.rank != second.rank
