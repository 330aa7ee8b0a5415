"""Resource limits, as they pass from a submitter's shell to its job. See getrlimit(2)."""

import resource
from collections.abc import Mapping

Limits = dict[str, tuple[int, int]]  # the soft and the hard limit by name; -1 is none

# Each with the option of bash's `ulimit` that sets it, and the unit in which that counts.
_ULIMIT = {
    "AS": ("-v", 1024),
    "CORE": ("-c", 1024),
    "CPU": ("-t", 1),
    "DATA": ("-d", 1024),
    "FSIZE": ("-f", 1024),
    "MEMLOCK": ("-l", 1024),
    "MSGQUEUE": ("-q", 1),
    "NICE": ("-e", 1),
    "NOFILE": ("-n", 1),
    "NPROC": ("-u", 1),
    "RSS": ("-m", 1024),
    "RTPRIO": ("-r", 1),
    "RTTIME": ("-R", 1),
    "SIGPENDING": ("-i", 1),
    "STACK": ("-s", 1024),
}
_NUMBERS: dict[str, int] = {name: getattr(resource, "RLIMIT_" + name) for name in _ULIMIT}


def own() -> Limits:
    return {name: resource.getrlimit(number) for name, number in _NUMBERS.items()}


def _size(limit: int) -> int:
    """Python gives the kernel's unsigned numbers as signed ones, so that none at all is -1."""
    return limit % (1 << 64)


def _comparison(
    wanted: Mapping[str, tuple[int, int]],
) -> list[tuple[str, tuple[int, int], tuple[int, int]]]:
    """The name, the wanted limits and our own, wherever those two differ."""
    ours = own() if wanted else {}
    return [(name, wanted[name], has) for name, has in ours.items() if wanted.get(name, has) != has]


def changes(wanted: Mapping[str, tuple[int, int]]) -> tuple[tuple[int, tuple[int, int]], ...]:
    """What a child of ours must set to come closest to `wanted`. It cannot raise a hard limit."""
    found = []
    for name, (soft, hard), ours in _comparison(wanted):
        hard = min(hard, ours[1], key=_size)
        if (closest := (min(soft, hard, key=_size), hard)) != ours:
            found.append((_NUMBERS[name], closest))
    return tuple(found)


def raises(wanted: Mapping[str, tuple[int, int]]) -> Limits:
    """Only the soft limits that are above ours, each with our own hard limit."""
    return {
        name: (soft, ours[1])
        for name, (soft, _), ours in _comparison(wanted)
        if _size(soft) > _size(ours[0])
    }


def shortfalls(wanted: Mapping[str, tuple[int, int]]) -> list[str]:
    """Words about each soft limit that no child of ours can have."""
    words = []
    for name, (soft, _), (_, most) in _comparison(wanted):
        if _size(soft) > _size(most):
            option, unit = _ULIMIT[name]
            asked = "unlimited" if soft == resource.RLIM_INFINITY else _size(soft) // unit
            words.append(
                f"the job gets ulimit {option} {most // unit}, not {asked}, since obit itself was"
                " started with that hard limit"
            )
    return words


class Fit:
    """How close a child of ours can come to `wanted`."""

    def __init__(self, wanted: Mapping[str, tuple[int, int]]) -> None:
        self.wanted, self.changes, self.shortfalls = wanted, changes(wanted), shortfalls(wanted)
