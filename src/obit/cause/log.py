"""A job's output as clean lines, with each speaker's lines together.

A speaker is one label in one output, such as `[rank2]: ` or `train | `. Colours, timestamps and
progress bars are taken off. The work is bounded by the constants here, whatever the bytes are.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from obit.cause.patterns import compiled
from obit.model.evidence import Evidence
from obit.model.excerpt import BYTES, HEAD, TAIL, Excerpt

_MOST_OUTPUTS = 64
_MOST_LINES = 3000  # of all outputs together
_MOST_LINES_SIFTED = 30_000
_COMMON = 100  # a line that comes more often than this, but for its numbers, is noise
_LINE_START, _LINE_END = 320, 120  # characters that are kept of a longer line

_ESCAPE = r"\x1b(?:\[[0-?]{0,40}+[ -/]?[@-~]|\][^\x07\x1b\n]{0,200}+(?:\x07|\x1b\\)|\(B)"
_LEVEL = r"(?i:error|fatal|critical|warn|info|debug|e::)"
_TIME = r"(?:\d{4}[-/]\d\d[-/]\d\d[T _]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d++)?"
_ZONE = r"(?:Z|[+-]\d\d:?\d\d)?"
_PREFIX = "|".join(
    (
        r"\[rank(?P<torch>\d{1,7})\]: ?",
        r"\[default(?P<local>\d{1,7})\]:",  # torchrun --tee
        r"\[(?P<hydra>\d{1,7})\] (?!signal )",  # Julia puts a pid there when it crashes
        r"\[[^],\n]{1,60}+,(?P<open_mpi>\d{1,7})\] ?<std(?:out|err)>: ?",
        r" {0,2}(?P<srun>\d{1,6}): ",
        rf"\[{_TIME}{_ZONE}\] ?|{_TIME}{_ZONE}(?:: | - | \| | )",
        rf"(?!{_LEVEL})(?P<step>[A-Za-z][\w.-]{{0,60}}+) ++\| ",
        rf"(?P<other>\[(?!{_LEVEL})[A-Za-z][\w .-]{{0,40}}+\]|\(\w++ pid=[^)]{{1,40}}+\)):? ",
        r"[^|%]{0,60}+%\|[^|]*+\|[^]]*+\] ?",  # tqdm leaves its line open
    )
)
_RANK_LABELS = ("torch", "local", "hydra", "open_mpi", "srun")


class Speaker(NamedTuple):
    output: int
    label: str
    step: str | None
    rank: int | None


class Log:
    """A line's *number* is its place in time within its output; its *row*, its place in `text`."""

    def __init__(self, evidence: Evidence) -> None:
        self.lines: list[str] = []
        self.speakers: list[Speaker] = []  # of each line
        self.outputs: list[range] = []  # the numbers of each one's lines
        for index, (output, share) in enumerate(_shares(evidence)):
            first = len(self.lines)
            self._add(_lines_of(output, share), index, output, frozenset(evidence.steps))
            self.outputs.append(range(first, len(self.lines)))
        self.spoken: dict[Speaker, list[int]] = {}
        for number, speaker in enumerate(self.speakers):
            self.spoken.setdefault(speaker, []).append(number)
        self.numbers = [number for numbers in self.spoken.values() for number in numbers]  # by row
        rows = [self.lines[number] for number in self.numbers]
        self.text = "\n".join(rows) + "\n"
        self.starts = [0, *accumulate(len(row) + 1 for row in rows)]  # of each row in `text`
        last_rows = accumulate(map(len, self.spoken.values()))
        self.ends = {s: self.starts[row] for s, row in zip(self.spoken, last_rows, strict=True)}

    def _add(self, lines: list[str], index: int, output: Excerpt, steps: frozenset[str]) -> None:
        unlabelled = Speaker(index, "", output.step, output.rank)
        prefix = compiled(_PREFIX).match
        for line in lines:
            speaker = unlabelled
            # A terminal would show what follows the last return, but a label comes before it.
            parts = (line[:100], line.rpartition("\r")[2]) if "\r" in line else (line,)
            for text in parts:
                for _ in range(3):
                    if not (found := prefix(text)):
                        break
                    text = text[found.end() :]
                    if name := found.lastgroup:
                        speaker = _labelled(speaker, name, found[name], steps)
            if len(text) > _LINE_START + _LINE_END:
                text = f"{text[:_LINE_START]} … {text[-_LINE_END:]}"
            self.lines.append(text)
            self.speakers.append(speaker)


def _labelled(speaker: Speaker, form: str, label: str, steps: frozenset[str]) -> Speaker:
    output, labels, step, rank = speaker
    if form in _RANK_LABELS:
        rank = int(label)
    elif label in steps:
        step = label
    return Speaker(output, labels if labels == label else labels + label, step, rank)


def _shares(evidence: Evidence) -> list[tuple[Excerpt, float]]:
    """The outputs that are read, each with its share of the bounds. A suspect's count for more."""
    rank = evidence.failed_rank.rank if evidence.failed_rank else None

    def weight(output: Excerpt) -> int:
        in_step = evidence.step is None or output.step in (None, evidence.step)
        return 1 + 3 * in_step + 28 * (in_step and output.rank in (None, rank))

    outputs = [output for output in evidence.outputs if output.tail or output.head]
    outputs = sorted(outputs, key=weight, reverse=True)[:_MOST_OUTPUTS]
    total = sum(map(weight, outputs))
    return [(output, weight(output) / total) for output in outputs]


def _lines_of(output: Excerpt, share: float) -> list[str]:
    most = int(_MOST_LINES * share) + 1
    head = _thinned(output.head[-int(HEAD * share) :].encode(BYTES), most // 10 + 1, share / 10)
    tail = _thinned(output.tail[-int(TAIL * share) :].encode(BYTES), most, share)
    text = b"\n".join([*head, *tail]).replace(b"\0", b"").decode(errors="replace")
    # A script with Windows line ends makes a shell quote a return, which no terminal would show.
    text = compiled(_ESCAPE).sub("", text).replace("\r:", "^M:").replace("\r'", "^M'")
    return [line.rstrip() for line in text.split("\n")]


def _thinned(data: bytes, most: int, share: float) -> Sequence[bytes]:
    """The last lines. Where there are too many, those that repeat give way to earlier ones."""
    if not data:
        return []
    lines = data.rstrip().rsplit(b"\n", int(_MOST_LINES_SIFTED * share) + most)
    lines[0] = lines[0].rpartition(b"\n")[2]
    if len(lines) > most:
        recent = most // 10 + 1
        shapes = b"\n".join(lines[:-recent]).translate(None, b"0123456789").split(b"\n")
        counts = Counter(shapes)
        rare = [line for line, shape in zip(lines, shapes, strict=False) if counts[shape] < _COMMON]
        lines = rare + lines[-recent:]
    return lines[-most:]
