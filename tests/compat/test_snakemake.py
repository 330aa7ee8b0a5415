"""Snakemake and its Slurm plugin, unmodified, through the shims. .ci/clients installs them."""

import contextlib
import signal
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness import until
from stage import ACTOR, default_signals, events, saved, signals

pytestmark = [
    pytest.mark.skipif(not find_spec("snakemake_executor_plugin_slurm"), reason="needs Snakemake"),
    pytest.mark.timeout(600),
]

PATIENCE = 240  # a rule's command is beneath three Snakemakes, each of which starts slowly
SNAKEFILE = f"""
rule quick:
    output: "quick.txt"
    threads: 2
    resources: mem_mb=200, runtime=10
    shell: "echo $SLURM_JOB_ID $SLURM_CPUS_PER_TASK > {{output}}"
rule slow:
    output: "slow.txt"
    resources: mem_mb=200, runtime=10
    shell: {ACTOR + " rule --saves --takes=1 --code=1; touch {output}"!r}
"""


@contextlib.contextmanager
def snakemake(target):
    Path("Snakefile").write_text(SNAKEFILE)
    polling = ("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1")
    with open("log", "w") as log:
        process = subprocess.Popen(
            ["snakemake", "--executor=slurm", "--jobs=1", *polling, "--", target],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=default_signals,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(Path("log").read_text())


def await_rule(process):
    until(lambda: events("rule", "ready") or process.poll() is not None, "the rule", PATIENCE)
    assert process.poll() is None


def test_a_rule_succeeds(site):
    with snakemake("quick.txt") as process:
        assert process.wait(PATIENCE) == 0
    assert Path("quick.txt").read_text() == "1 2\n" and site.ending("1").succeeded


def test_a_rule_s_command_saves_at_its_time_limit(site):
    with snakemake("slow.txt") as process:
        await_rule(process)
        site.do("scontrol update JobId=1 TimeLimit=0:01")
        assert site.ending("1").reason == "wall-time-limit"
        until(lambda: "TIMEOUT" in Path("log").read_text(), "Snakemake's verdict", PATIENCE)
    assert (signals("rule"), saved("rule")) == (["SIGTERM"], 1) and not Path("slow.txt").exists()


def test_ctrl_c_cancels_the_job_and_its_command_saves(site):
    with snakemake("slow.txt") as process:
        await_rule(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) != 0
    assert site.ending("1").reason == "stop-requested"
    assert (signals("rule"), saved("rule")) == (["SIGTERM"], 1) and not Path("slow.txt").exists()
