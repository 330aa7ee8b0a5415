"""The queue's notices of what befalls jobs outside their attempts, as events in their logs.

Whoever is about to write or read an event log processes the notices first, under a lock, which
keeps each job's events in order. What policies and condor_q need to know of a job that waits is
kept beside the notices.
"""

import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from obit.compat.condor.policy import rules_in
from obit.compat.condor.proc import (
    BY_POLICY,
    BY_USER,
    HELD,
    IDLE,
    SUBMITTED_ON_HOLD,
    Facts,
    Proc,
    facts_of,
    hold_facts,
    starts,
)
from obit.compat.condor.userlog import UserLog
from obit.formats.htcondor.services import COMPANION
from obit.linux.login import user
from obit.model.events import NextChosen
from obit.model.reasons import Kind
from obit.model.record import Record
from obit.queue.home import Home
from obit.queue.notices import Notice, NoticeFile
from obit.wire import codec

R = TypeVar("R", bound=Record)

# Where a job is, by its state or by what is to follow its attempt. In any other it has gone.
_PLACES: dict[str | None, str] = {
    **dict.fromkeys(("queued", "requeue", "retry"), "idle"),
    **dict.fromkeys(("running", "stopping"), "running"),
    **dict.fromkeys(("held", "hold"), "held"),
}


class Waiting(Notice):
    """The notice by which a job began to wait."""

    facts: Facts  # for its ClassAd
    release: str | None = None  # the message for the event of a release that has been asked for


def proc_of(notice: Notice) -> Proc:
    return Proc(notice.spec, notice.id, notice.folder, notice.submitted)


class Notices:
    def __init__(self, folder: str | None = None) -> None:
        self._folder = Path(folder or Home().notices(COMPANION))
        self._waiting = self._folder / "waiting"

    def process_all(self) -> None:
        """Write each notice to its job's event log, and delete it."""
        if not self._folder.is_dir():
            return
        self._waiting.mkdir(exist_ok=True)
        with open(self._folder / "lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for path in sorted(self._folder.glob("*.json")):
                file = _read(NoticeFile, path)
                for notice in file.notices if file else ():
                    self._take(notice)
                path.unlink()

    def waiting_ids(self) -> list[str]:
        return os.listdir(self._waiting)

    def waiting(self, id: str) -> Waiting | None:
        return _read(Waiting, self._waiting / id)

    def released_by(self, id: str, message: str) -> None:
        """For the event of a release that is about to be asked for."""
        if notice := self.waiting(id):
            self._keep(notice.replace(release=message))

    def _keep(self, notice: Waiting) -> None:
        new = self._folder / f"new-{os.getpid()}"
        new.write_text(codec.dumps(notice))
        new.rename(self._waiting / notice.id)

    def _take(self, notice: Notice) -> None:
        proc, before = proc_of(notice), self.waiting(notice.id)
        old, new = _PLACES.get(notice.old, "gone"), _PLACES.get(notice.new, "gone")
        facts = before.facts if before else {}
        if isinstance(chosen := notice.sequel, NextChosen):
            # The attempt's companion has logged as far as it could foresee.
            old, facts = _PLACES.get(chosen.then, "gone"), facts_of(chosen)
        if new == "held" and (old != "held" or "HoldReason" not in facts):
            facts = facts | _hold(notice)
        elif new != "held":
            facts = {name: value for name, value in facts.items() if "HoldReason" not in name}
        facts = facts | {"JobStatus": HELD if new == "held" else IDLE, **starts(notice.attempt - 1)}
        facts["EnteredCurrentStatus"] = int(notice.time)
        _log(proc, notice, old, new, facts, before.release if before else None)
        if new == "held" or (new == "idle" and rules_in(proc, IDLE)):
            self._keep(Waiting.from_data({**vars(notice), "facts": facts}))
        elif before:
            with suppress(FileNotFoundError):
                (self._waiting / notice.id).unlink()


def _hold(notice: Notice) -> Facts:
    if notice.old is None:
        return hold_facts("submitted on hold at user's request", SUBMITTED_ON_HOLD)
    code = BY_POLICY if notice.reason is Kind.POLICY else BY_USER
    return hold_facts(notice.message or f"via obit hold (by user {user()})", code)


def _log(proc: Proc, notice: Notice, old: str, new: str, facts: Facts, release: str | None) -> None:
    log, when = UserLog(proc), notice.time
    if old == "gone" and new != "gone":
        log.submitted(when)
    if new == "held" and old != "held":
        log.held(when, facts)
    elif new == "idle" and old == "held":
        log.released(when, release or f"via obit release (by user {user()})")
    elif new == "gone" and old != "gone":
        log.aborted(when, notice.message or "")
    ours = os.umask(notice.umask)
    trouble = log.write()
    os.umask(ours)
    if trouble:
        print(f"job {notice.id}: {trouble}", file=sys.stderr)


def _read(kind: type[R], path: Path) -> R | None:
    try:
        return kind.from_data(codec.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):  # there is none, or a power cut emptied it
        return None
