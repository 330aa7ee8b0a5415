"""The node and its partitions in Slurm's words, as sinfo and scontrol show them."""

import os
from collections.abc import Iterator

from obit.compat.jobs import HOST
from obit.compat.machine import Machine, Partition
from obit.compat.slurm.fields import RELEASE, size, span
from obit.linux.machine import memory
from obit.queue.replies import Amounts


def state(machine: Machine) -> str:
    """What Slurm calls the node's base state. A paused queue is a drained node besides."""
    if not machine.reserved.cpus:
        return "idle"
    return "mixed" if machine.idle_cpus else "allocated"


def gres(gpus: float) -> str:
    return f"gpu:{gpus:g}" if gpus else "(null)"


def load() -> str:
    return f"{os.getloadavg()[1]:.2f}"


def free_memory() -> int:
    return memory().available >> 20


def tres(amounts: Amounts) -> str:
    gpus = f",gres/gpu={amounts.gpus:g}" if amounts.gpus else ""
    return f"cpu={amounts.cpus:g},mem={size(amounts.memory)}{gpus}" if amounts.cpus else ""


def node_lines(machine: Machine) -> Iterator[str]:
    """As for a node that slurm.conf gives only a count of CPUs, each is a socket."""
    system, cpus = os.uname(), machine.cpus
    yield f"NodeName={HOST} Arch={system.machine} CoresPerSocket=1"
    yield f"CPUAlloc={machine.busy_cpus} CPUEfctv={cpus} CPUTot={cpus} CPULoad={load()}"
    yield "AvailableFeatures=(null)"
    yield "ActiveFeatures=(null)"
    yield f"Gres={gres(machine.gpus)}"
    yield f"NodeAddr={HOST} NodeHostName={HOST} Version={RELEASE}"
    yield f"OS={system.sysname} {system.release}"
    yield (
        f"RealMemory={machine.capacity.memory >> 20} AllocMem={machine.reserved.memory >> 20}"
        f" FreeMem={free_memory()} Sockets={cpus} Boards=1"
    )
    yield (
        f"State={state(machine).upper()}{'+DRAIN' * machine.paused} ThreadsPerCore=1 TmpDisk=0"
        " Weight=1 Owner=N/A MCS_label=N/A"
    )
    yield f"Partitions={','.join(partition.name for partition in machine.partitions)}"
    yield f"CfgTRES={tres(machine.capacity)}"
    yield f"AllocTRES={tres(machine.reserved)}"


def partition_lines(machine: Machine, partition: Partition) -> Iterator[str]:
    defaults, maxima = partition.defaults, partition.maxima

    def mebibytes(size: int | None) -> object:
        return size >> 20 if size else "UNLIMITED"

    yield f"PartitionName={partition.name}"
    yield "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL"
    yield f"AllocNodes=ALL Default={'YES' if partition.default else 'NO'} QoS=N/A"
    yield (
        f"DefaultTime={span(defaults.time) if defaults.time else 'NONE'} DisableRootJobs=NO"
        " ExclusiveUser=NO GraceTime=0 Hidden=NO"
    )
    yield (
        f"MaxNodes=UNLIMITED MaxTime={span(maxima.time)} MinNodes=0 LLN=NO"
        f" MaxCPUsPerNode={int(maxima.cpus) if maxima.given('cpus') else 'UNLIMITED'}"
    )
    yield f"Nodes={HOST}"
    yield "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO"
    yield "OverTimeLimit=NONE PreemptMode=OFF"
    yield (
        f"State={'DOWN' if partition.paused else 'UP'} TotalCPUs={machine.cpus} TotalNodes=1"
        " SelectTypeParameters=NONE"
    )
    yield "JobDefaults=(null)"
    yield (
        f"DefMemPerNode={mebibytes(defaults.request_memory)}"
        f" MaxMemPerNode={mebibytes(maxima.request_memory)}"
    )
    yield f"TRES={tres(machine.capacity)},node=1"
