"""The `cluster` fixture: a queue of the test's own, whose daemon lives in a pool."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from harness import OBIT, until
from slurm_cluster import Pool, lacking
from stage import ACTOR, REPORTS


class Cluster:
    def __init__(self, pool):
        self.pool, self.home = pool, Path(os.environ["OBIT_HOME"])
        self.configure()

    def configure(self, more=""):
        self.home.mkdir(exist_ok=True)
        local = 'cpus = 1\nmemory = "1G"\ngpus = 0\n'
        (self.home / "config.toml").write_text(f"{local}[slurm]\npoll = 1\nfile_delay = 1\n{more}")

    def obit(self, *words, **options):
        return self.pool.do(OBIT, *words, **options)

    def submit(self, *words):
        return self.obit("submit", "--engine", "slurm", *words)

    def shell(self, script, *options):
        """$A runs an actor."""
        return self.submit(*options, "--", "bash", "-c", script)

    def why(self, id):
        report = json.loads(self.obit("why", id, "--json"))
        REPORTS.validate(report)
        return report

    def row(self, id):
        return json.loads(self.obit("ls", "--json", id))[0]

    def ending(self, id):
        self.pool.run(OBIT, "wait", id)
        return self.why(id)

    def waits_in_slurm(self, id):
        """Slurm's id for it."""
        words = until(lambda: (self.row(id)["waiting"] or "").partition("as job ")[2], "sbatch")
        return words.split()[0]

    def slurm_id(self, name):
        return self.pool.do("squeue", "--noheader", f"--name={name}", "--format=%i")

    def daemon(self):
        return json.loads(self.obit("daemon", "status", "--json"))["pid"]

    def wrap(self, name, script):
        """Put a script before one of Slurm's commands, which it knows as $real."""
        path = Path("bin", name)
        real = shlex.quote(shutil.which(name))
        path.write_text(f"#!/bin/sh\ncd {shlex.quote(os.getcwd())}\nreal={real}\n{script}\n")
        path.chmod(0o755)

    def count_calls(self, name):
        self.wrap(name, f'echo >> {name}.calls; exec $real "$@"')
        return lambda: len(Path(f"{name}.calls").read_text())

    def close(self):
        Path("over").touch()
        self.pool.run(OBIT, "stop", "--all", "--grace", 0)
        self.pool.run(OBIT, "daemon", "stop")
        self.pool.run("scancel", "--user=root", "--state=PENDING")


def new_pool(accounting=False, cgroups=False, **settings):
    if reason := lacking(accounting, cgroups):
        pytest.skip(reason)
    return Pool(accounting, cgroups, **settings)


@pytest.fixture(scope="session")
def pool():
    """One for all the tests of a worker that leave Slurm as they found it."""
    with new_pool() as shared:
        yield shared


@pytest.fixture
def surroundings(monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.path.dirname(OBIT)}:{os.environ['PATH']}")
    monkeypatch.setenv("A", ACTOR)


@pytest.fixture
def cluster(pool, surroundings):
    made = Cluster(pool)
    yield made
    made.close()


@pytest.fixture
def own_cluster(surroundings):
    """For a test that breaks its pool, or needs other settings."""
    pools = []
    yield lambda **settings: pools.append(new_pool(**settings)) or Cluster(pools[-1])
    for made in pools:
        made.close()
