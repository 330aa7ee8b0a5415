"""The queue's figures, beside task-spooler, pueue and HyperQueue.

    python benchmarks/queueing.py [--rounds N] [array] [submit] [stop] [scale] [memory] [idle]

Peers take turns with obit within one run, and one that is not installed is named as skipped.
HYPERQUEUE_PYTHON names an interpreter that has the `hyperqueue` package, if this one does not.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from obit.linux import procfs
from obit.model.spec import command_job
from obit.queue.client import Client

OBIT = str(Path(sys.executable).with_name("obit"))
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


def timed(*argv: str, **options: object) -> float:
    began = time.monotonic()
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, **options)
    return time.monotonic() - began


def in_turns(rounds: int, contenders: dict[str, Callable[[], float]]) -> dict[str, float]:
    times = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in times) for name in contenders}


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
    print(f"{JOBS} jobs of `true` on two slots (pueue's time is scaled from {PUEUE_JOBS}):")
    for name in (*contenders, *peers, "pueue"):
        if name in times:
            print(
                f"  {name:14}{times[name]:7.2f} s  {times[name] / times['xargs -P2']:6.2f} x xargs"
            )
        else:
            print(f"  {name:14}skipped")


def submit(rounds: int) -> None:
    with private_queue() as (client, env):
        client.pause()
        contenders = {
            "obit": lambda: timed(OBIT, "submit", "--", "true", env=env),
            "python": lambda: timed(sys.executable, "-c", "pass"),
        }
        times = in_turns(20 * rounds, contenders)
    ratio = times["obit"] / times["python"]
    print(f"obit submit: {times['obit'] * 1000:.1f} ms, {ratio:.2f} x python -c pass")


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
    print(f"200 jobs that ignore SIGTERM, stopped: the grace + {taken - 2:.2f} s")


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
                print(f"obit {words[0]} with 100,000 {state} jobs: {ratio:.2f} x as with 100")
            for client, _ in (small, large):
                client.stop(all=True)


def _kib(pid: int) -> int:
    return int(procfs.field(procfs.contents(f"/proc/{pid}/smaps_rollup"), b"Pss")[0])


def memory(_: int) -> None:
    for count in (10, 100):
        with stubborn_jobs(count, grace=0) as (client, _):
            daemon = client.request("status")["pid"]
            (zygote,) = procfs.children(daemon)
            each = sum(map(_kib, (zygote, *procfs.children(zygote)))) / count / 1024
            print(
                f"PSS with {count} running jobs: {each:.2f} MiB for each, the zygote included;"
                f" the daemon has {_kib(daemon) / 1024:.1f} MiB"
            )


def idle(_: int) -> None:
    def switches(pids: list[int]) -> int:
        texts = [procfs.contents(f"/proc/{pid}/status") for pid in pids]
        return sum(int(procfs.field(text, b"voluntary_ctxt_switches")[0]) for text in texts)

    with private_queue() as (client, _):
        client.wait(ids=client.submit([command_job(["true"])]))
        daemon = client.request("status")["pid"]
        time.sleep(2)
        pids = [daemon, *procfs.children(daemon)]
        before = switches(pids)
        time.sleep(10)
        print(f"wake-ups of an idle daemon and its zygote in 10 s: {switches(pids) - before}")


def main() -> None:
    parts = {part.__name__: part for part in (array, submit, stop, scale, memory, idle)}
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
