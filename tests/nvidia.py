"""A stand-in for nvidia-smi, in the formats of the real one. Run as a program, it is that."""

import json
import os
import sys
import time
from pathlib import Path

NAME = "NVIDIA A100-SXM4-80GB"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."


def uuid(card, instance=None):
    start = f"GPU-{card}513536b" if instance is None else f"MIG-{card}{instance}b88891"
    return f"{start}-7d19-9063-b049-1e69664bb298"


def context(card, pid, memory=9000, name="python", instance=None):
    """`memory` is in MiB, or is what nvidia-smi says in place of that."""
    return {"card": card, "pid": pid, "memory": memory, "name": name, "instance": instance}


class Machine:
    """Puts the stand-in first on the PATH. `cards` has each card's number of MIG instances."""

    def __init__(self, monkeypatch):
        self._file, program = Path("gpus.json").absolute(), Path("bin/nvidia-smi").absolute()
        self._state = {"cards": [0, 0, 0], "contexts": [], "busy": 0, "fault": None}
        self.set()
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\nexec {sys.executable} -IS {__file__} {self._file} "$@"\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
        for name in [name for name in os.environ if name.endswith("_VISIBLE_DEVICES")]:
            monkeypatch.delenv(name)

    def set(self, **changes):
        """`fault` is "down" or "hung"."""
        self._state |= changes
        self._file.with_suffix(".new").write_text(json.dumps(self._state))
        self._file.with_suffix(".new").replace(self._file)


def _cards(state):
    for card, instances in enumerate(state["cards"]):
        sizes = [each["memory"] for each in state["contexts"] if each["card"] == card]
        used = sum(size for size in sizes if isinstance(size, int))
        yield {
            "index": card,
            "uuid": uuid(card),
            "name": NAME,
            "memory.total": 81920,
            "memory.used": used,
            "utilization.gpu": "[N/A]" if instances else state["busy"] * bool(used),
            "mig.mode.current": "Enabled" if instances else "Disabled",
        }


def _contexts(state):
    """On a split card, this query names only the card."""
    for each in state["contexts"]:
        yield {
            "gpu_uuid": uuid(each["card"]),
            "pid": each["pid"],
            "used_memory": each["memory"],
            "process_name": each["name"],
        }


def _listing(state):
    for card, instances in enumerate(state["cards"]):
        yield f"GPU {card}: {NAME} (UUID: {uuid(card)})"
        for at in range(instances):
            yield f"  MIG 1g.20gb     Device  {at}: (UUID: {uuid(card, at)})"


def _element(name, content):
    return f"<{name}>{content}</{name}>"


def _xml(state):
    def ids(instance):
        gpu, compute = ("N/A", "N/A") if instance is None else (instance + 3, 0)
        return _element("gpu_instance_id", gpu) + _element("compute_instance_id", compute)

    yield '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'
    yield "<nvidia_smi_log>"
    for card, instances in enumerate(state["cards"]):
        yield f'<gpu id="00000000:0{card}:00.0"><mig_devices>'
        for at in range(instances):
            memory = _element("fb_memory_usage", "<total>19968 MiB</total><used>12 MiB</used>")
            yield f"<mig_device><index>{at}</index>{ids(at)}{memory}</mig_device>"
        yield f"</mig_devices><uuid>{uuid(card)}</uuid><processes>"
        for each in (each for each in state["contexts"] if each["card"] == card):
            yield f"<process_info>{ids(each['instance'])}<pid>{each['pid']}</pid></process_info>"
        yield "</processes></gpu>"
    yield "</nvidia_smi_log>"


def main(file, *words):
    deadline = time.monotonic() + 25
    while (state := json.loads(Path(file).read_text()))["fault"] == "hung":
        if time.monotonic() > deadline or Path(file).with_name("over").exists():
            return 255
        time.sleep(0.1)
    if state["fault"]:
        print(NO_DRIVER)
        return 9
    query, _, fields = words[0].partition("=")
    if fields:
        assert words[1:] == ("--format=csv,noheader,nounits",)
        rows = {"--query-gpu": _cards, "--query-compute-apps": _contexts}[query](state)
        lines = (", ".join(str(row[field]) for field in fields.split(",")) for row in rows)
    else:
        lines = {("-L",): _listing, ("-q", "-x"): _xml}[words](state)
    sys.stdout.writelines(line + "\n" for line in lines)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
