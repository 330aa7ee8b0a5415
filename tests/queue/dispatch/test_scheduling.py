"""Who runs when, with real jobs."""

import os
import sys
import time
from pathlib import Path

import pytest

from obit.model.arrays import Dependency

from harness import obit, until


def test_a_slot_is_held_until_the_tree_is_empty_and_a_stop_delays_nothing_else(queue):
    first = queue.gated("first", "--cpus", "1.5", "--grace", "1m", stubborn=True)
    leader, _ = queue.started("first")
    queue.do("stop", first)
    queue.do("stop", first)
    queue.do("wait", queue.submit("--cpus", "0.5", "true"))
    second = queue.shell(f"[ ! -e /proc/{leader} ]")
    assert [row["state"] for row in queue.ls(first, second)] == ["stopping", "queued"]
    assert "waiting for CPUs" in queue.do("ls")
    until(Path("first.terms").exists)
    queue.do("stop", first, "--grace", "0", "--wait")
    assert (queue.row(first)["state"], queue.row(first)["escalated"]) == ("stopped", True)
    queue.do("wait", second)
    assert Path("first.terms").read_text() == "TERM\n"


def test_priority_orders_the_queue_and_can_be_updated(queue):
    queue.do("pause")
    for name, priority in (("low", -1), ("plain", 0), ("high", 5), ("raised", 0)):
        id = queue.shell(f"echo {name} >> runs", "--cpus", "2", "--priority", priority)
    queue.do("update", id, "--priority", "9")
    queue.do("pause", "--resume")
    queue.do("wait", "--all")
    assert queue.runs() == ["raised", "high", "plain", "low"]


def test_backfill_passes_a_large_job_only_if_it_cannot_delay_it(queue):
    queue.gated("first", "--time", "1h")
    large = queue.shell("echo large >> runs", "--cpus", "2")
    endless = queue.shell("echo endless >> runs")
    queue.do("wait", queue.shell("echo brief >> runs", "--time", "1m"))
    assert queue.row(endless)["waiting"] == f"room is kept for job {large}"
    queue.open("first")
    queue.do("wait", "--all")
    assert queue.runs()[2:] == ["large", "endless"]


def test_memory_is_reserved_by_the_limit_unless_less_is_requested(queue):
    queue.gated("first", "--memory", "800M", "--cpus", "0.1")
    queue.do("wait", queue.submit("--memory", "800M", "--request-memory", "100M", "true"))
    assert queue.row(queue.submit("--memory", "800M", "true"))["waiting"] == "waiting for memory"


def test_an_array_runs_no_more_at_once_than_it_may(queue):
    queue.do("wait", queue.shell("mkdir busy && sleep 0.02 && rmdir busy", "--array", "1-6%1"))


def test_dependencies_follow_success_failure_or_any_end(queue):
    first = queue.gated("first", code=1)
    success, failure, either = (
        queue.submit("--after", first + on, "true") for on in ("", ":failure", ":any")
    )
    chained = queue.submit("--after", f"{success},{either}", "--array", "1-2", "true")
    assert queue.row(success)["waiting"] == f"waiting for job {first}"
    queue.kill(queue.daemon())
    queue.open("first")
    queue.do("wait", failure, either)
    late = queue.submit("--after", first, "true")
    for id in (success, chained, late):
        report = queue.ending(id)
        assert (report["state"], report["reason"]) == ("failed", "dependency-failed")
    assert obit("wait", late).returncode == 1


def test_a_rerun_asks_the_dependencies_again(queue):
    first = queue.shell("sleep 0.1; echo first >> runs; [ $OBIT_ATTEMPT = 2 ]")
    second = queue.shell("echo second >> runs", "--after", first)
    queue.ending(second)
    queue.do("rerun", "--all", "--failed")
    queue.do("wait", first, second)
    assert queue.runs() == ["first", "first", "second"]


def test_a_pipeline_that_was_stopped_keeps_its_order_when_it_is_rerun(queue):
    first = queue.gated("first")
    second = queue.shell("echo second >> runs", "--after", first)
    queue.started("first")
    queue.do("stop", "--all", "--wait")
    queue.do("rerun", "--all")
    assert queue.row(second)["waiting"] == f"waiting for job {first}"
    queue.open("first")
    queue.do("wait", first, second)
    assert queue.runs() == ["first", "first", "second"]


def test_a_long_chain_fails_to_its_end(queue):
    last = queue.submit("--hold", "true")
    for _ in range(1100):
        (last,) = queue.client.submit([queue.spec("true", after=(Dependency(id=last),))])
    queue.do("stop", "1")
    assert queue.row(last)["reason"] == "dependency-failed"


def test_a_jobs_grace_overrides_its_queues_which_overrides_the_servers(queue):
    queue.configure(
        '\ufeff[defaults]\r\ngrace = 2\r\n[queues.long.defaults]\r\nGrace = "6s"\r\n'
        '[queues.long.max]\r\ngrace = "1m"\r\ntime = "1h"\r\n'
    )
    long = ("--queue", "long")
    ids = [queue.submit(*options, "true") for options in ((), long, (*long, "--grace", "9"))]
    assert [queue.ending(id)["grace"] for id in ids] == [2, 6, 9]
    assert queue.why(ids[1])["limits"]["time"] == 3600
    assert "maximum of 1 min" in queue.refusal("submit", *long, "--grace", "2m", "true")
    held = queue.submit(*long, "--hold", "true")
    assert "maximum" in queue.refusal("stop", held, "--grace", "2m")
    assert "maximum" in queue.refusal("update", held, "--time", "+1s")
    queue.client.set_default("grace", 7, queue="long")
    queue.kill(queue.daemon())
    assert queue.ending(queue.submit(*long, "true"))["grace"] == 7


def test_a_queues_slots_and_its_pause_bind_it_alone(queue):
    queue.configure("cpus = 4\n[queues.one]\nslots = 1\n[queues.idle]\n")
    queue.do("pause", "--queue", "idle")
    queue.gated("first", "--queue", "one")
    waiting = [queue.submit("--queue", name, "true") for name in ("one", "idle")]
    queue.do("wait", queue.submit("true"))
    assert [row["waiting"] for row in queue.ls(*waiting)] == [
        "its queue is running as many as it may",
        "its queue is paused",
    ]
    queue.configure("cpus = 4\n")
    assert [row["id"] for row in queue.ls("--queue", "idle")] == waiting[1:]


def test_a_preemptible_job_gives_way_with_its_grace_and_runs_again(queue):
    save = "trap 'sleep 0.2; echo saved >> runs; exit 0' TERM; "
    spare = queue.gated("spare", "--preemptible", "--cpus", "2", before=save)
    queue.started("spare")
    queue.do("wait", queue.shell("echo urgent >> runs"))
    queue.open("spare")
    report = queue.ending(spare)
    assert queue.runs() == ["spare", "saved", "urgent", "spare"]
    assert (report["state"], report["attempt"]) == ("succeeded", 2)
    assert [(r["state"], r["reason"]) for r in report["earlier_attempts"]] == [
        ("stopped", "preempted")
    ]


def test_a_preemptible_job_gives_way_when_memory_runs_short(queue):
    spare, firm = queue.gated("spare", "--preemptible"), queue.gated("firm")
    queue.started("spare")
    queue.configure('cpus = 2\nmin_free_memory = "1P"\n')
    until(lambda: queue.row(spare)["waiting"] == "the machine is short of memory")
    assert queue.why(spare)["earlier_attempts"][0]["reason"] == "preempted"
    assert queue.row(firm)["state"] == "running"


def test_a_stop_during_a_preemption_is_final(queue):
    spare = queue.gated("spare", "--preemptible", "--cpus", "2", stubborn=True)
    queue.started("spare")
    queue.submit("true")
    queue.reaches(spare, "stopping")
    queue.do("stop", spare, "--grace", "0")
    report = queue.ending(spare)
    assert (report["state"], report["attempt"]) == ("stopped", 1)


def test_a_running_job_can_be_held_or_requeued(queue):
    id = queue.gated("job")
    queue.started("job")
    assert "--stop" in queue.refusal("hold", id)
    queue.do("hold", id, "--stop")
    queue.reaches(id, "held")
    queue.do("release", id)
    until(lambda: len(queue.runs()) == 2)
    queue.do("stop", id, "--requeue")
    until(lambda: len(queue.runs()) == 3)
    queue.open("job")
    assert [r["state"] for r in queue.ending(id)["earlier_attempts"]] == ["stopped", "stopped"]


def test_retries_go_by_reason_and_wait_their_delay(queue):
    began = time.monotonic()
    retry = ("--retries", "2", "--retry-on", "exit:3", "--retry-delay", "0.2")
    retried, other = queue.shell("exit 3", *retry), queue.shell("exit 4", *retry)
    assert [queue.ending(id)["attempt"] for id in (retried, other)] == [3, 1]
    assert time.monotonic() - began >= 0.6


def test_a_retry_doubles_the_memory_but_not_beyond_the_machine(queue):
    queue.configure('memory = "150M"\n')
    hog = "import os, time; x = b'x' * 10**8; time.sleep(20 * (os.getenv('OBIT_ATTEMPT') < '3'))"
    retry = ("--retries", "3", "--retry-on", "memory-limit", "--retry-raise", "2")
    report = queue.ending(queue.submit("--memory", "40M", *retry, sys.executable, "-c", hog))
    attempts = [*report["earlier_attempts"], report]
    assert [(a["reason"], a["limits"]["memory"] >> 20) for a in attempts] == [
        ("memory-limit", 40),
        ("memory-limit", 80),
        ("exited", 150),
    ]


@pytest.fixture
def three_gpus(queue, monkeypatch):
    """A stand-in for nvidia-smi, which shows the processes that the returned file lists."""
    users, program = Path("gpu-users").absolute(), Path("bin/nvidia-smi").absolute()
    users.write_text("")
    program.parent.mkdir()
    program.write_text(
        "#!/bin/sh\ncase $1 in\n--query-gpu=*) printf '0, GPU-a\\n1, GPU-b\\n2, GPU-c\\n';;\n"
        f"*) cat {users};;\nesac\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    queue.configure("cpus = 8\n")
    return users


def test_gpus_are_handed_out_in_shares_passing_over_one_in_outside_use(queue, three_gpus):
    three_gpus.write_text(f"GPU-a, {os.getpid()}\n")
    show = 'echo "[$CUDA_VISIBLE_DEVICES]"; '
    asks = {"half": "0.5", "whole": "1", "other-half": "0.5", "none": "0"}
    ids = [queue.gated(name, "--gpus", gpus, before=show) for name, gpus in asks.items()]
    for name in asks:
        queue.started(name)
    assert [queue.do("logs", id) for id in ids] == ["[1]\n", "[2]\n", "[1]\n", "[]\n"]
    queue.kill(queue.daemon())
    last = queue.shell(show, "--gpus", "1")
    until(lambda: "outside" in queue.row(last)["waiting"])
    three_gpus.write_text("")
    queue.do("wait", last)
    assert queue.do("logs", last) == "[0]\n"


def test_very_short_tasks_each_run_once_through_holds_pauses_and_a_long_one(queue):
    script = "echo $OBIT_ARRAY_INDEX >> runs; [ $OBIT_ARRAY_INDEX != 40 ] || exec sleep 60"
    id = queue.shell(script, "--array", "1-600")
    queue.reaches("1.40", "running")
    for _ in range(10):
        queue.client.hold(ids=[id])
        until(lambda: [row["id"] for row in queue.client.rows(states=["running"])] == ["1.40"])
        held = {str(row["index"]) for row in queue.client.rows(states=["held"])}
        assert not held & set(queue.runs())
        queue.client.release(ids=[id])
        until(lambda: not held or len(held & set(queue.runs())) >= min(len(held), 20))  # noqa: B023
    queue.do("stop", "1.40")
    assert queue.client.wait(ids=[id])["counts"] == {"succeeded": 599, "stopped": 1}
    assert sorted(map(int, queue.runs())) == list(range(1, 601))


def test_short_tasks_with_specs_of_their_own_all_run(queue):
    specs = [queue.spec("sh", "-c", f"echo {n} >> runs") for n in range(200)]
    (id,) = queue.client.submit(specs, together=True)
    assert queue.client.wait(ids=[id])["counts"] == {"succeeded": 200}
    assert sorted(map(int, queue.runs())) == list(range(200))
