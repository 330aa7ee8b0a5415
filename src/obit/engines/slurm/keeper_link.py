"""A client of a keeper's control socket that lives in the keeper's own loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from obit.keeper.client import connect
from obit.keeper.control import VERSION
from obit.wire.channel import Channel
from obit.wire.journal import Journal
from obit.wire.loop import Loop


class Link:
    """It connects at its first request, which must come after the journal's first event."""

    def __init__(
        self, journal: Journal, loop: Loop, on_reply: Callable[[dict[str, Any]], object] = id
    ) -> None:
        self._journal, self._loop, self._on_reply = journal, loop, on_reply
        self._channel: Channel | None = None

    def request(self, request: dict[str, Any]) -> None:
        job = self._journal.events[0]
        if self._channel is None:
            self._channel = Channel(self._loop, connect(job["keeper"]["address"]), self._on_reply)
        self._channel.send({"v": VERSION, "job": job["id"], **request})
