"""The launcher's figures, beside MPICH's own mpiexec.

    python benchmarks/parallel.py [--rounds N] [launch] [stop]

A launch is timed with the job that it makes, and the time of `obit run -- true` is taken off.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from measure import OBIT, in_turns, row, timed

PEER, COMPILER = "mpiexec.mpich", "mpicc.mpich"
HELLO = """
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("hello from %d\\n", rank);
    return MPI_Finalize();
}
"""
SLOW_RANKS = 256
SLOW_RANK = 'trap "sleep 2; exit 3" TERM; echo >>ready; sleep 60 & wait'


def launch_times(rounds: int, *words: str) -> tuple[float, float, float]:
    """Of obit's launch without the job that it makes, of that job alone, and of MPICH's launch."""
    limit = ("--time", "10m")
    with tempfile.TemporaryFile() as output:
        run = partial(timed, stdin=subprocess.DEVNULL, stdout=output)
        contenders = {
            "obit": lambda: run(OBIT, "mpiexec", *limit, *words),
            "job": lambda: run(OBIT, "run", *limit, "--", "true"),
            "peer": lambda: run(PEER, *words),
        }
        whole, job, theirs = in_turns(rounds, contenders).values()
    return whole - job, job, theirs


def launch(folder: Path, rounds: int) -> None:
    if not (shutil.which(PEER) and shutil.which(COMPILER)):
        row("launching ranks", "skipped: needs MPICH")
        return
    (folder / "hello.c").write_text(HELLO)
    subprocess.run([COMPILER, "-O2", "hello.c", "-o", "hello"], cwd=folder, check=True)
    ours, _, theirs = launch_times(rounds, "-n", "16", str(folder / "hello"))
    figure = f"{ours * 1000:.0f} / {theirs * 1000:.0f} ms = {ours / theirs:.2f}"
    row("16 ranks of an MPI hello, obit / MPICH", figure, ours <= 1.25 * theirs, "1.25 times")


def time_to_account(folder: Path) -> float:
    """From the stop until obit has exited with every status in its report."""
    ready = folder / "ready"
    ready.write_text("")
    script = f"{OBIT} mpiexec -n {SLOW_RANKS} sh -c '{SLOW_RANK}'; echo on"
    command = [OBIT, "run", "--report", "report.json", "--", "bash", "-c", script]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as job:
        while ready.stat().st_size < SLOW_RANKS and job.poll() is None:
            time.sleep(0.1)
        time.sleep(0.2)
        began = time.monotonic()
        job.terminate()
    took = time.monotonic() - began
    ranks = json.loads((folder / "report.json").read_text())["ranks"]
    assert [rank["exit"]["code"] for rank in ranks] == [3] * SLOW_RANKS
    return took


def stop(folder: Path, rounds: int) -> None:
    took = in_turns(min(rounds, 3), {"obit": lambda: time_to_account(folder)})["obit"]
    row(f"{SLOW_RANKS} ranks that take 2 s to exit", f"{took:.2f} s", took <= 3, "3 s")


def main() -> None:
    parts = {"launch": launch, "stop": stop}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts or parts:
            parts[name](Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
