"""Keeps an attempt on a node, with its journal and its requests in the shared folder."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from obit.engines.slurm import spool
from obit.engines.slurm.allocation import Allocation
from obit.engines.slurm.keeper_link import KeeperLink
from obit.engines.slurm.spool import AllocationEnd, Tail
from obit.front.main import supervise
from obit.front.reporter import EndReporter
from obit.keeper import protocol
from obit.keeper.protocol import Reply, Request
from obit.linux import rlimits
from obit.linux.environ import environment
from obit.linux.spawn import Call
from obit.linux.streams import say
from obit.model import events as ev
from obit.model.assignment import Assignment
from obit.model.errors import OWN_ERROR, ObitError
from obit.model.record import Data
from obit.model.report import Report
from obit.model.units import format_duration
from obit.wire.journal import Journal
from obit.wire.loop import Loop

_LOOK = 0.2  # no file system that is shared tells of another machine's writes
# An NFS client would keep these events to itself for a while.
_NEWS = (ev.Started, ev.ReasonGiven, ev.RunEnded, ev.Ended)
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
    assignment: Assignment,
    journal: str,
    stem: str,
    allocation: Allocation | None = None,
    leader: Call | None = None,
) -> int:
    """Run the attempt, and return the status to exit with.

    Only the job's first keeper, which is given the `allocation`, replies to requests.
    """
    fd = os.open(journal, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    # Made here, so that this machine never remembers that it was missing.
    os.close(os.open(stem + ".requests", os.O_WRONLY | os.O_CREAT, 0o600))
    if assignment.umask is not None:
        os.umask(assignment.umask)
    # A site chooses which limits pass to its nodes, since a login node's are often tight.
    assignment = assignment.replace(limits=rlimits.raises(assignment.limits))
    # The queue runs the hook, once it has Slurm's verdict too.
    assignment = assignment.replace(queued=True, spec=assignment.spec.replace(on_end=None))
    if node := os.environ.get("SLURMD_NODENAME"):
        assignment = assignment.replace(values={**assignment.values, "host": node})
    assignment = allocation.fit(assignment) if allocation else assignment
    return supervise([assignment], NodeRunner(stem, allocation), journal_file=fd, leader=leader)


class NodeRunner(EndReporter):
    """Passes requests from the shared folder to the keeper, and its replies and news back."""

    def __init__(self, stem: str, allocation: Allocation | None) -> None:
        self._stem, self._allocation = stem, allocation
        self._requests = Tail(stem + ".requests")

    def follow(self, journal: Journal, loop: Loop) -> None:
        link = KeeperLink(journal, loop, self._reply)

        def look() -> None:
            for data in self._requests.read():
                try:
                    self._pass_on(data, link)
                except ObitError as error:
                    self._reply(Reply(seq=data.get("seq"), error=str(error)))
            loop.call_later(_LOOK, look)

        def flush(event: ev.Event) -> None:
            if isinstance(event, _NEWS) or (isinstance(event, ev.RankChanged) and event.exit):
                with suppress(OSError):  # the file server is full or away, and the job goes on
                    os.fdatasync(journal.fd)

        def kill_elsewhere(event: ev.Event) -> None:
            """A launcher that is killed cannot tell the other nodes' keepers."""
            if isinstance(event, ev.Killed) and ev.last(ev.StopBegan, journal.events):
                request = protocol.Stop(grace=0, message="its job was killed", seq=0)
                for path in glob.glob(glob.escape(self._stem) + ".*.requests"):
                    with suppress(OSError):  # srun will have them killed
                        spool.append(path, request)

        journal.listeners += [flush, kill_elsewhere]
        loop.call_later(0, look)
        if self._allocation:
            self._allocation.follow(journal, loop)

    def _pass_on(self, data: Data, link: KeeperLink) -> None:
        """Raises ObitError with a refusal."""
        request: Request[Any] = Request.from_data(data)
        if request.tag == "allocation" and self._allocation:
            self._allocation.ends(AllocationEnd.from_data(data).end)
            return
        if isinstance(request, protocol.Update) and request.time and self._allocation:
            self._allocation.find_out()
            if (room := self._allocation.room()) is not None and request.time > room:
                raise ObitError(
                    f"its Slurm allocation leaves room for {format_duration(room)}; only an"
                    " administrator can extend that"
                )
            self._allocation.own_limit = request.time
        link.request(request)

    def _reply(self, reply: Reply) -> None:
        if self._allocation:
            with suppress(OSError):  # the daemon will say that it had no answer
                spool.append(self._stem + ".replies", reply)

    def conclude(self, report: Report) -> None:
        self.status = report.exit_status
