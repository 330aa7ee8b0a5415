"""The task manager, through its Python client and on the wire."""

import json
import os
import shlex
import socket
import sys
from pathlib import Path

import pytest

from obit import BadInput, ObitError, TaskManager
from obit.keeper import protocol
from obit.keeper.client import KeeperClient

from harness import obit, until, written
from stage import ACTOR, Running, ready, signals, timeline

A = shlex.split(ACTOR)


def address():
    return written("socket").strip()


@pytest.fixture
def job():
    """One whose shell has no trap, and which lasts until the file "go" exists."""
    running = Running("echo $OBIT_SOCKET >socket; $A holder --saves --gate=go --takes=0; echo on")
    ready()
    yield running
    Path("go").touch()
    running.stop()
    running.finish()


def test_a_task_has_what_it_is_given_and_its_status_comes_back(job):
    os.mkdir("sub")
    Path("in").write_text("input\n")
    with TaskManager(address()) as tasks, open("in") as given, open("out", "w") as out:
        words = ["/bin/sh", "-c", "read x; echo $x $MINE ${HOME-unset} ${PWD##*/}; exit 139"]
        first = tasks.spawn(words, env={"MINE": "é"}, folder="sub", stdin=given, stdout=out)
        second = tasks.spawn(["sh", "-c", "kill -SEGV $$"])
        assert (tasks.wait(first).exit.code, tasks.wait(first).pid) == (139, tasks.pid(first))
        assert (tasks.wait(second).exit.signal, tasks.wait(second).stopped) == ("SIGSEGV", False)
    assert Path("out").read_text() == "input é unset sub\n"


def test_a_late_client_gets_every_notice(job):
    with TaskManager(address()) as tasks:
        for code in range(5):
            tasks.wait(tasks.spawn(["sh", "-c", f"exit {code}"]))
        tasks.spawn(["sh", "-c", "sleep 0.2; exit 5"])
    with TaskManager(address()) as late:
        assert [(n.task, n.exit.code) for n in late.notices()] == [(n + 1, n) for n in range(6)]
        assert list(late.notices()) == []


def test_it_is_in_full_service_during_a_stop_with_the_shell_dead(job):
    job.stop()
    until(lambda: signals("holder"))
    with KeeperClient(address()) as keeper:
        keeper.request(protocol.Watch())
        while keeper.receive().tag != "exit":
            pass
    with TaskManager(address()) as tasks:
        task = tasks.spawn([*A, "late", "--saves", "--code=6"])
        ready(2)
        with pytest.raises(TimeoutError):
            tasks.wait(task, timeout=0.2)
        assert signals("late") == []
        assert tasks.signal(task)
        assert tasks.wait(task).exit.code == 6


@pytest.mark.parametrize("first", ["client", "stop"])
def test_a_task_gets_one_signal_whoever_is_first(job, first):
    with TaskManager(address()) as tasks:
        task = tasks.spawn([*A, "task", "--saves", "--gate=saved"])
        ready(2)
        assert first == "stop" or tasks.signal(task)
        job.stop()
        until(lambda: signals("task") and signals("holder"))
        assert not tasks.signal(task) and not tasks.signal(task, "INT")
        Path("saved").touch()
        assert tasks.wait(task).stopped
    assert signals("task") == ["SIGTERM"]


def test_a_message_does_not_cost_a_task_its_stop_signal(job):
    with TaskManager(address()) as tasks:
        task = tasks.spawn([*A, "task", "--stubborn=HUP,TERM"])
        ready(2)
        assert tasks.signal(task, "HUP")
        until(lambda: signals("task"))
        job.stop()
        until(lambda: signals("task") == ["SIGHUP", "SIGTERM"])
        assert tasks.signal(task, "KILL")
        assert tasks.wait(task).exit.signal == "SIGKILL"
        assert not tasks.signal(task, "KILL")


CLIENT = """
import obit, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
tasks = obit.TaskManager()
task = tasks.spawn([*sys.argv[1:], "task", "--saves", "--code=4"])
signal.sigtimedwait([signal.SIGTERM], 60)
time.sleep(0.3)
print(tasks.signal(task), tasks.wait(task).exit.code)
"""


def test_the_cascade_leaves_a_task_to_its_client():
    Path("client.py").write_text(CLIENT)
    report = Running(f"{sys.executable} client.py $A; echo on").stop_when_ready()
    assert (Path("stdout").read_text(), signals("task")) == (
        "task says goodbye\nTrue 4\n",
        ["SIGTERM"],
    )
    assert timeline(report, "task")[-1]["exit"] == {"code": 4}


def test_it_works_under_the_queue():
    code = "import obit; t = obit.TaskManager(); exit(t.wait(t.spawn(['false'])).exit.code + 4)"
    try:
        job = obit("submit", "--", sys.executable, "-c", code).stdout.strip()
        assert obit("wait", job).returncode == 5
    finally:
        obit("daemon", "stop")


def test_a_client_outside_a_job_of_several_steps_names_one():
    run = "echo $OBIT_SOCKET >socket; exec $A $OBIT_STEP"
    Path("job.toml").write_text("".join(f'[steps.{n}]\ncommand = "{run}"\n' for n in "ab"))
    job = Running("", "--file", "job.toml")
    ready(2)
    with TaskManager(address()) as tasks:
        with pytest.raises(ObitError, match="name the one"):
            tasks.spawn(["true"])
        assert tasks.wait(tasks.spawn(["true"], step="b")).step == "b"
    job.stop_when_ready(2)


def test_the_client_s_errors_name_their_cause(job):
    with pytest.raises(ObitError, match="in no job"):
        TaskManager()
    with TaskManager(address()) as tasks:
        with pytest.raises(ObitError, match="no-such-program: command not found"):
            tasks.spawn(["no-such-program"])
        with pytest.raises(BadInput, match="list of words"):
            tasks.spawn("true")
        with pytest.raises(BadInput, match="no task 9"):
            tasks.wait(9)


def unchecked(fields):
    request = protocol.Request()
    vars(request).update(fields)
    return request


def test_a_bad_request_is_refused_and_leaks_nothing(job):
    spawn = {"op": "spawn", "argv": ["true"], "targets": [0]}
    bad = [
        *(spawn | {"argv": argv} for argv in (None, [], "true", [1], ["a\0b"], ["\ud800"])),
        *(spawn | {"env": env} for env in ([], {"A=B": "c"}, {"A": 1}, {"A": 0}, {"": "c"})),
        *(spawn | {"targets": targets} for targets in ([], [-1], [0, 1], "0", [[]], [1 << 40])),
        *(spawn | {name: value} for name in ("folder", "step", "launch") for value in (7, [])),
        *({"op": "signal_task", "task": task, "signal": 15} for task in (0, 1, "1", None)),
        *({"op": op, "launch": 1} for op in ("stop_launch", "signal_launch", "fail_launch")),
        {"op": "launch"},
    ]
    with KeeperClient(address()) as keeper, open(os.devnull) as null:
        keeper.request(protocol.Notices())
        before = os.listdir(f"/proc/{job.keeper}/fd")
        for request in bad:
            with pytest.raises(ObitError) as refusal:
                keeper.request(unchecked(request), [null.fileno()])
            assert type(refusal.value) is ObitError, request
        assert keeper.request(protocol.Notices()).tasks == 0
        assert os.listdir(f"/proc/{job.keeper}/fd") == before


def test_a_client_that_never_reads_holds_up_no_other(job):
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.connect("\0" + address()[1:])
        deaf.sendall((json.dumps({"v": 1, "op": "notices"}) + "\n").encode() * 20_000)
        with TaskManager(address()) as tasks:
            assert tasks.wait(tasks.spawn(["false"])).exit.code == 1
