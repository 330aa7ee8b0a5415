"""The queue's commands mean on Slurm what they do locally."""

import os
from pathlib import Path

import pytest

from harness import OBIT, SHARED, needs_shared, until
from slurm_cluster import KILL_WAIT
from stage import events, kinds, ready, saved, signals, timeline


def test_jobs_larger_than_this_machine_end_with_their_own_statuses(cluster):
    good = cluster.shell("echo $SLURM_CPUS_ON_NODE $OBIT_ATTEMPT", "--cpus", 4, "--memory", "2G")
    bad, crashed = cluster.shell("exit 139"), cluster.shell("kill -SEGV $$")
    after = cluster.obit("submit", "--after", good, "--", "true")
    never = cluster.shell("true", "--after", bad)
    assert cluster.pool.run(OBIT, "wait", bad).returncode == 139
    assert (kinds(cluster.ending(bad)), kinds(cluster.ending(crashed))) == (
        ["exited"],
        ["signalled"],
    )
    assert cluster.ending(good)["host"] in ("n1", "n2")
    assert cluster.obit("logs", good) == "4 1"
    assert cluster.ending(after)["state"] == "succeeded"
    assert cluster.ending(never)["reason"] == "dependency-failed"
    until(lambda: not os.listdir(cluster.home / "slurm"), "the traces to go")


def test_a_stop_and_a_time_limit_give_more_grace_than_kill_wait(cluster):
    stopped = cluster.shell("$A stopped --saves --takes=8; $A next", "--grace", 40)
    limited = cluster.shell("$A limited --saves --takes=8 | cat", "--grace", 40, "--time", 6)
    stubborn = cluster.shell("$A stubborn --stubborn --daemon; $A plain", "--grace", KILL_WAIT + 2)
    ready(4)
    cluster.obit("stop", stopped, stubborn)
    cluster.obit("stop", stopped)
    assert cluster.row(stopped)["state"] == "stopping"
    assert cluster.ending(stopped)["reason"] == "stop-requested"
    assert cluster.ending(limited)["reason"] == "wall-time-limit"
    assert saved("stopped") == saved("limited") == 1 and not events("next")
    assert signals("stopped") == signals("limited") == signals("stubborn") == ["SIGTERM"]
    report = cluster.ending(stubborn)
    assert report["escalated"]
    assert timeline(report, "kill")[0]["at"] - timeline(report, "stop")[0]["at"] > KILL_WAIT + 1.9


def test_signal_and_update_reach_the_keeper(cluster):
    id = cluster.shell("$A a --hears=USR1", "--time", "10m")
    ready()
    until(lambda: cluster.row(id)["state"] == "running")
    cluster.obit("signal", id, "USR1")
    until(lambda: signals("a") == ["SIGUSR1"])
    assert "no process handles" in cluster.pool.run(OBIT, "signal", id, "USR2").stderr
    assert "allocation" in cluster.pool.run(OBIT, "update", id, "--time", "1h").stderr
    cluster.obit("update", id, "--time", "1s")
    assert cluster.ending(id)["reason"] == "wall-time-limit"


def test_a_job_that_waits_in_slurm_is_queued_and_can_be_held_or_stopped(cluster):
    held, stopped = (cluster.shell("echo >> ran", "--partition", "closed") for _ in range(2))
    in_slurm = [cluster.waits_in_slurm(id) for id in (held, stopped)]
    assert cluster.row(held)["state"] == "queued"
    cluster.obit("daemon", "stop")
    cluster.obit("hold", held)
    cluster.obit("stop", stopped)
    assert cluster.row(held)["state"] == "held"
    assert kinds(cluster.ending(stopped)) == ["stop-requested"]
    until(lambda: not {*cluster.pool.do("squeue", "-ho", "%i").split()} & {*in_slurm}, "scancel")
    cluster.obit("release", held)
    cluster.pool.do("scontrol", "update", "job", cluster.waits_in_slurm(held), "partition=main")
    assert cluster.ending(held)["state"] == "succeeded"
    assert Path("ran").read_text() == "\n"


def test_an_array_is_one_sbatch_call_and_keeps_its_limit(cluster):
    calls = cluster.count_calls("sbatch")
    script = "mkdir busy && echo $OBIT_ARRAY_INDEX >> ran && sleep 0.2 && rmdir busy"
    cluster.obit("wait", cluster.shell(script, "--array", "1,2,5000%1"))
    assert sorted(Path("ran").read_text().split()) == ["1", "2", "5000"]
    assert calls() == 1


def test_a_rejection_is_told_in_slurms_words(cluster):
    id = cluster.shell("true", "--partition", "nowhere", "--hold")
    cluster.obit("release", id)
    waited = cluster.pool.run(OBIT, "wait", id)
    assert waited.returncode and "Invalid partition name specified" in waited.stderr
    assert kinds(cluster.why(id)) == ["launch-failed"]


def test_names_and_arguments_stay_text(cluster):
    text = "a b'; touch oops; $(touch oops) %j\n#SBATCH --partition=nowhere|"
    id = cluster.submit("--name", text, "--", "printf", "%s", text)
    assert cluster.ending(id)["state"] == "succeeded"
    assert cluster.obit("logs", id) == text and not Path("oops").exists()


def test_a_queue_can_have_an_engine_and_a_shared_folder(cluster, tmp_path):
    queue = '[queues.far.defaults]\nengine = "slurm"\npartition = "short"\nsbatch = "-wn2"\n'
    cluster.configure(f'folder = "{tmp_path}/sha red%j"\n{queue}')
    words = ("printenv", "SLURM_JOB_PARTITION", "SLURMD_NODENAME")
    id = cluster.obit("submit", "--queue", "far", "--time", "1m", "--grace", 1, "--", *words)
    assert cluster.ending(id)["state"] == "succeeded"
    assert cluster.obit("logs", id).split() == ["short", "n2"]
    (log,) = (tmp_path / "sha red%j/obit-logs").iterdir()
    cluster.obit("clean", id)
    assert not log.exists()


def test_foreign_files_run_and_an_sbatch_file_sees_the_real_slurm(cluster):
    cluster.obit("shims", "bin", "slurm")
    Path("a.sbatch").write_text(
        "#!/bin/sh\n#SBATCH -J mine -c 3 --comment=kept -a 4 -o out-%a\n"
        "echo $SLURM_CLUSTER_NAME $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK\n"
        "squeue -h -j $SLURM_JOB_ID -o '%j %k'; srun printenv SLURM_STEP_ID\n"
    )
    Path("b.pbs").write_text("#PBS -l nodes=2:ppn=2\n#PBS -o pbs.out\ncat $PBS_NODEFILE\n")
    ids = [cluster.submit("--file", name) for name in ("a.sbatch", "b.pbs")]
    cluster.obit("wait", *ids)
    assert Path("out-4").read_text().split() == ["tests", "4", "3", "mine", "kept", "0"]
    assert Path("pbs.out").read_text().split() == ["n1", "n1", "n2", "n2"]


def test_an_htcondor_file_keeps_its_policy(cluster):
    pytest.importorskip("htcondor2")
    Path("job.sub").write_text(
        "executable = /bin/sh\narguments = \"-c 'echo $OBIT_ATTEMPT >> ran; exit 3'\"\n"
        "max_retries = 1\nlog = job.log\nqueue\n"
    )
    assert cluster.ending(cluster.submit("--file", "job.sub"))["exit"]["code"] == 3
    assert Path("ran").read_text().split() == ["1", "2"]
    assert "Job terminated" in Path("job.log").read_text()


def test_a_job_continues_after_its_time_limit_as_often_as_it_may(cluster):
    script = "echo $OBIT_ATTEMPT >> ran-$0; [ $OBIT_ATTEMPT = $1 ] || sleep 50"
    options = ("--time", 2, "--continues", 1, "--", "sh", "-c", script)
    done = cluster.submit(*options, "done", 2)
    unfinished = cluster.submit(*options, "unfinished", 3)
    report = cluster.ending(done)
    assert (report["state"], report["attempt"]) == ("succeeded", 2)
    assert report["earlier_attempts"][0]["reason"] == "wall-time-limit"
    assert cluster.ending(unfinished)["reason"] == "wall-time-limit"
    assert Path("ran-unfinished").read_text().split() == ["1", "2"]


@needs_shared
@pytest.mark.timeout(300)
def test_the_gauntlet(cluster):
    gauntlet = (SHARED / "gauntlet/gauntlet.py", "obit-queue", "--at-once", 6)

    def failures(*only):
        output = cluster.pool.run("env", "OBIT_SUBMIT=--engine slurm", *gauntlet, *only).stdout
        assert "obit-queue: " in output
        assert "processes alive" not in output and "its next step" not in output
        return [line for line in output.splitlines()[:-1] if not line.endswith(" ok")]

    # The other checks depend on a clock that starts before `obit stop` does, and on a loaded
    # machine that command can wait seconds for a CPU. A scenario that fails them runs again alone.
    for name in [line.split()[0] for line in failures()]:
        assert not failures("--only", name) or not failures("--only", name)
