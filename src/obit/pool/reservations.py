"""Room that users have booked for a time."""

import time
from collections import Counter
from collections.abc import Callable

from obit.decide.share import Booking, amounts_of, booked_at
from obit.model.errors import BadInput
from obit.model.moments import format_moment
from obit.pool.config import PoolConfig
from obit.pool.protocol import Reservation, Reserve
from obit.pool.records import History

_MOST_EACH = 16


class Reservations:
    def __init__(self, history: History, config: PoolConfig, save: Callable[[], None]) -> None:
        self._config, self._save = config, save
        self._all, self._last = list(history.reservations), history.last_reservation

    def current(self, now: float) -> list[Reservation]:
        """Those that have not ended, the earliest first."""
        self._all = sorted((one for one in self._all if one.end > now), key=lambda one: one.start)
        return self._all

    def bookings(self, now: float) -> list[Booking]:
        return [Booking(r.uid, amounts_of(r.size.need), r.start, r.end) for r in self.current(now)]

    def into(self, history: History) -> History:
        return history.replace(reservations=self._all, last_reservation=self._last)

    def add(self, request: Reserve, uid: int, user: str) -> Reservation:
        """Raises BadInput, or OSError if it cannot be recorded."""
        now, asked = time.time(), +Counter(amounts_of(request.size.need))
        if not asked:
            raise BadInput("say what to reserve: --gpus, --cpus, --memory or --resource")
        if request.end <= max(request.start, now):
            raise BadInput("the reservation would be over already")
        if sum(one.uid == uid for one in self.current(now)) >= _MOST_EACH:
            raise BadInput(f"a user may have {_MOST_EACH} reservations; cancel one first")
        self._check_room(Booking(uid, asked, request.start, request.end), user, now)
        self._last += 1
        times = {"start": request.start, "end": request.end}
        made = Reservation(id=f"r{self._last}", uid=uid, user=user, size=request.size, **times)
        self._replace([*self._all, made])
        return made

    def _check_room(self, new: Booking, user: str, now: float) -> None:
        bookings, rules = [*self.bookings(now), new], self._config.rules(user)
        total = amounts_of(self._config.capacity.need)
        if rules.most_time and new.end - max(new.start, now) > rules.most_time:
            raise BadInput("the reservation is longer than your maximum time in the pool")
        for when in sorted({max(one.start, new.start) for one in bookings if one.start < new.end}):
            by_user = booked_at(bookings, when)
            for name, amount in new.amounts.items():
                if amount > total.get(name, 0):
                    raise BadInput(f"the pool has not so much of {name}")
                if by_user[new.user][name] > rules.most.get(name, total[name]):
                    raise BadInput(f"that is more {name} than you may hold at once in the pool")
                if sum(booked[name] for booked in by_user.values()) > total[name]:
                    at = format_moment(max(when, now), now)
                    raise BadInput(f"too much of {name} is reserved at {at}; see obit pool status")

    def cancel(self, id: str, uid: int, is_admin: bool) -> None:
        """Raises BadInput, or OSError if it cannot be recorded."""
        found = next((one for one in self.current(time.time()) if one.id == id), None)
        if found is None:
            raise BadInput(f"there is no reservation {id!r:.40}; see obit pool status")
        if found.uid != uid and not is_admin:
            raise BadInput(f"reservation {id} is {found.user}'s, and only they can cancel it")
        self._replace([one for one in self._all if one is not found])

    def _replace(self, reservations: list[Reservation]) -> None:
        before, self._all = self._all, reservations
        try:
            self._save()
        except OSError:
            self._all = before
            raise
