"""What released versions stored. Every later version must open it; never edit it.

`record-release` made `release-0.1`, whose `shown` has what that release printed of its own queue.
"""

import importlib.util
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness import obit, read_json, until

STORED, RELEASE = Path(__file__).parent / "format-1", Path(__file__).parent / "release-0.1"


def restore(queue, folder):
    shutil.copytree(folder, queue.home, dirs_exist_ok=True)
    with closing(sqlite3.connect(queue.home / "queue.db")) as database:
        database.executescript((folder / "queue.sql").read_text())


def assert_holds(now, then, place=""):
    """Keys may have been added since."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(then, list):
        for at, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}[{at}]")
    else:
        assert now == then, place


@pytest.mark.destructive
def test_a_queue_of_the_first_format_opens_and_carries_on(queue):
    restore(queue, STORED)
    assert [(row["id"], row["name"], row["state"], row["reason"]) for row in queue.ls()] == [
        ("1", "good", "succeeded", "exited"),
        ("2", "retried", "failed", "exited"),
        ("3", "late", "stopped", "wall-time-limit"),
        ("4.1", "held", "held", None),
        ("4.2", "held", "held", None),
        ("5", "dependent", "queued", None),
        ("6", "cancelled", "stopped", "stop-requested"),
        ("7", "running", "lost", "node-failed"),
    ]
    retried = queue.why("2")
    assert [report["exit"]["code"] for report in (*retried["earlier_attempts"], retried)] == [3, 3]
    assert "time limit" in queue.do("why", "3")
    assert queue.why("7")["host"] == "node1"
    queue.do("release", "4")
    queue.do("wait", "5")
    assert queue.do("logs", "4.2") == "caf\udce9 two\n"
    assert queue.ending(queue.submit("--queue", "slow", "true"))["grace"] == 7
    assert queue.ls()[-1]["id"] == "8"


@pytest.mark.destructive
@pytest.mark.parametrize("repaired", [False, True])
def test_the_first_releases_queue_is_shown_as_that_release_showed_it(queue, repaired):
    restore(queue, RELEASE)
    assert obit("doctor").returncode == 0
    if repaired:
        with open(queue.home / "queue.db", "r+b") as file:
            file.write(b"garbage")
        assert "15 jobs saved whole" in queue.do("doctor", "--repair")
    *rows, unrecorded, interrupted = queue.ls()
    assert_holds(rows, read_json(RELEASE / "shown/rows.json"))
    for path in RELEASE.glob("shown/[0-9]*.json"):
        assert_holds(queue.why(path.stem), read_json(path))
    assert (unrecorded["state"], unrecorded["exit"]["code"]) == ("failed", 5)
    assert (interrupted["state"], interrupted["reason"]) == ("lost", "node-failed")
    assert json.loads(queue.do("stats", "--json"))["attempts"] == 14


@pytest.mark.destructive
def test_the_first_releases_jobs_carry_on(queue):
    restore(queue, RELEASE)
    ids = ["8", "11", "12", "14", *["13"] * bool(importlib.util.find_spec("htcondor2"))]
    queue.do("release", *ids)
    queue.do("pause", "--resume")
    queue.do("rerun", "2")  # the job that it followed was cleaned
    queue.do("wait", "2", "9", "10", *ids)
    assert queue.do("logs", "8") == "==> 8.1 <==\ncaf\udce9\n==> 8.2 <==\ntwo words\n"
    assert queue.do("logs", "2") == "ran\nran\n"
    assert [row["grace"] for row in queue.ls("8")] == [30, 5] and queue.row("14")["attempt"] == 2
    log = queue.home / "daemon.log"
    until(lambda: "hook of 9" in log.read_text() and "hook of 15" in log.read_text())
    assert queue.submit("true") == "17"


@pytest.mark.parametrize("path", sorted(RELEASE.glob("reports/*")), ids=lambda path: path.stem)
def test_the_first_releases_reports_are_read(path):
    stored = read_json(path)
    assert_holds(json.loads(obit("why", path, "--json").stdout), stored)
    for form in ((), ("--html",)):
        assert stored["reason"] in obit("why", path, *form).stdout
