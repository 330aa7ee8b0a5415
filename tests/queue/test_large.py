"""Arrays of millions, and requests that take the daemon several turns."""

import json
import sqlite3
import threading
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from obit.model.arrays import MAX_ARRAY, MAX_LISTED, Array, Dependency, parse_array
from obit.model.errors import BadInput
from obit.model.spec import JobSpec
from obit.queue.server.work import JOB, PORTION

from harness import obit, until

MANY = 3 * PORTION // JOB  # jobs, which are more than one turn's work


def rows_stored(queue, table="tasks"):
    with closing(sqlite3.connect(f"file:{queue.home}/queue.db?mode=ro", uri=True)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def counts(queue, id):
    return next(queue.client.rows(ids=[id], folded=True))["tasks"]


def paged(queue, **chosen):
    """The rows as the daemon makes them one by one."""
    rows, cursor = [], None
    while (page := queue.client.page(cursor=cursor, limit=700, **chosen))["cursor"]:
        rows, cursor = rows + page["rows"], page["cursor"]
    return rows + page["rows"]


@given(st.sets(st.integers(0, 60), min_size=1))
def test_an_arrays_ranges_have_its_indices_and_lie_apart(indices):
    ranges = Array(indices=tuple(indices)).ranges()
    assert [index for each in ranges for index in each] == sorted(indices)


def test_a_huge_array_is_kept_as_its_ranges():
    array = parse_array("9000000-20000000:2,0-999999%4")
    assert (array.size, array.limit, array.indices) == (6_500_001, 4, ())
    assert list(islice(array, 999_999, 1_000_002)) == [999_999, 9_000_000, 9_000_002]


def test_ten_million_tasks_are_a_few_rows_whatever_is_done_to_them(queue):
    queue.do("pause")
    id = queue.shell("echo $OBIT_ARRAY_INDEX", "--array", f"1-{MAX_ARRAY}")
    follows_one = queue.submit("--after", f"{id}.5000000:any", "true")
    assert queue.row(f"{id}.{MAX_ARRAY}")["state"] == "queued"
    assert [row["place"] for row in queue.ls(f"{id}.777-778")] == [777, 778]
    queue.do("update", id, "--time", "1m")
    queue.do("hold", id)
    queue.do("release", f"{id}.9999998-9999999", f"{id}.3")
    queue.do("pause", "--resume")
    queue.do("wait", f"{id}.3", f"{id}.9999998", f"{id}.9999999")
    queue.do("daemon", "stop")
    assert counts(queue, id) == {"held": MAX_ARRAY - 3, "succeeded": 3}
    assert queue.do("logs", f"{id}.9999998") == "9999998\n"
    assert queue.client.stop(ids=[id])["ids"] == [id]
    assert queue.ending(follows_one)["state"] == "succeeded"
    assert obit("wait", id).returncode == 124

    assert queue.do("rerun", f"{id}.1234567") == f"{id}.1234567\n"
    report = queue.ending(f"{id}.1234567")
    assert (report["state"], report["limits"]) == ("succeeded", {"time": 60})
    assert [(r["id"], r["state"]) for r in report["earlier_attempts"]] == [
        (report["id"], "stopped")
    ]
    queue.do("rerun", id, "--failed", "--hold")
    assert [r["reason"] for r in queue.why(f"{id}.77")["earlier_attempts"]] == ["stop-requested"]
    assert json.loads(queue.do("stats", id, "--json"))["attempts"] == MAX_ARRAY + 1
    assert f'obit_jobs{{state="held"}} {MAX_ARRAY - 4}' in queue.do("metrics")
    events = map(json.loads, queue.do("events", f"{id}.77").splitlines())
    assert [(event["id"], event["event"]) for event in events][1:] == [(f"{id}.77", "ended")]
    assert rows_stored(queue) + rows_stored(queue, "earlier_attempts") < 20


def test_the_look_alikes_take_a_huge_array_for_one_job(queue):
    script = "#!/bin/sh\n#SBATCH -o /dev/null\necho $SLURM_ARRAY_TASK_COUNT > count\n"
    queue.do("sbatch", "--hold", "--array=1-2000000", input=script)
    assert len(queue.do("squeue", "-h").splitlines()) == 1
    queue.do("scontrol", "release", "1_7")
    queue.do("wait", "1.7")
    queue.do("scancel", "1")
    assert counts(queue, "1") == {"succeeded": 1, "stopped": 1_999_999}
    assert Path("count").read_text() == "2000000\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--array", f"0-{MAX_ARRAY}"), f"the {MAX_ARRAY} that an array may have"),
        (("--array", "1-200000,5"), "overlap"),
        (("--array", "1-200000", "--cpus", "0"), "--at-once"),
        (("--array", "1-200000", "--engine", "slurm"), f"at most {MAX_LISTED}"),
        (("--each-line", "list"), f"more than the {MAX_LISTED} lines"),
        (("--each-row", "list"), f"more than the {MAX_LISTED} rows"),
    ],
)
def test_what_is_past_a_limit_is_refused(queue, options, words):
    Path("list").write_text("name\n" + "x\n" * (MAX_LISTED + 1))
    assert words in queue.refusal("submit", *options, "true")
    assert queue.ls() == []


@pytest.mark.parametrize(
    "fields",
    [
        {"array": Array(spans=((0, 10, 0),))},
        {"array": Array(spans=((5, 10, 1), (0, 6, 1)))},
        {"array": Array(spans=((0, MAX_ARRAY + 1, 1),))},
        {"array": Array()},
        {"after": (Dependency(id="1"),) * (MAX_LISTED + 1)},
    ],
)
def test_the_daemon_checks_the_limits_too(queue, fields):
    with pytest.raises(BadInput, match=r"an array|at most"):
        queue.client.submit([queue.spec("true", **fields)])


def test_a_long_listing_has_the_rows_of_a_short_one(queue):
    queue.shell('echo "100%"; exit $((OBIT_ARRAY_INDEX % 3))', "--array", "1-30", "--time", "1m")
    queue.submit("--grid", "a=1..4", "--grid", "b=%s,é", "--name", "n{a}", "echo", "{b}")
    obit("wait", "--all")
    queue.do("rerun", "1.4-9", "--grace", "3")
    obit("wait", "--all")
    queue.gated("hog", "--cpus", "2", "--time", "1h")
    queue.submit("--array", "1-9000:2", "--time", "1m", "true")
    queue.submit("--grid", "a=1..600", "--hold", "echo", "{a}")
    queue.do("stop", "4.11", "5.100-200")
    queue.do("update", "4.21", "--priority", "1")

    def steady(rows):
        """The clock moves these."""
        moving = ("latest_start", "wall")
        return [
            {k: v is not None if k in moving and not r["ended_at"] else v for k, v in r.items()}
            for r in ({"latest_start": None, **row} for row in rows)
        ]

    queue.started("hog")
    assert steady(listed := queue.ls()) == steady(paged(queue)) and len(listed) == 5139
    assert queue.ls("--state", "failed,stopped") == paged(queue, states=["failed", "stopped"])


def test_rerun_tasks_become_a_stretch_again_and_keep_their_items_and_attempts(queue):
    lines = "".join(f"item {n}\n" for n in range(1, 601))
    id = queue.submit("--each-line", "-", "--hold", "echo", input=lines)
    queue.client.stop(ids=[f"{id}.{index}" for index in range(1, 601, 2)], message="odd")
    queue.client.stop(ids=[id], message="even")
    assert rows_stored(queue) == 600
    assert queue.client.rerun(JobSpec(hold=True), ids=[id])["count"] == 600
    assert rows_stored(queue) == 3
    queue.do("release", f"{id}.251")
    report = queue.ending(f"{id}.251")
    assert report["earlier_attempts"][0]["reasons"][0]["message"] == "odd"
    assert queue.do("logs", f"{id}.251") == "item 251\n"
    assert [row["item"] + "\n" for row in queue.ls()] == lines.splitlines(True)


def test_a_stop_of_many_jobs_reaches_each_before_it_can_start_or_fail(queue):
    first = queue.submit("--hold", "true")
    for on in ("any", "success") * 2:
        follows = queue.spec("touch", "ran", after=[Dependency(id=first, on=on)])
        queue.client.submit([follows] * (MANY // 2))
    assert queue.client.stop(all=True)["count"] == 1 + MANY // 2 * 4
    assert {row["reason"] for row in queue.ls()} == {"stop-requested"}
    assert not Path("ran").exists()


def test_a_change_that_the_last_of_many_jobs_refuses_changes_none(queue):
    queue.client.submit([queue.spec("true", hold=True, time=5)] * MANY)
    queue.submit("--hold", "true")
    assert "no time limit to add to" in queue.refusal("update", "--all", "--time", "+1")
    assert {row["time"] for row in queue.ls()} == {5, None}


def test_another_client_is_answered_in_the_midst_of_a_long_request(queue):
    queue.client.submit([queue.spec("true", hold=True)] * 10 * MANY)
    stopper = threading.Thread(target=queue.client.stop, kwargs={"all": True})
    stopper.start()
    seen = set()
    while stopper.is_alive():
        seen.add(queue.client.status()["tasks"]["held"])
    assert seen - {0, 10 * MANY}


def test_a_cleaned_array_is_hidden_at_once_and_deleted_bit_by_bit(queue):
    id = queue.submit("--array", "1-5000", "--hold", "true")
    queue.client.stop(ids=[f"{id}.{index}" for index in range(1, 5001)])
    queue.do("clean", id)
    assert queue.ls() == [] and json.loads(queue.do("stats", "--json"))["attempts"] == 0
    until(lambda: rows_stored(queue) == rows_stored(queue, "jobs") == 0)


def test_the_job_that_ran_last_is_gone_once_it_is_cleaned(queue):
    queue.do("wait", id := queue.submit("true"))
    queue.do("clean", id)
    for command in ("clean", "rerun", "why"):
        assert f"there is no job {id}" in queue.refusal(command, id)


def test_each_task_of_a_stopped_stretch_has_its_hook_and_its_news(queue):
    changes = queue.client.changes()
    assert next(changes) is None
    hook = "echo $OBIT_JOB_ID >> hooks"
    id = queue.submit("--array", "2-14:3", "--hold", "--on-end", hook, "true")
    queue.do("stop", id)
    ids = [f"{id}.{index}" for index in range(2, 15, 3)]
    told = [(change["id"], change["state"]) for change in islice(changes, 10)]
    assert told == [(each, state) for state in ("held", "stopped") for each in ids]
    until(lambda: Path("hooks").exists() and len(Path("hooks").read_text().split()) == 5)
    assert sorted(Path("hooks").read_text().split()) == sorted(ids)
    queue.submit("--array", "1-1000000", "--hold", "true")
    assert next(changes) is None


def test_a_job_after_many_waits_for_the_last_across_a_restart(queue):
    ids = queue.client.submit([queue.spec("true", hold=True)] * (PORTION + 100))
    after = [Dependency(id=id, on="failure") for id in ids]
    (gather,) = queue.client.submit([queue.spec("true", after=after)])
    queue.client.stop(ids=ids[1:])
    queue.do("daemon", "stop")
    assert queue.row(gather)["waiting"] == f"waiting for job {ids[0]}"
    queue.do("stop", ids[0])
    assert queue.ending(gather)["state"] == "succeeded"


def test_a_run_of_submissions_keeps_its_order_and_each_runs_once(queue):
    queue.configure("cpus = 1\n")
    for number in range(100):
        queue.client.submit([queue.spec("sh", "-c", f"echo {number} >> runs")])
    queue.do("wait", "--all")
    assert queue.runs() == list(map(str, range(100)))
