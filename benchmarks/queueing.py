"""The queue's figures, beside task-spooler, pueue and HyperQueue.

    python benchmarks/queueing.py [--rounds N] [array submit grid stop scale memory idle]

Peers take turns with obit within one run, and one that is not installed is named as skipped.
HYPERQUEUE_PYTHON names an interpreter that has the `hyperqueue` package, if this one does not.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import OBIT, in_turns, pss, row, timed, wake_ups

from obit.linux import procfs
from obit.model.spec import command_job
from obit.queue.client import Client

JOBS = 2000
PUEUE_JOBS = 100  # it starts about six a second, so its time is scaled up
HYPERQUEUE = """
import sys, time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client = cluster.client()
    for count in (1, int(sys.argv[1])):
        began, job = time.monotonic(), Job()
        for _ in range(count):
            job.program(["true"])
        client.wait_for_jobs([client.submit(job)])
    print(time.monotonic() - began)
"""


@contextmanager
def private_queue() -> Iterator[tuple[Client, dict[str, str]]]:
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.toml").write_text("cpus = 2\n")
        client = Client(home)
        client.request("status")
        try:
            yield client, {**os.environ, "OBIT_HOME": home}
        finally:
            client.stop(all=True, grace=0)
            client.wait(states=["stopping"])
            client.shut_down()


def obit_array() -> float:
    with private_queue() as (_, env):
        timed("sh", "-c", '"$0" wait $("$0" submit true)', OBIT, env=env)
        script = f'"$0" wait $("$0" submit --array 1-{JOBS} true)'
        return timed("sh", "-c", script, OBIT, env=env)


def xargs_array() -> float:
    return timed("sh", "-c", f"seq {JOBS} | xargs -P2 -n1 true")


def spooler_array() -> float:
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "TS_SOCKET": f"{folder}/socket", "TMPDIR": folder}
        timed("tsp", "-S", "2", env=env)
        try:
            return timed(
                "sh", "-c", f"for i in $(seq {JOBS}); do tsp -n true; done; tsp -w", env=env
            )
        finally:
            timed("tsp", "-K", env=env)


def pueue_array() -> float:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        homes = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR")
        env = {**os.environ, **dict.fromkeys(homes, folder)}
        with subprocess.Popen(["pueued"], env=env, stdout=subprocess.DEVNULL) as daemon:
            try:
                ready = "for i in $(seq 100); do pueue parallel 2 && exit; sleep 0.1; done; exit 1"
                timed("sh", "-c", ready, env=env, stderr=subprocess.DEVNULL)
                script = f"for i in $(seq {PUEUE_JOBS}); do pueue add true; done; pueue wait"
                return timed("sh", "-c", script, env=env) * JOBS / PUEUE_JOBS
            finally:
                daemon.terminate()


def hyperqueue_command(code: str) -> list[str]:
    """It listens on TCP, so it gets a network of its own."""
    python = os.environ.get("HYPERQUEUE_PYTHON", sys.executable)
    private = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c"]
    return [
        *private,
        'ip link set lo up && hostname localhost && exec "$@"',
        "sh",
        python,
        "-c",
        code,
    ]


def hyperqueue_array() -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = [*hyperqueue_command(HYPERQUEUE), str(JOBS)]
        done = subprocess.run(words, cwd=folder, capture_output=True, check=True)
    return float(done.stdout.split()[-1])


def array(rounds: int) -> None:
    probe = subprocess.run(hyperqueue_command("import hyperqueue"), capture_output=True)
    peers = {
        "task-spooler": shutil.which("tsp") and spooler_array,
        "HyperQueue": probe.returncode == 0 and hyperqueue_array,
    }
    contenders = {"obit": obit_array, "xargs -P2": xargs_array}
    times = in_turns(rounds, contenders | {name: run for name, run in peers.items() if run})
    if shutil.which("pueued"):
        times["pueue"] = pueue_array()
    ours = times.pop("obit")
    row(f"{JOBS} jobs of `true` on two slots", f"{ours:.2f} s")
    for name in ("xargs -P2", *peers, "pueue"):
        if name not in times:
            row(f"  beside {name}", "skipped")
            continue
        ratio, most = ours / times[name], 1.5 if name == "xargs -P2" else 1
        scaled = f", scaled from {PUEUE_JOBS} jobs" if name == "pueue" else ""
        figure = f"{ratio:.2f} x its {times[name]:.2f} s"
        row(f"  beside {name}{scaled}", figure, ratio < most, f"under {most} x")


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
    parts = {part.__name__: part for part in (array, submit, grid, stop, scale, memory, idle)}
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
