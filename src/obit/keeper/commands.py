"""Puts obit's commands on a job's PATH, each under its own name."""

from __future__ import annotations

import os
import shlex

from obit.linux.spawn import python_command
from obit.linux.spawn.programs import wrapper_shebang
from obit.model.spec import JobSpec

_FIRST, _LAST = ".commands", ".spare-commands"


def write_commands(spec: JobSpec, private_folder: str) -> None:
    program = os.path.join(private_folder, ".obit")
    with open(program, "wb") as file:
        obit = shlex.join(python_command("obit.cli.main"))
        file.write(os.fsencode(f'{wrapper_shebang()}exec {obit} "${{0##*/}}" "$@"\n'))
    os.chmod(program, 0o700)
    for folder, names in ((_FIRST, spec.commands), (_LAST, spec.spare_commands)):
        os.mkdir(folder := os.path.join(private_folder, folder))
        for name in names:
            os.symlink(program, os.path.join(folder, os.path.basename(name)))


def search_path(path: str | None, private_folder: str) -> str:
    return f"{private_folder}/{_FIRST}:{path or os.defpath}:{private_folder}/{_LAST}"
