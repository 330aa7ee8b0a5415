"""What a job is. Every command line and every job file becomes a JobSpec."""

from __future__ import annotations

from obit.model.record import Record
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal

    Scope = Literal["cascade", "tree", "leader"]
    Audience = Literal["handlers", "leader", "tree"]

MAX_STEPS = 100_000
MAX_ARRAY = 100_000


class Step(Record):
    """One command of a job. Each time that it is started is a run."""

    name: str
    argv: tuple[str, ...]
    after: tuple[str, ...] = ()  # the steps that must have succeeded first
    max_failures: int = 1  # failed runs after which it has failed for good; 0 is no limit
    daemon: bool = False  # run again after a success too
    ephemeral: bool = False  # the job neither waits for it nor fails by it
    final: bool = False  # runs when the other steps are over, however they ended
    # It serves the job's own steps, and leaves no mark on their output or status. Unless it is
    # final it runs before them, and its failure is a failure to launch.
    auxiliary: bool = False
    min_duration: float = 0.0  # from the end of one run to the start of the next
    backoff: float = 1.0  # each failure after the first multiplies min_duration by this
    retry_on: tuple[str, ...] = ()  # only these failures ("signalled", "exit:3") are run again
    env: dict[str, str] = {}
    folder: str | None = None  # relative to the job's
    stdout: str | None = None  # these two take the place of the job's
    stderr: str | None = None
    # Where output without a file of its own goes. "auto" is "file" if the job has a log_dir.
    output: Literal["auto", "console", "file", "both", "none"] = "auto"
    rotate_size: int | None = None  # of the files under log_dir
    rotate_backups: int = 5


class Array(Record):
    indices: tuple[int, ...]
    limit: int | None = None  # how many tasks may run at once


class Dependency(Record):
    id: str
    on: Literal["success", "failure", "any"] = "success"


class JobSpec(Record):
    """Durations are seconds and sizes are bytes. Strings may hold `placeholders`."""

    name: str | None = None
    steps: tuple[Step, ...] = ()
    max_concurrency: int = 0  # 0 is no limit
    max_failures: int = 1  # steps failed for good at which the job fails; 0 is no limit
    finalization_wait: float = 30.0  # for all the final steps together

    folder: str | None = None  # None is the submitter's, and a relative one starts there
    env: dict[str, str] = {}  # set over the submitter's environment
    retry_env: dict[str, str] = {}  # set over `env`, in every attempt but the first
    keep_env: tuple[str, ...] | None = None  # the submitter's variables that pass; None is all
    stdin: str | None = None  # files, relative to `folder`; None is the stream that obit has
    stdout: str | None = None
    stderr: str | None = None  # the same path as stdout joins the two
    append: bool = False  # add to those files; attempts after the first always do
    log_dir: str | None = None  # holds STEP/RUN/stdout and STEP/RUN/stderr
    # Name and text. Each is written to a private folder for as long as the job runs, and the
    # placeholder `file:NAME` is its path. A name that ends in "/" is an empty folder.
    files: dict[str, str] = {}
    # Commands of obit's that the job finds under their own names: first on its PATH, and last.
    commands: tuple[str, ...] = ()
    spare_commands: tuple[str, ...] = ()
    companion: str | None = None  # a module that follows the job: see keeper/companion.py

    grace: float = 30.0
    signal: int = int(signal.SIGTERM)
    signal_before: dict[str, int] = {}  # in its place, by what follows the stop: "end" or "hold"
    scope: Scope = "cascade"
    hold_back: float | None = None  # None is half the grace
    leftovers: Literal["stop", "wait", "fail"] = "stop"
    before_stop: str | None = None
    before_stop_timeout: float = 10.0
    to: Audience = "handlers"

    time: float | None = None
    warn: tuple[int, float] | None = None  # a signal, and how long before `time` it is sent
    cpu_time: float | None = None
    memory: int | None = None
    soft_memory: int | None = None
    disk: int | None = None
    processes: int | None = None
    start_timeout: float | None = None
    idle_timeout: float | None = None
    enforcement: Literal["auto", "cgroup", "proc"] = "auto"
    sample: bool = False  # measure it for the timeline, even with no limit that needs that
    on_end: str | None = None  # a shell command, which is given the report
    on_end_timeout: float = 60.0

    retries: int = 0
    retry_on: tuple[str, ...] = ()  # reason kinds and "exit:N"; empty is any failure
    retry_delay: float = 0.0
    retry_backoff: float = 2.0  # each retry after the first multiplies the delay by this
    retry_raise: float = 1.0  # a retry multiplies the limit that was hit by this

    # What the job asks of a queue. Amounts are totals over all its nodes.
    cpus: float = 1.0
    gpus: float = 0.0
    request_memory: int | None = None  # None is `memory`
    request_disk: int | None = None
    nodes: int = 1
    tasks: int = 1
    queue: str | None = None
    preferred_queue: str | None = None  # used if there is one of that name
    priority: int = 0
    preemptible: bool = False
    hold: bool = False
    array: Array | None = None
    after: tuple[Dependency, ...] = ()
    continues: int | None = None  # how often a time limit or preemption queues it again
    continued: int = 0  # how often that has happened
    engine: Literal["local", "slurm"] = "local"
    partition: str | None = None
    account: str | None = None
    sbatch: str | None = None  # further options, quoted as for a shell

    dialect: str = "command"
    foreign: dict[str, Any] = {}  # JSON data that only the dialect's own code reads

    @property
    def title(self) -> str:
        """The name that the job goes by."""
        return self.name or self.steps[0].name

    @property
    def own_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.auxiliary]


def command_job(argv: Sequence[str]) -> JobSpec:
    """A plain command is a job of one step, named after its program."""
    name = argv[0].rstrip("/").rpartition("/")[2].lstrip(".") or "job"
    return JobSpec(steps=(Step(name=name, argv=tuple(argv)),))


def spec_from_data(data: dict[str, Any]) -> JobSpec:
    """The inverse of `codec.dumps`, for a spec that obit wrote. It validates nothing."""
    fields = _with_tuples(data)
    if "steps" in fields:
        fields["steps"] = tuple(Step(**_with_tuples(step)) for step in fields["steps"])
    if "after" in fields:
        fields["after"] = tuple(Dependency(**entry) for entry in fields["after"])
    if fields.get("array"):
        fields["array"] = Array(**_with_tuples(fields["array"]))
    return JobSpec(**fields)


def _with_tuples(data: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if type(value) is list else value for key, value in data.items()}
