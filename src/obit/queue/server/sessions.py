"""The daemon's socket: hands requests on, and answers once their effects are on disk."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from obit.linux import procfs
from obit.model.errors import BadInput, ObitError
from obit.model.record import Data
from obit.queue import replies, requests
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.protocol import MAX_REQUEST, parse_id
from obit.queue.replies import Outcome, Refusal, Reply
from obit.queue.requests import Request
from obit.queue.server import choose, clean, control, submit
from obit.queue.server.checks import read_request
from obit.queue.server.follower import Follower
from obit.queue.server.listing import Listing
from obit.queue.server.rejections import await_rejections
from obit.queue.server.rerun import rerun
from obit.queue.server.update import update
from obit.queue.server.views import Views
from obit.queue.server.waiting import Waiter
from obit.queue.server.work import Work
from obit.queue.state.job_table import Change
from obit.queue.troubles import descriptor_limit
from obit.wire.channel import Channel
from obit.wire.loop import Loop, Timer
from obit.wire.sockets import peer_of

_ACCEPT_PAUSE = 0.1
_LOOK = 1.0  # between two looks for what holds up an answer
_SLOW = (requests.Wait, requests.Changes, requests.SendSignal, requests.Update)

log = logging.getLogger(__name__)


class Server:
    def __init__(self, loop: Loop, listener: socket.socket, dispatcher: Dispatcher) -> None:
        self.loop, self.dispatcher, self.views = loop, dispatcher, Views(dispatcher)
        self.finished = False
        self._listener = listener
        self._listen()

    def _listen(self) -> None:
        self.loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            # A client is taken only if that leaves the descriptors which its request may need.
            with open(os.devnull, "rb", 0), open(os.devnull, "rb", 0):
                sock, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):  # the client has gone again
            return
        except OSError:  # out of descriptors, until some client leaves
            self.loop.remove_reader(self._listener.fileno())
            self.loop.call_later(_ACCEPT_PAUSE, self._listen)
            return
        _Session(self, sock)


class _Session:
    def __init__(self, server: Server, sock: socket.socket) -> None:
        self._server, self._dispatcher, self._views = server, server.dispatcher, server.views
        self._table = server.dispatcher.table
        self._observers: list[Callable[[list[Change]], None]] = []
        self._pid, uid = peer_of(sock)
        # Clients that wait must leave descriptors for the jobs that they wait for.
        self._crowded = sock.fileno() >= descriptor_limit() // 2
        self._timer: Timer | None = None
        self._channel = Channel(server.loop, sock, self._receive, self._closed, MAX_REQUEST)
        if uid != os.geteuid():
            self._channel.send(Refusal(error="this queue is another user's"))
            self._channel.close()

    def _closed(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._observers:
            self._table.observers.remove(self._observers.pop())

    def _receive(self, message: Data) -> None:
        with self._refusing():
            request = read_request(message)
            if self._dispatcher.settings.refresh():
                self._dispatcher.reconfigured()
            if not self._can_go_ahead(request):
                self._dispatcher.commit()
            if isinstance(request, requests.AboutJobs):
                config = self._dispatcher.settings.config
                choose.check_queue(self._table, config, request.chosen.queue)
            if request.troubles and isinstance(request, _SLOW) and not self._timer:
                self._timer = self._server.loop.call_later(_LOOK, self._tell_troubles)
            if isinstance(request, requests.Submit):
                self._go_on(self._submit(request))
            elif not self._read(request):
                self._go_on(self._act(request), self._dispatcher.withdraw_prefetched)
            if self._crowded and self._observers and request.troubles:
                self._channel.send(replies.ComeBack(come_back=_LOOK))
                self._channel.finish()

    def _can_go_ahead(self, request: Request[Any]) -> bool:
        """True if its answer can tell of no change that has yet to be stored."""
        if isinstance(request, requests.ReportOf):
            return self._table.is_settled(parse_id(request.id)[0])
        return isinstance(request, requests.Submit)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except ObitError as error:
            self._channel.send(Refusal(error=str(error), bad_input=isinstance(error, BadInput)))
        except Exception as error:
            # One request's failure is no reason to drop every other client.
            log.exception("a request failed")
            where = self._dispatcher.settings.home.daemon_log
            self._channel.send(Refusal(error=f"the daemon failed ({error!r:.200}); see {where}"))

    def _tell_troubles(self, told: Collection[str] = ()) -> None:
        problems = self._dispatcher.problems()
        if news := [problem for problem in problems if problem not in told]:
            self._channel.send(replies.Troubles(troubles=tuple(news)))
        if not self._channel.closed:
            again = partial(self._tell_troubles, {*told, *news})
            self._timer = self._server.loop.call_later(_LOOK, again)

    def _read(self, request: Request[Any]) -> bool:
        """Serve a request that changes no job. False if this is not one."""
        views, send = self._views, self._channel.send
        match request:
            case requests.List(tabbed=True):
                self._channel.send_line(Listing(self._dispatcher, views, request).tabbed_page())
            case requests.List():
                self._answer(Listing(self._dispatcher, views, request).page())
            case requests.ReportOf():
                self._answer(views.report_reply(views.task(request.id)))
            case requests.Describe():
                self._answer(views.describe(views.task(request.id)))
            case requests.Wait():
                self._observe(Waiter(self._table, views, request, send))
            case requests.Changes():
                self._observe(Follower(self._server.loop, self._channel))
            case requests.Settings():
                self._answer(views.settings())
            case requests.Status():
                self._dispatcher.settings.gpus.refresh(lambda: self._answer(views.status()))
            case requests.ShutDown():
                self._answer(views.status())
                self._server.finished = True
            case _:
                return False
        return True

    def _go_on(self, work: Work[None], prepare: Callable[[], None] = lambda: None) -> None:
        """Give the work a turn. It goes on to its end, even if the client has left."""
        with self._refusing():
            prepare()
            for until in work:
                later = partial(self._soon, partial(self._go_on, work, prepare))
                until(later) if until else later()
                self._dispatcher.commit()
                self._dispatcher.wake()
                break

    def _soon(self, action: Callable[[], None]) -> None:
        self._server.loop.call_later(0, action)

    def _act(self, request: Request[Any]) -> Work[None]:
        dispatcher, done = self._dispatcher, self._done
        match request:
            case requests.Rerun():
                done((yield from rerun(dispatcher, request)))
            case requests.Clean():
                answer = clean.clean(self._table, request)
                dispatcher.commit()  # on a full disk, that has to wait until the logs are deleted
                self._answer(answer)
            case requests.Stop():
                asker = process.command if (process := procfs.read(self._pid)) else "unknown"
                done((yield from control.stop(dispatcher, request, f"pid {self._pid} ({asker})")))
            case requests.SendSignal():
                self._answer((yield from control.signal(dispatcher, request)))
            case requests.Hold():
                done((yield from control.hold(dispatcher, request)))
            case requests.Release():
                done((yield from control.release(dispatcher, request)))
            case requests.Update():
                done((yield from update(dispatcher, request)))
            case requests.Pause():
                dispatcher.settings.pause(request.queue, request.paused)
                done(Reply())
            case requests.SetDefault():
                dispatcher.settings.set_default(request.queue, request.name, request.value)
                done(Reply())

    def _submit(self, request: requests.Submit) -> Work[None]:
        """The jobs are on disk at once, so the client need not wait for their starts to be."""
        ids = yield from submit.submit(self._dispatcher, request)
        reply = replies.Submitted(
            ids=tuple(ids),
            warnings=submit.warnings(self._dispatcher, ids),
            blockages=submit.blockages(self._dispatcher, ids),
        )
        self._dispatcher.wake()
        await_rejections(
            self._dispatcher,
            self._server.loop,
            ids if request.confirm else [],
            lambda rejections: self._answer(reply.replace(rejections=rejections)),
        )

    def _observe(self, observer: Callable[[list[Change]], None]) -> None:
        if not self._channel.closed:
            self._observers.append(observer)
            self._table.observers.append(observer)

    def _done(self, answer: Reply) -> None:
        if not self._dispatcher.commit() and isinstance(answer, Outcome):
            note = f"{self._table.trouble}; this holds while the daemon lives"
            answer = answer.replace(notes=(*answer.notes, note))
        self._dispatcher.wake()
        self._answer(answer)

    def _answer(self, answer: Reply) -> None:
        self._channel.send(answer.replace(ok=True))
