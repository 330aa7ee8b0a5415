"""What it costs to watch a job's processes, and to name the cause of its failure.

    python benchmarks/causes.py [still] [short] [ending]

Run it with the Python of an ordinary install. `ending` writes a sparse file of 10 GB.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from measure import OBIT, SLEEPERS, cpu_seconds, in_turns, row, started

from obit.linux import procfs

# It prints how long its own work took, which leaves obit's start out.
SHORT = "a=$EPOCHREALTIME; for ((i=0; i<5000; i++)); do /bin/true; done; echo $a $EPOCHREALTIME"
ENDING = """
import os, sys, time
os.ftruncate(1, int(sys.argv[1]))
for step in range(9000):
    print(f"step {step}: loss {1 / (step + 1):.5f}")
sys.stdout.flush()
open("ended", "w").write(str(time.monotonic()))
if sys.argv[2] == "fails":
    raise ValueError("loss is nan")
"""


def still() -> None:
    """Another job forks meanwhile, or obit could tell that there is nothing to look for."""
    forks = "for i in $(seq 900); do sleep 0.05; done; echo"
    with started(OBIT, "run", "--", "sh", "-c", SLEEPERS.format(100)) as job:
        ours = [job.pid, *procfs.children(job.pid)]
        time.sleep(12)
        for where, beside in (("", ":"), (", others forking", forks)):
            with subprocess.Popen(["sh", "-c", beside]) as other:
                before = cpu_seconds(ours)
                time.sleep(20)
                share = (cpu_seconds(ours) - before) / 20
                other.terminate()
            row(f"a still tree of 100{where}", f"{share:.3%} of a core", share < 0.005, "0.5%")


def short() -> None:
    def took(*prefix: str) -> float:
        began, ended = subprocess.check_output([*prefix, "bash", "-c", SHORT]).split()
        return float(ended) - float(began)

    ways = {"alone": (), "obit run": (OBIT, "run", "--"), "--trace": (OBIT, "run", "--trace", "--")}
    times = in_turns(9, {name: partial(took, *prefix) for name, prefix in ways.items()})
    row("5,000 short processes, alone", f"{times['alone']:.2f} s")
    for name, goal in (("obit run", 0.03), ("--trace", 0.25)):
        slower = times[name] / times["alone"] - 1
        row(f"slowed by {name}", f"{slower:.1%}", slower < goal, f"{goal:.0%}")
    job = ["bash", "-c", f"echo; read; {SHORT}; read"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([OBIT, "run", "--", *job], **pipes) as run:
        run.stdout.readline()
        before = cpu_seconds(keeper := procfs.children(run.pid))
        run.stdin.write(b"\n")
        began, ended = map(float, run.stdout.readline().split())
        share = (cpu_seconds(keeper) - before) / (ended - began)
        run.stdin.write(b"\n")
    row("the keeper meanwhile", f"{share:.1%} of a core")


def ending() -> None:
    def delay(folder: Path, size: int, how: str) -> float:
        job = [sys.executable, "-c", ENDING, str(size), how]
        (folder / "log").unlink(missing_ok=True)
        with open(folder / "log", "ab") as log:
            run = [OBIT, "run", "--report", "r.json", "--", *job]
            subprocess.run(run, cwd=folder, stdout=log, stderr=log)
        seconds = time.monotonic() - float((folder / "ended").read_text())
        cause = json.loads((folder / "r.json").read_text())["cause"]
        assert how != "fails" or "loss is nan" in cause["message"]
        return seconds

    cases = {
        "a success": (0, "succeeds"),
        "a failure": (0, "fails"),
        "a failure with a log of 10 GB": (10**10, "fails"),
    }
    with tempfile.TemporaryDirectory() as folder:
        times = in_turns(21, {k: partial(delay, Path(folder), *v) for k, v in cases.items()})
    for name, seconds in times.items():
        row(f"the ending of {name}", f"{seconds * 1000:.0f} ms")
    later = times["a failure with a log of 10 GB"] - times["a success"]
    row("that failure, later than a success by", f"{later * 1000:.0f} ms", later <= 0.1, "100 ms")


if __name__ == "__main__":
    for benchmark in (still, short, ending):
        if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
            benchmark()
