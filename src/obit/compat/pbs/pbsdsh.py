"""pbsdsh"""

from obit.compat import Refusal, complain
from obit.compat.jobs import HOST
from obit.compat.pbs.words import USAGE
from obit.formats.batch.options import Grammar
from obit.launcher.launch import Plan, launch
from obit.launcher.plan import NoJob, RankSpec
from obit.linux.environ import environment
from obit.model.errors import BadInput, ObitError
from obit.model.units import parse_count

_GRAMMAR = Grammar("c= n= h= o s u v", "E")


def pbsdsh(words: list[str]) -> int:
    """pbsdsh [-c COPIES | -n PROCESSOR | -h HOST | -u] [-s] [-v] PROGRAM [ARGUMENTS]

    Runs a program once for each of the job's processors, all at once or with -s in turn. Each
    copy has its own PBS_VNODENUM. Exits with the first status that is not 0.
    """
    options, argv = _GRAMMAR.parse(words)
    given = {option.name: option.value for option in options}
    argv = argv[1:] if argv[:1] == ["--"] else argv
    if not argv:
        raise Refusal("give a program to run; see --help", USAGE)
    env = environment()
    if "PBS_NODEFILE" not in env:
        raise ObitError("not executing under PBS")
    each = max(1, parse_count(env.get("PBS_NUM_PPN", "1")))
    with open(env["PBS_NODEFILE"], "rb") as file:
        processors = _chosen(given, len(file.readlines()), each)
    status = 0
    for group in [[number] for number in processors] if "s" in given else [processors]:
        ranks = tuple(RankSpec(argv=tuple(argv), env=_variables(n, each)) for n in group)
        plan = Plan(
            ranks=ranks, environ=env, stop_on_failure=False, pmi=False, torch=False, stdin_rank=None
        )
        try:
            outcome = launch(plan)
        except NoJob as error:
            raise ObitError(f"not executing under PBS: {error}") from None
        if outcome.reason == "launch-failed" or outcome.trouble:
            complain("pbsdsh", outcome.trouble or outcome.failure or "")
        for rank, exit in outcome.exits.items():
            if exit.status or "v" in given:
                complain("pbsdsh", f"task {group[rank]} exit status {exit.status}")
        status = status or outcome.status
        if outcome.stopped:
            break
    return status


def _chosen(given: dict[str, str], count: int, each: int) -> list[int]:
    if "n" in given:
        chosen = [parse_count(given["n"])]
    elif "h" in given:
        if given["h"].partition(".")[0] not in ("localhost", HOST.partition(".")[0]):
            raise BadInput(f"the job has no node {given['h']!r}")
        chosen = [0]
    else:
        copies = min(parse_count(given.get("c", count)), count + 1)
        chosen = list(range(0, copies, each if "u" in given else 1))
    if not chosen or chosen[-1] >= count:
        raise BadInput(f"the job has {count} processors, numbered from 0")
    return chosen


def _variables(number: int, each: int) -> dict[str, str | None]:
    """The job's script is task 1."""
    numbers = {"PBS_VNODENUM": number, "PBS_NODENUM": number // each, "PBS_TASKNUM": number + 2}
    return {name: str(value) for name, value in numbers.items()}
