"""Python's tracebacks, and what it and pytest say without one."""

import re

from obit.cause.patterns import compiled
from obit.cause.recognisers.row import Reading, Recogniser, Weight
from obit.model.cause import CauseKind as K

_HEADER = "Traceback (most recent call last)"
_FRAME = r' *File "([^"]*+)", line (\d++)(?:, in (.*))?'
# A class's name has a capital and then a small letter, unless a module's comes before it.
_EXCEPTION = r"((?:[\w<>]++\.)++\w++|_?[A-Z]++[a-z]\w*+)(?::(?: .*)?)?$"
_USUAL_NAME = r"[\w.<>]*(?:Error|Exception|Interrupt|Exit|Group|Expired)(?::|$)"
_GUTTER = r" ++(?:\| ?|\+[-+ ].*)"  # of an exception group
_LINKS = ("The above exception was the direct cause", "During handling of the above exception")
# The traceback of a worker follows these, within the message of its parent's exception.
_WORKERS = ("Original Traceback", "-- Process ")
_LIBRARIES = ("/site-packages/", "/dist-packages/", "/lib/python", "/lib64/python", "<frozen ")
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap")  # the last is multiprocessing's
_IGNORED = ("Exception ignored", "Error in atexit", "--- Logging error")
_MOST_STRAY_LINES = 20  # that other processes may write into a traceback
_MOST_MESSAGE_LINES = 12
_PYTHONS = ("python", "pypy", "pt_", "ipython")


class _Raised:
    """One traceback of a chain."""

    def __init__(self) -> None:
        self.frames: list[tuple[str, str, str]] = []
        self.source = ""  # of the innermost frame
        self.error = ""

    def place(self) -> dict[str, str]:
        own = (f for f in reversed(self.frames) if not any(map(f[0].__contains__, _LIBRARIES)))
        file, line, _ = next(own, ("<", "", ""))
        return {} if file.startswith("<") else {"file": file, "line": line}


class _Chain:
    """Reads tracebacks, for as long as each is linked to the next."""

    def __init__(self, header: re.Match[str]) -> None:
        self._text, self._limit = header.string, header.endpos
        self._at = self.end = header.end() + 1
        # A logger may put the same words before every line.
        width = len(header["before"])
        self._margin = width if self._text.startswith('  File "', self._at + width) else 0
        self._in_group = "Exception Group" in header["before"]
        self.raised = [self._traceback()]  # the first to be raised comes first
        self.outermost = self.raised[0]
        while self.raised[-1].error and len(self.raised) < 8 and (link := self._link()):
            following = self._traceback()
            if not following.error:
                break
            if link == "inner":
                self.raised[-1] = following
            else:
                self.raised.append(following)
                self.outermost = self.outermost if self._in_group else following

    def _line(self) -> str | None:
        stop = self._text.find("\n", self._at, self._limit)
        if stop < 0:
            return None
        line, self._at = self._text[self._at + self._margin : stop], stop + 1
        if "Exception Group " + _HEADER in line:
            self._in_group = True
        gutter = compiled(_GUTTER).match(line) if self._in_group else None
        return line[gutter.end() :] if gutter else line

    def _traceback(self) -> _Raised:
        raised, strays, guess = _Raised(), 0, ("", 0)
        while strays < _MOST_STRAY_LINES and (line := self._line()) is not None:
            if line.startswith((" ", "│", "╰")):
                self.end = self._at
                if frame := compiled(_FRAME).match(line):
                    raised.frames.append((frame[1], frame[2], frame[3] or ""))
                    raised.source, guess = "", ("", 0)
                raised.source = raised.source or ("" if frame else line.strip())
            elif compiled(_USUAL_NAME).match(line):
                guess = line, self._at
                break
            elif guess[0] and (_HEADER in line or line.startswith(_LINKS)):
                break
            else:
                strays += 1
                if not guess[0] and compiled(_EXCEPTION).match(line):
                    guess = line, self._at
        if guess[0]:
            raised.error, self._at = guess
            self.end = self._at
        return raised

    def _link(self) -> str:
        """Reads the rest of a message, and says whether an "inner" or a "later" one follows."""
        raised = self.raised[-1]
        if self._in_group and "sub-exception" in raised.error:
            return "inner"
        previous = raised.error
        for _ in range(_MOST_MESSAGE_LINES):
            line = self._line()
            if line is None or (_HEADER in line and not line.startswith(_WORKERS)):
                break
            if line.startswith(_LINKS + _WORKERS):
                return "later" if line.startswith(_LINKS) else "inner"
            if previous.endswith(":") and previous in (raised.error, "Last error:") and line:
                raised.error += " " + line.strip(" =-")
            previous = line or previous
        return ""


def _read_traceback(header: re.Match[str]) -> Reading:
    chain = _Chain(header)
    first, last = chain.raised[0], chain.raised[-1]
    error = last.error
    if error == "AssertionError" and last.source:
        error += f": {last.source}"
    is_repeated = first.error.partition(": ")[2] in error and ": " in first.error
    fields = {"error": error, **(first if is_repeated else last).place()}
    if first is not last and not is_repeated and first.error != last.error:
        fields["inner"] = first.error
    file, _, function = chain.outermost.frames[0] if chain.outermost.frames else ("", "", "")
    if function == "<module>":
        fields["script"] = {"<string>": "-c", "<stdin>": ""}.get(file, file)
    start = header.start()
    before = header.string[header.string.rfind("\n", 0, max(start - 1, 0)) + 1 : header.end()]
    if not error or any(map(before.__contains__, _IGNORED)):
        weight = Weight.NOISE
    elif "Exception in thread" in before:
        weight = Weight.ERROR
    elif (function and function not in _OUTERMOST) or "ERROR" in before or "CRITICAL" in before:
        # A traceback begins at the frame that caught it, so this one was caught and printed.
        weight = Weight.LAST_WORD
    else:
        weight = Weight.FATAL
    return Reading(fields, chain.end - 1, weight)


# fmt: off
ROWS = (
    Recogniser(  # unittest
        ("=" * 70,),
        r"={70}\n(?:FAIL|ERROR): (?P<test>\S++).*+\n(?:.*+\n)??-{70}\nTraceback.*+(?:\n .*+)++"
        r"\n(?P<error>.*+)(?:\n.*+){0,400}?\nFAILED \(.*+",
        says="{test} failed: {error}", runs=_PYTHONS, statuses=(1,)),
    Recogniser(
        (_HEADER,), rf"(?P<before>.*?){re.escape(_HEADER)}.*",
        runs=_PYTHONS, statuses=(1,), read=_read_traceback),
    Recogniser(
        ('  File "',),
        r'  File "(?P<script>(?P<file>[^"<\n]*+)|<\w++>)", line (?P<line>\d++)\n(?: .*+\n){0,3}+'
        r"(?P<error>(?:Syntax|Indentation|Tab)Error: .*)",
        runs=_PYTHONS, statuses=(1,)),
    Recogniser(
        ("Fatal Python error: ",),
        r".*?(?P<error>Fatal Python error: .*)(?:(?:\n.*+){0,60}?\nCurrent thread .*+"
        r'\n  File "(?P<file>[^"<\n]*+)", line (?P<line>\d++))?',
        kind=K.CRASH, statuses=(139, 134, 135, 136, 132, 1)),
    Recogniser(
        (": No module named ", ": can't open file "),
        r"(?:\S*/)?(?P<program>python[\d.]*+): (?P<error>(?:No module named|can't open file) .*)",
        kind=K.NOT_FOUND, statuses=(1, 2)),
    Recogniser(
        ("ERROR collecting ",),
        r"_++ ERROR collecting (?P<test>\S++) .*+(?:\n.*+){0,30}?\nE   (?P<error>[A-Za-z].*)",
        says="{test}: {error}", runs=(*_PYTHONS, "pytest"), statuses=(2,)),
    # Only the first failure is named. pytest cuts its words to the width of a terminal.
    Recogniser(
        (" FAILURES =", " ERRORS ="),
        r"=++ (?:FAILURES|ERRORS) =++\n_++ (?!ERROR collecting)(?P<test>.*) _++$"
        r"(?:\n.*+){0,60}?\nE  ++(?P<error>.*)",
        says="{test} failed: {error}", runs=(*_PYTHONS, "pytest"), statuses=(1,)),
    Recogniser(
        ("FAILED ", "ERROR "),
        r"(?:FAILED|ERROR) (?P<test>[^\s:]++::\S++)(?: - (?P<error>.*))?(?:\n"
        r"(?:FAILED|ERROR) .*)*+",
        says="{test} failed: {error}", runs=(*_PYTHONS, "pytest"), statuses=(1,)),
)
# fmt: on
