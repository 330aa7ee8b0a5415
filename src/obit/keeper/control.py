"""The keeper's control socket. docs/internals.md has the protocol."""

from __future__ import annotations

import _socket
import os

from obit.keeper.channel import Channel, peer_of
from obit.model.errors import BadInput, ObitError
from obit.model.reasons import Kind
from obit.model.settings import BY_NAME
from obit.model.units import parse_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from obit.keeper.channel import Message
    from obit.keeper.job import Job
    from obit.keeper.journal import Event
    from obit.keeper.keeper import Keeper

VERSION = 1
_MOST_CLIENTS = 256
_ASKABLE = (
    *(Kind.STOP_REQUESTED, Kind.POLICY, Kind.PREEMPTED, Kind.RANK_FAILED),
    *(Kind.WALL_TIME_LIMIT, Kind.MEMORY_LIMIT, Kind.NODE_FAILED),
)


class ControlSocket:
    """An abstract socket leaves no file behind, but has no permissions, so peers are checked."""

    def __init__(self, keeper: Keeper, listener: _socket.socket) -> None:
        self._keeper, self._socket = keeper, listener
        self.clients: set[Client] = set()
        self._listen()

    def _listen(self) -> None:
        self._keeper.loop.add_reader(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            if len(self.clients) >= _MOST_CLIENTS:
                raise OSError
            accept: Any = self._socket
            sock = _socket.socket(fileno=accept._accept()[0])
        except OSError:  # out of descriptors: the client waits in the backlog
            self._keeper.loop.remove_reader(self._socket.fileno())
            self._keeper.loop.call_later(0.05, self._listen)
            return
        if peer_of(sock)[1] in (os.geteuid(), 0):
            self.serve(sock)
        else:
            sock.close()

    def serve(self, sock: _socket.socket) -> Client:
        self.clients.add(client := Client(self._keeper, sock))
        client.on_close.append(lambda: self.clients.discard(client))
        return client


class Client:
    """One connection. Each `_op_` method answers one request with the fields of its reply."""

    def __init__(self, keeper: Keeper, sock: _socket.socket) -> None:
        self._keeper = keeper
        self.pid = peer_of(sock)[0]
        self.on_close: list[Callable[[], object]] = []
        self.channel = Channel(keeper.loop, sock, self.answer, self._closed)

    def _closed(self) -> None:
        for callback in self.on_close:
            callback()

    def answer(self, request: Message) -> None:
        try:
            reply = {"ok": True, **self._obey(request)}
        except ObitError as error:
            reply = {"error": str(error)}
        for fd in self.channel.take_fds(request):
            os.close(fd)
        send = self.channel.send_soon if request.get("op") == "spawn" else self.channel.send
        send({"seq": request.get("seq"), **reply})

    def _obey(self, request: Message) -> Message:
        if request.get("v") != VERSION:
            raise BadInput(f"this keeper speaks version {VERSION}, not {request.get('v')!r}")
        operation = getattr(self, f"_op_{request.get('op')}", None)
        if operation is None:
            raise BadInput(f"there is no operation {request.get('op')!r}")
        job = self._keeper.job
        if job is None or request.get("job", job.id) != job.id:
            raise ObitError("the job has ended")
        reply: Message = operation(job, request)
        return reply

    def _op_status(self, job: Job, _: Message) -> Message:
        return {
            "job": job.id,
            "attempt": job.assignment.attempt,
            "phase": job.phase,
            "stopping": bool(job.stage and job.stage.halt),
            "leaders": {name: run.pid for name, run in job.runs.items()},
            "keeper": self._keeper.identity,
        }

    def _op_stop(self, job: Job, request: Message) -> Message:
        kind = request.get("reason", Kind.STOP_REQUESTED)
        if kind not in _ASKABLE:
            raise BadInput(f"{kind!r} is not a reason that a client can give")
        grace, number = setting(request, "grace"), setting(request, "signal")
        message = str(request.get("message") or f"asked by pid {self.pid}")
        under_way = bool(job.stage and job.stage.halt)
        if halt := job.stop(Kind(kind), message, grace=grace, signal=number, then=_then(request)):
            halt.shorten(grace) if under_way and grace is not None else halt.start(hook=True)
        return {}

    def _op_signal(self, job: Job, request: Message) -> Message:
        from obit.model.signals import parse_signal

        number = parse_signal(str(request.get("signal")))
        return {"pids": [process.pid for process in job.signal(number, setting(request, "to"))]}

    def _op_update(self, job: Job, request: Message) -> Message:
        if (limit := setting(request, "time")) is not None:
            if job.stage and job.stage.halt:
                raise ObitError("the job is being stopped already")
            job.set_time(limit)
        return {}

    def _op_spawn(self, job: Job, request: Message) -> Message:
        if job.tasks is None:
            from obit.keeper.tasks import Tasks

            job.tasks = Tasks(job)
        return job.tasks.answer(self, request)

    _op_notices = _op_signal_task = _op_spawn
    _op_launch = _op_stop_launch = _op_signal_launch = _op_fail_launch = _op_spawn

    def _op_describe(self, job: Job, _: Message) -> Message:
        return {
            "assignment": job.assignment.replace(spec=job.spec, environ={}, leader=None),
            "folder": job.assignment.folder or os.getcwd(),
            "private_folder": job.context.private_folder,
            "usage": {
                "wall": job.log.at(),
                "cpu": job.nursery.cpu,
                "peak_memory": job.nursery.largest,
            },
            "foreground": len(self._keeper.own_pids) > 1 and not job.assignment.queued,
        }

    def _op_scenes(self, job: Job, request: Message) -> Message:
        from obit.keeper.scene import scenes_of

        if job.stage and job.stage.halt:
            raise ObitError("the job is being stopped already, so there is no stop to rehearse")
        rules = job.rules(signal=setting(request, "signal") or job.spec.signal_before.get("end"))
        name = job.context.fill(job.spec.title)
        return {"job": job.id, "name": name, "rules": rules, "scenes": scenes_of(job, rules.signal)}

    def _op_note(self, job: Job, request: Message) -> Message:
        job.log.note(str(request.get("message")))
        return {}

    def _op_sequel(self, job: Job, request: Message) -> Message:
        """Says what is to follow the attempt, and stops nothing. A `message` is a reason."""
        then, delay = _then(request) or "retry", parse_duration(str(request.get("delay", 0)))
        if message := request.get("message"):
            job.log.reason(Kind.POLICY, str(message))
        job.log.write("sequel", then=then, delay=delay, details=request.get("details"))
        return {}

    def _op_watch(self, job: Job, _: Message) -> Message:
        """The events so far and all that follow, each as a line of its own."""
        journal = job.log.journal

        def tell(event: Event) -> None:
            self.channel.send(event)

        for event in journal.events:
            tell(event)
        if not self.channel.closed:
            journal.listeners.append(tell)
            self.on_close.append(lambda: journal.listeners.remove(tell))
        return {}


def _then(request: Message) -> str | None:
    from obit.decide.sequel import SEQUELS

    if (then := request.get("then")) not in (None, *SEQUELS):
        raise BadInput(f"{then!r} cannot follow an attempt; write end, hold or requeue")
    return then


def setting(request: Message, name: str) -> Any:
    """A field of a request, read as the setting of that name is."""
    value = request.get(name)
    if value is not None and not isinstance(value, str | int | float):
        raise BadInput(f"{name}: {value!r} is of the wrong type")
    return None if value is None else BY_NAME[name].parse(value)
