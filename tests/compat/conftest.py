"""The `site` fixture: a queue of the test's own, with the shims first on PATH."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from obit.linux import procfs
from obit.queue.client import Client

from harness import obit, until

# Notes when it starts, and each signal that it gets, and carries on for a minute.
STUBBORN = f"""#!{sys.executable} -S
import os, signal, sys, time
def note(what):
    with open(sys.argv[1] if sys.argv[1:] else "notes", "a") as file:
        print(what, time.time(), file=file)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, lambda number, _: note(signal.Signals(number).name))
note("started")
time.sleep(60)
"""


class Site:
    def __init__(self):
        self.client = Client()
        self.configure(2)

    def configure(self, cpus, more=""):
        os.makedirs(self.client.home.path, exist_ok=True)
        text = f'cpus = {cpus}\nmemory = "8G"\ngpus = 0\n{more}'
        Path(self.client.home.path, "config.toml").write_text(text)

    def attempt(self, line, input=""):
        """A shell's command line, run to its end."""
        done = subprocess.run(
            line, shell=True, input=input, capture_output=True, text=True, timeout=60
        )
        assert "Traceback" not in done.stderr
        return done

    def do(self, line, input=""):
        done = self.attempt(line, input)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        return name

    def stubborn(self, name="stubborn"):
        Path(self.write(name, STUBBORN)).chmod(0o755)

    def notes(self, name="notes"):
        """What the stubborn program has seen, and when."""
        lines = Path(name).read_text().splitlines() if Path(name).exists() else []
        return [(line.split()[0], float(line.split()[1])) for line in lines]

    def sees(self, *what, name="notes"):
        until(lambda: [seen for seen, _ in self.notes(name)] == list(what), f"the notes {what}")

    def reaches(self, id, state):
        until(lambda: self.client.describe(id)["state"] == state, f"job {id} to be {state}")

    def ending(self, id):
        self.client.wait(ids=[id])
        return self.client.report(id)

    def close(self):
        if self.client.status():
            self.client.stop(all=True, grace=0)
            self.client.wait(all=True)
            self.client.shut_down()
        home = os.fsencode(self.client.home.path)
        until(
            lambda: all(
                home not in procfs.contents(f"/proc/{pid}/cmdline") for pid in procfs.all_pids()
            ),
            "the queue's processes to end",
        )


@pytest.fixture(scope="session")
def shims(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shims")
    assert obit("shims", folder).returncode == 0
    return folder


@pytest.fixture
def site(shims, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM", "SBATCH", "PBS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{shims}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    made = Site()
    yield made
    made.close()


@pytest.fixture
def events():
    """A user log, as HTCondor's own reader has it."""
    from obit.formats.htcondor.library import packages

    def read(path="log"):
        return [dict(event) for event in packages()[0].JobEventLog(str(path)).events(0)]

    return read


@pytest.fixture
def codes(events):
    return lambda path="log": [event["EventTypeNumber"] for event in events(path)]
