"""`obit pool install`: the arbiter as a system service, which every queue then joins."""

import os
import sys
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from obit.linux import systemd
from obit.linux.systemd.commands import PATIENCE, quoted, run
from obit.model.errors import ObitError
from obit.pool import config
from obit.pool.client import MACHINE_FILE, PoolAddress, PoolAway, ask
from obit.pool.protocol import AskStatus, Status

_ACCOUNT = "obit-pool"
_SOCKET = "/run/obit-pool/socket"
_CONFIG = Path("/etc/obit/pool.toml")
_UNIT = Path("/etc/systemd/system/obit-pool.service")
_FIRST_CONFIG = """# The whole machine is shared equally, unless this file says otherwise.
# After a change, run: systemctl restart obit-pool

[users.default]
weight = 1
"""


def install() -> list[str]:
    """Returns what was done, in words. Raises ObitError."""
    _check_machine()
    os.umask(0o022)
    _CONFIG.parent.mkdir(exist_ok=True)
    if not _CONFIG.exists():
        _CONFIG.write_text(_FIRST_CONFIG)
    config.load(str(_CONFIG))
    run("systemd-sysusers", "--inline", f'u {_ACCOUNT} - "The arbiter of obit pool"')
    template = files("obit.pool").joinpath(_UNIT.name).read_text()
    names = {"account": _ACCOUNT, "socket": _SOCKET, "config": _CONFIG}
    _UNIT.write_text(template.format(python=quoted(sys.executable), **names))
    run("systemctl", "daemon-reload")
    run("systemctl", "enable", _UNIT.name)
    run("systemctl", "restart", _UNIT.name)
    _await_arbiter()
    Path(MACHINE_FILE).write_text(f'pool = "{_SOCKET}"\npool_owner = "{_ACCOUNT}"\n')
    return [
        f"{_UNIT.name} serves the pool as {_ACCOUNT}; its settings are in {_CONFIG}",
        f"every queue joins it by {MACHINE_FILE}",
    ]


def uninstall() -> list[str]:
    """Undo `install`, but keep the pool's file, its history and its account."""
    _check_machine()
    Path(MACHINE_FILE).unlink(missing_ok=True)
    if not _UNIT.exists():
        return ["no pool is installed"]
    run("systemctl", "disable", "--now", _UNIT.name)
    _UNIT.unlink()
    run("systemctl", "daemon-reload")
    return [f"removed {_UNIT.name}, and kept {_CONFIG} and the account {_ACCOUNT}"]


def _check_machine() -> None:
    if not systemd.BOOTED:
        raise ObitError("this machine does not run systemd; have its init run obit pool serve")
    if os.geteuid() != 0:
        raise ObitError("that takes root; without it, run obit pool serve --socket PATH")


def _await_arbiter() -> None:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(PoolAway):
            ask(PoolAddress(_SOCKET, _ACCOUNT), AskStatus(), Status)
            return
        time.sleep(0.1)
    uninstall()
    raise ObitError(
        f"the arbiter did not start; see journalctl -u {_UNIT.name}. It cannot read home folders,"
        " so obit must be installed for the whole machine, as in /opt"
    )
