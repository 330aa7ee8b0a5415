"""One user's queue, as the arbiter knows it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from obit.decide.share import amounts_of
from obit.pool.protocol import Grant, Hold, Message, Standing, Want


@dataclass(eq=False)
class Member:
    uid: int
    queue: str
    holds: tuple[Hold, ...] = ()
    wants: tuple[Want, ...] = ()
    grants: list[tuple[Grant, Hold]] = field(default_factory=list)  # not yet answered
    send: Callable[[Message], None] | None = None  # None while it is away
    read: Callable[[], object] = lambda: None  # takes in all that it has sent so far
    slow: bool = False  # it has let a grant expire, and gets none until it speaks again
    why: dict[int, str] = field(default_factory=dict)  # by want, as it was last told
    asked_to_give_way: set[str] = field(default_factory=set)
    gpu_users: tuple[tuple[int, str], ...] = ()
    heard: float = 0.0  # when it last spoke, on the monotonic clock

    @property
    def leases(self) -> list[Hold]:
        return [*self.holds, *(hold for _, hold in self.grants)]

    def held(self) -> Counter[str]:
        amounts: Counter[str] = Counter()
        for hold in self.holds:
            amounts.update(amounts_of(hold.size.need))
        return amounts

    def unserved(self) -> list[tuple[Want, int]]:
        """Each want, with how many of its jobs have no grant on the way."""
        served = Counter(grant.want for grant, _ in self.grants)
        left = ((want, want.count - served[want.key]) for want in self.wants)
        return [(want, count) for want, count in left if count > 0]

    def take(self, standing: Standing, now: float) -> None:
        self.holds, self.wants, self.gpu_users = standing.holds, standing.wants, standing.gpu_users
        self.grants = [entry for entry in self.grants if entry[0].serial > standing.seen]
        self.asked_to_give_way &= {hold.id for hold in self.holds if not hold.leaving}
        self.slow, self.heard = False, now

    def leave(self) -> None:
        """Its connection has closed. Its jobs run on, and it has told of every one."""
        self.send, self.wants, self.grants, self.why, self.gpu_users = None, (), [], {}, ()
        self.asked_to_give_way.clear()
