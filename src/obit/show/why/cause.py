"""Words for what went wrong inside a job: its cause, and what its processes wait for."""

from collections import Counter
from collections.abc import Sequence

from obit.model.report import Report
from obit.model.waits import Wait

_BASES = {"kernel": "as the kernel saw", "output": "as the job's output says"}


def evidence(report: Report) -> list[str]:
    """The cause's kind and basis, and the lines that show it."""
    if (cause := report.cause) is None:
        return []
    return [f"{cause.kind}, {_BASES[cause.basis]}", *(f"| {line}" for line in cause.evidence)]


def waiting(waits: Sequence[Wait]) -> list[str]:
    """A line for each process of a running job. Those that wait alike share one."""
    alike = Counter((wait.command, wait.describe()) for wait in waits)
    pids = {(wait.command, wait.describe()): wait.pid for wait in waits}
    return [
        f"{command} (pid {pids[command, words]}) is {words}"
        if count == 1
        else f"{count} x {command} are {words}"
        for (command, words), count in alike.items()
    ]
