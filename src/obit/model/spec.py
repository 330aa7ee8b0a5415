"""What a job is. Every command line and every job file becomes a JobSpec.

A field that is declared with `option` is all that a new option needs, besides the code that obeys
it: see options.py.
"""

import signal
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from obit.model import options as o
from obit.model.arrays import Array, Dependency
from obit.model.fields import Between
from obit.model.options import Group, option
from obit.model.origin import Snapshot
from obit.model.record import Record
from obit.model.signals import SignalNumber
from obit.model.stop import Audience, Rules, Scope, StopRequest
from obit.model.units import Amount, Bytes, Count, Seconds

MAX_STEPS = 100_000
UnixTime = Annotated[float, Between(-6e10, 2.5e11)]  # within the years that a date can show

GENERAL, STOP, LIMITS = Group.GENERAL, Group.STOP, Group.LIMITS
RETRIES, REQUESTS = Group.RETRIES, Group.REQUESTS
_SPAN, _ROOM = o.DURATION.nonzero(), o.SIZE.nonzero()


class Step(Record):
    """One command of a job. Each time that it is started is a run."""

    name: str
    argv: tuple[str, ...]
    after: tuple[str, ...] = ()  # the steps that must have succeeded first
    max_failures: Count = 1  # failed runs after which it has failed for good; 0 is no limit
    daemon: bool = False  # run again after a success too
    ephemeral: bool = False  # the job neither waits for it nor fails by it
    final: bool = False  # runs when the other steps are over, however they ended
    # It serves the job's own steps, and leaves no mark on their output or status. Unless it is
    # final it runs before them, and its failure is a failure to launch.
    auxiliary: bool = False
    min_duration: Seconds = 0.0  # from the end of one run to the start of the next
    backoff: Amount = 1.0  # each failure after the first multiplies min_duration by this
    retry_on: tuple[str, ...] = ()  # only these failures ("signalled", "exit:3") are run again
    env: dict[str, str] = {}
    folder: str | None = None  # relative to the job's
    stdout: str | None = None  # these two take the place of the job's
    stderr: str | None = None
    # Where output without a file of its own goes. "auto" is "file" if the job has a log_dir.
    output: Literal["auto", "console", "file", "both", "none"] = "auto"
    rotate_size: Bytes | None = None  # of the files under log_dir
    rotate_backups: Count = 5


class JobSpec(Record):
    """Durations are seconds and sizes are bytes. Strings may hold `placeholders`."""

    steps: tuple[Step, ...] = ()
    max_concurrency: Count = 0  # 0 is no limit
    max_failures: Count = 1  # steps failed for good at which the job fails; 0 is no limit
    finalization_wait: Seconds = 30.0  # for all the final steps together

    folder: str | None = None  # None is the submitter's, and a relative one starts there
    retry_env: dict[str, str] = {}  # set over `env`, in every attempt but the first
    keep_env: tuple[str, ...] | None = None  # the submitter's variables that pass; None is all
    stdin: str | None = None  # files, relative to `folder`; None is the stream that obit has
    stdout: str | None = None
    stderr: str | None = None  # the same path as stdout joins the two
    append: bool = False  # add to those files; attempts after the first always do
    # Name and text. Each is written to a private folder for as long as the job runs, and the
    # placeholder `file:NAME` is its path. A name that ends in "/" is an empty folder.
    files: dict[str, str] = {}
    # Commands of obit's that the job finds under their own names: first on its PATH, and last.
    commands: tuple[str, ...] = ()
    spare_commands: tuple[str, ...] = ()
    companion: str | None = None  # a module that follows the job: see keeper/companion.py
    # In place of the stop signal, by what follows the stop: "end" or "hold".
    signal_before: dict[str, SignalNumber] = {}

    scripts: dict[str, str] = {}  # by path, their fingerprints when it was submitted
    frozen: Snapshot | None = None  # the copy that was taken for `snapshot`
    columns: tuple[str, ...] = ()  # the names of a sweep's values: see sweep.py
    request_disk: Bytes | None = None
    tasks: Count = 1
    preferred_queue: str | None = None  # used if there is one of that name
    continued: Count = 0  # how often `continues` has queued it again
    owner: tuple[int, int] | None = None  # pid and start of the command that shows it: see owner.py
    umask: Annotated[int, Between(0, 0o777)] | None = None  # None is the submitter's
    submitted_by: str | None = None  # the running task of the same queue from which it came
    notes: tuple[str, ...] = ()  # on how it was submitted, for its report
    dialect: str = "command"
    foreign: dict[str, Any] = {}  # JSON data that only the dialect's own code reads

    # fmt: off
    name: str | None = option(None, GENERAL, o.text("NAME"), "what to call the job")
    env: dict[str, str] = option(
        {}, GENERAL, o.VARIABLES, "set a variable over the submitter's; repeat it for more")
    log_dir: str | None = option(
        None, GENERAL, o.text("DIR"), "write output to DIR/STEP/RUN/stdout and stderr")
    max_log: Bytes | None = option(
        None, GENERAL, o.SIZE.nonzero(),
        "keep only the start and the end of each attempt's log, this much in all",
        has_maximum=True)
    tty: bool = option(False, GENERAL, o.FLAG, "give the job a terminal, if it has none")
    nice: int | None = option(
        None, GENERAL, o.whole_number(-20, 19), "add N to the job's niceness, as nice(1) does")
    sample: bool = option(
        False, GENERAL, o.FLAG, "record memory, CPU and processes for the timeline")
    crashes: Literal["report", "fail"] = option(
        "report", GENERAL, o.choice("report", "fail"),
        "what to do if it exits 0 after a process crashed (default report)")
    trace: bool = option(
        False, GENERAL, o.FLAG, "see the end of every process, however brief, by ptrace")
    on_end: str | None = option(
        None, GENERAL, o.text("CMD"), "run this shell command last, with the report as input")
    on_end_timeout: Seconds = option(
        60.0, GENERAL, _SPAN, "how long that command may take (default 60s)")

    grace: Seconds = option(
        30.0, STOP, o.DURATION, "time from the stop signal to SIGKILL (default 30s)",
        has_maximum=True)
    signal: SignalNumber = option(
        int(signal.SIGTERM), STOP, o.STOP_SIGNAL, "the stop signal (default TERM)")
    scope: Scope = option(
        "cascade", STOP, o.choice("cascade", "tree", "leader"),
        "who gets the stop signal (default cascade)")
    hold_back: Seconds | None = option(
        None, STOP, o.DURATION,
        "how long a parent has to stop its own children (default half the grace)")
    leftovers: Literal["stop", "wait", "fail"] = option(
        "stop", STOP, o.choice("stop", "wait", "fail"),
        "what to do if the leader leaves others (default stop)")
    before_stop: str | None = option(
        None, STOP, o.text("CMD"), "run this shell command first, with $OBIT_PIDS")
    before_stop_timeout: Seconds = option(
        10.0, STOP, _SPAN, "how long that command may take (default 10s)")
    to: Audience = option(
        "handlers", STOP, o.choice("handlers", "leader", "tree"),
        "who gets other signals (default handlers)")

    time: Seconds | None = option(None, LIMITS, _SPAN, "wall time", has_maximum=True)
    warn: tuple[SignalNumber, Seconds] | None = option(
        None, LIMITS, o.WARNING, "send SIG this long before the time limit")
    cpu_time: Seconds | None = option(
        None, LIMITS, _SPAN, "CPU time of all processes together", has_maximum=True)
    memory: Bytes | None = option(
        None, LIMITS, _ROOM, "memory at which the job is killed at once", has_maximum=True)
    soft_memory: Bytes | None = option(
        None, LIMITS, _ROOM, "memory at which the job is stopped with its grace", has_maximum=True)
    disk: Bytes | None = option(
        None, LIMITS, _ROOM, "growth of the working folder, whoever writes", has_maximum=True)
    processes: Count | None = option(
        None, LIMITS, o.COUNT.nonzero(), "processes at one time (not threads)", has_maximum=True)
    start_timeout: Seconds | None = option(
        None, LIMITS, _SPAN, "time to announce READY=1 by the sd_notify protocol")
    idle_timeout: Seconds | None = option(None, LIMITS, _SPAN, "time without output")
    enforcement: Literal["auto", "cgroup", "proc"] = option(
        "auto", LIMITS, o.choice("auto", "cgroup", "proc"), "how limits are held (default auto)")

    retries: Count = option(
        0, RETRIES, o.COUNT, "start the job again up to N times", has_maximum=True)
    retry_on: tuple[str, ...] = option(
        (), RETRIES, o.ENDINGS, "only after these endings (default any failure)")
    retry_delay: Seconds = option(
        0.0, RETRIES, o.DURATION, "wait before the first retry (default 0)")
    retry_backoff: Amount = option(
        2.0, RETRIES, o.FACTOR, "multiply that wait at each retry (default 2)")
    retry_raise: Amount = option(
        1.0, RETRIES, o.FACTOR, "multiply the limit that was hit (default 1)")

    # Amounts are totals over all the job's nodes.
    cpus: Amount = option(
        1.0, REQUESTS, o.AMOUNT, "CPUs to reserve, or a fraction of one (default 1)",
        has_maximum=True)
    gpus: Amount = option(
        0.0, REQUESTS, o.AMOUNT, "GPUs to reserve, or a fraction of one", has_maximum=True)
    request_memory: Bytes | None = option(
        None, REQUESTS, o.SIZE, "memory to reserve (default --memory)", has_maximum=True)
    resources: dict[str, Count] = option(
        {}, REQUESTS, o.RESOURCES, "counted resources to reserve, as named in config.toml",
        flag="--resource")
    queue: str | None = option(None, REQUESTS, o.text("NAME"), "a queue named in config.toml")
    priority: int = option(
        0, REQUESTS, o.INTEGER, "higher starts first (default 0)", has_maximum=True)
    preemptible: bool = option(
        False, REQUESTS, o.FLAG, "run on spare capacity, and give way when it is needed")
    hold: bool = option(False, REQUESTS, o.FLAG, "wait for `obit release`")
    snapshot: bool = option(
        False, REQUESTS, o.FLAG, "run from a copy of the files that git tracks, as they are now")
    begin: UnixTime | None = option(
        None, REQUESTS, o.MOMENT, "start no sooner than 22:00, +2h or 2027-01-31T22:00")
    array: Array | None = option(
        None, REQUESTS, o.ARRAY, "one task for each index, and how many at once")
    notify: str | None = option(
        None, REQUESTS, o.text("URL"), "send a message when it has ended, to an Apprise URL")
    give_up_after: Count | None = option(
        None, REQUESTS, o.COUNT,
        "hold the rest of an array once N tasks in a row have failed alike")
    after: tuple[Dependency, ...] = option(
        (), REQUESTS, o.DEPENDENCIES, "wait for other jobs to end")
    continues: Count | None = option(
        None, REQUESTS, o.COUNT,
        "queue it again, up to N times, after its time limit or preemption")
    engine: Literal["local", "slurm"] = option(
        "local", REQUESTS, o.choice("local", "slurm"), "where it runs (default local)")
    nodes: Count = option(
        1, REQUESTS, o.NODES, "Slurm nodes, on each of which a command runs once")
    partition: str | None = option(None, REQUESTS, o.text("NAME"), "Slurm's partition")
    account: str | None = option(None, REQUESTS, o.text("NAME"), "the Slurm account to charge")
    sbatch: str | None = option(
        None, REQUESTS, o.SBATCH, "further options for sbatch: '--qos=long -Cavx2'")
    # fmt: on

    def over(self, defaults: Self) -> Self:
        """Variables are laid over one by one."""
        merged = super().over(defaults)
        return merged.replace(env=defaults.env | self.env) if defaults.env else merged

    @property
    def title(self) -> str:
        """The name that the job goes by."""
        return self.name or self.steps[0].name

    @property
    def own_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.auxiliary]

    def stop_rules(self, request: StopRequest | None = None) -> Rules:
        """The job's own rules, or those of a stop that `request` begins."""
        grace, number = self.grace, self.signal
        if request is not None:
            grace = grace if request.grace is None else request.grace
            number = request.signal or self.signal_before.get(request.next_action or "", number)
        return Rules(grace=grace, signal=number, scope=self.scope, hold_back=self.hold_back)


def command_job(argv: Sequence[str]) -> JobSpec:
    """A plain command is a job of one step, named after its program."""
    name = argv[0].rstrip("/").rpartition("/")[2].lstrip(".") or "job"
    return JobSpec(steps=(Step(name=name, argv=tuple(argv)),))


def shell_job(shell: str | None) -> JobSpec:
    """An interactive shell. It ignores SIGTERM, and ends at a hang-up."""
    return command_job([shell or "/bin/sh"]).replace(signal=int(signal.SIGHUP))
