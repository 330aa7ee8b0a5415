"""A directive that changes a result is obeyed, or the file is refused, or there is a warning."""

from pathlib import Path

import pytest

from obit.compat.slurm.gpus import task_variables
from obit.formats import Source, htcondor, pbs, slurm
from obit.model.errors import BadInput

SGE, LSF = "#!/bin/sh\n#$ -t 1-3\ntrue\n", "#BSUB -J a[1-3]\ntrue\n"
DAG = "# a diamond\nJOB A a.sub\nJOB B b.sub\nPARENT A CHILD B\n"


def source(text):
    return Source(name="job", text=text)


@pytest.mark.parametrize(("text", "name"), [(SGE, "Grid Engine"), (LSF, "LSF"), (DAG, "DAGMan")])
def test_another_systems_file_is_named_and_refused(read, text, name):
    for reader in (read, lambda t: slurm.read(source(t)), lambda t: pbs.read(source(t))):
        with pytest.raises(BadInput, match=f"line [12]: .*{name}"):
            reader(text)


def test_condor_submit_names_a_dag():
    with pytest.raises(BadInput, match="DAGMan"):
        htcondor.read(source(DAG))


@pytest.mark.parametrize("text", [f"#SBATCH -n1\n{SGE}", f"cat > other <<E\n{SGE}E\n"])
def test_a_script_that_only_holds_such_lines_is_warned_of(text):
    (warning,) = slurm.read(source(text)).warnings
    assert "Grid Engine's #$ lines are ignored" in warning


def test_sbatch_reads_the_pbs_lines_of_a_script_that_has_none_of_its_own():
    text = "#PBS -N a -t 1-3\n#PBS -l nodes=2:ppn=2,walltime=1:30,mem=4gb\ntrue\n"
    (job,) = slurm.read(source(text)).jobs
    assert (job.name, job.cpus, job.time, job.request_memory) == ("a", 4, 90, 4 << 30)
    assert job.array.indices == (1, 2, 3)
    assert slurm.read(source(text), slurm.GRAMMAR.parse(["--ignore-pbs"])[0]).jobs[0].time is None


@pytest.mark.parametrize(
    "line", ["#SBATCH -a 1-2 -o all", "#SBATCH -a 1-2 -e e", "#PBS -J 1-2 -o o"]
)
def test_an_array_with_one_output_file_is_warned_of(read, line):
    (warning,) = read(f"{line}\ntrue\n").warnings
    assert "each empties it" in warning


def test_check_shows_the_padding_of_a_tasks_number(check):
    assert check("#SBATCH -a 2 -o out.%j\ntrue\n")["jobs"][0]["stdout"] == "out.{id}{index:09}"


def test_less_usual_directives_are_obeyed(job):
    Path("vars").write_bytes(b"A=1\0B=two words\0")
    made = job("#SBATCH -n2 --tres-per-task=cpu=3,gres/gpu:a100=2 --export-file=vars\ntrue\n")
    assert (made.cpus, made.gpus, made.env["B"]) == (6, 4, "two words")
    made = job("#PBS -J 1-9 -W max_run_subjobs=2 -l nice=5\ntrue\n")
    assert (made.array.limit, made.nice) == (2, 5)
    made = job("executable = /bin/false\nnoop_job = true\ndeferral_time = 2000000000\nqueue\n")
    assert (made.steps[0].argv[-1], made.begin) == ("exit 0", 2e9)


def test_a_policy_that_could_never_fire_is_warned_of(read):
    policy = 'periodic_remove = MY.Limit < time() - Nosuch && Owner != "Other" && NumHolds > 1e3'
    (warning,) = read(f"executable = /bin/true\n+Limit = 5\n{policy}\nqueue\n").warnings
    assert "names Nosuch, which is always undefined" in warning


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ({}, [None, None]),
        ({"gpus-per-task": "2"}, ["4,5", "6,7"]),
        ({"gres": "gpu:1"}, ["4", "4"]),
        ({"gres": "none"}, ["", ""]),
        ({"ntasks-per-gpu": "2"}, ["4", "4"]),
        ({"gpu-bind": "verbose,mask_gpu:0x3,c"}, ["4,5", "6,7"]),
    ],
)
def test_a_steps_options_choose_each_tasks_cards(given, seen):
    tasks = task_variables(given, {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, 4, 2, lambda n, _: range(n))
    assert [task.get("CUDA_VISIBLE_DEVICES") for task in tasks] == seen
