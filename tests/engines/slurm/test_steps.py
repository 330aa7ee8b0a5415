"""The stop of srun's steps with `proctrack/cgroup`, where Slurm signals only a task's first process
and kills the rest when that has ended.
"""

from pathlib import Path

import pytest

from harness import until
from slurm_cluster import KILL_WAIT, Pool, lacking
from stage import events, ready, saved, signals, timeline

TERM = ["SIGTERM"]


@pytest.fixture(scope="module")
def pool():
    if reason := lacking(cgroups=True):
        pytest.skip(reason)
    with Pool(cgroups=True) as made:
        yield made


def wrapped(cluster, name, script, *options, srun="srun"):
    Path(f"{name}.sh").write_text(script + "\n")
    return cluster.shell(f"{srun} bash {name}.sh", "--name", name, *options)


def test_each_process_of_a_step_gets_the_cascade(cluster):
    scripts = {
        "wrapper": "$A wrapped --saves; $A next",
        "daemon": "$A daemon --saves --daemon; exec $A first",
        "parent": "exec $A parent --saves --needs-child -- $A loader",
        "trap": "trap 'kill $p; wait $p' TERM; $A forwarded --saves --takes=1 & p=$!; wait",
        "hasty": "trap 'kill $p' TERM; $A orphan --saves --takes=1 & p=$!; wait",
        "nested": "srun --overlap bash -c '$A inner --saves; true'; true",
        "tee": "exec > >(tee log); $A logged --saves; true",
    }
    savers = ["wrapped", "daemon", "parent", "forwarded", "orphan", "inner", "logged"]
    ids = [wrapped(cluster, name, script, "--grace", 100) for name, script in scripts.items()]
    ids.append(wrapped(cluster, "array", "$A task --saves; true", "--array", "1-2"))
    ready(len(savers) + 4)
    cluster.obit("stop", *ids)
    assert not any(cluster.ending(id)["escalated"] for id in ids[:-1])
    for name in savers:
        assert (name, signals(name), saved(name)) == (name, TERM, 1)
    assert not events("next") and Path("log").read_text() == "logged says goodbye\n"
    until(lambda: saved("task") == 2)
    assert signals("task") == TERM * 2


def test_a_script_s_end_on_one_node_does_not_have_another_node_s_program_killed(cluster):
    script = (
        "$A rank$SLURM_PROCID --saves --gate=gate$SLURM_PROCID --takes=$((2 * SLURM_PROCID)); true"
    )
    id = wrapped(cluster, "job", script, "--sbatch=-N2", srun="srun --kill-on-bad-exit")
    ready(2)
    Path("gate0").touch()
    cluster.obit("stop", id)
    until(lambda: saved("rank0"))
    Path("gate1").touch()
    assert not cluster.ending(id)["escalated"]
    assert signals("rank") == TERM * 2 and saved("rank") == 2


def test_a_step_that_is_told_late_has_its_whole_grace_and_no_other_step_is_touched(cluster):
    cluster.wrap("scontrol", '[ "$3" = step ] && sleep 4; exec $real "$@"')
    other = wrapped(cluster, "other", "$A bystander --stubborn; true")
    saves = wrapped(cluster, "saves", "$A slow --saves; true", "--grace", 4)
    stubborn = wrapped(cluster, "stubborn", "$A stubborn --stubborn; true", "--grace", 4)
    ready(3)
    cluster.obit("stop", saves, stubborn)
    assert not cluster.ending(saves)["escalated"] and saved("slow") == 1
    (kill,) = timeline(cluster.ending(stubborn), "kill")
    assert (kill["escalated"], kill["count"], signals("stubborn")) == (True, 1, TERM)
    assert cluster.pool.run("test", "-d", f"/proc/{events('stubborn')[0]['pid']}").returncode
    assert cluster.row(other)["state"] == "running" and not signals("bystander")


def test_a_kill_that_is_asked_for_waits_for_no_step(cluster):
    id = wrapped(cluster, "job", "$A stubborn --stubborn; true", "--grace", 100)
    ready()
    cluster.obit("stop", id)
    until(lambda: signals("stubborn"))
    cluster.obit("stop", id, "--grace", 0)
    steps = {entry["event"]: entry["at"] for entry in cluster.ending(id)["timeline"]}
    assert steps["kill"] - steps["stop"] < 10 and signals("stubborn") == TERM


def test_srun_is_not_blamed_for_a_time_limit(cluster):
    report = cluster.ending(wrapped(cluster, "job", "$A a --saves; true", "--time", 4))
    assert (report["reason"], report["cause"]) == ("wall-time-limit", None)


def test_a_task_gets_one_signal_if_slurm_sends_it_or_will_start_no_other_step(own_cluster):
    cluster = own_cluster(cgroups=True, MaxStepCount=1, KillWait=10 * KILL_WAIT)
    full = cluster.shell("srun $A full --saves --takes=1")
    cancelled = cluster.shell("srun $A cancelled --saves --takes=3", "--name", "cancelled")
    ready(2)
    cluster.obit("stop", full)
    cluster.pool.do("scancel", cluster.slurm_id("cancelled"))
    assert cluster.ending(full)["state"] == cluster.ending(cancelled)["state"] == "stopped"
    assert signals("full") == signals("cancelled") == TERM and saved("") == 2
