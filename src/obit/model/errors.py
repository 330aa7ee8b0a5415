"""The errors that obit explains in one line."""

OWN_ERROR = 125  # the status that obit then exits with


class ObitError(Exception):
    """Something that obit could not do. The message names the cause."""


class BadInput(ObitError, ValueError):
    """An option, value or file that cannot be used. Nothing was run."""


def nearest(word: str, known: "list[str] | tuple[str, ...]", cutoff: float = 0.6) -> str:
    """The end of a message about a misspelt word: "; did you mean X?", or nothing."""
    from difflib import get_close_matches

    matches = get_close_matches(word.lower(), known, n=1, cutoff=cutoff)
    return f"; did you mean {matches[0]}?" if matches else ""
