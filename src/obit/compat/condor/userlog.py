"""The job event log that `log =` names, in the text form that HTCondor's own readers parse."""

import os
import time

from obit.compat.condor.proc import Facts, Proc
from obit.model.signals import signal_number
from obit.model.status import Exit
from obit.model.text import printable

_LONGEST_LINE = 4000


class UserLog:
    """Gathers one job's events, for `write` to add all at once. Times are Unix times."""

    def __init__(self, proc: Proc) -> None:
        self._proc, self._text = proc, ""
        self._host = f"<127.0.0.1:0?alias={os.uname().nodename}>"

    def submitted(self, when: float) -> None:
        self._add(0, when, f"Job submitted from host: {self._host}")

    def executing(self, when: float) -> None:
        self._add(1, when, f"Job executing on host: {self._host}")

    def evicted(self, when: float, exit: Exit, cpu: float, reason: str) -> None:
        """Readers take a status from this event only after the words "and was requeued"."""
        status = _status(exit)
        how = "Job terminated and was requeued" if status else "CPU times"
        lines = [f"(0) {how}", *_usage("Run", cpu), *_bytes("Run")]
        self._add(
            4, when, "Job was evicted.", *lines, *status, *([_line(reason)] if status else [])
        )

    def terminated(self, when: float, exit: Exit, cpu: float) -> None:
        usage = [*_usage("Run", cpu), *_usage("Total", cpu), *_bytes("Run"), *_bytes("Total")]
        self._add(5, when, "Job terminated.", *_status(exit), *usage)

    def aborted(self, when: float, reason: str) -> None:
        self._add(9, when, "Job was aborted.", _line(reason))

    def held(self, when: float, facts: Facts) -> None:
        codes = f"Code {facts['HoldReasonCode']} Subcode {facts['HoldReasonSubCode']}"
        self._add(12, when, "Job was held.", _line(str(facts["HoldReason"])), codes)

    def released(self, when: float, reason: str) -> None:
        self._add(13, when, "Job was released.", _line(reason))

    def _add(self, code: int, when: float, title: str, *lines: str) -> None:
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))
        job = f"{self._proc.cluster:03}.{self._proc.number:03}.000"
        body = "".join(f"\t{line}\n" for line in lines)
        self._text += f"{code:03} ({job}) {stamp} {title}\n{body}...\n"

    def write(self) -> str | None:
        """Returns what went wrong. Jobs share a log, and one write keeps their events whole."""
        path, data, self._text = self._proc.log, self._text.encode(), ""
        if path is None or not data:
            return None
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o666)
            with open(fd, "wb") as file:
                file.write(data)
        except OSError as error:  # the job matters more than its log
            return f"cannot write to the event log {path}: {error.strerror}"
        return None


def _line(text: str) -> str:
    return printable(text)[:_LONGEST_LINE]


def _status(exit: Exit) -> list[str]:
    if exit.signal:
        core = "(1) Corefile in: core" if exit.core else "(0) No core file"
        return [f"(0) Abnormal termination (signal {signal_number(exit.signal)})", core]
    return [] if exit.code is None else [f"(1) Normal termination (return value {exit.code})"]


def _usage(span: str, cpu: float) -> list[str]:
    """obit keeps user and system time as one sum."""
    used = f"{int(cpu) // 86400} {time.strftime('%H:%M:%S', time.gmtime(cpu))}"
    return [
        f"\tUsr {used}, Sys 0 00:00:00  -  {span} Remote Usage",
        f"\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} Local Usage",
    ]


def _bytes(span: str) -> list[str]:
    return [f"0  -  {span} Bytes {way} By Job" for way in ("Sent", "Received")]
