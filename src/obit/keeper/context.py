"""A job's surroundings: its environment, its folder, its own files and its placeholders."""

from __future__ import annotations

import os

from obit.linux.spawn import Launch, LaunchError, python_command
from obit.model.placeholders import fill

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from obit.keeper.assignment import Assignment
    from obit.model.spec import Step

MARKER = "OBIT_SOCKET"
# These describe one job, and must not pass to another that is started from within it.
_OF_ONE_JOB = (
    *("OBIT_ARRAY_INDEX", "OBIT_DEADLINE", "OBIT_STEP", "OBIT_RUN"),
    *("OBIT_STATE", "OBIT_REASON", "OBIT_EXIT_STATUS", "OBIT_SPREAD"),
)


class Context:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._spec = assignment, assignment.spec
        self._values = dict(assignment.values)
        self.private_folder: str | None = None

    def fill(self, text: str) -> str:
        return fill(text, self._value)

    def shown(self, text: str) -> str:
        """For the report: what exists only while the job runs, such as its files, stays a name."""
        lasting = ("id", "array_id", "index", "attempt", "name", "host", "user", "folder")
        return fill(text, lambda name: self._value(name) if name in lasting else f"{{{name}}}")

    @property
    def folder(self) -> str | None:
        """None is the keeper's own."""
        if self._spec.folder is None:
            return self._assignment.folder
        return os.path.join(self._assignment.folder or "", self.fill(self._spec.folder))

    def path(self, text: str) -> str:
        """Absolute, since the keeper's folder changes while it spawns."""
        return os.path.abspath(os.path.join(self.folder or "", self.fill(text)))

    def environment(self, address: str, deadline: float | None) -> dict[str, str]:
        assignment, keep = self._assignment, self._spec.keep_env
        env = dict(assignment.environ)
        if keep is not None:
            env = {k: v for k, v in env.items() if k in keep or k == "OBIT_HOME"}
        for name in _OF_ONE_JOB:
            env.pop(name, None)
        if self._spec.folder is not None and "PWD" in env:
            env["PWD"] = self.path(".")
        own = self._spec.env | (self._spec.retry_env if assignment.attempt > 1 else {})
        env |= {name: self.fill(value) for name, value in own.items()}
        env |= {"OBIT_JOB_ID": assignment.id, "OBIT_ATTEMPT": str(assignment.attempt)}
        env[MARKER] = address
        if self._spec.commands and self.private_folder:
            from obit.keeper.commands import search_path

            env["PATH"] = search_path(env.get("PATH"), self.private_folder)
        if assignment.array_index is not None:
            env["OBIT_ARRAY_INDEX"] = str(assignment.array_index)
        if deadline is not None:
            env["OBIT_DEADLINE"] = str(int(deadline))
        return env

    def launch(self, step: Step, env: dict[str, str]) -> Launch:
        folder = self.folder if step.folder is None else self.path(step.folder)
        own = {name: self.fill(value) for name, value in step.env.items()}
        launch = Launch(argv=[self.fill(word) for word in step.argv], env=own | env, folder=folder)
        return launch.replace(call=self._assignment.leader) if self._assignment.leader else launch

    def write_files(self) -> None:
        """Raises LaunchError."""
        if not self._spec.files and not self._spec.commands:
            return
        import tempfile

        try:
            self.private_folder = tempfile.mkdtemp(prefix="obit-job-")
            for name, text in self._spec.files.items():
                path = os.path.join(self.private_folder, name)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if not name.endswith("/"):
                    with open(path, "wb") as file:
                        file.write(os.fsencode(self.fill(text)))
                    os.chmod(path, 0o700)
            if self._spec.commands:
                from obit.keeper.commands import write_commands

                write_commands(self._spec, self.private_folder)
        except OSError as error:
            raise LaunchError(f"cannot write the job's files: {error.strerror}") from None

    def _value(self, name: str) -> str:
        if name not in self._values:
            self._values[name] = self._work_out(name)
        return self._values[name]

    def _work_out(self, name: str) -> str:
        assignment = self._assignment
        kind, _, argument = name.partition(":")
        known: dict[str, Callable[[], object]] = {
            "id": lambda: assignment.id,
            "array_id": lambda: assignment.array_id or assignment.id,
            "index": lambda: assignment.array_index or 0,
            "attempt": lambda: assignment.attempt,
            "restarts": lambda: assignment.attempt - 1,
            "name": lambda: self._spec.title,
            "host": lambda: os.uname().nodename,
            "user": _user,
            "folder": lambda: assignment.folder or os.getcwd(),
            "env": lambda: assignment.environ.get(argument, ""),
            "file": lambda: os.path.join(self.private_folder or "", argument).rstrip("/"),
            "port": self._free_port,
            "python": lambda: python_command("")[0],
            "main": lambda: python_command(argument)[-1],
        }
        return str(known[kind]()) if kind in known else ""

    def _free_port(self) -> int:
        import socket

        while True:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                port: int = probe.getsockname()[1]
            if str(port) not in self._values.values():
                return port


def _user() -> str:
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user need have no name
        return str(os.getuid())


def remove_private_folder(folder: str | None) -> None:
    if folder and os.path.basename(folder).startswith("obit-job-"):
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
