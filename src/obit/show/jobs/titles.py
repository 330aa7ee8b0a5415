"""What a list calls its jobs: by their scripts, and the arguments that tell them apart."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from obit.cause.programs import base_name
from obit.linux.scripts import is_script
from obit.model.spec import command_job
from obit.show.jobs.row import JobRow

_INTERPRETER = re.compile(r"(python|pypy)[0-9.]*|(ba|da|z|k)?sh|perl|ruby|node|julia|Rscript|php")
_LAUNCHERS = {
    *("env", "nice", "ionice", "timeout", "time", "nohup", "stdbuf", "taskset", "numactl", "exec"),
    *("uv", "poetry", "pixi", "pdm", "conda", "mamba", "micromamba", "singularity", "apptainer"),
    *("torchrun", "accelerate", "deepspeed", "horovodrun", "mpirun", "mpiexec", "srun", "obit"),
    *("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch"),
    *("cd", "pdb", "cProfile"),
}
_NO_PROGRAM = re.compile(r"-.*|[0-9].*|\w+=.*|run|launch|&&|;")  # among a launcher's arguments


def titles(rows: Sequence[JobRow], width: int) -> list[str]:
    """One for each row. Where all of a command does not fit, what its neighbours share goes."""
    parts = list(map(_parts, rows))
    shared: dict[str, set[str]] = {}
    kinds: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for head, before, after in parts:
        shared[head] = shared.get(head, {*before, *after}) & {*before, *after}
        kinds[head].add((*before, *after))
    found = []
    for row, (head, before, after) in zip(rows, parts, strict=True):
        telling = [word for word in (*after, *before) if word not in shared[head]]
        if row.item and not row.tasks:
            is_command = row.command[1:] == ("-c", row.item)  # as of --commands
            words = [row.item] if is_command else [head, row.item]
        elif _is_named(row):
            words = [head, *telling]
        elif len(kinds[head]) == 1 or (
            len(" ".join((head, *after))) <= width and set(telling) <= set(after)
        ):
            words = [head, *after]
        else:
            words = [head, *(telling or ["..."])]
        found.append(" ".join(words))
    return found


def _is_named(row: JobRow) -> bool:
    """True if its name is not merely its program's."""
    return not row.command or row.name != command_job(row.command[:1]).title


def _parts(row: JobRow) -> tuple[str, list[str], list[str]]:
    """What it runs, and the options before and after that, each with its value."""
    words = list(row.command)
    if len(words) > 2 and base_name(words[0]).endswith("sh") and re.fullmatch(r"-\w*c", words[1]):
        words = [*words[2].split(), *words[3:]] or words
    if not words:
        return row.name, [], []
    at = _program(words)
    head = row.name if _is_named(row) else base_name(words[at]) or words[at]
    program = [words[at]] if _is_named(row) or "/" in words[at].removeprefix("./") else []
    return head, [*_paired(words[:at]), *program], _paired(words[at + 1 :])


def _program(words: Sequence[str]) -> int:
    """The place of the script, module or program that the interpreters and launchers lead to."""
    first = base_name(words[0])
    if first not in _LAUNCHERS and not _INTERPRETER.fullmatch(first):
        return 0
    for at, word in enumerate(words[1:], 1):
        if is_script(word) or (words[at - 1] == "-m" and word not in _LAUNCHERS):
            return at
        if word in ("-c", "-e") and _INTERPRETER.fullmatch(base_name(words[at - 1])):
            return at - 1
    for at, word in enumerate(words[1:], 1):
        name = base_name(word)
        leads_on = name in _LAUNCHERS or _INTERPRETER.fullmatch(name) or words[at - 1] == "cd"
        if not leads_on and not _NO_PROGRAM.fullmatch(word):
            return at
    return 0


def _paired(words: Sequence[str]) -> list[str]:
    """`--lr 0.1` is one entry."""
    paired: list[str] = []
    for word in words:
        is_value = not re.match(r"--?[A-Za-z]", word)
        if paired and is_value and re.fullmatch(r"--?[A-Za-z][\w.-]*", paired[-1]):
            paired[-1] += f" {word}"
        else:
            paired.append(word)
    return paired
