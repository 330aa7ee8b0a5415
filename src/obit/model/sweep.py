"""The named values of a sweep's tasks: how they are stored, shown and given to a job.

A task's values are its item: one text, with a NUL between them, in the order of the spec's
`columns`. No argument or variable can hold a NUL, so nothing needs escaping.
"""

from collections.abc import Iterable, Mapping, Sequence

from obit.model.placeholders import placeholder

BETWEEN_VALUES = "\0"
VALUE = "value:"  # begins the name of a value's placeholder


def values_of(columns: Sequence[str], item: str | None) -> dict[str, str]:
    return {} if item is None else dict(zip(columns, item.split(BETWEEN_VALUES), strict=False))


def in_words(values: Mapping[str, str]) -> str:
    """Such as "lr=0.1 seed=2"."""
    return " ".join(map("=".join, values.items()))


def variable(column: str) -> str:
    """The environment variable that has a column's value."""
    return "OBIT_VALUE_" + "".join(c if c.isalnum() else "_" for c in column).upper()


def variables(names: Iterable[str]) -> dict[str, str]:
    """The variables that tell a task of its item and its values, from their placeholders' names."""
    return {
        "OBIT_ITEM" if name == "item" else variable(name.removeprefix(VALUE)): placeholder(name)
        for name in names
        if name == "item" or name.startswith(VALUE)
    }


def matches(value: str, wanted: str) -> bool:
    """True for the same text, or for the same number, as 1e-3 and 0.001 are."""
    try:
        return value == wanted or (float(value) == float(wanted) and abs(float(value)) < 1 << 53)
    except ValueError:  # one is no number
        return False
