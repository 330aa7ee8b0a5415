"""pbsnodes"""

import json
import os
import time
from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

from obit.compat import Refusal
from obit.compat.jobs import HOST, LIVE, Jobs
from obit.compat.machine import Machine
from obit.compat.pbs.words import USAGE, job_id, parse
from obit.linux.machine import memory
from obit.model.errors import BadInput
from obit.model.version import __version__

_UP = {"free", "job-exclusive"}
_LISTS = {
    **{state: {state} for state in (*_UP, "offline", "down", "unknown", "busy")},
    "all": {*_UP, "offline"},
    "up": _UP,
    "active": {"job-exclusive"},
}


def pbsnodes(words: list[str]) -> int:
    """pbsnodes [-a] [-x | -F json] [NODE]
           pbsnodes -l [all|up|active|free|offline|down]

    Shows this machine as the one node. It is offline while the queue is paused.
    """
    given, operands = parse("a c d F= l n N= o q r s= v x version", words)
    if "version" in given:
        print(f"Version: obit {__version__}")
        return 0
    if given.keys() & set("cNor"):
        raise BadInput("the node's state cannot be set here; use obit pause")
    if given.last("F", "json").lower() != "json":
        raise Refusal("the only format for -F is json", USAGE)
    listed = {"offline"}
    if "l" in given and operands and operands[0] in _LISTS:
        listed = _LISTS[operands.pop(0)]
    if unknown := [name for name in operands if name not in (HOST, ":ALL")]:
        raise BadInput(f"Unknown node  MSG=cannot locate specified node {unknown[0]}")
    jobs = Jobs()
    machine = Machine(jobs.client)
    if "l" in given:
        if _state(machine) in listed:
            print(f"{HOST:20} {_state(machine)}")
        return 0
    running = [(job_id(job.number, job.index), job.row.cpus) for job in jobs.queued(LIVE)]
    if "F" in given:
        print(json.dumps(_as_professional(machine, [id for id, _ in running]), indent=4))
    elif "x" in given:
        print(_xml({"name": HOST, **_attributes(machine, running)}))
    else:
        attributes = _attributes(machine, running).items()
        print(HOST, *(f"     {name} = {value}" for name, value in attributes), "", sep="\n")
    return 0


def _state(machine: Machine) -> str:
    return "offline" if machine.paused else "free" if machine.idle_cpus else "job-exclusive"


def _attributes(machine: Machine, running: list[tuple[str, float]]) -> dict[str, object]:
    state, (total, available) = _state(machine), memory()
    status = (
        f"opsys=linux,ncpus={machine.cpus},physmem={total >> 10}kb,availmem={available >> 10}kb,"
        f"loadave={os.getloadavg()[0]:.2f},state={state},rectime={int(time.time())}"
    )
    attributes = {"state": state, "power_state": "Running", "np": machine.cpus, "ntype": "cluster"}
    attributes |= {"jobs": ",".join(_places(running)), "status": status, "gpus": machine.gpus}
    return {name: value for name, value in attributes.items() if value}


def _places(running: list[tuple[str, float]]) -> Iterator[str]:
    """`0-3/17.host`. The numbers only count processors, as no job is bound to any."""
    first = 0
    for id, cpus in running:
        last = first + max(1, int(cpus)) - 1
        yield f"{first}/{id}" if first == last else f"{first}-{last}/{id}"
        first = last + 1


def _xml(attributes: Mapping[str, object]) -> str:
    data = ElementTree.Element("Data")
    node = ElementTree.SubElement(data, "Node")
    for name, value in attributes.items():
        ElementTree.SubElement(node, name).text = str(value)
    return ElementTree.tostring(data, encoding="unicode")


def _as_professional(machine: Machine, ids: list[str]) -> dict[str, object]:
    capacity, reserved = machine.capacity, machine.reserved
    node = {
        "Mom": HOST,
        "ntype": "PBS",
        "state": _state(machine).replace("job-exclusive", "job-busy"),
        "pcpus": machine.cpus,
        **({"jobs": ids} if ids else {}),
        "resources_available": {
            "arch": "linux",
            "host": HOST,
            "vnode": HOST,
            "ncpus": machine.cpus,
            "mem": f"{capacity.memory >> 10}kb",
            "ngpus": machine.gpus,
        },
        "resources_assigned": {
            "ncpus": machine.busy_cpus,
            "mem": f"{reserved.memory >> 10}kb",
            "ngpus": int(reserved.gpus),
        },
    }
    server = {"timestamp": int(time.time()), "pbs_version": __version__, "pbs_server": HOST}
    return {**server, "nodes": {HOST: node}}
