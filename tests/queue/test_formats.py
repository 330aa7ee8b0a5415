"""Queues that released versions stored. Every later version must open them; never edit one."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "format-1"


@pytest.mark.destructive
def test_a_queue_of_the_first_format_opens_and_carries_on(queue):
    shutil.copytree(STORED / "journals", queue.home / "journals")
    with closing(sqlite3.connect(queue.home / "queue.db")) as database:
        database.executescript((STORED / "queue.sql").read_text())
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
