"""The systemd user unit that runs a queue's daemon: its text, its installation, and its start."""

import os
import sys
import time
import zlib
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from obit.linux import login, mounts, procfs, systemd
from obit.linux.systemd.commands import PATIENCE, quoted, run
from obit.model.errors import ObitError
from obit.queue import locks
from obit.queue.home import Home, base_folder
from obit.queue.unresponsive import Unresponsive, keep_waiting
from obit.wire.sockets import peer_of

# What the daemon needs of its user's shell: for its settings, and to find Slurm and nvidia-smi.
_KEPT = ("PATH", "LD_LIBRARY_PATH", "XDG_CONFIG_HOME", "SLURM_CONF", "SLURM_CONF_SERVER")
_ASK_AGAIN = 2.0  # `systemctl start` does nothing while the last daemon is still ending


def text(home: Home) -> str:
    lines = [_home_line(home)]
    lines += [f"Environment={quoted(f'{n}={os.environ[n]}')}" for n in _KEPT if n in os.environ]
    template = files("obit.queue").joinpath("obit.service").read_text()
    # Every machine that shares the home folder reads this unit.
    host = f"ConditionHost={os.uname().nodename}\n" * mounts.is_on_network(home.path)
    return template.format(host=host, environment="\n".join(lines), python=quoted(sys.executable))


def path_of(home: Home) -> Path:
    """The unit's file: obit.service, unless another queue has that name."""
    folder = Path(base_folder("XDG_CONFIG_HOME", "~/.config"), "systemd/user")
    usual = folder / "obit.service"
    own = folder / f"obit-{zlib.crc32(os.fsencode(home.path)):08x}.service"
    taken = usual.exists() and _home_line(home) not in usual.read_text(errors="replace")
    return own if taken or own.exists() else usual


def write(home: Home) -> Path:
    path = path_of(home)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text(home))
    return path


def installed(home: Home) -> str | None:
    """The name of the unit, if `install` has set one up for this queue."""
    try:
        return Path(home.unit).read_text().strip() or None
    except OSError:  # there is none
        return None


def install(home: Home) -> list[str]:
    """Write, enable and start the unit, and turn linger on. Returns what was done, in words."""
    if not systemd.BOOTED:
        raise ObitError("this machine does not run systemd; have its init run obit daemon run")
    home.prepare()
    done = [_turn_linger_on(home)]
    _systemctl("show-environment")  # fails before anything is written, if there is no manager
    path = write(home)
    try:
        _systemctl("daemon-reload")
        _systemctl("enable", path.name)
        _systemctl("restart", path.name)
        _await_daemon(home, path.name)
    except ObitError:
        uninstall(home)
        raise
    Path(home.unit).write_text(path.name + "\n")
    return [f"wrote {path}, enabled it and started it", *done]


def uninstall(home: Home) -> list[str]:
    """Undo `install`. Running jobs carry on."""
    path, done = path_of(home), []
    Path(home.unit).unlink(missing_ok=True)
    if path.exists():
        with suppress(ObitError):  # no manager is running, or it never knew the unit
            _systemctl("disable", "--now", path.name)
        path.unlink()
        (path.parent / "default.target.wants" / path.name).unlink(missing_ok=True)
        with suppress(ObitError):  # the same
            _systemctl("daemon-reload")
        done.append(f"stopped and removed {path}")
    if os.path.exists(home.linger) and not any(path.parent.glob("obit*.service")):
        if any(Path(home.journals).glob("*")):
            done.append("left linger on, so that running jobs outlive a logout")
        else:
            run("loginctl", "--no-ask-password", "disable-linger", login.user())
            os.unlink(home.linger)
            done.append("turned linger off again")
    return done or ["this queue has no unit"]


def start(home: Home, name: str) -> None:
    """Start the daemon through its unit, and wait until it listens. Raises ObitError."""
    _systemctl("start", name)
    _await_daemon(home, name)


def _await_daemon(home: Home, name: str) -> None:
    began = asked = time.monotonic()
    while not _serves(home, name):
        if (now := time.monotonic()) > began + PATIENCE:
            raise ObitError(f"{name} did not start; see journalctl --user -u {name}")
        if now > asked + _ASK_AGAIN:
            if _systemctl("show", "--value", "-p", "SubState", name) in ("failed", "auto-restart"):
                raise ObitError(f"{name} fails; see journalctl --user -u {name}")
            if asked == began:
                keep_waiting(Unresponsive(name, locks.holder_of(home.daemon_lock)))
            _systemctl("start", name)
            asked = now
        time.sleep(0.02)


def _serves(home: Home, name: str) -> bool:
    """True if the unit's own daemon is listening, and not one that it has yet to take over from."""
    if (sock := home.connect()) is None:
        return False
    with sock:
        return f"/{name}\n".encode() in procfs.contents(procfs.folder(peer_of(sock)[0]) + "/cgroup")


def _turn_linger_on(home: Home) -> str:
    if login.lingers():
        return "linger was on already, so the queue starts at boot and outlives a logout"
    try:
        run("loginctl", "--no-ask-password", "enable-linger", login.user())
    except ObitError as error:
        raise ObitError(
            f"{error}; without linger a logout would stop the queue, so have an administrator run"
            f" loginctl enable-linger {login.user()}"
        ) from None
    Path(home.linger).touch()
    return "turned linger on, so the queue starts at boot and outlives a logout"


def _systemctl(*words: str) -> str:
    return run("systemctl", "--user", *words)


def _home_line(home: Home) -> str:
    return f"Environment={quoted('OBIT_HOME=' + home.path)}"
