"""The queue's blocking client. `obit submit` loads little else, so it imports nothing heavy.

Each request has a connection of its own, so a Client can be shared between threads. The daemon is
started when none answers, and a request that is safe to repeat is repeated if the daemon dies.
What holds up an answer is said on standard error.

An id is `17`, or `17.3` for a task of an array; `17` then stands for all of its tasks. Methods
that take `**chosen` act on the tasks that match all of `ids`, `name` (a shell pattern), `states`
and `queue`, or on every task with `all=True`. They return `{"count": tasks changed, "ids": [...],
"notes": [words about those that were passed over]}`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from obit.linux.environ import environment
from obit.model.errors import BadInput
from obit.model.report import Report
from obit.model.spec import JobSpec
from obit.queue import unresponsive
from obit.queue.connection import Connection, DaemonGone
from obit.queue.home import Home
from obit.queue.protocol import distinct_ids, format_id, with_later_keys

__all__ = ["Client", "Connection", "DaemonGone"]

Data = dict[str, Any]

_TRIES = 20
_PAGE = 1000


class Client:
    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = Home(home)

    def open(self, op: str, **fields: Any) -> Connection:
        sock = self.home.connect()
        if sock is None:
            from obit.queue.start_daemon import connect_to_new_daemon

            sock = connect_to_new_daemon(self.home)
        return Connection(sock, op, fields, self.on_silence)

    def on_silence(self, unanswering: unresponsive.Unresponsive) -> None:
        unresponsive.keep_waiting(unanswering)

    def request(
        self,
        op: str,
        *,
        repeatable: bool = True,
        on_notice: Callable[[Data], None] | None = None,
        **fields: Any,
    ) -> Data:
        tries = 0
        while True:
            try:
                for message in self.open(op, **fields):
                    if "notice" not in message:
                        return message
                    tries = 0
                    if on_notice:
                        on_notice(message)
            except DaemonGone:
                tries += 1
                if not repeatable or tries == _TRIES:
                    raise

    def submit(
        self,
        specs: Sequence[JobSpec],
        *,
        together: bool = False,
        items: Sequence[str] | None = None,
        folder: str | None = None,
        environ: Mapping[str, str] | None = None,
        on_rejection: Callable[[str], None] | None = None,
    ) -> list[str]:
        """Queue all of `specs` or none, and return an id for each once they are on disk.

        With `together` they become the tasks 0, 1, ... of one id. `items` has a value of the
        placeholder `item` for each index of an array. `environ` is by default the one that this
        process was started with. With `on_rejection`, it waits a moment for a cluster to take
        the jobs, and passes on the cluster's words about any that it will not.
        """
        context = {
            "folder": _absolute(folder),
            "environ": environment() if environ is None else dict(environ),
            "umask": _umask(),
        }
        # By the token, the daemon knows a repeated request for one that it has already stored.
        token = os.urandom(16).hex()
        jobs: Data = {"specs": specs, "together": together, "items": items, "context": context}
        answer = self.request("submit", token=token, confirm=bool(on_rejection), **jobs)
        if on_rejection:
            for words in answer.get("rejections", ()):
                on_rejection(words)
        ids: list[str] = answer["ids"]
        return ids

    def page(
        self, *, limit: int = _PAGE, cursor: Any = None, folded: bool = False, **chosen: Any
    ) -> Data:
        """`{"rows": [...], "cursor": for the next page or None, "notes": [...]}`.

        Tasks come oldest first. `folded` gives a row for each job instead, the newest first.
        """
        return self.request("list", limit=limit, cursor=cursor, folded=folded, chosen=chosen)

    def rows(
        self, *, folded: bool = False, notes: dict[str, None] | None = None, **chosen: Any
    ) -> Iterator[Data]:
        """The rows of every page. Their notes are added to the keys of `notes`."""
        for ids in _portions(chosen.pop("ids", ()), newest_first=folded):
            cursor = None
            while True:
                page = self.page(cursor=cursor, folded=folded, ids=ids, **chosen)
                if notes is not None:
                    notes.update(dict.fromkeys(page["notes"]))
                yield from page["rows"]
                if (cursor := page["cursor"]) is None:
                    break

    def report(self, id: str) -> Report:
        """As it stands, if the job has not ended. An array's is that of its most telling task."""
        return Report.from_data(self.request("report", id=id)["report"])

    def report_data(self, id: str) -> Data:
        """The report's JSON form, with any keys that a later release has added."""
        sent = self.request("report", id=id)["report"]
        data: Data = with_later_keys(Report.from_data(sent).to_data(), sent)
        return data

    def describe(self, id: str) -> Data:
        """A task's row, with its `spec`, its submitter's `folder`, and its `logs` and `log_dir`."""
        details = self.request("describe", id=id)
        return {**details["row"], **details["more"], "spec": JobSpec.from_data(details["spec"])}

    def wait(self, on_progress: Callable[[Data], None] | None = None, **chosen: Any) -> Data:
        """Block until they have all ended, across any number of daemons.

        Returns `{"counts": by state, "ids": [...], "failures": rows of the first few that did not
        succeed, "status": what obit wait exits with}`. `on_progress` is given the counts.
        """

        def on_notice(notice: Data) -> None:
            if "ids" in notice:  # a later daemon must wait for the same jobs, whatever their state
                chosen.clear()
                chosen["ids"] = notice["ids"]
            if on_progress:
                on_progress(notice["counts"])

        return self.request("wait", on_notice=on_notice, progress=bool(on_progress), chosen=chosen)

    def changes(self) -> Iterator[Data | None]:
        """Every change of state from now on, once it is on disk: `{"id", "state", "reason",
        "attempt", "time", "job_ended"}`.

        None comes first, and again after a new daemon has taken over: changes may have been missed.
        """
        while True:
            try:
                for notice in self.open("changes"):
                    yield from notice["changes"] or [None]
            except DaemonGone:  # the next round starts another
                pass

    def stop(
        self,
        *,
        grace: float | None = None,
        signal: int | None = None,
        reason: str = "stop-requested",
        message: str | None = None,
        then: str = "end",
        **chosen: Any,
    ) -> Data:
        """Begin their stops. `then` is "end", or "hold" or "requeue" for another attempt."""
        stop: Data = {"grace": grace, "signal": signal, "reason": reason, "message": message}
        return self.request("stop", repeatable=then != "requeue", then=then, chosen=chosen, **stop)

    def signal(self, signal: int, *, to: str | None = None, **chosen: Any) -> Data:
        return self.request("signal", repeatable=False, signal=signal, to=to, chosen=chosen)

    def hold(self, **chosen: Any) -> Data:
        """Hold those that are queued. `stop(then="hold")` holds running ones too."""
        return self.request("hold", chosen=chosen)

    def release(self, **chosen: Any) -> Data:
        return self.request("release", chosen=chosen)

    def update(self, changes: JobSpec, *, more_time: float | None = None, **chosen: Any) -> Data:
        """Lay the given fields of `changes` over their specs."""
        return self.request(
            "update", repeatable=not more_time, changes=changes, more_time=more_time, chosen=chosen
        )

    def rerun(self, changes: JobSpec, *, failed: bool = False, **chosen: Any) -> Data:
        """Queue those that have ended for another attempt, or only those that did not succeed."""
        return self.request(
            "rerun", repeatable=False, changes=changes, failed=failed, chosen=chosen
        )

    def clean(self, *, older_than: float = 0, **chosen: Any) -> Data:
        """Forget whole jobs that have ended, and delete the logs that the queue kept of them."""
        from obit.queue.logs import delete_logs

        done: Data = {"count": 0, "ids": [], "notes": []}
        cursor = 0
        while cursor is not None:
            answer = self.request(
                "clean", repeatable=False, older_than=older_than, cursor=cursor, chosen=chosen
            )
            delete_logs(self.home, answer["ids"])
            cursor = answer["cursor"]
            for key in done:
                done[key] += answer[key]
        if done["ids"]:  # on a full disk, the daemon can only now store that they are forgotten
            self._ask_if_running("settings", unresponsive.keep_waiting)
        return done | {"ids": sorted(done["ids"], key=int)}

    def pause(self, paused: bool = True, *, queue: str | None = None) -> None:
        self.request("pause", paused=paused, queue=queue)

    def set_default(self, name: str, value: object, *, queue: str | None = None) -> None:
        """Set a default of the server or of a queue, over config.toml's. None takes it away."""
        self.request("set-default", name=name, value=value, queue=queue)

    def settings(self) -> Data:
        """`{"defaults", "max", "queues": {name: {"defaults", "max", "slots"}}}`, as in force."""
        return self.request("settings")

    def status(self) -> Data | None:
        """None if no daemon is running. It starts none, and raises if one is stuck."""
        return self._ask_if_running("status", unresponsive.wait_only_if_busy)

    def shut_down(self) -> bool:
        """End the daemon, and say whether there was one. Running jobs carry on."""
        from obit.queue.start_daemon import await_exit

        answer = self._ask_if_running("shut-down", unresponsive.keep_waiting)
        if answer:
            await_exit(answer["pid"], answer["start"])
        return answer is not None

    def _ask_if_running(
        self, op: str, on_silence: Callable[[unresponsive.Unresponsive], None]
    ) -> Data | None:
        sock = self.home.connect()
        try:
            return None if sock is None else next(iter(Connection(sock, op, {}, on_silence)))
        except DaemonGone:
            return None


def _portions(ids: Sequence[str], newest_first: bool) -> list[list[str]]:
    """In the order of their rows. The daemon looks up all of a request's ids for each page."""
    keys = sorted(distinct_ids(ids), key=lambda key: (-key[0] if newest_first else key[0], key[1]))
    ids = [format_id(*key) for key in keys]
    return [ids[at : at + _PAGE] for at in range(0, len(ids), _PAGE)] or [[]]


def _absolute(folder: str | None) -> str:
    try:
        return os.path.abspath(folder or ".")
    except FileNotFoundError:
        raise BadInput("the current folder has been deleted; submit from one that exists") from None


def _umask() -> int:
    """`os.umask` can only read it by changing it, which other threads would see."""
    with open("/proc/self/status", "rb", buffering=0) as status:
        digits = status.read().partition(b"\nUmask:")[2].split()[:1]
    if digits:
        return int(digits[0], 8)
    mask = os.umask(0o077)  # some sandboxes leave it out
    os.umask(mask)
    return mask
