"""`obit rehearse`, and its agreement with the real stop."""

import json
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from obit.decide.rehearse import Scene, forecast
from obit.model.process import Process
from obit.model.stop import Rules
from obit.show.rehearsal.advice import Advisor

from harness import PATIENCE, SHARED, needs_shared, obit, read_json, until
from stage import ACTOR, Running, alive, events, pid_of, ready, signals, stat, timeline

GAUNTLET = SHARED / "gauntlet"
SCENARIOS = runpy.run_path(str(GAUNTLET / "scenarios.py"))["SCENARIOS"] if SHARED.is_dir() else ()
BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}


def rehearse(*words):
    done = obit("rehearse", "--json", *words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def by_pid(rehearsal):
    return {process["pid"]: process for process in rehearsal["processes"]}


def assert_agreement(rehearsal, report):
    """Every signal was foreseen, and none came before what was to hold it back had lapsed."""
    foreseen, began = by_pid(rehearsal), timeline(report, "stop")[0]["at"]
    sent = {event["pid"]: event for event in timeline(report, "signal")}
    killed = {p["pid"] for kill in timeline(report, "kill") for p in kill["processes"]}
    assert sent and sent.keys() <= foreseen.keys()
    for pid, process in foreseen.items():
        if process["at"] == 0:
            assert pid in sent, process
        if process["response"] == "dies" and pid in sent:
            assert pid not in killed, process
        if process["response"] == "ignores" and process["ppid"] not in foreseen:
            assert pid in killed, process
        if pid not in sent:
            assert process["at"] is None or pid not in killed, process
            continue
        assert sent[pid]["signal"] == process["signal"]
        # A signal that comes early has been released by an end, which makes the process an orphan.
        if process["at"] is None or sent[pid]["at"] - began < process["at"] - 0.001:
            assert sent[pid]["ppid"] != process["ppid"] or process["hold"] != "ancestor", process


def stop_as_rehearsed(job):
    rehearsal = rehearse("--pid", job.process.pid)
    job.stop()
    report = job.finish()
    assert_agreement(rehearsal, report)
    return by_pid(rehearsal), report


def gauntlet_job(name, then="", grace=3, **popen):
    scenario = BY_NAME[name]
    Path("alive").touch()
    Path("events").touch()
    witness = shlex.join([sys.executable, "-S", str(GAUNTLET / "witness.py")])
    job = Running(f"W={shlex.quote(witness)}; {scenario.script}{then}", "--grace", grace, **popen)
    until(lambda: Path("events").read_text().count(" ready") >= scenario.ready)
    return job


def report_of(job):
    job.process.wait(PATIENCE)
    return read_json("report.json")


@needs_shared
@pytest.mark.parametrize("name", sorted(BY_NAME.keys() - {"left-behind", "pid-hopper"}))
def test_a_rehearsal_agrees_with_the_real_stop_of_the_gauntlets_jobs(name):
    job = gauntlet_job(name)
    rehearsal = rehearse("--pid", job.process.pid)
    assert " signal" not in Path("events").read_text()
    job.stop()
    assert_agreement(rehearsal, report_of(job))


def rehearsed_until(job, expected):
    """The processes of the first rehearsal that has just these responses."""

    def found():
        processes = rehearse("--pid", job.process.pid)["processes"]
        return {process["response"] for process in processes} == expected and processes

    return until(found, f"a rehearsal with {expected}")


@needs_shared
def test_a_rehearsal_agrees_with_the_stop_of_the_gauntlets_leftover():
    """Nobody asks for this stop, so the leader is kept until the rehearsal is over."""
    job = gauntlet_job("left-behind", then="; read", grace=0.3, stdin=subprocess.PIPE)
    (left,) = [p for p in rehearsed_until(job, {"dies", "handles"}) if p["response"] == "handles"]
    job.process.stdin.close()
    sent = [(event["pid"], event["signal"]) for event in timeline(report_of(job), "signal")]
    assert (sent, left["at"]) == ([(left["pid"], left["signal"])], 0)


@needs_shared
def test_a_rehearsal_foresees_that_the_gauntlets_hopper_has_to_be_killed():
    """No pid of the hopper's lasts from the rehearsal to the stop."""
    job = gauntlet_job("pid-hopper", grace=0.3)
    (plain,) = [p for p in rehearsed_until(job, {"dies", "ignores"}) if p["response"] == "dies"]
    job.stop()
    report = report_of(job)
    assert plain["at"] == 0 and plain["pid"] in [e["pid"] for e in timeline(report, "signal")]
    assert report["escalated"] and report["exit"]["signal"] == plain["signal"]


def test_a_quiet_parent_holds_its_child_until_the_hold_back():
    job = Running("exec $A parent --saves --waits -- $A child --saves", "--hold-back", 0.5)
    ready(2)
    foreseen, _ = stop_as_rehearsed(job)
    child = foreseen[pid_of("child")]
    assert (child["at"], child["hold"], child["held_by"]) == (0.5, "ancestor", pid_of("parent"))


def test_a_shell_that_dies_holds_nobody_and_a_filter_is_left_to_finish():
    job = Running("$A saver --saves | cat > out; true")
    ready()
    until(lambda: "cat" in [p["command"] for p in rehearse("--pid", job.keeper)["processes"]])
    foreseen, _ = stop_as_rehearsed(job)
    assert sorted((p["response"], p["at"] is None) for p in foreseen.values()) == [
        ("dies", False),
        ("dies", True),
        ("handles", False),
    ]


def test_a_trapping_shell_holds_its_background_child_and_not_its_foreground_one():
    job = Running("trap 'exit' TERM; $A back --saves & $A front --saves; true")
    ready(2)
    foreseen, _ = stop_as_rehearsed(job)
    assert [foreseen[pid_of(name)]["at"] for name in ("front", "back")] == [0, 15]


def test_a_process_that_ignores_the_chosen_signal_is_foreseen_to_get_sigterm():
    job = Running("exec $A deaf --ignore=USR1", "--signal", "USR1")
    ready()
    foreseen, _ = stop_as_rehearsed(job)
    assert foreseen[pid_of("deaf")]["signal"] == "SIGTERM"


def test_the_ranks_of_a_launch_are_foreseen_to_be_signalled_at_once():
    job = Running("$OBIT mpiexec -n 2 $A rank --saves; true")
    ready(2)
    foreseen, _ = stop_as_rehearsed(job)
    assert [foreseen[event["pid"]]["at"] for event in events("rank", "ready")] == [0, 0]


def test_each_step_has_a_tree_of_its_own():
    step = "[[steps]]\nname = '{0}'\ncommand = '$A {0} --saves; true'\n"
    Path("job.toml").write_text(step.format("a") + step.format("b"))
    job = Running(None, "--file", "job.toml")
    ready(2)
    foreseen, _ = stop_as_rehearsed(job)
    assert [foreseen[pid_of(name)]["step"] for name in "ab"] == ["a", "b"]


def test_a_tree_outside_obit_is_rehearsed_and_sent_nothing():
    script = f"{ACTOR} saver --saves=USR1 & {ACTOR} deaf --ignore & {ACTOR} all --hears=TERM,CONT"
    with subprocess.Popen(["sh", "-c", script + "; wait"], stdin=subprocess.DEVNULL) as shell:
        try:
            ready(3)
            foreseen = by_pid(rehearse("--pid", shell.pid))
            said = obit("rehearse", "--pid", shell.pid).stdout
            assert all(alive(pid) for pid in foreseen) and not signals("")
        finally:
            Path("over").touch()
    responses = [foreseen[pid_of(name)]["response"] for name in ("saver", "deaf", "all")]
    assert responses == ["dies", "ignores", "handles"]
    for words in ("Nothing was sent", "try --signal USR1", "would ignore SIGTERM", "cannot know"):
        assert words in said


def test_a_queued_job_is_rehearsed_under_its_own_rules_or_under_others(queue):
    name = "\x1b[2J[bold]<b>"
    id = queue.submit("--name", name, "--grace", 7, "--", *shlex.split(ACTOR), name)
    ready()
    assert rehearse(id)["grace"] == rehearse("--pid", pid_of(""))["grace"] == 7
    assert rehearse(id, "--grace", 9, "--signal", "HUP")["processes"][0]["signal"] == "SIGHUP"
    said = queue.do("rehearse", id)
    assert "would die at once and save nothing" in said and "\x1b" not in said
    assert queue.row(id)["state"] == "running" and stat(pid_of(""))
    queue.do("stop", id)
    queue.ending(id)
    assert "has ended, so there is no stop to rehearse" in queue.refusal("rehearse", id)


def stop_after(script, *options):
    """The shell has its trap long before the stop."""
    return obit("rehearse", "--stop-after", 1, *options, "--", "sh", "-c", script)


def test_a_real_stop_says_how_much_of_the_grace_was_needed():
    done = stop_after("trap 'sleep 0.3; echo saved; exit' TERM; sleep 30", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["escalated"], result["grace"]) == (0, False, 30)
    assert result["needed"] >= 0.3 and "saved" in done.stderr
    assert_agreement(result["rehearsal"], result["report"])


def test_a_real_stop_fails_if_the_grace_runs_out():
    done = stop_after("trap '' TERM; sleep 30", "--grace", 0.2)
    assert done.returncode == 1 and "still running at the end of its grace of 0.2 s" in done.stdout


def test_a_command_that_ends_before_its_stop_has_proved_nothing():
    done = obit("rehearse", "--stop-after", 50, "--", "true")
    assert done.returncode == 1 and "ended before the stop" in done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "say what to rehearse"),
        (("1", "--pid", "1"), "say what to rehearse"),
        (("--stop-after", "1"), "say what to rehearse"),
        (("train",), "is not a job's id"),
        (("--pid", "0"), "there is no process 0"),
        (("--pid", "99999999"), "there is no process"),
        (("--pid", "-1"), "less than zero"),
        (("--stop-after", "50", "--", "./absent"), "absent"),
    ],
)
def test_bad_input_is_named(words, cause):
    done = obit("rehearse", *words)
    assert done.returncode == 125 and cause in done.stderr and "Traceback" not in done.stderr
    assert not os.path.exists(os.environ["OBIT_HOME"])


def test_the_tasks_of_srun_are_not_taken_to_be_absent():
    table = {pid: Process(pid, pid - 1, "srun", caught=1 << 14) for pid in (2, 3)}
    for process in table.values():
        process.program = "srun"
    advisor = Advisor(forecast(Scene(table, 2), Rules(grace=10)), Rules(grace=10))
    assert advisor.verdict() == "the tasks of srun (pid 2) would get SIGTERM by way of Slurm"
    assert not advisor.advice() and "on its node" in " ".join(advisor.unknowns())


@given(st.lists(st.tuples(st.integers(0, 20), st.booleans()), min_size=1, max_size=20))
def test_a_process_waits_for_the_hold_back_exactly_if_an_ancestor_handles_the_signal(shape):
    table, held = {}, {0: False}
    for pid, (parent, handles) in enumerate(shape, 1):
        parent %= pid
        table[pid] = Process(pid, parent, "work", caught=handles << 14)
        # An orphan is released by its parent's death, and that parent was held until then.
        held[pid] = held[parent] or (parent in table and table[parent].handles(15))
    found = forecast(Scene(table, 1), Rules(grace=10))
    assert {pid: entry.at for pid, entry in found.items()} == {p: 5 * held[p] for p in table}
