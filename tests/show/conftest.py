"""A queue of the test's own, jobs that are awkward to show, and `obit web` serving them."""

import http.client
import os
import runpy
import subprocess
from urllib.parse import urlsplit

import pytest

from harness import OBIT, ROOT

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
