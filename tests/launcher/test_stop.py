"""However a launch is stopped, each rank gets one signal and its status is kept."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from harness import OBIT, PATIENCE, until, written
from stage import (
    ACTOR,
    Running,
    alive,
    checked_report,
    default_signals,
    events,
    kinds,
    pid_of,
    ready,
    saved,
    send,
    signals,
)


def ranks(options="--saves", launcher="", count=2):
    return f"$OBIT mpiexec {launcher} -n {count} sh -c 'exec $A r$RANK {options} --code=1$RANK'"


def codes(report):
    return [rank["exit"]["code"] or rank["exit"]["signal"] for rank in report["ranks"]]


def heard():
    return [signals("r0"), signals("r1")]


def in_background(launch):
    job = Running(f"{launch} & echo $! >launcher; wait $!")
    ready(2)
    return job, int(written("launcher"))


@pytest.mark.parametrize("scope", ["cascade", "tree", "leader"])
@pytest.mark.parametrize(
    "script",
    [
        "exec {}",
        "{}; echo on",
        "trap 'echo trapped' TERM; {}",
        "trap 'kill $!; wait $!' TERM; {} & wait",
    ],
)
def test_a_rank_gets_one_signal_whatever_the_script(script, scope):
    if scope == "leader" and "trapped" in script:
        script = "{} & wait"  # that scope never reaches a foreground child of a shell that traps
    job = Running(script.format(ranks()), "--scope", scope)
    report = job.stop_when_ready(2)
    assert (heard(), codes(report)) == ([["SIGTERM"]] * 2, [10, 11])
    assert "rank-failed" not in kinds(report)
    assert "obit: rank 0 exited 10; rank 1 exited 11\n" in job.said


@pytest.mark.parametrize("name", ["INT", "ALRM", "QUIT"])
def test_ranks_get_the_job_s_stop_signal(name):
    job = Running(ranks(f"--saves={name},TERM"), "--signal", name)
    report = job.stop_when_ready(2)
    assert (heard(), codes(report)) == ([["SIG" + name]] * 2, [10, 11])


@pytest.mark.parametrize("to", ["handlers", "tree"])
def test_a_message_reaches_each_rank_once(to):
    job = Running(ranks("--saves --hears=USR1"), "--to", to)
    ready(2)
    job.stop(signal.SIGUSR1)
    until(lambda: len(signals("r")) == 2)
    job.stop_when_ready(2)
    assert heard() == [["SIGUSR1", "SIGTERM"]] * 2


def test_further_sigterms_never_make_the_launcher_abandon_its_ranks():
    job, launcher = in_background(ranks("--saves --gate=go"))
    for _ in range(3):
        send(launcher, signal.SIGTERM)
        until(lambda: len(signals("r")) == 2)
        job.stop()
    Path("go").touch()
    report = job.finish()
    assert (heard(), codes(report)) == ([["SIGTERM"]] * 2, [10, 11])
    assert "obit: rank 0 exited 10; rank 1 exited 11\n" in job.said


def test_a_killed_launcher_s_ranks_get_the_orderly_stop():
    job = Running(f"{ranks()} & echo $! >launcher; until [ -e go ]; do sleep 0.05; done")
    ready(2)
    send(int(Path("launcher").read_text()), signal.SIGKILL)
    until(lambda: saved("r") == 2)
    Path("go").touch()
    report = job.finish()
    assert (heard(), codes(report)) == ([["SIGTERM"]] * 2, [10, 11])
    assert "has gone, so its ranks are stopped" in job.said


def test_a_killed_keeper_s_ranks_are_stopped_and_recorded():
    job = Running(ranks())
    ready(2)
    send(job.keeper, signal.SIGKILL)
    report = job.finish()
    assert (report["state"], heard(), codes(report)) == ("lost", [["SIGTERM"]] * 2, [10, 11])


def test_a_rank_that_outlasts_the_grace_is_killed_and_the_rest_are_kept():
    job = Running(f"{ranks('--saves --takes=0', count=1)} : $A stubborn --stubborn", "--grace", 2)
    report = job.stop_when_ready(2)
    assert (codes(report), report["escalated"]) == ([10, "SIGKILL"], True)
    assert "rank 0 exited 10; rank 1 killed by SIGKILL" in job.said


FAILS_WHEN_TOLD = "sh -c 'until [ -e go ]; do sleep 0.02; done; exit 7'"


@pytest.mark.parametrize("steps", [1, 2])
def test_a_failure_stops_the_others_whole_trees_and_nothing_else(steps):
    others = "sh -c '$A daemon --daemon --saves; $A wrapped --saves; echo on' : $A deaf --stubborn"
    launch = f"$OBIT mpiexec --grace 2 {FAILS_WHEN_TOLD} : {others}"
    script = f"($A bystander --saves &); {launch}; echo $? >status; $A after --saves"
    second = '[steps.b]\ncommand = "true"\n' * (steps - 1)
    Path("job.toml").write_text(f'[steps.a]\ncommand = "{script}"\n{second}')
    job = Running("", "--file", "job.toml")
    ready(4)
    Path("go").touch()
    ready(5)
    assert [signals(name) for name in ("daemon", "wrapped", "deaf")] == [["SIGTERM"]] * 3
    assert (saved("daemon"), saved("wrapped"), alive(pid_of("deaf"))) == (1, 1, False)
    assert (Path("status").read_text(), signals("bystander")) == ("7\n", [])
    assert codes(job.stop_when_ready(5)) == [7, "SIGTERM", "SIGKILL"]


def test_a_launch_during_the_grace_is_left_to_finish():
    job = Running("trap '$OBIT mpiexec -n 2 sleep 0.5; exit $?' TERM; $A work")
    report = job.stop_when_ready()
    assert [rank["exit"]["code"] for rank in report["ranks"]] == [0, 0]
    assert report["exit"]["code"] == 0


def test_a_stop_while_ranks_are_starting_accounts_for_those_that_did():
    job = Running("$OBIT mpiexec -n 900 sh -c 'touch started; exec sleep 30'; echo on")
    until(Path("started").exists)
    job.stop()
    report = job.finish()
    assert set(codes(report)) == {"SIGTERM"} and not report["escalated"]


def test_256_ranks_share_one_grace():
    """No rank may exit before all have been signalled, so a stop of one at a time never ends."""
    os.mkfifo("gate")
    gate = os.open("gate", os.O_RDWR)
    rank = 'trap "echo >>told; read x <gate; exit 3" TERM; sleep 60 & echo >>up; wait'
    job = Running(f"$OBIT mpiexec -n 256 sh -c '{rank}'; echo on")
    until(lambda: Path("up").exists() and Path("up").stat().st_size == 256)
    job.stop()
    until(lambda: Path("told").exists() and Path("told").stat().st_size == 256)
    os.write(gate, b"\n" * 256)
    assert codes(job.finish()) == [3] * 256
    os.close(gate)
    assert "obit: ranks 0-255 exited 3\n" in job.said


OWN_JOB = ["mpiexec", "--report", "report.json", "-n", "2", "sh", "-c"]
RANK = f"exec {ACTOR} r$RANK --stubborn=INT,TERM"
IN_A_JOB = ["run", "--report", "report.json", "--", "bash", "-c"]
IN_A_JOB += [f"{OBIT} mpiexec -n 2 sh -c '{RANK}'; echo on"]


class OnTerminal:
    def __init__(self, *words):
        self.keys, side = pty.openpty()

        def take_terminal():
            os.login_tty(side)
            default_signals()

        self.process = subprocess.Popen([OBIT, *words], preexec_fn=take_terminal)
        os.close(side)

    def finish(self):
        status = self.process.wait(PATIENCE)
        os.close(self.keys)
        return status, checked_report()


@pytest.mark.parametrize("words", [[*OWN_JOB, RANK], IN_A_JOB])
def test_a_second_ctrl_c_kills_at_once(words):
    session = OnTerminal(*words)
    ready(2)
    os.write(session.keys, b"\x03")
    until(lambda: len(signals("r")) == 2)
    until(lambda: Path("report.json").exists())
    assert all(alive(event["pid"]) for event in events("r", "ready"))
    os.write(session.keys, b"\x03")
    status, report = session.finish()
    assert (set(signals("r")), codes(report)) == ({"SIGINT"}, ["SIGKILL"] * 2)
    assert (status, report["escalated"]) == (-signal.SIGINT, False)
    assert "rank-failed" not in kinds(report)


def test_a_second_sigint_kills_at_once_without_a_terminal():
    command = [OBIT, *OWN_JOB, RANK]
    with subprocess.Popen(command, start_new_session=True, preexec_fn=default_signals) as launcher:
        ready(2)
        launcher.send_signal(signal.SIGINT)
        until(lambda: len(signals("r")) == 2)
        launcher.send_signal(signal.SIGINT)
    report = checked_report()
    assert (codes(report), report["escalated"]) == (["SIGKILL"] * 2, False)


@pytest.mark.parametrize("job_control", ["", "set -m;"])
def test_rank_0_reads_the_terminal(job_control):
    script = f"{job_control} {OBIT} mpiexec -n 2 head -1 >got; true"
    session = OnTerminal("run", "--report", "report.json", "--", "bash", "-c", script)
    os.write(session.keys, b"typed\n")
    assert (session.finish()[0], Path("got").read_text()) == (0, "typed\n")
