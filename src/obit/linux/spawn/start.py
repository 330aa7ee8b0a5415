"""Carries out a SpawnPlan.

posix_spawn(3) starts a process in a third of the time that a fork of Python takes, but it cannot
join a cgroup or set limits. So, as in CPython's subprocess, a plan that needs those is forked.
"""

import ctypes
import errno
import fcntl
import os
import resource
import signal
import socket
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple, NoReturn

from obit.linux.libc import ANY_CHILD, Long, ended_child, libc, mask_of, sigset, strings
from obit.linux.spawn.plan import ALL_SIGNALS, NOT_FOUND, LaunchError, SpawnPlan
from obit.linux.spawn.programs import explained, find_program, first_line
from obit.linux.streams import say
from obit.model.errors import OWN_ERROR

# obit's own code, run in place of a program. It is given the environment, and returns the status.
Call = Callable[[dict[str, str]], int]

_SETPGROUP, _SETSIGDEF, _SETSIGMASK, _SETSID = 0x02, 0x04, 0x08, 0x80
_PR_SET_PTRACER = 0x59616D61
_TRACER_PATIENCE = 10.0
_CATCHABLE = sorted(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))
_CHANGEABLE = ALL_SIGNALS & ~mask_of([signal.SIGKILL, signal.SIGSTOP])
# Larger than any C library's posix_spawnattr_t or posix_spawn_file_actions_t.
_Block = ctypes.c_char * 1024


class _Child(NamedTuple):
    """A plan, worked out as far as it can be before the child exists."""

    plan: SpawnPlan
    path: str
    argv: tuple[str, ...]
    env: dict[str, str]
    moves: list[tuple[int, int | None]]  # see `_moves`
    group: int | None  # for setpgid(2)
    call: Call | None


def spawn(plan: SpawnPlan, fds: Mapping[int, int], call: Call | None = None) -> int:
    """Start a child with `fds[n]` as its descriptor n, and return its pid. Raises LaunchError.

    With `call`, the child is a fork that runs it, which saves the start of another Python.
    """
    env = plan.environment()
    home = os.open(".", os.O_PATH) if plan.folder else None
    umask = None if plan.umask is None else os.umask(plan.umask)
    founder = _found_group() if plan.group == "joins" else 0
    try:
        if plan.folder:
            _enter(plan.folder)
        path = plan.program or ("" if call else find_program(plan.argv[0], env.get("PATH")))
        group = None if plan.group in ("ours", "session") else founder
        return _start(_Child(plan, path, plan.argv, env, _moves(fds), group, call))
    finally:
        if founder:
            os.waitpid(founder, ANY_CHILD)
        if umask is not None:
            os.umask(umask)
        if home is not None:
            _return_to(home)


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise LaunchError(f"cannot work in {folder}: {error.strerror}") from None


def _return_to(home: int) -> None:
    try:
        os.fchdir(home)
    except PermissionError:  # obit was started in a folder that it may not enter
        os.chdir("/")
    os.close(home)


def _start(child: _Child) -> int:
    plan = child.plan
    settings = plan.cgroup or plan.limits or plan.cpus or plan.tracer or plan.nice is not None
    start = (
        _fork if settings or child.call or plan.signals.ignores(signal.SIGCHLD) else _posix_spawn
    )
    try:
        try:
            return start(child)
        except OSError as error:
            if error.errno != errno.ENOEXEC or b"\0" in first_line(child.path):
                raise
        # As in a shell, a text file without "#!" is a shell script.
        return start(child._replace(path="/bin/sh", argv=("sh", child.path, *child.argv[1:])))
    except OSError as error:
        if child.call:  # a limit on processes or memory
            raise LaunchError(f"cannot start a process: {error.strerror}") from None
        raise explained(child.argv[0], child.path, error) from None


def _moves(fds: Mapping[int, int]) -> list[tuple[int, int | None]]:
    """dup2 calls as (source, target), and closes as (source, None), that overwrite no source."""
    if not fds.keys() & fds.values():
        return [(source, target) for target, source in fds.items()]
    spare = {target: at for at, target in enumerate(fds, max(*fds, *fds.values()) + 1)}
    return [
        *((source, spare[target]) for target, source in fds.items()),
        *((at, target) for target, at in spare.items()),
        *((at, None) for at in spare.values()),
    ]


def _found_group() -> int:
    """A new process group, whose leader has ended already. The caller reaps it.

    A process that leads a group cannot call setsid(2), and setsid(1) then forks and exits, so a
    job that led its group would not behave as it does without obit.
    """
    if pid := ended_child():  # if not, the job will lead its group
        os.setpgid(pid, pid)
    return pid


@lru_cache(maxsize=4)
def _attributes(blocked: int, ignored: int, group: int | None, session: bool) -> object:
    attributes = _Block()
    libc.posix_spawnattr_init(attributes)
    flags = _SETSIGDEF | _SETSIGMASK | (0 if group is None else _SETPGROUP) | _SETSID * session
    libc.posix_spawnattr_setflags(attributes, flags)
    libc.posix_spawnattr_setpgroup(attributes, group or 0)
    libc.posix_spawnattr_setsigmask(attributes, sigset(blocked))
    libc.posix_spawnattr_setsigdefault(attributes, sigset(_CHANGEABLE & ~ignored))
    return attributes


def _posix_spawn(child: _Child) -> int:
    # os.posix_spawn cannot name signals 32 and 33, which glibc then leaves ignored in the child.
    signals, in_session = child.plan.signals, child.plan.group == "session"
    attributes = _attributes(signals.blocked, signals.ignored, child.group, in_session)
    actions, pid = _Block(), ctypes.c_int()
    libc.posix_spawn_file_actions_init(actions)
    for source, target in child.moves:
        if target is None:
            libc.posix_spawn_file_actions_addclose(actions, source)
        else:
            libc.posix_spawn_file_actions_adddup2(actions, source, target)
    block = "\0".join(map("=".join, child.env.items()))
    env = strings(os.fsencode(block).split(b"\0") if block else [])
    path, argv = os.fsencode(child.path), strings(list(map(os.fsencode, child.argv)))
    error = libc.posix_spawn(ctypes.byref(pid), path, actions, attributes, argv, env)
    libc.posix_spawn_file_actions_destroy(actions)
    if error:
        raise OSError(error, os.strerror(error))
    return pid.value


def _fork(child: _Child) -> int:
    """The child says on a pipe why it failed: an errno, and what it was setting if not the exec."""
    errors, low = os.pipe()
    highest = max((fd or 0 for move in child.moves for fd in move), default=0)
    tell = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, highest + 1)
    os.close(low)
    with open(errors, "rb") as answer:
        try:
            if (pid := fork()) == 0:
                _become(child, tell)
        finally:
            os.close(tell)
        number, _, setting = answer.read().decode().partition(" ")
    if not number:
        return pid
    os.waitpid(pid, 0)
    if setting:
        raise LaunchError(f"cannot {setting}: {os.strerror(int(number))}")
    raise OSError(int(number), os.strerror(int(number)))


def _become(child: _Child, tell: int) -> NoReturn:
    plan, status, doing = child.plan, NOT_FOUND, "join its cgroup"
    try:
        if plan.cgroup:
            os.write(os.open(plan.cgroup, os.O_WRONLY), b"0")
        doing = "set its process group and descriptors"
        _arrange(child)
        doing = f"set its niceness to {plan.nice}"
        if plan.nice is not None:
            os.setpriority(os.PRIO_PROCESS, 0, plan.nice)
        doing = "set its CPUs and resource limits"
        if plan.cpus:
            os.sched_setaffinity(0, plan.cpus)
        for which, limit in plan.limits:
            resource.setrlimit(which, limit)
        if plan.tracer:
            _await_tracer(*plan.tracer)
        doing = ""
        libc.sigprocmask(signal.SIG_SETMASK, sigset(plan.signals.blocked), None)
        if child.call is None:
            os.execve(child.path, child.argv, {k: v for k, v in child.env.items() if k})
        status = _run_call(child.call, child.env)
    except OSError as error:
        os.write(tell, f"{error.errno or errno.EINVAL} {doing}".encode())
    finally:
        os._exit(status)


def _arrange(child: _Child) -> None:
    if child.group is not None:
        os.setpgid(0, child.group)
    elif child.plan.group == "session":
        os.setsid()
    for source, target in child.moves:
        os.close(source) if target is None else os.dup2(source, target)
    # obit's own code goes on ignoring SIGPIPE, but a stop signal must end it as it would a program.
    for number in [signal.SIGINT] if child.call else _CATCHABLE:
        ignored = child.plan.signals.ignores(number)
        signal.signal(number, signal.SIG_IGN if ignored else signal.SIG_DFL)


def _await_tracer(pid: int, address: str) -> None:
    """The tracer closes the connection once it has seized this process."""
    libc.prctl(_PR_SET_PTRACER, Long(pid), Long(0), Long(0), Long(0))  # Yama asks for this
    try:
        with socket.socket(socket.AF_UNIX) as tracer:
            tracer.settimeout(_TRACER_PATIENCE)
            tracer.connect("\0" + address)
            tracer.recv(1)
    except OSError:  # it has ended, which the keeper reports
        pass


def _run_call(call: Call, env: dict[str, str]) -> int:
    try:
        close_private_descriptors(keep=-1)
        return call(env)
    except Exception as error:  # noqa: BLE001 - it must not unwind into the spawner's code
        say(str(error) or repr(error))
        return OWN_ERROR


def fork() -> int:
    """Without Python 3.12's warning about threads: the keeper's only read files, under no lock."""
    if sys.version_info >= (3, 12) and len(os.listdir("/proc/self/task")) > 1:
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    return os.fork()


def close_private_descriptors(keep: int) -> None:
    """After a fork, close what an exec would have closed."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            if fd > 2 and fd != keep and not os.get_inheritable(fd):
                os.close(fd)
        except OSError:  # it was the listing's own
            pass
