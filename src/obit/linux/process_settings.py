"""What a child of another process would inherit, where that differs from what ours would."""

import os
import resource

from obit.linux import procfs
from obit.linux.spawn import SpawnPlan

_LIMITS = 16  # RLIM_NLIMITS


def differences(pid: int) -> SpawnPlan:
    """A plan of only those settings. By it a script's `ulimit -s` or `taskset` reaches a task."""
    base, plan = procfs.folder(pid), SpawnPlan()
    if umask := procfs.field(procfs.contents(base + "/status"), b"Umask"):
        plan = plan.replace(umask=int(umask[0], 8))
    try:
        if (cpus := os.sched_getaffinity(pid)) != os.sched_getaffinity(0):
            plan = plan.replace(cpus=sorted(cpus))
        if (nice := os.getpriority(os.PRIO_PROCESS, pid)) > os.getpriority(os.PRIO_PROCESS, 0):
            plan = plan.replace(nice=nice)
        if procfs.contents(base + "/limits") != procfs.contents("/proc/self/limits"):
            plan = plan.replace(limits=[(n, resource.prlimit(pid, n)) for n in range(_LIMITS)])
        else:
            plan = plan.replace(limits=())  # not even those of the job's submitter
    except (ProcessLookupError, PermissionError):  # it has gone, or is another user's
        pass
    return plan


def is_our_folder(path: str | None) -> bool:
    try:
        return path is None or os.path.samefile(path, ".")
    except OSError:  # entering it will say what is wrong
        return False


def shares_our_view(pid: int) -> bool:
    """Whether a path names the same file for the process: not in a container or a chroot."""
    try:
        return all(
            os.readlink(f"{procfs.folder(pid)}/{link}") == os.readlink(f"/proc/self/{link}")
            for link in ("ns/mnt", "root")
        )
    except OSError:  # it has gone, or is not ours to read
        return False
