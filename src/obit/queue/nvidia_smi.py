"""What `nvidia-smi` says of the machine's GPUs, and of the processes that compute on them."""

from __future__ import annotations

import re
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from xml.etree import ElementTree

_CARDS = "--query-gpu=index,uuid,memory.total,memory.used,utilization.gpu,mig.mode.current,name"
_CONTEXTS = "--query-compute-apps=gpu_uuid,pid,used_memory,process_name"
_LISTED_CARD = re.compile(r"GPU (\d+):")
_LISTED_INSTANCE = re.compile(r"\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)")
_INSTANCES = 100  # instance 2 of card 0 is GPU 102, whatever other cards there are


class Failed(OSError):
    """It gave an error, or no answer in time."""


@dataclass(frozen=True)
class Device:
    """What a job can be given: a card, or one instance of a card that MIG has split."""

    number: int
    card: int
    uuid: str
    name: str
    memory: int | None = None
    used: int | None = None
    busy: float | None = None  # the share of the last moment in which a kernel ran

    @property
    def is_instance(self) -> bool:
        return self.number != self.card


@dataclass(frozen=True)
class Context:
    """A process's presence on a device."""

    devices: tuple[int, ...]  # several, if it is not known on which instance of a card
    pid: int  # of the machine's first pid namespace; 0 if it is not given
    memory: int | None
    program: str


@dataclass(frozen=True)
class Reading:
    cards: dict[int, str]  # their UUIDs
    devices: dict[int, Device]
    contexts: tuple[Context, ...]


class NvidiaSmi:
    def __init__(self, patience: float) -> None:
        """`patience` is for a whole reading."""
        self.program = shutil.which("nvidia-smi")
        self._patience, self._deadline = patience, 0.0
        self._last: subprocess.Popen[str] | None = None

    def read(self) -> Reading:
        """Raises Failed."""
        self._deadline = time.monotonic() + self._patience
        cards, devices, split = {}, {}, []
        for index, uuid, total, used, busy, mig, name in self._rows(_CARDS):
            if (card := _number(index)) is None:  # a warning, as of a corrupt infoROM
                continue
            cards[card] = uuid
            if mig == "Enabled":
                split.append(card)
            else:
                share = None if (percent := _number(busy)) is None else percent / 100
                devices[card] = Device(card, card, uuid, name, _bytes(total), _bytes(used), share)
        if split:
            devices |= _instances(self._run("-L"))
        places: dict[str, tuple[int, ...]] = {each.uuid: (n,) for n, each in devices.items()}
        places |= {cards[c]: tuple(n for n, d in devices.items() if d.card == c) for c in split}
        contexts = tuple(
            Context(places[uuid], _number(pid) or 0, _bytes(used), program)
            for uuid, pid, used, program in self._rows(_CONTEXTS)
            if uuid in places
        )
        reading = Reading(cards, dict(sorted(devices.items())), contexts)
        return _by_instance(reading, self._run("-q", "-x")) if split else reading

    def _rows(self, query: str) -> list[list[str]]:
        """Nothing is quoted, so the one field that may hold a comma is asked for last."""
        commas = query.count(",")
        lines = self._run(query, "--format=csv,noheader,nounits").splitlines()
        rows = ([field.strip() for field in line.split(",", commas)] for line in lines)
        return [row + [""] * (commas + 1 - len(row)) for row in rows]

    def _run(self, *arguments: str) -> str:
        if self._last and self._last.poll() is None:  # even SIGKILL cannot get it out of the driver
            raise Failed(f"nvidia-smi (pid {self._last.pid}) is stuck in the driver")
        try:
            process = self._last = subprocess.Popen(
                [self.program or "nvidia-smi", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
        except OSError as error:
            raise Failed(f"nvidia-smi cannot be run: {error.strerror}") from None
        try:
            output = process.communicate(timeout=max(self._deadline - time.monotonic(), 0))[0]
        except subprocess.TimeoutExpired:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # the next run looks again
                process.wait(0.05)
            raise Failed(f"nvidia-smi gave no answer in {self._patience:g} s") from None
        if process.returncode:
            said = output.strip().partition("\n")[0][:200] or f"status {process.returncode}"
            raise Failed(f"nvidia-smi failed ({said})")
        return output


def _number(text: str | None) -> int | None:
    """None for "[N/A]", "[Insufficient Permissions]" and their like."""
    found = re.match(r"\d{1,18}\b", text or "", re.ASCII)
    return int(found[0]) if found else None


def _bytes(mebibytes: str | None) -> int | None:
    return None if (number := _number(mebibytes)) is None else number << 20


def _instance_number(card: int, index: int) -> int:
    return _INSTANCES * (card + 1) + index


def _instances(listing: str) -> dict[int, Device]:
    """From `nvidia-smi -L`, which alone has their UUIDs."""
    found, card = {}, 0
    for line in listing.splitlines():
        if heading := _LISTED_CARD.match(line):
            card = int(heading[1])
        elif instance := _LISTED_INSTANCE.match(line):
            number = _instance_number(card, int(instance[2]))
            found[number] = Device(number, card, instance[3], f"MIG {instance[1]}")
    return found


def _by_instance(reading: Reading, xml: str) -> Reading:
    """With what only `nvidia-smi -q -x` has: each instance's memory, and who is on which."""
    try:
        described = {gpu.findtext("uuid"): gpu for gpu in ElementTree.fromstring(xml).iter("gpu")}
    except ElementTree.ParseError:  # it does not escape every name; a context then counts on all
        return reading
    devices, places = dict(reading.devices), dict[int | None, set[int]]()
    for card, uuid in reading.cards.items():
        if (gpu := described.get(uuid)) is None:
            continue
        numbers = {}
        for instance in gpu.iter("mig_device"):
            number = _instance_number(card, _number(instance.findtext("index")) or 0)
            if number in devices:
                numbers[_ids(instance)] = number
                total, used = (instance.findtext(f"fb_memory_usage/{n}") for n in ("total", "used"))
                devices[number] = replace(devices[number], memory=_bytes(total), used=_bytes(used))
        for process in gpu.iter("process_info"):
            if _ids(process) in numbers:
                pid = _number(process.findtext("pid"))
                places.setdefault(pid, set()).add(numbers[_ids(process)])
    contexts = []
    for context in reading.contexts:
        exact = tuple(number for number in context.devices if number in places.get(context.pid, ()))
        contexts.append(replace(context, devices=exact or context.devices))
    return Reading(reading.cards, devices, tuple(contexts))


def _ids(element: ElementTree.Element) -> tuple[str | None, str | None]:
    return element.findtext("gpu_instance_id"), element.findtext("compute_instance_id")
