"""#PBS lines as sbatch's options. Slurm's own sbatch reads them too, unless it has --ignore-pbs."""

import re
import time
from collections.abc import Iterator
from datetime import datetime

from obit.formats import pbs
from obit.formats.batch.begin import pbs_begin
from obit.formats.batch.options import Option, Options
from obit.formats.batch.script import directives
from obit.formats.pbs.resources import Resources
from obit.formats.source import Source

_SAME = {
    "A": "account",
    "N": "job-name",
    "o": "output",
    "e": "error",
    "q": "partition",
    "t": "array",
    "J": "array",
    "h": "hold",
}


def options_from_pbs(source: Source, request: Options) -> Iterator[Option]:
    """Those that sbatch has no counterpart of earn a warning in `request`."""
    resources, last = Resources(request.warnings), None
    for place, words in directives(source, "#PBS", request.warnings, pbs=True):
        for option in pbs.GRAMMAR.parse_directive(words, place)[0]:
            depend = re.fullmatch(r"depend=(.*)", option.value)
            if option.name in _SAME:
                yield option.replace(name=_SAME[option.name])
            elif option.name == "a":
                start = option.read(lambda text: pbs_begin(text, time.time()))
                yield option.replace(name="begin", value=datetime.fromtimestamp(start).isoformat())
            elif option.name == "l":
                resources.add_list(last := option)
            elif option.name == "v":
                yield option.replace(name="export", value=f"ALL,{option.value}")
            elif option.name == "W" and depend:
                yield option.replace(name="dependency", value=depend[1])
            elif option.name not in ("V", "j"):  # which ask for what sbatch does anyway
                request.pass_over(option)
    if last is None:
        return
    asked = resources.fields(resources.chunks())
    nodes, tasks = asked.get("nodes", 1), asked.get("tasks", 1)
    values = {
        "nodes": asked.get("nodes"),
        "ntasks": asked.get("tasks"),
        "cpus-per-task": int(asked.get("cpus", 0)) > tasks and int(asked["cpus"]) // tasks,
        "gpus": int(asked.get("gpus", 0)),
        "mem": "request_memory" in asked and f"{-(-asked['request_memory'] // nodes >> 10)}K",
        "time": "time" in asked and f"0:{int(asked['time'])}",
    }
    yield from (last.replace(name=name, value=str(n)) for name, n in values.items() if n)
