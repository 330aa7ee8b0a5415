"""Finds out whether the queue's database is damaged, and repairs it: `obit doctor --repair`."""

from __future__ import annotations

import fcntl
import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from obit.model.errors import ObitError
from obit.model.text import counted
from obit.queue import locks, requests, start_daemon
from obit.queue.client import Client
from obit.queue.home import Home
from obit.queue.state import damage, salvage, schema
from obit.queue.state.damage import Damaged, LastCommit
from obit.queue.state.database import is_damage, read_only, verify_file
from obit.queue.state.rebuild import Outcome, rebuild
from obit.queue.unresponsive import Unresponsive

_MOST_NAMED = 20


def examine(home: Home) -> None:
    """Reads every page and every row. Raises Damaged, or another ObitError if it cannot tell."""
    if _is_gone(home):
        raise Damaged(home.database, "it has been deleted or emptied")
    verify_file(home.database, LastCommit.read(home).commits)
    if not damage.size_of(home.database):
        return
    try:
        with read_only(home.database) as db:
            db.execute("BEGIN")
            flaw = schema.version_of(db, home.database) and salvage.first_flaw(db)
    except sqlite3.Error as error:
        if not is_damage(error):
            raise ObitError(f"cannot read {home.database}: {error}") from None
        flaw = str(error)
    if flaw:
        raise Damaged(home.database, flaw)


def _is_gone(home: Home) -> bool:
    """Whether the queue has had a database, and now has none."""
    if damage.size_of(home.database):
        return False
    return any(LastCommit.read(home)) or bool(damage.size_of(home.database + "-wal"))


def replace_if_gone(home: Home) -> None:
    """Make a new database if the old one was deleted. A daemon does so unasked as it starts."""
    if _is_gone(home):
        words = "; ".join(_account(home, _rebuilt(home)))
        damage.note(
            home, f"{home.database} was deleted or emptied, and has been made anew: {words}"
        )


def repair(client: Client) -> list[str]:
    """Returns what was done. Running jobs carry on."""
    home, done = client.home, []
    if not os.path.isdir(home.path):
        return ["there is no queue to repair"]
    home.prepare()
    status = client.ask_status()  # a daemon first restores the files that it still has open
    with start_daemon.turn_to_start(home):
        if stopped := bool((status and status.problems) or _is_damaged(home)):
            client.shut_down()
        if stopped and _is_damaged(home):
            with open(home.daemon_lock, "ab") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    holder = Unresponsive("a daemon", locks.holder_of(home.daemon_lock))
                    raise ObitError(f"the queue is locked by {holder.words}") from None
                done = _account(home, _rebuilt(home))
    client.ask(requests.Status())  # the daemon adopts the running jobs, and reads every journal
    with suppress(FileNotFoundError):  # nothing was noted
        os.unlink(home.damage_log)
    if journals := sorted(Path(home.path).glob("journal.damaged-*")):
        done.append(f"{counted(len(journals), 'damaged journal')} kept, as in {journals[0]}")
    return done or [f"{home.database} is sound, and was left as it is"]


def _is_damaged(home: Home) -> bool:
    try:
        examine(home)
    except Damaged:
        return True
    return False


def _rebuilt(home: Home) -> Outcome:
    try:
        return rebuild(home)
    except (sqlite3.Error, OSError) as error:
        cause = home.unwritable() or error
        raise ObitError(f"cannot write a new {home.database}: {cause}; nothing was lost") from None


def _account(home: Home, outcome: Outcome) -> list[str]:
    lines = [f"{counted(outcome.whole, 'job')} saved whole"]
    if partial := outcome.partial:
        ids = ", ".join(map(str, partial[:_MOST_NAMED])) + ", ..." * (len(partial) > _MOST_NAMED)
        lines.append(f"{counted(len(partial), 'job')} saved in part ({ids})")
    if unknown := outcome.highest_id - outcome.whole - len(partial):
        lines.append(f"nothing is left of {counted(unknown, 'job')}, cleaned earlier or destroyed")
    if outcome.behind and outcome.queued:
        lines.append(
            f"{counted(outcome.queued, 'queued task')} may have run since, and will be held until"
            " obit release"
        )
    lines.append(f"new ids begin at {outcome.highest_id + 1}, and every log stays in {home.logs}")
    return lines + [f"the original is kept as {outcome.kept}"] * bool(outcome.kept)
