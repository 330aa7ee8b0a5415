"""What a queued job that is still running is doing: `obit stacks`, and `obit why`."""

import re
import sys
from pathlib import Path

import pytest

from harness import OBIT, obit, until

STUCK = """
import fcntl, signal
def load_shard():
    signal.alarm(60)
    open("up", "w")
    fcntl.flock(held := open("data.lock"), fcntl.LOCK_EX)
load_shard()
"""


@pytest.fixture
def stuck(queue):
    Path("fit.py").write_text(STUCK)
    id = queue.shell(f"exec 9>data.lock; flock 9; {sys.executable} fit.py 9>&-; :")
    until(Path("up").exists)
    return id


def test_why_names_the_lock_that_a_running_job_waits_for(queue, stuck):
    opening = queue.do("why", stuck).partition("\n\n")[0]
    assert re.search(r"is waiting for a lock on \S+data.lock, held by sh", opening)


@pytest.mark.skipif(not Path(OBIT).with_name("py-spy").exists(), reason="needs py-spy")
def test_stacks_shows_where_python_is_or_says_why_it_cannot(stuck):
    done = obit("stacks", stuck)
    assert "waiting for a lock" in done.stdout
    if done.returncode:
        assert re.search("the kernel does not let py-spy|py-spy: .*version", done.stderr)
    else:
        assert "load_shard (fit.py:6)" in done.stdout


def test_stacks_says_why_there_are_none(queue):
    id = queue.gated("gate")
    queue.started("gate")
    done = obit("stacks", id)
    assert (done.returncode, done.stderr) == (1, f"obit: no process of job {id} runs Python\n")
    queue.open("gate")
    queue.ending(id)
    assert "has ended, so it has no stacks" in queue.refusal("stacks", id)
    assert "takes one job" in queue.refusal("stacks")
