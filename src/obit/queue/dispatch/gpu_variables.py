"""The variables that say which GPUs a process may use: a submitter's, and those that a job gets.

ROCm's runtime first keeps the cards in ROCR_VISIBLE_DEVICES, and numbers them anew from 0. HIP
picks among those by HIP_VISIBLE_DEVICES, or else by CUDA_VISIBLE_DEVICES, and OpenCL by
GPU_DEVICE_ORDINAL. So a job's own numbers hold only where ROCR_VISIBLE_DEVICES is unset.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from obit.model.placeholders import fill, placeholder
from obit.model.spec import JobSpec
from obit.queue.nvidia_smi import Reading
from obit.queue.requests import Submitter

CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_OPENCL = "GPU_DEVICE_ORDINAL"
_OURS = "OBIT_GPUS"  # by it, a job that submits another is not taken to have chosen its cards
_CHOOSING = (CUDA, HIP, ROCR)
NAMES = (*_CHOOSING, _OPENCL, _OURS)


class Bound(NamedTuple):
    """The GPUs that a submitter lets a job have."""

    numbers: frozenset[int]
    words: str  # the variables that say so
    hides_all: bool  # they are meant to allow none


def for_job(has_any: bool) -> dict[str, str]:
    """Whoever starts the job fills the placeholder `gpus`, over variables `without_rocr`."""
    names = [name for name in NAMES if name != ROCR or not has_any]
    # CUDA numbers the fastest device first unless it is told to count as nvidia-smi does.
    return dict.fromkeys(names, placeholder("gpus")) | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def without_rocr(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name != ROCR}


def chosen_in(environ: Mapping[str, str]) -> dict[str, str]:
    """Those of the variables that are set, and not by obit."""
    return {n: environ[n] for n in _CHOOSING if n in environ and environ[n] != environ.get(_OURS)}


def bound(
    spec: JobSpec, submitter: Submitter, numbers: Sequence[int], seen: Reading | None
) -> Bound | None:
    """Which of the GPUs with these `numbers` the job may have. None if nobody has said."""
    environ = submitter.environ
    own = {
        name: fill(spec.env[name], lambda key: environ.get(key.removeprefix("env:"), ""))
        for name in _CHOOSING
        if name in spec.env
    }
    chosen = submitter.chosen_gpus | chosen_in({**own, _OURS: environ.get(_OURS, "\0")})
    if seen and seen.cards:
        used = [CUDA] if CUDA in chosen else []
        allowed = _of_nvidia(chosen.get(CUDA, ""), numbers, seen)
    else:
        used = [name for name in (ROCR, HIP if HIP in chosen else CUDA) if name in chosen]
        cards = list(range(max(numbers, default=0) + 1))
        for name in used:
            cards = [cards[at] for at in _indices(chosen[name]) if at < len(cards)]
        allowed = frozenset(cards).intersection(numbers)
    words = " and ".join(f"{name}={chosen[name]:.200}" for name in used)
    hides_all = any(chosen[name].strip() in ("", "-1") for name in used)
    return Bound(allowed, words, hides_all) if used else None


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]


def _is_index(entry: str) -> bool:
    return entry.isascii() and entry.isdigit() and len(entry) < 10


def _indices(text: str) -> list[int]:
    """As CUDA and ROCm do, it stops at an entry that is none, such as -1."""
    indices = []
    for entry in _entries(text):
        if not _is_index(entry):
            break
        indices.append(int(entry))
    return indices


def _of_nvidia(text: str, numbers: Sequence[int], seen: Reading) -> frozenset[int]:
    """An entry is a card's index, or the start of a card's or an instance's UUID."""
    allowed: set[int] = set()
    for entry in _entries(text):
        if _is_index(entry):
            cards = {int(entry)}
        elif entry.startswith(("GPU-", "MIG-")):
            cards = {card for card, uuid in seen.cards.items() if uuid.startswith(entry)}
        else:
            break
        allowed |= cards
        allowed |= {
            number
            for number, device in seen.devices.items()
            if device.card in cards or device.uuid.startswith(entry)
        }
    return frozenset(allowed.intersection(numbers))
