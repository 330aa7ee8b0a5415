import re
import shutil
from pathlib import Path
from signal import SIGUSR1

import pytest

from obit.formats import Source, slurm
from obit.model.errors import BadInput
from obit.model.placeholders import fill

G = 1 << 30


def script(*directives, body="true"):
    return "#!/bin/bash\n" + "".join(f"#SBATCH {line}\n" for line in directives) + body + "\n"


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("10", 600),
        ("10:30", 630),
        ("1:00:00", 3600),
        ("1-12", 129600),
        ("1-", 86400),
        ("1-0:30", 88200),
        ("2-00:00:01", 172801),
        ("0", None),
        ("UNLIMITED", None),
    ],
)
def test_time_has_slurms_forms(job, written, seconds):
    assert job(script(f"--time={written}")).time == seconds


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        (
            "-N2 --ntasks-per-node=3 -c 2 --mem=1g",
            {"cpus": 12, "tasks": 6, "request_memory": 2 * G},
        ),
        ("-n 4 --ntasks-per-node=2 --gres=gpu:a100:2", {"nodes": 2, "gpus": 4}),
        ("-N 2-4 --gres=gpu", {"cpus": 2, "gpus": 2}),
        ("-N 2 -n 1", {"nodes": 1}),
        ("-G v100:2 --cpus-per-gpu=3 --mem-per-gpu=1G", {"cpus": 6, "request_memory": 2 * G}),
        ("-n 2 --gpus-per-task=2 --mem-per-cpu=1024", {"gpus": 4, "request_memory": 2 * G}),
        ("--job=a --job-n b --cpus-per-t 2", {"name": "b", "cpus": 2}),
        ("--gpus-per-node=a100 -mem=1G", {"gpus": 1, "request_memory": G}),
        ("--job-name= --array= --open-mode=a -- \\", {"name": None, "array": None, "append": True}),
        ("--mail-type=END FAIL -c 2", {"cpus": 2}),
        ("-J a#b", {"name": "a"}),
        ("\u2013mem=1G \u2013c2 \u2014time 1", {"request_memory": G, "cpus": 2, "time": 60}),
        ("--exclusive -H --nice=5 -D /x", {"hold": True, "priority": -5, "folder": "/x"}),
        ("-t 5 --signal=B:USR1@90", {"warn": (SIGUSR1, 90), "to": "leader"}),
        ("-t 5 --signal=sigusr1", {"warn": (SIGUSR1, 60), "to": "handlers"}),
        ("-t 1 --signal=USR1@90", {"warn": (SIGUSR1, 30)}),
        ("--signal=USR1", {"warn": None}),
    ],
)
def test_directives_are_read_as_totals(job, line, fields):
    spec = job(script(line))
    assert {name: getattr(spec, name) for name in fields} == fields


@pytest.mark.parametrize(("written", "cap"), [("[1-2]%1", 1), ("1-2%0", None), ("1,2,", None)])
def test_an_array_is_read_as_loosely_as_slurm_reads_it(job, written, cap):
    array = job(script(f"--array={written}")).array
    assert (array.indices, array.limit) == ((1, 2), cap)


@pytest.mark.parametrize(
    ("line", "gpus"),
    [("#SBATCH --gres=gpu:0", 0), ("#PBS -l select=1:ngpus=0", 0), ("#SBATCH --gres=tmp:1", None)],
)
def test_asking_for_no_gpus_differs_from_not_saying(check, line, gpus):
    assert check(f"{line}\ntrue")["jobs"][0]["gpus"] == gpus


def test_output_patterns_are_slurms(job):
    spec = job(script("-a 1-2 -o %x_%A_%3a_%u_%s_%q_%%j"))
    values = {"name": "n", "array_id": "7", "index": "2", "user": "u"}
    assert fill(spec.stdout, values.get) == "n_7_002_u_batch_%q_%j"
    assert spec.stderr == spec.stdout


def test_dependencies_name_obits_ids(job):
    after = job(script("-d afterok:1:2,afternotok:3,4")).after
    assert [one.id + one.on for one in after] == ["1success", "2success", "3failure", "4any"]


def test_each_task_has_a_number_that_leads_back_to_it(job):
    number = fill(job(script("-a 3")).env["SLURM_JOB_ID"], {"array_id": "17", "index": "3"}.get)
    assert number.isdigit()
    assert slurm.obit_id(number) == slurm.obit_id("17_3") == "17.3"


def test_nothing_is_dropped_in_silence(read):
    text = script("-A lab", "--tiem=5", "--site-thing 3", body=" #SBATCH -c2\ntrue\n#SBATCH -c3")
    job_file = read(text)
    assert job_file.warnings == [
        "job: line 2: -A lab means nothing here, and is ignored",
        "job: line 3: --tiem=5 means nothing here, and is ignored; did you mean --time?",
        "job: line 4: --site-thing 3 means nothing here, and is ignored",
        "job: line 5: #SBATCH -c2 is ignored: a directive must start in the first column",
        "job: line 7: #SBATCH -c3 is ignored: it comes after the first command, on line 6",
    ]
    assert not job_file.jobs[0].given("cpus")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--time=1h", "job: line 2: --time=1h: '1h' is not a time"),
        ("--mem=4X", "'4X' is not a size"),
        ("--job-name = x", "line 2: 'x' follows no option"),
        ("--cpus 2", "--cpus is ambiguous"),
        ("-n 0", "at least 1"),
        ("--array=0-10000000", "more tasks than the 10000000"),
        ("--signal=B:NOPE@5", "'NOPE' is not a signal"),
        ("hetjob", "heterogeneous"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(read, line, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(script(line))


def test_the_command_line_beats_variables_which_beat_the_script():
    options, operands = slurm.GRAMMAR.parse(["-Jc", "--mem-per-cpu", "1G", "file", "-x"])
    source = Source(name="file", text=script("-J a -t 1 -c 2 --mem=5G"))
    environ = {"SBATCH_JOB_NAME": "b", "SBATCH_TIMELIMIT": "2"}
    (spec,) = slurm.read(source, options, operands[1:], environ).jobs
    assert (spec.name, spec.time, spec.cpus, spec.request_memory) == ("c", 120, 2, 2 * G)
    assert spec.steps[0].argv[-1] == "-x"


def test_an_unknown_option_on_the_command_line_is_refused():
    with pytest.raises(BadInput, match="did you mean --time"):
        slurm.GRAMMAR.parse(["--tiem=5"])


def test_only_a_restarted_job_has_a_restart_count(run):
    body = "echo $SLURM_JOB_NAME $SLURM_NTASKS ${SLURM_RESTART_COUNT-none}; exit 1"
    assert run(script("-J n -n 2 -o %x.out", body=body), "--retries", "1").returncode == 1
    assert Path("n.out").read_text() == "n 2 none\nn 2 1\n"


@pytest.mark.skipif(not shutil.which("mpiexec.mpich"), reason="needs MPICH")
def test_mpiexec_starts_a_rank_for_each_task_without_slurm(run):
    result = run(script("-N 2 -n 3 -t 0:30 -o out", body="mpiexec.mpich echo rank"))
    assert result.returncode == 0, result.stderr
    assert Path("out").read_text() == "rank\n" * 3


def test_the_batch_shell_gets_its_warning(run):
    body = "trap 'echo saved; kill $!; wait; exit' USR1\nsleep 20 & wait"
    run(script("-t 1 --signal=B:USR1@58 -o out", body=body))
    assert Path("out").read_text() == "saved\n"
