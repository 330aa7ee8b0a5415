"""The pool's file: what the machine has, and each user's weight and maxima."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from obit.decide.schedule import WHOLE
from obit.decide.share import HALF_LIFE
from obit.linux import machine
from obit.model.errors import BadInput
from obit.model.options import DURATION
from obit.model.units import parse_amount, parse_count, parse_size
from obit.pool.protocol import Size
from obit.wire.toml_file import MACHINE_KEYS, Table, read_toml, table_of, value_of

_SPAN = DURATION.nonzero()
_DEFAULT = "default"


@dataclass(frozen=True)
class UserRules:
    weight: float = 1.0
    most: Mapping[str, int] = field(default_factory=dict)  # at once, by resource
    most_time: float | None = None  # for one job


@dataclass(frozen=True)
class PoolConfig:
    capacity: Size
    devices: tuple[int, ...]
    users: Mapping[str, UserRules]
    half_life: float = HALF_LIFE

    def rules(self, user: str) -> UserRules:
        return self.users.get(user) or self.users[_DEFAULT]


def load(path: str | None) -> PoolConfig:
    """Without a file, all users are equal and share the whole machine. Raises BadInput."""
    return _config({}) if path is None else read_toml(path, _config)


def _config(data: Table) -> PoolConfig:
    top = table_of(data, "", (*MACHINE_KEYS, "half_life", "users"))
    has = {key: value_of(key, parse, top[key]) for key, parse in MACHINE_KEYS.items() if key in top}
    devices = has.get("gpus", _nvidia_devices())
    capacity = Size(
        cpus=round(has.get("cpus", machine.cpus()) * WHOLE),
        memory=has.get("memory", machine.memory().total),
        gpus=len(devices) * WHOLE,
        resources=has.get("resources", {}),
    )
    if not isinstance(named := top.get("users", {}), dict):
        raise BadInput("users must be a table: write [users.NAME]")
    default = _rules(named.get(_DEFAULT, {}), _DEFAULT, UserRules(), capacity)
    users = {name: _rules(table, name, default, capacity) for name, table in named.items()}
    half_life = value_of("half_life", _SPAN.parse, top.get("half_life", HALF_LIFE))
    return PoolConfig(capacity, devices, {_DEFAULT: default, **users}, half_life)


def _rules(data: object, user: str, default: UserRules, capacity: Size) -> UserRules:
    where = f"users.{user}."
    table = table_of(data, where, ("weight", "max"))
    weight = value_of(where + "weight", parse_amount, table.get("weight", default.weight))
    if weight < 0.001:
        raise BadInput(f"{where}weight: it must be 0.001 or more")
    parsers = {
        **dict.fromkeys(capacity.resources, parse_count),
        **dict.fromkeys(("cpus", "gpus"), lambda value: round(parse_amount(value) * WHOLE)),
        "memory": parse_size,
        "time": _SPAN.parse,
    }
    maxima = table_of(table.get("max", {}), where + "max.", tuple(parsers))
    most = {key: value_of(f"{where}max.{key}", parsers[key], maxima[key]) for key in maxima}
    most_time = most.pop("time", default.most_time)
    return UserRules(weight, {**default.most, **most}, most_time)


def _nvidia_devices() -> tuple[int, ...]:
    """The driver lists its cards, so the arbiter need run no nvidia-smi."""
    try:
        return tuple(range(len(os.listdir("/proc/driver/nvidia/gpus"))))
    except OSError:  # there is no driver
        return ()
