"""The table of a submit file's names, and the expansion of `$(name)` in their values."""

import os
import re

from obit.formats.htcondor.library import call, expression
from obit.formats.source import MAX_NESTING, at
from obit.model.errors import BadInput
from obit.model.record import Record

_LONGEST_VALUE = 1 << 20
_MOST_EXPANSIONS = 100_000  # in one value
_DOLLAR = "\ue024"  # a private-use character, for a dollar that begins no macro
# An innermost macro. `$$(...)` is filled later, from the machine.
_MACRO = re.compile(r"(?<!\$)\$([A-Za-z_]*+)\(((?>(?:[^$()]|\([^$()]*+\))*))\)")
_PLAIN = re.compile(r"([\w.+]++)(?::(.*))?", re.S)
_FUNCTION = re.compile(
    r"F[a-z]*|INT|REAL|STRING|EVAL|CHOICE|SUBSTR|BASENAME|DIRNAME|RANDOM_(CHOICE|INTEGER)"
)
_SAFE_FORMAT = re.compile(
    r"[^%]*+(%[-+ #0]{0,5}[0-9]{0,2}(\.[0-9]{1,2})?l{0,2}[diuxXofeEgGs])?[^%]*+"
)


class Entry(Record):
    name: str  # as written
    value: str
    place: str

    @property
    def attribute(self) -> str:
        """`+Name` and `MY.Name` both set the attribute `Name`."""
        return self.name[1 if self.name.startswith("+") else len("MY.") :]

    @property
    def label(self) -> str:
        return f"{self.place}: {self.name}"


def _key(name: str) -> str:
    return ("my." + name[1:] if name.startswith("+") else name).lower()


class Macros:
    """Names ignore letter case. A value is expanded when it is used, not when it is set."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.item: dict[str, str] = {}  # a queue statement's variables, which beat the entries
        self.numbers: dict[str, str] = {}  # such as $(Process), which the entries beat
        self.used: set[str] = set()
        self._budget = 0

    def set(self, name: str, value: str, place: str) -> None:
        """Define a macro. `a = $(a) more` adds to what `a` was."""
        key = _key(name)
        if "$(" in value:
            own = re.compile(rf"(?<!\$)\$\({re.escape(key)}(?::([^()]*+))?\)", re.I)
            before = self.raw(key)
            _check_length(len(value) + len(before) * len(own.findall(value)))
            value = own.sub(lambda found: before or found[1] or "", value)
        self.entries[key] = Entry(name=name, value=value, place=place)

    def raw(self, key: str) -> str:
        if key in self.item:
            return self.item[key]
        return self.entries[key].value if key in self.entries else self.numbers.get(key, "")

    def value(self, key: str) -> str:
        text = self.raw(key)
        self.used.add(key)
        if "$" not in text:
            return text
        with at(self.entries[key].label if key in self.entries else key):
            return self.expand(text)

    def expand(self, text: str) -> str:
        self._budget = _MOST_EXPANSIONS
        return self._expand(text, ()).replace(_DOLLAR, "$").strip()

    def _expand(self, text: str, within: tuple[str, ...]) -> str:
        length = len(text)

        def replace(found: re.Match[str]) -> str:
            nonlocal length
            self._budget -= 1
            if self._budget < 0:
                raise BadInput("its macros multiply without end")
            value = self._macro(found, within)
            _check_length(length := length + len(value))
            return value

        for _ in range(MAX_NESTING):  # once for each level of `$(a$(b))`
            text, count = _MACRO.subn(replace, text)
            if not count or "$" not in text:
                return text
        raise BadInput(f"macros are nested more than {MAX_NESTING} deep")

    def _named(self, name: str, within: tuple[str, ...]) -> str:
        key = _key(name)
        if key in within:
            raise BadInput(f"macros name each other in a cycle: {' -> '.join([*within, key])}")
        if len(within) > MAX_NESTING:
            raise BadInput(f"macros are nested more than {MAX_NESTING} deep")
        self.used.add(key)
        return _DOLLAR if key == "dollar" else self._expand(self.raw(key), (*within, key))

    def _macro(self, found: re.Match[str], within: tuple[str, ...]) -> str:
        function, body = found[1], found[2]
        if function in ("", "ENV") and (plain := _PLAIN.fullmatch(body)):
            if function:
                return os.environ.get(plain[1], plain[2] or "").replace("$", _DOLLAR)
            return self._named(plain[1], within) or plain[2] or ""
        if not _FUNCTION.fullmatch(function):
            return _DOLLAR + found[0][1:]  # a shell's, as in `$(date +%s)`
        if function in ("INT", "REAL", "STRING") and not _SAFE_FORMAT.fullmatch(
            body.partition(",")[2]
        ):
            raise BadInput(f"{found[0]} has a format that cannot be used; write one like %04d")
        known = {
            name: self._named(name, within).replace("$", _DOLLAR)
            for name in re.findall(r"[A-Za-z_][\w.]*+", body)
            if any(_key(name) in table for table in (self.item, self.entries, self.numbers))
        }
        if function in ("INT", "REAL", "EVAL"):
            operand = body if function == "EVAL" else body.partition(",")[0].strip()
            expression(known.get(operand, operand))
        return call(found[0], known).replace("$", _DOLLAR)


def _check_length(length: int) -> None:
    if length > _LONGEST_VALUE:
        raise BadInput(f"its macros make it longer than the limit of {_LONGEST_VALUE} characters")
