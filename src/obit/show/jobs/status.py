"""What the daemon says of the whole queue, as typed data."""

from obit.model.record import Record


class Amounts(Record):
    cpus: float
    memory: int
    gpus: float


class QueueStatus(Record):
    """The fields of `Client.status` that are shown."""

    version: str
    tasks: dict[str, int]  # those that have not ended, by state
    capacity: Amounts
    reserved: Amounts
    paused: bool
    paused_queues: tuple[str, ...]
    queues: tuple[str, ...]
    problems: tuple[str, ...]
