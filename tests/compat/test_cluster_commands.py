"""What workflow engines ask of a cluster, besides submitting to it."""

import json
import os
import re
import sys
from pathlib import Path

from obit.model.events import Note, every

from harness import until

HOST = os.uname().nodename


def notes(site, id):
    return " ".join(note.message for note in every(Note, site.client.report(id).events))


def test_the_machine_is_a_node_and_its_queues_are_partitions(site):
    site.configure(4, '[queues.short]\nmax = { time = "15m" }\n')
    site.do("sbatch --mem 1G --wrap 'sleep 50'")
    site.reaches("1", "running")
    assert [line.split() for line in site.do("sinfo -h").splitlines()] == [
        ["default*", "up", "infinite", "1", "mix", HOST],
        ["short", "up", "15:00", "1", "mix", HOST],
    ]
    assert site.do("sinfo -hO cpusstate:8,allocmem; sinfo -ht idle") == "1/3/0/4 1024"
    node = site.do("scontrol -a show -o nodes")
    assert re.fullmatch(r"NodeName=.* CPUTot=4 .*State=MIXED .*Partitions=default,short .*", node)
    assert re.search("Default=NO .*MaxTime=00:15:00", site.do("scontrol -o show partition=short"))
    assert f"np = 4\n     ntype = cluster\n     jobs = 0/1.{HOST}\n" in site.do("pbsnodes -a")
    assert site.do("sacctmgr -ns list user $USER format=account%256; sshare -Un -o Account") == ""


def test_an_unknown_option_or_field_is_refused_as_the_real_command_does(site):
    for line, status, words in [
        ("sbatch --nosuch", 255, "sbatch: unrecognized option '--nosuch'\nTry"),
        ("sinfo -Z", 1, "sinfo: invalid option -- 'Z'"),
        ("squeue -o %.4s", 1, "Invalid job format specification: s"),
        ("sacctmgr show qos format=colour", 1, "Unknown field 'colour'"),
        ("sacct --units=X", 1, "Invalid unit type 'X'"),
        ("pbsnodes -Z", 2, "pbsnodes: there is no option -Z"),
    ]:
        done = site.attempt(line)
        assert (done.returncode, done.stdout) == (status, "") and words in done.stderr
    done = site.attempt("scontrol show node elsewhere")
    assert (done.returncode, done.stdout, done.stderr) == (1, "Node elsewhere not found\n", "")


def test_what_a_job_asked_for_comes_back_in_the_unit_that_is_wanted(site):
    site.do("sbatch -H -a 1-3 --mem 1536M -C fast -o out --wrap true")
    asked = "sacct -nP --array -j 1_1 -o ReqMem,ReqTRES,AllocTRES,Constraints,StdOut,SubmitLine"
    out = Path("out").resolve()
    assert site.do(f"{asked} --units=G") == f"1.50G|cpu=1,mem=1.50G,node=1||fast|{out}|"
    assert site.do(f"{asked} --units=k").startswith("1572864K|")
    assert "ReqTRES=cpu=1,mem=1536M,node=1 AllocTRES=(null)" in site.do("scontrol -o show job 1_1")
    job = json.loads(site.do("squeue --json"))["jobs"][0]
    assert (job["features"], job["array_task_id"]) == ("fast", 1)
    assert site.do("obit pause >&2; sinfo -hO statecomplete") == "idle+drain"


def test_a_step_has_its_own_usage_in_columns_and_in_json(site):
    site.write("work.py", "held = b'1' * (100 << 20)\nraise SystemExit(3)\n")
    site.attempt(f"sbatch -W -n2 -t 5 --wrap 'srun -n1 -c1 {sys.executable} -S work.py'")
    cpu, memory, cpus = site.do("sacct -nP -j 1.0 -o TotalCPU,MaxRSS,NCPUS").split("|")
    assert cpu > "00:00.000" and 100 < int(memory[:-1]) >> 10 < 200 and cpus == "1"
    assert site.do("sacct -nP --noconvert -j 1.0 -o MaxRSS") == str(int(memory[:-1]) << 10)
    (job,) = json.loads(site.do("sacct --json"))["jobs"]
    assert job["state"]["current"] == "FAILED" and job["exit_code"]["return_code"] == 3
    assert job["steps"][1]["tres"]["requested"]["max"][0]["count"] == int(memory[:-1]) << 10
    (job,) = json.loads(site.do("squeue --json"))["jobs"]
    assert (job["job_id"], job["job_state"], job["time_limit"], job["cpus"]) == (1, "FAILED", 5, 2)


def test_qsub_prints_only_the_id_and_qalter_changes_what_the_job_is_told(site):
    site.write("job.pbs", "#PBS -q long -h -o out\necho $PBS_JOBNAME $PBS_NP $PBS_WALLTIME\n")
    assert site.do("qsub job.pbs 2>&1") == f"1.{HOST}"
    site.do("qalter -N new -l nodes=1:ppn=2,walltime=1:00 -h n 1")
    site.ending("1")
    assert Path("out").read_text() == "new 2 60\n" and "-q long names a site's" in notes(site, "1")


def test_scancel_names_what_it_cancels(site):
    done = site.attempt("scancel -v $(sbatch --parsable -H --wrap true)")
    assert done.stderr == "scancel: Terminating job 1\n"


def test_exported_functions_pass_through_the_shims_and_an_arrays_variables_do_not(site):
    site.write("child.sh", '#!/bin/bash\nsrun bash -c "module ${SLURM_ARRAY_TASK_ID-none}"\n')
    site.write("head.sh", "#!/bin/bash\nsbatch -W -o out child.sh\n")
    site.do("""bash -c 'module() { echo loaded $1; }; export -f module; sbatch -Wa7 head.sh'""")
    assert Path("out").read_text() == "loaded none\n"


def test_a_request_is_trimmed_to_what_its_head_job_leaves(site):
    site.configure(2, "trim = true\n[defaults]\nenforce = true\n")
    site.do("sbatch -W --mem 1G --wrap 'sbatch -W -c 64 --mem 500G --gres gpu:4 --wrap true'")
    trimmed = "CPUs from 64 to 1, memory from 500 GiB to 7 GiB, GPUs from 4 to 0"
    assert trimmed in notes(site, "2")
    assert site.client.report("1").limits["memory"] == 1 << 30


def test_a_head_job_that_blocks_its_child_is_told_so(site):
    site.do("sbatch --wrap 'sbatch -c 2 --wrap true; touch sent; sleep 50'")
    until(Path("sent").exists, "the child to be submitted")
    words = "cannot get CPUs until job 1, which submitted it, has ended"
    assert site.client.describe("2")["waiting"] == words and words in notes(site, "1")


def test_each_task_and_the_gpu_file_have_the_jobs_own_cards(site, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    show = "sh -c 'echo $CUDA_VISIBLE_DEVICES'"
    steps = f"srun -l {show} | sort\nsrun -n1 -G2 {show}\nsrun -n1 --gpu-bind map_gpu:1 -G2 {show}"
    site.write("job.sh", f"#SBATCH -n2 --gpus-per-task=1 -o out\n{steps}\n")
    site.write("job.pbs", "#PBS -l nodes=1:gpus=2 -o cards\ncat $PBS_GPUFILE\n")
    site.do("obit run --file job.sh; obit run --file job.pbs")
    assert Path("out").read_text() == "0: 5\n1: 7\n5,7\n7\n"
    assert Path("cards").read_text() == f"{HOST}-gpu5\n{HOST}-gpu7\n"


def test_pbs_obeys_umask_and_stages_files(site):
    site.write("stored", "data\n")
    staging = "#PBS -W stagein=own@host:stored,stageout=made@host:kept"
    site.write("job.pbs", f"#PBS -W umask=077 -j oe -o out\n{staging}\ncat own > made\n")
    site.do("umask 022; qsub -W block=true job.pbs")
    assert Path("kept").read_text() == "data\n"
    assert [os.stat(name).st_mode & 0o777 for name in ("made", "out")] == [0o600, 0o600]


def test_a_checkpointing_job_goes_on_and_is_left_in_the_queue_until_it_is_removed(site):
    site.write("work", "#!/bin/sh\necho x >> done; echo slice; [ $(wc -l < done) = 3 ] || exit 85")
    commands = "checkpoint_exit_code = 85\nleave_in_queue = true\noutput = out"
    policy = "on_exit_hold = (CumulativeSuspensionTime + NumHolds + ExitStatus) =!= 0"
    site.write("job.sub", f"executable = work\n{commands}\n{policy}\nqueue\n")
    site.do("condor_submit job.sub")
    assert site.ending("1").succeeded and Path("out").read_text() == "slice\n" * 3
    assert site.do("condor_q -af:j JobStatus; condor_history -af ProcId") == "1.0 4"
    assert site.do("condor_rm 1 >&2; condor_q -af ClusterId; condor_history -af ProcId") == "0"
