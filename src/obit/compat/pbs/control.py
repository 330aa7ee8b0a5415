"""qdel, qsig, qhold and qrls. Each goes on to the next job after one that it cannot act on."""

from collections.abc import Callable, Sequence

from obit.compat import Refusal, complain
from obit.compat.jobs import LIVE, WAITING, Jobs, JobView
from obit.compat.options import Given
from obit.compat.pbs.words import BAD_STATE, UNKNOWN_JOB, USAGE, find, parse
from obit.formats.batch.values import array
from obit.linux.login import user
from obit.model.reasons import State
from obit.model.signals import parse_signal
from obit.model.units import parse_duration

_UNFINISHED = (*WAITING, *LIVE)
_SIGNAL_WORDS = {"suspend": "STOP", "resume": "CONT"}


def qdel(words: list[str]) -> int:
    """qdel [-W DELAY] [-m MESSAGE] [-p] [-t RANGE] ID... | all

    Stops jobs: SIGTERM, and SIGKILL after the delay, which is by default the job's kill_delay.
    """
    given, operands = parse("a b= c m= p t= W= x", words)
    delay = "0" if "p" in given or given.last("W") == "force" else given.last("W")
    grace = parse_duration(delay) if delay else None
    message = f"deleted by {user()} with qdel" + "".join(f": {text}" for text in given.get("m", ()))
    jobs = Jobs()
    if [operand.lower() for operand in operands] == ["all"]:
        jobs.stop(jobs.all(_UNFINISHED), "end", message, grace)
        return 0
    return _each(
        "qdel", jobs, given, operands, _UNFINISHED, lambda it: jobs.stop(it, "end", message, grace)
    )


def qsig(words: list[str]) -> int:
    """qsig [-s SIGNAL|suspend|resume] ID...

    Sends running jobs a signal, by default SIGTERM.
    """
    given, operands = parse("a s=", words)
    name, jobs = given.last("s", "TERM"), Jobs()
    probe = name.upper() in ("0", "NULL", "SIGNULL")
    number = 0 if probe else parse_signal(_SIGNAL_WORDS.get(name, name))
    return _each(
        "qsig",
        jobs,
        given,
        operands,
        LIVE,
        lambda it: None if probe else jobs.signal(it, number, None),
    )


def qhold(words: list[str]) -> int:
    """qhold [-h u|o|s] [-t RANGE] ID...

    Keeps queued jobs from starting. A running job carries on.
    """
    given, operands = parse("h= t=", words)
    jobs = Jobs()

    def hold(found: list[JobView]) -> None:
        if ids := [job.id for job in found if job.state is State.QUEUED]:
            jobs.client.hold(ids=ids)

    return _each("qhold", jobs, given, operands, _UNFINISHED, hold)


def qrls(words: list[str]) -> int:
    """qrls [-h u|o|s] [-t RANGE] ID...

    Lets held jobs start.
    """
    given, operands = parse("h= t=", words)
    jobs = Jobs()

    def release(found: list[JobView]) -> None:
        if ids := [job.id for job in found if job.state is State.HELD]:
            jobs.client.release(ids=ids)

    return _each("qrls", jobs, given, operands, _UNFINISHED, release)


def _each(
    name: str,
    jobs: Jobs,
    given: Given,
    operands: list[str],
    states: Sequence[State],
    act: Callable[[list[JobView]], object],
) -> int:
    if not operands:
        raise Refusal("give the ids of the jobs; see --help", USAGE)
    indices = set(array(given.last("t")).indices) if "t" in given else None
    status = 0
    for operand in operands:
        try:
            found = [job for job in find(jobs, operand) if indices is None or job.index in indices]
            if not found:
                raise Refusal(f"Unknown Job Id {operand}", UNKNOWN_JOB)
            if not (fit := [job for job in found if job.state in states]):
                state = "COMPLETE" if found[0].state.ended else found[0].state.upper()
                raise Refusal(f"Request invalid for state of job - {state} {operand}", BAD_STATE)
            act(fit)
        except Refusal as refusal:
            complain(name, str(refusal))
            status = refusal.status
    return status
