"""Joins what the kernel saw of a process, what others said of it, and its own last error."""

from collections.abc import Sequence
from functools import cached_property

from obit.cause.findings import Finding
from obit.cause.programs import CHORES, CRASHES, LAUNCHERS, SHELLS, WRAPPERS, base_name
from obit.cause.recognisers.row import Weight
from obit.cause.recognisers.shells import SIGNALS
from obit.model.evidence import ProcessEnd
from obit.model.signals import signal_name, signal_number
from obit.model.status import Exit

_MOST_OF_A_SORT = 48  # of those that exited, and of those that were killed by each signal
_UNKNOWN = Exit()


class Failure:
    """A process that may have failed. It has at least one of `end`, `notice` and `error`."""

    def __init__(
        self,
        end: ProcessEnd | None = None,
        notice: Finding | None = None,
        error: Finding | None = None,
    ) -> None:
        self.end, self.notice, self.error = end, notice, error
        self.exit = end.exit if end else _exit_in(notice) if notice else _UNKNOWN
        self.status = self.exit.status
        said = notice or error
        self.argv = end.argv if end else _argv_in(said.fields) if said else ()
        self.command = end.command if end else base_name(self.argv[0]) if self.argv else ""
        self.pid = end.pid if end else said.pid if said else None
        self.rank = end.rank if end else None
        self.step = end.step if end else None
        if said:
            self.hear(said)

    def hear(self, finding: Finding) -> None:
        if finding.weight is Weight.NOTICE:
            self.notice = finding
        else:
            self.error = finding
        self.rank = finding.rank if self.rank is None else self.rank
        self.step = self.step or finding.speaker.step

    @cached_property
    def names(self) -> frozenset[str]:
        """The names of its program and of the scripts that it may have run."""
        return frozenset((self.command, *map(base_name, self.argv[:8])))

    def may_have_said(self, finding: Finding) -> bool:
        """By who it is, however it ended."""
        if finding.pid is not None and self.pid is not None:
            return finding.pid == self.pid
        if _differ(finding.rank, self.rank) or _differ(finding.speaker.step, self.step):
            return False
        if finding.row.by_shell or not self.command:
            return not self.command or self.command in SHELLS
        if name := base_name(finding.fields.get("program", "")):
            return name[:15] == self.command or name in self.names
        if self.command.startswith(LAUNCHERS):
            return False
        runs, script = finding.row.runs, base_name(finding.fields.get("script", ""))
        is_runtime = any(
            base_name(word).startswith(runs) for word in (self.command, *self.argv[:1])
        )
        if script and self.argv:
            return script in self.names and (is_runtime or self.command == script[:15])
        if runs:
            return is_runtime
        return self.command not in CHORES and (self.command not in SHELLS or not self.exit.code)


def _differ(first: object, second: object) -> bool:
    return first is not None and second is not None and first != second


def _exit_in(notice: Finding) -> Exit:
    fields = notice.fields
    if "code" in fields:
        return Exit(code=int(fields["code"]))
    number = signal_number(SIGNALS.get(fields["signal"], fields["signal"]))
    return Exit(signal=signal_name(number), core="core" in fields) if number else _UNKNOWN


def _argv_in(fields: dict[str, str]) -> tuple[str, ...]:
    """bash quotes a command as it was written, with any variables that were set for it."""
    words = fields.get("argv", fields.get("program", "")).split()[:12]
    while words and ("=" in words[0] or words[0] in ("(", "{", "exec", "nohup")):
        del words[0]
    return tuple(word.strip("\"'") for word in words)


def failures_of(ends: Sequence[ProcessEnd], findings: Sequence[Finding]) -> list[Failure]:
    failures = [Failure(end) for end in _bad(ends)]
    for notice in findings:
        if notice.weight is Weight.NOTICE:
            _add_notice(failures, Failure(notice=notice), notice)
    failures = _without_wrappers(failures)
    dead = failures[::-1]
    good = [Failure(end) for end in [e for e in ends if e.exit.code == 0][-_MOST_OF_A_SORT:]]
    # A process dies of its last error, so the last chooses first; but a plain one beats a guess.
    errors = [finding for finding in reversed(findings) if finding.weight is not Weight.NOTICE]
    for error in sorted(errors, key=lambda finding: finding.weight is not Weight.FATAL):
        if owner := next((f for f in dead if not f.error and _died_of(f, error)), None):
            owner.hear(error)
        elif not _was_survived(error, dead, good):
            failures.append(Failure(error=error))
    return failures


def _bad(ends: Sequence[ProcessEnd]) -> list[ProcessEnd]:
    by_signal: dict[str | None, list[ProcessEnd]] = {}
    for end in ends:
        if end.exit.signal or (end.exit.code and (end.command not in CHORES or end.leader)):
            by_signal.setdefault(end.exit.signal, []).append(end)
    half = _MOST_OF_A_SORT // max(len(by_signal), 2) + 1
    kept = {id(end) for sort in by_signal.values() for end in (*sort[:half], *sort[-half:])}
    return [end for end in ends if id(end) in kept]


def _add_notice(failures: list[Failure], told: Failure, notice: Finding) -> None:
    for failure in failures:
        if failure.status != told.status or _differ(failure.pid, told.pid):
            continue
        is_same = failure.pid is not None and failure.pid == told.pid
        is_alike = failure.exit.code == told.exit.code and not _differ(failure.rank, told.rank)
        if is_same or (is_alike and not failure.notice):
            failure.hear(notice)
            return
    if told.status:
        failures.append(told)


def _without_wrappers(failures: list[Failure]) -> list[Failure]:
    """A wrapper that ended as its child did adds nothing. SIGKILL may have come to both at once."""
    children = {(f.end.ppid, f.status): f for f in failures if f.end}
    kept = []
    for failure in reversed(failures):
        child = children.get((failure.pid, failure.status)) if failure.pid else None
        if child is None or failure.command not in WRAPPERS or failure.exit.signal == "SIGKILL":
            kept.append(failure)
        elif failure.notice and not child.notice:
            child.hear(failure.notice)
    return kept[::-1]


def _died_of(failure: Failure, error: Finding) -> bool:
    statuses, is_named = error.row.statuses, "program" in error.fields or bool(error.row.runs)
    if error.weight is Weight.FATAL or error.row.by_shell:
        fits = failure.status in statuses if statuses else not failure.exit.signal
        # A script may crash on its way out, after its last error.
        fits |= failure.exit.signal in CRASHES and "script" in error.fields and not error.after
    elif failure.exit.signal:  # a program may explain itself just before it calls abort(3)
        fits = failure.exit.signal == "SIGABRT" and not error.gap
    else:
        fits = is_named or not error.after
    if not fits or (failure.notice and _comes_before(failure.notice, error)):
        return False
    return failure.may_have_said(error)


def _comes_before(first: Finding, second: Finding) -> bool:
    return first.speaker.output == second.speaker.output and first.number < second.number


def _was_survived(error: Finding, dead: list[Failure], good: list[Failure]) -> bool:
    """True if the script that printed an error is known to have ended in some other way."""
    if "script" not in error.fields:
        return False
    authors = [f for f in (*dead, *good) if f.end and f.argv and f.may_have_said(error)]
    if any(f.error and (f.error.echo or f.error.speaker != error.speaker) for f in authors):
        return False  # several ran the script, and not all were seen to end
    if error.weight is Weight.FATAL and not error.after and any(f.exit.code for f in authors):
        return any(f.error for f in authors)  # it printed the error, and chose a code of its own
    return bool(authors)
