"""sinfo"""

import os
import time

from obit.compat import options
from obit.compat.jobs import HOST
from obit.compat.machine import Machine, Partition
from obit.compat.slurm import as_json, nodes
from obit.compat.slurm.fields import RELEASE, VERSION, span
from obit.compat.slurm.layout import as_format, check_format, formatted
from obit.formats.batch.options import Grammar
from obit.model.errors import BadInput
from obit.queue.client import Client

_GRAMMAR = Grammar(
    "d,dead o,format= O,Format= R,list-reasons l,long N,Node n,nodes= h,noheader p,partition="
    " T,reservation t,states= s,summarize V,version json",
    "a,all M,clusters= e,exact federation hide local noconvert r,responding S,sort= v,verbose",
)
# The first whose options are all given. `#` is the width of the longest value.
_LAYOUTS = {
    ("list-reasons", "long"): "%20E %12U %19H %6t %N",
    ("list-reasons",): "%20E %9u %19H %N",
    ("summarize",): "%#P %.5a %.10l %.16F %N",
    ("Node", "long"): "%#N  %.6D %#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("Node",): "%#N %.6D %#P %6t",
    ("long",): "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    (): "%#P %.5a %.10l %.6D %.6t %N",
}
# By the letter of --format: the name for --Format, and the heading.
_COLUMNS = {
    "a": ("available", "AVAIL"),
    "A": ("nodeai", "NODES(A/I)"),
    "b": ("features_act", "ACTIVE_FEATURES"),
    "B": ("maxcpuspernode", "MAX_CPUS_PER_NODE"),
    "c": ("cpus", "CPUS"),
    "C": ("cpusstate", "CPUS(A/I/O/T)"),
    "d": ("disk", "TMP_DISK"),
    "D": ("nodes", "NODES"),
    "e": ("freemem", "FREE_MEM"),
    "E": ("reason", "REASON"),
    "f": ("features", "AVAIL_FEATURES"),
    "F": ("nodeaiot", "NODES(A/I/O/T)"),
    "g": ("groups", "GROUPS"),
    "G": ("gres", "GRES"),
    "h": ("oversubscribe", "OVERSUBSCRIBE"),
    "H": ("timestamp", "TIMESTAMP"),
    "i": ("reservation", "RESERVATION"),
    "I": ("priorityjobfactor", "PRIO_JOB_FACTOR"),
    "l": ("time", "TIMELIMIT"),
    "L": ("defaulttime", "DEFAULTTIME"),
    "m": ("memory", "MEMORY"),
    "M": ("preemptmode", "PREEMPT_MODE"),
    "n": ("nodehost", "HOSTNAMES"),
    "N": ("nodelist", "NODELIST"),
    "o": ("nodeaddr", "NODE_ADDR"),
    "O": ("cpusload", "CPU_LOAD"),
    "p": ("prioritytier", "PRIO_TIER"),
    "P": ("partition", "PARTITION"),
    "r": ("root", "ROOT"),
    "R": ("partitionname", "PARTITION"),
    "s": ("size", "JOB_SIZE"),
    "S": ("allocnodes", "ALLOCNODES"),
    "t": ("statecompact", "STATE"),
    "T": ("statelong", "STATE"),
    "u": ("user", "USER"),
    "U": ("userlong", "USER"),
    "v": ("version", "VERSION"),
    "V": ("cluster", "CLUSTER"),
    "w": ("weight", "WEIGHT"),
    "X": ("sockets", "SOCKETS"),
    "Y": ("cores", "CORES"),
    "z": ("socketcorethread", "S:C:T"),
    "Z": ("threads", "THREADS"),
    # These have no letter in Slurm.
    "\1": ("allocmem", "ALLOCMEM"),
    "\2": ("gresused", "GRES_USED"),
    "\3": ("statecomplete", "STATECOMPLETE"),
    "\4": ("comment", "COMMENT"),
    "\5": ("extra", "EXTRA"),
}
_SHORT_STATES = {"mixed": "mix", "allocated": "alloc", "drained": "drain", "draining": "drng"}
_STATES = """
    all alloc allocated cloud comp completing down drain drained draining fail future futr idle
    maint mix mixed no_respond npc perfctrs planned power_down powered_down powering_down
    powering_up reboot_issued reboot_requested reserved resv unk unknown
"""


def sinfo(words: list[str]) -> int:
    """sinfo [-p PARTITIONS] [-n NODES] [-t STATES] [-h] [-l] [-N | -s | -R]
          [-o FORMAT | -O FIELDS | --json]

    Shows this machine as the one node, and each queue in config.toml as a partition.
    """
    given, _ = options.parse(_GRAMMAR, words)
    if "version" in given or "reservation" in given:
        print(VERSION if "version" in given else "No reservations in the system")
        return 0
    layout, machine = _layout(given), Machine(Client())
    if "json" in given:
        as_json.print_nodes(machine)
        return 0
    wanted = given.items_of("partition") or os.environ.get("SINFO_PARTITION", "").split(",")
    rows = [
        _values(machine, partition)
        for partition in (machine.partitions if _shows_node(machine, given) else ())
        if partition.name in wanted or not any(wanted)
    ]
    for letter in "PRN":
        width = max([len(_COLUMNS[letter][1]), *(len(str(row[letter])) for row in rows)])
        layout = layout.replace(f"%#{letter}", f"%{width}{letter}")
    check_format(layout, _COLUMNS, "node")
    if "noheader" not in given:
        if "long" in given:
            print(time.ctime())
        print(formatted(layout, lambda letter: _COLUMNS[letter][1]))
    lines = [formatted(layout, row.__getitem__) for row in rows]
    for line in lines if "Node" in given else dict.fromkeys(lines):
        print(line)
    return 0


def _layout(given: options.Given) -> str:
    if "Format" in given:
        letters = {name: letter for letter, (name, _) in _COLUMNS.items()}
        return as_format(given.items_of("Format"), letters, "node")
    usual = next(layout for names, layout in _LAYOUTS.items() if given.keys() >= set(names))
    layout = given.last("format", os.environ.get("SINFO_FORMAT", usual))
    every = "|".join(f"%{letter}" for letter in _COLUMNS if letter.isalpha())
    return every if layout == "%all" else layout


def _state(machine: Machine) -> str:
    if machine.paused:
        return "draining" if machine.reserved.cpus else "drained"
    return nodes.state(machine)


def _shows_node(machine: Machine, given: options.Given) -> bool:
    states = {name.lower() for name in given.items_of("states")}
    if unknown := states - set(_STATES.split()):
        raise BadInput(f"Invalid node state specified: {min(unknown)}")
    base = nodes.state(machine)
    own = {"all", base, _SHORT_STATES.get(base, base), _state(machine)}
    own |= {"drain"} if machine.paused else set()
    return (
        "dead" not in given
        and (machine.paused or "list-reasons" not in given)
        and (not states or bool(states & own))
        and HOST in (given.items_of("nodes") or [HOST])
    )


def _values(machine: Machine, partition: Partition) -> dict[str, object]:
    """By letter. Those of which obit has no notion are as Slurm has them when they are not set."""
    state, maxima, usual_time = _state(machine), partition.maxima, partition.defaults.time
    busy = int(bool(machine.reserved.cpus))
    idle, other = (0, 1 - busy) if machine.paused else (1 - busy, 0)
    spare_cpus = f"0/{machine.idle_cpus}" if machine.paused else f"{machine.idle_cpus}/0"
    return {
        **dict.fromkeys("nNo", HOST),
        **dict.fromkeys("DIpwYZ", 1),
        **dict.fromkeys("bf\4\5", "(null)"),
        **dict.fromkeys("gS", "all"),
        **dict.fromkeys("HuU", "Unknown"),
        **dict.fromkeys("cX", machine.cpus),
        "d": 0,
        "h": "NO",
        "i": "",
        "M": "OFF",
        "r": "no",
        "s": "1-infinite",
        "v": RELEASE,
        "V": "N/A",
        "a": "down" if partition.paused else "up",
        "A": f"{busy}/{idle}",
        "B": int(maxima.cpus) if maxima.given("cpus") else "UNLIMITED",
        "C": f"{machine.busy_cpus}/{spare_cpus}/{machine.cpus}",
        "e": nodes.free_memory(),
        "E": "paused" if machine.paused else "none",
        "F": f"{busy}/{idle}/{other}/1",
        "G": nodes.gres(machine.gpus),
        "l": span(maxima.time, short=True) if maxima.time else "infinite",
        "L": span(usual_time, short=True) if usual_time else "n/a",
        "m": machine.capacity.memory >> 20,
        "O": nodes.load(),
        "P": partition.name + "*" * partition.default,
        "R": partition.name,
        "t": _SHORT_STATES.get(state, state),
        "T": state,
        "z": f"{machine.cpus}:1:1",
        "\1": machine.reserved.memory >> 20,
        "\2": f"gpu:{machine.reserved.gpus:g}" if machine.gpus else "(null)",
        "\3": nodes.state(machine) + "+drain" * machine.paused,
    }
