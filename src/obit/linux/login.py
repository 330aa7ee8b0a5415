"""What systemd-logind does to a user's processes when they log out. See logind.conf(5)."""

from __future__ import annotations

import os
import pwd

from obit.linux import procfs


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # a container's user often has no name
        return str(uid)


def user() -> str:
    return user_name(os.geteuid())


def lingers() -> bool:
    """Whether the user's own systemd, and so its services, outlive their last session."""
    return os.path.exists(f"/var/lib/systemd/linger/{user()}")


def place(pid: int) -> str | None:
    """Either "session" or "service" (of the user's systemd); None where logind has no hold."""
    cgroups = procfs.contents(procfs.folder(pid) + "/cgroup")
    return "service" if b"/user@" in cgroups else "session" if b"/session-" in cgroups else None
