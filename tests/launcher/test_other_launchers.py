"""MPICH's, Open MPI's and torch's own launchers within a job: their entries in decide/programs."""

import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import until
from stage import Running, events, needs, ready, saved, signals, timeline

MPICH = "mpiexec.mpich -launcher fork -iface lo"
OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca btl self,vader"
OPEN_MPI += " --mca oob_tcp_if_include lo"
LAUNCHERS = [
    pytest.param(MPICH, marks=needs("mpiexec.mpich"), id="mpich"),
    pytest.param(OPEN_MPI, marks=needs("mpirun.openmpi"), id="openmpi"),
]


def signalled(report):
    return [event["command"] for event in timeline(report, "signal")]


def test_mpich_s_launcher_is_left_to_tell_its_ranks(program):
    report = Running(f"{MPICH} -n 3 {program} checkpoint; echo on").stop_when_ready(3)
    assert (signals("r"), saved("r"), report["escalated"]) == (["SIGTERM"] * 3, 3, False)
    assert signalled(report) == ["bash", "mpiexec.mpich"]


@needs("mpiexec.mpich")
def test_a_program_beneath_a_rank_s_script_that_traps_is_told_once():
    rank = "trap : TERM; sh -c '$A r --saves --takes=0.5; echo on' </dev/null; sleep 1"
    Path("rank.sh").write_text(rank)
    Running(f"{MPICH} -n 2 sh rank.sh").stop_when_ready(2)
    assert (signals("r"), saved("r")) == (["SIGTERM"] * 2, 2)


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("opening", ["", "trap 'echo bye' EXIT"])
def test_a_rank_s_script_outlasts_every_program_and_goes_no_further(launcher, opening):
    Path("rank.sh").write_text(f"{opening}\n$A r --saves --takes=$1 | tee log$1\n$A next")
    script = f"{opening}\n{launcher} -n 1 bash rank.sh 0.1 : -n 1 bash rank.sh 2.5"
    Running(script, "--grace", "10m").stop_when_ready(2)
    assert (signals("r"), saved("r"), events("next")) == (["SIGTERM"] * 2, 2, [])


@needs("mpiexec.mpich")
def test_a_rank_s_wrapper_outlasts_every_program_as_a_script_does():
    rank = "-n 1 perl -e 'system @ARGV' $A r --saves"
    Running(f"{MPICH} {rank} : {rank} --takes=0.8", "--grace", "10m").stop_when_ready(2)
    assert (signals("r"), saved("r")) == (["SIGTERM"] * 2, 2)


@needs("mpiexec.mpich")
def test_a_rank_s_script_outlasts_the_readers_of_every_program_s_output():
    reader = "perl -e '@all = <STDIN>; sleep shift; print @all' $1"
    Path("rank.sh").write_text(f"$A r --saves | {reader} >>log; $A next")
    job = Running(f"{MPICH} -n 1 bash rank.sh 0 : -n 1 bash rank.sh 1", "--grace", "10m")
    job.stop_when_ready(2)
    assert Path("log").read_text() == "r says goodbye\n" * 2


@needs("mpiexec.mpich")
@pytest.mark.parametrize(
    "rank",
    [
        "exec > >(tee log | gzip > log.gz); $A r --saves; $A next",
        "out=$($A r --saves '--then=head -c 200000 /dev/zero'); $A next",
        "$A r --saves & sleep 50; $A next",
    ],
)
def test_a_rank_s_suspended_script_holds_nothing_up(rank):
    Path("rank.sh").write_text(rank)
    Running(f"{MPICH} -n 2 bash rank.sh", "--grace", "10m").stop_when_ready(2)
    assert (signals("r"), saved("r"), events("next")) == (["SIGTERM"] * 2, 2, [])


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_rank_has_its_workers_until_it_has_saved(launcher):
    """Its input stays open, as a terminal would, and so does the launcher's pipe to rank 0."""
    script = f"{launcher} -n 1 $A r --saves --needs-child -- $A loader"
    job = Running(script, "--grace", "10m", stdin=subprocess.PIPE)
    with job.process.stdin:
        job.stop_when_ready(2)
    assert (signals("r"), saved("r")) == (["SIGTERM"], 1)


def test_open_mpi_s_ranks_are_told_in_place_of_their_launcher(open_mpi_program):
    """Their codes are not 0, which would make it signal the slower ones again."""
    patient = "--mca orte_abort_on_non_zero_status 0"
    script = f"{OPEN_MPI} {patient} -n 3 {open_mpi_program} checkpoint; echo on"
    report = Running(script).stop_when_ready(3)
    assert (signals("r"), saved("r"), report["escalated"]) == (["SIGTERM"] * 3, 3, False)
    assert signalled(report)[:4] == ["bash", *["program"] * 3]


@needs("mpirun.openmpi")
def test_open_mpi_s_ranks_have_longer_than_it_would_give_them():
    Running(f"{OPEN_MPI} -n 2 $A r --saves --takes=2.5").stop_when_ready(2)
    assert (signals("r"), saved("r")) == (["SIGTERM"] * 2, 2)


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("name", ["INT", "HUP", "USR1", "USR2"])
def test_the_chosen_stop_signal_reaches_each_rank_once(launcher, name):
    rank = f"$A r --saves --stubborn={name} --takes=0.5"
    job = Running(f"{launcher} -n 2 {rank}", "--signal", name, "--hold-back", 0.1)
    ready(2)
    job.stop()
    until(lambda: len(signals("r")) >= 2)
    if name.startswith("USR"):  # an actor only notes these
        with pytest.raises(AssertionError):
            until(lambda: len(signals("r")) > 2, patience=0.5)
        Path("over").touch()
    job.finish()
    assert signals("r")[:2] == ["SIG" + name] * 2
    assert name.startswith("USR") or (len(signals("r")), saved("r")) == (2, 2)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_message_reaches_each_rank_once(launcher):
    job = Running(f"{launcher} -n 2 $A r --saves --hears=USR1")
    ready(2)
    job.stop(signal.SIGUSR1)
    until(lambda: len(signals("r")) == 2)
    job.stop_when_ready(2)
    assert signals("r") == ["SIGUSR1"] * 2 + ["SIGTERM"] * 2


@needs("torchrun")
@pytest.mark.parametrize(
    ("grace", "option", "forwards"),
    [(20, "", True), (60, "", False), (60, "--shutdown-timeout=60", True)],
)
def test_torchrun_is_left_to_tell_its_workers_if_it_will_wait_for_them(grace, option, forwards):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        place = f"--master-addr 127.0.0.1 --master-port {probe.getsockname()[1]}"
    script = f"torchrun {place} {option} --nproc-per-node 2 --no-python $A r --saves --takes=1"
    report = Running(f"exec {script} 2>log", "--grace", grace).stop_when_ready(2)
    assert (signals("r"), saved("r"), report["escalated"]) == (["SIGTERM"] * 2, 2, False)
    assert (signalled(report)[0] in ("torchrun", "pt_elastic")) == forwards
