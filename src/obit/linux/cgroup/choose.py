"""Makes a job's cgroup, or finds it again. v2 is preferred, where it will do."""

from __future__ import annotations

import os

from obit.linux.cgroup.base import Cgroup, Unavailable
from obit.linux.cgroup.place import MEMORY, UNIFIED, is_within, mounts, own_folder
from obit.linux.cgroup.v1 import CgroupV1
from obit.linux.cgroup.v2 import CgroupV2, has_memory

_PREFIX = "obit-"
_NO_LIMIT = 1 << 62  # the kernel's parser wraps round at 2**64


def create(
    name: str,
    *,
    memory: int | None,
    needs_memory: bool,
    own_pids: list[int],
    scope: str | None = None,
) -> Cgroup | None:
    """A new cgroup, or None where none is delegated.

    `memory` is a hard limit on RAM and swap together. `needs_memory` refuses a cgroup that does
    not account for memory. `own_pids` are obit's processes, which may be moved aside for that.
    It is made in the folder of `scope`, if this process has one, and else beneath its own cgroup.
    """
    try:
        return _create(name, memory, needs_memory or memory is not None, own_pids, scope)
    except Unavailable:
        return None


def reopen(path: str) -> Cgroup | None:
    """The cgroup of a keeper that died. None if it has gone, or is not one that obit made."""
    if not os.path.basename(path).startswith(_PREFIX) or not os.path.isdir(path):
        return None
    if os.path.realpath(path) != path:
        return None
    for hierarchy, kind in ((UNIFIED, CgroupV2), (MEMORY, CgroupV1)):
        if any(is_within(path, point) for _, point in mounts(hierarchy)):
            # A cgroup that holds the rescuer belongs to an outer job.
            return None if is_within(own_folder(hierarchy) or "/", path) else kind(path)
    return None


def of_slurm_step(number: str) -> Cgroup | None:
    """The cgroup of another step of this process's Slurm job. It is empty if that step has ended.

    None unless this process is in such a cgroup: JOB/step_N/..., in v2 or in v1's freezer.
    """
    for hierarchy in (UNIFIED, "freezer"):
        job, found, rest = (own_folder(hierarchy) or "").rpartition("/step_")
        own = rest.partition("/")[0]
        if found and own == os.environ.get("SLURM_STEP_ID") and own != number:
            return Cgroup(f"{job}/step_{number}")
    return None


def describe(scope: str | None = None) -> tuple[bool, str]:
    """Whether the kernel would enforce a job's memory limit here, and how or why not."""
    try:
        cgroup = _create("doctor", _NO_LIMIT, True, [os.getpid()], scope)
    except Unavailable as error:
        return False, str(error)
    cgroup.remove()
    return True, f"cgroup v{cgroup.version}, beneath {os.path.dirname(cgroup.path)}"


def _create(
    name: str, memory: int | None, needs_memory: bool, own_pids: list[int], scope: str | None
) -> Cgroup:
    label = "".join(c if c.isascii() and c.isalnum() else "_" for c in name[:64])
    child = f"{_PREFIX}{label}-{os.urandom(4).hex()}"
    if memory is not None:
        memory = min(memory, _NO_LIMIT)
    cgroup: Cgroup | None = None
    try:
        unified = scope or own_folder(UNIFIED)
        if unified and (not needs_memory or has_memory(unified)):
            os.mkdir(path := f"{unified}/{child}")
            cgroup = CgroupV2(path)
            cgroup.set_up(memory, needs_memory, own_pids)
        elif needs_memory and (legacy := own_folder(MEMORY)):
            os.mkdir(path := f"{legacy}/{child}")
            cgroup = CgroupV1(path)
            cgroup.set_up(memory)
        elif unified:
            raise Unavailable(f"{unified} has no memory controller")
        else:
            raise Unavailable("no mounted cgroup file system shows this process's cgroup")
    except (OSError, Unavailable) as error:  # not delegated, mounted read-only, or nested too deep
        if cgroup is not None:
            cgroup.remove()
        if isinstance(error, OSError):
            place = os.path.dirname(error.filename or "") or "a cgroup"
            raise Unavailable(f"cannot write to {place}: {error.strerror}") from None
        raise
    return cgroup
