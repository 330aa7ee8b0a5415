"""srun"""

import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from math import ceil

from obit.api.interactive import on_terminal, run_in_turn
from obit.compat import complain
from obit.compat.jobs import HOST, EnclosingJob
from obit.compat.slurm.fields import VERSION
from obit.compat.slurm.gpus import task_variables
from obit.compat.slurm.salloc import as_slurm_job, status_of
from obit.compat.slurm.step import Step, await_share, next_number
from obit.formats import slurm
from obit.formats.batch.options import Grammar, Option
from obit.formats.batch.values import positive
from obit.formats.slurm.resources import duration
from obit.front.main import supervise
from obit.front.reporter import EndReporter
from obit.keeper.client import KeeperGone
from obit.launcher.launch import Outcome, Plan, launch
from obit.linux.environ import environment
from obit.linux.streams import reserve_standard_descriptors
from obit.model.assignment import Assignment
from obit.model.errors import BadInput, ObitError
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.model.signals import signal_number
from obit.model.spec import JobSpec, command_job
from obit.queue.client import Client
from obit.queue.requests import Status

# Those that also describe a job, for an srun that is in none.
_OF_A_JOB = """
    c,cpus-per-task= G,gpus= gpus-per-node= gpus-per-task= gres= J,job-name= mem= mem-per-cpu=
    N,nodes= n,ntasks= ntasks-per-node= p,partition= signal= t,time=
    gpu-bind= ntasks-per-gpu= tres-per-task=
"""
_GRAMMAR = Grammar(
    _OF_A_JOB
    + """
        D,chdir= e,error= exact exclusive? export= h,help i,input= K,kill-on-bad-exit? l,label mpi=
        multi-prog open-mode= o,output= O,overcommit overlap Q,quiet V,version
    """,
    """
        A,account= accel-bind= acctg-freq= bcast? b,begin= M,clusters= comment= C,constraint=
        contiguous S,core-spec= cores-per-socket= cpu-bind= cpu_bind= cpu-freq= cpus-per-gpu=
        d,dependency= X,disable-status m,distribution= x,exclude= B,extra-node-info=
        gpu-freq= gres-flags= hint= I,immediate? jobid= L,licenses= mail-type= mail-user= mem-bind=
        mem-per-gpu= mincpus= network= nice? k,no-kill? w,nodelist= ntasks-per-core=
        ntasks-per-socket= s,oversubscribe E,preserve-env profile= propagate? pty
        q,qos= quit-on-interrupt r,relative= reservation= resv-ports? sockets-per-node=
        tasks-per-node= threads-per-core= time-min= tmp= u,unbuffered v,verbose W,wait= wckey=
        whole x11? compress? deadline= gpus-per-socket= msg-timeout= Z,no-allocate prefer=
        slurmd-debug= spread-job switches= thread-spec= T,threads= tres-bind=
        use-min-nodes
    """,
)


def srun(words: list[str]) -> int:
    """srun [-n TASKS] [-N NODES] [-c CPUS] [-l] [-K] [-t TIME] [-o FILE] [-e FILE] [-i FILE]
         [-D DIR] [--export VARIABLES] [--exact] [--multi-prog] PROGRAM [ARGUMENTS]

    Runs a program's tasks within the job, or else in a job of their own, in the foreground. Exits
    with the highest of their statuses.
    """
    reserve_standard_descriptors()
    options, argv = _GRAMMAR.parse(words)
    given = {option.name: option.value for option in options}
    argv = argv[1:] if argv[:1] == ["--"] else argv
    if "version" in given or "help" in given:
        print(VERSION if "version" in given else f"usage: {srun.__doc__}")
        return 0
    if not argv:
        raise BadInput("No command given to execute")
    try:
        job = EnclosingJob()
    except KeeperGone:
        return _in_turn(words, options, given, argv)
    if job.spec.dialect != "slurm":
        return _in_its_own_job(options, given, argv)
    if limit := duration(given.get("time", "0")):
        _stop_after(limit)
    return _run_step(job, given, argv, environment())


def _run_step(
    job: EnclosingJob, given: dict[str, str], argv: list[str], env: dict[str, str]
) -> int:
    job.keeper.close()
    spec, folder = job.spec, job.private_folder or ""
    nodes = positive(given.get("nodes", str(spec.nodes)).partition("-")[0])
    each = given.get("ntasks-per-node") or given.get("tasks-per-node")
    usual = nodes * positive(each) if each else -(-spec.tasks * nodes // spec.nodes)
    tasks = positive(given.get("ntasks", str(usual)))
    cpus = tasks * positive(given.get("cpus-per-task", env.get("SLURM_CPUS_PER_TASK", "1")))
    shares = given.keys() & {"overcommit", "overlap"} or "SLURM_STEP_ID" in env
    if given.keys() & {"exact", "exclusive"} and not shares:
        await_share(folder, "cpus", min(cpus, int(spec.cpus)), int(spec.cpus))

    def reserve_gpus(wanted: int, total: int) -> Sequence[int]:
        return range(wanted) if shares else await_share(folder, "gpus", wanted, total)

    cards = task_variables(given, env, ceil(spec.gpus), tasks, reserve_gpus)
    step = Step(given, env, tasks, nodes, next_number(folder))
    by_default = spec.append or job.assignment.attempt > 1
    append = slurm.appends(given["open-mode"]) if "open-mode" in given else by_default
    try:
        ranks = step.ranks(argv, append)
    except OSError as error:
        raise ObitError(f"Could not open {error.filename}: {error.strerror}") from None
    share = cpus // tasks if given.keys() & {"exact", "exclusive", "cpus-per-task"} else None
    ranks = [r.replace(env=r.env | own, cpus=share) for r, own in zip(ranks, cards, strict=True)]
    source = given.get("input", "0")
    plan = Plan(
        ranks=tuple(ranks),
        environ=step.environment(),
        stop_on_failure=given.get("kill-on-bad-exit", "0") != "0",
        pmi=given.get("mpi") != "none",
        pmix=given.get("mpi", "").startswith("pmix"),
        torch=False,
        stdin_rank=int(source) if source.isascii() and source.isdigit() else 0,
    )
    outcome = launch(plan)
    if "quiet" not in given:
        _tell(outcome)
    first = plan.stop_on_failure and outcome.failure  # the rest were stopped for its sake
    return max(
        [outcome.status, *(exit.status or 0 for exit in outcome.exits.values() if not first)]
    )


def _tell(outcome: Outcome) -> None:
    if outcome.reason is Kind.LAUNCH_FAILED or outcome.trouble:
        complain("srun", outcome.trouble or outcome.failure or "")
        return
    for task, exit in outcome.exits.items():
        if number := signal_number(exit.signal or ""):
            complain("srun", f"{HOST}: task {task}: {signal.strsignal(number)}")
        elif exit.code:
            complain("srun", f"{HOST}: task {task}: Exited with exit code {exit.code}")


def _stop_after(seconds: float) -> None:
    """The launcher answers SIGTERM by stopping its tasks, if no other thread takes the signal."""
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGTERM))
    timer.daemon = True
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    timer.start()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Status(EndReporter):
    """Exits as the job did. srun itself has told of its tasks."""

    def conclude(self, report: Report) -> None:
        self.status = status_of("srun", report)


def _job_of(options: Sequence[Option], argv: list[str]) -> JobSpec:
    asked = [option for option in options if option.name in Grammar(_OF_A_JOB, "").understood]
    return as_slurm_job(command_job(argv), asked)


def _in_turn(
    words: list[str], options: Sequence[Option], given: dict[str, str], argv: list[str]
) -> int:
    """Outside any job: queue one that runs this same srun, or with --pty the program itself."""
    job, terminal = _job_of(options, argv), "pty" in given and on_terminal()
    if terminal:
        job = job.replace(signal=signal.SIGHUP)  # an interactive shell ignores SIGTERM
    else:
        flags = [word for word in words[: len(words) - len(argv)] if word != "--"]
        # The job has the time limit, so its step need not.
        again = (sys.executable, "-P", "-m", "obit", "srun", *flags, "--time=0", "--", *argv)
        job = job.replace(steps=(job.steps[0].replace(argv=again),))
    # As within a job, more tasks than CPUs take turns on them.
    job = job.replace(cpus=min(job.cpus, Client().ask(Status()).capacity.cpus or job.cpus))
    waited: list[str] = []

    def tell(id: str, waiting: str) -> None:
        if waiting and not waited:
            print(f"srun: job {id} queued and waiting for resources", file=sys.stderr, flush=True)
            waited.append(id)
        elif waited and not waiting:
            print(f"srun: job {id} has been allocated resources", file=sys.stderr, flush=True)

    return status_of("srun", run_in_turn(job, terminal=terminal, tell=tell))


def _in_its_own_job(options: Sequence[Option], given: dict[str, str], argv: list[str]) -> int:
    """Within a job that is not Slurm's, which has its room already."""
    spec = _job_of(options, argv)

    def lead(env: dict[str, str]) -> int:
        os.environ.update(env)
        try:
            return _run_step(EnclosingJob(), given, argv, env)
        except ObitError as error:
            complain("srun", str(error))
            return 1

    assignment = Assignment(
        spec=spec,
        id=str(os.getpid()),
        environ=environment(),
        submitted_at=time.time(),
    )
    return supervise([assignment], _Status(), leader=lead)
