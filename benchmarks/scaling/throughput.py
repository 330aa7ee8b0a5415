"""How long the queue takes over many small jobs, from the first submission to the last ending."""

import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from measure import OBIT, private_queue, timed

from obit.api.queue import Queue, QueuedJob
from obit.queue.client import Client
from scaling import peers
from scaling.run import COMMAND, LIMIT, Run

Submit = Callable[[Queue, int], list[QueuedJob]]


def submit(env: dict[str, str], *options: str) -> str:
    words = [OBIT, "submit", *LIMIT, *options, "--", *COMMAND]
    return subprocess.check_output(words, env=env, text=True).strip()


def run_array(env: dict[str, str], count: int) -> float:
    """`obit wait` fails unless every task has succeeded."""
    began = time.monotonic()
    timed(OBIT, "wait", submit(env, "--array", f"1-{count}"), env=env)
    return time.monotonic() - began


def database_bytes(client: Client) -> int:
    """With what is still in its write-ahead log."""
    with closing(sqlite3.connect(f"file:{client.home.path}/queue.db?mode=ro", uri=True)) as db:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return db.execute(size).fetchone()[0]


def as_array(count: int) -> float:
    with private_queue() as (_, env):
        run_array(env, 1)
        return run_array(env, count)


def through_python(submit_all: Submit, count: int) -> float:
    with private_queue() as (client, env), closing(Queue(client.home.path)) as queue:
        run_array(env, 1)
        began = time.monotonic()
        assert all(job.result().succeeded for job in submit_all(queue, count))
        return time.monotonic() - began


def array(run: Run) -> None:
    count = run.size(2000)
    present = {"xargs -P2": peers.xargs}
    present |= {"task-spooler": peers.spooler} if peers.has_spooler() else {}
    present |= {"HyperQueue": peers.hyperqueue} if peers.has_hyperqueue() else {}
    contenders = {"obit": as_array, **present}
    ours, *theirs = run.in_turns({name: partial(one, count) for name, one in contenders.items()})
    times = dict(zip(present, theirs, strict=True))
    if peers.has_pueue():  # it starts about six a second
        times["pueue"] = peers.pueue(few := run.size(100)) * count / few
    for name, most in {"xargs -P2": 1.3, "task-spooler": 0.75, "HyperQueue": 1, "pueue": 1}.items():
        what = f"An array of {count:,}, over {name}" + " (scaled up)" * (name == "pueue")
        run.ratio(what, ours, times[name], most) if name in times else run.skip(what)
    with private_queue() as (client, env):
        run_array(env, 1)
        before, large = database_bytes(client), run_array(env, 10 * count)
        each = (database_bytes(client) - before) / (10 * count)
    run.growth(f"An array of {10 * count:,}, over {count:,}", ours, large)
    run.amount("A finished task in the database", each, "bytes", 400)


def _separate(queue: Queue, count: int) -> list[QueuedJob]:
    return [queue.submit(COMMAND, time=600) for _ in range(count)]


def separate(run: Run) -> None:
    few = run.size(200)
    many = 10 * few
    small, large, whole = run.in_turns(
        {
            "small": partial(through_python, _separate, few),
            "large": partial(through_python, _separate, many),
            "array": partial(as_array, many),
        }
    )
    run.ratio(f"{many:,} jobs through obit.Queue, over the array", large, whole, 1.5)
    run.growth(f"{many:,} jobs through obit.Queue, over {few:,}", small, large)


def _tenfold(run: Run, submit_all: Submit, few: int) -> list[float]:
    """Nothing starts until all are queued, or a job might end before the next names it."""

    def while_paused(queue: Queue, count: int) -> list[QueuedJob]:
        queue.client.pause()
        jobs = submit_all(queue, count)
        queue.client.pause(False)
        return jobs

    return run.in_turns({str(n): partial(through_python, while_paused, n) for n in (few, 10 * few)})


def chain(run: Run) -> None:
    def linked(queue: Queue, count: int) -> list[QueuedJob]:
        jobs: list[QueuedJob] = []
        for _ in range(count):
            jobs.append(queue.submit(COMMAND, time=600, after=jobs[-1:]))
        return jobs

    few = run.size(200)
    run.growth(f"A chain of {10 * few:,}, over {few:,}", *_tenfold(run, linked, few), 11)


def gather(run: Run) -> None:
    def gathered(queue: Queue, count: int) -> list[QueuedJob]:
        return [queue.submit(COMMAND, time=600, after=_separate(queue, count))]

    few = run.size(300)
    what = f"One job after {10 * few:,} others, over {few:,}"
    run.growth(what, *_tenfold(run, gathered, few), 11)


def limits(run: Run) -> None:
    def behind_a_large_job(step: int, queue: Queue, count: int) -> list[QueuedJob]:
        """While they are queued a CPU is free, and none is short enough to backfill it."""
        running = queue.submit(["sleep", "3000"], time=3000)
        jobs = [queue.submit(COMMAND, time=600, cpus=2)]
        jobs += [queue.submit(COMMAND, time=4000 + step * n) for n in range(count)]
        running.stop()
        return jobs

    few = run.size(1000)
    many, alike, distinct = 10 * few, partial(behind_a_large_job, 0), partial(behind_a_large_job, 1)
    contenders = {
        "small": partial(through_python, distinct, few),
        "large": partial(through_python, distinct, many),
        "alike": partial(through_python, alike, many),
    }
    small, large, one_limit = run.in_turns(contenders, 1 / 3)
    run.ratio(f"{many:,} distinct time limits, over one limit", large, one_limit, 1.5)
    run.growth(f"{many:,} distinct time limits, over {few:,}", small, large)
