"""config.toml: the machine's size, the server's defaults and maxima, and named queues."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

from obit.model.errors import BadInput, nearest
from obit.model.options import parse_text
from obit.model.settings import BY_NAME, check_together, requests_as_limits, spec_from_settings
from obit.model.spec import JobSpec
from obit.model.units import (
    parse_count,
    parse_duration,
    parse_size,
)
from obit.pool.client import PoolAddress, pool_named_in
from obit.queue.home import MACHINES, Home, base_folder, usual_folder
from obit.queue.replies import Rules
from obit.wire.toml_file import MACHINE_KEYS, Table, read_toml, table_of, value_of

DEFAULT_QUEUE = "default"
_PER_JOB = ("array", "after", "begin", "snapshot", "name")
_BOUNDED = tuple(name for name, option in BY_NAME.items() if option.has_maximum)

Overrides = Mapping[str, Mapping[str, object]]  # defaults by queue; "" is the server


@dataclass(frozen=True)
class Slurm:
    folder: str | None = None  # one that the nodes share; None is within OBIT_HOME
    poll: float = 5.0  # between two queries of the controller
    file_delay: float = 30.0  # how long a file that a node has made may take to appear here


@dataclass(frozen=True)
class Config:
    cpus: float | None = None
    memory: int | None = None
    gpus: tuple[int, ...] | None = None  # their numbers
    min_free_memory: int | None = None
    gpu_busy_above: float = 256 << 20  # the memory that others may have on a free GPU
    trim: bool = False  # a request that is larger than the machine is cut down, not refused
    resources: Mapping[str, int] = field(default_factory=dict)  # the user's own, by name
    pool: PoolAddress | None = None  # the one that it is a member of
    slurm: Slurm = Slurm()
    server: Rules = field(default_factory=Rules)
    queues: Mapping[str, Rules] = field(default_factory=lambda: {DEFAULT_QUEUE: Rules()})

    def rules(self, queue: str) -> Rules:
        if queue not in self.queues:
            hint = nearest(queue, list(self.queues)) or f"; there are: {', '.join(self.queues)}"
            raise BadInput(f"config.toml has no queue {queue!r}{hint}")
        return self.queues[queue]

    def settle(self, spec: JobSpec) -> JobSpec:
        """The job with its queue's and the server's defaults, if their maxima allow it."""
        preferred = spec.preferred_queue if spec.preferred_queue in self.queues else None
        queue = spec.queue or preferred or self.server.defaults.queue or DEFAULT_QUEUE
        rules = self.rules(queue)
        settled = spec.over(rules.defaults.over(self.server.defaults)).replace(queue=queue)
        enforce = self.server.enforce if rules.enforce is None else rules.enforce
        if enforce and settled.engine == "local":
            settled = spec.only("memory", "disk").over(requests_as_limits(settled).over(settled))
        for name, most in vars(rules.max.over(self.server.max)).items():
            value = getattr(settled, name)
            unlimited = value is None and name != "request_memory"
            if unlimited or (not spec.given(name) and (value or 0) > most):
                settled = settled.replace(**{name: most})
        self.check_maxima(queue, settled)
        check_together(settled)
        return settled

    def check_maxima(self, queue: str, spec: JobSpec) -> None:
        """Only the fields that `spec` was given are checked."""
        maxima = self.queues.get(queue, Rules()).max.over(self.server.max)
        for name, most in vars(maxima).items():
            value = vars(spec).get(name)
            if name == "request_memory" and value is None:
                value = spec.memory
            if value is not None and value > most:
                option, show = BY_NAME[name].spelling, BY_NAME[name].syntax.show
                raise BadInput(
                    f"{option} {show(value)} is above the maximum of {show(most)} in the queue"
                    f" {queue!r}; ask for less, or choose another with --queue"
                )


def find(home: Home) -> tuple[str, int, int, int] | None:
    """The file's path, with numbers that change whenever it does."""
    shared = [usual_folder()] if home.path.startswith(f"{usual_folder()}/{MACHINES}/") else []
    for folder in (home.path, *shared, base_folder("XDG_CONFIG_HOME", "~/.config") + "/obit"):
        try:
            found = os.stat(path := folder + "/config.toml")
        except OSError:  # there is none that this user can see
            continue
        return path, found.st_ino, found.st_ctime_ns, found.st_size
    return None


def load(path: str | None, overrides: Overrides) -> Config:
    if path is None:
        return _config({}, overrides)
    return read_toml(path, lambda data: _config(data, overrides))


def pool_of(home: Home) -> PoolAddress | None:
    """The pool that the queue is a member of. Raises BadInput."""
    found = find(home)
    return load(found[0] if found else None, {}).pool


def _size_or_never(value: str | int) -> float:
    return inf if value == "never" else parse_size(value)


def _switch(table: Table, where: str, key: str) -> bool | None:
    if not isinstance(value := table.get(key), bool | None):
        raise BadInput(f"{where}{key}: {value!r} is neither true nor false")
    return value


def _config(data: Table, overrides: Overrides) -> Config:
    parsers = {**MACHINE_KEYS, "min_free_memory": parse_size, "gpu_busy_above": _size_or_never}
    top = table_of(
        data, "", (*parsers, "trim", "defaults", "max", "queues", "slurm", "pool", "pool_owner")
    )
    sizes = {key: value_of(key, parse, top[key]) for key, parse in parsers.items() if key in top}
    sizes["trim"] = bool(_switch(top, "", "trim"))
    sizes["slurm"] = _slurm(top.get("slurm", {}))
    sizes["pool"] = pool_named_in(top)
    named = top.get("queues", {})
    if not isinstance(named, dict):
        raise BadInput("queues must be a table: write [queues.NAME]")
    queues = {}
    for name in filter(None, dict.fromkeys((DEFAULT_QUEUE, *named, *overrides))):
        table = table_of(named.get(name, {}), f"queues.{name}.", ("defaults", "max", "slots"))
        queues[name] = _rules(table, f"queues.{name}.", overrides.get(name, {}))
    config = Config(**sizes, server=_rules(top, "", overrides.get("", {})), queues=queues)
    config.rules(config.server.defaults.queue or DEFAULT_QUEUE)
    return config


def _slurm(data: object) -> Slurm:
    parsers = {"folder": _parse_folder, "poll": parse_duration, "file_delay": parse_duration}
    table = table_of(data, "slurm.", tuple(parsers))
    return Slurm(**{key: value_of(f"slurm.{key}", parsers[key], table[key]) for key in table})


def _parse_folder(value: object) -> str:
    if not os.path.isabs(path := os.path.expanduser(parse_text(value))):
        raise BadInput(f"{value!r} is not an absolute path")
    return path


def _rules(table: Table, where: str, overrides: Mapping[str, object]) -> Rules:
    defaults = table_of(table.get("defaults", {}), where + "defaults.") | dict(overrides)
    maxima = table_of(table.get("max", {}), where + "max.", _BOUNDED)
    for name in (*_PER_JOB, "queue") if where else _PER_JOB:
        if name in defaults:
            raise BadInput(f"{where}defaults: {name} cannot have a default")
    enforce = _switch(defaults, where + "defaults.", "enforce")
    defaults.pop("enforce", None)
    return Rules(
        enforce=enforce,
        defaults=value_of(where + "defaults", spec_from_settings, defaults),
        max=value_of(where + "max", spec_from_settings, maxima),
        slots=value_of(where + "slots", parse_count, table["slots"]) if "slots" in table else None,
    )
