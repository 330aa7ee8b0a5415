"""A pool with two declared GPUs, and members who are real, separate accounts where that can be."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from obit.linux import pidfd, procfs

from harness import OBIT, until

# It holds its GPUs by a lock, which fails if another job has one, until the file "$0.go" exists.
HOLD = """
for gpu in $(echo $CUDA_VISIBLE_DEVICES | tr , ' '); do
    eval "exec $((gpu + 5))>>gpu$gpu"; flock -n $((gpu + 5)) || echo "$0 $gpu" >>doubled
done
echo "$0" >>started; n=0
while [ ! -e "$0.go" ] && [ $((n += 1)) -lt ${1:-1200} ]; do sleep 0.05; done
"""


class Account:
    """As root it is the system account of this name, and otherwise the tester under any name."""

    def __init__(self, name, pool):
        self.name = name if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name
        self.home, self.prefix = Path(f"home-{name}").absolute(), []
        self.home.mkdir()
        self.configure(f'pool = "{pool.socket}"\n')
        if os.geteuid() == 0:
            uid = pwd.getpwnam(name).pw_uid
            os.chown(self.home, uid, uid)
            # The capability lets it read a Python and a checkout that are in root's home.
            caps = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
            self.prefix = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *caps]
        self.env = {**os.environ, "OBIT_HOME": str(self.home), "PYTHONDONTWRITEBYTECODE": "1"}

    def configure(self, text):
        (self.home / "config.toml").write_text(text)

    def run(self, *words):
        argv = [*self.prefix, OBIT, *map(str, words)]
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(argv, env=self.env, timeout=100, umask=0, **streams)

    def do(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def refusal(self, *words):
        done = self.run(*words)
        assert (done.returncode, "Traceback" in done.stderr) == (125, False), done.stderr
        return done.stderr

    def holds(self, name, *options, gpus=1, ticks=1200):
        words = ("--name", name, "--gpus", gpus, *options, "--", "sh", "-c", HOLD, name, ticks)
        return self.do("submit", *words)

    def waits(self, id, words):
        until(lambda: words in (json.loads(self.do("ls", "--json", id))[0]["waiting"] or ""), words)

    def parts(self):
        """The daemon, zygotes, keepers and rescuers of its queue, known by their arguments."""
        home = b"\0" + os.fsencode(self.home) + b"\0"
        lines = {pid: procfs.contents(f"/proc/{pid}/cmdline") for pid in procfs.all_pids()}
        ours = [pid for pid, line in lines.items() if home in line and b"obit.queue." in line]
        return [process for pid in ours if (process := procfs.read(pid))]

    def daemon(self):
        return procfs.read(json.loads(self.run("daemon", "start", "--json").stdout)["pid"])


class Pool:
    def __init__(self, folder):
        self.socket, self.arbiter, self.accounts = f"{folder}/socket", None, []

    def serve(self, text=""):
        Path("pool.toml").write_text(f'cpus = 8\nmemory = "8G"\ngpus = 2\n{text}')
        self.restart()

    def restart(self):
        self.kill()
        words = ["pool", "serve", "--socket", self.socket, "--config", "pool.toml"]
        self.arbiter = subprocess.Popen([OBIT, *words], stderr=subprocess.PIPE, text=True)
        assert "serves" in self.arbiter.stderr.readline()

    def kill(self):
        if self.arbiter:
            self.arbiter.kill()
            assert "Traceback" not in (said := self.arbiter.communicate()[1]), said
            self.arbiter = None

    def account(self, name):
        self.accounts.append(Account(name, self))
        return self.accounts[-1]

    def status(self):
        words = [OBIT, "pool", "status", "--json", "--socket", self.socket]
        return json.loads(subprocess.check_output(words))

    def started(self, count=0):
        """The names of the jobs that have started, in order, once there are so many."""
        until(lambda: len(Path("started").read_text().split()) >= count, f"{count} jobs to start")
        return Path("started").read_text().split()

    def send(self, process, number=signal.SIGKILL):
        pidfd.send(*process.identity, number)


@pytest.fixture
def pool(monkeypatch):
    """The test works in a folder that other accounts can reach, which pytest's own is not."""
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("needs setpriv")
    folder = tempfile.mkdtemp(prefix="obit-pool-")
    os.chmod(folder, 0o777)
    monkeypatch.chdir(folder)
    for name in ("started", "doubled", "gpu0", "gpu1"):
        Path(name).touch()
        Path(name).chmod(0o666)
    made = Pool(folder)
    yield made
    for account in made.accounts:
        account.run("stop", "--all", "--grace", 0, "--wait")
        account.configure("pool = false\n")
        account.run("ls")
        account.run("daemon", "stop")
        until(lambda account=account: not account.parts(), "the queue's processes to end")
    made.kill()
    doubled = Path("doubled").read_text()
    logs = "".join(log.read_text() for log in Path().glob("home-*/daemon.log"))
    shutil.rmtree(folder)
    assert doubled == "" and "Traceback" not in logs, doubled + logs


@pytest.fixture
def ann(pool):
    return pool.account("daemon")


@pytest.fixture
def bob(pool):
    return pool.account("bin")
