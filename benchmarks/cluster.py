"""What the Slurm engine asks of the controller. It starts a Slurm of its own, and needs root.

python benchmarks/cluster.py [--tasks N] [--run]

With --run, the array is then run to its end.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from measure import OBIT, row

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from harness import until
from slurm_cluster import Pool, lacking

POLL, INTERVALS = 1.0, 6
REAL = {name: shutil.which(name) for name in ("sbatch", "squeue", "sacct", "scancel", "scontrol")}


def count_calls() -> None:
    os.mkdir("bin")
    for name, real in REAL.items():
        script = Path("bin", name)
        script.write_text(f'#!/bin/sh\necho {name} >> "{os.getcwd()}/calls"\nexec {real} "$@"\n')
        script.chmod(0o755)
    os.environ["PATH"] = f"{os.getcwd()}/bin:{os.environ['PATH']}"


def calls() -> Counter[str]:
    """obit's, here and on the nodes, since the last time of asking."""
    made = Counter(Path("calls").read_text().split()) if Path("calls").exists() else Counter()
    Path("calls").write_text("")
    return made


def polling(what: str) -> None:
    calls()
    time.sleep(POLL * INTERVALS)
    each = calls().total() / INTERVALS
    row(f"queries an interval, {what}", f"{each:.2f}", 0 < each <= 1, "at most 1")


def measure(pool: Pool, tasks: int, run: bool) -> None:
    def submit(*options: str) -> str:
        words = ("--engine", "slurm", "--partition", "closed", *options, "--", "true")
        return pool.do(OBIT, "submit", *words)

    def in_slurm() -> int:
        return len(pool.do(REAL["squeue"], "--noheader", "--array").splitlines())

    submit()
    until(lambda: in_slurm() == 1)
    polling("1 job")
    began = time.monotonic()
    array = submit("--array", f"1-{tasks}")
    until(lambda: in_slurm() == 1 + tasks)
    took, count = time.monotonic() - began, calls()["sbatch"]
    row(f"sbatch calls for an array of {tasks}", str(count), count == 1, "1")
    row("from obit submit until Slurm has them all", f"{took:.2f} s")
    for _ in range(20):
        submit()
    until(lambda: in_slurm() == 21 + tasks)
    polling(f"{21 + tasks} jobs")
    if run:
        began = time.monotonic()
        pool.do(REAL["scontrol"], "update", "PartitionName=closed", "State=UP")
        pool.do(OBIT, "wait", array, timeout=1800)
        took, made = time.monotonic() - began, calls()
        states = Counter(task["state"] for task in json.loads(pool.do(OBIT, "ls", "--json", array)))
        row("running them", f"{took:.0f} s, {states['succeeded']} succeeded")
        row("calls meanwhile", ", ".join(f"{n} {name}" for name, n in made.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--run", action="store_true")
    options = parser.parse_args()
    if reason := lacking():
        sys.exit(f"skipped: it {reason}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["OBIT_HOME"] = folder
        Path("config.toml").write_text(f"[slurm]\npoll = {POLL}\n")
        count_calls()
        with Pool() as pool:
            measure(pool, options.tasks, options.run)


if __name__ == "__main__":
    main()
