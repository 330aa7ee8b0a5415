"""Keeps an attempt on a node, with its journal and its requests in the shared folder."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from contextlib import suppress

from obit.engines.slurm import spool
from obit.engines.slurm.allocation import Allocation
from obit.engines.slurm.keeper_link import KeeperLink
from obit.engines.slurm.spool import Data, Tail
from obit.front.main import Mourner, supervise
from obit.linux.environ import environment
from obit.linux.streams import say
from obit.model.assignment import Assignment
from obit.model.errors import OWN_ERROR, ObitError
from obit.model.report import Report
from obit.model.units import format_duration
from obit.wire.journal import Journal
from obit.wire.loop import Loop

_LOOK = 0.2  # no file system that is shared tells of another machine's writes
_NEWS = ("start", "reason", "exit", "end")  # an NFS client would keep these to itself for a while
_FROM_SLURM = (
    *("SLURM", "CUDA_VISIBLE_DEVICES", "CUDA_MPS_", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    *("ZE_AFFINITY_MASK", "TMPDIR", "HOSTNAME"),
)


def exit_with(run: Callable[[], int]) -> None:
    try:
        status = run()
    except (ObitError, OSError) as error:
        say(str(error))
        status = OWN_ERROR
    os._exit(status)


def slurms_variables() -> dict[str, str]:
    return {k: v for k, v in environment().items() if k.startswith(_FROM_SLURM)}


def keep(
    assignment: Assignment, journal: str, stem: str, allocation: Allocation | None = None
) -> int:
    """Returns the status to exit with. Only the keeper that has the `allocation` replies."""
    fd = os.open(journal, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    # Made here, so that this machine never remembers that it was missing.
    os.close(os.open(stem + ".requests", os.O_WRONLY | os.O_CREAT, 0o600))
    if assignment.umask is not None:
        os.umask(assignment.umask)
    # The queue runs the hook, once it has Slurm's verdict too.
    assignment = assignment.replace(queued=True, spec=assignment.spec.replace(on_end=None))
    if node := os.environ.get("SLURMD_NODENAME"):
        assignment = assignment.replace(values={**assignment.values, "host": node})
    assignment = allocation.fit(assignment) if allocation else assignment
    return supervise([assignment], NodeRunner(stem, allocation), journal_file=fd)


class NodeRunner(Mourner):
    silent_on_success = False

    def __init__(self, stem: str, allocation: Allocation | None) -> None:
        self._stem, self._allocation = stem, allocation
        self._requests = Tail(stem + ".requests")

    def attend(self, journal: Journal, loop: Loop) -> None:
        link = KeeperLink(journal, loop, self._reply)

        def look() -> None:
            for request in self._requests.read():
                if request["op"] == "allocation" and self._allocation:
                    self._allocation.ends(request["end"])
                elif refusal := self._refusal(request):
                    self._reply({"seq": request["seq"], "error": refusal})
                else:
                    link.request(request)
            loop.call_later(_LOOK, look)

        def flush(event: Data) -> None:
            if event["event"] in _NEWS or (event["event"] == "rank" and event.get("exit")):
                with suppress(OSError):  # the file server is full or away, and the job goes on
                    os.fdatasync(journal.fd)

        def kill_elsewhere(event: Data) -> None:
            """A launcher that is killed cannot tell the other nodes' keepers."""
            if event["event"] == "kill" and any(e["event"] == "stop" for e in journal.events):
                request = {"op": "stop", "grace": 0, "message": "its job was killed", "seq": 0}
                for path in glob.glob(glob.escape(self._stem) + ".*.requests"):
                    with suppress(OSError):  # srun will have them killed
                        spool.append(path, request)

        journal.listeners += [flush, kill_elsewhere]
        loop.call_later(0, look)
        if self._allocation:
            self._allocation.attend(journal, loop)

    def _refusal(self, request: Data) -> str | None:
        if request["op"] == "update" and self._allocation:
            self._allocation.find_out()
            if (room := self._allocation.room()) is not None and request["time"] > room:
                return (
                    f"its Slurm allocation leaves room for {format_duration(room)}; only an"
                    " administrator can extend that"
                )
            self._allocation.own_limit = request["time"]
        return None

    def _reply(self, reply: Data) -> None:
        if self._allocation:
            with suppress(OSError):  # the daemon will say that it had no answer
                spool.append(self._stem + ".replies", reply)

    def conclude(self, report: Report) -> None:
        self.status = report.exit_status
