"""What systemd-logind does to a user's processes when they log out. See logind.conf(5)."""

from __future__ import annotations

import os
import pwd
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
    """Either "session" or "service" (of the user's systemd); None where logind has no hold."""
    try:
        cgroups = Path(f"/proc/{pid}/cgroup").read_text(errors="replace")
    except OSError:  # it has ended
        return None
    return "service" if "/user@" in cgroups else "session" if "/session-" in cgroups else None
