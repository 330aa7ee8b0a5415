"""obit's speed at scale beside its peers, and each job's growth from one to ten times its size.

    python benchmarks/scale.py --save docs          every part but the soak, with a plot
    python benchmarks/scale.py --save docs soak     a million finished tasks
    python benchmarks/scale.py --shrink 10 chain    a quick look at one part

A peer that is not installed is named as skipped. HYPERQUEUE_PYTHON names an interpreter that has
the `hyperqueue` package, if this one does not. docs/benchmarks.md has the method.
"""

import argparse
import json
import os
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path

from scaling.huge import largest, listing, refusals, soak, waits
from scaling.one_job import ranks, steps, stop
from scaling.run import Figure, Run
from scaling.throughput import array, chain, gather, limits, separate

_QUEUE = (array, separate, chain, limits, gather, largest, refusals, waits, listing, soak)
PARTS = {part.__name__: part for part in (*_QUEUE, steps, ranks, stop)}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    add("--rounds", type=int, default=3, metavar="N", help="turns for most medians (default 3)")
    add("--shrink", type=int, default=1, metavar="N", help="divide every size by N")
    add("--soak", type=int, default=1_000_000, metavar="N", help="the soak's tasks")
    add("--save", type=Path, metavar="DIR", help="update scale.json there, and draw scale.svg")
    add("--redraw", action="store_true", help="with --save: measure nothing")
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    if min(given.rounds, given.shrink, given.soak) < 1:
        parser.error("a number must be at least 1")
    if given.save and not (given.save.is_dir() and find_spec("matplotlib")):
        parser.error("--save needs a folder that exists, and matplotlib")
    if given.redraw and not (given.save and (given.save / "scale.json").exists()):
        parser.error("--redraw needs --save, with a folder that has scale.json")
    return given


def saved(folder: Path, **parts: list[Figure]) -> list[Figure]:
    """Replace these parts' figures in the folder's file, and return all that it has."""
    path = folder / "scale.json"
    known = (json.loads(path.read_text()) if path.exists() else {}) | parts
    known = {name: known[name] for name in PARTS if name in known}
    path.write_text(json.dumps(known, indent=1) + "\n")
    return [figure for figures in known.values() for figure in figures]


def main() -> int:
    given, failed = arguments(), []
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    chosen = [] if given.redraw else given.parts or PARTS.keys() - {"soak"}
    for name in (name for name in PARTS if name in chosen):
        run = Run(given.rounds, given.shrink, given.soak)
        try:
            PARTS[name](run)
        except Exception:  # noqa: BLE001 - the other parts are still worth their minutes
            traceback.print_exc()
            run.skip(f"The rest of the part {name}", "it failed")
            failed.append(name)
        if given.save:
            saved(given.save, **{name: run.figures})
    if given.save:
        from scaling.plot import draw  # nothing else needs matplotlib

        draw(saved(given.save), given.save / "scale.svg")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
