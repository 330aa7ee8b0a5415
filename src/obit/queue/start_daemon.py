"""Starting the daemon on demand."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Timer

from obit.linux import pidfd, procfs
from obit.model.errors import ObitError
from obit.queue import locks, unit, unresponsive
from obit.queue.home import PART_MARKER, Home
from obit.queue.unresponsive import DAEMON, Unresponsive
from obit.wire.sockets import peer_of

_TRIES = 20
_PATIENCE = 30.0


def connect_to_new_daemon(home: Home) -> socket.socket:
    """Return a connection to it. Racing clients take turns, and all but the first find it there."""
    home.prepare()
    if name := unit.installed(home):
        try:
            with _saying(lambda: Unresponsive(name, locks.holder_of(home.daemon_lock))):
                unit.start(home, name)
        except ObitError as error:
            unresponsive.tell(f"{error}; starting the daemon without its unit")
    with turn_to_start(home):
        for _ in range(_TRIES):
            if sock := home.connect():
                return sock
            inside = "OBIT_SOCKET" in os.environ
            complaint = _ask_zygote(home) if inside else None
            if complaint is None and inside:
                unresponsive.tell(
                    "the queue's daemon is being started inside a job, and will be stopped with it,"
                    " as will its own jobs; run obit daemon start outside the job first"
                )
            if complaint is None:
                with _saying(lambda: Unresponsive(DAEMON, locks.holder_of(home.daemon_lock))):
                    complaint = _spawn(home)
            if sock := home.connect():
                return sock
            if lines := complaint.decode(errors="replace").strip().splitlines():
                raise ObitError(lines[-1])
    raise ObitError(f"the queue's daemon keeps ending as it starts; see {home.daemon_log}")


@contextmanager
def turn_to_start(home: Home) -> Iterator[None]:
    """No other command starts a daemon meanwhile."""

    def holder() -> Unresponsive:
        first = Unresponsive(
            "a command that is starting the daemon", locks.holder_of(home.start_lock)
        )
        daemon = 0 if first.suspended else locks.holder_of(home.daemon_lock)
        return Unresponsive(DAEMON, daemon) if daemon else first

    try:
        turn = os.open(home.start_lock, os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise ObitError(home.unwritable() or f"{error.filename}: {error.strerror}") from None
    try:
        with _saying(holder):
            fcntl.flock(turn, fcntl.LOCK_EX)
        yield
    finally:
        os.close(turn)


@contextmanager
def _saying(whom: Callable[[], Unresponsive]) -> Iterator[None]:
    """If the block lasts, say whom it waits for."""
    timer = Timer(unresponsive.PATIENCE, lambda: unresponsive.keep_waiting(whom()))
    timer.daemon = True
    with suppress(RuntimeError):  # the user's limit on tasks has been reached
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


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


def _spawn(home: Home) -> bytes:
    """The daemon closes its standard output once it is listening, or says there why it is not."""
    return subprocess.run(
        command(home),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        env=environment(),
        start_new_session=True,
        check=False,
    ).stdout


def _ask_zygote(home: Home) -> bytes | None:
    """Nothing that a job starts can leave it, but the last daemon's zygote is outside every job."""
    sock = home.connect("starter")
    if sock is None:
        return None
    try:
        with _saying(lambda: Unresponsive("the queue's zygote", peer_of(sock)[0])):
            return b"".join(iter(lambda: sock.recv(4096), b""))
    except ConnectionError:  # it was just leaving
        return None
    finally:
        sock.close()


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


def await_exit(pid: int, start: int) -> None:
    deadline = time.monotonic() + _PATIENCE
    with _saying(lambda: Unresponsive(DAEMON, pid)):
        while procfs.is_running(pid, start):
            if time.monotonic() > deadline:
                raise ObitError(f"the queue's daemon (pid {pid}) was asked to end, but has not")
            time.sleep(0.005)
