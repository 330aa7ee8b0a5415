"""Asks git about a working tree, without letting it run any program that the repository names."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Mapping
from math import inf
from time import monotonic

from obit.linux import pidfd, procfs
from obit.linux.spawn import LaunchError, SpawnPlan, spawn
from obit.model.errors import ObitError
from obit.model.origin import Git

_PATIENCE = 2.0
_SETTINGS = ("core.fsmonitor=", "core.hooksPath=/dev/null", "protocol.allow=never")
_STATUS = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-uno")
_PASSED_ON = ("HOME", "XDG_CONFIG_HOME", "LD_LIBRARY_PATH")


class GitFailed(ObitError):
    pass


def in_repository(folder: str) -> bool:
    """True if a `.git` is here or above. It spares most jobs a run of git."""
    folder = os.path.realpath(folder)
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == "/":
            return False
        folder = os.path.dirname(folder)
    return True


def state(folder: str, environ: Mapping[str, str]) -> Git | None:
    """None outside a repository, and where git is missing or will not read it."""
    if not in_repository(folder):
        return None
    try:
        return _status(folder, environ)
    except GitFailed:  # a large tree may still give its commit
        try:
            head = ask(folder, environ, "rev-parse", "--verify", "HEAD", patience=_PATIENCE)
        except GitFailed:
            return None
        return Git(commit=head.strip(), changed=None)


def _status(folder: str, environ: Mapping[str, str]) -> Git:
    # To compare a file whose time has changed, git would run it through its filter.
    keys = ask(folder, environ, "config", "-z", "--name-only", "--list", patience=_PATIENCE)
    filters = [key for key in keys.split("\0") if key.startswith("filter.")]
    if any("=" in key for key in filters):
        raise GitFailed("a filter cannot be turned off")
    words = [word for key in filters for word in ("-c", f"{key}=")]
    status = ask(folder, environ, *words, *_STATUS, "--ignore-submodules=dirty", patience=_PATIENCE)
    lines = status.splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid ")), "")
    changed = any(not line.startswith("#") for line in lines)
    return Git(commit=commit if commit.isalnum() else None, changed=changed)


def ask(folder: str, environ: Mapping[str, str], *words: str, patience: float = inf) -> str:
    """What a git command prints. Raises GitFailed."""
    folders = environ.get("PATH", os.defpath).split(":")
    env = {name: environ[name] for name in _PASSED_ON if name in environ}
    env |= {"PATH": ":".join(filter(os.path.isabs, folders)), "GIT_OPTIONAL_LOCKS": "0"}
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    plan = SpawnPlan(argv=("git", "-C", folder, *settings, *words), env=env)
    try:
        output, status = _run(plan, monotonic() + patience)
    except (LaunchError, OSError) as error:
        raise GitFailed(str(error)) from None
    if status:
        raise GitFailed(f"git {words[0]} failed in {folder}")
    return os.fsdecode(output)


def _run(plan: SpawnPlan, deadline: float) -> tuple[bytes, int]:
    """Its output, and its wait status. It is killed at the deadline."""
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as pipe:
        with open(writing, "wb"), open(os.devnull, "r+b") as null:
            pid = spawn(plan, {0: null.fileno(), 1: writing, 2: null.fileno()})
        poller, parts = select.poll(), []
        poller.register(pipe)
        while poller.poll(None if deadline == inf else max(deadline - monotonic(), 0) * 1000):
            if not (part := pipe.read(1 << 16)):
                break
            parts.append(part)
        else:
            if child := procfs.read(pid):
                pidfd.send(pid, child.start, signal.SIGKILL)
    return b"".join(parts), os.waitpid(pid, 0)[1]
