"""The queue's figures, but for those of scale.py.

python benchmarks/queueing.py [--rounds N] [submit grid stop scale memory idle]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from measure import OBIT, in_turns, private_queue, pss, row, timed, wake_ups

from obit.linux import procfs
from obit.model.spec import command_job
from obit.queue.client import Client


def submit(rounds: int) -> None:
    with private_queue() as (client, env):
        client.pause()
        contenders = {
            "obit": lambda: timed(OBIT, "submit", "--", "true", env=env),
            "python": lambda: timed(sys.executable, "-c", "pass"),
        }
        times = in_turns(20 * rounds, contenders)
    ratio = times["obit"] / times["python"]
    figure = f"{ratio:.2f} x, {times['obit'] * 1000:.0f} ms"
    row("obit submit, beside python -c pass", figure, ratio <= 3, "3 x")


def grid(rounds: int) -> None:
    def measure() -> float:
        with private_queue() as (client, env):
            client.pause()
            axes = ("--grid", "lr=1..100", "--grid", "seed=1..1000")
            return timed(OBIT, "submit", *axes, "--", "echo", "{lr}", "{seed}", env=env)

    taken = in_turns(rounds, {"obit": measure})["obit"]
    row("queueing a grid of 100,000", f"{taken:.2f} s", taken <= 1, "1 s")


@contextmanager
def stubborn_jobs(count: int, grace: float) -> Iterator[tuple[Client, dict[str, str]]]:
    with private_queue() as (client, env), tempfile.TemporaryDirectory() as folder:
        spec = command_job(["sh", "-c", "trap '' TERM; : > $OBIT_JOB_ID; exec sleep 120"])
        client.submit([spec.replace(cpus=0.01, grace=grace)] * count, folder=folder)
        while len(os.listdir(folder)) < count:
            time.sleep(0.05)
        yield client, env


def stop(rounds: int) -> None:
    def measure() -> float:
        with stubborn_jobs(200, grace=2) as (_, env):
            return timed(OBIT, "stop", "--all", "--wait", env=env)

    taken = in_turns(rounds, {"obit": measure})["obit"]
    row("stopping 200 jobs that ignore SIGTERM", f"grace + {taken - 2:.2f} s", taken <= 3, "+ 1 s")


def scale(rounds: int) -> None:
    with private_queue() as small, private_queue() as large:
        for (client, _), count in ((small, 100), (large, 100_000)):
            client.pause()
            for _ in range(100):
                client.submit([command_job(["true"])] * (count // 100))
        for state in ("queued", "ended"):
            for words in (["submit", "true"], ["ls"]):
                contenders = {
                    name: lambda env=env, words=words: timed(
                        OBIT, *words, env=env, stderr=subprocess.DEVNULL
                    )
                    for name, (_, env) in {"small": small, "large": large}.items()
                }
                times = in_turns(5 * rounds, contenders)
                ratio = times["large"] / times["small"]
                what = f"obit {words[0]}, 100,000 {state} jobs beside 100"
                row(what, f"{ratio:.2f} x", ratio <= 2, "2 x")
            for client, _ in (small, large):
                client.stop(all=True)


def memory(_: int) -> None:
    for count in (10, 100):
        with stubborn_jobs(count, grace=0) as (client, _):
            daemon = client.request("status")["pid"]
            (zygote,) = procfs.children(daemon)
            each = pss([zygote, *procfs.children(zygote)]) / count
            what = f"PSS for each of {count} jobs, with the zygote"
            row(what, f"{each:.2f} MiB", each < 3, "under 3 MiB")
            row("  the daemon's", f"{pss([daemon]):.1f} MiB")


def idle(_: int) -> None:
    with private_queue() as (client, _env):
        client.wait(ids=client.submit([command_job(["true"])]))
        daemon = client.request("status")["pid"]
        time.sleep(2)
        pids = [daemon, *procfs.children(daemon)]
        before = wake_ups(pids)
        time.sleep(10)
        woken = wake_ups(pids) - before
    row("wake-ups of an idle daemon in 10 s", str(woken), woken == 0, "none")


def main() -> None:
    parts = {part.__name__: part for part in (submit, grid, stop, scale, memory, idle)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in arguments.parts or parts:
        parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
