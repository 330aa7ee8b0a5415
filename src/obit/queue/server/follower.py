"""A client that follows every change."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import islice

from obit.model.arrays import MAX_LISTED
from obit.queue import replies
from obit.queue.protocol import format_id
from obit.queue.state.job_table import Change
from obit.wire.channel import Channel
from obit.wire.loop import Loop

_AT_ONCE = 1000
_MOST_BEHIND = 3 * MAX_LISTED
_PAUSE = 0.01  # for a client that has yet to read the last


class Follower:
    """An observer of the job table. It sends as fast as the client reads.

    A notice with no changes tells the client to look at the queue afresh. One comes first, and
    another in place of more changes than can be told one by one.
    """

    def __init__(self, loop: Loop, channel: Channel) -> None:
        self._loop, self._channel = loop, channel
        self._untold: deque[Iterator[replies.Change]] = deque()
        self._behind = 0
        self._awake = False
        self._send(())

    def __call__(self, changes: list[Change]) -> None:
        self._behind += sum([change.task.count for change in changes])
        if self._behind > _MOST_BEHIND:
            self._untold, self._behind = deque(), 0
            self._send(())
        else:
            ended = [change.task.job.ended is not None for change in changes]
            self._untold.append(_public(changes, ended))
            if not self._awake:
                self._tell()

    def _tell(self) -> None:
        portion: list[replies.Change] = []
        while self._untold and len(portion) < _AT_ONCE and self._channel.is_flushed:
            portion += islice(self._untold[0], _AT_ONCE - len(portion))
            if len(portion) < _AT_ONCE:
                self._untold.popleft()
        if portion:
            self._behind -= len(portion)
            self._send(tuple(portion))
        self._awake = bool(self._untold) and not self._channel.closed
        if self._awake:
            self._loop.call_later(0 if portion else _PAUSE, self._tell)

    def _send(self, changes: tuple[replies.Change, ...]) -> None:
        self._channel.send(replies.Changed(notice="changes", changes=changes))


def _public(changes: list[Change], jobs_ended: list[bool]) -> Iterator[replies.Change]:
    for change, job_ended in zip(changes, jobs_ended, strict=True):
        for index in change.task.indices:
            yield replies.Change(
                id=format_id(change.task.job.number, index),
                state=change.new,
                reason=change.reason,
                attempt=change.attempt,
                time=change.time,
                job_ended=job_ended,
            )
