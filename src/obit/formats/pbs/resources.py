"""The resources of `-l` and `-L`, as totals over all of a job's nodes."""

import re
from collections.abc import Iterator
from typing import Any

from obit.formats.batch.options import Option, Options
from obit.formats.batch.script import said
from obit.formats.batch.values import bounded, positive, split_list
from obit.model.errors import BadInput, nearest
from obit.model.record import Record
from obit.model.units import parse_count, parse_duration, parse_size

_WORD = 8
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_LAYOUTS = ("nodes", "select", "tasks")
_PROCESSORS = ("ncpus", "procs", "mppwidth")
_UNDERSTOOD = (
    *_LAYOUTS,
    *_PROCESSORS,
    *("gpus", "ngpus", "mem", "pmem", "vmem", "pvmem", "walltime", "cput", "prologue", "epilogue"),
    "nice",
)
# For each layout: its own word for each field of a Chunk.
_CHUNK_KEYS = {
    "nodes": {"ppn": "cpus", "gpus": "gpus"},
    "select": {
        "ncpus": "cpus",
        "ngpus": "gpus",
        "mem": "memory",
        "mpiprocs": "ranks",
        "ompthreads": "threads",
    },
    "tasks": {"lprocs": "cpus", "gpus": "gpus", "memory": "memory"},
}


class Chunk(Record):
    """So many nodes that are alike, and what each of them has."""

    count: int = 1
    cpus: int = 1
    gpus: int = 0
    memory: int = 0
    ranks: int = 1  # its lines in the node file
    threads: int = 0


def size(text: str) -> int:
    """Bytes, or words with a last `w`. Prefixes count in 1024s."""
    try:
        return parse_size(text[:-1]) * _WORD if text[-1:] in ("w", "W") else parse_size(text)
    except BadInput:
        raise BadInput(f"{text!r} is not a size; write 500mb or 4gb") from None


def duration(text: str) -> float:
    """`[[[days:]hours:]minutes:]seconds`. Some sites take `1d12h`, or Slurm's `1-12:00:00`."""
    if re.fullmatch(r"([0-9]{1,12}[wdhms]){1,5}", text.lower()):
        amounts = re.findall(r"([0-9]+)(.)", text.lower())
        return parse_duration(sum(int(amount) * _SECONDS[unit] for amount, unit in amounts))
    text = re.sub(r"^([0-9]+)-(?=[0-9]+:[0-9]+:[0-9]+$)", r"\1:", text)
    if not re.fullmatch(r"([0-9]{1,12}:){0,3}[0-9]{1,12}(\.[0-9]{1,6})?", text):
        raise BadInput(f"{text!r} is not a time; write hours:minutes:seconds, or seconds")
    parts = zip(reversed(text.split(":")), (1, 60, 3600, 86400), strict=False)
    return parse_duration(sum(float(part) * unit for part, unit in parts))


class Resources(Options):
    def add_list(self, option: Option) -> None:
        for entry in split_list(option.value):
            key, _, value = entry.partition("=")
            name = key.strip().lower()
            resource = option.replace(name=name, value=value, written=f"-{option.name} {entry}")
            self.add(resource, instead_of=_LAYOUTS if name in _LAYOUTS else ())
            if name == "wd":  # a switch of NCI's, for starting in the submitter's folder
                continue
            if name not in _UNDERSTOOD:
                self.pass_over(resource, nearest(name[:80], _UNDERSTOOD))
            elif not value:
                raise BadInput(f"{resource.label}: it needs a value, with no space around the =")

    def chunks(self) -> list[Chunk]:
        """The job's nodes, or an empty list if it does not say how many processors it wants."""
        layout = next((name for name in _LAYOUTS if name in self), None)
        loose = next((name for name in _PROCESSORS if name in self), None)
        chunks = []
        if layout:
            chunks = self.by_name[layout].read(lambda text: list(self._chunks(layout, text)))
        if loose and not any(chunk.given("cpus") for chunk in chunks):
            cpus = self.by_name[loose].read(positive)
            chunks = chunks or [Chunk()]
            each, odd = divmod(cpus, sum(chunk.count for chunk in chunks))
            if odd:
                self.pass_over(loose, f"; say it for each node, within {layout}")
            else:
                chunks = [chunk.replace(cpus=each, ranks=each) for chunk in chunks]
        elif loose:
            self.pass_over(loose, f", as {layout} gives the processors")
        return chunks

    def _chunks(self, layout: str, text: str) -> Iterator[Chunk]:
        processors = 0
        for part in text.split("+"):
            chunk = self._chunk(layout, part)
            processors = bounded(
                processors + chunk.count * max(chunk.cpus, chunk.ranks, chunk.gpus)
            )
            yield chunk

    def _chunk(self, layout: str, text: str) -> Chunk:
        entries = text.split(":")
        fields: dict[str, int] = {}
        if not re.match(r"[A-Za-z]|[0-9.]+[A-Za-z-]", entries[0]):  # else it names a host
            fields["count"] = positive(entries.pop(0))
        unused = []
        for entry in entries:
            key, _, value = entry.partition("=")
            field = _CHUNK_KEYS[layout].get(key.lower())
            if field is None or value.lower() in ("all", "half"):
                unused.append(entry)
            elif field == "memory":
                fields[field] = size(value)
            else:
                fields[field] = positive(value) if key.lower() == "ppn" else parse_count(value)
        if any(unused):
            self.warn(layout, f"has parts that mean nothing here: {', '.join(unused)[:120]}")
        if layout != "select":
            fields["ranks"] = fields.get("cpus", 1)
        return Chunk(**fields)

    def fields(self, chunks: list[Chunk]) -> dict[str, Any]:
        """The fields of a JobSpec."""

        def total(field: str) -> int:
            return sum(chunk.count * getattr(chunk, field) for chunk in chunks)

        def memory(whole: str, each: str) -> int | None:
            whole_size, each_size = self.get(whole, size), self.get(each, size)
            return whole_size or (each_size and each_size * (total("cpus") or 1))

        physical, virtual = memory("mem", "pmem"), memory("vmem", "pvmem")
        loose_gpus = [
            self.get(name, lambda n: bounded(parse_count(n))) for name in ("ngpus", "gpus")
        ]
        in_chunks = total("gpus") if any(chunk.given("gpus") for chunk in chunks) else None
        gpus = next((count for count in (in_chunks, *loose_gpus) if count is not None), None)
        return said(
            cpus=float(total("cpus")) if chunks else None,
            nodes=sum(chunk.count for chunk in chunks) or None,
            tasks=total("ranks") or None,
            gpus=None if gpus is None else float(gpus),
            request_memory=total("memory") or physical or virtual or None,
            time=self.get("walltime", duration) or None,
            cpu_time=self.get("cput", duration) or None,
        )
