"""Points in time, read as people write them, and written as people read them. All are local."""

from datetime import datetime, time, timedelta

from obit.model.errors import BadInput
from obit.model.units import parse_duration


def parse_moment(text: str, now: float) -> float:
    """Unix time, from `now`, `+2h`, `22:00` (the next such time) or `2027-01-31 22:00`."""
    words = text.strip().lower().removeprefix("now")
    if words.startswith("+"):
        return now + parse_duration(words[1:])
    if text.strip() and not words:
        return now
    try:
        if "-" in words[:5]:
            return datetime.fromisoformat(words.upper()).timestamp()
        if ":" not in words:
            raise ValueError
        today = datetime.fromtimestamp(now).date()
        hour, _, rest = words.partition(":")
        clock = time.fromisoformat(f"{hour:0>2}:{rest}")
        days = (datetime.combine(today + timedelta(days=ahead), clock) for ahead in (0, 1))
        return next(moment for day in days if (moment := day.timestamp()) > now)
    except (ValueError, OverflowError):
        raise BadInput(f"{text!r} is not a time; write 22:00, +2h or 2027-01-31T22:00") from None


def unix_time(value: object) -> float:
    """From a datetime, or from what `parse_moment` reads. Raises TypeError for anything else."""
    if isinstance(value, datetime):
        return value.timestamp()
    if not isinstance(value, str):
        raise TypeError
    return parse_moment(value, datetime.now().timestamp())


def format_moment(moment: float, now: float) -> str:
    """Such as "22:00" for today, and "2027-01-31 22:00" for another day."""
    then = datetime.fromtimestamp(moment)
    is_today = then.date() == datetime.fromtimestamp(now).date()
    return f"{then:%H:%M}" if is_today else f"{then:%Y-%m-%d %H:%M}"
