"""Starts the daemon on demand."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from obit.linux import pidfd, procfs
from obit.linux.spawn import SpawnPlan, spawn
from obit.model.errors import ObitError
from obit.queue import locks, unit
from obit.queue.home import PART_MARKER, Home
from obit.queue.unresponsive import (
    DAEMON,
    PATIENCE,
    Unresponsive,
    Whom,
    await_exit,
    keep_waiting,
    tell,
    wait_until,
)
from obit.wire.sockets import peer_of

_TRIES = 20


def connect_to_new_daemon(home: Home) -> socket.socket:
    """Racing clients take turns, and all but the first find the daemon there."""
    home.prepare()
    if os.path.exists(home.unit):
        _start_by_unit(home)
    with turn_to_start(home):
        for _ in range(_TRIES):
            if sock := home.connect():
                return sock
            inside = "OBIT_SOCKET" in os.environ
            complaint = _ask_zygote(home) if inside else None
            if complaint is None and inside:
                tell(
                    "the queue's daemon is being started inside a job, and will be stopped with it,"
                    " as will its own jobs; run obit daemon start outside the job first"
                )
            if complaint is None:
                complaint = _spawn(home)
            if sock := home.connect():
                return sock
            if lines := complaint.decode(errors="replace").strip().splitlines():
                raise ObitError(lines[-1])
    raise ObitError(f"the queue's daemon keeps ending as it starts; see {home.daemon_log}")


@contextmanager
def turn_to_start(home: Home) -> Iterator[None]:
    """Holds the lock that keeps any other command from starting a daemon."""

    def holder() -> Unresponsive:
        pid = locks.holder_of(home.start_lock)
        first = Unresponsive("a command that is starting the daemon", pid)
        daemon = 0 if first.suspended else locks.holder_of(home.daemon_lock)
        return Unresponsive(DAEMON, daemon) if daemon else first

    def take() -> bool:
        try:
            fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    try:
        turn = os.open(home.start_lock, os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise ObitError(home.unwritable() or f"{error.filename}: {error.strerror}") from None
    try:
        wait_until(take, holder)
        yield
    finally:
        os.close(turn)


def command(home: Home) -> list[str]:
    return [sys.executable, "-P", "-m", "obit.queue.daemon", home.path]


def environment() -> dict[str, str]:
    """The caller's, less whatever would make the daemon look like a part of the caller's job."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("OBIT_") and name not in ("NOTIFY_SOCKET", "PWD", "OLDPWD")
    }
    if paths := kept.get("PYTHONPATH"):
        kept["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return kept | {PART_MARKER: os.urandom(8).hex()}


def _start_by_unit(home: Home) -> None:
    try:
        if name := unit.installed(home):
            unit.start(home, name)
    except ObitError as error:
        tell(f"{error}; starting the daemon without its unit")


def _spawn(home: Home) -> bytes:
    """The daemon closes its standard output once it is listening, or says there why it is not."""
    plan = SpawnPlan(argv=tuple(command(home)), env=environment(), group="session")
    ours, theirs = os.pipe()
    try:
        with open(theirs, "wb") as output, open(os.devnull, "rb") as null:
            pid = spawn(plan, {0: null.fileno(), 1: output.fileno(), 2: output.fileno()})
        said = _read_to_end(ours, lambda: Unresponsive(DAEMON, locks.holder_of(home.daemon_lock)))
    finally:
        os.close(ours)
    with suppress(ChildProcessError):  # the caller ignores SIGCHLD
        os.waitpid(pid, 0)  # it has forked the daemon itself, and exited
    return said


def _ask_zygote(home: Home) -> bytes | None:
    """Has the last daemon's zygote, which is outside every job, start one. None if it has gone."""
    if (sock := home.connect("starter")) is None:
        return None
    with sock, suppress(ConnectionError):  # it was just leaving
        pid = peer_of(sock)[0]
        return _read_to_end(sock.fileno(), lambda: Unresponsive("the queue's zygote", pid))
    return None


@contextmanager
def taking_over(home: Home) -> Iterator[None]:
    """End a daemon that was started on demand, and let no command start another meanwhile."""
    with turn_to_start(home):
        if sock := home.connect():
            with sock:
                pid = peer_of(sock)[0]
                daemon = procfs.read(pid)
            words = procfs.contents(procfs.folder(pid) + "/cmdline").split(b"\0")
            if daemon and b"--foreground" not in words:
                pidfd.send(*daemon.identity, signal.SIGTERM)
                await_exit(*daemon.identity)
        yield


def _read_to_end(fd: int, whom: Whom) -> bytes:
    ready = select.poll()
    ready.register(fd, select.POLLIN)
    if not ready.poll(PATIENCE * 1000):
        keep_waiting(whom())
    return b"".join(iter(lambda: os.read(fd, 4096), b""))
