"""What the queue has to work with: its configuration, the machine, and what is paused."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence

from obit.decide.schedule import WHOLE, Room
from obit.decide.share import amounts_of
from obit.linux import machine
from obit.model.errors import BadInput, nearest
from obit.model.spec import JobSpec
from obit.model.units import format_size
from obit.pool.client import installed_at
from obit.pool.protocol import Size, Terms
from obit.queue import config
from obit.queue.config import Config
from obit.queue.dispatch.gpus import Gpus
from obit.queue.dispatch.trim import trimmed
from obit.queue.home import Home
from obit.queue.replies import Rules
from obit.queue.state.jobs import EVERYTHING, need_of
from obit.queue.state.store import Store
from obit.wire.loop import Loop

_FREE_SHARE = 0.05

log = logging.getLogger(__name__)


class QueueSettings:
    def __init__(self, home: Home, store: Store, loop: Loop, on_news: Callable[[], None]) -> None:
        self.home, self._store = home, store
        self.gpus = Gpus(loop, on_news, store.get("gpu-peaks", {}))
        self.paused: list[str] = store.get("paused", [])  # as the scheduler's gates
        self.config = Config()
        self.problem: str | None = None  # what is wrong with config.toml
        self.capacity = Room(0, 0)  # nothing starts until a configuration has been read
        self.devices: tuple[int, ...] = ()  # the GPUs' numbers
        self._overrides: dict[str, dict[str, object]] = store.get("defaults", {})
        self._file: object = ()
        terms = store.get("terms", None)
        self._terms = Terms.from_data(terms) if terms else None  # the last that a pool gave
        self.refresh()

    def refresh(self) -> bool:
        """Read config.toml if it has changed. A bad one leaves the last good one in force."""
        found = config.find(self.home)
        version = found, installed_at()
        if version == self._file and not self.problem:  # that may have been a passing one
            return False
        self._file, before = version, self.problem
        try:
            self._use(config.load(found[0] if found else None, self._overrides))
        except BadInput as error:
            self.problem = str(error)
            if self.problem == before:
                return False
            log.error("%s", error)
        return True

    def _use(self, loaded: Config) -> None:
        self.config, self.problem = loaded, None
        self.gpus.tolerated = loaded.gpu_busy_above
        if loaded.pool:  # what the machine has is the pool's to say
            size = self._terms.capacity if self._terms else Size()
            self.devices = self._terms.devices if self._terms else ()
            self.gpus.present(self.devices)  # for their UUIDs
            self.capacity = Room(
                size.cpus, size.memory, (WHOLE,) * len(self.devices), size.resources
            )
            return
        self.devices = self.gpus.present(loaded.gpus)
        self.capacity = Room(
            round((machine.cpus() if loaded.cpus is None else loaded.cpus) * WHOLE),
            machine.memory().total if loaded.memory is None else loaded.memory,
            (WHOLE,) * len(self.devices),
            loaded.resources,
        )

    def use_terms(self, terms: Terms) -> None:
        problem, self._terms = self.problem, terms
        self._use(self.config)
        self.problem = problem

    @property
    def knows_capacity(self) -> bool:
        """False in a pool whose arbiter has never answered."""
        return self.config.pool is None or self._terms is not None

    @property
    def _gpus_are_known(self) -> bool:
        return not self.gpus.uncounted or self.config.gpus is not None or bool(self.config.pool)

    def count_gpus_again(self) -> None:
        """After a look, which may have found cards or instances that the last did not."""
        is_ours = not (self.problem or self.config.pool)
        if is_ours and self.gpus.present(self.config.gpus) != self.devices:
            self._use(self.config)

    def positions(self, gpus: Collection[int]) -> tuple[int, ...]:
        """The places of these GPUs in `devices`, by which the scheduler knows them."""
        return tuple(at for at, number in enumerate(self.devices) if number in gpus)

    def gates(self) -> dict[str, int]:
        """For the scheduler: how many tasks each queue may run at once."""
        queues = self.config.queues.items()
        slots = {f"queue:{name}": rules.slots for name, rules in queues if rules.slots is not None}
        return slots | dict.fromkeys(self.paused, 0)

    def short_of_memory(self) -> bool:
        total, available = machine.memory()
        least = self.config.min_free_memory
        return available < (total * _FREE_SHARE if least is None else least)

    def admit(self, spec: JobSpec, heads: Sequence[JobSpec] = ()) -> JobSpec:
        """The job with its defaults. Raises BadInput if it could never start.

        `heads` are the running jobs from which it comes.
        """
        if self.problem:
            raise BadInput(self.problem)
        spec = self.config.settle(spec)
        if spec.gpus > 1 and spec.gpus % 1:
            raise BadInput(f"--gpus {spec.gpus:g} is neither a share of one GPU nor whole ones")
        if self.config.trim and self.knows_capacity:
            spec = trimmed(spec, self.capacity, list(map(need_of, heads)), self._gpus_are_known)
        if self.config.pool:
            return self._admit_to_pool(spec)
        for name in spec.resources.keys() - self.config.resources.keys():
            hint = nearest(name, self.config.resources)
            raise BadInput(f"config.toml has no {name!r} under [resources]{hint}")
        if excess := self.excess(spec):
            advice = "ask for less, or see config.toml, where trim = true cuts requests down"
            raise BadInput(f"the job can never start: {excess}; {advice}")
        return spec

    def _admit_to_pool(self, spec: JobSpec) -> JobSpec:
        """A job with no time limit gets the pool's maximum. A preemptible one may exceed any."""
        if self._terms is None:
            return spec
        if excess := self.excess(spec):
            raise BadInput(f"the job can never start in the pool: {excess}; see obit pool status")
        if spec.preemptible:
            return spec
        asked, most_time = amounts_of(need_of(spec)), self._terms.most_time
        over = [name for name, most in self._terms.most.items() if asked.get(name, 0) > most]
        if most_time and spec.engine == "local":
            over += ["time"] * ((spec.time or 0) > most_time)
            spec = spec.replace(time=spec.time or most_time)
        if over:
            raise BadInput(
                f"the job asks for more {over[0]} than your maximum in the pool; ask for less, or"
                " add --preemptible"
            )
        return spec

    def excess(self, spec: JobSpec) -> str | None:
        """Words for what the job needs more of than the queue has."""
        if not self.knows_capacity:
            return None
        need, room = need_of(spec), self.capacity
        if not self._gpus_are_known:
            need = need._replace(gpus=0)
        match room.lacks(need):
            case "counted", str(name) if name in room.counted:
                return f"it needs {spec.resources[name]} of the queue's {room.counted[name]} {name}"
            case "counted", str(name):
                file = "the pool's file" if self.config.pool else "config.toml"
                return f"{file} has no {name} under [resources]"
            case "gpus", _:
                return f"it needs {spec.gpus:g} of the queue's {len(room.gpus)} GPUs"
            case "memory", _:
                have = format_size(room.memory)
                return f"it needs {format_size(need.memory)} of the queue's {have} of memory"
            case "cpus", _:
                return f"it needs {spec.cpus:g} of the queue's {room.cpus / WHOLE:g} CPUs"
        return None

    def cap_raised_limits(self, raised: JobSpec, before: JobSpec) -> JobSpec:
        """A retry raises a limit no further than the queue's maximum and the machine allow."""
        rules = self.config.queues.get(raised.queue or "", Rules())
        maxima = vars(rules.max.over(self.config.server.max))
        ceilings = dict.fromkeys(("memory", "soft_memory", "request_memory"), self.capacity.memory)
        ceilings = ceilings if raised.engine == "local" else {}
        for name in {*maxima, *ceilings}:
            value, old = getattr(raised, name), getattr(before, name)
            if value != old and value is not None:
                most = min(value, maxima.get(name, value), ceilings.get(name, value))
                raised = raised.replace(**{name: max(most, old or 0)})
        return raised

    def pause(self, queue: str | None, paused: bool) -> None:
        gate = EVERYTHING if queue is None else f"queue:{queue}"
        if queue is not None and gate not in self.paused:
            self.config.rules(queue)
        gates = [other for other in self.paused if other != gate]
        if paused:
            gates.append(gate)
        elif queue is None:
            gates = []
        with self._store.transaction():
            self._store.put("paused", gates)
        self.paused = gates

    def set_default(self, queue: str | None, name: str, value: object) -> None:
        """Set a default over config.toml's. It creates the queue, if the file does not name it."""
        defaults = {**self._overrides.get(queue or "", {}), name: value}
        defaults = {key: value for key, value in defaults.items() if value is not None}
        overrides = {**self._overrides, queue or "": defaults}
        found = config.find(self.home)
        loaded = config.load(found[0] if found else None, overrides)
        rules = loaded.rules(queue) if queue else loaded.server
        loaded.check_maxima(queue or "", rules.defaults)
        with self._store.transaction():
            self._store.put("defaults", overrides)
        self._overrides = overrides
        self._use(loaded)
