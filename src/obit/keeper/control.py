"""The keeper's control socket: accepts clients, and answers the requests of protocol.py."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from typing import Any

from obit.decide.lifecycle import EARLY, STEPS, Phase
from obit.decide.triggers import StopAsked
from obit.keeper import protocol
from obit.keeper.attempt import Attempt
from obit.keeper.examiner.protocol import Answer
from obit.keeper.peer import Peer
from obit.keeper.process import KeeperProcess
from obit.keeper.protocol import VERSION, Reply, Request
from obit.keeper.stop.scene import look_at
from obit.model import events
from obit.model.errors import BadInput, ObitError
from obit.model.reasons import Kind
from obit.model.record import Data
from obit.model.status import Usage
from obit.model.stop import NextAction, StopRequest
from obit.wire.sockets import peer_of

_MOST_CLIENTS = 256
_PHASE_WORDS = {
    **dict.fromkeys(EARLY, "preparing"),
    **dict.fromkeys((*STEPS, Phase.DIAGNOSING), "ordinary"),
    Phase.FINAL: "final",
    **dict.fromkeys((Phase.SWEEPING, Phase.CONSULTING), "sweeping"),
    **dict.fromkeys((Phase.DRAINING, Phase.RECORDED), "draining"),
    Phase.ENDED: "ended",
}


class ControlSocket:
    """An abstract socket leaves no file behind, but has no permissions, so peers are checked."""

    def __init__(self, process: KeeperProcess) -> None:
        self._process, self._loop, self._socket = process, process.loop, process.listener
        self.attempt: Attempt | None = None  # the one that requests are about
        self._peers: set[Peer] = set()
        self._listen()

    def serve(self, sock: socket.socket) -> Peer:
        """Treat a socket that is connected already as a client."""
        self._peers.add(peer := Peer(self._loop, sock, self._answer))
        peer.on_close.append(lambda: self._peers.discard(peer))
        return peer

    def _listen(self) -> None:
        self._loop.add_reader(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            if len(self._peers) >= _MOST_CLIENTS:
                raise OSError
            sock, _ = self._socket.accept()
        except OSError:  # out of descriptors: the client waits in the backlog
            self._loop.remove_reader(self._socket.fileno())
            self._loop.call_later(0.05, self._listen)
            return
        if peer_of(sock)[1] in (os.geteuid(), 0):
            self.serve(sock)
        else:
            sock.close()

    def _answer(self, peer: Peer, data: Data) -> None:
        fds = peer.channel.take_fds(data)
        try:
            reply = self._obey(peer, data, fds)
            reply = reply and reply.replace(seq=data.get("seq"), ok=True)
        except ObitError as error:
            reply = Reply(seq=data.get("seq"), error=str(error))
        for fd in fds:
            os.close(fd)
        # A launcher sends its spawns in bursts, and need not be woken for each reply.
        send = peer.channel.send_soon if data.get("op") == "spawn" else peer.channel.send
        if reply:
            send(reply)

    def _obey(self, peer: Peer, data: Data, fds: list[int]) -> Reply | None:
        """None if the reply is to be sent later."""
        if data.get("v") != VERSION:
            raise BadInput(f"this keeper speaks version {VERSION}, not {data.get('v')!r}")
        request: Request[Any] = Request.from_request(data)
        if type(request) is Request:
            raise BadInput(f"there is no operation {data.get('op')!r}")
        attempt = self.attempt
        if attempt is None or request.job not in (None, attempt.assignment.id):
            raise ObitError(protocol.JOB_ENDED)
        if isinstance(request, protocol.Own) and attempt.owner:
            attempt.owner.take(peer, fds, request.window)
            return Reply()
        if answer := _ANSWERS.get(type(request)):
            return answer(attempt, peer, request)
        return attempt.tasks.answer(peer, request, fds)


def _status(attempt: Attempt, _peer: Peer, _request: protocol.Status) -> Reply:
    phase: Any = _PHASE_WORDS[attempt.life.phase]
    return protocol.StatusReply(
        job=attempt.assignment.id,
        attempt=attempt.assignment.attempt,
        phase=phase,
        stopping=attempt.steps.job_stop is not None,
        leaders={name: run.pid for name, run in attempt.steps.runs.items()},
        keeper=attempt.process.identity,
    )


def _stop(attempt: Attempt, peer: Peer, request: protocol.Stop) -> Reply:
    meaning = request.reason.meaning
    if not (meaning.user_may_give or meaning.client_may_give):
        raise BadInput(f"{request.reason.value!r} is not a reason that a client can give")
    message = request.message or f"asked by pid {peer.pid}"
    attempt.emit(StopAsked(request=request.replace(message=message)))
    return Reply()


def _signal(attempt: Attempt, _: Peer, request: protocol.Signal) -> Reply:
    sent = attempt.steps.send_signal(request.signal, request.to)
    return protocol.SignalReply(pids=tuple(process.pid for process in sent))


def _update(attempt: Attempt, _: Peer, request: protocol.Update) -> Reply:
    if request.time is not None:
        if attempt.steps.job_stop:
            raise ObitError("the job is being stopped already")
        attempt.set_time_limit(request.time)
    return Reply()


def _describe(attempt: Attempt, _peer: Peer, _request: protocol.Describe) -> Reply:
    assignment, process = attempt.assignment, attempt.process
    return protocol.Description(
        assignment=assignment.replace(environ={}),
        folder=assignment.folder or os.getcwd(),
        private_folder=attempt.context.private_folder,
        usage=Usage(
            wall=attempt.log.at(), cpu=process.reaper.cpu, peak_memory=process.reaper.largest
        ),
        foreground=process.front is not None and not assignment.queued,
    )


def _scenes(attempt: Attempt, _: Peer, request: protocol.Scenes) -> Reply:
    if attempt.steps.job_stop:
        raise ObitError("the job is being stopped already, so there is no stop to rehearse")
    spec = attempt.assignment.spec
    rules = spec.stop_rules(StopRequest(signal=request.signal))
    scenes = tuple(
        protocol.Scene(
            step=name,
            leader=run.pid,
            processes=tuple(map(vars, look_at(run.tree, rules.signal).values())),
            launches=attempt.tasks.launches_of(run),
        )
        for name, run in attempt.steps.runs.items()
    )
    name = attempt.context.fill(spec.title)
    return protocol.ScenesReply(job=attempt.assignment.id, name=name, rules=rules, scenes=scenes)


def _inspect(attempt: Attempt, peer: Peer, request: protocol.Inspect) -> None:
    def answered(answer: Answer | None) -> None:
        if answer is None:
            error = "the job is ending, or its processes could not be looked at"
            peer.channel.send(Reply(seq=request.seq, error=error))
        else:
            found = protocol.Inspection(cause=answer.cause, waits=answer.waits)
            peer.channel.send(found.replace(seq=request.seq, ok=True))

    if attempt.life.phase not in (Phase.SETTING_UP, Phase.RUNNING):
        raise ObitError("the job has not started, or is ending")
    attempt.diagnosis.inspect(answered)


def _attach(attempt: Attempt, peer: Peer, request: protocol.Attach) -> None:
    if peer_of(peer.channel.socket)[1] != os.geteuid():
        raise ObitError("only the job's owner can attach to it")
    master, log = attempt.output.terminal()
    reply = protocol.Attached(seq=request.seq, ok=True, path=log.path, offset=log.offset)
    peer.channel.send(reply, [os.dup(master)])


def _note(attempt: Attempt, _: Peer, request: protocol.AddNote) -> Reply:
    attempt.log.note(request.message)
    return Reply()


def _choose_next(attempt: Attempt, _: Peer, request: protocol.ChooseNext) -> Reply:
    if request.message:
        attempt.log.reason(StopRequest(reason=Kind.POLICY, message=request.message))
    then = request.then or NextAction.RETRY
    attempt.log.write(events.NextChosen(then=then, delay=request.delay, details=request.details))
    return Reply()


def _watch(attempt: Attempt, peer: Peer, _: protocol.Watch) -> Reply:
    journal, tell = attempt.log.journal, peer.channel.send
    for event in journal.events:
        tell(event)
    if not peer.channel.closed:
        journal.listeners.append(tell)
        peer.on_close.append(lambda: journal.listeners.remove(tell))
    return Reply()


# The task manager answers the other requests.
_ANSWERS: dict[type, Callable[[Attempt, Peer, Any], Reply | None]] = {
    protocol.Status: _status,
    protocol.Stop: _stop,
    protocol.Signal: _signal,
    protocol.Update: _update,
    protocol.Describe: _describe,
    protocol.Scenes: _scenes,
    protocol.Inspect: _inspect,
    protocol.Attach: _attach,
    protocol.AddNote: _note,
    protocol.ChooseNext: _choose_next,
    protocol.Watch: _watch,
}
