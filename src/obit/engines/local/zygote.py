"""The zygote: the small process from which workers are forked, so that they share its memory.

It is also their subreaper, and stays for as long as they do. When a worker is killed, the job's
processes come to it, and it forks a rescuer that stops them, whether or not a daemon is alive.
When a worker or a rescuer is suspended, it resumes it.
While the queue has leases in a pool, or a message to send, it sees that there is a daemon.
"""

from __future__ import annotations

import fcntl
import gc
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

from obit.engines.local.messages import AskOrphans, Fork, ForkFailed, Orphans
from obit.engines.local.rescuer import marker_of, rescue_job
from obit.engines.local.worker import Worker
from obit.keeper.protocol import SOCKET_VARIABLE
from obit.linux import pidfd, procfs
from obit.linux.libc import become_subreaper, name_process
from obit.linux.signalfd import SignalFd
from obit.model.record import Data, prepare_all
from obit.queue.home import PART_MARKER, Home
from obit.queue.state import attempt_log
from obit.wire.channel import Channel
from obit.wire.loop import Loop
from obit.wire.sockets import Connection, peer_of

_SUSPENSION = 0.5  # seconds before SIGCONT, so that a loop of SIGSTOP cannot keep this busy


class Zygote:
    def __init__(self, home: Home, descriptor_limit: int) -> None:
        self._home, self._limit = home, descriptor_limit
        self._loop = Loop()
        self._forks: set[int] = set()
        self._revivers: set[int] = set()  # those of the forks that start a daemon
        self._journals: dict[int, int] = {}  # by keeper; holding one keeps its lock
        self._owners: dict[int, str] = {}  # of each orphan, the marker of the job that took it
        self._signals = SignalFd([signal.SIGCHLD])
        self._loop.add_reader(self._signals.fd, self._reap)
        self._daemon = Channel(
            self._loop, socket.socket(fileno=os.dup(0)), self._obey, self._revive_daemon
        )
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # By this lock, a later daemon knows it for one of the queue's processes.
        fcntl.flock(os.open(home.run, os.O_RDONLY), fcntl.LOCK_SH)
        self._starter = home.listen("starter")
        self._loop.add_reader(self._starter.fileno(), self._start_daemon)

    def run(self) -> None:
        self._loop.run_until(lambda: self._daemon.closed and not self._forks)

    def _obey(self, message: Data) -> None:
        fds, request = self._daemon.take_fds(message), Fork.from_data(message)
        if request.op == "keeper" and len(fds) == 3:
            if pid := self._fork("obit-keeper", fds, lambda: Worker(self._home, *fds).serve()):
                self._journals[pid] = fds.pop()
        elif request.op == "rescue" and len(fds) == 2:
            self._fork_rescuer(*fds)
        for fd in fds:
            os.close(fd)

    def _fork(self, name: str, kept: list[int], life: Callable[[], object]) -> int:
        """Run `life` in a child that has only the descriptors `kept`. Returns its pid, or 0."""
        gc.freeze()  # a collection would write to every object, and so unshare its page
        try:
            pid = os.fork()
        except OSError as error:  # out of memory, or at the user's limit on processes
            self._daemon.send(ForkFailed(error=f"no process can be forked: {error.strerror}"))
            return 0
        if pid:
            self._forks.add(pid)
            return pid
        status = 1
        try:
            _keep_only(kept)
            os.setsid()
            name_process(name)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._limit, most))
            life()
            status = 0
        except BaseException:  # noqa: BLE001 - a fork must never return into the zygote's loop
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(status)

    def _reap(self) -> None:
        self._signals.take()
        try:
            while (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = ended
                if os.WIFSTOPPED(status):
                    self._resume_soon(pid)
                    continue
                if pid in self._forks - self._revivers and self._daemon.closed:
                    self._revive_daemon()
                self._forks.discard(pid)
                self._revivers.discard(pid)
                self._owners.pop(pid, None)
                if (journal := self._journals.pop(pid, None)) is not None:
                    if status:
                        self._fork_rescuer(journal)
                    os.close(journal)
        except ChildProcessError:  # there is no child left
            pass

    def _revive_daemon(self) -> None:
        def start() -> None:
            words = [sys.executable, "-P", "-m", "obit", "daemon", "start"]
            os.execve(words[0], words, {**os.environ, "OBIT_HOME": self._home.path})

        if os.path.exists(self._home.leases) or os.path.exists(self._home.notifying):
            self._revivers.add(self._fork("obit", [], start))

    def _resume_soon(self, pid: int) -> None:
        """Only a worker or a rescuer. A job's orphan may have been suspended on purpose."""
        if pid in self._forks and (fork := procfs.read(pid)):
            self._loop.call_later(_SUSPENSION, partial(pidfd.send, pid, fork.start, signal.SIGCONT))

    def _fork_rescuer(self, journal: int, *done: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            kept = [journal, theirs.fileno(), *done]
            self._fork("obit-rescuer", kept, lambda: rescue_job(journal, Connection(theirs), *done))

        def answer(message: Data) -> None:
            channel.send(Orphans(pids=self._orphans(AskOrphans.from_data(message).marker)))

        channel = Channel(self._loop, ours, answer)

    def _orphans(self, marker: str) -> tuple[int, ...]:
        """This process's children that belong to the lost job with this marker.

        An orphan that has cleared its environment is given to the first rescuer that asks.
        """
        for pid in procfs.children(os.getpid()):
            if pid not in self._forks and pid not in self._owners:
                self._owners[pid] = self._owner(pid, marker)
        return tuple(pid for pid, owner in self._owners.items() if owner == marker)

    def _owner(self, pid: int, asker: str) -> str:
        environ = b"\0" + procfs.contents(procfs.folder(pid) + "/environ")
        part, marker = (
            environ.partition(f"\0{name}=".encode())[2].partition(b"\0")[0].decode("latin-1")
            for name in (PART_MARKER, SOCKET_VARIABLE)
        )
        if part and part != os.environ[PART_MARKER]:
            return ""  # a later daemon that was started from here, or one of its processes
        others = {
            marker_of(attempt_log.last_attempt(attempt_log.Reader(fd).read()))
            for fd in self._journals.values()
        }
        return marker if marker and marker in others else asker

    def _start_daemon(self) -> None:
        """Start a daemon for a client inside a job, whose own child would be stopped with it."""
        try:
            client, _ = self._starter.accept()
        except OSError:  # it has gone again
            return
        fd = client.fileno()

        def become_daemon() -> None:
            os.dup2(fd, 1)
            words = [sys.executable, "-P", "-m", "obit.queue.daemon", self._home.path]
            os.execve(words[0], words, {**os.environ, PART_MARKER: os.urandom(8).hex()})

        if peer_of(client)[1] == os.geteuid():
            self._fork("obit-daemon", [fd], become_daemon)
        client.close()


def _keep_only(kept: list[int]) -> None:
    first = 3
    for fd in sorted(kept):
        os.closerange(first, fd)
        first = fd + 1
    os.closerange(first, 1 + max(first, *map(int, os.listdir("/proc/self/fd"))))


def main() -> None:
    prepare_all()
    become_subreaper()
    name_process("obit-zygote")
    Zygote(Home(sys.argv[1]), int(sys.argv[2])).run()
    os._exit(0)
