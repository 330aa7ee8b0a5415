"""The queue's folder, and the sockets in it. On the start-up path of `obit submit`."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from obit.linux import mounts
from obit.model.errors import ObitError
from obit.queue import locks, unresponsive
from obit.wire.sockets import peer_of

# Each daemon gives its own processes a random value of this, which no job inherits.
PART_MARKER = "OBIT_QUEUE_PART"
MACHINES = "machines"


def base_folder(variable: str, default: str) -> str:
    """One of the XDG base directories, whose specification says to ignore a relative path."""
    folder = os.environ.get(variable, "")
    return folder if os.path.isabs(folder) else os.path.expanduser(default)


def usual_folder() -> str:
    return os.path.abspath(base_folder("XDG_STATE_HOME", "~/.local/state") + "/obit")


def _default_folder() -> str:
    """Where machines share the usual folder, each has a queue of its own beneath it."""
    usual = usual_folder()
    if not mounts.is_on_network(usual):
        return usual
    own = f"{usual}/{MACHINES}/{os.uname().nodename}"
    return own if os.path.isdir(own) or not Home(usual).claim() else usual


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = os.path.abspath(path or os.environ.get("OBIT_HOME") or _default_folder())
        self.run = self.path + "/run"  # sockets and locks
        self.journals = self.path + "/journals"
        self.logs = self.path + "/logs"
        self.database = self.path + "/queue.db"
        self.daemon_log = self.path + "/daemon.log"
        self.ballast = self.database + "-ballast"
        self.last_commit = self.path + "/last-commit"
        self.damage_log = self.path + "/damage.log"
        self.unit = self.path + "/unit"  # has the name of the daemon's unit, if it is installed
        self.linger = self.path + "/linger"  # is there if obit turned linger on
        self.daemon_lock = self.run + "/daemon.lock"
        self.leases = self.run + "/leases"  # is there while the queue holds some of a pool's
        self.notifying = self.run + "/notifying"  # and this, while it has a message to send
        self.calls = self.path + "/calls"  # what obit.Executor's jobs are given, and give back
        self.start_lock = self.run + "/start.lock"

    def claim(self) -> bool:
        """Whether there is a queue in this shared folder, and it is this machine's.

        One that names no machine goes to the first that finds no other machine's daemon on it.
        """
        owner, host = self.path + "/machine", os.uname().nodename
        if not os.path.lexists(owner) and os.path.exists(self.database) and not self._is_remote():
            with suppress(OSError):  # another machine was quicker, or the disk is full
                os.symlink(host, owner)  # which is atomic on NFS too
            if not os.path.lexists(owner):
                return True
        return os.path.islink(owner) and os.readlink(owner) == host

    def _is_remote(self) -> bool:
        """A daemon's lock shows on every machine, but its socket answers only on its own."""
        if sock := self.connect():
            sock.close()
            return False
        try:
            with open(self.daemon_lock, "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:  # it is held, or there has been no daemon
            return isinstance(error, BlockingIOError)
        return False

    def prepare(self) -> None:
        """Make the folders. All but the top one, which may be the user's own, are kept private."""
        try:
            os.makedirs(self.path, 0o700, exist_ok=True)
            for folder in (self.path, self.run, self.journals, self.logs):
                os.makedirs(folder, 0o700, exist_ok=True)
                found = os.stat(folder)
                if found.st_uid != os.geteuid():
                    raise self.not_yours()
                if folder != self.path and found.st_mode & 0o777 != 0o700:
                    os.chmod(folder, 0o700)
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise ObitError(
                f"cannot keep a queue in {error.filename}: {cause}; set OBIT_HOME to a folder"
                " of your own"
            ) from None

    def log(self, number: str, index: str | None) -> str:
        return f"{self.logs}/{number}.log" if index is None else f"{self.logs}/{number}/{index}.log"

    def notices(self, module: str) -> str:
        return f"{self.path}/notices/{module}"

    def not_yours(self) -> ObitError:
        return ObitError(
            f"the queue in {self.path} is another user's; set OBIT_HOME to a folder of your own"
        )

    def unwritable(self) -> str | None:
        """Words about the first of the queue's folders that this process cannot write in."""
        for folder in (self.path, self.run, self.journals, self.logs):
            if not os.access(folder, os.W_OK | os.X_OK) and os.path.lexists(folder):
                return self._read_only(folder)
        return None

    def _read_only(self, path: str) -> str:
        return (
            f"the queue cannot write to {path}, which is read-only; mend that, as with"
            f" chmod -R u+rwX {self.path}"
        )

    def _refusal(self, name: str) -> ObitError:
        """Why a socket could not be reached for want of permission."""
        path = f"{self.run}/{name}"
        for part in (self.path, self.run, path):
            if os.path.exists(part) and os.stat(part).st_uid != os.geteuid():
                return self.not_yours()
        return ObitError(self.unwritable() or self._read_only(path))

    def connect(self, name: str = "socket") -> socket.socket | None:
        """None if nobody is listening."""
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            sock.settimeout(None)
            # Only this limits the wait for a place in a backlog that is full. See socket(7).
            patience = struct.pack("ll", int(unresponsive.PATIENCE), 0)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, patience)
            self._reach(name, sock.connect)
        except OSError as error:
            sock.close()
            if isinstance(error, PermissionError):
                raise self._refusal(name) from None
            if isinstance(error, BlockingIOError):
                unresponsive.give_up(
                    unresponsive.Unresponsive(
                        unresponsive.DAEMON, locks.holder_of(self.daemon_lock)
                    )
                )
            if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionError):
                return None
            raise
        if peer_of(sock)[1] != os.geteuid():
            sock.close()
            raise self.not_yours()
        return sock

    def listen(self, name: str = "socket") -> socket.socket:
        """Takes the name from whoever had it."""
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            os.unlink(f"{self.run}/{name}")
        except FileNotFoundError:  # the last daemon tidied up, or this is the first
            pass
        self._reach(name, sock.bind)
        sock.listen(4096)
        sock.setblocking(False)
        return sock

    def _reach(self, name: str, use: Callable[[str], None]) -> None:
        """A socket's path may have 107 bytes at most, so it is named through a descriptor."""
        folder = os.open(self.run, os.O_PATH | os.O_DIRECTORY)
        try:
            use(f"/proc/self/fd/{folder}/{name}")
        finally:
            os.close(folder)
