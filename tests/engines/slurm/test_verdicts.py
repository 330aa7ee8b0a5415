"""What Slurm does to a job, and what becomes of Slurm, end in the true state and reason."""

import os
import re
from pathlib import Path
from signal import SIGCONT, SIGSTOP

import pytest

from harness import until
from stage import events, kinds, ready, saved, signals, timeline

# The pids of the leader, the keeper, the front and slurmstepd.
LINEAGE = 'p=$$; for _ in 1 2 3 4; do echo $p; p=$(ps -o ppid= $p); done > "pids-$SLURM_JOB_NAME"; '


def lineage(name):
    return Path(f"pids-{name}").read_text().split()


def test_when_slurm_signals_everything_obit_adds_no_signal(cluster):
    script = "$A saver-{0} --saves --waits -- $A saver-{0}-child --saves --takes=1 & wait"
    ids = [cluster.shell(script.format(n), "--name", f"all{n}") for n in range(3)]
    quick = cluster.shell("exec $A quick --saves --takes=0", "--name", "quick")
    stubborn = cluster.shell("exec $A stubborn --stubborn", "--name", "stubborn")
    alone = cluster.shell("$A alone --saves --takes=5; true", "--name", "alone")
    ready(9)
    cluster.pool.do("scancel", *cluster.slurm_id("all0,all1,all2,quick,stubborn").split())
    cluster.pool.do("scancel", "--batch", "--signal=TERM", cluster.slurm_id("alone"))
    for report in map(cluster.ending, [*ids, quick, stubborn]):
        assert report["state"] == "stopped" and "CANCELLED" in report["reasons"][0]["message"]
        assert not timeline(report, "signal")
    assert signals("saver") == ["SIGTERM"] * 6 and saved("saver") == 6
    assert cluster.why(quick)["exit"]["code"] == 0
    assert cluster.ending(alone)["reason"] == "stop-requested"
    assert signals("alone") == signals("stubborn") == ["SIGTERM"] and saved("alone")


def kill_in_turn(cluster, id, name):
    """As Slurm does after KillWait, but the process killed second has time to see the first go."""
    leader, keeper, front, stepd = lineage(name)
    first, second = (keeper, front) if name.endswith("keeper") else (front, keeper)
    until(lambda: timeline(cluster.why(id), "stop"), "its stop")
    until(lambda: signals(name), "Slurm's signal")
    cluster.pool.send([SIGSTOP], stepd)  # or it would kill the rest at once
    cluster.pool.kill(first)
    until(lambda: "was killed" in str(cluster.why(id)["reasons"]), "the other to notice")
    cluster.pool.kill(second, leader)
    cluster.pool.send([SIGCONT], stepd)


def test_a_job_ends_alike_whichever_of_obits_processes_slurm_kills_first(own_cluster):
    cluster = own_cluster(KillWait=60)
    script = f"[ $OBIT_ATTEMPT = 2 ] && exit; {LINEAGE} exec $A $SLURM_JOB_NAME --stubborn"
    names = ("cancel-keeper", "cancel-front", "requeue-keeper", "requeue-front")
    ids = [cluster.shell(script, "--name", name, "--grace", 60) for name in names]
    ready(4)
    for name in names:
        command = ["scancel"] if name.startswith("cancel") else ["scontrol", "requeue"]
        cluster.pool.do(*command, cluster.slurm_id(name))
    for id, name in zip(ids, names, strict=True):
        kill_in_turn(cluster, id, name)
    for report in map(cluster.ending, ids[:2]):
        assert (report["state"], kinds(report)) == ("stopped", ["stop-requested"])
    for report in map(cluster.ending, ids[2:]):
        assert (report["state"], report["attempt"]) == ("succeeded", 2)
        assert kinds(report["earlier_attempts"][0]) == ["preempted"]


def test_a_job_that_slurm_kills_has_its_verdict_after_the_epilog(own_cluster):
    epilog, gate = Path("epilog").absolute(), Path("gate").absolute()
    epilog.write_text(f"#!/bin/sh\nfor _ in $(seq 600); do [ -e {gate} ] || sleep .1; done\n")
    epilog.chmod(0o755)
    cluster = own_cluster(Epilog=epilog, KillWait=1)
    cluster.wrap("squeue", 'rows=$($real "$@") && echo "$rows" | tee -a all')
    Path("all").touch()
    id = cluster.shell("exec $A stubborn --stubborn", "--name", "stubborn")
    ready()
    cluster.pool.do("scancel", "--name=stubborn")
    killed = re.compile(r"COMPLETING\|(0:)?9\|")
    until(lambda: len(killed.findall(Path("all").read_text())) > 3, "the daemon to ask again")
    gate.touch()
    report = cluster.ending(id)
    assert report["state"] == "stopped" and "CANCELLED" in report["reasons"][0]["message"]


def test_slurms_preemption_and_time_limit_are_reasons_and_can_be_continued(own_cluster):
    cluster = own_cluster()
    script = "[ $OBIT_ATTEMPT = 2 ] || exec $A $SLURM_JOB_NAME --saves"
    crowded = ("--cpus", 8, "--sbatch=-wn1", "--partition")
    ended = cluster.shell(script, "--name", "ended", *crowded, "cancels")
    continued = cluster.shell(script, "--name", "continued", "--continues", 1, *crowded, "cancels")
    requeued = cluster.shell(script, "--name", "requeued", *crowded, "requeues")
    late = cluster.shell(script, "--name", "late", "--time", "1h", "--sbatch=-wn2")
    ready(4)
    until(lambda: len(list(filter(Path.read_text, cluster.home.glob("slurm/*/0.requests")))) == 4)
    cluster.obit("daemon", "stop")  # or it would tell the keeper of the new end
    cluster.pool.do("scontrol", "update", "job", cluster.slurm_id("late"), "EndTime=now+1")
    cluster.pool.do("sbatch", "-wn1", "-c32", "--wrap=true")
    until(lambda: saved("late"), "Slurm, which looks at time limits every 30 s", 60)
    assert kinds(cluster.ending(ended)) == ["preempted", "exited"]
    for report in map(cluster.ending, (continued, requeued)):
        assert (report["state"], report["attempt"]) == ("succeeded", 2)
        assert kinds(report["earlier_attempts"][0]) == ["preempted", "exited"]
    report = cluster.ending(late)
    assert kinds(report) == ["wall-time-limit", "exited"]
    assert "TIMEOUT" in report["reasons"][0]["message"]
    assert signals("") == ["SIGTERM"] * 4


@pytest.mark.destructive
def test_a_job_whose_keeper_or_node_dies_is_lost(own_cluster):
    cluster = own_cluster(SlurmdTimeout=5)
    places = {"keeper": "-wn1", "both": "-wn1", "slurmd": "-wn2", "node": "-wn2"}
    ids = {
        name: cluster.shell(f"{LINEAGE} exec $A {name} --saves", "--name", name, "--sbatch", place)
        for name, place in places.items()
    }
    ready(4)
    cluster.pool.kill(lineage("keeper")[1], *lineage("both")[:3])
    cluster.pool.kill(cluster.pool.pid_of("n2"), *lineage("slurmd")[:3], *lineage("node"))
    reports = {name: cluster.ending(id) for name, id in ids.items()}
    assert {report["state"] for report in reports.values()} == {"lost"}
    assert kinds(reports["keeper"]) == ["supervisor-lost", "exited"] and saved("keeper")
    assert kinds(reports["both"]) == ["supervisor-lost"]
    assert reports["slurmd"]["reason"] in ("supervisor-lost", "node-failed")
    assert kinds(reports["node"]) == ["node-failed"]
    assert len(events("", "ready")) == 4


def test_an_absent_controller_loses_no_job(own_cluster):
    cluster = own_cluster(MessageTimeout=3)
    runs_on = cluster.shell("$A a --saves --gate=go --code=7 & until [ -e go ]; do sleep .1; done")
    stopped = cluster.shell("exec $A b --saves")
    ready(2)
    cluster.pool.stop_controller()
    new = cluster.shell("echo >> ran")
    cluster.obit("stop", stopped)
    assert kinds(cluster.ending(stopped)) == ["stop-requested", "exited"]
    until(lambda: "Unable to contact" in cluster.row(new)["waiting"], "the trouble to be told")
    cluster.pool.start_controller()
    assert cluster.ending(new)["state"] == "succeeded" and Path("ran").read_text() == "\n"
    assert cluster.row(runs_on)["state"] == "running"
    Path("go").touch()
    assert cluster.ending(runs_on)["state"] == "succeeded"


def test_an_id_that_was_never_recorded_is_found_and_not_submitted_again(cluster):
    submit = 'echo >> calls; until [ -e go ]; do sleep .05; done; $real "$@" > id'
    cluster.wrap("sbatch", submit)
    id = cluster.shell("echo >> ran", "--partition", "closed", "--hold")
    cluster.obit("release", id)  # submit would wait for sbatch
    until(Path("calls").exists, "sbatch")
    cluster.pool.kill(cluster.daemon())
    assert cluster.row(id)["state"] == "queued"  # the next daemon starts while sbatch still runs
    Path("go").touch()
    job = cluster.waits_in_slurm(id)
    assert job == Path("id").read_text().strip()
    cluster.pool.do("scontrol", "update", "job", job, "partition=main")
    assert cluster.ending(id)["state"] == "succeeded"
    assert Path("calls").read_text() == Path("ran").read_text() == "\n"


def test_a_script_that_slurm_starts_twice_runs_its_job_once(cluster):
    cluster.wrap("sbatch", '$real "$@" > first; $real "$@"')
    id = cluster.shell("echo >> ran; exec $A a --saves")
    ready()
    until(lambda: len(cluster.slurm_id("bash").split()) == 1, "one of them to give up")
    Path("over").touch()
    assert cluster.ending(id)["exit"]["code"] == 99 and Path("ran").read_text() == "\n"


def test_a_node_that_cannot_start_obit_says_why(cluster):
    cluster.wrap("sbatch", 'for last; do :; done; rm "${last%/*}/batch.json"; exec $real "$@"')
    report = cluster.ending(cluster.shell("true"))
    assert kinds(report) == ["launch-failed"]
    assert "that the nodes share" in report["reasons"][0]["message"]


def forget_a_cancelled_and_a_finished_job(cluster, accounting=False):
    """Both end while no daemon runs, and the finished one's journal is deleted."""
    ids = [cluster.shell("true", "--partition", "closed") for _ in range(2)]
    cancelled, finished = map(cluster.waits_in_slurm, ids)
    cluster.obit("daemon", "stop")
    cluster.pool.do("scancel", cancelled)
    cluster.pool.do("scontrol", "update", "job", finished, "partition=main")
    until(lambda: not cluster.pool.do("squeue", "-h"), "them to end")
    if accounting:
        states = ("sacct", "-X", "--noheader", "--format=State%30")
        expected = ["CANCELLED", "COMPLETED"]
        until(lambda: sorted(re.findall("[A-Z]{8,}", cluster.pool.run(*states).stdout)) == expected)
    (journal,) = cluster.home.glob("slurm/*/0.journal")
    os.unlink(journal)
    cluster.pool.stop_controller()
    for state in cluster.pool.folder.glob("state/job_state*"):
        state.unlink()
    cluster.pool.start_controller()
    assert not cluster.pool.do("squeue", "-h", "--states=all")
    return ids


@pytest.mark.destructive
def test_a_job_that_slurm_has_forgotten_and_that_left_no_journal_is_lost(own_cluster):
    cluster = own_cluster()
    for report in map(cluster.ending, forget_a_cancelled_and_a_finished_job(cluster)):
        assert report["state"] == "lost" and "forgotten" in report["reasons"][0]["message"]


@pytest.mark.destructive
def test_the_accounts_tell_what_the_controller_has_forgotten(own_cluster):
    cluster = own_cluster(accounting=True)
    ids = forget_a_cancelled_and_a_finished_job(cluster, accounting=True)
    cancelled, finished = map(cluster.ending, ids)
    assert kinds(cancelled) == ["stop-requested"]
    assert finished["state"] == "lost" and "COMPLETED" in finished["reasons"][0]["message"]


def test_a_script_can_requeue_itself_in_the_real_slurm(cluster):
    Path("a.sbatch").write_text(
        "#!/bin/bash\n#SBATCH --requeue\necho ${SLURM_RESTART_COUNT:-0} >> ran\n"
        '[ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 50; }\n'
    )
    report = cluster.ending(cluster.submit("--file", "a.sbatch"))
    assert (report["state"], report["earlier_attempts"][0]["reason"]) == ("succeeded", "preempted")
    assert Path("ran").read_text().split() == ["0", "1"]
    until(lambda: not cluster.pool.do("squeue", "-h"), "Slurm's own copy to be cancelled")


def test_a_time_that_is_all_that_slurm_allows_is_not_refused_for_its_grace(own_cluster):
    cluster = own_cluster(EnforcePartLimits="ALL")
    report = cluster.ending(
        cluster.shell("sleep 50", "--partition", "short", "--time", "1m", "--grace", 54)
    )
    assert report["reason"] == "wall-time-limit" and report["limits"]["time"] < 6
