"""What clients are told of jobs: rows, reports, and where the logs are."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

from obit.decide.schedule import WHOLE
from obit.linux.login import user
from obit.model.fold import timestamp
from obit.model.placeholders import fill, spelled_out
from obit.model.reasons import State
from obit.model.report import FORMAT, Report
from obit.model.text import storable
from obit.model.units import format_duration
from obit.queue.dispatch.dispatcher import Dispatcher
from obit.queue.protocol import NO_INDEX, format_id, with_later_keys
from obit.queue.server import choose
from obit.queue.server.requests import List
from obit.queue.state import damage
from obit.queue.state.jobs import ENDED, EVERYTHING, LIVE, Task, need_of, shape_of
from obit.queue.state.store import LAST

Data = dict[str, Any]

_LACKS = {
    "cpus": "waiting for CPUs",
    "memory": "waiting for memory",
    "gpus": "waiting for GPUs",
    "looking": "about to start",
    "preempting": "waiting for preempted jobs to end",
    "short-of-memory": "the machine is short of memory",
}


class Views:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._table = dispatcher, dispatcher.table
        self._settings = dispatcher.settings
        self._host = os.uname().nodename

    def page(self, request: List) -> Data:
        rows = list(islice(self._rows(request), request.limit + 1))
        cursor = None
        if len(rows) > request.limit:
            following = rows.pop()
            index = following["index"]
            cursor = (following["job"], NO_INDEX if index is None else index)
        notes = [*self._dispatcher.problems(), *damage.notes(self._settings.home)]
        return {"rows": rows, "cursor": cursor, "notes": notes}

    def _rows(self, request: List) -> Iterator[Data]:
        table, chosen, folded = self._table, request.chosen, request.folded
        number, first = request.cursor or (LAST - 1 if folded else 1, NO_INDEX)
        beyond = number + 1 if folded else number - 1
        for pick in choose.picks(table, chosen, beyond=beyond, newest_first=folded):
            job, index = pick
            if folded and index is None and job.is_array:
                if not chosen.states or any(job.counts[state] for state in chosen.states):
                    row = self.row(self._representative(pick))
                    counts = {s: job.counts[s] for s in (*State, *job.counts) if job.counts[s]}
                    yield row | {"id": str(job.number), "index": None, "tasks": counts}
            else:
                start = first if job.number == number else NO_INDEX
                yield from map(self.row, choose.tasks_of(table, pick, chosen.states, start))

    def task(self, id: str) -> Task:
        return self._representative(choose.named(self._table, [id])[0])

    def _representative(self, pick: choose.Pick) -> Task:
        job, index = pick
        if index is not None:
            return next(choose.tasks_of(self._table, pick))
        for task in job.tasks.values() if job.state not in ENDED or self._table.trouble else ():
            if task.state is job.state:
                return task
        store = self._table.store
        for task in store.tasks(job, states=[job.state]):
            return task
        for task in store.tasks(job):  # its counts name a state that none of its tasks is in
            return task
        raise store.database.damaged(f"job {job.number} has no tasks")

    def row(self, task: Task) -> Data:
        """A report's top-level scalars and its exit, with the task's place in the queue."""
        report = self._stored(task)
        spec, live = task.spec, task.state in LIVE
        wall = time.time() - task.started if live and task.started else None
        reasons = report.get("reasons")
        return {
            "format": FORMAT,
            "id": task.id,
            "name": self._name(task),
            "state": task.state,
            "reason": task.reason,
            "attempt": task.attempt,
            "host": report.get("host", self._host_of(task) if live else None),
            "enforcement": report.get("enforcement", "proc"),
            "submitted_at": timestamp(task.job.submitted),
            "started_at": report.get("started_at", timestamp(task.started)),
            "ended_at": report.get("ended_at"),
            "exit": {"code": None, "signal": None, "core": False, **report.get("exit", {})},
            "escalated": report.get("escalated", False),
            "grace": report.get("grace", spec.grace),
            "ended_by": report.get("ended_by"),
            "job": task.job.number,
            "index": task.index if task.job.is_array else None,
            "item": task.item and storable(task.item),
            "queue": spec.queue,
            "priority": spec.priority,
            "preemptible": spec.preemptible,
            "cpus": spec.cpus,
            "gpus": spec.gpus,
            "memory": need_of(spec).memory,
            "time": spec.time,
            "wall": report.get("usage", {}).get("wall", wall),
            "message": reasons[0].get("message") if reasons else task.stop and task.stop.message,
            "waiting": self._why_waiting(task) if task.state is State.QUEUED else None,
        }

    def _stored(self, task: Task) -> Data:
        return self._table.store.report(task.report) if task.report else {}

    def _host_of(self, task: Task) -> str | None:
        cluster = self._dispatcher.clusters.of(task.spec)
        if cluster and task.report:
            return str(self._stored(task).get("host") or "")
        return cluster.host(task.id) if cluster else self._host

    def _name(self, task: Task) -> str:
        return storable(self._filled(task.spec.title, task))

    def _filled(self, text: str, task: Task) -> str:
        """With the placeholders that the queue knows as well as the keeper does."""
        if "\0" not in text:
            return text
        try:
            context = self._table.store.context(task.job.context)
        except KeyError:  # the job was cleaned away while a client waited for it and others
            context = {"environ": {}, "folder": ""}
        values = {f"env:{name}": value for name, value in context["environ"].items()} | {
            "id": task.id,
            "array_id": str(task.job.number),
            "index": str(task.index) if task.job.is_array else "",
            "attempt": str(task.attempt),
            "restarts": str(task.attempt - 1),
            "name": spelled_out(task.spec.title),
            "host": self._host if task.spec.engine == "local" else self._host_of(task) or "",
            "user": user(),
            "folder": context["folder"],
            "item": task.item or "",
        }
        return fill(
            text, lambda name: values.get(name, "" if name[:4] == "env:" else f"{{{name}}}")
        )

    def _why_waiting(self, task: Task) -> str:
        job = task.job
        if job.waits_for:
            return "waiting for job " + ", ".join(entry.id for entry in job.waits_for[:5])
        if task.not_before and (delay := task.not_before - time.time()) > 0:
            return f"retrying in {format_duration(delay)}"
        if self._table.trouble:
            return "the queue's database cannot be written"
        if task in self._dispatcher.holders and (at := self._dispatcher.clusters.of(task.spec)):
            return at.obstacle(task.id)
        if excess := self._settings.excess(task.spec):
            return "config.toml cannot be read" if self._settings.problem else excess
        obstacle = self._dispatcher.obstacles.get(shape_of(job, task.spec))
        if obstacle is None:
            return "about to start"
        if isinstance(obstacle.subject, tuple):
            return f"room is kept for job {format_id(*obstacle.subject[1:])}"
        if obstacle.subject in self._settings.paused:
            return "paused" if obstacle.subject == EVERYTHING else "its queue is paused"
        if obstacle.subject and obstacle.subject.startswith("engine:"):
            return self._dispatcher.hindrance(task.spec.engine) or "about to start"
        if obstacle.subject:
            whose = "array" if obstacle.subject.startswith("array:") else "queue"
            return f"its {whose} is running as many as it may"
        if obstacle.kind == "gpus" and self._settings.gpus.taken:
            return "waiting for GPUs; some are in use outside the queue"
        return _LACKS[obstacle.kind]

    def report(self, task: Task) -> Report:
        stored = self._table.store.earlier_attempts(task)
        earlier = tuple(self._owned(Report.from_data(r), task, n) for n, r in stored)
        report = None
        if task.report:
            report = Report.from_data(self._stored(task))
        elif task.state in LIVE:
            report = self._dispatcher.engine_of(task).report(task.id)
        if report is None:
            report = Report(id="", name="", state=task.state, started_at=timestamp(task.started))
        if task.state in LIVE and report.state is not State.STOPPING:
            # A client hears of an ending only once the queue has recorded it.
            report = report.replace(state=task.state, reason=task.reason)
        return self._owned(report, task, task.attempt).replace(earlier_attempts=earlier)

    def report_data(self, task: Task) -> Data:
        earlier = [data for _, data in self._table.store.earlier_attempts(task)]
        stored = self._stored(task) | {"earlier_attempts": earlier}
        data: Data = with_later_keys(self.report(task).to_data(), stored)
        return data

    def _owned(self, report: Report, task: Task, attempt: int) -> Report:
        if report.id and task.item is None:
            return report
        steps = task.spec.own_steps
        words = tuple(storable(self._filled(word, task)) for word in steps[0].argv)
        if report.id:  # a keeper gives the command with "{item}" in it
            return report.replace(command=report.command and words)
        return report.replace(
            id=task.id,
            name=self._name(task),
            attempt=attempt,
            submitted_at=timestamp(task.job.submitted),
            command=words if len(steps) == 1 else None,
            grace=task.spec.grace,
        )

    def describe(self, task: Task) -> Data:
        spec, job = task.spec, task.job
        submitted_in = self._table.store.context(job.context)["folder"]
        folder = os.path.join(submitted_in, self._filled(spec.folder or "", task))
        own = self._settings.home.log(str(job.number), str(task.index) if job.is_array else None)
        named = [spec.stdout or own, spec.stderr or own]
        named += [path for step in spec.steps for path in (step.stdout, step.stderr) if path]
        paths = [os.path.join(folder, self._filled(path, task)) for path in named]
        more = {
            "folder": submitted_in,
            "logs": list(dict.fromkeys(paths)),
            "log_dir": spec.log_dir and os.path.join(folder, self._filled(spec.log_dir, task)),
            "devices": task.gpus,
            "submitted": job.submitted,
            "started": task.started,
            "job_state": job.state,
        }
        return {"row": self.row(task), "spec": spec, "more": more}

    def status(self) -> Data:
        settings, holders = self._settings, self._dispatcher.holders.values()
        jobs = self._table.jobs.values()
        return {
            "home": settings.home.path,
            "tasks": {s: sum(job.counts[s] for job in jobs) for s in State if s not in ENDED},
            "capacity": {
                "cpus": settings.capacity.cpus / WHOLE,
                "memory": settings.capacity.memory,
                "gpus": len(settings.devices),
            },
            "reserved": {
                "cpus": sum(holder.shape.need.cpus for holder in holders) / WHOLE,
                "memory": sum(holder.shape.need.memory for holder in holders),
                "gpus": sum(holder.shape.need.gpus for holder in holders) / WHOLE,
            },
            "paused": EVERYTHING in settings.paused,
            "paused_queues": [gate[6:] for gate in settings.paused if gate != EVERYTHING],
            "queues": list(settings.config.queues),
            "problems": self._dispatcher.problems(),
            "damage": damage.notes(settings.home),
        }

    def settings(self) -> Data:
        config = self._settings.config
        queues = {name: vars(rules) for name, rules in config.queues.items()}
        return {"defaults": config.server.defaults, "max": config.server.max, "queues": queues}
