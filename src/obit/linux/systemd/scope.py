"""A keeper's own scope, in which it can give each job a cgroup.

    user@1000.service/app.slice/obit-4312-9f3a.scope/keeper           the keeper and its helpers
                                                    /obit-17-c0ffee   the job

Only the keeper moves. Its front, or the queue's zygote, stays in the login session, and logind
keeps the user's manager while any session has a process. So jobs outlive a logout without linger.
"""

import os
import time
from contextlib import suppress

from obit.linux import systemd
from obit.linux.cgroup.base import Unavailable, write
from obit.linux.cgroup.place import MEMORY, UNIFIED, memberships, read
from obit.linux.cgroup.v2 import has_memory

if systemd.BOOTED:  # elsewhere, no start pays for importing D-Bus
    from obit.linux.systemd import manager
    from obit.linux.systemd.bus import BusError, BusSilent

_ROOT = "/sys/fs/cgroup"
_LIMITS = ("memory.max", "memory.high", "cpu.max")
_SILENCE_REMEMBERED = 300.0


def enter(ask_anew: bool = False) -> str:
    """Move this process to a new scope, and return the scope's folder. Raises Unavailable.

    A manager that gave no answer is not asked again for some minutes, unless `ask_anew`.
    """
    check_place(os.getpid())
    silence = os.path.join(systemd.runtime_folder(), "obit-no-scope")
    with suppress(OSError):  # there has been no silence
        if ask_anew:
            os.unlink(silence)
        elif time.time() - os.stat(silence).st_mtime < _SILENCE_REMEMBERED:
            raise Unavailable(read(silence).decode())
    try:
        manager.enter_scope(f"obit-{os.getpid()}-{os.urandom(2).hex()}.scope", "A job of obit's")
    except BusError as error:
        why = f"the user's systemd gave no scope: {error}"
        if isinstance(error, BusSilent):
            # The folder may not be ours, or may be full.
            with suppress(OSError), open(silence, "wb") as file:
                file.write(why.encode())
        raise Unavailable(why) from None
    folder = _ROOT + memberships()[UNIFIED]
    try:
        # A cgroup that holds a process can give no controller to its children.
        os.mkdir(f"{folder}/keeper")
        write(f"{folder}/keeper/cgroup.procs", 0)
        if has_memory(folder):
            write(f"{folder}/cgroup.subtree_control", "+memory")
    except OSError as error:
        raise Unavailable(f"cannot write to {folder}: {error.strerror}") from None
    return folder


def time_to_shut_down() -> float | None:
    """The seconds that systemd allows before SIGKILL, or None if the machine is not going down."""
    return manager.time_to_shut_down() if systemd.BOOTED else None


def logout_kills() -> bool | None:
    """Whether logind kills a session's processes at logout, or None if that is unknown."""
    return manager.logout_kills() if systemd.BOOTED else None


def check_place(pid: int) -> None:
    """Raise Unavailable if a keeper that this process starts may not ask for a scope.

    A move must not take a job out of another job, or out from under a limit.
    """
    if not systemd.BOOTED:
        raise Unavailable("this machine does not run systemd")
    paths, own_slice = memberships(pid), f"/user.slice/user-{os.geteuid()}.slice/"
    if MEMORY in paths:
        raise Unavailable("this machine has cgroup v1, which systemd does not delegate to users")
    if not (path := paths.get(UNIFIED, "")).startswith(own_slice):
        raise Unavailable("it was not started in a session or a service of this user's")
    folder = _ROOT + own_slice
    for name in path.removeprefix(own_slice).split("/"):
        folder = os.path.join(folder, name)
        if name.startswith("obit-") and name.endswith(".scope"):
            raise Unavailable("it was started inside another job")
        # The new scope is beneath these two as well.
        if name not in (f"user@{os.geteuid()}.service", "app.slice") and _is_limited(folder):
            raise Unavailable(f"a job must stay under the limits of {name}")


def _is_limited(folder: str) -> bool:
    files = (f"{folder}/{name}" for name in _LIMITS)
    return any(os.path.exists(file) and not read(file).startswith(b"max") for file in files)
