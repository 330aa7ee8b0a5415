"""This version beside running processes of release 0.1, which is taken from git."""

import importlib.util
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import obit as package
from obit.linux import procfs
from obit.linux.spawn import python_command
from obit.model.fold import fold
from obit.wire.journal import read_events

from harness import OBIT, ROOT, read_json, until

RELEASE = "acec74f"
needs_htcondor = pytest.mark.skipif(
    not importlib.util.find_spec("htcondor2"), reason="needs the htcondor extra"
)
# Added to the release's linux/spawn.py, so that what it starts by a module's name is this version.
# That is what its processes meet when obit is upgraded under them.
UPGRADED = """
_released_command = python_command
def python_command(module, *arguments):
    return [word.replace({old!r}, {new!r}) for word in _released_command(module, *arguments)]
"""


class Release:
    def __init__(self, source):
        self.source = source

    def python(self, *words, status=0):
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            env={**os.environ, "PYTHONPATH": str(self.source)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            start_new_session=True,
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout.strip()

    def obit(self, *words, status=0):
        return self.python("-m", "obit", *words, status=status)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    pytest.importorskip("msgspec", reason="the release needs it")
    command = ["git", "-C", ROOT, "archive", RELEASE, "src"]
    archive = shutil.which("git") and subprocess.run(command, capture_output=True).stdout
    if not archive:
        pytest.skip(f"git does not have {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    return Release(folder / "src")


@pytest.fixture(scope="module")
def upgraded(release, tmp_path_factory):
    """The release's own processes, whose helpers are this version's."""
    source = shutil.copytree(release.source, tmp_path_factory.mktemp("upgraded") / "src")
    with open(source / "obit/linux/spawn.py", "a") as file:
        file.write(UPGRADED.format(old=str(source), new=str(Path(package.__file__).parents[1])))
    return Release(source)


def running_under(release, queue, *options):
    """A job of the release's keeper and zygote, whose daemon has gone. Returns its id and pids."""
    release.obit("daemon", "start")
    id = queue.gated("job", *options, code=3, stubborn=True)
    leader, keeper = queue.started("job")
    assert os.fsencode(release.source) in procfs.contents(f"/proc/{keeper}/cmdline")
    queue.kill(queue.daemon())
    return id, leader, keeper


def test_a_new_daemon_adopts_the_releases_job_and_gives_its_true_ending(release, queue):
    id, _, _ = running_under(release, queue, "--cpus", "2", "--time", "1m")
    following = queue.submit("true")
    assert queue.states() == {id: "running", following: "queued"}
    queue.do("update", id, "--time", "+1m")
    queue.do("signal", id, "TERM", "--to", "leader")
    until(Path("job.terms").exists)
    queue.open("job")
    report = queue.ending(id)
    assert (report["exit"]["code"], report["limits"]["time"]) == (3, 120)
    assert queue.ending(following)["state"] == "succeeded" and queue.runs() == ["job"]


def test_a_new_daemon_stops_the_releases_job(release, queue):
    id, leader, _ = running_under(release, queue)
    queue.do("stop", id)
    until(Path("job.terms").exists)
    queue.do("stop", id, "--grace", "0")
    report = queue.ending(id)
    assert (report["reason"], report["escalated"]) == ("stop-requested", True)
    assert Path("job.terms").read_text() == "TERM\n" and not queue.alive(leader)


@pytest.mark.destructive
def test_the_releases_zygote_rescues_an_adopted_job(release, queue):
    id, leader, keeper = running_under(release, queue, "--grace", "0.5")
    queue.daemon()
    queue.kill(keeper)
    assert queue.ending(id)["reason"] == "supervisor-lost" and not queue.alive(leader)
    assert Path("job.terms").read_text() == "TERM\n"


def test_the_releases_daemon_runs_jobs_and_hooks_through_this_zygote(upgraded, queue):
    upgraded.obit("daemon", "start")
    hook = f"echo $OBIT_STATE > {Path('hook').absolute()}"
    array = upgraded.obit("submit", "--array", "1-30", "--", "sh", "-c", "echo $OBIT_ARRAY_INDEX")
    held = queue.gated("job", "--on-end", hook)
    _, keeper = queue.started("job")
    assert os.fsencode(upgraded.source) not in procfs.contents(f"/proc/{keeper}/cmdline")
    upgraded.obit("wait", array)
    assert upgraded.obit("logs", f"{array}.30") == "30"
    upgraded.obit("stop", held, "--wait")
    until(lambda: Path("hook").exists() and Path("hook").read_text() == "stopped\n")


def test_this_python_queue_works_with_the_releases_daemon(release, queue):
    release.obit("daemon", "start")
    with package.Queue() as jobs:
        futures = [jobs.submit(["sh", "-c", f"exit {code}"]) for code in range(8)]
    assert [future.result().exit.code for future in futures] == list(range(8))
    assert os.fsencode(release.source) in procfs.contents(f"/proc/{queue.daemon()}/environ")


def test_the_releases_commands_work_with_this_daemon(release, queue):
    queue.daemon()
    id = release.obit("submit", "--", "sh", "-c", "echo out; exit 3")
    release.obit("wait", id, status=3)
    assert release.obit("logs", id) == "out" and "exited 3" in release.obit("ls")


def test_these_commands_work_with_the_releases_daemon_and_its_database(release, queue):
    release.obit("daemon", "start")
    id = queue.shell("exit $((OBIT_ARRAY_INDEX == 2))", "--array", "1-3", "--retries", "1")
    assert queue.client.wait(ids=[id])["status"] == 1
    assert list(queue.states(f"{id}.2-3").values()) == ["failed", "succeeded"]
    assert json.loads(queue.do("stats", "--json"))["attempts"] == 4
    assert queue.do("events", f"{id}.2").count('"ended"') == 2
    assert 'obit_jobs{state="succeeded"} 2' in queue.do("metrics")


def test_the_releases_largest_array_opens_whole_though_daemons_are_killed_at_it(release, queue):
    lines = "".join(f"item {number}\n" for number in range(100_000))
    Path("items").write_text(lines)
    id = release.obit("submit", "--hold", "--each-line", "items", "--", "echo")
    release.obit("release", f"{id}.5")
    release.obit("wait", f"{id}.5")
    release.obit("daemon", "stop")
    log = queue.home / "queue.db-wal"
    for size in (1, 100_000):  # as its tables are altered, and as its waiting tasks are joined
        daemon = subprocess.Popen([OBIT, "daemon", "run"], stderr=subprocess.DEVNULL)
        until(lambda size=size: log.exists() and log.stat().st_size >= size)
        queue.kill(daemon.pid)
        daemon.wait()
    queue.do("release", f"{id}.100000")
    queue.do("wait", f"{id}.100000")
    assert queue.do("logs", f"{id}.5", f"{id}.100000").count("item ") == 2
    assert queue.client.status()["tasks"]["held"] == 99_998
    queue.do("daemon", "stop")
    with closing(sqlite3.connect(queue.home / "queue.db")) as db:
        stored = [json.loads(item) for (item,) in db.execute("SELECT item FROM tasks ORDER BY idx")]
    items = [item for each in stored for item in ([each] if isinstance(each, str) else each)]
    assert items == lines.splitlines() and len(stored) < 1000


def test_the_releases_keeper_uses_this_output_helper_and_this_hook(upgraded):
    Path("job.toml").write_text('[steps.a]\ncommand = "echo 1"\n[steps.b]\ncommand = "echo 2"\n')
    said = upgraded.obit("run", "--file", "job.toml", "--on-end", "cat > report.json")
    assert sorted(said.splitlines()) == ["a | 1", "b | 2"]
    assert read_json("report.json")["state"] == "succeeded"


def write_pbs_job():
    Path("hook").write_text(f'echo "$4" >> {os.getcwd()}/hooks\n')
    Path("job.pbs").write_text("#PBS -N work -j oe -o out -l prologue=hook,epilogue=hook\ntrue\n")
    return "job.pbs", lambda: Path("hooks").read_text() == "work\nwork\n"


def write_condor_job():
    Path("input").write_text("data\n")
    Path("job.sub").write_text(
        "executable = /bin/cp\narguments = input result\ntransfer_input_files = input\n"
        "should_transfer_files = YES\nlog = log\nqueue\n"
    )
    return "job.sub", lambda: Path("result").exists() and "terminated" in Path("log").read_text()


FOREIGN_JOBS = [write_pbs_job, pytest.param(write_condor_job, marks=needs_htcondor)]


@pytest.mark.parametrize("write", FOREIGN_JOBS)
def test_the_releases_keeper_runs_these_hooks_companions_and_transfers(upgraded, write):
    file, has_done_its_work = write()
    upgraded.obit("run", "--file", file)
    assert has_done_its_work()


@pytest.mark.parametrize("write", FOREIGN_JOBS)
def test_a_foreign_job_that_the_release_stored_runs(upgraded, queue, write):
    file, has_done_its_work = write()
    id = upgraded.obit("submit", "--hold", "--file", file)
    upgraded.obit("daemon", "stop")
    queue.do("release", id)
    queue.do("wait", id)
    assert has_done_its_work()


def journal_in(path):
    with open(path, "rb") as file:
        return fold(read_events(file.fileno()))


def test_a_batch_that_the_release_gave_to_slurm_runs_on_its_node(upgraded):
    script = """
import os
from obit.engines.slurm.batch import Batch
from obit.keeper.assignment import Assignment
from obit.model.spec import command_job
spec = command_job(["/bin/sh", "-c", "exit 3"])
job = Assignment(spec=spec, id="7", environ={}, folder=os.getcwd(), umask=0o22)
print(Batch.create("records", os.getcwd(), [job], 1.0).folder)
"""
    folder = upgraded.python("-c", script)
    node = subprocess.run(["sh", f"{folder}/job.sh"], env={"SLURM_JOB_ID": "1"}, timeout=60)
    assert node.returncode == 3 and journal_in(f"{folder}/0.journal").exit.code == 3


def test_a_launch_that_the_release_spread_runs_on_a_further_node():
    plan = {"ranks": [{"argv": ["/bin/sh", "-c", "exit $OBIT_RANK"]}] * 2, "environ": {}}
    job = {"id": "7", "attempt": 1, "array_index": None, "umask": 0o22}
    document = {"format": 1, "nodes": 2, "plan": plan, "rules": {"grace": 5}, "job": job}
    Path("0.1.plan").write_text(json.dumps(document))
    command = python_command("obit.engines.slurm.spread", os.path.abspath("0.1"))
    assert subprocess.run(command, env={"SLURM_PROCID": "1"}, timeout=60).returncode == 0
    assert [(rank.rank, rank.exit.code) for rank in journal_in("0.1.1.part").ranks] == [(1, 1)]


def test_an_srun_that_has_no_step_yet_is_signalled_by_the_releases_arguments():
    Path("scontrol").write_text("#!/bin/sh\n")
    Path("scontrol").chmod(0o755)
    with subprocess.Popen([shutil.which("sleep"), "30"], env={"PATH": os.getcwd()}) as srun:
        arguments = map(str, (*procfs.read(srun.pid).identity, int(signal.SIGTERM)))
        subprocess.run(python_command("obit.engines.slurm.step", *arguments), check=True)
    assert srun.returncode == -signal.SIGTERM
