"""When to talk to Slurm, and what its answers mean for each batch.

There is one round at a time, and one query in it however many jobs there are. After a round that
got no answer, the next waits twice as long. A submission that got none is looked for in the queue
before it is made again. One that is over the user's limit on jobs waits, and holds up only other
submissions; if nothing of the queue's is in Slurm to make room, it is split in two.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from math import inf
from time import monotonic

from obit.engines.slurm.batch import Batch, BatchTask
from obit.engines.slurm.controller import Round
from obit.engines.slurm.verdict import FORGOTTEN
from obit.queue.dispatch.settings import QueueSettings
from obit.wire.loop import Loop

_HURRIED = 1.0  # between queries, while a job that has ended awaits Slurm's verdict
_HURRY = 10.0  # and for how long
_FIRST_REST, _LONGEST_REST = 1.0, 60.0
_MOST_SUBMISSIONS = 20  # in a round, so that queries and cancellations get their turn

log = logging.getLogger(__name__)


class SlurmPoller:
    def __init__(
        self,
        settings: QueueSettings,
        loop: Loop,
        batches: list[Batch],
        refused: Callable[[Batch, str], None],
        split: Callable[[Batch], None],
    ) -> None:
        self._settings, self._loop, self._batches, self._refused = settings, loop, batches, refused
        self.trouble: str | None = None
        self.over_limit: str | None = None  # Slurm's words, while submissions wait for room
        self.busy = False
        self._split = split
        self._full_for = self._full_until = 0.0
        self._asked_at = self._rest = self._rest_until = 0.0

    def turn(self) -> None:
        """Begin a round, if one is due."""
        now = monotonic()
        if self.busy or now < self._rest_until:
            return
        sent = [batch for batch in self._batches if batch.sent]
        slots = [slot for batch in sent for slot in batch.slots.values()]
        unsure = [batch for batch in sent if not batch.job]
        interval = self._settings.config.slurm.poll
        ends = (s.ended_at or s.killed_at or -inf for s in slots if not s.over_at)
        if unsure or any(now < end + _HURRY for end in ends):
            interval = min(interval, _HURRIED)
        followed = {slot.slurm_id: slot for slot in slots if slot.slurm_id and not slot.over_at}
        ready = self._ready() if now >= self._full_until else []
        too_long = {s.batch for s in slots if s.status and s.status.too_long}
        too_long = {b for b in too_long if b.record.bare_time and not b.shortened}
        round = Round(
            lock=self._settings.home.run + "/sbatch.lock",
            submissions=[batch.submission() for batch in ready],
            cancellations=[id for batch in sent for s in batch.recalled if (id := s.slurm_id)],
            shortenings=[(str(batch.job), batch.record.bare_time or 0) for batch in too_long],
            asking=bool(followed or unsure) and now >= self._asked_at + interval,
            followed=list(followed),
        )
        if round.submissions or round.cancellations or round.shortenings or round.asking:
            self.busy = True
            self._asked_at = now if round.asking else self._asked_at
            for batch in ready:
                batch.sent = True
            for batch in too_long:
                batch.shortened = True
            self._loop.in_thread(
                round.make, lambda error: self._hear(round, error, ready, unsure, followed)
            )

    def _ready(self) -> list[Batch]:
        taken = {batch.turn for batch in self._batches if batch.sent and batch.slots}
        ready = []
        for batch in self._batches:
            if batch.slots and not batch.sent and not (batch.turn and batch.turn in taken):
                taken.add(batch.turn)
                ready.append(batch)
        return ready[:_MOST_SUBMISSIONS]

    def _hear(
        self,
        round: Round,
        error: OSError | None,
        submitted: list[Batch],
        unsure: list[Batch],
        followed: dict[str, BatchTask],
    ) -> None:
        self.busy = False
        self._rest_after(
            str(error) if error else round.trouble, answered=bool(submitted) or not unsure
        )
        cancelled = set(round.cancelled)
        for batch in self._batches:
            batch.recalled = [slot for slot in batch.recalled if slot.slurm_id not in cancelled]
        for batch in submitted:
            batch.sent = False
            batch.read_receipt()
            if batch.token in round.refusals:
                batch.note_job(None)
                self._refused(batch, round.refusals[batch.token])
        if submitted:
            self._hear_of_limit(round, submitted)
        if round.statuses is None:
            return
        for batch in unsure:
            batch.read_receipt()
            ran_as = next((s.claimed_by[0] for s in batch.slots.values() if s.claimed_by), None)
            batch.note_job(batch.job or round.found.get(batch.token) or ran_as)
        for id, slot in followed.items():
            slot.said = id, round.statuses.get(id, FORGOTTEN)
            if (status := slot.status) and (status.over or status.forgotten or status.requeued):
                slot.over_at = monotonic()
            elif status and status.killed:
                slot.killed_at = slot.killed_at or monotonic()

    def _hear_of_limit(self, round: Round, submitted: list[Batch]) -> None:
        token, self.over_limit = round.over_limit or (None, None)
        if (refused := next((batch for batch in submitted if batch.token == token), None)) is None:
            self._full_for = 0.0
            return
        refused.note_job(None)
        if len(refused.slots) > 1 and not any(b.sent and b.slots for b in self._batches):
            self._split(refused)
        else:
            self._full_for = min(max(2 * self._full_for, _FIRST_REST), _LONGEST_REST / 4)
            self._full_until = monotonic() + self._full_for

    def _rest_after(self, trouble: str | None, answered: bool) -> None:
        """Back off after trouble, until a round is `answered`. A query alone proves little."""
        if trouble:
            if trouble != self.trouble:
                log.warning("Slurm will be asked again: %s", trouble)
            self._rest = min(max(2 * self._rest, _FIRST_REST), _LONGEST_REST)
            self.trouble, self._rest_until = trouble, monotonic() + self._rest
        elif answered:
            self.trouble, self._rest = None, 0.0
