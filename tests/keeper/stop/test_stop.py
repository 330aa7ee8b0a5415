"""The promises of the stop."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import obit, read_json, until
from stage import (
    Running,
    alive,
    checked_report,
    children,
    events,
    kinds,
    pid_of,
    ready,
    saved,
    send,
    send_to_group,
    signals,
    stat,
    timeline,
)


def test_the_grace_outlives_the_shell():
    job = Running("sh -c '$A saver --saves; true'; $A next")
    report = job.stop_when_ready()
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)
    assert not events("next")
    assert (job.status, report["state"], report["escalated"]) == (143, "stopped", False)
    assert kinds(report) == ["stop-requested", "signalled"]
    assert f"SIGTERM from pid {os.getpid()}" in report["reasons"][0]["message"]


def test_the_kill_comes_no_sooner_than_the_grace_and_names_its_victim():
    job = Running("$A slow --stubborn; true", "--grace", "0.6")
    report = job.stop_when_ready()
    (stop,), (kill,) = timeline(report, "stop"), timeline(report, "kill")
    assert kill["at"] - stop["at"] >= 0.599
    assert report["escalated"]
    assert f"(pid {pid_of('slow')}) was still saving when the 0.6 s grace ended" in job.said


def test_a_long_grace_is_not_capped_and_not_waited_out():
    report = Running("exec $A saver --saves", "--grace", "90d").stop_when_ready()
    assert timeline(report, "stop")[0]["grace"] == 90 * 86400
    assert report["exit"]["code"] == 0


def test_a_second_request_sends_nothing_and_adds_its_reason():
    job = Running("exec $A saver --saves=TERM,HUP,INT --gate=go")
    ready()
    for count, number in enumerate((signal.SIGTERM, signal.SIGTERM, signal.SIGHUP), 1):
        job.stop(number)
        until(
            lambda n=count: (
                Path("report.json").exists() and len(read_json("report.json")["reasons"]) == n
            )
        )
        assert checked_report()["state"] == "stopping"
    Path("go").touch()
    assert kinds(job.finish()) == ["stop-requested"] * 3 + ["exited"]
    assert signals("saver") == ["SIGTERM"]


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_a_requested_stop_of_a_job_that_exits_0_gives_the_requesting_signal(name):
    job = Running("exec $A saver --saves")
    ready()
    job.stop(signal.Signals["SIG" + name])
    assert job.finish()["exit"]["code"] == 0
    assert (job.status, signals("saver")) == (128 + signal.Signals["SIG" + name], ["SIGTERM"])


@pytest.mark.parametrize(("options", "status"), [([], 7), (["--preserve-status"], 0)])
def test_a_requested_stop_gives_the_leaders_own_code(options, status):
    job = Running(f"exec $A saver --saves --code={status}", *options)
    assert job.stop_when_ready()["steps"][0]["failures"] == 0
    assert job.status == status


def test_a_signal_to_obits_whole_process_group_reaches_the_job_once():
    job = Running("$A saver --saves; true")
    ready()
    send_to_group(job.process.pid, signal.SIGTERM)
    job.finish()
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


def test_a_signal_to_both_of_obits_processes_is_one_request():
    job = Running("exec $A saver --saves")
    ready()
    send(job.keeper, signal.SIGTERM)
    job.stop()
    assert kinds(job.finish()) == ["stop-requested", "exited"]
    assert signals("saver") == ["SIGTERM"]


def test_a_hangup_under_nohup_is_no_request():
    job = Running("exec $A saver --saves --hears=USR1", prefix=["nohup"])
    ready()
    job.stop(signal.SIGHUP)
    job.stop(signal.SIGUSR1)
    until(lambda: signals("saver"))
    job.stop()
    assert [reason["signal"] for reason in job.finish()["reasons"]] == ["SIGTERM", None]


@pytest.mark.parametrize("name", ["INT", "usr2", "SIGHUP", "RTMIN"])
def test_the_stop_signal_can_be_chosen(name):
    short = name.upper().removeprefix("SIG")
    option = "--stubborn" if short == "USR2" else "--saves"
    job = Running(
        f"exec $A parent {option}={short} --needs-child -- $A worker",
        "--signal",
        name,
        "--grace",
        4 if option == "--saves" else 0.5,
    )
    job.stop_when_ready(2)
    assert signals("parent") == ["SIG" + short]
    assert saved("parent") == (option == "--saves")


def test_a_process_that_ignores_the_chosen_signal_gets_sigterm():
    Running("$A saver --saves & wait", "--signal", "INT").stop_when_ready()
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


def test_the_tree_scope_signals_everyone_at_once():
    job = Running("exec $A parent --saves --waits -- $A child --saves", "--scope", "tree")
    report = job.stop_when_ready(2)
    assert len({entry["at"] for entry in timeline(report, "signal")}) == 1
    assert signals("parent") == signals("child") == ["SIGTERM"]


def test_the_leader_scope_reaches_the_rest_once_the_leader_is_gone():
    job = Running(
        "$A other --saves & exec $A leader --saves", "--scope", "leader", "--hold-back", 0
    )
    job.stop_when_ready(2)
    assert events("other", "signal")[0]["at"] > events("leader", "saved")[0]["at"]
    assert signals("other") == ["SIGTERM"]


def test_a_parent_has_its_workers_until_it_has_saved():
    Running("exec $A trainer --saves --needs-child -- $A worker").stop_when_ready(2)
    assert saved("trainer") == 1


def test_a_parent_in_sigwait_counts_as_handling_the_signal():
    job = Running("exec $A trainer --sigwait --needs-child -- $A worker")
    ready(2)
    until(lambda: "sigtimedwait" in Path(f"/proc/{pid_of('trainer')}/wchan").read_text())
    job.stop_when_ready(2)
    assert saved("trainer") == 1


def test_a_parent_that_forwards_is_not_doubled():
    Running("$A parent --saves --forwards -- $A child --saves; true").stop_when_ready(2)
    assert (signals("child"), saved("child"), saved("parent")) == (["SIGTERM"], 1, 1)


@pytest.mark.parametrize(("options", "held"), [(["--grace", 3], 1.5), (["--hold-back", 0.3], 0.3)])
def test_a_silent_parent_holds_its_child_only_for_the_hold_back(options, held):
    job = Running("exec $A parent --saves --waits -- $A child --saves", *options)
    report = job.stop_when_ready(2)
    assert timeline(report, "signal")[1]["at"] - timeline(report, "stop")[0]["at"] >= held - 0.001
    assert saved("child") == 1


def test_what_is_started_during_the_grace_is_left_alone():
    Running("$A saver --saves --then='sleep 0.4' ; true").stop_when_ready()
    assert saved("saver") == 1


def test_an_upload_that_a_trap_leaves_behind_is_left_alone():
    script = "trap '(sleep 0.3; touch uploaded) & exit' TERM; $A plain & wait"
    Running(script).stop_when_ready()
    assert Path("uploaded").exists()


def test_a_suspended_process_is_woken_to_save():
    job = Running("$A saver --saves; true")
    ready()
    send(pid_of("saver"), signal.SIGSTOP)
    until(lambda: stat(pid_of("saver"))[0] == "T")
    job.stop_when_ready()
    assert saved("saver") == 1


@pytest.mark.parametrize(
    "script",
    [
        "$A saver --saves | gzip > out.gz",
        "exec $A parent --saves --forwards -- $A saver --saves",
    ],
)
def test_a_suspended_process_is_woken_though_it_is_held_back(script):
    job = Running(script, "--grace", "10m")
    ready(1 + ("parent" in script))
    send_to_group(pid_of("saver"), signal.SIGSTOP)
    until(lambda: stat(pid_of("saver"))[0] == "T")
    job.stop_when_ready()
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


def test_a_daemon_with_no_environment_is_found():
    Running("env -i $A saver --saves --daemon; exec $A plain").stop_when_ready(2)
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


def test_a_process_that_keeps_changing_its_pid_does_not_escape():
    hop = "trap '' TERM; hop() { [ -e over ] || [ $SECONDS -gt 50 ] || hop & }; hop"
    job = Running(f"exec 9>lock; flock 9; ({hop}); exec $A plain", "--grace", 0.3)
    assert job.stop_when_ready()["escalated"]
    subprocess.run(["flock", "--nonblock", "lock", "true"], check=True)


def test_a_child_forked_just_after_the_snapshot_is_signalled():
    script = "$A plain & for i in $(seq 1500); do sleep 50 & done; wait"
    report = Running(script, "--grace", 20).stop_when_ready()
    assert not report["escalated"]


def test_what_only_sigkill_reached_is_named():
    job = Running("trap : TERM; for i in 1 2 3; do $A run$i; done", "--grace", 1.5)
    report = job.stop_when_ready()
    assert [p["was"] for p in timeline(report, "kill")[0]["processes"]] == ["signalled", "late"]
    assert "was started during the 1.5 s grace" in job.said


def test_more_processes_than_descriptors_are_all_signalled():
    script = "for i in $(seq 200); do sleep 50 & done; exec $A plain"
    report = Running(script, prefix=["prlimit", "--nofile=32"]).stop_when_ready()
    assert len(timeline(report, "signal")) == 201
    assert not report["escalated"]


def test_the_child_of_a_thread_is_found():
    Path("threads.py").write_text(
        "import os, signal, threading\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "threading.Thread(target=os.system, args=['exec $A saver --saves']).start()\n"
    )
    Running("exec python3 threads.py").stop_when_ready()
    assert saved("saver") == 1


def test_a_bystander_is_not_signalled():
    with subprocess.Popen(["sleep", "50"]) as bystander:
        Running("exec $A plain", "--scope", "tree").stop_when_ready()
        assert bystander.poll() is None
        bystander.kill()


def test_sigkill_to_the_front_still_ends_in_an_orderly_stop():
    job = Running("env -i $A daemon --saves --daemon; $A saver --saves; true")
    ready(2)
    keeper = job.keeper
    send_to_group(job.process.pid, signal.SIGKILL)
    until(lambda: not alive(keeper))
    report = job.finish()
    assert (signals(""), saved("")) == (["SIGTERM"] * 2, 2)
    assert (report["state"], report["reason"]) == ("stopped", "stop-requested")


def test_sigkill_to_the_keeper_still_ends_in_an_orderly_stop():
    job = Running("env -i $A daemon --saves --daemon; exec $A saver --saves --code=5")
    ready(2)
    send(job.keeper, signal.SIGKILL)
    report = job.finish()
    assert (signals(""), saved("")) == (["SIGTERM"] * 2, 2)
    assert (job.status, report["state"], report["reason"]) == (125, "lost", "supervisor-lost")
    assert report["exit"]["code"] == 5


def test_a_stop_under_way_is_not_repeated_when_the_keeper_is_killed():
    job = Running("exec $A slow --stubborn", "--grace", 1.5)
    ready()
    job.stop()
    until(lambda: Path("report.json").exists() and timeline(read_json("report.json"), "signal"))
    send(job.keeper, signal.SIGKILL)
    report = job.finish()
    assert (signals("slow"), report["escalated"]) == (["SIGTERM"], True)


def test_what_a_killed_keeper_had_suspended_is_woken():
    trap = 'trap "" TERM; kill $p; kill -KILL $PPID; wait'
    script = f"trap '{trap}' TERM; $A saver --saves & p=$!; wait"
    Running(script, "--grace", "10m").stop_when_ready()
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


def test_the_children_that_obit_inherits_are_bystanders_even_in_a_rescue():
    prefix = ["bash", "-c", 'sleep 50 & echo $! >bystander; exec "$@"', "-"]
    job = Running("$A saver --saves; true", prefix=prefix)
    ready()
    bystander = int(Path("bystander").read_text())
    send(int(stat(stat(pid_of("saver"))[1])[1]), signal.SIGKILL)
    job.finish()
    assert saved("saver") == 1
    assert alive(bystander)
    send(bystander, signal.SIGKILL)


def test_a_job_that_kills_its_keeper_as_it_starts_is_still_stopped():
    done = obit("run", "sh", "-c", "kill -KILL $PPID; sleep 50")
    assert (done.returncode, "supervisor-lost" in done.stderr) == (125, True)


def test_a_quick_success_that_leaves_a_process_is_not_over():
    done = obit("run", "sh", "-c", "sleep 50 &")
    assert (done.returncode, "sent SIGTERM" in done.stderr) == (0, True)


def test_the_child_of_one_in_a_crowd_is_found():
    script = "for i in $(seq 700); do sleep 50 & done; sh -c '$A saver --saves; true' & wait"
    assert not Running(script).stop_when_ready()["escalated"]
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


def test_a_swarm_that_keeps_changing_its_pids_cannot_put_off_the_kill():
    Path("swarm.py").write_text("""
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
end = time.monotonic() + 20
for _ in range(3):
    os.fork()
open("swarming", "w").close()
while time.monotonic() < end:
    if os.fork():
        os._exit(0)
    time.sleep(0.005)
open("outlived", "w").close()
""")
    job = Running(f"{sys.executable} -S swarm.py; sleep 50", "--grace", 0.2)
    until(Path("swarming").exists, "the swarm")
    job.stop()
    assert job.finish()["escalated"]
    assert not Path("outlived").exists()


def test_no_grace_is_no_escalation_for_a_process_that_the_signal_ends():
    assert not Running("exec $A plain", "--grace", 0).stop_when_ready()["escalated"]


def test_a_suspended_keeper_still_holds_the_time_limit():
    job = Running("$A saver --saves", "--time", 2)
    ready()
    send(job.keeper, signal.SIGSTOP)
    assert (job.finish()["reason"], saved("saver")) == ("wall-time-limit", 1)


def test_a_suspended_helper_does_not_hold_up_the_end():
    Path("job.toml").write_text("".join(f'[steps.{n}]\ncommand = "$A {n} --saves"\n' for n in "ab"))
    job = Running("", "--file", "job.toml")
    ready(2)
    for helper in children(job.keeper):
        send(helper, signal.SIGSTOP)
    assert (job.stop_when_ready(2)["state"], saved("")) == ("stopped", 2)


def test_a_signal_during_the_on_end_command_stops_it_with_the_grace():
    job = Running("exit 3", "--on-end", "$A hook --saves --takes=2.5; true")
    assert job.stop_when_ready()["state"] == "failed"
    assert (signals("hook"), saved("hook"), job.status) == (["SIGTERM"], 1, 3)
