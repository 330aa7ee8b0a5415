"""Real MPICH programs under `obit mpiexec`."""

import ctypes.util
import importlib.util
import os
import sys
from pathlib import Path

import pytest

from harness import obit
from stage import Running, checked_report, events, kinds, ready, saved, signals, timeline

CODES = "rank 0 exited 10; rank 1 exited 11; rank 2 exited 12; rank 3 exited 13"


def mpiexec(*words, **options):
    done = obit("mpiexec", "--report", "report.json", *words, **options)
    return done, checked_report()


def test_every_rank_s_status_arrives_at_the_time_limit(program):
    """The limit is brought forward once the ranks are ready, however long they took."""
    from obit.keeper.client import KeeperClient
    from obit.keeper.protocol import Update

    script = f"echo $OBIT_SOCKET >socket; $OBIT mpiexec -n 4 {program} checkpoint 2>said; echo on"
    job = Running(script, "--time", "1h")
    ready(4)
    with KeeperClient(Path("socket").read_text().strip()) as keeper:
        keeper.request(Update(time=0.01))
    report = job.finish()
    assert [signals(f"r{rank}") for rank in range(4)] == [["SIGTERM"]] * 4
    assert saved("r") == 4
    assert [(r["rank"], r["exit"]["code"]) for r in report["ranks"]] == [
        (rank, 10 + rank) for rank in range(4)
    ]
    assert Path("said").read_text() == f"obit: {CODES}\n"
    assert (job.status, kinds(report)) == (124, ["wall-time-limit", "signalled"])
    assert not report["escalated"]
    shell_died = timeline(report, "exit")[0]["at"]
    assert all(shell_died < event["at"] for event in timeline(report, "rank") if "exit" in event)
    assert CODES in obit("why", "report.json").stdout


def test_a_program_behind_a_wrapper_script_saves_and_finalizes(program):
    job = Running(f"$OBIT mpiexec -n 3 sh -c '{program} checkpoint; echo on' 2>said; echo on")
    report = job.stop_when_ready(3)
    assert [signals(f"r{rank}") for rank in range(3)] == [["SIGTERM"]] * 3
    assert saved("r") == 3 and not report["escalated"]
    assert Path("said").read_text() == "obit: ranks 0-2 killed by SIGTERM\n"


def test_ranks_find_each_other_across_programs(program):
    done, report = mpiexec("-n", 2, program, "hello", ":", "-np", 1, program, "hello")
    assert (done.returncode, done.stderr, report["state"]) == (0, "", "succeeded")
    assert sorted(done.stdout.splitlines()) == [
        f"rank {rank} of 3, sum 3, app {rank // 2}" for rank in range(3)
    ]


def test_a_published_name_can_be_looked_up(program):
    done, _ = mpiexec("-n", 2, program, "names")
    assert (done.returncode, done.stdout.count("a-port")) == (0, 2)


@pytest.mark.parametrize(
    ("mode", "status", "words"),
    [
        ("abort", 42, "called MPI_Abort with code 42"),
        ("crash", 137, "was killed by SIGKILL"),
        ("fail", 3, "exited with code 3"),
        ("leave", 1, "exited with code 0 without calling MPI_Finalize"),
    ],
)
def test_the_reason_names_the_rank_that_failed(program, mode, status, words):
    done, report = mpiexec("-n", 3, program, mode, 2)
    assert (done.returncode, report["state"]) == (status, "failed")
    assert (report["reason"], report["reasons"][0]["message"]) == ("rank-failed", f"rank 2 {words}")
    assert len(report["ranks"]) == 3 and not report["escalated"]
    assert f"rank 2 {words}" in done.stderr


@pytest.mark.parametrize("options", [(), ("--keep-going",)])
def test_a_rank_that_exits_before_init_leaves_none_waiting(program, options):
    done, report = mpiexec(*options, "-n", 2, program, "hello", ":", "true")
    assert (done.returncode, report["reason"], report["escalated"]) == (1, "rank-failed", False)
    assert report["reasons"][0]["message"].startswith("rank 2 exited with code 0 before MPI_Init")


MPI4PY = """
import json, os, signal, time
from mpi4py import MPI
world, told = MPI.COMM_WORLD, []
signal.signal(signal.SIGTERM, lambda *_: told.append(1))
assert MPI.get_vendor()[0] == "MPICH"
with open("events", "a") as events:
    print(json.dumps({"name": "", "event": "ready", "pid": os.getpid()}), file=events)
for _ in range(6000):
    if world.allreduce(len(told)) >= world.size:
        break
    time.sleep(0.01)
raise SystemExit(10 * world.allreduce(len(told)) + world.rank)
"""


def test_mpi4py_ranks_save_together(monkeypatch):
    library = ctypes.util.find_library("mpich")
    if not library or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpi4py and MPICH")
    # PyPI's wheel asks for libmpi.so.12, which Debian calls libmpich.so.12.
    os.symlink(next(Path("/usr/lib").glob(f"*/{library}")), "libmpi.so.12")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.getcwd())
    monkeypatch.setenv("MPI4PY_MPIABI", "mpich")
    Path("ranks.py").write_text(MPI4PY)
    report = Running(f"$OBIT mpiexec -n 2 {sys.executable} ranks.py; echo on").stop_when_ready(2)
    assert [rank["exit"]["code"] for rank in report["ranks"]] == [20, 21]
    assert len(events()) == 2


@pytest.fixture
def open_mpi(open_mpi_program, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_btl", "self,vader")
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")
    return open_mpi_program


def test_open_mpi_s_ranks_form_one_world_behind_a_wrapper_too(open_mpi):
    done, _ = mpiexec("-n", 3, "sh", "-c", f"{open_mpi} hello; true")
    assert sorted(done.stdout.splitlines()) == [f"rank {n} of 3, sum 3, app 0" for n in range(3)]


def test_open_mpi_s_ranks_save_together_at_a_stop(open_mpi):
    report = Running(f"$OBIT mpiexec -n 2 {open_mpi} checkpoint").stop_when_ready(2)
    assert [signals(f"r{rank}") for rank in range(2)] == [["SIGTERM"]] * 2
    assert saved("r") == 2 and not report["escalated"]


def test_an_abort_under_open_mpi_stops_the_other_ranks(open_mpi):
    done, report = mpiexec("-n", 2, open_mpi, "abort", 1)
    assert (done.returncode, report["reasons"][0]["message"]) == (42, "rank 1 exited with code 42")
