"""The `queue` fixture: a queue of the test's own, driven through the `obit` command."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from obit.linux import pidfd, procfs
from obit.model.errors import ObitError
from obit.model.spec import command_job
from obit.queue.client import Client

from harness import obit, until

# Runs until the file "$0.go" exists, or for a minute; "$0.pid" holds its pid and its keeper's.
GATE = (
    'echo "$0" >> runs; echo $$ $PPID > "$0.new"; mv "$0.new" "$0.pid"; n=0;'
    ' while [ ! -e "$0.go" ] && [ $((n += 1)) -lt 1200 ]; do sleep 0.05; done; exit ${1:-0}'
)
# Notes each SIGTERM in "$0.terms", and carries on.
STUBBORN = """trap 'echo TERM >> "$0.terms"' TERM; """


class TestQueue:
    __test__ = False

    def __init__(self):
        self.client = Client()
        self.home = Path(self.client.home.path)

    def configure(self, text):
        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / "config.toml").write_text(text)

    def do(self, *words, **options):
        done = obit(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *words, **options):
        done = obit(*words, **options)
        assert done.returncode == 125, done.stderr
        assert "Traceback" not in done.stderr and done.stderr.startswith("obit: ")
        return done.stderr

    def submit(self, *words, **options):
        return self.do("submit", *words, **options).strip()

    def shell(self, script, *options):
        return self.submit(*options, "--", "sh", "-c", script)

    def gated(self, name, *options, code=0, stubborn=False, before=""):
        """A job that runs until `open(name)`."""
        script = before + STUBBORN * stubborn + GATE
        return self.submit("--name", name, *options, "--", "sh", "-c", script, name, code)

    def started(self, name):
        """The pids of a gated job and of its keeper, once it runs."""
        until(Path(f"{name}.pid").exists, f"{name} to start")
        return list(map(int, Path(f"{name}.pid").read_text().split()))

    def open(self, name):
        Path(f"{name}.go").touch()

    def runs(self):
        return Path("runs").read_text().split()

    def spec(self, *argv, **fields):
        return command_job(argv).replace(**fields)

    def ls(self, *words):
        return json.loads(self.do("ls", "--json", *words))

    def row(self, id):
        return self.client.describe(id)

    def reaches(self, id, state):
        until(lambda: self.row(id)["state"] == state, f"job {id} to be {state}")

    def why(self, id):
        return json.loads(self.do("why", id, "--json"))

    def ending(self, id):
        self.client.wait(ids=[id])
        return self.client.report(id).to_data()

    def daemon(self):
        return self.client.request("status")["pid"]

    def parts(self):
        """The daemon, zygotes, keepers and rescuers of this queue, known by their arguments."""
        home = b"\0" + os.fsencode(self.home) + b"\0"
        lines = {pid: procfs.contents(f"/proc/{pid}/cmdline") for pid in procfs.all_pids()}
        ours = [pid for pid, line in lines.items() if home in line and b"obit.queue." in line]
        return [process for pid in ours if (process := procfs.read(pid))]

    def daemons(self):
        """Those that are still starting too."""
        pids = [part.pid for part in self.parts()]
        return [pid for pid in pids if b"queue.daemon" in procfs.contents(f"/proc/{pid}/cmdline")]

    def kill(self, *pids):
        victims = [process for pid in pids if (process := procfs.read(pid))]
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees another die
            for process in victims:
                pidfd.send(process.pid, process.start, number)
        until(lambda: not any(procfs.is_running(p.pid, p.start) for p in victims), "them to die")

    @contextmanager
    def suspended(self, *pids):
        processes = [procfs.read(pid) for pid in pids]
        for process in processes:
            pidfd.send(process.pid, process.start, signal.SIGSTOP)
        try:
            yield
        finally:
            for process in processes:
                pidfd.send(process.pid, process.start, signal.SIGCONT)

    def states(self, *words):
        return {row["id"]: row["state"] for row in self.ls(*words)}

    def alive(self, pid):
        return bool((process := procfs.read(pid)) and process.alive)

    def close(self):
        try:
            if self.parts():
                self.client.stop(all=True, grace=0)
                self.client.wait(all=True)
                self.client.shut_down()
        except ObitError:  # the test has made the queue unusable
            pass
        until(lambda: not self.parts(), "the queue's processes to end")


@pytest.fixture
def make_queue():
    """For a test that sets OBIT_HOME first."""
    made = []
    yield lambda: made.append(TestQueue()) or made[-1]
    for queue in made:
        queue.close()


@pytest.fixture
def queue(make_queue):
    made = make_queue()
    made.configure('cpus = 2\nmemory = "1G"\ngpus = 0\n')
    return made
