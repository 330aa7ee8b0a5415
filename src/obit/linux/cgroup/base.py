"""What a job's cgroup offers, whichever version of cgroups it is in."""

from __future__ import annotations

import os
import time

from obit.linux.cgroup.place import counters, read

_REMOVAL_TRIES = 20
_REMOVAL_PAUSE = 0.005


class Unavailable(Exception):
    """No cgroup can be had in this hierarchy. The message says why."""


class Cgroup:
    """No method raises: a figure that cannot be read is None."""

    version: int

    def __init__(self, path: str) -> None:
        self.path = path
        # A forked child joins by writing "0" here before it execs.
        self.procs_file = f"{path}/cgroup.procs"
        # A descriptor and an epoll mask. When it fires, ask `oom_kills`: it may be a false alarm.
        self.alarm: tuple[int, int] | None = None

    def oom_kills(self) -> int:
        """How many of its processes the kernel has killed for memory. Clears the alarm."""
        raise NotImplementedError

    def reached_limit(self) -> bool:
        """Whether its own limit was reached. If not, an OOM kill came from a limit elsewhere."""
        raise NotImplementedError

    def memory(self) -> int | None:
        """The bytes that the kernel cannot reclaim, in RAM or in swap: not the page cache."""
        raise NotImplementedError

    def peak(self) -> int | None:
        """The most bytes ever charged to it. The kernel counts the page cache in this."""
        raise NotImplementedError

    def cpu(self) -> float | None:
        """The CPU seconds of every process that has been in it."""
        return None

    def kill(self) -> bool:
        """SIGKILL all its processes at once. False if this kernel cannot."""
        return False

    def pids(self) -> list[int]:
        """Its live processes, with those of the cgroups that the job made beneath it."""
        found = {pid for folder in self._folders() for pid in occupants(folder)}
        return sorted(found - {0})

    def remove(self) -> None:
        """Remove it, and the cgroups beneath it. One that still holds a process stays."""
        if self.alarm is not None:
            os.close(self.alarm[0])
            self.alarm = None
        for _ in range(_REMOVAL_TRIES):
            for folder in reversed(self._folders()):
                remove_folder(folder)
            if not os.path.isdir(self.path) or self.pids():
                break
            # A process leaves the list when it starts to exit, and the cgroup a little later.
            time.sleep(_REMOVAL_PAUSE)

    def _folders(self) -> list[str]:
        """Its folder and those beneath, parents first."""
        folders = [self.path]
        for folder in folders:
            try:
                # A cgroup's folder has two links, and one more for each child.
                if os.stat(folder).st_nlink != 2:
                    with os.scandir(folder) as entries:
                        folders.extend(entry.path for entry in entries if entry.is_dir())
            except OSError:  # the job removed it meanwhile
                pass
        return folders

    def _number(self, name: str) -> int | None:
        try:
            return int(read(f"{self.path}/{name}"))
        except (OSError, ValueError):  # this kernel lacks the file, or it says "max"
            return None


def read_counters(path: str) -> dict[str, int]:
    try:
        return counters(read(path))
    except OSError:  # the controller is off, or the cgroup has gone
        return {}


def occupants(folder: str) -> list[int]:
    """The processes of one cgroup. v2 lists one from outside our pid namespace as 0."""
    try:
        return [int(word) for word in read(f"{folder}/cgroup.procs").split()]
    except OSError:  # it has gone, or is a threaded cgroup, whose processes its parent lists
        return []


def write(path: str, value: object) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(fd)


def remove_folder(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:  # gone already, or still in use
        pass
