"""Puts a failure, a hang or a lack of memory into words."""

from collections.abc import Iterable, Sequence

from obit.cause.failures import Failure
from obit.cause.findings import Finding
from obit.cause.hangs import Hang
from obit.cause.kinds import MEMORY_FIX
from obit.cause.programs import CRASHES, LIMITS, SHELLS, base_name, title
from obit.model.cause import (
    LONGEST_MESSAGE,
    MOST_EVIDENCE,
    Cause,
    CauseKind,
)
from obit.model.evidence import Evidence, Footprint
from obit.model.text import printable
from obit.model.units import format_size
from obit.model.waits import Wait, WaitKind

WENT_ON, THEN_HUNG = " went on and exited 0", "; the job then hung"

_DEBUG = "to see where, run it under gdb, or build it with -g -fsanitize=address"
_BY_SIGNAL = {
    "SIGSEGV": _DEBUG,
    "SIGBUS": "a mapped file may have shrunk, or /dev/shm or the disk may be full",
    "SIGILL": "it may be built for a newer CPU than this one; build it without -march=native",
    "SIGFPE": "look for an integer division by zero",
    "SIGXCPU": "raise ulimit -t",
    "SIGXFSZ": "raise ulimit -f",
    "SIGKILL": "obit did not send it; a lack of memory is the usual reason, which dmesg would show",
    "SIGPIPE": "its reader ended first, which under `set -o pipefail` fails the pipeline",
}
_UNBUFFER = "if it was only quiet, raise --idle-timeout, or try PYTHONUNBUFFERED=1 or stdbuf -oL"
_BY_WAIT = {
    WaitKind.LOCK: "have the holder release the lock first, or lock with a timeout",
    WaitKind.FULL_PIPE: "read the pipe while the writer runs (in Python, with communicate())",
    WaitKind.EMPTY_PIPE: "close the pipe's writing end in each process that has no more to write",
    WaitKind.FIFO: "start the process at the FIFO's other end, in the background",
    WaitKind.TERMINAL: "it may be asking a question: answer by an option, or add < /dev/null",
    WaitKind.SUSPENDED: "SIGCONT resumes it; reading a terminal from the background suspends it",
    WaitKind.DISK: "check the file system, above all if it is on a network",
    WaitKind.SOCKET: "check the other end, and give the call a timeout",
    WaitKind.FUTEX: "look for a deadlock among its threads or workers",
}


def one_line(text: str, room: int = LONGEST_MESSAGE) -> str:
    """Text that is safe to show. A long one loses its middle, since errors end in what matters."""
    if len(text) > 2 * room:
        text = text[:room] + text[-room:]
    text = printable(text.expandtabs(4))
    if len(text) <= room:
        return text
    ending = room // 4
    return f"{text[: room - ending - 1]}…{text[len(text) - ending :]}"


def _evidence(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(one_line, list(dict.fromkeys(lines))[:MOST_EVIDENCE]))


def _name(text: str | None) -> str | None:
    return one_line(text, 60) if text else None


def _opening(evidence: Evidence, step: str | None, rank: int | None) -> str:
    words = f"step {_name(step)}: " if step and len(evidence.steps) > 1 else ""
    return words + (f"rank {rank}: " if rank is not None else "")


def of_failure(
    failure: Failure, others: Sequence[Failure], evidence: Evidence, hung: bool
) -> Cause:
    """`others` are the failures that also counted, which the evidence mentions."""
    error, end = failure.error, failure.end
    step = failure.step or evidence.step
    closing = _place(error) + (THEN_HUNG if hung else "")
    kind, fix = _kind_and_fix(failure, evidence)
    if evidence.exit.code == 0 and evidence.stop is None and not evidence.failed:
        leaders = (e for e in evidence.ends[-8:] if e.leader and e.exit.code == 0)
        leader = next((e.command for e in leaders if len(evidence.steps) < 2), "the job")
        closing += f"; {one_line(leader, 20)}{WENT_ON}"
        fix = (
            fix
            if evidence.crashes_fail
            else "to fail the job when this happens, add --crashes fail"
        )
    words = _opening(evidence, step, failure.rank) + _what_happened(failure)
    also = [line for other in others[:3] for line in _quoted(other, 1)]
    return Cause(
        kind=kind,
        basis="kernel" if end and (failure.exit.signal or not error) else "output",
        at=end.at if end else None,
        message=one_line(words, LONGEST_MESSAGE - len(closing)) + closing,
        command=_name(failure.command),
        pid=failure.pid,
        step=step,
        rank=failure.rank,
        evidence=_evidence([*_quoted(failure, MOST_EVIDENCE - 4), *also]),
        fix=fix or None,
    )


def _what_happened(failure: Failure) -> str:
    error, notice, exit = failure.error, failure.notice, failure.exit
    who = (notice and notice.says) or title(failure.command, failure.argv)
    if error is None or exit.signal:
        if failure.command == "timeout" and exit.code:
            return "timeout ended its command: " + " ".join(failure.argv[:8] or ("timeout",))
        who = who or ("a command" if failure.rank is None else "its process")
        return f"{who} {exit.as_predicate()}" + (f": {_error_words(error)}" if error else "")
    words = _error_words(error)
    is_named = failure.command in words or error.fields.get("program", "\0") in words
    is_placed = is_named or _place(error) or failure.command in SHELLS
    return words if is_placed or not who else f"{failure.command}: {words}"


def _error_words(error: Finding) -> str:
    inner = " ".join(error.fields.get("inner", "").split())
    if not inner or inner in error.says:
        return error.says
    return f"{one_line(error.says, max(100, 170 - len(inner)))}, after {inner}"


def _place(error: Finding | None) -> str:
    fields = error.fields if error else {}
    if "file" not in fields or fields["file"] in ("-e", "bash", "sh", "zsh", "dash"):
        return ""
    line = f":{fields['line'][:9]}" if "line" in fields else ""
    return f" ({one_line(base_name(fields['file']), 40)}{line})"


def _kind_and_fix(failure: Failure, evidence: Evidence) -> tuple[CauseKind, str]:
    signal = failure.exit.signal
    if error := failure.error:
        fix = error.row.fix or (error.sign.fix if error.sign else "")
        is_plain_crash = signal is not None and error.kind is CauseKind.ERROR
        return CauseKind.CRASH if is_plain_crash else error.kind, fix
    if signal is None:
        timed_out = failure.command == "timeout"
        return (CauseKind.KILLED, "give timeout longer") if timed_out else (CauseKind.ERROR, "")
    if signal == "SIGKILL" and evidence.oom_kill:
        return CauseKind.OUT_OF_MEMORY, MEMORY_FIX
    fix = _BY_SIGNAL.get(signal, "")
    if signal in CRASHES:
        is_python = failure.command.startswith(("python", "pt_")) and fix in ("", _DEBUG)
        return CauseKind.CRASH, "to see where, set PYTHONFAULTHANDLER=1" if is_python else fix
    return CauseKind.RESOURCE_LIMIT if signal in LIMITS else CauseKind.KILLED, fix


def _quoted(failure: Failure, most: int) -> list[str]:
    """The lines around the one that has the error's words, and then how the process ended."""
    lines: list[str] = []
    if error := failure.error:
        lines, words = error.lines, error.fields.get("error", "")[:40]
        at = max((n for n, line in enumerate(lines) if words and words in line), default=0)
        lines = lines[max(at + 1 - most, 0) :][:most]
    if failure.notice:
        lines += failure.notice.lines[-2:]
    elif failure.end:
        lines.append(f"{failure.command} (pid {failure.pid}) {failure.exit.as_predicate()}")
    return lines[:1] if most == 1 else lines


def of_hang(hang: Hang, evidence: Evidence, at: float | None) -> Cause:
    root, verb = hang.root, "was" if evidence.reasons else "is"

    def sentence(wait: Wait) -> str:
        return f"{wait.command} (pid {wait.pid}) {verb} {wait.describe()}"

    words = _opening(evidence, root.step, root.rank) + sentence(root)
    if hang.is_deadlock:
        words += f", which {verb} waiting for it in turn" if hang.beyond else ", its own self"
    return Cause(
        kind=CauseKind.BLOCKED,
        basis="kernel",
        at=at,
        message=one_line(words),
        command=_name(root.command),
        pid=root.pid,
        step=root.step,
        rank=root.rank,
        evidence=_evidence(
            map(sentence, [root, *hang.beyond[:MOST_EVIDENCE], *evidence.waits[:MOST_EVIDENCE]])
        ),
        fix=_BY_WAIT.get(root.on, _UNBUFFER),
    )


def of_memory(footprints: Sequence[Footprint], evidence: Evidence, at: float | None) -> Cause:
    """Names the program whose processes held the most between them."""
    largest = sorted(footprints, key=lambda footprint: footprint.memory, reverse=True)
    totals: dict[str, int] = {}
    for footprint in largest:
        totals[footprint.command] = totals.get(footprint.command, 0) + footprint.memory
    command = max(totals, key=totals.__getitem__)
    first, *rest = (footprint for footprint in largest if footprint.command == command)
    who, held, rank = title(command, first.argv), first.memory, first.rank
    if 2 * held <= totals[command] * 1.2 and rest:  # no one of them stands out
        who, held, rank = f"{len(rest) + 1} processes of {who}", totals[command], None
    whole = format_size(sum(totals.values()))
    words = f"{who} took the memory: {format_size(held)} of the job's {whole} when last measured"
    return Cause(
        kind=CauseKind.OUT_OF_MEMORY,
        basis="kernel",
        at=at,
        message=one_line(_opening(evidence, first.step, rank) + words),
        command=_name(command),
        pid=first.pid,
        step=first.step,
        rank=rank,
        evidence=_evidence(
            f"{f.command} (pid {f.pid}) held {format_size(f.memory)}" for f in largest[:5]
        ),
        fix=MEMORY_FIX,
    )
