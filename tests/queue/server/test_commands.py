"""Submitting, listing, waiting and the other everyday commands."""

import json
import os
import pty
import subprocess
from pathlib import Path

from harness import OBIT, obit, until


def test_a_job_runs_on_a_fresh_install_with_nothing_started_first(make_queue):
    queue = make_queue()
    id = queue.shell("echo out; echo err >&2")
    assert (id, obit("wait", id).returncode) == ("1", 0)
    assert queue.do("logs", id) == "out\nerr\n"
    report, (row,) = queue.why(id), queue.ls()
    assert (report["state"], report["exit"]["code"]) == ("succeeded", 0)
    scalars = {key for key, value in report.items() if not isinstance(value, list | dict)}
    assert {key: row[key] for key in (*scalars, "exit")}.items() <= report.items()


def test_a_job_has_its_submitters_folder_environment_and_umask_and_not_the_daemons(queue):
    queue.do("daemon", "start", env={**os.environ, "FIRST": "client"})
    folder = Path(os.fsdecode(b"caf\xe9")).absolute()
    folder.mkdir()
    script = 'pwd; umask; echo "$ODD ${FIRST-unset} $OBIT_JOB_ID $OBIT_ATTEMPT $1"; cat'
    odd = os.fsdecode(b"\xff\n%s")
    id = queue.submit(
        "sh", "-c", script, "sh", odd, cwd=folder, umask=0o027, env={**os.environ, "ODD": "\udcfe"}
    )
    assert queue.ending(id)["state"] == "succeeded"
    assert queue.do("logs", id) == f"{folder}\n0027\n\udcfe unset {id} 1 {odd}\n"


def test_wait_exits_as_run_would_for_the_first_job_that_did_not_succeed(queue):
    good, bad, crashed = (queue.shell(s) for s in ("true", "exit 3", "kill -SEGV $$"))
    missing, stopped = queue.submit("./no-such-program"), queue.submit("--hold", "true")
    queue.do("stop", stopped)
    orders = [(good, bad, crashed), (crashed, bad), (missing,), (stopped, bad), (good,)]
    assert [obit("wait", *ids).returncode for ids in orders] == [3, 139, 127, 124, 0]
    assert "exited with code 3" in obit("wait", bad).stderr
    table = queue.do("ls")
    assert "exited 3" in table and "signalled SIGSEGV" in table and "stop-requested" in table


def test_a_line_that_was_meant_for_a_shell_gets_a_warning(queue):
    assert "sh -c" in obit("submit", "--hold", "make && make test").stderr
    Path("my job").touch()
    assert obit("submit", "--hold", "./my job").stderr == ""


def test_wait_on_many_jobs_shows_progress_on_a_terminal(queue):
    ids = [queue.submit("true"), queue.gated("slow")]
    terminal, its_end = pty.openpty()
    waiter = subprocess.Popen(
        [OBIT, "wait", *ids], stderr=its_end, env={**os.environ, "TERM": "xterm"}
    )
    os.close(its_end)
    shown = b""
    while b"1/2" not in shown:
        shown += os.read(terminal, 4096)
    queue.open("slow")
    assert waiter.wait() == 0
    os.close(terminal)


def test_an_array_is_one_id_whose_tasks_know_their_index(queue):
    id = queue.shell(
        'echo "$OBIT_JOB_ID $OBIT_ARRAY_INDEX"; [ $OBIT_ARRAY_INDEX != 4 ]', "--array", "0-4:2"
    )
    assert obit("wait", id).returncode == 1
    assert [(r["id"], r["state"]) for r in queue.ls()] == [
        ("1.0", "succeeded"),
        ("1.2", "succeeded"),
        ("1.4", "failed"),
    ]
    assert queue.do("logs", "1.2") == "1.2 2\n"
    assert "2 succeeded, 1 failed" in queue.do("ls")
    assert queue.why(id)["id"] == "1.4"


def test_each_line_makes_one_argument_of_each_line_however_the_file_was_saved(queue):
    Path("list").write_bytes(b"\xef\xbb\xbfa b\r\n\r\n$(touch x); 'q\r\n\xff")
    marked = queue.submit("--each-line", "list", "--", "printf", "[%s]", "<{}>")
    appended = queue.submit("--each-line", "-", "--", "printf", "[%s]", input="-n\n")
    queue.do("wait", marked, appended)
    logs = [queue.do("logs", id) for id in ("1.1", "1.2", "1.3", "2.1")]
    assert logs == ["[<a b>]", "[<$(touch x); 'q>]", "[<\udcff>]", "[-n]"]
    assert queue.why("1.1")["command"] == ["printf", "[%s]", "<a b>"]


def test_rerun_takes_only_the_failed_tasks_with_new_limits_and_keeps_every_report(queue):
    script = "echo $OBIT_JOB_ID >> runs; [ $OBIT_ARRAY_INDEX$OBIT_ATTEMPT != 21 ]"
    id = queue.shell(script, "--array", "1-3")
    queue.ending(id)
    assert queue.do("rerun", id, "--failed", "--time", "1h") == "1.2\n"
    queue.do("wait", id)
    report = queue.why("1.2")
    assert (report["attempt"], report["limits"]["time"]) == (2, 3600)
    assert [earlier["state"] for earlier in report["earlier_attempts"]] == ["failed"]
    assert sorted(queue.runs()) == ["1.1", "1.2", "1.2", "1.3"]


def test_jobs_are_chosen_by_name_pattern_and_by_state(queue):
    for name in ("train-a", "train-b", "eval"):
        queue.submit("--hold", "--name", name, "true")
    queue.do("stop", "--name", "*-a")
    queue.do("release", "--name", "train-*")
    assert obit("wait", "--name", "train-*").returncode == 124
    assert [row["state"] for row in queue.ls()] == ["stopped", "succeeded", "held"]
    assert [row["id"] for row in queue.ls("--state", "Held,stopped")] == ["1", "3"]
    assert "say which jobs" in queue.refusal("stop")


def test_ls_shows_the_newest_and_whatever_is_running_and_json_shows_all(queue):
    queue.gated("old")
    queue.started("old")
    queue.client.submit([queue.spec("true", hold=True)] * 1100)
    ids = [line.split()[0] for line in queue.do("ls").splitlines()[1:]]
    assert ids == ["1", *map(str, range(1062, 1102))]
    assert [row["id"] for row in queue.ls()] == list(map(str, range(1, 1102)))
    assert [row["id"] for row in queue.ls("--limit", "2")] == ["1100", "1101"]
    assert queue.ls(*range(1101, 1, -1), 7) == queue.ls()[1:]


def test_a_name_cannot_drive_the_terminal(queue):
    queue.submit("--hold", "--name", "a\x1b[2J\nb\udcff", "true")
    assert "a\\x1b[2J\\nb\\xff" in queue.do("ls")


def test_logs_follow_from_before_the_start_to_the_end(queue):
    id = queue.gated("job", "--hold", before="echo first; trap 'echo last' EXIT; ")
    follower = subprocess.Popen([OBIT, "logs", id, "--follow"], stdout=subprocess.PIPE, text=True)
    queue.do("release", id)
    assert follower.stdout.readline() == "first\n"
    queue.open("job")
    assert follower.communicate()[0] == "last\n"
    assert queue.do("logs", id, "--tail", "1") == "last\n"


def test_a_file_of_several_steps_runs_its_final_step_too(queue):
    Path("job.toml").write_text(
        '[[steps]]\nname = "work"\ncommand = "echo work; exit 4"\n'
        '[[steps]]\nname = "tidy"\ncommand = "echo tidy"\nfinal = true\n'
    )
    id = queue.submit("--file", "job.toml", "--log-dir", "out")
    assert obit("wait", id).returncode == 4
    assert sorted(queue.do("logs", id).split()) == ["tidy", "work"]


def test_signal_reaches_the_handler_and_says_when_there_is_none(queue):
    id = queue.gated("job", before="trap 'touch caught' USR1; ")
    queue.started("job")
    queue.do("signal", id, "USR1")
    until(Path("caught").exists)
    assert "SIGUSR2" in queue.refusal("signal", id, "USR2")
    assert queue.row(id)["state"] == "running"


def test_update_moves_the_time_limit_of_a_running_job(queue):
    id = queue.gated("job", "--time", "1h")
    queue.started("job")
    queue.do("update", id, "--time", "+30m")
    assert queue.why(id)["limits"]["time"] == queue.row(id)["time"] == 5400
    assert "running" in queue.refusal("update", id, "--cpus", "2")
    queue.do("update", id, "--time", "0.1")
    assert queue.ending(id)["reason"] == "wall-time-limit"


def test_a_pause_starts_nothing_and_outlasts_the_daemon(queue):
    queue.do("pause")
    id = queue.submit("true")
    queue.kill(queue.daemon())
    assert "paused" in queue.do("ls")
    assert queue.row(id)["state"] == "queued"
    queue.do("pause", "--resume")
    queue.do("wait", id)


def test_clean_forgets_ended_jobs_with_their_logs_and_never_reuses_an_id(queue):
    held, single, array = (
        queue.submit("--hold", "true"),
        queue.submit("echo"),
        queue.submit("--array", "1-2", "echo"),
    )
    queue.do("wait", single, array)
    assert json.loads(queue.do("clean", "--json", "--older-than", "1h")) == []
    assert json.loads(queue.do("clean", "--json")) == [single, array]
    assert [row["id"] for row in queue.ls()] == [held]
    assert list((queue.home / "logs").iterdir()) == []
    assert queue.submit("true") == "4"


def test_wait_still_tells_of_a_job_that_was_cleaned_away_meanwhile(queue):
    failed = queue.submit("--each-line", "-", "false", input="item\n", cwd="/")
    last = queue.submit("--hold", "true")
    queue.ending(failed)
    lines = iter(queue.client.open("wait", chosen={"ids": [failed, last]}))
    assert "notice" in next(lines)
    queue.do("clean")
    queue.do("release", last)
    answer = next(lines)
    assert (answer["status"], answer["failures"][0]["id"]) == (1, "1.1")


def test_a_job_can_submit_and_wait_for_another(queue):
    id = queue.shell(f"{OBIT} wait $({OBIT} submit sh -c 'echo $OBIT_JOB_ID; exit 7')")
    assert obit("wait", id).returncode == 7
    assert queue.do("logs", "2") == "2\n"


def test_several_specs_can_be_the_tasks_of_one_id(queue):
    specs = [queue.spec("echo", "first", time=60.0), queue.spec("echo", "second")]
    assert queue.client.submit(specs, together=True) == ["1"]
    queue.do("wait", "1")
    assert queue.do("logs", "1") == "==> 1.0 <==\nfirst\n==> 1.1 <==\nsecond\n"
    assert [queue.row(id)["spec"].time for id in ("1.0", "1.1")] == [60, None]


def test_a_subscriber_hears_every_change_in_order(queue):
    changes = queue.client.changes()
    assert next(changes) is None
    queue.shell("exit $((OBIT_ATTEMPT == 1))", "--retries", "1")
    heard = [(c["state"], c["attempt"]) for c, _ in zip(changes, range(4), strict=False)]
    assert heard == [("queued", 1), ("running", 1), ("queued", 2), ("running", 2)]


def test_submit_imports_nothing_dear(queue):
    queue.daemon()
    imports = obit("submit", "true", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    ours = imports[imports.index("obit") :]
    names = {line.rpartition("|")[2].strip() for line in ours.splitlines()}
    assert "obit.queue.client" in names
    heavy = {"subprocess", "sqlite3", "dataclasses", "logging", "threading", "pathlib", "msgspec"}
    assert not names & heavy


def test_a_change_to_some_tasks_of_an_array_is_stored_for_those_alone(queue):
    id = queue.submit("--hold", "--array", "1-4,6,7", "true")
    queue.do("stop", "1.2", "1.3", "1.7")
    queue.do("update", "1.4", "1.1", "--priority", "5")
    queue.do("daemon", "stop")
    assert [(row["state"], row["priority"]) for row in queue.ls(id)] == [
        *(("held", 5), ("stopped", 0), ("stopped", 0)),
        *(("held", 5), ("held", 0), ("stopped", 0)),
    ]
