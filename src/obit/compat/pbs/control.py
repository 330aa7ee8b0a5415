"""qdel, qsig, qhold, qrls and qalter. Each goes on after a job that it cannot act on."""

from collections.abc import Callable, Sequence

from obit.compat import Refusal, complain
from obit.compat.jobs import LIVE, WAITING, Jobs, JobView
from obit.compat.options import Given
from obit.compat.pbs.words import BAD_STATE, UNKNOWN_JOB, USAGE, find, job_id, parse
from obit.formats import pbs
from obit.formats.batch.values import array
from obit.linux.login import user
from obit.model.errors import BadInput
from obit.model.reasons import State
from obit.model.signals import parse_signal
from obit.model.spec import JobSpec
from obit.model.units import parse_duration

_UNFINISHED = (*WAITING, *LIVE)
_READ_ONLY, _UNKNOWN_RESOURCE = 15003 % 256, 15037 % 256
_ALTERED = (
    *("name", "priority", "begin", "grace", "time", "cpu_time"),
    *("cpus", "gpus", "request_memory"),
)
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


def qalter(words: list[str]) -> int:
    """qalter [-N NAME] [-p PRIORITY] [-a TIME] [-h u|n] [-l RESOURCES] [-t RANGE] ID...

    Changes queued jobs. Of a running job, it changes the name, the priority and the walltime.
    """
    given, operands = parse("a= A= c= e= h= j= k= K= l= m= M= N= o= p= r= S= t= u= v= W=", words)
    if fixed := sorted(given.keys() & set("ejkoSuvW")):
        raise Refusal(
            f"Cannot set attribute, read only or insufficient permission -{fixed[0]}", _READ_ONLY
        )
    flags = [f"-{name}{value}" for name in "aKlNp" for value in given.get(name, ())]
    asked = pbs.read_command(["true"], pbs.GRAMMAR.parse(flags)[0])
    if asked.warnings:
        raise Refusal(
            f"Unknown resource type in -l {','.join(given.get('l', ()))}", _UNKNOWN_RESOURCE
        )
    changes, jobs = asked.jobs[0].only(*_ALTERED), Jobs()

    def alter(found: list[JobView]) -> None:
        try:
            for job in found if flags else ():
                if notes := jobs.client.update(_for(job, changes, asked.jobs[0]), ids=[job.id])[
                    "notes"
                ]:
                    raise BadInput(notes[0])
        except BadInput as error:
            raise Refusal(f"{job_id(job.number, job.index)}: {error}", BAD_STATE) from None
        if "h" in given and (ids := [job.id for job in found if job.state in WAITING]):
            (jobs.client.release if given.last("h") == "n" else jobs.client.hold)(ids=ids)

    return _each("qalter", jobs, given, operands, _UNFINISHED, alter)


def _for(job: JobView, changes: JobSpec, asked: JobSpec) -> JobSpec:
    """The changes, with what a PBS job that has not started is to be told of them."""
    if job.spec.dialect != "pbs" or job.state not in WAITING:
        return changes
    spec, names = job.spec, ["PBS_WALLTIME"]
    files = dict(spec.files)
    if changes.given("cpus"):
        names += ["PBS_NUM_NODES", "PBS_NUM_PPN", "PBS_NP", "NCPUS", "OMP_NUM_THREADS"]
        changes, files["nodes"] = changes.over(asked.only("nodes", "tasks")), asked.files["nodes"]
    if changes.given("gpus"):
        files["gpus"] = asked.files["gpus"]
    resources = spec.foreign["resources"] | asked.foreign["resources"]
    return changes.replace(
        env=spec.env | {name: asked.env[name] for name in names if name in asked.env},
        files=files,
        foreign=spec.foreign | {"resources": resources},
    )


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
    wanted = array(given.last("t")) if "t" in given else None
    status = 0
    for operand in operands:
        try:
            found = find(jobs, operand)
            if wanted is not None:
                found = jobs.within(wanted, found)
            if not found:
                raise Refusal(f"Unknown Job Id {operand}", UNKNOWN_JOB)
            if not (fit := [job for job in found if job.is_in(states)]):
                state = "COMPLETE" if found[0].state.ended else found[0].state.upper()
                raise Refusal(f"Request invalid for state of job - {state} {operand}", BAD_STATE)
            act(fit)
        except Refusal as refusal:
            complain(name, str(refusal))
            status = refusal.status
    return status
