"""From a real job under a real keeper to the cause in its report."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from obit.linux import pidfd, procfs, ptrace
from obit.model.cause import LONGEST_MESSAGE, MOST_DEATHS

from harness import OBIT, obit, until
from kernels import PIDFD_GET_INFO, PIDFD_OPEN, PTRACE, refusing
from stage import Running, checked_report, children, kinds, ready, saved, send, signals, stat

# `$P CODE` runs Python once the keeper has had time to learn of it, so no test is a race.
SEEN = """
import glob, os, signal, subprocess, sys, time
def holds(path):
    try: return f"\\nPid:\\t{os.getpid()}\\n" in open(path).read()
    except OSError: return False
for _ in range(2000):
    if any(map(holds, glob.glob(f"/proc/{os.environ['KEEPER']}/fdinfo/*"))): break
    time.sleep(0.01)
time.sleep(0.1)
exec(sys.argv[1])
"""
PRELUDE = f"ulimit -c 0; export KEEPER=$PPID P='{sys.executable} -S fit.py'\n"
CRASH, FIT = "$P 'os.kill(os.getpid(), 11)'", "$P 'raise ValueError(\"loss is nan\")'"
SEGV, NAN = "crash .*was killed by SIGSEGV", "exception .*ValueError: loss is nan"
QUICK_CRASH = "sh -c 'kill -SEGV $$'"

needs_ptrace = pytest.mark.skipif(not ptrace.available(), reason="needs ptrace")
needs_statuses = pytest.mark.skipif(not pidfd.gives_statuses(), reason="needs Linux 6.15")


def start(script, *options, **more):
    Path("fit.py").write_text(SEEN)
    Path("job.sh").write_text(PRELUDE + script + "\n")
    return Running(None, *options, "--", "bash", "job.sh", **more)


def run(script, *options, **more):
    start(script, *options, **more).process.wait(60)
    return checked_report()


def told(report):
    """The cause's kind and message, or nothing."""
    cause = report["cause"]
    assert not cause or (
        cause["message"].isprintable() and len(cause["message"]) <= LONGEST_MESSAGE
    )
    return f"{cause['kind']} {cause['message']}" if cause else ""


# The script, the cause, and whether that is missed where a kernel keeps no status in a pidfd.
# docs/cause.md has the same table.
# fmt: off
DEATHS = {
    "crash-then-echo": (f"{CRASH}; echo done", SEGV + "; bash went on and exited 0$", False),
    "crash-in-pipe": (f"{CRASH} | cat", SEGV, True),
    "crash-under-driver": ("$P 'sys.exit(2 *"
        " bool(subprocess.call([*sys.orig_argv[:3], \"os.abort()\"])))'",
                           "crash .*SIGABRT$", True),
    "crash-of-an-orphan": (f"({CRASH} &) | cat; sleep 0.1", SEGV, False),
    "error-fails-the-job": (FIT, NAN, False),
    "error-then-echo": (f"{FIT}; echo done", NAN, True),
    "reader-leaves-early": ("$P 'os.execlp(\"yes\", \"yes\")' | head -1", "$", False),
    "ends-its-own-helper": ("sleep 60 & $P 'sys.exit(1)'; kill $!; wait", "$", False),
}
WAYS = {
    "pidfd": pytest.param("pidfd", (), (), marks=needs_statuses, id="pidfd"),
    "old-kernel": pytest.param("output", (), refusing(PIDFD_GET_INFO), id="old-kernel"),
    "trace": pytest.param("trace", ["--trace"], refusing(PIDFD_GET_INFO), marks=needs_ptrace,
    id="trace"),
}
# fmt: on


@pytest.mark.parametrize(("watching", "options", "prefix"), WAYS.values())
@pytest.mark.parametrize(("script", "expected", "needs_status"), DEATHS.values(), ids=DEATHS)
def test_a_death_beneath_the_leader_is_named(
    script, expected, needs_status, watching, options, prefix
):
    report = run(script, *options, prefix=prefix)
    assert report["watching"] == watching
    # There, the keeper sometimes reads a zombie before its parent has reaped it.
    may_be_missed = needs_status and watching == "output"
    assert re.match(expected, told(report)) or (may_be_missed and not told(report))
    pids = [death["pid"] for death in report["deaths"]]
    assert len(pids) == len(set(pids))


def test_a_shells_line_is_enough_where_there_are_no_pidfds():
    report = run(f"{QUICK_CRASH}; echo done", prefix=refusing(PIDFD_OPEN))
    assert re.match(SEGV, told(report))
    assert (report["watching"], report["cause"]["basis"]) == ("output", "output")


@needs_statuses
def test_a_cause_changes_no_state_unless_crashes_fail():
    job = start(f"{CRASH} | cat")
    report = job.finish()
    (death,), cause = report["deaths"], report["cause"]
    assert (report["state"], job.status, kinds(report)) == ("succeeded", 0, ["exited"])
    assert (cause["basis"], cause["pid"], cause["at"]) == ("kernel", death["pid"], death["at"])
    assert death["exit"]["signal"] == "SIGSEGV" and "--crashes fail" in cause["fix"]
    assert death["ppid"] == report["steps"][0]["runs"][0]["pid"]

    job = start(f"{CRASH} | cat", "--crashes", "fail")
    report = job.finish()
    assert (report["state"], job.status, report["exit"]["code"]) == ("failed", 1, 0)
    assert kinds(report) == ["process-crashed", "exited"]
    assert "--crashes" not in report["cause"]["fix"]


def steps(*tables, options=()):
    Path("job.toml").write_text("[steps]\n" + "\n".join(tables))
    obit("run", "--report", "report.json", *options, "--file", "job.toml")
    return checked_report()


def step(name, script, more=""):
    return f"{name} = {{ command = {json.dumps(['bash', '-c', script])}{more} }}"


def test_a_final_step_is_told_that_a_crash_failed_the_job():
    work, last = step("work", f"{QUICK_CRASH}; true"), step("last", "echo $OBIT_REASON >told")
    steps(work, last.replace(" }", ", final = true }"), options=["--crashes", "fail"])
    assert Path("told").read_text() == "process-crashed\n"


def test_the_failed_steps_error_is_named_though_its_output_goes_to_a_pipe():
    raises = f"{sys.executable} -c 'raise {{}}'".format
    report = steps(
        step("probe", raises("OSError(1)") + " || true"),
        step("fit", raises("KeyError(2)"), ', after = ["probe"]'),
    )
    assert re.match("exception step fit: .*KeyError: 2", told(report))


def test_many_steps_of_binary_output_do_not_overwhelm_the_output_helper():
    noise = "head -c 300000 /dev/zero | tee /dev/stderr; echo; (sleep 0.2; exit 1); true"
    last = step("fit", RAISES, f", after = {[f's{n}' for n in range(7)]}")
    assert re.match(NAN, told(steps(*(step(f"s{n}", noise) for n in range(7)), last)))


def test_a_run_that_obit_started_again_is_not_blamed():
    flaky = step("flaky", "[ -e ok ] || { touch ok; kill -SEGV $$; }", ", max_failures = 2")
    report = steps(flaky, options=["--crashes", "fail"])
    assert (report["state"], report["cause"], len(report["deaths"])) == ("succeeded", None, 1)


RAISES = f"{sys.executable} -c 'raise ValueError(\"loss is nan\")'"


@pytest.mark.parametrize("options", [("--log-dir", "logs"), ("--idle-timeout", 60), ("--tty",)])
def test_output_that_passes_through_obit_is_read(options):
    piped = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    assert re.match(NAN, told(run(RAISES, *options, **piped)))


def test_what_a_file_held_before_the_job_is_not_read():
    Path("log").write_text("ERROR: an earlier job's\n")
    with open("log", "ab") as log:
        assert run("exit 1", stdout=log, stderr=log)["cause"] is None


@pytest.mark.parametrize("options", [(), ("--log-dir", "logs")], ids=["handed", "captured"])
@pytest.mark.parametrize(
    "before",
    [
        "head -c 2000000 /dev/urandom >&2; echo >&2",
        "head -c 100000000 /dev/zero | tr '\\0' x >&2; echo >&2",
        "rm -rf stderr logs",
    ],
    ids=["binary", "one-line", "deleted"],
)
def test_an_awkward_log_still_gives_its_error(before, options):
    assert re.match(NAN, told(run(f"{before}; {RAISES}", *options)))
    for log in (Path("stderr"), *Path().glob("logs/*/*/stderr")):
        log.unlink(missing_ok=True)


def test_a_log_of_ten_gigabytes_gives_its_error():
    with open("log", "ab") as log:
        report = run(f"truncate -s 10G log; echo; {RAISES}", stdout=log, stderr=log)
    Path("log").unlink()
    assert re.match(NAN, told(report))


@needs_statuses
def test_an_error_is_found_beneath_more_clean_up_than_obit_keeps():
    tidy = "sleep 0.5; seq -f 'removed shard %g' 100000 >&2"
    assert re.match(NAN, told(run(f"{FIT}; code=$?; {tidy}; exit $code", "--log-dir", "logs")))


def test_the_jobs_text_stays_text():
    report = run(r"printf 'ERROR: \033]0;x\033[2J\a\377 bad input\n' >&2; exit 1")
    assert "bad input" in told(report) and all(map(str.isprintable, report["cause"]["evidence"]))


def test_the_rank_that_failed_first_is_named_and_not_those_it_brought_down():
    Path("rank.py").write_text(
        "import os, signal, time\n"
        "def hung_up(*_): raise ConnectionResetError('reset by peer')\n"
        "signal.signal(signal.SIGTERM, hung_up)\n"
        "time.sleep(0.3 if os.environ['RANK'] == '1' else 30)\n"
        "raise KeyError('shard')\n"
    )
    report = run(f"$OBIT mpiexec -n 3 {sys.executable} rank.py")
    assert re.match("exception rank 1: KeyError: 'shard'", told(report))


@pytest.mark.parametrize("enforcement", ["auto", "proc"])
def test_a_memory_limit_names_the_process_that_took_the_memory(enforcement):
    hog = "$P 'a = [(os.urandom(2**20), time.sleep(0.002)) for _ in range(300)]; time.sleep(9)'"
    report = run(f"sleep 30 & {hog} | cat", "--memory", "60M", "--enforcement", enforcement)
    assert re.match("out-of-memory python.* fit.py took the memory", told(report))


@pytest.mark.parametrize("limit", [("--idle-timeout", 0.5), ("--time", 3)], ids=["stall", "time"])
def test_a_hang_is_named_by_what_was_waited_for_before_the_stop(limit):
    report = run("exec 9>data.lock; flock 9; echo; flock data.lock true 9>&-; :", *limit)
    assert re.match(r"blocked flock .*lock on .*data.lock, held by bash", told(report))
    assert report["deaths"] == []


def test_what_a_stop_brings_about_is_no_death_and_no_cause():
    job = start(f"save() {{ {QUICK_CRASH}; }}; trap save TERM; $A worker & wait")
    report = job.stop_when_ready()
    assert (report["cause"], report["deaths"]) == (None, [])


def test_a_clean_success_starts_no_helper():
    with open("journal", "w+b") as journal:
        keep = (
            "import sys; from obit.keeper.main import *; from obit.model.spec import command_job\n"
            "keeper = Keeper(KeeperProcess())\n"
            "for script in sys.argv[1:]:\n"
            "    spec = command_job(['sh', '-c', script])\n"
            "    keeper.keep(Assignment(id='1', spec=spec, environ={}, log='log'), Journal(1))"
        )
        scripts = ["echo error: fine", "exit 1", *["echo error: bad; exit 1"] * 3]
        subprocess.run([sys.executable, "-c", keep, *scripts], stdout=journal, check=True)
    lines = map(json.loads, Path("journal").read_text().splitlines())
    events = [e["event"] for e in lines if e["event"] in ("helper", "cause", "end")]
    # A keeper of many jobs uses one examiner for a row of failures.
    assert events == ["end", "cause", "end", "helper", *["cause", "end"] * 3]


def test_a_job_ends_truly_if_the_examiner_cannot_be_loaded(monkeypatch):
    Path("sitecustomize.py").write_text("import os, sys; sys.executable = os.path.abspath('gone')")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    report = run(f"{RAISES}; exit 3")
    assert (report["cause"], report["exit"]["code"], kinds(report)) == (None, 3, ["exited"])


def test_a_crowd_leaves_the_keeper_its_descriptors_and_the_report_small():
    crowd = "for i in $(seq 300); do (sleep 1; exit 1) & done; wait; exit 2"
    report = run(crowd, prefix=["prlimit", "--nofile=64"])
    assert report["exit"]["code"] == 2 and 0 < len(report["deaths"]) <= MOST_DEATHS


@needs_ptrace
def test_trace_sees_the_briefest_crash_among_a_flood_of_failures():
    flood = "for i in $(seq 400); do /bin/false; done"
    report = run(f"{flood}; {QUICK_CRASH} | cat; {flood}; true", "--trace")
    assert re.match("crash sh was killed by SIGSEGV", told(report))
    assert len(report["deaths"]) <= MOST_DEATHS


@needs_ptrace
def test_trace_follows_threads_steps_and_ranks():
    Path("driver.py").write_text(
        "import subprocess, threading\n"
        "threading.Thread(target=subprocess.call, args=[['sh', '-c', 'kill -ABRT $$']]).start()"
    )
    launch = f"{OBIT} mpiexec -n 1 {sys.executable} driver.py"
    report = steps(step("idle", "true"), step("work", launch), options=["--trace"])
    assert re.match("crash step work: rank 0: sh was killed by SIGABRT", told(report))


@needs_ptrace
def test_a_traced_job_is_suspended_and_stopped_as_any_other():
    job = start("echo $$ >pid; $A saver --saves; true", "--trace")
    ready()
    send(leader := int(Path("pid").read_text()), signal.SIGSTOP)
    until(lambda: stat(leader)[0] in "tT", "the leader to be suspended")
    send(leader, signal.SIGCONT)
    until(lambda: stat(leader)[0] == "S", "the leader to go on")
    report = job.stop_when_ready()
    assert (signals("saver"), saved("saver"), report["watching"]) == (["SIGTERM"], 1, "trace")


@needs_ptrace
def test_a_job_outlives_its_tracer():
    job = start("touch up; until [ -e go ]; do sleep 0.01; done; exit 3", "--trace")
    until(Path("up").exists)
    helpers = filter(None, map(procfs.read, children(job.keeper)))
    (tracer,) = (process for process in helpers if process.command == "obit-tracer")
    pidfd.send(*tracer.identity, signal.SIGKILL)
    until(lambda: "--trace cannot follow" in job.said)
    Path("go").touch()
    report = job.finish()
    assert report["exit"]["code"] == 3 and report["watching"] != "trace"


def test_a_job_runs_where_ptrace_is_refused():
    job = start("exit 3", "--trace", prefix=refusing(PTRACE, PIDFD_GET_INFO))
    assert (job.finish()["watching"], job.status) == ("output", 3)
    assert "--trace cannot follow the job" in job.said


def test_doctor_says_how_deaths_are_seen():
    done = subprocess.check_output([*refusing(PTRACE, PIDFD_GET_INFO), OBIT, "doctor"], text=True)
    assert re.search(r"note +deaths +pidfds give no statuses.*\nnote +ptrace +refused", done)
