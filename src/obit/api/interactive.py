"""A queued job on this terminal: `obit attach`, and `obit run` when it waits its turn."""

import os
import signal
import termios
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from obit.api.keepers import Keepers
from obit.front.attachment import DETACH_KEY_NAME, Attachment, recent_offset
from obit.keeper import protocol
from obit.keeper.client import KeeperGone, connect
from obit.keeper.protocol import VERSION, Reply, Request
from obit.linux import inherited, procfs
from obit.linux.signalfd import SignalFd
from obit.linux.streams import say
from obit.model.errors import BadInput, ObitError
from obit.model.events import Ended, Note, decode_event
from obit.model.reasons import State
from obit.model.record import Data
from obit.model.report import Report
from obit.model.signals import signal_name
from obit.model.spec import JobSpec
from obit.queue import replies, requests
from obit.queue.client import Client
from obit.wire.channel import Channel
from obit.wire.loop import Loop

_SOON, _LATER = 0.02, 0.25


def on_terminal() -> bool:
    """True if this process reads and writes a terminal, and is in its foreground."""
    with suppress(OSError):  # standard input is no terminal, or not this process's own
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    return False


def run_in_turn(
    spec: JobSpec, *, terminal: bool, tell: Callable[[str, str], None] | None = None
) -> Report:
    """Queue a job, run it here when its turn comes, and return its report.

    With `terminal` it gets one of its own, joined to this one, and otherwise this process's three
    streams. `tell` is given its id and what it waits for, and then "" as it starts. The job is
    stopped if this process is hung up on, or ends.
    """
    me = procfs.read(os.getpid())
    if spec.array or spec.engine != "local" or me is None:
        raise BadInput("only a single job on this machine can run in the foreground; submit it")
    spec = spec.replace(owner=me.identity, **({"tty": True} if terminal else {}))
    session = _Session(Client(), terminal, tell or _say_waiting, is_owner=True)
    session.follow(id := session.client.submit([spec])[0])
    return session.client.report(id)


def attach(id: str) -> Report | None:
    """Join a job's terminal. Returns its report if it ends meanwhile, and None after a detach."""
    client = Client()
    found = client.ask(requests.Describe(id=id))
    if found.row.id != id:
        raise BadInput(f"job {id} is an array; name one task, such as {found.row.id}")
    if found.row.state.ended:
        raise BadInput(f"job {id} has ended; see obit logs {id}")
    if not found.spec.tty or found.spec.engine != "local":
        raise BadInput(f"job {id} has no terminal here; only one that is submitted with --tty does")
    if not on_terminal():
        raise BadInput(f"obit attach needs a terminal; try obit logs --follow {id}")
    session = _Session(client, True, _say_waiting, is_owner=False)
    return client.report(id) if session.follow(id) else None


def _say_waiting(id: str, words: str) -> None:
    if words:
        say(f"job {id}: {words}")


class _Session:
    """Follows one job through all its attempts. It takes over this process's signals."""

    def __init__(
        self, client: Client, terminal: bool, tell: Callable[[str, str], None], is_owner: bool
    ) -> None:
        self.client, self._terminal, self._tell, self._is_owner = client, terminal, tell, is_owner
        self._loop, self._keepers, self._sequence = Loop(), Keepers(client.home), count(1)
        self._signals = SignalFd([*inherited.signals().listened_for()[1:], signal.SIGWINCH])
        self._loop.add_reader(self._signals.fd, self._signalled)
        self._id = self._told = ""
        self._attempt = 0  # the last that was joined
        self._ended = self._left = False
        self._keeper: Channel | None = None
        self._answers: dict[object, Callable[[Data], None]] = {}
        self._attachment: Attachment | None = None

    def follow(self, id: str) -> bool:
        """Returns True once the job has ended, or False if the user left it running."""
        self._id = id
        try:
            self._look()
            self._loop.run_until(lambda: self._ended or self._left)
        finally:
            self._part(detached=self._left)
        return self._ended

    def _look(self) -> None:
        found = self.client.ask(requests.Describe(id=self._id))
        row = found.row
        self._ended = row.state.ended
        if row.state is State.RUNNING or (row.state is State.STOPPING and not self._is_owner):
            keeper = row.attempt > self._attempt and self._keepers.of(row.id, row.attempt)
            with suppress(KeeperGone):  # it has just ended
                if keeper:
                    self._join(keeper.address, found)
                    return
        words = row.waiting or ("held" if row.state is State.HELD else "")
        if waits := bool(words) and row.obstacle != "none":
            if words != self._told and row.obstacle != "retry-delay":
                self._tell(row.id, words)
            self._told = words
        self._loop.call_later(_LATER if waits else _SOON, self._look)

    def _join(self, address: str, found: replies.Description) -> None:
        self._keeper = Channel(self._loop, connect(address), self._hear, self._attempt_over)
        self._attempt, self._told = found.row.attempt, ""
        self._tell(self._id, "")
        self._ask(protocol.Watch())
        if self._is_owner and self._terminal:
            log = found.more.logs[0]
            offset = os.path.getsize(log) if os.path.isfile(log) and found.row.attempt > 1 else 0
            self._attachment = Attachment(self._loop, log, offset, None)
            self._ask(protocol.Own(window=termios.tcgetwinsize(0)))
        elif self._is_owner:
            self._ask(protocol.Own(), [os.dup(fd) for fd in range(3)])
        if self._terminal:
            self._ask_for_terminal()

    def _ask(
        self,
        request: Request[Reply] | protocol.Attach,
        fds: list[int] | None = None,
        answer: Callable[[Data], None] = lambda _: None,
    ) -> None:
        if self._keeper:
            self._answers[seq := next(self._sequence)] = answer
            self._keeper.send(request.replace(v=VERSION, seq=seq, job=self._id), fds or ())

    def _ask_for_terminal(self) -> None:
        self._ask(protocol.Attach(), answer=self._got_terminal)

    def _got_terminal(self, data: Data) -> None:
        if "error" in data or not self._keeper:  # its first step has yet to start
            self._loop.call_later(_SOON, self._ask_for_terminal)
            return
        reply, (master,) = protocol.Attached.from_data(data), self._keeper.take_fds(data)
        if self._attachment is None:
            say(f"attached to job {self._id}; {DETACH_KEY_NAME} detaches")
            offset = recent_offset(reply.path, reply.offset)
            self._attachment = Attachment(self._loop, reply.path, offset, self._leave)
        self._attachment.join(master)

    def _hear(self, data: Data) -> None:
        if answer := self._answers.pop(data.get("seq"), None):
            answer(data)
            if data.get("error") == protocol.JOB_ENDED and self._keeper:
                self._keeper.close()
        elif isinstance(event := decode_event(data), Ended) and self._keeper:
            self._keeper.close()
        elif isinstance(event, Note) and self._is_owner and not self._terminal:
            say(event.message)

    def _attempt_over(self) -> None:
        self._keeper = None
        self._part()
        self._loop.call_later(0, self._look)

    def _part(self, detached: bool = False) -> None:
        attachment, self._attachment = self._attachment, None
        if attachment:
            attachment.close(detached)

    def _leave(self) -> None:
        self._left = True

    def _signalled(self) -> None:
        for number, _ in self._signals.take():
            if number == signal.SIGWINCH:
                if self._attachment:
                    self._attachment.resize()
            elif not self._is_owner:
                self._leave()
            elif number in inherited.REQUESTS:
                message = f"{signal_name(number)} to the command that was showing it"
                self.client.stop(ids=[self._id], message=message)
            else:
                with suppress(ObitError):  # it is not running
                    self.client.signal(number, ids=[self._id])
