"""What sbatch is asked for. Every value is one argument, and none goes into the script."""

from __future__ import annotations

import shlex
from math import ceil

from obit.engines.slurm.allocation import time_to_stop
from obit.formats.batch.options import Option, Options
from obit.formats.slurm.resources import MEMORY_OPTIONS, resources
from obit.model.placeholders import spelled_out
from obit.model.spec import JobSpec
from obit.model.text import printable

_SPARE_TIME = 30  # for Python to start on the node, and for the journal's last lines
_KEEPER_MEMORY = 64 << 20
# The queue or the keeper sees to these options of a #SBATCH file.
_OURS = {
    *("array", "chdir", "dependency", "error", "export", "export-file", "get-user-env", "hold"),
    *("input", "job-name", "open-mode", "output", "priority", "signal", "time", "clusters"),
    *("begin", "parsable", "quiet", "wait", "wrap", "help", "usage", "version", "test-only"),
}
_LAYOUT = ("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu", "mincpus")
_GPUS = ("gpus", "gpus-per-node", "gpus-per-task", "gres")


def arguments(spec: JobSpec) -> tuple[str, ...]:
    """Of an option that is given twice, sbatch takes the last."""
    options = {"job-name": printable(spelled_out(spec.title))[:200]} | _resources(spec)
    if spec.time is not None:
        options["time"] = str(ceil((spec.time + time_to_stop(spec) + _SPARE_TIME) / 60))
    for name in ("partition", "account"):
        if value := getattr(spec, name):
            options[name] = value
    # An option that obit does not know, such as a site's own, has its dashes already.
    words = [
        (name if name[0] == "-" else f"--{name}") + (value and f"={value}")
        for name, value in options.items()
    ]
    return (*words, *shlex.split(spec.sbatch or ""))


def _resources(spec: JobSpec) -> dict[str, str]:
    """A #SBATCH file's own words stand, except where the command line has said otherwise."""
    written = spec.foreign.get("options", {}) if spec.dialect == "slurm" else {}
    options = {name: value for name, value in written.items() if name not in _OURS}
    read = Options([])
    for name, value in options.items():
        read.add(Option(name=name, value=value, place="", written=name))
    said = JobSpec(**resources(read))

    def instead_of(names: tuple[str, ...], new: dict[str, int]) -> None:
        for name in names:
            options.pop(name, None)
        options.update({name: str(amount) for name, amount in new.items() if amount})

    if (spec.cpus, spec.nodes) != (said.cpus, said.nodes):
        tasks = max(spec.tasks, spec.nodes)
        each = ceil(spec.cpus / tasks)
        instead_of(_LAYOUT, {"nodes": spec.nodes, "ntasks": tasks, "cpus-per-task": each})
    if spec.gpus != said.gpus:
        instead_of(_GPUS, {})
        options |= {"gres": f"gpu:{ceil(spec.gpus / spec.nodes)}"} if spec.gpus else {}
    memory = spec.request_memory
    if memory is None and (limit := spec.memory or spec.soft_memory):
        memory = (limit + _KEEPER_MEMORY) * spec.nodes  # so that the keeper's limit is met first
    if memory != said.request_memory:
        instead_of(MEMORY_OPTIONS, {"mem": ceil((memory or 0) / spec.nodes / (1 << 20))})
    return options
