"""Where each run's standard streams lead.

A stream goes straight to its file or console whenever it can. Only prefixes, rotation, a copy to
two places and the idle timeout need the output helper in between.
"""

from __future__ import annotations

import os
import stat

from obit.linux.spawn import LaunchError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from obit.keeper.context import Context
    from obit.keeper.relay import RelayLink
    from obit.model.spec import JobSpec, Step

_NAMES = {1: "stdout", 2: "stderr"}
_WIDEST_PREFIX = 20
_NULL_DEVICE = os.makedev(1, 3)


def _open(path: str, flags: int) -> int:
    """A FIFO with nobody at its other end is refused, where a plain open would wait."""
    try:
        if flags & os.O_CREAT and not os.path.isdir(os.path.dirname(path)):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    except OSError as error:
        raise LaunchError(f"cannot open {path}: {error.strerror}") from None
    os.set_blocking(fd, True)
    return fd


def _is_null(fd: int) -> bool:
    found = os.fstat(fd)
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == _NULL_DEVICE


class Output:
    def __init__(
        self, spec: JobSpec, context: Context, attempt: int, start_relay: Callable[[], RelayLink]
    ) -> None:
        self._spec, self._context, self._start_relay = spec, context, start_relay
        self._appending = spec.append or attempt > 1
        self._files: dict[int, int] = {}  # the job's own, by the descriptor that they stand for
        self._written: set[str] = set()
        self._last_run: dict[str, int] = {}
        self._several = len(spec.own_steps) > 1
        self._width = min(max(len(step.name) for step in spec.steps), _WIDEST_PREFIX)
        self.relay: RelayLink | None = None
        self.inputs = _Inputs()

    def open(self) -> None:
        """Raises LaunchError."""
        spec = self._spec
        if spec.stdin is not None:
            self.inputs.path = self._context.path(spec.stdin)
            self._files[0] = _open(self.inputs.path, os.O_RDONLY)
        for number, path in ((1, spec.stdout), (2, spec.stderr)):
            if number == 2 and path is not None and path == spec.stdout:
                self._files[2] = os.dup(self._files[1])
            elif path is not None:
                self._files[number] = self._create(self._context.path(path))

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def console(self, number: int) -> int:
        return self._files.get(number, number)

    def for_run(self, step: Step) -> dict[int, int]:
        """New descriptors for the caller to close. Raises LaunchError."""
        fds: dict[int, int] = {}
        try:
            if 0 in self._files:
                fds[0] = os.dup(self._files[0])
            folder = self._log_folder(step)
            routes = [self._route(step, number, folder) for number in (1, 2)]
            for number, (console, path) in enumerate(routes, 1):
                if number == 2 and 1 in fds and self._is_joined(*routes):
                    fds[2] = fds[1]
                elif (fd := self._connect(step, number, console, path)) is not None:
                    fds[number] = fd
        except (LaunchError, OSError) as error:  # OSError is a limit on descriptors
            for fd in set(fds.values()):
                os.close(fd)
            raise LaunchError(str(error)) from None
        return fds

    def _route(self, step: Step, number: int, folder: str | None) -> tuple[bool, str | None]:
        """Whether a stream goes to the console, and the file that it goes to."""
        if (own := (step.stdout, step.stderr)[number - 1]) is not None:
            return False, self._context.path(own)
        if step.output == "none":
            return False, None
        if folder is None:
            return True, None
        return step.output == "both", os.path.join(folder, _NAMES[number])

    def _is_joined(self, first: tuple[bool, str | None], second: tuple[bool, str | None]) -> bool:
        """One pipe for both streams keeps their lines in order."""
        if first != second:
            return False
        return not first[0] or (
            self.relay is not None and os.path.sameopenfile(self.console(1), self.console(2))
        )

    def _connect(self, step: Step, number: int, console: bool, path: str | None) -> int | None:
        prefixed = console and self._several and not _is_null(self.console(number))
        watched = self._spec.idle_timeout is not None
        if prefixed or watched or (path and (console or step.rotate_size)):
            self.relay = self.relay or self._start_relay()
            # An error shows now, as a failure to start. A FIFO's reader would see its end.
            if path and (os.path.isfile(path) or not os.path.exists(path)):
                os.close(self._create(path))
            return self.relay.open_stream(
                console=number if console else None,
                prefix=f"{step.name:{self._width}} | " if prefixed else None,
                file=path,
                append=True,
                rotate_size=step.rotate_size,
                rotate_backups=step.rotate_backups,
            )
        if console:
            return os.dup(self._files[number]) if number in self._files else None
        return self._create(path) if path else os.open(os.devnull, os.O_WRONLY)

    def _create(self, path: str) -> int:
        """Only the first to open a file empties it."""
        keep = self._appending or path in self._written
        self._written.add(path)
        return _open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if keep else os.O_TRUNC))

    def _log_folder(self, step: Step) -> str | None:
        """Runs are numbered on from those that the folder already holds, so no log is replaced."""
        if self._spec.log_dir is None or step.output in ("console", "none"):
            return None
        parent = os.path.join(self._context.path(self._spec.log_dir), step.name)
        while True:
            number = self._last_run[step.name] = self._last_run.get(step.name, 0) + 1
            try:
                os.makedirs(folder := os.path.join(parent, str(number)))
            except FileExistsError:
                continue
            except OSError as error:
                raise LaunchError(f"cannot make {folder}: {error.strerror}") from None
            return folder


class _Inputs:
    """The names in /proc of what the job was given to read, which are not pipes of its own."""

    path: str | None = None

    def __contains__(self, link: object) -> bool:
        from obit.linux.survey import stdin_of

        return link in (self.path, stdin_of(os.getpid()))
