"""The attempts of one call of sbatch, and the records by which the next daemon finds them.

    OBIT_HOME/slurm/TOKEN.json   the attempts, and sbatch's arguments; written first
    OBIT_HOME/slurm/TOKEN.id     made just before sbatch runs, which prints the job's id into it

So with no receipt it was never submitted, and with an empty one only Slurm knows.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import time
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

from obit.engines.slurm import spool
from obit.engines.slurm.allocation import time_to_stop
from obit.engines.slurm.controller import Submission
from obit.engines.slurm.request import arguments
from obit.engines.slurm.spool import RemoteJournal, Tail
from obit.engines.slurm.verdict import Parts, SlurmStatus
from obit.keeper.protocol import Request
from obit.linux.files import write_atomically
from obit.linux.spawn import python_command
from obit.model.assignment import Assignment
from obit.model.events import Event
from obit.model.record import Data, Record
from obit.queue.engine import Answer
from obit.queue.logs import SHARED_LOGS
from obit.queue.protocol import parse_id
from obit.wire.codec import line, loads

LARGEST = 1000  # Slurm's default MaxArraySize allows indices up to this


class BatchRecord(Record):
    """TOKEN.json"""

    format: int
    token: str
    folder: str  # the shared one: see spool.py
    created: float
    is_array: bool
    array_id: str | None
    at_once: int | None
    time_to_stop: float
    arguments: tuple[str, ...]  # for sbatch
    bare_time: int | None  # the time limit in minutes, without the grace
    may_requeue: bool  # the script may call scontrol requeue
    slots: tuple[tuple[int, str, int], ...]  # a place in Slurm's array, an id and an attempt


class BatchTask:
    """One attempt, and what the daemon has learnt of it."""

    def __init__(self, batch: Batch, place: int, id: str, attempt: int) -> None:
        self.batch, self.place, self.id, self.attempt = batch, place, id, attempt
        self.stem = f"{batch.folder}/{place}"
        self.claimant: str | None = None
        self.journal = RemoteJournal(self.stem + ".journal")
        self.reply_file = Tail(self.stem + ".replies")
        self.replies: list[Data] = []  # read, and not yet passed on
        self.parts: dict[tuple[int, int], RemoteJournal] = {}  # by launch and node
        self.heard = 0  # how many of the journal's events the listener knows of
        self.begun = False
        self.told_end: float | None = None  # that of its allocation, as its keeper knows it
        self.awaited: dict[object, tuple[Request[Any], Answer]] = {}  # by the request's `seq`
        self.unsent: list[Record] = []
        self.said: tuple[str, SlurmStatus] | None = None  # by Slurm, and of which id
        # On the monotonic clock: when its journal was seen to end, its script to be killed and
        # Slurm to be done with it, and when to cancel it if its keeper has not obeyed a stop.
        self.ended_at: float | None = None
        self.killed_at: float | None = None
        self.over_at: float | None = None
        self.cancel_at: float | None = None

    @property
    def claimed_by(self) -> tuple[str, int] | None:
        """Slurm's job, and how often Slurm had started it again by then."""
        job, *rest = (self.claimant or "").split(":")
        return (job, int(rest[0])) if rest else None

    @property
    def status(self) -> SlurmStatus | None:
        if self.said is None or self.said[0] != self.slurm_id:
            return None
        status = self.said[1]
        since = status.restarts - self.claimed_by[1] if self.claimed_by else 0
        return status._replace(restarts=since)

    @property
    def slurm_id(self) -> str | None:
        """If a submission did reach Slurm twice, the job that counts is the one with the claim."""
        job = self.claimed_by[0] if self.claimed_by else self.batch.job
        return job and (f"{job}_{self.place}" if self.batch.is_array else job)

    def journals_of_parts(self) -> Parts:
        launches: dict[int, list[list[Event]]] = {}
        for (launch, _), tail in sorted(self.parts.items()):
            launches.setdefault(launch, []).append(list(tail.events))
        return launches

    def last_words(self) -> str:
        """The end of the script's own output, which may say that its Python is missing."""
        try:
            return Path(self.stem + ".out").read_text(errors="replace").strip()[-500:]
        except OSError:  # Slurm could not make it either
            return ""


class Batch:
    def __init__(self, records: str, record: BatchRecord) -> None:
        self.token, self.folder, self.is_array = record.token, record.folder, record.is_array
        # Slurm limits each of its arrays apart, so the batches of a limited array take turns.
        self.turn = record.array_id if record.at_once else None
        self.record, self._stem = record, f"{records}/{self.token}"
        self.slots = {place: BatchTask(self, place, id, n) for place, id, n in record.slots}
        self.recalled: list[BatchTask] = []  # Slurm has yet to be told
        self.job: str | None = None
        self.shortened = False  # to `bare_time`
        self.sent = False  # it may have reached Slurm
        self.read_receipt()

    @classmethod
    def create(cls, records: str, shared: str, group: Sequence[Assignment], delay: float) -> Batch:
        """Raises OSError. The assignments ask the same of Slurm."""
        first, token = group[0], f"batch-{os.urandom(8).hex()}"
        indices = [assignment.array_index or 0 for assignment in group]
        places = indices if max(indices) <= LARGEST else range(len(group))
        placed = list(zip(places, group, strict=True))
        record = BatchRecord(
            format=spool.FORMAT,
            token=token,
            folder=f"{shared}/{token}",
            created=time.time(),
            is_array=first.array_index is not None,
            array_id=first.array_id,
            at_once=first.at_once,
            time_to_stop=max(time_to_stop(assignment.spec) for assignment in group),
            arguments=arguments(first.spec),
            bare_time=ceil(first.spec.time / 60) if first.spec.time else None,
            may_requeue=first.spec.dialect == "slurm",
            slots=tuple((place, each.id, each.attempt) for place, each in placed),
        )
        common = vars(first)
        own = {
            str(place): {k: v for k, v in vars(assignment).items() if v is not common.get(k)}
            for place, assignment in placed
        }
        folder = Path(shared, token)
        os.makedirs(records, 0o700, exist_ok=True)
        os.makedirs(folder, 0o700)
        try:
            document = spool.Assignments(format=spool.FORMAT, common=common, own=own)
            write_atomically(str(folder / "batch.json"), line(document))
            node = python_command("obit.engines.slurm.node", str(folder), str(delay))
            # sbatch reads no directive after the first command.
            (folder / "job.sh").write_bytes(os.fsencode(f"#!/bin/sh\nexec {shlex.join(node)}\n"))
            write_atomically(f"{records}/{token}.json", line(record))
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return cls(records, record)

    def assignments(self) -> list[Assignment]:
        """Those of the attempts that it still has. Raises OSError."""
        stored = spool.Assignments.from_data(loads(Path(self.folder, "batch.json").read_bytes()))
        return [Assignment.from_data(stored.common | stored.own[str(at)]) for at in self.slots]

    def first_task(self) -> tuple[int, int]:
        return parse_id(self.record.slots[0][1])

    def submission(self) -> Submission:
        output = self.folder.replace("%", "%%") + ("/%a.out" if self.is_array else "/0.out")
        output = os.devnull if "\\" in output else output  # Slurm would drop each backslash
        ours = ["--parsable", "--export=ALL", "--chdir=/", "--open-mode=append"]
        ours.append(f"--output={output}")
        if self.is_array:
            limit = f"%{self.record.at_once}" if self.turn else ""
            ours.append(f"--array={_ranges(sorted(self.slots))}{limit}")
        words = [*self.record.arguments, *ours, f"{self.folder}/job.sh"]
        return Submission(self.token, words, self._stem + ".id", self.record.bare_time)

    def read_receipt(self) -> None:
        try:
            text = Path(self._stem + ".id").read_text(errors="replace")
        except FileNotFoundError:
            return
        printed = re.search(r"(?m)^([0-9]+)(;.*)?$", text)  # a site's wrapper may say more
        self.sent, self.job = True, printed[1] if printed else self.job

    def note_job(self, job: str | None) -> None:
        """Record Slurm's id for the batch, or with None that Slurm has not got it."""
        self.sent, self.job = job is not None, job
        try:
            if job:
                write_atomically(self._stem + ".id", job.encode())
            else:
                os.unlink(self._stem + ".id")
        except OSError:  # the next daemon will ask Slurm again
            pass

    def read(self) -> None:
        """Take in what the nodes have written. It may block, and so is called in a thread."""
        try:
            names = os.listdir(self.folder)
        except OSError:  # the file server is away
            return
        for name in names:
            place, *rest = name.split(".")
            if not place.isdigit() or (slot := self.slots.get(int(place))) is None:
                continue
            if rest == ["claim"]:
                slot.claimant = slot.claimant or spool.claimant(slot.stem)
            elif rest == ["journal"]:
                slot.journal.read()
            elif rest == ["replies"] and slot.awaited:
                slot.replies.extend(slot.reply_file.read())
            elif rest[2:] == ["part"]:
                if (key := (int(rest[0]), int(rest[1]))) not in slot.parts:
                    slot.parts = slot.parts | {key: RemoteJournal(f"{self.folder}/{name}")}
                slot.parts[key].read()

    def remove(self) -> None:
        for suffix in (".json", ".id"):
            Path(self._stem + suffix).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)


def with_shared_log(assignment: Assignment, shared: str) -> Assignment:
    """Move the log to the folder that the nodes can see, and leave a link in the queue's own."""
    if assignment.log is None or (assignment.spec.stdout and assignment.spec.stderr):
        return assignment
    link = Path(assignment.log)
    Path(shared, SHARED_LOGS).mkdir(0o700, parents=True, exist_ok=True)
    if not link.is_symlink():
        link.unlink(missing_ok=True)
        link.symlink_to(Path(shared, SHARED_LOGS, f"{assignment.id}-{os.urandom(4).hex()}.log"))
    return assignment.replace(log=str(link.readlink()))


def _ranges(places: Sequence[int]) -> str:
    runs: list[list[int]] = []
    for place in places:
        if runs and runs[-1][1] == place - 1:
            runs[-1][1] = place
        else:
            runs.append([place, place])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
