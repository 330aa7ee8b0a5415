"""The limits that need no cgroup. tests/linux/test_enforcement.py has memory and CPU time."""

import os
import sys
import time
from pathlib import Path

import pytest

from harness import obit
from stage import Running, events, kinds, needs, pid_of, saved, signals, timeline

NOTIFY = (
    f'{sys.executable} -c "import os, socket, sys; socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)'
    ".sendto(sys.argv[1].encode(), chr(0) + os.environ['NOTIFY_SOCKET'][1:])\""
)


def test_the_time_limit_stops_with_the_grace_and_gives_124():
    job = Running("$A saver --saves; true", "--time", 2)
    report = job.finish()
    assert (job.status, report["state"], report["reason"]) == (124, "stopped", "wall-time-limit")
    assert report["reasons"][0]["at"] >= 2
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)
    assert "reached its time limit of 2 s" in job.said


def test_the_job_is_told_its_deadline():
    before = time.time()
    deadline = int(obit("run", "--time", "1h", "--", "printenv", "OBIT_DEADLINE").stdout)
    assert before + 3599 <= deadline <= time.time() + 3600


def test_the_warning_comes_before_the_limit_and_goes_to_the_handler():
    job = Running("$A saver --saves --hears=USR1 | cat", "--time", 2.5, "--warn", "USR1@0.5")
    report = job.finish()
    assert signals("saver") == ["SIGUSR1", "SIGTERM"]
    assert timeline(report, "message")[0]["at"] >= 2


def test_the_disk_limit_counts_growth_only():
    Path("old").write_bytes(os.urandom(3 << 20))
    assert obit("run", "--disk", "1M", "--", "sleep", 0.4).returncode == 0
    job = Running("mkdir deep; head -c 2M /dev/urandom > deep/new; sleep 50", "--disk", "1M")
    report = job.finish()
    assert (job.status, report["reason"], report["reasons"][0]["source"]) == (
        124,
        "disk-limit",
        "enforcer",
    )


def test_the_process_limit_counts_processes_and_not_threads():
    threads = "import threading, time; [threading.Timer(0.5, int).start() for _ in range(20)]"
    assert obit("run", "--processes", 2, "--", sys.executable, "-c", threads).returncode == 0
    job = Running("for i in 1 2 3 4; do sleep 50 & done; wait", "--processes", 4)
    assert job.finish()["reasons"][0]["message"] == "had 5 processes of the 4 allowed"


def test_the_enforcers_reason_comes_first_though_it_came_later():
    job = Running("exec $A saver --saves --then='sleep 1 | sleep 1'", "--processes", 2)
    report = job.stop_when_ready()
    assert (job.status, kinds(report)) == (124, ["process-limit", "stop-requested", "exited"])
    assert signals("saver") == ["SIGTERM"]


def test_a_job_that_never_announces_readiness_is_stopped():
    job = Running(f"{NOTIFY} STATUS=loading; sleep 50", "--start-timeout", 2)
    reason = job.finish()["reasons"][0]
    assert (job.status, reason["kind"]) == (124, "start-timeout")
    assert "loading" in reason["message"]


@pytest.mark.parametrize(
    "announce",
    [
        f"{NOTIFY} $'STATUS=up\\nREADY=1'",
        f"{NOTIFY} EXTEND_TIMEOUT_USEC=50000000",
        pytest.param("systemd-notify --ready", marks=needs("systemd-notify")),
    ],
)
def test_a_job_that_announces_itself_runs_on(announce):
    assert (
        Running(f"{announce} && sleep 2.1", "--start-timeout", 2).finish()["state"] == "succeeded"
    )


def test_a_job_that_stops_writing_is_stalled():
    job = Running(
        "for i in 1 2 3 4 5 6; do echo $i >&2; sleep 0.3; done; sleep 50", "--idle-timeout", 1.5
    )
    report = job.finish()
    assert (job.status, report["reason"]) == (124, "stalled")
    assert report["reasons"][0]["at"] >= 3
    assert job.said.startswith("1\n2\n3\n4\n5\n6\nobit: ")


def test_before_stop_sees_the_jobs_processes_undisturbed():
    hook = 'echo "$OBIT_REASON $OBIT_PIDS"; grep -c signal events; true'
    job = Running("exec $A a --saves -- $A b", "--before-stop", hook)
    job.stop_when_ready(2)
    assert job.said.startswith(f"stop-requested {pid_of('a')} {pid_of('b')}\n0\n")
    assert saved("a") == 1


def test_a_hung_before_stop_is_killed_and_takes_none_of_the_grace():
    hook = "$A hook --ignore --daemon; $A hook --ignore"
    options = ("--before-stop", hook, "--before-stop-timeout", 1, "--grace", 0.9)
    job = Running("exec $A saver --saves --takes=0", *options)
    report = job.stop_when_ready()
    assert timeline(report, "stop")[0]["at"] - report["reasons"][0]["at"] >= 1
    assert (saved("saver"), bool(events("hook"))) == (1, True)
    assert "--before-stop was killed after 1 s" in job.said


def test_before_stop_is_not_run_for_a_job_that_ends_by_itself():
    assert obit("run", "--before-stop", "touch ran", "--", "false").returncode == 1
    assert not Path("ran").exists()


def test_a_limit_that_cannot_be_applied_runs_nothing():
    Path("job.toml").write_text('command = "touch ../ran"\nfolder = "missing"\ndisk = "1M"\n')
    job = Running(None, "--file", "job.toml")
    report = job.finish()
    assert (job.status, report["state"], kinds(report)) == (125, "failed", ["limits-failed"])
    assert report["started_at"] is None
    assert not Path("ran").exists()
