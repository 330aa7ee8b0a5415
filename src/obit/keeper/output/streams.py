"""Where each run's standard streams lead.

A stream goes straight to its console, and to its file by way of capture.py. A file that another
system's job file names is handed to the job itself, as that system would. Prefixes, rotation, a
copy to two places, the idle timeout and --tty need the output helper in between.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Collection, Mapping
from functools import cached_property

from obit.decide.triggers import Emit, OutputWritten, ReaderSlow
from obit.keeper.context import Context
from obit.keeper.log import Log
from obit.keeper.output.capture import Capture
from obit.keeper.output.excerpts import ExcerptReader
from obit.keeper.output.link import HelperLink
from obit.keeper.output.opening import open_file
from obit.keeper.output.protocol import Route
from obit.keeper.output.tails import Tail
from obit.keeper.output.terminal import TERM
from obit.keeper.spawn.reaper import OwnReaper
from obit.linux.spawn import LaunchError
from obit.linux.survey import stdin_of
from obit.model.errors import ObitError
from obit.model.events import LogOpened, every
from obit.model.excerpt import Excerpt
from obit.model.spec import Step
from obit.wire.loop import Loop

_PATIENCE = 2.0  # a slow reader keeps the ending from the journal for no longer
_NAMES = {1: "stdout", 2: "stderr"}
_WIDEST_PREFIX = 20
_OWN_DIALECTS = ("command", "toml")
_NULL_DEVICE = os.makedev(1, 3)


def _open(path: str, flags: int) -> int:
    """A descriptor that the job can be given. Raises LaunchError."""
    try:
        fd = open_file(path, flags)
    except OSError as error:
        raise LaunchError(f"cannot open {path}: {error.strerror}") from None
    os.set_blocking(fd, True)
    return fd


def _is_empty(path: str) -> bool:
    try:
        return not os.stat(path).st_size
    except OSError:  # the open will say why, or make it
        return False


def _is_null(fd: int) -> bool:
    found = os.fstat(fd)
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == _NULL_DEVICE


class Output:
    def __init__(
        self, loop: Loop, log: Log, emit: Emit, context: Context, reaper: OwnReaper
    ) -> None:
        self._loop, self._log, self._emit, self._reaper = loop, log, emit, reaper
        self._spec, self._context = (spec := context.spec), context
        self._appending = spec.append or context.assignment.attempt > 1
        self._files: dict[int, int] = {}  # the job's own, by the descriptor that they stand for
        self._written: set[str] = set()
        self._last_run: dict[str, int] = {}
        self._several = len(context.own_steps) > 1
        self._link: HelperLink | None = None
        self._capture = Capture(loop, log, spec.max_log)
        self._captured = self._has_run = False
        self._excerpts = ExcerptReader(loop, len(spec.steps))
        self.inputs = _Inputs()
        self.window: tuple[int, int] | None = None  # the size of a terminal that --tty makes
        self._given: dict[int, int] = {}
        self._terminal_path: str | None = None

    def give(self, streams: dict[int, int]) -> None:
        """Take over descriptors that stand in for the queue's log and for no input."""
        self._given = streams

    def terminal(self) -> tuple[int, LogOpened]:
        """The master of the latest run's terminal, and the file that it fills. Raises ObitError."""
        logs = (
            log for log in every(LogOpened, self._log.events) if log.path == self._terminal_path
        )
        if not (self._link and self._link.master and (log := next(logs, None))):
            raise ObitError("the job has no terminal")
        return self._link.master, log

    def open(self) -> None:
        """Open the job's own input and output files. Raises LaunchError."""
        spec = self._spec
        if spec.stdin is not None:
            self.inputs.path = self._context.path(spec.stdin)
            self._files[0] = _open(self.inputs.path, os.O_RDONLY)
        log = None if self._given else self._context.assignment.log
        paths = {1: spec.stdout or log, 2: spec.stderr or log}
        for number in [n for n in self._given if (spec.stdin, *paths.values())[n] is None]:
            self._files[number] = self._given.pop(number)
        for number, path in paths.items():
            if number == 2 and path is not None and path == paths[1]:
                self._files[2] = self._files[1]
            elif path is not None:
                self._files[number] = self._open_log(self._context.path(path), None, path == log)
        written = self._written or spec.log_dir
        if spec.max_log and not (written or any(step.stdout or step.stderr for step in spec.steps)):
            self._log.note("--max-log has no effect, since obit writes no log; add --log-dir")

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """What the job's environment needs, beyond `inherited`, for its output to come promptly."""
        spec, added = self._spec, {}
        relayed = self._several or spec.idle_timeout is not None
        if (self._captured or relayed or spec.log_dir) and "PYTHONUNBUFFERED" not in inherited:
            added["PYTHONUNBUFFERED"] = "1"
        if spec.tty and inherited.get("TERM", "dumb") == "dumb":
            added["TERM"] = TERM
        return added

    def drain(self) -> None:
        """Close the job's files. Emits OutputWritten, and before it ReaderSlow if need be."""
        for fd in {*self._files.values(), *self._given.values()}:
            os.close(fd)
        self._files, self._given = {}, {}
        if self._link and self._link.helper.running:
            self._link.finish(self._written_out)
            self._loop.call_later(_PATIENCE, lambda: self._emit(ReaderSlow()))
        else:
            self._written_out()

    def _written_out(self) -> None:
        self._capture.close()
        self._emit(OutputWritten())

    def flush(self) -> None:
        """Bring the captured files up to date with all that has been written so far."""
        self._capture.flush()

    def excerpts(
        self, steps: Collection[str], then: Callable[[list[Excerpt]], object], exact: bool = False
    ) -> None:
        """`then` is given the last that these steps wrote, as far as obit can read it.

        With `exact`, that has nothing which they write after this call.
        """
        self.flush()
        self._excerpts.read(steps, self._link, exact, then)

    def drop(self, after_grace: bool) -> None:
        """Give up on output that is still unread after a moment, or after the job's grace."""

        def give_up() -> None:
            if self._link and self._link.helper.running:
                self._log.note("the last of its output was dropped, since nothing was reading it")
                self._link.helper.kill()

        self._loop.call_later(self._spec.grace if after_grace else _PATIENCE, give_up)

    def ask_idle(self, answer: Callable[[float], object]) -> None:
        """`answer` is told for how long the job has written nothing."""
        if self._link:
            self._link.ask_idle(answer)

    def console(self, number: int) -> int:
        """The keeper's descriptor for the job's standard output or error."""
        return self._files.get(number, number)

    def for_run(self, step: Step) -> dict[int, int]:
        """A run's standard streams, as new descriptors for the caller. Raises LaunchError."""
        fds: dict[int, int] = {}
        if self._has_run:
            self.flush()  # the run may read what an earlier one wrote
        self._has_run = True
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
            if self._reads_terminal and 1 in fds:
                fds[0] = fds[1]
        except (LaunchError, OSError) as error:  # OSError is a limit on descriptors
            for fd in set(fds.values()):
                os.close(fd)
            raise LaunchError(str(error)) from None
        return fds

    @cached_property
    def _width(self) -> int:
        """Of a step's name in a prefix."""
        return min(max(len(step.name) for step in self._spec.steps), _WIDEST_PREFIX)

    @property
    def _reads_terminal(self) -> bool:
        """True if the job reads its --tty terminal: it is queued, and names no input file."""
        return self._spec.tty and 0 not in self._files and bool(self._context.assignment.log)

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
        """True if both streams go to one place, so that one pipe keeps their lines in order."""
        if first != second:
            return False
        if not first[0] or self.console(1) == self.console(2):
            return True
        return self._link is not None and os.path.sameopenfile(self.console(1), self.console(2))

    def _connect(self, step: Step, number: int, console: bool, path: str | None) -> int | None:
        prefixed = console and self._several and not _is_null(self.console(number))
        watched = self._spec.idle_timeout is not None
        tty = self._spec.tty and not (console and os.isatty(self.console(number)) and not prefixed)
        if prefixed or watched or tty or (path and (console or step.rotate_size)):
            if self._link is None:
                consoles = {1: self.console(1), 2: self.console(2)}
                self._link = HelperLink(self._loop, self._log, self._reaper, consoles)
            # An error shows now, as a failure to start. A FIFO's reader would see its end.
            if path and (os.path.isfile(path) or not os.path.exists(path)):
                os.close(self._open_log(path, step.name, capture=False))
            route = Route(
                console=number if console else None,
                prefix=f"{step.name:{self._width}} | " if prefixed else None,
                file=path,
                append=True,
                rotate_size=step.rotate_size,
                rotate_backups=step.rotate_backups,
                max_size=self._spec.max_log,
                tail=(step.name, _NAMES[number], self._excerpts.size),
            )
            if tty and number == 1:
                own = self._spec.stdout or self._context.assignment.log
                self._terminal_path = path or (own and self._context.path(own))
            return self._link.open_stream(route, tty, self.window, keep_master=tty and number == 1)
        if console:
            self._excerpts.follow(step.name, _NAMES[number], self.console(number))
            return os.dup(self._files[number]) if number in self._files else None
        if not path:
            return os.open(os.devnull, os.O_WRONLY)
        fd = self._open_log(path, step.name)
        self._excerpts.follow(step.name, _NAMES[number], fd, path)
        return fd

    def _open_log(
        self, path: str, step: str | None, is_queues: bool = False, capture: bool = True
    ) -> int:
        """A descriptor by which the job writes to a file. Only the first to open it empties it."""
        spec, keep = self._spec, self._appending or path in self._written
        self._written.add(path)
        # The queue has made its log already, and ext4 would write that out at its close, however
        # short, if it had been truncated.
        keep = keep or (is_queues and _is_empty(path))
        fd = _open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if keep else os.O_TRUNC))
        if not stat.S_ISREG((found := os.fstat(fd)).st_mode):
            return fd
        opened = LogOpened(path=path, offset=found.st_size, step=step, timed=is_queues)
        in_log_dir = spec.log_dir is not None and path.startswith(self._context.path(spec.log_dir))
        ours = is_queues or in_log_dir or spec.dialect in _OWN_DIALECTS or spec.max_log
        if not (capture and ours):
            self._log.write(opened)
            return fd
        try:
            sink = self._capture.open(fd, opened, tail := Tail(self._excerpts.size))
        except OSError as error:  # descriptors have run out
            os.close(fd)
            raise LaunchError(f"cannot open {path}: {error.strerror}") from None
        self._captured = True
        self._excerpts.captured(sink, tail)
        return sink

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
        return link in (self.path, stdin_of(os.getpid()))
