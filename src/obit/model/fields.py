"""Checks a value against a type annotation, and converts what JSON cannot express.

The annotations that it knows: None, bool, int, float, str, Literal, enums, Records, unions,
tuples, lists and dicts of these, `object` or `Any` for anything, and `Annotated` with `Between` or
`Parsed`. Any other class is checked by `isinstance`.
"""

from collections.abc import Callable, Mapping
from enum import Enum, StrEnum, auto
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from obit.model.errors import BadField, BadInput


class Origin(Enum):
    """Where a value comes from, which decides how strictly it is read."""

    CODE = auto()  # a constructor's argument
    REQUEST = auto()  # JSON from a client: an unknown word is refused
    STORED = auto()  # JSON from obit, perhaps from a later release: an unknown word is kept


class Word(StrEnum):
    """A word of a stored format, to which a later release may add."""

    @classmethod
    def read(cls, word: str) -> Self:
        """The member for a stored word. An unknown word is kept, and equals no listed member."""
        try:
            return cls(word)
        except ValueError:
            unknown = str.__new__(cls, word)
            unknown._name_, unknown._value_ = word, word
            return unknown


class Between:
    """For `Annotated`: the least and the most that a number may be."""

    def __init__(self, least: float, most: float) -> None:
        self.least, self.most = least, most


class Parsed:
    """For `Annotated`: text or a number passes through `parse`, which may raise BadInput."""

    def __init__(self, parse: Callable[[Any], object]) -> None:
        self.parse = parse


Convert = Callable[[Any, Origin], object]  # raises BadInput
_SEQUENCES, _MAPPINGS = (tuple, list), (dict, Mapping)  # the check for a Mapping alone is slow


class Field:
    """A value whose type is in `plain` is valid as it stands. Any other goes to `convert`."""

    __slots__ = ("convert", "plain")

    def __init__(self, convert: Convert, *plain: type) -> None:
        self.convert, self.plain = convert, frozenset(plain)

    def checked(self, value: object, origin: Origin) -> object:
        return value if type(value) in self.plain else self.convert(value, origin)


@cache
def field_of(hint: Any) -> Field:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](*parts)
    if hint in (Any, object):
        return Field(lambda value, _: value)
    if hint in _SCALARS:
        return _SCALARS[hint]
    if issubclass(kind, Enum):
        return _enum(kind)
    return _record(kind) if hasattr(kind, "decode_fields") else _instance(kind)


def _not(value: object, wanted: str) -> BadField:
    return BadField(f"{value!r:.60} is not {wanted}")


def _instance(kind: type, wanted: str = "") -> Field:
    def convert(value: object, _: Origin) -> object:
        if isinstance(value, kind):
            return value
        raise _not(value, wanted or f"a {kind.__name__}")

    return Field(convert, kind)


def _whole_number(value: object, _: Origin) -> int:
    """`4e9` is as good as `4_000_000_000`, but True is no number."""
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        return int(value)
    raise _not(value, "a whole number")


def _number(value: object, _: Origin) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    raise _not(value, "a number")


def _enum(kind: type[Enum]) -> Field:
    members = {member.value: member for member in kind}

    def convert(value: object, origin: Origin) -> object:
        if isinstance(value, str) and value in members:
            return members[value]
        if isinstance(value, str) and issubclass(kind, Word) and origin is Origin.STORED:
            return kind.read(value)
        raise _not(value, f"one of {', '.join(map(str, members))}")

    return Field(convert, kind)


def _literal(*words: object) -> Field:
    def convert(value: object, origin: Origin) -> object:
        if value in words or (isinstance(value, str) and origin is Origin.STORED):
            return value
        raise _not(value, f"one of {', '.join(map(str, words))}")

    return Field(convert)


def _record(kind: Any) -> Field:
    def convert(value: object, origin: Origin) -> object:
        if isinstance(value, kind):
            return value
        if isinstance(value, dict) and origin is not Origin.CODE:
            return kind.decode_fields(value, origin)
        raise _not(value, f"a {kind.__name__}")

    return Field(convert, kind)


def _union(*hints: Any) -> Field:
    choices = [field_of(hint) for hint in hints if hint is not NoneType]

    def convert(value: object, origin: Origin) -> object:
        for choice in choices[:-1]:
            try:
                return choice.convert(value, origin)
            except BadInput:  # it may be of the next type
                continue
        return choices[-1].convert(value, origin)

    plain = [kind for choice in choices for kind in choice.plain]
    return Field(convert, *plain, *([NoneType] if NoneType in hints else []))


def _sequence(build: Callable[[Any], object], hint: Any) -> Field:
    item = field_of(hint)

    def convert(value: object, origin: Origin) -> object:
        if not isinstance(value, _SEQUENCES):
            raise _not(value, "a tuple or a list")
        if item.plain.issuperset(map(type, value)):
            return build(value)
        return build([item.checked(entry, origin) for entry in value])

    return Field(convert)


def _tuple(*hints: Any) -> Field:
    if hints[-1] is ...:
        return _sequence(tuple, hints[0])
    items = [field_of(hint) for hint in hints]

    def convert(value: object, origin: Origin) -> object:
        if not isinstance(value, _SEQUENCES) or len(value) != len(items):
            raise _not(value, f"a tuple of {len(items)}")
        return tuple(item.checked(entry, origin) for item, entry in zip(items, value, strict=True))

    return Field(convert)


def _dict(key_hint: Any, item_hint: Any) -> Field:
    key, item = field_of(key_hint), field_of(item_hint)
    any_item = item_hint in (Any, object)

    def convert(value: object, origin: Origin) -> object:
        if not isinstance(value, _MAPPINGS):
            raise _not(value, "a dict")
        if key.plain.issuperset(map(type, value)) and (
            any_item or item.plain.issuperset(map(type, value.values()))
        ):
            return value if type(value) is dict else dict(value)
        return {key.checked(k, origin): item.checked(v, origin) for k, v in value.items()}

    return Field(convert)


def _annotated(hint: Any, rule: Between | Parsed) -> Field:
    field = field_of(hint)

    def convert(value: Any, origin: Origin) -> object:
        if isinstance(rule, Parsed):
            is_scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
            return field.checked(rule.parse(value) if is_scalar else value, origin)
        value = field.checked(value, origin)
        if not rule.least <= value <= rule.most:
            raise _not(value, f"a number from {rule.least:g} to {rule.most:g}")
        return value

    return Field(convert)


_SCALARS: dict[object, Field] = {
    bool: _instance(bool, "True or False"),
    str: _instance(str, "a string"),
    int: Field(_whole_number, int),
    float: Field(_number, float, int),
}
_CONTAINERS: dict[object, Callable[..., Field]] = {
    Annotated: _annotated,
    Literal: _literal,
    Union: _union,
    UnionType: _union,
    tuple: _tuple,
    list: lambda hint: _sequence(list, hint),
    dict: _dict,
}
