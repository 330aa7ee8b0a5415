"""The errors that obit explains in one line."""

from collections.abc import Iterable

OWN_ERROR = 125  # the status that obit then exits with


class ObitError(Exception):
    """Something that obit could not do. The message names the cause."""


class BadInput(ObitError, ValueError):
    """An option, value or file that cannot be used. Nothing was run."""


class BadField(BadInput, TypeError):
    """A field of a Record that is unknown, missing or of the wrong type."""

    names_its_field = False

    @classmethod
    def within(cls, name: str, error: BadInput) -> "BadField":
        """The error, as that of the field `name`. Nested fields are named as in `chosen.ids`."""
        nested = isinstance(error, BadField) and error.names_its_field
        outer = cls(f"{name}{'.' if nested else ': '}{error}")
        outer.names_its_field = True
        return outer


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of a message about a misspelt word: "; did you mean X?", or nothing."""
    from difflib import get_close_matches  # only a mistake needs it, and every command loads this

    matches = get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)
    return f"; did you mean {matches[0]}?" if matches else ""
