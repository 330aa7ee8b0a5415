"""What sbatch's options ask for, as totals over all of a job's nodes."""

import re
from typing import Any

from obit.formats.batch.options import Options, with_hyphens
from obit.formats.batch.script import said
from obit.formats.batch.values import bounded, positive
from obit.formats.source import Topic, at
from obit.model.errors import BadInput
from obit.model.units import parse_count, parse_duration, parse_size

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")

_TIME = re.compile(r"(?:([0-9]{1,12})-)?([0-9]{1,12}(?::[0-9]{1,12}){0,2})")
_TYPE = re.compile(r"(?=.*[A-Za-z])[\w.-]++")
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")
_COUNTS = (
    "ntasks",
    "ntasks-per-node",
    "ntasks-per-gpu",
    "cpus-per-task",
    "cpus-per-gpu",
    "mincpus",
)


def duration(text: str) -> float | None:
    """`M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`. None is no limit."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return None
    if not (found := _TIME.fullmatch(re.sub("-$", "-0", with_hyphens(text)))):
        raise BadInput(f"{text!r} is not a time; write minutes, H:M:S or days-H:M:S")
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return parse_duration(int(found[1] or 0) * 86400 + seconds) or None


def size(text: str) -> int:
    """A size in bytes. A bare number is MiB."""
    try:
        return parse_size(text + "M" if text[-1:].isdigit() else text)
    except BadInput:
        raise BadInput(f"{text!r} is not a size; write 500M or 4G") from None


def _fewest_nodes(text: str) -> int:
    return positive(re.split("[-,]", with_hyphens(text))[0])


def gpu_count(text: str) -> int:
    """`2`, `a100` or `a100:2`, or several with commas."""
    counts = (1 if _TYPE.fullmatch(part) else part.rpartition(":")[2] for part in text.split(","))
    return bounded(sum(map(parse_count, counts)))


def gres_gpus(text: str) -> tuple[int | None, list[str]]:
    """From `--gres=gpu`, `gpu:2`, `gpu:a100` or `gpu:a100:2`: the GPUs, and the other resources."""
    asked, others = [], []
    for resource in text.split(","):
        name, _, amount = resource.removeprefix("gres").lstrip(":/").partition(":")
        if name.lower().startswith("gpu="):
            raise BadInput("write gpu:N, with a colon")
        if name.lower() == "gpu":
            asked.append(amount or "1")
        elif name.lower() not in ("", "none"):
            others.append(name)
    return gpu_count(",".join(asked)) if asked else None, others


def per_task(text: str) -> dict[str, str]:
    """The "cpus" and "gpus" of `--tres-per-task=cpu=4,gres/gpu:a100=1`."""
    found = re.findall(r"(?:^|,)(?:gres[/:])?(cpu|gpu)(?::[A-Za-z][\w.-]*+)?[=:]([^,]*+)", text)
    return {f"{name}s": count for name, count in found}


def resources(options: Options) -> dict[str, Any]:
    """The fields of a JobSpec. `options` gains those for which --tres-per-task stands."""
    for name, amount in (options.get("tres-per-task", per_task) or {}).items():
        options.add(options.by_name["tres-per-task"].replace(name=f"{name}-per-task", value=amount))
    count = {name: options.get(name, positive) or 0 for name in _COUNTS}
    tasks, per_node = count["ntasks"], count["ntasks-per-node"]
    nodes = options.get("nodes", _fewest_nodes) or (-(-tasks // per_node) if per_node else 1) or 1
    nodes = min(nodes, tasks or nodes)  # sbatch gives up nodes that would have no task
    on_each, others = options.get("gres", gres_gpus) or (None, [])
    for name in others:
        options.warn("gres", f"has {name[:80]}, which means nothing here", Topic.UNKNOWN_HERE)
    if per_socket := options.get("gpus-per-socket", gpu_count):
        on_each = per_socket * (options.get("sockets-per-node", positive) or 1)
    gpus = options.get("gpus", gpu_count) or nodes * (
        options.get("gpus-per-node", gpu_count) or on_each or 0
    )
    each_task = options.get("gpus-per-task", gpu_count) or 0
    by_gpus = gpus * count["ntasks-per-gpu"] or (each_task and gpus // each_task)
    tasks = tasks or nodes * per_node or by_gpus or nodes
    gpus = gpus or tasks * each_task
    cpus = max(
        tasks * (count["cpus-per-task"] or 1),
        gpus * count["cpus-per-gpu"],
        nodes * count["mincpus"],
    )
    counted = [name for name in ("nodes", *_COUNTS) if name in options]
    if counted:
        with at(options.by_name[counted[-1]].label):
            bounded(cpus)
    says_gpus = on_each is not None or any(name in options for name in _GPU_OPTIONS)
    memory = sum(
        (options.get(name, size) or 0) * times
        for name, times in zip(MEMORY_OPTIONS, (nodes, cpus, gpus), strict=True)
    )
    if options.get("mem", size) == 0:
        options.warn(
            "mem", "asks for all of a node's memory; none is reserved here", Topic.UNKNOWN_HERE
        )
    return said(
        cpus=float(cpus) if counted or tasks > 1 else None,
        nodes=nodes if counted else None,
        tasks=tasks if counted or tasks > 1 else None,
        gpus=float(gpus) if says_gpus else None,
        request_memory=memory or None,
        request_disk=nodes * (options.get("tmp", size) or 0) or None,
        time=options.get("time", duration),
    )
