"""A leader that is obit's own code. A fork spares it the start of another Python."""

from __future__ import annotations

import os

from obit.linux.libc import libc, sigset
from obit.linux.spawn import LaunchError, close_private_descriptors, fork
from obit.linux.streams import say
from obit.model.errors import OWN_ERROR
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from obit.linux.spawn import Heritage


def spawn_call(
    call: Callable[[dict[str, str]], int],
    env: Mapping[str, str | None],
    fds: Mapping[int, int],
    heritage: Heritage,
) -> int:
    """The child exits with what `call` returns for its environment. `fds` are 0 to 2 at most.

    Until `call` changes them, a stop signal ends it as it would a program that has just started.
    """
    try:
        pid = fork()
    except OSError as error:  # a limit on processes or memory
        raise LaunchError(f"cannot start a process: {error.strerror}") from None
    if pid:
        return pid
    status = OWN_ERROR
    try:
        if heritage.cgroup:
            os.write(os.open(heritage.cgroup, os.O_WRONLY), b"0")
        if heritage.group != "ours":
            os.setpgid(0, 0)
        for target, source in fds.items():
            os.dup2(source, target)
        close_private_descriptors(keep=-1)
        if not heritage.signals.ignores(signal.SIGINT):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        libc.sigprocmask(signal.SIG_SETMASK, sigset(heritage.signals.blocked), None)
        status = call({name: value for name, value in env.items() if value is not None})
    except Exception as error:  # noqa: BLE001 - it must not unwind into the keeper's code
        say(str(error) or repr(error))
    finally:
        os._exit(status)
