"""condor_rm, condor_hold and condor_release."""

import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from obit.compat.condor import left
from obit.compat.condor.notices import Notices
from obit.compat.condor.proc import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from obit.compat.condor.words import ELSEWHERE, Entry, is_id, named, parse
from obit.compat.jobs import LIVE, WAITING, Jobs, JobView
from obit.linux.login import user
from obit.model.errors import BadInput
from obit.model.reasons import State
from obit.model.text import printable

_UNFINISHED = (*WAITING, *LIVE)


class _Verb(NamedTuple):
    command: str
    do: str
    done: str
    statuses: tuple[int, ...]  # of the jobs that it acts on
    unfit: str


def condor_rm(words: list[str]) -> int:
    """condor_rm [-reason TEXT] [-forcex] CLUSTER[.PROC]... | USER | -constraint EXPRESSION | -all

    Stops jobs, with their remove_kill_sig and their whole grace. -forcex kills them at once.
    """

    def remove(jobs: Jobs, found: list[JobView], why: str) -> None:
        for job in found:
            left.remove(job.id)
        jobs.stop([job for job in found if not job.state.ended], "end", why, grace)

    statuses = (IDLE, RUNNING, HELD, REMOVED, COMPLETED)
    verb = _Verb("condor_rm", "remove", "marked for removal", statuses, "")
    grace = 0 if "-forcex" in words else None
    return _act(verb, words, remove)


def condor_hold(words: list[str]) -> int:
    """condor_hold [-reason TEXT] CLUSTER[.PROC]... | USER | -constraint EXPRESSION | -all

    Holds jobs. One that runs is stopped, with its hold_kill_sig, and starts again when released.
    """
    verb = _Verb("condor_hold", "hold", "held", (IDLE, RUNNING), "already held or being removed")
    return _act(verb, words, lambda jobs, found, why: jobs.stop(found, "hold", why))


def condor_release(words: list[str]) -> int:
    """condor_release CLUSTER[.PROC]... | USER | -constraint EXPRESSION | -all

    Lets held jobs start.
    """

    def release(jobs: Jobs, found: list[JobView], why: str) -> None:
        for job in found:
            Notices().released_by(job.id, why)
        jobs.client.release(ids=[job.id for job in found])

    verb = _Verb("condor_release", "release", "released", (HELD,), "not held to be released")
    return _act(verb, words, release)


def _act(verb: _Verb, words: list[str], act: Callable[[Jobs, list[JobView], str], None]) -> int:
    arguments = list(parse(f"all constraint= reason= subcode= forcex {ELSEWHERE}", words))
    reason = next((values[0] for name, values in arguments if name == "reason"), None)
    why = f"{reason or 'via ' + verb.command} (by user {user()})"
    jobs, notices = Jobs(), Notices()
    notices.process_all()
    if not (groups := list(_groups(jobs, arguments))):
        raise BadInput("You did not specify any jobs")
    status = 0
    for subject, entries in groups:
        fit = [entry.job for entry in entries if entry.status in verb.statuses]
        single = subject.startswith("Job ")
        if fit:
            act(jobs, fit, why)
            print(
                printable(
                    f"{subject} {verb.done}"
                    if single
                    else f"All jobs{subject} have been {verb.done}"
                )
            )
        else:
            failure = f"Couldn't find/{verb.do} all jobs{subject}"
            unfit = f"{subject} {verb.unfit if entries else 'not found'}"
            print(printable(unfit if single else failure), file=sys.stderr)
            status = 1
    notices.process_all()
    return status


def _groups(
    jobs: Jobs, arguments: list[tuple[str, list[str]]]
) -> Iterator[tuple[str, list[Entry]]]:
    """For each argument that chooses jobs, how the answer speaks of them."""
    # Clients follow condor_rm with -forcex at once, when a real pool would still have the job.
    forced = any(name == "forcex" for name, _ in arguments)
    for name, values in arguments:
        if name == "all":
            yield "", named(jobs, user(), _UNFINISHED)
        elif name == "constraint":
            entries = named(jobs, user(), _UNFINISHED)
            yield f" matching constraint ({values[0]})", [e for e in entries if e.value(values[0])]
        elif not name:
            operand = values[0]
            subject = f"Job {operand}" if "." in operand else f" in cluster {operand}"
            removed = [State.STOPPED] * (forced and is_id(operand))
            entries = named(jobs, operand, [*_UNFINISHED, *removed])
            yield subject if is_id(operand) else f' of user "{operand}"', entries
