"""From all the evidence to one cause."""

from obit.cause import wording
from obit.cause.blame import Proof, first_failure, suspects_among
from obit.cause.failures import Failure, failures_of
from obit.cause.findings import findings_in
from obit.cause.hangs import hang_among
from obit.cause.intent import Intent
from obit.cause.kinds import MEMORY_FIX, sign_in
from obit.cause.log import Log
from obit.cause.programs import HELPERS, WRAPPERS, title
from obit.model.cause import Cause, CauseKind
from obit.model.evidence import Evidence
from obit.model.reasons import Kind
from obit.model.report import Reason

_MAY_HAVE_HUNG = (Kind.STALLED, Kind.WALL_TIME_LIMIT, Kind.START_TIMEOUT)


def find_cause(evidence: Evidence) -> Cause | None:
    """None if nothing shows what went wrong, or nothing did."""
    if refusal := evidence.reason(Kind.LAUNCH_FAILED):
        return _of_launch(refusal, evidence)
    ends = evidence.ends
    failures = failures_of(ends, findings_in(Log(evidence)) if evidence.outputs else [])
    if limit := evidence.reason(Kind.MEMORY_LIMIT):
        return _of_memory(limit, failures, evidence)
    stop, hang = evidence.stop, None
    stalled = stop is not None and stop.kind is Kind.STALLED
    if not evidence.reasons or (stop and stop.kind in _MAY_HAVE_HUNG):
        hang = hang_among(evidence.waits, stalled)
    hung = stalled or hang is not None
    intent = Intent(evidence, ends)
    suspects = suspects_among(failures, evidence, intent, hung)
    first = None if hang and hang.stands_alone else first_failure(suspects, evidence, intent)
    if first and (first.proof is not Proof.ECHO or not _is_rank_unheard(first.failure, evidence)):
        others = [s.failure for s in reversed(suspects) if s is not first]
        return wording.of_failure(_with_rank(first.failure, evidence), others, evidence, hung)
    if hang:
        return wording.of_hang(hang, evidence, stop.at if stop else None)
    return _of_status(evidence)


def _is_rank_unheard(failure: Failure, evidence: Evidence) -> bool:
    """An echo in a log that all ranks share is more likely a victim's than the first rank's."""
    return evidence.failed_rank is not None and failure.rank is None


def _with_rank(failure: Failure, evidence: Evidence) -> Failure:
    if evidence.failed_rank and failure.rank is None:
        failure.rank = evidence.failed_rank.rank
    return failure


def _of_status(evidence: Evidence) -> Cause | None:
    """Where no process's end was passed in, a rank's or the job's own may still say something."""
    rank = evidence.failed_rank
    if not evidence.failed or not (rank.exit.status if rank else evidence.exit.signal):
        return None
    failure = Failure()
    failure.exit = rank.exit if rank else evidence.exit
    cause = wording.of_failure(_with_rank(failure, evidence), [], evidence, hung=False)
    return cause.replace(basis="kernel")


def _of_launch(refusal: Reason, evidence: Evidence) -> Cause:
    words, sign = refusal.message, sign_in(refusal.message)
    kind = sign.kind if sign else CauseKind.ERROR
    if "not executable" in words:
        kind = CauseKind.PERMISSION
    elif "not found" in words or "interpreter" in words:
        kind = CauseKind.NOT_FOUND
    message = wording.one_line(words)
    return Cause(kind=kind, basis="kernel", at=refusal.at, message=message, step=evidence.step)


def _of_memory(limit: Reason, failures: list[Failure], evidence: Evidence) -> Cause | None:
    """Measurements that miss most of the memory are too old to say who took it.

    The kernel kills the largest process, so its victim is then named, if it had only one.
    """
    held = sum(footprint.memory for footprint in evidence.footprints)
    killed = [f for f in failures if f.exit.signal == "SIGKILL" and f.command]
    victims = [f for f in killed if f.command not in WRAPPERS | HELPERS] or killed
    if evidence.memory_limit and 2 * held >= evidence.memory_limit:
        return wording.of_memory(evidence.footprints, evidence, limit.at)
    if len({victim.command for victim in victims}) != 1:
        return None
    victim = victims[0]
    cause = wording.of_failure(victim, [], evidence, hung=False)
    words = f"{title(victim.command, victim.argv)} took the memory, and was killed by SIGKILL"
    return cause.replace(
        kind=CauseKind.OUT_OF_MEMORY, message=wording.one_line(words), fix=MEMORY_FIX
    )
