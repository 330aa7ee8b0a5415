"""The limits that are only a matter of time. They cost no wake-up until they fall due."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from obit.decide.triggers import Emit, LimitReached, SignalAsked
from obit.keeper.limits.notify import NotifySocket
from obit.keeper.log import Log
from obit.model.events import Ready
from obit.model.reasons import Kind
from obit.model.spec import JobSpec
from obit.model.stop import StopRequest
from obit.model.units import format_duration
from obit.wire.loop import Loop, Timer

# Notes what the job's processes wait for, over so many seconds, and then calls its last argument.
# The second says whether the job is known to have stalled.
TakeWaits = Callable[[float, bool, Callable[[], object]], object]

_STALL_WATCHED = 0.1  # seconds
_LONGEST_LEAD = 2.0  # by which waits are taken before a deadline, so that they do not delay it


class Clocks:
    """`ask_idle` finds out for how long the job has written nothing, and tells its argument."""

    def __init__(
        self,
        loop: Loop,
        log: Log,
        emit: Emit,
        spec: JobSpec,
        ask_idle: Callable[[Callable[[float], object]], object],
    ) -> None:
        self._loop, self._log, self._emit, self._spec = loop, log, emit, spec
        self._ask_output = ask_idle
        self._time_limit = spec.time
        self._running = False
        self._timers: dict[str, Timer] = {}
        self._notify: NotifySocket | None = None
        self._status = ""
        self._warned = False

    def start(self, take_waits: TakeWaits) -> dict[str, str]:
        """Returns what the job needs in its environment."""
        self._running, self._take_waits = True, take_waits
        if self._time_limit is not None:
            self.set_time_limit(self._time_limit)
        if self._spec.idle_timeout is not None:
            self._set("idle", monotonic() + self._spec.idle_timeout, self._ask_idle)
        if self._spec.start_timeout is None:
            return {}
        self._notify = NotifySocket(self._loop, self._notified)
        self._set("start", end := monotonic() + self._spec.start_timeout, self._never_ready)
        self._take_waits_before("start-waits", end)
        return {"NOTIFY_SOCKET": self._notify.address}

    def set_time_limit(self, limit: float) -> None:
        self._time_limit = limit
        if not self._running:
            return
        end = (self._log.started or 0) + limit
        self._set("time", end, lambda: self._out_of_time(limit))
        self._take_waits_before("time-waits", end)
        if self._spec.warn is not None:
            number, ahead = self._spec.warn
            if not self._warned or end - ahead > monotonic():
                self._set("warn", end - ahead, lambda: self._warn(number))

    def stop_began(self) -> None:
        """A job that is saving need not write, or be ready, or be warned."""
        for name in ("idle", "start", "warn", "start-waits", "time-waits"):
            self._cancel(name)

    def close(self) -> None:
        self._running = False
        for name in list(self._timers):
            self._cancel(name)
        if self._notify:
            self._notify.close()
            self._notify = None

    def _set(self, name: str, when: float, callback: Callable[[], object]) -> None:
        self._cancel(name)
        self._timers[name] = self._loop.call_at(when, callback)

    def _cancel(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()

    def _take_waits_before(self, name: str, deadline: float) -> None:
        lead = min((deadline - monotonic()) / 2, _LONGEST_LEAD)
        if lead > 0:
            self._set(
                name, deadline - lead, lambda: self._take_waits(lead / 4, False, lambda: None)
            )

    def _warn(self, number: int) -> None:
        self._warned = True
        self._emit(SignalAsked(signal=number))

    def _ask_idle(self, has_waits: bool = False) -> None:
        self._ask_output(lambda seconds: self._was_idle(seconds, has_waits))

    def _was_idle(self, seconds: float, has_waits: bool) -> None:
        limit = self._spec.idle_timeout or 0
        if "idle" not in self._timers:
            return
        if seconds < limit:
            self._set("idle", monotonic() + limit - seconds, self._ask_idle)
        elif not has_waits:
            self._take_waits(_STALL_WATCHED, True, lambda: self._ask_idle(has_waits=True))
        else:
            message = f"wrote no output for {format_duration(limit)}"
            self._reached(Kind.STALLED, "idle_timeout", message)

    def _notified(self, name: str, value: str) -> None:
        if "start" not in self._timers:
            return
        if (name, value) == ("READY", "1"):
            self._cancel("start")
            self._cancel("start-waits")
            self._log.write(Ready())
        elif name == "STATUS":
            self._status = f"; its last status was {value[:200]!r}"
        elif name == "EXTEND_TIMEOUT_USEC" and value.isascii() and value.isdigit():
            extended = max(monotonic() + int(value[:18]) / 1e6, self._timers["start"].when)
            self._set("start", extended, self._never_ready)

    def _never_ready(self) -> None:
        waited = format_duration(round(self._log.at() or 0, 1))
        message = f"did not announce READY=1 within {waited}{self._status}"
        self._reached(Kind.START_TIMEOUT, "start_timeout", message)

    def _out_of_time(self, limit: float) -> None:
        message = f"reached its time limit of {format_duration(limit)}"
        self._reached(Kind.WALL_TIME_LIMIT, "time", message)

    def _reached(self, kind: Kind, limit: str, message: str) -> None:
        self._emit(LimitReached(request=StopRequest(reason=kind, message=message, limit=limit)))
