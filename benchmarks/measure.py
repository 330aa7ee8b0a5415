"""What the benchmarks share: contenders timed in turns, and the figures of /proc."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

OBIT = str(Path(sys.executable).with_name("obit"))


def timed(*argv: str, **options: object) -> float:
    began = time.monotonic()
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, **options)
    return time.monotonic() - began


def in_turns(rounds: int, contenders: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The median of each. Taking turns lets a drift in the machine's speed fall on all alike."""
    times = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in times) for name in contenders}


def row(what: str, figure: str, met: bool | None = None, goal: str = "") -> None:
    verdict = "" if met is None else f"{'met' if met else 'MISSED'}: {goal}"
    print(f"{what:48}{figure:28}{verdict}".rstrip(), flush=True)


def _total(pids: list[int], pattern: str, names: tuple[str, ...]) -> int:
    files = [file for pid in pids for file in Path(f"/proc/{pid}").glob(pattern)]
    lines = (line.split() for file in files for line in file.read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0] in names)


def pss(pids: list[int]) -> float:
    """In MiB."""
    return _total(pids, "smaps_rollup", ("Pss:",)) / 1024


def wake_ups(pids: list[int]) -> int:
    names = ("voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:")
    return _total(pids, "task/*/status", names)


def cpu_seconds(pids: list[int]) -> float:
    """With the time of threads that have ended, from each process's own CPU clock."""
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)
