"""Jobs of several steps, and retries."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import SHARED, needs_shared, obit, read_json, until
from stage import (
    Running,
    alive,
    children,
    events,
    kinds,
    pid_of,
    ready,
    saved,
    send,
    signals,
    stat,
    timeline,
)

CASES = SHARED / "samples/thermos/cases.json"


def start(toml, *options):
    Path("job.toml").write_text(toml)
    return Running(None, "--file", "job.toml", *options)


def steps(report, key="state"):
    return {step["name"]: step[key] for step in report["steps"]}


def when_ready(name):
    return f"until grep -qs {name} events; do sleep 0.01; done"


@needs_shared
@pytest.mark.parametrize(
    "case", read_json(CASES) if CASES.exists() else [], ids=lambda case: case["name"]
)
def test_the_thermos_cases(case, monkeypatch):
    Path("task.json").write_text(json.dumps(case["task"]))
    monkeypatch.setenv("TRACE", os.path.abspath("trace"))
    report = Running(None, "--file", "task.json").finish()
    expect, trace = case["expect"], Path("trace").read_text().split()
    assert report["state"] == expect["state"]
    assert {name: trace.count(name) for name in expect["runs"]} == expect["runs"]
    assert {name: len(runs) for name, runs in steps(report, "runs").items()} == expect["runs"]
    assert expect.get("failures", {}).items() <= steps(report, "failures").items()
    for first, second in expect.get("before", []):
        assert first not in trace[trace.index(second) :]


@needs_shared
@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
def test_a_thermos_loop_that_is_killed_has_failed_and_is_not_restarted(number):
    job = Running(None, "--file", SHARED / "samples/thermos/hello.json")
    until(lambda: Path("stdout").read_text().count("\n") == 3)
    loops = [loop for warden in children(job.keeper) for loop in children(warden)]
    send(loops[1], number)
    report = job.finish()
    assert (job.status, report["state"]) == (128 + number, "failed")
    assert sorted(steps(report, "failures").values()) == [0, 0, 1]
    assert [len(runs) for runs in steps(report, "runs").values()] == [1, 1, 1]
    assert steps(report, "runs")[report["ended_by"]][0]["exit"]["signal"] == number.name
    assert not any(map(alive, loops))


def test_a_crash_spends_the_budget_and_why_names_the_step():
    job = start(f"""
        [steps]
        side = "exec $A side --saves"
        crash = {{ command = "{when_ready("side")}; kill -SEGV $$", retries = 2 }}
        later = {{ command = "true", after = "crash" }}
    """)
    report = job.finish()
    assert (job.status, kinds(report)) == (139, ["too-many-failures", "signalled"])
    assert steps(report) == {"side": "stopped", "crash": "failed", "later": "skipped"}
    assert steps(report, "failures") == {"side": 0, "crash": 3, "later": 0}
    assert (signals("side"), saved("side")) == (["SIGTERM"], 1)
    told = obit("why", "report.json").stdout
    assert "3 tries, 3 failures: killed by SIGSEGV (3 times)  <- this ended the job" in told


def test_a_steps_leftovers_are_stopped_before_it_runs_again_and_others_are_untouched():
    leave = f"env -i $A left --saves --daemon; {when_ready('left')}"
    script = f"[ $OBIT_RUN = 2 ] && exec grep saved events; {leave}; false"
    job = start(f"""
        [steps]
        side = {{ command = "env -i $A orphan --saves --daemon; exec $A side", ephemeral = true }}
        flaky = {{ command = "{when_ready("orphan")}; {script}", retries = 1 }}
    """)
    report = job.finish()
    assert (job.status, steps(report, "failures")["flaky"]) == (0, 1)
    assert [(left["pid"], left["step"]) for left in report["leftovers"]] == [
        (pid_of("left"), "flaky")
    ]
    assert events("orphan", "signal")[0]["at"] > events("left", "saved")[0]["at"]


def test_runs_keep_their_distance_and_back_off():
    job = start('[steps.a]\ncommand = "false"\nretries = 2\nretry_delay = 0.2\n')
    first, second, third = steps(job.finish(), "runs")["a"]
    assert second["started"] - first["ended"] >= 0.2
    assert third["started"] - second["ended"] >= 0.4


def test_a_step_is_retried_only_for_the_failures_that_it_names():
    job = start(
        '[steps.a]\ncommand = "exit $((73 + 2 / OBIT_RUN))"\nretries = 5\nretry_on = ["exit:75"]\n'
    )
    assert [run["exit"]["code"] for run in steps(job.finish(), "runs")["a"]] == [75, 74]


@pytest.mark.parametrize(
    ("command", "options", "learnt", "status"),
    [
        ("true", [], "succeeded exited 0", 0),
        ("exit 3", [], "failed exited 3", 3),
        ("no-such-program", [], "failed launch-failed 127", 127),
        ("sleep 50", ["--time", 0.3], "stopped wall-time-limit 143", 124),
    ],
)
def test_final_steps_learn_how_the_job_ended_and_change_nothing(command, options, learnt, status):
    job = start(
        f"""
        [steps]
        work = "{command}"
        tell.command = "echo $OBIT_STATE $OBIT_REASON $OBIT_EXIT_STATUS > learnt; false"
        tell.final = true
        """,
        *options,
    )
    assert job.finish()["state"] == learnt.split()[0]
    assert (Path("learnt").read_text().strip(), job.status) == (learnt, status)
    assert "step tell has failed: exited with code 1" in job.said
    assert "step work has failed" not in job.said


def test_final_steps_share_their_time_and_are_stopped_after_it():
    job = start("""
        finalization_wait = 0.5
        [steps]
        work = "true"
        slow = { command = "exec $A slow --ignore", final = true }
        never = { command = "true", final = true, after = "slow" }
    """)
    report = job.finish()
    assert (job.status, steps(report)) == (
        0,
        {"work": "succeeded", "slow": "stopped", "never": "skipped"},
    )


def test_a_repeated_request_does_not_cut_the_final_steps_short():
    job = start("""
        [steps]
        work = "exec $A work"
        upload = { command = "touch began; until [ -e go ]; do sleep 0.01; done", final = true }
    """)
    ready()
    job.stop()
    until(Path("began").exists)
    job.stop(signal.SIGHUP)
    until(Path("report.json").exists)
    until(lambda: kinds(read_json("report.json")).count("stop-requested") == 2)
    Path("go").touch()
    assert steps(job.finish()) == {"work": "stopped", "upload": "succeeded"}


def test_all_steps_share_one_deadline_and_none_is_restarted():
    lines = [
        f'{name} = {{ command = "exec $A {name} --stubborn", daemon = true }}' for name in "abc"
    ]
    report = start("\n".join(["grace = 0.5", "[steps]", *lines])).stop_when_ready(3)
    assert (len(timeline(report, "stop")), len(timeline(report, "run"))) == (1, 3)
    assert set(steps(report, "failures").values()) == {0}
    assert [event["signal"] for event in timeline(report, "signal")] == ["SIGTERM"] * 3


def test_a_crash_during_the_stop_is_still_a_failure():
    report = start("""
        [steps]
        a = "trap 'kill -SEGV $$' TERM; $A a & wait"
        b = "exec $A b"
    """).stop_when_ready(2)
    assert (report["state"], steps(report, "failures")) == ("stopped", {"a": 1, "b": 0})


def test_a_killed_warden_loses_neither_its_step_nor_its_status():
    job = start('[steps]\na = "exec $A a --saves --code=4"\nb = "exec $A b"\n')
    ready(2)
    warden = int(stat(pid_of("a"))[1])
    send(warden, signal.SIGKILL)
    until(lambda: not stat(warden))
    assert steps(job.stop_when_ready(2), "runs")["a"][0]["exit"]["code"] == 4


def test_a_killed_keeper_leaves_no_step_running():
    job = start('[steps]\na = "exec $A a --saves"\nb = "$A b --saves; true"\n')
    ready(2)
    send(job.keeper, signal.SIGKILL)
    assert (job.finish()["state"], saved("")) == ("lost", 2)
    assert Path("stdout").read_text().count("goodbye") == 2


def test_many_steps_at_once_need_no_more_descriptors_than_the_hard_limit():
    Path("job.toml").write_text("[steps]\n" + "".join(f's{n} = "sleep 1"\n' for n in range(80)))
    job = Running(None, "--file", "job.toml", prefix=["prlimit", "--nofile=32:1024"])
    assert set(steps(job.finish()).values()) == {"succeeded"}


def test_a_job_that_crashes_starts_again_a_bounded_number_of_times():
    job = Running("echo $OBIT_ATTEMPT; kill -SEGV $$", "--retries", 2, "--retry-on", "signalled")
    report = job.finish()
    assert (job.status, Path("stdout").read_text()) == (139, "1\n2\n3\n")
    assert [(r["attempt"], r["exit"]["signal"]) for r in (*report["earlier_attempts"], report)] == [
        (1, "SIGSEGV"),
        (2, "SIGSEGV"),
        (3, "SIGSEGV"),
    ]


@pytest.mark.parametrize(
    ("script", "options", "attempts", "status"),
    [
        ("[ $OBIT_ATTEMPT = 2 ]", [], 2, 0),
        ("exit 75", ["--retry-on", "signalled,exit:75"], 4, 75),
        ("exit 74", ["--retry-on", "signalled", "--retry-on", "exit:75"], 1, 74),
        ("sleep 50", ["--time", 0.1], 1, 124),
        ("sleep 50", ["--time", 0.1, "--retry-on", "signalled"], 1, 124),
        (
            "[ $OBIT_ATTEMPT = 1 ] && sleep 50; sleep 0.3",
            ["--time", 0.1, "--retry-on", "wall-time-limit", "--retry-raise", 500],
            2,
            0,
        ),
    ],
)
def test_retries_go_by_reason(script, options, attempts, status):
    job = Running(script, "--retries", 3, *options)
    assert (job.finish()["attempt"], job.status) == (attempts, status)


def test_a_job_whose_step_crashed_starts_again_from_its_first_step():
    toml = '[steps]\na = "echo a >> trace"\nb = { command = "kill -SEGV $$", after = "a" }\n'
    assert start(toml, "--retries", 1, "--retry-on", "signalled").finish()["attempt"] == 2
    assert Path("trace").read_text() == "a\na\n"


def test_a_request_ends_the_wait_before_a_retry():
    job = Running("exit 3", "--retries", 5, "--retry-delay", "1h")
    until(lambda: "starting again in 1 h" in job.said)
    job.stop()
    report = job.finish()
    assert (job.status, report["state"], report["started_at"]) == (143, "stopped", None)
    assert report["earlier_attempts"][0]["exit"]["code"] == 3


def test_the_tasks_of_an_array_run_in_turn_and_each_has_a_report():
    job = start('command = "echo $OBIT_ARRAY_INDEX; [ $OBIT_ARRAY_INDEX != 2 ]"\narray = "1-3"\n')
    assert job.finish()["id"].endswith(".2")
    assert (job.status, Path("stdout").read_text()) == (1, "1\n2\n3\n")
    assert read_json("report.3.json")["state"] == "succeeded"
