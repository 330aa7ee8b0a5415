"""What HTCondor's commands share: their way with options, and jobs as ClassAds."""

import re
import time
from collections.abc import Iterator, Sequence
from functools import cached_property

from obit.compat.condor import left
from obit.compat.condor.notices import Notices
from obit.compat.condor.proc import (
    BY_USER,
    COMPLETED,
    HELD,
    IDLE,
    REMOVED,
    RUNNING,
    Ad,
    Facts,
    Proc,
    earlier_holds,
    exit_facts,
    hold_facts,
    starts,
)
from obit.compat.jobs import HOST, Jobs, JobView
from obit.decide.next_action import next_chosen
from obit.formats.htcondor.library import evaluate, expression
from obit.linux.login import user
from obit.model.errors import BadInput
from obit.model.reasons import State
from obit.model.stop import NextAction

ELSEWHERE = "name= pool= addr= debug"  # options for reaching a pool, of which there is one here

_ID = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})?")


def parse(grammar: str, words: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each option's full name and its values, or "" and an operand.

    An option has one dash and may be cut short, and the first in `grammar` that fits is meant.
    There, each `=` is a value, and `*` takes all up to the next option. What follows a colon in
    the option comes last among its values.
    """
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if word == "-" or not word.startswith("-"):
            yield "", [word]
            continue
        name, colon, qualifier = word.lstrip("-").partition(":")
        entry = next((e for e in grammar.split() if name and e.startswith(name.lower())), None)
        if entry is None:
            raise BadInput(f"unrecognized argument {word}; see -help")
        count = entry.count("=")
        if entry.endswith("*"):
            count = next((at for at, later in enumerate(rest) if later[:1] == "-"), len(rest))
        if count > len(rest):
            raise BadInput(f"{word} needs another argument")
        values, rest = rest[:count], rest[count:]
        yield entry.rstrip("=*"), values + [colon + qualifier] * bool(colon)


class Entry:
    """A job as HTCondor would list it."""

    def __init__(self, job: JobView) -> None:
        self.job, self.id = job, f"{job.number}.{job.index or 0}"

    @cached_property
    def status(self) -> int:
        job = self.job
        if job.state is State.STOPPING:
            chosen = next_chosen(job.report.events)
            then = chosen.then if chosen else NextAction.END
            return {NextAction.END: REMOVED, NextAction.HOLD: HELD}.get(then, RUNNING)
        if job.state.ended:
            return COMPLETED if job.row.reason in ("exited", "signalled") else REMOVED
        return {State.QUEUED: IDLE, State.HELD: HELD}.get(job.state, RUNNING)

    @cached_property
    def facts(self) -> Facts:
        job, report = self.job, self.job.report
        memory = report.usage.peak_memory
        facts: Facts = {
            "GlobalJobId": f"{HOST}#{self.id}#{job.submitted}",
            "JobStatus": self.status,
            "EnteredCurrentStatus": job.ended or job.started or job.submitted,
            "JobCurrentStartDate": job.started,
            "JobStartDate": job.started,
            "CompletionDate": job.ended if self.status == COMPLETED else 0,
            "RemoteWallClockTime": float(int(job.wall)),
            "RemoteUserCpu": report.usage.cpu or 0.0,
            "MemoryUsage": memory and -(-memory >> 20),
            "LastRemoteHost" if job.ended else "RemoteHost": job.started and f"slot1@{HOST}",
            "RemoveReason": job.row.message if self.status == REMOVED else None,
            "NumHolds": earlier_holds(report),
            **starts(report.attempt - (not job.started)),
            **exit_facts(job.exit),
        }
        if self.status == HELD:
            before = [
                reason.message for last in report.earlier_attempts for reason in last.reasons[:1]
            ]
            why = job.row.message or "".join(before[-1:]) or f"held by user {user()}"
            waiting = Notices().waiting(job.id)
            facts |= hold_facts(why, BY_USER) | (waiting.facts if waiting else {})
        return facts

    @cached_property
    def ad(self) -> Ad:
        job = self.job
        return Proc(job.spec, job.id, job.details.folder, job.submitted).ad(self.facts)

    def value(self, text: str) -> object:
        """None if it is undefined or an error."""
        expression(text)
        try:
            return evaluate(text, self.ad)
        except BadInput:
            return None


def is_id(operand: str) -> bool:
    return bool(_ID.fullmatch(operand))


def named(jobs: Jobs, operand: str, states: Sequence[State]) -> list[Entry]:
    """By `cluster`, `cluster.proc` or a user's name. One left in the queue counts as queued."""
    staying, queued = _left_in_queue(jobs), State.QUEUED in states
    if not is_id(operand):
        found = [*jobs.all(states), *(staying.values() if queued else ())]
        found.sort(key=lambda job: (job.number, job.index or 0))
        found = found if operand.partition("@")[0] == user() else []
    else:
        cluster, _, proc = operand.partition(".")
        found = jobs.find(operand)
        if not found and proc and not int(proc):  # a job that is no array is its cluster's proc 0
            found = [job for job in jobs.find(cluster) if job.index is None]
    return [Entry(job) for job in found if (queued if job.id in staying else job.state in states)]


def _left_in_queue(jobs: Jobs) -> dict[str, JobView]:
    """By id. Those whose expression is no longer true, or that have been cleaned, leave."""
    staying = {}
    for id in left.ids():
        job = next(iter(jobs.find(id)), None)
        if job and not job.state.ended:
            continue
        if job and Entry(job).value("LeaveJobInQueue"):
            staying[id] = job
        else:
            left.remove(id)
    return staying


def day_and_time(unix: float | None) -> str:
    if not unix:
        return "    ???    "
    when = time.localtime(unix)
    return f"{when.tm_mon:2}/{when.tm_mday:<2} {when.tm_hour:02}:{when.tm_min:02}"
