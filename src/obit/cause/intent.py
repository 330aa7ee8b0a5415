"""Whether a job meant a process to end as it did, or got over it.

The kernel does not say who sent a signal, so that is judged by who could have sent it.
"""

from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property

from obit.cause.failures import Failure
from obit.cause.findings import Finding
from obit.cause.patterns import compiled
from obit.cause.programs import ALIASES, CRASHES, HELPERS, LIMITS, SHELLS, base_name
from obit.model.evidence import Evidence, ProcessEnd

_SCRIPT_READ = 32 << 10
_SENDS_SIGKILL = r"kill(?:all)? (?:-s |-n |-)(?:9|KILL|SIGKILL)\b(?! \$\$)"
_TESTED = r"[ \t]*+(?:if|elif|while|until|!) "
_PIPED_ON = r"(?:\\\n|[^|;\n])*+\|(?!\|)"
_GIVES_UP = r"exit|return|die|fail\b|false"
_NEVER_KILL = frozenset(("make", "gmake", "ninja", "xargs", "time", "gcc", "g++", "cc", "c++"))
_SOON = 10.0  # seconds within which a job that has lost a worker ends


class Meant(Enum):
    YES = auto()
    PERHAPS = auto()  # so it is a cause only of a job that went wrong, and for want of a better
    NO = auto()


class Intent:
    def __init__(self, evidence: Evidence, ends: Sequence[ProcessEnd]) -> None:
        self._evidence, self._ends = evidence, ends
        self._script = evidence.script[:_SCRIPT_READ]
        self._by_pid = {end.pid: end for end in ends}
        self._guarded: dict[str, bool | None] = {"": None}

    def of_signal(self, failure: Failure) -> Meant:
        signal, evidence = failure.exit.signal, self._evidence
        if signal in CRASHES or signal in LIMITS:
            return Meant.NO
        is_jobs = evidence.failed and failure.status == evidence.exit.status
        meant = self._of_sigkill(failure) if signal == "SIGKILL" else Meant.YES
        if meant is Meant.YES and (is_jobs or self._complained_of(failure)):
            return Meant.PERHAPS
        return meant

    def _complained_of(self, failure: Failure) -> bool:
        notice = failure.notice
        return notice is not None and not notice.row.by_shell and not notice.row.echo

    def _of_sigkill(self, failure: Failure) -> Meant:
        end = failure.end
        if self._complained_of(failure) or (end and end.leader):
            return Meant.NO
        if "timeout" in (failure.command, end and end.parent) or failure.command in HELPERS:
            return Meant.YES
        if end and self._followed_kin(end):
            return Meant.YES
        if self._evidence.oom_kill or (end and end.parent in _NEVER_KILL):
            return Meant.NO
        if end and end.parent in SHELLS and not end.background:
            return Meant.NO  # its shell was waiting for it
        if (end and end.parent in SHELLS) or (failure.notice and failure.notice.row.by_shell):
            unsure = Meant.NO if self._script or not end else Meant.YES
            return Meant.YES if self._sends_sigkill else unsure
        return Meant.PERHAPS

    @cached_property
    def _sends_sigkill(self) -> bool:
        return compiled(_SENDS_SIGKILL).search(self._script) is not None

    @cached_property
    def _first_failed_child(self) -> dict[int | None, ProcessEnd]:
        bad = (e for e in reversed(self._ends) if e.exit.code or e.exit.signal in CRASHES)
        return {end.ppid: end for end in bad}

    def _followed_kin(self, end: ProcessEnd) -> bool:
        """True if it was killed with its parent, or as launchers do when a sibling has failed."""
        parent, at = self._by_pid.get(end.ppid or 0), end.at or 0
        if parent and (parent.exit.signal == "SIGKILL" or (parent.at or 0) < at - 0.1):
            return True
        sibling = self._first_failed_child.get(end.ppid)
        if sibling is None or end.parent in SHELLS or sibling.command != end.command:
            return False
        return (end.born or 0) <= (sibling.at or 0) < at

    def is_shells_own(self, notice: Finding) -> bool:
        """False if the job only printed the words. bash, unlike dash, always gives a pid."""
        leaders = {end.command for end in self._ends if end.leader}
        is_bare = notice.pid is None and leaders == {"bash"}
        return not is_bare and notice.lines[0].strip() not in self._script

    def was_outlasted(self, failure: Failure) -> bool:
        """True if the job went on for long after a process had ended."""
        at = failure.end.at if failure.end else None
        last = self._ends[-1].at if self._ends else None
        return at is not None and last is not None and last - at > _SOON

    @cached_property
    def _successes(self) -> dict[tuple[str, ...], list[ProcessEnd]]:
        by_argv: dict[tuple[str, ...], list[ProcessEnd]] = {}
        for end in self._ends:
            if end.exit.code == 0 and end.argv:
                by_argv.setdefault(end.argv, []).append(end)
        return by_argv

    def was_made_good(self, failure: Failure) -> bool:
        """True if the same command was run again until it worked.

        One that worked more than once was in a loop over inputs, or was one of a pool.
        """
        end = failure.end
        successes = self._successes.get(end.argv, ()) if end else ()
        if end is None or len(successes) != 1:
            return False
        again = successes[0]
        began = (
            again.born if again.born is not None else again.at if again.ppid == end.ppid else None
        )
        # A birth is known only to a tick, and an end when it is noticed.
        is_later = began is not None and began > max((end.at or 0) - 0.05, end.born or 0)
        return is_later and (again.at or 0) > (end.at or 0) and again.rank == end.rank

    def is_guarded(self, failure: Failure) -> bool | None:
        """Whether the script allows for a command's failure. None if it is not in the script."""
        fields = failure.error.fields if failure.error else {}
        name = fields.get("name") or fields.get("script") or failure.command
        return self.allows_for(base_name(name))

    def allows_for(self, name: str) -> bool | None:
        """As `is_guarded`, by the command's name."""
        if name not in self._guarded:
            self._guarded[name] = self._guards(name)
        return self._guarded[name]

    def fails_a_pipeline(self, name: str) -> bool:
        """True if the command writes into a pipe, and the script has `pipefail`."""
        after = self._around(name)[2]
        return "pipefail" in self._script and compiled(_PIPED_ON).match(after) is not None

    def _around(self, name: str) -> tuple[str, str, str]:
        """The script, parted at the last use of a command."""
        uses = (self._script.rpartition(word) for word in (name, *ALIASES.get(name, ())))
        return max(uses, key=lambda parts: (bool(parts[1]), len(parts[0])))

    def _guards(self, name: str) -> bool | None:
        before, found, after = self._around(name)
        if not found:
            return None
        otherwise = after.partition("\n")[0].partition("||")[2]
        if otherwise:
            return compiled(_GIVES_UP).search(otherwise[:200]) is None
        return compiled(_TESTED).match(before.rpartition("\n")[2].rpartition(";")[2]) is not None
