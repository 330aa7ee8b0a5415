"""Slurm's own commands, never obit's look-alikes."""

from __future__ import annotations

import os
import subprocess
import zlib
from collections.abc import Mapping

from obit.model.errors import ObitError

_SENT = "OBIT_SBATCH_SENT"  # a fingerprint of each variable that sbatch was given
_OF_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "_")
_OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
# These would be read as options, or describe a job that the caller happens to be in.
_NOT_PASSED = ("SLURM", "SBATCH_", "SQUEUE_", "SACCT_", "SCANCEL_", "OBIT_", "CUDA_VISIBLE_")


class Refused(ObitError):
    """The command said no, in these words, or is not installed."""


class NoAnswer(Refused):
    """It may or may not have had its effect."""


class OverLimit(Refused):
    """The user has as many jobs in Slurm as its MaxSubmitJobs allows, or would have more."""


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


def set_by_site(environ: Mapping[str, str]) -> dict[str, str]:
    """Those of a batch script's variables that sbatch was not given, as from a TaskProlog."""
    if _SENT not in environ:  # an earlier release submitted it
        return {}
    sent = environ[_SENT].split(",")
    changed = (entry for entry in environ.items() if _fingerprint(entry) not in sent)
    return {name: value for name, value in changed if name not in (_SENT, *_OF_THE_SHELL)}


def _fingerprint(variable: tuple[str, str]) -> str:
    return f"{zlib.crc32(os.fsencode('='.join(variable))):x}"


def call(
    name: str, *arguments: str, patience: float = 120, output: int | None = None, holding: int = -1
) -> str:
    """Returns what it printed, unless that goes to `output`. It inherits the lock `holding`."""
    env = dict(_environment())
    if name == "sbatch":
        env[_SENT] = ",".join(map(_fingerprint, env.items()))
    else:
        env["SLURM_TIME_FORMAT"] = "%s"  # a job would inherit it
    try:
        done = subprocess.run(
            [real(name), *arguments],
            stdin=subprocess.DEVNULL if holding < 0 else holding,
            stdout=subprocess.PIPE if output is None else output,
            stderr=subprocess.PIPE,
            env=env,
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
        if "maxsubmit" in words.lower():
            raise OverLimit(words)
        raise (NoAnswer if done.returncode < 0 or _will_pass(words) else Refused)(words)
    return os.fsdecode(done.stdout or b"")


def start(name: str, *arguments: str) -> subprocess.Popen[bytes]:
    """With pipes for its input and output. Its complaints are dropped."""
    try:
        return subprocess.Popen(
            [real(name), *arguments],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,  # out of reach of Ctrl-C
            env={k: v for k, v in _environment().items() if not k.startswith("SRUN_")},
        )
    except OSError as error:  # processes or memory have run out
        raise NoAnswer(f"{name} could not be run: {error.strerror}") from None


def _will_pass(words: str) -> bool:
    """What comes before sbatch's own verdict is a site's message, or quotes the user."""
    verdict = words.lower().rpartition("batch job submission failed:")[2]
    return any(sign in verdict for sign in _PASSING)


# From slurm_errno.c.
_PASSING = (
    *("unable to contact slurm controller", "timed out", "temporarily", "zero bytes"),
    *("connection", "standby mode", "communication", "transport endpoint"),
    *("authentication", "unexpected message", "try again", "rate limit"),
)
