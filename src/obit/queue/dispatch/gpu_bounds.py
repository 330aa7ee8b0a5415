"""Holds each job to the GPUs that its submitter chose, and says where that cannot be done."""

from __future__ import annotations

from math import ceil

from obit.model.errors import BadInput
from obit.model.spec import JobSpec
from obit.queue.dispatch.gpu_variables import Bound, bound
from obit.queue.dispatch.settings import QueueSettings
from obit.queue.requests import Submitter


def sets_variables(settings: QueueSettings) -> bool:
    """True if the queue has GPUs, or may have: its first look is not over."""
    first_look = settings.gpus.uncounted and not settings.gpus.looks
    return bool(settings.devices) or (first_look and settings.config.gpus is None)


def _bound(settings: QueueSettings, spec: JobSpec, submitter: Submitter) -> Bound | None:
    if spec.engine != "local" or not sets_variables(settings):
        return None
    return bound(spec, submitter, settings.devices, settings.gpus.seen)


def among(settings: QueueSettings, spec: JobSpec, submitter: Submitter) -> tuple[int, ...] | None:
    """For the scheduler: the positions of the GPUs that the job may have."""
    found = _bound(settings, spec, submitter)
    return settings.positions(found.numbers) if found else None


def excess(settings: QueueSettings, spec: JobSpec, submitter: Submitter) -> str | None:
    """Words, if the job needs more GPUs than its submitter lets it have."""
    found = None if settings.gpus.uncounted else _bound(settings, spec, submitter)
    if found is None or ceil(spec.gpus) <= len(found.numbers):
        return None
    return (
        f"it needs {spec.gpus:g} of the queue's GPUs, and {found.words} leaves it"
        f" {len(found.numbers)}"
    )


def admit(settings: QueueSettings, spec: JobSpec, submitter: Submitter) -> None:
    """Raises BadInput."""
    if words := excess(settings, spec, submitter):
        raise BadInput(f"the job can never start: {words}; ask for fewer, or submit without that")


def warnings(settings: QueueSettings, spec: JobSpec, submitter: Submitter) -> list[str]:
    """Words, if the submitter chose GPUs and the job will see none."""
    if spec.gpus or (found := _bound(settings, spec, submitter)) is None or found.hides_all:
        return []
    return [f"the job asks for no GPU, so it sees none despite {found.words}; add --gpus 1"]
