"""The messages between a keeper and its output helper, on the helper's descriptor 3.

A keeper of an earlier release may start this release's helper, so no field may be renamed.
"""

from obit.model.excerpt import Excerpt
from obit.model.record import Record, Tagged


class Message(Tagged, key="op"):
    pass


class Route(Message, tag="relay"):
    """To the helper, with a descriptor to copy from."""

    console: int | None = None  # 1 or 2: the helper's own standard output or error
    prefix: str | None = None  # before each line on the console, but not in the file
    file: str | None = None  # streams may share one
    append: bool = False  # otherwise the first stream to name the file empties it
    rotate_size: int | None = None
    rotate_backups: int = 0
    max_size: int | None = None  # --max-log, for a file that is not rotated
    tail: tuple[str, str, int] | None = None  # keep its end: its step, its name, and how many bytes


class AskIdle(Message, tag="idle"):
    """To the helper, which answers with Idle."""

    seq: int


class Idle(Record):
    seq: int
    idle: float  # for how many seconds no stream has given a byte


class AskExcerpts(Message, tag="ask-excerpts"):
    """To the helper, which answers with Excerpts: see `Tails.excerpts`."""

    steps: tuple[str, ...]
    catch_up: bool = True  # read first what is waiting in the streams


class Excerpts(Message, tag="excerpts"):
    excerpts: tuple[Excerpt, ...]


class Trouble(Message, tag="note"):
    """To the keeper, about output that was lost."""

    message: str
    path: str | None = None  # if it is about a file, with the system's words for the error
    error: str | None = None


class Shortened(Message, tag="shortened"):
    """To the keeper, when a file that `Route.max_size` has cut is closed."""

    path: str
    dropped: int
