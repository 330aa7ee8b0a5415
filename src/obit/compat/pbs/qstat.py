"""qstat"""

import json
import time
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from xml.etree import ElementTree

from obit.compat import Refusal, complain
from obit.compat.jobs import HOST, LIVE, WAITING, Jobs, JobView, clock
from obit.compat.options import Given
from obit.compat.pbs.words import (
    UNKNOWN_JOB,
    UNKNOWN_QUEUE,
    USAGE,
    exit_status,
    find,
    job_id,
    letter,
    parse,
    resources_used,
)
from obit.linux.login import user
from obit.model.text import printable
from obit.model.version import __version__
from obit.queue.replies import Rules

Entry = tuple[str, JobView]  # a job, or the task that speaks for an array, and the id to show

_HEADINGS = "Username Queue Jobname SessID NDS TSK Memory Time S Time"
_ONLY = {"i": WAITING, "r": LIVE, "c": (*WAITING, *LIVE)}
_PRESSING = "REQHC"
_TIMES = ("ctime", "qtime", "mtime", "start_time", "comp_time")


def qstat(words: list[str]) -> int:
    """qstat [-f [-1] [-F json]] [-x] [-t] [-c] [-a|-i|-r] [-n] [-u USER] [ID... | QUEUE...]
           qstat -Q|-q|-B

    Shows jobs, and for five minutes those that have ended. -f shows every attribute. -x does so
    as XML, and knows an id however long ago its job ended. -t shows each task of an array.
    """
    given, operands = parse("a B c e E f F= G i l M n q Q r R s t u= w W= x 1 version", words)
    jobs = Jobs()
    if given.last("F", "json").lower() != "json":
        raise Refusal("the only format for -F is json", USAGE)
    if "version" in given:
        print(f"Version: obit {__version__}")
        return 0
    if given.keys() & {"Q", "q", "B"}:
        print(*_queues(jobs, "B" in given, operands), sep="\n")
        return 0
    status, found = 0, list[JobView]()
    for operand in operands or ["@"]:
        try:
            found += _chosen(jobs, operand, given)
        except Refusal as refusal:
            complain("qstat", str(refusal))
            status = refusal.status
    whole = "t" not in given and not any(op.partition("[")[2][:1].isdigit() for op in operands)
    entries = list(_entries(found, whole))
    if "F" in given:
        print(_json(entries))
    elif entries:
        print(*_display(entries, given), sep="\n")
    return status


def _chosen(jobs: Jobs, operand: str, given: Given) -> list[JobView]:
    if operand[:1].isdigit():
        found = find(jobs, operand)
        if not any(job.recent or "x" in given for job in found):
            raise Refusal(f"Unknown Job Id Error {operand}", UNKNOWN_JOB)
        return found
    states = next((states for option, states in _ONLY.items() if option in given), ())
    found = [job for job in jobs.all(states) if job.recent]
    if queue := operand.partition("@")[0]:
        found = [job for job in found if job.queue("batch") == queue]
        if not found and queue not in ("batch", *jobs.settings.queues):
            raise Refusal(f"Unknown queue destination {operand}", UNKNOWN_QUEUE)
    owners = [owner.partition("@")[0] for owner in given.items_of("u")]
    return found if not owners or user() in owners else []


def _entries(jobs: list[JobView], whole_arrays: bool) -> Iterator[Entry]:
    for number, tasks in groupby(jobs, lambda job: job.number):
        group = list(tasks)
        if whole_arrays and group[0].index is not None:
            yield job_id(number, ""), min(group, key=lambda job: _PRESSING.index(letter(job)))
        else:
            yield from ((job_id(number, job.index), job) for job in group)


def _display(entries: list[Entry], given: Given) -> Iterator[str]:
    if "x" in given:
        yield _xml(entries)
    elif "f" in given:
        for id, job in entries:
            yield f"Job Id: {id}"
            for name, value in _attributes(job).items():
                yield f"    {name} = {time.ctime(int(value)) if name in _TIMES else value}"
            yield ""
    elif given.keys() & set("airunsGMR"):
        yield from _alternative(entries, nodes="n" in given, one_line="1" in given)
    else:
        yield f"{'Job ID':25} {'Name':16} {'User':15} Time Use S Queue"
        yield " ".join("-" * width for width in (25, 16, 15, 8, 1, 5))
        for id, job in entries:
            used = clock(job.report.usage.cpu or 0) if job.started else "0"
            name = job.name if len(job.name) <= 16 else f"...{job.name[-13:]}"
            yield f"{id:25} {name:16} {user():15.15} {used:>8} {letter(job)} {job.queue('batch')}"


def _attributes(job: JobView) -> dict[str, str | int]:
    spec, report = job.spec, job.report
    foreign = spec.foreign if spec.dialect == "pbs" else {}
    requested = {"nodect": spec.nodes, **foreign.get("resources", {})}
    requested |= {"walltime": clock(spec.time)} if spec.time else {}
    used = resources_used(report.usage.replace(wall=job.wall)) if job.started else {}
    logs = job.details.logs or [job.path(spec.stdout or ""), job.path(spec.stderr or "")]
    variables = {**spec.env, "PBS_O_WORKDIR": job.details.folder}
    shown = ("PBS_O_WORKDIR", "PBS_O_HOST", "PBS_O_QUEUE")
    attributes = {
        "Job_Name": job.name,
        "Job_Owner": f"{user()}@{HOST}",
        **{f"resources_used.{name}": value for name, value in used.items()},
        "job_state": letter(job),
        "queue": job.queue("batch"),
        "server": HOST,
        "Account_Name": foreign.get("account"),
        "ctime": job.submitted,
        "depend": foreign.get("attributes", {}).get("depend"),
        "Error_Path": f"{HOST}:{logs[-1]}",
        "exec_host": job.started and _hosts(job),
        "Hold_Types": "u" if job.state == "held" else "n",
        "Join_Path": foreign.get("options", {}).get("j", "n"),
        "mtime": job.ended or job.started or job.submitted,
        "Output_Path": f"{HOST}:{logs[0]}",
        "Priority": spec.priority,
        "qtime": job.submitted,
        **{f"Resource_List.{name}": value for name, value in sorted(requested.items())},
        "session_id": _session(job),
        "Variable_List": ",".join(
            f"{n}={job.filled(variables[n])}" for n in shown if n in variables
        ),
        "comment": job.row.message or job.row.waiting,
        "exit_status": exit_status(report) if job.state.ended else None,
        "job_array_id": job.index,
        "start_time": job.started,
        "start_count": job.started and report.attempt,
        "comp_time": job.ended,
        "kill_delay": f"{spec.grace:g}",
    }
    return {
        name: printable(value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None
    }


def _session(job: JobView) -> int | None:
    return next((run.pid for step in job.report.steps[:1] for run in step.runs), None)


def _hosts(job: JobView) -> str:
    last = int(job.row.cpus) - 1
    return f"{HOST}/0-{last}" if last > 0 else f"{HOST}/0"


def _xml(entries: list[Entry]) -> str:
    data = ElementTree.Element("Data")
    for id, job in entries:
        element = ElementTree.SubElement(data, "Job")
        for name, value in {"Job_Id": id, **_attributes(job)}.items():
            group, _, leaf = name.partition(".")
            if (place := element.find(group)) is None:
                place = ElementTree.SubElement(element, group)
            if leaf.isidentifier():
                ElementTree.SubElement(place, leaf).text = str(value)
            elif not leaf:
                place.text = str(value)
    return '<?xml version="1.0"?>\n' + ElementTree.tostring(data, "unicode")


def _json(entries: list[Entry]) -> str:
    """Only PBS Professional has this form, so it has that system's words for an ended job."""
    listed: dict[str, dict[str, object]] = {}
    for id, job in entries:
        data = listed[id] = {}
        groups: dict[str, dict[str, str | int]] = {}
        for name, value in _attributes(job).items():
            group, _, leaf = name.replace("exit_status", "Exit_status").partition(".")
            if leaf:
                data[group] = groups.setdefault(group, {})
                groups[group][leaf] = value
            else:
                data[group] = time.ctime(int(value)) if name in _TIMES else value
        if job.state.ended:
            data["job_state"] = "F"
    return json.dumps({"timestamp": int(time.time()), "pbs_server": HOST, "Jobs": listed}, indent=4)


def _alternative(entries: list[Entry], nodes: bool, one_line: bool) -> Iterator[str]:
    line = "{:23} {:11.11} {:8.8} {:16.16} {:>6} {:>5} {:>6} {:>9} {:>9} {:1} {:>9}".format
    yield f"\n{HOST}:"
    yield line(*[""] * 7, "Req'd", "Req'd", "", "Elap")
    yield line("Job ID", *_HEADINGS.split())
    yield " ".join("-" * width for width in (23, 11, 8, 16, 6, 5, 6, 9, 9, 1, 9))
    for id, job in entries:
        row = job.row
        memory = f"{row.memory >> 20}mb" if row.memory else "--"
        asked = (
            job.spec.nodes,
            int(row.cpus),
            memory,
            clock(row.time) if row.time else "--",
        )
        who = (id, user(), job.queue("batch"), job.name, _session(job) or "--")
        text = line(*who, *asked, letter(job), clock(job.wall) if job.started else "--")
        hosts = f"   {_hosts(job) if job.started else '--'}"
        yield text + (hosts if one_line else f"\n{hosts}") * nodes


def _queues(jobs: Jobs, server: bool, names: list[str]) -> Iterator[str]:
    queues = {HOST: Rules()} if server else jobs.settings.queues
    unfinished = jobs.all((*WAITING, *LIVE))
    line = "{:16} {:>6} {:>6} {:>6} {:>6} {:>6}".format
    yield line("Server" if server else "Queue", "Max", "Tot", "Que", "Run", "Hld")
    yield " ".join("-" * width for width in (16, 6, 6, 6, 6, 6))
    for name, rules in queues.items():
        shown = "batch" if name == "default" and "batch" not in queues else name
        if server or not names or shown in names:
            count = Counter(letter(j) for j in unfinished if server or j.row.queue == name)
            numbers = (count.total(), count["Q"], count["R"] + count["E"], count["H"])
            yield line(printable(shown), rules.slots or 0, *numbers)
