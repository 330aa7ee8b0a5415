"""Frozen, keyword-only data that checks its fields, and is its own JSON form.

Specs, reports, events and messages are Records. They are not dataclasses for two reasons. A Record
knows which fields it was given, which is what lets a command line override a file. And a keeper
defines about a hundred of them, which as dataclasses would take a tenth of a second at each start.
"""

from collections.abc import Mapping
from types import GenericAlias, NoneType
from typing import Any, ClassVar, Self, dataclass_transform, get_type_hints

from obit.model.errors import BadField, BadInput, nearest
from obit.model.fields import Field, Origin, field_of

Data = Mapping[str, object]  # a JSON object that has yet to be decoded

_OWN_KIND = tuple[Self, ...]  # type: ignore[misc]
_NOT_FIELDS = ("_constants", "tag_key", "_family")  # the class variables below


class _Layout(dict[str, Field]):
    """A class's fields, by name. Each is worked out when it is first given a value."""

    def __init__(self, cls: type) -> None:
        self._cls, self.name = cls, cls.__name__
        hints: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            hints |= getattr(base, "__annotations__", {})
        if str in map(type, hints.values()):  # resolving them is slow, and seldom needed
            hints = get_type_hints(cls, include_extras=True)
        self.hints = {name: hint for name, hint in hints.items() if name not in _NOT_FIELDS}
        self.names = tuple(self.hints)
        self.required = {name for name in self.hints if not hasattr(cls, name)}

    def __missing__(self, name: str) -> Field:
        """Raises KeyError if the class has no such field."""
        hint = self.hints[name]
        hint = GenericAlias(tuple, (self._cls, ...)) if hint == _OWN_KIND else hint
        field = self[name] = field_of(hint)
        return field

    def check(self, values: dict[str, Any], origin: Origin, keeps_unknown: bool) -> None:
        """Converts `values` in place. Raises BadField."""
        for name, value in values.items():
            if name not in self.hints:
                if not keeps_unknown:
                    hint = nearest(name, self.names)
                    raise BadField(f"{self.name} has no field {name!r:.60}{hint}")
            elif type(value) not in (field := self[name]).plain:
                try:
                    values[name] = field.convert(value, origin)
                except BadInput as error:
                    raise BadField.within(name, error) from None

    def incomplete(self, values: Data) -> BadField:
        return BadField(f"{self.name} needs the field {min(self.required - values.keys())!r}")

    def mend(self, values: Data) -> dict[str, object]:
        """Stored data in which a null stands for a default, or a missing key for a null."""
        nullable = {name for name in self.names if NoneType in self[name].plain}
        kept = {k: v for k, v in values.items() if v is not None or k in nullable}
        return dict.fromkeys(self.required & nullable) | kept


class _Layouts(dict[type, _Layout]):
    def __missing__(self, cls: type) -> _Layout:
        layout = self[cls] = _Layout(cls)
        return layout


_LAYOUTS = _Layouts()
_CODE, _STORED = Origin.CODE, Origin.STORED
_new, _set = object.__new__, object.__setattr__


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record:
    """Fields are annotations, and defaults are class attributes, which must never be mutated.

    A misspelt, missing or ill-typed field raises BadField. An instance holds only the fields that
    it was given, so "not said" differs from "said to be the default".
    """

    _constants: ClassVar[Data] = {}  # what every instance holds besides its fields

    def __init__(self, **fields: Any) -> None:
        layout = _LAYOUTS[type(self)]
        if fields:
            layout.check(fields, _CODE, False)
        if layout.required and not fields.keys() >= layout.required:
            raise layout.incomplete(fields)
        _set(self, "__dict__", {**self._constants, **fields} if self._constants else fields)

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
        return _LAYOUTS[cls].names

    def given(self, name: str) -> bool:
        """Whether the field was set, rather than left at its default."""
        return name in self.__dict__

    def replace(self, **changes: Any) -> Self:
        _LAYOUTS[type(self)].check(changes, _CODE, False)
        return self._holding(self.__dict__ | changes)

    def over(self, defaults: Self) -> Self:
        """This record, with the fields that it was not given taken from `defaults`."""
        return defaults._holding(defaults.__dict__ | self.__dict__)

    def in_full(self) -> Self:
        """This record with every field given, so that its JSON form has every key."""
        return self._holding({n: getattr(self, n) for n in self.field_names()} | self.__dict__)

    def only(self, *names: str) -> Self:
        """This record, as if it had been given no fields but these."""
        return self._holding({k: v for k, v in self.__dict__.items() if k in names})

    @classmethod
    def _holding(cls, values: dict[str, object]) -> Self:
        record = _new(cls)
        _set(record, "__dict__", values)
        return record

    @classmethod
    def from_data(cls, data: Data) -> Self:
        """From JSON that obit wrote. Keys and words of a later release are kept as they are."""
        try:
            return cls.decode_fields(data, _STORED)
        except RecursionError:
            raise BadField("it is nested too deeply") from None

    @classmethod
    def from_request(cls, data: Data) -> Self:
        """From a client's JSON, in which an unknown key or word is a mistake."""
        return cls.decode_fields(data, Origin.REQUEST)

    @classmethod
    def decode_fields(cls, data: Data, origin: Origin) -> Self:
        return cls._decoded(data, origin, keeps_unknown=origin is _STORED)

    @classmethod
    def _decoded(cls, data: Data, origin: Origin, keeps_unknown: bool) -> Self:
        layout, values = _LAYOUTS[cls], dict(data)
        try:
            layout.check(values, origin, keeps_unknown)
            if not values.keys() >= layout.required:
                raise layout.incomplete(values)
        except BadField:
            if origin is not _STORED or (mended := layout.mend(data)) == data:
                raise
            return cls._decoded(mended, origin, keeps_unknown)
        return cls._holding(values)


def prepare_all(base: type[Record] = Record) -> None:
    """Work out the fields of every Record now, in a process whose forks would each have to."""
    for cls in base.__subclasses__():
        for name in cls.field_names():
            _LAYOUTS[cls][name]
        prepare_all(cls)


class Tagged(Record):
    """One of a family of Records that share a stream, and are told apart by one key.

        class Event(Tagged, key="event"): ...
        class Note(Event, tag="note"): ...

    `Event.from_data` gives a Note for `{"event": "note"}`, and a bare Event for a tag that it does
    not know. Unknown keys are kept, since either end of a stream may be the newer.
    """

    tag_key: ClassVar[str]
    _family: ClassVar[dict[object, Any]]

    def __init_subclass__(cls, key: str = "", tag: str = "") -> None:
        super().__init_subclass__()
        if key:
            cls.tag_key, cls._family = key, {}
        if tag:
            cls._constants, cls._family[tag] = {cls.tag_key: tag}, cls

    @property
    def tag(self) -> str:
        return str(self.__dict__.get(self.tag_key))

    @classmethod
    def decode_fields(cls, data: Data, origin: Origin) -> Self:
        tag = data.get(cls.tag_key)
        member: type[Self] = cls._family.get(tag, cls) if isinstance(tag, str) else cls
        return member._decoded(data, origin, keeps_unknown=True)
