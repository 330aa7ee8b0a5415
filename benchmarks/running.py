"""The figures of `obit run`, beside GNU timeout and tini.

    python benchmarks/running.py [start] [deadline] [idle]

Run it with the Python of an ordinary install: an editable one slows Python's own start.
"""

import os
import select
import shutil
import sys
import tempfile
import time
from functools import partial

from measure import OBIT, SLEEPERS, cpu_seconds, in_turns, pss, row, started, timed

from obit.linux import procfs

USUAL_OPTIONS = ("--time", "10m", "--memory", "1G", "--report", "r.json")


def start() -> None:
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "obit run -- true": [OBIT, "run", "--", "true"],
        "obit run with limits and a report": [OBIT, "run", *USUAL_OPTIONS, "--", "true"],
        "timeout 60 true": ["timeout", "60", "true"],
        "tini -s -- true": ["tini", "-s", "--", "true"],
    }
    present = {name: argv for name, argv in commands.items() if shutil.which(argv[0])}
    with tempfile.TemporaryDirectory() as folder:
        runs = {name: partial(timed, *argv, cwd=folder) for name, argv in present.items()}
        times = in_turns(100, runs)
    for name in commands:
        row(name, f"{times[name] * 1000:.1f} ms" if name in times else "skipped: not installed")
    ratio = times["obit run with limits and a report"] / times["python -c pass"]
    row("with limits and a report, over python", f"{ratio:.2f}", ratio <= 6, "6")


def lateness(*prefix: str) -> float:
    """From the request plus the grace, to the death of a process that ignores SIGTERM."""
    with started(*prefix, "sh", "-c", "trap '' TERM; echo; exec sleep 100") as process:
        *_, victim = procfs.walk(lambda: [process.pid])
        dead = os.pidfd_open(victim.pid)
        deadline = time.monotonic() + 1
        process.terminate()
        select.select([dead], [], [])
        late = time.monotonic() - deadline
        os.close(dead)
        return late


def deadline() -> None:
    contenders = {
        "obit": partial(lateness, OBIT, "run", "--grace", "1", "--"),
        "timeout": partial(lateness, "timeout", "--kill-after", "1", "100"),
    }
    obit, timeout = in_turns(7, contenders).values()
    row("SIGKILL after the deadline: timeout", f"{timeout * 1000:.1f} ms")
    row("SIGKILL after the deadline: obit", f"{obit * 1000:.1f} ms", 0 <= obit <= 0.02, "20 ms")


def idle() -> None:
    with started(OBIT, "run", "--time", "1h", "bash", "-c", SLEEPERS.format(1)) as process:
        own = [process.pid, *procfs.children(process.pid)]
        memory = pss(own)
    row("PSS of obit's two processes", f"{memory:.1f} MiB", memory < 15, "15 MiB")
    for held in ("auto", "proc"):
        options = ("--memory", "4G", "--enforcement", held)
        with started(OBIT, "run", *options, "bash", "-c", SLEEPERS.format(100)) as process:
            own = [process.pid, *procfs.children(process.pid)]
            before = cpu_seconds(own)
            time.sleep(20)
            share = (cpu_seconds(own) - before) / 20
        row(f"--memory on 100 processes ({held})", f"{share:.2%} of a core", share < 0.01, "1%")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, deadline, idle)}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"there is no part {min(unknown)}\n\n{__doc__}")
    for name in sys.argv[1:] or parts:
        parts[name]()
