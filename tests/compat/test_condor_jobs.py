"""Policies, signals, the user log and file transfer, in the foreground and in the queue."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from obit.model.report import Report

from harness import OBIT, until

SCRIPT = "executable = job.sh\nlog = log\n"


@pytest.fixture(params=["run", "submit"])
def finish(request, site):
    """Sees a submit file's one job to its end, in each of the two ways, and returns its report."""

    def finished(text, script=""):
        site.write("job.sh", f"#!/bin/sh\n{script}\n")
        site.write("job.sub", f"{text}\nqueue\n")
        if request.param == "submit":
            return site.ending(site.do("obit submit --file job.sub"))
        site.attempt("obit run --file job.sub --report report.json")
        return Report.from_data(json.loads(Path("report.json").read_text()))

    return finished


def test_a_periodic_removal_signals_once_waits_the_grace_and_holds_the_slot(site, events):
    site.configure(1)
    site.stubborn()
    site.write(
        "job.sub",
        "executable = stubborn\nlog = log\nkill_sig = 15\nremove_kill_sig = 2\nKillSigTimeout = 2\n"
        "PeriodicRemove = ((CurrentTime - EnteredCurrentStatus) > 2)\nqueue\n",
    )
    site.do("condor_submit job.sub")
    following = site.do("obit submit -- true")
    report = site.ending("1")
    assert [what for what, _ in site.notes()] == ["started", "SIGINT"]
    assert (report.state, report.reason, report.exit.signal) == ("stopped", "policy", "SIGKILL")
    assert "'((CurrentTime - EnteredCurrentStatus) > 2)'" in report.reasons[0].message
    at = {event["event"]: event["at"] for event in report.timeline}
    assert at["stop"] >= 2 and at["kill"] >= at["stop"] + 1.99
    *_, evicted, aborted = events()
    assert evicted["TerminatedBySignal"] == 9 and aborted["MyType"] == "JobAbortedEvent"
    assert "PeriodicRemove" in aborted["Reason"] and "SIGKILL" in aborted["Reason"]
    assert site.ending(following).started_at >= report.ended_at


def test_the_log_has_the_status_before_anyone_is_told(finish, events):
    assert finish(SCRIPT, "exit 3").exit.code == 3
    assert [event["EventTypeNumber"] for event in events()] == [0, 1, 5]
    assert events()[-1]["ReturnValue"] == 3


def test_a_crash_is_logged_as_a_signal(finish, events):
    finish(SCRIPT, "kill -USR1 $$")
    assert events()[-1]["TerminatedBySignal"] == signal.SIGUSR1


def test_a_job_that_cannot_start_still_ends_its_log(finish, codes):
    assert finish(SCRIPT + "input = missing").reason == "launch-failed"
    assert codes() == [0, 9]


@pytest.mark.parametrize(
    ("rule", "attempts"),
    [
        ("max_retries = 2", 3),
        ("on_exit_remove = NumJobStarts >= 2", 2),
        ("max_retries = 5\nretry_until = 2", 2),
        ("max_retries = 5\nsuccess_exit_code = 3", 3),
        ("on_exit_remove = NoSuchThing > 1", 1),
    ],
)
def test_a_job_runs_again_until_its_rule_lets_it_leave(finish, codes, rule, attempts):
    report = finish(SCRIPT + rule, "exit $OBIT_ATTEMPT")
    assert (report.attempt, report.exit.code, report.reason) == (attempts, attempts, "exited")
    assert codes() == [0, *[1, 4] * (attempts - 1), 1, 5]


def test_a_hold_at_exit_lasts_until_the_periodic_release(finish, events):
    report = finish(
        SCRIPT + 'on_exit_hold = ExitCode != 0\non_exit_hold_reason = "it broke"\n'
        "on_exit_hold_subcode = 7\n"
        "periodic_release = HoldReasonSubCode == 7 && time() - EnteredCurrentStatus > 0",
        "[ $OBIT_ATTEMPT = 2 ]",
    )
    assert report.succeeded and report.attempt == 2
    assert "'ExitCode != 0'" in report.earlier_attempts[0].reasons[0].message
    assert [event["EventTypeNumber"] for event in events()] == [0, 1, 4, 12, 13, 1, 5]
    held, released = events()[3:5]
    assert (held["HoldReason"], held["HoldReasonCode"]) == ("it broke", 3)
    assert "PeriodicRelease" in released["Reason"]


def test_a_policy_sees_the_memory_in_use(finish):
    report = finish(
        SCRIPT + "periodic_remove = MemoryUsage > 40",
        """exec python -c 'import time; data = b"x" * (60 << 20); time.sleep(30)'""",
    )
    assert report.reason == "policy" and report.exit.signal == "SIGTERM"


def test_a_hold_goes_before_a_removal_and_ends_a_job_in_the_foreground(site, codes):
    site.write(
        "job.sub",
        "executable = /bin/sleep\narguments = 30\nlog = log\nhold_kill_sig = USR1\n"
        "periodic_remove = JobStatus == 2\nperiodic_hold = true\nqueue",
    )
    done = site.attempt("obit run --file job.sub")
    assert done.returncode == 124 and "PeriodicHold" in done.stderr and "SIGUSR1" in done.stderr
    assert codes() == [0, 1, 4, 12]


def test_a_signal_to_obit_run_is_a_removal(site, codes):
    site.stubborn()
    site.write("job.sub", "executable = stubborn\nlog = log\nremove_kill_sig = USR2\nqueue")
    with subprocess.Popen([OBIT, "run", "--grace", "1", "--file", "job.sub"]) as running:
        site.sees("started")
        running.terminate()
    site.sees("started", "SIGUSR2")
    assert codes() == [0, 1, 4, 9]


def test_hold_and_stop_use_the_files_signals_and_a_hold_adds_nothing_to_a_removal(site, codes):
    site.stubborn()
    site.write(
        "job.sub",
        "executable = stubborn\nlog = log\nhold_kill_sig = USR1\nremove_kill_sig = USR2\n"
        "job_max_vacate_time = 40\nqueue",
    )
    id = site.do("obit submit --file job.sub")
    site.sees("started")
    site.do(f"obit hold --stop {id}")
    site.sees("started", "SIGUSR1")
    site.client.stop(ids=[id], then="hold", grace=0)
    site.reaches(id, "held")
    site.do(f"obit release {id}")
    site.sees("started", "SIGUSR1", "started")
    site.do(f"obit stop {id}; obit hold --stop {id}; obit stop --requeue {id}")
    site.sees("started", "SIGUSR1", "started", "SIGUSR2")
    site.client.stop(ids=[id], then="hold", grace=0.3)
    assert site.ending(id).state == "stopped"
    site.sees("started", "SIGUSR1", "started", "SIGUSR2")
    assert codes() == [0, 1, 4, 12, 13, 1, 4, 9]


def test_a_job_that_never_runs_has_its_events_too(site, codes):
    site.client.pause()
    site.write("job.sub", "executable = /bin/true\nlog = log\nqueue")
    id = site.do("obit submit --file job.sub")
    site.do(f"obit hold {id} && obit release {id} && obit stop {id}")
    until(lambda: os.path.exists("log") and codes() == [0, 12, 13, 9], "the events")


def test_only_a_rule_about_waiting_removes_an_idle_job(site):
    site.client.pause()
    site.write(
        "job.sub",
        "executable = /bin/true\nperiodic_remove = time() - EnteredCurrentStatus >= 0\nqueue\n"
        "periodic_remove = JobStatus == 1 && time() - QDate > 1\nqueue",
    )
    assert site.do("obit submit --file job.sub").split() == ["1.0", "1.1"]
    assert "QDate" in site.ending("1.1").reasons[0].message
    assert site.client.describe("1.0")["state"] == "queued"


def test_policies_outlive_the_daemon(site, codes):
    site.write(
        "job.sub",
        "executable = /bin/sleep\narguments = 30\nlog = log\n"
        "periodic_hold = NumJobStarts == 1 && time() - EnteredCurrentStatus > 1\n"
        "periodic_remove = JobStatus == 5\nqueue",
    )
    site.do("condor_submit job.sub")
    until(lambda: 1 in codes(), "the job to start")
    site.client.shut_down()
    until(lambda: 12 in codes(), "the hold")
    assert site.ending("1").reason == "policy"
    until(lambda: codes() == [0, 1, 4, 12, 9], "the removal")


def test_files_go_to_a_scratch_folder_and_new_ones_come_back(site, finish):
    for name in ("data/in.txt", "tree/sub/leaf", "flat/one"):
        site.write(name, name + "\n")
    report = finish(
        "executable = job.sh\noutput = out\nerror = out\nshould_transfer_files = YES\n"
        'transfer_input_files = data/in.txt, tree, flat/\ntransfer_output_remaps = "b = to/c"',
        '[ "$PWD" = "$_CONDOR_SCRATCH_DIR" ] || exit 1\n'
        "cat in.txt tree/sub/leaf one; echo a > a; echo b > b; mkdir d; exit 4",
    )
    assert (report.state, report.reason, report.exit.code) == ("failed", "exited", 4)
    assert [reason.message for reason in report.reasons] == ["exited with code 4"]
    assert Path("out").read_text() == "data/in.txt\ntree/sub/leaf\nflat/one\n"
    assert (Path("a").read_text(), Path("to/c").read_text()) == ("a\n", "b\n")
    assert not any(map(os.path.exists, ("b", "d", "in.txt", "one")))


def test_only_the_named_outputs_come_back(site, finish):
    os.mkdir("work")
    report = finish(
        SCRIPT + "initialdir = work\ntransfer_output_files = d, deep/x",
        "mkdir d deep; touch d/1 deep/x other",
    )
    assert report.succeeded
    assert sorted(os.listdir("work")) == ["d", "log", "x"] and os.path.exists("work/d/1")


def test_a_missing_input_is_named_and_nothing_runs(site):
    site.write(
        "job.sub",
        f"executable = /bin/touch\narguments = {os.getcwd()}/ran\n"
        "transfer_input_files = gone.txt\nqueue",
    )
    done = site.attempt("obit run --file job.sub")
    assert done.returncode == 1 and "gone.txt: No such file" in done.stderr
    assert not os.path.exists("ran")
    done = site.attempt("condor_submit job.sub")
    assert done.returncode == 1 and "gone.txt does not exist" in done.stderr


@pytest.mark.parametrize("log", ["", "log = log\n"])
def test_a_missing_output_holds_the_job_and_the_rest_come_back(site, log):
    site.write(
        "job.sub",
        f"{log}executable = /bin/touch\narguments = b\ntransfer_output_files = a, b\nqueue",
    )
    site.do("condor_submit job.sub")
    site.reaches("1", "held")
    assert "a: No such file" in site.do("condor_q -hold") and os.path.exists("b")


def test_a_vacated_job_gets_its_checkpoint_back(site, finish):
    report = finish(
        SCRIPT + "when_to_transfer_output = ON_EXIT_OR_EVICT\ntransfer_output_files = state\n"
        "periodic_vacate = NumJobStarts == 1 && DiskUsage > 500",
        "echo $OBIT_ATTEMPT >> state; [ $OBIT_ATTEMPT = 2 ] && exit\n"
        "head -c 1000000 /dev/urandom > saved; sleep 30",
    )
    assert report.succeeded and Path("state").read_text() == "1\n2\n"


def test_a_plain_submit_file_starts_no_helper(site):
    """The founder of the job's process group may still be there, as a zombie."""
    living = "for p in $(cat /proc/$PPID/task/$PPID/children); do grep -qs . /proc/$p/cmdline &&"
    site.write("job.sh", f"#!/bin/sh\n{living} echo $p; done; echo $$\n")
    site.write("job.sub", "executable = job.sh\nqueue")
    *children, leader = site.do("obit run --file job.sub").split()
    assert children == [leader]
