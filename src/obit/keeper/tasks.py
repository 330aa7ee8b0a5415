"""The task manager: starts processes for a job's own, and tells them how each ended.

Nothing here waits, and nothing depends on the leader or on whether a stop is under way, so it is
in full service for as long as the job has a process. docs/internals.md has the protocol.
"""

from __future__ import annotations

import os

from obit.keeper import task_requests as read
from obit.keeper.context import MARKER as SOCKET
from obit.keeper.control import setting
from obit.keeper.task import Task
from obit.keeper.task_launch import MARKER, TaskLaunch
from obit.linux import likeness, procfs
from obit.linux.spawn import Launch
from obit.model.errors import BadInput, ObitError
from obit.model.reasons import Kind
from obit.model.report import Exit
from obit.model.signals import parse_signal, signal, signal_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from obit.keeper.channel import Message
    from obit.keeper.control import Client
    from obit.keeper.job import Job
    from obit.keeper.journal import Event
    from obit.keeper.run import Run
    from obit.model.process import Identity

_FAILURES = (Kind.RANK_FAILED, Kind.LAUNCH_FAILED)


class Tasks:
    """Those of one attempt. Each `_op_` method answers a request with the fields of its reply."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._tasks: list[Task] = []
        self._running: dict[int, Task] = {}  # by pid
        self.launches: list[TaskLaunch] = []
        self._notices: list[Message] = []
        self._followers: set[Client] = set()
        self._interrupts = 0
        job.log.journal.listeners.append(self._hear)

    def answer(self, client: Client, request: Message) -> Message:
        reply: Message = getattr(self, f"_op_{request['op']}")(client, request)
        return reply

    def _op_spawn(self, client: Client, request: Message) -> Message:
        if request.get("launch") is not None and not self._launch(request).takes_ranks:
            return {"task": None}
        received = client.channel.take_fds(request)
        request["fds"] = 0
        try:
            task, launch = self._prepare(client, request)
            fds = read.descriptors(request, received)
        except ObitError:
            for fd in received:
                os.close(fd)
            raise
        self._tasks.append(task)
        if task.launch and task.rank is not None:
            task.launch.ranks[task.rank] = task
            task.launch.live.add(task)
        task.run.nursery.spawn(launch, fds, task)
        return {"task": task.number}

    def _prepare(self, client: Client, request: Message) -> tuple[Task, Launch]:
        number, argv = len(self._tasks) + 1, read.command(request)
        if request.get("launch") is None:
            run, sponsor = self._home_of(client, request)
            task = Task(number, run, client, self._changed)
            task.sponsor = sponsor
            return task, self._surroundings(client, request, sponsor).replace(argv=argv)
        owner, rank = self._launch(request), read.integer(request, "rank")
        if rank in owner.ranks:
            raise BadInput(f"launch {owner.number} has a rank {rank} already")
        task = Task(number, owner.run, client, self._changed)
        task.launch, task.rank, task.sponsor = owner, rank, owner.sponsor
        common = owner.common
        marks = {name: common.env[name] for name in (SOCKET, MARKER)}
        env = {**common.env, **read.environment(request, {}), **marks}
        folder, program = read.text(request, "folder"), read.text(request, "program")
        return task, common.replace(
            argv=argv, env=env, folder=folder or common.folder, program=program
        )

    def _surroundings(self, client: Client, request: Message, sponsor: Identity | None) -> Launch:
        heritage = self._job.nursery.heritage
        env = read.environment(request, heritage.env) | {SOCKET: self._job.keeper.address}
        own = likeness.differences(client.pid) if sponsor else {}
        if heritage.group != "ours":
            # Linux can share CPUs out by session (autogroup), and ranks that spin would then
            # starve their keeper. Niceness counts only within a session, so a nice job has one.
            is_nice = own.get("nice", os.nice(0)) > 0
            own["group"] = "leads" if is_nice else "session"
        folder = read.text(request, "folder") or self._job.context.folder
        folder = None if likeness.is_our_folder(folder) else folder
        return Launch(argv=(), env=env, folder=folder, heritage=own)

    def _home_of(self, client: Client, request: Message) -> tuple[Run, Identity | None]:
        """The run that a client's tasks belong to, and the client, if it is one of the job's."""
        runs = self._job.runs
        process = procfs.read(client.pid)
        above = set(procfs.ancestors(client.pid)) if process else set()
        sponsor = process.identity if process and os.getpid() in above else None
        for run in runs.values():
            if getattr(run.nursery, "pid", os.getpid()) in above:
                return run, sponsor
        step = read.text(request, "step")
        if step in runs or (step is None and len(runs) == 1):
            return runs[step or next(iter(runs))], sponsor
        if not runs:
            raise ObitError("no step of the job is running")
        raise BadInput(f"step: name the one that the task belongs to, of {', '.join(runs)}")

    def _op_notices(self, client: Client, _: Message) -> Message:
        if client not in self._followers:
            self._followers.add(client)
            client.on_close.append(lambda: self._followers.discard(client))
            for notice in self._notices:
                client.channel.send(notice)
        return {"tasks": len(self._tasks)}

    def _op_signal_task(self, _: Client, request: Message) -> Message:
        from obit.linux import pidfd

        number, which = parse_signal(str(request.get("signal"))), read.integer(request, "task")
        if not 0 < which <= len(self._tasks):
            raise BadInput(f"there is no task {which}")
        task = self._tasks[which - 1]
        process, tree = task.process(), task.run.tree
        if process is None:
            return {"sent": False}
        if number != signal.SIGKILL and number in self._stop_signals(task.run):
            return {"sent": bool(tree.send_stop_signals([(process, number)]))}
        if sent := pidfd.send(process.pid, process.start, number):
            task.stopped |= number == signal.SIGKILL
            fields = {"step": tree.step, "pid": process.pid, "start": process.start}
            tree.log.write("message", **fields, command=process.command, signal=signal_name(number))
        return {"sent": sent}

    def _stop_signals(self, run: Run) -> tuple[int, ...]:
        """Outside a stop, SIGINT or SIGHUP may be a message, and must not cost a task its stop."""
        during = (run.stopper.rules.signal, signal.SIGINT, signal.SIGHUP) if run.stopper else ()
        return (signal.SIGTERM, self._job.spec.signal, *during)

    def _op_launch(self, client: Client, request: Message) -> Message:
        changes = {name: setting(request, name) for name in ("grace", "signal")}
        run, sponsor = self._home_of(client, request)
        if sponsor is None or not likeness.shares_our_view(client.pid):
            raise ObitError("the launcher is outside the job, or in a container within it")
        number = len(self.launches) + 1
        common = self._surroundings(client, request, sponsor)
        # Random, so that the ranks of a job within this one are not taken for its own.
        common = common.replace(env={**common.env, MARKER: f"{number}-{os.urandom(4).hex()}"})
        launch = TaskLaunch(self._job, run, client, number, common, **changes)
        launch.sponsor = sponsor
        self.launches.append(launch)
        client.on_close.append(lambda: self._abandoned(launch))
        shared = self._job.nursery.heritage.group == "ours"
        group = os.getpgrp() if shared else None
        return {"launch": number, "group": group, "signal": self._job.spec.signal}

    def _launch(self, request: Message) -> TaskLaunch:
        number = read.integer(request, "launch")
        if not 0 < number <= len(self.launches):
            raise BadInput(f"there is no launch {number}")
        return self.launches[number - 1]

    def _op_stop_launch(self, _: Client, request: Message) -> Message:
        launch = self._launch(request)
        if request.get("kill"):
            launch.kill()
        else:
            launch.stop(self._doubt_about(request.get("sender")))
        return {}

    def _doubt_about(self, sender: Any) -> float:
        """How long it takes to learn whether a signal to a launcher went to its ranks as well."""
        from obit.keeper.requests import patience_with

        return 2 * patience_with(self._job.keeper, sender) if type(sender) is int else 0.0

    def _op_signal_launch(self, _: Client, request: Message) -> Message:
        from obit.decide.audience import default_audience

        launch, number = self._launch(request), parse_signal(str(request.get("signal")))
        if request.get("sender") == os.getpid() and self._had_it_too(launch, signal_name(number)):
            return {"pids": []}
        sent = launch.tree.send_message(number, default_audience(number, "handlers"))
        return {"pids": [process.pid for process in sent]}

    def _had_it_too(self, launch: TaskLaunch, name: str) -> bool:
        """Whether the keeper's last such signal to the launcher was the stop's, or went to all."""
        events = [e for e in self._job.log.journal.events if e.get("signal") == name and "pid" in e]
        last = next((e for e in reversed(events) if e["pid"] == launch.client.pid), None)
        ranks = {task.pid for task in launch.ranks.values()}
        return last is not None and (
            last["event"] == "signal"
            or any(event["at"] == last["at"] and event["pid"] in ranks for event in events)
        )

    def _op_fail_launch(self, client: Client, request: Message) -> Message:
        launch, kind = self._launch(request), request.get("reason", Kind.RANK_FAILED)
        if kind not in _FAILURES:
            raise BadInput(f"{kind!r} is not a reason for which a launch can fail")
        message, status = str(request.get("message")), read.integer(request, "status")
        if launch.failure is None:
            log, run = self._job.log, launch.run
            log.write("launch-failed", launch=launch.number, step=run.step.name, message=message)
            alone = len(self._job.spec.steps) == 1 and run.step.max_failures == 1
            if alone and client.pid == run.pid and not run.step.daemon:
                log.reason(Kind(kind), message)
            launch.failure = Kind(kind), message, status
        return {}

    def _abandoned(self, launch: TaskLaunch) -> None:
        if launch.live and not launch.ending:
            if launch.run.stopper is None:
                self._job.log.note(
                    f"the launcher (pid {launch.client.pid}) has gone, so its ranks are stopped"
                )
            launch.stop()

    def _changed(self, task: Task, notice: Message) -> None:
        if task.exit is None:
            self._running[task.pid or 0] = task
        else:
            self._running.pop(task.pid or 0, None)
        self._notices.append(notice)
        for client in {task.client, *self._followers}:
            client.channel.send_soon(notice)
        if task.exit is not None and task.launch:
            task.launch.rank_ended(task)

    def _hear(self, event: Event) -> None:
        kind = event["event"]
        if kind in ("signal", "outside-signal"):
            self._signalled(event["pid"])
        elif kind == "reason" and event.get("signal") == "SIGINT":
            self._interrupts += 1
            for launch in self.launches if self._interrupts > 1 else ():
                if launch.live or launch.ending:
                    launch.kill()
        elif kind == "verdict":
            self._explain(event["step"], Exit(**event["exit"]))
        elif kind == "end":
            self._job.log.journal.listeners.remove(self._hear)
            for launch in self.launches:
                launch.close()

    def _signalled(self, pid: int) -> None:
        """A stop that reaches a launcher reaches its ranks, whatever state the launcher is in."""
        if pid in self._running:
            self._running[pid].stopped = True
        for launch in self.launches:
            if pid == launch.client.pid and not launch.client.channel.closed:
                launch.stop()

    def _explain(self, step: str | None, exit: Exit) -> None:
        """A script may get over a failed launch. It is a reason only if the script did not."""
        log, stage = self._job.log, self._job.stage
        run = stage.last_runs.get(step or "") if stage else None
        if not exit.status or any(reason.kind in _FAILURES for reason in log.reasons):
            return
        launches = [launch for launch in self.launches if launch.run is run]
        for launch in launches:
            if launch.failure and (launch.failure[2] == exit.status or launch is launches[-1]):
                log.reason(*launch.failure[:2])
                return
