"""From a submit file to its jobs, one JobSpec for each."""

import os
import re
import time
from collections.abc import Iterator, Sequence

from obit.formats.foreign import refuse_dag
from obit.formats.htcondor.commands import SPELLINGS
from obit.formats.htcondor.items import Queue
from obit.formats.htcondor.job import UNKNOWN_CLUSTER, Description
from obit.formats.htcondor.library import packages
from obit.formats.htcondor.macros import Entry, Macros
from obit.formats.htcondor.statements import Statements
from obit.formats.source import JobFile, Source
from obit.model.arrays import MAX_LISTED
from obit.model.errors import BadInput, nearest
from obit.model.spec import JobSpec


def read(
    source: Source,
    *,
    before: Sequence[str] = (),
    append: Sequence[str] = (),
    queue: str | None = None,
    cluster: int | None = None,
) -> JobFile:
    """The keywords are for condor_submit's command line.

    `before` are commands read ahead of the file, and `append` ahead of each queue statement.
    `queue` is what follows that word, for a file that has no such statement. Without a `cluster`,
    $(Cluster) becomes the placeholder `array_id`.
    """
    refuse_dag(source)
    packages()
    warnings: list[str] = []
    macros = Macros()
    number = UNKNOWN_CLUSTER if cluster is None else str(cluster)
    macros.numbers = _numbers(number, 0, 0, 0)
    for name, value in _built_in(source).items():
        macros.set(name, value, "")
    statements = Statements(macros, warnings, source.run_commands)

    def command_line(lines: Sequence[str]) -> None:
        for place, _ in statements.queues(Source(name="command line", text="\n".join(lines))):
            raise BadInput(f"{place}: give a queue statement with -queue")

    # Every statement is counted before any job is made, so that too many are refused at once.
    batches: list[tuple[str, Queue, dict[str, Entry]]] = []
    total = 0
    command_line(before)
    for place, statement in _queue_statements(statements, source, queue):
        command_line(append)
        batch = statements.queue(statement, place)
        total += batch.count * len(batch.rows)
        if total > MAX_LISTED:
            raise BadInput(f"{place}: {total} jobs are more than the limit of {MAX_LISTED}")
        if not batch.count * len(batch.rows):
            warnings.append(f"{place}: this queue statement makes no job")
        batches.append((place, batch, dict(macros.entries)))
    last = macros.entries

    jobs: list[JobSpec] = []
    for place, batch, macros.entries in batches:
        description = None
        for row, step, macros.item in batch.items():
            macros.numbers = _numbers(number, len(jobs), row, step)
            description = description or Description(macros, place, warnings)
            jobs.append(description.job())
    if not jobs and source.run_commands:
        raise BadInput(f"{batches[-1][0]}: the queue statement makes no job")
    if jobs:
        warnings += _unused(macros.used, last, batches[-1][2])
    return JobFile(dialect="htcondor", jobs=jobs, warnings=list(dict.fromkeys(warnings)))


def _numbers(cluster: str, process: int, row: int, step: int) -> dict[str, str]:
    return {
        **dict.fromkeys(("cluster", "clusterid"), cluster),
        **dict.fromkeys(("process", "procid"), str(process)),
        **dict.fromkeys(("row", "itemindex"), str(row)),
        "step": str(step),
        "jobid": f"{cluster}.{process}",
    }


def _built_in(source: Source) -> dict[str, str]:
    now = time.localtime()
    return {
        "SUBMIT_FILE": source.name,
        "SUBMIT_TIME": str(int(time.mktime(now))),
        "YEAR": time.strftime("%Y", now),
        "MONTH": time.strftime("%m", now),
        "DAY": time.strftime("%d", now),
        "Node": "0",
        "OPSYS": "LINUX",
        "ARCH": os.uname().machine.upper(),
        "IsLinux": "true",
        "IsWindows": "false",
    }


def _queue_statements(
    statements: Statements, source: Source, given: str | None
) -> Iterator[tuple[str, str]]:
    found = False
    for place, statement in statements.queues(source):
        if given is not None:
            raise BadInput(f"{place}: there is a queue statement here and on the command line")
        found = True
        yield place, statement
    if given is not None:
        yield "-queue", given
    elif not found:
        raise BadInput(f"{source.name}: there is no queue statement; end the file with queue")


def _unused(used: set[str], entries: dict[str, Entry], queued: dict[str, Entry]) -> Iterator[str]:
    """Commands that nothing read, and attributes that no expression which was read names."""
    named = {
        f"my.{word.lower()}"
        for key in used & entries.keys()
        for word in re.findall(r"\w+", entries[key].value)
    }
    for key, entry in entries.items():
        if queued.get(key) is not entry:
            yield f"{entry.label} comes after the last queue statement, and is ignored"
        elif entry.place and key not in used and key not in named:
            close = nearest(key[:80], list(SPELLINGS), cutoff=0.85)
            yield f"{entry.label} means nothing here, and is ignored{close}"
