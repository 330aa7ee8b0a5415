"""The `obit` command: finds the module of a subcommand, and turns errors into one line."""

from __future__ import annotations

import gc
import os
import signal
import sys
from importlib import import_module
from typing import Any

from obit.cli.parser import HelpWanted, parse
from obit.linux.streams import reserve_standard_descriptors, say
from obit.model.errors import OWN_ERROR, BadInput, ObitError, nearest
from obit.model.version import __version__

COMMANDS = {
    "run": "run a job in the foreground",
    "check": "say what a job file means, and run nothing",
    "why": "tell how and why a job ended",
    "stacks": "print where a running job's Python processes are",
    "rehearse": "say what a stop would do to a job, or try one",
    "submit": "queue a job",
    "shell": "wait for room in the queue, and get a shell there",
    "attach": "join the terminal of a queued job",
    "ls": "list the jobs in the queue",
    "wait": "wait for jobs to end",
    "logs": "show a job's output",
    "top": "watch the queue in the terminal",
    "web": "watch the queue in a browser",
    "stop": "stop jobs",
    "signal": "send a signal to a job",
    "hold": "keep jobs from running",
    "release": "let held jobs run",
    "update": "change a job's limits, priority or command",
    "rerun": "queue ended jobs again",
    "pause": "start no more jobs, or start them again",
    "clean": "forget ended jobs, and delete their logs",
    "stats": "sum up how jobs ended, and what they needed",
    "events": "print jobs' changes of state as JSON lines",
    "metrics": "print the queue's metrics for Prometheus",
    "daemon": "start, stop or ask after the queue's daemon",
    "pool": "share this machine between several users' queues",
    "mpiexec": "run the ranks of a parallel program",
    "shims": "write qsub, sbatch, condor_submit and their kin into a folder",
    "doctor": "say which kernel features obit can use here",
    "schema": "print the JSON Schema of a report or a job file",
    "completion": "print the completion script for a shell",
}
# What other queues call them.
_ELSEWHERE = {
    **dict.fromkeys(("cancel", "kill", "rm", "remove"), "stop"),
    **dict.fromkeys(("status", "list", "ps", "jobs", "queue"), "ls"),
    **dict.fromkeys(("log", "follow", "tail"), "logs"),
    "add": "submit",
    "restart": "rerun",
    "resume": "pause --resume",
}


def load(name: str) -> Any:
    """The module of a command. Only the one that is run is imported."""
    return import_module(f"obit.cli.{name}")


def main() -> None:
    try:
        _replace_closed_streams()
        status = _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has gone, as `head` does
        status = 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except ObitError as error:
        say(str(error))
        status = OWN_ERROR
    except OSError as error:  # a file or device that no command could do without
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        status = OWN_ERROR
    # Python's own shutdown takes milliseconds, and has nothing to do.
    os._exit(status)


def _replace_closed_streams() -> None:
    """For obit itself they are /dev/null. They stay closed for a job."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            reserve_standard_descriptors()
            mode = "w" if fd else "r"
            setattr(sys, name, open(fd, mode, errors="backslashreplace", closefd=False))  # noqa: SIM115


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    name = words[0] if words else ""
    if name == "--version":
        print(f"obit {__version__}")
        return 0
    if name in ("", "-h", "--help"):
        from obit.cli.help import overview

        print(overview(COMMANDS), end="", file=sys.stdout if name else sys.stderr, flush=True)
        return 0 if name else OWN_ERROR
    if name not in COMMANDS:
        from obit import compat

        if name in compat.NAMES:
            gc.enable()
            return compat.run(name, words[1:])
        if name in _ELSEWHERE:
            raise BadInput(f"there is no command {name!r}; try obit {_ELSEWHERE[name]}")
        hint = nearest(name, [*COMMANDS, *compat.NAMES]) or "; see obit --help"
        raise BadInput(f"there is no command {name!r}{hint}")
    module = load(name)
    gc.freeze()  # a fork shares the pages that the collector never visits
    gc.enable()
    try:
        arguments = parse(module.COMMAND, words[1:])
    except HelpWanted:
        from obit.cli.help import command_help

        print(command_help(module.COMMAND, COMMANDS[name]), end="")
        return 0
    status: int = module.main(arguments)
    return status
