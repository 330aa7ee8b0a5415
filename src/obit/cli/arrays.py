"""The arrays that `obit submit` makes from lists and grids, and what --dry-run prints."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

from obit.model.errors import BadInput
from obit.model.placeholders import fill
from obit.model.spec import JobSpec
from obit.model.sweep import VALUE, values_of
from obit.model.text import printable
from obit.queue.items import SHELL_LINE, limited, over_items, read_items
from obit.queue.sweeps.grid import axis, combined
from obit.queue.sweeps.rows import read_rows
from obit.queue.sweeps.template import over_sweep
from obit.wire import codec


def as_arrays(
    specs: list[JobSpec], options: Mapping[str, Any]
) -> tuple[list[JobSpec], list[str] | None]:
    """The jobs as the options make them, and the item of each task."""
    kinds = [name for name in ("each_line", "commands", "each_row", "grid") if name in options]
    if len(kinds) > 1 and kinds != ["each_row", "grid"]:
        raise BadInput(f"give --{kinds[0]} or --{kinds[1]}, not both".replace("_", "-"))
    items = None
    if "each_line" in options:
        items = read_items(options["each_line"])
        specs = [over_items(spec, items) for spec in specs]
    elif "commands" in options:
        items = [line for line in read_items(options["commands"]) if line.lstrip()[:1] != "#"]
        name = os.path.basename(options["commands"]).strip("-.") or "commands"
        step = specs[0].steps[0].replace(name=name, argv=SHELL_LINE)
        specs = [over_items(specs[0], items).replace(steps=(step,))]
    elif kinds:
        rows = [read_rows(options["each_row"])] if "each_row" in options else []
        sweep = combined(chain(rows, map(axis, options.get("grid", ()))))
        specs, items = [over_sweep(spec, sweep) for spec in specs], sweep.items
    if "at_once" in options:
        specs = [limited(spec, options["at_once"]) for spec in specs]
    return specs, items


def print_commands(specs: Sequence[JobSpec], items: Sequence[str] | None, as_json: bool) -> None:
    """One line for each step of each task, which a shell would read as the same arguments."""
    commands = (
        [_filled(word, spec, index, item) for word in step.argv]
        for spec in specs
        for index, item in zip_longest(spec.array or [0], items or ())
        for step in spec.own_steps
    )
    lines = [f"[{','.join(map(codec.dumps, commands))}]"] if as_json else map(shlex.join, commands)
    shown = map(printable, lines) if sys.stdout.isatty() else lines
    sys.stdout.buffer.writelines(os.fsencode(line + "\n") for line in shown)


def _filled(word: str, spec: JobSpec, index: int, item: str | None) -> str:
    if "\0" not in word:
        return word
    known = {VALUE + name: value for name, value in values_of(spec.columns, item).items()}
    known |= {"item": item or "", "index": str(index)}
    return fill(word, lambda name: known.get(name, f"{{{name}}}"))
