"""A small model of the queue, as docs/queue.md describes it. `queue/test_model.py` uses it.

It has room for every task, and no clock. A *quick* task ends as soon as it starts, and a *long* one
runs until it is signalled or stopped. Each request is a method, which changes the model and returns
what the client must be told: how many tasks it changed, or REFUSED.
"""

from dataclasses import dataclass, field

REFUSED = "refused"
WAITING, LIVE = ("queued", "held"), ("running", "stopping")
BAD = ("failed", "stopped")
ENDED = ("succeeded", *BAD)
SEQUELS = ("requeue", "hold", "end")  # of several stops, the most final stands


@dataclass
class Task:
    id: str
    long: bool
    good_from: int  # the first attempt that exits 0
    settings: dict  # grace, priority, retries and time
    state: str
    reason: str | None = None
    attempt: int = 1
    retries_used: int = 0
    then: str | None = None  # what is to follow its stop

    def again(self, state):
        self.state, self.reason, self.then = state, None, None
        self.attempt += 1


@dataclass
class Job:
    tasks: list
    after: tuple  # pairs of an id and "success", "failure" or "any"
    cleaned: bool = False


@dataclass
class Model:
    jobs: dict = field(default_factory=dict)  # by number; a cleaned one stays while it is named
    runs: list = field(default_factory=list)  # each attempt that has started, as ID/ATTEMPT
    last: int = 0

    def tasks(self, id=None):
        tasks = [task for job in self._kept() for task in job.tasks]
        return [task for task in tasks if id in (None, task.id, task.id.partition(".")[0])]

    def rows(self):
        return {
            task.id: (task.state, task.reason, task.attempt, task.settings) for task in self.tasks()
        }

    def submit(self, tasks, after):
        """`tasks` has each one's other fields, by the suffix of its id."""
        if not all(self.tasks(id) for id, _ in after):
            return REFUSED
        self.last += 1
        made = [Task(f"{self.last}{suffix}", **fields) for suffix, fields in tasks.items()]
        self.jobs[self.last] = Job(made, after)
        return self.last

    def hold(self, id):
        tasks = self._among(id, WAITING)
        for task in tasks:
            task.state = "held"
        return len(tasks)

    def release(self, id):
        tasks = [task for task in self.tasks(id) if task.state == "held" or task.then == "hold"]
        for task in tasks:
            if task.then:
                task.then = "requeue"
            else:
                task.state = "queued"
        return len(tasks)

    def update(self, id, changes, more_time):
        tasks = self._among(id, (*WAITING, "running"))
        if "grace" in changes:
            if tasks and all(task.state == "running" for task in tasks):
                return REFUSED
            tasks = [task for task in tasks if task.state != "running"]
        for task in tasks:
            task.settings = task.settings | changes | {"time": task.settings["time"] + more_time}
        return len(tasks)

    def stop(self, id, then):
        waiting_too = {"end": WAITING, "hold": ("queued",), "requeue": ()}[then]
        tasks = self._among(id, (*waiting_too, *LIVE))
        for task in tasks:
            if task.state in LIVE:
                task.state, task.then = "stopping", max(task.then or then, then, key=SEQUELS.index)
            elif then == "hold":
                task.state = "held"
            else:
                task.state, task.reason = "stopped", "stop-requested"
        return len(tasks)

    def signal(self, id):
        tasks = self._among(id, ("running",))
        for task in tasks:
            self._exit(task)
        return len(tasks)

    def rerun(self, id, changes, failed):
        tasks = self._among(id, BAD if failed else ENDED)
        for task in tasks:
            task.settings, task.retries_used = task.settings | changes, 0
            task.again("queued")
        return len(tasks)

    def clean(self, id):
        tasks = self.tasks(id)
        if any(task.state not in ENDED for task in tasks):
            return 0
        self.jobs[int(id)].cleaned = True
        named = {int(id.partition(".")[0]) for job in self._kept() for id, _ in job.after}
        self.jobs = {n: job for n, job in self.jobs.items() if not job.cleaned or n in named}
        return len(tasks)

    def obey(self, name, **fields):
        if "id" in fields and not self.tasks(fields["id"]):
            return REFUSED
        answer = getattr(self, name)(**fields)
        self._fail_dependents()
        return answer

    def stopping(self):
        return [task.id for task in self.tasks() if task.state == "stopping"]

    def finish_stop(self, id):
        (task,) = self.tasks(id)
        if task.then == "end":
            task.state, task.reason, task.then = "stopped", "stop-requested", None
        else:
            task.again("held" if task.then == "hold" else "queued")
        self._fail_dependents()

    def settle(self):
        """Let all happen that needs no further request."""
        for id in self.stopping():
            self.finish_stop(id)
        # A job names only earlier ones, so one pass in order is enough.
        for job in self._kept():
            self._fail_dependents()
            for task in job.tasks if all(self._is_met(*entry) for entry in job.after) else ():
                while task.state == "queued":
                    self.runs.append(f"{task.id}/{task.attempt}")
                    task.state = "running"
                    if not task.long:
                        self._exit(task)

    def _kept(self):
        return [job for job in self.jobs.values() if not job.cleaned]

    def _among(self, id, states):
        return [task for task in self.tasks(id) if task.state in states]

    def _exit(self, task):
        if task.attempt >= task.good_from:
            task.state, task.reason = "succeeded", "exited"
        elif task.retries_used < task.settings["retries"]:
            task.retries_used += 1
            task.again("queued")
        else:
            task.state, task.reason = "failed", "exited"

    def _is_met(self, id, on):
        """None while that is open."""
        number, _, index = id.partition(".")
        states = {task.state for task in self.jobs[int(number)].tasks if task.id == id or not index}
        if not states <= set(ENDED):
            return None
        return on == "any" or (on == "success") == (states == {"succeeded"})

    def _fail_dependents(self):
        for job in self.jobs.values():
            waiting = [task for task in job.tasks if task.state in WAITING]
            if waiting and any(self._is_met(*entry) is False for entry in job.after):
                for task in waiting:
                    task.state, task.reason = "failed", "dependency-failed"
