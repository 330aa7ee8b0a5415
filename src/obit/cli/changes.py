"""The new command that `update` and `rerun` take after `--`."""

from __future__ import annotations

from obit.cli.choice import chosen
from obit.cli.parser import Arguments
from obit.model.spec import JobSpec, command_job
from obit.queue.protocol import is_id
from obit.queue.requests import Chosen

ABOUT = (
    "A new COMMAND is read as obit submit read the old one: {NAME} stands for a sweep's value, and"
    " {} for a line of --each-line."
)


def choice_and_command(arguments: Arguments) -> tuple[Chosen, JobSpec]:
    """The spec has no field if no command was given."""
    words, at = arguments.operands, arguments.before_dashes
    if at is None or all(map(is_id, " ".join(words[at:]).split())):  # ids may follow the dashes too
        return chosen(arguments), JobSpec()
    return chosen(arguments, words[:at]), command_job(words[at:])
