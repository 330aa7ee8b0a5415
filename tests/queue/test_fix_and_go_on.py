"""New commands and variables for `update` and `rerun`, and rerunning what depended on a job."""

from pathlib import Path

from obit.show.live.board import Board


def test_a_waiting_or_ended_job_takes_a_new_command_and_new_variables(queue):
    id = queue.submit("--hold", "--env", "A=1", "--env", "B=1", "--", "false")
    queue.do("update", id, "--env", "B=2", "--", "sh", "-c", "echo $A$B; exit 3")
    queue.do("release", id)
    assert queue.ending(id)["name"] == "sh"
    queue.do("rerun", id, "--env", "A=3", "--", "sh", "-c", "echo new $A$B")
    report = queue.ending(id)
    assert queue.do("logs", id) == "12\nnew 32\n"
    assert report["earlier_attempts"][0]["command"][2].endswith("exit 3")
    queue.gated("busy")
    queue.started("busy")
    assert "the command of a running job" in queue.refusal("update", "2", "--", "true")


def test_a_new_command_gets_each_tasks_values(queue):
    sweep = queue.submit("--grid", "n=1,2;x", "--", "test", "{n}", "=", "1")
    lines = queue.submit("--each-line", "-", "--", "false", input="line\n")
    queue.client.wait(all=True)
    assert "names no value" in queue.refusal("rerun", sweep, "--", "touch", "{m}")
    assert "read as code" in queue.refusal("rerun", sweep, "--", "sh", "-c", "touch {n}")
    queue.do("rerun", sweep, "--failed", "--", "touch", "made-{n}")
    queue.do("rerun", lines, "--", "touch")
    queue.do("wait", sweep, lines)
    assert [path.name for path in Path().glob("made-*")] == ["made-2;x"] and Path("line").exists()


def test_dependents_that_failed_for_want_of_a_job_are_rerun_after_it(queue):
    first, other = queue.shell("false"), queue.shell("false")
    second = queue.shell("echo 2$V >> order", "--after", first, "--array", "1-2")
    third = queue.shell("echo 3 >> order", "--after", f"{second}.2,{second}.1")
    queue.shell("false", "--after", f"{first}:any")
    queue.shell("true", "--after", other)
    queue.client.wait(all=True)
    words = ("--dependents", "--env", "V=v", "--", "sh", "-c", "echo 1$V >> order")
    assert queue.do("rerun", first, *words).split() == [first, second, third]
    queue.do("wait", third)
    assert Path("order").read_text().split() == ["1v", "2", "2", "3"]


def test_a_viewer_reruns_a_job_or_an_arrays_failed_tasks(queue):
    job, array = queue.shell("true"), queue.shell("[ $OBIT_ARRAY_INDEX = 1 ]", "--array", "1-2")
    queue.client.wait(all=True)
    board = Board(queue.client, "a test")
    for id, name in ((job, "rerun"), (array, "rerun-failed")):
        assert [action.name for action in board.job(id).actions] == [name]
        board.act(name, id)
    assert [row["attempt"] for row in queue.ls()] == [2, 1, 2]
