"""The arbiter's socket. It knows whoever connects by their peer credentials alone."""

import fcntl
import logging
import os
import signal
import socket
import stat
import time
from collections import Counter
from contextlib import suppress

from obit.linux.signalfd import SignalFd
from obit.model.errors import BadInput, ObitError
from obit.model.record import Data
from obit.pool import protocol
from obit.pool.arbiter import Arbiter
from obit.pool.config import PoolConfig
from obit.pool.member import Member
from obit.pool.protocol import Done, Message, Refusal
from obit.pool.records import Records
from obit.pool.status import status_of
from obit.wire.channel import Channel
from obit.wire.loop import Loop
from obit.wire.sockets import peer_of

_MOST_CONNECTIONS = 64  # of one user
_MOST_QUEUES = 64
# What each user may spend in a second, and save up. A standing costs 1, and any other request more.
_ALLOWANCE, _MOST_SAVED = 5000.0, 10_000.0
_REQUEST_COST = 50.0

log = logging.getLogger(__name__)


def serve(path: str, config: PoolConfig, state: str | None) -> None:
    """Returns at SIGTERM or SIGINT. Raises ObitError, or OSError about the socket's folder."""
    lock = os.open(path + ".lock", os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ObitError(f"an arbiter already serves {path}") from None
    loop, signals = Loop(), SignalFd([signal.SIGTERM, signal.SIGINT])
    arbiter = Arbiter(loop, config, Records(path, state))
    _Server(loop, arbiter, _listen(path))
    ending: list[object] = []
    loop.add_reader(signals.fd, lambda: ending.extend(signals.take()))
    log.info("the pool's arbiter serves %s", path)
    loop.run_until(lambda: ending)
    arbiter.save_history()


def _listen(path: str) -> socket.socket:
    with suppress(FileNotFoundError):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise BadInput(f"{path} is there already, and is no socket")
        os.unlink(path)
    listener, umask = socket.socket(socket.AF_UNIX), os.umask(0)  # its folder says who may join
    try:
        listener.bind(path)
    except OSError as error:
        raise BadInput(f"cannot listen at {path}: {error.strerror or error}") from None
    finally:
        os.umask(umask)
    listener.listen(1024)
    listener.setblocking(False)
    return listener


class _Server:
    def __init__(self, loop: Loop, arbiter: Arbiter, listener: socket.socket) -> None:
        self.loop, self.arbiter, self._listener = loop, arbiter, listener
        self.connections: Counter[int] = Counter()  # by uid
        self.channels: dict[Member, Channel] = {}
        self._credit: dict[int, tuple[float, float]] = {}  # by uid, with when it was reckoned
        self._resume()

    def _resume(self) -> None:
        self.loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            sock, _ = self._listener.accept()
        except BlockingIOError:  # it has gone again
            return
        except OSError:  # descriptors have run out
            self.loop.remove_reader(self._listener.fileno())
            self.loop.call_later(0.1, self._resume)
            return
        _Client(self, sock)

    def charge(self, uid: int, cost: float) -> None:
        """Raises BadInput if the user has been asking too often."""
        now = time.monotonic()
        credit, then = self._credit.get(uid, (_MOST_SAVED, now))
        credit = min(credit + (now - then) * _ALLOWANCE, _MOST_SAVED)
        self._credit[uid] = max(credit - cost, 0), now
        if credit < cost:
            raise BadInput("you are asking the pool too often; wait a second")


class _Client:
    """One connection. A refusal closes it."""

    def __init__(self, server: _Server, sock: socket.socket) -> None:
        self._server, self._arbiter, self._uid = server, server.arbiter, peer_of(sock)[1]
        self._member: Member | None = None
        self._channel = Channel(server.loop, sock, self._hear, self._closed, protocol.MAX_MESSAGE)
        server.connections[self._uid] += 1
        if server.connections[self._uid] > _MOST_CONNECTIONS:
            self._refuse(f"a user may have {_MOST_CONNECTIONS} connections to the pool")

    def _closed(self) -> None:
        self._server.connections[self._uid] -= 1
        if self._member:
            del self._server.channels[self._member]
            self._arbiter.part(self._member)

    def _refuse(self, error: str) -> None:
        self._channel.send(Refusal(error=error[:500]))
        self._channel.close()

    def _hear(self, data: Data) -> None:
        try:
            jobs = sum(len(found) for found in data.values() if isinstance(found, list))
            is_standing = self._member and data.get("op") == "standing"
            self._server.charge(self._uid, 1 + jobs / 100 if is_standing else _REQUEST_COST)
            if (version := data.get("v", protocol.VERSION)) != protocol.VERSION:
                raise BadInput(
                    f"the pool speaks protocol {protocol.VERSION}, not {version!r:.20}; have its"
                    " administrator upgrade obit"
                )
            if answer := self._obey(Message.from_request(data)):
                self._channel.send(answer)
        except BadInput as error:
            self._refuse(str(error))
        except OSError as error:
            self._refuse(f"the pool cannot write its record: {error.strerror}")

    def _obey(self, message: Message) -> Message | None:
        match message:
            case protocol.Standing() if self._member:
                _check(message)
                self._arbiter.hear(self._member, message)
                return None
            case protocol.Join() if not self._member:
                return self._join(message.queue)
            case protocol.AskStatus():
                return status_of(self._arbiter)
            case protocol.Reserve():
                return self._reserve(message)
            case protocol.Cancel():
                return self._cancel(message.id)
        raise BadInput(f"the pool takes no request {message.tag!r:.40} here")

    def _join(self, queue: str) -> protocol.Terms:
        arbiter, channels = self._arbiter, self._server.channels
        if not (queue.isascii() and queue.isalnum() and len(queue) <= 32):
            raise BadInput("a queue's id is at most 32 letters and digits")
        if (earlier := arbiter.members.get((self._uid, queue))) in channels:
            earlier.read()
            if earlier in channels:
                channels[earlier].close()
        if not earlier and sum(uid == self._uid for uid, _ in arbiter.members) >= _MOST_QUEUES:
            raise BadInput(f"a user may have {_MOST_QUEUES} queues in the pool")
        self._member = member = arbiter.join(self._uid, queue)
        member.send, member.read, channels[member] = self._channel.send, self._read, self._channel
        return arbiter.terms(self._uid)

    def _read(self) -> None:
        for _ in range(protocol.MAX_MESSAGE >> 15):  # all that the socket can have held
            if not self._channel.receive():
                return

    def _reserve(self, request: protocol.Reserve) -> Done:
        arbiter = self._arbiter
        made = arbiter.reservations.add(request, self._uid, arbiter.name_of(self._uid))
        arbiter.wake()
        staying = {
            arbiter.name_of(member.uid)
            for member in arbiter.members.values()
            for hold in member.holds
            if member.uid != self._uid and hold.since + hold.shape.span > made.start
        }
        note = f"jobs of {', '.join(sorted(staying))} may still be running when it starts"
        return Done(id=made.id, notes=(note,) * bool(staying))

    def _cancel(self, id: str) -> Done:
        arbiter, is_admin = self._arbiter, self._uid in (0, os.geteuid())
        named = [member for member in arbiter.members.values() if member.queue == id]
        for member in [one for one in named if one.uid == self._uid] or named:
            if member.uid != self._uid and not is_admin:
                raise BadInput(f"the queue {id} is {arbiter.name_of(member.uid)}'s")
            if member.send:
                raise BadInput(f"the queue {id} is connected; stop its jobs with obit stop")
            arbiter.part(member, for_good=True)
        if not named:
            arbiter.reservations.cancel(id, self._uid, is_admin)
            arbiter.wake()
        return Done(id=id)


def _check(standing: protocol.Standing) -> None:
    if len(standing.holds) > protocol.MOST_HOLDS or len(standing.wants) > protocol.MOST_WANTS:
        limits = f"{protocol.MOST_HOLDS} jobs, and want {protocol.MOST_WANTS} kinds"
        raise BadInput(f"a queue may hold {limits}")
    texts = [text for job in (*standing.holds, *standing.wants) for text in (job.id, job.name)]
    texts += [user for _, user in standing.gpu_users]
    if max(map(len, texts), default=0) > protocol.LONGEST_NAME:
        raise BadInput(f"a name in the pool has at most {protocol.LONGEST_NAME} characters")
