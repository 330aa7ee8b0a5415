"""A queue's side of a pool: it says what it holds and wants, and starts only what it is granted."""

import hashlib
import os
import select
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count, islice
from math import inf
from pathlib import Path

from obit.decide.schedule import (
    Holder,
    Line,
    Machine,
    Need,
    Obstacle,
    Openings,
    Plan,
    Rank,
    Shape,
    plan,
)
from obit.model.errors import BadInput
from obit.model.placeholders import spelled_out
from obit.model.record import Data
from obit.model.spec import JobSpec
from obit.model.text import storable
from obit.pool import protocol
from obit.pool.client import PoolAddress, PoolAway, connect
from obit.pool.protocol import Grant, Hold, Message, PublicJob, Size, Standing, Want
from obit.queue.dispatch.settings import QueueSettings
from obit.queue.state.job_table import JobTable
from obit.queue.state.jobs import Task
from obit.wire.channel import Channel
from obit.wire.loop import Loop, Timer

_TRY_AGAIN = 0.5
_SILENCE = 3.0  # after which an arbiter that has not answered is said to be stuck
_MOST_KEYS = 4 * protocol.MOST_WANTS  # a grant may come for a want that others have just displaced
_NOTHING = Need(0)  # what a job on a cluster needs of this machine


class Membership:
    """It does nothing while config.toml names no pool."""

    def __init__(
        self,
        loop: Loop,
        table: JobTable,
        settings: QueueSettings,
        holders: Mapping[Task, Holder],
        wake: Callable[[], None],
        reconfigured: Callable[[], None],
    ) -> None:
        self._loop, self._table, self._settings, self._wake = loop, table, settings, wake
        self._holders, self._reconfigured = holders, reconfigured
        self._id = hashlib.sha256(os.fsencode(settings.home.path)).hexdigest()[:8]
        self._pool: PoolAddress | None = None
        self._channel: Channel | None = None
        self._retry: Timer | None = None
        self._away = ""  # why there is no channel
        self._keys: dict[Shape, int] = {}  # by which the arbiter knows each want
        self._new_key = count()
        self._grants: list[Grant] = []
        self._give_way: list[str] = []
        self._why: dict[int, str] = {}
        self._wants: tuple[Want, ...] = ()
        self._made: dict[tuple[Rank, int, int], tuple[JobSpec, Want]] = {}  # by key and count too
        self._holds: dict[Holder, Hold] = {}
        self._seen = 0
        self._expires = inf  # the first of the grants that the last plan used
        self._told: object = None  # the last Standing's content
        self._unanswered: float | None = None  # since when
        self._marked = os.path.exists(settings.home.leases)

    @property
    def is_member(self) -> bool:
        return self._settings.config.pool is not None

    def trouble(self) -> str | None:
        """Why nothing can start, if the arbiter is away."""
        if not self.is_member:
            return None
        why = self._away if self._channel is None else ""
        if self._channel and time.monotonic() - (self._unanswered or inf) > _SILENCE:
            why = "the pool's arbiter does not answer; it may be suspended"
        return f"{why}; to leave the pool, put pool = false in config.toml" if why else None

    def follow_settings(self) -> None:
        """Join the pool that config.toml names, or leave one that it no longer does."""
        if (pool := self._settings.config.pool) != self._pool:
            self._pool = pool
            if self._channel:
                self._channel.send(Standing(holds=(), wants=()))
                self._channel.close()
            self._mark(False)
            self._connect()

    def plan(self, machine: Machine, line: Line, now: float) -> Plan:
        """As `schedule.plan`, but a task that needs room here starts only by a grant."""
        relief = plan(machine, self._holders.values(), Line(), now)  # memory may have run short
        decided, gpus = Plan(line, preempt=relief.preempt), self._settings.gpus
        tasks = filter(None, map(self._table.task, self._give_way))
        decided.preempt += [task.rank for task in tasks if task in self._holders and not task.stop]
        openings = Openings(machine, self._holders.values())

        def obstacle(shape: Shape) -> Obstacle | None:
            if shape.preemptible and machine.short_of_memory:
                return Obstacle("short-of-memory")
            return Obstacle("gate", gate) if (gate := openings.closed(shape)) else None

        def met(_: Rank, shape: Shape) -> Obstacle:
            if shape.need.gpus and gpus.unknown:
                return Obstacle("gpus")
            return obstacle(shape) or Obstacle("pool", self._why.get(self._keys.get(shape, -1)))

        def needs_no_grant(_: Rank, shape: Shape) -> bool:
            return shape.need == _NOTHING and not obstacle(shape)

        def may_be_wanted(_: Rank, shape: Shape) -> bool:
            return not (obstacle(shape) or (shape.need.gpus and (gpus.unknown or not gpus.recent)))

        def start(shape: Shape, devices: tuple[int, ...]) -> bool:
            if obstacle(shape) or (rank := line.first(shape)) is None:
                return False
            line.take(rank)
            openings.use(shape)
            decided.start.append(Holder(rank, shape, self._settings.positions(devices), now))
            return True

        shapes, self._expires = {key: shape for shape, key in self._keys.items()}, inf
        for grant in self._grants:
            self._seen = grant.serial
            if (
                now < grant.expires
                and grant.want in shapes
                and start(shapes[grant.want], grant.devices)
            ):
                self._expires = min(self._expires, grant.expires)
        self._grants, self._give_way = [], []
        while first := next(line.firsts(needs_no_grant), None):
            start(first[1], ())
        self._want(list(islice(line.firsts(may_be_wanted), protocol.MOST_WANTS)), line, openings)
        decided.met = met
        return decided

    def _want(self, firsts: list[tuple[Rank, Shape]], line: Line, openings: Openings) -> None:
        """Most wants are those of the last plan, and are not made again."""
        keys, made, self._keys, self._made = self._keys, self._made, {}, {}
        for rank, shape in firsts:
            key = self._keys[shape] = keys.pop(shape) if shape in keys else next(self._new_key)
            jobs = int(min(line.count(shape), *map(openings.__getitem__, shape.gates)))
            spec, last = self._task(rank).spec, made.get((rank, key, jobs))
            if last is None or last[0] is not spec:
                last = spec, Want(**vars(self._public(rank, shape)), key=key, count=jobs)
            self._made[rank, key, jobs] = last
        self._wants = tuple(want for _, want in self._made.values())
        waiting = ((shape, key) for shape, key in keys.items() if line.count(shape))
        self._keys.update(islice(waiting, _MOST_KEYS - len(firsts)))

    def confirm(self) -> bool:
        """Tell the arbiter of the tasks that are about to start. False if they may not."""
        return (
            not self.is_member
            or self._expires == inf
            or (self.tell() and time.monotonic() < self._expires)
        )

    def tell(self) -> bool:
        """Send the queue's standing if it has changed. True if the arbiter is sure to get it."""
        if not self.is_member:
            return False
        holders = {
            task: held for task, held in self._holders.items() if held.shape.need != _NOTHING
        }
        holds_now = {h: self._holds.get(h) or self._hold(task, h) for task, h in holders.items()}
        self._holds = self._still_on_gpus({hold.id for hold in holds_now.values()}) | holds_now
        if self._holds:
            self._mark(True)
        if self._channel is None:
            return False
        if not self._channel.is_flushed:  # the arbiter is stuck, and only the latest matters
            self._loop.call_later(_TRY_AGAIN, self._wake)
            return False
        seen_on_gpus = self._settings.gpus.users
        content = (tuple(self._holds), self._wants, self._seen, self._settings.gpus.looks)
        if content != self._told:
            self._told = content
            holds = tuple(self._holds.values())
            standing = Standing(
                holds=holds, wants=self._wants, seen=self._seen, gpu_users=seen_on_gpus
            )
            self._channel.send(standing)
        unexplained = any(want.key not in self._why for want in self._wants)
        self._unanswered = (self._unanswered or time.monotonic()) if unexplained else None
        self._mark(bool(self._holds))
        return self._channel is not None and self._channel.is_flushed

    def _still_on_gpus(self, running: set[str]) -> dict[Holder, Hold]:
        """An ended job keeps its lease until its processes have left its GPUs."""
        return {
            holder: hold.replace(leaving=True)
            for holder, hold in self._holds.items()
            if hold.id not in running and not self._settings.gpus.are_left(hold.devices)
        }

    def _task(self, rank: Rank) -> Task:
        return self._table.jobs[rank[1]].tasks[rank[2]]

    def _public(self, rank: Rank, shape: Shape) -> PublicJob:
        task = self._task(rank)
        return PublicJob(
            id=task.id,
            name=storable(spelled_out(task.spec.title))[: protocol.LONGEST_NAME],
            size=Size.of(shape.need),
            time=task.spec.time,
            span=None if shape.span == inf else shape.span,
            preemptible=shape.preemptible,
        )

    def _hold(self, task: Task, holder: Holder) -> Hold:
        public, since = self._public(task.rank, holder.shape), task.started or time.time()
        return Hold(**vars(public), devices=task.gpus, since=since, leaving=holder.leaving)

    def _mark(self, has_leases: bool) -> None:
        """While the file is there, the zygote starts a daemon whenever there is none."""
        if has_leases != self._marked:
            self._marked, path = has_leases, Path(self._settings.home.leases)
            with suppress(OSError):  # the disk is full, and the next command must start the daemon
                path.touch() if has_leases else path.unlink()

    def _connect(self) -> None:
        if self._retry:
            self._retry.cancel()
        if self._pool is None:
            return
        try:
            self._channel = Channel(self._loop, connect(self._pool), self._hear, self._disconnected)
        except PoolAway as error:
            self._away = str(error)
            self._retry = self._loop.call_later(_TRY_AGAIN, self._try_again)
        else:
            self._away, self._unanswered = "", time.monotonic()
            self._channel.send(protocol.Join(v=protocol.VERSION, queue=self._id))
            self.tell()
            # A job that is being submitted just now must be held to the pool's terms.
            if self._channel and not self._settings.knows_capacity:
                select.select([self._channel.socket], [], [], _TRY_AGAIN)
                self._channel.receive()

    def _try_again(self) -> None:
        """The pool may have been uninstalled, or left by a change to config.toml."""
        if self._settings.refresh():
            self._reconfigured()
        if self._channel is None and self._settings.config.pool == self._pool:
            self._connect()

    def _disconnected(self) -> None:
        self._channel, self._grants, self._why, self._told, self._seen = None, [], {}, None, 0
        self._expires = 0  # a grant ends with its connection
        self._away = self._away or "the pool's arbiter has ended"
        self._retry = self._loop.call_later(_TRY_AGAIN, self._try_again)
        self._wake()

    def _hear(self, data: Data) -> None:
        self._unanswered = None
        with suppress(BadInput):  # a message of a later release
            match message := Message.from_data(data):
                case Grant():
                    self._grants.append(message)
                case protocol.Waits():
                    self._why = dict(message.why)
                case protocol.GiveWay():
                    self._give_way.append(message.job)
                case protocol.Terms():
                    self._settings.use_terms(message)
                    self._table.remember("terms", vars(message))
                    self._reconfigured()
                case protocol.Refusal():
                    self._away = f"the pool refuses this queue: {message.error}"
        self._wake()
