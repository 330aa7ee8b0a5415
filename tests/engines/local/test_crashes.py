"""SIGKILL the daemon at random moments under a mixed load.

The long form is this file with `CRASHES=200`, and CRASH_SEED gives it another
load. Every attempt writes its id and number to a file, which is checked against the reports.
"""

import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from obit.linux import procfs
from obit.model.arrays import Array, Dependency

CRASHES = int(os.environ.get("CRASHES", 12))
SEED = int(os.environ.get("CRASH_SEED", 1))
NOTE = "echo $OBIT_JOB_ID/$OBIT_ATTEMPT >> runs; "
STUBBORN = "trap '' TERM; sleep 30"

# A script, its settings, and its last attempt's state, reason and status.
KINDS = {
    "quick": ("true", {}, ("succeeded", "exited", 0)),
    "slow": ("sleep 0.3; exit 3", {}, ("failed", "exited", 3)),
    "crash": ("kill -USR1 $$", {}, ("failed", "signalled", 138)),
    "array": ("true", {"array": Array(indices=tuple(range(40)))}, ("succeeded", "exited", 0)),
    "stray": ("setsid sleep 30 & true", {}, ("succeeded", "exited", 0)),
    "retry": ("exit $((OBIT_ATTEMPT < 3))", {"retries": 2}, ("succeeded", "exited", 0)),
    "spare": ("sleep 0.2", {"preemptible": True}, ("succeeded", "exited", 0)),
    "large": ("sleep 0.05", {"cpus": 2.0}, ("succeeded", "exited", 0)),
    "limit": (STUBBORN, {"time": 0.3, "grace": 0.1}, ("stopped", "wall-time-limit", None)),
    "stop": (STUBBORN, {"grace": 0.2}, ("stopped", "stop-requested", None)),
    "after": ("true", {}, ("succeeded", "exited", 0)),
}


def load(queue, over):
    chance, client, kinds = random.Random(SEED), queue.client, {}
    environ = {"PATH": os.environ["PATH"], "CRASH_TEST": str(queue.home)}
    for kind in iter(lambda: chance.choice(list(KINDS) if kinds else ["quick"]), None):
        if over.is_set():
            return kinds
        script, settings, _ = KINDS[kind]
        spec = queue.spec("sh", "-c", NOTE + script, **{"cpus": 0.5, **settings})
        if kind == "after":
            spec = spec.replace(after=(Dependency(id=max(kinds, key=int), on="any"),))
        (id,) = client.submit([spec], environ=environ)
        assert id not in kinds
        kinds[id] = kind
        time.sleep(chance.uniform(0, 0.06))
        if kind == "stop":
            client.stop(ids=[id])
        if len(kinds) % 8 == 0:
            client.wait(ids=[id])
    return kinds


@pytest.mark.timeout(60 + CRASHES)
def test_no_job_is_lost_doubled_or_given_a_wrong_status(queue):
    chance, over = random.Random(SEED), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        loader = pool.submit(load, queue, over)
        try:
            crashes = 0
            while crashes < CRASHES and not loader.done():
                # Most die at work, and the rest as they start or recover.
                if chance.random() < 0.75:
                    queue.daemon()
                time.sleep(chance.uniform(0, 0.25))
                daemons = queue.daemons()
                queue.kill(*daemons)
                crashes += bool(daemons)
        finally:
            over.set()
    kinds = loader.result()
    queue.client.wait(all=True)

    runs = Counter(Path("runs").read_text().split())
    assert [attempt for attempt, count in runs.items() if count > 1] == []
    rows = queue.ls()
    assert {str(row["job"]) for row in rows} == set(kinds)
    for row in rows:
        kind, report = kinds[str(row["job"])], queue.client.report(row["id"])
        state, reason, status = KINDS[kind][2]
        assert (report.state, report.reason) == (state, reason), (kind, report)
        if status is not None:
            assert (report.exit.status, runs[f"{report.id}/{report.attempt}"]) == (status, 1)
        earlier = [attempt.reason for attempt in report.earlier_attempts]
        expected = {"retry": ["exited"] * 2, "spare": ["preempted"] * len(earlier)}
        assert earlier == expected.get(kind, []) and report.attempt == len(earlier) + 1
        for attempt in range(1, report.attempt + 1):
            runs.pop(f"{report.id}/{attempt}", None)
    assert not runs, "these ran, but have no report"
    assert procfs.marked("CRASH_TEST", str(queue.home)) == []


@pytest.mark.destructive
def test_no_very_short_task_is_doubled_whichever_processes_are_killed(queue):
    chance = random.Random(SEED)
    id = queue.shell(NOTE, "--array", f"1-{60 * CRASHES}", "--grace", "1")
    killed = 0
    for _ in range(CRASHES):
        queue.daemon()
        time.sleep(chance.uniform(0, 0.15))
        victims = [part.pid for part in queue.parts() if chance.random() < 0.4]
        queue.kill(*victims)
        killed += len(victims)
    queue.client.wait(ids=[id])
    runs, rows = Counter(queue.runs()), queue.ls()
    # Until its exec, a job's first process looks like its keeper, and may be among the victims.
    lost = [r["id"] for r in rows if r["reason"] == "supervisor-lost" or r["exit"]["signal"]]
    assert max(runs.values()) == 1 and len(lost) <= killed
    for row in rows:
        assert row["id"] in lost or (row["state"], runs[row["id"] + "/1"]) == ("succeeded", 1), row
