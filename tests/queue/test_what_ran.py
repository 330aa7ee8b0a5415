"""The folder, commit and script in a report, and --snapshot."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from obit.keeper import snapshot
from obit.linux import git as asked

from harness import obit

TRAIN = """
import os, sys, model
os.makedirs("new/deep", exist_ok=True)
for path in ("all.txt", "results/r.txt", "new/deep/n.txt", "../outside.txt"):
    with open(path, "a") as file:
        print(model.VERSION, open("settings").read(), open("../data").read(), file=file)
"""


def git(*words):
    who = ("-c", "user.name=a", "-c", "user.email=a@example.org")
    return subprocess.check_output(["git", *who, *words], text=True).strip()


@pytest.fixture
def project(queue, monkeypatch):
    Path("data").write_text("data")
    Path("project/results").mkdir(parents=True)
    monkeypatch.chdir("project")
    for name, text in {"train.py": TRAIN, "model.py": "VERSION = 1", "settings": "old"}.items():
        Path(name).write_text(text)
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    return Path.cwd()


def test_the_report_has_the_folder_the_commit_and_an_edit_of_the_script(queue, project):
    commit = git("rev-parse", "HEAD")
    clean = queue.ending(queue.submit(sys.executable, "train.py"))
    assert (clean["folder"], clean["changed_scripts"]) == (str(project), [])
    assert clean["git"] == {"commit": commit, "changed": False}
    id = queue.submit("--hold", sys.executable, "-u", "train.py")
    assert queue.why(id)["folder"] == str(project)
    Path("train.py").write_text("pass")
    queue.do("release", id)
    assert queue.ending(id)["changed_scripts"] == [f"{project}/train.py"]
    told = queue.do("why", id)
    assert f"{commit[:12]}, with uncommitted changes" in told and "CHANGED" in told
    assert obit("run", "--report", "r.json", "true").returncode == 0
    assert json.loads(Path("r.json").read_text())["git"]["changed"] is True


def test_no_program_that_the_repository_names_is_run(project):
    for key in ("core.fsmonitor", "filter.x.clean", "filter.y.process"):
        git("config", key, f"touch {project}/ran")
    git("config", "filter.x.required", "true")
    Path(".git/info/attributes").write_text("*.py filter=x\nsettings filter=y\n")
    for name in ("train.py", "settings"):
        os.utime(name, (1, 1))
    assert asked.state(".", os.environ).changed is False
    assert not Path("ran").exists()


def test_a_git_that_hangs_is_given_up(project):
    Path("git").write_text(
        '#!/bin/sh\ncase "$*" in *rev-parse*) echo abc;; *) exec sleep 20;; esac'
    )
    Path("git").chmod(0o755)
    found = asked.state(".", {"PATH": f"{project}:{os.defpath}"})
    assert (found.commit, found.changed) == ("abc", None)


def test_a_snapshot_runs_the_old_code_and_its_results_reach_the_folder(queue, project):
    id = queue.submit(
        "--snapshot", "--hold", "--array", "1-3", sys.executable, project / "train.py"
    )
    for name, text in {"train.py": "exit(1)", "model.py": "VERSION = 2", "settings": "new"}.items():
        Path(name).write_text(text)
    queue.do("release", id)
    queue.do("wait", id)
    report = queue.why(id)
    assert (report["git"]["changed"], report["changed_scripts"]) == (False, [])
    assert Path(report["snapshot"], "settings").read_text() == "old"
    queue.do("clean")
    for path in ("all.txt", "results/r.txt", "new/deep/n.txt", "../outside.txt"):
        assert Path(path).read_text() == "1 old data\n" * 3 and not Path(path).is_symlink()
    assert Path("settings").read_text() == "new" and Path("../data").exists()
    assert not os.listdir(".git/obit-snapshots")


def test_a_refused_job_leaves_no_snapshot(queue, project):
    assert "can never start" in queue.refusal("submit", "--snapshot", "--cpus", "99", "true")
    assert not os.listdir(".git/obit-snapshots")
    assert "has none" in queue.refusal("submit", "--snapshot", "true", cwd="/")


def test_delivery_replaces_nothing_that_the_job_could_not_see(project):
    taken = snapshot.take(str(project), os.environ)
    copy = Path(snapshot.copy_of(taken, str(project)))
    Path("seen").write_text("user")
    snapshot.link_the_rest(taken)
    (copy / "seen").unlink()
    for name in ("seen", "unseen", "settings", "model.py", "draft"):
        (copy / name).write_text("job's")
    for name in ("unseen", "settings"):
        Path(name).write_text("user")
    assert len(snapshot.deliver(taken, "7")) == 2
    (copy / "draft").rename(copy / "final")
    assert snapshot.deliver(taken, "7") == []
    jobs = {
        path.name for path in Path().iterdir() if path.is_file() and path.read_text() == "job's"
    }
    assert jobs == {"seen", "unseen.obit-7", "settings.obit-7", "model.py", "final"}
    assert Path("unseen").read_text() == Path("settings").read_text() == "user"
    Path("final").unlink()
    snapshot.link_the_rest(taken)
    assert not (copy / "final").exists()
