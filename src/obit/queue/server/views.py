"""What clients are told of jobs: rows, reports, and where the logs are."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from functools import partial

from obit.decide.schedule import WHOLE
from obit.linux import procfs
from obit.linux.login import user
from obit.model.fold import timestamp
from obit.model.placeholders import fill, placeholder, spelled_out
from obit.model.reasons import State
from obit.model.report import FORMAT, Report
from obit.model.spec import JobSpec
from obit.model.status import Exit
from obit.model.text import storable
from obit.model.version import __version__
from obit.queue import replies
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.protocol import VERSION
from obit.queue.replies import Row
from obit.queue.requests import Submitter
from obit.queue.server import choose
from obit.queue.server.gpu_views import gpu_states
from obit.queue.server.obstacles import why_waiting
from obit.queue.state import damage
from obit.queue.state.jobs import ENDED, EVERYTHING, LIVE, JobEntry, Task, memory_of
from obit.queue.state.reports import Ending

_LONGEST_COMMAND = 2000  # characters, in a row
_NO_ENDING = Ending(state=State.QUEUED)
_NO_EXIT = Exit().in_full()

Words = tuple[str, str | None, dict[str, str], tuple[str, ...]]  # name, item, values, command


class Views:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._table = dispatcher, dispatcher.table
        self._settings = dispatcher.settings
        self._failures = dispatcher.attempts.failures
        self._host = os.uname().nodename

    def job_row(self, job: JobEntry) -> Row:
        """One row for a job, or for a whole array."""
        row = self.row(task := self.task_of(job))
        if not job.is_array:
            return row
        counts = {s: job.counts[s] for s in (*State, *job.counts) if job.counts[s]}
        return row.replace(
            id=str(job.number),
            index=None,
            values={},
            name=storable(spelled_out(task.spec.title)) if job.spec.columns else row.name,
            command=_command(task.spec, spelled_out),
            tasks=counts,
            causes=self._failures.causes(job),
        )

    def task_of(self, job: JobEntry) -> Task:
        return self._representative((job, None))

    def task(self, id: str) -> Task:
        return self._representative(choose.named(self._table, [id])[0])

    def _representative(self, pick: choose.Pick) -> Task:
        """The picked task, or for a whole job the first that is in the job's own state."""
        table, (job, index) = self._table, pick
        # The job's counts may name a state that none of its tasks is in.
        for states in ([job.state], []) if index is None else ([],):
            for task in choose.each_task(table, pick, states):
                return task
        raise table.store.database.damaged(f"job {job.number} has no tasks")

    def words(self, task: Task) -> Words:
        """The fields of a row in which a task's index, item and values may show."""
        values, label = task.values, task.label
        return (
            self._name(task),
            label and storable(label),
            {storable(name): storable(value) for name, value in values.items()},
            _command(task.spec, lambda word: self._filled(word, task)),
        )

    def row(self, task: Task) -> Row:
        spec, live = task.spec, task.state in LIVE
        ending = self._table.store.ending(task) if task.report else _NO_ENDING
        wall = time.time() - task.started if live and task.started else ending.usage.wall
        message = ending.reasons[0].message if ending.reasons else task.stop and task.stop.message
        queued = task.state is State.QUEUED
        obstacle, waiting = why_waiting(self._dispatcher, task) if queued else (None, None)
        if task.state is State.HELD and spec.give_up_after:
            waiting = self._failures.why_held(task.job)
        name, item, values, command = self.words(task)
        return Row(
            format=FORMAT,
            id=task.id,
            name=name,
            state=task.state,
            reason=task.reason,
            attempt=task.attempt,
            host=self._host_of(task) if live else ending.host,
            enforcement=ending.enforcement,
            submitted_at=timestamp(task.job.submitted),
            started_at=ending.started_at if ending.given("started_at") else timestamp(task.started),
            ended_at=ending.ended_at,
            exit=ending.exit.over(_NO_EXIT),
            escalated=ending.escalated,
            grace=ending.grace if ending.given("grace") else spec.grace,
            ended_by=ending.ended_by,
            job=task.job.number,
            index=task.index if task.job.is_array else None,
            item=item,
            values=values,
            command=command,
            begin=spec.begin,
            queue=spec.queue,
            priority=spec.priority,
            preemptible=spec.preemptible,
            cpus=spec.cpus,
            gpus=spec.gpus,
            memory=memory_of(spec),
            resources=spec.resources,
            devices=task.gpus,
            idle=tuple([self._settings.gpus.idle(task, gpu) for gpu in task.gpus if live]),
            time=spec.time,
            wall=wall,
            message=message or None,
            waiting=waiting,
            obstacle=obstacle,
            watching=ending.watching,
            folder=ending.folder,
            git=ending.git,
            snapshot=ending.snapshot,
            cause=ending.cause and ending.cause.in_full(),
        )

    def _host_of(self, task: Task) -> str | None:
        cluster = self._dispatcher.clusters.of(task.spec)
        if cluster and task.report:
            return self._table.store.ending(task).host
        return cluster.host(task.id) if cluster else self._host

    def _name(self, task: Task) -> str:
        return storable(self._filled(task.spec.title, task))

    def _filled(self, text: str, task: Task) -> str:
        """With the placeholders that the queue knows as well as the keeper does."""
        return fill(text, partial(self._value, task)) if "\0" in text else text

    def _value(self, task: Task, name: str) -> str:
        match name.partition(":"):
            case "value", ":", column if column in task.job.spec.columns and task.items:
                return task.values[column]
            case "item", "", _:
                return task.label or ""
            case "id", "", _:
                return task.id
            case "array_id", "", _:
                return str(task.job.number)
            case "index", "", _:
                return str(task.index) if task.job.is_array else ""
            case "attempt" | "restarts", "", _:
                return str(task.attempt - (name == "restarts"))
            case "name", "", _:
                return spelled_out(task.spec.title)
            case "host", "", _:
                return self._host if task.spec.engine == "local" else self._host_of(task) or ""
            case "user", "", _:
                return user()
            case "folder", "", _:
                return self._submitter(task).folder
            case "env", ":", variable:
                return self._submitter(task).environ.get(variable, "")
        return f"{{{name}}}"

    def _submitter(self, task: Task) -> Submitter:
        try:
            return self._table.store.context(task.job.context)
        except KeyError:  # the job was cleaned away while a client waited for it and others
            return Submitter(environ={}, folder="", umask=0)

    def report(self, task: Task) -> Report:
        stored = self._table.store.earlier_attempts(task)
        earlier = tuple(self._completed(r, task, n) for n, r in stored)
        report = None
        if task.report:
            report = self._table.store.report(task)
        elif task.state in LIVE:
            report = self._dispatcher.engine_of(task).report(task.id)
        if report is None:
            report = Report(id="", name="", state=task.state, started_at=timestamp(task.started))
        if task.state in LIVE and report.state is not State.STOPPING:
            # A client hears of an ending only once the queue has recorded it.
            report = report.replace(state=task.state, reason=task.reason)
        if task.state in LIVE:
            report = self._settings.gpus.in_report(task, report)
        return self._completed(report, task, task.attempt).replace(earlier_attempts=earlier)

    def report_reply(self, task: Task) -> replies.ReportReply:
        return replies.ReportReply(report=self.report(task).to_data())

    def _completed(self, report: Report, task: Task, attempt: int) -> Report:
        """With what only the queue knows: an item, or the identity of a job that never ran."""
        if report.id and task.item is None:
            return report
        steps = task.spec.own_steps
        words = tuple(storable(self._filled(word, task)) for word in steps[0].argv)
        if task.job.spec.columns:
            report = report.replace(
                values={storable(k): storable(v) for k, v in task.values.items()}
            )
        if report.id:  # an earlier release's keeper gives the command with "{item}" in it
            if "{item}" not in "".join(report.command or ()):
                return report
            return report.replace(command=report.command and words)
        return report.replace(
            id=task.id,
            name=self._name(task),
            attempt=attempt,
            submitted_at=timestamp(task.job.submitted),
            command=words if len(steps) == 1 else None,
            folder=storable(self._folder(task)),
            grace=task.spec.grace,
        )

    def _folder(self, task: Task) -> str:
        named = self._filled(task.spec.folder or "", task)
        return os.path.normpath(os.path.join(self._filled(placeholder("folder"), task), named))

    def describe(self, task: Task) -> replies.Description:
        spec, job = task.spec, task.job
        submitted_in = self._table.store.context(job.context).folder
        folder = os.path.join(submitted_in, self._filled(spec.folder or "", task))
        own = task.log(self._settings.home)
        named = [spec.stdout or own, spec.stderr or own]
        named += [path for step in spec.steps for path in (step.stdout, step.stderr) if path]
        paths = [os.path.join(folder, self._filled(path, task)) for path in named]
        more = replies.Details(
            folder=submitted_in,
            logs=tuple(dict.fromkeys(paths)),
            log_dir=spec.log_dir and os.path.join(folder, self._filled(spec.log_dir, task)),
            devices=task.gpus,
            submitted=job.submitted,
            started=task.started,
            job_state=job.state,
            notes=tuple(self._table.notes(job.number).values()),
        )
        return replies.Description(row=self.row(task), spec=spec, more=more)

    def status(self) -> replies.Status:
        settings, jobs, me = self._settings, self._table.jobs.values(), procfs.read(os.getpid())
        room, needs = settings.capacity, [h.shape.need for h in self._dispatcher.holders.values()]
        held = dict.fromkeys(room.counted, 0)
        for name, count in (entry for need in needs for entry in need.counted):
            held[name] = held.get(name, 0) + count
        return replies.Status(
            pid=os.getpid(),
            start=me.start if me else 0,
            version=__version__,
            protocol=VERSION,
            home=settings.home.path,
            tasks={s: sum(job.counts[s] for job in jobs) for s in State if s not in ENDED},
            capacity=_amounts(room.cpus, room.memory, len(settings.devices), room.counted),
            reserved=_amounts(
                sum(need.cpus for need in needs),
                sum(need.memory for need in needs),
                sum(need.gpus for need in needs) / WHOLE,
                held,
            ),
            paused=EVERYTHING in settings.paused,
            paused_queues=tuple(
                g.removeprefix("queue:") for g in settings.paused if g != EVERYTHING
            ),
            queues=tuple(settings.config.queues),
            problems=tuple(self._dispatcher.problems()),
            damage=tuple(damage.notes(settings.home)),
            gpus=gpu_states(self._dispatcher),
            gpu_problem=settings.gpus.problem,
        )

    def settings(self) -> replies.Settings:
        config = self._settings.config
        queues = {name: rules.in_full() for name, rules in config.queues.items()}
        return replies.Settings(
            defaults=config.server.defaults, max=config.server.max, queues=queues
        )


def _command(spec: JobSpec, filled: Callable[[str], str]) -> tuple[str, ...]:
    """Nothing for a batch script, which is the queue's own copy, or for several steps."""
    if len(spec.steps) > 1 or spec.dialect not in ("command", "toml"):
        return ()
    words, room = [], _LONGEST_COMMAND
    for word in map(filled, spec.steps[0].argv):
        words.append(storable(word[:room]))
        if (room := room - len(word) - 1) < 0:
            return (*words, "...")
    return tuple(words)


def _amounts(cpus: int, memory: int, gpus: float, counted: Mapping[str, int]) -> replies.Amounts:
    amounts = replies.Amounts(cpus=cpus / WHOLE, memory=memory, gpus=gpus)
    return amounts.replace(resources=counted) if counted else amounts
