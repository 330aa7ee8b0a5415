"""Slurm's own commands, never obit's look-alikes."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping

from obit.model.errors import ObitError

_OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
# These would be read as options, or describe a job that the caller happens to be in.
_NOT_PASSED = ("SLURM", "SBATCH_", "SQUEUE_", "SACCT_", "SCANCEL_", "OBIT_", "CUDA_VISIBLE_")


class Refused(ObitError):
    """The command said no, in these words, or is not installed."""


class NoAnswer(Refused):
    """It may or may not have had its effect."""


def is_look_alike(path: str) -> bool:
    """Those of `obit shims` say so, and those on a job's PATH are links to one script."""
    try:
        with open(path, "rb") as file:
            head = file.read(64)
    except OSError:  # there is none, or it is a program that may only be run
        return False
    return b"Written by obit shims" in head or os.path.realpath(path).endswith("/.obit")


def real(name: str) -> str:
    for folder in (*os.get_exec_path(), "/usr/bin", "/usr/local/bin"):
        path = os.path.join(folder, name)
        if os.path.isabs(path) and os.access(path, os.X_OK) and not is_look_alike(path):
            return path
    raise Refused(f"Slurm's {name} is not on the PATH that obit was started with")


def is_of_a_job(variable: str) -> bool:
    return variable.startswith("SLURM") and variable not in _OF_THE_SITE


def _environment() -> Mapping[str, str]:
    return {
        k: v for k, v in os.environ.items() if k in _OF_THE_SITE or not k.startswith(_NOT_PASSED)
    }


def call(
    name: str, *arguments: str, patience: float = 120, output: int | None = None, holding: int = -1
) -> str:
    """Returns what it printed, unless that goes to `output`. It inherits the lock `holding`."""
    times = {} if name == "sbatch" else {"SLURM_TIME_FORMAT": "%s"}  # a job would inherit it
    try:
        done = subprocess.run(
            [real(name), *arguments],
            stdin=subprocess.DEVNULL if holding < 0 else holding,
            stdout=subprocess.PIPE if output is None else output,
            stderr=subprocess.PIPE,
            env={**_environment(), **times},
            timeout=patience,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{name} did not answer") from None
    except OSError as error:  # processes or memory have run out
        raise NoAnswer(f"{name} could not be run: {error.strerror}") from None
    if done.returncode:
        words = "; ".join(filter(None, done.stderr.decode(errors="replace").splitlines()))
        words = words[-1000:] or f"{name} ended with status {done.returncode}"
        raise (NoAnswer if done.returncode < 0 or _will_pass(words) else Refused)(words)
    return os.fsdecode(done.stdout or b"")


def _will_pass(words: str) -> bool:
    """What comes before sbatch's own verdict is a site's message, or quotes the user."""
    before, _, verdict = words.lower().rpartition("batch job submission failed:")
    too_many_waiting = "maxsubmit" in before + verdict
    return too_many_waiting or any(sign in verdict for sign in _PASSING)


# From slurm_errno.c.
_PASSING = (
    *("unable to contact slurm controller", "timed out", "temporarily", "zero bytes"),
    *("connection", "standby mode", "communication", "transport endpoint"),
    *("authentication", "unexpected message", "try again"),
)
