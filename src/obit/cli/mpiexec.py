"""`obit mpiexec`: the ranks of a parallel program, within a job or in one of its own."""

from __future__ import annotations

import os
import signal
import sys
import time

from obit.cli.obituaries import REPORT, Obituaries
from obit.cli.parser import Arguments, Command, flag, parse
from obit.front.main import supervise
from obit.keeper.protocol import SOCKET_VARIABLE
from obit.launcher.launch import launch
from obit.launcher.plan import NoJob, Outcome, Plan, RankSpec, check_descriptors
from obit.linux.environ import environment
from obit.linux.signalfd import act_by_default
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model import settings
from obit.model.assignment import Assignment
from obit.model.errors import BadInput
from obit.model.options import Option, Syntax, text
from obit.model.reasons import Kind
from obit.model.spec import JobSpec, command_job
from obit.model.units import parse_count
from obit.show.why.ranks import summary


def _parse_ranks(text: str) -> int:
    if not (count := parse_count(text)):
        raise BadInput("there must be at least one rank")
    return count


_OF_A_PROGRAM = (
    Option("ranks", Syntax("N", _parse_ranks), "how many ranks run the program (default 1)"),
    Option("wdir", text("DIR"), "the folder that they work in"),
)
_OF_THE_LAUNCH = (
    flag("label", "put [RANK] before each line of output"),
    flag("keep_going", "let the other ranks run on when one fails"),
    settings.BY_NAME["grace"],
    settings.BY_NAME["signal"],
)
_SHORT = {"-np": "ranks", "-n": "ranks", "-wdir": "wdir"}
COMMAND = Command(
    name="mpiexec",
    usage=("[OPTIONS] -n N PROGRAM... [: -n N PROGRAM...]",),
    about="Runs programs built with MPICH or on torch.distributed, or any other. Standard input"
    " goes to rank 0. If a rank fails, the others are stopped.\n\nExits 0 if every rank did, else"
    " with the status of the one that failed first. In a job of its own, it exits as obit run"
    " does.",
    options={
        "The ranks": (*_OF_A_PROGRAM, *_OF_THE_LAUNCH),
        "A job of its own, which these make even within another": (
            REPORT,
            *(setting for setting in settings.RUN if setting not in _OF_THE_LAUNCH),
        ),
    },
    short=_SHORT | {"-prepend-rank": "label", "-l": "label"},
    wraps=True,
)
_NEXT_PROGRAM = Command(name="mpiexec", usage=(), options={"": _OF_A_PROGRAM}, short=_SHORT)


def main(arguments: Arguments) -> int:
    reserve_standard_descriptors()
    options = arguments.options
    plan = Plan(
        ranks=tuple(_ranks(arguments)),
        environ=environment(),
        stop_on_failure="keep_going" not in options,
        grace=options.get("grace"),
        signal=options.get("signal"),
    )
    of_a_job = options.keys() - {setting.name for setting in (*_OF_A_PROGRAM, *_OF_THE_LAUNCH)}
    if of_a_job or SOCKET_VARIABLE not in plan.environ:
        return _in_its_own_job(plan, arguments)
    try:
        outcome = _spread(plan) if "OBIT_SPREAD" in plan.environ else launch(plan)
    except NoJob:
        return _in_its_own_job(plan, arguments)
    _tell(outcome, len(plan.ranks))
    if outcome.interrupted:  # a shell ends its loop only for a child that died of it
        act_by_default(signal.SIGINT)
    return outcome.status


def _spread(plan: Plan) -> Outcome:
    from obit.engines.slurm.spread import spread  # only Slurm's nodes need the engine

    return spread(plan)


def _programs(arguments: Arguments) -> list[Arguments]:
    """The programs of one launch, which ":" separates, as in the MPI standard."""
    words = arguments.operands
    if ":" not in words:
        if not words:
            raise BadInput("there is nothing to run; give -n N PROGRAM")
        return [arguments]
    at = words.index(":")
    rest = parse(_NEXT_PROGRAM.replace(wraps=True), words[at + 1 :])
    return _programs(arguments.replace(operands=words[:at])) + _programs(rest)


def _ranks(arguments: Arguments) -> list[RankSpec]:
    programs, labelled = _programs(arguments), "label" in arguments.options
    counts = [program.options.get("ranks", 1) for program in programs]
    check_descriptors(sum(counts), each=3 if labelled else 1)
    ranks: list[RankSpec] = []
    for app, (program, count) in enumerate(zip(programs, counts, strict=True)):
        spec = RankSpec(argv=tuple(program.operands), app=app)
        if folder := program.options.get("wdir"):
            spec = spec.replace(folder=folder, env={"PWD": os.path.abspath(folder)})
        ranks += [spec] * count
    return [s.replace(label=f"[{rank}] ") for rank, s in enumerate(ranks)] if labelled else ranks


def _tell(outcome: Outcome, count: int) -> None:
    if outcome.status or outcome.stopped:
        lines = [words for words in (outcome.failure, outcome.trouble) if words]
        if outcome.reason is not Kind.LAUNCH_FAILED:
            lines += summary({rank: outcome.exits.get(rank) for rank in range(count)})
        say(*lines)


def _in_its_own_job(plan: Plan, arguments: Arguments) -> int:
    """Run the launch as a job whose leader is the launcher."""
    options = arguments.options
    given = JobSpec(**{name: value for name, value in options.items() if name in settings.BY_NAME})
    step = command_job(plan.ranks[0].argv).steps[0].replace(argv=("obit", *sys.argv[1:]))
    spec = given.replace(steps=(step,))
    settings.check_together(spec)

    assignment = Assignment(
        spec=spec,
        id=str(os.getpid()),
        environ=dict(plan.environ),
        submitted_at=time.time(),
    )
    return supervise(
        [assignment],
        Obituaries(options.get("report"), several=False),
        leader=lambda environ: launch(plan.replace(environ=environ)).as_leader(),
    )
