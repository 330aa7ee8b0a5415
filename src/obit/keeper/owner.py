"""A queued job that runs in someone's foreground, and does not outlive the command that waits."""

import os
from collections.abc import Sequence

from obit.decide.triggers import Due, Emit, StopAsked
from obit.keeper.output.streams import Output
from obit.keeper.peer import Peer
from obit.linux import procfs
from obit.model.errors import BadInput
from obit.model.stop import StopRequest
from obit.wire.loop import Loop

_LOOK = 0.2
_PATIENCE = 60.0  # a suspended owner must not keep the job's room for ever


class Owner:
    """Emits Due once the owner has handed over its streams, and StopAsked when it has gone."""

    def __init__(self, loop: Loop, emit: Emit, output: Output, identity: tuple[int, int]) -> None:
        self._loop, self._emit, self._output, self._identity = loop, emit, output, identity
        self._awaited = True
        self._look(0.0)

    def take(self, peer: Peer, fds: Sequence[int], window: tuple[int, int] | None) -> None:
        """With `window`, the job is to have a terminal of that size in place of the streams."""
        if not self._awaited or peer.pid != self._identity[0] or len(fds) != 3 * (not window):
            raise BadInput("only the command that queued the job can give it its streams, once")
        self._awaited = False
        self._output.window = window
        self._output.give(dict(enumerate(map(os.dup, fds))))
        peer.on_close.append(lambda: self._stop("has ended"))
        self._emit(Due())

    def _look(self, waited: float) -> None:
        if not self._awaited:
            return
        if not procfs.is_running(*self._identity):
            self._stop("has ended")
        elif waited > _PATIENCE:
            self._stop("does not answer")
        else:
            self._loop.call_later(_LOOK, lambda: self._look(waited + _LOOK))

    def _stop(self, why: str) -> None:
        self._awaited = False
        message = f"the command that was to show it (pid {self._identity[0]}) {why}"
        self._emit(StopAsked(request=StopRequest(message=message)))
