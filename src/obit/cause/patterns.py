"""Regular expressions, compiled when they are first used."""

import re
from functools import cache

# Before Python 3.11.5, as in Debian 12, a possessive repeat of a group goes on from wherever its
# last try failed (CPython's gh-106052). An alternative that never matches takes it back first.
_END_OF_POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?=(?:[*+?]|\{[\d,]+\})\+)")


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """`^` and `$` are the ends of a line, and `\\d` and `\\w` are ASCII."""
    return re.compile(_END_OF_POSSESSIVE_GROUP.sub("|(?!))", pattern), re.MULTILINE | re.ASCII)
