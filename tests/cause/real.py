"""Runs real scripts, and gathers the evidence that a keeper would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from obit.cause import find_cause
from obit.model.cause import LONGEST_MESSAGE, MOST_EVIDENCE
from obit.model.evidence import Evidence, ProcessEnd
from obit.model.excerpt import BYTES, HEAD, TAIL, Excerpt
from obit.model.reasons import Kind
from obit.model.report import Reason

from harness import read_json

TRACER = str(Path(__file__).with_name("tracer.py"))
# `c NAME BODY [OPTION...]` builds a program, and `py NAME CODE` writes one.
PRELUDE = r"""
c() { printf 'int main(int argc, char **argv) { %s; }' "$2" |
      cc -w -xc - -o "$1" -include{assert,signal,stdio,stdlib,string,unistd}.h "${@:3}"; }
py() { printf '%s\n' "${@:2}" >"$1.py"; }
"""


def environment():
    """The tests' own Python is python3, and output is buffered as it is for users."""
    kept = {k: v for k, v in os.environ.items() if k not in ("PYTHONUNBUFFERED", "MAKEFLAGS")}
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return kept | {"PATH": path, "LC_ALL": "C.UTF-8"}


def reason(kind, at=None, message=""):
    return Reason(kind=kind, source=kind.source, at=at, message=message)


def output_of(path, **owner):
    data = Path(path).read_bytes().decode(BYTES)
    return Excerpt(tail=data[-TAIL:], head=data[:-TAIL][:HEAD], **owner)


def prepare(setup):
    subprocess.run(["bash", "-ec", PRELUDE + setup], check=True, env=environment())


def run(script, shell="bash"):
    """The evidence, with the end of every process."""
    Path("job.sh").write_text(script + "\n")
    with open("job.log", "ab") as log:
        command = [sys.executable, "-S", TRACER, "ends.json", *shell.split(), "job.sh"]
        subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment(), check=True
        )
    ends = tuple(map(ProcessEnd.from_data, read_json("ends.json")))
    leader = ends[-1]
    return Evidence(
        exit=leader.exit,
        reasons=(reason(Kind.SIGNALLED if leader.exit.signal else Kind.EXITED, leader.at),),
        ends=ends,
        outputs=(output_of("job.log"),),
        script=script,
    )


def unwatched(evidence):
    """As on an old kernel, or when every process is over in a moment."""
    return evidence.replace(ends=[end for end in evidence.ends if end.leader])


def judged(evidence):
    """The cause, after a check of what is promised of every one."""
    if cause := find_cause(evidence):
        assert cause.message.strip() and len(cause.evidence) <= MOST_EVIDENCE
        for line in (cause.message, *cause.evidence, cause.command or "", cause.fix or ""):
            assert line.isprintable() and len(line) <= LONGEST_MESSAGE
    return cause


def check(evidence, expected):
    """`expected` is None, or a kind, a space, and a pattern for the message."""
    cause = judged(evidence)
    found = cause and f"{cause.kind} {cause.message}"
    log = "".join(output.tail[-3000:] for output in evidence.outputs)
    is_right = found is None if expected is None else found and re.match(expected, found)
    assert is_right, f"{found!r} is not {expected!r}, with {len(evidence.ends)} ends\n{log}"
    return cause


def case(name, setup, script, expected, needs=""):
    missing = [program for program in needs.split() if not shutil.which(program)]
    marks = pytest.mark.skipif(bool(missing), reason=f"needs {missing}")
    return pytest.param(setup, script, expected, id=name, marks=marks)
