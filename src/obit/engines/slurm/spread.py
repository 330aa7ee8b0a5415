"""`obit mpiexec` in a job of several nodes: srun starts a keeper on each, with its share of ranks.

Each keeper's journal is a part of the job's, which the engine puts together. Stops and signals go
to them through the shared folder, so srun is never signalled. Running jobs name this module.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from typing import Any

from obit.engines.slurm import spool
from obit.engines.slurm.commands import Refused, call, real
from obit.engines.slurm.node_runner import exit_with, keep, slurms_variables
from obit.engines.slurm.spool import RemoteJournal
from obit.engines.slurm.verdict import host_of
from obit.keeper import protocol
from obit.keeper.client import KeeperClient
from obit.keeper.context import Context
from obit.keeper.protocol import SOCKET_VARIABLE, Request
from obit.launcher.launch import launch
from obit.launcher.plan import Outcome, Plan, RankSpec
from obit.linux.files import write_atomically
from obit.linux.inherited import MESSAGES, REQUESTS, Signals
from obit.linux.libc import mask_of, name_process
from obit.linux.spawn import SpawnPlan, python_command, spawn
from obit.linux.streams import say
from obit.model import events as ev
from obit.model.assignment import Assignment
from obit.model.errors import OWN_ERROR
from obit.model.events import every, last
from obit.model.reasons import Kind
from obit.model.record import Record
from obit.model.spec import JobSpec, command_job
from obit.model.status import Exit
from obit.wire.codec import line

SPREAD = "OBIT_SPREAD"  # in a job of several nodes, the stem of its files

_FAILURES = (Kind.RANK_FAILED, Kind.LAUNCH_FAILED, Kind.SUPERVISOR_LOST)
# From Slurm 23.11 these beat --whole, and would leave a node's ranks the CPUs of one.
_PER_TASK = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK")
_LOOK = 0.2
_FILE_DELAY = 60.0
_LAST_LINES = 3.0
_PASSED_ON = ("grace", "signal", "scope", "hold_back", "memory", "soft_memory", "enforcement")
# With no PMI, each rank of an MPI program would think itself the only one, and give a wrong answer.
# A descriptor that is not open makes MPI_Init fail instead.
_NO_PMI: dict[str, str | None] = {"PMI_FD": "1023", "PMI_RANK": "0", "PMI_SIZE": "1"}


class _Job(Record):
    id: str
    attempt: int
    array_index: int | None
    umask: int | None


class _SharedPlan(spool.Document):
    """N.L.plan: what each node's keeper needs in order to start its share of the ranks."""

    nodes: int
    plan: Plan
    rules: JobSpec
    job: _Job


def spread(plan: Plan) -> Outcome:
    """Like `launch`, but over all the job's nodes."""
    with KeeperClient(plan.environ[SOCKET_VARIABLE]) as keeper:
        return _Spread(plan, keeper).run()


def lead(assignment: Assignment, environ: dict[str, str]) -> int:
    """A leader that runs the job's command once on each node."""
    context = Context(assignment)
    argv = tuple(map(context.fill, assignment.spec.steps[0].argv))
    try:
        os.chdir(context.path("."))
    except OSError as error:
        say(f"cannot enter {error.filename}: {error.strerror}")
        return OWN_ERROR
    plan = Plan(ranks=(RankSpec(argv=argv),) * assignment.spec.nodes, environ=environ)
    return spread(plan).as_leader()


class _Spread:
    def __init__(self, plan: Plan, keeper: KeeperClient) -> None:
        self._plan, self._keeper = plan, keeper
        opened = keeper.request(protocol.OpenLaunch())
        self._number, self._stop_signals = opened.launch, {*REQUESTS, opened.signal}
        self._stem = f"{plan.environ[SPREAD]}.{self._number}"
        self._count = min(int(plan.environ["SLURM_JOB_NUM_NODES"]), len(plan.ranks))
        self._parts = [RemoteJournal(f"{self._stem}.{node}.part") for node in range(self._count)]
        self._failure: tuple[RemoteJournal, ev.ReasonGiven] | None = None
        self._stopping = self._stopped = False

    def run(self) -> Outcome:
        self._write_plan()
        name_process("obit")  # the cascade knows a launcher by this name, and leaves srun alone
        heard = {*self._stop_signals, *MESSAGES, signal.SIGCHLD}
        before = signal.pthread_sigmask(signal.SIG_BLOCK, heard)
        # While it waits for them, no mask shows these as blocked, and the cascade would take it
        # for a process that dies of its signal. A handler always shows.
        for number in heard - {signal.SIGCHLD}:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        count = self._count
        argv = (
            *(real("srun"), f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"),
            *("--whole", "--overlap", "--mpi=none", "--input=0"),
            *("--kill-on-bad-exit=1", "--wait=0", "--export=ALL", "--job-name=obit"),
            *python_command(__name__, self._stem),
        )
        ignored = [number for number in heard if signal.getsignal(number) == signal.SIG_IGN]
        signals = Signals(blocked=mask_of(before), ignored=mask_of(ignored))
        env = {k: v for k, v in self._plan.environ.items() if k not in _PER_TASK}
        srun = spawn(SpawnPlan(argv=argv, env=env, signals=signals, group="ours"), {})
        while not (ended := os.waitid(os.P_PID, srun, os.WEXITED | os.WNOHANG)):
            info = signal.sigtimedwait(heard, _LOOK)
            if info and info.si_signo in self._stop_signals:
                self._stop(asked=True)
            elif info and info.si_signo != signal.SIGCHLD:
                self._request(protocol.Signal(signal=info.si_signo))
            self._read()
        status = Exit.of_child(ended.si_code, ended.si_status).status or 0
        deadline = time.monotonic() + (_LAST_LINES if status else _FILE_DELAY)
        while not self._read() and time.monotonic() < deadline:
            time.sleep(_LOOK)
        return self._outcome(status)

    def _write_plan(self) -> None:
        plan = self._plan
        job = self._keeper.request(protocol.Describe()).assignment
        own = {name: v for name in ("grace", "signal") if (v := getattr(plan, name)) is not None}
        environ = dict(plan.environ)
        environ.setdefault("MASTER_ADDR", _first_host(environ))
        # Ports that the kernel hands out by itself begin at 32768.
        environ.setdefault("MASTER_PORT", str(20000 + hash(self._stem) % 10000))
        document = _SharedPlan(
            format=spool.FORMAT,
            nodes=self._count,
            plan=plan.replace(environ=environ),
            rules=job.spec.only(*_PASSED_ON).replace(**own),
            job=_Job(id=job.id, attempt=job.attempt, array_index=job.array_index, umask=job.umask),
        )
        write_atomically(self._stem + ".plan", line(document))

    def _read(self) -> bool:
        """Take in the nodes' news, and stop them all after a failure. True if all have ended."""
        for part in self._parts:
            for reason in every(ev.ReasonGiven, part.read()):
                if reason.kind in _FAILURES and not self._failure and not self._stopping:
                    self._failure = part, reason
                    if self._plan.stop_on_failure or reason.kind is not Kind.RANK_FAILED:
                        self._stop(asked=False)
        return all(part.ended for part in self._parts)

    def _stop(self, asked: bool) -> None:
        """If the whole job is being stopped, the other nodes get that stop's grace and signal."""
        if not self._stopping:
            self._stopping, self._stopped = True, asked
            request = protocol.Stop(message="its launch is being stopped")
            with KeeperClient(self._plan.environ[SOCKET_VARIABLE]) as keeper:
                if stop := last(ev.StopBegan, keeper.events_so_far()):
                    request = request.replace(grace=stop.grace, signal=stop.signal)
            self._request(request)

    def _request(self, request: Request[Any]) -> None:
        spool.append(self._stem + ".requests", request.replace(seq=0))

    def _outcome(self, srun_status: int) -> Outcome:
        ranks = (event for part in self._parts for event in every(ev.RankChanged, part.events))
        exits = {event.rank: event.exit for event in ranks if event.exit}
        status = next((exit.status for _, exit in sorted(exits.items()) if exit.status), 0)
        outcome = Outcome(exits=exits, status=status, stopped=self._stopped)
        if self._failure:
            part, reason = self._failure
            kind = reason.kind if reason.kind is Kind.LAUNCH_FAILED else Kind.RANK_FAILED
            status = (last(ev.Verdict, part.events) or ev.Verdict()).exit.status or OWN_ERROR
            words = f"{reason.message}, on {host_of(part.events)}"
            self._keeper.request(
                protocol.FailLaunch(launch=self._number, reason=kind, message=words, status=status)
            )
            return outcome.replace(status=status, failure=words, reason=kind)
        if len(exits) < len(self._plan.ranks):
            trouble = f"srun ended with status {srun_status}, and not every rank is accounted for"
            return outcome.replace(status=status or OWN_ERROR, trouble=trouble)
        return outcome


def _first_host(environ: dict[str, str]) -> str:
    try:
        return call("scontrol", "show", "hostnames", environ["SLURM_JOB_NODELIST"]).split()[0]
    except Refused:  # the script runs on the first node
        return os.uname().nodename


def main() -> None:
    """Run one node's share. It exits 0 however the ranks end, or srun would kill the others."""
    exit_with(lambda: _keep_part(sys.argv[1], int(os.environ["SLURM_PROCID"])) and 0)


def _keep_part(stem: str, node: int) -> int:
    document = spool.await_document(_SharedPlan, stem + ".plan", _FILE_DELAY)
    whole, nodes = document.plan, document.nodes
    size = len(whole.ranks)
    first, beyond = (-(-size * number // nodes) for number in (node, node + 1))
    ranks = list(whole.ranks[first:beyond])
    if nodes > 1:
        ranks = [rank.replace(env={**rank.env, **_NO_PMI}) for rank in ranks]
    plan = whole.replace(ranks=ranks, first_rank=first, size=size, grace=None, signal=None)
    assignment = Assignment(
        spec=document.rules.over(command_job(["obit", "mpiexec"])),
        environ={**whole.environ, **slurms_variables()},
        **vars(document.job),
    )

    def leader(environ: dict[str, str]) -> int:
        return launch(plan.replace(environ=environ)).as_leader()

    return keep(assignment, f"{stem}.{node}.part", stem, leader=leader)
