"""What a job file asks of a queue, which `obit run` does not have."""

import os

from obit.linux.streams import say
from obit.model.spec import JobSpec
from obit.model.units import format_size


def warn_of_requests(specs: list[JobSpec]) -> None:
    cpus = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    gpus = sum(name.startswith("nvidia") and name[6:].isdigit() for name in os.listdir("/dev"))
    warnings = []
    for spec in specs:
        if spec.cpus > cpus:
            warnings.append(f"it asks for {spec.cpus:g} CPUs, and this machine has {cpus}")
        if spec.gpus > gpus:
            asked_gpus = f"{spec.gpus:g} GPU{'s' * (spec.gpus != 1)}"
            warnings.append(f"it asks for {asked_gpus}, and this machine has {gpus} of NVIDIA's")
        if (asked := spec.request_memory or 0) > memory:
            has = format_size(memory)
            warnings.append(f"it asks for {format_size(asked)}, and this machine has {has}")
        if spec.snapshot:
            warnings.append("it asks for a snapshot, which only obit submit takes")
        if spec.after or spec.hold or spec.begin:
            warnings.append("it asks to wait, which only obit submit can do")
    say(*(f"warning: {warning}; running it now" for warning in dict.fromkeys(warnings)))
