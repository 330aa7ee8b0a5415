"""`obit stats`, `obit events`, `obit metrics` and `--on-end`."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

import obit as api

from harness import OBIT, obit, read_json, until
from stage import alive, checked_report

KEEP = 'cat > "$OBIT_JOB_ID.new"; mv "$OBIT_JOB_ID.new" "$OBIT_JOB_ID.json"'


def lines(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def states(events, id):
    return [event["state"] for event in events if event["id"] == id]


@contextmanager
def following(*words):
    with (
        open("followed", "w") as out,
        subprocess.Popen([OBIT, "events", "--follow", *words], stdout=out) as follower,
    ):
        try:
            yield follower, lambda: lines(Path("followed").read_text())
        finally:
            follower.kill()


def test_stats_count_endings_and_set_what_was_asked_against_what_was_used(queue):
    good = queue.submit("--name", "good", "--array", "1-3", "--time", "1h", "--", "true")
    queue.submit("--name", "\x1b[2Jbad", "--retries", 1, "--request-memory", "512M", "--", "false")
    deaf = queue.gated("deaf", "--grace", 0.2, stubborn=True)
    queue.started("deaf")
    queue.do("stop", deaf)
    queue.client.wait(all=True)
    data = json.loads(queue.do("stats", "--json"))
    assert [tuple(ending.values()) for ending in data["endings"]] == [
        ("succeeded", "exited", 3),
        ("failed", "exited", 2),
        ("stopped", "stop-requested", 1),
    ]
    assert data["time"]["asked"]["max"] == 3600 and data["memory"]["asked"]["max"] == 512 << 20
    assert data["grace"]["ran_out"] == 1 and data["grace"]["used"]["max"] >= 0.19
    said = queue.do("stats")
    assert "deaf: the grace ran out in 1 of 1 stop" in said and "good: its time was" in said
    assert "\x1b" not in said
    choices = {(good, f"{good}.2"): 3, ("--name", "*bad"): 2, ("--state", "stopped"): 1}
    for words, count in (choices | {("--since", "1h"): 6, ("--queue", "other"): 0}).items():
        assert json.loads(queue.do("stats", "--json", *words))["attempts"] == count
    assert "there is no job 99" in queue.refusal("stats", 99)


def test_an_empty_queue_has_stats_and_no_events(queue):
    assert (queue.do("stats"), queue.do("events")) == ("no job has ended\n", "")


def test_past_events_tell_of_every_attempt_in_order(queue):
    id = queue.shell("exit 3", "--retries", 1, "--name", "two\nlines")
    queue.ending(id)
    events = lines(queue.do("events"))
    assert states(events, id) == ["queued", "running", "failed", "running", "failed"]
    last = events[-1]
    assert (last["event"], last["name"], last["exit"]["code"]) == ("ended", "two\nlines", 3)
    assert queue.do("events", "--since", 0) == ""


def test_a_follower_hears_each_event_once_across_the_death_of_the_daemon(queue):
    id = queue.gated("a")
    queue.started("a")
    with following() as (_, heard):
        until(lambda: len(heard()) == 2)
        held = queue.submit("--hold", "--", "true")
        until(lambda: len(heard()) == 3)
        queue.kill(queue.daemon())
        queue.open("a")
        queue.do("release", held)
        until(lambda: [event["event"] for event in heard()].count("ended") == 2)
        assert states(heard(), id) == ["queued", "running", "succeeded"]
        assert states(heard(), held)[-2:] == ["running", "succeeded"]


def test_following_some_jobs_ends_with_them(queue):
    other, id = queue.gated("other"), queue.submit("--hold", "--array", "1-20", "--", "true")
    with following(id) as (follower, heard):
        until(heard)
        queue.do("release", id)
        assert follower.wait(30) == 0
        assert [event["event"] for event in heard()].count("ended") == 20
        assert not states(heard(), other)


def metrics(text):
    pairs = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, _, value in pairs}


def test_metrics_count_jobs_by_state_and_reason(queue):
    queue.configure('cpus = 2\n[queues."a\\"b"]\n')
    queue.ending(queue.shell("exit 1"))
    queue.gated("a")
    queue.started("a")
    queue.do("metrics", "--output", "obit.prom")
    found = metrics(Path("obit.prom").read_text())
    assert found['obit_endings{state="failed",reason="exited"}'] == 1
    assert (
        found['obit_jobs{state="running"}'] == found["obit_reserved_cpus"] == found["obit_up"] == 1
    )
    assert found['obit_paused{queue="a\\"b"}'] == 0


def test_metrics_start_no_daemon():
    assert metrics(obit("metrics").stdout)["obit_up"] == 0
    assert not os.path.exists(os.environ["OBIT_HOME"])


def test_the_hook_of_obit_run_gets_the_last_report_once():
    hook = 'cat /dev/stdin >> hook.json; echo "$OBIT_STATE $OBIT_EXIT_STATUS $OBIT_JOB_NAME"'
    done = obit("run", "--retries", 1, "--name", "$(x)", "--on-end", hook, "--", "false")
    assert (done.returncode, done.stdout) == (1, "") and "failed 1 $(x)\n" in done.stderr
    assert checked_report("hook.json")["attempt"] == 2


def test_the_python_api_runs_the_hook():
    report = api.run(["true"], on_end=KEEP)
    assert read_json(f"{report.id}.json")["state"] == "succeeded"


@pytest.mark.parametrize(
    ("hook", "timeout", "words"),
    [
        ("exit 3", 60, "failed: exited with code 3"),
        ("setsid sleep 60 & echo $! > pid; wait", 1, "was stopped after 1 s"),
    ],
)
def test_a_hook_that_fails_or_hangs_changes_no_status_and_leaves_nothing(hook, timeout, words):
    done = obit("run", "--on-end", hook, "--on-end-timeout", timeout, "--", "true")
    assert done.returncode == 0 and words in done.stderr
    assert not (Path("pid").exists() and alive(int(Path("pid").read_text())))


def test_the_configured_hook_hears_of_every_ending_even_of_a_job_that_never_ran(queue):
    queue.configure(f"[defaults]\non_end = '{KEEP}'\n")
    first = queue.shell("exit 1")
    second = queue.shell("true", "--after", first)
    until(lambda: all(Path(f"{id}.json").exists() for id in (first, second)))
    assert read_json(f"{first}.json") == queue.why(first)
    assert read_json(f"{second}.json")["reason"] == "dependency-failed"


def test_hung_hooks_hold_up_no_job_and_those_that_wait_survive_the_daemon(queue):
    hook = "echo $OBIT_JOB_ID >> began; until [ -e over ]; do sleep 0.05; done; echo >> ended"
    id = queue.submit("--array", "1-6", "--on-end", hook, "--", "true")
    queue.do("wait", id, queue.shell("true"))
    until(lambda: Path("began").exists() and len(Path("began").read_text().split()) == 4)
    queue.kill(queue.daemon())
    queue.ls()
    Path("over").touch()
    until(lambda: Path("ended").exists() and len(Path("ended").read_text()) == 6)
    assert sorted(Path("began").read_text().split()) == [f"{id}.{n}" for n in range(1, 7)]
