"""A job's surroundings: its environment, its folder, its own files and its placeholders."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable

from obit.keeper import snapshot
from obit.keeper.commands import search_path, write_commands
from obit.keeper.protocol import SOCKET_VARIABLE
from obit.linux.login import user
from obit.linux.spawn import Call, LaunchError, SpawnPlan, python_command
from obit.model.assignment import Assignment
from obit.model.placeholders import fill
from obit.model.spec import Step

_PRIVATE = "obit-job-"
# These describe one job, and must not pass to another that is started from within it.
_OF_ONE_JOB = (
    *("OBIT_ARRAY_INDEX", "OBIT_DEADLINE", "OBIT_STEP", "OBIT_RUN"),
    *("OBIT_STATE", "OBIT_REASON", "OBIT_EXIT_STATUS", "OBIT_SPREAD"),
)
_LASTING = ("id", "array_id", "index", "attempt", "name", "host", "user", "folder")


class Context:
    """`leader` is obit's own code, to be run in place of the command of the job's one step."""

    def __init__(self, assignment: Assignment, leader: Call | None = None) -> None:
        self.assignment, self.spec, self.leader = assignment, assignment.spec, leader
        self.own_steps = self.spec.own_steps
        self._values = dict(assignment.values)
        self.private_folder: str | None = None

    def fill(self, text: str) -> str:
        return fill(text, self._value)

    def shown(self, text: str) -> str:
        """For the report: what exists only while the job runs, such as its files, stays a name."""
        return fill(text, self._shown_value)

    def _shown_value(self, name: str) -> str:
        lasts = name in _LASTING or name in self.assignment.values
        return self._value(name) if lasts else f"{{{name}}}"

    @property
    def folder(self) -> str | None:
        """None is the keeper's own."""
        if self.spec.folder is None:
            return self.assignment.folder
        return os.path.join(self.assignment.folder or "", self.fill(self.spec.folder))

    def shown_folder(self) -> str | None:
        """For the report. None if it has been deleted, or exists only while the job runs."""
        try:
            # Its own files, in which it may work, have no folder yet.
            return None if ":file:" in (self.spec.folder or "") else self.path("")
        except FileNotFoundError:
            return None

    def _frozen(self, path: str) -> str:
        return snapshot.frozen_path(self.spec.frozen, path) if self.spec.frozen else path

    def path(self, text: str) -> str:
        """Absolute, since the keeper's folder changes while it spawns."""
        return os.path.abspath(os.path.join(self.folder or "", self.fill(text)))

    def environment(self, address: str, deadline: float | None) -> dict[str, str]:
        assignment, keep = self.assignment, self.spec.keep_env
        env = dict(assignment.environ)
        if keep is not None:
            env = {k: v for k, v in env.items() if k in keep or k == "OBIT_HOME"}
        for name in env.keys() & _OF_ONE_JOB:
            del env[name]
        if self.spec.folder is not None and "PWD" in env:
            env["PWD"] = self.path(".")
        own = self.spec.env | (self.spec.retry_env if assignment.attempt > 1 else {})
        for name, value in own.items():
            env[name] = self.fill(value)
        if self.spec.frozen:
            for name in env.keys() & {"PWD", "PATH", "PYTHONPATH"}:
                env[name] = ":".join(map(self._frozen, env[name].split(":")))
        env |= {"OBIT_JOB_ID": assignment.id, "OBIT_ATTEMPT": str(assignment.attempt)}
        env[SOCKET_VARIABLE] = address
        if self.spec.commands and self.private_folder:
            env["PATH"] = search_path(env.get("PATH"), self.private_folder)
        if assignment.array_index is not None:
            env["OBIT_ARRAY_INDEX"] = str(assignment.array_index)
        if deadline is not None:
            env["OBIT_DEADLINE"] = str(int(deadline))
        return env

    def plan_for(self, step: Step, env: dict[str, str]) -> SpawnPlan:
        """What the step's leader has beyond the job's plan. `env` is laid over the step's own."""
        own = {name: self.fill(value) for name, value in step.env.items()}
        argv = tuple(map(self.fill, step.argv))
        folder = self.folder if step.folder is None else self.path(step.folder)
        if self.spec.frozen:
            argv = tuple(self._frozen(word) if os.path.isfile(word) else word for word in argv)
        return SpawnPlan(
            argv=argv,
            env_changes={**own, **env},
            folder=folder and self._frozen(folder),
        )

    def write_files(self) -> None:
        """Put the job's own files and commands in a private folder. Raises LaunchError."""
        if not self.spec.files and not self.spec.commands:
            return
        try:
            self.private_folder = make_private_folder()
            for name, text in self.spec.files.items():
                path = os.path.join(self.private_folder, name)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if not name.endswith("/"):
                    with open(path, "wb") as file:
                        file.write(os.fsencode(self.fill(text)))
                    os.chmod(path, 0o700)
            if self.spec.commands:
                write_commands(self.spec, self.private_folder)
        except OSError as error:
            raise LaunchError(f"cannot write the job's files: {error.strerror}") from None

    def open_snapshot(self) -> None:
        """Raises LaunchError."""
        try:
            if self.spec.frozen:
                snapshot.link_the_rest(self.spec.frozen)
        except (OSError, ValueError) as error:  # it has been deleted, or its ledger is garbled
            raise LaunchError(f"cannot use the job's snapshot: {error}") from None

    def deliver_results(self) -> list[str]:
        """From its snapshot, if it has one. Returns words for the user."""
        frozen, job = self.spec.frozen, self.assignment.array_id or self.assignment.id
        try:
            return snapshot.deliver(frozen, job) if frozen else []
        except (OSError, ValueError) as error:  # as in `open_snapshot`, or the disk is full
            return [f"some results are still in the job's snapshot: {error}"]

    def remove_files(self) -> None:
        remove_private_folder(self.private_folder)

    def _value(self, name: str) -> str:
        if name not in self._values:
            self._values[name] = self._work_out(name)
        return self._values[name]

    def _work_out(self, name: str) -> str:
        assignment = self.assignment
        kind, _, argument = name.partition(":")
        known: dict[str, Callable[[], object]] = {
            "id": lambda: assignment.id,
            "array_id": lambda: assignment.array_id or assignment.id,
            "index": lambda: assignment.array_index or 0,
            "attempt": lambda: assignment.attempt,
            "restarts": lambda: assignment.attempt - 1,
            "name": lambda: self.spec.title,
            "host": lambda: os.uname().nodename,
            "user": user,
            "folder": lambda: assignment.folder or os.getcwd(),
            "env": lambda: assignment.environ.get(argument, ""),
            "file": lambda: os.path.join(self.private_folder or "", argument).rstrip("/"),
            "port": self._free_port,
            "gpu": lambda: self._gpu(int(argument)),
            "python": lambda: python_command("")[0],
            "main": lambda: python_command(argument)[-1],
        }
        return str(known[kind]()) if kind in known else ""

    def _gpu(self, place: int) -> object:
        """One of the job's cards. With no queue, they are those that its submitter can see."""
        names = self._values.get("gpus") or self.assignment.environ.get("CUDA_VISIBLE_DEVICES")
        cards = names.split(",") if names else []
        return cards[place % len(cards)] if cards else place

    def _free_port(self) -> int:
        while True:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                port: int = probe.getsockname()[1]
            if str(port) not in self._values.values():
                return port


def make_private_folder() -> str:
    import tempfile  # with shutil, it would add a twentieth to the start of a job that needs none

    return tempfile.mkdtemp(prefix=_PRIVATE)


def remove_private_folder(folder: str | None) -> None:
    if folder and os.path.basename(folder).startswith(_PRIVATE):
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
