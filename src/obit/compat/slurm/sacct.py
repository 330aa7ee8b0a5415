"""sacct"""

import os
import re
import time
from collections.abc import Callable, Iterator
from datetime import date, datetime

from obit.compat import options
from obit.compat.jobs import HOST, Jobs, JobView
from obit.compat.slurm import as_json, fields
from obit.compat.slurm.fields import FIELDS, span
from obit.compat.slurm.layout import Column, column, print_table
from obit.compat.slurm.steps import StepUsage, steps_of
from obit.formats.batch.options import Grammar
from obit.model.errors import BadInput
from obit.model.reasons import Kind

_GRAMMAR = Grammar(
    "X,allocations b,brief delimiter= E,endtime= o,format= fields= e,helpformat j,jobs= name="
    " n,noheader p,parsable P,parsable2 r,partition= S,starttime= s,state= u,user= V,version"
    " A,accounts= q,qos= json noconvert units=",
    "L,allclusters a,allusers array M,clusters= D,duplicates local l,long T,truncate v,verbose",
)
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
# Empty for a job, as in Slurm. Of a step, obit measures those that `_of_step` gives.
_UNMEASURED = """
    AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize ConsumedEnergy
    MaxDiskRead MaxDiskWrite MaxPages MaxRSSNode MaxRSSTask MaxVMSize MinCPU SystemCPU
    TRESUsageInAve TRESUsageInMax TRESUsageInTot UserCPU
    AdminComment ConsumedEnergyRaw FailedNode Flags Layout MaxDiskReadNode MaxDiskReadTask
    MaxDiskWriteNode MaxDiskWriteTask MaxPagesNode MaxPagesTask MaxVMSizeNode MaxVMSizeTask
    MinCPUNode MinCPUTask ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin SubmitLine
    SystemComment TRESUsageInMin TRESUsageOutAve TRESUsageOutMax TRESUsageOutMin TRESUsageOutTot
"""
_SIZES = ("AllocTRES", "AveRSS", "MaxRSS", "ReqMem", "ReqTRES")
_UNITS = "KMGTP"
_MONTH_AND_DAY = r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?(?:-([0-9:]+))?"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _state(job: JobView) -> str:
    asked = job.row.reason is Kind.STOP_REQUESTED and job.state.ended
    return fields.accounted_state(job) + f" by {os.geteuid()}" * asked


def _cpu(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return span(seconds) if seconds >= 3600 else f"{span(seconds)[3:]}.{int(seconds % 1 * 1000):03}"


def _waited(job: JobView) -> str:
    return span((job.started or job.ended or time.time()) - job.submitted)


# The heading, the width (negative for the left) and the value. Of two that an abbreviation fits,
# the earlier is meant.
_COLUMNS: dict[str, tuple[int, Callable[[JobView], object]]] = {
    "Account": (10, FIELDS["account"]),
    "AllocCPUS": (10, FIELDS["ncpus"]),
    "AllocNodes": (10, FIELDS["nnodes"]),
    "AllocTRES": (10, lambda job: FIELDS["tres"](job) if job.started else ""),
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
    "MaxRSS": (10, lambda _: ""),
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
    "TimelimitRaw": (12, lambda job: fields.minutes(job) or "UNLIMITED"),
    "TotalCPU": (10, lambda job: _cpu(job.report.usage.cpu or 0)),
    "UID": (6, FIELDS["uid"]),
    "User": (9, FIELDS["user"]),
    "WorkDir": (20, FIELDS["workdir"]),
    "Constraints": (19, fields.option("constraint")),
    "Licenses": (10, fields.option("licenses")),
    "Reservation": (20, fields.option("reservation")),
    "StdErr": (20, FIELDS["stderr"]),
    "StdIn": (20, FIELDS["stdin"]),
    "StdOut": (20, FIELDS["stdout"]),
    "WCKey": (10, fields.option("wckey")),
    **{name: (max(10, len(name)), lambda _: "") for name in _UNMEASURED.split()},
}
_NOT_OF_A_STEP = (
    *("Partition", "Timelimit", "TimelimitRaw", "User", "UID", "Group", "GID", "ReqMem"),
    *("WorkDir", "Comment", "QOS", "Constraints", "Licenses", "Reservation", "WCKey"),
)
_AS_THE_JOBS = ("Account", "Cluster", "NodeList", "NNodes", "AllocNodes", "ReqNodes")


def sacct(words: list[str]) -> int:
    """sacct [-j IDS] [-o FIELDS] [-b] [-X] [-n] [-p | -P] [-s STATES] [-S TIME] [-E TIME]
          [--name NAMES] [--units K|M|G|T|P] [--json]

    Shows jobs, ended ones too: those named, or else those since midnight. -e lists the fields.
    """
    given, _ = options.parse(_GRAMMAR, words)
    if "version" in given or "helpformat" in given:
        print(fields.VERSION if "version" in given else "\n".join(_COLUMNS))
        return 0
    if "json" in given:
        jobs = {job.id: job for job, _ in _chosen(given)}
        as_json.print_accounts(jobs.values(), with_steps="allocations" not in given)
        return 0
    default = "JobID,State,ExitCode" if "brief" in given else os.environ.get("SACCT_FORMAT")
    names = given.items_of("format") + given.items_of("fields") or (default or _DEFAULT).split(",")
    names = list(_COLUMNS) if "ALL" in map(str.upper, names) else names
    columns = [_column(name.strip()) for name in names]
    headings = [name for name, _ in columns]
    alone = "allocations" in given
    rows = [row for job, step in _chosen(given) for row in _rows(job, headings, alone, step)]
    if (unit := given.last("units")[:1].upper()) not in _UNITS:
        raise BadInput(f"Invalid unit type '{unit}'. Possible options are '{_UNITS}'")
    if unit or "noconvert" in given:
        rows = [[_in_unit(*cell, unit) for cell in zip(headings, row, strict=True)] for row in rows]
    print_table(columns, rows, given)
    return 0


def _in_unit(name: str, text: str, unit: str) -> str:
    """With no unit, as Slurm stores it: what was used in bytes, and what was asked for in MiB."""

    def converted(found: re.Match[str]) -> str:
        size = int(found[1]) << 10 * (_UNITS.index(found[2]) + 1)
        to = unit or ("" if name.endswith("RSS") else "M")
        amount = size / (1 << 10 * (_UNITS.index(to) + 1)) if to else size
        return f"{amount:.{2 if amount % 1 else 0}f}{to}"

    return re.sub("([0-9]+)([KMG])", converted, text) if name in _SIZES else text


def _column(field: str) -> Column:
    if not (found := column(field, {name: width for name, (width, _) in _COLUMNS.items()})):
        raise BadInput(f'Invalid field requested: "{field}"')
    return found


def _rows(job: JobView, names: list[str], alone: bool, only: str) -> Iterator[list[str]]:
    """The job's row and its steps', or `only` that of one step."""
    values = {name: str(_COLUMNS[name][1](job)) for name in names}
    if not only:
        yield [values[name] for name in names]
    for step in () if alone else steps_of(job):
        if only in ("", step.id):
            own = {name: values.get(name, "") for name in _AS_THE_JOBS}
            if step.id == "batch":
                own = {name: text for name, text in values.items() if name not in _NOT_OF_A_STEP}
            own |= {name: f"{values.get(name)}.{step.id}" for name in ("JobID", "JobIDRaw")}
            own.setdefault("AllocTRES", f"cpu={step.cpus},node=1")
            own |= _of_step(step)
            yield [own.get(name, "") for name in names]


def _of_step(step: StepUsage) -> dict[str, str]:
    values = {
        **dict.fromkeys(("NCPUS", "AllocCPUS", "ReqCPUS"), step.cpus),
        **dict.fromkeys(("Start", "Submit", "Eligible"), fields.moment(step.start)),
        "JobName": step.name,
        "State": step.state,
        "ExitCode": fields.exit_code(step.exit),
        "NTasks": step.tasks,
        "End": fields.moment(step.end),
        "Elapsed": span(step.elapsed),
        "ElapsedRaw": int(step.elapsed),
        "CPUTime": span(int(step.elapsed) * step.cpus),
        "CPUTimeRAW": int(step.elapsed) * step.cpus,
        "TotalCPU": _cpu(step.cpu),
    }
    if peaks := step.peaks:
        values |= {"MaxRSS": f"{max(peaks) >> 10}K", "AveRSS": f"{sum(peaks) // len(peaks) >> 10}K"}
        values |= {"MaxRSSTask": peaks.index(max(peaks)), "MaxRSSNode": HOST}
    return {name: str(value) for name, value in values.items()}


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
        and (not states or fields.accounted_state(job) in states)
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
