"""Puts the user's terminal back as it was, for a job that was given no chance to."""

from __future__ import annotations

import os
import termios

from obit.linux import pipes, procfs
from obit.model.reasons import State
from obit.model.report import Report


class TerminalState:
    """The modes and foreground group of the controlling terminal when the job began.

    It keeps nothing if there is no such terminal, or if obit began in the background.
    """

    def __init__(self) -> None:
        self._fd: int | None = None
        try:
            fd = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        except OSError:  # there is none
            return
        try:
            if os.tcgetpgrp(fd) == os.getpgrp():
                self._modes, self._fd = termios.tcgetattr(fd), fd
        except (OSError, termios.error):  # it has hung up
            pass
        if self._fd is None:
            os.close(fd)

    def restore_after(self, report: Report) -> None:
        """A job that ended by itself may have meant to change the terminal, as `stty` does."""
        by_itself = report.state in (State.SUCCEEDED, State.FAILED) and not report.exit.signal
        if self._fd is None or (by_itself and not report.leftovers):
            return
        try:
            group = os.tcgetpgrp(self._fd)
            # A live group is the shell's or another job's: obit has been put in the background.
            if group != os.getpgrp() and not _members(group):
                os.tcsetpgrp(self._fd, group := os.getpgrp())
            changed = group == os.getpgrp() and termios.tcgetattr(self._fd) != self._modes
            if changed and not _shared_with_a_pager():
                termios.tcsetattr(self._fd, termios.TCSANOW, self._modes)
        except (OSError, termios.error):  # it has hung up
            pass


def _members(group: int) -> list[int]:
    everyone = filter(None, map(procfs.read, procfs.all_pids()))
    return [process.pid for process in everyone if process.pgid == group and process.alive]


def _shared_with_a_pager() -> bool:
    """Whether another program of our pipeline has opened the terminal, and so has set its modes."""
    ours = {os.getpid(), *procfs.ancestors(os.getpid())}
    return any(
        link.startswith(("/dev/tty", "/dev/pts/"))
        for pid in set(_members(os.getpgrp())) - ours
        for link in pipes.held_by(pid, beyond=2)
    )
