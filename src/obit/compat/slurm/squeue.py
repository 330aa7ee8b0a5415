"""squeue"""

import os
import time
from collections.abc import Callable, Iterator
from itertools import groupby

from obit.compat import Verbatim, options
from obit.compat.jobs import LIVE, WAITING, Jobs, JobView
from obit.compat.slurm import as_json, fields
from obit.compat.slurm.fields import FIELDS, moment, span
from obit.compat.slurm.layout import as_format, check_format, formatted
from obit.formats.batch.options import Grammar

_GRAMMAR = Grammar(
    "r,array o,format= O,Format= j,jobs? l,long n,name= h,noheader p,partition= t,states= u,user="
    " A,account= q,qos= start V,version json",
    "a,all M,clusters= federation hide local me noconvert w,nodelist= S,sort= v,verbose",
)
_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"


def _left(job: JobView) -> str:
    return span(job.row.time and job.row.time - job.wall, short=True)


def _place(job: JobView) -> object:
    return FIELDS["nodelist"](job) if job.state in LIVE else f"({fields.reason(job)})"


def _asked(option: str, otherwise: str = "(null)") -> Callable[[JobView], object]:
    return lambda job: fields.option(option)(job) or otherwise


# By the letter of --format: the names for --Format, the heading and the value.
_COLUMNS: dict[str, tuple[str, str, Callable[[JobView], object]]] = {
    "a": ("account", "ACCOUNT", lambda job: FIELDS["account"](job) or "(null)"),
    "A": ("jobid", "JOBID", FIELDS["jobidraw"]),
    "b": ("tres-per-node gres", "TRES_PER_NODE", FIELDS["gres"]),
    "B": ("batchhost", "EXEC_HOST", lambda job: FIELDS["nodelist"](job) or "n/a"),
    "c": ("mincpus", "MIN_CPUS", FIELDS["ncpus"]),
    "C": ("numcpus", "CPUS", FIELDS["ncpus"]),
    "D": ("numnodes", "NODES", FIELDS["nnodes"]),
    "e": ("endtime", "END_TIME", lambda job: moment(fields.end(job), "N/A")),
    "E": ("dependency", "DEPENDENCY", lambda job: FIELDS["dependency"](job) or "(null)"),
    "F": ("arrayjobid", "ARRAY_JOB_ID", FIELDS["arrayjobid"]),
    "g": ("groupname", "GROUP", FIELDS["group"]),
    "G": ("groupid", "GROUP", FIELDS["gid"]),
    "h": ("oversubscribe", "OVER_SUBSCRIBE", lambda _: "OK"),
    "i": ("jobarrayid", "JOBID", FIELDS["jobid"]),
    "j": ("name", "NAME", FIELDS["jobname"]),
    "k": ("comment", "COMMENT", lambda job: FIELDS["comment"](job) or "(null)"),
    "K": ("arraytaskid", "ARRAY_TASK_ID", FIELDS["arraytaskid"]),
    "l": ("timelimit", "TIME_LIMIT", lambda job: span(job.row.time, short=True)),
    "L": ("timeleft", "TIME_LEFT", _left),
    "m": ("minmemory", "MIN_MEMORY", FIELDS["reqmem"]),
    "M": ("timeused", "TIME", lambda job: span(job.wall, short=True)),
    "N": ("nodelist", "NODELIST", FIELDS["nodelist"]),
    "o": ("command", "COMMAND", FIELDS["command"]),
    "p": ("", "PRIORITY", lambda job: f"{job.row.priority / 0xFFFFFFFF:.14f}"),
    "P": ("partition", "PARTITION", FIELDS["partition"]),
    "q": ("qos", "QOS", lambda job: FIELDS["qos"](job) or "(null)"),
    "Q": ("prioritylong priority", "PRIORITY", FIELDS["priority"]),
    "r": ("reason", "REASON", FIELDS["reason"]),
    "R": ("reasonlist", "NODELIST(REASON)", _place),
    "S": ("starttime", "START_TIME", lambda job: moment(job.started, "N/A")),
    "t": ("statecompact", "ST", FIELDS["statecompact"]),
    "T": ("state", "STATE", FIELDS["state"]),
    "u": ("username", "USER", FIELDS["user"]),
    "U": ("userid", "UID", FIELDS["uid"]),
    "V": ("submittime", "SUBMIT_TIME", FIELDS["submit"]),
    "Z": ("workdir", "WORK_DIR", FIELDS["workdir"]),
    # What the job asked for, though it means nothing on one machine.
    "d": ("mintmpdisk", "MIN_TMP_DISK", _asked("tmp", "0")),
    "f": ("feature", "FEATURES", _asked("constraint")),
    "H": ("sockets", "SOCKETS_PER_NODE", _asked("sockets-per-node", "*")),
    "I": ("cores", "CORES_PER_SOCKET", _asked("cores-per-socket", "*")),
    "J": ("threads", "THREADS_PER_CORE", _asked("threads-per-core", "*")),
    "n": ("reqnodes", "REQ_NODES", _asked("nodelist", "")),
    "v": ("reservation", "RESERVATION", _asked("reservation")),
    "w": ("wckey", "WCKEY", _asked("wckey")),
    "W": ("licenses", "LICENSES", _asked("licenses")),
    "x": ("excnodes", "EXC_NODES", _asked("exclude", "")),
    "X": ("corespec", "CORE_SPEC", _asked("core-spec", "N/A")),
    "y": ("nice", "NICE", _asked("nice", "0")),
    "Y": ("schednodes", "SCHEDNODES", lambda _: "(null)"),
    "z": ("sct", "S:C:T", lambda _: "*:*:*"),
    # These have no letter in Slurm.
    "\1": ("stdout", "STDOUT", FIELDS["stdout"]),
    "\2": ("stderr", "STDERR", FIELDS["stderr"]),
    "\3": ("restartcnt", "RESTART_COUNT", FIELDS["restarts"]),
    "\4": ("numtasks", "TASKS", FIELDS["ntasks"]),
    "\5": ("exit_code", "EXIT_CODE", lambda job: fields.wait_status(job.exit)),
    "\6": ("tres-alloc tres", "TRES_ALLOC", FIELDS["tres"]),
    "\7": ("cpus-per-task", "CPUS_PER_TASK", FIELDS["cpuspertask"]),
}


def squeue(words: list[str]) -> int:
    """squeue [-j IDS] [-n NAMES] [-t STATES] [-p PARTITIONS] [-u USERS] [-A ACCOUNTS]
           [-h] [-l] [-r] [-o FORMAT | -O FIELDS | --json]

    Shows jobs that are pending or running. With -t or --json, it shows for five minutes those
    that have ended.
    """
    given, operands = options.parse(_GRAMMAR, words)
    if "version" in given:
        print(fields.VERSION)
        return 0
    layout = given.last("format", os.environ.get("SQUEUE_FORMAT", _DEFAULT))
    if "Format" in given:
        letters = {name: key for key, (names, _, _) in _COLUMNS.items() for name in names.split()}
        layout = as_format(given.items_of("Format"), letters, "job")
    elif "long" in given and "format" not in given:
        layout = _LONG
    elif layout == "%all":
        layout = "|".join(f"%{letter}" for letter in _COLUMNS if letter.isalpha())
    check_format(layout, _COLUMNS, "job")
    found = _chosen(given, given.items_of("jobs") + ",".join(operands).replace(",", " ").split())
    if "json" in given:
        as_json.print_queue(found)
        return 0
    if "noheader" not in given:
        if "long" in given:
            print(time.ctime())
        print(formatted(layout, lambda letter: _COLUMNS[letter][1]))
    for job, instead in ((job, {}) for job in found) if "array" in given else _folded(found):
        print(_line(layout, job, instead))
    return 0


def _line(layout: str, job: JobView, instead: dict[str, str]) -> str:
    return formatted(layout, lambda letter: instead.get(letter) or _COLUMNS[letter][2](job))


def _chosen(given: options.Given, ids: list[str]) -> list[JobView]:
    jobs, states = Jobs(), fields.states_named(given.items_of("states"))
    states = {"PENDING"} if "start" in given and not states else states
    states = states or (set(fields.STATES) if "json" in given else states)
    found = [job for id in dict.fromkeys(ids) for job in fields.find(jobs, id) if job.recent]
    if len(ids) == 1 and not found:
        raise Verbatim(fields.NO_SUCH_JOB)
    return [
        job
        for job in (found if ids else jobs.all(() if states else (*WAITING, *LIVE)))
        if (job.recent and fields.state(job) in states if states else not job.state.ended)
        and fields.matches(job, given)
    ]


def _folded(jobs: list[JobView]) -> Iterator[tuple[JobView, dict[str, str]]]:
    """An array's pending tasks share a row."""
    for number, tasks in groupby(jobs, lambda job: job.number):
        group = list(tasks)
        pending = [job for job in group if job.state in WAITING and job.index is not None]
        if pending:
            ranges = _ranges([job.index or 0 for job in pending])
            yield pending[0], {"i": f"{number}_[{ranges}]", "K": ranges, "A": str(number)}
        yield from ((job, {}) for job in group if job.state not in WAITING or job.index is None)


def _ranges(indices: list[int]) -> str:
    runs = [[*run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs)
