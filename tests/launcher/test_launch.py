"""`obit mpiexec` on programs that know nothing of MPI: what ranks get, and how a launch ends."""

import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from harness import OBIT, PATIENCE, obit, until
from stage import Running, checked_report, kinds, timeline


def mpiexec(*words, **options):
    done = obit("mpiexec", "--report", "report.json", *words, **options)
    assert "Traceback" not in done.stderr
    return done, checked_report()


def script(text, *options):
    job = Running(text, *options)
    return job, job.finish()


def output():
    return sorted(Path("stdout").read_text().splitlines())


def test_ranks_are_told_who_they_are():
    names = "$RANK $LOCAL_RANK $PMI_RANK $OBIT_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR"
    done, report = mpiexec("-n", 3, "sh", "-c", f"echo {names}; echo $MASTER_PORT >&2")
    assert sorted(done.stdout.splitlines()) == [f"{n} {n} {n} {n} 3 3 127.0.0.1" for n in range(3)]
    assert len({int(port) for port in done.stderr.split()}) == 1
    assert (done.returncode, report["name"], report["command"][:2]) == (
        0,
        "sh",
        ["obit", "mpiexec"],
    )
    exit = {"code": 0, "signal": None, "core": False}
    assert report["ranks"] == [
        {"rank": n, "launch": 1, "step": "sh", "host": report["host"], "exit": exit}
        for n in range(3)
    ]


def test_ranks_inherit_from_the_launcher_and_not_from_the_job(monkeypatch):
    monkeypatch.setenv("GONE", "here")
    cpu = min(os.sched_getaffinity(0))
    facts = (
        "echo $MINE ${GONE-unset} $MASTER_PORT ${PWD##*/} $(umask) $(ulimit -s) $(nice) $(nproc)"
        ' $(cat "$0"); echo seen >&3'
    )
    script(
        "mkdir sub; cd sub; unset GONE; umask 027; ulimit -s 4000; echo text >given;"
        f" MINE=1 MASTER_PORT=7 nice -n 19 taskset -c {cpu}"
        f" $OBIT mpiexec sh -c '{facts}' <(cat given) 3>three"
    )
    assert output() == ["1 unset 7 sub 0027 4000 19 1 text"]
    assert Path("sub/three").read_text() == "seen\n"


def test_each_program_has_its_own_folder():
    os.mkdir("sub")
    done, _ = mpiexec("-l", "pwd", ":", "--wdir", "sub", "pwd")
    assert sorted(done.stdout.splitlines()) == [f"[0] {Path.cwd()}", f"[1] {Path.cwd()}/sub"]


def test_input_goes_to_rank_0_and_lines_are_labelled_whole():
    words = "cat; printf 'a'; sleep 0.1; printf 'b\\nend'; echo oops >&2"
    done, _ = mpiexec("--label", "-n", 2, "sh", "-c", words, input="one\n")
    assert sorted(done.stdout.splitlines()) == ["[0] ab", "[0] end", "[0] one", "[1] ab", "[1] end"]
    assert sorted(done.stderr.splitlines()) == ["[0] oops", "[1] oops"]


def test_a_slow_reader_loses_no_labelled_output():
    script("$OBIT mpiexec -l -n 2 seq 300000 | (sleep 0.5; sort | uniq | wc -l)")
    assert output() == ["600000"]


def test_labelled_ranks_end_when_their_reader_has():
    _, report = script("$OBIT mpiexec -l -n 2 yes | head -1")
    assert "SIGPIPE" in {rank["exit"]["signal"] for rank in report["ranks"]}


def test_labelled_output_that_cannot_be_written_fails_the_launch():
    job, _ = script("$OBIT mpiexec -l echo words >/dev/full")
    assert job.status == 125 and "output was lost: No space left" in job.said


VICTIMS = """
exec 3<>fifo 4<fifo 3>&-
if [ $RANK = 5 ]; then
    exec 3>fifo; touch open
    until [ "$(cat waiting | wc -l)" = 7 ]; do sleep 0.02; done; eval "$1"
fi
until [ -e open ]; do sleep 0.02; done; sleep 0.2; echo >>waiting; read line <&4; exit 1
"""


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [("kill -SEGV $$", 139, "was killed by SIGSEGV"), ("exit 3", 3, "exited with code 3")],
)
def test_the_reason_names_the_first_to_fail_and_not_its_victims(ending, status, words):
    os.mkfifo("fifo")
    Path("waiting").touch()
    done, report = mpiexec("-n", 8, "sh", "-c", VICTIMS, "sh", ending)
    assert report["reasons"][0]["message"].startswith(f"rank 5 {words}")
    assert (done.returncode, report["reason"]) == (status, "rank-failed")


def test_keep_going_lets_the_others_finish():
    done, report = mpiexec("--keep-going", "-n", 3, "sh", "-c", "[ $RANK != 1 ] && sleep 0.5")
    assert [rank["exit"]["code"] for rank in report["ranks"]] == [0, 1, 0]
    assert (done.returncode, report["reason"]) == (1, "rank-failed")
    assert "ranks 0, 2 exited 0; rank 1 exited 1" in done.stderr


@pytest.mark.parametrize(
    ("rest", "reasons"),
    [
        ("", ["rank-failed", "exited"]),
        ("|| exit 9", ["rank-failed", "exited"]),
        ("; exit $?", ["rank-failed", "exited"]),
        ("|| true", ["exited"]),
        ("|| $OBIT mpiexec true; exit 9", ["exited"]),
    ],
)
def test_a_failed_launch_is_a_reason_unless_the_script_gets_over_it(rest, reasons):
    job, report = script(f"$OBIT mpiexec sh -c 'exit 4' {rest}")
    assert kinds(report) == reasons
    assert (report["state"] == "succeeded") == (rest == "|| true")
    assert timeline(report, "launch-failed")[0]["message"] == "rank 0 exited with code 4"
    assert "obit: rank 0 exited with code 4\n" in job.said


def test_launches_are_numbered_and_belong_to_their_steps():
    steps = "".join(
        f'[steps.{name}]\ncommand = "$OBIT mpiexec -n {count} true"\n'
        for name, count in (("one", 1), ("two", 2))
    )
    Path("job.toml").write_text(steps)
    _, report = script("", "--file", "job.toml")
    assert sorted(rank["step"] for rank in report["ranks"]) == ["one", "two", "two"]
    assert {rank["launch"] for rank in report["ranks"]} == {1, 2}
    assert "of step two: ranks 0-1 exited 0" in obit("why", "report.json").stdout


def test_each_attempt_has_its_own_ranks():
    done, report = mpiexec("--retries", 1, "-n", 2, "sh", "-c", "exit $((2 - OBIT_ATTEMPT))")
    assert (done.returncode, report["earlier_attempts"][0]["reason"]) == (0, "rank-failed")
    assert [(rank["launch"], rank["exit"]["code"]) for rank in report["ranks"]] == [(1, 0)] * 2


def test_a_limit_makes_a_job_of_its_own_within_another():
    job, report = script("$OBIT mpiexec --time 0.5 -n 2 sleep 30; echo $?")
    assert (output(), report["ranks"]) == (["124"], [])
    assert "wall-time-limit" in job.said


def test_a_keeper_that_has_gone_is_not_needed(monkeypatch):
    monkeypatch.setenv("OBIT_SOCKET", obit("run", "--", "printenv", "OBIT_SOCKET").stdout.strip())
    assert obit("mpiexec", "-n", 2, "echo", "hi").stdout == "hi\nhi\n"


def test_ranks_reach_the_report_of_a_queued_job():
    launch = (OBIT, "mpiexec", "--keep-going", "-n", 2, "sh", "-c", "exit 3")
    try:
        job = obit("submit", "--", *launch).stdout.strip()
        assert obit("wait", job).returncode == 3
        story = obit("why", job).stdout
    finally:
        obit("daemon", "stop")
    assert "ranks 0-1 exited 3" in story and "rank-failed" in story


def test_the_launcher_can_be_called_with_an_offset():
    code = """if True:
        import os
        from obit.launcher.launch import Plan, RankSpec, launch
        words = ["sh", "-c", "echo $RANK $LOCAL_RANK $WORLD_SIZE $MINE ${PMI_FD-none}; exit $RANK"]
        ranks = [RankSpec(argv=words, env={"MINE": name}, label=f"{name}: ") for name in "ab"]
        plan = Plan(ranks=ranks, environ=os.environ, first_rank=4, size=6, stop_on_failure=False)
        print({rank: exit.code for rank, exit in launch(plan).exits.items()})
    """
    _, report = script(shlex.join([sys.executable, "-c", code]))
    assert output() == ["a: 4 0 6 a none", "b: 5 1 6 b none", "{4: 4, 5: 5}"]
    assert [rank["rank"] for rank in report["ranks"]] == [4, 5]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("-n", 3, "no-such-program"), 127, "no-such-program: command not found"),
        (("sleep", 30, ":", "./"), 126, "./: is a folder"),
        (("--wdir", "nowhere", "true"), 126, "cannot work in"),
    ],
)
def test_a_program_that_cannot_start_is_named_once(words, status, message):
    done, report = mpiexec(*words)
    assert (done.returncode, report["reason"]) == (status, "launch-failed")
    assert done.stderr.count("\n") == 1 and message in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-n", 0, "true"), "at least one rank"),
        (("-n", "many", "true"), "-n:"),
        (("-n", 2), "nothing to run"),
        (("true", ":"), "nothing to run"),
        (("-n", 10**9, "true"), "file descriptors"),
        (("--hosts", "a", "true"), "no option --hosts"),
    ],
)
def test_a_bad_command_line_is_refused(words, message):
    done = obit("mpiexec", *words)
    assert (done.returncode, done.stderr.count("\n")) == (125, 1)
    assert message in done.stderr


@pytest.mark.parametrize("launcher", [(), ("run", "--", OBIT)])
def test_too_few_descriptors_is_said_before_any_rank_starts(launcher):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    done = obit(*launcher, "mpiexec", "-n", 100, "touch", "ran", preexec_fn=limit)
    assert done.returncode == 125 and not Path("ran").exists()
    assert "100 ranks need 164 file descriptors, and the limit is 128" in done.stderr


@pytest.mark.parametrize("hard", [170, 1024])
def test_the_launcher_raises_its_own_limit_and_not_the_ranks(hard):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))

    done, _ = mpiexec("-n", 100, "sh", "-c", "ulimit -n; sleep 1", preexec_fn=limit)
    assert (done.returncode, done.stdout) == (0, "64\n" * 100)


@pytest.mark.parametrize(
    ("says", "message"),
    [
        ("printf 'hello \\033[2J\\n'", "sent a line that is not PMI: 'hello \\x1b[2J'"),
        ("echo cmd=dance", "sent a PMI command that does not exist"),
        ("echo cmd=put key=k", "sent a PMI line that has no value"),
        ("echo cmd=init pmi_version=2", "asked for PMI version '2'"),
        ("echo mcmd=spawn", "called MPI_Comm_spawn"),
        ("cat /dev/zero", "sent a PMI line that has no end"),
        ("yes cmd=get_maxes", "sent PMI requests and did not read the replies"),
    ],
)
def test_a_rank_that_breaks_the_protocol_is_named(says, message):
    words = f"[ $RANK = 1 ] && {says} >&$PMI_FD; sleep 30"
    done, report = mpiexec("-n", 2, "bash", "-c", words)
    assert (done.returncode, report["reason"]) == (1, "rank-failed")
    assert report["reasons"][0]["message"].startswith(f"rank 1 {message}")
    assert not report["escalated"]


def test_output_that_nobody_reads_costs_no_rank_its_signal_or_status():
    command = [OBIT, "mpiexec", "--report", "report.json", "--grace", "2", "-l", "sh", "-c"]
    words = "seq 50000; touch written; exec sleep 30"
    with subprocess.Popen([*command, words], stdout=subprocess.PIPE) as launcher:
        until(Path("written").exists)
        launcher.terminate()
        launcher.wait(PATIENCE)
    assert checked_report()["ranks"][0]["exit"]["signal"] == "SIGTERM"


def test_the_count_can_be_joined_to_its_option():
    assert obit("mpiexec", "-n3", "echo", "rank").stdout == "rank\n" * 3
