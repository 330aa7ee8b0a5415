"""The small process from which keepers are forked, so that they share its memory and not the
daemon's.

It is also their subreaper, and stays for as long as they do. When a keeper is killed, the job's
processes come to it, and it forks a *rescuer* that stops them, whether or not a daemon is alive.
When a keeper or a rescuer is suspended, it resumes it.
"""

from __future__ import annotations

import _socket
import fcntl
import gc
import os
import resource
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from obit.front.rescue import rescue
from obit.keeper.log import rule_fields
from obit.linux import pidfd, procfs
from obit.linux.libc import become_subreaper, name_process
from obit.linux.signalfd import SignalFd
from obit.model.spec import JobSpec
from obit.queue import traces
from obit.queue.home import PART_MARKER, Home
from obit.queue.resident import Resident
from obit.wire.channel import Channel
from obit.wire.codec import dumps, loads
from obit.wire.journal import Journal
from obit.wire.loop import Loop
from obit.wire.sockets import peer_of

# A keeper imports these only when it needs them, and each would then have a copy of its own.
_SHARED = ("obit.keeper.halt", "obit.keeper.meter", "obit.keeper.warden", "obit.linux.cgroup")
_SUSPENSION = 0.5  # how long one lasts, so that a job that repeats it does not keep this busy


class Zygote:
    def __init__(self, home: Home, descriptor_limit: int) -> None:
        self._home, self._limit = home, descriptor_limit
        self._loop = Loop()
        self._forks: set[int] = set()
        self._journals: dict[int, int] = {}  # by keeper; holding one keeps its lock
        self._owners: dict[int, str] = {}  # of each orphan, the marker of the job that took it
        self._signals = SignalFd([signal.SIGCHLD])
        self._loop.add_reader(self._signals.fd, self._reap)
        self._daemon = Channel(self._loop, _socket.socket(fileno=os.dup(0)), self._obey)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # By this lock, a later daemon knows it for one of the queue's processes.
        fcntl.flock(os.open(home.run, os.O_RDONLY), fcntl.LOCK_SH)
        self._starter = home.listen("starter")
        self._loop.add_reader(self._starter.fileno(), self._start_daemon)

    def run(self) -> None:
        self._loop.run_until(lambda: self._daemon.closed and not self._forks)

    def _obey(self, message: dict[str, Any]) -> None:
        fds = self._daemon.take_fds(message)
        if message["op"] == "keeper" and len(fds) == 3:
            if pid := self._fork("obit-keeper", fds, lambda: Resident(self._home, *fds).serve()):
                self._journals[pid] = fds.pop()
        elif message["op"] == "rescue" and len(fds) == 2:
            self._fork_rescuer(*fds)
        for fd in fds:
            os.close(fd)

    def _fork(self, name: str, kept: list[int], life: Callable[[], object]) -> int:
        """0 if the fork fails. The daemon sees the descriptors close, and tries again."""
        gc.freeze()  # a collection would write to every object, and so unshare its page
        try:
            pid = os.fork()
        except OSError as error:  # out of memory, or at the user's limit on processes
            self._daemon.send({"error": f"no process can be forked: {error.strerror}"})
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
                self._forks.discard(pid)
                self._owners.pop(pid, None)
                if (journal := self._journals.pop(pid, None)) is not None:
                    if status:
                        self._fork_rescuer(journal)
                    os.close(journal)
        except ChildProcessError:  # there is no child left
            pass

    def _resume_soon(self, pid: int) -> None:
        """An orphan is a job's, and may have been suspended on purpose."""
        if pid in self._forks and (fork := procfs.read(pid)):
            self._loop.call_later(_SUSPENSION, partial(pidfd.send, pid, fork.start, signal.SIGCONT))

    def _fork_rescuer(self, journal: int, *done: int) -> None:
        ours, theirs = _socket.socketpair()
        line = theirs.detach()
        self._fork("obit-rescuer", [journal, line, *done], lambda: _rescue(journal, line, *done))
        os.close(line)
        channel: Channel = Channel(
            self._loop, ours, lambda asked: channel.send({"pids": self._orphans(asked["marker"])})
        )

    def _orphans(self, marker: str) -> list[int]:
        """One that has shed its marker goes to the first rescuer that asks. It is a lost job's."""
        for pid in procfs.children(os.getpid()):
            if pid not in self._forks and pid not in self._owners:
                self._owners[pid] = self._owner(pid, marker)
        return [pid for pid, owner in self._owners.items() if owner == marker]

    def _owner(self, pid: int, asker: str) -> str:
        environ = b"\0" + procfs.contents(procfs.folder(pid) + "/environ")
        part, marker = (
            environ.partition(f"\0{name}=".encode())[2].partition(b"\0")[0].decode("latin-1")
            for name in (PART_MARKER, "OBIT_SOCKET")
        )
        if part and part != os.environ[PART_MARKER]:
            return ""  # a later daemon that was started from here, or one of its processes
        others = {
            _marker(traces.last_attempt(traces.Reader(fd).read())) for fd in self._journals.values()
        }
        return marker if marker and marker in others else asker

    def _start_daemon(self) -> None:
        """For a client inside a job, whose own child would be stopped as the job's leftover."""
        try:
            fd, _ = self._starter._accept()  # type: ignore[attr-defined]
        except OSError:  # it has gone again
            return
        client = _socket.socket(fileno=fd)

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


def _marker(events: list[dict[str, Any]]) -> str:
    job = traces.find(events, "job")
    return str(job["keeper"]["address"]) if job else ""


def _rescue(journal: int, line: int, *done: int) -> None:
    """The lock is waited for, so a keeper that lives, or an earlier rescuer, finishes first."""
    fcntl.flock(journal, fcntl.LOCK_EX)
    reader = traces.Reader(journal)
    events = traces.last_attempt(reader.read())
    marker, earlier = _marker(events), list(events)

    def stops() -> list[dict[str, Any]]:
        news, earlier[:] = [*earlier, *reader.read()], []
        return [event for event in news if event["event"] == traces.STOP_ASKED]

    def roots() -> list[int]:
        try:
            os.write(line, (dumps({"marker": marker}) + "\n").encode())
            answer = b""
            while not answer.endswith(b"\n") and (chunk := os.read(line, 1 << 16)):
                answer += chunk
            orphans = loads(answer)["pids"]
        except (OSError, ValueError):  # the zygote has been killed too
            orphans = []
        return list({*orphans, *procfs.marked("OBIT_SOCKET", marker)})

    if marker and not traces.find(events, "end"):
        resumed = Journal.resumed(journal)
        resumed.events = events
        try:
            rescue(resumed, roots, stops=stops)
        except (LookupError, TypeError, ValueError):  # its events are garbled, all but the marker
            plain: dict[str, Any] = {"steps": [], "command": None, "rules": rule_fields(JobSpec())}
            resumed.events = [{"event": "job", **plain}]
            rescue(resumed, roots, stops=stops)
    try:
        for fd in done:
            os.write(fd, b'{"rescued":true}\n')
    except ConnectionError:  # the daemon that asked has died, and the next will read the journal
        pass


def main() -> None:
    for name in _SHARED:
        __import__(name)
    become_subreaper()
    name_process("obit-zygote")
    Zygote(Home(sys.argv[1]), int(sys.argv[2])).run()
    os._exit(0)
