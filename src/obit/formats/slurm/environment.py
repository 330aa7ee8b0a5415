"""The variables that Slurm gives a batch script, and the patterns in its file names."""

import os
import re
from collections.abc import Callable, Mapping

from obit.formats.batch.options import Options
from obit.formats.slurm.ids import job_number
from obit.formats.slurm.resources import size
from obit.model.arrays import Array
from obit.model.placeholders import placeholder
from obit.model.spec import JobSpec

NO_INDEX = "4294967294"  # what %a gives outside an array
_WIDEST = 10
_MOST_NODES_LISTED = 1000  # a variable may hold 128 KiB
_AS_GIVEN = {
    "account": "SLURM_JOB_ACCOUNT",
    "cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "cpus-per-task": "SLURM_CPUS_PER_TASK",
    "dependency": "SLURM_JOB_DEPENDENCY",
    "export": "SLURM_EXPORT_ENV",
    "gpu-bind": "SLURM_GPU_BIND",
    "gpus": "SLURM_GPUS",
    "gpus-per-node": "SLURM_GPUS_PER_NODE",
    "gpus-per-task": "SLURM_GPUS_PER_TASK",
    "ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "qos": "SLURM_JOB_QOS",
}
_IN_MEBIBYTES = {
    "mem": "SLURM_MEM_PER_NODE",
    "mem-per-cpu": "SLURM_MEM_PER_CPU",
    "mem-per-gpu": "SLURM_MEM_PER_GPU",
}


def expand(pattern: str, values: Callable[[int], Mapping[str, str]]) -> str:
    """A file name with patterns such as `%j` filled in.

    `values` has each letter's, for a width. A backslash anywhere turns the patterns off.
    """
    if "\\" in pattern:
        return pattern.replace("\\", "")

    def value(found: re.Match[str]) -> str:
        return {"%": "%", **values(min(int(found[1] or 0), _WIDEST))}.get(found[2], found[0])

    return re.sub(r"%([0-9]{0,4})(.)", value, pattern)


def file_name(pattern: str, in_array: bool) -> str:
    def values(width: int) -> dict[str, str]:
        return {
            "A": placeholder("array_id", width),
            "a": placeholder("index", width) if in_array else NO_INDEX,
            "j": job_number(in_array, width),
            "J": job_number(in_array, width),
            "N": placeholder("host"),
            "n": "0".zfill(width),
            "s": "batch",
            "t": "0".zfill(width),
            "u": placeholder("user"),
            "x": placeholder("name"),
        }

    return expand(pattern, values)


def node_list(host: str, nodes: int) -> str:
    """SLURM_JOB_NODELIST, in which every node that the job asks for is this machine."""
    return ",".join([host] * min(nodes, _MOST_NODES_LISTED))


def environment(job: JobSpec, options: Options) -> dict[str, str]:
    host = placeholder("host")
    hosts = node_list(host, job.nodes)
    env = {
        "ENVIRONMENT": "BATCH",
        "SLURM_CLUSTER_NAME": "obit",
        "SLURM_JOB_NAME": placeholder("name"),
        "SLURM_JOB_PARTITION": job.foreign.get("queue", "default"),
        "SLURM_JOB_USER": placeholder("user"),
        "SLURM_JOB_UID": str(os.getuid()),
        "SLURM_JOB_GID": str(os.getgid()),
        "SLURM_SUBMIT_DIR": placeholder("folder"),
        "SLURM_CPUS_ON_NODE": str(-(-int(job.cpus) // job.nodes)),
        "SLURM_JOB_CPUS_PER_NODE": spread(int(job.cpus), job.nodes),
        "SLURM_TASKS_PER_NODE": spread(job.tasks, job.nodes),
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job_number(bool(job.array))),
        **dict.fromkeys(("SLURM_SUBMIT_HOST", "SLURMD_NODENAME"), host),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), hosts),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), str(job.nodes)),
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"), "0"),
    }
    # MPICH's and Intel's mpiexec would see those, and ask a Slurm that is not there for its ranks.
    env |= dict.fromkeys(("HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"), "fork")
    env |= {variable: options.text(name) for name, variable in _AS_GIVEN.items() if name in options}
    for name, variable in _IN_MEBIBYTES.items():
        if amount := options.get(name, size):
            env[variable] = str(-(-amount >> 20))
    if any(name in options for name in ("ntasks", "ntasks-per-node", "ntasks-per-gpu")):
        env |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), str(job.tasks))
    if job.gpus:
        env["SLURM_GPUS_ON_NODE"] = str(-(-int(job.gpus) // job.nodes))
    return env | (_of_array(job.array) if job.array else {})


def _of_array(array: Array) -> dict[str, str]:
    ranges = array.ranges()
    return {
        "SLURM_ARRAY_JOB_ID": placeholder("array_id"),
        "SLURM_ARRAY_TASK_ID": placeholder("index"),
        "SLURM_ARRAY_TASK_COUNT": str(array.size),
        "SLURM_ARRAY_TASK_MIN": str(ranges[0][0]),
        "SLURM_ARRAY_TASK_MAX": str(ranges[-1][-1]),
        "SLURM_ARRAY_TASK_STEP": str(ranges[0].step if len(ranges) == 1 else 1),
    }


def spread(total: int, nodes: int) -> str:
    """Tasks over nodes in Slurm's notation: seven over three is `3,2(x2)`."""
    each, extra = divmod(total, nodes)
    groups = ((each + 1, extra), (each, nodes - extra))
    return ",".join(f"{n}(x{times})" if times > 1 else str(n) for n, times in groups if times)
