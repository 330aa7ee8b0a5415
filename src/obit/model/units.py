"""Durations, sizes and counts: read as people write them, and written as people read them."""

from typing import Annotated

from obit.model.errors import BadInput
from obit.model.fields import Between

LONGEST = 100 * 365 * 86400
LARGEST = 1 << 62

# For the fields of Records.
Count = Annotated[int, Between(0, LARGEST)]
Bytes = Count
Amount = Annotated[float, Between(0, LARGEST)]
Seconds = Amount

_SECONDS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PREFIXES = "KMGTP"


def _number(text: str) -> float | None:
    """A plain decimal. `float` alone would take "nan", "1e9", "-1" and "1_0" too."""
    return float(text) if text.isascii() and text.replace(".", "", 1).isdigit() else None


def _split(text: str, of: str) -> tuple[str, str]:
    """The longest start of `text` that is made of the characters `of`, and the rest."""
    rest = text.lstrip(of)
    return text[: len(text) - len(rest)], rest.lstrip()


def _clock(text: str) -> float | None:
    parts = [number for part in text.split(":") if (number := _number(part)) is not None]
    if len(parts) != text.count(":") + 1:
        return None
    if len(parts) == 2:
        raise BadInput(f"{text!r} could be hours or minutes; write {text}:00 or 00:{text}")
    return parts[0] * 3600 + parts[1] * 60 + parts[2] if len(parts) == 3 else None


def _with_units(text: str) -> float | None:
    total, previous = 0.0, float("inf")
    while text:
        digits, text = _split(text, "0123456789.")
        unit, text = _split(text, "dhms")
        amount = _number(digits)
        if amount is None or _SECONDS.get(unit, previous) >= previous:
            return None
        previous = _SECONDS[unit]
        total += amount * previous
    return total


def parse_duration(value: str | float) -> float:
    """Seconds, from a number or from `90`, `1.5s`, `10m`, `2h30m` or `01:30:00`."""
    seconds: float | None
    if isinstance(value, str):
        text = value.strip().lower()
        seconds = _number(text)
        if seconds is None and text:
            seconds = _clock(text) if ":" in text else _with_units(text)
    else:
        seconds = value
    if seconds is None or not seconds >= 0:
        raise BadInput(f"{value!r} is not a duration; write 90, 1.5s, 10m, 2h30m or 01:30:00")
    if seconds > LONGEST:
        raise BadInput(f"{value!r} is longer than 100 years")
    return float(seconds)


def parse_size(value: str | float) -> int:
    """Bytes, from a number or from `512M`, `4G` or `4GiB`. Every prefix is binary."""
    size: float | None
    if isinstance(value, str):
        digits, unit = _split(value.strip().upper(), "0123456789.")
        size = _number(digits)
        if size is not None and unit not in ("", "B"):
            known = unit[0] in _PREFIXES and unit[1:] in ("", "B", "I", "IB")
            size = size * 1024 ** (_PREFIXES.index(unit[0]) + 1) if known else None
    else:
        size = value
    if size is None or not size >= 0:
        raise BadInput(f"{value!r} is not a size; write 512M, 4G or 4GiB")
    if size > LARGEST:
        raise BadInput(f"{value!r} is larger than any machine")
    return int(size)


def parse_amount(value: str | float) -> float:
    """A number that may be a fraction, such as of CPUs."""
    amount = _number(value.strip()) if isinstance(value, str) else value
    if amount is None or not 0 <= amount <= 1e9:
        raise BadInput(f"{value!r} is not an amount; write a number such as 2 or 0.5")
    return float(amount)


def parse_integer(value: str | float) -> int:
    text = str(value).strip()
    digits = text[1:] if text[:1] in ("+", "-") else text
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 18):
        raise BadInput(f"{value!r} is not a whole number")
    return int(text)


def parse_count(value: str | float) -> int:
    count = parse_integer(value)
    if count < 0:
        raise BadInput(f"{value!r} is less than zero")
    return count


def format_duration(seconds: float) -> str:
    """`0.25 s`, `45 s`, `2 min 30 s`, `3 h 5 min`: the two largest units."""
    if 0 < seconds < 0.0995:
        return f"{max(round(seconds * 1000), 1)} ms"
    if seconds < 59.95:
        return f"{round(seconds, 2 if seconds < 10 else 1):g} s"
    rest = round(seconds)
    words: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        count, rest = divmod(rest, size)
        if count or words:
            words.append(f"{count} {unit}" if count else "")
    return " ".join(words[:2]).strip()


def format_size(size: float) -> str:
    unit = "B"
    for prefix in _PREFIXES:
        if size < 1024:
            break
        size, unit = size / 1024, prefix + "iB"
    return f"{round(size, 1):g} {unit}"
