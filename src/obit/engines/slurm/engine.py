"""The engine that hands attempts to Slurm, and follows them through the folder that it shares."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from obit.engines.slurm import spool, verdict
from obit.engines.slurm.batch import LARGEST, Batch, BatchRecord, BatchTask, with_shared_log
from obit.engines.slurm.poller import SlurmPoller
from obit.engines.slurm.request import arguments
from obit.keeper import protocol
from obit.keeper.protocol import Reply, Request
from obit.model.assignment import Assignment
from obit.model.events import Opened, Started, last
from obit.model.fold import fold
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.model.stop import Audience, StopRequest
from obit.model.text import storable
from obit.queue.dispatch.settings import QueueSettings
from obit.queue.engine import SILENT, Answer, Cluster, Listener
from obit.queue.state import damage
from obit.queue.state.attempt_log import stop_reason
from obit.queue.state.reports import without_a_run
from obit.wire.codec import loads
from obit.wire.loop import Loop, Timer

_LOOK, _LOOK_WHEN_QUIET = 0.1, 0.5  # between two looks at the shared folder
_LONGEST_REST = 5.0
_VERDICT_PATIENCE = 10.0  # after which a job's end stands without Slurm's verdict
_CAUSE_PATIENCE = 600.0  # the same, if Slurm stopped it; it says why only after its epilog
_LAST_LINES = 3.0  # how long a journal that is there may take to show its end
_ANSWER_PATIENCE = 20.0
_STOP_PATIENCE = 60.0  # beyond the grace, after which Slurm is asked to end the job


def engine(settings: QueueSettings, loop: Loop, listener: Listener) -> Cluster:
    return SlurmEngine(settings, loop, listener)


def _patience(slot: BatchTask) -> float:
    """How long to wait for Slurm's verdict on a job whose script was killed."""
    return _CAUSE_PATIENCE if verdict.slurms_signal(slot.journal.events) else _VERDICT_PATIENCE


class SlurmEngine:
    def __init__(self, settings: QueueSettings, loop: Loop, listener: Listener) -> None:
        self._settings, self._loop, self._listener = settings, loop, listener
        self._records = settings.home.path + "/slurm"
        self._new: list[Assignment] = []
        self._batches: list[Batch] = []
        self._slots: dict[str, BatchTask] = {}
        self._poller = SlurmPoller(settings, loop, self._batches, self._refused, self._split)
        self._timer: Timer | None = None
        self._looking = False
        self._look_took = 0.0
        self.saw_damage = False
        self._asked: dict[str, tuple[BatchTask, float]] = {}  # by a request's seq, whom and when

    def adopt(self) -> None:
        # The latest first: an attempt is in two batches only if the earlier was recalled.
        batches = filter(None, map(self._stored, list(Path(self._records).glob("batch-*.json"))))
        for batch in sorted(batches, key=lambda batch: batch.record.created, reverse=True):
            self._batches.insert(0, batch)
            batch.read()
            for slot in list(batch.slots.values()):
                recalled = slot.claimant == spool.RECALLED
                if not recalled and self._listener.found_waiting(slot.id, slot.attempt):
                    self._slots[slot.id] = slot
                    self._follow(slot)
                else:
                    del batch.slots[slot.place]
                    batch.recalled += [slot] if recalled else []
        self._look_soon()

    def _stored(self, path: Path) -> Batch | None:
        try:
            return Batch(self._records, BatchRecord.from_data(loads(path.read_bytes())))
        except damage.GARBLED:
            self.saw_damage = True
            kept = path.rename(path.with_suffix(".damaged"))
            damage.note(self._settings.home, f"{kept} cannot be read, so jobs for Slurm were held")
            return None

    def start(self, assignment: Assignment, prefetched: Sequence[Assignment] = ()) -> None:
        if not self._new:
            self._loop.call_later(0, self._gather)
        self._new.append(assignment)

    def _gather(self) -> None:
        """Make batches. An array's tasks that became ready together share one call of sbatch."""
        groups: dict[object, list[Assignment]] = {}
        asked: dict[int, tuple[str, ...]] = {}
        new, self._new = self._new, []
        for assignment in new:
            if (spec := id(assignment.spec)) not in asked:
                asked[spec] = arguments(assignment.spec)
            groups.setdefault((assignment.array_id, asked[spec]), []).append(assignment)
        for group in groups.values():
            for start in range(0, len(group), LARGEST):
                self._add_batch(group[start : start + LARGEST])
        self._poller.turn()
        self._look_soon()

    def _add_batch(self, group: list[Assignment]) -> None:
        config = self._settings.config.slurm
        try:
            if config.folder:
                group = [with_shared_log(each, config.folder) for each in group]
            shared = config.folder or self._records
            batch = Batch.create(self._records, shared, group, config.file_delay)
        except OSError as error:
            for assignment in group:
                cause = f"{error.filename} cannot be written: {error.strerror}"
                self._listener.never_started(assignment.id, cause)
        else:
            self._batches.append(batch)
            self._slots |= {slot.id: slot for slot in batch.slots.values()}

    def _split(self, batch: Batch) -> None:
        """Put two batches in the place of one that Slurm has not taken."""
        try:
            group = batch.assignments()
        except OSError:  # the shared folder is away, and it is tried whole again
            return
        batch.slots.clear()
        self._add_batch(group[: len(group) // 2])
        self._add_batch(group[len(group) // 2 :])
        self._batches.sort(key=Batch.first_task)
        self._listener.commit_soon()

    def recall(self, id: str) -> bool:
        if self._new:
            self._gather()
        if (slot := self._slots.get(id)) is None:
            return True
        if not self._claim(slot):
            self._begin(slot)
            return False
        self._drop(slot, cancel=True)
        return True

    def _claim(self, slot: BatchTask) -> bool:
        try:
            return spool.claim(slot.stem, spool.RECALLED)
        except OSError:  # the shared folder is away, so who has it cannot be known
            return False

    def _drop(self, slot: BatchTask, cancel: bool) -> None:
        del self._slots[slot.id], slot.batch.slots[slot.place]
        if cancel and slot.batch.sent:
            slot.batch.recalled.append(slot)
            if len(slot.batch.recalled) == 1:
                self._loop.call_later(0, self._poller.turn)
        while slot.awaited:
            _, answer = slot.awaited.popitem()[1]
            answer(Reply(error="the job has ended"))
        self._listener.commit_soon()

    def _refused(self, batch: Batch, words: str) -> None:
        for slot in list(batch.slots.values()):
            self._drop(slot, cancel=False)
            self._listener.ended(slot.id, without_a_run(Kind.LAUNCH_FAILED, storable(words)))

    def _look_soon(self, delay: float = _LOOK) -> None:
        if self._timer and self._timer.when > monotonic() + delay:
            self._timer.cancel()
            self._timer = None
        if self._batches and not self._timer and not self._looking:
            self._timer = self._loop.call_later(delay, self._look)

    def _look(self) -> None:
        self._timer, self._looking = None, True
        batches, began = [batch for batch in self._batches if batch.sent], monotonic()

        def review(_: object) -> None:
            self._looking = False
            slots = list(self._slots.values())
            pressing = any(slot.cancel_at or slot.awaited or slot.ended_at for slot in slots)
            # A slow file server, or a great many jobs, get a rest in proportion. One slow look
            # shows neither, but only that this machine was busy.
            before, self._look_took = self._look_took, monotonic() - began
            rest = min(4 * min(before, self._look_took), _LONGEST_REST)
            self._look_soon(max(_LOOK if pressing else _LOOK_WHEN_QUIET, rest))
            for slot in slots:
                self._follow(slot)
                self._conclude_if_over(slot, began)
            self._poller.turn()
            if any(not batch.slots for batch in self._batches):
                self._listener.commit_soon()

        self._loop.in_thread(lambda: list(map(Batch.read, batches)), review)

    def _begin(self, slot: BatchTask) -> None:
        if not slot.begun:
            slot.begun = True
            start = last(Started, slot.journal.events)
            self._listener.began(slot.id, start.time if start else time.time())

    def _follow(self, slot: BatchTask) -> None:
        if slot.journal.events or slot.claimant not in (None, spool.RECALLED):
            self._begin(slot)
        events, slot.heard = slot.journal.events[slot.heard :], len(slot.journal.events)
        for reason in filter(None, map(stop_reason, events)):
            self._listener.stopping(slot.id, reason)
        while slot.replies:
            reply = slot.replies.pop()
            if awaited := slot.awaited.pop(reply.get("seq"), None):
                request, answer = awaited
                answer(request.read_reply(reply))
        status = slot.status
        if slot.begun and status and status.state == "RUNNING" and status.end != slot.told_end:
            slot.told_end = status.end
            slot.unsent.append(spool.AllocationEnd(op="allocation", end=status.end, seq=""))
        self._send(slot)
        if slot.journal.ended:
            slot.ended_at = slot.ended_at or monotonic()
        elif slot.cancel_at and monotonic() > slot.cancel_at:
            slot.cancel_at = None
            slot.batch.recalled.append(slot)

    def _conclude_if_over(self, slot: BatchTask, looked_at: float) -> None:
        status = slot.status
        if status is None:  # what Slurm said may have been of a copy that lost the claim
            slot.over_at = slot.killed_at = None
        elif slot.killed_at and looked_at > slot.killed_at + _patience(slot):
            # With its slurmd dead, a job stays COMPLETING for minutes.
            slot.over_at = slot.over_at or slot.killed_at
        if slot.ended_at:
            if self._awaits_more(slot, looked_at - slot.ended_at):
                return
        elif slot.over_at is None or status is None:
            return
        else:
            delay = self._settings.config.slurm.file_delay
            never_placed = status.over and not status.host and not slot.begun
            wait = 0 if never_placed else min(delay, _LAST_LINES) if slot.journal.events else delay
            if looked_at < slot.over_at + wait:
                return
        report = self._final_report(slot)
        # The next attempt is the queue's to submit, so Slurm's own is not needed.
        self._drop(slot, cancel=bool(status and status.requeued))
        self._listener.ended(slot.id, report)

    def _awaits_more(self, slot: BatchTask, waited: float) -> bool:
        """True while an ended journal is worth waiting on: for other nodes, or Slurm's verdict."""
        events = slot.journal.events
        if not slot.over_at and verdict.slurms_signal(events):
            return waited < _CAUSE_PATIENCE
        # A #SBATCH script may answer its stop with `scontrol requeue`.
        certain = verdict.stopped_by_obit(events) and not slot.batch.record.may_requeue
        whole = all(part.ended for part in slot.parts.values())
        return not (whole and (slot.over_at or certain)) and waited < _VERDICT_PATIENCE

    def _final_report(self, slot: BatchTask) -> Report:
        id, status = slot.slurm_id or "?", slot.status if slot.over_at else None
        if last(Opened, slot.journal.events):
            parts = slot.journals_of_parts()
            try:
                return verdict.merged(id, slot.journal.events, parts, status, time.time())
            except (LookupError, TypeError, ValueError):  # a node's death has left holes in it
                return without_a_run(Kind.NODE_FAILED, "its journal is damaged")
        ran, words = not self._claim(slot), storable(slot.last_words())
        return without_a_run(
            *verdict.without_a_journal(id, status or verdict.FORGOTTEN, ran, words)
        )

    def recorded(self) -> None:
        for batch in [batch for batch in self._batches if not batch.slots]:
            if not (batch.sent and (batch.recalled or not batch.job)):
                self._batches.remove(batch)
                batch.remove()

    def _request(self, id: str, request: Request[Any], answer: Answer | None = None) -> None:
        slot, seq = self._slots[id], os.urandom(8).hex()

        def give_up() -> None:
            del self._asked[seq]
            if late := slot.awaited.pop(seq, None):
                late[1](Reply(error="its node has not answered; the request may yet reach it"))

        if answer:
            slot.awaited[seq], self._asked[seq] = (request, answer), (slot, monotonic())
            self._loop.call_later(_ANSWER_PATIENCE, give_up)
        slot.unsent.append(request.replace(seq=seq))
        self._send(slot)
        self._look_soon()

    def silent_keepers(self) -> list[str]:
        return [
            f"waiting for job {slot.id}'s keeper, in Slurm's job {slot.slurm_id}"
            for seq, (slot, when) in self._asked.items()
            if seq in slot.awaited and monotonic() - when >= SILENT
        ]

    def _send(self, slot: BatchTask) -> None:
        try:
            while slot.unsent:
                spool.append(slot.stem + ".requests", slot.unsent[0])
                del slot.unsent[0]
        except OSError:  # the shared folder is full or away; each look tries again
            pass

    def stop(self, id: str, request: StopRequest) -> None:
        slot = self._slots[id]
        longest = slot.batch.record.time_to_stop + (request.grace or 0) + _STOP_PATIENCE
        slot.cancel_at = slot.cancel_at or monotonic() + longest
        self._request(id, protocol.Stop(**vars(request)))

    def signal(self, id: str, signal: int, to: Audience | None, answer: Answer) -> None:
        self._request(id, protocol.Signal(signal=signal, to=to), answer)

    def update(self, id: str, time: float, answer: Answer) -> None:
        self._request(id, protocol.Update(time=time), answer)

    def report(self, id: str) -> Report | None:
        slot = self._slots.get(id)
        if slot is None or not last(Opened, slot.journal.events):
            return None
        return fold(verdict.so_far(slot.journal.events, slot.journals_of_parts()))

    def host(self, id: str) -> str | None:
        slot = self._slots.get(id)
        return verdict.host_of(slot.journal.events) if slot else None

    def is_submitting(self, id: str) -> bool:
        slot = self._slots.get(id)
        return not (self._poller.trouble or self._poller.over_limit) and (
            slot is None or slot.slurm_id is None
        )

    def obstacle(self, id: str) -> str:
        slot = self._slots.get(id)
        if self._poller.trouble:
            return storable(f"waiting to reach Slurm: {self._poller.trouble}")
        if self._poller.over_limit and (slot is None or slot.slurm_id is None):
            return storable(f"waiting for room in Slurm: {self._poller.over_limit}")
        if slot is None or slot.slurm_id is None:
            return "about to be submitted to Slurm"
        reason = slot.status.reason if slot.status else ""
        why = "" if reason in ("", "None") else f" ({storable(reason)})"
        return f"waiting in Slurm as job {slot.slurm_id}{why}"
