"""Killing the daemon, a keeper, or everything."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from obit.linux import pidfd, procfs
from obit.model.spec import JobSpec

from harness import OBIT, obit, until


def test_a_job_outlives_the_daemon_and_wait_gets_its_true_status(queue):
    id = queue.gated("job", "--cpus", "2", code=42)
    following = queue.shell("echo following >> runs")
    queue.started("job")
    waiter = subprocess.Popen([OBIT, "wait", id], stderr=subprocess.DEVNULL)
    for _ in range(3):
        queue.kill(queue.daemon())
    assert [row["state"] for row in queue.ls()] == ["running", "queued"]
    queue.open("job")
    assert waiter.wait() == 42
    queue.do("wait", following)
    assert queue.runs() == ["job", "following"]


def test_limits_hold_and_endings_are_kept_while_there_is_no_daemon(queue):
    limited = queue.gated("limited", "--grace", "0.2", stubborn=True)
    ending = queue.gated("ending", code=5)
    queue.started("limited")
    queue.started("ending")
    queue.client.update(JobSpec(time=queue.row(limited)["wall"] + 1), ids=[limited])
    queue.kill(queue.daemon())
    queue.open("ending")
    until(lambda: not queue.parts(), "the keepers to finish")
    assert (queue.why(limited)["reason"], queue.why(limited)["escalated"]) == (
        "wall-time-limit",
        True,
    )
    assert queue.why(ending)["exit"]["code"] == 5
    assert list((queue.home / "journals").iterdir()) == []


def test_a_stop_under_way_keeps_its_one_signal_and_its_deadline(queue):
    id = queue.gated("job", "--grace", "1.5", stubborn=True)
    queue.started("job")
    queue.do("stop", id)
    until(Path("job.terms").exists)
    queue.kill(queue.daemon())
    report = queue.ending(id)
    assert [reason["kind"] for reason in report["reasons"]] == ["stop-requested", "signalled"]
    assert report["reasons"][1]["at"] - report["reasons"][0]["at"] >= 1.5
    assert Path("job.terms").read_text() == "TERM\n"


def test_an_adopted_job_can_be_signalled_updated_and_stopped(queue):
    id = queue.gated("job", "--time", "1h", before="trap 'touch caught' USR1; ", stubborn=True)
    queue.started("job")
    queue.do("daemon", "stop")
    queue.do("signal", id, "USR1")
    until(Path("caught").exists)
    queue.do("update", id, "--time", "0.1")
    queue.reaches(id, "stopping")
    queue.do("stop", id, "--grace", "0", "--wait")
    assert queue.why(id)["reason"] == "wall-time-limit"


ESCAPEE = "(setsid env -i sleep 60 & echo $! > escapee); "


@pytest.mark.parametrize("daemon_too", [False, True])
@pytest.mark.destructive
def test_a_killed_keepers_processes_are_stopped_and_no_other_jobs(queue, daemon_too):
    lost, bystander = queue.gated("lost", before=ESCAPEE), queue.gated("bystander")
    (leader, keeper), _ = queue.started("lost"), queue.started("bystander")
    queue.kill(keeper, *[queue.daemon()] * daemon_too)
    escapee = int(Path("escapee").read_text())
    if daemon_too:
        until(lambda: not queue.alive(escapee), "the rescue, which needs no daemon")
    report = queue.ending(lost)
    assert (report["state"], report["reason"]) == ("lost", "supervisor-lost")
    assert not queue.alive(leader) and not queue.alive(escapee)
    assert obit("wait", lost).returncode == 125
    queue.open("bystander")
    queue.do("wait", bystander)


@pytest.mark.destructive
def test_a_job_is_found_by_its_marker_when_all_of_the_queue_is_killed(queue):
    id = queue.gated("job")
    leader, _ = queue.started("job")
    queue.kill(*(part.pid for part in queue.parts()))
    assert queue.ending(id)["reason"] == "supervisor-lost"
    assert not queue.alive(leader)
    assert queue.runs() == ["job"]


def test_a_killed_zygote_harms_no_job(queue):
    id = queue.gated("job")
    _, keeper = queue.started("job")
    queue.kill(procfs.read(keeper).ppid)
    queue.do("wait", queue.submit("true"))
    queue.open("job")
    queue.do("wait", id)


def test_a_keeper_killed_before_it_took_the_job_loses_nothing(queue):
    first = queue.gated("first", "--cpus", "2")
    second = queue.shell("echo second >> runs", "--hold")
    _, keeper = queue.started("first")
    queue.open("first")
    queue.ending(first)
    if process := procfs.read(keeper):  # it lingers for another job, but not for long
        pidfd.send(keeper, process.start, signal.SIGSTOP)
    queue.client.release(ids=[second])
    queue.kill(keeper)
    assert (queue.ending(second)["state"], queue.runs()) == ("succeeded", ["first", "second"])


def reboot(queue, leaders, **meta):
    """Everything dies at once, and what is on disk is from another boot."""
    queue.kill(*(part.pid for part in queue.parts()), *leaders)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    for journal in (queue.home / "journals").iterdir():
        journal.write_text(journal.read_text().replace(boot, "an-earlier-boot"))
    with closing(sqlite3.connect(queue.home / "queue.db")) as database, database:
        for key, value in {"boot": "an-earlier-boot", **meta}.items():
            database.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))


@pytest.mark.destructive
def test_after_a_reboot_what_was_running_is_lost_and_no_recycled_pid_is_signalled(queue):
    running, waiting = queue.gated("job", "--cpus", "2"), queue.submit("true")
    leader, keeper = queue.started("job")
    with subprocess.Popen(["sleep", "60"]) as stranger:
        reboot(queue, [leader])
        for journal in (queue.home / "journals").iterdir():
            events = [json.loads(line) for line in journal.read_text().splitlines()]
            for holder in (*events, *(event.get("keeper", {}) for event in events)):
                if holder.get("pid") in (leader, keeper):
                    holder.update(pid=stranger.pid, start=procfs.read(stranger.pid).start)
            journal.write_text("".join(json.dumps(event) + "\n" for event in events))
        report = queue.ending(running)
        queue.do("wait", waiting)
        stranger.send_signal(signal.SIGUSR1)
    assert stranger.returncode == -signal.SIGUSR1
    assert (report["state"], report["reason"], queue.runs()) == ("lost", "node-failed", ["job"])


@pytest.mark.destructive
def test_a_power_cut_that_takes_the_journals_runs_nothing_twice(queue):
    running, array = queue.gated("job", "--cpus", "2"), queue.submit("--array", "1-2", "true")
    leader, _ = queue.started("job")
    reboot(queue, [leader], offered=[["2.1", 1]])
    shutil.rmtree(queue.home / "journals")
    queue.client.wait(ids=[running, array])
    assert [row["state"] for row in queue.ls()] == ["lost", "lost", "succeeded"]


def test_a_daemon_started_from_inside_one_of_its_jobs_is_not_that_jobs_leftover(queue):
    script = f"""trap '{OBIT} submit sh -c "sleep 0.5" > inner' EXIT; """
    outer = queue.gated("outer", before=script)
    leader, _ = queue.started("outer")
    queue.kill(queue.daemon())
    queue.open("outer")
    until(lambda: not queue.alive(leader))
    queue.do("wait", outer, Path("inner").read_text().strip())
    assert queue.why(outer)["leftovers"] == []


def test_a_daemon_started_inside_obit_run_says_that_it_will_not_last(queue):
    done = obit("run", "--", OBIT, "daemon", "start")
    assert "inside a job" in done.stderr


def test_a_repeated_submission_is_stored_once(queue):
    context = {"folder": os.getcwd(), "environ": {}, "umask": 0}
    request = {"specs": [queue.spec("true", hold=True)], "context": context, "token": "same"}
    first = queue.client.request("submit", **request)
    queue.kill(queue.daemon())
    assert queue.client.request("submit", **request) == first
    assert len(queue.ls()) == 1


def test_a_crash_just_after_a_submission_leaves_no_job_waiting_for_one_that_has_ended(queue):
    first = queue.submit("true")
    second = queue.submit("--hold", "--after", first, "true")
    queue.do("wait", first)
    queue.do("daemon", "stop")
    with closing(sqlite3.connect(queue.home / "queue.db")) as database, database:
        database.execute("UPDATE jobs SET waits_for = ? WHERE number = 2", ['[{"id": "1"}]'])
    queue.do("release", second)
    until(lambda: queue.row(second)["state"] == "succeeded")
