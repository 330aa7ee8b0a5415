"""What a launch is to run, what its ranks are told, and how it ended."""

import os
import resource
import socket
from collections.abc import Sequence

from obit.linux import procfs
from obit.linux.spawn import LaunchError, find_program
from obit.linux.streams import say
from obit.model.errors import ObitError
from obit.model.reasons import Kind
from obit.model.record import Record
from obit.model.status import Exit

_LOOPBACK = "127.0.0.1"
_SPARE_DESCRIPTORS = 64  # the launcher's own, and those on their way to the keeper
_MOST_PASSED_ON = 24
_PMI_FD = 200  # above those that a rank is likely to open: see faults.py
# An outer launcher's, which would lead an MPI library to the wrong server.
_STALE = ("PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE", "PMI_SPAWNED", "PMI_JOBID")


class NoJob(ObitError):
    """No keeper can start ranks for this process. Nothing has been started or changed."""


class RankSpec(Record):
    argv: tuple[str, ...]
    env: dict[str, str | None] = {}  # changes to the plan's; None removes a variable
    folder: str | None = None
    label: str | None = None  # put before each line that it writes to the launcher's output
    fds: dict[int, int] = {}  # in place of the launcher's own; they stay the caller's
    cpus: int | None = None  # of the job's, those set aside for it
    app: int = 0  # MPI_APPNUM


class Plan(Record):
    """`ranks` are those on this machine, numbered from `first_rank`, of `size` in all."""

    ranks: tuple[RankSpec, ...]
    environ: dict[str, str]
    first_rank: int = 0
    size: int | None = None
    stop_on_failure: bool = True  # MPI_Abort and a rank that cannot start stop the others anyway
    pmi: bool = True  # it is served only if all the ranks are here
    pmix: bool = False  # serve that too, even if no rank's program looks as if it needs it
    torch: bool = True  # set the variables that torch.distributed reads
    stdin_rank: int | None = 0
    grace: float | None = None  # of a stop that is not the job's; None is the job's own
    signal: int | None = None

    @property
    def world_size(self) -> int:
        return self.size or self.first_rank + len(self.ranks)

    @property
    def serves_pmi(self) -> bool:
        return self.pmi and self.world_size == len(self.ranks)


class Outcome(Record):
    exits: dict[int, Exit]  # by rank; one that was never started is missing
    status: int  # the first failure's; else the lowest rank's that is not 0
    failure: str | None = None  # such as "rank 7 was killed by SIGSEGV"
    reason: Kind | None = None  # of the failure: rank-failed, or launch-failed
    trouble: str | None = None  # what went wrong in the launcher itself
    stopped: bool = False  # by the job's stop or a signal, rather than for a failure
    interrupted: bool = False  # by SIGINT

    def as_leader(self) -> int:
        """The status to exit with, where the job's obituary will tell how the ranks ended."""
        if self.trouble:
            say(self.trouble)
        return self.status


class Programs:
    """Searches PATH once for all the ranks that run one program."""

    def __init__(self, plan: Plan) -> None:
        self._search = plan.environ.get("PATH")
        self._found: dict[str, str | None] = {}

    def find(self, spec: RankSpec) -> str | None:
        """The path of a rank's program, or None to let the keeper say what is wrong with it."""
        if spec.folder or "PATH" in spec.env or not spec.argv:
            return None
        if (name := spec.argv[0]) not in self._found:
            try:
                self._found[name] = find_program(name, self._search)
            except LaunchError:
                self._found[name] = None
        return self._found[name]


def common_environment(plan: Plan) -> dict[str, str]:
    env = {name: value for name, value in plan.environ.items() if not _is_stale(name)}
    here, size = str(len(plan.ranks)), str(plan.world_size)
    if plan.serves_pmi:
        env |= {"PMI_SIZE": size, "MPI_LOCALNRANKS": here}
    if plan.torch:
        env |= {"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": here}
        env["MASTER_ADDR"] = env.get("MASTER_ADDR") or _LOOPBACK
        env["MASTER_PORT"] = env.get("MASTER_PORT") or str(_free_port())
    return env


def _is_stale(name: str) -> bool:
    return name in _STALE or (name.startswith("PMIX_") and not name.startswith("PMIX_MCA_"))


def rank_environment(plan: Plan, local: int, pmi_fd: int) -> dict[str, str | None]:
    rank = str(plan.first_rank + local)
    env: dict[str, str | None] = {"OBIT_RANK": rank}
    if plan.serves_pmi:
        env |= {"PMI_FD": str(pmi_fd), "PMI_RANK": rank, "MPI_LOCALRANKID": rank}
    if plan.torch:
        env |= {"RANK": rank, "LOCAL_RANK": str(local)}
    return {**env, **plan.ranks[local].env}


def _free_port() -> int:
    probe = socket.socket()
    try:
        probe.bind((_LOOPBACK.encode(), 0))  # a str would import the idna codec
        port: int = probe.getsockname()[1]
    except OSError:  # there is no loopback interface, which only torch would need
        port = 29500
    probe.close()
    return port


def inherited_descriptors() -> list[int]:
    """The descriptors beyond 2 that a child would get, as from `<(command)` or `3>file`."""
    found = []
    for fd in sorted(map(int, os.listdir(procfs.folder(os.getpid()) + "/fd"))):
        try:
            found += [fd] if 2 < fd < 1024 and os.get_inheritable(fd) else []
        except OSError:  # it was the listing's own
            pass
    return found[:_MOST_PASSED_ON]


def pmi_descriptor(taken: Sequence[int]) -> int:
    first = min(_PMI_FD, os.sysconf("SC_OPEN_MAX") // 2)
    return next(fd for fd in range(first, 1024) if fd not in taken)


def _descriptor_limits() -> tuple[int, int]:
    return resource.getrlimit(resource.RLIMIT_NOFILE)


def check_descriptors(ranks: int, each: int) -> int:
    """How many descriptors the launcher needs. Raises ObitError if it cannot have them."""
    needed = ranks * each + _SPARE_DESCRIPTORS
    if needed > os.sysconf("SC_OPEN_MAX") and needed > (hard := _descriptor_limits()[1]):
        raise ObitError(
            f"{ranks} ranks need {needed} file descriptors, and the limit is {hard};"
            " raise it (ulimit -n), or start fewer"
        )
    return needed


def descriptors_needed(plan: Plan) -> int:
    labelled = any(rank.label is not None for rank in plan.ranks)
    return check_descriptors(len(plan.ranks), plan.serves_pmi + 2 * labelled)


def make_room(needed: int, wanted: int) -> bool:
    """Raise this process's limit on descriptors. Returns whether it has all that it wants."""
    if os.sysconf("SC_OPEN_MAX") >= needed + wanted:
        return True
    hard = _descriptor_limits()[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard >= needed + wanted
