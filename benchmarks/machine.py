"""What a scope and a cgroup cost, in the emulated machine of the tests. It needs root and QEMU.

python benchmarks/machine.py
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import in_turns, row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from guest import Guest

TASKS = 100
# obit asks for no scope while it remembers that the manager gave no answer.
SILENCE = "$XDG_RUNTIME_DIR/obit-no-scope"
WAYS = {"with": f"rm -f {SILENCE}", "without": f"touch {SILENCE}"}


def timed_there(guest: Guest, before: str, work: str) -> float:
    script = f"set -e; {before}; a=$EPOCHREALTIME; {{ {work}; }} >&2; echo $a $EPOCHREALTIME"
    began, ended = map(float, guest.ssh(script).split()[-2:])
    return ended - began


def compare(guest: Guest, what: str, before: str, work: str, rounds: int, goal: float) -> None:
    contenders = {
        name: partial(timed_there, guest, f"{way}; {before}", work) for name, way in WAYS.items()
    }
    held, free = in_turns(rounds, contenders).values()
    figure = f"{held:.2f} / {free:.2f} s = {held / free:.2f}"
    row(what, figure, held <= goal * free, f"{goal:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Guest(scratch) as guest:
        guest.ssh("loginctl enable-linger")
        compare(guest, "obit run with a scope, over without", "true", "obit run true", 9, 4 / 3)
        anew = "obit daemon stop; obit daemon start"
        array = f"obit wait $(obit submit --array 1-{TASKS} true)"
        compare(guest, f"an array of {TASKS}, the same", anew, array, 3, 1.1)
