"""The little of a keeper that must exist before a job does.

Loading the rest takes about as long as Python takes to start. A command that needs nothing set up
is therefore spawned first, and the keeper adopts it. Nothing is missed meanwhile: signals stay
pending, clients wait in the socket's backlog, and a status waits to be reaped.
"""

from __future__ import annotations

import _socket
import os
import time

from obit.keeper.context import Context
from obit.linux import procfs
from obit.linux.libc import become_subreaper, name_process
from obit.linux.oom import OomWatch
from obit.linux.signalfd import SHIELDED, SignalFd
from obit.linux.spawn import Heritage, LaunchError, spawn
from obit.model.record import Record
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from obit.keeper.assignment import Assignment
    from obit.linux.inherited import Signals
    from obit.linux.spawn import Group

_NEED_NO_SET_UP = {
    *("steps", "name", "grace", "signal", "scope", "hold_back", "leftovers", "to", "time", "warn"),
    *("retries", "retry_on", "retry_delay", "retry_backoff", "retry_raise"),
}
_GLANCE = 0.004


class HeadStart(Record):
    """A leader that was spawned before its job was made."""

    pid: int
    time: float
    clock: float
    oom_kills: int


def new_address() -> str:
    """Random, since it also marks the job's processes."""
    return f"@obit-{os.urandom(12).hex()}"


def can_have_head_start(assignment: Assignment) -> bool:
    return assignment.spec.__dict__.keys() <= _NEED_NO_SET_UP


class Outset:
    """Takes over the process's children and signals, so a process has one at most.

    `job_signals` is the signal state that jobs start with. With `on_terminal`, they stay in the
    keeper's process group, which is what makes the terminal treat them as it would without obit.
    """

    def __init__(
        self, job_signals: Signals, address: str, on_terminal: bool = False, front: int = 0
    ) -> None:
        become_subreaper()
        name_process("obit-keeper")
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, statuses would be thrown away
        signal.pthread_sigmask(signal.SIG_BLOCK, SHIELDED)
        self.job_signals, self.address = job_signals, address
        self.on_terminal, self.front = on_terminal, front
        self.step_group: Group = "ours" if on_terminal else "leads"
        self.job_group: Group = "joins" if front and not on_terminal else self.step_group
        self.signals = SignalFd(job_signals.listened_for())
        self.outer_memory = OomWatch()
        self.listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        self.listener.bind("\0" + address[1:])
        self.listener.listen(4096)
        self.head_start: HeadStart | None = None

    def spawn_ahead(self, assignment: Assignment) -> bool:
        """Returns whether the job has succeeded already and left nothing, so that all is over."""
        context, limit, now = Context(assignment), assignment.spec.time, time.time()
        env = context.environment(self.address, limit and now + limit)
        heritage = Heritage(env=env, signals=self.job_signals, group=self.job_group)
        clock, oom_kills = time.monotonic(), self.outer_memory.kills()
        try:
            pid = spawn(context.launch(assignment.spec.steps[0], {}), {}, heritage)
        except LaunchError:  # the job will try again, and tell of it
            return False
        self.head_start = HeadStart(pid=pid, time=now, clock=clock, oom_kills=oom_kills)
        if assignment.leader:  # it cannot succeed without its keeper
            return False
        self.signals.wait(_GLANCE)
        ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None or (ended.si_code, ended.si_status) != (os.CLD_EXITED, 0):
            return False
        if signal.sigpending() - {signal.SIGCHLD} or procfs.children(os.getpid()) != [pid]:
            return False
        os.waitpid(pid, 0)
        return True
