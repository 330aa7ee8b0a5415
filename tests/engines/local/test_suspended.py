"""A suspended daemon is named by whatever waits for it. A suspended keeper is resumed."""

import ctypes
import fcntl
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from obit.linux import procfs

from harness import OBIT, until

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207


def begin(*words):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(words, text=True, **streams)


def finish(command):
    command.communicate(timeout=30)
    return command.returncode


def test_whatever_waits_for_a_suspended_daemon_says_so_and_goes_on_afterwards(queue):
    id, pid = queue.gated("job"), queue.daemon()
    words = f"the queue's daemon (pid {pid}), which is suspended; kill -CONT {pid}"
    code = "import obit; job = obit.Queue().job(1); print(flush=True); job.result()"
    early = begin(sys.executable, "-c", code)
    early.stdout.readline()
    Path("items").write_text("item\n" * 99_000)  # more than a socket holds
    with queue.suspended(pid):
        lines = ["ls", f"wait {id}", f"logs {id} -f", "squeue", "submit --hold --each-line items :"]
        patient = [early, *(begin(OBIT, *line.split()) for line in lines)]
        status, doctor, metrics = (
            begin(OBIT, *line.split()) for line in ("daemon status", "doctor", "metrics")
        )
        for command in patient:
            assert words in command.stderr.readline(), command.args
        assert words in status.communicate()[1] and status.returncode == 125
        assert words in doctor.communicate()[0]
        assert "\nobit_up 0\n" in metrics.communicate()[0]
    queue.open("job")
    assert list(map(finish, patient)) == [0] * len(patient)


def test_the_web_page_is_told_of_a_suspended_daemon(queue):
    with begin(OBIT, "web") as server:
        try:
            origin, _, token = server.stdout.readline().strip().partition("/#token=")
            request = urllib.request.Request(f"{origin}/parts/jobs")
            request.add_header("Authorization", f"Bearer {token}")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with queue.suspended(queue.daemon()), pytest.raises(urllib.error.HTTPError) as answer:
                direct.open(request)
            assert "which is suspended" in answer.value.read().decode()
            assert direct.open(request).status == 200
        finally:
            server.terminate()


def test_a_command_that_waits_for_its_turn_to_start_the_daemon_says_whose_it_is(queue):
    queue.do("daemon", "start")
    queue.do("daemon", "stop")
    with open(queue.home / "run/start.lock") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        command = begin(OBIT, "ls")
        assert f"starting the daemon (pid {os.getpid()})" in command.stderr.readline()
    assert finish(command) == 0


@pytest.mark.parametrize("above", ["no daemon", "a suspended zygote", "no zygote", "a new daemon"])
def test_a_suspended_keeper_does_not_defeat_a_limit(queue, above):
    id = queue.gated("job", "--time", "1h")
    leader, keeper = queue.started("job")
    zygote = procfs.read(keeper).ppid
    if above == "no zygote":
        queue.kill(zygote)
    queue.do("update", id, "--time", queue.row(id)["wall"] + 1.5)
    if above in ("no daemon", "a new daemon"):
        queue.kill(queue.daemon())
    with queue.suspended(*[zygote] * (above in ("a suspended zygote", "a new daemon")), keeper):
        if above == "a new daemon":
            queue.daemon()
        until(lambda: not queue.alive(leader), "the limit")
        assert queue.ending(id)["reason"] == "wall-time-limit"


def test_a_suspended_zygote_keeps_no_job_from_starting(queue):
    queue.gated("job")
    with queue.suspended(procfs.read(queue.started("job")[1]).ppid):
        queue.do("wait", queue.submit("true"))


@pytest.mark.destructive
@pytest.mark.parametrize("new_daemon", [False, True])
def test_a_stop_cuts_short_the_grace_of_a_rescue_even_if_the_rescuer_is_suspended(
    queue, new_daemon
):
    id = queue.gated("job", "--grace", "1h", stubborn=True)
    leader, keeper = queue.started("job")
    queue.kill(keeper, *[queue.daemon()] * new_daemon)
    until(Path("job.terms").exists)
    assert "keeper has died" in queue.refusal("signal", id, "USR1")
    rescuers = [part.pid for part in queue.parts() if part.command == "obit-rescuer"]
    with queue.suspended(*rescuers):
        queue.do("stop", id, "--grace", "0", "--wait", timeout=30)
    report = queue.why(id)
    assert [reason["kind"] for reason in report["reasons"]][:2] == [
        "supervisor-lost",
        "stop-requested",
    ]
    assert report["escalated"] and not queue.alive(leader)
    assert Path("job.terms").read_text() == "TERM\n"


def test_a_keeper_that_cannot_be_resumed_is_named(queue):
    id = queue.gated("job", "--time", "1h")
    keeper, ptrace = queue.started("job")[1], ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, keeper, None, None):
        pytest.skip("this user may not trace the keeper")
    try:
        ptrace(PTRACE_INTERRUPT, keeper, None, None)
        os.waitpid(keeper, 0)
        commands = [begin(OBIT, "update", id, "--time", "2h")]
        words = f"job {id}'s keeper (pid {keeper}), which is stopped by a debugger"
        until(lambda: words in " ".join(queue.client.status()["problems"]))
        commands.append(begin(OBIT, "stop", id, "--wait"))
        for command in commands:
            assert any(words in line for line in command.stderr)
    finally:
        ptrace(PTRACE_DETACH, keeper, None, None)
    assert list(map(finish, commands)) == [0, 0]
