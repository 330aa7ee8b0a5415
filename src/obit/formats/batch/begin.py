"""The time before which a job must not start, as sbatch and qsub write it. Both give Unix time."""

import re
from datetime import date, datetime, time, timedelta

from obit.model.errors import BadInput

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_NAMED = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_SLURM = re.compile(
    r"""(?: (?P<day>today|tomorrow) | (?P<iso>\d{4}-\d\d?-\d\d?)
          | (?P<month>\d\d) (?P<mark>[./]?) (?P<date>\d\d) (?: (?P=mark) (?P<year>\d\d) )? )?
        (?: [- ] | t(?=\d) )?
        (?: (?P<named>[a-z]+) | (?P<clock>\d\d?(?::\d\d){0,2}) [ ]? (?P<half>[ap]m)? )?""",
    re.VERBOSE | re.ASCII,
)


def slurm_begin(text: str, now: float) -> float:
    """Such as `now+1hour`, `16:00`, `teatime`, `tomorrow`, `01/31/27` or `2027-01-31T22:00`."""
    words = text.strip().lower()
    if found := re.fullmatch(r"now(?:([-+][0-9]{1,9}) ?([a-z]*))?", words):
        for unit, seconds in _UNITS.items():
            if f"{unit}s".startswith(found[2] or ""):
                return now + int(found[1] or 0) * seconds
    try:
        if not words or not (found := _SLURM.fullmatch(words)):
            raise ValueError
        today = date.fromtimestamp(now)
        day, clock = _day(found, today), _clock(found)
        if day is None:
            day = today + timedelta(days=datetime.combine(today, clock).timestamp() <= now)
        return datetime.combine(day, clock).timestamp()
    except (ValueError, KeyError, OverflowError):
        raise BadInput(
            f"{text!r} is not a time; write now+1hour, 16:00 or 2027-01-31T22:00"
        ) from None


def _day(found: re.Match[str], today: date) -> date | None:
    if found["day"]:
        return today + timedelta(days=found["day"] == "tomorrow")
    if found["iso"]:
        return date(*map(int, found["iso"].split("-")))
    if not found["month"]:
        return None
    month, day = int(found["month"]), int(found["date"])
    next_such = today.year + ((month, day) < (today.month, today.day))
    return date(2000 + int(found["year"]) if found["year"] else next_such, month, day)


def _clock(found: re.Match[str]) -> time:
    if found["named"]:
        return time(_NAMED[found["named"]])
    if found["clock"] and ":" not in found["clock"] and not found["half"]:
        raise ValueError
    hour, minute, second, *_ = *map(int, (found["clock"] or "0").split(":")), 0, 0
    return time(hour % 12 + 12 * (found["half"] == "pm") if found["half"] else hour, minute, second)


def pbs_begin(text: str, now: float) -> float:
    """From `[[[[CC]YY]MM]DD]hhmm[.SS]`. What is left out is that of the next such time."""
    pattern = r"(?:(?:(?:(\d\d)?(\d\d))?(\d\d))?(\d\d))?(\d\d)(\d\d)(?:\.(\d\d))?"
    if found := re.fullmatch(pattern, text.strip(), re.ASCII):
        century, year, month, day, hour, minute, second = found.groups()
        today = date.fromtimestamp(now)
        try:
            clock = time(int(hour), int(minute), int(second or 0))
            if year:
                given = date(int((century or "20") + year), int(month), int(day))
                return datetime.combine(given, clock).timestamp()
            # A job for this very minute starts now, and not tomorrow.
            for ahead in (today + timedelta(days=days) for days in range(8 * 366)):
                fits = (
                    int(month or ahead.month) == ahead.month and int(day or ahead.day) == ahead.day
                )
                if fits and (moment := datetime.combine(ahead, clock).timestamp()) > now - 60:
                    return moment
        except (ValueError, OverflowError):  # there is no such day, or no such time of day
            pass
    raise BadInput(f"{text!r} is not a time; write [[[[CC]YY]MM]DD]hhmm[.SS], as in 2200")
