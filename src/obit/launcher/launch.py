"""The launcher: has the job's keeper start the ranks of a program, and sees them to their end.

    outcome = launch(Plan(ranks=[RankSpec(argv=["hostname"])] * 4, environ=os.environ))

The ranks are the keeper's children, and the keeper stops them (see keeper/tasks/launch.py). The
launcher serves PMI, labels output and names the rank that failed. No signal ends it before every
rank is accounted for.
"""

from __future__ import annotations

import os
import signal
from typing import Any

from obit.decide.blame import SETTLING, Failure, culprit
from obit.keeper import protocol
from obit.keeper.client import KeeperClient, KeeperGone
from obit.keeper.protocol import SOCKET_VARIABLE, VERSION
from obit.launcher import plan as launch_plan
from obit.launcher import pmix
from obit.launcher.faults import Faults
from obit.launcher.plan import NoJob, Outcome, Plan, RankSpec
from obit.launcher.pmi_sockets import PmiSockets
from obit.launcher.streams import LabelledOutput, copied_input
from obit.linux.inherited import MESSAGES, REQUESTS
from obit.linux.libc import name_process
from obit.linux.signalfd import KERNEL, SignalFd
from obit.linux.streams import say
from obit.model.errors import OWN_ERROR, ObitError
from obit.model.reasons import Kind
from obit.model.record import Data
from obit.model.status import Exit
from obit.wire.channel import Channel
from obit.wire.loop import Loop

__all__ = ["NoJob", "Outcome", "Plan", "RankSpec", "launch"]

_AHEAD = 16  # spawns on their way; more would only keep the keeper from its other work
_OUTPUT_PATIENCE = 2.0
_REQUESTED = ("SIGTERM", "SIGINT", "SIGHUP")


def launch(plan: Plan) -> Outcome:
    """Run the ranks to their end. Raises NoJob, or ObitError.

    It takes over the process's stop signals and name for good.
    """
    needed = launch_plan.descriptors_needed(plan)
    if not plan.environ.get(SOCKET_VARIABLE) and not os.environ.get(SOCKET_VARIABLE):
        raise NoJob(f"this process is in no job: ${SOCKET_VARIABLE} is not set")
    try:
        keeper = KeeperClient(plan.environ.get(SOCKET_VARIABLE) or os.environ[SOCKET_VARIABLE])
    except KeeperGone as error:
        raise NoJob(str(error)) from None
    request = protocol.OpenLaunch(
        env={**launch_plan.common_environment(plan)},
        clear_env=True,
        folder=os.getcwd(),
        grace=plan.grace,
        signal=plan.signal,
    )
    try:
        opened = keeper.request(request)
    except ObitError as error:
        keeper.close()
        raise NoJob(str(error)) from None
    return _Launcher(plan, keeper, opened, needed).run()


class _Launcher:
    def __init__(
        self, plan: Plan, keeper: KeeperClient, opened: protocol.LaunchReply, needed: int
    ) -> None:
        self._plan, self._number, self._group = plan, opened.launch, opened.group
        self._passed_on = launch_plan.inherited_descriptors()
        self._pmi_fd = launch_plan.pmi_descriptor(self._passed_on)
        # The ranks keep the limit that the keeper has read already.
        self._can_watch = launch_plan.make_room(needed, wanted=len(plan.ranks))
        self._programs = launch_plan.Programs(plan)
        self._loop = loop = Loop()
        name_process("obit")  # by which the cascade knows to leave the ranks to their own stop
        heard = {*REQUESTS, *MESSAGES, opened.signal}
        self._signals = SignalFd([n for n in heard if signal.getsignal(n) != signal.SIG_IGN])
        loop.add_reader(self._signals.fd, self._signalled)
        self._keeper = Channel(loop, keeper.socket, self._hear)
        self._faults = Faults(loop, self._failed)
        self._sockets: PmiSockets | None = None
        if plan.serves_pmi:
            apps = [rank.app for rank in plan.ranks]
            self._sockets = PmiSockets(loop, apps, self._faults.misbehaved, self._check_barrier)
        self._pmix = self._pmix_server() if plan.serves_pmi else None
        self._output: LabelledOutput | None = None
        if any(rank.label is not None for rank in plan.ranks):
            self._output = LabelledOutput(loop)
        self._asked = self._unanswered = self._refused = self._interrupts = 0
        self._exits: dict[int, Exit] = {}
        self._failure: tuple[Kind, str, int] | None = None
        self._settling = self._must_stop = False
        self._stopping = self._signals_out = self._over = self._stopped = self._hurried = False

    def _pmix_server(self) -> pmix.PmixServer | None:
        plan = self._plan
        programs = set(map(self._programs.find, plan.ranks))
        found = (pmix.library_for(one, plan.environ.get("PATH", "")) for one in programs)
        library = next(filter(None, found), pmix.LIBRARY if plan.pmix else None)
        try:
            return pmix.PmixServer(library, len(plan.ranks)) if library else None
        except ObitError as error:
            say(f"warning: {error}; under Open MPI, each rank will be a world of its own")
            return None

    def run(self) -> Outcome:
        self._start_more()
        self._loop.run_until(lambda: self._keeper.closed or self._all_ended())
        self._blame()
        self._loop.run_until(lambda: self._keeper.closed or self._is_over())
        trouble = None if self._all_ended() else "the job's keeper has gone; the ranks are lost"
        trouble = self._finish_output() or trouble
        self._keeper.close()
        if self._pmix:
            self._pmix.close()
        exits = dict(sorted(self._exits.items()))
        status = next((exit.status for exit in exits.values() if exit.status), 0)
        if not status and (trouble or len(exits) < len(self._plan.ranks)):
            status = OWN_ERROR if trouble else 128 + signal.SIGTERM
        kind, failure, status = self._failure or (None, None, status)
        return Outcome(
            exits=exits,
            status=status,
            failure=failure,
            reason=kind,
            trouble=trouble,
            stopped=self._stopped,
            interrupted=self._interrupts > 0,
        )

    def _is_over(self) -> bool:
        return self._all_ended() and not self._unanswered and (self._over or not self._stopping)

    def _all_ended(self) -> bool:
        more = self._asked < len(self._plan.ranks) and not self._stopping
        return not more and len(self._exits) + self._refused == self._asked

    def _finish_output(self) -> str | None:
        if (output := self._output) is None:
            return None
        self._loop.call_later(_OUTPUT_PATIENCE, output.cut_off)
        self._loop.run_until(lambda: output.is_done() or self._hurried)
        return next((f"output was lost: {error.strerror}" for error in output.errors()), None)

    def _request(self, request: protocol.Request[Any], fds: list[int] | None = None) -> None:
        self._unanswered += 1
        self._keeper.send_soon(request.replace(v=VERSION), fds or ())

    def _start_more(self) -> None:
        plan = self._plan
        while self._asked < len(plan.ranks) and self._unanswered < _AHEAD and not self._stopping:
            local, self._asked = self._asked, self._asked + 1
            spec, rank = plan.ranks[local], plan.first_rank + local
            fds = self._descriptors(rank, spec)
            request = protocol.Spawn(
                seq=rank,
                launch=self._number,
                rank=rank,
                argv=spec.argv,
                cpus=spec.cpus,
                program=self._programs.find(spec),
                env=(self._pmix.environment(rank) if self._pmix else {})
                | launch_plan.rank_environment(plan, local, self._pmi_fd),
                folder=spec.folder and os.path.abspath(spec.folder),
                targets=tuple(fds),
            )
            self._request(request, list(fds.values()))

    def _descriptors(self, rank: int, spec: RankSpec) -> dict[int, int]:
        fds = {target: os.dup(fd) for target, fd in spec.fds.items()}
        if self._sockets:
            fds[self._pmi_fd] = self._sockets.open(rank)
        if rank == self._plan.stdin_rank and 0 not in fds:
            fds[0] = self._input()
        for target in (1, 2, *self._passed_on):
            if target not in fds and target < 3 and self._output and spec.label is not None:
                fds[target] = self._output.open(target, spec.label)
            elif target not in fds:
                fds[target] = os.dup(target)
        return fds

    def _input(self) -> int:
        """The descriptor that a rank gets as its standard input.

        A terminal is copied into a pipe, since only its foreground process group may read it.
        """
        if self._group == os.getpgrp() or not os.isatty(0):
            return os.dup(0)
        return copied_input()

    def _hear(self, data: Data) -> None:
        if "seq" in data:
            self._unanswered -= 1
            if data["seq"] is not None and data.get("task") is None:  # a spawn was refused
                self._refused += 1
                self._cannot_start(protocol.Reply.from_data(data).error, OWN_ERROR)
            self._start_more()
            return
        match protocol.Notice.from_data(data):
            case protocol.TaskStarted(rank=int(rank), pid=int(pid)) if self._can_watch:
                self._faults.watch(rank, pid)
            case protocol.TaskEnded(rank=int(rank)) as notice:
                self._ended(rank, notice)
            case protocol.LaunchStopping():
                self._stopped |= not self._stopping
                self._stopping = self._signals_out = True
                self._check_barrier()
            case protocol.LaunchOver():
                self._over = True

    def _ended(self, rank: int, notice: protocol.TaskEnded) -> None:
        if self._sockets:
            self._sockets.drain(rank)
        self._exits[rank] = notice.exit
        if notice.error:
            self._cannot_start(notice.error, notice.exit.status or OWN_ERROR)
        elif notice.stopped:
            self._stop(sender=KERNEL, asked=True)
        else:
            self._faults.ended(rank, notice.exit, self._sockets)
        self._check_barrier()

    def _cannot_start(self, why: str | None, status: int) -> None:
        """Give the launch up. Without `why`, nothing failed: the job's stop came first."""
        if why and not self._failure and not self._stopping:
            self._fail(Kind.LAUNCH_FAILED, why, status)
        self._stop(asked=not why)

    def _check_barrier(self) -> None:
        """See that no rank is left waiting at a barrier for one that has ended."""
        sockets = self._sockets
        if sockets is None or not sockets.pmi.waiting:
            return
        if self._signals_out:
            sockets.go_on_without_the_absent()
        elif self._exits and not self._stopping:
            self._faults.stranded(self._exits, sockets.pmi)
            if not self._plan.stop_on_failure:
                sockets.hang_up_on_waiters()

    def _failed(self, failure: Failure) -> None:
        if self._stopping:
            return
        self._must_stop |= self._plan.stop_on_failure or failure.aborted
        if not self._settling:
            self._settling = True
            self._loop.call_later(SETTLING, self._blame)

    def _blame(self) -> None:
        if not self._settling:
            return
        self._settling = False
        first = culprit(self._faults.failures.values())
        # A signal to every process of the job can end a rank before it reaches the keeper.
        if self._failure is None and not (self._stopped and first.signal in _REQUESTED):
            words = f"rank {first.rank} {first.words}"
            self._fail(Kind.RANK_FAILED, words, first.status, first.rank)
        if self._must_stop:
            self._stop()

    def _fail(self, kind: Kind, message: str, status: int, rank: int | None = None) -> None:
        self._failure = kind, message, status
        self._request(
            protocol.FailLaunch(
                launch=self._number, reason=kind, message=message, status=status, rank=rank
            )
        )

    def _stop(self, sender: int | None = None, asked: bool = False) -> None:
        if not self._stopping:
            self._stopping, self._stopped = True, asked
            self._request(protocol.StopLaunch(launch=self._number, sender=sender))

    def _signalled(self) -> None:
        for number, sender in self._signals.take():
            if number not in REQUESTS:
                if sender != KERNEL or self._group != os.getpgrp():
                    self._request(
                        protocol.SignalLaunch(launch=self._number, signal=number, sender=sender)
                    )
                continue
            self._interrupts += number == signal.SIGINT
            if self._is_over():
                self._loop.call_later(_OUTPUT_PATIENCE, self._hurry)
            else:
                self._stop(sender, asked=True)
            if number == signal.SIGINT and self._interrupts > 1:
                self._request(protocol.StopLaunch(launch=self._number, kill=True))

    def _hurry(self) -> None:
        """Stop waiting for output that nothing is reading, once the ranks have ended."""
        self._hurried = True
