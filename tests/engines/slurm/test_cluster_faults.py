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
