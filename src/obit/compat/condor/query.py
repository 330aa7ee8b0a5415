"""condor_q and condor_history."""

import json
import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from obit.compat.condor.notices import Notices
from obit.compat.condor.proc import COMPLETED, HELD, IDLE, REMOVED, RUNNING, number_in
from obit.compat.condor.words import ELSEWHERE, Entry, day_and_time, named, parse
from obit.compat.jobs import HOST, LIVE, WAITING, Jobs, clock
from obit.formats.htcondor.library import expression, packages
from obit.linux.login import user
from obit.model.errors import BadInput
from obit.model.reasons import State
from obit.model.text import printable
from obit.model.units import parse_count

Arguments = list[tuple[str, list[str]]]

_SHARED = "long limit= constraint= format== af* autoformat* attributes= json jsonl wide userlog="
_QUEUE = (
    f"{_SHARED} allusers batch nobatch hold held run idle totals global submitter= dag {ELSEWHERE}"
)
_HISTORY = f"{_SHARED} match= forwards backwards scanlimit= local {ELSEWHERE}"
_ONLY = {"hold": HELD, "held": HELD, "run": RUNNING, "idle": IDLE}
_LETTERS = " IRXCH"


def condor_q(words: list[str]) -> int:
    """condor_q [CLUSTER[.PROC] | USER]... [-constraint EXPRESSION] [-hold | -run | -idle]
             [-nobatch | -totals | -long | -json | -af[:jlhrVt,] ATTRIBUTE... | -format FORMAT NAME]

    Shows the jobs that have not ended.
    """
    arguments, jobs = list(parse(_QUEUE, words)), Jobs()
    given = dict(arguments)
    entries = _chosen(jobs, arguments, (*WAITING, *LIVE))
    for name in given.keys() & _ONLY:
        entries = [entry for entry in entries if entry.status == _ONLY[name]]
    entries = entries[: _limit(given)]
    if not _as_data(entries, arguments):
        now = time.strftime("%m/%d/%y %H:%M:%S")
        print(f"\n\n-- Schedd: {HOST} : <127.0.0.1:0> @ {now}")
        if given.keys() & {"hold", "held"}:
            print(*_holds(entries), sep="\n")
        elif "totals" not in given:
            each = given.keys() & {"nobatch", "run", "idle"}
            print(*(_procs(entries) if each else _batches(jobs, entries)), sep="\n")
        every = _totals(named(jobs, user(), (*WAITING, *LIVE)))
        print(f"\nTotal for query: {_totals(entries)}\nTotal for {user()}: {every}")
        print(f"Total for all users: {every}\n")
    return 0


def _totals(entries: list[Entry]) -> str:
    count = Counter(entry.status for entry in entries)
    return (
        f"{len(entries)} jobs; {count[COMPLETED]} completed, {count[REMOVED]} removed,"
        f" {count[IDLE]} idle, {count[RUNNING]} running, {count[HELD]} held, 0 suspended"
    )


def condor_history(words: list[str]) -> int:
    """condor_history [CLUSTER[.PROC] | USER]... [-constraint EXPRESSION] [-limit N] [-forwards]
                   [-long | -json | -af[:jlhrVt,] ATTRIBUTE... | -format FORMAT NAME]

    Shows the jobs that have ended, the latest first.
    """
    arguments = list(parse(_HISTORY, words))
    given = dict(arguments)
    entries = _chosen(Jobs(), arguments, [state for state in State if state.ended])
    entries.sort(key=lambda entry: entry.job.ended or 0)
    entries = entries[:: 1 if "forwards" in given else -1][: _limit(given)]
    if not _as_data(entries, arguments):
        print(" ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD")
        for entry in entries:
            ended = day_and_time(number_in(entry.facts, "CompletionDate"))
            status = f"{_LETTERS[entry.status]:2} {ended}"
            print(f"{_opening(entry)} {_run_time(entry)} {status} {_command(entry, whole=True)}")
    return 0


def _chosen(jobs: Jobs, arguments: Arguments, states: Sequence[State]) -> list[Entry]:
    Notices().process_all()
    operands = [values[0] for name, values in arguments if name in ("", "submitter")]
    found = {e.id: e for operand in operands or [user()] for e in named(jobs, operand, states)}
    constraints = [values[0] for name, values in arguments if name == "constraint"]
    for constraint in constraints:
        expression(constraint)
    logs = [os.path.abspath(values[0]) for name, values in arguments if name == "userlog"]
    return [
        entry
        for entry in found.values()
        if all(map(entry.value, constraints))
        and (not logs or os.path.normpath(str(entry.value("UserLog"))) in logs)
    ]


def _limit(given: dict[str, list[str]]) -> int | None:
    values = given.get("limit") or given.get("match")
    return parse_count(values[0]) if values else None


def _as_data(entries: list[Entry], arguments: Arguments) -> bool:
    """Print them in a form that is for programs, if one was asked for."""
    given = dict(arguments)
    wanted = re.findall(r"\w+", "".join(given.get("attributes", ())).lower())
    formats = [values for name, values in arguments if name == "format"]
    if formats:
        for entry in entries:
            print(
                *(_formatted(form, entry.value(name)) for form, name, *_ in formats), sep="", end=""
            )
    elif columns := given.get("af") or given.get("autoformat"):
        flags = columns.pop()[1:] if columns[-1].startswith(":") else ""
        for line in _automatic(entries, columns, flags):
            print(line)
    elif given.keys() & {"json", "jsonl", "long"}:
        ads = [
            {n: v for n, v in sorted(e.ad.items()) if not wanted or n.lower() in wanted}
            for e in entries
        ]
        if "json" not in given and "jsonl" not in given:
            for ad in ads:
                print(*(printable(f"{name} = {text}") for name, text in ad.items()), "", sep="\n")
        elif ads:
            data = [json.loads(_class_ad(ad).printJson()) for ad in ads]
            print(
                json.dumps(data, indent=2) if "json" in given else "\n".join(map(json.dumps, data))
            )
    else:
        return False
    return True


def _class_ad(ad: dict[str, str]) -> Any:
    return packages()[1].ClassAd({name: expression(text) for name, text in ad.items()})


def _text(value: object, quoted: bool = False) -> str:
    if isinstance(value, str):
        return str(packages()[1].quote(value)) if quoted else printable(value)
    return "undefined" if value is None else str(value).lower()


def _automatic(entries: list[Entry], names: list[str], flags: str) -> Iterator[str]:
    mark = "\n" if "n" in flags else "," * ("," in flags) + ("\t" if "t" in flags else " ")
    if "h" in flags:
        yield mark.join(["ID"] * ("j" in flags) + names)
    for entry in entries:
        raw = (
            {name.lower(): printable(text) for name, text in entry.ad.items()}
            if "r" in flags
            else {}
        )
        cells = [raw.get(n.lower()) or _text(entry.value(n), "V" in flags) for n in names]
        if "l" in flags:
            cells = [f"{name} = {cell}" for name, cell in zip(names, cells, strict=True)]
        yield "\n" * ("g" in flags) + mark.join([entry.id] * ("j" in flags) + cells)


def _formatted(form: str, value: object) -> str:
    """printf's form, with one conversion at most. Nothing is printed for an undefined value."""

    def converted(found: re.Match[str]) -> str:
        size, kind = found.groups()
        if kind in "%svV":
            return "%" if kind == "%" else f"%{size}s" % _text(value, kind == "V")
        try:
            return f"%{size}{kind}" % value
        except (TypeError, ValueError):
            raise BadInput(f"{found[0]} cannot show {value!r}") from None

    form = form.replace("\\n", "\n").replace("\\t", "\t")
    return (
        "" if value is None else re.sub(r"%(-?[0-9]{0,3}(?:\.[0-9]{1,2})?)l*(.)", converted, form)
    )


def _opening(entry: Entry) -> str:
    job = entry.job
    return f"{job.number:4}.{job.index or 0:<3} {user():14.14} {day_and_time(job.submitted)}"


def _run_time(entry: Entry) -> str:
    days, rest = divmod(int(entry.job.wall), 86400)
    return f"{days:3}+{clock(rest)}"


def _command(entry: Entry, whole: bool = False) -> str:
    program = str(entry.value("Cmd"))
    return printable(f"{program if whole else os.path.basename(program)} {entry.value('Args')}")


def _procs(entries: list[Entry]) -> Iterator[str]:
    yield " ID      OWNER            SUBMITTED     RUN_TIME ST PRI SIZE CMD"
    for entry in entries:
        status = f"{_LETTERS[entry.status]:2} {entry.job.row.priority:<3}"
        yield f"{_opening(entry)} {_run_time(entry)} {status}  0.0 {_command(entry)}"


def _holds(entries: list[Entry]) -> Iterator[str]:
    yield " ID      OWNER          HELD_SINCE  HOLD_REASON"
    for entry in entries:
        since = day_and_time(number_in(entry.facts, "EnteredCurrentStatus"))
        why = printable(str(entry.facts["HoldReason"]))
        yield f"{entry.id:>6}   {user():14.14} {since} {why}"


def _batches(jobs: Jobs, entries: list[Entry]) -> Iterator[str]:
    holds = not entries or any(entry.status == HELD for entry in entries)
    statuses = (RUNNING, IDLE, HELD)[: 2 + holds]
    headings = "".join(f"{word:>7}" for word in ("DONE", "RUN", "IDLE", "HOLD")[: 3 + holds])
    yield f"{'OWNER':8} {'BATCH_NAME':14} {'SUBMITTED':>11}{headings}  TOTAL JOB_IDS"
    for cluster, found in groupby(entries, lambda entry: entry.job.number):
        group, whole = list(found), jobs.find(str(cluster))
        first, count = group[0].job, Counter(entry.status for entry in group)
        numbers = [sum(job.state.ended for job in whole), *(count[s] for s in statuses), len(whole)]
        name = first.name if first.spec.name else f"ID: {cluster}"
        ids = group[0].id + f"-{group[-1].job.index}" * (len(group) > 1)
        cells = "".join(f"{number or '_':>7}" for number in numbers)
        yield f"{user():8} {name:14} {day_and_time(first.submitted)}{cells} {ids}"
