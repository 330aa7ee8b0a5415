"""The arbiter's state, and the carrying out of what `decide.share` says. It runs nothing."""

import logging
import time
from collections import Counter
from functools import cache
from itertools import count

from obit.decide.schedule import WHOLE, Room
from obit.decide.share import Blocked, Held, User, Wanted, aged, share
from obit.linux.login import user_name
from obit.linux.machine import boot_id
from obit.pool.config import PoolConfig, UserRules
from obit.pool.member import Member
from obit.pool.protocol import GiveWay, Grant, Hold, PublicJob, Standing, Terms, Waits, Want
from obit.pool.records import History, Records
from obit.pool.reservations import Reservations
from obit.wire.loop import Loop, Timer

_GRANT_LASTS = 0.5
_SETTLING = 2.0  # without a record of leases, members have this long to say what they hold
_LOOK_AGAIN = 1.0  # at what sends no message: a reservation's start or end, a stale sighting
_SAVE_EVERY = 60.0
_SIGHTING_LASTS = 15.0
_RESOURCES = {"cpus": "CPUs", "gpus": "GPUs"}

log = logging.getLogger(__name__)


class Arbiter:
    def __init__(self, loop: Loop, config: PoolConfig, records: Records) -> None:
        self._loop, self.config, self._records = loop, config, records
        self._boot, self._serials = boot_id(), count(1)
        self._timer: Timer | None = None
        self._unsaved = False  # the leases have changed since they were written
        self.name_of = cache(user_name)
        history, leases = records.history(), records.leases()
        self.reservations = Reservations(history, config, self.save_history)
        self._recent = {int(uid): amounts for uid, amounts in history.recent.items()}
        self._aged_at = self._saved_at = history.at or time.time()
        self.members = {
            (record.uid, record.queue): Member(record.uid, record.queue, record.holds)
            for record in (leases.members if leases and leases.boot == self._boot else ())
        }
        self._held = {member: member.held() for member in self.members.values()}
        self._opens_at = time.monotonic() + _SETTLING * (leases is None)
        self._save_leases()

    def rules(self, uid: int) -> UserRules:
        return self.config.rules(self.name_of(uid))

    def terms(self, uid: int) -> Terms:
        config, rules = self.config, self.rules(uid)
        terms = Terms(capacity=config.capacity, devices=config.devices, most=dict(rules.most))
        return terms.replace(most_time=rules.most_time)

    def join(self, uid: int, queue: str) -> Member:
        return self.members.setdefault((uid, queue), Member(uid, queue))

    def hear(self, member: Member, standing: Standing) -> None:
        self._age()
        member.take(standing, time.monotonic())
        self._held[member], self._unsaved = member.held(), True
        self.wake()

    def part(self, member: Member, for_good: bool = False) -> None:
        """The member's connection has closed, or with `for_good` its leases are void."""
        self._age()
        member.leave()
        if for_good or not member.holds:
            self.members.pop((member.uid, member.queue), None)
            self._held.pop(member, None)
        self._unsaved = True
        self.wake()

    def recent_use(self) -> dict[int, dict[str, float]]:
        self._age()
        return self._recent

    def _age(self) -> None:
        """Bring recent use up to the present. It must be done before what is held changes."""
        now, held = time.time(), dict[int, Counter[str]]()
        if 0 <= now - self._aged_at < _LOOK_AGAIN / 100:
            return
        for member, amounts in self._held.items():
            if amounts:
                held.setdefault(member.uid, Counter()).update(amounts)
        seconds, self._aged_at = now - self._aged_at, now
        for uid in {*self._recent, *held}:
            before = self._recent.get(uid, {})
            self._recent[uid] = aged(before, held.get(uid, {}), seconds, self.config.half_life)

    def save_history(self) -> None:
        """Raises OSError."""
        recent = {str(uid): amounts for uid, amounts in self.recent_use().items()}
        self._saved_at = self._aged_at
        self._records.save_history(self.reservations.into(History(at=self._aged_at, recent=recent)))

    def _save_leases(self) -> None:
        members = [(m.uid, m.queue, m.leases) for m in self.members.values() if m.holds or m.grants]
        self._records.save_leases(self._boot, members)
        self._unsaved = False

    def outside_use(self) -> set[tuple[int, str]]:
        """Each GPU that members have lately seen in use, with a user who has no lease on it."""
        members, since = self.members.values(), time.monotonic() - _SIGHTING_LASTS
        if not (seen := {use for m in members if m.heard > since for use in m.gpu_users}):
            return set()
        leased = {(g, self.name_of(m.uid)) for m in members for h in m.leases for g in h.devices}
        return seen - leased

    def wake(self, delay: float = 0) -> None:
        """Plan again, once the messages that are waiting have all been taken in."""
        when = time.monotonic() + delay
        if self._timer is None or when < self._timer.when:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._plan)

    def _plan(self) -> None:
        self._take_back_expired()
        if self._timer:
            self._timer.cancel()
        self._timer, now = None, time.monotonic()
        members = self.members.values()
        if now < self._opens_at:
            self.wake(self._opens_at - now)
            return
        try:
            if any(member.wants for member in members):
                self._lend()
            if self._unsaved:
                self._save_leases()
            if abs(time.time() - self._saved_at) > _SAVE_EVERY:
                self.save_history()
        except OSError as error:
            log.error("nothing is lent, since its record cannot be written: %s", error)
        if any(member.grants for member in members):
            self.wake(_GRANT_LASTS)
        if members:
            self.wake(_LOOK_AGAIN if any(member.wants for member in members) else _SAVE_EVERY)

    def _take_back_expired(self) -> None:
        now = time.monotonic()
        for member in [m for m in self.members.values() if m.grants]:
            if member.grants[0][0].expires < now:
                member.read()
            if len(live := [g for g in member.grants if g[0].expires >= now]) < len(member.grants):
                member.grants, member.slow, self._unsaved = live, True, True

    def _lend(self) -> None:
        config, now, members = self.config, time.time(), list(self.members.values())
        places = {number: at for at, number in enumerate(config.devices)}
        recent, users = self.recent_use(), {}
        held: list[Held] = []
        wanted: list[Wanted] = []
        why: dict[Member, dict[int, str]] = {member: {} for member in members}
        for member in members:
            rules, uid = self.rules(member.uid), member.uid
            users[uid] = User(rules.weight, rules.most, recent.get(uid, {}))
            for hold in member.leases:
                devices = tuple(places[number] for number in hold.devices if number in places)
                held.append(
                    Held((member, hold.id), uid, hold.shape, devices, hold.since, hold.leaving)
                )
            for want, left in () if member.slow else member.unserved():
                if _too_long(want, rules):
                    why[member][want.key] = "its time limit is above the pool's maximum"
                else:
                    wanted.append(Wanted((member, want), uid, want.shape, left))
        size = config.capacity
        room = Room(size.cpus, size.memory, (WHOLE,) * len(config.devices), size.resources)
        taken = [places[gpu] for gpu, _ in self.outside_use() if gpu in places]
        outcome = share(room, users, held, wanted, now, self.reservations.bookings(now), taken)
        self._grant([(want.key, devices) for want, devices in outcome.grants], now)
        for member, job in (one.key for one in outcome.preempt):
            if member.send and job not in member.asked_to_give_way:
                member.asked_to_give_way.add(job)
                member.send(GiveWay(job=job))
        for one, blocked in outcome.blocked:
            member, want = one.key
            why[member][want.key] = self._words(blocked, member.uid, bool(taken))
        for member, words in why.items():
            if member.send and not member.slow and words != member.why:
                member.why = words
                member.send(Waits(why=tuple(words.items())))

    def _grant(self, grants: list[tuple[tuple[Member, Want], tuple[int, ...]]], now: float) -> None:
        """Each is on disk before it is sent. Raises OSError, and then none has been made."""
        expires, made = time.monotonic() + _GRANT_LASTS, []
        for (member, want), places in grants:
            devices = tuple(self.config.devices[at] for at in places)
            grant = Grant(
                serial=next(self._serials), want=want.key, devices=devices, expires=expires
            )
            job = {name: getattr(want, name) for name in PublicJob.field_names()}
            member.grants.append((grant, Hold(**job, devices=devices, since=now)))
            made.append((member, grant))
        try:
            if made:
                self._save_leases()
        except OSError:
            for member, _ in made:
                member.grants.pop()
            raise
        for member, grant in made:
            if member.send:
                member.send(grant)

    def _words(self, blocked: Blocked, uid: int, gpus_taken: bool) -> str:
        names = list(map(self.name_of, blocked.users))
        whom = ", ".join(names[:3]) + " and others" * (len(names) > 3)
        what = _RESOURCES.get(blocked.resource or "", blocked.resource)
        match blocked.kind:
            case "maximum":
                return f"waiting for {what}: {self.name_of(uid)} is at their maximum in the pool"
            case "booked":
                return f"waiting for {what} reserved by {whom}; a shorter --time may fit before"
            case "reserved":
                return f"room in the pool is kept for a larger job of {whom}'s"
            case "preempting":
                return "waiting for preempted jobs to end"
        outside = "; some are in use outside the pool" * (gpus_taken and blocked.kind == "gpus")
        return f"waiting for {what}{f' held by {whom}' if whom else ''}{outside}"


def _too_long(want: Want, rules: UserRules) -> bool:
    if rules.most_time is None or want.preemptible:
        return False
    return want.time is None or want.time > rules.most_time
