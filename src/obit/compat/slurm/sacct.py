"""sacct"""

import os
import re
import time
from collections.abc import Callable, Iterator
from datetime import date, datetime

from obit.compat import options
from obit.compat.jobs import Job, Jobs
from obit.compat.slurm import fields
from obit.compat.slurm.fields import FIELDS, span
from obit.formats.batch.options import Grammar
from obit.model.errors import BadInput

_GRAMMAR = Grammar(
    "X,allocations b,brief delimiter= E,endtime= o,format= fields= e,helpformat j,jobs= name="
    " n,noheader p,parsable P,parsable2 r,partition= S,starttime= s,state= u,user= V,version",
    "A,accounts= L,allclusters a,allusers M,clusters= D,duplicates local l,long noconvert"
    " T,truncate units= v,verbose",
)
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _state(job: Job) -> str:
    """The accounts say "running" until a job has ended."""
    state = fields.state(job)
    asked: bool = job.row["reason"] == "stop-requested"
    return {"COMPLETING": "RUNNING", "CANCELLED": state + f" by {os.geteuid()}" * asked}.get(
        state, state
    )


def _cpu(job: Job) -> str:
    seconds = job.report.usage.cpu or 0
    return span(seconds) if seconds >= 3600 else f"{span(seconds)[3:]}.{int(seconds % 1 * 1000):03}"


def _memory(job: Job) -> str:
    return f"{peak >> 10}K" if (peak := job.report.usage.peak_memory) else ""


def _resources(job: Job) -> str:
    gpus = f",gres/gpu={job.row['gpus']:g}" if job.row["gpus"] else ""
    return f"cpu={FIELDS['ncpus'](job)}{gpus},mem={FIELDS['reqmem'](job)},node={job.spec.nodes}"


# The heading, the width (negative for the left) and the value. Of two that an abbreviation fits,
# the earlier is meant.
_COLUMNS: dict[str, tuple[int, Callable[[Job], object]]] = {
    "Account": (10, FIELDS["account"]),
    "AllocCPUS": (10, FIELDS["ncpus"]),
    "AllocNodes": (10, FIELDS["nnodes"]),
    "AllocTRES": (10, _resources),
    "Cluster": (10, FIELDS["cluster"]),
    "Comment": (14, FIELDS["comment"]),
    "CPUTime": (10, lambda job: span(int(job.wall) * job.row["cpus"])),
    "CPUTimeRAW": (10, lambda job: int(int(job.wall) * job.row["cpus"])),
    "DerivedExitCode": (15, FIELDS["exitcode"]),
    "Elapsed": (10, FIELDS["elapsed"]),
    "ElapsedRaw": (10, FIELDS["elapsedraw"]),
    "Eligible": (19, FIELDS["submit"]),
    "End": (19, FIELDS["end"]),
    "ExitCode": (8, FIELDS["exitcode"]),
    "GID": (6, FIELDS["gid"]),
    "JobID": (-12, FIELDS["jobid"]),
    "JobIDRaw": (-12, FIELDS["jobidraw"]),
    "JobName": (10, FIELDS["jobname"]),
    "MaxRSS": (10, _memory),
    "MaxVMSize": (10, lambda _: ""),
    "AveRSS": (10, lambda _: ""),
    "NCPUS": (10, FIELDS["ncpus"]),
    "NNodes": (8, FIELDS["nnodes"]),
    "NodeList": (15, lambda job: FIELDS["nodelist"](job) or "None assigned"),
    "NTasks": (8, FIELDS["ntasks"]),
    "Partition": (10, FIELDS["partition"]),
    "Priority": (10, FIELDS["priority"]),
    "QOS": (10, FIELDS["qos"]),
    "Reason": (22, FIELDS["reason"]),
    "ReqCPUS": (8, FIELDS["ncpus"]),
    "ReqMem": (10, FIELDS["reqmem"]),
    "ReqNodes": (8, FIELDS["nnodes"]),
    "ReqTRES": (10, _resources),
    "Restarts": (8, FIELDS["restarts"]),
    "Start": (19, FIELDS["start"]),
    "State": (10, _state),
    "Submit": (19, FIELDS["submit"]),
    "Timelimit": (10, FIELDS["timelimit"]),
    "TotalCPU": (10, _cpu),
    "UID": (6, FIELDS["uid"]),
    "User": (9, FIELDS["user"]),
    "WorkDir": (20, FIELDS["workdir"]),
}
_NOT_OF_A_STEP = ("Partition", "Timelimit", "User", "UID", "ReqMem", "WorkDir", "Comment", "QOS")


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
    columns = [_column(name.strip()) for name in names]
    headings = [name for name, _ in columns]
    rows = [row for job in _chosen(given) for row in _rows(job, headings, "allocations" in given)]
    if given.keys() & {"parsable", "parsable2"}:
        mark = given.last("delimiter", "|")
        for row in rows if "noheader" in given else [headings, *rows]:
            print(mark.join(row) + mark * ("parsable2" not in given))
        return 0
    rule = ["-" * abs(width) for _, width in columns]
    for row in rows if "noheader" in given else [headings, rule, *rows]:
        print("".join(_cell(text, width) for text, (_, width) in zip(row, columns, strict=True)))
    return 0


def _column(field: str) -> tuple[str, int]:
    found = re.fullmatch(r"(\w+)(?:%(-?[0-9]{1,4}))?", field)
    for name, (width, _) in _COLUMNS.items():
        if found and name.lower().startswith(found[1].lower()):
            return name, int(found[2] or width)
    raise BadInput(f'Invalid field requested: "{field}"')


def _cell(text: str, width: int) -> str:
    if len(text) > abs(width) > 0:
        text = text[: abs(width) - 1] + "+"
    return (text.ljust(-width) if width < 0 else text.rjust(width)) + " "


def _rows(job: Job, names: list[str], alone: bool) -> Iterator[list[str]]:
    """The job's, and that of its batch step, which is where scripts look for MaxRSS."""
    values = {name: str(_COLUMNS[name][1](job)) for name in names}
    yield [values[name] * (name != "MaxRSS") for name in names]
    if job.started and not alone:
        values |= {name: f"{values.get(name)}.batch" for name in ("JobID", "JobIDRaw")}
        values |= {"JobName": "batch", "State": _state(job).split()[0]}
        yield [values[name] * (name not in _NOT_OF_A_STEP) for name in names]


def _chosen(given: options.Given) -> list[Job]:
    jobs, ids = Jobs(), dict.fromkeys(given.items_of("jobs"))
    found = [job for id in ids for job in fields.find(jobs, id)] if ids else jobs.all()
    since = _time(given.last("starttime", "1970-01-02" if ids else "today"))
    until = _time(given.last("endtime", "now"))
    states = fields.states_named(given.items_of("state"))
    names, partitions = given.items_of("name"), given.items_of("partition")
    return [
        job
        for job in found
        if job.submitted <= until
        and (job.ended or since) >= since
        and (not states or _state(job).split()[0] in states)
        and (not names or job.name in names)
        and (not partitions or job.queue("default") in partitions)
        and fields.is_one_of(given.items_of("user"))
    ]


def _time(text: str) -> float:
    if found := re.fullmatch(r"now(?:([-+][0-9]{1,9})([smhdw])?[a-z]*)?", text.lower()):
        return time.time() + int(found[1] or 0) * _SECONDS[found[2] or "s"]
    if re.fullmatch(r"today|midnight|[0-9]{2}:[0-9:]+", text):
        text = f"{date.today()}T{text if ':' in text else '00:00'}"
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise BadInput(f"Invalid time specification: {text}; write 2026-01-05T09:00") from None
