"""The task manager: starts processes for a job's own, and tells them how each ended.

Nothing here waits, and nothing depends on the leader or on whether a stop is under way, so it is
in full service for as long as the job has a process. docs/protocols.md has its rules.
"""

from __future__ import annotations

import os
import signal
from typing import Any

from obit.decide.audience import default_audience
from obit.keeper import protocol
from obit.keeper.context import Context
from obit.keeper.log import Log
from obit.keeper.peer import Peer
from obit.keeper.process import KeeperProcess
from obit.keeper.protocol import SOCKET_VARIABLE, Reply, Request
from obit.keeper.steps.run import Run
from obit.keeper.steps.runner import StepRunner
from obit.keeper.stop.outside_signals import patience_with
from obit.keeper.stop.tree import Trees
from obit.keeper.tasks import placement
from obit.keeper.tasks.launch import LAUNCH_VARIABLE, Failure, Launch
from obit.keeper.tasks.task import Task
from obit.linux import pidfd, process_settings
from obit.linux.spawn import SpawnPlan
from obit.model import events
from obit.model.errors import BadInput, ObitError
from obit.model.reasons import Kind
from obit.model.signals import signal_name
from obit.model.stop import StopRequest

_FAILURES = (Kind.RANK_FAILED, Kind.LAUNCH_FAILED)


class TaskManager:
    """The tasks and launches of one attempt."""

    def __init__(
        self, process: KeeperProcess, log: Log, context: Context, trees: Trees, steps: StepRunner
    ) -> None:
        self._process, self._log, self._context = process, log, context
        self._trees, self._steps, self._spec = trees, steps, context.spec
        self._tasks: list[Task] = []
        self._running: dict[int, Task] = {}  # by pid
        self._launches: list[Launch] = []
        self._notices: list[protocol.Notice] = []
        self._followers: set[Peer] = set()
        self._interrupts = 0
        log.listeners.append(self._hear)

    def answer(self, peer: Peer, request: Request[Any], fds: list[int]) -> Reply:
        """Descriptors that a task is given are taken out of `fds`."""
        match request:
            case protocol.Spawn():
                return self._spawn(peer, request, fds)
            case protocol.Notices():
                return self._follow(peer)
            case protocol.SignalTask():
                return protocol.SignalTaskReply(sent=self._signal_task(request))
            case protocol.OpenLaunch():
                return self._open_launch(peer, request)
            case protocol.StopLaunch():
                return self._stop_launch(request)
            case protocol.SignalLaunch():
                return self._signal_launch(request)
            case protocol.FailLaunch():
                return self._fail_launch(peer, request)
        raise BadInput(f"there is no operation {request.tag!r}")

    def launches_of(self, run: Run) -> tuple[tuple[int, tuple[int, ...]], ...]:
        """The pid of each of the run's launchers, with those of its live ranks."""
        return tuple(
            (launch.launcher.pid, tuple(task.pid for task in launch.live if task.pid))
            for launch in self._launches
            if launch.run is run and not launch.over
        )

    def _spawn(self, peer: Peer, request: protocol.Spawn, received: list[int]) -> Reply:
        launch = None if request.launch is None else self._launch(request.launch)
        if launch and not launch.takes_ranks:
            return protocol.SpawnReply(task=None)
        if not request.argv:
            raise BadInput("argv: give a list of one or more strings")
        if launch:
            run, client, plan = launch.run, launch.client, _rank_plan(launch, request)
        else:
            run, client = placement.run_of(peer.pid, request.step, self._steps.runs)
            base = self._process.reaper.base_plan
            plan = placement.plan_for(request, client, base, self._context.folder)
        fds = placement.descriptors(request.targets, received)
        task = Task(len(self._tasks) + 1, run, peer, client, self._changed)
        self._tasks.append(task)
        if launch and request.rank is not None:
            task.launch, task.rank, task.cpus = launch.number, request.rank, request.cpus
            launch.ranks[request.rank] = task
            launch.live.add(task)
        run.reaper.spawn(plan.replace(argv=request.argv), fds, task)
        return protocol.SpawnReply(task=task.number)

    def _follow(self, peer: Peer) -> Reply:
        if peer not in self._followers:
            self._followers.add(peer)
            peer.on_close.append(lambda: self._followers.discard(peer))
            for notice in self._notices:
                peer.channel.send(notice)
        return protocol.NoticesReply(tasks=len(self._tasks))

    def _signal_task(self, request: protocol.SignalTask) -> bool:
        if not 0 < request.task <= len(self._tasks):
            raise BadInput(f"there is no task {request.task}")
        task, number = self._tasks[request.task - 1], request.signal
        process, tree = task.process(), task.run.tree
        if process is None:
            return False
        if number != signal.SIGKILL and number in self._stop_signals(task.run):
            return bool(tree.send_stop_signals([(process, number)]))
        if sent := pidfd.send(*process.identity, number):
            task.stopped |= number == signal.SIGKILL
            tree.record(events.MessageSent, [(process, number)])
        return sent

    def _stop_signals(self, run: Run) -> tuple[int, ...]:
        """Outside a stop, SIGINT or SIGHUP may be a message, and must not cost a task its stop."""
        stop = run.tree_stop
        during = (stop.rules.signal, signal.SIGINT, signal.SIGHUP) if stop else ()
        return (signal.SIGTERM, self._spec.signal, *during)

    def _open_launch(self, peer: Peer, request: protocol.OpenLaunch) -> Reply:
        run, client = placement.run_of(peer.pid, request.step, self._steps.runs)
        if client is None or not process_settings.shares_our_view(peer.pid):
            raise ObitError("the launcher is outside the job, or in a container within it")
        number, base = len(self._launches) + 1, self._process.reaper.base_plan
        common = placement.plan_for(request, client, base, self._context.folder)
        # Random, so that the ranks of a job within this one are not taken for its own.
        mark = {LAUNCH_VARIABLE: f"{number}-{os.urandom(4).hex()}"}
        common = common.replace(env_changes={**common.env_changes, **mark})
        own = StopRequest(grace=request.grace, signal=request.signal or self._spec.signal)
        loop, rules = self._process.loop, self._spec.stop_rules(own)
        launch = Launch(loop, self._trees, self._steps, run, peer, number, common, rules)
        launch.client = client
        self._launches.append(launch)
        peer.on_close.append(lambda: self._abandoned(launch))
        group = os.getpgrp() if base.group == "ours" else None
        return protocol.LaunchReply(launch=number, group=group, signal=self._spec.signal)

    def _launch(self, number: int) -> Launch:
        if not 0 < number <= len(self._launches):
            raise BadInput(f"there is no launch {number}")
        return self._launches[number - 1]

    def _stop_launch(self, request: protocol.StopLaunch) -> Reply:
        launch = self._launch(request.launch)
        if request.kill:
            launch.kill()
        elif request.sender is None:
            launch.stop()
        else:  # the launcher's signal may have gone to its ranks as well
            launch.stop(delay=2 * patience_with(request.sender, self._process.on_terminal))
        return Reply()

    def _signal_launch(self, request: protocol.SignalLaunch) -> Reply:
        launch, number = self._launch(request.launch), request.signal
        if request.sender == os.getpid() and self._ranks_had_it(launch, signal_name(number)):
            return protocol.SignalReply(pids=())
        sent = launch.tree.send_message(number, default_audience(number, "handlers"))
        return protocol.SignalReply(pids=tuple(process.pid for process in sent))

    def _ranks_had_it(self, launch: Launch, name: str) -> bool:
        """Whether the keeper's last such signal to the launcher was the stop's, or went to all."""
        sent = [e for e in events.every(events.Signalled, self._log.events) if e.signal == name]
        last = next((e for e in reversed(sent) if e.pid == launch.launcher.pid), None)
        ranks = {task.pid for task in launch.ranks.values()}
        return last is not None and (
            isinstance(last, events.StopSignalSent)
            or any(event.at == last.at and event.pid in ranks for event in sent)
        )

    def _fail_launch(self, peer: Peer, request: protocol.FailLaunch) -> Reply:
        launch = self._launch(request.launch)
        if request.reason not in _FAILURES:
            raise BadInput(f"{request.reason.value!r} is not a reason for which a launch can fail")
        if launch.failure is None:
            step, message = launch.run.step, request.message
            reason = StopRequest(reason=request.reason, message=message)
            launch.failure = Failure(reason, request.status)
            failed = events.LaunchFailed(launch=launch.number, step=step.name, message=message)
            self._log.write(failed.replace(rank=request.rank))
            alone = len(self._spec.steps) == 1 and step.max_failures == 1 and not step.daemon
            if alone and peer.pid == launch.run.pid:
                self._log.reason(reason)
        return Reply()

    def _abandoned(self, launch: Launch) -> None:
        if launch.live and not launch.ending:
            if launch.run.tree_stop is None:
                pid = launch.launcher.pid
                self._log.note(f"the launcher (pid {pid}) has gone, so its ranks are stopped")
            launch.stop()

    def _changed(self, task: Task) -> None:
        """A task has started or ended. The journal has it before any client does."""
        ended_in = self._launch(task.launch) if task.launch and task.exit is not None else None
        if ended_in:
            task.stopped = ended_in.is_ending
        if task.exit is None:
            self._running[task.pid or 0] = task
        else:
            self._running.pop(task.pid or 0, None)
        event, notice = task.news()
        self._log.write(event)
        self._notices.append(notice)
        for peer in {task.peer, *self._followers}:
            peer.channel.send_soon(notice)
        if ended_in:
            ended_in.rank_ended(task)

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.StopSignalSent | events.StopSignalSeen):
            self._signalled(event.pid)
        elif isinstance(event, events.StopBegan) and self._context.spec.dialect == "slurm":
            # As in Slurm, steps are stopped at once, whatever program has started their srun.
            for launch in (launch for launch in self._launches if launch.live):
                launch.stop()
        elif isinstance(event, events.ReasonGiven) and event.signal == "SIGINT":
            self._interrupts += 1
            for launch in self._launches if self._interrupts > 1 else ():
                if launch.live or launch.ending:
                    launch.kill()
        elif isinstance(event, events.Verdict):
            self._explain(event)
        elif isinstance(event, events.Ended):
            for launch in self._launches:
                launch.close()

    def _signalled(self, pid: int) -> None:
        """A stop that reaches a launcher reaches its ranks, whatever state the launcher is in."""
        if pid in self._running:
            self._running[pid].stopped = True
        for launch in self._launches:
            if pid == launch.launcher.pid and not launch.launcher.channel.closed:
                launch.stop()

    def _explain(self, verdict: events.Verdict) -> None:
        """A script may get over a failed launch. It is a reason only if the script did not."""
        status, run = verdict.exit.status, self._steps.last_runs.get(verdict.step or "")
        if not status or any(kind in _FAILURES for kind in self._log.reasons):
            return
        launches = [launch for launch in self._launches if launch.run is run]
        for launch in launches:
            if launch.failure and (launch.failure.status == status or launch is launches[-1]):
                self._log.reason(launch.failure.reason)
                return


def _rank_plan(launch: Launch, request: protocol.Spawn) -> SpawnPlan:
    if request.rank is None or request.rank in launch.ranks:
        raise BadInput(f"rank: give one that launch {launch.number} does not have yet")
    common = launch.common
    marks = {name: common.env_changes[name] for name in (SOCKET_VARIABLE, LAUNCH_VARIABLE)}
    return common.replace(
        env_changes={**common.env_changes, **placement.environment_changes(request, {}), **marks},
        folder=request.folder or common.folder,
        program=request.program,
    )
