"""The pool as every user sees it, for `obit pool status`, `top` and `web`."""

from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from obit.decide.schedule import WHOLE
from obit.decide.share import amounts_of
from obit.model.fold import timestamp
from obit.model.moments import format_moment
from obit.model.record import Record
from obit.model.text import printable
from obit.model.units import format_size
from obit.pool.protocol import Lease, Size, Status

_TIMES = ("since", "until", "start", "end")
_INTERNAL = ("op", "v", "span", "uid")


def sections(status: Status, now: float) -> dict[str, list[str]]:
    """Lines that are safe to print, by heading."""
    leases = sorted(status.leases, key=lambda lease: (lease.devices or (1 << 30,), lease.since))
    weights = sum(user.weight for user in status.users)
    return {
        "": [f"held: {_held(status)}"],
        "Running": _aligned([_lease(lease, now) for lease in leases]),
        "Waiting": _aligned(
            [
                (
                    one.user,
                    one.id,
                    one.name + f" and {one.count - 1} more" * (one.count > 1),
                    _size(one.size),
                    one.why,
                )
                for one in status.waiting
            ]
        ),
        "Reserved": _aligned(
            [
                (
                    r.user,
                    r.id,
                    _size(r.size),
                    f"{format_moment(r.start, now)} to {format_moment(r.end, now)}",
                )
                for r in status.reservations
            ]
        ),
        "Outside the pool": _aligned([(use.user, f"GPU {use.gpu}") for use in status.outside]),
        "Recent share": _aligned(
            [
                (
                    one.user,
                    f"{one.recent:.1%} of the machine",
                    f"weight {one.weight:g} of {weights:g}",
                )
                for one in status.users
            ]
        ),
    }


def as_data(value: object) -> object:
    """A Status as JSON, in the units and spellings of `obit ls --json`."""
    if isinstance(value, Size):
        amounts = vars(value.in_full().only("cpus", "memory", "gpus", "resources"))
        return amounts | {"cpus": value.cpus / WHOLE, "gpus": value.gpus / WHOLE}
    if isinstance(value, Record):
        fields = {k: v for k, v in vars(value.in_full()).items() if k not in _INTERNAL}
        return {k: timestamp(v) if k in _TIMES else as_data(v) for k, v in fields.items()}
    return list(map(as_data, value)) if isinstance(value, tuple) else value


def _held(status: Status) -> str:
    held: Counter[str] = Counter()
    for lease in status.leases:
        held.update(amounts_of(lease.size.need))
    total = amounts_of(status.capacity.need)
    return ", ".join(
        f"{_number(name, held[name])} of {_amount(name, most)}"
        for name, most in total.items()
        if most
    )


def _lease(lease: Lease, now: float) -> tuple[str, ...]:
    until = f"until {format_moment(lease.until, now)}" if lease.until else "no time limit"
    remarks = {
        "stopping": lease.leaving,
        "preemptible": lease.preemptible,
        f"its queue, {lease.queue}, is away": lease.away,
    }
    gpus = f"GPU {','.join(map(str, lease.devices))}" if lease.devices else ""
    times = ", ".join(
        [f"since {format_moment(lease.since, now)}", until, *filter(remarks.get, remarks)]
    )
    return lease.user, lease.id, lease.name, gpus, _size(lease.size), times


def _size(size: Size) -> str:
    return ", ".join(_amount(name, n) for name, n in amounts_of(size.need).items() if n)


def _amount(name: str, amount: int) -> str:
    unit = {"cpus": "CPU", "gpus": "GPU"}.get(name)
    if name == "memory":
        return format_size(amount)
    return f"{_number(name, amount)} {unit + 's' * (amount != WHOLE) if unit else name}"


def _number(name: str, amount: int) -> str:
    if name == "memory":
        return format_size(amount)
    return f"{amount / WHOLE:g}" if name in ("cpus", "gpus") else str(amount)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True) if w
        ).rstrip()
        for row in cells
    ]
