"""Copies a job's output from pipes into files, so that nothing the job does can damage the files.

A job that held its log itself would empty it with `echo >/dev/stderr`, which opens it anew.

The job's end of each pipe is open for reading too. So the pipe never lacks a reader, and a killed
keeper is no SIGPIPE for the job: its output waits in the pipe until a rescuer takes that over.

A thread does the copying, so a flood or a slow disk does not delay the loop. It is started only
after a moment, since the output of a very short job fits in its pipe.
"""

from __future__ import annotations

import fcntl
import os
import select
import threading
from contextlib import suppress

from obit.keeper.log import Log
from obit.keeper.output.captured_log import CapturedLog
from obit.keeper.output.tails import Tail
from obit.linux import pipes
from obit.model.events import LogOpened
from obit.wire.loop import Loop, Timer

_THREAD_AFTER = 0.01
_USUAL_PIPE = 1 << 16
_LARGE_PIPE = 1 << 20  # only for a flood, since the kernel limits each user's pipes in total


class Capture:
    """The captured files of one attempt. Its methods are for the loop's thread."""

    def __init__(self, loop: Loop, log: Log, max_size: int | None) -> None:
        self._loop, self._log, self._max_size = loop, log, max_size
        self._lock = threading.Lock()  # of the next three, and of the files
        self._pipes: dict[int, CapturedLog] = {}  # by read end
        self._closed: list[CapturedLog] = []  # whose pipes have ended
        self._in_trouble: set[CapturedLog] = set()
        self._announced: set[CapturedLog] = set()
        self._timer: Timer | None = None
        self._epoll: select.epoll | None = None
        self._thread: threading.Thread | None = None
        self._news = self._finished = -1  # eventfds: from the thread, and to it

    def open(self, file: int, opened: LogOpened, tail: Tail) -> int:
        """Take over a descriptor of a file, and return the end of a pipe for the job.

        Raises OSError, and the file is then still the caller's.
        """
        source, sink = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            theirs = os.open(f"/proc/self/fd/{sink}", os.O_RDWR)
        except OSError:
            os.close(source)
            raise
        finally:
            os.close(sink)
        self._log.write(opened.replace(pipe=f"pipe:[{os.fstat(source).st_ino}]"))
        self.adopt(source, file, opened, tail)
        return theirs

    def adopt(self, source: int, file: int, opened: LogOpened, tail: Tail | None = None) -> None:
        """Take over a pipe's read end, which must not block, and a descriptor of its file."""
        with self._lock:
            self._pipes[source] = CapturedLog(file, opened, self._max_size, tail)
        if self._epoll:
            self._epoll.register(source, select.EPOLLIN)
        elif self._timer is None:
            self._timer = self._loop.call_later(_THREAD_AFTER, self._start_thread)

    def flush(self) -> None:
        """Copy all that the job has written so far."""
        if self._pipes or self._closed:
            with self._lock:
                ready = select.poll()
                for source in self._pipes:
                    ready.register(source, select.POLLIN)
                for source, _ in ready.poll(0):
                    self._copy(source, pipes.backlog(source))
            self._tell()

    def close(self) -> None:
        """The job has no process left. One outside it that has kept a pipe is not waited for."""
        if self._timer:
            self._timer.cancel()
        if self._thread and self._epoll:
            os.eventfd_write(self._finished, 1)
            self._thread.join()
            self._loop.remove_reader(self._news)
            self._epoll.close()
            os.close(self._news)
            os.close(self._finished)
        self._thread = self._epoll = None
        for source, log in list(self._pipes.items()):
            if waiting := pipes.backlog(source):
                self._copy(source, waiting, may_end=False)
            os.close(source)
            self._closed.append(log)
        self._pipes = {}
        self._tell()

    def _start_thread(self) -> None:
        try:
            self._epoll = select.epoll()
            self._news = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            self._finished = os.eventfd(0, os.EFD_CLOEXEC)
            for fd in (self._finished, *self._pipes):
                self._epoll.register(fd, select.EPOLLIN)
            thread = threading.Thread(target=self._run, args=(self._epoll,), daemon=True)
            thread.start()
        except (OSError, RuntimeError):  # descriptors or tasks have run out, so the loop must do it
            for fd in {self._news, self._finished} - {-1}:
                os.close(fd)
            self._epoll, self._news, self._finished = None, -1, -1
            self._poll()
        else:
            self._thread = thread
            self._loop.add_reader(self._news, self._hear)

    def _poll(self) -> None:
        self.flush()
        self._timer = self._loop.call_later(_THREAD_AFTER, self._poll)

    def _run(self, epoll: select.epoll) -> None:
        while True:
            for source, _ in epoll.poll():
                if source == self._finished:
                    return
                with self._lock:
                    if source in self._pipes:
                        self._copy(source, _LARGE_PIPE)
                    if self._closed or self._in_trouble:
                        os.eventfd_write(self._news, 1)

    def _copy(self, source: int, most: int, may_end: bool = True) -> None:
        """One read. A pipe that has no writer left is closed."""
        log = self._pipes[source]
        try:
            data = os.read(source, most or 1)
        except BlockingIOError:  # another caller took it first
            return
        if data:
            log.write(memoryview(data))
            if log.error and log not in self._announced:
                self._in_trouble.add(log)
            if _USUAL_PIPE // 2 <= len(data) <= _USUAL_PIPE:
                with suppress(OSError):  # the user's pipes are at their limit
                    fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, _LARGE_PIPE)
        elif may_end:
            if self._epoll:
                self._epoll.unregister(source)
            os.close(source)
            self._closed.append(self._pipes.pop(source))

    def _hear(self) -> None:
        os.eventfd_read(self._news)
        self._tell()

    def _tell(self) -> None:
        """Journal what has become of the files."""
        if not (self._in_trouble or self._closed):
            return
        with self._lock:
            troubled, closed = self._in_trouble, self._closed
            self._in_trouble, self._closed = set(), []
            self._announced |= troubled
        for log in () if self._log.closed else troubled:
            self._log.note(f"cannot write to {log.path}: {log.error}; the job goes on without it")
        for log in closed:
            if (event := log.close()) and not self._log.closed:
                self._log.write(event)
