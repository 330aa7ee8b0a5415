"""The files by which the daemon tells a job's companion what befalls it outside its attempts.

Each is `OBIT_HOME/notices/MODULE/N.json`. See dispatch/companions.py.
"""

from obit.model.events import Event
from obit.model.reasons import Kind, State
from obit.model.record import Record
from obit.model.spec import JobSpec


class Notice(Record):
    """A task has changed its state."""

    id: str
    old: State | None  # None for a task that has just been submitted
    new: State
    attempt: int
    reason: Kind | None = None
    message: str | None = None
    sequel: Event | None = None  # the event that chose what follows the attempt that has ended
    time: float
    submitted: float
    folder: str  # the submitter's, as is the next
    umask: int
    spec: JobSpec


class NoticeFile(Record):
    v: int
    notices: tuple[Notice, ...]
