"""What `ls` tells of jobs, and the short ways to name them."""

import shlex
import time
from math import inf

import pytest

from obit.decide.forecast import latest_starts
from obit.decide.schedule import Holder, Machine, Need, Room, Shape
from obit.model.spec import command_job
from obit.show.jobs.row import JobRow
from obit.show.jobs.titles import titles
from obit.show.live.board import Board

from harness import obit

LONG = "--data /a/very/long/path/to/the/data --epochs 100"


@pytest.mark.parametrize(
    "expected",
    [
        {"python3 -u train.py --lr 0.1": "train.py --lr 0.1", "sleep 5": "sleep 5"},
        {f"python t.py {LONG} --lr {lr}": f"t.py --lr {lr}" for lr in ("0.1", "-1")},
        {f"torchrun --nproc {n} t.py": f"t.py --nproc {n}" for n in (2, 4)},
        {f"python {name}/t.py": f"t.py {name}/t.py" for name in "ab"},
        {"uv run python -m pkg.fit a": "pkg.fit a", "env A=1 timeout 5 ./solver x": "solver x"},
        {"sh -c 'cd x && python fit.py 3'": "fit.py 3", "python -c pass": "python -c pass"},
        {"conda run -n big python -m torch.distributed.run t.py": "t.py", "bash": "bash"},
    ],
)
def test_a_title_has_the_script_and_what_tells_it_from_its_neighbours(expected):
    commands = map(shlex.split, expected)
    rows = [JobRow(id="1", state="queued", name=command_job(c).title, command=c) for c in commands]
    assert titles(rows, 40) == list(expected.values())


def test_a_name_stands_alone_unless_another_job_has_it():
    jobs = [("a", "1"), ("b", "1"), ("b", "2")]
    rows = [JobRow(id="1", state="held", name=name, command=("x", "-n", n)) for name, n in jobs]
    assert titles(rows, 40) == ["a", "b -n 1", "b -n 2"]


def test_latest_starts_end_where_time_limits_do():
    def task(number, cpus, span, gates=()):
        return (0, number, 0), Shape(Need(cpus), span, gates=gates)

    machine = Machine(Room(2, 0), {"paused": 0})
    running = [Holder(*task(1, 1, 100), (), 0), Holder(*task(2, 1, 30), (), 0)]
    line = [
        task(3, 1, 10),
        task(4, 1, 5, ("paused",)),
        task(5, 2, 50),
        task(6, 2, inf),
        task(7, 1, 1),
    ]
    starts = latest_starts(machine, running, line, 10)
    assert {rank[1]: at for rank, at in starts.items()} == {3: 30, 5: 100, 6: 150}


def test_a_waiting_job_has_its_place_and_its_latest_start(queue):
    queue.gated("first", "--cpus", "2", "--time", "1h", "--grace", "0")
    queue.started("first")
    for _ in range(3):
        queue.submit("--cpus", "2", "--", "python3", "train.py")
    queue.do("update", "last", "--priority", "5")
    rows = queue.ls("2-9")
    assert [(row["place"], row["name"]) for row in rows] == [(n, "python3") for n in (2, 3, 1)]
    assert [row["latest_start"] for row in rows[:2]] == [None, None]
    assert 3500 < rows[2]["latest_start"] - time.time() <= 3601
    listed = queue.do("ls")
    assert "train.py" in listed and "waiting for CPUs, next in line, starts by " in listed
    assert "waiting for CPUs, 3rd in line\n" in listed


def test_last_and_ranges_are_ids(queue):
    assert "the queue is empty" in queue.refusal("why", "last")
    queue.do("wait", queue.shell("echo one", "--name", "a"), queue.shell("true"))
    queue.do("clean", "2")
    queue.shell("true", "--array", "1-5", "--after", "last", "--hold")
    assert list(queue.states("1-3"))[:2] == ["1", "3.1"]
    assert list(queue.states("last.2-3")) == ["3.2", "3.3"]
    assert queue.why("last.4")["id"] == "3.4"
    assert queue.do("logs", "--name", "a") == "one\n"
    assert "no job in the range 9-7" in queue.refusal("stop", "9-7")


def test_follow_prints_the_output_and_variables_add_to_the_defaults(queue):
    queue.configure('[defaults]\nenv = { A = "server", B = 2 }\n')
    words = ("--env", "A=x=y", "--env", "C=", "--", "sh", "-c", "echo $A $B ${C-unset}.; exit 3")
    done = obit("submit", "--follow", *words)
    assert (done.stdout, done.returncode) == ("x=y 2 .\n", 3)


def test_a_viewers_filter_finds_what_its_rows_show(queue):
    queue.submit("--hold", "--", "python3", "train.py")
    queue.submit("--hold", "--grid", "lr=1,2", "--", "python3", "fit.py", "{lr}")
    board = Board(queue.client, "a test")
    assert [job.name for job in board.listing("Train").jobs] == ["train.py"]
    assert [job.name for job in board.listing("fit").jobs] == ["fit.py {lr}"]
    assert [job.name for job in board.listing("lr=2").jobs] == ["fit.py lr=2"]
    assert queue.ls("--name", "*train*") == []
