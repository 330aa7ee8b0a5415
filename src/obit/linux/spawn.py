"""Starting a program with exactly the state that it should have."""

from __future__ import annotations

import errno
import os
import sys

from obit.linux.inherited import Signals
from obit.linux.libc import BLOCK, Block, Long, address_of, libc, sigset, strings
from obit.model.errors import ObitError
from obit.model.record import Record
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Literal

    Group = Literal["ours", "leads", "joins", "session"]

NOT_FOUND = 127
NOT_EXECUTABLE = 126
ALL_SIGNALS = (1 << 64) - 1

_SETPGROUP, _SETSIGDEF, _SETSIGMASK, _SETSID = 0x02, 0x04, 0x08, 0x80
_CLONE_VM, _CLONE_VFORK = 0x100, 0x4000
_WALL = 0x40000000
_ENCODING = sys.getfilesystemencoding()


class LaunchError(ObitError):
    """`status` is what a shell would give."""

    def __init__(self, message: str, status: int = NOT_EXECUTABLE) -> None:
        super().__init__(message)
        self.status = status


class Heritage(Record):
    """What every process of one job is started with."""

    env: dict[str, str]
    signals: Signals = Signals()
    umask: int | None = None
    cgroup: str | None = None  # the cgroup.procs file to join
    # The spawner's process group, a new one that it leads or does not lead, or a new session.
    group: Group = "leads"
    # Only a task has these, where its client's differ from the keeper's.
    limits: Sequence[tuple[int, tuple[int, int]]] = ()
    cpus: Sequence[int] = ()
    nice: int | None = None


class Launch(Record):
    argv: Sequence[str]
    env: Mapping[str, str | None] = {}  # changes to the heritage's; None removes a variable
    folder: str | None = None
    program: str | None = None  # where argv[0] is, if that has been looked up
    heritage: Mapping[str, object] = {}  # changes to its other fields
    call: Callable[[dict[str, str]], int] | None = None  # run in a fork, in place of `argv`


class Exec(Record):
    """A launch as the kernel takes it."""

    path: str
    argv: list[bytes]
    env: list[bytes]
    moves: list[tuple[int, int | None]]  # see `_moves`
    group: int | None  # for setpgid(2)


def spawn(launch: Launch, fds: Mapping[int, int], heritage: Heritage) -> int:
    """Start a child with `fds[n]` as its descriptor n. Raises LaunchError."""
    heritage = heritage.replace(**launch.heritage) if launch.heritage else heritage
    env = {**heritage.env, **launch.env}
    if launch.call:
        from obit.linux.forked import spawn_call

        return spawn_call(launch.call, env, fds, heritage)
    home = os.open(".", os.O_PATH) if launch.folder else None
    umask = None if heritage.umask is None else os.umask(heritage.umask)
    try:
        if launch.folder:
            _enter(launch.folder)
        path = launch.program or find_program(launch.argv[0], env.get("PATH"))
        block = "\0".join([f"{name}={value}" for name, value in env.items() if value is not None])
        entries = _encoded([block])[0].split(b"\0") if block else []
        try:
            return _start(path, launch.argv, entries, fds, heritage)
        except OSError as error:
            raise _explained(launch.argv[0], path, error) from None
    finally:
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


def _encoded(words: Iterable[str]) -> list[bytes]:
    return [word.encode(_ENCODING, "surrogateescape") for word in words]


def find_program(name: str, search: str | None) -> str:
    """As execvp(3) would. A match that cannot be executed is the last resort."""
    if "/" in name:
        return name
    paths = [f"{folder or '.'}/{name}" for folder in (search or os.defpath).split(":")]
    for mode in (os.X_OK, os.F_OK):
        for path in paths:
            if os.access(path, mode) and not os.path.isdir(path):
                return path
    raise LaunchError(f"{name or repr(name)}: command not found{_hint(name)}", NOT_FOUND)


def _hint(name: str) -> str:
    if os.path.isfile(name):
        return f"; write ./{name} for the one in this folder"
    if " " in name:
        return "; a shell's command line needs sh -c before it"
    return "; a variable needs env before it" if "=" in name else ""


def _first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(256)
    except OSError:  # it can be executed but not read
        return b"\0"


def _explained(name: str, path: str, error: OSError) -> LaunchError:
    if os.path.isdir(path):
        return LaunchError(f"{name}: is a folder, not a program")
    if error.errno == errno.EACCES and os.path.isfile(path) and not os.access(path, os.X_OK):
        return LaunchError(f"{name}: is not executable; try chmod +x {path}")
    if error.errno != errno.ENOENT:
        return LaunchError(f"{name}: {error.strerror}")
    if not os.path.exists(path):
        return LaunchError(f"{name}: no such file", NOT_FOUND)
    line = _first_line(path)
    if line.startswith(b"#!") and line.endswith(b"\r\n"):
        return LaunchError(f"{name}: has Windows line endings (CRLF); try dos2unix", NOT_FOUND)
    needed = os.fsdecode(line[2:].strip()) if line.startswith(b"#!") else "its loader"
    return LaunchError(f"{name}: needs {needed}, which is missing", NOT_FOUND)


def _start(
    path: str, argv: Sequence[str], env: list[bytes], fds: Mapping[int, int], heritage: Heritage
) -> int:
    by_fork = heritage.cgroup or heritage.signals.ignores(signal.SIGCHLD)
    adjusted = heritage.limits or heritage.cpus or heritage.nice is not None
    start = _posix_spawn
    if by_fork or adjusted:
        from obit.linux.fork_exec import fork_and_exec as start
    founder = _found_group() if heritage.group == "joins" else 0
    group = None if heritage.group in ("ours", "session") else founder
    plan = Exec(path=path, argv=_encoded(argv), env=env, moves=_moves(fds), group=group)
    try:
        return start(plan, heritage)
    except OSError as error:
        if error.errno != errno.ENOEXEC or b"\0" in _first_line(path):
            raise
        # As in a shell, a text file without "#!" is a shell script.
        return start(plan.replace(path="/bin/sh", argv=_encoded(["sh", path, *argv[1:]])), heritage)
    finally:
        if founder:
            os.waitpid(founder, _WALL)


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
    stack = Block()
    top = Long((address_of(stack) + BLOCK) & ~15)
    pid: int = libc.clone(libc.getpid, top, _CLONE_VM | _CLONE_VFORK, None)
    if pid <= 0:  # an emulator refuses it; the job will lead its group
        return 0
    os.setpgid(pid, pid)
    return pid


def _posix_spawn(plan: Exec, heritage: Heritage) -> int:
    # os.posix_spawn cannot name signals 32 and 33, which glibc then leaves ignored in the child.
    attributes, actions, pid = Block(), Block(), Block()
    libc.posix_spawnattr_init(attributes)
    flags = _SETSIGDEF | _SETSIGMASK | (0 if plan.group is None else _SETPGROUP)
    libc.posix_spawnattr_setflags(attributes, flags | _SETSID * (heritage.group == "session"))
    libc.posix_spawnattr_setpgroup(attributes, plan.group or 0)
    libc.posix_spawnattr_setsigmask(attributes, sigset(heritage.signals.blocked))
    unchangeable = 1 << (signal.SIGKILL - 1) | 1 << (signal.SIGSTOP - 1)
    defaults = ALL_SIGNALS & ~heritage.signals.ignored & ~unchangeable
    libc.posix_spawnattr_setsigdefault(attributes, sigset(defaults))
    libc.posix_spawn_file_actions_init(actions)
    for source, target in plan.moves:
        if target is None:
            libc.posix_spawn_file_actions_addclose(actions, source)
        else:
            libc.posix_spawn_file_actions_adddup2(actions, source, target)
    error = libc.posix_spawn(
        pid, os.fsencode(plan.path), actions, attributes, strings(plan.argv), strings(plan.env)
    )
    libc.posix_spawn_file_actions_destroy(actions)
    if error:
        raise OSError(error, os.strerror(error))
    return int.from_bytes(pid[:4], sys.byteorder)


def fork() -> int:
    """Without Python 3.12's warning about threads: the keeper's only read files, under no lock."""
    if sys.version_info >= (3, 12) and len(os.listdir("/proc/self/task")) > 1:
        import warnings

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


def python_command(module: str, *arguments: str) -> list[str]:
    """Runs `main()` of one of obit's modules, whatever the job's environment and folder are."""
    paths = [os.path.abspath(path) for path in sys.path if path]
    code = f"import sys; sys.path[:] = {paths!a}; from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-c", code, *arguments]
