"""Opens a file for a job's input or output."""

import os


def open_file(path: str, flags: int) -> int:
    """O_CREAT makes its folder too. A FIFO with nobody at its other end is not waited for.

    The descriptor does not block. Raises OSError.
    """
    flags |= os.O_NONBLOCK | os.O_NOCTTY
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        if not flags & os.O_CREAT:
            raise
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return os.open(path, flags, 0o666)
