"""The keeper's end of its output helper."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence

from obit.keeper.log import Log
from obit.keeper.output.protocol import (
    AskExcerpts,
    AskIdle,
    Excerpts,
    Idle,
    Message,
    Route,
    Shortened,
    Trouble,
)
from obit.keeper.output.terminal import open_terminal
from obit.keeper.spawn.helper import Helper
from obit.keeper.spawn.reaper import OwnReaper
from obit.model.events import LogClosed
from obit.model.excerpt import Excerpt
from obit.model.record import Data
from obit.model.status import Exit
from obit.wire.channel import Channel
from obit.wire.loop import Loop


class HelperLink:
    """`consoles` has the job's standard output and error, by the numbers 1 and 2."""

    def __init__(
        self, loop: Loop, log: Log, reaper: OwnReaper, consoles: Mapping[int, int]
    ) -> None:
        """Start the helper. Raises LaunchError."""
        self._log, self._consoles = log, consoles
        self.master: int | None = None  # of the terminal that `obit attach` joins
        self._answer: Callable[[float], object] | None = None
        self._readers: list[Callable[[Sequence[Excerpt]], object]] = []
        self._on_exit: Callable[[], object] | None = None
        plan = reaper.base_plan.only("env", "umask")
        fds = {number: fd for number, fd in consoles.items() if fd != number}
        self.helper = Helper(reaper, log, "obit.helpers.output", plan, fds, self._ended)
        self._channel = Channel(loop, self.helper.socket, self._hear)

    def open_stream(
        self, route: Route, tty: bool, window: tuple[int, int] | None, keep_master: bool
    ) -> int:
        """The end for the job to write to: a terminal with `tty`, or if its console is one."""
        console = route.console and self._consoles[route.console]
        like = console if console and not route.prefix and os.isatty(console) else None
        if tty or like is not None:
            source, sink = open_terminal(like, window)
            if keep_master:
                self._set_master(os.dup(source))
        else:
            source, sink = os.pipe()
        self._channel.send_soon(route, [source])
        return sink

    def _set_master(self, master: int | None) -> None:
        if self.master is not None:
            os.close(self.master)
        self.master = master

    def ask_idle(self, answer: Callable[[float], object]) -> None:
        """`answer` is told for how long no stream has given a byte."""
        self._answer = answer
        self._channel.send(AskIdle(seq=0))

    def ask_excerpts(
        self, question: AskExcerpts, answer: Callable[[Sequence[Excerpt]], object]
    ) -> None:
        if self.helper.running:
            self._readers.append(answer)
            self._channel.send(question)
        else:
            answer(())

    def finish(self, on_exit: Callable[[], object]) -> None:
        """Let the helper exit once it has written all."""
        self._on_exit = on_exit
        self._channel.finish()

    def _hear(self, data: Data) -> None:
        if isinstance(message := Message.from_data(data), Trouble):
            self._log.note(message.message)
            if message.path:
                self._record(LogClosed(path=message.path, error=message.error))
        elif isinstance(message, Shortened):
            self._record(LogClosed(path=message.path, dropped=message.dropped))
        elif isinstance(message, Excerpts):
            self._readers.pop(0)(message.excerpts)
        elif self._answer and "idle" in data:
            self._answer(Idle.from_data(data).idle)

    def _record(self, event: LogClosed) -> None:
        if not self._log.closed:  # a slow reader can keep the helper past the attempt's end
            self._log.write(event)

    def _ended(self, exit: Exit) -> None:
        self._set_master(None)
        while self._channel.receive():
            pass
        self._channel.close()
        while self._readers:
            self._readers.pop(0)(())
        if self._on_exit:
            self._on_exit()
        else:
            self._log.note(f"the output helper {exit.describe()}, so output is being lost")
