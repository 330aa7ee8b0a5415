import json
import re

import pytest

SLEEP = "executable = /bin/sleep\narguments = 60\nlog = log\n"


def test_a_cluster_is_submitted_waited_for_and_remembered(site):
    site.write(
        "job.sub",
        "executable = /bin/sh\narguments = \"-c 'echo $(Cluster) $(word); exit $(Process)'\"\n"
        'output = out.$(Process)\nlog = log\n+Project = "p$(Process)"\nqueue 3',
    )
    assert site.do("condor_submit word=hello job.sub") == (
        "Submitting job(s)...\n3 job(s) submitted to cluster 1."
    )
    assert site.do("condor_wait log 1") == "All jobs done."
    assert site.do("cat out.*") == "1 hello\n1 hello\n1 hello"
    site.ending("1")
    assert "0 jobs; 0 completed" in site.do("condor_q")
    shown = site.do("condor_history 1 -const 'ExitCode > 0' -af:j JobStatus ExitCode Project No")
    assert sorted(shown.split("\n")) == ["1.1 4 1 p1 undefined", "1.2 4 2 p2 undefined"]
    (ad,) = json.loads(site.do("condor_history 1.2 -json"))
    assert (ad["ClusterId"], ad["ProcId"], ad["Cmd"], ad["ExitBySignal"]) == (
        1,
        2,
        "/bin/sh",
        False,
    )
    assert site.do("condor_history -userlog ./log -af ClusterId") == "1\n1\n1"
    assert site.do("condor_history -userlog other -af ClusterId") == ""
    assert "\nExitCode = 2\n" in site.do("condor_history -l 1.2")
    assert re.search(r"\n +1\.0 .* C +\d+/\d+ .* /bin/sh -c", site.do("condor_history"))
    assert (
        site.do(r"condor_history 1.1 -format '%03d-' ExitCode -format '%s\n' Project") == "001-p1"
    )


def test_jobs_are_held_released_and_removed(site, events):
    site.configure(1)
    assert site.do("condor_submit -terse -batch-name mine -queue 2 -", SLEEP) == "1.0 - 1.1"
    site.reaches("1.0", "running")
    assert re.search(r" mine .* _ +1 +1 +2 1\.0-1\n", site.do("condor_q"))
    assert re.search(r"query: 1 jobs.*\n.*\nTotal for all users: 2 jobs", site.do("condor_q 1.0"))
    assert site.do("condor_hold -reason lunch 1.1") == "Job 1.1 held"
    assert "lunch" in site.do("condor_q -hold")
    assert re.search(r"1\.0 .* R .* sleep 60\n.*1\.1 .* H ", site.do("condor_q -nobatch"))
    assert site.attempt("condor_release 1.0").stderr == "Job 1.0 not held to be released\n"
    assert site.do("condor_release 1") == "All jobs in cluster 1 have been released"
    expired = site.attempt("condor_wait -wait 0 log")
    assert (expired.returncode, expired.stdout) == (1, "Time expired.\n")
    assert site.do("condor_rm 1.1") == "Job 1.1 marked for removal"
    of_the_second = [event for event in events() if event["Proc"] == 1]
    assert [event["EventTypeNumber"] for event in of_the_second] == [0, 12, 13, 9]
    assert "via condor_rm" in of_the_second[-1]["Reason"]
    site.do("condor_rm -constraint 'JobStatus == 2'; condor_wait log")
    site.ending("1")
    assert site.do("condor_history -af JobStatus") == "3\n3"
    assert site.attempt("condor_rm 1.0").returncode == 1
    site.do("condor_rm -forcex 1.0")  # Parsl's second command, however quick the stop was


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("condor_rm 7.0", "Job 7.0 not found"),
        ("condor_hold 7", "Couldn't find/hold all jobs in cluster 7"),
        ("condor_rm", "did not specify any jobs"),
        ("condor_q -nonsense", "unrecognized argument -nonsense"),
        ("condor_q -constraint '1 +'", "'1 +'"),
        ("condor_wait missing", "missing"),
        ("condor_submit executable=missing -queue 1", "missing does not exist"),
        ("condor_submit executable=/bin/true should_transfer_files=maybe -queue", "'maybe'"),
    ],
)
def test_a_failure_is_named_and_exits_1(site, line, words):
    done = site.attempt(line)
    assert done.returncode == 1 and words in done.stderr
