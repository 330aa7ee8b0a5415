"""What a child of another process would inherit, where that differs from what ours would."""

from __future__ import annotations

import os

from obit.linux import procfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LIMITS = 16  # RLIM_NLIMITS


def differences(pid: int) -> dict[str, Any]:
    """As fields of a `Heritage`. This is how a script's `ulimit -s` or `taskset` reaches a task."""
    base = procfs.folder(pid)
    found: dict[str, Any] = {}
    if umask := procfs.field(procfs.contents(base + "/status"), b"Umask"):
        found["umask"] = int(umask[0], 8)
    try:
        if (cpus := os.sched_getaffinity(pid)) != os.sched_getaffinity(0):
            found["cpus"] = sorted(cpus)
        if (nice := os.getpriority(os.PRIO_PROCESS, pid)) > os.getpriority(os.PRIO_PROCESS, 0):
            found["nice"] = nice
        if procfs.contents(base + "/limits") != procfs.contents("/proc/self/limits"):
            import resource

            found["limits"] = [(which, resource.prlimit(pid, which)) for which in range(_LIMITS)]
    except (ProcessLookupError, PermissionError):  # it has gone, or is another user's
        pass
    return found


def is_our_folder(path: str | None) -> bool:
    try:
        return path is None or os.path.samefile(path, ".")
    except OSError:  # entering it will say what is wrong
        return False


def shares_our_view(pid: int) -> bool:
    """Not if it is in a container or a chroot, where a path would name another file."""
    try:
        return all(
            os.readlink(f"{procfs.folder(pid)}/{link}") == os.readlink(f"/proc/self/{link}")
            for link in ("ns/mnt", "root")
        )
    except OSError:  # it has gone, or is not ours to read
        return False
