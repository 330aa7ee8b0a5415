"""Leading the session of a terminal. See credentials(7) and ioctl_tty(2)."""

import fcntl
import os
import termios

from obit.linux.spawn import fork


def lead(terminal: int) -> None:
    """Start a session on the terminal, with this process's group in its foreground."""
    os.setsid()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)


def spare_foreground() -> None:
    """Before a session's leader exits, which is a SIGHUP for its terminal's foreground group.

    A child that has ended already is made that group.
    """
    terminal = os.open("/dev/tty", os.O_RDWR)
    if (pid := fork()) == 0:
        os._exit(0)
    os.setpgid(pid, pid)
    os.tcsetpgrp(terminal, pid)
