"""Sends a stop signal to the tasks of one srun. keeper/stop/srun.py starts it, and says why."""

from __future__ import annotations

import os
import re
import signal
import sys

from obit.engines.slurm.commands import Refused, call
from obit.linux import pidfd, procfs


def main() -> None:
    pid, start, number = map(int, sys.argv[1:])
    block = os.fsdecode(procfs.contents(procfs.folder(pid) + "/environ"))
    os.environ.update(
        entry.partition("=")[::2] for entry in block.split("\0") if entry.find("=") > 0
    )
    try:
        if procfs.is_running(pid, start) and (step := _step_of(pid)):
            call("scancel", f"--signal={number}", step)
            pidfd.send(pid, start, signal.SIGCONT)
            return
    except Refused as error:
        print(f"obit: the tasks of srun (pid {pid}) were not signalled: {error}", file=sys.stderr)
        return
    pidfd.send(pid, start, number, signal.SIGCONT)  # it is still waiting for its step


def _step_of(pid: int) -> str | None:
    """A step's name comes before its srun, and is the user's text, so the last match counts."""
    job = [os.environ["SLURM_JOB_ID"]] if "SLURM_JOB_ID" in os.environ else []
    here = (os.uname().nodename.partition(".")[0], str(pid))
    for line in call("scontrol", "--oneliner", "show", "step", *job).splitlines():
        step = re.match(rf"StepId=([0-9_+]+\.[0-9]+) UserId={os.getuid()} ", line)
        sruns = re.findall(r" SrunHost:Pid=([^\s:.]+)\S*:([0-9]+)", line)
        if step and sruns and sruns[-1] == here:
            return step[1]
    return None
