"""A queue of the test's own, jobs that are awkward to show, and `obit web` serving them."""

import http.client
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import OBIT, ROOT, until

_QUEUE_FIXTURES = runpy.run_path(str(ROOT / "tests/queue/conftest.py"))
make_queue, queue = _QUEUE_FIXTURES["make_queue"], _QUEUE_FIXTURES["queue"]


@pytest.fixture
def awkward(queue):
    """Runs a job with markup, an escape and a stray byte in its name, arguments and log.

    Returns the text that must be shown for them.
    """
    words = os.fsdecode(b"<img src=x>[/b][red]\x1b[2J\xff")
    script = 'printf "%s\\n" "$0"; touch up; sleep 60; :'
    queue.submit("--name", words, "--", "sh", "-c", script, words)
    return "<img src=x>[/b][red]\\x1b[2J\\xff"


@pytest.fixture
def huge_log(queue):
    """Job 1, whose log is 10 GB, nearly all of it a hole."""
    queue.ending(queue.shell("echo the first line"))
    with open(queue.home / "logs/1.log", "r+b") as log:
        log.seek(10 * 10**9)
        log.write(b"".join(b"\nline %d" % number for number in range(9000)) + b"\nthe last line\n")


REAL_BARS = """
import subprocess, time
from rich.console import Console
from rich.progress import Progress
from tqdm import trange

print("before the bars")
for _ in trange(3, desc="epochs", mininterval=0):
    for _ in trange(400, desc="batch", mininterval=0, miniters=1, leave=False):
        pass
with Progress(console=Console(force_terminal=True, width=70), auto_refresh=False) as progress:
    tasks = [progress.add_task(name, total=50) for name in ("fetch", "unpack")]
    for _ in range(50):
        for task in tasks:
            progress.update(task, advance=1, refresh=True)
subprocess.run(["grep", "--color=always", "needle"], input=b"a needle in hay\\n")
print("\\033]0;a title\\007\\033]52;c;aGk=\\007\\033]8;;file:///x\\033\\\\a link\\033]8;;\\033\\\\")
print("error: quota\\r\\033[0m")
"""


@pytest.fixture
def real_bars(queue):
    """Runs job 1, with tqdm, rich and grep. Returns a pattern for all that should be shown."""
    Path("bars.py").write_text(REAL_BARS)
    plain = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "GREP_COLORS")}
    id = queue.submit("--", sys.executable, "bars.py", env=plain | {"TERM": "xterm-256color"})
    assert queue.ending(id)["state"] == "succeeded"
    lines = ("before the bars", "epochs: 100%.* 3/3 .*", "fetch .* 100% .*", "unpack .* 100% .*")
    return r" *\n *".join((*lines, "a needle in hay", "a link", "error: quota"))


class Terminal:
    """A real one: a tmux server of the test's own, which ends with its command."""

    def __init__(self, script, size):
        self._socket = Path("tmux").resolve()
        environment = {k: v for k, v in os.environ.items() if k not in ("TMUX", "NO_COLOR")}
        script = f"{script}; echo; read -r -t 60"
        command = ["new", "-d", "-x", size[0], "-y", size[1], "timeout", "--foreground", 90]
        self.tmux("-u", "-f", os.devnull, *command, "bash", "-c", script, env=environment)

    def tmux(self, *words, **options):
        command = ["tmux", "-S", "tmux", *map(str, words)]
        folder = self._socket.parent
        return subprocess.run(command, capture_output=True, cwd=folder, **options).stdout.decode()

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", "-S", "-", *options)

    def shows(self, pattern):
        try:
            return until(lambda: re.search(pattern, self.screen()))
        except AssertionError:
            pytest.fail(f"{pattern!r} never came:\n{self.screen()}")


@pytest.fixture
def terminal():
    made = []
    yield lambda script, size=(100, 30): made.append(Terminal(script, size)) or made[-1]
    for each in made:
        each.tmux("kill-server")


class Server:
    def __init__(self, *options, **more):
        self.process = subprocess.Popen(
            [OBIT, "web", *map(str, options)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **more,
        )
        self.link = self.process.stdout.readline().strip()
        assert self.link, self.process.stderr.read()
        self.port = urlsplit(self.link).port
        self.origin, _, self.token = self.link.partition("/#token=")

    def ask(self, path, method="GET", **headers):
        """With the token, unless `Authorization` says otherwise. The body is in `text`."""
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request(
            method, path, headers={k.replace("_", "-"): v for k, v in headers.items() if v}
        )
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def close(self):
        """Returns what it wrote to standard error."""
        self.process.terminate()
        return self.process.communicate(timeout=30)[1]


@pytest.fixture
def serve(queue):
    servers = []
    yield lambda *options, **more: servers.append(Server(*options, **more)) or servers[-1]
    complaints = [server.close() for server in servers if server.process.returncode is None]
    assert not any(complaints)


@pytest.fixture
def server(serve):
    return serve()
