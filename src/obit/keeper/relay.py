"""The keeper's end of the output helper, `obit.helpers.output`."""

from __future__ import annotations

import _socket
import os

from obit.keeper.channel import Channel
from obit.linux import pidfd, procfs
from obit.linux.inherited import Signals
from obit.linux.spawn import ALL_SIGNALS, Heritage, Launch, python_command, spawn
from obit.model.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from obit.keeper.channel import Message
    from obit.keeper.job import Job
    from obit.model.report import Exit


class RelayLink:
    def __init__(self, job: Job) -> None:
        """Raises LaunchError."""
        self._job = job
        self._answer: Callable[[float], object] | None = None
        self.on_exit: Callable[[], object] | None = None
        ours, theirs = _socket.socketpair()
        fds = {3: theirs.fileno()} | {n: fd for n in (1, 2) if (fd := job.output.console(n)) != n}
        heritage = Heritage(
            env=job.nursery.heritage.env,
            signals=Signals(blocked=ALL_SIGNALS),
            umask=job.nursery.heritage.umask,
            group="ours",
        )
        try:
            pid = spawn(Launch(argv=python_command("obit.helpers.output")), fds, heritage)
        finally:
            theirs.close()
        self._process = procfs.read(pid)
        self._channel = Channel(job.loop, ours, self._hear)
        job.nursery.adopt_helper(pid, self._ended)
        job.log.write("helper", pid=pid)

    @property
    def running(self) -> bool:
        return self._process is not None

    def open_stream(self, **route: Any) -> int:
        """The end for the job to write to. A terminal stays one, so the job buffers as usual."""
        console = route["console"] and self._job.output.console(route["console"])
        if console and not route["prefix"] and os.isatty(console):
            import termios

            source, sink = os.openpty()
            modes = termios.tcgetattr(sink)
            modes[1] &= ~termios.OPOST
            termios.tcsetattr(sink, termios.TCSANOW, modes)
            termios.tcsetwinsize(sink, termios.tcgetwinsize(console))
        else:
            source, sink = os.pipe()
        self._channel.send_soon({"op": "relay", **route}, [source])
        return sink

    def ask_idle(self, answer: Callable[[float], object]) -> None:
        """For how long no stream has given a byte."""
        self._answer = answer
        self._channel.send({"op": "idle", "seq": 0})

    def finish(self) -> None:
        """It exits when it has written all."""
        self._channel.finish()

    def kill(self) -> None:
        if self._process:
            pidfd.send(self._process.pid, self._process.start, signal.SIGKILL)

    def _hear(self, message: Message) -> None:
        if message.get("op") == "note":
            self._job.log.note(message["message"])
        elif self._answer:
            self._answer(message["idle"])

    def _ended(self, exit: Exit) -> None:
        self._process = None
        while self._channel.receive():
            pass
        self._channel.close()
        if self.on_exit:
            self.on_exit()
        else:
            self._job.log.note(f"the output helper {exit.describe()}, so output is being lost")
