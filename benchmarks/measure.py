"""What the benchmarks share: a private queue, contenders timed in turns, the figures of /proc."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from obit.linux import procfs
from obit.queue.client import Client

OBIT = str(Path(sys.executable).with_name("obit"))
SLEEPERS = "for i in $(seq {}); do sleep 100 & done; echo; wait"
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _unwind(number: int, _: object) -> None:
    """End by an exception, so that every daemon is shut down. A second signal cannot cut that."""
    for each in _ENDINGS:
        signal.signal(each, lambda *_: None)
    raise SystemExit(128 + number)


for _number in _ENDINGS:
    if signal.getsignal(_number) != signal.SIG_IGN:
        signal.signal(_number, _unwind)


@contextmanager
def private_queue() -> Iterator[tuple[Client, dict[str, str]]]:
    """A queue of two CPUs, and the environment in which commands use it."""
    with tempfile.TemporaryDirectory() as home, ExitStack() as afterwards:
        Path(home, "config.toml").write_text("cpus = 2\n")
        client = Client(home)
        afterwards.callback(client.shut_down)
        afterwards.callback(client.wait, states=["stopping"])
        afterwards.callback(client.stop, all=True, grace=0)
        client.request("status")
        yield client, {**os.environ, "OBIT_HOME": home}


@contextmanager
def started(*argv: str) -> Iterator[subprocess.Popen[bytes]]:
    """Once it has written a line, and all its processes are asleep."""
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, start_new_session=True, **quiet) as process:
        try:
            process.stdout.readline()
            while any(p.state != "S" for p in procfs.walk(lambda: [process.pid])):
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()


def timed(*argv: str, **options: object) -> float:
    began = time.monotonic()
    subprocess.run(argv, **{"check": True, "stdout": subprocess.DEVNULL, **options})
    return time.monotonic() - began


def in_turns(rounds: int, contenders: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The median of each. Taking turns lets a drift in the machine's speed fall on all alike."""
    times = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in times) for name in contenders}


def row(what: str, figure: str, met: bool | None = None, goal: str = "") -> None:
    verdict = "" if met is None else f"{'met' if met else 'MISSED'}: {goal}"
    print(f"{what:59} {figure:35} {verdict}".rstrip(), flush=True)


def _total(pids: list[int], pattern: str, names: tuple[str, ...]) -> int:
    files = [file for pid in pids for file in Path(f"/proc/{pid}").glob(pattern)]
    lines = (line.split() for file in files for line in file.read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0] in names)


def pss(pids: list[int]) -> float:
    """In MiB."""
    return _total(pids, "smaps_rollup", ("Pss:",)) / 1024


def peak_rss(pid: int) -> float:
    """In MB, as the kernel has recorded it. It is 0 once the process has exited."""
    return _total([pid], "status", ("VmHWM:",)) * 1024 / 1e6


def wake_ups(pids: list[int]) -> int:
    names = ("voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:")
    return _total(pids, "task/*/status", names)


def cpu_seconds(pids: list[int]) -> float:
    """With the time of threads that have ended, from each process's own CPU clock."""
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)
