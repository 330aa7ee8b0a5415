"""Damage to the queue's files: how it is named, and what is kept outside the database to notice it.

`last-commit` counts the database's commits and holds the highest id that was given out. It is
written after each commit, so a database that counts fewer has lost some. `damage.log` tells of
damage that the queue has got over by itself, until `obit doctor --repair` clears it.
"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from obit.model.errors import ObitError
from obit.queue.home import Home

# The dialect of a spec that stands in for one that was destroyed. Such a job is never started.
STAND_IN = "damaged"
CONTENT_FILES = ("", "-wal", "-journal")  # what SQLite adds to the database's name
DATABASE_FILES = (*CONTENT_FILES, "-shm")
# What reading a stored document raises if its text is garbled.
GARBLED = (ValueError, LookupError, TypeError, AttributeError)
_MOST_NOTES = 5


class Damaged(ObitError):
    def __init__(self, path: str, cause: object) -> None:
        super().__init__(
            f"the queue's database {path} is damaged ({cause!s:.100}); obit doctor --repair saves"
            " what can be read"
        )


class LastCommit(NamedTuple):
    commits: int
    highest_id: int

    @classmethod
    def read(cls, home: Home) -> Self:
        """If the file is missing, the logs' names give the highest id."""
        try:
            return cls(*map(int, Path(home.last_commit).read_bytes().split()))
        except (OSError, ValueError, TypeError):  # an older obit kept none, or it is damaged too
            names = (path.name.removesuffix(".log") for path in Path(home.logs).glob("*"))
            numbers = (int(name) for name in names if name.isdecimal() and len(name) < 18)
            return cls(0, max(numbers, default=0))

    def write(self, home: Home) -> None:
        """Written in place at one size, which a full disk allows. A failure does no harm."""
        with suppress(OSError):
            fd = os.open(home.last_commit, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(fd, b"%19d %19d\n" % self)
            finally:
                os.close(fd)


def keep_database(home: Home) -> str | None:
    """Copy the database and its write-ahead log aside. Returns the copy's path, if there is one."""
    kept = stem = f"{home.database}.damaged-{time.strftime('%Y%m%d-%H%M%S')}"
    while any(os.path.lexists(kept + end) for end in DATABASE_FILES):
        kept = f"{stem}-{os.urandom(2).hex()}"
    ends = [end for end in CONTENT_FILES if size_of(home.database + end)]
    for end in ends:
        shutil.copy(home.database + end, kept + end)
    return kept + ends[0] if ends else None


def size_of(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def note(home: Home, words: str) -> None:
    with suppress(OSError), open(home.damage_log, "ab") as file:  # the disk may be full
        file.write(os.fsencode(words) + b"\n")


def notes(home: Home) -> list[str]:
    try:
        lines = list(dict.fromkeys(os.fsdecode(Path(home.damage_log).read_bytes()).splitlines()))
    except OSError:  # there has been none
        return []
    return [f"{line}; obit doctor --repair clears this note" for line in lines[-_MOST_NOTES:]]
