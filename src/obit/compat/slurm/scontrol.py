"""scontrol"""

import os
import re
from collections.abc import Iterable, Iterator

from obit.compat import Verbatim, complain, options
from obit.compat.jobs import HOST, KEPT, LIVE, Jobs, JobView, group
from obit.compat.machine import Machine
from obit.compat.slurm import fields, nodes
from obit.compat.slurm.fields import FIELDS
from obit.formats.batch.options import Grammar
from obit.formats.slurm.resources import duration
from obit.linux.login import user
from obit.model.arrays import MAX_ARRAY
from obit.model.errors import BadInput
from obit.model.reasons import State
from obit.model.spec import JobSpec
from obit.model.text import printable

_GRAMMAR = Grammar("o,oneliner V,version", "a,all d,details M,clusters= Q,quiet v,verbose")
_MOST_HOSTS = 1 << 20


def scontrol(words: list[str]) -> int:
    """scontrol requeue|requeuehold|hold|release ID...
           scontrol [-o] show job [ID] | node [NAME] | partition [NAME]
           scontrol show hostnames [LIST] | config
           scontrol update JobId=ID TimeLimit=[+]TIME|JobName=NAME

    requeue stops a running job with its grace and queues another attempt, which sees
    SLURM_RESTART_COUNT.
    """
    given, operands = options.parse(_GRAMMAR, words)
    verb, *rest = operands or [""]
    verb, subject, jobs = verb.lower(), "".join(rest[:1]).lower(), Jobs()
    if "version" in given or verb == "version":
        print(fields.VERSION)
    elif verb == "show" and subject in ("hostname", "hostnames"):
        hosts = rest[1] if rest[1:] else os.environ.get("SLURM_JOB_NODELIST")
        if not hosts:
            raise BadInput("host list is empty")
        print(*map(printable, _expanded(hosts)), sep="\n")
    elif verb == "show" and subject.partition("=")[0] in ("job", "jobs", "jobid"):
        _show(jobs, subject.partition("=")[2] or "".join(rest[1:2]), "oneliner" in given)
    elif verb == "show" and subject == "config":
        print(*(f"{name:23} = {value}" for name, value in _configuration(jobs).items()), sep="\n")
    elif verb == "show" and (entity := _entity(subject.partition("=")[0])):
        name = rest[0].partition("=")[2] or "".join(rest[1:2])
        return _show_cluster(Machine(jobs.client), entity, name, "oneliner" in given)
    elif verb == "ping":
        Machine(jobs.client)
        print(f"Slurmctld(primary) at {HOST} is UP")
    elif verb == "update":
        rest = ["=".join(rest[:2]), *rest[2:]] if subject in ("job", "jobid") else rest
        _update(jobs, {k.lower(): v for k, _, v in (word.partition("=") for word in rest)})
    elif verb in ("requeue", "requeuehold", "hold", "uhold", "release") and rest:
        ids = re.findall(r"(?:\[[^]]*\]|[^, ])+", re.sub("(?i)jobid=", "", " ".join(rest)))
        return max((_act(jobs, verb, id) for id in ids), default=0)
    else:
        raise BadInput(f"invalid keyword: {' '.join(operands[:2])}; see scontrol --help")
    return 0


def _configuration(jobs: Jobs) -> dict[str, object]:
    """What programs look up to size their arrays and pace their polling."""
    grace = jobs.settings.defaults.grace
    return {
        "ClusterName": fields.CLUSTER,
        "KillWait": f"{grace:g} sec",
        "MaxArraySize": MAX_ARRAY,
        "MinJobAge": f"{KEPT} sec",
        "SLURM_VERSION": fields.RELEASE,
    }


def _act(jobs: Jobs, verb: str, id: str) -> int:
    found = fields.find(jobs, id)
    trouble = None if found else "Invalid job id specified"
    if found and verb.startswith("requeue"):
        trouble = _requeue(jobs, found, hold=verb == "requeuehold")
    elif found and all(job.state.ended for job in found):
        trouble = "Job has already finished"
    elif ids := [job.id for job in found if job.state in (State.QUEUED, State.HELD)]:
        (jobs.client.release if verb == "release" else jobs.client.hold)(ids=ids)
    if trouble:
        complain("scontrol", f"{trouble} for job {id}")
    return int(bool(trouble))


def _requeue(jobs: Jobs, found: list[JobView], hold: bool) -> str | None:
    if not found[0].spec.foreign.get("requeue", True):
        return "Requested operation is presently disabled"
    live, ended = [j for j in found if j.state in LIVE], [j.id for j in found if j.state.ended]
    if ended:
        jobs.client.rerun(JobSpec(hold=True) if hold else JobSpec(), ids=ended)
    jobs.stop(live, "hold" if hold else "requeue", f"requeued by {user()} with scontrol")
    return None if live or ended else "Job is pending execution"


def _update(jobs: Jobs, changes: dict[str, str]) -> None:
    found = fields.find(jobs, changes.pop("jobid", changes.pop("job", "")))
    if not (ids := [job.id for job in found if not job.state.ended]):
        raise BadInput("Invalid job id specified")
    spec, more = JobSpec(), None
    for key, value in changes.items():
        if key in ("name", "jobname"):
            spec = spec.replace(name=value)
        elif key in ("timelimit", "timelimit+") and (limit := duration(value.lstrip("+"))):
            if "+" in key + value:
                more = limit
            else:
                spec = spec.replace(time=limit)
        else:
            raise BadInput(f"Update of this parameter is not supported: {key}={value}")
    if notes := jobs.client.update(spec, more_time=more, ids=ids)["notes"]:
        raise BadInput(notes[0])


def _show(jobs: Jobs, id: str, one_line: bool) -> None:
    found = [job for job in (fields.find(jobs, id) if id else jobs.all()) if job.recent]
    if id and not found:
        raise Verbatim(fields.NO_SUCH_JOB)
    if not found:
        print("No jobs in the system")
    for job in found:
        _print_record(_lines(job), one_line)


def _entity(word: str) -> str | None:
    entities = ("node", "partition", "reservation")
    stem = word.removesuffix("name").removesuffix("s")
    return next((e for e in entities if len(word) > 2 and stem and e.startswith(stem)), None)


def _show_cluster(machine: Machine, entity: str, name: str, one_line: bool) -> int:
    """Slurm says on standard output that a name was not found."""
    records: dict[str, Iterable[str]] = {}
    if entity == "node":
        records = {HOST: nodes.node_lines(machine)}
    elif entity == "partition":
        records = {each.name: nodes.partition_lines(machine, each) for each in machine.partitions}
    elif not name:
        print("No reservations in the system")
    for wanted in dict.fromkeys(_expanded(name)) or records:
        if wanted not in records:
            print(f"{entity.capitalize()} {printable(wanted)} not found")
            return 1
        _print_record(records[wanted], one_line)
    return 0


def _print_record(lines: Iterable[str], one_line: bool) -> None:
    print(" ".join(lines) if one_line else "\n   ".join(lines) + "\n")


def _lines(job: JobView) -> Iterator[str]:
    def pairs(**names: str) -> str:
        values = {key: FIELDS[name](job) for key, name in names.items()}
        return " ".join(f"{key}={'(null)' if v == '' else v}" for key, v in values.items())

    array = {} if job.index is None else {"ArrayJobId": "arrayjobid", "ArrayTaskId": "arraytaskid"}
    yield pairs(JobId="jobidraw", **array, JobName="jobname")
    yield f"UserId={user()}({os.geteuid()}) GroupId={group()}({os.getegid()})"
    yield pairs(Priority="priority", Account="account", QOS="qos")
    yield pairs(JobState="state", Reason="reason", Dependency="dependency")
    requeue = int(job.spec.foreign.get("requeue", True))
    yield f"Requeue={requeue} {pairs(Restarts='restarts')} BatchFlag=1 {pairs(ExitCode='exitcode')}"
    yield pairs(RunTime="elapsed", TimeLimit="timelimit")
    yield pairs(SubmitTime="submit", EligibleTime="submit")
    yield f"{pairs(StartTime='start')} EndTime={fields.moment(fields.end(job))}"
    yield pairs(Partition="partition")
    yield pairs(NodeList="nodelist")
    yield pairs(BatchHost="nodelist")
    yield pairs(
        NumNodes="nnodes", NumCPUs="ncpus", NumTasks="ntasks", **{"CPUs/Task": "cpuspertask"}
    )
    yield pairs(TRES="tres")
    yield pairs(ReqTRES="tres")  # from Slurm 23.02, these two stand in its place
    yield pairs(AllocTRES="tres") if job.started else "AllocTRES=(null)"
    yield pairs(MinMemoryNode="reqmem")
    for key in ("Command", "WorkDir", "Comment", "StdErr", "StdIn", "StdOut"):
        yield pairs(**{key: key.lower()})


def _expanded(hosts: str) -> list[str]:
    """`a,n[01-02,7]` is a, n01, n02 and n7."""
    names = []
    for host in re.findall(r"(?:\[[^]]*\]|[^,\s])+", hosts):
        if not (found := re.fullmatch(r"([^[]*)\[([^]]*)\](.*)", host)):
            names.append(host)
            continue
        for part in found[2].split(","):
            if not (ends := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)):
                raise BadInput(f"Invalid hostlist: {hosts}")
            numbers, tails = range(int(ends[1]), int(ends[2] or ends[1]) + 1), _expanded(found[3])
            if len(names) + len(numbers) * max(1, len(tails)) > _MOST_HOSTS:
                raise BadInput(f"Invalid hostlist: it has more than {_MOST_HOSTS} names")
            width = len(ends[1])
            names += [f"{found[1]}{n:0{width}}{tail}" for n in numbers for tail in tails or [""]]
    return names
