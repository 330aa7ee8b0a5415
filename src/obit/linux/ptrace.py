"""Follows a process and all that descend from it, to learn how each ends. See ptrace(2).

A traced process stops at each fork, signal and exit, and is let go at once. No stop is ever taken
off the kernel's queue, so if the tracer is killed, a signal that was on its way is still delivered.
"""

import ctypes
import os
import signal
import threading
from collections.abc import Callable

from obit.linux import procfs
from obit.linux.libc import ANY_CHILD, checked, libc

_CONTINUE, _GET_EVENT_MESSAGE, _SEIZE, _LISTEN = 7, 0x4201, 0x4206, 0x4208
_FORKS, _VFORKS, _CLONES, _EXITS = 0x02, 0x04, 0x08, 0x40  # options
_EVENT_EXIT, _EVENT_STOP = 6, 128
_OF_THIS_THREAD = 0x20000000  # __WNOTHREAD
_ENDED = (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED)

_ptrace = libc["ptrace"]
_ptrace.argtypes, _ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def seize(pid: int) -> None:
    """The calling thread becomes its tracer, and must then call `follow`. Raises OSError."""
    checked(_ptrace(_SEIZE, pid, 0, _FORKS | _VFORKS | _CLONES | _EXITS))


def detain_at_exit(pid: int, start: int, then: Callable[[], object]) -> None:
    """Keep a process from finishing its exit for as long as we live, if it may be traced.

    `then` is called in another thread when it has got that far. Its children are not traced.
    """
    tried = threading.Event()

    def detain(*_: object) -> None:
        then()
        threading.Event().wait()

    def trace() -> None:
        # If the pid has become a stranger's, this thread's end lets that one go.
        seized = _ptrace(_SEIZE, pid, 0, _EXITS) == 0 and procfs.is_running(pid, start)
        tried.set()
        if seized:
            follow(detain, lambda _: None)

    try:
        threading.Thread(target=trace, daemon=True).start()
    except RuntimeError:  # the user's limit on tasks has been reached
        return
    tried.wait()


def available() -> bool:
    """Whether a process can be traced here. Yama, seccomp or another tracer may prevent it."""
    release, hold = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(hold)
        os.read(release, 1)
        os._exit(0)
    seized: int = _ptrace(_SEIZE, pid, 0, 0)
    os.close(release)
    os.close(hold)
    os.waitpid(pid, 0)
    return seized == 0


def follow(
    exiting: Callable[[int, int], object], ended: Callable[[os.waitid_result], object]
) -> None:
    """Returns when this thread has no tracee left. Both are called for threads too.

    `exiting` gets a pid and a wait status while the process still has its memory, though SIGKILL
    may leave no time for that. `ended` is called before the process's parent can reap it.
    """
    options = os.WEXITED | os.WSTOPPED | os.WNOWAIT | ANY_CHILD | _OF_THIS_THREAD
    message = ctypes.c_ulong()
    while True:
        try:
            info = os.waitid(os.P_ALL, 0, options)
        except ChildProcessError:
            return
        assert info is not None
        pid, (event, number) = info.si_pid, divmod(info.si_status, 256)
        if info.si_code in _ENDED:
            ended(info)
            os.waitid(os.P_PID, pid, os.WEXITED | ANY_CHILD)
        elif event == _EVENT_STOP and number != signal.SIGTRAP:
            _ptrace(_LISTEN, pid, 0, 0)  # it is suspended, and stays so until SIGCONT
        else:
            if event == _EVENT_EXIT:
                _ptrace(_GET_EVENT_MESSAGE, pid, 0, ctypes.addressof(message))
                exiting(pid, message.value)
            _ptrace(_CONTINUE, pid, 0, 0 if event else number)
