"""Files that others see whole or not at all."""

import errno
import os
import stat
import time

_READER_PATIENCE = 3.0


def _is_stream(path: str) -> bool:
    """A name such as /dev/stdout, which must be written to and never replaced."""
    if path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    return os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode)


def _beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".obit-{os.urandom(6).hex()}.tmp")


def check_writable(path: str) -> bool:
    """Raises OSError if `write_atomically` would fail. Returns whether it can be done twice."""
    if _is_stream(path):
        if not stat.S_ISFIFO(os.stat(path).st_mode):
            os.close(os.open(path, os.O_WRONLY | os.O_NOCTTY))
        return False
    target = os.path.realpath(path)
    if os.path.exists(target) or path.endswith("/"):
        os.close(os.open(path, os.O_WRONLY))
    probe = _beside(target)
    fd = os.open(probe, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    os.close(fd)
    os.unlink(probe)
    return True


def _open_stream(path: str, flags: int) -> int:
    """A plain open of a named pipe would wait for a reader for ever, deaf to blocked signals."""
    deadline = time.monotonic() + _READER_PATIENCE
    while True:
        try:
            fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            if error.errno != errno.ENXIO or not stat.S_ISFIFO(os.stat(path).st_mode):
                raise
            if time.monotonic() > deadline:
                raise OSError(errno.EPIPE, "nothing is reading it") from None
            time.sleep(0.02)
        else:
            os.set_blocking(fd, True)
            return fd


def write_atomically(path: str, data: bytes) -> None:
    if _is_stream(path):
        with open(path, "ab", opener=_open_stream) as stream:
            stream.write(data)
        return
    target = os.path.realpath(path)
    draft = _beside(target)
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError:
        if os.path.exists(draft):
            os.unlink(draft)
        raise
