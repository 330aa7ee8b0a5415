"""A client of a keeper's control socket that lives in the keeper's own loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from obit.keeper.client import connect
from obit.keeper.protocol import VERSION, Reply, Request
from obit.model.events import Opened, every
from obit.wire.channel import Channel
from obit.wire.journal import Journal
from obit.wire.loop import Loop


class KeeperLink:
    """It connects at its first request, which must come after the journal's first event."""

    def __init__(
        self, journal: Journal, loop: Loop, on_reply: Callable[[Reply], object] = lambda _: None
    ) -> None:
        self._journal, self._loop, self._on_reply = journal, loop, on_reply
        self._channel: Channel | None = None

    def request(self, request: Request[Any]) -> None:
        job = every(Opened, self._journal.events)[0]
        if self._channel is None:
            sock = connect(job.keeper.address)
            self._channel = Channel(self._loop, sock, lambda d: self._on_reply(Reply.from_data(d)))
        self._channel.send(request.replace(v=VERSION, job=job.id))
