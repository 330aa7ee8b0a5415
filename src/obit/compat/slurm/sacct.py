"""sacct"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date, datetime

from obit.compat import options
from obit.compat.jobs import Jobs, JobView
from obit.compat.slurm import fields
from obit.compat.slurm.fields import FIELDS, span
from obit.compat.slurm.layout import Column, column, print_table
from obit.formats.batch.options import Grammar
from obit.model.errors import BadInput
from obit.model.events import RankChanged, every
from obit.model.reasons import Kind
from obit.model.status import Exit

_GRAMMAR = Grammar(
    "X,allocations b,brief delimiter= E,endtime= o,format= fields= e,helpformat j,jobs= name="
    " n,noheader p,parsable P,parsable2 r,partition= S,starttime= s,state= u,user= V,version"
    " A,accounts= q,qos=",
    "L,allclusters a,allusers M,clusters= D,duplicates local l,long noconvert T,truncate units="
    " v,verbose",
)
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
# Slurm leaves these empty too, where it does not gather them.
_UNMEASURED = """
    AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize ConsumedEnergy
    MaxDiskRead MaxDiskWrite MaxPages MaxRSSNode MaxRSSTask MaxVMSize MinCPU SystemCPU
    TRESUsageInAve TRESUsageInMax TRESUsageInTot UserCPU
"""
_MONTH_AND_DAY = r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?(?:-([0-9:]+))?"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _state(job: JobView) -> str:
    """The accounts say "running" until a job has ended."""
    state = fields.state(job)
    asked = job.row.reason is Kind.STOP_REQUESTED
    return {"COMPLETING": "RUNNING", "CANCELLED": state + f" by {os.geteuid()}" * asked}.get(
        state, state
    )


def _cpu(job: JobView) -> str:
    seconds = job.report.usage.cpu or 0
    return span(seconds) if seconds >= 3600 else f"{span(seconds)[3:]}.{int(seconds % 1 * 1000):03}"


def _memory(job: JobView) -> str:
    return f"{peak >> 10}K" if (peak := job.report.usage.peak_memory) else ""


def _minutes(job: JobView) -> object:
    return "UNLIMITED" if job.row.time is None else -int(-job.row.time // 60)


def _waited(job: JobView) -> str:
    return span((job.started or job.ended or time.time()) - job.submitted)


# The heading, the width (negative for the left) and the value. Of two that an abbreviation fits,
# the earlier is meant.
_COLUMNS: dict[str, tuple[int, Callable[[JobView], object]]] = {
    "Account": (10, FIELDS["account"]),
    "AllocCPUS": (10, FIELDS["ncpus"]),
    "AllocNodes": (10, FIELDS["nnodes"]),
    "AllocTRES": (10, FIELDS["tres"]),
    "Cluster": (10, FIELDS["cluster"]),
    "Comment": (14, FIELDS["comment"]),
    "CPUTime": (10, lambda job: span(int(job.wall) * job.row.cpus)),
    "CPUTimeRAW": (10, lambda job: int(int(job.wall) * job.row.cpus)),
    "DerivedExitCode": (15, FIELDS["exitcode"]),
    "Elapsed": (10, FIELDS["elapsed"]),
    "ElapsedRaw": (10, FIELDS["elapsedraw"]),
    "Eligible": (19, FIELDS["submit"]),
    "End": (19, FIELDS["end"]),
    "ExitCode": (8, FIELDS["exitcode"]),
    "GID": (6, FIELDS["gid"]),
    "Group": (9, FIELDS["group"]),
    "JobID": (-12, FIELDS["jobid"]),
    "JobIDRaw": (-12, FIELDS["jobidraw"]),
    "JobName": (10, FIELDS["jobname"]),
    "MaxRSS": (10, _memory),
    "NCPUS": (10, FIELDS["ncpus"]),
    "NNodes": (8, FIELDS["nnodes"]),
    "NodeList": (15, lambda job: FIELDS["nodelist"](job) or "None assigned"),
    "NTasks": (8, FIELDS["ntasks"]),
    "Partition": (10, FIELDS["partition"]),
    "Planned": (10, _waited),
    "Priority": (10, FIELDS["priority"]),
    "QOS": (10, FIELDS["qos"]),
    "Reason": (22, FIELDS["reason"]),
    "ReqCPUS": (8, FIELDS["ncpus"]),
    "ReqMem": (10, FIELDS["reqmem"]),
    "ReqNodes": (8, FIELDS["nnodes"]),
    "ReqTRES": (10, FIELDS["tres"]),
    "Reserved": (10, _waited),
    "Restarts": (8, FIELDS["restarts"]),
    "Start": (19, FIELDS["start"]),
    "State": (10, _state),
    "Submit": (19, FIELDS["submit"]),
    "Suspended": (10, lambda _: span(0)),
    "Timelimit": (10, FIELDS["timelimit"]),
    "TimelimitRaw": (12, _minutes),
    "TotalCPU": (10, _cpu),
    "UID": (6, FIELDS["uid"]),
    "User": (9, FIELDS["user"]),
    "WorkDir": (20, FIELDS["workdir"]),
    **dict.fromkeys(_UNMEASURED.split(), (10, lambda _: "")),
}
_NOT_OF_A_STEP = (
    *("Partition", "Timelimit", "TimelimitRaw", "User", "UID", "Group", "GID", "ReqMem"),
    *("WorkDir", "Comment", "QOS"),
)
_AS_THE_JOBS = ("Account", "Cluster", "NodeList")


def sacct(words: list[str]) -> int:
    """sacct [-j IDS] [-o FIELDS] [-b] [-X] [-n] [-p | -P] [-s STATES] [-S TIME] [-E TIME]
          [--name NAMES]

    Shows jobs, ended ones too: those named, or else those since midnight. -e lists the fields.
    """
    given, _ = options.parse(_GRAMMAR, words)
    if "version" in given or "helpformat" in given:
        print(fields.VERSION if "version" in given else "\n".join(_COLUMNS))
        return 0
    default = "JobID,State,ExitCode" if "brief" in given else os.environ.get("SACCT_FORMAT")
    names = given.items_of("format") + given.items_of("fields") or (default or _DEFAULT).split(",")
    names = list(_COLUMNS) if "ALL" in map(str.upper, names) else names
    columns = [_column(name.strip()) for name in names]
    headings = [name for name, _ in columns]
    alone = "allocations" in given
    rows = [row for job, step in _chosen(given) for row in _rows(job, headings, alone, step)]
    print_table(columns, rows, given)
    return 0


def _column(field: str) -> Column:
    if not (found := column(field, {name: width for name, (width, _) in _COLUMNS.items()})):
        raise BadInput(f'Invalid field requested: "{field}"')
    return found


def _rows(job: JobView, names: list[str], alone: bool, only: str) -> Iterator[list[str]]:
    """The job's row and its steps', or `only` that of one step."""
    values = {name: str(_COLUMNS[name][1](job)) for name in names}
    if not only:
        yield [values[name] * (name != "MaxRSS") for name in names]
    for step, own in _steps(job, values) if job.started and not alone else ():
        if only in ("", step):
            own |= {name: f"{values.get(name)}.{step}" for name in ("JobID", "JobIDRaw")}
            yield [own.get(name, "") for name in names]


def _steps(job: JobView, values: dict[str, str]) -> Iterator[tuple[str, dict[str, str]]]:
    """The batch step, which is where scripts look for MaxRSS, and then each launch."""
    batch = {name: value for name, value in values.items() if name not in _NOT_OF_A_STEP}
    yield "batch", batch | {"JobName": "batch", "State": _state(job).split()[0]}
    launches = defaultdict(list)
    for event in every(RankChanged, job.report.events):
        launches[event.launch].append(event)
    for number, events in sorted(launches.items()):
        yield str(number - 1), {n: values.get(n, "") for n in _AS_THE_JOBS} | _launch(job, events)


def _launch(job: JobView, events: list[RankChanged]) -> dict[str, str]:
    """From each rank's event at its start and at its end."""
    tasks = len({event.rank for event in events})
    ended = [event.exit for event in events if event.exit]
    worst = max(ended, key=lambda e: e.status or 0, default=Exit())
    state = "FAILED" if worst.status else "COMPLETED"
    if len(ended) < tasks:
        state = _state(job).split()[0]
    elif worst.signal or any(event.stopped for event in events):
        state = "CANCELLED"
    began = job.started or 0
    first, last = events[0].at or 0, job.wall if state == "RUNNING" else events[-1].at or 0
    return {
        "JobName": "srun",
        "State": state,
        "ExitCode": fields.exit_code(worst),
        "NTasks": str(tasks),
        "Start": fields.moment(began + first),
        "End": fields.moment(None if state == "RUNNING" else began + last),
        "Elapsed": span(last - first),
        "ElapsedRaw": str(max(0, int(last - first))),
    }


def _chosen(given: options.Given) -> list[tuple[JobView, str]]:
    """Each job, and the one step of it that was asked for, if any."""
    jobs, ids = Jobs(), dict.fromkeys(given.items_of("jobs"))
    found = [(job, id.partition(".")[2]) for id in ids for job in fields.find(jobs, id)]
    since = _time(given.last("starttime", "1970-01-02" if ids else "today"))
    until = _time(given.last("endtime", "now"))
    states = fields.states_named(given.items_of("state"))
    return [
        (job, step)
        for job, step in (found if ids else [(job, "") for job in jobs.all()])
        if job.submitted <= until
        and (job.ended or since) >= since
        and (not states or _state(job).split()[0] in states)
        and fields.matches(job, given)
    ]


def _time(text: str) -> float:
    if found := re.fullmatch(r"now(?:([-+][0-9]{1,9})([smhdw])?[a-z]*)?", text.lower()):
        return time.time() + int(found[1] or 0) * _SECONDS[found[2] or "s"]
    if re.fullmatch(r"today|midnight|[0-9]{2}:[0-9:]+", text):
        text = f"{date.today()}T{text if ':' in text else '00:00'}"
    elif found := re.fullmatch(_MONTH_AND_DAY, text):
        month, day, year, hour = found.groups()
        text = f"{f'20{year}' if year else date.today().year}-{month}-{day}T{hour or '00:00'}"
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise BadInput(f"Invalid time specification: {text}; write 2026-01-05T09:00") from None
