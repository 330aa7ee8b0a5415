"""What systemd-logind does to a user's processes when they log out. See logind.conf(5)."""

from __future__ import annotations

import os
import pwd
import shutil
import subprocess
from pathlib import Path


def user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container's user often has no name
        return str(os.geteuid())


def lingers() -> bool:
    """Whether the user's own systemd, and so its services, outlive their last session."""
    return Path("/var/lib/systemd/linger", user()).exists()


def place(pid: int) -> str | None:
    """ "session" or "service" (under the user's systemd), or None if logind has no hold on it."""
    try:
        cgroups = Path(f"/proc/{pid}/cgroup").read_text(errors="replace")
    except OSError:  # it has ended
        return None
    return "service" if "/user@" in cgroups else "session" if "/session-" in cgroups else None


def kills_sessions() -> bool | None:
    """None if logind cannot be asked. Its default is chosen when it is built, so no file tells."""
    names = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    manager = (
        "org.freedesktop.login1",
        "/org/freedesktop/login1",
        "org.freedesktop.login1.Manager",
    )
    if (busctl := shutil.which("busctl")) is None:
        return None
    try:
        lines = subprocess.check_output(
            [busctl, "get-property", *manager, *names],
            stderr=subprocess.DEVNULL,
            timeout=3,
            text=True,
        )
        kills, only, excluded = lines.splitlines()
    except (subprocess.SubprocessError, ValueError):  # there is no bus, or no logind on it
        return None
    quoted = f'"{user()}"'
    if quoted in excluded or (excluded == "as 0" and os.geteuid() == 0):
        return False
    return kills == "b true" if only == "as 0" else quoted in only
