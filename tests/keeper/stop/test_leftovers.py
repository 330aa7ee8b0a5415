"""What happens to the processes that outlive the leader."""

from pathlib import Path

import pytest

from stage import Running, kinds, pid_of, saved, signals

WHEN_READY = "until grep -qs ready events; do sleep 0.01; done"


def test_a_leftover_is_stopped_and_said_but_changes_nothing():
    job = Running(f"$A saver --saves --daemon; {WHEN_READY}")
    report = job.finish()
    assert (job.status, report["state"], kinds(report)) == (0, "succeeded", ["exited"])
    assert [(left["pid"], left["signal"]) for left in report["leftovers"]] == [
        (pid_of("saver"), "SIGTERM")
    ]
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)
    assert f"(pid {pid_of('saver')}) running; sent SIGTERM" in job.said


def test_a_stubborn_leftover_is_killed_and_the_time_limit_is_not_blamed():
    job = Running(f"$A slow --stubborn & {WHEN_READY}; exit 3", "--grace", 4, "--time", 3.5)
    report = job.finish()
    assert (job.status, kinds(report), report["leftovers"][0]["signal"]) == (
        3,
        ["exited"],
        "SIGKILL",
    )


@pytest.mark.parametrize(
    "script",
    [
        "seq 3 > >(while read line; do sleep 0.2; echo $line; done > out)",
        "seq 3 > >(sleep 0.5; cat > out)",
        'seq 3 > >(text=$(cat); sleep 0.5; echo "$text" | sort > out)',
        "exec > >(perl -e '@all = <>; sleep 1; print @all' | tee out > /dev/null); seq 3",
        "mkfifo fifo; (sleep 0.5; cat) < fifo > out & seq 3 > fifo",
    ],
)
@pytest.mark.parametrize("scope", ["cascade", "tree"])
def test_output_is_complete_when_obit_returns(script, scope):
    job = Running(script, "--scope", scope)
    assert job.finish()["state"] == "succeeded"
    assert (Path("out").read_text(), job.said) == ("1\n2\n3\n", "")


def test_the_writer_of_a_leftover_pipeline_is_stopped_and_its_reader_finishes():
    job = Running(f"$A saver --saves | gzip > out.gz & {WHEN_READY}")
    sent = {left["command"]: left["signal"] for left in job.finish()["leftovers"]}
    assert (sent["gzip"], saved("saver")) == (None, 1)


def test_leftovers_can_be_waited_for():
    job = Running("(sleep 0.5; touch done) &", "--leftovers", "wait")
    report = job.finish()
    assert Path("done").exists()
    assert {left["signal"] for left in report["leftovers"]} == {None}
    assert (job.status, job.said) == (0, "")


def test_limits_still_hold_while_leftovers_are_waited_for():
    job = Running("sleep 50 &", "--leftovers", "wait", "--time", 0.5)
    assert (job.finish()["reason"], job.status) == ("wall-time-limit", 124)


def test_leftovers_can_fail_the_job():
    job = Running("sleep 50 &", "--leftovers", "fail")
    report = job.finish()
    assert (job.status, report["state"], kinds(report)) == (1, "failed", ["leftovers", "exited"])
