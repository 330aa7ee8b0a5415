"""The keeper's end of helpers/examiner.py, the process that finds a cause.

The work is another process's for three reasons. No job's start pays for loading the recognisers.
Nothing that a job writes, and no file system that hangs, can hold up the keeper's loop. And if the
examiner fails, as it may when obit is upgraded under a running job, only the cause is lost.
"""

from __future__ import annotations

from collections.abc import Callable

from obit.keeper.examiner.protocol import Answer, Question
from obit.keeper.log import Log
from obit.keeper.spawn.helper import Helper
from obit.keeper.spawn.reaper import OwnReaper
from obit.linux.spawn import LaunchError
from obit.model.record import Data
from obit.wire.channel import Channel
from obit.wire.loop import Loop, Timer

_SPARE_LASTS = 2.0  # seconds

Reply = Callable[[Answer | None], object]  # None if the examiner has failed


class Examiner:
    """Takes one question at a time."""

    def __init__(self, loop: Loop, log: Log, reaper: OwnReaper, lasts: bool) -> None:
        """Raises LaunchError or OSError."""
        self._loop, self.lasts = loop, lasts
        self._reply: Reply | None = None
        self._timer: Timer | None = None
        self._helper = Helper.quiet(reaper, log, "obit.helpers.examiner", {}, lasts)
        self.channel = Channel(loop, self._helper.socket, self._hear, self.dismiss)

    def ask(self, question: Question, patience: float, reply: Reply) -> None:
        self._reply = reply
        self._dismiss_after(patience)
        self.channel.send(question)

    def dismiss(self) -> None:
        self._helper.kill()
        self.channel.close()
        self._tell(None)

    def _dismiss_after(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self.dismiss)

    def _hear(self, data: Data) -> None:
        self._dismiss_after(_SPARE_LASTS if self.lasts else 0)
        self._tell(Answer.from_data(data))

    def _tell(self, answer: Answer | None) -> None:
        reply, self._reply = self._reply, None
        if reply:
            reply(answer)


class Examiners:
    """Those of one keeper. One that keeps many attempts has a spare, since tasks fail in rows."""

    def __init__(self, loop: Loop, reaper: OwnReaper) -> None:
        self._loop, self._reaper = loop, reaper
        self._spare: Examiner | None = None

    def ask(
        self, log: Log, question: Question, patience: float, reply: Reply, keep: bool
    ) -> Examiner | None:
        """`reply` is called once. With `keep`, the examiner becomes the spare."""
        examiner, self._spare = self._spare, None
        try:
            if examiner is None or examiner.channel.closed:
                examiner = Examiner(self._loop, log, self._reaper, lasts=keep)
        except (LaunchError, OSError):  # processes, memory or descriptors have run out
            reply(None)
            return None

        def answered(answer: Answer | None) -> None:
            if examiner.lasts:
                self._spare = examiner
            reply(answer)

        examiner.ask(question, patience, answered)
        return examiner
