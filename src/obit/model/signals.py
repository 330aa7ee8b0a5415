"""Signal numbers and their names."""

import signal
from typing import Annotated

from obit.model.errors import BadInput
from obit.model.fields import Between

SignalNumber = Annotated[int, Between(1, signal.SIGRTMAX)]

_ALIASES = ("SIGIOT", "SIGCLD", "SIGPOLL")
_NUMBERS = {name: int(number) for name, number in signal.Signals.__members__.items()}
_NAMES = {number: name for name, number in _NUMBERS.items() if name not in _ALIASES}


def signal_name(number: int) -> str:
    if number in _NAMES:
        return _NAMES[number]
    if number > signal.SIGRTMIN:
        return f"SIGRTMIN+{number - signal.SIGRTMIN}"
    return f"SIG{number:d}"


def signal_number(name: str) -> int | None:
    """The inverse of `signal_name`, in any letter case and with or without "SIG"."""
    word = name.strip().upper().removeprefix("SIG")
    number = _NUMBERS.get("SIG" + word)
    for prefix, base, step in (
        ("", 0, 1),
        ("RTMIN+", signal.SIGRTMIN, 1),
        ("RTMAX-", signal.SIGRTMAX, -1),
    ):
        offset = word.removeprefix(prefix)
        if word.startswith(prefix) and offset.isascii() and offset.isdigit() and len(offset) < 4:
            number = base + step * int(offset)
    return number if number is not None and 0 < number <= signal.SIGRTMAX else None


def parse_signal(value: str | int) -> int:
    """Read `TERM`, `SIGTERM` or `15`."""
    number = signal_number(value if isinstance(value, str) else str(value))
    if number is None:
        raise BadInput(f"{value!r} is not a signal; write TERM, SIGTERM or 15")
    return number


def parse_stop_signal(value: str | int) -> int:
    number = parse_signal(value)
    if number in (signal.SIGSTOP, signal.SIGCONT):
        raise BadInput(f"{signal_name(number)} cannot ask a job to end")
    return number
