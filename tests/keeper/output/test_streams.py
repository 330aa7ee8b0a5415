"""The output of a job of several steps: labelled on the console, or in files."""

import json
import random
import signal
import subprocess
import sys
from pathlib import Path

from harness import OBIT, PATIENCE, obit, read_json, until
from stage import send_to_group


def job(head="", **steps):
    """Write a job file. A step is its command, or a dict of its keys."""
    text = head
    for name, step in steps.items():
        keys = step if isinstance(step, dict) else {"command": step}
        text += f"\n[steps.{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())
    Path("job.toml").write_text(text)
    return "--file", "job.toml"


def start(*words, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **streams}
    return subprocess.Popen([OBIT, "run", *words], start_new_session=True, **streams)


def labelled(output):
    """The (step, text) of each line."""
    parts = (line.partition(b" | ") for line in output.split(b"\n")[:-1])
    return [(name.strip().decode(), text) for name, _, text in parts]


def test_each_line_carries_its_steps_name_on_the_stream_it_was_written_to():
    file = job(fetch="echo got; echo slow >&2", train={"command": "printf done", "after": "fetch"})
    result = obit("run", *file)
    assert result.returncode == 0
    assert labelled(result.stdout.encode()) == [("fetch", b"got"), ("train", b"done")]
    assert labelled(result.stderr.encode()) == [("fetch", b"slow")]


def test_no_line_is_lost_or_mixed_with_another():
    code = """
import os, sys
data = b"".join(b"%d %b\\n" % (i, sys.argv[1].encode() * (i * 37 % 9000)) for i in range(400))
for start in range(0, len(data), 1777):
    os.write(int(sys.argv[2]), data[start : start + 1777])
"""
    steps = {name: [sys.executable, "-c", code, name, fd] for name, fd in ("a1", "b2", "c1", "d2")}
    with start(*job(**steps), stderr=subprocess.STDOUT) as run:
        lines = labelled(run.stdout.read())
    assert (run.returncode, len(lines)) == (0, 1600)
    for name in steps:
        expected = [b"%d %b" % (i, name.encode() * (i * 37 % 9000)) for i in range(400)]
        assert [text for step, text in lines if step == name] == expected


def test_a_chain_of_steps_is_shown_in_order():
    steps = {
        f"s{i}": {"command": ["printf", str(i)], "after": [f"s{i - 1}"] if i else []}
        for i in range(200)
    }
    result = obit("run", *job(**steps))
    assert labelled(result.stdout.encode()) == [(f"s{i}", b"%d" % i) for i in range(200)]


def test_binary_output_comes_through():
    data = random.Random(1).randbytes(1 << 20)
    Path("data").write_bytes(data)
    with start(*job(dump="cat data", other="true")) as run:
        lines = labelled(run.stdout.read())
    assert b"\n".join(text for _, text in lines) == data


def test_a_log_dir_has_files_for_each_step_and_run():
    data = random.Random(2).randbytes(1 << 18)
    Path("data").write_bytes(data)
    flaky = "test -e tried && printf second && exit; touch tried; echo first; echo oops >&2; false"
    file = job(dump="cat data", flaky={"command": flaky, "retries": 1})
    result = obit("run", "--log-dir", "logs/new", *file)
    assert (result.returncode, result.stdout) == (0, "")
    [dump] = Path("logs/new/dump").iterdir()
    assert (dump / "stdout").read_bytes() == data
    runs = sorted(Path("logs/new/flaky").iterdir())
    assert [(run / "stdout").read_text() for run in runs] == ["first\n", "second"]
    assert [(run / "stderr").read_text() for run in runs] == ["oops\n", ""]


def test_a_step_can_go_to_both_console_and_rotated_files():
    loud = {"command": "seq 1000 1999", "output": "both", "rotate_size": 1000, "rotate_backups": 9}
    result = obit("run", "--log-dir", "logs", *job(loud=loud, quiet="true"))
    numbers = [b"%d" % number for number in range(1000, 2000)]
    assert labelled(result.stdout.encode()) == [("loud", number) for number in numbers]
    parts = [path.read_bytes() for path in sorted(Path("logs/loud").glob("*/stdout*"))]
    assert len(parts) == 5
    assert b"".join(reversed(parts)).split() == numbers


def test_a_reader_that_has_stalled_delays_neither_steps_nor_the_stop():
    after = {"command": "echo last; touch cleaned", "final": True}
    flood = "head -c 100M /dev/zero | tr '\\0' '\\n'"
    with start("--time", "1", "--report", "r.json", *job(flood=flood, after=after)) as run:
        until(Path("cleaned").exists, "the final step")
        output = run.stdout.read()
    assert run.returncode == 124
    assert read_json("r.json")["reason"] == "wall-time-limit"
    assert labelled(output)[-1] == ("after", b"last")


def test_obit_returns_only_when_a_slow_reader_has_been_given_everything():
    file = job(talk="seq 10000", end={"command": "touch ended", "after": "talk"})
    with start(*file) as run:
        until(Path("ended").exists)
        assert run.poll() is None
        assert len(labelled(run.stdout.read())) == 10000
    assert run.returncode == 0


def test_a_job_held_up_by_its_reader_is_not_idle():
    with start("--idle-timeout", "1", "--time", "2.5", "--report", "r.json", "--", "yes") as run:
        until(Path("r.json").exists, "the stop")
        run.stdout.read()
    assert read_json("r.json")["reason"] == "wall-time-limit"


def test_a_step_gets_sigpipe_when_the_reader_leaves():
    file = job(flood="seq 1000000000", other="true")
    with start("--report", "r.json", *file, stderr=subprocess.DEVNULL) as run:
        run.stdout.readline()
        run.stdout.close()
        assert run.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert read_json("r.json")["steps"][0]["runs"][0]["exit"]["signal"] == "SIGPIPE"


def test_what_a_step_says_during_the_grace_is_shown():
    saver = "trap 'echo saved; exit' TERM; echo ready; sleep 60 & wait"
    with start(*job(saver=saver, other="true"), stderr=subprocess.DEVNULL) as run:
        run.stdout.readline()
        send_to_group(run.pid, signal.SIGTERM)
        assert labelled(run.stdout.read()) == [("saver", b"saved")]


def test_a_full_console_is_said_once_and_the_job_goes_on():
    with (
        open("/dev/full", "wb") as full,
        start(*job(a="seq 99999", b="seq 99999"), stdout=full, stderr=subprocess.PIPE) as run,
    ):
        assert run.stderr.read().count(b"No space left on device") == 1
    assert run.returncode == 0
