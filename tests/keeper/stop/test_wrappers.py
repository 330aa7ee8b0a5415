"""Real programs, under the wrappers that people use, save on exactly one signal."""

import gzip
import os
import signal
import sys
from pathlib import Path

import pytest

from harness import needs_root, until
from stage import Running, events, needs, pid_of, ready, saved, signals, timeline

SAVER = "$A saver --saves"
FORWARDING = "trap 'sleep 0.05; kill $p; wait $p; exit' TERM;"
SHELLS = [
    pytest.param(shell, marks=needs(shell.split()[0]))
    for shell in ("bash", "dash", "busybox sh", "zsh -y")
]
NODE_SAVER = """
const note = (event, more) => require("fs").appendFileSync("events",
  JSON.stringify({name: "saver", event, pid: process.pid, ...more}) + "\\n");
process.on("SIGTERM", () => {
  note("signal", {signal: "SIGTERM"});
  setTimeout(() => { note("saved"); process.exit(0); }, 600);
});
note("ready");
setTimeout(() => {}, 50000);
"""


def saves_once(script, *options, count=1, savers=1, **how):
    """With a grace so long that a process which was wrongly held back would fail the test."""
    report = Running(script, "--grace", "10m", *options, **how).stop_when_ready(count)
    assert signals("saver") == ["SIGTERM"] * savers
    assert saved("saver") == savers
    assert not events("next")
    return report


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    "script",
    [
        f"{SAVER}; $A next",
        f"{SAVER} & wait; $A next",
        f"trap exit TERM; {SAVER}; $A next",
        f"trap exit TERM; {SAVER} </dev/null; $A next",
        f"trap exit TERM; x=$({SAVER} >&2); $A next",
        f"trap exit TERM; bash -c '{SAVER}; $A next'; $A next",
        f"trap exit TERM; {SAVER} | cat; $A next",
        f"trap exit TERM; {SAVER} & wait; $A next",
        f"trap 'echo bye' EXIT; {SAVER} & wait; $A next",
        f"{FORWARDING} {SAVER} & p=$!; wait",
    ],
)
def test_under_a_shell(shell, script):
    saves_once(script, shell=shell)


@pytest.mark.parametrize("shell", ["bash", "dash"])
@pytest.mark.parametrize(
    "inner", [f"trap exit TERM; {SAVER}; $A next", f"{FORWARDING} {SAVER} --takes=0.6 & p=$!; wait"]
)
def test_under_a_script_that_is_itself_in_the_background(shell, inner):
    Path("inner.sh").write_text(inner)
    saves_once(f"{shell} inner.sh & wait")


@pytest.mark.parametrize("shell", SHELLS[:3])
@pytest.mark.parametrize(
    "trap", ["'kill $p; exit' TERM", "'kill $p' TERM", "'kill $p; kill $p; exit' TERM"]
)
def test_under_a_shell_that_forwards_and_does_not_wait(shell, trap):
    report = saves_once(f"trap {trap}; {SAVER} & p=$!; wait $p", shell=shell)
    (shell_told,), (seen,) = timeline(report, "signal"), timeline(report, "outside-signal")
    assert (seen["pid"], seen["by"]) == (pid_of("saver"), shell_told["pid"])


def test_under_an_exit_trap_that_kills_the_scripts_jobs():
    saves_once(f"trap 'kill $(jobs -p)' EXIT; {SAVER} & {SAVER} & wait", count=2, savers=2)


def test_a_trap_that_tells_only_one_child_leaves_the_other_to_obit():
    saves_once(f"trap 'kill $p; exit' TERM; {SAVER} & {SAVER} & p=$!; wait", count=2, savers=2)


def test_a_forwarded_signal_is_not_repeated_after_the_hold_back():
    script = f"trap 'kill $p; wait $p' TERM; {SAVER} --takes=1.5 & p=$!; wait"
    saves_once(script, "--hold-back", 1)


def test_a_child_is_left_running_if_its_parent_would_notice_a_suspension():
    job = Running("exec $A parent --saves --hears=CHLD -- $A child --saves", "--grace", "10m")
    job.stop_when_ready(2)
    assert signals("parent") == signals("child") == ["SIGTERM"]


def test_a_child_is_left_running_if_its_parent_waits_for_suspensions():
    parent = "fork or exec @ARGV; waitpid -1, 2; system qq($ENV{A} next)"  # 2 is WUNTRACED
    saves_once(f"trap 'sleep 0.1; kill $p; wait' TERM; perl -e '{parent}' {SAVER} & p=$!; wait")


@pytest.mark.parametrize(
    ("script", "reader"),
    [
        (f"out=$({SAVER}); $A next", "bash"),
        (f"{SAVER} | xargs -I@ $A next", "xargs"),
        (f"perl -e '$out = `@ARGV`' {SAVER}; $A next", "perl"),
    ],
)
def test_a_saver_can_write_though_the_stop_has_ended_its_reader(script, reader):
    (note,) = timeline(saves_once(script), "note")
    assert f"(pid {pid_of('saver')}) went unread, since {reader} " in note["message"]


def test_more_than_a_pipeful_can_be_written_to_a_reader_that_has_ended():
    saves_once(f"out=$({SAVER} '--then=head -c 1000000 /dev/zero'); $A next")


def test_nothing_is_taken_from_a_reader_whose_descriptors_are_hidden():
    """As gpg's are, and a setuid program's. The shell around it is the only reader in sight."""
    Path("hidden.py").write_text("""
import ctypes, os, signal, sys, time
PR_SET_DUMPABLE = 4
signal.signal(signal.SIGTERM, lambda *_: None)
ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
os.system("$A plain </dev/null &")
first = os.read(0, 1)
time.sleep(0.5)
print(len(first + sys.stdin.buffer.read()))
""")
    script = f"{SAVER} '--then=head -c 200000 /dev/zero' | ({sys.executable} hidden.py; true)"
    as_a_user = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    saves_once(script, count=2, prefix=as_a_user)
    assert int(Path("stdout").read_text()) == 200000 + len("saver says goodbye\n")


def test_nothing_is_taken_from_a_loop_that_keeps_moving_its_input():
    loop = "while read n; do : </dev/null; : </dev/null; echo $n; done"
    saves_once(f"{SAVER} '--then=seq 40000' | {loop}")
    assert len(Path("stdout").read_text().splitlines()) == 40001


def test_a_parent_can_still_end_its_child_by_closing_their_pipe():
    Path("parent.py").write_text("""
import os, signal, subprocess
source = subprocess.Popen("trap : TERM; echo; while echo more; do :; done", shell=True, stdout=-1)
source.stdout.readline()
signal.signal(signal.SIGTERM, lambda *_: source.stdout.close())
os.system("$A plain --ignore=PIPE &")
source.wait()
""")
    report = Running(f"exec {sys.executable} parent.py", "--grace", "10m").stop_when_ready()
    assert report["exit"]["code"] == 0


def test_under_job_control():
    saves_once(f"set -m; {FORWARDING} {SAVER} --takes=0.6 & p=$!; wait")


def test_in_the_foreground_under_job_control():
    saves_once(f"set -m; trap exit TERM; {SAVER}; $A next")


@needs("node")
@pytest.mark.parametrize(
    "script",
    [
        "trap exit TERM; node saver.js; $A next",
        "trap 'kill $p' TERM; node saver.js & p=$!; while kill -0 $p; do wait; done",
    ],
)
def test_node_which_resets_its_signals(script):
    Path("saver.js").write_text(NODE_SAVER)
    saves_once(script)


@needs("node")
def test_under_node_which_catches_the_signal_and_forwards_nothing():
    spawn = "require('child_process').spawn('sh', ['-c', process.argv[1]], {stdio: 'inherit'})"
    saves_once(f'exec node -e "{spawn}" "exec {SAVER}"')


@needs("java", "javac")
def test_under_java_which_catches_the_signal_and_forwards_nothing():
    Path("Run.java").write_text(
        "class Run { public static void main(String[] a) throws Exception {"
        " new ProcessBuilder(a).inheritIO().start().waitFor(); } }"
    )
    saves_once(f"exec java Run.java {SAVER}")


@pytest.mark.parametrize(
    "script",
    [
        f"timeout -k 0.1 50 {SAVER} --takes=0.5; $A next",
        f"exec timeout 50 bash -c '{SAVER}; $A next'",
        f"trap exit TERM; timeout 50 {SAVER}; $A next",
        f"nice nohup env stdbuf -oL setsid -w flock lock {SAVER}; $A next",
        f"exec $OBIT run -- bash -c '{SAVER}; $A next'",
        f"yes | {SAVER}",
        "printf 'saver\\nnext\\n' | xargs -I@ $A @ --saves",
        "printf 'saver\\nnext\\n' | while read name; do $A $name --saves; done",
        pytest.param(f"unshare --fork {SAVER}; $A next", marks=needs("unshare")),
        pytest.param(f"cmake -E env {SAVER}; $A next", marks=needs("cmake")),
        pytest.param(f"unbuffer {SAVER} | tee log; $A next", marks=needs("unbuffer")),
        pytest.param(f"exec tini -s -- {SAVER}", marks=needs("tini")),
        pytest.param(f"exec tini -s -- bash -c 'trap exit TERM; {SAVER}'", marks=needs("tini")),
    ],
)
def test_under_a_wrapper(script):
    saves_once(script)


@pytest.mark.parametrize(
    "launcher",
    ["$OBIT run --", pytest.param("tini -s --", marks=needs("tini")), "make -f /dev/fd/3 RUN="],
)
def test_a_launcher_that_forwards_holds_past_the_hold_back(launcher):
    command = f"\"{SAVER}\" 3<<<'all:; @$(RUN)'" if "make" in launcher else f" {SAVER}"
    saves_once(f"exec {launcher}{command}", "--hold-back", 0)


@needs("make")
@pytest.mark.parametrize(
    "recipe",
    [
        "$(A) saver --saves",
        "$(A) saver --saves; $(A) next",
        "trap exit TERM; $(A) saver --saves; $(A) next",
    ],
)
def test_under_make(recipe):
    Path("Makefile").write_text(f"all: a b\n\t$(A) next\na b:\n\t{recipe}\n")
    saves_once("make -j2; $A next", count=2, savers=2)


def test_under_xargs_in_parallel():
    saves_once(f"seq 9 | xargs -P3 -I@ {SAVER}", count=3, savers=3)


@needs("parallel")
def test_under_gnu_parallel():
    saves_once(f"seq 9 | parallel -j2 -N0 '{SAVER} --takes=0.6'", count=2, savers=2)


@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param("uv run --no-project --offline --python python3", marks=needs("uv")),
        pytest.param("dumb-init", marks=needs("dumb-init")),
        pytest.param("sudo", marks=[needs("sudo"), needs_root]),
    ],
)
@pytest.mark.parametrize("command", [SAVER, f'sh -c "{SAVER}; $A next"'])
def test_under_a_launcher_that_passes_the_signal_on(launcher, command):
    if launcher == "dumb-init":  # it signals the group again by itself when its child has died
        command = command.replace('"$A saver', '"exec $A saver')
    saves_once(f"{launcher} {command}; $A next", "--hold-back", 0)


@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param("su root -c", marks=[needs("su"), needs_root]),
        pytest.param("runuser root -c", marks=[needs("runuser"), needs_root]),
        pytest.param("script /dev/null -qc", marks=needs("script")),
    ],
)
def test_under_a_launcher_that_would_kill_it_early(launcher):
    saves_once(f'{launcher} "exec {SAVER} --takes=2.3"; $A next')


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_program_saves_through_its_process_pool(method):
    Path("pool.py").write_text(f"""
import json, multiprocessing, os, signal, time
from concurrent.futures import ProcessPoolExecutor
def note(event):
    with open("events", "a") as events:
        line = dict(name="saver", event=event, pid=os.getpid(), signal="SIGTERM")
        events.write(json.dumps(line) + "\\n")
if __name__ == "__main__":
    with ProcessPoolExecutor(2, multiprocessing.get_context({method!r})) as pool:
        list(pool.map(time.sleep, [0.1] * 2))
        seen = []
        signal.signal(signal.SIGTERM, lambda *_: (seen.append(1), note("signal")))
        note("ready")
        for _ in range(5000):
            seen or time.sleep(0.01)
        list(pool.map(time.sleep, [0.2] * 2))
    note("saved")
""")
    saves_once(f"{sys.executable} pool.py 2>&1 | tee log; $A next")


def test_a_pool_that_replaces_its_workers_is_still_stopped():
    Path("pool.py").write_text("""
import multiprocessing, os, time
with multiprocessing.get_context("fork").Pool(3) as pool:
    os.system("$A plain")
""")
    assert not Running(f"exec {sys.executable} pool.py").stop_when_ready()["escalated"]


@pytest.mark.parametrize(
    "script",
    [
        f"{SAVER} | gzip > out.gz",
        f"{SAVER} | tee log | gzip > out.gz",
        f"{SAVER} > >(gzip > out.gz); true",
        f"exec > >(gzip > out.gz); trap exit TERM; {SAVER}",
        f"exec gzip > out.gz < <({SAVER})",
        f'{SAVER} | while read line; do echo "$line"; done | gzip > out.gz',
        f"mkfifo fifo; gzip < fifo > out.gz & {SAVER} > fifo; true",
        f"{SAVER} | python3 -c 'import gzip, sys, time; text = sys.stdin.buffer.read();"
        """ time.sleep(1.2); open("out.gz", "wb").write(gzip.compress(text))'""",
    ],
)
def test_a_stopped_pipeline_keeps_its_last_line(script):
    report = saves_once(script, "--hold-back", 0)
    assert gzip.decompress(Path("out.gz").read_bytes()) == b"saver says goodbye\n"
    assert "gzip" not in [entry["command"] for entry in timeline(report, "signal")]


def test_a_reader_that_never_reads_is_still_signalled():
    report = Running("$A writer | $A reader", "--grace", "10m").stop_when_ready(2)
    assert not report["escalated"]


def hears_usr1(script, count, expected, *options):
    job = Running(script, *options)
    ready(count)
    job.stop(signal.SIGUSR1)
    until(lambda: len(signals("")) >= len(expected) and (expected or "no process" in job.said))
    job.stop()
    report = job.finish()
    assert sorted(event["name"] for event in events("", "signal")) == expected
    assert report["reason"] == "stop-requested"
    return report


@pytest.mark.parametrize(
    "script",
    [
        "$A a --hears=USR1 | tee log; true",
        "echo | xargs $A a --hears=USR1",
        "trap 'echo bye' EXIT; $A a --hears=USR1; true",
        "exec timeout 50 $A a --hears=USR1",
        "exec $OBIT run -- $A a --hears=USR1",
    ],
)
def test_usr1_passes_over_wrappers_to_the_handler(script):
    assert len(timeline(hears_usr1(script, 1, ["a"]), "message")) == 1


def test_usr1_goes_to_the_topmost_handlers_only():
    script = "$A a --hears=USR1 -- $A beneath --hears=USR1 & $A b --hears=USR1; true"
    hears_usr1(script, 3, ["a", "b"])


def test_usr1_can_go_to_the_whole_tree():
    hears_usr1("exec $A a --hears=USR1 -- $A b --hears=USR1", 2, ["a", "b"], "--to", "tree")


def test_usr1_that_nobody_handles_is_not_sent_and_that_is_said():
    report = hears_usr1("trap 'echo bye' EXIT; $A plain; true", 1, [])
    assert not timeline(report, "message")


def test_usr1_reaches_a_script_that_traps_it_beside_exit():
    Path("job.sh").write_text(
        "trap 'echo bye' EXIT\ntrap 'touch warned' USR1\n$A plain &\nwait\nwait\n"
    )
    job = Running("exec bash job.sh")
    ready()
    job.stop(signal.SIGUSR1)
    until(Path("warned").exists)
    assert job.stop_when_ready()["reason"] == "stop-requested"


def test_work_beneath_wrappers_that_hold_its_input_is_signalled_by_the_hold_back():
    Path("driver.py").write_text("""
import signal, subprocess, sys
signal.signal(signal.SIGTERM, lambda *_: None)
child = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE if len(sys.argv) > 4 else None)
child.wait()
""")
    driver = f"{sys.executable} driver.py"
    job = Running(
        f'{driver} {driver} bash -c "$A saver --saves; true"', "--grace", 60, "--hold-back", 0.5
    )
    report = job.stop_when_ready()
    (sent,) = [
        e for e in report["timeline"] if e["event"] == "signal" and e["pid"] == pid_of("saver")
    ]
    began = next(e["at"] for e in report["timeline"] if e["event"] == "stop")
    assert (signals("saver"), saved("saver"), sent["at"] - began < 25) == (["SIGTERM"], 1, True)
