"""The limits that are only a matter of time. They cost no wake-up until they fall due."""

from __future__ import annotations

from time import monotonic

from obit.model.reasons import Kind
from obit.model.units import format_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from obit.keeper.job import Job
    from obit.keeper.loop import Timer
    from obit.keeper.notify import NotifySocket


class Clocks:
    def __init__(self, job: Job) -> None:
        self._job, self._spec = job, job.spec
        self._timers: dict[str, Timer] = {}
        self._notify: NotifySocket | None = None
        self._status = ""
        self._warned = False

    def start(self) -> dict[str, str]:
        """Returns what the job needs in its environment."""
        if self._spec.time is not None:
            self.set_time(self._spec.time)
        if self._spec.idle_timeout is not None:
            self._set("idle", monotonic() + self._spec.idle_timeout, self._ask_idle)
        if self._spec.start_timeout is None:
            return {}
        from obit.keeper.notify import NotifySocket

        self._notify = NotifySocket(self._job.loop, self._notified)
        self._set("start", monotonic() + self._spec.start_timeout, self._never_ready)
        return {"NOTIFY_SOCKET": self._notify.address}

    def set_time(self, limit: float) -> None:
        end = (self._job.log.started or 0) + limit
        message = f"reached its time limit of {format_duration(limit)}"
        self._set("time", end, lambda: self._job.limit_reached(Kind.WALL_TIME_LIMIT, message))
        if self._spec.warn is not None:
            number, ahead = self._spec.warn
            if not self._warned or end - ahead > monotonic():
                self._set("warn", end - ahead, lambda: self._warn(number))

    def stop_began(self) -> None:
        """A job that is saving need not write, or be ready, or be warned."""
        for name in ("idle", "start", "warn"):
            self._cancel(name)

    def close(self) -> None:
        for name in list(self._timers):
            self._cancel(name)
        if self._notify:
            self._notify.close()
            self._notify = None

    def _set(self, name: str, when: float, callback: Callable[[], object]) -> None:
        self._cancel(name)
        self._timers[name] = self._job.loop.call_at(when, callback)

    def _cancel(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()

    def _warn(self, number: int) -> None:
        self._warned = True
        self._job.signal(number)

    def _ask_idle(self) -> None:
        if self._job.output.relay:
            self._job.output.relay.ask_idle(self._was_idle)

    def _was_idle(self, seconds: float) -> None:
        limit = self._spec.idle_timeout or 0
        if "idle" not in self._timers:
            return
        if seconds < limit:
            self._set("idle", monotonic() + limit - seconds, self._ask_idle)
        else:
            self._job.limit_reached(Kind.STALLED, f"wrote no output for {format_duration(limit)}")

    def _notified(self, name: str, value: str) -> None:
        if "start" not in self._timers:
            return
        if (name, value) == ("READY", "1"):
            self._cancel("start")
            self._job.log.write("ready")
        elif name == "STATUS":
            self._status = f"; its last status was {value[:200]!r}"
        elif name == "EXTEND_TIMEOUT_USEC" and value.isascii() and value.isdigit():
            extended = max(monotonic() + int(value[:18]) / 1e6, self._timers["start"].when)
            self._set("start", extended, self._never_ready)

    def _never_ready(self) -> None:
        waited = format_duration(round(self._job.log.at() or 0, 1))
        message = f"did not announce READY=1 within {waited}{self._status}"
        self._job.limit_reached(Kind.START_TIMEOUT, message)
