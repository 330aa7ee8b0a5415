"""Regular expressions, compiled when they are first used."""

import re
from functools import cache


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """`^` and `$` are the ends of a line, and `\\d` and `\\w` are ASCII."""
    return re.compile(pattern, re.MULTILINE | re.ASCII)
