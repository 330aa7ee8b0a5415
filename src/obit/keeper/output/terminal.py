"""Pseudo-terminals for a job's output."""

import os
import termios

DEFAULT_SIZE = (24, 80)
TERM = "xterm-256color"


def open_terminal(like: int | None, window: tuple[int, int] | None) -> tuple[int, int]:
    """A master and its slave, with the window size of the terminal `like`, or else `window`.

    A newline stays one byte, so a log has what the job wrote.
    """
    master, slave = os.openpty()
    modes = termios.tcgetattr(slave)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    termios.tcsetwinsize(
        slave, (window or DEFAULT_SIZE) if like is None else termios.tcgetwinsize(like)
    )
    return master, slave
