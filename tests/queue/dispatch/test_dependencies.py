"""A job starts only while its dependencies are met, however they are cleaned, rerun or retried."""

from pathlib import Path

import pytest

from obit.model.spec import JobSpec

from harness import until

# Its first attempt succeeds at once. A later one runs until "first.go" exists, and exits with $1.
FIRST_AT_ONCE = "[ $OBIT_ATTEMPT != 1 ] || exit 0; "


@pytest.mark.parametrize("restart", [False, True])
def test_a_rerun_goes_by_how_a_cleaned_dependency_ended(queue, restart):
    array = queue.shell("exit $OBIT_ARRAY_INDEX", "--array", "0-1")
    good = queue.submit("true")
    expected = {
        good: "exited",
        f"{good}:failure": "dependency-failed",
        array: "dependency-failed",
        f"{array}:failure": "exited",
        f"{array}:any": "exited",
        f"{array}.0": "exited",
        f"{array}.1": "dependency-failed",
    }
    ids = [queue.submit("--hold", "--after", after, "true") for after in expected]
    queue.client.wait(ids=[array, good])
    queue.client.stop(all=True)
    queue.do("clean", array, good)
    if restart:
        queue.do("daemon", "stop")
    queue.client.rerun(JobSpec(), ids=ids)
    assert [queue.ending(id)["reason"] for id in ids] == list(expected.values())


def test_a_dependency_that_failed_when_it_was_rerun_is_remembered_so(queue):
    first = queue.shell("[ $OBIT_ATTEMPT = 1 ]")
    second = queue.shell("echo second >> runs", "--after", first)
    queue.do("wait", second)
    queue.do("rerun", first)
    queue.ending(first)
    queue.do("clean", "--state", "failed")
    queue.do("rerun", second)
    assert "job 1, which failed" in queue.ending(second)["reasons"][0]["message"]
    assert queue.runs() == ["second"]


@pytest.mark.parametrize(("code", "state"), [(0, "succeeded"), (1, "failed")])
def test_whatever_has_yet_to_start_waits_for_a_dependency_that_is_rerun(queue, code, state):
    queue.configure("cpus = 4\n[queues.idle]\n")
    first = queue.gated("first", before=FIRST_AT_ONCE, code=code)
    queue.do("pause", "--queue", "idle")
    held = queue.submit("--after", first, "--hold", "true")
    paused = queue.submit("--after", first, "--queue", "idle", "true")
    array = queue.submit("--after", first, "--hold", "--array", "1-2", "true")
    again = "[ $OBIT_ATTEMPT = 1 ] || exit 0; "
    retried = queue.gated("retried", "--after", first, "--retries", "1", before=again, code=1)
    requeued = queue.gated("requeued", "--after", first, before=again)
    queue.do("release", f"{array}.1")
    queue.do("wait", f"{array}.1")
    queue.started("retried")
    queue.started("requeued")

    queue.do("rerun", first, f"{array}.1")
    queue.do("release", held, array)
    queue.do("pause", "--resume")
    queue.open("retried")
    queue.reaches(retried, "queued")
    queue.do("daemon", "stop")
    waiting = [held, paused, array, retried]
    assert {row["waiting"] for row in queue.ls(*waiting)} == {f"waiting for job {first}"}
    queue.open("first")
    queue.client.wait(ids=waiting)
    assert queue.row(requeued)["state"] == "running"
    queue.do("stop", requeued, "--requeue", "--wait")
    assert set(queue.states(*waiting, requeued).values()) == {state}


def test_a_dependent_waits_through_retries_and_continuations(queue):
    script = "echo $OBIT_ATTEMPT >> runs; case $OBIT_ATTEMPT in 1) exit 1;; 2) sleep 60;; esac"
    first = queue.shell(script, "--retries", "1", "--continues", "1", "--time", "2", "--hold")
    on_failure = queue.shell("echo wrong >> runs", "--after", f"{first}:failure")
    on_success = queue.shell("echo after >> runs", "--after", first)
    queue.do("release", first)
    queue.client.wait(ids=[on_failure, on_success])
    assert queue.runs() == ["1", "2", "3", "after"]


def test_on_end_runs_for_every_task_of_a_job_that_is_cleaned_before_its_turn(queue):
    gate = "for n in $(seq 1200); do [ -e go ] && break; sleep 0.05; done"
    hook = f"{gate}; echo $OBIT_JOB_ID:$OBIT_STATE >> hooks"
    id = queue.submit("--array", "1-10", "--on-end", hook, "true")
    queue.do("wait", id)
    queue.do("clean")
    queue.do("daemon", "stop")
    assert queue.ls() == [] and "no job" in queue.refusal("why", id)
    Path("go").touch()
    until(lambda: Path("hooks").exists() and len(Path("hooks").read_text().split()) == 10)
    assert set(Path("hooks").read_text().split()) == {f"1.{n}:succeeded" for n in range(1, 11)}
    until(lambda: 'obit_jobs{state="succeeded"} 0' in queue.do("metrics"))
