"""A job in TORQUE's words, and the jobs that a command's operands mean."""

from collections.abc import Sequence

from obit.compat import Refusal, options
from obit.compat.jobs import HOST, Jobs, JobView, clock
from obit.formats.batch.options import Grammar
from obit.formats.pbs import obit_id
from obit.model.errors import BadInput
from obit.model.reasons import Kind
from obit.model.report import Report
from obit.model.signals import signal_number
from obit.model.status import Usage

# A command exits with the server's error number, of which a shell sees the low byte.
UNKNOWN_JOB, BAD_STATE, UNKNOWN_QUEUE, USAGE = 15001 % 256, 15018 % 256, 15020 % 256, 2

_VERDICTS = {
    Kind.LAUNCH_FAILED: -8,
    Kind.MEMORY_LIMIT: -10,
    Kind.WALL_TIME_LIMIT: -11,
    Kind.CPU_TIME_LIMIT: -12,
}
_LETTERS = {"queued": "Q", "held": "H", "running": "R", "stopping": "E"}


def parse(grammar: str, words: Sequence[str]) -> tuple[options.Given, list[str]]:
    try:
        return options.parse(Grammar(grammar, ""), words)
    except BadInput as error:
        raise Refusal(f"{error}; see --help", USAGE) from None


def job_id(number: int | str, index: int | str | None = None) -> str:
    return f"{number}.{HOST}" if index is None else f"{number}[{index}].{HOST}"


def find(jobs: Jobs, operand: str) -> list[JobView]:
    try:
        return jobs.find(obit_id(operand))
    except BadInput:
        raise Refusal(f"illegally formed job identifier: {operand}", 1) from None


def letter(job: JobView) -> str:
    """A job that waits for another is held, in TORQUE's terms."""
    waiting = {"dependency": "H", "begin": "W"}.get(job.row.obstacle or "")
    return waiting or _LETTERS.get(job.state, "C")


def exit_status(report: Report) -> int | None:
    if report.reason in _VERDICTS:
        return _VERDICTS[report.reason]
    if report.exit.signal:
        return 256 + (signal_number(report.exit.signal) or 0)
    return report.exit.code


def resources_used(usage: Usage) -> dict[str, str]:
    memory = f"{(usage.peak_memory or 0) >> 10}kb"
    times = clock(usage.cpu or 0), clock(usage.wall or 0)
    return {"cput": times[0], "mem": memory, "vmem": memory, "walltime": times[1]}
