"""The folder that the daemon shares with the nodes, one for each call of sbatch.

    job.sh          what Slurm runs
    batch.json      the assignments, by their place in Slurm's array
    N.claim         a symbolic link, made by whoever comes first: the daemon, to "recalled",
                    or the node, to JOB:RESTARTS:RANDOM with Slurm's id and count
    N.journal       the keeper's
    N.requests      from the daemon to the keeper, and N.replies back
    N.L.plan        a launch over several nodes, with N.L.requests, and N.L.K.part from node K

Each file has one writer and only grows. None is locked, and any may appear late. symlink(2) is
atomic on NFS too, so an attempt runs at most once, however often Slurm starts its script.
"""

from __future__ import annotations

import os
import time
from typing import Any

from obit.model.errors import ObitError
from obit.wire.codec import dumps, loads

FORMAT = 1
RECALLED = "recalled"
Data = dict[str, Any]


def claim(stem: str, who: str) -> bool:
    try:
        os.symlink(who, stem + ".claim")
    except FileExistsError:
        return claimant(stem) == who  # NFS may have sent the request twice
    return True


def claimant(stem: str) -> str | None:
    try:
        return os.readlink(stem + ".claim")
    except OSError:  # there is none yet, or none that can be seen from here
        return None


def append(path: str, line: Data) -> None:
    """Closing a file is what sends it to an NFS server."""
    with open(path, "a") as file:
        file.write(dumps(line) + "\n")


def await_document(path: str, patience: float) -> Data:
    deadline = time.monotonic() + patience
    while True:
        try:
            os.listdir(os.path.dirname(path))  # makes an NFS client forget that it was missing
            with open(path, "rb") as file:
                document: Data = loads(file.read())
        except (OSError, ValueError):  # it has yet to arrive
            if time.monotonic() > deadline:
                raise ObitError(
                    f"{path} cannot be read on {os.uname().nodename}; set folder under [slurm] in"
                    " config.toml to one that the nodes share"
                ) from None
            time.sleep(0.2)
        else:
            if document.get("format") != FORMAT:
                raise ObitError(f"{path} was written by a later release of obit")
            return document


class Tail:
    """The lines of a file that another machine is writing."""

    def __init__(self, path: str) -> None:
        self.path, self._offset = path, 0
        self.lines: list[Data] = []

    def read(self) -> list[Data]:
        """Returns those that are new. NFS looks for news only when a file is opened."""
        try:
            with open(self.path, "rb") as file:
                file.seek(self._offset)
                data = file.read()
        except OSError:  # it has yet to appear, or the server is away
            return []
        data = data.partition(b"\0")[0]  # NFS shows what has yet to arrive as zeros
        data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        new = [line for line in map(_parsed, data.splitlines()) if isinstance(line, dict)]
        self.lines += new
        return new

    def find(self, event: str) -> Data | None:
        return next((line for line in self.lines if line.get("event") == event), None)

    @property
    def ended(self) -> bool:
        return any(line.get("event") == "end" for line in self.lines[-3:])


def _parsed(line: bytes) -> object:
    try:
        return loads(line)
    except ValueError:  # a keeper died in the middle of it
        return None
