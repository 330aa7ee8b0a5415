"""Sharing one machine between users: the rules one by one, and a simulated month."""

import heapq
import random
from collections import Counter, deque
from math import inf

import pytest

from obit.decide.schedule import WHOLE, Holder, Line, Machine, Need, Room, Shape, plan
from obit.decide.share import (
    HALF_LIFE,
    Blocked,
    Booking,
    Held,
    User,
    Wanted,
    aged,
    amounts_of,
    share,
)

HOUR, DAY = 3600, 86400
TWO_GPUS = Room(8 * WHOLE, 0, (WHOLE,) * 2)
ANN, BOB = 1, 2
EQUALS = {ANN: User(), BOB: User()}


def shape(gpus=1, span=inf, preemptible=False):
    return Shape(Need(WHOLE, 0, gpus * WHOLE), span, preemptible)


def wants(user, count=1, **how):
    return Wanted((user, *how.values()), user, shape(**how), count)


def holds(user, device, **how):
    return Held((user, device), user, shape(**how), (device,), 0)


def granted(outcome):
    return [want.user for want, _ in outcome.grants]


def test_two_users_with_long_queues_get_one_gpu_each():
    outcome = share(TWO_GPUS, EQUALS, [], [wants(ANN, 100), wants(BOB, 100)], 0)
    assert sorted((want.user, devices) for want, devices in outcome.grants) == [
        (1, (0,)),
        (2, (1,)),
    ]


def test_the_user_who_has_had_less_goes_first_and_the_other_is_told_whom_they_wait_for():
    users = {ANN: User(recent={"gpus": 10}), BOB: User()}
    assert granted(
        share(TWO_GPUS._replace(gpus=(WHOLE,)), users, [], [wants(ANN), wants(BOB)], 0)
    ) == [BOB]
    outcome = share(TWO_GPUS, users, [holds(BOB, 0), holds(BOB, 1)], [wants(ANN)], 0)
    assert [why for _, why in outcome.blocked] == [Blocked("gpus", "gpus", (BOB,))]


def test_a_lone_user_gets_everything_however_much_they_have_had():
    users = {ANN: User(recent={"gpus": 2000}), BOB: User()}
    assert granted(share(TWO_GPUS, users, [], [wants(ANN, 5)], 0)) == [ANN, ANN]


def test_only_a_preemptible_job_exceeds_a_maximum_and_it_gives_way():
    users = {ANN: User(most={"gpus": WHOLE}), BOB: User()}
    outcome = share(TWO_GPUS, users, [], [wants(ANN, 5)], 0)
    assert (granted(outcome), outcome.blocked[0][1]) == ([ANN], Blocked("maximum", "gpus"))
    assert granted(share(TWO_GPUS, users, [holds(ANN, 0)], [wants(ANN, preemptible=True)], 0))
    spare = holds(ANN, 1, preemptible=True)
    assert share(TWO_GPUS, users, [holds(ANN, 0), spare], [wants(BOB)], 0).preempt == [spare]


@pytest.mark.parametrize(("span", "starts"), [(HOUR, True), (3 * HOUR, False), (inf, False)])
def test_room_is_kept_for_a_large_job_and_lent_only_to_one_that_is_out_in_time(span, starts):
    running = [holds(ANN, 0, span=2 * HOUR)]
    outcome = share(TWO_GPUS, EQUALS, running, [wants(ANN, span=span), wants(BOB, gpus=2)], 0)
    assert granted(outcome) == [ANN] * starts


@pytest.mark.parametrize(
    ("now", "span", "count"), [(0, HOUR, 2), (0, 3 * HOUR, 1), (2 * HOUR, 1, 1), (5 * HOUR, inf, 2)]
)
def test_others_use_booked_room_only_if_they_will_be_out_of_it_in_time(now, span, count):
    bookings = [Booking(BOB, {"gpus": WHOLE}, 2 * HOUR, 4 * HOUR)]
    outcome = share(TWO_GPUS, EQUALS, [], [wants(ANN, 2, span=span)], now, bookings)
    assert granted(outcome) == [ANN] * count
    assert granted(share(TWO_GPUS, EQUALS, [], [wants(BOB, 2)], now, bookings)) == [BOB, BOB]


class Month:
    """Ten users who always have work, on 16 GPUs."""

    ROOM = Room(64 * WHOLE, 0, (WHOLE,) * 16)
    WEIGHTS = (1, 1, 1, 1, 1, 2, 2, 2, 3, 3)
    WAITING = 4

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.waiting = [deque() for _ in self.WEIGHTS]  # of (submitted, number, shape, length)
        self.recent = [{} for _ in self.WEIGHTS]
        self.running, self.used, self.longest_wait = [], Counter(), 0
        self.now = self.count = 0

    def run(self, choose):
        while self.now < 30 * DAY:
            self._submit()
            for user, job, devices in choose(self):
                self.waiting[user].remove(job)
                self.longest_wait = max(self.longest_wait, self.now - job[0])
                held = Held(job[1], user, job[2], devices, self.now)
                heapq.heappush(self.running, (self.now + job[3], held))
            devices = [device for _, held in self.running for device in held.devices]
            assert len(devices) == len(set(devices))
            self._advance(self.running[0][0] - self.now)
            heapq.heappop(self.running)
        self.longest_wait = max(self.longest_wait, *(self.now - q[0][0] for q in self.waiting))
        return self

    def _submit(self):
        for jobs in self.waiting:
            while len(jobs) < self.WAITING:
                gpus = self.random.choices((1, 2, 4, 8), (70, 20, 8, 2))[0]
                limit = self.random.choice((2, 4, 12)) * HOUR
                self.count += 1
                length = limit * self.random.uniform(0.3, 1)
                jobs.append((self.now, self.count, shape(gpus, limit), length))

    def _advance(self, seconds):
        holding = [Counter() for _ in self.WEIGHTS]
        for _, held in self.running:
            holding[held.user].update(amounts_of(held.shape.need))
        for user, amounts in enumerate(holding):
            self.recent[user] = aged(self.recent[user], amounts, seconds, HALF_LIFE)
            self.used[user] += amounts["gpus"] * seconds
        self.now += seconds

    def utilisation(self):
        return self.used.total() / (16 * WHOLE * self.now)

    def as_a_pool(self):
        users = {n: User(weight, recent=self.recent[n]) for n, weight in enumerate(self.WEIGHTS)}
        wanted = [Wanted(j, n, j[2], 1) for n, jobs in enumerate(self.waiting) for j in jobs]
        outcome = share(self.ROOM, users, [held for _, held in self.running], wanted, self.now)
        return [(want.user, want.key, devices) for want, devices in outcome.grants]

    def as_one_queue(self):
        jobs, line = {j[1]: (n, j) for n, own in enumerate(self.waiting) for j in own}, Line()
        for number, (_, job) in jobs.items():
            line.add((0, number, 0), job[2])
        holders = [Holder((0, h.key, 0), h.shape, h.devices, h.since) for _, h in self.running]
        started = plan(Machine(self.ROOM), holders, line, self.now).start
        return [(*jobs[holder.rank[1]], holder.devices) for holder in started]


@pytest.mark.parametrize("seed", [1, 2])
def test_over_a_month_shares_follow_weights_and_nobody_starves_and_little_is_wasted(seed):
    pool, one_queue = Month(seed).run(Month.as_a_pool), Month(seed).run(Month.as_one_queue)
    for user, weight in enumerate(Month.WEIGHTS):
        due = weight / sum(Month.WEIGHTS)
        assert pool.used[user] / pool.used.total() == pytest.approx(due, rel=0.1)
    assert pool.longest_wait < 7 * DAY
    assert pool.utilisation() > 0.97 * one_queue.utilisation()
