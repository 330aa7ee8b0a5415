"""Names a few processes in a sentence."""

from collections.abc import Sequence
from typing import Protocol


class Named(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def command(self) -> str: ...


def name_processes(processes: Sequence[Named], count: int = 0) -> str:
    """Such as "a (pid 1), b (pid 2) and 7 others". `count` is the total, if the list is a part."""
    names = [f"{process.command} (pid {process.pid})" for process in processes[:3]]
    if (others := max(count, len(processes)) - 2) > 1:
        names[2:] = [f"{others} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
