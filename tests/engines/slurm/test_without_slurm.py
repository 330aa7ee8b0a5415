"""What needs no cluster: options, `--continues` on this machine, and the merging of verdicts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from obit.engines.slurm import verdict
from obit.engines.slurm.request import arguments
from obit.engines.slurm.spool import Tail
from obit.engines.slurm.verdict import FORGOTTEN, SlurmStatus
from obit.formats import read_job_file
from obit.model.spec import command_job
from obit.wire.journal import events_in

from harness import OBIT, obit, read_json, until
from stage import Running, children, pid_of, ready, saved, signals


@pytest.fixture
def daemon():
    yield
    obit("stop", "--all", "--grace", 0)
    obit("wait", "--all")
    obit("daemon", "stop")


def ending(id):
    obit("wait", id)
    return json.loads(obit("why", id, "--json").stdout)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--partition", "gpu"], "--engine slurm"),
        (["--nodes", "2"], "--engine slurm"),
        (["--engine", "slurm", "--sbatch", "--qos long"], "join each to its value"),
        (["--engine", "slurm", "--sbatch", "--wrap=ls"], "could not follow"),
    ],
)
def test_options_that_would_mislead_are_refused(daemon, options, words):
    done = obit("submit", *options, "--", "true")
    assert done.returncode == 125 and words in done.stderr


def test_submit_fails_with_the_words_of_an_sbatch_that_rejects_the_job(daemon, monkeypatch):
    """A stand-in, since submit gives up on the real one if a loaded machine makes it slow."""
    lines = ["sbatch: error: name an account and try again"]
    lines += ["sbatch: error: Batch job submission failed: Invalid account"]
    Path("sbatch").write_text("#!/bin/sh\n" + "".join(f"echo {s} >&2\n" for s in lines) + "exit 1")
    Path("sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")
    done = obit("submit", "--engine", "slurm", "--array", "1-2", "--", "true")
    assert (done.returncode, done.stdout) == (125, "1\n")
    assert done.stderr == f"obit: job 1 was rejected: {'; '.join(lines)}\n"
    assert ending(1)["reason"] == "launch-failed"


def test_a_local_job_continues_and_a_rerun_counts_afresh(daemon):
    id = obit("submit", "--time", "0.2", "--continues", 2, "--", "sleep", 50).stdout.strip()
    report = ending(id)
    assert (report["reason"], report["attempt"]) == ("wall-time-limit", 3)
    obit("rerun", id)
    assert ending(id)["attempt"] == 6
    assert ending(obit("submit", "--continues", 2, "--", "false").stdout.strip())["attempt"] == 1


def test_the_count_bounds_local_preemption_too(daemon):
    Path(os.environ["OBIT_HOME"]).mkdir()
    Path(os.environ["OBIT_HOME"], "config.toml").write_text("cpus = 1\n")
    job = ("--", "sh", "-c", "touch began; sleep 50")
    id = obit("submit", "--preemptible", "--continues", 0, *job).stdout.strip()
    until(Path("began").exists)
    obit("submit", "--", "true")
    report = ending(id)
    assert (report["reason"], report["attempt"]) == ("preempted", 1)


def test_a_look_alikes_job_id_is_not_taken_for_an_allocation():
    Path("a.sbatch").write_text("#!/bin/sh\n#SBATCH -t 1\n$O run --report r.json -- true\n")
    env = {**os.environ, "O": OBIT, "SLURM_JOB_END_TIME": "1"}
    assert obit("run", "--file", "a.sbatch", env=env).returncode == 0
    assert read_json("r.json")["limits"] == {}


@pytest.mark.parametrize("obit_first", [True, False])
def test_a_gap_in_slurms_round_of_signals_earns_no_second_one(monkeypatch, obit_first):
    """The real slurmstepd cannot be made to pause, so a process of that name stands in."""
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    job = Running("$A a --saves --takes=1.5 & wait")
    ready()
    groups = [[job.process.pid, job.keeper], [*children(job.keeper), pid_of("a")]]
    first, second = groups if obit_first else groups[::-1]
    script = f"""
import os, signal, time
open("/proc/self/comm", "w").write("slurmstepd")
for group in [[os.pidfd_open(pid) for pid in pids] for pids in {[first, second]}]:
    for fd in group:
        signal.pidfd_send_signal(fd, signal.SIGTERM)
    time.sleep(0.15)
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as stepd:
        report = job.finish()
        stepd.communicate(b"\n")
    assert signals("a") == ["SIGTERM"] and saved("a")
    assert report["reason"] == "stop-requested"


def test_slurms_limits_lie_beyond_the_keepers():
    spec = command_job(["x"]).replace(time=3600.0, grace=300.0, memory=1 << 30, gpus=0.5)
    assert {"--time=66", "--mem=1088", "--gres=gpu:1"} <= {*arguments(spec)}


def test_the_command_line_overrides_only_what_it_names_in_an_sbatch_file():
    Path("a.sbatch").write_text("#!/bin/sh\n#SBATCH -c 4 --gres=gpu:a100:2 --mem=1G -o x\n")
    (spec,) = read_job_file("a.sbatch").jobs
    words = {*arguments(spec.replace(cpus=2.0))}
    assert {"--cpus-per-task=2", "--gres=gpu:a100:2", "--mem=1G"} <= words
    assert not [word for word in words if word.startswith("--output")]


JOB = {"event": "job", "at": None, "id": "1", "name": "x", "attempt": 1, "host": "n1"}
JOB |= {"submitted_at": 0, "command": ["x"], "grace": 30, "limits": {}, "steps": [], "final": []}
JOB |= {"format": 1, "rules": {"grace": 30}, "keeper": {"pid": 1, "address": "@x"}}
WHOLE = events_in(
    [
        JOB,
        {"event": "start", "at": 0, "time": 0},
        {"event": "reason", "at": 1, "kind": "exited", "message": "exited with code 0"},
        {"event": "verdict", "at": 1, "exit": {"code": 0}},
        {"event": "end", "at": 1, "time": 1, "usage": {}},
    ]
)
STATES = ("COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED", "NODE_FAIL", "CANCELLED")


@pytest.mark.parametrize("standing", [FORGOTTEN, *map(SlurmStatus, STATES)], ids=lambda s: s.state)
def test_only_a_whole_journal_that_slurm_does_not_contradict_succeeds(standing):
    quiet = standing.state in ("COMPLETED", "FAILED", "FORGOTTEN")
    for length in range(1, len(WHOLE) + 1):
        report = verdict.merged("7", WHOLE[:length], {}, standing, 2.0)
        assert report.state.ended and report.reasons
        assert report.succeeded == (quiet and length == len(WHOLE))


def test_out_of_memory_comes_first_even_if_the_script_went_on():
    report = verdict.merged("7", WHOLE, {}, SlurmStatus("OUT_OF_MEMORY"), 2.0)
    assert [reason.kind for reason in report.reasons] == ["memory-limit", "exited"]


def reason(at, kind, message, **more):
    return events_in([{"event": "reason", "at": at, "kind": kind, "message": message, **more}])


SLURMS_TERM = reason(1, "stop-requested", "SIGTERM from pid 9 (slurmstepd)", sender="slurmstepd")
KEEPER_KILLED = reason(4, "supervisor-lost", "its keeper (pid 5) was killed by SIGKILL")
FRONT_KILLED = reason(4, "stop-requested", "obit (pid 4) was killed", then="end")
KEEPER_CRASHED = reason(4, "supervisor-lost", "its keeper (pid 5) was killed by SIGSEGV")
END = events_in([{"event": "end", "at": 4, "time": 4, "usage": {}}])


@pytest.mark.parametrize("killed", [KEEPER_KILLED, FRONT_KILLED], ids=["keeper", "front"])
@pytest.mark.parametrize(("term", "end"), [(SLURMS_TERM, []), (SLURMS_TERM, END), ([], [])])
def test_slurms_kill_of_one_of_obits_processes_is_no_reason_of_its_own(killed, term, end):
    report = verdict.merged("7", [*WHOLE[:2], *term, *killed, *end], {}, SlurmStatus("TIMEOUT"), 5)
    assert (report.state, [r.kind for r in report.reasons]) == ("stopped", ["wall-time-limit"])
    assert killed[0].message in [event.get("message") for event in report.timeline]


@pytest.mark.parametrize(
    ("events", "state"),
    [
        ([*KEEPER_KILLED, *SLURMS_TERM], "CANCELLED"),
        ([*KEEPER_KILLED, *END], "OUT_OF_MEMORY"),
        ([*SLURMS_TERM, *KEEPER_CRASHED], "CANCELLED"),
        ([*SLURMS_TERM, *KEEPER_KILLED], "FAILED"),
    ],
)
def test_a_keeper_whose_death_was_not_slurms_doing_leaves_its_job_lost(events, state):
    assert verdict.merged("7", [*WHOLE[:2], *events], {}, SlurmStatus(state), 5).state == "lost"


def test_a_file_may_arrive_late_in_pieces_and_with_holes():
    tail = Tail("journal")
    assert tail.read() == []
    Path("journal").write_bytes(b'{"n":1}\n{"n"\0\0\0\0{"n":3}\n')
    assert tail.read() == [{"n": 1}]
    Path("journal").write_bytes(b'{"n":1}\n{"n":2}\n{"n":3}\n{"n"')
    assert tail.read() == [{"n": 2}, {"n": 3}]
