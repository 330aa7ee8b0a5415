"""Trouble of the daemon's own makes jobs wait, and is named. None of them fails by it."""

import json
import os
import resource
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import obit as package

from harness import OBIT, obit, until

# Root has to give up its right to ignore permissions.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (
    os.geteuid() == 0
)


def as_a_user(*words):
    return subprocess.run([*AS_A_USER, OBIT, *words], capture_output=True, text=True, timeout=60)


def assert_named(queue, id, words):
    until(lambda: words in (queue.row(id)["waiting"] or ""), f"job {id} to wait")
    for command in ("ls", "ls --json", "daemon status", "doctor"):
        done = obit(*command.split())
        assert words in (done.stdout if command == "doctor" else done.stderr), command


def test_a_daemon_with_few_descriptors_runs_what_it_can_and_answers_all_who_wait(queue):
    def few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))

    queue.do("daemon", "start", preexec_fn=few)
    id = queue.gated("job", "--array", "1-30", "--cpus", "0.01")
    assert_named(queue, f"{id}.30", "too few file descriptors (40)")
    code = (
        "from concurrent.futures import ThreadPoolExecutor as Pool; from obit.queue.client import"
        " Client; print(sum(Pool(45).map(lambda _: Client().wait(ids=['1'])['status'], range(45))))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as waiters:
        until(lambda: len(os.listdir(f"/proc/{waiters.pid}/task")) > 45)
        assert len(queue.ls()) == 30
        queue.open("job")
        assert waiters.stdout.read() == b"0\n"
    assert len(queue.runs()) == 30 and queue.client.status()["problems"] == []


@pytest.mark.parametrize("moved", ["env", "lib"])
def test_jobs_and_hooks_wait_while_the_daemons_python_or_obit_is_moved_away(queue, moved):
    venv.create("env", symlinks=True)
    shutil.copytree(Path(package.__file__).parent, "lib/obit")
    paths = [str(Path("lib").absolute()), *(path for path in sys.path if "-packages" in path)]
    Path(site.getsitepackages(["env"])[0], "obit.pth").write_text("\n".join(paths))
    subprocess.run(["env/bin/python", "-m", "obit", "daemon", "start"], check=True)
    running = queue.gated("job", "--on-end", "touch hooked")
    queue.started("job")
    os.rename(moved, "elsewhere")
    waiting = queue.submit("--array", "1-3", "true")
    queue.open("job")
    queue.do("wait", running)
    assert_named(queue, waiting, "restart it with obit daemon stop")
    queue.do("daemon", "stop")
    queue.do("wait", waiting)
    until(Path("hooked").exists)


@pytest.mark.parametrize("folder", ["journals", "logs", "logs/1"])
def test_jobs_wait_while_a_folder_of_the_queues_is_read_only(queue, folder):
    as_a_user("daemon", "start")
    id = queue.submit("--hold", "--array", "1-3", "echo", "hello")
    (queue.home / folder).chmod(0o500)
    queue.do("release", id)
    words = f"cannot write to {queue.home / folder}"
    if folder == "logs/1":  # only a keeper finds that out, each time that the daemon tries again
        until(lambda: words in obit("ls").stderr)
    else:
        assert_named(queue, id, words)
    (queue.home / folder).chmod(0o700)
    queue.do("wait", id)
    assert {row["attempt"] for row in queue.ls()} == {1}


def test_the_queues_folders_are_made_again_if_they_are_deleted(queue):
    queue.do("wait", queue.submit("true"))
    for folder in ("journals", "logs"):
        shutil.rmtree(queue.home / folder, ignore_errors=True)
    queue.do("wait", id := queue.submit("echo", "hello"))
    assert queue.do("logs", id) == "hello\n"


@pytest.mark.parametrize("daemon", ["start", "stop"])
def test_a_read_only_queue_of_ones_own_is_called_that(queue, daemon):
    queue.do("daemon", "start")
    queue.do("daemon", daemon)
    subprocess.run(["chmod", "-R", "a-w", queue.home], check=True)
    listing, doctor = as_a_user("ls"), as_a_user("doctor")
    subprocess.run(["chmod", "-R", "u+w", queue.home], check=True)
    words = f"cannot write to {queue.home}, which is read-only"
    assert listing.returncode == 125 and words in listing.stderr and words in doctor.stdout


# Whatever room the queue frees for itself is taken again at once, as by a job that keeps writing.
FULL_DISK = """
mount -t tmpfs -o size=6m obit "$OBIT_HOME" || exit 77
obit=$1
fill() { cat /dev/zero >> "$OBIT_HOME/filler" 2> /dev/null; }
$obit wait $($obit submit -- head -c 1000000 /dev/zero)
$obit submit -- sh -c 'head -c 1000000 /dev/zero; touch started; exec sleep 60' > /dev/null
$obit submit --hold -- true > /dev/null
until [ -e started ]; do sleep 0.02; done
$2
rm "$OBIT_HOME/queue.db-ballast"; fill
$obit ls > /dev/null; echo "ls $?"; fill
$obit stop 2 3 --wait; echo "stop $?"; fill
$obit ls --json --state stopped > stopped
$obit clean; echo "clean $? $(ls "$OBIT_HOME/logs")"
$obit daemon stop
$obit ls --json > left
rm "$OBIT_HOME/filler"
$obit wait $($obit submit true); echo "afterwards $?"
$obit stats > /dev/null; echo "stats $?"
$obit daemon stop
grep -e Traceback -e 'is lost' "$OBIT_HOME/daemon.log"
"""


@pytest.mark.parametrize("before", [":", f"{OBIT} daemon stop"], ids=["daemon", "no daemon"])
def test_on_a_full_disk_jobs_are_listed_stopped_and_cleaned(queue, before):
    private = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    done = subprocess.run(
        [*private, "sh", "-c", FULL_DISK, "sh", OBIT, before], capture_output=True, text=True
    )
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("no small file system can be mounted here")
    assert done.stdout == "ls 0\nstop 0\nclean 0 \nafterwards 0\nstats 0\n", done.stderr
    stopped = json.loads(Path("stopped").read_text())
    assert [(row["id"], row["reason"]) for row in stopped] == [(n, "stop-requested") for n in "23"]
    assert json.loads(Path("left").read_text()) == []
