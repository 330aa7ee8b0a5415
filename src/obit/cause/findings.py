"""Applies the table of recognisers to a log."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise, zip_longest

from obit.cause.kinds import Sign, is_echo, sign_in
from obit.cause.log import Log, Speaker
from obit.cause.patterns import compiled
from obit.cause.recognisers import RECOGNISERS
from obit.cause.recognisers.row import Recogniser, Weight
from obit.model.cause import CauseKind

FEW = 5  # lines; a job that wrote more after an error has gone on

# Shared among the recognisers whose cues are present.
_MOST_TRIES = 1200
_MOST_FINDINGS = 200
# What a job writes when its work is over, in lower case.
_TIDYING = (
    r"[^a-z0-9]*+$|[ \t+]|.{0,40}?\b(?:clean|remov|delet|clos|shut|stop|tear|kill|terminat|abort"
    r"|exit|quit|finish|done|end|sav|upload|sync|copy|flush|releas|wandb|elapsed|real|user|sys"
    r"|warn|usage|try '|see |leaving|fail)"
)
_RETRYING = (
    r"(?i:retry|retri|try(?:ing)? again|fall(?:ing)? ?back|ignor|skipp|continuing|recover(?!able))"
)
# A full disk explains a failed build better than "build-error" does, but a missing header does not.
EXHAUSTION = (
    CauseKind.OUT_OF_MEMORY,
    CauseKind.GPU_OUT_OF_MEMORY,
    CauseKind.DISK_FULL,
    CauseKind.RESOURCE_LIMIT,
)


class Finding:
    """One error or notice in the output."""

    gap = 0  # lines of work between it and the next finding, counted to just beyond FEW
    after = 0  # and between it and the end
    retried = False  # the job said that it would try again, or do without

    def __init__(
        self, row: Recogniser, weight: Weight, fields: dict[str, str], log: Log, rows: range
    ) -> None:
        self.row, self.weight, self.fields = row, weight, fields
        self.numbers = log.numbers[rows.start : rows.stop]
        self.number, self.speaker = self.numbers[0], log.speakers[self.numbers[0]]
        self._log = log
        self.rank = int(fields["rank"]) if "rank" in fields else self.speaker.rank
        self.pid = int(fields["pid"][:9]) if "pid" in fields else None

    @property
    def lines(self) -> list[str]:
        return [line for number in self.numbers if (line := self._log.lines[number]).strip()]

    @cached_property
    def says(self) -> str:
        blank = dict.fromkeys(("error", *compiled(self.row.pattern).groupindex), "")
        return " ".join(self.row.says.format_map(blank | self.fields).split()).rstrip(":")

    @cached_property
    def sign(self) -> Sign | None:
        sign = sign_in(self.says) or sign_in(self.fields.get("inner", ""))
        is_open = self.row.kind in (CauseKind.EXCEPTION, CauseKind.ERROR)
        return sign if sign and (is_open or sign.kind in (*EXHAUSTION, self.row.kind)) else None

    @property
    def kind(self) -> CauseKind:
        return self.sign.kind if self.sign else self.row.kind

    @cached_property
    def echo(self) -> bool:
        return self.row.echo or is_echo(self.fields.get("inner", self.says))


def findings_in(log: Log) -> list[Finding]:
    """In the order in which they were written, output by output."""
    cues = {cue for row in RECOGNISERS for cue in row.cues}
    present = {cue for cue in cues if cue in log.text}
    active = [row for row in RECOGNISERS if not present.isdisjoint(row.cues)]
    claimed = bytearray(len(log.lines))  # by row
    found: list[Finding] = []
    for row in active:
        its_cues = [cue for cue in row.cues if cue in present]
        rows = _rows_with(its_cues, log, _MOST_TRIES // len(active))
        found += _ends_of(list(_matches(row, rows, log, claimed)), _MOST_FINDINGS // len(active))
    found = [f for f in found if _tells_something(f)]
    found.sort(key=lambda f: f.number)
    found = [f for f, after in zip_longest(found, found[1:]) if not (after and _heads(f, after))]
    _measure_gaps(found, log, {log.numbers[row] for row, is_so in enumerate(claimed) if is_so})
    return found


def _tells_something(finding: Finding) -> bool:
    """A shell's notice of a death needs no words of its own."""
    weight = finding.weight
    return weight is Weight.NOTICE or (weight is not Weight.NOISE and bool(finding.says))


def _heads(first: Finding, second: Finding) -> bool:
    """True of a logger's line above the trace of an exception that the program has caught."""
    is_caught = second.row.kind is CauseKind.EXCEPTION and second.weight is Weight.LAST_WORD
    return is_caught and first.row.kind is CauseKind.ERROR and second.number == first.number + 1


def _ends_of(findings: list[Finding], most: int) -> list[Finding]:
    """Of too many, the first of each wording and the last few: one may be the first failure."""
    if len(findings) <= most:
        return findings
    findings.sort(key=lambda finding: finding.number)
    first = {finding.says[:40]: finding for finding in reversed(findings)}
    half = most // 2 + 1
    distinct = sorted(first.values(), key=lambda finding: finding.number)
    return list(dict.fromkeys([*distinct[:1], *distinct[-half:], *findings[-half:]]))


def _rows_with(cues: Sequence[str], log: Log, most: int) -> list[int]:
    """The first and the last rows that have a cue."""
    text, starts = log.text, log.starts
    rows: set[int] = set()
    for cue in cues:
        low, high = 0, len(text)
        for _ in range(most // len(cues) // 2 + 1):
            if (last := text.rfind(cue, low, high)) < 0:
                break
            pair = [bisect_right(starts, at) - 1 for at in (text.find(cue, low, high), last)]
            rows.update(pair)
            low, high = starts[pair[0] + 1], starts[pair[1]]
    return sorted(rows)


def _matches(row: Recogniser, rows: list[int], log: Log, claimed: bytearray) -> Iterator[Finding]:
    for first in rows:
        if claimed[first]:
            continue
        end = log.ends[log.speakers[log.numbers[first]]]
        if match := compiled(row.pattern).match(log.text, log.starts[first], end):
            fields, end, weight = row.read(match) if row.read else _as_matched(match, row)
            span = range(first, max(bisect_left(log.starts, end), first + 1))
            claimed[span.start : span.stop] = b"\1" * len(span)
            yield Finding(row, weight, fields, log, span)


def _as_matched(match: re.Match[str], row: Recogniser) -> tuple[dict[str, str], int, Weight]:
    return {name: text for name, text in match.groupdict().items() if text}, match.end(), row.weight


def _measure_gaps(findings: list[Finding], log: Log, claimed: set[int]) -> None:
    """What follows a labelled line is what that speaker wrote, and any other, what anyone did."""
    by_speaker: dict[Speaker, list[Finding]] = {}
    for finding in findings:
        by_speaker.setdefault(finding.speaker, []).append(finding)
    is_tidying, is_retrying = compiled(_TIDYING).match, compiled(_RETRYING).search
    for speaker, own in by_speaker.items():
        numbers = log.spoken[speaker] if speaker.label else log.outputs[speaker.output]
        places = [*(bisect_left(numbers, finding.number) for finding in own), len(numbers)]
        after = 0
        for finding, (place, following) in reversed(list(zip(own, pairwise(places), strict=True))):
            between = [n for n in numbers[place + 1 : following] if n not in claimed]
            for number in between:
                finding.gap += not is_tidying(log.lines[number][:60].lower())
                if finding.gap > FEW:
                    break
            finding.after = after = after + finding.gap
            near = (*numbers[max(place - 1, 0) : place], *between[:2])
            finding.retried = any(is_retrying(log.lines[n][:200]) for n in near if n not in claimed)
