"""What a huge array costs the daemon, its database and the queue's other clients."""

import os
import select
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from measure import OBIT, cpu_seconds, peak_rss, private_queue, timed
from viewing import top

from obit.model.errors import OWN_ERROR
from obit.queue.client import Client
from scaling.run import COMMAND, LIMIT, Run, shown
from scaling.throughput import database_bytes, run_array, submit

_SAME = 1.2  # where the goal is "no more than", this allows for noise
_ASK_EVERY = 0.01


def daemon_of(client: Client) -> int:
    return client.request("status")["pid"]


def with_peak(env: dict[str, str], *words: str, status: int = 0) -> tuple[float, float]:
    """A command's time, and its peak RSS. That of `wait4` would count this process's too."""
    began, peak = time.monotonic(), 0.0
    errors = subprocess.DEVNULL if status else None
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen([OBIT, *words], env=env, stdout=output, stderr=errors) as process,
        open(os.pidfd_open(process.pid), "rb", 0) as exited,
    ):
        try:
            while not select.select([exited], [], [], _ASK_EVERY)[0]:
                peak = max(peak, peak_rss(process.pid))
        finally:
            process.kill()
        taken = time.monotonic() - began
    assert process.returncode == status, f"obit {words[0]} exited {process.returncode}"
    return taken, peak


def longest_wait(client: Client, command: Callable[[], object]) -> tuple[float, float]:
    """Another client's longest wait for the newest job's row, and the command's own time.

    The client goes on asking until the daemon is quiet, since that may finish the work later.
    """
    done, daemon = threading.Event(), [daemon_of(client)]

    def keep_asking() -> float:
        longest = 0.0
        while not done.wait(_ASK_EVERY):
            began = time.monotonic()
            client.page(limit=1, folded=True)
            longest = max(longest, time.monotonic() - began)
        return longest

    with ThreadPoolExecutor(1) as pool:
        try:
            asker, began = pool.submit(keep_asking), time.monotonic()
            command()
            taken, before = time.monotonic() - began, -1.0
            while (used := cpu_seconds(daemon)) - before > 0.25:
                before = used
                time.sleep(1)
        finally:
            done.set()
    return asker.result(), taken


def _waits(run: Run, client: Client, env: dict[str, str], of: str, *commands: list[str]) -> None:
    for words in commands:
        wait, taken = longest_wait(client, partial(timed, OBIT, *words, env=env))
        run.amount(f"Another's wait in {words[0]} of {of} ({shown(taken)})", wait, "s", 0.1)


def largest(run: Run) -> None:
    def cost(*options: str) -> tuple[float, float, float]:
        with private_queue() as (client, env):
            client.pause()
            began = time.monotonic()
            submit(env, *options)
            return (
                time.monotonic() - began,
                database_bytes(client) / 1e3,
                peak_rss(daemon_of(client)),
            )

    few = run.size(1_000_000)
    kinds = [(), ("--array", f"1-{few}"), ("--array", f"1-{10 * few}")]
    turns = [[cost(*options) for options in kinds] for _ in range(2 * run.rounds)]
    one, small, large = (
        [statistics.median(values) for values in zip(*costs, strict=True)]
        for costs in zip(*turns, strict=True)
    )
    measures = {"time": "s", "database": "kB", "daemon's RSS": "MB"}
    for at, (name, unit) in enumerate(measures.items()):
        run.ratio(f"Queueing {10 * few:,}, over one job: {name}", large[at], one[at], _SAME, unit)
    run.growth(f"Queueing {10 * few:,}, over {few:,}", small[0], large[0])


def refusals(run: Run) -> None:
    too_large = {
        "an array": ["--array", f"1-{10**10}"],
        "a grid": ["--grid", "a=1..100000", "--grid", "b=1..100000"],
    }
    with private_queue() as (_, env):
        for name, options in too_large.items():
            words = ["submit", *LIMIT, *options, "--", *COMMAND]
            taken, peak = with_peak(env, *words, status=OWN_ERROR)
            run.amount(f"Refusing {name} of ten billion: time", taken, "s", 1)
            run.amount(f"Refusing {name} of ten billion: client's peak RSS", peak, "MB", 100)


def waits(run: Run) -> None:
    count = run.size(1_000_000)
    with private_queue() as (client, env):
        report = partial(_waits, run, client, env, f"{count:,} held")
        report(["submit", *LIMIT, "--hold", "--array", f"1-{count}", "--", *COMMAND])
        report(["update", "1", "--time", "20m"], ["stop", "1"], ["stats", "1"])
        report(["rerun", "1", "--hold"])
        client.stop(ids=["1"])
        report(["clean", "1"])


def _listing(run: Run, env: dict[str, str], id: str) -> tuple[float, float]:
    found = [with_peak(env, "ls", "--json", id) for _ in range(run.rounds)]
    return statistics.median(taken for taken, _ in found), max(peak for _, peak in found)


def listing(run: Run) -> None:
    few = run.size(10_000)
    with private_queue() as (client, env):
        client.pause()
        ids = [submit(env, "--array", f"1-{count}") for count in (few, 10 * few)]
        (small, small_peak), (large, peak) = (_listing(run, env, id) for id in ids)
    what = f"ls --json of {10 * few:,} waiting"
    run.amount(what, large, "s", 1)
    run.ratio(f"{what}, over {few:,}: peak RSS", peak, small_peak, _SAME, "MB")
    run.growth(f"{what}, over {few:,}", small, large)


def soak(run: Run) -> None:
    """Three arrays: 100 tasks for the timings at the start, a tenth for `ls --json`, the rest."""

    def viewers(job: str) -> dict[str, float]:
        commands = {"ls": ["ls"], "why TASK": ["why", f"{job}.1"], "why ARRAY": ["why", job]}
        contenders = {
            name: partial(timed, OBIT, *words, env=env) for name, words in commands.items()
        }
        contenders["top"] = partial(top, env, COMMAND[0])
        return dict(zip(contenders, run.in_turns(contenders, 3), strict=True))

    total = max(run.size(run.soak), 1000)
    with private_queue() as (client, env):
        daemon, empty, ids = daemon_of(client), database_bytes(client), ["1", "2", "3"]
        run_array(env, 100)
        at_start = viewers("1")
        taken = run_array(env, tenth := total // 10)
        run.amount(f"The daemon's peak RSS after {tenth:,}", peak_rss(daemon), "MB", 60)
        taken += run_array(env, total - tenth - 100)
        run.amount(f"The daemon's peak RSS after {total:,}", peak_rss(daemon), "MB", 60)
        run.amount("The soak's pace", (total - 100) / taken, "tasks a second")
        for name, at_end in viewers("3").items():
            run.ratio(f"{name} after {total:,} tasks, over 100", at_end, at_start[name], _SAME)
        each = (database_bytes(client) - empty) / total
        run.amount(f"One of {total:,} finished tasks in the database", each, "bytes", 400)
        taken, peak = _listing(run, env, "2")
        run.amount(f"ls --json of {tenth:,} finished", taken, "s", 1)
        run.amount(f"ls --json of {tenth:,} finished: peak RSS", peak, "MB")
        report = partial(_waits, run, client, env, f"{total:,} finished")
        report(["stats"], ["rerun", *ids, "--hold"], ["update", *ids, "--time", "20m"])
        report(["stop", *ids], ["clean", *ids])
        run.amount("The daemon's peak RSS after those", peak_rss(daemon), "MB", 60)
