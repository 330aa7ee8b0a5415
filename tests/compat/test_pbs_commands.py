import getpass
import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

HOST = os.uname().nodename
TWO_SHELLS_DEEP = "cd $PBS_O_WORKDIR\nsh -c './stubborn; true'\ntrue\n"


def grace_given(report):
    at = {event["event"]: event for event in report.timeline}
    assert at["kill"]["at"] >= at["stop"]["at"] + at["stop"]["grace"] - 0.01
    return at["stop"]["grace"]


@pytest.mark.parametrize(
    ("submit", "delete", "grace"),
    [("", "", 1.5), ("-q other", "", 0.5), ("-K 1", "", 1), ("", "-W 1", 1)],
)
def test_qdel_signals_once_and_kills_after_the_nearest_kill_delay(site, submit, delete, grace):
    site.stubborn()
    site.do("qmgr", "set server kill_delay=0.5\ncreate queue batch; s q batch kill_delay = 1.5")
    id = site.do(f"qsub {submit}", TWO_SHELLS_DEEP)
    assert id == f"1.{HOST}"
    site.sees("started")
    site.do(f"qdel {delete} {id}")
    assert grace_given(site.ending("1")) == grace
    site.sees("started", "SIGTERM")


def test_what_qmgr_prints_it_reads(site):
    site.do(
        "qmgr -c 'create queue fast kill_delay=6,queue_type=e' -c 'set queue fast kill_delay += 1'"
    )
    site.do("qmgr -c 'set server default_queue = fast, kill_delay = 2'")
    printed = site.do("qmgr -c 'p s'")
    assert "set queue fast kill_delay = 7" in printed and "set server kill_delay = 2" in printed
    site.do("qmgr -c 'unset queue fast kill_delay; unset server kill_delay'")
    assert "kill_delay" not in site.do("qmgr -c 'list queue fast; list server'")
    site.do("qmgr", printed)
    site.do("qsub -h", "true")
    assert re.search(r"queue = fast\n(.*\n)*.*kill_delay = 7", site.do("qstat -f 1"))


def test_a_sites_queue_is_used_if_it_is_configured(site):
    site.configure(2, "[queues.long.defaults]\ngrace = 7\n")
    site.write("job.pbs", "#PBS -q long\n#PBS -h\ntrue\n")
    site.write("job.sbatch", "#SBATCH -p elsewhere -H\ntrue\n")
    site.do("obit submit --file job.pbs && obit submit --file job.sbatch")
    assert [(r["queue"], r["grace"]) for r in site.client.rows()] == [("long", 7), ("default", 30)]
    assert site.attempt("qsub job.pbs").stderr == ""


def test_qstat_follows_a_job_from_its_hold_to_its_exit_status(site):
    site.write("job.pbs", "#PBS -N a<b\n#PBS -l walltime=1:00,nodes=1:ppn=2\necho hi; exit 3\n")
    id = site.do("qsub job.pbs -h")
    assert site.do("qstat").split("\n")[2].split() == [
        id,
        "a<b",
        getpass.getuser(),
        "0",
        "H",
        "batch",
    ]
    assert site.attempt(f"qsig {id}").returncode == 170
    site.do(f"qrls {id}")
    site.ending("1")
    full = site.do(f"qstat -f {id}")
    assert full.startswith(f"Job Id: {id}\n") and "\n    job_state = C\n" in full
    assert "\n    exit_status = 3\n" in full and "Resource_List.walltime = 00:01:00" in full
    job = ElementTree.fromstring(site.do(f"qstat -x {id}")).find("Job")
    assert (job.findtext("Job_Name"), job.findtext("exit_status")) == ("a<b", "3")
    assert job.findtext("Resource_List/nodes") == "1:ppn=2"
    assert Path(job.findtext("Output_Path").partition(":")[2]).read_text() == "hi\n"
    ended = json.loads(site.do(f"qstat -x -f -F json {id}"))["Jobs"][id]
    assert (ended["job_state"], ended["Exit_status"]) == ("F", 3)
    assert ended["Resource_List"]["nodes"] == "1:ppn=2" and site.do("qstat -c") == ""
    assert re.search(rf"\n{id} .* 00:01:00 C ", site.do(f"qstat -u {getpass.getuser()}"))
    assert site.attempt(f"qdel {id}").returncode == 170


def test_an_array_is_one_row_and_its_tasks_can_be_chosen(site):
    site.client.pause()
    assert site.do("qsub -t 1-4", "true") == f"1[].{HOST}"
    site.do(f"qhold '1[2].{HOST}' && qdel -t 3-4 '1[]'")
    assert len(site.do("qstat").split("\n")) == 3
    assert [line.split()[4] for line in site.do("qstat -t").split("\n")[2:]] == list("QHCC")


def test_qsig_sends_the_signal_and_stops_nothing(site):
    site.stubborn()
    id = site.do("qsub", TWO_SHELLS_DEEP)
    site.sees("started")
    site.do(f"qsig -s USR1 {id}")
    site.sees("started", "SIGUSR1")
    assert " R " in site.do(f"qstat {id}")


@pytest.mark.parametrize(
    ("line", "status"),
    [("qstat 9", 153), ("qdel 9.host", 153), ("qdel", 2), ("qsub -Y", 2), ("qdel x", 1),
     ("qmgr -c 'set server kill_delay=soon'", 1), ("qmgr -c nonsense", 1), ("pbsdsh true", 1)],
)  # fmt: skip
def test_a_failure_has_torques_status(site, line, status):
    done = site.attempt(line)
    assert done.returncode == status and done.stderr.startswith(line.split()[0] + ": ")


def test_the_prologue_and_epilogue_get_torques_arguments_and_leave_no_mark(site):
    site.write("hook", "#!/bin/sh\nIFS='|'; echo \"$*\"\n")
    site.write(
        "job.pbs",
        "#PBS -N work -A acct -j oe -o out\n#PBS -l prologue=hook,epilogue=hook,walltime=60\n"
        "echo $$; kill -TERM $$\n",
    )
    id = site.do("qsub job.pbs")
    report = site.ending("1")
    assert [reason.message for reason in report.reasons] == ["killed by SIGTERM"]
    prologue, (pid,), epilogue = (line.split("|") for line in Path("out").read_text().splitlines())
    who, asked = [id, getpass.getuser(), site.do("id -gn"), "work"], prologue[4]
    assert prologue == [*who, asked, "batch", "acct"] and "walltime=60" in asked
    assert epilogue == [*who, pid, asked, epilogue[6], "batch", "acct", "271"]
    assert re.fullmatch(r"cput=[\d:]+,mem=\d+kb,vmem=\d+kb,walltime=[\d:]+", epilogue[6])


def test_the_epilogue_runs_after_the_time_limit(site):
    site.write("hook", 'echo "${10}" > status; exit 9\n')
    site.write("job.pbs", "#PBS -l epilogue=hook,walltime=1\nsleep 30\n")
    assert site.attempt("obit run --file job.pbs").returncode == 124
    assert Path("status").read_text() == "-11\n"


def test_a_failed_prologue_keeps_the_job_from_running(site):
    site.write("hook", "exit 5\n")
    site.write("job.pbs", "#PBS -l prologue=hook\ntouch ran\n")
    done = site.attempt("obit run --file job.pbs")
    assert done.returncode == 5 and "prologue failed" in done.stderr and not os.path.exists("ran")


def test_pbsdsh_runs_a_copy_for_each_processor(site):
    site.write(
        "job.pbs",
        "#PBS -l nodes=2:ppn=2 -j oe -o out\nsay='echo $PBS_VNODENUM/$PBS_NODENUM'\n"
        'for how in "" -s -u "-n 3" "-c 2"; do pbsdsh $how sh -c "$say" | sort | xargs; done\n'
        "pbsdsh sh -c 'exit $((PBS_VNODENUM == 2 ? 7 : 0))'\n",
    )
    assert site.attempt("obit run --file job.pbs").returncode == 7
    assert Path("out").read_text().splitlines() == [
        *["0/0 1/0 2/1 3/1"] * 2,
        *("0/0 2/1", "3/1", "0/0 1/0", "pbsdsh: task 2 exit status 7"),
    ]


def test_a_range_of_any_width_selects_the_tasks_within_it(site):
    site.do("echo true | qsub -h -t 1-5 && qdel -t 3-200000 '1[]'")
    assert site.attempt("qdel '1[3]'").returncode == 170
    assert site.attempt("qdel '1[2]'").returncode == 0
