"""The standard streams, which may be closed, full, or a pipe that nobody reads."""

import os
import select

from obit.model.text import printable

_PATIENCE = 2.0


def say(*lines: str, patience: float = _PATIENCE) -> None:
    """Write obit's own words to standard error. They are dropped rather than waited for."""
    data = "".join(f"obit: {printable(line)}\n" for line in lines).encode()
    writable = select.poll()
    writable.register(2, select.POLLOUT)
    try:
        # A pipe that polls as writable takes PIPE_BUF bytes without blocking.
        while data and writable.poll(patience * 1000):
            data = data[os.write(2, data[: select.PIPE_BUF]) :]
    except OSError:  # closed, or on a full disk
        pass


def reserve_standard_descriptors() -> None:
    """Keep obit's own files off 0, 1 and 2. Those that were closed stay closed for the job."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)
