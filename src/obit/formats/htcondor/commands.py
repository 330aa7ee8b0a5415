"""The submit commands that mean something here, and how their values are written."""

import re
from collections.abc import Callable
from functools import partial

from obit.formats.htcondor.library import evaluate
from obit.model.errors import BadInput

POLICIES = (
    *("periodic_hold", "periodic_remove", "periodic_release", "periodic_vacate"),
    *("on_exit_hold", "on_exit_remove", "retry_until", "leave_in_queue"),
)
POLICY_DETAILS = (
    *("periodic_hold_reason", "periodic_hold_subcode"),
    *("on_exit_hold_reason", "on_exit_hold_subcode"),
)
TRANSFERS = (
    *("should_transfer_files", "when_to_transfer_output", "transfer_executable"),
    *("transfer_input_files", "transfer_output_files", "transfer_output_remaps"),
    *("preserve_relative_paths", "stream_output", "stream_error"),
    *("output_destination", "output_directory"),
)
ALWAYS_TRANSFER = ("YES", "TRUE", "ALWAYS")
_OTHERS = (
    *("executable", "arguments", "environment", "getenv", "universe", "batch_name", "priority"),
    *("input", "output", "error", "log", "initialdir", "hold", "max_retries", "success_exit_code"),
    *("request_cpus", "request_memory", "request_disk", "request_gpus"),
    *("kill_sig", "remove_kill_sig", "hold_kill_sig", "kill_sig_timeout", "job_max_vacate_time"),
    *("allowed_execute_duration", "allowed_job_duration", "shell"),
    *("checkpoint_exit_code", "noop_job", "noop_job_exit_code", "deferral_time"),
)
_ALSO = {
    "arguments": ("args",),
    "environment": ("env",),
    "input": ("stdin",),
    "output": ("stdout",),
    "error": ("stderr",),
    "checkpoint_exit_code": ("my.successcheckpointexitcode",),
    "leave_in_queue": ("leavejobinqueue", "my.leavejobinqueue"),
    "log": ("userlog",),
    "initialdir": ("initial_dir", "iwd"),
    "priority": ("prio", "jobprio"),
    "batch_name": ("jobbatchname", "my.jobbatchname"),
    "transfer_input_files": ("transferinput",),
    "transfer_output_files": ("transferoutput",),
}


def _spellings(command: str) -> tuple[str, ...]:
    """The first that a file sets is the one that counts."""
    joined = command.replace("_", "")
    attribute = (joined, f"my.{joined}") if "_" in command else ()
    return (command, *attribute, *_ALSO.get(command, ()))


SPELLINGS = {name: _spellings(name) for name in (*POLICIES, *POLICY_DETAILS, *TRANSFERS, *_OTHERS)}
COMMAND_KEYS = frozenset(key for keys in SPELLINGS.values() for key in keys)

_QUOTED_WORD = re.compile(r"(?>(?:'(?>(?:[^']|'')*)'|[^\s'])+)|(')")


def attribute_name(command: str) -> str:
    """`periodic_remove` is `PeriodicRemove` in a job ad."""
    return command.replace("leave_in", "leave_job_in").title().replace("_", "")


def parse_boolean(text: str) -> bool:
    if text.lower() in ("true", "t", "yes", "y", "false", "f", "no", "n"):
        return text[0] in "tTyY"
    value = evaluate(text, {})
    if not isinstance(value, int | float):
        raise BadInput(f"{text!r} is neither true nor false")
    return bool(value)


def _one_of(words: tuple[str, ...], text: str) -> str:
    if (word := unquoted(text).upper()) not in words:
        raise BadInput(f"{text!r} is not one of {', '.join(words)}")
    return word


def parse_remaps(text: str) -> dict[str, str]:
    """`name = new; name = new`. A backslash keeps a `;` within either, or a `=` within a name."""
    remaps = {}
    for entry in filter(str.strip, re.split(r"(?<!\\);", unquoted(text))):
        sides = re.split(r"(?<!\\)=", entry, maxsplit=1)
        parts = [re.sub(r"\\([;=])", r"\1", side).strip() for side in sides]
        if len(parts) != 2 or not all(parts):
            raise BadInput(f"{entry.strip()!r} is not NAME = NEW_NAME")
        remaps[parts[0]] = parts[1]
    return remaps


TRANSFER_SWITCHES: dict[str, Callable[[str], object]] = {
    "should_transfer_files": partial(_one_of, (*ALWAYS_TRANSFER, "NO", "FALSE", "IF_NEEDED")),
    "when_to_transfer_output": partial(_one_of, ("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS")),
    "transfer_executable": parse_boolean,
    "preserve_relative_paths": parse_boolean,
    "transfer_output_remaps": parse_remaps,
}


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def parse_arguments(text: str) -> list[str]:
    """Split the value of `arguments` into words.

    The new syntax is in double quotes. In the old, spaces part words whatever the quotes.
    """
    if text.startswith(("\u201c", "\u201d")):
        raise BadInput('it begins with a curly quote; write a straight one, "')
    if text.startswith('"'):
        return _new_syntax(text)
    return text.replace('\\"', '"').split()


def parse_environment(text: str) -> dict[str, str]:
    """Read the value of `environment`.

    The new syntax is that of arguments. In the old, semicolons part the variables.
    """
    entries = _new_syntax(text) if text.startswith('"') else map(str.lstrip, text.split(";"))
    env = {}
    for entry in filter(None, entries):
        name, equals, value = entry.partition("=")
        if not name or not equals:
            raise BadInput(f"{entry!r} is not NAME=VALUE")
        env[name] = value
    return env


def _new_syntax(text: str) -> list[str]:
    """Single quotes hold spaces, and a quote of either kind is written twice."""
    if len(text) < 2 or not text.endswith('"') or '"' in text[1:-1].replace('""', ""):
        raise BadInput("its double quotes do not match; within them, write a double quote twice")
    words = []
    for found in _QUOTED_WORD.finditer(text[1:-1].replace('""', '"')):
        if found[1]:
            raise BadInput("a single quote is not closed; within single quotes, write one twice")
        words.append(
            re.sub(r"'((?>(?:[^']|'')*))'", lambda part: part[1].replace("''", "'"), found[0])
        )
    return words
