"""Other batch systems' commands, and what those systems do around a job.

A look-alike reads its own options, prints what the real command prints and exits as it does.
"""

import sys
from importlib import import_module

from obit.formats.batch.commands import SYSTEMS
from obit.formats.batch.options import UnknownOption
from obit.model.errors import ObitError
from obit.model.text import printable

NAMES = {name: system for system, names in SYSTEMS.items() for name in names}

_PACKAGES = {"pbs": "pbs", "slurm": "slurm", "htcondor": "condor"}
_ERRORS = {"pbs": "{}: {}", "slurm": "{}: error: {}", "htcondor": "ERROR: {1}"}
# The rest have a module of their own name. Each command is a function of its own name.
_MODULES = {
    **dict.fromkeys(("qdel", "qsig", "qhold", "qrls", "qalter"), "control"),
    **dict.fromkeys(("condor_rm", "condor_hold", "condor_release"), "control"),
    **dict.fromkeys(("condor_q", "condor_history"), "query"),
    **dict.fromkeys(("sacctmgr", "sshare"), "accounts"),
    "condor_submit": "submit",
    "condor_wait": "wait",
}


class Refusal(ObitError):
    """An error for which the real command has a status of its own."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Verbatim(ObitError):
    """An error that the real command prints without its name, and that programs look for."""


def complain(name: str, message: str) -> None:
    print(_ERRORS[NAMES[name]].format(name, printable(message)), file=sys.stderr, flush=True)


def run(name: str, words: list[str]) -> int:
    """Run the look-alike of this name, and return its exit status."""
    module = import_module(f"obit.compat.{_PACKAGES[NAMES[name]]}.{_MODULES.get(name, name)}")
    command = getattr(module, name)
    if words[:1] in (["--help"], ["-help"], ["--usage"]):
        print(f"usage: {command.__doc__.strip()}".replace("\n    ", "\n"))
        return 0
    try:
        status: int = command(words)
    except Verbatim as error:
        print(printable(str(error)), file=sys.stderr)
        return 1
    except ObitError as error:
        if isinstance(error, UnknownOption) and NAMES[name] == "slurm":
            advice = f'Try "{name} --help" for more information'
            print(f"{name}: {printable(error.as_getopt)}", advice, sep="\n", file=sys.stderr)
            return 255 if name in ("sbatch", "srun", "salloc") else 1
        complain(name, str(error))
        return error.status if isinstance(error, Refusal) else 1
    return status
