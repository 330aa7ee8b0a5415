"""The attributes of a job's ad that policy expressions can use."""

import re
from collections.abc import Iterable

# Those that the look-alikes and the companion fill in.
_FILLED = """
    Args ClusterId Cmd CompletionDate DiskUsage EnteredCurrentStatus Err ExitBySignal ExitCode
    ExitSignal HoldReason HoldReasonCode HoldReasonSubCode ImageSize In Iwd JobBatchName
    JobCoreDumped JobCurrentStartDate JobCurrentStartExecutingDate JobMaxRetries JobPrio JobRunCount
    JobStatus JobUniverse MemoryUsage NumHolds NumJobCompletions NumJobStarts NumShadowStarts Out
    Owner ProcId QDate RemoteSysCpu RemoteUserCpu RemoteWallClockTime RequestCpus ResidentSetSize
    UserLog
"""
# Counts of what never happens to a job here.
ZEROS = (
    *("CumulativeSuspensionTime", "CommittedSuspensionTime", "LastSuspensionTime"),
    *("TotalSuspensions", "NumShadowExceptions", "NumJobReconnects", "NumSystemHolds"),
    *("NumRestarts", "NumCkpts"),
)
# Each has the value of another, on one machine and within one attempt.
ALIASES = {
    **dict.fromkeys(("JobStartDate", "ShadowBday", "LastMatchTime"), "JobCurrentStartDate"),
    "NumJobMatches": "NumJobStarts",
    "ExitStatus": "ExitCode",
    "CumulativeRemoteUserCpu": "RemoteUserCpu",
    "CumulativeRemoteSysCpu": "RemoteSysCpu",
    **{f"{name}_RAW": name for name in ("ResidentSetSize", "ImageSize", "DiskUsage")},
    **{f"{name}Provisioned": f"Request{name}" for name in ("Cpus", "Gpus", "Memory", "Disk")},
}
DERIVED = {
    **dict.fromkeys(("CurrentTime", "ServerTime"), "time()"),
    "CumulativeSlotTime": "RemoteWallClockTime * RequestCpus",
    "CpusUsage": "RemoteWallClockTime > 0 ? real(RemoteUserCpu) / RemoteWallClockTime : undefined",
}

_WORDS = ("true", "false", "undefined", "error", "is", "isnt")
_KNOWN = frozenset(name.lower() for name in (*_FILLED.split(), *ZEROS, *ALIASES, *DERIVED, *_WORDS))
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_NAME = re.compile(r"(?i)(?<![\w.])(?:MY\.|TARGET\.)?+([a-z_]\w*+)(?!\s*+\()")


def never_defined(expression: str, own: Iterable[str]) -> list[str]:
    """The attributes that it names, which neither obit nor the file (`own`) gives a value."""
    known = _KNOWN | {name.lower() for name in own}
    names = dict.fromkeys(_NAME.findall(_STRING.sub('""', expression)))
    return [name for name in names if name.lower() not in known]
