"""What it costs to keep a job's output: beside `> file`, and to a stop under a flood.

python benchmarks/output.py
"""

import json
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from measure import OBIT, in_turns, row, timed

GIGABYTE = "yes 'step 1000: loss 0.12345, accuracy 0.98765' | head -c 1000000000"
LIMIT = 0.5


def written(folder: Path, *argv: str) -> float:
    work = folder / "work"
    work.mkdir()
    took = timed(*argv, cwd=work)
    shutil.rmtree(work)
    return took


def throughput(folder: Path) -> None:
    contenders = {
        "file": partial(written, folder, "sh", "-c", f"{GIGABYTE} > file"),
        "obit": partial(written, folder, OBIT, "run", "--log-dir", "logs", "sh", "-c", GIGABYTE),
    }
    file, obit = in_turns(7, contenders).values()
    figure = f"{obit:.2f} / {file:.2f} s = {obit / file:.2f}"
    row("writing 1 GB, over `> file`", figure, obit <= 1.3 * file, "1.3")


def ended_after(folder: Path, *command: str) -> float:
    """From the time limit to the job's end."""
    options = ("--time", str(LIMIT), "--log-dir", "logs", "--report", "r.json")
    subprocess.run([OBIT, "run", *options, *command], cwd=folder, stderr=subprocess.DEVNULL)
    shutil.rmtree(folder / "logs")
    return json.loads((folder / "r.json").read_text())["usage"]["wall"] - LIMIT


def flood(folder: Path) -> None:
    contenders = {
        "quiet": partial(ended_after, folder, "sleep", "10"),
        "flood": partial(ended_after, folder, "head", "-c", "10G", "/dev/zero"),
    }
    quiet, flooding = in_turns(9, contenders).values()
    delay = flooding - quiet
    row("a flood delays a stop by", f"{delay * 1000:.0f} ms", delay < 0.05, "50 ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        throughput(Path(scratch))
        flood(Path(scratch))
