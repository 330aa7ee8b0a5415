"""A frozen, keyword-only data class that costs nothing to define.

`dataclasses` and `typing` together take about as long to import as Python takes to start, and
`obit run` is in front of every job. For the same reason, modules on the start-up path set
`TYPE_CHECKING = False` themselves, which type checkers understand.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self, dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record:
    """Fields are annotations, and defaults are class attributes, which must never be mutated.

    An instance holds only the fields that it was given, so "not said" differs from "said to be
    the default". That is what lets a command line override a file, and a file a queue.
    """

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen; use replace()")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._values() == self._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__dict__.items())
        return f"{type(self).__name__}({fields})"

    def _values(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in self.field_names())

    @classmethod
    def field_names(cls) -> tuple[str, ...]:
        return tuple(cls.__annotations__)

    def given(self, name: str) -> bool:
        """Whether the field was set, rather than left at its default."""
        return name in self.__dict__

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.__dict__, **changes})

    def over(self, defaults: Self) -> Self:
        """This record, with the fields that it was not given taken from `defaults`."""
        return defaults.replace(**self.__dict__)
