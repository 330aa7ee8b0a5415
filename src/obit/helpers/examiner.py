"""The examiner: answers a keeper's questions about what went wrong in its job.

It reads what the keeper's loop should not wait for, and ends when descriptor 3 is closed.
"""

import os
import socket
import time
from collections.abc import Iterator, Sequence

from obit.cause import find_cause
from obit.cause.programs import SHELLS, base_name
from obit.keeper.examiner.protocol import Answer, Question, Survey
from obit.linux import procfs, waits
from obit.linux.libc import name_process
from obit.model.process import Table
from obit.model.waits import Wait
from obit.wire.codec import line
from obit.wire.sockets import Connection

_SCRIPT_READ = 32 << 10


def answer(question: Question) -> Answer:
    found = tuple(_waits(question.survey)) if question.survey else ()
    scripts = (_script(command, question.folder or "") for command in question.commands)
    script = "\n".join(dict.fromkeys(filter(None, scripts)))
    evidence = question.evidence.replace(script=script, waits=found or question.evidence.waits)
    return Answer(cause=find_cause(evidence), waits=found)


def _waits(survey: Survey) -> Iterator[Wait]:
    places = {pid: (step, rank) for pid, step, rank in survey.places}

    def table() -> Table:
        return {process.pid: process for process in procfs.walk(lambda: sorted(places))}

    earlier = waits.activity(table())
    time.sleep(survey.seconds)
    for wait in waits.read_waits(table(), earlier):
        step, rank = places.setdefault(wait.pid, places.get(wait.ppid, (None, None)))
        yield wait.replace(step=step, rank=rank)


def _script(command: Sequence[str], folder: str) -> str:
    """The text of the shell script that a command runs, if it runs one."""
    if base_name(command[0]) not in SHELLS:
        text = _text(os.path.join(folder, command[0]))
        return text if text.startswith("#!") and "sh" in text.partition("\n")[0] else ""
    texts = (_text(os.path.join(folder, word)) for word in command[1:4])
    return next(filter(None, texts), "\n".join(command[1:])[:_SCRIPT_READ])


def _text(path: str) -> str:
    try:
        data = procfs.contents(path, limit=_SCRIPT_READ) if os.path.isfile(path) else b""
    except OSError:  # its disk is failing
        return ""
    return data[:_SCRIPT_READ].decode(errors="replace")


def main() -> None:
    name_process("obit-examiner")
    keeper = Connection(socket.socket(fileno=3))
    while (data := keeper.receive()) is not None:
        keeper.send(line(answer(Question.from_data(data))))
    os._exit(0)
