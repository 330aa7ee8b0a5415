"""`obit shims`: other systems' commands, under their own names."""

import os
import shlex
import sys

from obit.cli.parser import Arguments, Command
from obit.formats.batch.commands import SYSTEMS
from obit.linux.spawn.programs import wrapper_shebang
from obit.linux.streams import say
from obit.model.errors import BadInput

COMMAND = Command(
    name="shims",
    usage=("DIR [pbs|slurm|htcondor]...",),
    about="Writes a small script for each command of the systems named, or of all three. Put DIR"
    " first on PATH, and programs that call those commands use obit's queue. A file that is not one"
    " of these scripts is never replaced.",
)
_MARK = "# Written by obit shims.\n"


def main(arguments: Arguments) -> int:
    if not arguments.operands:
        raise BadInput("say where to write them: obit shims DIR")
    folder, *systems = arguments.operands
    for system in systems:
        if system not in SYSTEMS:
            raise BadInput(f"{system!r} is not a system; write pbs, slurm or htcondor")
    paths = [
        os.path.join(folder, name) for system in systems or SYSTEMS for name in SYSTEMS[system]
    ]
    for path in filter(os.path.lexists, paths):
        if not _is_shim(path):
            raise BadInput(f"{path} is not one of obit's shims; choose a folder of their own")
    os.makedirs(folder, exist_ok=True)
    for path in paths:
        command = shlex.join([sys.executable, "-P", "-m", "obit", os.path.basename(path)])
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o777), "wb") as file:
            file.write(os.fsencode(f'{wrapper_shebang()}{_MARK}exec {command} "$@"\n'))
    if (whole := os.path.abspath(folder)) not in os.get_exec_path():
        say(f'to use them: export PATH={shlex.quote(whole)}:"$PATH"')
    return 0


def _is_shim(path: str) -> bool:
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.readline(80).startswith(b"#!") and file.readline(80) == _MARK.encode()
