"""Turns a client's line into a request, and checks what its types cannot say."""

from __future__ import annotations

import os
from typing import Any

from obit.model.arrays import MAX_ARRAY, MAX_LISTED, Array, are_apart, check_dependency_count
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
    if not 0 < len(request.specs) <= MAX_LISTED:
        raise BadInput(f"a submission needs from 1 to {MAX_LISTED} jobs")
    if len(request.items or ()) > MAX_LISTED:
        raise BadInput(f"a list may have at most {MAX_LISTED} items")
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
    check_dependency_count(len(spec.after))
    if spec.array:
        _check_array(spec.array)


def _check_array(array: Array) -> None:
    ends = [*array.indices, *(end for start, stop, _ in array.spans for end in (start, stop - 1))]
    if ends and (min(ends) < 0 or max(ends) > LARGEST):
        raise BadInput(f"an array's indices must be from 0 to {LARGEST}")
    if array.spans:
        is_sound = not array.indices and all(a < b and step > 0 for a, b, step in array.spans)
        if not (is_sound and are_apart(array.ranges()) and array.size <= MAX_ARRAY):
            raise BadInput(f"an array's spans must be in order, with at most {MAX_ARRAY} tasks")
    elif not 0 < array.size <= MAX_LISTED or len(set(array.indices)) < array.size:
        raise BadInput(f"an array needs from 1 to {MAX_LISTED} indices, all different")


def check_size(spec: JobSpec, tasks: int, at_once: int | None) -> None:
    """Refuses a huge array whose tasks would all have to be held one by one."""
    if tasks <= MAX_LISTED:
        return
    if spec.engine != "local" or spec.companion:
        raise BadInput(f"an array for {spec.engine} may have at most {MAX_LISTED} tasks")
    if not (spec.cpus or at_once):
        raise BadInput(f"with --cpus 0, all {tasks} tasks would start at once; give --at-once")


def check_command(spec: JobSpec) -> None:
    """Raises BadInput."""
    if not 0 < len(spec.steps) <= MAX_STEPS or not all(step.argv for step in spec.steps):
        raise BadInput(f"a job needs from 1 to {MAX_STEPS} steps, each with a command")
    try:
        for text in (spec.title, *(word for step in spec.steps for word in step.argv)):
            spelled_out(text)
    except (ValueError, OverflowError, MemoryError):  # what follows the NUL is no placeholder
        raise BadInput("a job's name and arguments cannot hold a NUL") from None
