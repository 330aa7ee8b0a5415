"""A submit file's statements, in order: assignments, conditions, includes and `queue`."""

import operator
import os
import re
import subprocess
from collections.abc import Iterator

from obit.formats.batch.script import split_words
from obit.formats.htcondor.commands import COMMAND_KEYS, parse_boolean
from obit.formats.htcondor.items import Queue, parse_queue
from obit.formats.htcondor.library import packages
from obit.formats.htcondor.macros import Macros
from obit.formats.source import Source, abridged, at, read_source, source_from_bytes
from obit.model.errors import BadInput

Lines = Iterator[tuple[int, str]]

_MOST_INCLUDES = 100
_ASSIGNMENT = re.compile(r"(\+?[A-Za-z_0-9][\w.]*+)\s*+(@?=)\s*+(.*)", re.S | re.A)
_CONDITION = re.compile(r"(?i)(if|elif|else|endif)\b(?!\s*+=)\s*+(.*)")
_QUEUE = re.compile(r"(?i)queue(?:\s++(.*)|#.*)?")
_KEYWORD = re.compile(r"(?i)(include|error|warning|use)\b([^:=]*+):\s*+(.*)")
# Groups are atomic, never possessive: before Python 3.11.5, `(...)*+` can match wrongly.
_BEFORE_COMMENT = re.compile(r"""((?>(?:"[^"]*+"|[^"\s]|\s++(?!#))*))\s++#""")
_VERSION = re.compile(r"(?i)version\s*+([<>=!]=|[<>])\s*+([0-9]{1,9}(?:\.[0-9]{1,9}){0,2})")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
# A `#` may be meant as text in these, unless it follows their closing quote.
_FREE_TEXT = ("arguments", "args", "environment", "env", "shell")


class Statements:
    """Sets `macros` as it goes, and stops at each `queue` statement."""

    def __init__(self, macros: Macros, warnings: list[str], run_commands: bool) -> None:
        self._macros, self._warnings, self._run_commands = macros, warnings, run_commands
        self._includes = 0

    def queues(self, source: Source) -> Iterator[tuple[str, str]]:
        """The place of each `queue` statement, and what follows the word, macros unexpanded."""
        branches: list[bool | None] = []  # True: taken; False: yet to be; None: over
        lines = enumerate(source.text.replace("\xa0", " ").split("\n"), 1)
        for number, line in _joined(lines):
            place = source.line(number)
            statement = included = None
            with at(place):
                if condition := _CONDITION.fullmatch(line):
                    self._branch(branches, condition[1].lower(), _uncommented(condition[2]))
                elif assignment := _ASSIGNMENT.fullmatch(line):
                    name, sign, value = assignment.groups()
                    value = _block(lines, value) if sign == "@=" else value
                    if all(branches):
                        self._assign(name, value, place, sign == "=")
                elif queue := _QUEUE.fullmatch(line):
                    statement = _with_items(_uncommented(" " + (queue[1] or "")).strip(), lines)
                elif all(branches):
                    included = self._keyword(line, place, source)
            if statement is not None and all(branches):
                yield place, statement
            if included:
                yield from self.queues(included)
        if branches:
            raise BadInput(f"{source.name}: an if has no endif")

    def queue(self, statement: str, place: str) -> Queue:
        head, newline, items = statement.partition("\n")
        with at(place):
            expanded = self._macros.expand(head) + newline + items
            return parse_queue(expanded, lambda name: self._text_of(name, place))

    def _assign(self, name: str, value: str, place: str, one_line: bool) -> None:
        """Set a macro. HTCondor has no comments after a value, but an evident one is taken off."""
        key, bare = name.lower(), _uncommented(value)
        if key == "queue":
            raise BadInput("queue takes no =; write queue 10")
        if one_line and bare != value:
            typed = key in COMMAND_KEYS or key.startswith(("+", "my."))
            if bare.endswith('"') or (typed and key not in _FREE_TEXT):
                value = bare
            elif key != "shell":  # which takes it for a comment itself
                remark = "as in HTCondor, a comment needs a line of its own"
                self._warnings.append(f"{place}: the # is part of the value of {name}: {remark}")
        self._macros.set(name, value, place)

    def _branch(self, branches: list[bool | None], word: str, condition: str) -> None:
        if word == "if":
            branches.append(self._holds(condition) if all(branches) else None)
        elif not branches:
            raise BadInput(f"{word} has no if before it")
        elif word == "endif":
            branches.pop()
        elif branches[-1] is False:
            branches[-1] = word == "else" or self._holds(condition)
        else:
            branches[-1] = None

    def _holds(self, condition: str) -> bool:
        text = condition.lstrip("! \t")
        negated = condition[: len(condition) - len(text)].count("!") % 2 == 1
        if defined := re.fullmatch(r"(?i)defined\b\s*+(.*)", text):
            name = defined[1] if "$" in defined[1] else f"$({defined[1]})"
            return bool(defined[1] and self._macros.expand(name)) != negated
        text = self._macros.expand(text)
        if version := _VERSION.fullmatch(text):
            asked = [int(part) for part in version[2].split(".")]
            own = [int(part) for part in packages()[0].version().split()[1].split(".")]
            return bool(_COMPARISONS[version[1]](own[: len(asked)], asked)) != negated
        return parse_boolean(text or "false") != negated

    def _keyword(self, line: str, place: str, source: Source) -> Source | None:
        """Carries out `error`, `warning` or `use`, or returns what `include` names."""
        if not (found := _KEYWORD.fullmatch(line)):
            raise BadInput(f"{abridged(line, 80)!r} is neither NAME = VALUE nor a queue statement")
        word, how, text = found[1].lower(), found[2].lower().split(), self._macros.expand(found[3])
        if word == "error":
            raise BadInput(text)
        if word != "include":
            remark = text if word == "warning" else f"{line} means nothing here, and is ignored"
            self._warnings.append(f"{place}: {abridged(remark)}")
            return None
        self._includes += 1
        if self._includes > _MOST_INCLUDES:
            raise BadInput(f"more than {_MOST_INCLUDES} includes; does a file include itself?")
        if "command" in how:
            text = text.removesuffix("|") + "|"
        elif not text.endswith("|") and not os.path.exists(text):
            beside = os.path.join(os.path.dirname(source.name), text)
            if os.path.exists(beside):
                text = beside
            elif "ifexist" in how:
                return None
        return Source(name=text, text=self._text_of(text, place))

    def _text_of(self, name: str, place: str) -> str:
        """The text of a file, or the output of a command that ends in `|`."""
        if name.endswith("|"):
            return self._output_of(name[:-1].strip(), place)
        if name == "-" and not self._run_commands:
            self._put_off("standard input is read", place)
            return ""
        if name != "-" and os.path.exists(name):
            if not os.path.isfile(name):
                raise BadInput(f"{name} is not a plain file")
            if not os.path.getsize(name):
                return ""
        return read_source(name).text

    def _put_off(self, what: str, place: str) -> None:
        remark = "only when the file is run, so the jobs that come of it are not shown"
        self._warnings.append(f"{place}: {what} {remark}")

    def _output_of(self, command: str, place: str) -> str:
        if not self._run_commands:
            self._put_off(f"the command {abridged(command, 120)!r} is run", place)
            return ""
        argv = split_words(command, comments=False) or [""]
        try:
            output = subprocess.check_output(argv, stdin=subprocess.DEVNULL)
        except OSError as error:  # no such program
            raise BadInput(f"cannot run {command!r}: {error.strerror}") from None
        except subprocess.CalledProcessError as error:  # its output may be incomplete
            raise BadInput(f"{command!r} failed with status {error.returncode}") from None
        return source_from_bytes(command, output).text if output.strip() else ""


def _joined(lines: Lines) -> Lines:
    """Statements, without comments, and with lines that end in a backslash joined to the next."""
    for number, line in lines:
        parts = [line.strip()]
        if not parts[0] or parts[0].startswith("#"):
            continue
        while parts[-1].endswith("\\"):
            following = next(lines, (0, ""))[1].strip()
            if not following.startswith("#"):
                parts[-1:] = [parts[-1][:-1], following]
        yield number, "".join(parts).strip()


def _uncommented(text: str) -> str:
    found = _BEFORE_COMMENT.match(text)
    return found[1] if found else "" if text.startswith("#") else text


def _block(lines: Lines, tag: str) -> str:
    """The lines of `name @=tag`, up to `@tag`."""
    block: list[str] = []
    for _, line in lines:
        if line.strip() == f"@{tag}":
            return "\n".join(block)
        block.append(line)
    raise BadInput(f"no line ends this value with @{tag}")


def _with_items(statement: str, lines: Lines) -> str:
    """A `queue` statement with its list of items, which may run on to a line that begins `)`."""
    if statement.count("(") <= statement.count(")"):
        return statement
    rows = [statement]
    for _, line in lines:
        if line.lstrip().startswith(")"):
            return "\n".join([*rows, ")"])
        rows.append(line)
    raise BadInput("the list of items has no closing ) on a line of its own")
