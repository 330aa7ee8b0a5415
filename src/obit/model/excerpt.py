"""The part of a job's output in which a cause is sought."""

from obit.model.record import Record

TAIL = 256 << 10  # bytes that are worth reading from the end of a log
HEAD = 16 << 10  # and from before that
BYTES = "latin-1"  # the encoding in which any bytes are text, one character each

# Every line in which a shell says that a command of its own has ended badly has one of these.
# Without one, the output of a job that exited 0 is not worth reading.
SHELL_NOTICES = (
    *("Segmentation fault", "Aborted", "Killed", "Bus error", "Illegal instruction"),
    *("Floating point exception", "Arithmetic exception", "Trace/breakpoint trap"),
    *("Bad system call", " limit exceeded", "not found", "bad interpreter"),
)


class Excerpt(Record):
    """Of one stream, or of several that were written to one file. Its text is in BYTES."""

    source: str = ""  # tells the streams of one step apart
    tail: str
    start: int = 0  # how many bytes came before the tail
    # Some of those: the stream's first, or better, its last when a process ended badly.
    head: str = ""
    step: str | None = None  # if all of it is one step's
    rank: int | None = None
