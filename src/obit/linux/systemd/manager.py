"""Calls to systemd's managers and to logind. See org.freedesktop.systemd1(5) and .login1(5)."""

import os
import signal
import time

from jeepney import DBusAddress, new_method_call

from obit.linux import login
from obit.linux.cgroup.place import UNIFIED, memberships
from obit.linux.systemd import runtime_folder
from obit.linux.systemd.bus import SYSTEM_BUS, Bus, BusError

_NAME = "org.freedesktop.systemd1"
_MANAGER = DBusAddress("/org/freedesktop/systemd1", _NAME, f"{_NAME}.Manager")
_LOGIND = DBusAddress(
    "/org/freedesktop/login1", "org.freedesktop.login1", "org.freedesktop.login1.Manager"
)
_INFINITY = 2**64 - 1
_CALLER = 0  # in place of a pid, which a late request might find reused
_POLL = 0.001
_WHILE_BUSY = 5.0  # for the answer of a manager that may be stopping every unit


def enter_scope(name: str, description: str) -> None:
    """Have the user's manager move this process to a new, delegated scope. Raises BusError.

    systemd stops a scope by signalling all its processes at once, and then sending each SIGCONT.
    So the signal asked for is SIGCONT itself: the job comes to no harm, and the keeper hears it.
    """
    properties = [
        ("Description", ("s", description)),
        ("PIDs", ("au", [_CALLER])),
        ("Delegate", ("b", True)),
        ("KillSignal", ("i", signal.SIGCONT)),
        ("TimeoutStopUSec", ("t", _INFINITY)),  # the keeper holds the deadline
        ("TasksMax", ("t", _INFINITY)),
        ("CollectMode", ("s", "inactive-or-failed")),
    ]
    body: tuple[object, ...] = (name, "fail", properties, [])
    with Bus(runtime_folder() + "/bus") as bus:
        bus.call(new_method_call(_MANAGER, "StartTransientUnit", "ssa(sv)a(sa(sv))", body))
        # The reply says only that the move has been queued.
        while not memberships().get(UNIFIED, "").endswith(f"/{name}"):
            time.sleep(min(_POLL, bus.time_left()))


def time_to_shut_down() -> float | None:
    """The seconds that systemd allows this process before SIGKILL, if the machine is going down."""
    try:
        with Bus(SYSTEM_BUS, _WHILE_BUSY) as bus:
            if bus.get(_MANAGER, "SystemState") != "stopping":
                return None
            allowed = bus.get(_MANAGER, "DefaultTimeoutStopUSec")
            if login.place(os.getpid()) == "service":
                unit = (f"user@{os.geteuid()}.service",)
                (path,) = bus.call(new_method_call(_MANAGER, "LoadUnit", "s", unit))
                allowed = bus.get(DBusAddress(path, _NAME, f"{_NAME}.Service"), "TimeoutStopUSec")
            return float(allowed) / 1e6
    except BusError:  # there is no system bus, so a shutdown looks like any other stop
        return None


def logout_kills() -> bool | None:
    """Whether logind kills a session's processes at logout, or None if it cannot be asked."""
    try:
        with Bus(SYSTEM_BUS) as bus:
            names = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
            kills, only, excluded = (bus.get(_LOGIND, name) for name in names)
    except BusError:
        return None
    if login.user() in (excluded or ["root"]):
        return False
    return login.user() in only if only else bool(kills)
