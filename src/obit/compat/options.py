"""Command lines as GNU getopt reads them, with options after operands too."""

from collections.abc import Sequence

from obit.formats.batch.options import Grammar


class Given(dict[str, list[str]]):
    """Each option's values, by its long name or else its letter."""

    def last(self, name: str, default: str = "") -> str:
        return self.get(name, [default])[-1]

    def items_of(self, name: str) -> list[str]:
        """Of an option that takes a list with commas, and may be repeated."""
        return [item for value in self.get(name, ()) for item in value.split(",") if item]


def parse(grammar: Grammar, words: Sequence[str]) -> tuple[Given, list[str]]:
    given, operands = Given(), list[str]()
    while words:
        options, rest = grammar.parse(words)
        for option in options:
            given.setdefault(option.name, []).append(option.value)
        if rest[:1] == ["--"]:
            return given, operands + rest[1:]
        operands += rest[:1]
        words = rest[1:]
    return given, operands
