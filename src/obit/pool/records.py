"""What the arbiter keeps on disk: its leases, and its users' recent use and reservations."""

import logging
import os
from contextlib import suppress
from typing import TypeVar

from obit.linux.files import write_atomically
from obit.model.errors import BadInput
from obit.model.record import Record
from obit.pool.protocol import Hold, Reservation
from obit.wire import codec

R = TypeVar("R", bound=Record)

log = logging.getLogger(__name__)


class MemberRecord(Record):
    uid: int
    queue: str
    holds: tuple[Hold, ...]


class Leases(Record):
    """Written before each grant is sent, and not synced, since it need not outlive the boot."""

    boot: str
    members: tuple[MemberRecord, ...]


class History(Record):
    at: float = 0.0
    recent: dict[str, dict[str, float]] = {}  # by uid, and then by resource
    reservations: tuple[Reservation, ...] = ()
    last_reservation: int = 0


class Records:
    """The leases lie beside the socket. So does the history, unless it is given a folder."""

    def __init__(self, socket: str, folder: str | None) -> None:
        self._leases = socket + ".leases"
        self._history = f"{folder}/history" if folder else socket + ".history"

    def leases(self) -> Leases | None:
        return _read(self._leases, Leases)

    def history(self) -> History:
        return _read(self._history, History) or History()

    def save_leases(self, boot: str, members: list[tuple[int, str, list[Hold]]]) -> None:
        """Raises OSError. The fields were checked as they came, so they are not checked again."""
        listed = [{"uid": uid, "queue": queue, "holds": holds} for uid, queue, holds in members]
        draft = self._leases + ".new"
        with suppress(FileNotFoundError):
            os.unlink(draft)
        with open(draft, "xb") as file:
            file.write(codec.line({"boot": boot, "members": listed}))
        os.replace(draft, self._leases)

    def save_history(self, history: History) -> None:
        """Raises OSError."""
        write_atomically(self._history, codec.line(history))


def _read(path: str, kind: type[R]) -> R | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if os.fstat(file.fileno()).st_uid != os.geteuid():
                raise BadInput(f"{path} is another user's; give the socket a folder of its own")
            return kind.from_data(codec.loads(file.read()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError) as error:
        log.warning("%s cannot be read, and is passed over: %s", path, error)
        return None
