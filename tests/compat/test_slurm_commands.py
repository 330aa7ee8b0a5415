import json
import os
import re
from pathlib import Path

import pytest

from harness import until

HOST = os.uname().nodename
CHECKPOINTING = """#!/bin/bash
#SBATCH --time=0:30 --signal=B:USR1@28 --open-mode=append --output=out
save() { echo saved; scontrol requeue $SLURM_JOB_ID; exit 0; }
trap save USR1
echo "restarts: ${SLURM_RESTART_COUNT:-none}"
[ -n "$SLURM_RESTART_COUNT" ] && exit 0
sleep 60 &
wait
"""


@pytest.mark.parametrize("start", ["sbatch --wait", "obit run --file"])
def test_the_checkpoint_recipe_gets_a_second_attempt(site, start):
    site.do(f"{start} {site.write('job.sh', CHECKPOINTING)}")
    assert Path("out").read_text() == "restarts: none\nsaved\nrestarts: 1\n"


def test_sbatch_prints_and_exits_as_slurms_does(site):
    assert site.do("sbatch --wrap 'echo $SLURM_JOB_ID' -W") == "Submitted batch job 1"
    assert Path("slurm-1.out").read_text() == "1\n"
    done = site.attempt("sbatch --parsable --wait -a 1-3", "#!/bin/sh\nexit $SLURM_ARRAY_TASK_ID")
    assert (done.stdout, done.returncode) == ("2\n", 3)
    assert site.attempt("sbatch -W --wrap 'kill -KILL $$'").returncode == 1
    assert site.do("sacct -nP -X -o jobid,state,exitcode").split() == [
        *("1|COMPLETED|0:0", "2_1|FAILED|1:0", "2_2|FAILED|2:0", "2_3|FAILED|3:0", "3|FAILED|0:9")
    ]


def test_ranges_and_states_choose_among_the_tasks_of_a_huge_array(site):
    site.do("sbatch -H -a 1-200000 --wrap 'touch begun; sleep 60' && scancel '1_[3-9:3]'")
    stopped = "obit ls --json --state stopped"
    assert [row["index"] for row in json.loads(site.do(stopped))] == [3, 6, 9]
    refused = site.attempt("scancel '1_[1-150000]'")
    assert (refused.returncode, "at most 100000 tasks" in refused.stderr) == (1, True)

    site.do("scontrol release 1_1")
    until(Path("begun").exists)
    site.do("scancel -t running; obit wait 1.1 || true")
    assert [row["index"] for row in json.loads(site.do(stopped))] == [1, 3, 6, 9]


def test_a_range_of_any_width_selects_the_tasks_within_it(site):
    site.do("sbatch -H -a 1-5 --wrap true && scancel '1_[3-200000]'")
    assert site.do("squeue -ho %i") == "1_[1-2]"


def test_squeue_and_sacct_follow_jobs_to_their_cancellation(site):
    site.configure(1)
    site.do("sbatch -J first -t 10 --wrap 'sleep 60' && sbatch -J many -a 1-3,7 --wrap true")
    site.do("sbatch -d afterok:1 --wrap true")
    site.reaches("1", "running")
    heading, *rows = site.attempt("squeue").stdout.splitlines()
    assert heading == (
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)"
    )
    assert [(row.split()[0], row.split()[4], row.split()[-1]) for row in rows] == [
        ("1", "R", HOST),
        ("2_[1-3,7]", "PD", "(Resources)"),
        ("3", "PD", "(Dependency)"),
    ]
    assert site.do("squeue -h -j 1 -o '%T|%l|%.7j'") == "RUNNING|10:00|  first"
    assert site.do("squeue --noheader -r -n many -O ArrayTaskID:2").split() == list("1237")
    site.do("scontrol update JobId=1 TimeLimit=+5 && scontrol hold 2_7")
    assert re.search(r"JobState=RUNNING (?s:.*)TimeLimit=00:15:00", site.do("scontrol show job 1"))
    site.do("scancel '2_[1-3]' && scancel 1 && scancel 1 99")
    site.ending("1")
    assert site.do("squeue -h -j 1") == "" and site.do("squeue -ho %i,%r") == "2_[7],JobHeldUser"
    assert site.do("sacct -j 1 -b -p").splitlines() == [
        "JobID|State|ExitCode|",
        f"1|CANCELLED by {os.geteuid()}|0:15|",
        "1.batch|CANCELLED|0:15|",
    ]
    assert site.do("sacct -j 1 -X -o JobID,State%9").splitlines()[2].split() == ["1", "CANCELLE+"]


def test_sacct_has_a_row_for_each_step(site):
    script = "#!/bin/sh\nsrun true\nsrun sh -c 'exit $SLURM_PROCID'\nsrun -n1 sleep 60\n"
    site.do("sbatch -n2", script)
    rows = ["1.0|2|COMPLETED|0:0", "1.1|2|FAILED|1:0", "1.2|1|RUNNING|0:0"]
    until(lambda: site.do("sacct -nP -o jobid,ntasks,state,exit").split()[2:] == rows, "the steps")
    site.do("scancel 1")
    site.ending("1")
    assert site.do("sacct -nP -j 1.2 -o jobid,state,exitcode,avecpu") == "1.2|CANCELLED|0:15|"
    assert "|WorkDir|" in site.do("sacct -P -o all -S 01/31/20")


def test_a_singleton_waits_for_its_namesakes(site):
    site.do("sbatch -H -J a -A lab --wrap true && sbatch -J b -d singleton -W --wrap true")
    assert site.attempt("sbatch -J a -d singleton --wrap true").stderr == ""
    assert site.do("squeue -ho %i,%r").split() == ["1,JobHeldUser", "3,Dependency"]
    assert site.do("squeue -ho %i -A lab") == "1"
    site.do("scancel -A lab")
    assert site.ending("3").succeeded


def test_scontrol_shows_the_limits_that_programs_look_up(site):
    site.configure(2, "[defaults]\ngrace = 7\n")
    assert re.search(r"KillWait += 7 sec\nMaxArraySize += \d+\n", site.do("scontrol show config"))


def test_a_steps_variables_agree_on_its_layout(site):
    said = site.do(
        "srun -N3 -n4 sh -c 'echo $SLURM_NODEID.$SLURM_LOCALID/$SLURM_STEP_TASKS_PER_NODE'"
    )
    assert sorted(said.split()) == [f"{place}/2,1(x2)" for place in ("0.0", "0.1", "1.0", "2.0")]


def test_an_unknown_job_is_an_error_in_the_words_that_programs_look_for(site):
    done = site.attempt("squeue -j 9")
    assert (done.returncode, done.stderr) == (
        1,
        "slurm_load_jobs error: Invalid job id specified\n",
    )


def test_each_task_of_a_cancelled_step_gets_one_signal_and_the_whole_grace(site):
    site.configure(2, "[defaults]\ngrace = 1\n")
    site.stubborn()
    site.do("sbatch -n2", "#!/bin/sh\nsrun sh -c 'exec ./stubborn $SLURM_PROCID'\n")
    for task in "01":
        site.sees("started", name=task)
    site.do("scancel 1")
    assert site.ending("1").escalated
    for task in "01":
        site.sees("started", "SIGTERM", name=task)


def test_scancel_signals_the_steps_or_the_batch_shell(site):
    site.stubborn()
    script = "#!/bin/bash\ntrap 'echo USR1 >> shell' USR1\nsrun ./stubborn &\nwait; wait\n"
    site.do("sbatch", script)
    site.sees("started")
    site.do("scancel --signal=USR2 1")
    site.sees("started", "SIGUSR2")
    site.do("scancel --batch -s USR1 1")
    until(Path("shell").exists, "the shell's trap")
    site.do("scancel -s KILL 1")
    assert site.ending("1").state == "stopped"
    assert "SIGUSR1" not in dict(site.notes())


def test_a_job_that_forbids_it_is_not_requeued(site):
    site.do("sbatch -W --no-requeue -o out --wrap '! scontrol requeue $SLURM_JOB_ID'")
    assert "presently disabled" in Path("out").read_text()


def test_a_job_in_the_foreground_can_ask_about_itself_without_a_queue(site):
    site.write(
        "job.sh",
        "#SBATCH -J me -t 5 -o out\nsqueue -h -j $SLURM_JOB_ID -o '%j %T %l'\n"
        "scontrol show hostnames 'a[08-10],b' | xargs\nscancel $SLURM_JOB_ID; sleep 30",
    )
    assert "scancel" in site.attempt("obit run --file job.sh").stderr
    assert Path("out").read_text() == "me RUNNING 5:00\na08 a09 a10 b\n"
    assert site.client.status() is None


def test_srun_runs_the_jobs_tasks_as_numbered_steps(site):
    site.write("programs", "0 echo first\n1-200000 echo other %t %o\n* false\n")
    site.write(
        "job.sh",
        "#SBATCH -n 3 -o out\n"
        "srun -l --cpu-bind=none sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS/$SLURM_STEP_ID' | sort\n"
        "srun -n2 -o task-%s-%2t --export=ALL,WORD=hi sh -c 'echo $WORD'\n"
        "srun --multi-prog programs | sort\n"
        "srun sh -c 'exit $((SLURM_PROCID * 2))'\n",
    )
    assert site.attempt("obit run --file job.sh").returncode == 4
    assert Path("out").read_text().splitlines() == [
        *("0: 0/3/0", "1: 1/3/0", "2: 2/3/0", "first", "other 1 0", "other 2 1"),
        f"srun: error: {HOST}: task 1: Exited with exit code 2",
        f"srun: error: {HOST}: task 2: Exited with exit code 4",
    ]
    assert site.do("cat task-1-00 task-1-01") == "hi\nhi"


def test_exact_steps_take_turns_at_the_jobs_cpus(site):
    step = "srun -n1 --exact sh -c 'mkdir busy && sleep 0.2 && rmdir busy && echo ok' &"
    site.write("job.sh", f"#SBATCH -n 1 -o out\nfor i in 1 2 3; do {step} done; wait\n")
    site.do("obit run --file job.sh")
    assert Path("out").read_text() == "ok\n" * 3


def test_srun_outside_a_job_makes_one(site):
    assert sorted(site.do("srun -n2 sh -c 'echo $SLURM_PROCID'").split()) == ["0", "1"]
    assert site.do("srun cat", "typed") == "typed"
    failing = site.attempt("srun -n2 -K sh -c '[ $SLURM_PROCID = 1 ] && exit 3; sleep 30'")
    assert failing.returncode == 3
    assert "time limit" in site.attempt("srun -t 0:01 sleep 30").stderr


def test_a_step_has_a_time_limit_of_its_own(site):
    site.write("job.sh", "#SBATCH -o out\nsrun -Q -t 0:01 sleep 50; echo $?\n")
    site.do("obit run --file job.sh")
    assert Path("out").read_text() == "143\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("squeue -t sleepy", "Invalid job state"),
        ("sacct -o colour", "Invalid field"),
        ("scancel", "No job identification"),
        ("scancel -s USR1 9", "Invalid job id specified"),
        ("scontrol requeue 9", "Invalid job id specified"),
        ("sbatch --time=soon --wrap true", "not a time"),
        ("sbatch -c 999 --wrap true", "Batch job submission failed"),
        ("srun", "No command given"),
    ],
)
def test_a_failure_is_named_and_exits_1(site, line, words):
    done = site.attempt(line)
    assert done.returncode == 1 and done.stderr.startswith(f"{line.split()[0]}: error: ")
    assert words in done.stderr
