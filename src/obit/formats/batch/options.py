"""Options as getopt reads them, from a command line or from a directive."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from obit.formats.source import Topic, abridged, at
from obit.model.errors import BadInput, nearest
from obit.model.record import Record

T = TypeVar("T")

# What web pages and word processors make of "-" and "--".
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\uff0d"
_TO_HYPHEN = str.maketrans(dict.fromkeys(DASHES, "-"))


def with_hyphens(text: str) -> str:
    return text.translate(_TO_HYPHEN)


class Option(Record):
    name: str  # the long name if there is one, else the letter
    value: str = ""
    place: str  # "job.pbs: line 3", or "" on a command line
    written: str  # as messages quote it

    @property
    def label(self) -> str:
        written = abridged(self.written, 120)
        return f"{self.place}: {written}" if self.place else written

    def read(self, parse: Callable[[str], T]) -> T:
        with at(self.label):
            return parse(self.value)


class UnknownOption(BadInput):
    """On a command line. `as_getopt` is how a program that uses getopt_long says it."""

    def __init__(self, word: str, name: str, hint: str) -> None:
        super().__init__(f"there is no option {word}{hint}")
        long = name.startswith("--")
        words = f"unrecognized option '{word}'" if long else f"invalid option -- '{name[1:]}'"
        self.as_getopt = words + hint


class Grammar:
    """A command's options, as words like `t,time=`: a letter, a long name or both.

    A last `=` means that it takes a value, and `?` that it may, if joined to it. Options in
    `passed_over` are known but mean nothing here.
    """

    def __init__(self, understood: str, passed_over: str) -> None:
        self._takes: dict[str, str] = {}
        self._short: dict[str, str] = {}
        self._long: list[str] = []
        self.understood = frozenset(map(self._add, understood.split()))
        for entry in passed_over.split():
            self._add(entry)

    def _add(self, entry: str) -> str:
        spellings = entry.rstrip("=?").split(",")
        name = spellings[-1]
        self._takes[name] = entry[-1] if entry[-1] in "=?" else ""
        if len(spellings[0]) == 1:
            self._short[spellings[0]] = name
        if len(name) > 1:
            self._long.append(name)
        return name

    def parse(self, words: Sequence[str]) -> tuple[list[Option], list[str]]:
        """A command line: its options, and the words from the first operand or `--` on."""
        options: list[Option] = []
        rest = iter(words)
        for word in rest:
            if word in ("-", "--") or not word.startswith(("-", *DASHES)):
                return options, [word, *rest]
            options += self._options(word, rest, "")
            if options[-1].name not in self._takes:
                raise UnknownOption(word, options[-1].name, self.hint(options[-1]))
        return options, []

    def parse_directive(self, words: Sequence[str], place: str) -> tuple[list[Option], list[str]]:
        """A directive's options, unknown ones too, and the words that belong to none."""
        options: list[Option] = []
        strays: list[str] = []
        rest = iter(words)
        for word in rest:
            if word.startswith(("-", *DASHES)):
                options += self._options(word, rest, place) if word.strip("-" + DASHES) else ()
            elif options and (longer := self._continued(options[-1], word)):
                options[-1] = longer
            else:
                strays.append(word)
        return options, strays

    def _continued(self, option: Option, word: str) -> Option | None:
        """The option with a word that follows it, if that can be a part of it."""
        written = f"{option.written} {word}"
        # The value of a site's own option, or a list with a space after its separator.
        if option.name not in self._takes or option.value.endswith((",", ":")):
            return option.replace(value=option.value + word, written=written)
        return None if option.name in self.understood else option.replace(written=written)

    def hint(self, option: Option) -> str:
        """For an unknown option, the known one that it is most like."""
        if option.name in self._takes or not option.name.startswith("--"):
            return ""
        return nearest(option.name[:80], [f"--{name}" for name in self._long], cutoff=0.75)

    def _options(self, word: str, rest: Iterator[str], place: str) -> Iterator[Option]:
        word = self._repaired(word)
        if word.startswith("--"):
            head, equals, value = word.partition("=")
            yield self._option(
                self._long_name(head, place), word, value if equals else None, rest, place
            )
            return
        for index, letter in enumerate(word[1:], 2):
            name = self._short.get(letter)
            if name is None:
                yield Option(name=f"-{letter}", place=place, written=word)
                return
            if self._takes[name]:
                yield self._option(name, word, word[index:] or None, rest, place)
                return
            yield Option(name=name, place=place, written=f"-{letter}")

    def _repaired(self, word: str) -> str:
        """An option with its dashes put right, as in one pasted from a web page, or `-mem=4G`."""
        head = re.split(r"[=/]", word, maxsplit=1)[0]
        name = with_hyphens(head).lstrip("-")
        dashes = head[: len(head) - len(name)]
        long = len(dashes) > 1 or (name in self._long and (dashes != "-" or f"{head}=" in word))
        return ("--" + name if long else "-" + head[1:]) + word[len(head) :]

    def _long_name(self, head: str, place: str) -> str:
        """The long option that `head` names, in full or by a prefix that no other has."""
        if head[2:] in self._long:
            return head[2:]
        names = [name for name in self._long if name.startswith(head[2:])]
        if len(names) > 1:
            choices = " or ".join(f"--{name}" for name in names[:5])
            raise BadInput(f"{place}{place and ': '}{head} is ambiguous; write {choices}")
        return names[0] if names else head

    def _option(
        self, name: str, word: str, value: str | None, rest: Iterator[str], place: str
    ) -> Option:
        if value is None and self._takes.get(name) == "=":
            value = next(rest, None)
            if value is not None:
                word = f"{word} {value}"
            elif name in self.understood or not place:
                raise BadInput(f"{place}{place and ': '}{word} needs a value")
        return Option(name=name, value=value or "", place=place, written=word)


class Options:
    """The options of one submission by name, the last of each, and the warnings that they earn."""

    def __init__(self, warnings: list[str]) -> None:
        self.warnings = warnings
        self.topics: dict[str, Topic] = {}  # as in JobFile
        self.by_name: dict[str, Option] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.by_name

    def add(self, option: Option, instead_of: Sequence[str] = ()) -> None:
        for name in instead_of:
            self.by_name.pop(name, None)
        self.by_name[option.name] = option

    def text(self, name: str, default: str = "") -> str:
        return self.by_name[name].value if name in self.by_name else default

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        return self.by_name[name].read(parse) if name in self.by_name else None

    def values(self) -> dict[str, str]:
        return {name: option.value for name, option in self.by_name.items()}

    def warn(self, option: Option | str, remark: str, topic: Topic | None = None) -> None:
        option = self.by_name[option] if isinstance(option, str) else option
        self.warnings.append(f"{option.label} {remark}")
        if topic:
            self.topics[self.warnings[-1]] = topic

    def warn_of_site_queue(self, option: Option) -> None:
        remark = "names a site's queue, and is ignored unless config.toml has one of that name"
        self.warn(option, remark, Topic.SITE_QUEUE)

    def pass_over(self, option: Option | str, hint: str = "") -> None:
        self.warn(option, f"means nothing here, and is ignored{hint}", Topic.UNKNOWN_HERE)
