"""A job's log holds all that it wrote, whatever the job or its keeper goes through."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from obit.keeper.output.log_index import LogIndex, Mark
from obit.keeper.output.size_limit import SizeLimit

from harness import obit, until
from stage import Running, checked_report, ready, saved, send, signals

LOG = Path("logs/bash/1/stdout")
PRINTS = "import time\nfor n in range(600):\n    print('epoch', n)\n    time.sleep(0.1)"


@pytest.fixture(autouse=True)
def buffered(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def logged(script, *options, **popen):
    return Running(script, "--log-dir", "logs", *options, **popen)


@pytest.mark.parametrize(
    "harm",
    [
        "echo two >/dev/stdout",
        "exec 3>&1; echo two | tee /dev/fd/3 >/dev/null",
        "echo two; truncate -s 0 /proc/$$/fd/1",
        f"{sys.executable} -c 'import os; os.write(1, b\"two\\n\"); os.ftruncate(1, 0)'",
    ],
)
def test_a_job_cannot_empty_its_own_log(harm):
    logged(f"echo one; {harm}; echo three").finish()
    assert LOG.read_text() == "one\ntwo\nthree\n"


def test_a_step_reads_all_that_an_earlier_one_wrote():
    steps = '[steps.a]\ncommand = "seq 200000"\nstdout = "a.txt"\n'
    Path("job.toml").write_text(steps + '[steps.b]\ncommand = "tail -1 a.txt"\nafter = "a"\n')
    assert obit("run", "--file", "job.toml").stdout == "b | 200000\n"


def test_another_system_s_file_is_handed_to_the_job_itself():
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH -o out\n[ -f /dev/stdout ] && echo a file\n")
    obit("run", "--report", "report.json", "--file", "job.sh")
    assert Path("out").read_text() == "a file\n"
    assert [log["path"] for log in checked_report()["logs"]] == [os.path.abspath("out")]


def test_what_python_prints_is_in_the_log_at_once():
    job = logged(f'{sys.executable} -c "{PRINTS}"')
    until(lambda: LOG.exists() and "epoch 1" in LOG.read_text())
    job.stop()
    job.finish()


def test_a_job_may_keep_python_buffered(monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "")
    logged('echo "[$PYTHONUNBUFFERED]"').finish()
    assert LOG.read_text() == "[]\n"


def test_a_job_whose_streams_obit_does_not_hold_gets_no_variable():
    assert obit("run", "printenv", "PYTHONUNBUFFERED").returncode == 1


@pytest.mark.parametrize("options", [[], ["--tty"], ["--idle-timeout", 60]])
def test_a_job_saves_and_is_heard_after_its_keeper_is_killed(options):
    job = logged("$A saver --saves --then='seq 100000'; true", *options)
    ready()
    send(job.keeper, signal.SIGKILL)
    assert job.finish()["state"] == "lost"
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)
    assert LOG.read_text().endswith("\n100000\nsaver says goodbye\n")


@pytest.mark.parametrize("options", [[], ["--tty"]])
def test_max_log_keeps_the_start_and_the_end_and_counts_the_rest(options):
    report = logged("seq 300000", "--max-log", "8K", *options).finish()
    head, dropped, tail = re.split(r"\[obit: dropped (\d+) bytes.*\n", LOG.read_text())
    whole = "".join(f"{n}\n" for n in range(1, 300001))
    assert (whole[: len(head)], whole[len(head) + int(dropped) :]) == (head, tail)
    assert 6000 < LOG.stat().st_size <= 8192
    assert report["logs"][0]["dropped"] == int(dropped)


@given(st.lists(st.binary(min_size=1, max_size=700), max_size=30), st.integers(300, 2000))
def test_a_cut_keeps_earlier_attempts_and_the_times_of_what_is_left(chunks, limit):
    Path("log").write_bytes(b"earlier")
    Path("log.times").unlink(missing_ok=True)
    fd, index = os.open("log", os.O_WRONLY | os.O_APPEND), LogIndex("log", writable=True)
    size_limit, size = SizeLimit(fd, 7, limit), 7
    for number, chunk in enumerate(chunks):
        index.add(Mark(size, number))
        size = size_limit.enforce(size + os.write(fd, chunk), index)
    text, whole = Path("log").read_bytes(), b"earlier" + b"".join(chunks)
    assert len(text) == size <= 7 + limit
    assert text[: 7 + limit // 3] == whole[: 7 + limit // 3]
    assert whole.endswith(text[index.cuts().resumes_at :])
    assert len(whole) - index.cuts().removed == size
    assert [mark.offset for mark in index] == sorted(mark.offset for mark in index)
    assert not chunks or index[index.count_up_to(size - 1) - 1].time == len(chunks) - 1
    os.close(fd), index.close()


def test_a_log_that_cannot_be_written_is_named_in_the_report():
    limited = ["bash", "-c", 'ulimit -S -f 100; exec "$@"', "-"]
    job = logged("head -c 1000000 /dev/zero", prefix=limited)
    report = job.finish()
    assert (report["state"], report["logs"][0]["error"]) == ("succeeded", "File too large")
    assert report["logs"][0]["lost"] == 1000000 - LOG.stat().st_size
    assert job.said.count("cannot write to") == 1


def test_a_log_that_was_deleted_is_named_in_the_report():
    assert "deleted" in logged(f"rm {LOG}").finish()["logs"][0]["error"]


def test_tty_gives_the_job_a_controlling_terminal():
    logged("[ -t 1 ] && [ -t 2 ] && echo $TERM >/dev/tty", "--tty").finish()
    assert re.fullmatch(r"\S+\n", LOG.read_text())


def test_under_tty_the_end_of_the_shell_is_no_hang_up_for_the_saver():
    logged("$A saver --saves --hears=HUP; true", "--tty").stop_when_ready()
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


def test_max_log_without_a_log_is_said_to_have_no_effect():
    done = obit("run", "--max-log", "8K", "echo", "hi")
    assert (done.stdout, "--log-dir" in done.stderr) == ("hi\n", True)
