"""One job of many steps, ranks or processes, beside make, MPICH's mpiexec and a bare killpg."""

import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from measure import OBIT, SLEEPERS, started, timed
from parallel import PEER, launch_times

from obit.linux.libc import become_subreaper
from scaling.run import COMMAND, LIMIT, Run

# Forks that each catch SIGTERM, and exit.
_HANDLERS = """
import os, signal, sys, time
for _ in range(int(sys.argv[1])):
    if not os.fork():
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        time.sleep(100)
        os._exit(0)
print(flush=True)
time.sleep(100)
"""


def _graph(folder: Path, count: int) -> tuple[list[str], list[str]]:
    """Layers of ten steps, each of which waits for two of the layer before."""
    after = {n: sorted({n - 10, n - n % 10 - 10 + (n + 1) % 10}) * (n >= 10) for n in range(count)}
    names = {f"s{n}": [f"s{before}" for before in befores] for n, befores in after.items()}
    command = json.dumps(COMMAND)
    toml = [f"{n} = {{ command = {command}, after = {json.dumps(b)} }}" for n, b in names.items()]
    (folder / f"{count}.toml").write_text("\n".join(["max_concurrency = 2", "[steps]", *toml]))
    rules = [f"{name}: {' '.join(b)}\n\t@{shlex.join(COMMAND)}" for name, b in names.items()]
    heading = f".PHONY: {' '.join(names)}\nall: {' '.join(names)}"
    (folder / f"{count}.mk").write_text("\n".join([heading, *rules]) + "\n")
    return (
        [OBIT, "run", *LIMIT, "--file", str(folder / f"{count}.toml")],
        ["make", "-j2", "-f", str(folder / f"{count}.mk")],
    )


def steps(run: Run) -> None:
    few = run.size(1000)
    what = f"{few:,} steps, over make -j2"
    if not shutil.which("make"):
        run.skip(what)
        return
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        ours, theirs, large = (
            partial(timed, *argv, stdout=output)
            for argv in (*_graph(Path(folder), few), _graph(Path(folder), 10 * few)[0])
        )
        obit, make = run.in_turns({"obit": ours, "make": theirs}, 2)
        (tenfold,) = run.in_turns({"large": large})
    run.ratio(what, obit, make, 1.5)
    run.growth(f"{10 * few:,} steps, over {few:,}", obit, tenfold, 12)


def ranks(run: Run) -> None:
    few = run.size(64)
    what = f"{few} ranks, over MPICH's mpiexec"
    if not shutil.which(PEER):
        run.skip(what)
        return
    ours, job, theirs = launch_times(9 * run.rounds, "-n", str(few), *COMMAND)
    run.ratio(what, ours, theirs, 1.1)
    run.ratio(f"{what}, with obit's own start", ours + job, theirs)
    large, _, _ = launch_times(run.rounds, "-n", str(10 * few), *COMMAND)
    run.growth(f"{10 * few} ranks, over {few}", ours, large)


def _bare_stop(*argv: str) -> float:
    """The group is this process's own child's, whose pid cannot be reused before it is reaped."""
    with started(*argv) as process:
        began = time.monotonic()
        os.killpg(process.pid, signal.SIGTERM)
        try:
            while True:
                os.waitid(os.P_PGID, process.pid, os.WEXITED)
        except ChildProcessError:
            process.returncode = 0
            return time.monotonic() - began


def _obit_stop(*argv: str) -> float:
    with started(OBIT, "run", *LIMIT, "--", *argv) as process:
        began = time.monotonic()
        process.terminate()
        process.wait()
        return time.monotonic() - began


def stop(run: Run) -> None:
    """It makes this process a subreaper for good, and so comes last."""
    become_subreaper()
    few = run.size(100)
    crowds = {
        "sleeps": lambda count: ("bash", "-c", SLEEPERS.format(count)),
        "handlers": lambda count: (sys.executable, "-S", "-c", _HANDLERS, str(count)),
    }
    for name, crowd in crowds.items():
        contenders = {
            "bare": partial(_bare_stop, *crowd(10 * few)),
            "obit": partial(_obit_stop, *crowd(10 * few)),
            "tenth": partial(_obit_stop, *crowd(few)),
        }
        bare, obit, tenth = run.in_turns(contenders, 7 / 3)
        run.ratio(f"Stopping {10 * few:,} {name}, over killpg", obit, bare, 1.5)
        run.growth(f"Stopping {10 * few:,} {name}, over {few:,}", tenth, obit, 12)
