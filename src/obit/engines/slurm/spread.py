"""`obit mpiexec` in a job of several nodes: srun starts a keeper on each, with its share of ranks.

Each keeper's journal is a part of the job's, which the engine puts together. Stops and signals go
to them through the shared folder, so srun is never signalled. Running jobs name this module.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time

from obit.engines.slurm import spool
from obit.engines.slurm.commands import Refused, call, real
from obit.engines.slurm.node_runner import exit_with, keep, slurms_variables
from obit.engines.slurm.spool import Data, Tail
from obit.keeper.client import KeeperClient
from obit.keeper.context import MARKER, Context
from obit.launcher.launch import launch
from obit.launcher.plan import Outcome, Plan, RankSpec
from obit.linux.files import write_atomically
from obit.linux.inherited import MESSAGES, REQUESTS
from obit.linux.libc import name_process
from obit.linux.spawn import python_command
from obit.linux.streams import say
from obit.model.assignment import Assignment
from obit.model.errors import OWN_ERROR
from obit.model.reasons import Kind
from obit.model.spec import JobSpec, command_job
from obit.model.status import Exit
from obit.wire.codec import dumps

SPREAD = "OBIT_SPREAD"  # in a job of several nodes, the stem of its files

_LOOK = 0.2
_FILE_DELAY = 60.0
_LAST_LINES = 3.0
_PASSED_ON = ("grace", "signal", "scope", "hold_back", "memory", "soft_memory", "enforcement")
# With no PMI, each rank of an MPI program would think itself the only one, and give a wrong answer.
# A descriptor that is not open makes MPI_Init fail instead.
_NO_PMI: dict[str, str | None] = {"PMI_FD": "1023", "PMI_RANK": "0", "PMI_SIZE": "1"}


def spread(plan: Plan) -> Outcome:
    """Like `launch`."""
    with KeeperClient(plan.environ[MARKER]) as keeper:
        return _Spread(plan, keeper).run()


def lead(assignment: Assignment, environ: dict[str, str]) -> int:
    """A leader that runs the job's command once on each node."""
    context = Context(assignment)
    argv = list(map(context.fill, assignment.spec.steps[0].argv))
    try:
        os.chdir(context.path("."))
    except OSError as error:
        say(f"cannot enter {error.filename}: {error.strerror}")
        return OWN_ERROR
    plan = Plan(ranks=[RankSpec(argv=argv)] * assignment.spec.nodes, environ=environ)
    return spread(plan).as_leader()


class _Spread:
    def __init__(self, plan: Plan, keeper: KeeperClient) -> None:
        self._plan, self._keeper = plan, keeper
        opened = keeper.request("launch")
        self._number, self._stop_signals = opened["launch"], {*REQUESTS, opened["signal"]}
        self._stem = f"{plan.environ[SPREAD]}.{self._number}"
        self._count = min(int(plan.environ["SLURM_JOB_NUM_NODES"]), len(plan.ranks))
        self._parts = [Tail(f"{self._stem}.{node}.part") for node in range(self._count)]
        self._failure: tuple[Tail, Data] | None = None
        self._stopping = self._stopped = False

    def run(self) -> Outcome:
        self._write_plan()
        name_process("obit")  # by which the cascade knows to leave srun to it
        heard = {*self._stop_signals, *MESSAGES, signal.SIGCHLD}
        before = signal.pthread_sigmask(signal.SIG_BLOCK, heard)
        # While it waits for them, no mask shows these as blocked, and the cascade would take it
        # for a process that dies of its signal. A handler always shows.
        for number in heard - {signal.SIGCHLD}:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        count = self._count
        srun = subprocess.Popen(
            [
                *(real("srun"), f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"),
                *("--whole", "--overlap", "--mpi=none", "--input=0"),
                *("--kill-on-bad-exit=1", "--wait=0", "--export=ALL", "--job-name=obit"),
                *python_command(__name__, self._stem),
            ],
            env=self._plan.environ,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before),
        )
        while srun.poll() is None:
            info = signal.sigtimedwait(heard, _LOOK)
            if info and info.si_signo in self._stop_signals:
                self._stop(asked=True)
            elif info and info.si_signo != signal.SIGCHLD:
                self._request(op="signal", signal=info.si_signo)
            self._read()
        deadline = time.monotonic() + (_LAST_LINES if srun.returncode else _FILE_DELAY)
        while not self._read() and time.monotonic() < deadline:
            time.sleep(_LOOK)
        return self._outcome(srun.returncode)

    def _write_plan(self) -> None:
        plan = self._plan
        job = self._keeper.request("describe")["assignment"]
        rules = {name: value for name, value in job["spec"].items() if name in _PASSED_ON}
        rules |= {k: v for k in ("grace", "signal") if (v := getattr(plan, k)) is not None}
        environ = dict(plan.environ)
        environ.setdefault("MASTER_ADDR", _first_host(environ))
        # Ports that the kernel hands out by itself begin at 32768.
        environ.setdefault("MASTER_PORT", str(20000 + hash(self._stem) % 10000))
        document = {
            "format": spool.FORMAT,
            "nodes": self._count,
            "plan": plan.replace(environ=environ, ranks=list(plan.ranks)),
            "rules": rules,
            "job": {name: job[name] for name in ("id", "attempt", "array_index", "umask")},
        }
        write_atomically(self._stem + ".plan", dumps(document).encode())

    def _read(self) -> bool:
        """Returns whether every journal has ended."""
        for part in self._parts:
            for event in part.read():
                failed = event.get("kind") in (Kind.RANK_FAILED, Kind.LAUNCH_FAILED)
                lost = event.get("kind") == Kind.SUPERVISOR_LOST
                if (failed or lost) and not self._failure and not self._stopping:
                    self._failure = part, event
                    if self._plan.stop_on_failure or event["kind"] != Kind.RANK_FAILED:
                        self._stop(asked=False)
        return all(part.ended for part in self._parts)

    def _stop(self, asked: bool) -> None:
        """Within a stop of the job, the others have that stop's grace and signal."""
        if not self._stopping:
            self._stopping, self._stopped = True, asked
            with KeeperClient(self._plan.environ[MARKER]) as keeper:
                keeper.request("watch")
                stops = [event for event in keeper.pending() if event.get("event") == "stop"]
            rules = {name: stop[name] for stop in stops[-1:] for name in ("grace", "signal")}
            self._request(op="stop", message="its launch is being stopped", **rules)

    def _request(self, **request: object) -> None:
        spool.append(self._stem + ".requests", {"seq": 0, **request})

    def _outcome(self, srun_status: int) -> Outcome:
        ranks = (event for part in self._parts for event in part.lines if event["event"] == "rank")
        exits = {event["rank"]: Exit(**event["exit"]) for event in ranks if "exit" in event}
        status = next((exit.status for _, exit in sorted(exits.items()) if exit.status), 0)
        outcome = Outcome(exits=exits, status=status, stopped=self._stopped)
        if self._failure:
            part, event = self._failure
            kind = Kind.LAUNCH_FAILED if event["kind"] == Kind.LAUNCH_FAILED else Kind.RANK_FAILED
            status = Exit(**(part.find("verdict") or {}).get("exit", {})).status or OWN_ERROR
            words = f"{event['message']}, on {part.lines[0]['host']}"
            failure = {"launch": self._number, "reason": kind, "message": words, "status": status}
            self._keeper.request("fail_launch", [], **failure)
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
    """One node's part. Any status but 0 has srun kill the others, so it is for a keeper's death."""
    exit_with(lambda: _keep_part(sys.argv[1], int(os.environ["SLURM_PROCID"])) and 0)


def _keep_part(stem: str, node: int) -> int:
    document = spool.await_document(stem + ".plan", _FILE_DELAY)
    whole, nodes = Plan(**document["plan"]), document["nodes"]
    size = len(whole.ranks)
    first, beyond = (-(-size * number // nodes) for number in (node, node + 1))
    ranks = [RankSpec(**data) for data in document["plan"]["ranks"][first:beyond]]
    if nodes > 1:
        ranks = [rank.replace(env={**rank.env, **_NO_PMI}) for rank in ranks]
    plan = whole.replace(ranks=ranks, first_rank=first, size=size, grace=None, signal=None)
    assignment = Assignment(
        spec=JobSpec.from_data(document["rules"]).over(command_job(["obit", "mpiexec"])),
        environ={**whole.environ, **slurms_variables()},
        leader=lambda environ: launch(plan.replace(environ=environ)).as_leader(),
        **document["job"],
    )
    return keep(assignment, f"{stem}.{node}.part", stem)
