"""A worker keeps one attempt after another, and none of them leaves a mark on the next."""

import os
import subprocess
from pathlib import Path

from obit.model.arrays import parse_array

from harness import OBIT


def test_a_worker_has_the_same_descriptors_for_each_task(queue):
    queue.configure("cpus = 1\n")
    script = "echo $PPID $(ls /proc/self/fd); ls /proc/$PPID/fd | wc -l"
    spec = queue.spec("sh", "-c", script, array=parse_array("1-100"))
    queue.client.wait(ids=queue.client.submit([spec]))
    logs = [path.read_text().splitlines() for path in queue.home.glob("logs/1/*.log")]
    assert len(logs) == 100
    assert {tuple(own.split()[1:]) for own, _ in logs} == {("0", "1", "2", "3")}
    # A keeper opens a few more for a task that lasts, but a leak would add one for each.
    assert max(int(count) for _, count in logs) < 50


def test_a_first_attempt_empties_a_log_that_was_left_and_keeps_its_two_streams_in_order(queue):
    queue.client.pause()
    id = queue.shell("echo one; echo two >&2; echo three")
    log = Path(queue.client.home.log(id, None))
    os.makedirs(log.parent, exist_ok=True)
    log.write_text("of a queue that was deleted\n")
    queue.client.pause(False)
    assert queue.ending(id)["logs"][0]["offset"] == 0
    assert log.read_text() == "one\ntwo\nthree\n"


def test_each_job_of_one_worker_has_its_own_submitters_limits(queue):
    queue.configure("cpus = 1\n")
    queue.client.pause()
    script = 'for n in 200 300 200; do ulimit -Sn $n; "$0" submit -- sh -c "ulimit -Sn"; done'
    ids = subprocess.check_output(["sh", "-ec", script, OBIT], text=True).split()
    queue.client.pause(False)
    queue.client.wait(ids=ids)
    assert [queue.do("logs", id) for id in ids] == ["200\n", "300\n", "200\n"]
