"""Counted resources of the user's own."""

import json
from pathlib import Path

import pytest

import obit as package


@pytest.fixture
def licensed(queue):
    queue.configure("cpus = 8\ngpus = 0\n[resources]\nlicences = 2\ndb-seats = 1\n")
    return queue


def test_a_job_waits_for_a_resource_and_lets_others_pass(licensed):
    first = licensed.gated("first", "--resource", "licences=1", "--resource", "db-seats=1")
    licensed.started("first")
    both = licensed.submit("--resource", "licences=2", "true")
    seat = licensed.submit("--resource", "db-seats=1", "true")
    licensed.do("wait", licensed.submit("true"))
    assert [(row["resources"], row["waiting"]) for row in licensed.ls(first, both, seat)] == [
        ({"licences": 1, "db-seats": 1}, None),
        ({"licences": 2}, "waiting for licences"),
        ({"db-seats": 1}, "waiting for db-seats"),
    ]
    assert "licences 1 of 2 reserved" in licensed.do("daemon", "status")
    licensed.open("first")
    licensed.do("wait", "--all")


def test_a_new_daemon_counts_what_running_jobs_hold(licensed):
    licensed.gated("first", "--resource", "licences=2")
    licensed.started("first")
    licensed.do("daemon", "stop")
    second = licensed.submit("--resource", "licences=1", "true")
    status = json.loads(licensed.do("daemon", "status", "--json"))
    assert status["reserved"]["resources"] == {"licences": 2, "db-seats": 0}
    assert licensed.row(second)["state"] == "queued"
    licensed.do("update", second, "--resource", "licences=0")
    licensed.do("wait", second)


def test_the_tasks_of_an_array_never_exceed_the_count(licensed):
    script = "mkdir seat && rmdir seat"
    licensed.do("wait", licensed.shell(script, "--array", "1-40", "--resource", "db-seats=1"))


def test_a_job_file_python_and_a_default_can_ask_for_one(licensed):
    Path("job.toml").write_text('command = "true"\n[resources]\nlicences = 2\n')
    licensed.submit("--file", "job.toml")
    with package.Queue() as queue:
        queue.submit(["true"], resources={"db-seats": 1})
    licensed.configure("[resources]\nlicences = 2\n[defaults]\nresources = { licences = 1 }\n")
    licensed.submit("true")
    asked = [row["resources"] for row in licensed.ls()]
    assert asked == [{"licences": 2}, {"db-seats": 1}, {"licences": 1}]


def test_what_can_never_be_had_is_refused(licensed):
    for asked, words in {
        "licences=3": "3 of the queue's 2 licences",
        "licenses=1": "did you mean licences",
        "licences": "write licences=1",
        "licences=0.5": "licences",
        "licences=-1": "licences",
        "gpus=1": "a setting of its own",
    }.items():
        assert words in licensed.refusal("submit", "--resource", asked, "true")
    for text in ("resources = 4", "[resources]\nlicences = true", "[resources]\nlicences = [1]"):
        licensed.configure(text)
        assert "config.toml: resources" in licensed.refusal("submit", "true")
    assert licensed.ls() == []
