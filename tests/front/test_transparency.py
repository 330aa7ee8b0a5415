"""The job finds itself as it would without obit, and its status comes through."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import OBIT, needs_root, obit, read_json, until, written
from stage import Running, checked_report, children, ready, saved, send, signals, timeline

NOT_FATAL = {"SIGCHLD", "SIGCONT", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGURG", "SIGWINCH"}
FATAL = sorted({number for number in signal.Signals if number.name not in NOT_FATAL})


def with_and_without(command, *options, **how):
    outputs = [
        subprocess.run([*prefix, *command], capture_output=True, check=True, **how).stdout
        for prefix in ([OBIT, "run", *options, "--"], [])
    ]
    return [output.split(b"\0" if b"\0" in output else b"\n") for output in outputs]


def test_all_256_exit_codes_come_through():
    with ThreadPoolExecutor(2) as pool:
        done = pool.map(lambda code: obit("run", "sh", "-c", f"exit {code}"), range(256))
        assert [each.returncode for each in done] == list(range(256))


def test_every_fatal_signal_comes_through():
    for number in [*FATAL, signal.SIGRTMIN + 3]:
        die = ["env", "--default-signal", "sh", "-c", f"ulimit -c 0; kill -{int(number)} $$"]
        done = obit("run", "--report", "report.json", "--", *die)
        report = read_json("report.json")
        assert (done.returncode, report["reason"]) == (128 + number, "signalled")
        name = getattr(number, "name", "SIGRTMIN+3")
        assert report["exit"] == {"code": None, "signal": name, "core": False}


def test_139_from_a_shell_is_an_exit_code_with_a_hint():
    job = Running("ulimit -c 0; sh -c 'kill -SEGV $$'; exit $?")
    assert job.finish()["exit"] == {"code": 139, "signal": None, "core": False}
    assert "when a command that it ran is killed by SIGSEGV" in job.said


def test_a_clean_success_says_nothing_and_passes_its_streams():
    done = obit("run", "--", "sh", "-c", "cat; echo err >&2", input="in")
    assert (done.returncode, done.stdout, done.stderr) == (0, "in", "err\n")


@pytest.mark.parametrize("options", [[], ["--memory", "1G"], ["--cpu-time", "1h"]])
@pytest.mark.parametrize("ignored", [[], [signal.SIGHUP, signal.SIGINT], [signal.SIGCHLD]])
def test_the_job_has_obits_signal_state_umask_and_limits(options, ignored):
    def prepare():
        os.umask(0o027)
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR2, signal.SIGTERM])
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)

    wanted = (b"SigBlk", b"SigIgn", b"Umask", b"Max")
    command = ["cat", "/proc/self/status", "/proc/self/limits"]
    under, bare = with_and_without(command, *options, preexec_fn=prepare)
    assert [x for x in under if x.startswith(wanted)] == [x for x in bare if x.startswith(wanted)]


def test_a_sigpipe_that_the_shell_ignored_stays_ignored():
    script = (
        f"trap '' PIPE; {OBIT} run -- grep SigIgn /proc/self/status; grep SigIgn /proc/self/status"
    )
    under, bare = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    assert under == bare


def test_the_environment_gains_only_obits_own_variables():
    env = {b"PATH": b"/usr/bin:/bin", b"LANG": b"C", b"odd name": b"\xff\n=x"}
    under, bare = with_and_without(["env", "-0"], env=env)
    assert {entry.partition(b"=")[0] for entry in set(under) - set(bare)} == {
        b"OBIT_JOB_ID",
        b"OBIT_ATTEMPT",
        b"OBIT_SOCKET",
    }
    assert set(bare) <= set(under)


def test_the_job_has_the_inherited_descriptors_and_no_others():
    with open("extra", "w") as extra:
        under, bare = with_and_without(
            ["ls", "/proc/self/fd"], "--report", "r.json", pass_fds=[extra.fileno()]
        )
    assert under == bare


def test_closed_standard_streams_stay_closed():
    check = "for n in 0 1 2; do test -e /proc/$$/fd/$n && exit 1; done; exit 42"
    script = '"$0" run --report report.json -- sh -c "$1" <&- >&- 2>&-'
    assert subprocess.run(["sh", "-c", script, OBIT, check]).returncode == 42
    assert checked_report()["exit"]["code"] == 42


def test_the_leader_can_start_a_session_as_it_could_without_obit():
    assert obit("run", "--", sys.executable, "-c", "import os; os.setsid()").returncode == 0
    assert obit("run", "--", "setsid", "sh", "-c", "sleep 0.2; exit 4").returncode == 4


def test_a_script_without_an_interpreter_line_is_run_by_sh():
    Path("script").write_text('exit "$1"\n')
    Path("script").chmod(0o755)
    assert obit("run", "./script", 9).returncode == 9


@pytest.mark.parametrize("stream", ["full", "closed pipe", "stalled pipe"])
def test_a_useless_standard_error_does_not_keep_a_job_from_being_stopped(stream):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    if stream == "closed pipe":
        os.close(reader)
    elif stream == "stalled pipe":
        os.write(writer, b"x" * (1 << 20))
    os.set_blocking(writer, True)
    with open("/dev/full", "w") as full:
        job = Running(
            "exec $A slow --stubborn", "--grace", 0.3, stderr=full if stream == "full" else writer
        )
    ready()
    job.stop(signal.SIGUSR1)
    assert job.stop_when_ready()["escalated"]
    assert job.status == 137


def test_a_report_that_cannot_be_written_at_the_end_is_said():
    Path("folder").mkdir()
    done = obit("run", "--report", "folder/report.json", "--", "rmdir", "folder")
    assert (done.returncode, "cannot write the report" in done.stderr) == (125, True)


def test_a_full_disk_does_not_keep_a_job_from_being_stopped():
    limit = ["prlimit", "--fsize=0", OBIT, "run", "--report", "r.json", "--time", "0.3"]
    done = subprocess.run([*limit, "sleep", "50"], capture_output=True, text=True)
    assert (done.returncode, "File too large" in done.stderr) == (124, True)
    assert os.listdir() == []


def test_the_report_can_go_to_standard_output():
    done = obit("run", "--report", "/dev/stdout", "--time", 0.1, "--", "sleep", 50)
    assert obit("why", "-", input=done.stdout).stdout.startswith("sleep was stopped")


def test_names_that_are_not_text_break_nothing(monkeypatch):
    name = b"a) R (\n\x1b[31m\xff"
    os.symlink(b"/bin/sleep", name)
    monkeypatch.setenv("NAME", os.fsdecode(name))
    script = 'trap "" TERM; echo $$ >pid; "./$NAME" 50; true'
    job = Running(script, "--grace", 0.2, "--name", os.fsdecode(name), shell="sh")
    shell = int(written("pid"))
    comm = Path(f"/proc/{until(lambda: children(shell))[0]}/comm")
    until(lambda: comm.read_bytes() == name + b"\n", "the program to start")
    job.stop()
    report = job.finish()
    killed = timeline(report, "kill")[0]["processes"]
    assert killed[1]["command"] == report["name"] == "a) R (\n\x1b[31m\\xff"
    for text in (Path("stderr").read_text(), obit("why", "report.json").stdout):
        assert "a) R (\\n\\x1b[31m\\xff" in text
        assert "\x1b" not in text


@needs_root
@pytest.mark.parametrize("mount", [["--mount-proc"], []])
def test_it_works_as_pid_1(mount):
    prefix = ["unshare", "--pid", "--fork", "--kill-child", *mount]
    job = Running(
        "(sleep 0.1 &); trap exit TERM; $A saver --saves | cat", "--preserve-status", prefix=prefix
    )
    ready()
    send(children(job.process.pid)[0], signal.SIGTERM)
    job.process.wait(30)
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)
    assert checked_report()["reasons"][0]["message"] == "SIGTERM from outside its pid namespace"


@needs_root
def test_as_pid_1_it_reaps_the_orphans_of_strangers():
    job = Running(
        "exec $A plain", prefix=["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    )
    ready()
    (front,) = children(job.process.pid)
    subprocess.run(
        ["nsenter", "--target", str(front), "--pid", "sh", "-c", "sleep 0.2 &"], check=True
    )
    until(lambda: len(children(front)) == 1)
    send(front, signal.SIGTERM)
    assert job.process.wait(30) == 143


def test_nested_runs_each_keep_their_own_reason():
    job = Running("exec $OBIT run --report inner.json -- $A saver --saves --code=3", "--time", 2)
    assert (job.finish()["reason"], job.status) == ("wall-time-limit", 124)
    inner = checked_report("inner.json")
    assert (inner["reason"], inner["exit"]["code"], signals("saver")) == (
        "stop-requested",
        3,
        ["SIGTERM"],
    )


def test_nice_is_added_to_the_niceness_of_the_job():
    assert int(obit("run", "--nice", 3, "nice").stdout) == min(os.nice(0) + 3, 19)
    assert "from -20 to 19" in obit("run", "--nice", 30, "true").stderr
