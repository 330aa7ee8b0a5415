import os
from pathlib import Path

from obit.compat import NAMES

from harness import obit


def test_every_look_alike_has_a_shim_and_help(shims):
    assert sorted(os.listdir(shims)) == sorted(NAMES)
    overview = obit("--help").stdout.split()
    for name in NAMES:
        assert name in overview
        assert obit(name, "--help").stdout.startswith(f"usage: {name} ")


def test_shims_replace_their_own_files_and_no_others():
    assert obit("shims", "bin", "pbs").returncode == obit("shims", "bin", "pbs").returncode == 0
    Path("bin/srun").write_text("real")
    done = obit("shims", "bin")
    assert done.returncode == 125 and "bin/srun" in done.stderr
    assert Path("bin/srun").read_text() == "real" and not os.path.exists("bin/sbatch")


def test_a_job_never_reaches_the_real_commands_of_its_own_system(monkeypatch):
    os.mkdir("real")
    for name in ("squeue", "qstat"):
        Path("real", name).write_text("#!/bin/sh\necho real\n")
        Path("real", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}/real:{os.environ['PATH']}")
    Path("job.sh").write_text("#SBATCH -o out\nsqueue -ho %T; qstat; condor_q -af JobStatus\n")
    assert obit("run", "--file", "job.sh").returncode == 0
    assert Path("out").read_text() == "RUNNING\nreal\n2\n"


def test_a_plain_command_keeps_its_path():
    assert obit("run", "--", "printenv", "PATH").stdout == os.environ["PATH"] + "\n"
