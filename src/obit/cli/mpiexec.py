"""`obit mpiexec`: the ranks of a parallel program, within a job or in one of its own."""

from __future__ import annotations

import os
import sys
import time

from obit.cli.parser import Command, flag, parse
from obit.helpers.launch_plan import NoJob, Plan, RankSpec, check_descriptors
from obit.keeper.context import MARKER
from obit.linux import inherited
from obit.linux.signalfd import act_by_default
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model import settings
from obit.model.errors import BadInput
from obit.model.reasons import Kind
from obit.model.signals import signal
from obit.model.spec import JobSpec, command_job
from obit.model.units import parse_count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from obit.cli.parser import Arguments
    from obit.helpers.launch_plan import Outcome


def _parse_ranks(text: str) -> int:
    if not (count := parse_count(text)):
        raise BadInput("there must be at least one rank")
    return count


_OF_A_PROGRAM = (
    settings.Setting("ranks", "N", _parse_ranks, "how many ranks run the program (default 1)"),
    settings.Setting("wdir", "DIR", settings.parse_text, "the folder that they work in"),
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
            settings.Setting("report", "FILE", settings.parse_text, "write the report, as JSON"),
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
        ranks=_ranks(arguments),
        environ=inherited.environment(),
        stop_on_failure="keep_going" not in options,
        grace=options.get("grace"),
        signal=options.get("signal"),
    )
    of_a_job = options.keys() - {setting.name for setting in (*_OF_A_PROGRAM, *_OF_THE_LAUNCH)}
    if of_a_job or MARKER not in plan.environ:
        return _in_its_own_job(plan, options)
    try:
        outcome = _spread(plan) if "OBIT_SPREAD" in plan.environ else _launch(plan)
    except NoJob:
        return _in_its_own_job(plan, options)
    _tell(outcome, len(plan.ranks))
    if outcome.interrupted:  # a shell ends its loop only for a child that died of it
        act_by_default(signal.SIGINT)
    return outcome.status


def _launch(plan: Plan) -> Outcome:
    """Imported late: in a job of its own, it then loads while the keeper does."""
    from obit.helpers.launch import launch

    return launch(plan)


def _spread(plan: Plan) -> Outcome:
    from obit.engines.slurm.spread import spread

    return spread(plan)


def _programs(arguments: Arguments) -> list[Arguments]:
    """As in the MPI standard, ":" parts the programs of one launch."""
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
        spec = RankSpec(argv=program.operands, app=app)
        if folder := program.options.get("wdir"):
            spec = spec.replace(folder=folder, env={"PWD": os.path.abspath(folder)})
        ranks += [spec] * count
    return [s.replace(label=f"[{rank}] ") for rank, s in enumerate(ranks)] if labelled else ranks


def _tell(outcome: Outcome, count: int) -> None:
    if outcome.status or outcome.stopped:
        from obit.show.ranks import summary

        lines = [words for words in (outcome.failure, outcome.trouble) if words]
        if outcome.reason is not Kind.LAUNCH_FAILED:
            lines += summary({rank: outcome.exits.get(rank) for rank in range(count)})
        say(*lines)


def _in_its_own_job(plan: Plan, options: dict[str, Any]) -> int:
    """The launcher is its leader."""
    from obit.cli.run import Obituaries
    from obit.keeper.assignment import Assignment
    from obit.keeper.front import supervise

    given = JobSpec(**{name: value for name, value in options.items() if name in settings.BY_NAME})
    step = command_job(plan.ranks[0].argv).steps[0].replace(argv=("obit", *sys.argv[1:]))
    spec = given.replace(steps=(step,))
    settings.check_together(spec)

    assignment = Assignment(
        spec=spec,
        id=str(os.getpid()),
        environ=dict(plan.environ),
        submitted_at=time.time(),
        leader=lambda environ: _launch(plan.replace(environ=environ)).as_leader(),
    )
    return supervise([assignment], Obituaries(options.get("report"), several=False))
