"""Jobs that have completed, and that `leave_in_queue` keeps in condor_q until condor_rm.

Each has an empty file in the queue's folder, which saves reading every ended job's spec.
"""

import os
from contextlib import suppress

from obit.queue.home import Home


def _folder() -> str:
    return os.path.join(Home().path, "left-in-queue")


def leave(id: str) -> None:
    os.makedirs(_folder(), exist_ok=True)
    with open(os.path.join(_folder(), id), "w"):
        pass


def ids() -> list[str]:
    try:
        return os.listdir(_folder())
    except FileNotFoundError:  # no job has ever been left
        return []


def remove(id: str) -> None:
    with suppress(FileNotFoundError):  # another command has done it
        os.unlink(os.path.join(_folder(), id))
