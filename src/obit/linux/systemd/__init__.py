"""What obit asks of systemd: a scope for a keeper, and whether the machine is going down."""

import os

BOOTED = os.path.isdir("/run/systemd/system")  # see sd_booted(3)


def runtime_folder() -> str:
    """Where the user's manager has its bus. cron and `su` set no XDG_RUNTIME_DIR."""
    return os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}"
