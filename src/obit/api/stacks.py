"""The Python stacks of a running job's processes, read by py-spy."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from obit.api.keepers import running_keeper
from obit.keeper.client import KeeperClient
from obit.keeper.protocol import Inspect
from obit.linux import procfs
from obit.model.errors import ObitError
from obit.model.waits import Wait
from obit.queue.client import Client

_PATIENCE = 15.0
_REFUSED = (
    "the kernel does not let py-spy read it; run this with sudo, or set"
    " kernel.yama.ptrace_scope to 0 (in Docker, add --cap-add SYS_PTRACE)"
)


@dataclass(frozen=True)
class Stacks:
    """Of one process. It has neither `lines` nor an `error` if it is not Python."""

    wait: Wait
    lines: tuple[str, ...] = ()
    error: str | None = None


def stacks_of(id: str) -> Iterator[Stacks]:
    """Parents first. No process is paused. Raises ObitError."""
    keeper = running_keeper(Client(), id, "so it has no stacks", "run py-spy dump --pid PID")
    with KeeperClient(keeper.address, _PATIENCE) as client:
        try:
            waits = client.request(Inspect(job=keeper.job)).waits
        except TimeoutError:
            raise ObitError(f"the keeper of job {id} does not answer") from None
    # pipx and uv put an extra's programs beside obit's Python, and not on the PATH.
    search = os.pathsep.join((os.path.dirname(sys.executable), *os.get_exec_path()))
    spy = shutil.which("py-spy", path=search)
    for wait in waits:
        if not _is_python(wait.pid):
            yield Stacks(wait)
        elif spy is None:
            yield Stacks(wait, error="py-spy is not installed; add it with pip install '.[stacks]'")
        else:
            yield _dump(spy, wait)


def _is_python(pid: int) -> bool:
    """By its program or its libraries, since a script or a worker goes by a name of its own."""
    base = procfs.folder(pid)
    program = os.path.basename(procfs.link(base + "/exe"))
    return program.startswith("python") or b"/libpython" in procfs.contents(base + "/maps")


def _dump(spy: str, wait: Wait) -> Stacks:
    command = [spy, "dump", "--nonblocking", "--pid", str(wait.pid)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        return Stacks(wait, error="py-spy did not finish")
    if done.returncode == 0:  # its first paragraph only names the process
        return Stacks(wait, tuple(done.stdout.partition("\n\n")[2].strip().splitlines()))
    words = done.stderr.strip().partition("\n")[0]
    return Stacks(wait, error=_REFUSED if "permission" in words.lower() else f"py-spy: {words}")
