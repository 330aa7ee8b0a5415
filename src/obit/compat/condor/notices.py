"""The queue's notices of what befalls jobs outside their attempts, as events in their logs.

Whoever is about to write or read an event log deals with the notices first, under a lock, which
keeps each job's events in order. What policies and condor_q need to know of a job that waits is
kept beside the notices.
"""

import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from obit.compat.condor.policy import rules_in
from obit.compat.condor.proc import (
    BY_POLICY,
    BY_USER,
    HELD,
    IDLE,
    SUBMITTED_ON_HOLD,
    Proc,
    hold_facts,
    starts,
)
from obit.compat.condor.userlog import UserLog
from obit.formats.htcondor.services import COMPANION
from obit.linux.login import user
from obit.model.spec import JobSpec
from obit.queue.home import Home
from obit.wire import codec

Notice = dict[str, Any]

_PLACES = {
    **dict.fromkeys(("queued", "requeue", "retry"), "idle"),
    **dict.fromkeys(("running", "stopping"), "running"),
    **dict.fromkeys(("held", "hold"), "held"),
}


def proc_of(notice: Notice) -> Proc:
    spec = JobSpec.from_data(notice["spec"])
    return Proc(spec, notice["id"], notice["folder"], notice["submitted"])


class Notices:
    def __init__(self, folder: str | None = None) -> None:
        self._folder = Path(folder or Home().notices(COMPANION))
        self._waiting = self._folder / "waiting"

    def process_all(self) -> None:
        if not self._folder.is_dir():
            return
        self._waiting.mkdir(exist_ok=True)
        with open(self._folder / "lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for path in sorted(self._folder.glob("*.json")):
                for notice in (_read(path) or {}).get("notices", ()):
                    self._take(notice)
                path.unlink()

    def waiting_ids(self) -> list[str]:
        return os.listdir(self._waiting)

    def waiting(self, id: str) -> Notice | None:
        """The notice by which a job began to wait, with the `facts` of its ClassAd."""
        return _read(self._waiting / id)

    def released_by(self, id: str, message: str) -> None:
        """For the event of a release that is about to be asked for."""
        if notice := self.waiting(id):
            self._keep({**notice, "release": message})

    def _keep(self, notice: Notice) -> None:
        new = self._folder / f"new-{os.getpid()}"
        new.write_text(codec.dumps(notice))
        new.rename(self._waiting / notice["id"])

    def _take(self, notice: Notice) -> None:
        proc, before = proc_of(notice), self.waiting(notice["id"]) or {}
        old, new = _PLACES.get(notice["old"], "gone"), _PLACES.get(notice["new"], "gone")
        facts = before.get("facts", {})
        if (sequel := notice.get("sequel", {})).get("event") == "sequel":
            # The attempt's companion has logged as far as it could foresee.
            old, facts = _PLACES.get(sequel["then"], "gone"), sequel["details"] or {}
        if new == "held" and (old != "held" or "HoldReason" not in facts):
            facts = facts | _hold(notice)
        elif new != "held":
            facts = {name: value for name, value in facts.items() if "HoldReason" not in name}
        facts |= {"JobStatus": HELD if new == "held" else IDLE, **starts(notice["attempt"] - 1)}
        facts["EnteredCurrentStatus"] = int(notice["time"])
        _log(proc, notice, old, new, facts, before.get("release"))
        if new == "held" or (new == "idle" and rules_in(proc, IDLE)):
            self._keep({**notice, "facts": facts})
        elif before:
            with suppress(FileNotFoundError):
                (self._waiting / notice["id"]).unlink()


def _hold(notice: Notice) -> dict[str, Any]:
    if notice["old"] is None:
        return hold_facts("submitted on hold at user's request", SUBMITTED_ON_HOLD)
    code = BY_POLICY if notice.get("reason") == "policy" else BY_USER
    return hold_facts(notice.get("message") or f"via obit hold (by user {user()})", code)


def _log(
    proc: Proc, notice: Notice, old: str, new: str, facts: dict[str, Any], release: str | None
) -> None:
    log, when = UserLog(proc), notice["time"]
    if old == "gone" and new != "gone":
        log.submitted(when)
    if new == "held" and old != "held":
        log.held(when, facts)
    elif new == "idle" and old == "held":
        log.released(when, release or f"via obit release (by user {user()})")
    elif new == "gone" and old != "gone":
        log.aborted(when, notice.get("message") or "")
    ours = os.umask(notice["umask"])
    trouble = log.write()
    os.umask(ours)
    if trouble:
        print(f"job {notice['id']}: {trouble}", file=sys.stderr)


def _read(path: Path) -> Notice | None:
    try:
        data: Notice = codec.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):  # there is none, or a power cut emptied it
        return None
    return data
