"""Several nodes, Slurm's own srun, and `obit run` in a script that was written by hand."""

import time
from pathlib import Path

from harness import until, written
from slurm_cluster import KILL_WAIT
from stage import checked_report, events, kinds, ready, saved, signals


def exits(report):
    return [(r["host"], r["exit"]["signal"] or r["exit"]["code"]) for r in report["ranks"]]


def test_one_report_has_every_rank_of_every_node(cluster):
    script = "echo $RANK $WORLD_SIZE $SLURMD_NODENAME $MASTER_ADDR $(ps -o comm= $PPID)"
    good = cluster.shell(script, "--nodes", 2)
    crash = "[ $RANK != 3 ] && exec $A r$RANK --saves --code=$RANK; until [ -e go ]; do sleep .1"
    launch = ("obit", "mpiexec", "-n", 4, "bash", "-c", crash + "; done; kill -SEGV $$")
    bad = cluster.submit("--nodes", 2, "--", *launch)
    assert exits(cluster.ending(good)) == [("n1", 0), ("n2", 0)]
    lines = sorted(cluster.obit("logs", good).splitlines())
    assert lines == ["0 2 n1 n1 obit-keeper", "1 2 n2 n1 obit-keeper"]
    ready(3)
    Path("go").touch()
    report = cluster.ending(bad)
    assert exits(report) == [("n1", 0), ("n1", 1), ("n2", 2), ("n2", "SIGSEGV")]
    assert report["reason"] == "rank-failed" and "rank 3" in report["reasons"][0]["message"]
    assert signals("r") == ["SIGTERM"] * 3


def test_a_stop_gives_each_node_one_signal_and_the_whole_grace(cluster):
    slow = f"exec $A slow$RANK --saves --hears=USR1 --takes={KILL_WAIT + 2}"
    saves = cluster.shell(slow, "--nodes", 2)
    stubborn = cluster.shell("exec $A stubborn$RANK --stubborn", "--nodes", 2, "--grace", 5)
    cancelled = cluster.shell("exec $A quick$RANK --saves", "--nodes", 2, "--name", "quick")
    killed = cluster.shell("exec $A killed$RANK --stubborn", "--nodes", 2)
    ready(8)
    cluster.obit("stop", killed, "--grace", 0)
    assert exits(cluster.ending(killed)) == [("n1", "SIGKILL"), ("n2", "SIGKILL")]
    until(lambda: cluster.row(saves)["state"] == "running")
    cluster.obit("signal", saves, "USR1")
    until(lambda: signals("slow") == ["SIGUSR1"] * 2)
    cluster.obit("stop", saves, stubborn)
    cluster.pool.do("scancel", cluster.slurm_id("quick"))
    assert (
        exits(cluster.ending(saves)) == exits(cluster.ending(cancelled)) == [("n1", 0), ("n2", 0)]
    )
    assert exits(cluster.ending(stubborn)) == [("n1", "SIGKILL"), ("n2", "SIGKILL")]
    assert {cluster.why(id)["state"] for id in (saves, stubborn, cancelled, killed)} == {"stopped"}
    assert signals("slow")[2:] == signals("stubborn") == signals("quick") == ["SIGTERM"] * 2


def test_srun_kills_its_tasks_at_sigterm_so_obit_signals_its_step(cluster):
    bare = "srun $A bare --saves & until grep -q bare events; do sleep .1; done; kill $!; wait $!"
    plain = cluster.shell(bare)
    slow = f"srun $A slow --saves --takes={KILL_WAIT + 2}; true"
    saves = cluster.shell(slow, "--sbatch=-N2")
    stubborn = cluster.shell("srun $A stubborn --stubborn", "--grace", 5)
    ready(4)
    cluster.obit("stop", saves, stubborn)
    assert cluster.ending(plain)["exit"]["code"] == 137 and not signals("bare")
    assert not cluster.ending(saves)["escalated"] and saved("slow") == 2
    assert cluster.ending(stubborn)["escalated"]
    assert cluster.pool.run("test", "-d", f"/proc/{events('stubborn')[0]['pid']}").returncode
    assert signals("slow") == ["SIGTERM"] * 2 and signals("stubborn") == ["SIGTERM"]


def test_run_begins_its_stop_one_grace_before_the_allocation_ends(cluster):
    Path("job.sh").write_text(
        "#!/bin/bash\n#SBATCH --time=1 -o out\n"
        "squeue -h -j $SLURM_JOB_ID -o %e > end\n"
        "obit run --grace 52 --retries 3 --retry-on wall-time-limit --report report.json -- "
        "sh -c 'echo $OBIT_DEADLINE > deadline; exec $A a --saves'\n"
        "echo $? > status\n"
    )
    cluster.pool.do("sbatch", "job.sh")
    assert written("status") == "124\n"
    report = checked_report()
    assert kinds(report) == ["wall-time-limit", "exited"] and report["attempt"] == 1
    assert signals("a") == ["SIGTERM"] and "allocation" in Path("out").read_text()
    end = time.mktime(time.strptime(Path("end").read_text().strip(), "%Y-%m-%dT%H:%M:%S"))
    assert 52 <= end - int(Path("deadline").read_text()) <= 54
