"""The queue's own faults, for jobs that it hands to Slurm. Stand-ins take them, and run none."""

import os
from pathlib import Path

import pytest

from harness import obit, until


@pytest.fixture
def submissions(monkeypatch):
    """Gives how often sbatch has been called."""
    Path("bin").mkdir()
    scripts = dict.fromkeys(("squeue", "sacct", "scancel", "scontrol"), "true")
    scripts["sbatch"] = f"cat > /dev/null; echo >> {os.getcwd()}/sbatched; echo 7"
    for name, script in scripts.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}/bin:{os.environ['PATH']}")
    Path("sbatched").touch()
    return lambda: len(Path("sbatched").read_text())


def test_a_job_waits_while_the_shared_folder_cannot_be_written(submissions, queue):
    Path("shared").touch()
    queue.configure(f'[slurm]\nfolder = "{os.getcwd()}/shared/obit"\n')
    id = queue.submit("--engine", "slurm", "true")
    until(lambda: "cannot be written" in obit("ls").stderr)
    queue.do("wait", queue.submit("true"))
    Path("shared").unlink()
    until(submissions)
    assert queue.row(id)["state"] == "queued"


def test_a_job_is_recalled_when_its_dependency_is_rerun(submissions, queue):
    first = queue.gated("first", before="[ $OBIT_ATTEMPT != 1 ] || exit 0; ", code=1)
    second = queue.submit("--engine", "slurm", "--after", first, "true")
    until(submissions)
    queue.do("rerun", first)
    assert queue.row(second)["waiting"] == f"waiting for job {first}"
    queue.open("first")
    assert (queue.ending(second)["reason"], submissions()) == ("dependency-failed", 1)


@pytest.mark.destructive
def test_a_job_whose_record_of_its_submission_is_garbled_is_not_submitted_again(submissions, queue):
    id = queue.submit("--engine", "slurm", "true")
    until(submissions)
    queue.do("daemon", "stop")
    (record,) = queue.home.glob("slurm/batch-*.json")
    record.write_bytes(bytes(50))
    assert record.stem in obit("ls").stderr
    assert (queue.row(id)["state"], submissions()) == ("held", 1)


def stand_in(name, script):
    Path("bin", name).write_text(f"#!/bin/bash\ncd {os.getcwd()}\n{script}\n")


def test_an_array_over_the_user_s_limit_is_fed_in_parts_and_a_shed_request_is_repeated(
    submissions, queue
):
    queue.configure('[slurm]\npoll = "0.2s"\nfile_delay = "0.2s"\n')
    refuse = 'echo "sbatch: error: Batch job submission failed: $1" >&2; exit 1'
    stand_in(
        "sbatch",
        f"""refuse() {{ {refuse}; }}
        mkdir shed 2>/dev/null && refuse 'Rate limit exceeded'
        [[ $* =~ --array=([0-9]+)-?([0-9]*) ]]
        first=${{BASH_REMATCH[1]}} last=${{BASH_REMATCH[2]:-$first}}
        ((last - first < 3)) || refuse QOSMaxSubmitJobPerUserLimit
        echo $first-$last >>taken; echo $first""",
    )
    stand_in(
        "sacct",
        'while IFS=- read a b; do echo "${a}_[$a-$b]|CANCELLED by 0|None assigned"; done <taken',
    )
    id = queue.submit("--engine", "slurm", "--array", "1-10", "true")
    assert queue.client.wait(ids=[id])["counts"] == {"stopped": 10}
    assert Path("taken").read_text().split() == ["1-2", "3-5", "6-7", "8-10"]


@pytest.mark.destructive
@pytest.mark.parametrize("status", ["9", "0:9"])
def test_a_killed_script_is_known_by_either_form_of_its_status(submissions, queue, status):
    queue.configure('[slurm]\npoll = "0.2s"\nfile_delay = "0.2s"\n')
    stand_in("squeue", f'echo "7|COMPLETING|{status}|0|n1|NONE|None|x|"')
    assert queue.ending(queue.submit("--engine", "slurm", "true"))["state"] == "lost"


def test_a_job_sees_what_the_site_set_on_its_node_and_not_what_the_daemon_had(
    submissions, queue, monkeypatch
):
    queue.configure('[slurm]\npoll = "0.2s"\nfile_delay = "0.2s"\n')
    stand_in(
        "sbatch", 'SCRATCH=/node SLURM_JOB_ID=7 sh "${@: -1}" </dev/null >node.out 2>&1; echo 7'
    )
    stand_in("squeue", 'echo "7|COMPLETED|0|0|n1|NONE|None|x|"')
    monkeypatch.setenv("WORD", "daemon's")
    queue.daemon()
    env = {**os.environ, "WORD": "mine", "SCRATCH": "/login"}
    id = queue.submit("--engine", "slurm", "sh", "-c", "echo $SCRATCH $WORD >got", env=env)
    assert (queue.ending(id)["state"], Path("got").read_text()) == ("succeeded", "/node mine\n")
