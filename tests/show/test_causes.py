"""The cause of a failure shows wherever an ending does, and steers retries and arrays."""

import json
import sys
from pathlib import Path

from harness import obit, read_json

PYTHON = sys.executable
CRASH = f"{PYTHON} -c 'import ctypes, time; time.sleep(0.3); ctypes.string_at(0)' | cat"
BY_INDEX = """
import os
index = int(os.environ["OBIT_ARRAY_INDEX"])
if index > 1 and not os.path.exists("mended"):
    if index == 5:
        open("data/5.csv")
    raise RuntimeError(f"CUDA out of memory. Tried to allocate {index} GiB")
"""


def test_run_tells_of_a_crash_that_the_job_exited_0_over():
    done = obit("run", "--time", "90m", "--report", "r.json", "bash", "-c", CRASH)
    assert (done.returncode, read_json("r.json")["state"]) == (0, "succeeded")
    assert "obit:   but: " in done.stderr and "SIGSEGV" in done.stderr
    why = obit("why", "r.json").stdout
    assert "SIGSEGV" in why.split("\n\n")[0]
    assert "obit run --time 90m --crashes fail -- bash -c" in why


def test_why_gives_the_error_the_end_of_the_log_and_a_way_to_go_on(queue):
    id = queue.submit(
        "--", PYTHON, "-c", "print('epoch 7'); raise ValueError('bad \\x1b[2J shape')"
    )
    assert "ValueError: bad" in obit("wait", id).stderr
    why = queue.do("why", id)
    assert "ValueError: bad" in why.split("\n\n")[0]
    assert f"the end of {queue.home}/logs/1.log" in why and "| epoch 7" in why
    assert "to run it again: obit rerun 1\n" in why
    assert "exited 1: " in queue.do("ls") and "ValueError" in queue.do("why", id, "--html")
    assert queue.ls()[0]["cause"] == queue.why(id)["cause"]
    assert "\x1b" not in why + queue.do("ls")


def test_ls_marks_a_success_over_a_crash(queue):
    queue.ending(queue.submit("--", "bash", "-c", CRASH))
    assert "exited 0, BUT " in queue.do("ls")


def test_an_array_s_failures_are_grouped_by_cause_until_they_are_rerun(queue):
    id = queue.submit("--array", "1-5", "--", PYTHON, "-c", BY_INDEX)
    obit("wait", id)
    queue.do("daemon", "stop")
    assert "3 tasks: CUDA out of memory; 1: no such file" in queue.do("why", id)
    Path("mended").touch()
    queue.do("rerun", "1.2", "1.5")
    obit("wait", id)
    assert "(2 tasks: CUDA out of memory)" in queue.do("ls")


def test_an_array_gives_up_after_like_failures_and_goes_on_when_released(queue):
    id = queue.submit("--array", "1-9%1", "--give-up-after", 2, "--", PYTHON, "-c", BY_INDEX)
    queue.reaches("1.9", "held")
    assert list(queue.states().values()) == ["succeeded", "failed", "failed", *["held"] * 6]
    assert "2 in a row failed alike: CUDA out of memory" in queue.do("ls")
    Path("mended").touch()
    queue.do("release", id)
    assert queue.client.wait(ids=[id])["counts"] == {"succeeded": 7, "failed": 2}


def test_a_job_is_retried_only_for_the_cause_that_is_named():
    def attempts(kind):
        retry = ("--retries", 1, "--retry-on", f"cause:{kind}", "--log-dir", "logs")
        obit("run", *retry, "--report", "r.json", PYTHON, "-c", "open('absent')")
        return read_json("r.json")["attempt"]

    assert (attempts("not-found"), attempts("crash")) == (2, 1)
    assert "not one of crash" in obit("run", "--retry-on", "cause:luck", "true").stderr


def test_the_hook_is_told_the_cause():
    obit("run", "--on-end", 'echo "$OBIT_CAUSE_KIND" >kind; cat >r.json', "bash", "-c", CRASH)
    assert Path("kind").read_text().strip() == read_json("r.json")["cause"]["kind"] == "crash"


def test_why_says_what_a_running_job_waits_for(queue):
    id = queue.shell("mkfifo pipe; echo $$ $PPID >job.pid; timeout 60 cat pipe")
    queue.started("job")
    assert "waiting for the other end of the FIFO" in queue.do("why", id)


def test_a_job_that_goes_on_without_handling_its_signal_is_told_so(queue):
    options = ("--time", 2, "--continues", 1, "--")
    careless = queue.submit(*options, "sleep", 60)
    careful = queue.submit(*options, "sh", "-c", "trap exit TERM; sleep 60 & wait")
    obit("wait", careless, careful)
    assert "no process handled SIGTERM" in queue.do("why", careless)
    assert "no process handled" not in queue.do("why", careful)
    assert "obit rerun 1 --time 4\n" in queue.do("why", careless)
    assert json.loads(queue.do("why", careless, "--json"))["attempt"] == 2
