"""The daemon's life: one for each OBIT_HOME, detached from whoever started it.

It may be killed at any moment, so it has nothing to do at its end but save the next one some work.
"""

from __future__ import annotations

import fcntl
import gc
import logging
import os
import resource
import signal
import sys
import time
from contextlib import nullcontext, suppress
from logging.handlers import RotatingFileHandler

from obit.linux.inotify import watch_removals
from obit.linux.streams import reserve_standard_descriptors
from obit.linux.systemd import scope
from obit.model.errors import OWN_ERROR, ObitError
from obit.queue import locks, repair
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.engine import engine_module
from obit.queue.home import Home
from obit.queue.server.notify import Notifier
from obit.queue.server.on_end import EndHooks
from obit.queue.server.sessions import Server
from obit.queue.start_daemon import taking_over
from obit.queue.state.database import Database
from obit.queue.state.store import Store
from obit.queue.unresponsive import Unresponsive
from obit.wire.loop import Loop

_LOCK_PATIENCE = 20.0
_GC_THRESHOLD = 20_000  # reports are many objects that die young, and with no cycles among them
_SHUTTING_DOWN = 0.1  # between two looks at whether the last job has ended
_WITHOUT_INOTIFY = 60.0
_DELETING = 0.5  # by when the deletion of the whole folder has reached the socket

log = logging.getLogger("obit.queue")


def main(path: str, foreground: bool) -> int:
    """In the background, standard output is a pipe that is closed once the daemon is listening."""
    if not foreground and os.fork():
        os._exit(0)
    if not foreground:  # or a pipe of the starter's would stay open for as long as the daemon runs
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    reserve_standard_descriptors()
    for fd in (0, 1, 2):
        os.set_inheritable(fd, True)
    os.chdir("/")
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        ignored = number in (signal.SIGPIPE, signal.SIGXFSZ)
        signal.signal(number, signal.SIG_IGN if ignored else signal.SIG_DFL)
    home = Home(path)
    try:
        home.prepare()
        with taking_over(home) if foreground else nullcontext():
            if not _take_lock(home):
                if foreground:
                    raise ObitError(f"a daemon already serves {home.path}; see obit daemon status")
                return 0
            server = _start(home, foreground)
    except (ObitError, OSError) as error:
        words = (isinstance(error, PermissionError) and home.unwritable()) or error
        print(f"obit: {words}" if foreground else words, file=sys.stderr if foreground else None)
        return OWN_ERROR
    if not foreground:
        os.dup2(0, 1)
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        server.loop.run_until(lambda: server.finished)
        server.dispatcher.withdraw_prefetched()
    except ObitError as error:  # the database cannot be read, which the next daemon will say
        log.error("the daemon ends: %s", error)
        return OWN_ERROR
    log.info("the daemon ends")
    with suppress(OSError):  # it was asked to end, so its zygote is to start no other
        os.unlink(home.notifying)
    if os.path.exists(home.run + "/socket"):  # or else the folder is being deleted
        server.dispatcher.commit()
    server.dispatcher.table.store.database.close()
    return 0


def _take_lock(home: Home) -> bool:
    """False if another daemon answers. One that only holds the lock is waited for."""
    lock = os.open(home.daemon_lock, os.O_CREAT | os.O_RDWR, 0o600)
    deadline = time.monotonic() + _LOCK_PATIENCE
    while time.monotonic() < deadline:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if sock := home.connect():
                sock.close()
                return False
            time.sleep(0.01)
        else:
            return True
    if holder := locks.holder_of(home.daemon_lock):
        raise ObitError(f"the queue is locked by {Unresponsive('a daemon', holder).words}")
    raise ObitError(
        f"the queue in {home.path} is locked by a daemon that cannot be reached, perhaps on another"
        " machine; give each machine an OBIT_HOME of its own"
    )


def _start(home: Home, foreground: bool) -> Server:
    handler: logging.Handler = logging.StreamHandler()
    if not foreground:
        handler = RotatingFileHandler(home.daemon_log, maxBytes=1 << 20, backupCount=1)
        os.dup2(os.open(home.daemon_log, os.O_WRONLY | os.O_APPEND), 2)
    logging.basicConfig(handlers=[handler], level=logging.INFO, format="%(asctime)s %(message)s")
    logging.raiseExceptions = False  # a full disk
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    repair.replace_if_gone(home)
    loop, store = Loop(), Store(Database(home))
    dispatcher = Dispatcher(
        home, store, loop, lambda to: engine_module("local").LocalEngine(home, loop, to, usual)
    )
    EndHooks(loop, dispatcher)
    Notifier(loop, dispatcher)
    dispatcher.recover()
    store.database.check_pages_soon(loop)
    server = Server(loop, home.listen(), dispatcher)
    _end_on_signals(server)
    _end_with_home(server, home)
    log.info("the daemon starts as pid %d", os.getpid())
    return server


def _end_on_signals(server: Server) -> None:
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)

    def signalled() -> None:
        server.loop.remove_reader(reader)
        if (allowed := scope.time_to_shut_down()) is not None:
            # A keeper that could get no scope hears of the shutdown from nobody else.
            server.dispatcher.stop_for_shutdown(allowed)
            end_once_idle()
        else:
            server.finished = True

    def end_once_idle() -> None:
        server.finished = not server.dispatcher.running_here()
        server.loop.call_later(_SHUTTING_DOWN, end_once_idle)

    server.loop.add_reader(reader, signalled)


def _end_with_home(server: Server, home: Home) -> None:
    """End the daemon when its socket is deleted. If only the database is, a commit restores it."""
    path = home.run + "/socket"
    ours = os.stat(path)

    def check(news: bytes = b"") -> None:
        try:
            server.finished |= not os.path.samestat(os.stat(path), ours)
        except OSError:  # it has been deleted, or the folder has been moved
            server.finished = True
        if news:
            server.loop.call_later(_DELETING, server.dispatcher.commit)

    def poll() -> None:
        check()
        server.loop.call_later(_WITHOUT_INOTIFY, poll)

    try:
        watch = watch_removals(home.run, home.path)
    except OSError:  # the user has used up their inotify instances
        poll()
    else:
        server.loop.add_reader(watch, lambda: check(os.read(watch, 1 << 16)))
        check()


if __name__ == "__main__":
    status = main(sys.argv[1], "--foreground" in sys.argv[2:])
    if sys.stdout:
        sys.stdout.flush()
    os._exit(status)
