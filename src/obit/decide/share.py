"""How one machine is shared between users. `schedule.plan` does the planning; this sets its order.

1. A user's *score* is their dominant share of the machine in recent use, plus a little for what
   they hold now, over their weight. The lowest score goes first, and each grant adds to it.
2. A user's own order, which has their priorities in it, decides only among their own jobs.
3. Maxima and reservations become counted resources that only the planner sees, so that backfill,
   kept room and preemption work across users as they do in one queue.

Amounts are by resource: "cpus" and "gpus" in thousandths, "memory", and the counted ones.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from obit.decide.schedule import (
    WHOLE,
    Devices,
    Holder,
    Line,
    Machine,
    Need,
    Obstacle,
    Rank,
    Room,
    Shape,
    plan,
)

Amounts = Mapping[str, float]

HALF_LIFE = 7 * 86400.0  # of recent use, unless the pool's file gives another
_NOW_WEIGHS = 0.05  # what a user holds at this moment, beside all their recent use
_MOST_AT_ONCE = 64  # grants for one want in one plan


def amounts_of(need: Need) -> dict[str, int]:
    return {"cpus": need.cpus, "memory": need.memory, "gpus": need.gpus, **dict(need.counted)}


def total_of(room: Room) -> dict[str, int]:
    return {"cpus": room.cpus, "memory": room.memory, "gpus": sum(room.gpus), **room.counted}


def dominant_share(amounts: Amounts, total: Amounts) -> float:
    """The largest fraction that the amounts are of any one resource."""
    return max((used / total[name] for name, used in amounts.items() if total.get(name)), default=0)


def aged(recent: Amounts, held: Amounts, seconds: float, half_life: float) -> dict[str, float]:
    """A user's recent use, after so long a time in which they held `held`. It is a mean."""
    kept = 0.5 ** (max(seconds, 0) / half_life)
    return {n: recent.get(n, 0) * kept + held.get(n, 0) * (1 - kept) for n in {*recent, *held}}


class User(NamedTuple):
    weight: float = 1.0
    most: Amounts = {}  # at once, in jobs that are not preemptible
    recent: Amounts = {}


class Held(NamedTuple):
    key: Any  # the caller's own
    user: int
    shape: Shape
    devices: Devices
    since: float
    leaving: bool = False


class Wanted(NamedTuple):
    """`jobs` waiting jobs of one shape."""

    key: Any  # the caller's own
    user: int
    shape: Shape
    jobs: int


class Booking(NamedTuple):
    user: int
    amounts: Amounts
    start: float
    end: float


class Blocked(NamedTuple):
    """Why a want waits. `kind` is the scheduler's, or "maximum" or "booked"."""

    kind: str
    resource: str | None = None
    users: tuple[int, ...] = ()  # those whom it waits for


@dataclass
class Outcome:
    grants: list[tuple[Wanted, Devices]] = field(default_factory=list)
    preempt: list[Held] = field(default_factory=list)
    blocked: list[tuple[Wanted, Blocked]] = field(default_factory=list)


class _Bound(NamedTuple):
    """At `when`, the jobs of all users but `owners` may hold only `most` of a resource."""

    when: float
    owners: frozenset[int]
    resource: str
    most: int


def share(
    capacity: Room,
    users: Mapping[int, User],
    held: Sequence[Held],
    wanted: Sequence[Wanted],
    now: float,
    bookings: Collection[Booking] = (),
    taken_gpus: Collection[int] = (),
) -> Outcome:
    """Who gets room now, and who gives way. `wanted` has each user's wants in their own order."""
    return _Sharer(capacity, users, held, now, bookings).decide(wanted, taken_gpus)


class _Sharer:
    def __init__(
        self,
        capacity: Room,
        users: Mapping[int, User],
        held: Sequence[Held],
        now: float,
        bookings: Collection[Booking],
    ) -> None:
        self._capacity, self._users, self._held, self._now = capacity, users, held, now
        self._total = total_of(capacity)
        self._bounds = {f"booked {n}": b for n, b in enumerate(_bounds(bookings, self._total, now))}
        self._booked_now = {b.user for b in bookings if b.start <= now < b.end}
        self._maxima: dict[str, tuple[int, str]] = {}  # each hidden resource's user and resource
        self._holding: dict[int, Counter[str]] = {user: Counter() for user in users}
        self._firmly: dict[int, Counter[str]] = {user: Counter() for user in users}
        self._spare = Counter(self._total)  # but for what preemptible jobs hold
        self._having: dict[str, dict[int, None]] = {}  # the users who hold some of each resource
        for one in held:
            for name, amount in amounts_of(one.shape.need).items():
                self._holding[one.user][name] += amount
                if not one.shape.preemptible:
                    self._firmly[one.user][name] += amount
                    self._spare[name] -= amount
                if amount:
                    self._having.setdefault(name, {})[one.user] = None

    def decide(self, wanted: Sequence[Wanted], taken_gpus: Collection[int]) -> Outcome:
        outcome, line = Outcome(), Line()
        wants: dict[Shape, Wanted] = {}
        ranks: dict[Rank, int] = {}  # the user of each
        scores = {user: self._score(user) for user in {want.user for want in wanted}}
        for at, want in enumerate(wanted):
            if resource := self._over_maximum(want):
                outcome.blocked.append((want, Blocked("maximum", resource)))
                continue
            # The gate has no limit. It only keeps like wants of two users apart.
            shape = self._charged(want.user, want.shape, self._now)._replace(gates=(str(at),))
            wants[shape], tier = want, int(want.user not in self._booked_now)
            step = _NOW_WEIGHS * self._share_of(want.shape.need) / self._users[want.user].weight
            for _ in range(self._could_start(want)):
                rank = (tier, round(scores[want.user] * 1e15), len(ranks))
                line.add(rank, shape)
                ranks[rank] = want.user
                scores[want.user] += step
        planned = plan(self._machine(taken_gpus), holders := self._holders(), line, self._now)
        by_rank = {holder.rank: one for holder, one in zip(holders, self._held, strict=True)}
        outcome.grants = [(wants[holder.shape], holder.devices) for holder in planned.start]
        outcome.preempt = [by_rank[rank] for rank in planned.preempt]
        for shape, want in wants.items():
            if obstacle := planned.obstacle(shape):
                outcome.blocked.append((want, self._explained(obstacle, ranks)))
        return outcome

    def _score(self, user: int) -> float:
        recent = dominant_share(self._users[user].recent, self._total)
        at_present = dominant_share(self._holding[user], self._total)
        return (recent + _NOW_WEIGHS * at_present) / self._users[user].weight

    def _share_of(self, need: Need) -> float:
        return dominant_share(amounts_of(need), self._total)

    def _over_maximum(self, want: Wanted) -> str | None:
        """The resource of which the want would take its user past their maximum."""
        if want.shape.preemptible or not (most := self._users[want.user].most):
            return None
        asked, has = amounts_of(want.shape.need), self._firmly[want.user]
        return next((n for n in most if asked.get(n) and has[n] + asked[n] > most[n]), None)

    def _could_start(self, want: Wanted) -> int:
        """How many of a want to line up: all that might fit, and one to wait for room."""
        asked = amounts_of(want.shape.need).items()
        fit = min((self._spare[name] // amount for name, amount in asked if amount), default=inf)
        return int(min(want.jobs, max(fit, 0) + 1, _MOST_AT_ONCE))

    def _charged(self, user: int, shape: Shape, since: float) -> Shape:
        """The shape, with what it takes of its user's maxima and of the room outside bookings."""
        most = {} if shape.preemptible else self._users[user].most
        if not (most or self._bounds):
            return shape
        asked, hidden = amounts_of(shape.need), []
        for resource in most:
            self._maxima[name := f"maximum {user} {resource}"] = user, resource
            hidden.append((name, asked.get(resource, 0)))
        asked["gpus"] = -(-asked["gpus"] // WHOLE) * WHOLE  # a share of one spoils a whole one
        for name, bound in self._bounds.items():
            stays = bound.when <= self._now or since + shape.span > bound.when
            if stays and user not in bound.owners:
                hidden.append((name, asked.get(bound.resource, 0)))
        counted = (*shape.need.counted, *(entry for entry in hidden if entry[1]))
        return shape._replace(need=shape.need._replace(counted=counted))

    def _holders(self) -> list[Holder]:
        return [
            Holder((0, 0, -1 - at), self._charged(user, shape, since), devices, since, leaving)
            for at, (_, user, shape, devices, since, leaving) in enumerate(self._held)
        ]

    def _machine(self, taken_gpus: Collection[int]) -> Machine:
        counted = {**self._capacity.counted, **{n: b.most for n, b in self._bounds.items()}}
        for number, user in self._users.items():
            counted |= {f"maximum {number} {name}": int(most) for name, most in user.most.items()}
        return Machine(self._capacity._replace(counted=counted), taken_gpus=taken_gpus)

    def _explained(self, obstacle: Obstacle, ranks: Mapping[Rank, int]) -> Blocked:
        kind, subject = obstacle
        if isinstance(subject, tuple):
            return Blocked(kind, users=(ranks[subject],))
        if subject in self._maxima:
            return Blocked("maximum", self._maxima[subject][1])
        if subject in self._bounds:
            bound = self._bounds[subject]
            return Blocked("booked", bound.resource, tuple(sorted(bound.owners)))
        resource = subject or kind
        return Blocked(kind, resource, tuple(self._having.get(resource, ())))


def booked_at(bookings: Collection[Booking], when: float) -> dict[int, Counter[str]]:
    """What each user has booked at one moment."""
    by_user: dict[int, Counter[str]] = {}
    for booking in bookings:
        if booking.start <= when < booking.end:
            by_user.setdefault(booking.user, Counter()).update(booking.amounts)
    return by_user


def _bounds(bookings: Collection[Booking], total: Amounts, now: float) -> Iterator[_Bound]:
    """What is booked can grow only when a booking starts, so those are the moments to check."""
    for when in sorted({max(booking.start, now) for booking in bookings}):
        by_user = booked_at(bookings, when)
        for owners in dict.fromkeys([frozenset(by_user), *(frozenset([u]) for u in by_user)]):
            for resource, amount in sum((by_user[user] for user in owners), Counter()).items():
                yield _Bound(when, owners, resource, int(total.get(resource, 0) - amount))
