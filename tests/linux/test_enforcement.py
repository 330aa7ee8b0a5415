"""`obit run` holds memory and CPU-time limits, with a cgroup and without."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import OBIT, obit, read_json

MIB = 1 << 20
# Python acts on a signal that came during the allocation only after the next call has returned.
HOG = 'import time; kept = b"x" * (300 << 20); [time.sleep(0.1) for _ in range(600)]'
SAVER = "import signal, sys; signal.signal(15, lambda *_: (print('saved'), sys.exit()))\n"


def python(code):
    return "--", sys.executable, "-c", code


def run(*words):
    result = obit("run", "--report", "report.json", *words)
    return result, read_json("report.json")


def run_within(group, *words):
    join = ["sh", "-c", 'echo 0 > "$0" && exec "$@"', group.procs_file]
    command = [*join, OBIT, "run", "--report", "report.json", *words]
    result = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    return result, read_json("report.json")


@pytest.fixture(params=["cgroup", "proc"])
def enforcement(request, make_cgroup):
    if request.param == "cgroup":
        make_cgroup()
    return request.param


@pytest.fixture
def container(make_cgroup):
    """A cgroup in which the kernel kills the largest process at 150 MiB."""
    group = make_cgroup(150 * MIB)
    if group.version == 2:
        Path(group.path, "memory.oom.group").write_text("0")
    return group


def test_hard_memory_kills_the_whole_job_with_no_grace(enforcement):
    script = f"trap 'echo warned' TERM; sleep 60 & {sys.executable} -c '{HOG}'; wait"
    result, report = run("--enforcement", enforcement, "--memory", "100M", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (124, "")
    assert (report["state"], report["reason"]) == ("stopped", "memory-limit")
    assert (report["enforcement"], report["reasons"][0]["source"]) == (enforcement, "enforcer")
    assert report["exit"]["signal"] == "SIGKILL"
    assert "100 MiB" in report["reasons"][0]["message"]


def test_soft_memory_stops_with_the_grace(enforcement):
    result, report = run("--enforcement", enforcement, "--soft-memory=100M", *python(SAVER + HOG))
    assert (result.returncode, result.stdout) == (124, "saved\n")
    assert (report["reason"], report["enforcement"]) == ("memory-limit", enforcement)
    assert report["usage"]["peak_memory"] > 100 * MIB


def test_memory_shared_by_forked_workers_counts_once(enforcement):
    code = """
import os, time
kept = b"x" * (60 << 20)
os.fork(), os.fork(), os.fork()
time.sleep(0.7)
"""
    result, report = run("--enforcement", enforcement, "--memory", "200M", *python(code))
    assert (result.returncode, report["state"]) == (0, "succeeded")


@pytest.mark.parametrize("how", ["cgroup", "proc"])
@pytest.mark.parametrize("also", [(), ("--memory", "1G")], ids=["alone", "with-memory"])
def test_cpu_time_adds_up_over_children_that_have_ended(make_cgroup, how, also):
    if how == "cgroup":
        make_cgroup(needs_memory=bool(also))
    code = """
import os, time
for _ in range(200):
    if not os.fork():
        while time.process_time() < 0.05: pass
        os._exit(0)
    os.wait()
"""
    result, report = run("--enforcement", how, "--cpu-time", "0.5", *also, *python(SAVER + code))
    assert (result.returncode, report["reason"]) == (124, "cpu-time-limit")
    assert "saved" in result.stdout
    assert report["enforcement"] == how
    assert report["usage"]["cpu"] >= 0.5


def test_a_jobs_cgroup_is_removed_when_it_ends(make_cgroup):
    group = make_cgroup()
    result, report = run_within(group, "--memory", "100M", "--", "cat", "/proc/self/cgroup")
    assert report["enforcement"] == "cgroup"
    assert f"/{os.path.basename(group.path)}/obit-" in result.stdout
    assert not any(path.is_dir() for path in Path(group.path).iterdir())


@pytest.mark.parametrize(
    "options",
    [(), ("--memory", "1G"), ("--memory", "1G", "--enforcement", "proc")],
    ids=["no-limit", "looser-cgroup", "looser-sampled"],
)
def test_a_kill_under_an_outer_limit_is_named(container, options):
    result, report = run_within(container, *options, *python(HOG))
    assert (result.returncode, report["state"], report["reason"]) == (
        124,
        "stopped",
        "memory-limit",
    )
    assert "150 MiB" in report["reasons"][0]["message"]


def test_a_child_killed_under_an_outer_limit_counts_though_its_shell_succeeds(container):
    _, report = run_within(container, "--", "sh", "-c", f"{sys.executable} -c '{HOG}'; true")
    assert (report["state"], report["reason"]) == ("stopped", "memory-limit")


def test_a_sigkill_is_not_blamed_on_memory_without_evidence(container):
    run_within(container, *python(HOG))
    result, report = run_within(container, "--", "sh", "-c", "kill -KILL $$")
    assert (result.returncode, report["state"], report["reason"]) == (137, "failed", "signalled")
