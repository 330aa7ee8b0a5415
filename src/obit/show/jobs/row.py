"""What the queue says of a job, as typed data."""

from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from obit.model.cause import Cause
from obit.model.reasons import Kind, State
from obit.model.record import Record
from obit.model.status import Exit
from obit.model.units import format_duration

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
    command: tuple[str, ...] = ()
    gpus: float = 0
    place: int | None = None
    latest_start: float | None = None
    queue: str = "default"
    time: float | None = None  # its limit
    wall: float | None = None
    waiting: str | None = None
    devices: tuple[int, ...] = ()  # its GPUs
    idle: tuple[float, ...] = ()  # for how many seconds it has left each of those unused
    tasks: dict[str, int] = {}  # by state, if the row is a whole array
    causes: dict[str, int] = {}  # of its tasks, likewise
    cause: Cause | None = None


class JobDetails(JobRow):
    """The answer of `Client.describe`, which is always about one task."""

    logs: tuple[str, ...] = ()  # the files for its streams, whether or not they exist
    log_dir: str | None = None
    notes: tuple[str, ...] = ()


class RowPage(Record):
    """The answer of `Client.page`."""

    rows: tuple[JobRow, ...]
    cursor: object = None  # asks for the next page, if there is one
    notes: tuple[str, ...] = ()


class LatestLine(NamedTuple):
    """What a running job wrote last."""

    text: str
    age: float  # seconds

    @property
    def ago(self) -> str:
        return f"{format_duration(int(self.age))} ago"

    def within(self, width: int) -> str:
        """The text in so many cells. It loses its middle, since a bar has figures at both ends."""
        if cell_len(self.text) <= width:
            return self.text
        end = set_cell_size(self.text[::-1], (width - 3) // 2)[::-1]
        return set_cell_size(self.text, width - 3 - cell_len(end)) + "..." + end
