"""What `obit doctor` says of the queue. It starts no daemon and makes no folder."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from obit.linux import login, mounts, systemd
from obit.linux.cgroup.base import Unavailable
from obit.linux.systemd import scope
from obit.model.errors import ObitError
from obit.model.version import __version__
from obit.queue import config, nvidia_smi, repair
from obit.queue.client import Client
from obit.queue.home import Home
from obit.queue.replies import Status
from obit.queue.state import attempt_log, damage

Finding = tuple[str, bool, str]  # a topic, whether all is well, and words
DATABASE = "queue.db"  # the topic that is not well only if it is damaged
_SMI_PATIENCE = 0.9


def findings() -> list[Finding]:
    client = Client()
    pid, status = os.getpid(), None
    try:
        status = client.ask_status()
    except ObitError as error:
        daemon = (False, str(error))
    else:
        daemon = (True, f"not running; the first command starts it, in {client.home.path}")
        if status:
            pid = status.pid
            problems = list(status.problems)
            if status.version != __version__:
                problems.append(f"it is version {status.version}; run obit daemon stop")
            daemon = (not problems, "; ".join(problems) or f"pid {pid}, in {client.home.path}")
        elif unwritable := client.home.unwritable():
            daemon = (False, unwritable)
    logout = logging_out(login.place(pid), login.lingers(), scope.logout_kills)
    return [
        ("queue daemon", *daemon),
        *_database(client.home),
        *(("damage", False, words) for words in damage.notes(client.home)),
        ("config.toml", *_config(client.home)),
        ("logout", *logout),
        *_scopes(pid),
        *_gpus(status),
        *_network(client.home),
    ]


def _gpus(status: Status | None) -> list[Finding]:
    """A daemon that has GPUs, or has tried to find them, has asked nvidia-smi already."""
    smi = nvidia_smi.NvidiaSmi(_SMI_PATIENCE)
    if status and (status.gpu_problem or any(gpu.name for gpu in status.gpus)):
        problem, names = status.gpu_problem, [gpu.name or "unknown" for gpu in status.gpus]
    elif smi.program is None:
        return []
    else:
        try:
            problem, names = None, [device.name for device in smi.read().devices.values()]
        except nvidia_smi.Failed as error:
            problem, names = str(error), []
    if problem:
        remedy = 'gpus = N and gpu_busy_above = "never" in config.toml do without it'
        return [("GPUs", False, f"{problem}, so jobs that ask for a GPU wait; {remedy}")]
    return [
        ("GPUs", True, ", ".join(f"{n} of {name}" for name, n in Counter(names).items()) or "none")
    ]


def _network(home: Home) -> list[Finding]:
    if not mounts.is_on_network(home.path):
        return []
    words = f"{home.path} is on a network file system; only this machine may use it, without WAL"
    return [("queue folder", True, words)]


def _scopes(daemon: int) -> list[Finding]:
    """The daemon may have been started somewhere else than this command was."""
    try:
        if systemd.BOOTED and daemon != os.getpid():
            scope.check_place(daemon)
    except Unavailable as error:
        words = f"the daemon's jobs get no scope, since {error}; run obit daemon install"
        return [("queue cgroups", False, words)]
    return []


def _database(home: Home) -> list[Finding]:
    try:
        repair.examine(home)
    except damage.Damaged as error:
        return [(DATABASE, False, str(error))]
    except ObitError as error:
        return [("queue files", False, str(error))]
    found = [(DATABASE, True, "sound" if os.path.exists(home.database) else "there is none yet")]
    for path in filter(Path.is_file, Path(home.journals).glob("*")):
        with suppress(OSError), path.open("rb") as file:  # it has been deleted since
            reader = attempt_log.Reader(file.fileno())
            reader.read()
            words = f"the journal {path} is damaged; a job whose ending it has lost will be lost"
            found += [("damage", False, words)] if reader.damaged else []
    return found


def _config(home: Home) -> tuple[bool, str]:
    if (found := config.find(home)) is None:
        return True, "there is none, so the queue uses the whole machine"
    try:
        config.load(found[0], {})
    except ObitError as error:
        return False, str(error)
    return True, found[0]


def logging_out(
    place: str | None, lingers: bool, kills_sessions: Callable[[], bool | None]
) -> tuple[bool, str]:
    """Whether jobs survive it, for a daemon that is in that `login.place`."""
    if place == "service" and not lingers:
        return False, "logging out will kill the queue's jobs; run loginctl enable-linger"
    if place == "session" and (kills := kills_sessions()) is not False:
        return False, (
            f"logging out {'will' if kills else 'may'} kill the queue's jobs (KillUserProcesses in"
            " logind.conf); run obit daemon install"
        )
    return True, "the queue's jobs outlive it"
