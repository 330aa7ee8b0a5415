"""Evidence of out-of-memory kills in the memory cgroup that obit itself is in."""

from __future__ import annotations

import os

from obit.linux.cgroup.place import MEMORY, UNIFIED, counters, memberships, own_folder, read

_V1_UNLIMITED = 1 << 62  # v1 shows "no limit" as the last whole page below 2**63
_ROOT_INODE = 1
_FIRST_NAMESPACE = 0xEFFFFFFB  # the kernel's PROC_CGROUP_INIT_INO


class OomWatch:
    """The kernel counts a kill before it sends the SIGKILL, so a reaper always finds it counted.

    The count takes in every process of the cgroup, not only the job's. Under v1 it leaves out the
    cgroups beneath, so a job with a cgroup of its own is counted by `Cgroup.oom_kills` alone.
    """

    def __init__(self) -> None:
        self._fd: int | None = None
        self._folder = ""
        paths = memberships()
        self._v1 = MEMORY in paths
        hierarchy = MEMORY if self._v1 else UNIFIED
        if hierarchy not in paths:
            return
        folder = _usual_folder(hierarchy, paths[hierarchy]) or own_folder(hierarchy)
        name = "memory.oom_control" if self._v1 else "memory.events"
        # A v2 cgroup without the controller is charged to the nearest ancestor that has it.
        while folder:
            try:
                self._fd = os.open(f"{folder}/{name}", os.O_RDONLY)
            except OSError:
                folder = _parent(folder)
            else:
                self._folder = folder
                break

    def kills(self) -> int:
        """How many processes the kernel has killed for memory so far, or 0 if that is unknown."""
        if self._fd is None:
            return 0
        try:
            text = os.pread(self._fd, 4096, 0)
        except OSError:  # we were moved out of the cgroup, and it was removed
            return 0
        # It is read several times for each job, so the other counters are not parsed.
        return int(text.partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)

    def limit(self) -> int | None:
        """The tightest memory limit on the cgroup or its ancestors, in bytes."""
        limits = []
        folder = self._folder
        try:
            if folder and self._v1:
                # This takes in the ancestors that a container cannot see.
                stat = counters(read(f"{folder}/memory.stat"))
                limit = stat.get("hierarchical_memory_limit", _V1_UNLIMITED)
                return limit if limit < _V1_UNLIMITED else None
            while folder:
                if (value := read(f"{folder}/memory.max").strip()) != b"max":
                    limits.append(int(value))
                folder = _parent(folder)
        except OSError:  # the root has no limit file
            pass
        return min(limits, default=None)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


def _usual_folder(hierarchy: str, path: str) -> str | None:
    """Our cgroup's folder under the conventional mount point, which spares reading mountinfo."""
    point = f"/sys/fs/cgroup/{hierarchy}".rstrip("/")
    folder = point + path.rstrip("/")
    if "/.." in path or not _is_cgroup(folder):
        return None
    # The whole hierarchy, seen from inside a cgroup namespace, is not where `path` starts.
    namespace = "/proc/self/ns/cgroup"
    try:
        if os.stat(point).st_ino == _ROOT_INODE and os.stat(namespace).st_ino != _FIRST_NAMESPACE:
            return None
    except OSError:  # a sandbox without cgroup namespaces
        pass
    return folder


def _is_cgroup(folder: str) -> bool:
    return os.access(f"{folder}/cgroup.procs", os.F_OK)


def _parent(folder: str) -> str:
    """The cgroup above, or "" at the top of the mount."""
    above = folder.rpartition("/")[0]
    return above if _is_cgroup(above) else ""
