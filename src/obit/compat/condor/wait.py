"""condor_wait"""

import math
import os
import time
from collections.abc import Iterator
from typing import Any

from obit.compat.condor.notices import Notices
from obit.compat.condor.words import is_id, parse
from obit.formats.htcondor.library import packages
from obit.model.errors import BadInput, ObitError
from obit.model.units import parse_count, parse_duration

_POLL = 0.05
_SUBMITTED = 0
_ENDED = {5: "completed", 9: "aborted"}
_WORDS = {_SUBMITTED: "submitted", 1: "executing", **_ENDED}


def condor_wait(words: list[str]) -> int:
    """condor_wait [-wait SECONDS] [-num JOBS] [-status] [-echo] LOG [CLUSTER[.PROC]]

    Waits until the jobs in an event log have completed or been removed. Exits 1 if time runs out.
    """
    arguments = list(parse("wait= num= status echo debug", words))
    given = {name: values[:1] for name, values in arguments}
    path, *which = [values[0] for name, values in arguments if not name] or [""]
    if not path or len(which) > 1 or not all(map(is_id, which)):
        raise BadInput("give an event log, and at most one job's id")
    patience = parse_duration(given["wait"][0]) if "wait" in given else math.inf
    enough = parse_count(given["num"][0]) if "num" in given else math.inf
    deadline = time.monotonic() + patience
    Notices().process_all()
    if not os.path.isfile(path):
        raise BadInput(f"Couldn't open {path}: there is no such file")
    waiting: set[str] = set()
    ended = 0
    for events in _events(path):
        for event in events:
            id, kind = f"{event.cluster}.{event.proc}", int(event.type)
            if which and which[0] not in (id, str(event.cluster)):
                continue
            if "echo" in given:
                print(f"{event}...", flush=True)
            if "status" in given and kind in _WORDS:
                print(f"{id}.0 {_WORDS[kind]}", flush=True)
            ended += kind in _ENDED
            waiting.difference_update([id] * (kind in _ENDED))
            waiting.update([id] * (kind == _SUBMITTED))
        if not waiting and not ended:
            raise BadInput(f"This log file does not mention any such job: {path}")
        if not waiting or ended >= enough:
            print("All jobs done.")
            return 0
        if time.monotonic() >= deadline:
            break
    print("Time expired.")
    return 1


def _events(path: str) -> Iterator[list[Any]]:
    """Those that are new at each look. The reader's own wait would be deaf to Ctrl-C."""
    htcondor = packages()[0]
    try:
        log = htcondor.JobEventLog(path)
        while True:
            yield list(log.events(stop_after=0))
            time.sleep(_POLL)
    except (htcondor.HTCondorException, OSError) as error:
        raise ObitError(f"{path} cannot be read as an event log: {error}") from None
