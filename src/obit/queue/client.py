"""The queue's blocking client. `obit submit` loads little else, so it imports nothing heavy.

A request has a connection to itself, so a Client can be shared between threads. The daemon is
started when none answers, and a request that is safe to repeat is repeated if the daemon dies.
What holds up an answer is said on standard error.

`ask` takes a typed request (requests.py) and gives its typed reply (replies.py). The methods that
are named after commands take keywords, and give JSON data.

An id is `17`, or `17.3` for a task of an array; `17` then stands for all of its tasks. Methods
that take `**chosen` act on the tasks that match all of `ids`, `name` (a shell pattern), `states`
and `queue`, or on every task with `all=True`. They return `{"count": tasks changed, "ids": [...],
"notes": [words about those that were passed over]}`.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from obit.linux import rlimits
from obit.linux.environ import environment, umask
from obit.linux.scripts import fingerprints
from obit.model.arrays import MAX_LISTED
from obit.model.errors import BadInput
from obit.model.spec import JobSpec
from obit.queue import replies, requests, unresponsive
from obit.queue.connection import Connection, DaemonGone
from obit.queue.home import Home
from obit.queue.protocol import distinct_ids, format_id
from obit.queue.requests import Chosen, R, Request
from obit.queue.unresponsive import Unresponsive, await_exit
from obit.wire import codec

if TYPE_CHECKING:
    from obit.model.report import Report

__all__ = ["Client", "Connection", "DaemonGone", "KeepingClient"]

Json = dict[str, Any]  # a reply as it came

_TRIES = 20
_PAGE = 1000
_STEPS_WATCHED = 100
_MOST_KEPT = 2  # each takes one of the daemon's descriptors


class Client:
    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = Home(home)

    def open(self, op: str, **fields: Any) -> Connection:
        return Connection(self._connect(), op, fields, self.on_silence)

    def _connect(self) -> socket.socket:
        if sock := self.home.connect():
            return sock
        # It is seldom needed, and its imports would add half to the time of `obit submit`.
        from obit.queue.start_daemon import connect_to_new_daemon

        return connect_to_new_daemon(self.home)

    def on_silence(self, daemon: Unresponsive) -> None:
        """Called when the daemon has not answered for a while. A subclass may raise."""
        unresponsive.keep_waiting(daemon)

    def request(
        self,
        op: str,
        *,
        repeatable: bool = True,
        on_notice: Callable[[Json], None] | None = None,
        **fields: Any,
    ) -> Json:
        """Send any request, and return its answer. Raises ObitError with a refusal."""
        tries = 0
        while True:
            try:
                for message in self.open(op, **fields):
                    if "notice" not in message:
                        return message
                    tries = 0
                    if "ids" in message:  # a later daemon must wait for the same jobs
                        fields["chosen"] = Chosen(ids=message["ids"])
                    if on_notice:
                        on_notice(message)
            except DaemonGone:
                tries += 1
                if not repeatable or tries == _TRIES:
                    raise

    # Typed requests

    def ask(
        self, request: Request[R], on_progress: Callable[[dict[str, int]], None] | None = None
    ) -> R:
        """`on_progress` is for a `Wait`, and is given the tasks' counts by state."""
        return request.reply_type().from_data(self._send(request, on_progress))

    def ask_status(self) -> replies.Status | None:
        """None if no daemon is running. It starts none, and raises if one is stuck."""
        return replies.Status.from_data(data) if (data := self.status()) else None

    def ask_changes(self) -> Iterator[replies.Change | None]:
        """`changes`, typed."""
        return (replies.Change.from_data(data) if data else None for data in self.changes())

    def ask_rows(
        self, chosen: Chosen, folded: bool = False, largest: int | None = None
    ) -> Iterator[replies.Row]:
        """`rows`, typed. An array of more than `largest` tasks has one row."""
        pages = self._pages(requests.List(chosen=chosen, folded=folded, largest=largest), None)
        return (replies.Row.from_data(row) for page in pages for row in _rows_in(page))

    def ask_tasks(self, number: int, first: int, last: int) -> list[replies.Row]:
        """The rows of an array's tasks from one index to another."""
        whole, rows = requests.List(chosen=Chosen(ids=(str(number),))), list[replies.Row]()
        size = sum(self.ask(whole.replace(folded=True)).rows[0].tasks.values())
        if min(size, last - first + 1) > MAX_LISTED:
            raise BadInput(
                f"a range may have at most {MAX_LISTED} tasks; name the array, or choose by state"
            )
        cursor: tuple[int, int] | None = (number, first)
        while cursor and cursor[1] <= last:
            page = self.ask(whole.replace(cursor=cursor, limit=min(last - cursor[1] + 1, 300)))
            rows += [row for row in page.rows if row.index is not None and row.index <= last]
            cursor = page.cursor
        return rows

    def _send(
        self, request: Request[Any], on_progress: Callable[[dict[str, int]], None] | None = None
    ) -> Json:
        def on_notice(notice: Json) -> None:
            if on_progress:
                on_progress(replies.Progress.from_data(notice).counts)

        return self.request(**vars(request), repeatable=request.can_repeat(), on_notice=on_notice)

    # Keywords and JSON data

    def submit(
        self,
        specs: Sequence[JobSpec],
        *,
        together: bool = False,
        items: Sequence[str] | None = None,
        folder: str | None = None,
        environ: Mapping[str, str] | None = None,
        on_rejection: Callable[[str], None] | None = None,
        quiet: bool = False,
        on_blockage: Callable[[str], None] | None = None,
    ) -> list[str]:
        """Queue all of `specs` or none, and return an id for each once they are on disk.

        With `together` they become the tasks 0, 1, ... of one id. `items` has a value of the
        placeholder `item` for each index of an array. `environ` is by default the one that this
        process was started with. With `on_rejection`, it waits a moment for a cluster to take
        the jobs, and passes on the cluster's words about any that it will not. Unless `quiet`, the
        daemon's warnings go to standard error. `on_blockage` is told of each job that cannot start
        while the job that submits it runs.
        """
        submitter = requests.Submitter(
            folder=_absolute(folder),
            environ=environment() if environ is None else dict(environ),
            umask=umask(),
            limits=rlimits.own(),
        )
        request = requests.Submit(
            token=os.urandom(16).hex(),
            specs=tuple(specs),
            together=together,
            items=None if items is None else tuple(items),
            context=submitter,
            scripts=_scripts(specs, submitter.folder),
            confirm=bool(on_rejection),
        )
        if any(spec.snapshot for spec in specs):
            from obit.queue.snapshots import with_snapshots  # a plain job does without

            with with_snapshots(request) as frozen:
                reply = self.ask(frozen)
        else:
            reply = self.ask(request)
        if not quiet:
            unresponsive.tell(*(f"warning: {words}" for words in reply.warnings))
        if on_blockage:
            for words in reply.blockages:
                on_blockage(words)
        if on_rejection:
            for words in reply.rejections:
                on_rejection(words)
        return list(reply.ids)

    def page(
        self,
        *,
        limit: int = _PAGE,
        cursor: Any = None,
        folded: bool = False,
        in_commands: bool = False,
        **chosen: Any,
    ) -> Json:
        """`{"rows": [...], "cursor": for the next page or None, "notes": [...]}`.

        Tasks come oldest first. `folded` gives a row for each job instead, the newest first.
        """
        request = requests.List(limit=limit, cursor=cursor, folded=folded, chosen=Chosen(**chosen))
        return self._send(request.replace(in_commands=in_commands))

    def rows(
        self, *, folded: bool = False, notes: dict[str, None] | None = None, **chosen: Any
    ) -> Iterator[Json]:
        """The rows of every page. Their notes are added to the keys of `notes`."""
        for page in self._pages(requests.List(folded=folded, chosen=Chosen(**chosen)), notes):
            yield from _rows_in(page)

    def rows_as_text(self, chosen: Chosen, notes: dict[str, None]) -> Iterator[bytes]:
        """For each page that has rows, their JSON with ",\\n" between them."""
        for page in self._pages(requests.List(chosen=chosen), notes):
            if text := page.get("text") or ",\n".join(map(codec.dumps, page["rows"])).encode():
                yield text

    def _pages(self, request: requests.List, notes: dict[str, None] | None) -> Iterator[Json]:
        """A daemon of release 0.1 gives `rows`, where a later one gives `text`."""
        for ids in _portions(request.chosen.ids, newest_first=request.folded):
            portion = request.replace(
                chosen=request.chosen.replace(ids=ids), tabbed=not request.folded
            )
            while True:
                page = self._send(portion)
                if notes is not None:
                    notes.update(dict.fromkeys(page["notes"]))
                yield page
                if page["cursor"] is None:
                    break
                portion = portion.replace(cursor=page["cursor"])

    def report(self, id: str) -> Report:
        """The report so far. For an array, that of a task which is in the array's own state."""
        from obit.model.report import Report  # `obit submit` does without, and without its events

        return Report.from_data(self.ask(requests.ReportOf(id=id)).report)

    def report_data(self, id: str) -> Json:
        """The report's JSON form, with any keys that a later release has added."""
        return self.report(id).to_data()

    def describe(self, id: str) -> Json:
        """A task's row, with its `spec`, its submitter's `folder`, and its `logs` and `log_dir`."""
        details = self._send(requests.Describe(id=id))
        return {**details["row"], **details["more"], "spec": JobSpec.from_data(details["spec"])}

    def wait(self, on_progress: Callable[[Json], None] | None = None, **chosen: Any) -> Json:
        """Block until they have all ended, across any number of daemons.

        Returns `{"counts": by state, "ids": [...], "failures": rows of the first few that did not
        succeed, "status": what obit wait exits with}`. `on_progress` is given the counts.
        """
        request = requests.Wait(chosen=Chosen(**chosen), progress=bool(on_progress))
        return self._send(request, on_progress)

    def changes(self) -> Iterator[Json | None]:
        """Every change of state from now on, once it is on disk: `{"id", "state", "reason",
        "attempt", "time", "job_ended"}`.

        None says that changes may have been missed. It comes first, after a new daemon has taken
        over, and in place of too many to tell.
        """
        while True:
            try:
                for notice in self.open(requests.Changes().tag):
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
    ) -> Json:
        """Begin their stops. `then` is "end", or "hold" or "requeue" for another attempt."""
        request = requests.Stop(chosen=Chosen(**chosen), grace=grace, signal=signal)
        return self._send(request.replace(reason=reason, message=message, then=then))

    def signal(self, signal: int, *, to: str | None = None, **chosen: Any) -> Json:
        request = requests.SendSignal(chosen=Chosen(**chosen), signal=signal)
        return self._send(request.replace(to=to))

    def hold(self, **chosen: Any) -> Json:
        """Hold those that are queued. `stop(then="hold")` holds running ones too."""
        return self._send(requests.Hold(chosen=Chosen(**chosen)))

    def release(self, **chosen: Any) -> Json:
        return self._send(requests.Release(chosen=Chosen(**chosen)))

    def update(self, changes: JobSpec, *, more_time: float | None = None, **chosen: Any) -> Json:
        """Lay the given fields of `changes` over their specs."""
        request = requests.Update(chosen=Chosen(**chosen), changes=changes, more_time=more_time)
        return self._send(request)

    def rerun(self, changes: JobSpec, *, failed: bool = False, **chosen: Any) -> Json:
        """Queue those that have ended for another attempt, or only those that did not succeed."""
        return self._send(requests.Rerun(chosen=Chosen(**chosen), changes=changes, failed=failed))

    def clean(self, *, older_than: float = 0, **chosen: Any) -> Json:
        """Forget whole jobs that have ended, and delete the logs that the queue kept of them."""
        request = requests.Clean(chosen=Chosen(**chosen), older_than=older_than)
        parts = [self._clean_part(request)]
        while parts[-1].cursor is not None:
            parts.append(self._clean_part(request.replace(cursor=parts[-1].cursor)))
        ids = sorted((id for part in parts for id in part.ids), key=int)
        if ids:  # on a full disk, the daemon can only now store that they are forgotten
            self._send_if_running(requests.Settings(), unresponsive.keep_waiting)
        notes = [note for part in parts for note in part.notes]
        return {"count": sum(part.count for part in parts), "ids": ids, "notes": notes}

    def _clean_part(self, request: requests.Clean) -> replies.Cleaned:
        from obit.queue.logs import delete_logs  # as in `report`

        cleaned = self.ask(request)
        delete_logs(self.home, cleaned.ids)
        if cleaned.snapshots:
            from obit.queue.snapshots import discard_all  # as in `submit`

            discard_all(cleaned.snapshots)
        return cleaned

    def pause(self, paused: bool = True, *, queue: str | None = None) -> None:
        self.ask(requests.Pause(paused=paused, queue=queue))

    def set_default(self, name: str, value: object, *, queue: str | None = None) -> None:
        """Set a default of the server or of a queue, over config.toml's. None takes it away."""
        self.ask(requests.SetDefault(name=name, value=value, queue=queue))

    def settings(self) -> Json:
        """`{"defaults", "max", "queues": {name: {"defaults", "max", "slots"}}}`, as in force."""
        return self._send(requests.Settings())

    def status(self) -> Json | None:
        """None if no daemon is running. It starts none, and raises if one is stuck."""
        return self._send_if_running(requests.Status(), unresponsive.wait_only_if_busy)

    def shut_down(self) -> bool:
        """End the daemon, and say whether there was one. Running jobs carry on."""
        answer = self._send_if_running(requests.ShutDown(), unresponsive.keep_waiting)
        if answer:
            await_exit(answer["pid"], answer["start"])
        return answer is not None

    def _send_if_running(
        self, request: Request[Any], on_silence: Callable[[Unresponsive], None]
    ) -> Json | None:
        if (sock := self.home.connect()) is None:
            return None
        try:
            return next(iter(Connection(sock, request.tag, vars(request), on_silence)))
        except DaemonGone:
            return None


def _rows_in(page: Json) -> list[Json]:
    rows: list[Json] = codec.loads(b"[%b]" % page["text"]) if page.get("text") else page["rows"]
    return rows


class KeepingClient(Client):
    """For many requests in a row: it keeps their connections for the next, until `hang_up`.

    Only for requests that can be repeated, since a kept connection's daemon may have ended.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        super().__init__(home)
        self._idle: list[socket.socket] = []
        self._pid = os.getpid()

    def open(self, op: str, **fields: Any) -> Connection:
        if self._pid != os.getpid():  # a fork would take its parent's answers
            return super().open(op, **fields)
        try:
            sock = self._idle.pop()
        except IndexError:
            sock = self._connect()
        return Connection(sock, op, fields, self.on_silence, self._keep)

    def _keep(self, sock: socket.socket) -> None:
        self._idle.append(sock) if len(self._idle) < _MOST_KEPT else sock.close()

    def hang_up(self) -> None:
        try:
            while True:
                self._idle.pop().close()
        except IndexError:  # another thread may take the last at any moment
            pass


def _portions(ids: Sequence[str], newest_first: bool) -> list[list[str]]:
    """In the order of their rows. The daemon looks up all of a request's ids for each page."""
    keys = sorted(distinct_ids(ids), key=lambda key: (-key[0] if newest_first else key[0], key[1]))
    ids = [format_id(*key) for key in keys]
    return [ids[at : at + _PAGE] for at in range(0, len(ids), _PAGE)] or [[]]


def _scripts(specs: Sequence[JobSpec], folder: str) -> tuple[dict[str, str], ...]:
    """For each spec, the fingerprints of what its first few steps run."""
    of_command = cache(fingerprints)
    return tuple(
        {
            path: mark
            for step in spec.own_steps[:_STEPS_WATCHED]
            if step.argv
            for path, mark in of_command(
                step.argv, os.path.join(folder, *filter(None, (spec.folder, step.folder)))
            ).items()
        }
        for spec in specs
    )


def _absolute(folder: str | None) -> str:
    try:
        return os.path.abspath(folder or ".")
    except FileNotFoundError:
        raise BadInput("the current folder has been deleted; submit from one that exists") from None
