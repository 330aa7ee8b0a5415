"""One step of a Slurm job: its number, its share of the CPUs, and its tasks."""

import fcntl
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from itertools import takewhile

from obit.compat.jobs import HOST
from obit.formats import read_source
from obit.formats.batch.values import array, split_list, variables
from obit.formats.slurm.environment import NO_INDEX, expand, node_list, spread
from obit.launcher.plan import RankSpec
from obit.linux.login import user
from obit.model.errors import BadInput

_RETRY = 0.05


def next_number(private_folder: str) -> int:
    """Each step adds a byte to a file, and is numbered by where that lands."""
    with open(f"{private_folder}/.steps", "ab", buffering=0) as file:
        file.write(b".")
        return file.tell() - 1


def await_share(private_folder: str, kind: str, wanted: int, total: int) -> list[int]:
    """Wait for some of the job's "cpus" or "gpus", and return their places.

    Each is a byte of a file, locked by the step that has it until that step's srun ends.
    """
    units = os.open(f"{private_folder}/.{kind}", os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.lockf(units, fcntl.LOCK_EX, 1, total)  # one step gathers at a time, or two could starve
    held: set[int] = set()
    while len(held) < wanted:
        for unit in range(total):
            if len(held) < wanted:
                try:
                    fcntl.lockf(units, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, unit)
                    held.add(unit)
                except OSError:  # another step has it
                    pass
        time.sleep(_RETRY * (len(held) < wanted))
    fcntl.lockf(units, fcntl.LOCK_UN, 1, total)
    return sorted(held)


class Step:
    def __init__(
        self, given: Mapping[str, str], env: Mapping[str, str], tasks: int, nodes: int, number: int
    ) -> None:
        self._given, self._env = given, env
        self._tasks, self._nodes, self._number = tasks, min(nodes, tasks), number
        self._files: dict[str, int] = {}

    def environment(self) -> dict[str, str]:
        env = dict(self._env)
        parts = split_list(self._given.get("export", "ALL"))
        own, kept = variables(part for part in parts if part.upper() not in ("ALL", "NONE"))
        if "ALL" not in map(str.upper, parts):
            env = {k: v for k, v in env.items() if k in kept or k.startswith(("SLURM", "OBIT_"))}
            env["PATH"] = self._env.get("PATH", os.defpath)
        numbers = {
            **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), self._number),
            **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), self._tasks),
            **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), self._nodes),
        }
        env |= {name: str(number) for name, number in numbers.items()}
        layout = spread(self._tasks, self._nodes)
        env |= dict.fromkeys(("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), layout)
        env["SLURM_STEP_NODELIST"] = node_list(HOST, self._nodes)
        env["SLURM_LAUNCH_NODE_IPADDR"] = "127.0.0.1"
        if "cpus-per-task" in self._given:
            env["SLURM_CPUS_PER_TASK"] = self._given["cpus-per-task"]
        return env | own

    def ranks(self, argv: Sequence[str], append: bool) -> list[RankSpec]:
        commands = self._programs(argv) if "multi-prog" in self._given else [argv] * self._tasks
        each, extra = divmod(self._tasks, self._nodes)
        places = ((n, local) for n in range(self._nodes) for local in range(each + (n < extra)))
        ranks = []
        for task, (command, (node, local)) in enumerate(zip(commands, places, strict=True)):
            env = {"SLURM_PROCID": task, "SLURM_NODEID": node, "SLURM_LOCALID": local}
            label = f"{task:{len(str(self._tasks - 1))}}: " if "label" in self._given else None
            rank = RankSpec(
                argv=tuple(command),
                env={name: str(value) for name, value in env.items()},
                folder=self._given.get("chdir"),
                label=label,
                fds=self._streams(task, node, append),
            )
            ranks.append(rank)
        return ranks

    def _programs(self, argv: Sequence[str]) -> list[Sequence[str]]:
        """Each line of the file has tasks' numbers or `*`, and then their command."""
        commands: dict[int, Sequence[str]] = {}
        for line in read_source(argv[0]).text.splitlines():
            try:
                tasks, *words = shlex.split(line, comments=True) or ["#"]
            except ValueError:
                raise BadInput(f"{argv[0]}: a quote is not closed in {line!r}") from None
            if not words:
                continue
            named = range(self._tasks) if tasks == "*" else array(tasks)
            numbers = takewhile(lambda n: n < self._tasks, named)
            for offset, task in enumerate(n for n in numbers if n not in commands):
                filled = (w.replace("%t", str(task)).replace("%o", str(offset)) for w in words)
                commands[task] = [*filled, *argv[1:]]
        if missing := [task for task in range(self._tasks) if not commands.get(task)]:
            raise BadInput(f"{argv[0]} has no program for task {missing[0]}")
        return [commands[task] for task in range(self._tasks)]

    def _streams(self, task: int, node: int, append: bool) -> dict[int, int]:
        given, fds = self._given, {}
        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
        patterns = (
            given.get("input"),
            given.get("output"),
            given.get("error", given.get("output")),
        )
        for fd, pattern in enumerate(patterns):
            if pattern is None or pattern.lower() == "all" or pattern == str(task):
                continue
            silent = pattern.lower() == "none" or pattern.isdigit()
            path = os.devnull if silent else self._file_name(pattern, task, node)
            if fd and path in self._files:
                fds[fd] = self._files[path]
            elif fd:
                fds[fd] = self._files[path] = os.open(path, writing, 0o666)
            else:
                fds[fd] = os.open(path, os.O_RDONLY)
        return fds

    def _file_name(self, pattern: str, task: int, node: int) -> str:
        job = self._env.get("SLURM_JOB_ID", "")
        values = {
            "A": self._env.get("SLURM_ARRAY_JOB_ID", job),
            "a": self._env.get("SLURM_ARRAY_TASK_ID", NO_INDEX),
            "j": job,
            "J": f"{job}.{self._number}",
            "N": HOST,
            "n": str(node),
            "s": str(self._number),
            "t": str(task),
            "u": user(),
            "x": self._env.get("SLURM_JOB_NAME", ""),
        }

        def padded(width: int) -> dict[str, str]:
            return {key: text.zfill(width * text.isdigit()) for key, text in values.items()}

        return os.path.join(self._given.get("chdir", ""), expand(pattern, padded))
