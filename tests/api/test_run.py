"""`obit.run` and `obit.start`."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import obit

from harness import until
from stage import ACTOR, alive, checked_report, children, pid_of, ready, saved, send, signals

SAVER = [*shlex.split(ACTOR), "saver", "--saves", "--hears=USR1"]


def test_run_returns_the_report():
    report = obit.run(["sh", "-c", "exit 3"], name="three", report=Path("report.json"))
    assert (report.state, report.reason, report.name) == (obit.State.FAILED, "exited", "three")
    assert (report.exit.code, report.exit_status, report.succeeded) == (3, 3, False)
    assert report.to_data() == checked_report()
    assert obit.Report.from_data(report.to_data()) == report


def test_settings_are_those_of_the_command_line():
    report = obit.run(
        ["sleep", "50"], time=timedelta(seconds=0.1), grace="1m", signal=signal.SIGHUP
    )
    assert (report.reason, report.exit.signal, report.grace) == ("wall-time-limit", "SIGHUP", 60)


def test_the_job_gets_its_folder_environment_and_streams(tmp_path):
    (tmp_path / "sub").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with obit.start(
        ["sh", "-c", "cat; echo $X; pwd -P"], folder="sub", env={"X": "y"}, **pipes
    ) as job:
        job.stdin.write(b"in\n")
        job.stdin.close()
        assert job.stdout.read().decode() == f"in\ny\n{tmp_path / 'sub'}\n"
        assert job.wait().succeeded


def test_a_handle_signals_stops_and_waits():
    job = obit.start(SAVER)
    ready()
    assert job.signal("USR1") == [job.pid] == [pid_of("saver")]
    with pytest.raises(TimeoutError):
        job.wait(0.05)
    assert job.report is None
    job.stop()
    job.stop()
    assert job.wait().state == "stopped"
    assert (signals("saver"), saved("saver")) == (["SIGUSR1", "SIGTERM"], 1)
    job.stop()
    assert (job.signal("USR1"), job.pid) == ([], None)


def test_a_second_stop_can_shorten_the_grace():
    job = obit.start([*shlex.split(ACTOR), "slow", "--stubborn"], grace="1h")
    ready()
    job.stop()
    job.stop(grace=0.1)
    assert job.wait().escalated


def test_leaving_the_block_stops_the_job():
    with pytest.raises(KeyError), obit.start(SAVER) as job:
        ready()
        raise KeyError
    assert (job.report.reason, saved("saver")) == ("stop-requested", 1)


def test_a_handle_can_be_awaited_and_a_cancelled_wait_harms_nothing():
    async def main():
        async with obit.start(["sleep", "50"]) as slow:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(slow, 0.05)
            quick = await asyncio.gather(*(obit.start(["sh", "-c", f"exit {n}"]) for n in (1, 2)))
        return [report.exit.code for report in quick], slow.report.state

    assert asyncio.run(main()) == ([1, 2], "stopped")


def masks():
    """Without the C library's own two signals, which it takes when the first thread starts."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return [line[-7:] for line in lines if line.startswith(("SigBlk", "SigIgn", "SigCgt"))]


def test_the_caller_keeps_its_handlers_and_its_children_in_any_thread():
    before = masks()
    with subprocess.Popen(["sh", "-c", "exit 9"]) as other, ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda n: obit.run(["sh", "-c", f"exit {n}"]), range(6)))
        assert os.waitid(os.P_PID, other.pid, os.WEXITED | os.WNOWAIT).si_status == 9
    assert [report.exit.code for report in reports] == list(range(6))
    assert masks() == before


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_job_does_not_outlive_its_caller(number):
    code = f"import obit, signal; signal.signal(2, signal.default_int_handler); obit.run({SAVER!r})"
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True) as caller:
        ready()
        caller.send_signal(number)
    until(lambda: not alive(pid_of("saver")))
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


@pytest.mark.parametrize(("victim", "state"), [("front", "stopped"), ("keeper", "lost")])
def test_the_report_arrives_though_one_of_obits_processes_is_killed(victim, state):
    job = obit.start(SAVER)
    ready()
    send(int(job.id) if victim == "front" else children(job.id)[0], signal.SIGKILL)
    assert (job.wait().state, saved("saver")) == (state, 1)


def test_steps_can_come_from_a_file_or_a_spec():
    Path("job.toml").write_text('[steps]\na = "true"\nb = { command = "false", after = "a" }\n')
    a, b = obit.Step(name="a", argv=("true",)), obit.Step(name="b", argv=("false",), after=("a",))
    assert (
        obit.run(file="job.toml").ended_by == obit.run(obit.JobSpec(steps=(a, b))).ended_by == "b"
    )


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("ls -l", {}, "give a list"),
        ([], {}, "empty"),
        (None, {}, "either a command or file"),
        (["true"], {"grase": 1}, "did you mean grace"),
        (["true"], {"time": -1}, "time: -1 is not a duration"),
        (["true"], {"memory": [1]}, "wrong type"),
        (["true"], {"cpus": 1}, "see obit.Queue"),
        (["true"], {"env": {"A=B": "c"}}, "name of a variable"),
        (["true"], {"report": "missing/report.json"}, "cannot write"),
        (["true"], {"stdout": subprocess.PIPE}, "use obit.start"),
        (["true"], {"stdout": "out.log"}, "stdout: 'out.log' is not an open file"),
        (["true"], {"pass_fds": [9999]}, "pass_fds: 9999 is not an open file"),
        (["true"], {"timeout": 5}, "timeout is called time here"),
        (["true"], {"env": {"A": 1}}, "env: .* strings"),
    ],
)
def test_bad_arguments_raise(command, options, words):
    with pytest.raises(obit.BadInput, match=words):
        obit.run(command, **options)


def test_a_bad_argument_to_a_handle_raises_and_the_job_goes_on():
    with obit.start(["sleep", "50"]) as job:
        with pytest.raises(obit.BadInput, match="not a duration"):
            job.stop(grace="soon")
        with pytest.raises(obit.BadInput, match="not one of"):
            job.signal("USR1", to="all")
        with pytest.raises(TimeoutError, match="sleep is still running"):
            job.wait(0)


def test_a_missing_program_is_an_ending():
    assert obit.run(["no-such-program"]).reason is obit.Kind.LAUNCH_FAILED
