"""The figures of `obit run`, beside GNU timeout, tini, a bare killpg and make.

    python benchmarks/running.py [start] [stop] [deadline] [idle] [steps]

Run it with the Python of an ordinary install: an editable one slows Python's own start.
"""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from measure import OBIT, cpu_seconds, in_turns, pss, row, timed

from obit.linux import procfs
from obit.linux.libc import become_subreaper

USUAL_OPTIONS = ("--time", "10m", "--memory", "1G", "--report", "r.json")
SLEEPERS = "for i in $(seq {}); do sleep 100 & done; echo; wait"
# Forks that each catch SIGTERM, and exit.
HANDLERS = """
import os, signal, sys, time
for _ in range(int(sys.argv[1])):
    if not os.fork():
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        time.sleep(100)
        os._exit(0)
print(flush=True)
time.sleep(100)
"""


@contextmanager
def started(*argv: str) -> Iterator[subprocess.Popen[bytes]]:
    """Once it has written a line, and all its processes are asleep."""
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, start_new_session=True, **quiet) as process:
        process.stdout.readline()
        while any(p.state != "S" for p in procfs.walk(lambda: [process.pid])):
            time.sleep(0.05)
        yield process
        process.terminate()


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


def bare_stop(*argv: str) -> float:
    with started(*argv) as process:
        began = time.monotonic()
        os.killpg(process.pid, signal.SIGTERM)
        try:
            while True:
                os.wait()
        except ChildProcessError:
            process.returncode = 0
            return time.monotonic() - began


def obit_stop(*argv: str) -> float:
    with started(OBIT, "run", "--", *argv) as process:
        began = time.monotonic()
        process.terminate()
        process.wait()
        return time.monotonic() - began


def stop() -> None:
    become_subreaper()
    crowds = {
        "sleep": lambda count: ("bash", "-c", SLEEPERS.format(count)),
        "Python handlers": lambda count: (sys.executable, "-S", "-c", HANDLERS, str(count)),
    }
    for name, crowd in crowds.items():
        contenders = {
            "bare": partial(bare_stop, *crowd(1000)),
            "obit": partial(obit_stop, *crowd(1000)),
            "tenth": partial(obit_stop, *crowd(100)),
        }
        bare, obit, tenth = in_turns(7, contenders).values()
        figure = f"{obit * 1000:.0f} / {bare * 1000:.0f} ms = {obit / bare:.2f}"
        row(f"stop 1,000 ({name}), over killpg", figure, obit <= 2 * bare, "2")
        row(f"stop 1,000 ({name}), over 100", f"{obit / tenth:.1f}", obit <= 12 * tenth, "12")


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


def graph(folder: Path, count: int) -> tuple[list[str], list[str]]:
    """Layers of ten steps, each of which waits for two of the layer before."""
    after = {n: sorted({n - 10, n - n % 10 - 10 + (n + 1) % 10}) * (n >= 10) for n in range(count)}
    names = {f"s{n}": [f"s{before}" for before in befores] for n, befores in after.items()}
    toml = [f'{n} = {{ command = "true", after = {json.dumps(b)} }}' for n, b in names.items()]
    (folder / f"{count}.toml").write_text("\n".join(["max_concurrency = 2", "[steps]", *toml]))
    rules = [f"{name}: {' '.join(befores)}\n\t@true" for name, befores in names.items()]
    heading = f".PHONY: {' '.join(names)}\nall: {' '.join(names)}"
    (folder / f"{count}.mk").write_text("\n".join([heading, *rules]) + "\n")
    return (
        [OBIT, "run", "--file", str(folder / f"{count}.toml")],
        ["make", "-j2", "-f", str(folder / f"{count}.mk")],
    )


def steps() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = graph(Path(folder), 1000), graph(Path(folder), 10_000)
        contenders = {"obit": small[0], "make": small[1], "large": large[0]}
        times = in_turns(5, {name: partial(timed, *argv) for name, argv in contenders.items()})
    obit, make, large = times.values()
    figure = f"{obit:.2f} / {make:.2f} s = {obit / make:.2f}"
    row("1,000 steps, over make -j2", figure, obit <= 2 * make, "2")
    row("10,000 steps, over 1,000", f"{large / obit:.1f}", large <= 12 * obit, "12")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, stop, deadline, idle, steps)}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"there is no part {min(unknown)}\n\n{__doc__}")
    for name in sys.argv[1:] or parts:
        parts[name]()
