"""How a process ended, and what it used."""

import os
from typing import Self

from obit.model.reasons import Kind
from obit.model.record import Record
from obit.model.signals import signal_name, signal_number


class Exit(Record):
    """A wait status. Both `code` and `signal` are None where there is none, or it is unknown."""

    code: int | None = None
    signal: str | None = None
    core: bool = False

    @classmethod
    def of_child(cls, how: int, status: int) -> Self:
        """From the `si_code` and `si_status` that waitid(2) gives."""
        if how == os.CLD_EXITED:
            return cls(code=status)
        return cls(signal=signal_name(status), core=how == os.CLD_DUMPED)

    @classmethod
    def of_status(cls, status: int) -> Self:
        """From the status that wait(2) gives."""
        if os.WIFEXITED(status):
            return cls(code=os.WEXITSTATUS(status))
        return cls(signal=signal_name(os.WTERMSIG(status)), core=os.WCOREDUMP(status))

    @property
    def status(self) -> int | None:
        """What a shell would put in `$?`."""
        return self.code if self.signal is None else 128 + (signal_number(self.signal) or 0)

    def is_among(self, retry_on: tuple[str, ...]) -> bool:
        """Whether a failure is of a sort that `retry_on` names. An empty one names all."""
        kind = Kind.SIGNALLED if self.signal else Kind.EXITED
        return not retry_on or kind in retry_on or f"exit:{self.code}" in retry_on

    def describe(self) -> str:
        if self.signal is not None:
            return f"killed by {self.signal}" + (" (core dumped)" if self.core else "")
        return "status unknown" if self.code is None else f"exited with code {self.code}"

    def as_predicate(self) -> str:
        """Words to follow a process's name, such as "was killed by SIGSEGV"."""
        return "was " * bool(self.signal) + self.describe()


class Usage(Record):
    wall: float | None = None
    cpu: float | None = None
    peak_memory: int | None = None
    peak_gpu_memory: int | None = None
