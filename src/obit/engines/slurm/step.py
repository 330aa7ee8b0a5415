"""The courier that takes a stop to the step of one srun. keeper/stop/srun.py starts it.

    PID START SIGNAL [RULES]

With `proctrack/cgroup`, Slurm signals only each task's first process. So given the stop's rules,
the courier has `step_cascade` run on each of the step's nodes, and lives until the step's grace is
over. Unless every node answers that it can do that, none does, and Slurm is asked to signal.
"""

from __future__ import annotations

import os
import re
import signal
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from obit.engines.slurm.commands import Refused, call, start
from obit.linux import pidfd, procfs
from obit.linux.spawn import python_command
from obit.linux.streams import say
from obit.model.process import Identity
from obit.wire.codec import loads
from obit.wire.lines import LineReader
from obit.wire.loop import Loop

# What a node says, as {"step": WORD}: one of the first three, and the last when it has come true.
FOUND, ENDED, UNPROVEN, SAVED = "found", "ended", "unproven", "saved"

_PATIENCE = 8.0  # for the nodes' answers. That leaves scancel some of the 10 s that a keeper waits.
_LOOK = 0.02


class _Step(NamedTuple):
    job: str  # for a task of an array, ARRAY_INDEX
    number: str
    nodes: str


def main() -> None:
    pid, born, number = map(int, sys.argv[1:4])
    rules = sys.argv[4] if sys.argv[4:] else None
    block = os.fsdecode(procfs.contents(procfs.folder(pid) + "/environ"))
    os.environ.update(
        entry.partition("=")[::2] for entry in block.split("\0") if entry.find("=") > 0
    )
    try:
        _Courier((pid, born)).deliver(number, rules)
    except Refused as error:
        say(f"the tasks of srun (pid {pid}) were not signalled: {error}")


class _Courier:
    def __init__(self, srun: Identity) -> None:
        self._srun, self._loop, self._began = srun, Loop(), monotonic()
        self._nodes: _Nodes | None = None
        self._tick()

    def deliver(self, number: int, rules: str | None) -> None:
        step = _step_of(self._srun[0]) if procfs.is_running(*self._srun) else None
        if step is None:  # it is still waiting for one
            pidfd.send(*self._srun, number, signal.SIGCONT)
            return
        if (srun := procfs.read(self._srun[0])) and srun.state == "T":
            pidfd.send(*self._srun, signal.SIGCONT)
        if not (rules and self._begin_cascade(step, rules)):
            call("scancel", f"--signal={number}", f"{step.job}.{step.number}")
        if rules:
            self._wait(monotonic() + loads(rules)["grace"], self._all_has_ended)

    def _begin_cascade(self, step: _Step, rules: str) -> bool:
        try:
            self._nodes = nodes = _Nodes(self._loop, step, rules)
        except Refused:
            return False
        self._wait(self._began + _PATIENCE, nodes.have_answered)
        return nodes.begin()

    def _all_has_ended(self) -> bool:
        return not procfs.is_running(*self._srun) and not (self._nodes and self._nodes.running)

    def _wait(self, deadline: float, enough: Callable[[], bool]) -> None:
        self._loop.run_until(lambda: enough() or monotonic() >= deadline)

    def _tick(self) -> None:
        self._loop.call_later(_LOOK, self._tick)


class _Nodes:
    """A step of obit's own beside the job's, with one `step_cascade` on each node.

    A line on their input tells them to begin. Its end tells them that every node has saved.
    """

    def __init__(self, loop: Loop, step: _Step, rules: str) -> None:
        job = step.job
        if not job.isdigit():  # srun takes only a job's own number before Slurm 23.02
            job = call("squeue", "--noheader", f"--jobs={job}", "--format=%A").strip()
        self._count = _count_nodes(step.nodes)
        self._srun = start(
            *("srun", f"--jobid={job}", f"--nodelist={step.nodes}", f"--nodes={self._count}"),
            *(f"--ntasks={self._count}", "--ntasks-per-node=1", "--cpus-per-task=1", "--overlap"),
            *("--gres=none", "--mpi=none", "--cpu-bind=none", "--chdir=/", "--export=ALL"),
            *("--kill-on-bad-exit=0", "--wait=0", "--job-name=obit-stop"),
            *python_command("obit.engines.slurm.step_cascade", step.number, rules),
        )
        assert self._srun.stdin and self._srun.stdout
        self._input, self._output = self._srun.stdin, self._srun.stdout.fileno()
        self._loop, self._lines, self._said = loop, LineReader(), Counter[object]()
        self.running = True
        loop.add_reader(self._output, self._read)

    def have_answered(self) -> bool:
        return not self.running or bool(self._said[UNPROVEN]) or self._all_can()

    def begin(self) -> bool:
        """False if no node has sent a signal, or ever will."""
        if self._all_can() and self._said[FOUND] and self.running:
            with suppress(BrokenPipeError):
                self._input.write(b"\n")
                return True
        self._input.close()
        # One that still waits for its step would keep the job from ending.
        if not self.have_answered() and (srun := procfs.read(self._srun.pid)):
            pidfd.send(*srun.identity, signal.SIGKILL)
        return False

    def _all_can(self) -> bool:
        return self._said[FOUND] + self._said[ENDED] == self._count

    def _read(self) -> None:
        data = os.read(self._output, 1 << 16)
        # A site's TaskProlog may print lines too.
        self._said.update(str(line.get("step")) for line in self._lines.feed(data) if line)
        if not data:
            self.running = False
            self._loop.remove_reader(self._output)
        if self._said[SAVED] == self._count:
            self._input.close()


def _count_nodes(nodes: str) -> int:
    if "[" not in nodes:
        return nodes.count(",") + 1
    return len(call("scontrol", "show", "hostnames", nodes).split())


def _step_of(pid: int) -> _Step | None:
    """A step's name is the user's text. It comes after its nodes, and before its srun."""
    job = [os.environ["SLURM_JOB_ID"]] if "SLURM_JOB_ID" in os.environ else []
    here = (os.uname().nodename.partition(".")[0], str(pid))
    for line in call("scontrol", "--oneliner", "show", "step", *job).splitlines():
        step = re.match(
            rf"StepId=([0-9_+]+)\.([0-9]+) UserId={os.getuid()} .*? NodeList=(\S*)", line
        )
        sruns = re.findall(r" SrunHost:Pid=([^\s:.]+)\S*:([0-9]+)", line)
        if step and sruns and sruns[-1] == here:
            return _Step(*step.groups())
    return None
