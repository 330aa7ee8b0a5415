"""Random requests to a real queue, which must do what `queue_model.py` does.

The long form is `MODEL_STEPS=20000 pytest tests/queue/test_model.py`, and MODEL_SEED gives other
requests. A step is one request, or several at the same moment, of which one may end the daemon.
Several must have the answers and the effect that some order of them has in the model. After each
step, every row and the list of attempts that really ran are compared.
"""

import os
import pickle
import random
import signal
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from queue_model import BAD, ENDED, LIVE, REFUSED, WAITING, Model

from obit.model.arrays import Array, Dependency
from obit.model.errors import BadInput
from obit.model.spec import JobSpec
from obit.queue.connection import DaemonGone

from harness import PATIENCE

STEPS = int(os.environ.get("MODEL_STEPS", 250))
SEED = int(os.environ.get("MODEL_SEED", 1))
MOST_JOBS = 7
UNKNOWN = "unknown"  # the answer of a daemon that may have died over the request
REPEATED = ("hold", "release", "stop", "update")  # a client sends these again to the next daemon

NOTE, EXIT = "echo $OBIT_JOB_ID/$OBIT_ATTEMPT >> runs", "exit $((OBIT_ATTEMPT < $0))"
SCRIPTS = {False: f"{NOTE}; {EXIT}", True: f"trap '{EXIT}' USR1; {NOTE}; sleep 900 & wait"}
# How often each request is made, and the states of the tasks that it is mostly aimed at.
AIMS = {
    "hold": (2, ("queued",)),
    "release": (4, ("held",)),
    "update": (4, (*WAITING, *LIVE)),
    "stop": (3, (*WAITING, *LIVE)),
    "signal": (2, LIVE),
    "rerun": (5, (*ENDED, *BAD)),
    "clean": (2, ENDED),
}


class Requests:
    """Makes up requests: pairs of a method of the model and its arguments."""

    def __init__(self):
        self.chance = random.Random(SEED)

    def step(self, model):
        jobs = sorted({task.id.partition(".")[0] for task in model.tasks()}, key=int)
        if len(jobs) > MOST_JOBS:
            if all(task.state in ENDED for task in model.tasks(jobs[0])):
                return [("clean", {"id": jobs[0]})]
            return [("stop", {"id": jobs[0], "then": "end"})]
        first = self.one(model, model.tasks())
        if first[0] == "signal" or self.chance.random() < 0.7:
            return [first]
        near = model.tasks(first[1].get("id", "").partition(".")[0]) or model.tasks()
        others = (self.one(model, self.chance.choice([near, near, model.tasks()])) for _ in "12")
        return [first, *(request for request in others if request[0] != "signal")]

    def one(self, model, tasks):
        chance = self.chance
        if not tasks or chance.random() < 0.17:
            return "submit", self.job(model)
        (name,) = chance.choices(list(AIMS), [weight for weight, _ in AIMS.values()])
        apt = [task for task in tasks if task.state in AIMS[name][1] or chance.random() < 0.1]
        fields = {"id": self.id_of(chance.choice(apt or tasks), whole=name == "clean")}
        if name in ("update", "rerun"):
            fields["changes"] = dict(chance.sample(list(self.settings().items()), 1))
        if name == "update":
            fields["more_time"] = chance.choice([0, 60])
        if name == "rerun":
            fields["failed"] = chance.random() < 0.5
        if name == "stop":
            fields["then"] = chance.choice(["end", "hold", "requeue"])
        return name, fields

    def id_of(self, task, whole=False):
        return task.id.partition(".")[0] if whole or self.chance.random() < 0.5 else task.id

    def settings(self):
        number = self.chance.randint
        return {"grace": float(number(20, 29)), "priority": number(0, 1), "retries": number(0, 2)}

    def job(self, model):
        chance = self.chance
        long, state = chance.random() < 0.3, chance.choice(["queued", "queued", "held"])

        def task():
            settings = self.settings() | {"time": 3600.0}
            good_from = chance.choice([1, 1, 2, 4])
            return {"long": long, "good_from": good_from, "settings": settings, "state": state}

        size = chance.choice([0, 2] if long else [0, 3, 12])
        alike = chance.random() < 0.5 and task()
        tasks = {f".{index}": alike or task() for index in range(size)} or {"": task()}
        earlier = chance.choices(model.tasks(), k=chance.randint(0, 2)) if model.tasks() else ()
        kinds = ["success", "success", "failure", "any"]
        after = tuple((self.id_of(task), chance.choice(kinds)) for task in earlier)
        return {"tasks": tasks, "after": after}


class Real:
    """The model's requests, made of a real queue."""

    def __init__(self, queue):
        self.queue, self.client = queue, queue.client
        Path("runs").touch()

    def obey(self, name, fields):
        try:
            if name == "submit":
                return self.submit(**fields)
            return self.change(name, **fields)["count"]
        except BadInput:
            return REFUSED
        except DaemonGone:
            return UNKNOWN

    def submit(self, tasks, after):
        specs = [
            self.queue.spec(
                *("sh", "-c", SCRIPTS[task["long"]], str(task["good_from"])),
                cpus=0.001 if task["long"] else 1.0,
                hold=task["state"] == "held",
                after=tuple(Dependency(id=id, on=on) for id, on in after),
                **task["settings"],
            )
            for task in tasks.values()
        ]
        if len(specs) > 1 and specs.count(specs[0]) == len(specs):
            specs = [specs[0].replace(array=Array(indices=tuple(range(len(specs)))))]
        environ = {"PATH": os.environ["PATH"]}
        return int(self.client.submit(specs, together=len(specs) > 1, environ=environ)[0])

    def change(self, name, id, changes=None, **fields):
        first = [] if changes is None else [JobSpec(**changes)]
        if name == "signal":
            first, fields = [int(signal.SIGUSR1)], {"to": "leader"}
        return getattr(self.client, name)(*first, ids=[id], **fields)

    def end_daemon(self, how, delay):
        time.sleep(delay)
        if how == "stop":
            self.client.shut_down()
        elif status := self.client.status():
            self.queue.kill(status["pid"])

    def look(self):
        rows = {
            row["id"]: (row["state"], row["reason"], row["attempt"], row)
            for row in self.client.rows()
        }
        return rows, sorted(self.queue.runs())


def copy_of(model):
    return pickle.loads(pickle.dumps(model))


def outcomes(model, asked):
    """What the model can become by any order of the requests that gives their answers.

    A stop that is under way may finish between any two of them.
    """
    if not asked:
        yield model
        return
    for id in model.stopping():
        (later := copy_of(model)).finish_stop(id)
        yield from outcomes(later, asked)
    for at, ((name, fields), answer) in enumerate(asked):
        rest = asked[:at] + asked[at + 1 :]
        if answer in ((later := copy_of(model)).obey(name, **fields), UNKNOWN):
            yield from outcomes(later, rest)


def histories(asked):
    """What a daemon that died may have made of the requests: each done never, once or twice."""
    if not asked:
        yield []
        return
    (request, answer), rest = asked[0], asked[1:]
    for history in histories(rest):
        yield [(request, answer), *history]
        if answer == UNKNOWN:
            yield history
        elif request[0] in REPEATED:
            yield [(request, UNKNOWN), (request, answer), *history]


def differences(model, rows, runs):
    """The grace in the row of a task that has run is the one that its keeper was given."""
    expected = model.rows()
    found = {
        id: (*facts, {name: row[name] for name in ("grace", "priority", "time")})
        for id, (*facts, row) in rows.items()
    }
    wrong = []
    for id in sorted(expected.keys() | found.keys()):
        wanted, got = expected.get(id), found.get(id)
        if not (wanted and got and wanted[:3] == got[:3] and got[3].items() <= wanted[3].items()):
            wrong.append(f"job {id} should be {wanted}, and is {got}")
    if sorted(model.runs) != runs:
        wrong.append(f"{sorted(model.runs)} should have run, and {runs} did")
    return wrong


def agreeing(models, real, story):
    """Those that the real queue comes to rest in. Several may look alike for now."""
    assert models, f"no order of the last requests has those answers:\n{story}"
    deadline, pause = time.monotonic() + PATIENCE, 0.002
    while True:
        seen = real.look()
        wrong = [differences(model, *seen) for model in models]
        if not all(wrong):
            return [model for model, faults in zip(models, wrong, strict=True) if not faults]
        lost = any(state == "lost" for state, *_ in seen[0].values())
        assert time.monotonic() < deadline and not lost, "\n".join([*min(wrong, key=len), story])
        time.sleep(pause := min(pause * 1.5, 0.05))


def stir(real, models, chance):
    """While tasks are starting and ending, do what must make no difference in the end."""
    waiting = {task.id.partition(".")[0] for task in models[0].tasks() if task.state == "queued"}
    unheld = [
        id
        for id in sorted(waiting)
        if not any(t.state == "held" or t.then for model in models for t in model.tasks(id))
    ]
    if not unheld or chance.random() < 0.6:
        return
    time.sleep(chance.uniform(0, 0.02))
    if chance.random() < 0.15:
        real.end_daemon(chance.choice(["stop", "kill"]), 0)
    else:
        id = chance.choice(unheld)
        with suppress(BadInput):  # it has been cleaned, which only some of the models allow for
            real.client.hold(ids=[id])
            real.client.release(ids=[id])


@pytest.mark.timeout(120 + STEPS)
def test_the_queue_does_what_its_model_does(queue):
    queue.configure("cpus = 2.5\n")
    requests, real, models, story = Requests(), Real(queue), [Model()], deque(maxlen=15)
    chance = random.Random(SEED)
    with ThreadPoolExecutor(4) as pool:
        for step in range(STEPS):
            batch = requests.step(models[0])
            ending = chance.choice(["stop", "kill"]) if chance.random() < 0.03 else None
            batch = batch[:2] if ending else batch
            # No task starts between the requests, so the model need not guess how many had.
            if paused := len(batch) > 1 or ending:
                real.client.pause()
            ended = ending and pool.submit(real.end_daemon, ending, chance.uniform(0, 0.002))
            asked = list(zip(batch, pool.map(lambda each: real.obey(*each), batch), strict=True))
            story.append(f"step {step}: {asked}" + f", and a daemon {ending}" * bool(ending))
            if ended:
                ended.result()
            if paused:
                real.client.pause(False)
            possible = [
                later
                for history in (histories(asked) if ending else [asked])
                for model in models
                for later in outcomes(model, history)
            ]
            models = list({repr(model): model for model in possible}.values())
            if models:
                stir(real, models, chance)
            for model in models:
                model.settle()
            models = agreeing(models, real, "\n".join(story))
            Path("runs").write_text("")
            for model in models:
                model.runs.clear()
