"""condor_submit"""

import os
import re
from collections.abc import Iterator, Sequence

from obit.compat.condor.notices import Notices
from obit.compat.condor.proc import IDLE, Proc
from obit.compat.condor.words import ELSEWHERE, parse
from obit.compat.jobs import Jobs
from obit.formats import Source, htcondor, read_source
from obit.formats.htcondor.services import transfers_files
from obit.model.errors import BadInput
from obit.model.spec import JobSpec
from obit.model.text import printable
from obit.model.units import parse_integer

_EMPTY = Source(name="command line", text="", run_commands=True)
_GRAMMAR = (
    "append= batch-name= file= queue* terse verbose maxjobs= remote= spool unused single-cluster"
    f" allow-crlf-script interactive {ELSEWHERE} disable dry-run= factory"
)


def condor_submit(words: list[str]) -> int:
    """condor_submit [-terse] [-verbose] [-append COMMAND]... [-batch-name NAME] [-maxjobs N]
                  [-dry-run FILE] [NAME=VALUE]... [FILE] [-queue ARGUMENTS]

    Queues the jobs of a submit file, by default from standard input, as one cluster.
    """
    given: dict[str, str] = {}
    before, append = list[str](), list[str]()
    for name, values in parse(_GRAMMAR, words):
        text = " ".join(values)
        if name == "append" and (statement := re.fullmatch(r"(?is)\s*queue\b(?!\s*=)(.*)", text)):
            given["queue"] = statement[1]
        elif name == "append":
            append.append(text)
        elif not name and re.match(r"[\w+.]+\s*=", text):
            before.append(text)
        else:
            given[name or "file"] = text
    if "interactive" in given:
        raise BadInput("there are no interactive jobs here; use obit run -- bash")
    append += [f"batch_name = {given['batch-name']}"] if "batch-name" in given else []
    path = given.get("file", os.devnull if "queue" in given else "-")
    source = _EMPTY if path == os.devnull else read_source(path).replace(run_commands=True)
    job_file = htcondor.read(source, before=before, append=append, queue=given.get("queue"))
    specs = job_file.jobs
    if 0 < parse_integer(given.get("maxjobs", 0)) < len(specs):
        raise BadInput(f"{len(specs)} jobs are more than -maxjobs allows")
    if "disable" not in given:
        _check_files(specs)
    if "dry-run" in given:
        path = given["dry-run"]
        with open(1 if path == "-" else path, "w", closefd=path != "-") as file:
            print(*_ads(specs, "1"), sep="\n", file=file)
        print(f"{len(specs)} job(s) dry-run to cluster 1.")
        return 0
    cluster = Jobs().submit(job_file, together=True)
    Notices().process_all()
    if "terse" in given:
        print(f"{cluster}.0 - {cluster}.{len(specs) - 1}")
    elif "verbose" in given:
        print(*_ads(specs, cluster), sep="\n")
    else:
        print(f"Submitting job(s){'.' * len(specs)}")
        print(f"{len(specs)} job(s) submitted to cluster {cluster}.")
    return 0


def _check_files(specs: Sequence[JobSpec]) -> None:
    """A name that holds the cluster's number cannot be looked for yet."""
    for spec in specs:
        proc = Proc(spec, "0", os.getcwd())
        needed = {spec.foreign["executable"]: "Executable file", spec.stdin: "Input file"}
        if transfers_files(proc.transfer) and "array_id" not in str(spec.foreign["transfer"]):
            needed |= dict.fromkeys(proc.listed("transfer_input_files"), "Input file")
        for name, what in needed.items():
            path = os.path.join(proc.folder, proc.filled(name))
            unknown = "://" in name or "array_id" in name + (spec.folder or "")
            if not unknown and not os.path.exists(path):
                raise BadInput(f"{what} {path} does not exist")


def _ads(specs: Sequence[JobSpec], cluster: str) -> Iterator[str]:
    for number, spec in enumerate(specs):
        yield f"\n** Proc {cluster}.{number}:"
        ad = Proc(spec, f"{cluster}.{number}", os.getcwd()).ad({"JobStatus": IDLE})
        yield from (printable(f"{name} = {text}") for name, text in sorted(ad.items()))
