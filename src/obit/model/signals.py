"""Signal numbers and their names."""

from obit.model.errors import BadInput

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
else:
    # The same functions and numbers as `signal`, which spends a millisecond on making enums.
    import _signal as signal

_ALIASES = ("SIGIOT", "SIGCLD", "SIGPOLL")
_NUMBERS = {
    name: int(number)
    for name, number in vars(signal).items()
    if name.startswith("SIG") and not name.startswith("SIG_")
}
_NAMES = {number: name for name, number in _NUMBERS.items() if name not in _ALIASES}


def signal_name(number: int) -> str:
    if number in _NAMES:
        return _NAMES[number]
    if number > signal.SIGRTMIN:
        return f"SIGRTMIN+{number - signal.SIGRTMIN}"
    return f"SIG{number}"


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
