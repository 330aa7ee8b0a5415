"""How much of this machine this process's cgroups let it use, and which boot this is."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_CGROUPS = Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    total: int
    available: int  # without swapping


def boot_id() -> str:
    return _text(Path("/proc/sys/kernel/random/boot_id"))


def cpus() -> float:
    """A container's quota counts, but as one CPU at least, which is what a job asks by default."""
    count = float(len(os.sched_getaffinity(0)))
    for folder in _cgroups("cpu"):
        words = _text(folder / "cpu.max").split() or [
            _text(folder / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if all(word.isdigit() for word in words):  # no quota is "max", or -1 in version 1
            count = min(count, max(1.0, int(words[0]) / int(words[1])))
    return count


def memory() -> Memory:
    info = _numbers(Path("/proc/meminfo"))
    total, available = info["MemTotal:"] * 1024, info["MemAvailable:"] * 1024
    for folder in _cgroups("memory"):
        limit = _text(folder / "memory.max") or _text(folder / "memory.limit_in_bytes")
        if limit.isdigit() and int(limit) < info["MemTotal:"] * 1024:
            used = _text(folder / "memory.current") or _text(folder / "memory.usage_in_bytes")
            stat = _numbers(folder / "memory.stat")
            # The page cache counts as used, but is given back on demand.
            cache = sum(
                stat.get(f"total_{key}", stat.get(key, 0))
                for key in ("inactive_file", "active_file")
            )
            total = min(total, int(limit))
            available = min(available, int(limit) - int(used or 0) + cache)
    return Memory(total, available)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, any of which may hold a limit."""
    for line in _text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / folder for folder in (own, *own.parents))


def _numbers(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, _text(path).splitlines())}


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:  # the controller is off there, or the file is of the other cgroup version
        return ""
