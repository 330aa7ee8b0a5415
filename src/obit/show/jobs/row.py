"""What the queue says of a job, as typed data."""

from obit.model.reasons import Kind, State
from obit.model.record import Record
from obit.model.status import Exit

LIVE = (State.RUNNING, State.STOPPING)


class JobRow(Record):
    """The fields of a row of `Client.rows` that are shown: of a job, a task or a whole array."""

    id: str
    name: str
    state: State
    reason: Kind | None = None
    attempt: int = 1
    exit: Exit = Exit()
    index: int | None = None
    item: str | None = None
    queue: str = "default"
    time: float | None = None  # its limit
    wall: float | None = None
    waiting: str | None = None
    tasks: dict[str, int] = {}  # by state, if the row is a whole array


class RowPage(Record):
    """The answer of `Client.page`."""

    rows: tuple[JobRow, ...]
    cursor: object = None  # asks for the next page, if there is one
    notes: tuple[str, ...] = ()
