"""Turns a client's line into a request, and checks what its types cannot say."""

from __future__ import annotations

import os
from typing import Any

from obit.model.arrays import MAX_ARRAY
from obit.model.errors import BadField, BadInput
from obit.model.placeholders import spelled_out
from obit.model.record import Data
from obit.model.spec import MAX_STEPS, JobSpec
from obit.model.units import LARGEST
from obit.model.version import __version__
from obit.queue.protocol import VERSION
from obit.queue.requests import Request, Submit


def read_request(message: Data) -> Request[Any]:
    """Raises BadInput."""
    if message.get("v") != VERSION:
        raise BadInput(
            f"the daemon (obit {__version__}) speaks version {VERSION} of the protocol, not"
            f" {message.get('v')!r:.40}; after an upgrade, run obit daemon stop"
        )
    op = message.get("op")
    try:
        request: Request[Any] = Request.from_request(message)
    except BadField as error:
        raise BadInput(f"the {op} request is malformed: {error!s:.300}") from None
    if type(request) is Request:
        raise BadInput(
            f"the daemon knows no request {op!r:.80}; after an upgrade, run obit daemon stop"
        )
    return request


def check_submission(request: Submit) -> None:
    """Raises BadInput."""
    if not 0 < len(request.specs) <= MAX_ARRAY:
        raise BadInput(f"a submission needs from 1 to {MAX_ARRAY} jobs")
    for spec in request.specs:
        _check_spec(spec)
    context = request.context
    texts = (context.folder, *context.environ, *context.environ.values())
    between = {max(len(spec.columns) - 1, 0) for spec in request.specs}  # NULs part a task's values
    found = {item.count("\0") for item in request.items or ()}
    if "\0" in "".join(texts) or (found and len(found | between) > 1):
        raise BadInput("a job's folder, environment and items cannot hold a NUL")
    if not os.path.isabs(context.folder):
        raise BadInput(f"the job's folder, {context.folder!r}, is not an absolute path")


def _check_spec(spec: JobSpec) -> None:
    check_command(spec)
    if spec.snapshot and not spec.frozen:
        raise BadInput("the job asks for a snapshot, and none was taken")
    indices = spec.array.indices if spec.array else (0,)
    if not 0 < len(indices) <= MAX_ARRAY or len(set(indices)) < len(indices):
        raise BadInput(f"an array needs from 1 to {MAX_ARRAY} indices, all different")
    if min(indices) < 0 or max(indices) > LARGEST:
        raise BadInput(f"an array's indices must be from 0 to {LARGEST}")


def check_command(spec: JobSpec) -> None:
    """Raises BadInput."""
    if not 0 < len(spec.steps) <= MAX_STEPS or not all(step.argv for step in spec.steps):
        raise BadInput(f"a job needs from 1 to {MAX_STEPS} steps, each with a command")
    try:
        for text in (spec.title, *(word for step in spec.steps for word in step.argv)):
            spelled_out(text)
    except (ValueError, OverflowError, MemoryError):  # what follows the NUL is no placeholder
        raise BadInput("a job's name and arguments cannot hold a NUL") from None
